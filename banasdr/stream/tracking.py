"""Follow the channels through a stream with the dynamics of one refit, in the stream's own units."""

from collections.abc import Sequence

import numpy as np

from banasdr.inference.dynamics.groups import Group
from banasdr.inference.dynamics.revision import Prior
from banasdr.inference.dynamics.smoother import Smoother
from banasdr.series.angles import shortest
from banasdr.stream.history import History

MOST_REVISED = 3
"""Groups. A wider stream has no time for more than the tracker's fills."""
_SURPRISING = 5.0
"""Standard deviations from the prediction at which a reading is worth screening."""
_YOUNG = 120
"""A model learned from this many frames errs with twice the variance that it reports."""
_BEYOND = 1e7
"""Innovations of this many times the learned variance, as when noise-free data meet an event, void the dynamics."""


class Tracker:
    """`position` is the next frame that it will take. `centre`, `scale` and `period` have an entry for each channel."""

    def __init__(
        self,
        smoother: Smoother,
        groups: Sequence[Group],
        priors: Sequence[Sequence[Prior]],
        centre: np.ndarray,
        scale: np.ndarray,
        period: np.ndarray,
        position: int,
        learned_from: int,
    ) -> None:
        self.smoother, self.position = smoother, position
        self.groups, self.priors, self.scale, self.group_of = groups, priors, scale, np.zeros(len(scale), int)
        self.widening = np.sqrt(1 + _YOUNG / learned_from)
        self._channels = np.full(smoother.prediction.shape, -1)
        self._own: np.ndarray = np.zeros(self._channels.shape, bool)
        for row, (channels, own) in enumerate(groups):
            self._channels[row, : len(own)], self._own[row, : len(own)] = channels, own
            self.group_of[channels[own]] = row
        self._padding = self._channels < 0
        self._centre, self._scale = centre[self._channels], scale[self._channels]
        self._period = period[self._channels]
        self.tracked = np.isin(np.arange(len(centre)), self._channels)
        self.tracks_all = bool(self.tracked.all())

    def error(self, history: History) -> np.ndarray:
        """The next frame less its prediction, standardised. An angle counts its turns from the prediction."""
        error = history.good[history.row(self.position)][self._channels]
        error -= self.smoother.prediction * self._scale + self._centre
        error = shortest(error, self._period) / self._scale
        error[self._padding] = 0
        return error

    def standardised(self, group: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A group's recent unwrapped readings, with its angles on the turn that it follows; and what is then zero."""
        own = slice(values.shape[1])
        centre, scale, period = (each[group, own] for each in (self._centre, self._scale, self._period))
        last = values[len(values) - 1 - np.isnan(values[::-1]).argmin(axis=0), np.arange(values.shape[1])]
        apart = np.nan_to_num(last - centre - self.smoother.prediction[group, own] * scale)
        level = centre + apart - shortest(apart, period)
        return (values - level) / scale, level

    def surprised(self, error: np.ndarray) -> np.ndarray | None:
        """The channels of the groups that did not expect this frame, if there are any."""
        far = error * error > _SURPRISING**2 * self.smoother.variance
        return self._channels[far.any(axis=1, keepdims=True) & ~self._padding] if np.count_nonzero(far) else None

    def step(self, history: History, error: np.ndarray) -> None:
        """Take the next frame, and put the revised fills into the history."""
        self.smoother.step(error)
        for group, cells in self.smoother.revised:
            own = self._own[group][cells.channel].nonzero()[0]
            if len(own):
                local = cells.channel[own]
                at = history.row(self.position) - cells.age[own], self._channels[group][local]
                scale = self._scale[group][local]
                history.mean[at] = cells.mean[own] * scale + self._centre[group][local]
                history.std[at] = np.sqrt(cells.variance[own]) * scale * self.widening
                if self.smoother.unrest[group] > _BEYOND:
                    history.std[at] = np.nan
        self.position += 1

    def replay(self, history: History, stop: int) -> None:
        """Take the frames before `stop`, which an earlier tracker has filled."""
        while self.position < stop:
            self.smoother.step(self.error(history))
            self.position += 1
