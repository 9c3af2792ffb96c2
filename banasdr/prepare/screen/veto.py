"""The veto. Whatever proposes to replace a reading, a detector or a model, the reading stays unless:

1. It comes back: good readings stand on both sides of its run, in the same state of the grid.
2. Nothing felt it: no channel stirs at its edges, beyond what chance explains.
3. It matters: it lies far outside the noise, and by several steps of a quantised channel.

Names can only protect a reading. They never condemn one that fails these tests.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from banasdr.prepare.screen import series
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH, Around, Cells, Neighbours, bends, quantum

BRIEFEST_EVENT = 3
"""Frames. A channel may hold another level for this long with nothing else to show for it."""
_SIDE = 20
"""Readings on either side that show what is usual."""
_EDGE = 3
"""Frames that a PMU's filter takes to pass a change."""
_STEPS, _NOISES, _STIR = 2.5, 3.0, 3.0
"""What is several: steps of the quantisation, usual bends, and times the largest bend before."""
_RIFE, _MOMENTS, _APART = 0.002, 2, 12
"""With errors in this share of the cells, at this many moments this far off, chance puts some beside events."""
_CROWD, _LONGEST_BEAT = 24, 12
"""Suspects near one another that can show a rhythm, and its longest period in frames."""
_ROUGH = 0.2
"""Of its own size: how much garbage bends from frame to frame. An event is smoother, or has one shape everywhere."""


class Runs(NamedTuple):
    """Suspects on one channel with no good reading between them."""

    channel: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    room: np.ndarray
    """Frames between the good readings on either side, lost ones included."""


class Veto:
    """`suspects` are the sorted cells that may be bad. All other readings bear witness."""

    def __init__(self, cells: Cells, fleet: Fleet, suspects: np.ndarray) -> None:
        self._cells, self._fleet, self._suspects = cells, fleet, suspects
        self._jolts = fleet.having("f", "rocof")

    @cached_property
    def _good(self) -> Neighbours:
        return Neighbours(self._cells, self._suspects)

    def passes(self) -> np.ndarray:
        """For each suspect, whether it may be replaced as a gross error."""
        cells, at = self._cells, self._suspects
        parts = [self._stand(at[first : first + 4096]) for first in range(0, len(at), 4096)]
        error, back, matters, plain, before, after = map(np.concatenate, zip(*parts, strict=True))
        channel, frame = cells.place(at)
        opens = np.diff(at, prepend=-REACH) > np.fmin(-before, REACH)
        firsts, run = np.flatnonzero(opens), opens.cumsum() - 1
        runs = Runs(
            channel[firsts], frame[firsts], np.maximum.reduceat(frame, firsts) + 1, (after - before - 1)[firsts]
        )
        matters, plain = (np.logical_or.reduceat(back & each, firsts) for each in (matters, matters & plain))
        # Frames in which two magnitudes or more move as in a fault, and none against it, are no sign of errors.
        fault, sized = self._as_fault(at, error), self._fleet.having("vm", "im")[channel]
        faulted = (np.bincount(frame, fault) > 1) & (np.bincount(frame, sized & ~fault) == 0)
        unfelt = self._by_chance(runs, plain & ~faulted[runs.start])
        for group in _simultaneous(runs) if (plain & ~unfelt).any() else ():
            if (plain & ~unfelt)[group].any():
                inside = np.concatenate([np.arange(*np.searchsorted(run, [each, each + 1])) for each in group])
                unfelt[group] |= self._alone(Runs(*(each[group] for each in runs)), at[inside], error[inside])
        return back & (matters & unfelt)[run] & ~self._rhythmic(np.sign(np.nan_to_num(error)))

    def passes_device(self, members: np.ndarray, returns: bool, *edges: int) -> bool:
        """Whether a fault of a whole device may be replaced: it `returns`, and other channels felt not all `edges`."""
        others = np.setdiff1d(np.arange(len(self._fleet.station)), members)
        return returns and not all(_beyond_chance(self._stir(others, edge, edge + 1)) for edge in edges)

    def _stand(self, at: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each cell's error; whether it comes back, matters, and is plain to see; and the lags of its neighbours."""
        wide = self._good.around(at, 4 * _SIDE)[0]
        near = Around(*(each[:, 3 * _SIDE : 5 * _SIDE] for each in wide))
        (far_left, left, right, far_right), (early, before, after, late) = (
            each[:, [_SIDE - 3, _SIDE - 1, _SIDE, _SIDE + 2]].T for each in near
        )
        channel = self._cells.place(at)[0]
        unknown = self._fleet.having("other")[channel]
        error = (right * before - left * after) / (after - before)
        # On a steep slope the two sides agree only once each is carried on to the cell.
        onwards = left - (left - far_left) / (before - early) * before
        backwards = right - (far_right - right) / (late - after) * after
        back = _outside(left, right) | _outside(onwards, backwards)
        size = np.fmax(abs(error), abs(series.mean(near.delta[:, _SIDE - 4 : _SIDE + 4])))
        for turn in (360, 2 * np.pi):  # a channel of unknown kind may be an angle that wraps
            size = size * ~(unknown & (abs(abs(error) / turn - 1) < 0.05))
        # A channel that rests at zero is switched off. What shows on it may be a residual, passing the cut-off.
        idle = (near.delta[:, _SIDE - 5 : _SIDE + 5] == -self._cells.flat[at, None]).reshape(-1, 2, 5).all(axis=2)
        idle = idle.any(axis=1) & self._fleet.having("vm", "va", "im", "ia")[channel]
        matters = (idle | (size > _STEPS * quantum(near))) & (size > _NOISES * series.median(abs(bends(near))))
        # Among many errors that is enough. One alone must also outdo what the channel does now and then.
        unknown_tail = 1 + (2 * _SIDE / np.count_nonzero(wide.lag == wide.lag, axis=1)) ** 4  # with few readings
        moves = abs(bends(wide))
        plain = ~idle & (size > _NOISES * unknown_tail * series.quantiles(np.where(moves > 0, moves, np.nan), 0.975)[0])
        return error, back, matters, plain, before, after

    def _by_chance(self, runs: Runs, sound: np.ndarray) -> np.ndarray:
        """Whether errors are so common around each run that its company says nothing: on its channel, PMU or all."""
        fleet, stride, frames = self._fleet, self._cells.stride, self._cells.frames
        span = np.minimum(runs.start + REACH, frames) - np.maximum(runs.start - REACH, 0)
        station, rife = fleet.station[runs.channel], np.zeros(len(sound), bool)
        for scope, width in (
            (runs.channel, 1),
            (station, np.bincount(fleet.station)[station]),
            (0, len(fleet.station)),
        ):
            start, stop = runs.start + scope * stride, runs.stop + scope * stride
            starts = np.sort(start[sound])
            moments = starts[np.diff(starts, prepend=-REACH) > 0]
            edges = np.array([start - REACH, start - _APART, stop + _APART, np.maximum(start + REACH, stop + _APART)])
            errors, times = (np.diff(each.searchsorted(edges), axis=0)[::2].sum(axis=0) for each in (starts, moments))
            rife |= (times >= _MOMENTS) & (errors > _RIFE * span * width)
        return rife

    def _rhythmic(self, signs: np.ndarray) -> np.ndarray:
        """Whether the suspects around each one keep a rhythm, as an oscillation does and as chance does not."""
        at, span = self._suspects, REACH // 2
        crowded = at.searchsorted(at + span, "right") - at.searchsorted(at - span) >= _CROWD
        rhythmic = np.zeros(len(at), bool)
        if crowded.any():
            # The signs as a series, with the stretches between crowds cut short.
            place = np.minimum(np.diff(at, prepend=0), 2 * span).cumsum()
            wave, here = np.zeros(place[-1] + 1, np.int8), place[crowded]
            wave[place] = signs
            level = np.square(series.moving_sum(wave, span)[here]) / (2 * span + 1)
            power, left = series.moving_sum(wave * wave, span)[here] - level, False
            for lag in range(1, _LONGEST_BEAT + 1):
                echo = (series.moving_sum(wave * np.pad(wave, (lag, 0))[: len(wave)], span)[here] - level) / power
                left |= echo < 0.2  # a run echoes itself at first, and that is no rhythm
                rhythmic[crowded] |= left & (abs(echo) > 0.5)
        return rhythmic

    def _alone(self, runs: Runs, at: np.ndarray, error: np.ndarray) -> bool:
        """Whether runs that came together, where errors are rare, are felt by nothing and look like no event."""
        fleet, start, stop = self._fleet, int(runs.start.min()), int(runs.stop.max())
        stir = self._stir(np.arange(len(fleet.station)), start, stop)
        channel, frame = self._cells.place(at)
        if _impossible(self._cells.flat[at], error, fleet.having("vm", "f")[channel]).any():
            return True
        if stop - start > BRIEFEST_EVENT:
            errors = np.full((len(fleet.station), stop - start), np.nan)
            errors[channel, frame - start] = error
            return _is_garbage(errors[np.unique(channel)]) and not series.median(stir) > _STIR
        own = runs.channel[0]
        mates = (fleet.station == fleet.station[own]) & (np.arange(len(stir)) != own)
        if len(runs.channel) > 1 or any(_beyond_chance(each) for each in (stir[[own]], stir[mates], stir)):
            return False
        # Only another quantity of its own PMU is sure to feel what one frame can hold: a fault, or a phase step.
        mates &= fleet.quantity != fleet.quantity[own]
        seen = self._cells.window(self._cells.name(np.flatnonzero(mates), start), _EDGE)
        watched = (seen == seen).any(axis=0)
        if not watched[_EDGE:][: stop - start].all() and (self._as_fault(at, error) | self._jolts[own]).all():
            return False
        # Lost frames may hide the rest of an event. But none moves an angle and nothing else in its PMU.
        if fleet.angle[own] and (seen[~fleet.angle[mates], _EDGE] == seen[~fleet.angle[mates], _EDGE]).any():
            return True
        blind = self._jolts[own] and not watched[_EDGE - 1 :][: stop - start + 2].all()
        return bool(runs.room[0] < BRIEFEST_EVENT and not blind)

    def _as_fault(self, at: np.ndarray, error: np.ndarray) -> np.ndarray:
        """Whether each cell is a voltage that falls, or a current that rises."""
        channel = self._cells.place(at)[0]
        return np.where(error < 0, self._fleet.having("vm")[channel], self._fleet.having("im")[channel])

    def _stir(self, channels: np.ndarray, start: int, stop: int) -> np.ndarray:
        """For each channel, its largest bend at a run, over its largest on the calmer side."""
        stirs = []
        for frame in {start, stop - 1}:
            at = self._cells.name(channels, frame)
            near = self._good.across(at, _SIDE)
            # Across a gap even a smooth signal bends more.
            size, lag = 2 * abs(bends(near)) / (near.lag[:, 2:] - near.lag[:, :-2]), near.lag[:, 1:-1] + frame
            early, late = lag < start - _EDGE, lag >= stop + _EDGE
            usual = [np.fmax.reduce(np.where(side, size, np.nan), axis=1) for side in (early, late)]
            # What follows may be an aftermath, so it counts only where nothing came before.
            usual = np.where(np.count_nonzero(early, axis=1) > _SIDE // 4, usual[0], np.fmax(*usual))
            step = np.nan_to_num(quantum(Around(*(each[:, : _SIDE - _EDGE] for each in near))), posinf=0)
            stirs.append(series.largest(np.where(early | late, 0, size)) / (np.fmax(usual, step) + 1e-200))
        return np.max(stirs, axis=0)


def _outside(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether zero lies off both, on one side, by more than half of what they differ by. A step's edge does not."""
    return (one * np.sign(other) > 0) & (2 * np.minimum(abs(one), abs(other)) > abs(one - other))


def _beyond_chance(stir: np.ndarray) -> bool:
    """The largest of many grows by chance alone. This allows for noise with the tails of a Student-t of order five."""
    return bool((stir > _STIR * len(stir) ** 0.2).any())


def _impossible(value: np.ndarray, error: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """A voltage or a frequency that leaps through zero, or anything that leaps past every instrument's range."""
    level = value - error
    return (positive & (level > 0) & (value < -level / 2)) | (abs(value) > 1e7 * abs(level))


def _simultaneous(runs: Runs) -> list[np.ndarray]:
    """Groups of runs that overlap or touch in time."""
    order = np.argsort(runs.start, kind="stable")
    return np.split(order, 1 + np.flatnonzero(runs.start[order[1:]] > np.maximum.accumulate(runs.stop[order])[:-1]))


def _is_garbage(errors: np.ndarray) -> bool:
    """Whether (channel, time) errors are rough, and each channel's in its own way."""
    errors = errors[np.argsort(-np.count_nonzero(errors == errors, axis=1), kind="stable")[:24]]
    errors = errors / series.mean(abs(errors))[:, None]
    if len(errors) < 2 or not series.median(series.mean(abs(np.diff(errors, 2)))) > _ROUGH:
        return False
    x, y = (errors[each] for each in np.triu_indices(len(errors), 1))
    x, y = (each - series.mean(each)[:, None] for each in (x + 0 * y, y + 0 * x))
    freedom = np.count_nonzero(x == x, axis=1) - 2
    shared = series.mean(x * y) ** 2 / (series.mean(x * x) * series.mean(y * y) + 1e-200)
    # For unrelated channels, each pair's term is about chi-squared with one degree of freedom.
    terms = (-freedom * np.log1p(1e-9 - shared))[freedom > 1]
    return bool(len(terms) and terms.sum() < 1.2 * len(terms) + 8 * np.sqrt(len(terms)))
