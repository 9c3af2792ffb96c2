"""What is only ever doubted, as a local switching or an arc looks the same: lasting offsets, and lasting garbage."""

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
_SPAN = 10
"""Frames on either side, most of which must be wild."""
_WILD, _STEADY = 0.3, 0.01
"""Bends, as a share of the level at which the channel was last or is next steady."""
_MAINS = 50.0


def find_offsets(cells: FlatSeries, fleet: Fleet, at: np.ndarray) -> Iterator[tuple[int, int, int, Reason]]:
    """Channel, start, stop and reason of each step aside and back. `at` stand out, and are no gross errors."""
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


def find_erratic(values: np.ndarray, fleet: Fleet) -> np.ndarray:
    """Where a channel of (channel, time) keeps leaping about by a good part of its own steady level."""
    erratic = np.zeros(values.shape, bool)
    low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    for channel in np.flatnonzero((high - low > _WILD * np.maximum(high, -low) / 2) & ~fleet.angle):
        frames = np.flatnonzero(values[channel] == values[channel])
        row = values[channel, frames]
        if len(row) <= 2 * _SPAN:
            continue
        step, bend = abs(np.gradient(row)), np.pad(abs(np.diff(row, 2)) / 2, 1)
        steady = np.flatnonzero(robust.moving_sum(bend < _STEADY * abs(row), _SPAN) > 2 * _SPAN)
        # A frequency is known to be steady, even where it never shows it.
        level = np.full(len(row), _MAINS if fleet.having("f")[channel] and len(steady) == 0 else 0.0)
        for side in (-1, 0) if len(steady) else ():
            nearest = steady[(steady.searchsorted(np.arange(len(row))) + side).clip(0, len(steady) - 1)]
            level = np.maximum(level, abs(row[nearest]) * (abs(frames[nearest] - frames) <= HORIZON))
        wild = (level > 0) & (bend > _WILD * level)
        # A waveform bends far too, but less than it moves.
        core = (robust.moving_sum(wild, _SPAN) > 1.5 * _SPAN) & (robust.moving_sum(2 * bend > step, _SPAN) > _SPAN)
        erratic[channel, frames] = (robust.moving_sum(core, _SPAN) > 0) & (robust.moving_sum(wild, 1) > 1)
    return erratic
