"""What goes on around a suspect. Gross errors strike at random, so suspects that come in company are an event."""

from typing import NamedTuple

import numpy as np

from banasdr.prepare.screen import series
from banasdr.prepare.screen.residuals import Predictor
from banasdr.prepare.screen.window import Layout

NEAR = np.r_[-6:0, 1:7]
"""The frames around a reading that count as its surroundings."""
BESIDE, CLOSE = abs(NEAR) == 1, abs(NEAR) <= 2
SLOW = 15
"""Frames a second. Below this, a whole fault may fit into one frame."""
BRISK = 40
"""Below this, the briefest faults and inrushes do."""
SHOTS = 4
"""The most faults in a reclosing sequence."""
EVENT = 1e-4
"""The chance that a given suspect belongs to an event, before looking at its company."""


class Surroundings(NamedTuple):
    """For each cell examined, in units of the channel's noise."""

    own: np.ndarray
    """The size of the residuals of the good readings near it."""
    beside: np.ndarray
    """The larger of the two next to it."""
    others: np.ndarray
    """How far the residuals of its PMU's other channels, or of all others, exceed their noise."""
    witnessed: np.ndarray
    """True where the others are clearly disturbed, or any one of its own PMU's is."""
    rivals: np.ndarray
    """(cell, NEAR): the residuals of the suspects near it, else 0."""
    inside: np.ndarray
    """(cell, NEAR): False beyond the ends of the data."""
    hidden: np.ndarray
    """True beside a gap that could hide the rest of a three-frame event."""
    calm: np.ndarray
    """True for a suspect with nothing going on around it."""
    suspects: np.ndarray
    """(channel, time): the residuals of all suspects, else 0."""


def look_around(predictor: Predictor, cells: np.ndarray, excursion: np.ndarray, layout: Layout) -> Surroundings:
    """`excursion` is the residual of each cell that is a suspect, else 0."""
    width, frames = predictor.good.shape
    channel, frame = np.divmod(cells, frames)
    suspect = excursion != 0
    suspects = np.zeros((width, frames), np.float32)
    suspects.ravel()[cells] = excursion / predictor.line_noise[channel]
    unrest = abs(predictor.bend) / predictor.line_noise[:, None]

    inside = (frame[:, None] >= -NEAR) & (frame[:, None] < frames - NEAR)
    near = cells[:, None] + NEAR
    rivals = suspects.take(near, mode="clip") * inside
    # A reading that still counts as good bends the two beside it.
    nearby = np.where(inside & (suspect[:, None] | ~BESIDE), unrest.take(near, mode="clip"), np.nan)
    own = series.rms(nearby)

    # Averaged as square roots, so that one wild channel does not pass for an event.
    excess = np.sqrt(np.fmax(unrest - 2.5, 0))
    excess[:, 1:-1] = np.maximum(excess[:, 1:-1], 0.8 * np.maximum(excess[:, :-2], excess[:, 2:]))
    (here, mates), (anywhere, _) = _among_others(excess, cells, layout)
    averages = here / mates.clip(1), anywhere / max(width - 1, 1)
    others: np.ndarray = np.maximum(*averages) ** 2
    others *= 1 + 2 * layout.having("rocof")[channel]  # A second derivative makes much of any step.

    lonely = np.bincount(frame[suspect], minlength=frames)[frame] < 1.5 + 0.1 * width
    lonely &= ((rivals != 0).sum(axis=1) < 3) & ~rivals[:, BESIDE].any(axis=1)
    calm = suspect & lonely & (own < 3) & (others < 1)
    beside, witnessed = np.fmax.reduce(nearby[:, BESIDE], axis=1), (others > 3) | (here > 2 + 0.1 * mates)
    hidden = np.isnan(predictor.values.take(near[:, CLOSE], mode="clip")).reshape(-1, 2, 2).all(axis=2).any(axis=1)
    return Surroundings(own, beside, others, witnessed, rivals, inside, hidden, calm, suspects)


def event_odds(
    around: Surroundings, at_end: np.ndarray, cells: np.ndarray, layout: Layout, share: float, rate: float
) -> np.ndarray:
    """The odds that a cell is part of an event, against errors in this share of the cells falling so by chance."""
    suspect, size = around.suspects != 0, around.suspects.ravel()[cells, None]
    sign, paired, near = np.sign(around.suspects).astype(np.int8), np.zeros_like(suspect), suspect.copy()
    for lag in (1, 2):  # A gap may lie between two suspects.
        near[:, lag:] |= suspect[:, :-lag]
        near[:, :-lag] |= suspect[:, lag:]
        pair = sign[:, lag:] * sign[:, :-lag] > 0
        paired[:, lag:] |= pair
        paired[:, :-lag] |= pair
    chance = np.ones(len(cells))
    for company, each in ((suspect, share), (near, 5 * share), (paired, share**2 / 2)):
        for count, channels in _among_others(company, cells, layout):
            chance = np.minimum(chance, _poisson_tail(count, each * channels))

    channel, frame = np.divmod(cells, suspect.shape[1])
    lasting = (abs(around.rivals[:, CLOSE]) > 0.1 * abs(size)).any(axis=1)
    lasting |= around.beside > 0.03 * abs(size[:, 0]) + 4
    lasting |= rate < SLOW
    # One frame on its own is corrupt if such frames are common, or if it lacks a fault's falling voltage.
    brief: np.ndarray = frame[suspect.ravel()[cells] & ~lasting]
    crowded = np.bincount(brief, minlength=suspect.shape[1]) > 1
    voltage = around.suspects[layout.having("vm")]
    angles_only = ~suspect[layout.having("vm", "im", "p", "q", "other")].any(axis=0) & (len(voltage) > 0)
    corrupt = (voltage.sum(axis=0) > 0) | angles_only | (crowded.sum() > SHOTS)
    struck = suspect.sum(axis=0)
    corrupt &= ~_one_sided(sign, layout) & (series.moving_sum(struck, 2) - struck < 2 + 8 * share * len(suspect))
    chance[corrupt[frame] & ~lasting & ~at_end] = 1

    # With nothing else in its PMU to vouch for the grid, a fault's sign, a second suspect or a gap is enough.
    dip = (size[:, 0] < 0) & layout.having("vm")[channel]
    fault = (rate < BRISK) & (dip | ((size[:, 0] > 0) & layout.having("im")[channel]))
    repeated = (abs(around.rivals) > 0.1 * abs(size)).any(axis=1)
    plausible = (
        around.witnessed | (dip & (rate < SLOW)) | ((fault | around.hidden | repeated) & ~layout.watched[channel])
    )
    chance[plausible] = chance[plausible].clip(0, 2 * share)

    # Three in a row on one side are a sag or a swell, even on one channel. At an end, two may be a step.
    inside = around.inside[:, CLOSE]
    alike = (around.rivals[:, CLOSE] * size > 0.15 * size**2) | ~inside
    plateau = (alike[:, :-1] & alike[:, 1:] & (inside[:, :-1] | inside[:, 1:] | (len(suspect) == 1))).any(axis=1)
    chance = np.where(plateau, np.minimum(chance, 5 * share**2), chance)
    odds = np.zeros(suspect.size, np.float32)
    odds[cells] = np.minimum(EVENT / (chance + 1e-30), 2)
    # An excursion is kept whole.
    close = odds.take(cells[:, None] + NEAR[CLOSE], mode="clip") * (alike & inside)
    return np.maximum(odds[cells], close.max(axis=1))


def _among_others(values: np.ndarray, cells: np.ndarray, layout: Layout) -> list[tuple[np.ndarray, np.ndarray]]:
    """The sum over the other channels in a cell's frame, and their number: in its own PMU, and in all."""
    channel, frame = np.divmod(cells, values.shape[1])
    sums, own, station = layout.per_station(values), values.ravel()[cells], layout.station[channel]
    return [
        (sums[station, frame] - own, np.bincount(layout.station)[station] - 1),
        (sums.sum(axis=0)[frame] - own, np.full(len(cells), len(values) - 1)),
    ]


def _one_sided(sign: np.ndarray, layout: Layout) -> np.ndarray:
    """Per frame, whether its suspects are a sag, or move many channels of one kind the same way."""
    alike = np.zeros(sign.shape[1], bool)
    for quantity, fewest in (("vm", 3), ("f", 3), ("im", 4), ("other", 5)):
        rows = sign[layout.quantity == quantity]
        net, count = rows.sum(axis=0), (rows != 0).sum(axis=0)
        alike |= (abs(net) > 0.8 * count) & (count >= fewest)
        if quantity == "vm":
            alike |= net < -0.8 * count
    return alike


def _poisson_tail(count: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """About the chance of `count` or more, by Stirling's formula."""
    surprising = count > expected
    count = np.maximum(count, 1)
    ratio: np.ndarray = expected.clip(1e-12) / count
    exponent: np.ndarray = count - expected + count * np.log(ratio)
    tail = np.exp(exponent) / (1 + 6.3 * count) ** 0.5
    return np.where(surprising, tail, 1)
