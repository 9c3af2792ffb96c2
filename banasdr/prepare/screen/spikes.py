"""Lone gross errors: a two-component mixture on leave-one-out residuals.

A good reading's residual is Student-t, with a scale and a tail that grow wherever its own channel or the others
are disturbed. A gross error is log-uniform in size from a few times the channel's swing upwards, and strikes
cells at random, at a rate that is learnt from the window.
"""

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.company import Surroundings, event_odds, look_around
from banasdr.prepare.screen.residuals import Predictor, Residuals
from banasdr.prepare.screen.window import CERTAIN, Layout, Signals, Verdicts

ROUNDS = 3
FEWEST_READINGS = 8
RARE = 1e-4
"""Gross errors per cell, in a window that shows none."""
GROSS = 2.2
"""In swings. Errors below this size are taken to be far rarer."""
WIDEST_SWING = np.radians(3)
"""An angle that strays further is only following the frequency."""


def find_spikes(
    values: np.ndarray, smooth: np.ndarray, signals: Signals, rate: float, layout: Layout, verdicts: Verdicts
) -> None:
    """`smooth` is the moving median of `values`. Only readings well off it are examined."""
    good = ~np.isnan(values)
    readings = good.sum(axis=1)
    departure, swing = abs(values - smooth), _swing(smooth)
    widest = (WIDEST_SWING / signals.unit[layout.angle]).clip(1)
    swing[layout.angle] = np.minimum(swing[layout.angle], widest)
    needle = _needles(values, signals.quantum)
    least = (0.6 * swing).clip(1.3, 5).astype(np.float32)
    candidate = needle | (departure > least[:, None])
    cells = np.flatnonzero(candidate & ~verdicts.spared & (readings >= FEWEST_READINGS)[:, None])
    channel, frame = np.divmod(cells, values.shape[1])
    swing = swing[channel]
    far = (1.8 * swing).clip(2.5, 10)
    suspect: np.ndarray = needle.take(cells) | (departure.take(cells) > far)
    if not suspect.any():
        return
    good.ravel()[cells] = ~suspect
    nearby: np.ndarray = cells + np.array([[-20], [21]])
    crowds = cells[suspect].searchsorted(nearby)
    predictor = Predictor(values, good, signals.quantum)
    for remaining in reversed(range(ROUNDS)):
        residuals = predictor(cells)
        around = look_around(predictor, cells, suspect * residuals.line, layout)
        size = abs(residuals.error).clip(0, 1.5 * abs(residuals.line)) / swing
        noise = residuals.noise * around.own.clip(1)
        plain = around.calm & (size > 2.5) & (abs(residuals.error) > 6.5 * noise)
        plain &= abs(residuals.line) > 3 * residuals.line_noise * around.own
        # The plain cases are only some of the errors, and two may be a glitch of the grid's own.
        # An event's edges come in pairs, and an oscillation's peaks in rows. Some random errors stand quite alone.
        solitary = int((plain & ~around.rivals.any(axis=1)).sum())
        count = min(int(plain.sum()) - 2, 8 * (solitary - 2))
        share = RARE + 2.5 * max(count, 0) / int(readings.sum())
        typical = float(np.median(size[plain])) if plain.sum() > 4 else 0.0
        gross = min(max(0.45 * typical, GROSS), 3)
        z, density = _as_good(residuals, around, swing, readings[channel], share)
        odds = share * _as_error(size / gross, z) / density
        changed = (odds > 0.6) != suspect
        if not remaining or not changed.any():
            break
        # Readings that were only bent by a spike beside them are cleared, and then help to judge the rest.
        suspect = odds > 0.6
        good.ravel()[cells] = ~suspect
        predictor.exclude(good)
    event = event_odds(around, residuals.at_end, cells, layout, share, rate)
    # So many suspects on one channel are an oscillation that is too fast to look smooth.
    event[crowds[1] - crowds[0] > 7 + 200 * share] = 2
    odds /= 1 + odds * event
    doubted = odds > 0.02
    probability = (odds / (1 + odds)).clip(0, CERTAIN)
    verdicts.mark((channel[doubted], frame[doubted]), probability[doubted], Reason.SPIKE)


def _as_good(
    residuals: Residuals, around: Surroundings, swing: np.ndarray, readings: np.ndarray, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each residual in units of its scale, and the density of its logarithm if the reading is good."""
    # More suspects close together than this share of errors explains are an oscillation.
    crowd = np.sort(abs(around.rivals), axis=1)[:, -2 - int(np.searchsorted([0.001, 0.005, 0.04], share))]
    own = (0.3 + 0.64 * around.own**2).clip(1)
    unrest = _norm(own**0.5, 0.3 * around.others, 0.35 * crowd)
    ceiling = (swing / residuals.line_noise).clip(1)
    growth = np.minimum(residuals.span**0.9, ceiling)
    borrowed, step = residuals.line - residuals.error, abs(residuals.rise) - 3
    gap = 0.06 * (residuals.span - 1)
    scale = _norm(
        residuals.noise * unrest * growth,
        0.35 * borrowed,  # The regression's coefficients are uncertain.
        0.1 * step.clip(0),  # So is the timing of a step.
        swing * gap.clip(0, 1),  # Across a long gap, anything goes.
    )
    z: np.ndarray = abs(residuals.error) / scale + 1e-6
    freedom: np.ndarray = 5 + 5 / unrest
    freedom = 1 / (1 / freedom + 6 / readings)  # Few readings leave the noise uncertain.
    spread, power = 1 + z * z / freedom, (freedom + 1) / 2
    student = 0.77 * z * spread**-power
    # A disturbance may hit one channel far harder than its surroundings suggest.
    stirred, restless = around.others / (around.others + 2), 1 - 1 / unrest
    tail, fading = 1.5e-4 * stirred + 3e-5 * restless, 1 + z * z / 225
    return z, student + tail / fading + 1e-30


def _norm(*parts: np.ndarray) -> np.ndarray:
    return np.linalg.norm(parts, axis=0)


def _as_error(size: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The density of the logarithm of an error's size. One that is small for the swing must dwarf the noise."""
    gross = size**6
    fine = 3e-7 * z**3
    return (gross + fine.clip(0, 1)) / (1 + gross)


def _needles(values: np.ndarray, quantum: np.ndarray) -> np.ndarray:
    """Readings that leave a smooth slope and come straight back. A moving median misses those on steep slopes."""
    needle = np.zeros(values.shape, bool)
    if values.shape[1] >= FEWEST_READINGS:
        bend: np.ndarray = np.diff(values, 2)
        usual, floor = series.quantile(abs(bend[:, ::3]), 0.6), quantum.clip(0.02)
        least = 10 * np.fmax(usual, floor)
        peak = bend[:, 1:-1]
        before, after = bend[:, :-2] + peak / 2, bend[:, 2:] + peak / 2
        residue: np.ndarray = np.maximum(abs(before), abs(after))
        needle[:, 2:-2] = (abs(peak) > least[:, None]) & (abs(peak) > 5 * residue)
    return needle


def _swing(smooth: np.ndarray) -> np.ndarray:
    """How far each channel strays from a straight line over some 600 frames, noise included."""
    coarse = smooth[:, ::3]
    pieces = max(round(coarse.shape[1] / 200), 1)
    coarse = coarse[:, : coarse.shape[1] // pieces * pieces].reshape(len(coarse), pieces, -1).astype(float)
    time = np.where(np.isnan(coarse), np.nan, np.arange(coarse.shape[-1]))
    time, coarse = (each - series.mean(each)[..., None] for each in (time, coarse))
    slope = series.mean(time * coarse) / np.maximum(series.mean(time * time), 1)
    coarse -= slope[..., None] * time
    return np.hypot(series.rms(coarse.reshape(len(coarse), -1)), 0.65)
