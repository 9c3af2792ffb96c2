"""A device that repeats its last frame, as against a quantised or noise-free channel that stands still."""

import math

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.window import CERTAIN, Layout, Verdicts

PRIOR = 4e-5
"""The chance that a device freezes at any one change of its readings."""
TAIL = 7.0
"""Healthy repeats are geometric with a drifting mean, which makes a power law of this order."""
NEAR = 30
"""Changes on either side of a run that show how long healthy repeats last there."""


def find_frozen(raw: np.ndarray, layout: Layout, verdicts: Verdicts) -> None:
    change = series.steps(raw)
    change[(change == 0) & verdicts.spared] = np.nan
    repeat, moves = (change == 0) & (raw != 0), abs(change) > 0
    repeats, frames = repeat.any(axis=1), raw.shape[1]
    for members in layout.devices:
        if not repeats[members].any():
            continue
        moving = moves[members].any(axis=0)
        stuck = repeat[members].any(axis=0) & ~moving
        if not stuck.any():
            continue
        # Each change of the readings is followed by a run of repeats, mostly an empty one.
        edges = np.r_[0, np.flatnonzero(moving), frames]
        lengths = np.add.reduceat(stuck, edges[:-1], dtype=int)
        for run in _unusual(lengths, len(members)):
            start, stop = int(edges[run]) + 1, int(edges[run + 1])
            odds = _odds_from_length(lengths, run, change[members], start, stop)
            if stop == frames or not run:
                odds = _open_ended(odds, raw, layout, members, start, stop)
            elif odds > 1e-3:
                odds = _caught_up(odds, raw[members], change[members], start, stop)
            if len(members) == 1 and odds > 1 and _leapt_in(change[members], start):
                odds = 1.0
            if odds > 0.1:
                cells = members, slice(start, stop)
                verdicts.mark(cells, min(odds / (1 + odds), CERTAIN) * ~verdicts.spared[cells], Reason.FROZEN)


def _leapt_in(change: np.ndarray, start: int) -> bool:
    """A channel that leaps to a value and rests there is at a limit or a default, as 60 Hz is on a dead bus."""
    size = abs(change[:, max(start - 2 * NEAR, 0) : start])
    size[size == 0] = np.nan
    usual = series.quantile(size, 0.8)
    return bool((size[:, -1] > 8 * usual).all())


def _unusual(lengths: np.ndarray, width: int) -> np.ndarray:
    """The runs that are long enough, beside their neighbours, to deserve a closer look."""
    capped = np.minimum(lengths, 4)
    usual = (series.moving_sum(capped, NEAR) - capped) / (2 * NEAR)
    return np.flatnonzero(lengths >= np.minimum((1 if width > 1 else 3) + 200 * usual, 5 + 10 * usual))


def _odds_from_length(lengths: np.ndarray, run: int, change: np.ndarray, start: int, stop: int) -> float:
    """The odds of a freeze, from the run's length beside its neighbours'."""
    near = np.sort(np.r_[lengths[max(run - NEAR, 0) : run], lengths[run + 1 : run + 1 + NEAR]])
    if len(near) < 4:
        return 0.0
    # The estimates are capped, since another freeze may be near.
    long = int(near[-1 - len(near) // 20])
    usual = float(near.clip(0, 2 + 2 * long).mean())
    repeats = (change[:, start:stop] == 0).sum(axis=1)
    witnesses = repeats > 0.5 * repeats.max()
    if usual < 0.05 or not witnesses.all():
        coincidence = np.sort(_chance_of_repeat(_around(change[witnesses], start, stop)))[:3].prod()
        usual = max(usual, min(coincidence, 0.05) if witnesses.all() else coincidence)
    leave = min(TAIL, len(near) / 4) + 1
    stay = usual * (leave - 1)
    log_chance = _log_beta(stay + lengths[run], leave + 1) - _log_beta(stay, leave)
    return float(PRIOR / (lengths[run] + 3) * math.exp(min(-log_chance, 100)))


def _chance_of_repeat(change: np.ndarray) -> np.ndarray:
    """Per channel. Where no reading repeats, steps of equal size still show how coarse the quantisation is."""
    size, count = np.sort(abs(change), axis=1), (~np.isnan(change)).sum(axis=1) + 1
    equal = (np.diff(size, axis=1) <= 1e-6 * size[:, 1:]).sum(axis=1)
    return np.minimum(np.maximum((size == 0).sum(axis=1) / count, 4 * (equal + 1) / count**2), 1)


def _caught_up(odds: float, raw: np.ndarray, change: np.ndarray, start: int, stop: int) -> float:
    """The odds, given how the run ends. A quantised channel moves by one quantum; a frozen one has to catch up."""
    size = abs(change)
    around = _around(size, start, stop + 1)
    usual = series.quantile(np.where(around > 0, around, np.nan), 0.5)
    usual = np.fmax(usual, np.fmax.reduce(size[:, stop + 1 : stop + 4], axis=1, initial=0))
    ratio: np.ndarray = size[:, stop] / usual.clip(1e-100)
    ratio[np.isnan(ratio)] = 0
    jumps = np.sort(ratio)[-2:]
    jumps *= ~np.isnan(raw[:, max(stop - 2, 0) : stop]).all()  # After a gap, a jump says nothing.
    odds *= 0.3 * float(np.clip(jumps, 1, 6).prod()) ** 2.5
    if odds > 0.1 and not _noisy(raw, start, stop).any():
        # Noise-free data may well rest between two disturbances, but they do not halt in mid-swing and then jump.
        earlier = np.fmax.reduce(size[:, max(start - 4, 0) : start - 1], axis=1, initial=0)
        swinging = (size[:, start - 1] <= 3 * earlier).any()
        if not swinging or jumps[-1] < 1.5 or stop - start < 3:
            return 0.0
    return odds


def _open_ended(odds: float, raw: np.ndarray, layout: Layout, members: np.ndarray, start: int, stop: int) -> float:
    """A run with one end out of sight is a freeze only where the data are measured, and not simulated."""
    if stop - start >= raw.shape[1] / 2 and odds < 1:
        # Nothing to compare with. But a measured phasor never stands still, nor does any angle off 50 or 60 Hz.
        held, quantity = series.quantile(raw[members, start:stop], 0.5), layout.quantity[members]
        if not (held[quantity == "vm"] > 0).any() or "va" not in quantity:
            return 0.0
        hertz = held[(quantity == "f") & (held > 40)]
        drifting = (abs(hertz - np.round(hertz, -1)) > 2e-3).any()
        return 99.0 * (drifting or _noisy(np.delete(raw, members, axis=0), start, start).any())
    return odds if odds > 0.05 and _noisy(raw[members], start, stop).any() else 0.0


def _noisy(raw: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Per channel, around a run. Noise flickers, and grows when differenced; smooth signals do neither."""
    first = series.steps(_around(raw, start, stop))
    second = series.steps(first)
    speed, bend, jerk = (series.quantile(abs(order), 0.6) for order in (first, second, series.steps(second)))
    quantum = np.fmin.reduce(np.where(abs(first) > 0, abs(first), np.nan), axis=1)
    rounding = (bend < 1.01 * quantum) & (speed > 1.5 * quantum)
    direction = np.sign(first)
    direction[direction == 0] = np.nan
    reversals = (abs(series.steps(direction)) > 0).sum(axis=1)
    flickers = reversals > 5 + 0.3 * (abs(first) > 0).sum(axis=1)
    return flickers | ((jerk > 1.1 * bend) & (bend > 0.02 * speed) & ~rounding)


def _around(values: np.ndarray, start: int, stop: int) -> np.ndarray:
    return np.hstack([values[:, max(start - 2 * NEAR, 0) : start], values[:, stop : stop + 2 * NEAR]])


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
