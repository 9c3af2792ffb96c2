"""Bytes that were read as floats, and were none: a frame that slipped, or the wrong byte order.

Their sizes scatter over every decade that a float has. Whatever the grid does, a channel keeps to a few.
"""

import numpy as np

from banasdr.prepare.screen.departures import BEYOND
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import FlatSeries
from banasdr.series import robust
from banasdr.series.angles import shortest

_SIDE, _CLOSE = 32, 3
"""Frames on either side that show a channel's sizes, and that share a cell's fate."""
_DECADES, _COMMON = 3, 0.25
"""A size is the channel's own if this share of its readings is within so many decades. A twelfth of random ones is."""
_FAR = 10
"""Times the range of the sound readings nearby."""
_BATCH = 2048


def find_scrambled(cells: FlatSeries, fleet: Fleet) -> tuple[np.ndarray, np.ndarray]:
    """The cells that may be, and which surely are. Only numbers that no instrument gives raise the question."""
    if not len(huge := np.flatnonzero(abs(cells.flat) > BEYOND)) or not (beyond := _strays(cells, huge)).any():
        return huge[:0], huge[:0] > 0
    values, seen = cells.grid, cells.grid == cells.grid
    struck = robust.moving_sum(fleet.totals(beyond), _SIDE)[fleet.station] > 1
    stray = _strays(cells, cells.name(*np.nonzero(struck & seen)))
    # Chance gives some the channel's own size. They lie among strays, in time or in their PMU's frame.
    close, mates = robust.moving_sum(stray, _CLOSE) - stray, fleet.totals(stray)[fleet.station] - stray
    among = (2 * close >= robust.moving_sum(seen, _CLOSE)) | (2 * mates >= fleet.totals(seen)[fleet.station])
    # Even in an event, a real reading is like one beside it.
    like = np.pad(3 * abs(np.diff(values)) <= abs(values[:, 1:] + values[:, :-1]), ((0, 0), (1, 1)))
    paired = like[:, 1:] | like[:, :-1]

    at = cells.name(*(where := np.nonzero(seen & (stray | among | (close > 0)))))
    usual, sound = (FlatSeries(np.where(each, values, np.nan), cells.period) for each in (~stray, ~stray & paired))
    off, repeats, mostly = np.hstack([_standing(cells, usual, sound, part) for part in _batches(at)])
    stray, among, lone = stray[where], among[where], ~paired[where] & (repeats == 0)
    outside = ~(off <= np.where(stray | (mostly == 0), 1, _FAR))
    sure = (outside & (lone | (stray & among))) | beyond[where]
    suspect = sure | stray | (among & (~(off <= 1) | (repeats > 0)))
    return at[suspect], sure[suspect]


def _strays(cells: FlatSeries, at: np.ndarray) -> np.ndarray:
    """(channel, time): those of these cells whose size is not their channel's."""
    found = np.zeros(cells.grid.shape, bool)
    for part in _batches(at[cells.flat[at] != 0]):
        ratio = abs(cells.window(part, _SIDE) / cells.flat[part, None])
        alike = np.count_nonzero((ratio < 10**_DECADES) & (ratio > 10**-_DECADES), axis=1)
        found[cells.place(part)] = alike - 1 < _COMMON * (np.count_nonzero(ratio == ratio, axis=1) - 1)
    return found


def _standing(cells: FlatSeries, usual: FlatSeries, sound: FlatSeries, at: np.ndarray) -> np.ndarray:
    """How many ranges each cell lies outside the range near it; its repeats; and whether most there are `usual`.

    The range holds the `sound` readings. Noise about zero has few, so if most are usual, it holds half of those too.
    """
    own, near, others = cells.flat[at, None], cells.window(at, _SIDE), usual.window(at, _SIDE)
    mostly = 2 * (others == others).sum(axis=1) > (near == near).sum(axis=1)
    known = np.hstack([sound.window(at, _SIDE), np.where(mostly, robust.quantiles(others, 0.25, 0.75), np.nan).T])
    period = cells.period[cells.place(at)[0], None]
    apart = shortest(np.hstack([own, known]) - robust.median(known)[:, None], period * (abs(own) <= period))
    low, high = robust.quantiles(apart[:, 1:], 0, 1)
    off = np.maximum(low - apart[:, 0], apart[:, 0] - high) / (high - low + 1e-200)
    return np.array([off, np.count_nonzero(near == own, axis=1) - 1, mostly])


def _batches(at: np.ndarray) -> list[np.ndarray]:
    return np.array_split(at, len(at) // _BATCH + 1)
