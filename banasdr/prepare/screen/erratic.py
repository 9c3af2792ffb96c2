"""Garbage that lasts. No good reading is near enough to judge it by, and an arc is as rough, so it is only doubted."""

import numpy as np

from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.stalls import HORIZON
from banasdr.series import robust

_SPAN = 10
"""Frames on either side, most of which must be wild."""
_WILD, _STEADY = 0.3, 0.01
"""Bends, as a share of the level at which the channel was last or is next steady."""
_MAINS = 50.0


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
