"""Readings that step aside and back while all else is calm. A local switching does too, so they are only doubted."""

from collections.abc import Iterator

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import FlatSeries, Neighbours
from banasdr.prepare.screen.stalls import HORIZON
from banasdr.prepare.screen.veto import SETTLING
from banasdr.series import robust

_SIDE = 8
_SHARP = 6.0
"""A step is this many times what the channel moves on either side of it."""


def find_offsets(cells: FlatSeries, fleet: Fleet, at: np.ndarray) -> Iterator[tuple[int, int, int, Reason]]:
    """Channel, start, stop and reason of each. `at` are the cells that stand out, and are no gross errors."""
    near = Neighbours(cells).around(at, _SIDE)[0]
    sides = np.array([near.delta[:, : _SIDE - 2], near.delta[:, _SIDE + 2 :]])
    low, middle, high = robust.quantiles(sides, 0, 0.5, 1)
    step = middle[1] - middle[0]
    rest = np.maximum((high - low).max(axis=0), robust.smallest(np.diff(near.delta)))
    # The cell is the first one past the middle of the step.
    crosses = (near.delta[:, _SIDE - 1] - middle.mean(axis=0)) * middle.mean(axis=0) > 0
    edges = np.flatnonzero((abs(step) > _SHARP * rest) & crosses & (near.lag[:, -1] - near.lag[:, 0] < 4 * _SIDE))
    (channel, frame), step = cells.place(at[edges]), step[edges]
    undone = (np.diff(channel) == 0) & (np.diff(frame) < HORIZON) & (abs(step[1:] + step[:-1]) < abs(step[1:]) / 4)
    order, last = np.argsort(frame), -1
    for first in np.flatnonzero(undone).tolist():
        stepping = channel[order[slice(*frame[order].searchsorted(frame[first] + np.array([-SETTLING, SETTLING + 1])))]]
        turned = fleet.angle[stepping].all() and fleet.having("va")[stepping].any()
        turned = turned and len(set(fleet.station[stepping])) == 1
        if first != last and (len(stepping) == 1 or turned):
            last = first + 1
            yield channel[first], frame[first], frame[last], Reason.OFFSET if len(stepping) == 1 else Reason.CLOCK_FAULT
