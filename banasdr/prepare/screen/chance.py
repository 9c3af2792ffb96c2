"""What chance does and does not do with errors: the veto's second test rests on it."""

from typing import NamedTuple

import numpy as np

from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH, FlatSeries
from banasdr.series import robust
from banasdr.series.angles import continuous, shortest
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
_CLEAR = 0.8
"""The mean size, squared, over the mean square. It is 2/π for Gaussian noise, and 1 for errors of one size."""
SWELL = 0.1
"""Of a voltage's level. A furnace moves it by hundredths, and an arc lowers it."""
_LAGS = 3
"""Frames within which a filter or a controller answers."""
_SHORTEST_CURVE = 5
_SURPRISE = np.log(1e5)
"""The log-odds that show a rhythm."""
_FEWEST = 4
"""Suspects within reach of one another, below which none can be that surprising."""
_SWING = 16
"""Frames on either side over which a mode keeps its frequency and nearly its size."""
_COMBS = (np.arange(-REACH, REACH + 1)[:, None] % np.arange(1, REACH // 2 + 1) == 0).astype(np.float32)
"""(lag, period): whether the lag is a whole number of periods."""
_BINS, _BATCH = 512, 2048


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


def stand_clear(errors: np.ndarray) -> bool:
    """Whether (channel, time) errors keep away from zero. A load that flickers keeps passing through its mean."""
    return bool(robust.median(robust.mean(abs(errors)) ** 2 / robust.mean(errors**2)) > _CLEAR)


def is_garbage(errors: np.ndarray) -> bool:
    """Whether (channel, time) errors are rough, and each channel's in its own way."""
    errors = errors[np.argsort(-np.count_nonzero(errors == errors, axis=1), kind="stable")[:24]]
    errors = errors / robust.mean(abs(errors))[:, None]
    if len(errors) < 2 or not robust.median(robust.mean(abs(np.diff(errors, 2)))) > _ROUGH:
        return False
    return not any(_related(errors[:, lag:], errors[:, : -lag or None], lag) for lag in range(_LAGS))


def _related(later: np.ndarray, earlier: np.ndarray, lag: int) -> bool:
    """Whether different channels go together beyond chance. With nothing to show otherwise, at no lag, they may."""
    (x, has_x), (y, has_y) = ((np.nan_to_num(each), 1.0 * (each == each)) for each in (later, earlier))
    count, sum_x, sum_y = has_x @ has_y.T, x @ has_y.T, has_x @ y.T
    spread = (count * (x * x @ has_y.T) - sum_x**2) * (count * (has_x @ (y * y).T) - sum_y**2)
    shared = np.minimum((count * (x @ y.T) - sum_x * sum_y) ** 2 / (abs(spread) + 1e-200), 1)
    pairs = ~np.eye(len(x), dtype=bool) if lag else np.tri(len(x), k=-1, dtype=bool)
    # For unrelated channels, each pair's term is about chi-squared with one degree of freedom.
    terms = ((2 - count) * np.log1p(1e-9 - shared))[pairs & (count > 3)]
    return bool(terms.sum() >= 1.2 * len(terms) + 8 * np.sqrt(len(terms)) and (len(terms) or not lag))


def rhythmic(cells: FlatSeries, fleet: Fleet, at: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Whether each suspect keeps a beat, repeats a waveform or swings as a mode does, and so is the signal.

    `at` are sorted, and lie `error` off the good readings. Each test takes (suspect, lag) windows, with NaN in the
    gaps, and gives the log-odds against chance.
    """
    odds, crowd = np.zeros(len(at)), _within(at, at, REACH) / _FEWEST
    if not len(crowded := np.flatnonzero(crowd >= 1)):
        return odds > 0
    (channel, frame), errors = cells.place(at), 0 * cells.flat
    errors[at] = np.nan_to_num(error)
    for first in range(0, len(crowded), _BATCH):
        batch = crowded[first : first + _BATCH]
        near = robust.windows(errors, at[batch], REACH)
        near = (near / robust.largest(near)[:, None]).astype(np.float32)
        readings = cells.window(at[batch], _SWING) - cells.flat[at[batch], None]
        readings = shortest(readings, fleet.period[channel[batch], None])
        # In the two tests that rest on a few suspects, chance has as many tries as there are pairs of them.
        odds[batch] = np.fmax(np.fmax(_beat(near), _swing(readings)) - 2 * np.log(crowd[batch]), _waveform(near))
    # A rhythm's first and last suspects have it on one side only, and a PMU's channels share it.
    moment = cells.name(fleet.station[channel], frame)
    return _within(np.sort(moment[odds > _SURPRISE]), moment, REACH // 2) > 0


def _within(cells: np.ndarray, at: np.ndarray, reach: int) -> np.ndarray:
    return cells.searchsorted(at + reach, "right") - cells.searchsorted(at - reach)


def _beat(errors: np.ndarray) -> np.ndarray:
    """Errors of the suspect's own sign come at whole periods from it. A few pulses can show that."""
    alike, seen = errors * np.sign(errors[:, [REACH]]) > 0, errors == errors
    alike[:, REACH] = seen[:, REACH] = False
    hits, tries = alike.astype(np.float32) @ _COMBS, seen.astype(np.float32) @ _COMBS
    expected = tries * hits[:, :1] / tries[:, :1]
    likely = np.nonzero(hits > expected + 1)
    hits, tries, expected, odds = hits[likely], tries[likely], expected[likely], np.zeros(hits.shape)
    odds[likely] = hits * np.log(hits / expected) + (tries - hits) * np.log((tries - hits + 1e-9) / (tries - expected))
    return odds.max(axis=1)


def _waveform(errors: np.ndarray) -> np.ndarray:
    """Their spectrum has lines, whatever the period. By chance, the power in each bin is exponential."""
    errors = errors - robust.mean(errors)[:, None]
    errors[np.isnan(errors)] = 0
    spectrum = np.fft.rfft(errors, _BINS)[:, _BINS // 8 :]  # a burst of errors has power of its own at slower rates
    power = (spectrum.real**2 + spectrum.imag**2) / np.einsum("ij,ij->i", errors, errors)[:, None]
    return np.maximum(power - np.log(_BINS), 0).sum(axis=1) * errors.shape[1] / _BINS


def _swing(readings: np.ndarray) -> np.ndarray:
    """At any frequency, a sinusoid's bend is a fixed multiple of its value. A few cycles can show that."""
    bends = np.diff(readings, 2)
    terms = [each + 0 * bends for each in (np.arange(bends.shape[1]), readings[:, 1:-1], bends)]
    terms = [each - robust.mean(each)[:, None] for each in terms]
    power = terms[-1] ** 2
    while len(terms) > 1:  # least squares on the drift and the value
        first, *terms = terms
        terms = [each - first * (robust.mean(each * first) / robust.mean(first**2))[:, None] for each in terms]
    # One large error is one piece of evidence, however many frames stand around it.
    evidence = np.nansum(power, axis=1) ** 2 / np.nansum(power**2, axis=1)
    by_chance = robust.mean(power) / 3  # of white noise's bends, a third is left
    return np.maximum(evidence / 2 - 1, 0) * np.log(by_chance / (robust.mean(terms[0] ** 2) + 1e-300))
