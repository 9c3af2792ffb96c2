"""Each channel as a random walk: the fill before any dynamics are learned, and a guard on them afterwards.

Dynamics learned from quiet data can amplify an event without bound. They then report a huge variance, and the walk
takes over.
"""

import numpy as np

from banasdr.series.angles import shortest

_LEARNING_RATE = 0.15
_FEWEST_STEPS = 3
_TREND_FRAMES = 30
_HANDOVER = 3.0
"""The walk has half the say where the model's variance is this many times its own."""


class RandomWalk:
    def __init__(self, period: np.ndarray) -> None:
        self._period = period
        self._last = np.full(len(period), np.nan)
        self._squares, self._weight = np.zeros((2, len(period)))
        """A fading sum of squared steps, and the sum of its weights."""
        self.lost_for = np.zeros(len(period), int)

    def take(self, readings: np.ndarray, lost: np.ndarray) -> None:
        square = np.square(shortest(readings - self._last, self._period)) / (self.lost_for + 1)
        moved = square >= 0
        np.copyto(self._squares, (1 - _LEARNING_RATE) * self._squares + square, where=moved)
        np.copyto(self._weight, (1 - _LEARNING_RATE) * self._weight + 1, where=moved)
        np.copyto(self._last, readings, where=~lost)
        self.lost_for = (self.lost_for + 1) * lost

    def blend(
        self, at: np.ndarray, mean: np.ndarray, std: np.ndarray, ahead: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Guard the model's fills of channels `at` in the frame just taken. NaN is no fill, going in and coming out.

        `ahead` is those channels in that frame and the frames since.
        """
        walk, walk_variance = self._bridge(at, ahead)
        # A fill's error grows faster than its model says, because the model has errors of its own.
        variance = std**2 * np.minimum(0.9 + self.lost_for[at] / 7, 8)
        apart = shortest(walk - mean, self._period[at])
        if 2 * len(at) > len(self._period):  # with nothing to check it by, a trend is ever less likely to have gone on
            variance = variance + (apart * self.lost_for[at] / _TREND_FRAMES) ** 2 * (self._period[at] == 0)
        share = (variance / (np.hypot(variance, _HANDOVER * walk_variance) + 1e-300)) ** 2
        both = mean + share * apart, variance + share * (walk_variance - variance)
        # Near a share of one, the sums above would lose the walk in the model's rounding.
        mean, variance = np.where(share < 0.999, both, (walk, walk_variance))
        return np.where(np.isnan(variance), np.nan, mean), np.sqrt(variance)

    def _bridge(self, at: np.ndarray, ahead: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A straight line to the next reading if that has come, or else the last reading; and its variance."""
        last, since, until = self._last[at], self.lost_for[at], np.isnan(ahead).argmin(axis=0)
        change = shortest(ahead[until, np.arange(len(at))] - last, self._period[at])
        change[until == 0] = 0
        weight = self._weight[at]
        step_variance = self._squares[at] / np.where(weight > _FEWEST_STEPS - 1, weight, np.nan)
        length = since + until
        frames = np.where(until, since * until / length, since)
        # An angle drifts, so it strays in step with the gap's length, not with its root.
        frames = frames * np.where(self._period[at], np.maximum(frames, 1), 1)
        return last + change * since / length, (step_variance + change**2 / length) * frames
