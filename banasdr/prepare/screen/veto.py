"""The veto. Whatever proposes to replace a reading, a detector or a model, the reading stays unless:

1. It comes back: good readings stand on both sides of its run, in the same state of the grid.
2. Nothing felt it: no channel stirs at its edges, beyond what chance explains.
3. It matters: it lies far outside the noise, and by several steps of a quantised channel.
4. Its name is not the only evidence: no name condemns a reading that fails the first or the third.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from banasdr.prepare.screen import chance
from banasdr.prepare.screen.chance import SuspectRuns, rhythmic
from banasdr.prepare.screen.departures import SIDE, Departures, departures
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH, Around, FlatSeries, Neighbours, bends, quantum
from banasdr.series import robust

SUSPECT = 0.3
"""From this probability a reading bears no witness."""
BRIEFEST_EVENT = 3
"""Frames. A channel may hold another level for this long with nothing else to show for it."""
SETTLING = 3
"""Frames that a PMU's filter takes to pass a change."""
WILDEST_JOLT = 1e4
"""Hertz, or hertz a second: half a turn within one frame of the fastest PMU moves neither as far."""
_BATCH = 2048


class Findings(NamedTuple):
    """For each suspect."""

    passes: np.ndarray
    """It may be replaced as a gross error."""
    plain: np.ndarray
    by_chance: np.ndarray
    """Errors are rife around it, and its frame looks like no load."""


class Veto:
    """`suspects` are the sorted cells that may be bad. All other readings bear witness."""

    def __init__(self, cells: FlatSeries, fleet: Fleet, suspects: np.ndarray) -> None:
        self._cells, self._fleet, self._suspects = cells, fleet, suspects

    @cached_property
    def _good(self) -> Neighbours:
        return Neighbours(self._cells, self._suspects)

    def findings(self) -> Findings:
        cells, fleet, at = self._cells, self._fleet, self._suspects
        if not len(at):
            return Findings(at > 0, at > 0, at > 0)
        parts = [departures(at[first:][:_BATCH], self._good, cells, fleet) for first in range(0, len(at), _BATCH)]
        own, (channel, frame) = Departures(*map(np.concatenate, zip(*parts, strict=True))), cells.place(at)
        opens = np.diff(at, prepend=-REACH) > np.fmin(-own.before, REACH)
        firsts, run = np.flatnonzero(opens), opens.cumsum() - 1
        room = (own.after - own.before - 1)[firsts]
        runs = SuspectRuns(channel[firsts], frame[firsts], np.maximum.reduceat(frame, firsts) + 1, room)
        matters, plain = (np.logical_or.reduceat(own.back & each, firsts) for each in (own.matters, own.plain))

        beats, loaded = rhythmic(cells, fleet, at, own.error), self._loaded(channel, frame, own.error)
        unfelt, gross = np.zeros(len(plain), bool), runs.where(matters)
        proven = plain & ~beats[firsts] & ~self._may_be_load(runs.channel, runs.start)
        unfelt[matters] = chance.rife(gross, proven[matters], loaded[gross.start], cells, fleet)
        common = unfelt.copy()
        plain[matters] &= ~(chance.habitual(gross) & gross.solitary)
        asked = plain & ~unfelt
        groups = [group for group in _simultaneous(runs) if asked[group].any()] if asked.any() else []
        edges = [(runs.start[group].min(), runs.stop[group].max()) for group in groups]
        for group, stir in zip(groups, self._stirs(np.arange(len(fleet.station)), edges), strict=True):
            inside = np.concatenate([np.arange(*np.searchsorted(run, [each, each + 1])) for each in group])
            unfelt[group] |= self._alone(runs.where(group), at[inside], Departures(*(e[inside] for e in own)), stir)
        # Among many errors each must come back by itself. A lone burst has been judged as a whole.
        passes = (own.back | ~common[run]) & (matters & unfelt)[run] & ~beats
        return Findings(passes, own.plain, common[run] & ~loaded[frame])

    def passes_device(self, members: np.ndarray, returns: bool, *edges: int) -> bool:
        """Whether a fault of a whole device may be replaced: it `returns`, and other channels felt not all `edges`."""
        others = np.setdiff1d(np.arange(len(self._fleet.station)), members)
        return returns and not all(map(chance.beyond_chance, self._stirs(others, [(at, at + 1) for at in edges])))

    def _alone(self, runs: SuspectRuns, at: np.ndarray, departure: Departures, stir: np.ndarray) -> bool:
        """Whether runs that came together, where errors are rare, are felt by nothing and look like no event."""
        fleet, error, start, stop = self._fleet, departure.error, int(runs.start.min()), int(runs.stop.max())
        channel, frame = self._cells.place(at)
        if departure.absurd.any():
            return True
        if stop - start > BRIEFEST_EVENT:
            errors = np.full((len(fleet.station), stop - start), np.nan)
            errors[channel, frame - start] = error
            errors, readings = errors[struck := np.unique(channel)], self._cells.grid[struck, start:stop]
            swells = fleet.having("vm", "f")[struck, None] & (errors > chance.SWELL * (readings - errors))
            clear = swells.any() or chance.stand_clear(np.nan_to_num(errors) + 0 * readings)
            return clear and chance.is_garbage(errors) and not robust.median(stir) > chance.STIR
        own = runs.channel[0]
        mates = (fleet.station == fleet.station[own]) & (np.arange(len(stir)) != own)
        if len(runs.channel) > 1 or any(chance.beyond_chance(each) for each in (stir[[own]], stir[mates], stir)):
            return False

        # Only another quantity of its own PMU is sure to feel what one frame can hold: a fault, or a phase step.
        mates = np.flatnonzero(mates & (fleet.quantity != fleet.quantity[own]))
        seen = ~np.isnan(self._cells.window(self._cells.name(mates, start), BRIEFEST_EVENT + 1)[:, BRIEFEST_EVENT:])
        watched = seen.any(axis=0)[: stop - start + 2]  # from the frame before the run to the frame after it
        if fleet.having("f", "rocof")[own] and not watched.all() and (abs(error) < WILDEST_JOLT).all():
            return False
        if self._as_fault(channel, error).all() and not watched[1:-1].all():
            return False
        if self._may_be_load(channel, frame).all():
            return False
        # Lost frames may hide the rest of an event. But none moves an angle and nothing else in its PMU.
        return bool(runs.room[0] < BRIEFEST_EVENT or (fleet.angle[own] and seen[~fleet.angle[mates], 1].any()))

    def _may_be_load(self, channel: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Whether a gap hides the only witness. A load shows on a PMU's voltages and currents alone."""
        fleet, hidden = self._fleet, np.zeros(len(channel), bool)
        for own, opposite in (("vm", "im"), ("im", "vm")):
            asked = np.flatnonzero(fleet.having(own)[channel])
            for station in np.unique(fleet.station[channel[asked]]):
                witnesses = np.flatnonzero(fleet.having(opposite) & (fleet.station == station))
                here = asked[fleet.station[channel[asked]] == station]
                hidden[here] = np.isnan(self._cells.grid[witnesses[:, None], frame[here]]).all(axis=0) & bool(
                    len(witnesses)
                )
        return hidden

    def _loaded(self, channel: np.ndarray, frame: np.ndarray, error: np.ndarray) -> np.ndarray:
        """For each frame, whether its suspects look like a load: currents against voltages, or a wide sag."""
        voltages = self._fleet.having("vm")
        sags, swells, surges, drops = (
            np.bincount(frame, kind[channel] & side)
            for kind in (voltages, self._fleet.having("im"))
            for side in (self._as_fault(channel, error), self._as_fault(channel, -error))
        )
        fault = (sags > 0) & (swells + drops == 0) & ((surges > 0) | (sags > max(1, 0.7 * voltages.sum())))
        # Without names, a load still shows by leaping as far as it did before, on several channels at once.
        again = (np.diff(channel) == 0) & (abs(np.diff(error)) < abs(error[1:]) / 20)
        repeats, struck = np.bincount(frame, np.r_[again, False] | np.r_[False, again]), np.bincount(frame)
        return fault | ((swells > 0) & (drops > 0) & (sags + surges == 0)) | ((repeats == struck) & (struck > 1))

    def _as_fault(self, channel: np.ndarray, error: np.ndarray) -> np.ndarray:
        """Whether each error is a voltage that falls, or a current that rises."""
        return np.where(error < 0, self._fleet.having("vm")[channel], self._fleet.having("im")[channel])

    def _stirs(self, channels: np.ndarray, runs: Sequence[tuple[int, int]]) -> Iterator[np.ndarray]:
        """For each (start, stop), every channel's largest bend at either edge, over its largest before."""
        count = max(_BATCH // max(len(channels), 1), 1)
        for batch in (runs[first : first + count] for first in range(0, len(runs), count)):
            channel, (start, stop) = np.tile(channels, len(batch)), np.repeat(batch, len(channels), axis=0).T
            stir = self._stir(channel, start, start, stop)
            if (long := stop - start > 1).any():
                stir[long] = np.maximum(stir[long], self._stir(channel[long], stop[long] - 1, start[long], stop[long]))
            yield from stir.reshape(len(batch), len(channels))

    def _stir(self, channel: np.ndarray, frame: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Of each channel, as seen from a frame of its run."""
        at, first, last = self._cells.name(channel, frame), (start - frame)[:, None], (stop - frame)[:, None]
        near = self._good.across(at, SIDE)
        # Across a gap even a smooth signal bends more.
        size, lag = 2 * abs(bends(near)) / (near.lag[:, 2:] - near.lag[:, :-2]), near.lag[:, 1:-1]
        early, late = lag < first - SETTLING, lag >= last + SETTLING
        before, after = (np.fmax.reduce(np.where(side, size, np.nan), axis=1) for side in (early, late))
        # What follows may be an aftermath, so it counts only where little came before.
        usual = np.where(np.count_nonzero(early, axis=1) > SIDE // 4, before, np.fmax(before, after))
        step = quantum(Around(*(each[:, : SIDE - SETTLING] for each in near)))
        if (flat := np.isinf(step)).any():  # a coarse channel may rest for seconds between two of its steps
            far = self._good.across(at[flat], REACH)
            far.delta[(far.lag >= first[flat] - SETTLING - 1) & (far.lag <= last[flat] + SETTLING)] = np.nan
            step[flat] = quantum(far)
        least = np.fmax(usual, np.nan_to_num(step, posinf=0))
        return robust.largest(np.where(early | late, 0, size)) / (least + 1e-200)


def _simultaneous(runs: SuspectRuns) -> list[np.ndarray]:
    """Groups of runs that overlap or touch in time."""
    order = np.argsort(runs.start, kind="stable")
    return np.split(order, 1 + np.flatnonzero(runs.start[order[1:]] > np.maximum.accumulate(runs.stop[order])[:-1]))
