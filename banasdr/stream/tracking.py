"""Follow the channels through a stream with the dynamics of one refit, in the stream's own units."""

from collections.abc import Sequence

import numpy as np

from banasdr.inference.dynamics import fitted
from banasdr.inference.dynamics.groups import Group
from banasdr.inference.dynamics.smoother import Smoother
from banasdr.inference.dynamics.views import LIVE
from banasdr.models.autoregression import Dynamics
from banasdr.series.angles import shortest
from banasdr.stream.history import History

MOST_REVISED = 3
"""Groups. A wider stream has no time for more than the tracker's votes."""
_SURPRISING = 5.0
"""Standard deviations from the prediction at which a reading is worth screening."""
_YOUNG = 120
"""A model learned from this many frames errs with twice the variance that it reports."""
_MISFIT_RATE = 0.1
_WILDEST = 1e50
"""Of a standardised error, which leaves room for its square."""
_BEYOND = 1e7
"""Innovations of this many times the learned variance, as when noise-free data meet an event, void the dynamics."""


class Tracker:
    """`position` is the next frame that it will take. `centre`, `scale` and `period` have an entry for each channel.

    The smoother has a row for each group under the first prior, then for each under the second, and so on.
    """

    def __init__(
        self,
        smoother: Smoother,
        groups: Sequence[Group],
        priors: Sequence[Sequence[Dynamics]],
        centre: np.ndarray,
        scale: np.ndarray,
        period: np.ndarray,
        position: int,
        learned_from: int,
    ) -> None:
        self.smoother, self.position = smoother, position
        self.groups, self.scale, self.group_of = groups, scale, np.zeros(len(scale), int)
        self.priors = [
            [prior._replace(weights=np.median(prior.weights, axis=0)) for prior in own[:2]] for own in priors
        ]
        """The links and the modes of each group, with their usual weights."""
        self.widening = 1 + _YOUNG / learned_from
        self._channels = np.full(smoother.prediction.shape, -1)
        self._own: np.ndarray = np.zeros(self._channels.shape, bool)
        for row, (channels, own) in enumerate([*groups] * len(priors[0])):
            self._channels[row, : len(own)], self._own[row, : len(own)] = channels, own
            self.group_of[channels[own]] = row % len(groups)
        self._voter = np.arange(len(self._channels)) // len(groups)
        self._misfits = (self._voter[:, None] * len(scale) + self._channels)[self._own]
        self._padding = self._channels < 0
        self._centre, self._scale = centre[self._channels], scale[self._channels]
        self._period = period[self._channels]
        joint = np.array([view.is_joint for view in LIVE])[self._voter, None]
        self._spread = self._scale**2 * np.where(joint, self.widening, 1)
        self.tracked = np.isin(np.arange(len(centre)), self._channels)
        self.tracks_all = bool(self.tracked.all())

    def error(self, history: History) -> np.ndarray:
        """The next frame less its prediction, standardised. An angle counts its turns from the prediction."""
        error = history.good[history.row(self.position)][self._channels]
        error -= self.smoother.prediction * self._scale + self._centre
        error = shortest(error, self._period) / self._scale
        error[self._padding] = 0
        return np.minimum(np.maximum(error, -_WILDEST), _WILDEST)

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
        far[len(self.groups) :] = False
        return self._channels[far.any(axis=1, keepdims=True) & ~self._padding] if np.count_nonzero(far) else None

    def step(self, history: History, error: np.ndarray, fills: bool = True) -> None:
        """Take the next frame, and put the revised `fills` into the history, unless an earlier tracker has."""
        variance = self.smoother.variance
        self.smoother.step(error)
        if fills:
            self._vote(history, (error * error / (variance + 1e-100))[self._own])
        self.position += 1

    def _vote(self, history: History, square: np.ndarray) -> None:
        misfit = history.misfit.ravel()
        change = np.minimum(square, _SURPRISING**2) - misfit[self._misfits]
        misfit[self._misfits] += _MISFIT_RATE * np.where(square >= 0, change, 0)
        for row, cells in self.smoother.revised:
            own = self._own[row][cells.channel].nonzero()[0]
            if len(own):
                local, voter = cells.channel[own], self._voter[row]
                slot, channel = history.slot(self.position - cells.age[own]), self._channels[row][local]
                spread = self._spread[row][local] * history.misfit[voter][channel] ** fitted.LIVE_MISFIT_POWER
                void = np.nan if self.smoother.unrest[row] > _BEYOND else 0
                history.votes[slot, 0, voter, channel] = (
                    cells.mean[own] * self._scale[row][local] + self._centre[row][local]
                )
                history.votes[slot, 1, voter, channel] = cells.variance[own] * spread + void
