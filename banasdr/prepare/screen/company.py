"""Gross errors strike at random. Suspects that come in company, as chance would seldom have it, are an event."""

import numpy as np

from banasdr.prepare.screen.window import Layout


def chance_of_company(sign: np.ndarray, lasting: np.ndarray, cells: np.ndarray, layout: Layout, rate: float) -> np.ndarray:
    """For each cell, the chance that errors at this rate per cell would look as much like an event.

    `sign` is (channel, time): the side on which a suspect lies, else 0. `lasting` tells for each cell whether the
    frames beside it are disturbed too.
    """
    channel, frame = np.divmod(cells, sign.shape[1])
    suspect = sign != 0
    beside, near = np.zeros((2, *sign.shape), bool)
    beside[:, 1:] = suspect[:, :-1]
    beside[:, :-1] |= suspect[:, 1:]
    near[:] = suspect | beside

    def chance(mask: np.ndarray, rate: float) -> np.ndarray:
        counts, own, station = layout.per_station(mask), mask.ravel()[cells], layout.station[channel]
        here = _poisson_tail(counts[station, frame] - own, rate * (np.bincount(layout.station)[station] - 1))
        return np.minimum(here, _poisson_tail(counts.sum(axis=0)[frame] - own, rate * (len(sign) - 1)))

    together = np.minimum(chance(suspect, rate), chance(near, 3 * rate))
    together = np.minimum(together, chance(suspect & beside, 2 * rate * rate))
    # One frame on its own is an event only if it has an event's signs.
    return np.where(lasting | _one_sided(sign, layout)[frame], together, 1)


def _one_sided(sign: np.ndarray, layout: Layout) -> np.ndarray:
    """Per frame, whether its suspects are a sag, or move many channels of one kind the same way."""
    alike = np.zeros(sign.shape[1], bool)
    for quantity, fewest in (("vm", 3), ("f", 3), ("im", 4), ("other", 5)):
        rows = sign[layout.quantity == quantity]
        net, count = rows.sum(axis=0), (rows != 0).sum(axis=0)
        alike |= (np.abs(net) > 0.8 * count) & (count >= fewest)
        if quantity == "vm":
            alike |= net < -0.8 * count
    return alike


def _poisson_tail(count: np.ndarray, expected: np.ndarray | float) -> np.ndarray:
    """About the chance of `count` or more, by Stirling's formula."""
    surprising = count > expected
    count = np.maximum(count, 1)
    tail = np.exp(count - expected + count * np.log(np.maximum(expected, 1e-12) / count)) / np.sqrt(1 + 6.3 * count)
    return np.where(surprising, tail, 1)
