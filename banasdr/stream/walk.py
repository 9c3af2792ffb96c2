"""Each channel as a random walk: the fill before any dynamics are learned, and a guard on them afterwards.

Dynamics learned from quiet data can amplify an event without bound. They then report a huge variance, and the walk
takes over.
"""

import numpy as np

from banasdr.prepare.angles import shortest

_LEARNING_RATE = 0.15
_FEWEST_STEPS = 3


class Walk:
    def __init__(self, period: np.ndarray) -> None:
        self._period, self._last = period, np.full(len(period), np.nan)
        self._step_variance, self._steps = np.zeros((2, len(period)))
        self.lost_for = np.zeros(len(period), int)

    def take(self, readings: np.ndarray) -> None:
        step = shortest(readings - self._last, self._period) ** 2 / (self.lost_for + 1)
        moved, lost = ~np.isnan(step), np.isnan(readings)
        self._steps += moved
        rate = np.maximum(1 / np.maximum(self._steps, 1), _LEARNING_RATE)
        self._step_variance += np.where(moved, rate * (step - self._step_variance), 0)
        self._last, self.lost_for = np.where(lost, self._last, readings), (self.lost_for + 1) * lost

    def blend(
        self, at: np.ndarray, mean: np.ndarray, std: np.ndarray, ahead: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mean and standard deviation of channels `at` in the frame just taken. `ahead` is it and the frames since."""
        period, last, since = self._period[at], self._last[at], self.lost_for[at]
        until = (~np.isnan(ahead)).argmax(axis=0)
        change = np.nan_to_num(shortest(ahead[until, np.arange(len(at))] - last, period))
        walk = last + change * since / (since + until)
        frames = np.where(until > 0, since * until / (since + until), since)
        # A drifting channel strays in step with the gap's length, not with its root.
        variance = (self._step_variance[at] + change**2 / (since + until)) * frames * np.maximum(frames, 1)
        variance = np.where(self._steps[at] < _FEWEST_STEPS, np.nan, variance)
        # A fill's error grows faster than its model says, because the model has errors of its own.
        modelled = std**2 * np.minimum(1.3 + since / 20, 4)
        share = np.where(np.isnan(mean), 1, np.nan_to_num(modelled**2 / (modelled**2 + (3 * variance) ** 2 + 1e-300)))
        share = np.where(np.isnan(mean) | (variance > 0), share, 0)
        apart = np.nan_to_num(shortest(mean - walk, period))
        variance = np.where(share > 0, share * variance, 0) + (1 - share) * np.nan_to_num(modelled)
        return np.where(np.isnan(variance), np.nan, np.where(share > 0, walk + (1 - share) * apart, mean)), np.sqrt(
            variance
        )
