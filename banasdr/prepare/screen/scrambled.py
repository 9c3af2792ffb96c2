"""Bytes that were read as floats, and were none: a frame that slipped, or the wrong byte order.

Their sizes scatter over every decade that a float has. Whatever the grid does, a channel keeps to a few.
"""

from typing import NamedTuple

import numpy as np

from banasdr.channels import is_mains
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import FlatSeries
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
_REMOTE = 9
"""Decades from one, beyond which few real readings lie."""
_FAR = 10
"""Times the range of the sound readings nearby."""
_BATCH = 2048


class _Signs(NamedTuple):
    """Each is (channel, time)."""

    hit: np.ndarray
    """Its PMU's frame holds a proof."""
    impossible: np.ndarray
    wild: np.ndarray
    """Its size is no event's either."""
    stray: np.ndarray
    """Its size is rare on its channel, as a fault's on a dead line is too."""
    foreign: np.ndarray
    """Its channel has no such size while the PMU is sound."""
    paired: np.ndarray
    """It is like a reading beside it, as a real one is even in an event."""
    along: np.ndarray
    """Its channel is odd when the proofs come."""


def find_scrambled(cells: FlatSeries, fleet: Fleet) -> tuple[np.ndarray, np.ndarray]:
    """The cells that may be, and which surely are. The proof is numbers that no instrument gives, in a PMU."""
    values, size = cells.grid, abs(cells.grid)
    proof = extreme = (size > _MOST) | ((size < _LEAST) & (size > 0))
    if extreme.any():  # a placeholder repeats, and a dead line or a diverging simulation stays near its last size
        proof = extreme & np.logical_and(*_leaps(values)) & (robust.steps(np.where(extreme, values, np.nan)) != 0)
    if not proof.any():
        return np.zeros(0, int), np.zeros(0, bool)
    hit, impossible, wild, stray, foreign, paired, along = _signs(cells, fleet, extreme, proof)

    # Chance gives some the channel's own size. The rest of their frame shows them up, or of their run.
    seen, close = values == values, robust.moving_sum(stray, _CLOSE) - stray
    mates, company = (fleet.totals(each)[fleet.station] - each for each in (stray & along, seen & along))
    whole = 2 * mates >= fleet.totals(seen)[fleet.station]
    in_frame = (whole | (stray & (2 * mates >= np.maximum(company, 1)))) & (fleet.totals(wild)[fleet.station] > 0)
    solid = 4 * robust.moving_sum(wild | (stray & ~paired), _RUN) > 3 * robust.moving_sum(seen, _RUN)
    in_run = (robust.moving_sum(solid, _RUN) > 0) & (close > np.where(paired & ~wild, _CLOSE, 1))
    swamped = along & (in_frame | in_run)

    at = cells.name(*(where := np.nonzero(seen & (stray | (close > 0) | (mates > 0)))))
    usual = FlatSeries(np.where(stray, np.nan, values), cells.period)
    sound = FlatSeries(np.where(paired & ~swamped & ~foreign, usual.grid, np.nan), cells.period)
    off, repeats, mostly = np.hstack([_standing(cells, usual, sound, part) for part in _batches(at)])
    outside = ~(off <= np.where(stray[where] | (mostly == 0), 1, _FAR))
    sure = impossible[where] | (outside & (swamped | (wild & (hit | ~paired)))[where])
    odd = (outside & (foreign | (along & ~paired))[where]) | ((repeats > 0) & whole[where])
    suspect = odd | (stray | swamped)[where]
    return at[suspect], sure[suspect]


def _signs(cells: FlatSeries, fleet: Fleet, extreme: np.ndarray, proof: np.ndarray) -> _Signs:
    values, count = cells.grid, fleet.totals(proof)[fleet.station]
    hit = (count > 0) & (values == values)
    struck = (robust.moving_sum(count, _SIDE) > 1) | (robust.moving_sum(count, _CLOSE) > 0)
    like = 3 * abs(np.diff(values)) <= abs(values[:, 1:] + values[:, :-1])
    # A stream's newest reading may yet have its like.
    paired = np.pad(like, ((0, 0), (1, 0))) | np.pad(like, ((0, 0), (0, 1)), constant_values=True)
    familiar, foreign = _familiar(values, struck)
    impossible = proof | (extreme & (robust.moving_sum(proof, _SIDE) > 1))
    stray = impossible | _strays(cells, struck & (values == values) & ~(paired & familiar))
    foreign &= (along := _along(foreign | stray, hit))
    wild = impossible | (along & stray & (abs(np.log10(abs(values))) > _REMOTE))
    # A coarse channel's swapped bytes repeat, and so are not rare.
    wild |= foreign & hit & (robust.moving_sum(proof | (abs(values) > _MOST), HORIZON) > 0)
    return _Signs(hit, impossible, wild, stray | wild, foreign, paired, along)


def find_slips(values: np.ndarray, fleet: Fleet) -> tuple[np.ndarray, ...]:
    """Where a channel has leapt to a level that no instrument gives, and where its PMU's others left theirs with it.

    Slipped bytes are as smooth as the signal. So is a placeholder, and the event that brought it: these are doubts.
    """
    limit = np.where(fleet.having("f"), WILDEST_JOLT, np.where(fleet.having("other"), np.inf, _MOST))
    if not (rows := robust.largest(values) > limit).any():
        return np.zeros(0, int), np.zeros(0, int)
    own, slipped = values[rows], np.zeros(values.shape, bool)
    hertz = fleet.having("f")[rows, None] & (robust.moving_sum(is_mains(own), HORIZON) > _SIDE)
    huge = abs(own) > np.where(hertz, WILDEST_JOLT, _MOST)
    slipped[rows] = huge & (robust.moving_sum(huge & np.logical_or(*_leaps(own)), HORIZON) > 0)
    hit = (values == values) & (fleet.totals(slipped)[fleet.station] > 0)
    hit &= robust.moving_sum(hit, 2 * _RUN) > 2 * _RUN  # the networks judge brief ones
    foreign = _familiar(values, hit)[1]
    return np.nonzero(hit & (slipped | (foreign & _along(foreign, hit))))


def _leaps(values: np.ndarray) -> list[np.ndarray]:
    """Whether each size is decades from the one before, and from the one after. Zeros have none."""
    size = np.log10(np.where(values == 0, np.nan, abs(values)))
    return [abs(robust.steps(size[:, ::way]))[:, ::way] > _DECADES for way in (1, -1)]


def _along(odd: np.ndarray, hit: np.ndarray) -> np.ndarray:
    """Whether a channel is `odd` in most of the frames in which its PMU is `hit`."""
    return 2 * robust.moving_sum(odd & hit, HORIZON) > robust.moving_sum(hit, HORIZON)


def _familiar(values: np.ndarray, struck: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each size is within a decade of those that its channel has while not `struck`, and whether it is not.

    Where there are none in sight, the last frames get the benefit of the doubt, since they have not come back.
    """
    size = np.log10(abs(values))
    calm = np.where(struck, np.nan, size)
    least, most = robust.moving_least(calm, HORIZON), -robust.moving_least(-calm, HORIZON)
    foreign = ((size < least - 1) | (size > most + 1)) & (values != 0)
    last = (np.arange(values.shape[1])[::-1] < _SIDE) & (abs(size) < _REMOTE)
    return ~foreign & ((least == least) | last), foreign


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
