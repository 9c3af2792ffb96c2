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

    lonely = np.bincount(frame[suspect], minlength=frames)[frame] < 2 + 0.1 * width
    lonely &= ((rivals != 0).sum(axis=1) < 3) & ~rivals[:, BESIDE].any(axis=1)
    calm = suspect & lonely & (own < 3) & (others < 1)
    beside, witnessed = np.fmax.reduce(nearby[:, BESIDE], axis=1), (others > 3) | (here > 2 + 0.1 * mates)
    return Surroundings(own, beside, others, witnessed, rivals, inside, calm, suspects)


def event_odds(
    around: Surroundings, at_end: np.ndarray, cells: np.ndarray, layout: Layout, share: float, rate: float
) -> np.ndarray:
    """The odds that a cell is part of an event, against errors in this share of the cells falling so by chance."""
    suspect, size = around.suspects != 0, around.suspects.ravel()[cells, None]
    beside = np.zeros_like(suspect)
    beside[:, 1:] = suspect[:, :-1]
    beside[:, :-1] |= suspect[:, 1:]
    sign, paired = np.sign(around.suspects).astype(np.int8), np.zeros_like(suspect)
    for lag in (1, 2):  # A gap may lie between two suspects on the same side.
        pair = sign[:, lag:] * sign[:, :-lag] > 0
        paired[:, lag:] |= pair
        paired[:, :-lag] |= pair
    chance = np.ones(len(cells))
    for company, each in ((suspect, share), (suspect | beside, 3 * share), (paired, share**2 / 2)):
        for count, channels in _among_others(company, cells, layout):
            chance = np.minimum(chance, _poisson_tail(count, each * channels))

    # One frame on its own is an event only if it has an event's signs, or may go on out of sight.
    lasting = (abs(around.rivals[:, CLOSE]) > 0.1 * abs(size)).any(axis=1)
    lasting |= around.beside > 0.03 * abs(size[:, 0]) + 4
    lasting |= rate < SLOW
    one_sided = _one_sided(sign, layout)[cells % suspect.shape[1]]
    chance = np.where(lasting | one_sided | at_end, chance, 1)

    dip = (rate < SLOW) & (size[:, 0] < 0) & layout.having("vm")[cells // suspect.shape[1]]
    chance = np.where(lasting & (around.witnessed | dip), np.minimum(chance, 2 * share), chance)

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
