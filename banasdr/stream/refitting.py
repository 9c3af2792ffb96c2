"""Learn the dynamics again as the stream goes, a few milliseconds of work at a time."""

from collections.abc import Generator

import numpy as np
from threadpoolctl import ThreadpoolController

from banasdr.errors import FitError
from banasdr.inference.dynamics.groups import Group, split
from banasdr.inference.dynamics.learning import Learner
from banasdr.inference.dynamics.losses import Losses
from banasdr.inference.dynamics.smoother import Smoother
from banasdr.inference.dynamics.stability import stabilised
from banasdr.inference.dynamics.views import LIVE, MODES, WIDE
from banasdr.repair.settings import Settings
from banasdr.series.angles import periods, unwrap
from banasdr.series.gaps import interpolate
from banasdr.stream.history import History
from banasdr.stream.tracking import MOST_REVISED, Tracker

LEARN_FROM = 900
_FIRST_REFIT, _SOONEST, _USUALLY, _LATEST = 16, 60, 600, 2400
"""Frames to the first refit, and between refits when the model is stale, is loose, and still fits."""
_LOOSE, _STALE = 4.0, 30.0
"""Innovations of this many times the learned variance."""
_FEWEST_MOVES = 8
_DEEPEST, _REVISIONS = 60, 500
"""Frames for which the dynamics revise a fill, at most: in one group, and over all."""
_FILTERS = 12
"""Groups times priors that a stream follows."""
_SMALL = 14
"""Channels of a group whose prior one push has time both to learn and to make stable."""
_REFILLED = 16
"""The last frames, whose fills a new tracker replaces as it catches up."""
_WORK = 60
"""Kalman steps that one push has time for. A frame costs two more."""
_SHORTEST_RESTART = 150
_CHECK_EVERY = 4
_DITHER = 0.02
_AGAIN, _GROWTH = 20, 6
"""A narrow stream learns again after this many frames a group if it is stale, or when it has grown by this fraction."""


class Refitter:
    """Decides when to learn, and holds the present `tracker`. It counts frames, never time, so results repeat."""

    tracker: Tracker | None
    _refit: Generator[None, None, Tracker | None] | None
    _origin: int
    _last: int
    _known_from: int
    """Where the model's history begins: at the origin, or with a channel that missed most of it."""

    def __init__(self, history: History, settings: Settings, lag: int) -> None:
        self._history, self._settings, self._lag = history, settings, lag
        self._longest_outage = settings.frames_in(settings.max_outage)
        self._longest_gap = max(min(settings.frames_in(settings.max_gap), self._longest_outage), _SHORTEST_RESTART)
        self._threads = ThreadpoolController().select(user_api="blas")
        self._checked, self._last_seen = 0, np.zeros(len(settings.channels), int)
        self._rested = False
        self._restart(0)

    def advance(self, position: int, unmodelled: int, busy: bool) -> bool:
        """Do a little of the learning, or all of it while there is no model. Returns whether a refit began.

        `position` is the first frame not yet screened. `unmodelled` counts the frames since the last refit in which a
        channel outside the model has moved. A `busy` push does no learning, unless the last did none.
        """
        self._position, began = position, False
        if self._refit is None and position - self._checked >= _CHECK_EVERY:
            lost_for = self._open_gaps()
            if lost_for.min() > self._longest_gap:  # nothing is filled any more, and the grid will have moved on
                self._restart(position)
            elif began := self._is_due(unmodelled) and not self._in_long_gap(lost_for):
                self._refit = self._learn(range(max(position - LEARN_FROM, self._origin), position))
                self._last = position
        busy |= self.tracker is not None and len(self.tracker.smoother.lost) > _WORK // 2
        self._rested = busy and not self._rested and self.tracker is not None
        if self._refit is not None and not self._rested:
            with self._threads.limit(limits=1):
                self._work(self._refit)
        return began

    def _restart(self, position: int) -> None:
        self.tracker = self._refit = None
        self._origin = self._known_from = self._last = self._position = position

    def _open_gaps(self) -> np.ndarray:
        """The length of each channel's open gap, to within a few frames."""
        recent = self._history.good[self._history.rows(self._checked, self._position)]
        self._last_seen[~np.isnan(recent).all(axis=0)] = self._checked = self._position
        return self._position - self._last_seen

    def _is_due(self, unmodelled: int) -> bool:
        known, since = self._last - self._known_from, self._position - self._last
        if self.tracker is None:
            return since >= min(known // 3, _SOONEST) and known + since >= _FIRST_REFIT
        unrest = self.tracker.smoother.unrest[: len(self.tracker.groups)]
        narrow = len(unrest) <= MOST_REVISED
        # While the history still grows, a narrow stream can afford to follow it more closely than a wide one.
        growing = known // _GROWTH if narrow else known
        if since >= (growing if known < LEARN_FROM else _LATEST):
            return True
        if unrest.max() > _STALE or self.tracker.smoother.failed or unmodelled >= _SOONEST:
            return since >= (_AGAIN if narrow else _SOONEST // 2) * len(unrest)
        return since >= _USUALLY and not 1 / _LOOSE < np.median(unrest) < _LOOSE

    def _in_long_gap(self, lost_for: np.ndarray) -> bool:
        """A model learned now would know too little of a channel that the present one is still filling."""
        if self.tracker is None or self.tracker.smoother.failed:
            return False
        long = lost_for > min(self._position - self._origin, LEARN_FROM) // 3
        return bool((long & (lost_for <= self._longest_outage) & self.tracker.tracked).any())

    def _work(self, refit: Generator[None, None, Tracker | None]) -> None:
        try:
            next(refit)
            while self.tracker is None:
                next(refit)
        except StopIteration as done:
            self.tracker, self._refit = done.value, None
        except (FitError, np.linalg.LinAlgError):  # the present model serves until the next refit
            self._refit = None

    def _learn(self, span: range) -> Generator[None, None, Tracker | None]:
        history, channels = self._history, self._settings.channels
        values = history.good[history.rows(span.start, span.stop)].copy()
        unwrap(values, ~np.isnan(values), channels, self._settings.rate)
        yield
        if not len(usable := _usable(values)):
            return None
        if (late := int(np.isnan(values[:, usable]).argmin(axis=0).max())) > len(span) // 2:
            self._known_from = span.start + late
        centre, scale = np.zeros(len(channels)), np.ones(len(channels))
        centre[usable], scale[usable] = np.nanmean(values[:, usable], axis=0), np.nanstd(values[:, usable], axis=0)
        rng = np.random.default_rng(span.stop)
        readings = _dithered((values - centre) / scale, rng)
        yield
        found = split(readings[:, usable], [channels[index] for index in usable])
        groups = [Group(usable[each.channels], each.own) for each in found]
        views = LIVE if len(groups) <= MOST_REVISED else WIDE[: _FILTERS // len(groups) or 1]
        priors, fills = [], []
        for group in groups:
            yield
            learner, learned = Learner(readings[:, group.channels], rng), []
            for _ in range(_rounds(learner.losses)):
                learner.warm_up(MODES)
                yield
            for view in views:
                fit = learner.dynamics(view) if view.is_joint else learner.alone(view).dynamics
                if view.is_joint and len(group.channels) > _SMALL:
                    yield
                learned.append(stabilised(fit, learner.filled))
                yield
            priors.append(learned)
            fills.append(learner.filled)
        # Replaying each open gap from its start gives its fills the variance that they have gathered.
        lags, open_for = priors[0][0].lags, np.isnan(readings[::-1, usable]).argmin(axis=0).max()
        depth = min(self._lag, _DEEPEST, _REVISIONS // len(groups))
        first = max(len(span) - int(open_for) - depth - lags, lags)
        dynamics = [prior for by_view in zip(*priors, strict=True) for prior in by_view]
        smoother = Smoother(dynamics, [filled[first - lags : first] for filled in fills] * len(views), depth)
        tracker = Tracker(smoother, groups, priors, centre, scale, periods(channels), span.start + first, len(span))
        work = 0
        while tracker.position < self._position:
            tracker.step(history, tracker.error(history), tracker.position >= self._position - _REFILLED)
            if (work := work + 2 + min(len(smoother.lost), _WORK // 4)) > _WORK:  # it must outrun the stream
                work = 0
                yield
        return tracker


def _rounds(losses: Losses) -> int:
    """Of EM. Where only a few short gaps are lost, straight lines are a good enough fill to learn from."""
    share = losses.cells.mean()
    return 3 if share > 0.05 else int(share > 0.02 or losses.deep.any())


def _dithered(readings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With a trace of noise. An exact tie, as of a duplicate channel, would teach taps that magnify any error."""
    bends = np.abs(np.diff(readings[-200:], 2, axis=0))
    seen = (~np.isnan(bends)).sum(axis=0)
    usual = np.nan_to_num(np.sort(bends, axis=0)[3 * seen // 4, np.arange(len(seen))])
    return readings + (_DITHER * usual + 1e-6) * rng.standard_normal(readings.shape)


def _usable(values: np.ndarray) -> np.ndarray:
    """The channels that report and move enough to have dynamics."""
    reporting = np.flatnonzero((~np.isnan(values)).sum(axis=0) >= max(_FEWEST_MOVES, len(values) // 10))
    if not len(reporting):
        return reporting
    return reporting[np.count_nonzero(np.diff(interpolate(values[:, reporting]), axis=0), axis=0) >= _FEWEST_MOVES]
