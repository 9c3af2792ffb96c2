"""Lone gross errors: a two-component mixture on leave-one-out residuals.

A good reading's residual is Student-t, with a scale that grows wherever its own channel or the others are
disturbed. A gross error is about as large as the channel's swing or larger, and strikes cells independently,
at a rate that is learnt from the window.
"""

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.residuals import Predictor
from banasdr.prepare.screen.window import CERTAIN, Layout, Signals, Verdicts

ROUNDS = 3
NEAR = np.r_[-6:0, 1:7]
"""The frames around a reading that set its local scale."""
P = dict(knee=1.5, small=1e-3, nu=12.0, nu0=2.5, loc=1.0, peer=0.6, rise=0.15, mix=0.25, co=1e-4, rate=1e-4, gam=0.6, crowd=0.5, cut=0.3, sw=0.5, gain=1.0)


def find_spikes(values: np.ndarray, median: np.ndarray, signals: Signals, layout: Layout, verdicts: Verdicts) -> None:
    seen, frames = ~np.isnan(values), values.shape[1]
    departure = np.abs(values - median)
    swing = _swing(median)
    candidate = (departure > np.clip(0.5 * swing, 1.5, 5)[:, None]) & ~verdicts.spared
    candidate &= (seen.sum(axis=1) > 7)[:, None]
    cells = np.flatnonzero(candidate)
    if not cells.size:
        return
    channel = cells // frames
    suspect = departure.ravel()[cells] > np.clip(1.2 * swing[channel], 3, 30)
    good = seen.copy()
    good.ravel()[cells[suspect]] = False
    predictor = Predictor(values, good)
    rate = P["rate"]
    for round_ in range(ROUNDS):
        if round_:
            good.ravel()[cells] = ~suspect
            predictor.exclude(good)
        if not round_:
            lone = suspect & (np.bincount(cells[suspect] % frames, minlength=frames)[cells % frames] < 2 + 0.1 * len(values))
            rate = P["rate"] + max(lone.sum() - 2, 0) / seen.sum()
        odds, rate = _odds(predictor, cells, suspect, swing, signals.quantum, layout, rate, seen)
        verdict = odds > P["cut"]
        if round_ and (verdict == suspect).all():
            break
        suspect = verdict
    probability = np.minimum(odds / (1 + odds), CERTAIN)
    doubted = probability > 0.02
    verdicts.mark(np.divmod(cells[doubted], frames), probability[doubted], Reason.SPIKE)


def _swing(smooth: np.ndarray) -> np.ndarray:
    """How far each channel strays from its level within some 200 frames, noise included."""
    coarse = smooth[:, ::3]
    pieces = max(round(coarse.shape[1] / 200), 1)
    coarse = coarse[:, : coarse.shape[1] // pieces * pieces].reshape(len(coarse), pieces, -1).astype(float)
    time = np.where(np.isnan(coarse), np.nan, np.arange(coarse.shape[-1]))
    time, coarse = (each - series.mean(each)[..., None] for each in (time, coarse))
    slope = series.mean(time * coarse) / np.maximum(series.mean(time * time), 1)
    return np.hypot(series.rms((coarse - slope[..., None] * time).reshape(len(coarse), -1)), 0.65)


def _odds(predictor, cells, suspect, swing, quantum, layout, rate, seen):
    width, frames = predictor.good.shape
    channel, frame = np.divmod(cells, frames)
    residual = predictor(cells)
    swing = swing[channel]
    line_noise = np.maximum(predictor.line_noise, 0.45 * quantum)
    noise = np.maximum(predictor.error_noise, 0.45 * quantum)[channel]
    unrest = np.abs(predictor.bend) / line_noise[:, None]
    unrest.ravel()[cells] = np.where(suspect, np.nan, unrest.ravel()[cells])
    around = np.clip(frame[:, None] + NEAR, 0, frames - 1)
    own = unrest[channel[:, None], around]
    own[around == frame[:, None]] = np.nan
    # A candidate that still counts as good bends its two neighbours.
    own[:, 5:7] = np.where(suspect[:, None], own[:, 5:7], np.nan)
    local = series.rms(own)
    # Many suspects together are an oscillation.
    size = np.zeros((width, frames), np.float32)
    size.ravel()[cells] = suspect * np.abs(residual.line) / line_noise[channel]
    rivals = size[channel[:, None], around] * (around != frame[:, None])
    crowd = np.sort(rivals, axis=1)[:, -3 - (rate > 0.005) - (rate > 0.04)]

    # Other channels
    excess = np.sqrt(np.maximum(np.nan_to_num(unrest) - 2.5, 0))
    excess[:, 1:-1] = np.maximum(excess[:, 1:-1], 0.8*np.maximum(excess[:, :-2], excess[:, 2:]))
    by_station = layout.per_station(excess)
    members = np.bincount(layout.station)[layout.station[channel]]
    mine = excess.ravel()[cells]
    station = layout.station[channel]
    stir = np.maximum((by_station[station, frame] - mine) / np.maximum(members - 1, 1), (by_station.sum(axis=0)[frame] - mine) / max(width - 1, 1)) ** 2

    inflation = np.sqrt(np.maximum(1, (P["loc"] * local) ** 2 * 0.7 + 0.3) + (P["peer"] * stir) ** 2 + (P["crowd"] * crowd) ** 2)
    growth = np.minimum(residual.span ** P["gam"], np.maximum(swing / line_noise[channel], 1))
    scale = np.hypot(noise * inflation * growth, P["mix"] * (residual.line - residual.error))
    scale = np.hypot(scale, P["rise"] * np.maximum(np.abs(residual.rise) - 3, 0))
    freedom = P["nu0"] + P["nu"] / inflation
    z = np.abs(residual.error) / scale
    good_density = 0.77 * z * (1 + z * z / freedom) ** (-(freedom + 1) / 2)
    gross = (np.minimum(np.abs(residual.error), np.abs(residual.line)*1.5) / (P["knee"] * swing)) ** 4
    weight = (gross + P["small"] * np.minimum(z / 10, 1) ** 4) / (1 + gross)
    odds = P["gain"] * rate * weight / (good_density + 1e-30)

    # Coincidence
    flagged = size > 0
    lasting = flagged & (np.roll(flagged, 1, axis=1) | np.roll(flagged, -1, axis=1))
    extended = (rivals[:, 5:7] > 0.1 * size.ravel()[cells][:, None]).any(axis=1) | (np.fmax.reduce(own[:, 5:7],axis=1) > 0.1 * z*inflation + 3)
    count, long_count = layout.per_station(flagged), layout.per_station(lasting)
    def chance(k, n, p):
        k = np.maximum(k, 0)
        mean = np.maximum(n, 1) * p
        return np.where(k > mean, np.exp(k - mean + k * np.log(mean / np.maximum(k, 1e-9))) / np.sqrt(1 + 6.3 * k), 1)
    def both(counts, me, p):
        return np.minimum(chance(counts[station, frame] - me, members - 1, p), chance(counts.sum(axis=0)[frame] - me, width - 1, p))
    luck = np.where(extended, np.minimum(both(count, suspect, rate), both(long_count, lasting.ravel()[cells], 2 * rate * rate)), 1)
    signed = np.zeros((width, frames), np.float32)
    signed.ravel()[cells] = suspect * np.sign(residual.line)
    for quantity in ("vm", "f", "other"):
        rows = layout.quantity == quantity
        if rows.sum() > 1:
            net, total = signed[rows].sum(axis=0)[frame], flagged[rows].sum(axis=0)[frame]
            alike = (np.abs(net) > 0.85 * total) & (total > (1 if quantity != "other" else 4))
            luck = np.where(alike, np.minimum(luck, chance(total - 1, rows.sum() - 1, rate / 2)), luck)
    # A plateau of three
    same = signed[channel[:, None], around] == signed.ravel()[cells][:, None]
    plateau = suspect & ((same[:, 4] & same[:, 5]) | (same[:, 5] & same[:, 6]) | (same[:, 6] & same[:, 7]))
    luck = np.where(plateau, np.minimum(luck, 5 * rate * rate), luck)
    odds = 1 / (1 / (odds + 1e-30) + np.minimum(P["co"] / (luck + 1e-30), 2))
    sure = odds / (1 + odds)
    rate = P["rate"] + max(sure[sure > 0.5].sum() - 2, 0) / seen.sum()
    globals()["DBG"] = dict(cells=cells, z=z, infl=inflation, local=local, stir=stir, crowd=crowd, luck=luck, w=weight, odds=odds, line=residual.line, err=residual.error, swing=swing, noise=noise, scale=scale, span=residual.span)
    return odds, rate
