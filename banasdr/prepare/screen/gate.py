"""Pick the cells that are worth judging. On clean data that is a few in a thousand, which makes the screen fast.

A reading's bend is its distance from the line through the two beside it. Sizes are whole-number logarithms, eight to
an octave, so that their moving sums are exact.
"""

import numpy as np

from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH, FlatSeries
from banasdr.series import robust
from banasdr.series.angles import shortest

_SPAN = 128
"""Frames on either side that show what is usual."""
_ODD, _WILD, _LOWEST = 11, 16, 4
"""Above the usual bend. For Gaussian noise, about 3, 4.5 and 1.6 standard deviations."""
_RIFE = 0.04
"""The share of odd cells at which the bar has fallen from `_WILD` to `_LOWEST`."""
_PLAIN, _SKEWED, _PER_SKEW = 24, 1.8, 10
"""How far plain noise spreads its bends, and may be skewed by chance; and the spread that more skew counts as."""
_MIXED, _LUCK = 7, 12
"""The further spread that shows two kinds of reading, and what one channel alone may add to it by chance."""
_OFF_SIX = np.array([1, 2, 3, -3, -2, -1], np.float32) / 6
"""On slopes, it gives a reading less the mean of its six neighbours."""
_CACHED = 100_000
_NONE = np.int16(2**12)


def candidates(cells: FlatSeries, fleet: Fleet) -> np.ndarray:
    """The cells with an unusual bend. The bar falls where many have one, and is gone where errors may be dense."""
    width, frames = cells.grid.shape
    (excess, spread), rows = np.empty((2, width, frames), np.int16), max(_CACHED // cells.stride, 1)
    groups = [slice(first, min(first + rows, width)) for first in range(0, width, rows)]
    for group in groups:
        excess[group], spread[group] = _measure(cells, group)
    odd, seen = excess > _ODD, cells.grid == cells.grid
    # Errors hide in a noisy channel, but its smoother companions show them: those in its PMU, or all.
    odds, spreads, present = (fleet.totals(each) for each in (odd, spread, seen))
    sizes = np.array([*map(len, fleet.stations), width])[:, None]
    shared = _share(odds, present)
    struck = (4 * odds > present + 3) | (spreads > _MIXED * sizes + _LUCK)
    shared, struck = np.maximum(shared[:-1], shared[-1]), struck[:-1] | struck[-1]
    picked = np.zeros((width, frames + 6), bool)
    for group in groups:
        station = fleet.station[group]
        share = np.minimum(np.maximum(_share(odd[group], seen[group]), shared[station]) / _RIFE, 1)
        picked[group, 3:-3] = (excess[group] > _WILD - (_WILD - _LOWEST) * share**2) | struck[station]
    picked[:, 3:-3] |= spread > _MIXED + _LUCK
    # Inside a run of errors, one may lie in line with the two beside it.
    lately, soon = (picked[:, at:][:, :frames] | picked[:, at + 1 :][:, :frames] for at in (1, 4))
    inside = (lately | picked[:, :frames]) & (soon | picked[:, 6:])
    return cells.name(*np.divmod(np.flatnonzero((picked[:, 3:-3] | inside) & seen), frames))


def _share(count: np.ndarray, total: np.ndarray) -> np.ndarray:
    return np.divide(robust.moving_sum(count, _SPAN), robust.moving_sum(total, _SPAN) + 1, dtype=np.float32)


def _measure(cells: FlatSeries, group: slice) -> tuple[np.ndarray, np.ndarray]:
    """Each bend over the usual one; and the signs of two kinds of reading around it: spread and skew."""
    flat, frames = cells.flat[REACH + group.start * cells.stride : REACH + group.stop * cells.stride], cells.frames
    at = np.flatnonzero(flat == flat)
    values, gap = flat[at], np.diff(at).astype(np.float32)
    step, ends = np.diff(values), at.searchsorted(np.arange(group.stop - group.start + 1) * cells.stride)
    for period, first, last in zip(cells.period[group], ends, ends[1:], strict=False):
        if period:
            step[first:last] = shortest(step[first:last], period)
    gap[gap > REACH] = np.nan
    slope = np.pad(step.astype(np.float32) / gap, 2, constant_values=np.nan)
    bend = abs(np.diff(slope))
    bend[2:-2] *= gap[1:] * gap[:-1] / (gap[1:] + gap[:-1])
    # The last reading before a long gap has no line through it, and bends the one before by half its error.
    bend = np.where(np.isnan(bend[1:-1]), 2 * np.fmax(bend[:-2], bend[2:]), bend[1:-1])[: len(at)]
    # Two equal steps of a quantised channel make no bend, and yet they show that it is not smooth.
    floor = np.maximum(bend, np.minimum(abs(slope[1:-2]), abs(slope[2:-1]))[: len(at)] / 10)
    size, low = np.full((2, len(flat)), _NONE)
    size[:], rounding = 0, 2e-7 * abs(values)
    size[at] = (bend.view(np.int32) >> 20) * (bend > rounding)  # a float's leading bits are its logarithm
    low[at] = np.where(floor > rounding, floor.view(np.int32) >> 20, _NONE)
    size, low = size.reshape(-1, cells.stride), low.reshape(-1, cells.stride)
    high = np.maximum(np.maximum(size[:, :frames], size[:, 1 : frames + 1]), size[:, 2 : frames + 2])
    low = np.minimum(np.minimum(low[:, : frames + 3], low[:, 1 : frames + 4]), low[:, 2 : frames + 5])
    low = np.minimum(low[:, :frames], low[:, 3:])
    # Each mean is one moving sum, with its count in the lowest bits.
    high, low = (
        robust.moving_sum((512 * each.astype(np.int32) + 1) * (each & (_NONE - 1) > 0), _SPAN) for each in (high, low)
    )
    enough = (high & 511) > 16  # where nearly nothing bends, whatever does stands out
    high, low = (np.divide(each >> 9, np.maximum(each & 511, 1), dtype=np.float32) * enough for each in (high, low))
    lean = np.zeros(len(flat), np.float32)
    lean[at] = np.correlate(np.pad(slope, 1), _OFF_SIX, "valid")[: len(at)] if len(at) else 0
    lean = lean.reshape(size.shape)[:, :frames] / (np.maximum(high, 256) * 2**20).astype(np.int32).view(np.float32)
    skew = _skew(lean) * enough
    return size[:, :frames] - high, np.maximum(high - low - _PLAIN, 0) + _PER_SKEW * np.maximum(skew - _SKEWED, 0)


def _skew(values: np.ndarray) -> np.ndarray:
    """In standard errors, over the span, of values of about one. They are clipped, so that none decides it alone."""
    whole = (8 * np.fmin(np.fmax(values, -1.7), 1.7) * (values == values)).astype(np.int32)
    cubes = whole * (whole * whole - 150)  # the second term cancels a steady curvature
    return abs(robust.moving_sum(cubes, _SPAN)) / np.sqrt(robust.moving_sum(cubes * cubes, _SPAN) + 1, dtype=np.float32)
