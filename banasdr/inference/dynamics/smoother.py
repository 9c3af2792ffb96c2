"""The dynamics prior, one frame at a time: a fixed-lag Kalman smoother whose state is the recent lost cells.

Groups of channels are stacked and padded to one width, so a frame costs two products however many groups there are.
Only a group that has lost something takes the Kalman step.
"""

from collections.abc import Sequence

import numpy as np

from banasdr.errors import FitError
from banasdr.inference.dynamics.cholesky import inverse_cholesky
from banasdr.models.autoregression import Dynamics

_ROUNDING = 1e-8
_OUTLYING = 4.0
"""A frame whose mean squared innovation passes this is the start of an event, and raises the variance at once."""
_SETTLED = 0.1
"""Gaps are revised no further once a whole frame takes less than this share from the variance of every cell."""
_DIVERGED, _UNSEEN = 1e40, 1e100


class LostCells:
    """The joint posterior of a group's lost cells that may still change, oldest first.

    Only the newest cells, within the dynamics' memory, bear on the next frame. The covariance has a row for every
    cell but a column only for those, so its size grows in step with the lag and not with its square.
    """

    def __init__(self, memory: np.ndarray, shock: np.ndarray) -> None:
        self._memory, self._shock = memory, shock
        self.age, self.channel = np.zeros((2, 0), int)
        self.mean, self.variance = np.zeros((2, 0))
        self._covariance, self._coupling = np.zeros((0, 0)), np.zeros((0, len(shock)))
        self._carried = np.zeros(shock.shape)
        self.settled = False

    def predict(self, depth: int) -> np.ndarray:
        """Forget cells older than `depth`, and return the variance that the rest add to the next frame."""
        if self.age[0] >= depth:
            kept = slice(np.count_nonzero(self.age >= depth), None)
            self.age, self.channel, self.mean = self.age[kept], self.channel[kept], self.mean[kept]
            self.variance, self._covariance = self.variance[kept], self._covariance[kept]
        count = np.count_nonzero(self.age < len(self._memory))
        self._covariance = self._covariance[:, -count:]
        effect = self._memory[self.age[-count:], self.channel[-count:]]
        self._coupling = self._covariance @ effect
        carried = effect.T @ self._coupling[-count:]
        self._carried = (carried + carried.T) / 2  # rounding that is not symmetric would grow
        return carried.diagonal()

    def condition(self, prediction: np.ndarray, error: np.ndarray, unrest: float, recent: np.ndarray) -> float:
        """Take a frame and revise the fills in `recent`. Returns the mean square of its whitened error."""
        lost = np.isnan(error)
        fresh = lost.nonzero()[0]
        seen, energy, self.age = len(error) - len(fresh), 1.0, self.age + 1
        spread = self._carried + unrest * self._shock
        if seen:
            root, white = _whiten(spread, error, fresh)
            energy = white @ white / seen
            if energy > _OUTLYING:
                spread = self._carried + unrest * energy / _OUTLYING * self._shock
                root, white = _whiten(spread, error, fresh)
        if len(fresh):
            self._add(fresh, prediction[fresh], spread[fresh])
        count = self._covariance.shape[1]
        if seen:
            gain = self._coupling @ root.T
            taken = np.vecdot(gain, gain)
            self.settled = not len(fresh) and (
                self.age[-1] >= len(self._memory) or not np.count_nonzero(taken > _SETTLED * self.variance)
            )
            self.mean, self.variance = self.mean + gain @ white, np.abs(self.variance - taken)
            self._covariance = self._covariance - gain @ gain[-count:].T
        if not self.variance[-1] + energy < _DIVERGED:
            raise FitError("the fills have diverged")
        recent[self.age[-count:], self.channel[-count:]] = self.mean[-count:]
        return energy

    def _add(self, channels: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> None:
        rows, columns = self._covariance.shape
        self._coupling = np.concatenate([self._coupling, spread])
        covariance = np.empty((rows + len(mean), columns + len(mean)))
        covariance[:rows, :columns] = self._covariance
        covariance[:, columns:] = self._coupling[:, channels]
        covariance[rows:, :columns] = covariance[rows - columns : rows, columns:].T
        self.age, self.channel = np.concatenate([self.age, 0 * channels]), np.concatenate([self.channel, channels])
        self.mean, self._covariance = np.concatenate([self.mean, mean]), covariance
        self.variance = np.concatenate([self.variance, np.abs(covariance[rows:, columns:].diagonal())])  # rounding


class Smoother:
    """Arrays are (group, channel). `prediction` and `variance` describe the next frame."""

    def __init__(self, groups: Sequence[Dynamics], starts: Sequence[np.ndarray], depth: int) -> None:
        """`starts` hold the frames before the first step, one for each lag. A cell is revised for `depth` frames."""
        self._widths = np.array([len(dynamics.offset) for dynamics in groups])
        count, lags, width = len(groups), groups[0].lags, self._widths.max()
        self._memory = np.zeros((count, lags, width, width))
        """[group, age, channel] is what a cell of that age adds to the next frame."""
        self._recent = np.zeros((count, lags + 1, width))
        self._intercept = np.zeros((count, width))
        self._shock, self._whitener = np.zeros((2, count, width, width))
        for group, (dynamics, start, size) in enumerate(zip(groups, starts, self._widths, strict=True)):
            response = np.linalg.inv(dynamics.taps[0])
            root = response / np.median(dynamics.weights[-100:], axis=0)
            shock = root @ root.T
            # A model from few frames per channel finds ties that are not there.
            shock.flat[:: size + 1] *= 1 + 1e-6 + (size / len(dynamics.weights)) ** 3
            self._shock[group, :size, :size], self._whitener[group, :size, :size] = shock, inverse_cholesky(shock)
            self._memory[group, :, :size, :size] = -(response @ dynamics.taps[1:]).mT
            self._intercept[group, :size], self._recent[group, :lags, :size] = response @ dynamics.offset, start[::-1]
        self._depth, self._learning_rate = max(depth, lags), np.minimum(0.03 + 0.02 * self._widths, 0.2)
        self.unrest = np.ones(count)
        """The size of each group's innovations, against that at the end of the frames it was learned from."""
        self.lost: dict[int, LostCells] = {}
        """The groups with open or lately closed gaps."""
        self.revised: list[tuple[int, LostCells]] = []
        """Those as the last step left them, with the ones that it settled."""
        self.failed: set[int] = set()
        """Groups whose numbers ran out of range, as on readings of no grid. They fill nothing from then on."""
        self._predict()

    def step(self, error: np.ndarray) -> None:
        """Take the next frame, as its reading less `prediction`. NaN is lost, and the padding must be zero."""
        self._recent[:, 1:] = self._recent[:, :-1]
        self._recent[:, 0] = self.prediction + error
        white = self._whitener @ error[:, :, None]
        energy = (white.mT @ white).ravel() / (self._widths * self.unrest)
        for group in {*self.lost, *np.isnan(energy).nonzero()[0].tolist(), *self.failed}:
            energy[group] = self._condition(group, error[group])
        jump = np.maximum(energy / _OUTLYING, 1)
        unrest = self.unrest * (jump + self._learning_rate * (energy - jump))
        self.unrest = np.minimum(np.maximum(unrest, 1e-3), 1e16)
        self._predict()

    def _condition(self, group: int, error: np.ndarray) -> float:
        size, cells = self._widths[group], self.lost.get(group)
        if group not in self.failed:
            if cells is None:
                cells = self.lost[group] = LostCells(self._memory[group, :, :, :size], self._shock[group, :size, :size])
            try:
                return cells.condition(self.prediction[group], error[:size], self.unrest[group], self._recent[group])
            except FitError:
                self.failed.add(group)
                del self.lost[group]
        self._recent[group] = 0
        return 1.0

    def _predict(self) -> None:
        count, width = self._intercept.shape
        recent = self._recent[:, :-1].reshape(count, 1, -1)
        self.prediction = (recent @ self._memory.reshape(count, -1, width))[:, 0] + self._intercept
        if not abs(self.prediction).max() < _DIVERGED:  # no reading holds an angle, since it counts turns from here
            for group in np.flatnonzero(~(abs(self.prediction).max(axis=1) < _DIVERGED)).tolist():
                self.failed.add(group)
                self.lost.pop(group, None)
                self.prediction[group] = 0
        self.variance = self._shock.diagonal(0, 1, 2) * self.unrest[:, None]
        self.revised = list(self.lost.items())
        for group, cells in self.revised:
            if cells.settled:
                del self.lost[group]
            else:
                self.variance[group, : self._widths[group]] += cells.predict(self._depth + 1)


def _whiten(covariance: np.ndarray, error: np.ndarray, lost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse root of the readings' covariance, and the whitened error. A lost cell has infinite variance."""
    covariance = covariance.copy()
    diagonal = covariance.ravel()[:: len(error) + 1]
    diagonal *= 1 + _ROUNDING
    if len(lost):
        error = error.copy()
        diagonal[lost], error[lost] = _UNSEEN, 0
    root = inverse_cholesky(covariance)
    return root, root @ error
