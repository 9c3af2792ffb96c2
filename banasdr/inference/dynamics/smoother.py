"""The dynamics prior, one frame at a time: a fixed-lag Kalman smoother whose state is the recent lost cells."""

import numpy as np

from banasdr.inference.dynamics.cholesky import inverse_cholesky
from banasdr.models.autoregression import Dynamics

_ROUNDING = 1e-8
_OUTLYING = 4.0
"""A frame whose mean squared innovation passes this is the start of an event, and raises the variance at once."""


class Smoother:
    """After each `step`, `age`, `channel`, `mean` and `variance` describe the lost cells that may still change."""

    def __init__(self, dynamics: Dynamics, start: np.ndarray, depth: int) -> None:
        """`start` holds the `dynamics.lags` frames before the first step. A cell is revised for `depth` frames."""
        response = np.linalg.inv(dynamics.taps[0])
        root = response / np.median(dynamics.weights[-100:], axis=0)
        self._lags, self._width = dynamics.lags, len(response)
        # memory[age, channel] is what a cell of that age adds to the next frame. Its last row is for older cells.
        self._memory = np.concatenate([-(response @ dynamics.taps[1:]).mT, np.zeros((1, *response.shape))])
        self._intercept, self._shock = response @ dynamics.offset, root @ root.T
        # A model from few frames per channel finds ties that are not there.
        self._shock.flat[:: self._width + 1] *= 1 + 1e-6 + (self._width / len(dynamics.weights)) ** 3
        self._whitener = inverse_cholesky(self._shock)
        self._recent = start[::-1].copy()
        self._depth, self.unrest = max(depth, self._lags), 1.0
        self._learning_rate = min(0.03 + 0.02 * self._width, 0.2)
        self._since_lost = np.full(self._width, self._lags)
        self.age, self.channel = np.zeros((2, 0), int)
        self.mean, self._covariance = np.zeros(0), np.zeros((0, 0))
        self._predict()

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self._covariance.diagonal(), 0)

    def step(self, error: np.ndarray) -> None:
        """Take the next frame, as its reading less `prediction`. NaN is lost."""
        lost = np.isnan(error)
        self._since_lost += 1
        frame = self.prediction + error
        self._recent[1:] = self._recent[:-1]
        if len(self.mean) or lost.any():
            self._recent[0] = frame
            self._condition(error, lost)
        else:
            self._recent[0], white = frame, self._whitener @ error
            self._adapt(white @ white / self._width / self.unrest)
        self._predict()

    def _predict(self) -> None:
        self.prediction = self._recent.ravel() @ self._memory[:-1].reshape(-1, self._width) + self._intercept
        self.spread = self._shock * self.unrest
        """The covariance of the next frame."""
        self._coupling = np.zeros((0, self._width))
        if len(self.mean):
            effect = self._memory[np.minimum(self.age, self._lags), self.channel]
            self._coupling = self._covariance @ effect
            carried = effect.T @ self._coupling
            self.spread += (carried + carried.T) / 2  # rounding that is not symmetric would grow

    def _condition(self, error: np.ndarray, lost: np.ndarray) -> None:
        fresh, seen, old = lost.nonzero()[0], (~lost).nonzero()[0], len(self.mean)
        mean = np.concatenate([self.mean, self.prediction[fresh]])
        spread = self.spread
        if len(seen):
            inverse = inverse_cholesky(spread[seen][:, seen], rounding=_ROUNDING)
            energy = np.square(inverse @ error[seen]).mean()
            if energy > _OUTLYING:
                spread = spread + self._shock * (self.unrest * (energy / _OUTLYING - 1))
                inverse = inverse_cholesky(spread[seen][:, seen], rounding=_ROUNDING)
            self._adapt(energy)
        coupling, covariance = self._coupling, self._covariance
        if len(fresh):
            coupling = np.concatenate([coupling, spread[fresh]])
            covariance = np.empty((len(mean), len(mean)))
            covariance[:old, :old] = self._covariance
            covariance[:, old:] = coupling[:, fresh]
            covariance[old:, :old] = covariance[:old, old:].T
        if len(seen):
            gain = coupling[:, seen] @ inverse.T
            mean += gain @ (inverse @ error[seen])
            covariance -= gain @ gain.T
        age, channel = np.concatenate([self.age + 1, 0 * fresh]), np.concatenate([self.channel, fresh])
        recent = age < self._lags
        self._recent[age[recent], channel[recent]] = mean[recent]
        self._since_lost[fresh] = 0
        # Once a gap has been closed for as long as the dynamics remember, later frames add next to nothing.
        keep = (age <= self._depth) & (self._since_lost[channel] <= self._lags)
        if not keep.all():
            age, channel, mean, covariance = age[keep], channel[keep], mean[keep], covariance[keep][:, keep]
        self.age, self.channel, self.mean, self._covariance = age, channel, mean, covariance

    def _adapt(self, energy: float) -> None:
        jump = max(energy / _OUTLYING, 1)
        self.unrest = min(max(self.unrest * jump * (1 + self._learning_rate * (energy / jump - 1)), 1e-3), 1e16)
