"""What chance does and does not do with errors: the veto's second test rests on it."""

from typing import NamedTuple

import numpy as np

from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH, FlatSeries
from banasdr.series import robust
from banasdr.series.angles import continuous
from banasdr.series.axes import Mask, PerChannel, Values
from banasdr.series.gaps import spans

STIR = 3.0
"""A channel stirs when it bends this many times as far as it did before."""
_RIFE, _MOMENTS, _APART = 0.002, 2, 12
"""With errors in this share of the cells, at this many moments this far off, chance puts some beside events."""
_DENSE = 0.08
"""Runs a frame on one channel, from which few can be solitary."""
_ROOMY = 2**40
"""More frames than any recording has, which keeps the scopes apart in one sorted series."""
_ROUGH = 0.2
"""Of its own size: how much garbage bends from frame to frame. An event is smoother, or has one shape everywhere."""
_SHORTEST_CURVE = 5


class SuspectRuns(NamedTuple):
    """Suspects on one channel with no good reading between them."""

    channel: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    room: np.ndarray
    """Frames between the good readings on either side, lost ones included."""

    def where(self, which: np.ndarray) -> "SuspectRuns":
        return SuspectRuns(*(each[which] for each in self))

    @property
    def solitary(self) -> np.ndarray:
        """Whether no other run starts in the same frame."""
        return np.bincount(self.start)[self.start] == 1

    def nearby(self, scope: np.ndarray, counted: np.ndarray, moments: bool = False) -> np.ndarray:
        """How many `counted` runs of the same scope start within reach, but clear of each; or in how many frames."""
        start, stop = self.start + scope * _ROOMY, self.stop + scope * _ROOMY
        edges = np.array([start - REACH, start - _APART, stop + _APART, np.maximum(start + REACH, stop + _APART)])
        starts = np.unique(start[counted]) if moments else np.sort(start[counted])
        return np.diff(starts.searchsorted(edges), axis=0)[::2].sum(axis=0)

    def channels_nearby(self, scope: np.ndarray) -> np.ndarray:
        """How many channels of the same scope have a run within reach. Each has stretches that open and close."""
        start, opens = (
            self.start + scope * _ROOMY,
            np.diff(self.start + self.channel * _ROOMY, prepend=-_ROOMY) > 2 * REACH,
        )
        opened, closed = np.sort(start[opens] - REACH), np.sort(start[np.roll(opens, -1)] + REACH)
        return opened.searchsorted(start, "right") - closed.searchsorted(start)


def beyond_chance(stir: np.ndarray) -> bool:
    """The largest of many grows by chance alone. This allows for noise with the tails of a Student-t of order five."""
    return bool((stir > STIR * len(stir) ** 0.2).any())


def rife(runs: SuspectRuns, plain: np.ndarray, loads: np.ndarray, cells: FlatSeries, fleet: Fleet) -> np.ndarray:
    """Whether errors are so common around each run that others in its frame say nothing.

    The evidence is the `plain` runs nearby, unless those that look like `loads` far outnumber them. Chance strikes a
    PMU's or a recording's channels all over, and a single channel by itself. It does not keep picking the same few.
    """
    span = np.minimum(runs.start + REACH, cells.frames) - np.maximum(runs.start - REACH, 0)
    station, common = fleet.station[runs.channel], np.zeros(len(plain), bool)
    scopes = (runs.channel, 1), (station, np.bincount(fleet.station)[station]), (0 * station, len(fleet.station))
    for scope, width in scopes:
        errors = runs.nearby(scope, plain & ~loads)
        if scope is runs.channel:
            spread = (runs.solitary & ~habitual(runs)) | (errors > _DENSE * span)
        else:
            spread = runs.channels_nearby(scope) > np.maximum(width / 2, 1)
        spread &= (errors > _RIFE * span * width) & (3 * errors > runs.nearby(scope, loads))
        common |= spread & (runs.nearby(scope, plain & ~loads, moments=True) >= _MOMENTS * (1 + loads))
    return common


def habitual(runs: SuspectRuns) -> np.ndarray:
    """Whether each run's channel often leaps with others. Then a gap may hide those that leapt with this run."""
    return 2 * runs.nearby(runs.channel, ~runs.solitary) > runs.nearby(runs.channel, runs.solitary)


def smooth_runs(values: Values, suspect: Mask, period: PerChannel) -> Mask:
    """The runs of suspects that bend too little for their size to be errors, each of which is drawn by itself."""
    smooth = np.zeros(values.shape, bool)
    for channel, column in enumerate(values.T):
        frames = np.flatnonzero(column == column)
        readings, runs = continuous(column[frames], period[channel]), spans(suspect[frames, channel])
        for start, stop in runs[runs[:, 1] - runs[:, 0] >= _SHORTEST_CURVE]:
            size = abs(readings[start:stop] - readings[[max(start - 1, 0), min(stop, len(frames) - 1)]].mean()).mean()
            smooth[frames[start:stop], channel] = np.median(abs(np.diff(readings[start:stop], 2))) < _ROUGH * size
    return smooth


def is_garbage(errors: np.ndarray) -> bool:
    """Whether (channel, time) errors are rough, and each channel's in its own way."""
    errors = errors[np.argsort(-np.count_nonzero(errors == errors, axis=1), kind="stable")[:24]]
    errors = errors / robust.mean(abs(errors))[:, None]
    if len(errors) < 2 or not robust.median(robust.mean(abs(np.diff(errors, 2)))) > _ROUGH:
        return False
    x, y = (errors[each] for each in np.triu_indices(len(errors), 1))
    x, y = (each - robust.mean(each)[:, None] for each in (x + 0 * y, y + 0 * x))
    freedom = np.count_nonzero(x == x, axis=1) - 2
    shared = robust.mean(x * y) ** 2 / (robust.mean(x * x) * robust.mean(y * y) + 1e-200)
    # For unrelated channels, each pair's term is about chi-squared with one degree of freedom.
    terms = (-freedom * np.log1p(1e-9 - shared))[freedom > 1]
    return bool(len(terms) and terms.sum() < 1.2 * len(terms) + 8 * np.sqrt(len(terms)))
