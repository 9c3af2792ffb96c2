"""Follow groups of channels through a stream, and learn their dynamics again as it goes."""

from collections.abc import Callable, Generator, Sequence

import numpy as np

from banasdr.channels import Channel
from banasdr.inference.dynamics.groups import Group, split
from banasdr.inference.dynamics.learning import Learner
from banasdr.inference.dynamics.losses import interpolate
from banasdr.inference.dynamics.smoother import Smoother
from banasdr.inference.dynamics.views import LIVE
from banasdr.prepare.angles import periods, unwrap
from banasdr.stream.history import History

_FEWEST_MOVES = 8
_DEEPEST = 60
"""Frames for which a fill is revised, at most. The cost of a blackout grows with its square."""
_SURPRISING = 5.0
"""Standard deviations from the prediction at which a reading is worth screening."""
_STALE = 30.0
_REPLAY_STEP = 40


class Tracker:
    """A smoother for one group, in the stream's own units. `position` is the next frame that it will take."""

    def __init__(
        self, smoother: Smoother, group: Group, centre: np.ndarray, scale: np.ndarray, period: np.ndarray, position: int
    ) -> None:
        self.channels, self.own, self.position = group.channels, group.own, position
        self._smoother, self._centre, self._scale = smoother, centre, scale
        self._turn = np.nan_to_num(period)
        self._per_turn = np.nan_to_num(1 / period)

    def error(self, history: History) -> np.ndarray:
        """The next frame less its prediction, standardised. An angle counts its turns from the prediction."""
        readings = history.good[history.row(self.position)][self.channels]
        error = readings - (self._smoother.prediction * self._scale + self._centre)
        return (error - self._turn * np.rint(error * self._per_turn)) / self._scale

    @property
    def is_stale(self) -> bool:
        """Whether the grid has changed since the dynamics were learned."""
        return self._smoother.unrest > _STALE

    def is_surprised(self, error: np.ndarray) -> bool:
        return bool((error * error > _SURPRISING**2 * self._smoother.spread.diagonal()).any())

    def step(self, history: History, error: np.ndarray, publish: bool = True) -> None:
        smoother = self._smoother
        smoother.step(error)
        if publish and len(smoother.mean):
            own = self.own[smoother.channel]
            local = smoother.channel[own]
            cells, scale = (history.row(self.position) - smoother.age[own], self.channels[local]), self._scale[local]
            history.mean[cells] = smoother.mean[own] * scale + self._centre[local]
            history.std[cells] = np.sqrt(smoother.variance[own]) * scale
        self.position += 1

    def catch_up(self, history: History, stop: int, publish: bool) -> None:
        while self.position < stop:
            self.step(history, self.error(history), publish)


def learn(
    history: History, span: range, channels: Sequence[Channel], rate: float, lag: int, position: Callable[[], int]
) -> Generator[None, None, list[Tracker]]:
    """Learn from the frames in `span`. It pauses every few milliseconds of work, so that no frame waits long."""
    values = history.good[history.rows(span.start, span.stop)].copy()
    good = ~np.isnan(values)
    unwrap(values, good, channels, rate)
    moves = (np.abs(np.diff(interpolate(values[:, good.any(axis=0)]), axis=0)) > 0).sum(axis=0) if good.any() else 0
    usable = np.flatnonzero(good.any(axis=0))[moves >= _FEWEST_MOVES]
    usable = usable[good[:, usable].sum(axis=0) >= max(_FEWEST_MOVES, len(span) // 10)]
    if not len(usable):
        return []
    centre, scale = np.nanmean(values[:, usable], axis=0), np.nanstd(values[:, usable], axis=0)
    readings = (values[:, usable] - centre) / scale
    yield
    trackers = []
    for group in split(readings, [channels[index] for index in usable]):
        yield
        learner = Learner(readings[:, group.channels], np.random.default_rng(span.stop))
        for _ in range(3 if learner.losses.cells.mean() > 0.05 else 1):
            learner.warm_up(LIVE)
            yield
        dynamics = learner.dynamics(LIVE)
        # Replaying each open gap from its start gives its fills the variance that they have gathered.
        open_for = (~learner.losses.cells[::-1]).argmax(axis=0).max()
        first = max(len(span) - open_for - min(lag, _DEEPEST) - dynamics.lags, dynamics.lags)
        smoother = Smoother(dynamics, learner.filled[first - dynamics.lags : first], min(lag, _DEEPEST))
        members = usable[group.channels]
        tracker = Tracker(
            smoother,
            Group(members, group.own),
            centre[group.channels],
            scale[group.channels],
            periods(channels)[members],
            span.start + first,
        )
        trackers.append(tracker)
    for tracker in trackers:
        while tracker.position < position() - _REPLAY_STEP:
            yield
            tracker.catch_up(history, tracker.position + _REPLAY_STEP, publish=False)
    return trackers
