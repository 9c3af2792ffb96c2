"""Faults that last too long for the networks to see both their ends: offsets, and garbage, which flicker is not."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen.chance import SWELL, is_garbage
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import FlatSeries, Neighbours
from banasdr.prepare.screen.stalls import HORIZON
from banasdr.prepare.screen.veto import SETTLING
from banasdr.series import robust
from banasdr.series.angles import shortest
from banasdr.series.gaps import spans

_SIDE = 8
_SHARP = 6.0
"""A step is this many times what the channel moves on either side of it."""
_SPAN = 10
"""Frames on either side, most of which must be wild."""
_SWING = 4
"""Frames on either side, whose mean follows the grid's own swings. All channels share those, garbage or not."""
_SHORTEST, _PROVEN = 14, 28
"""Readings that may be garbage; and that are too many to look like it by chance."""
_WILD = 20.0
"""Times the bends of the channel's calmest moment within the horizon."""
_STANDS_OUT = 20.0
"""Times the bends' lower quartile, which dense errors leave calm. In Gaussian noise, that is over six deviations."""
_MAINS = 0.1
"""Hertz. A frequency is known to be calmer, even where it never shows it."""
_TONE, _PEAK = 0.3, 7.0
"""A tone's squared correlations at two lags sum to over 0.43. Noise seldom peaks this far over its length's log."""
_ASIDE = 3.0
"""Deviations off the line, from which noise is that of another state of the grid."""
_EVEN = 0.12
"""The steps' lower quartile, over their RMS. It is 0.32 in noise, and near 0 where good readings lie among errors."""
_WHOLE = 0.75
"""The share of its channels that makes a whole PMU."""
_SPARED = 0.2
"""Fewer readings may be errors that were missed."""
_OFTEN = 0.1
"""The share of the frames in which a voltage must swell."""


class Noise(NamedTuple):
    """Where one channel is suddenly loud, and white."""

    channel: int
    frames: np.ndarray
    errors: np.ndarray
    """Off the line between the readings on either side."""
    returns: bool
    calm: float
    """The usual bend beside it."""

    def is_wild(self, spared: np.ndarray) -> bool:
        """Whether the `spared` readings are wild by themselves. Among errors, the good ones are calm."""
        bends = abs(np.diff(self.errors[spared], 2))
        return not len(bends) or bool(np.median(bends) > _WILD * self.calm)


class Episode(NamedTuple):
    noise: Noise
    mates: np.ndarray
    """The channels that are loud with it, itself included."""
    real: bool
    """They go together, as under a furnace or an arc. Garbage is each channel's own."""
    garbage: bool
    """A whole PMU has it, and its voltages swell as no load makes them."""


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


def find_noise(values: np.ndarray, fleet: Fleet) -> Iterator[Episode]:
    """In (channel, time) readings."""
    if not (found := [each for one in _uneven(values, fleet) for each in _noise(values[one], one, fleet)]):
        return
    loud, voltages, currents = np.full(values.shape, np.nan, np.float32), fleet.having("vm"), fleet.having("im")
    for own in found:
        loud[own.channel, own.frames] = _less_mean(own.errors, _SWING)
    for own in found:
        frames = slice(own.frames[0], own.frames[-1] + 1)
        errors, noisy = loud[:, frames].astype(float), np.isnan(loud[:, own.frames]).mean(axis=1) < 0.5
        groups = noisy, noisy & (fleet.station == fleet.station[own.channel])
        real = any(group.sum() > 1 and not is_garbage(errors[group]) for group in groups)
        swells = (errors > SWELL * (values[:, frames] - errors)).mean(axis=1) > _OFTEN
        whole = (
            noisy[members].mean() >= _WHOLE
            and swells[members[voltages[members]]].all()
            and all((noisy & sizes)[members].any() for sizes in (voltages, currents))
            for members in fleet.devices
            if own.channel in members
        )
        yield Episode(own, np.flatnonzero(noisy), real, not real and len(own.frames) >= _PROVEN and any(whole))


def outlasting(episodes: list[Episode], cells: FlatSeries, bad: np.ndarray) -> np.ndarray:
    """The frames in which, on most loud channels, the noise outlasts the removal of the `bad` cells."""
    votes = np.zeros(cells.frames, int)
    for own in (each.noise for each in episodes):
        at = cells.name(own.channel, own.frames)
        votes[own.frames[0] : own.frames[-1] + 1] += (
            1 if _outlasts(own, bad.searchsorted(at) == bad.searchsorted(at, "right")) else -1
        )
    return votes > 0


def in_flicker(
    episodes: Iterable[Episode], cells: FlatSeries, at: np.ndarray, known: np.ndarray | bool = False
) -> np.ndarray:
    """Whether each cell lies within its channel's noise while some real noise lasts, which any PMU may feel.

    Further frames may be `known` to have it.
    """
    (channel, frame), within, real = cells.place(at), np.zeros(len(at), bool), np.zeros(cells.frames, bool) | known
    for frames in (each.noise.frames for each in episodes if each.real):
        real[frames[0] : frames[-1] + 1] = True
    for start, stop in spans(real).tolist():
        near = np.flatnonzero((frame >= start - SETTLING) & (frame < stop + SETTLING))
        usual = np.diff(shortest(np.diff(cells.grid[:, max(start - 2, 0) : stop + 2]), cells.period[:, None]))
        own = np.diff(shortest(np.diff(cells.window(at[near], 2)), cells.period[channel[near], None]))
        within[near] = ~(robust.largest(own) > _STANDS_OUT * robust.quantiles(abs(usual), 0.25)[0, channel[near]])
    return within


def _outlasts(noise: Noise, spared: np.ndarray) -> bool:
    """Whether many readings are spared, and are still loud. Among errors, the good ones are calm."""
    if not noise.returns or len(spared) < _PROVEN or spared.mean() <= _SPARED:
        return False
    left, whole = (abs(np.diff(each)) for each in (noise.errors[spared], noise.errors))
    return np.quantile(left, 0.25) > _EVEN / 2 * np.median(whole)


def _uneven(values: np.ndarray, fleet: Fleet) -> list[int]:
    """The channels that are ever far louder than at their calmest, which every third bend shows."""
    bends = abs(values[:, :-2:3] - 2 * values[:, 1:-1:3] + values[:, 2::3])
    pairs = np.fmax(bends[:, :-1:2], bends[:, 1::2])
    loudest = robust.largest(np.fmin(np.fmin(pairs[:, 2:], pairs[:, 1:-1]), pairs[:, :-2]))
    pairs = np.maximum(pairs[:, 1:], pairs[:, :-1])
    calmest = np.fmin.reduce(np.maximum(pairs[:, 2:], pairs[:, :-2]), axis=1, initial=np.inf)
    calmest = np.minimum(calmest, np.where(fleet.having("f"), _MAINS, np.inf))
    return np.flatnonzero((loudest > _WILD * calmest) | np.isinf(calmest)).tolist()


def _noise(values: np.ndarray, channel: int, fleet: Fleet) -> Iterator[Noise]:
    frames, period = np.flatnonzero(values == values), fleet.period[channel]
    if len(row := values[frames]) < _PROVEN:
        return
    gap = np.diff(frames)  # a slope makes no bend, however far apart its readings lie
    bend = np.pad(abs(np.diff(shortest(np.diff(row), period) / gap)) * 2 / (1 / gap[1:] + 1 / gap[:-1]), 1, "edge")
    # A coarse channel may rest, and is then as calm as one step.
    usual, least = robust.moving_sum(bend, _SPAN) / (2 * _SPAN + 1), np.where(bend > 1e-9 * abs(row), bend, np.nan)
    usual[:_SPAN] = usual[-_SPAN:] = np.nan
    calm = np.fmax(*robust.moving_least(np.array([usual, least]), HORIZON))
    bends = bend / (np.minimum(calm, _MAINS) if fleet.having("f")[channel] else calm)
    wild = bends > _WILD
    core = robust.moving_sum(wild, _SPAN) > 1.5 * _SPAN
    for start, stop in spans(wild & (robust.moving_sum(core, _SPAN) > 0), _SPAN).tolist() if core.any() else ():
        left, right = start > 0, stop < len(row)  # the good reading on either side bends too
        beside = [each.mean() for each in (bend[:start][-_SPAN:], bend[stop:][:_SPAN]) if len(each)]
        size = bend[start:stop].mean() / _WILD
        idle = not left and fleet.having("im", "p", "q")[channel]  # it may be a flow that then stops
        if len(at := frames[start + left : stop - right]) < _SHORTEST or idle or size <= min(beside, default=0):
            continue
        first, last = row[start if left else stop - 1], row[stop - 1 if right else start]
        line = np.interp(at, frames[[start, stop - 1]], [first, first + shortest(last - first, period)])
        errors = shortest(values[at] - line, period)
        if period:  # an angle wanders off any line
            errors = _less_mean(errors, _SPAN)
        if _is_noise(errors, at - at[0]):
            # Five readings in a line, nearer the calm than the noise, are good ones between two faults.
            straight = bends[start:stop] ** 2 < bends[start:stop].mean()
            bad = robust.moving_sum(robust.moving_sum(straight, 1) == 3, 2)[left : len(straight) - right] == 0
            returns = left and right and size > max(beside)
            if bad.any():
                yield Noise(channel, at[bad], errors[bad], returns, min(beside, default=0))


def _less_mean(values: np.ndarray, reach: int) -> np.ndarray:
    return values - robust.moving_sum(values, reach) / robust.moving_sum(np.ones(len(values)), reach)


def _is_noise(errors: np.ndarray, frames: np.ndarray) -> bool:
    about, steps = np.full(frames[-1] + 1, np.nan), abs(np.diff(errors))
    about[frames] = (errors - errors.mean()) / errors.std()
    tone = sum(robust.mean(about[lag:] * about[:-lag]) ** 2 for lag in (1, 2))
    peak = np.square(abs(np.fft.rfft(np.nan_to_num(about), 4 * len(about)))).max() / len(errors)
    white = tone < _TONE and peak < np.log(len(errors)) + _PEAK
    even = np.quantile(steps, 0.25) > _EVEN * np.mean(steps**2) ** 0.5
    return white and even and abs(errors.mean()) < _ASIDE * errors.std()
