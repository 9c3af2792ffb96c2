"""A device that repeats its last frame, as against a quantised or noise-free channel that stands still."""

import math

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.window import CERTAIN, Layout, Verdicts

PRIOR = 1e-5
"""The chance that a device freezes at any one change of its readings."""
TAIL = 7.0
"""Healthy repeats are geometric with a drifting mean, which makes a power law of this order."""
NEAR = 30
"""Changes on either side of a run that show how long healthy repeats last there."""


def find_frozen(raw: np.ndarray, layout: Layout, verdicts: Verdicts) -> None:
    change = series.steps(raw)
    repeat, moves = change == 0, np.abs(change) > 0
    repeat &= ~verdicts.spared
    repeats = repeat.any(axis=1)
    for members in layout.devices:
        if not repeats[members].any():
            continue
        moving = moves[members].any(axis=0)
        stuck = repeat[members].any(axis=0) & ~moving
        if not stuck.any():
            continue
        edges = np.r_[0, np.flatnonzero(moving), raw.shape[1]]
        lengths = np.add.reduceat(stuck, edges[:-1], dtype=int)
        for run in np.flatnonzero((lengths > 10 * np.mean(lengths > 0)) | (lengths > raw.shape[1] / 2)):
            start, stop = edges[run] + 1, edges[run + 1]
            odds = _odds(lengths, run, change[members], start, stop)
            if not 0 < run < len(lengths) - 1:
                odds = _open_ended(odds, raw, layout, members, start, stop)
            elif odds > 1 and not _plausible(raw, members, change[members], start, stop):
                odds = 0.0
            if odds > 0.05:
                verdicts.mark((members, slice(start, stop)), min(odds / (1 + odds), CERTAIN), Reason.FROZEN)


def _odds(lengths: np.ndarray, run: int, change: np.ndarray, start: int, stop: int) -> float:
    """The odds of a freeze, from the run's length beside its neighbours', and from the jump that ends it."""
    near = np.sort(np.r_[lengths[max(run - NEAR, 0) : run], lengths[run + 1 : run + 1 + NEAR]])
    if len(near) < 4:
        return 0.0
    around = _around(change, start, stop)
    coincidence = np.sort(((around == 0).sum(axis=1) + 1) / ((~np.isnan(around)).sum(axis=1) + 1))[:3].prod()
    # Both are capped, since another freeze may be near.
    capped = np.minimum(near, 2 + 2 * near[-1 - len(near) // 20]).mean()
    usual = max(capped, min(coincidence, 0.05))
    length, leave = lengths[run], min(TAIL, len(near) / 4) + 1
    stay = usual * (leave - 1)
    by_chance = _log_beta(stay + length, leave + 1) - _log_beta(stay, leave)
    odds = PRIOR / (length + 3) * math.exp(min(-by_chance, 100))
    if stop < change.shape[1]:
        # A quantised channel leaves its level by one quantum. A frozen one has to catch up.
        size = np.abs(change)
        odds *= 3.0 if (size[:, stop] > 2.5 * np.fmin.reduce(np.where(size > 0, size, np.nan), axis=1)).any() else 0.3
    return float(odds)


def _plausible(raw: np.ndarray, members: np.ndarray, change: np.ndarray, start: int, stop: int) -> bool:
    """Noise-free data may well rest between two disturbances, but not while the rest of the grid swings on."""
    if _noisy(raw[members], start, stop).any():
        return True
    following = np.fmax.reduce(np.abs(change[:, stop + 1 : stop + 4]), axis=1, initial=0)
    entered = np.abs(change[:, start - 1]) <= 3 * np.abs(change[:, max(start - 2, 0)])
    others_move = (np.abs(series.steps(np.delete(raw[:, start:stop], members, axis=0))) > 0).any()
    return bool(entered.any() and (others_move or (np.abs(change[:, stop]) > 3 * following).any()))


def _open_ended(odds: float, raw: np.ndarray, layout: Layout, members: np.ndarray, start: int, stop: int) -> float:
    """A run with one end out of sight is a freeze only where the data are measured, and not simulated."""
    if stop - start >= raw.shape[1] / 2 and odds < 1:
        # Nothing to compare with. But a measured phasor never stands still, nor does any angle off 50 or 60 Hz.
        held, quantity = series.quantile(raw[members, start:stop], 0.5), layout.quantity[members]
        if not (held[quantity == "vm"] > 0).any() or "va" not in quantity:
            return 0.0
        hertz = held[(quantity == "f") & (held > 40)]
        drifting = (np.abs(hertz - np.round(hertz, -1)) > 2e-3).any()
        return 99.0 * (drifting or _noisy(np.delete(raw, members, axis=0), start, start).any())
    return odds if odds > 0.05 and _noisy(raw[members], start, stop).any() else 0.0


def _noisy(raw: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Per channel, around a run. Differencing makes noise grow, and smooth signals shrink."""
    first = series.steps(_around(raw, start, stop))
    second = series.steps(first)
    speed, bend, jerk = (series.quantile(np.abs(order), 0.6) for order in (first, second, series.steps(second)))
    quantum = np.fmin.reduce(np.where(np.abs(first) > 0, np.abs(first), np.nan), axis=1)
    rounding = (bend < 1.01 * quantum) & (speed > 1.5 * quantum)
    return (jerk > 1.1 * bend) & (bend > 0.02 * speed) & ~rounding


def _around(values: np.ndarray, start: int, stop: int) -> np.ndarray:
    return np.hstack([values[:, max(start - 2 * NEAR, 0) : start], values[:, stop : stop + 2 * NEAR]])


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
