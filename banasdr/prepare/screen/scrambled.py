"""Bytes that were read as floats, and were none: a frame that slipped, or the wrong byte order.

Their sizes scatter over every decade that a float has. Whatever the grid does, a channel keeps to a few.
"""

import numpy as np

from banasdr.channels import is_mains
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import CLIPPED, FlatSeries
from banasdr.prepare.screen.stalls import HORIZON
from banasdr.prepare.screen.veto import WILDEST_JOLT
from banasdr.series import robust
from banasdr.series.angles import shortest

_LEAST, _MOST = 1e-35, 1e15
"""No instrument gives a number beyond these, in any unit."""
_SIDE, _RUN, _CLOSE = 32, 8, 3
"""Frames on either side: that show a channel's sizes, that show an unbroken run, and that share a cell's fate."""
_DECADES, _COMMON = 3, 0.25
"""A size is the channel's own if this share of its readings is within so many decades. A twelfth of random ones is."""
_FAR = 10
"""Times the range of the sound readings nearby."""
_BATCH = 2048


def find_scrambled(cells: FlatSeries, fleet: Fleet) -> tuple[np.ndarray, np.ndarray]:
    """The cells that may be, and which surely are. Only a PMU's impossible numbers raise the question."""
    if not (impossible := _impossible(cells.grid, fleet)).any():
        return np.zeros(0, int), np.zeros(0, bool)
    values, seen, count = cells.grid, cells.grid == cells.grid, fleet.totals(impossible)[fleet.station]
    struck = (robust.moving_sum(count, _SIDE) > 1) | (robust.moving_sum(count, _CLOSE) > 0)
    hit = seen & (count > 0)

    # Even in an event, a real reading is like one beside it. A stream's newest may yet be.
    like = 3 * abs(np.diff(values)) <= abs(values[:, 1:] + values[:, :-1])
    paired = np.pad(like, ((0, 0), (1, 0))) | np.pad(like, ((0, 0), (0, 1)), constant_values=True)
    familiar, foreign = _familiar(values, struck)
    stray = _strays(cells, struck & seen & ~(paired & familiar))
    # After a slip they are as smooth as the signal. But unlike an event, they go along with the impossible ones.
    along = 2 * robust.moving_sum((foreign | stray) & hit, HORIZON) > robust.moving_sum(hit, HORIZON)
    foreign &= along
    wild = impossible | (foreign & hit) | (along & stray & (abs(np.log10(abs(values))) > 3 * _DECADES))
    stray |= wild

    # Chance gives some the channel's own size. The rest of their frame shows them up, or of their run.
    mates, company = (fleet.totals(each)[fleet.station] - each for each in (stray & along, seen & along))
    in_frame = (2 * mates >= np.maximum(company, 1)) & (fleet.totals(wild)[fleet.station] > 0)
    solid = 4 * robust.moving_sum(wild | (stray & ~paired), _RUN) > 3 * robust.moving_sum(seen, _RUN)
    close = robust.moving_sum(stray, _CLOSE) - stray
    swamped = along & (in_frame | ((robust.moving_sum(solid, _RUN) > 0) & (close > 1) & (wild | ~paired)))

    at = cells.name(*(where := np.nonzero(seen & (stray | (close > 0) | (mates > 0)))))
    usual, sound = (
        FlatSeries(np.where(each & ~stray, values, np.nan), cells.period)
        for each in (seen, paired & ~swamped & ~foreign)
    )
    off, repeats, mostly = np.hstack([_standing(cells, usual, sound, part) for part in _batches(at)])
    outside = ~(off <= np.where(stray[where] | (mostly == 0), 1, _FAR))
    sure = impossible[where] | (outside & (swamped | (wild & (hit | ~paired)))[where])
    held = (repeats > 0) & (2 * mates > fleet.totals(seen)[fleet.station])[where]
    suspect = sure | held | (stray | swamped)[where] | (outside & (along & (foreign | ~paired))[where])
    return at[suspect], sure[suspect]


def _impossible(values: np.ndarray, fleet: Fleet) -> np.ndarray:
    """The numbers that no instrument gives, if they came by a leap. A simulation may creep to any."""
    found, size, hertz = np.zeros(values.shape, bool), abs(values), fleet.having("f")[:, None]
    rows = ((size > np.where(hertz, WILDEST_JOLT, _MOST)) | ((size < _LEAST) & (size > 0))).any(axis=1)
    if rows.any():
        size = np.where(size[rows] > 0, size[rows], np.nan)
        hertz = hertz[rows] & (robust.moving_sum(is_mains(values[rows]), HORIZON) > _SIDE)
        extreme = (size > np.where(hertz, WILDEST_JOLT, _MOST)) | (size < _LEAST)
        rise, fall = (abs(robust.steps(np.log10(size[:, ::way])))[:, ::way] > _DECADES for way in (1, -1))
        crosses = abs(robust.steps(extreme + 0 * size)) > 0
        leaps, creeps = (robust.moving_sum(crosses & each, HORIZON) > 0 for each in (rise, ~rise))
        # A channel of unknown kind may hold any level, as an open line's impedance does.
        may_last = (size >= CLIPPED) | ~(creeps | fleet.having("other")[rows, None])
        found[rows] = extreme & ((rise & fall) | (leaps & may_last))
    return found


def _familiar(values: np.ndarray, struck: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each size is within a decade of those that its channel has while not `struck`, and whether it is not.

    Where there are none in sight, the last frames get the benefit of the doubt, since they have not come back.
    """
    size = np.log10(abs(values))
    calm = np.where(struck, np.nan, size)
    least, most = robust.moving_least(calm, HORIZON), -robust.moving_least(-calm, HORIZON)
    foreign = ((size < least - 1) | (size > most + 1)) & (values != 0)
    return ~foreign & ((least == least) | (np.arange(values.shape[1])[::-1] < _SIDE)), foreign


def _strays(cells: FlatSeries, asked: np.ndarray) -> np.ndarray:
    """(channel, time): those of these cells whose size is not their channel's."""
    found = np.zeros(cells.grid.shape, bool)
    for part in _batches(cells.name(*np.nonzero(asked & (cells.grid != 0)))):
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
