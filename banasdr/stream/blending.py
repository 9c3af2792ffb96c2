"""One fill from the votes of the tracker's priors and of a random walk, as a file's is from its own votes.

The walk always has a vote. A prior loses its say as its variance grows, and as it leaves the range of the recent
readings, as even a stable one may when it carries on the slope of a fault.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel
from banasdr.inference.dynamics import fitted
from banasdr.inference.dynamics.losses import DARK, LONG_GAP
from banasdr.inference.dynamics.volatility import over_onset
from banasdr.series import robust
from banasdr.series.angles import periods, shortest

_LEARNING_RATE = 0.15
_FEWEST_STEPS = 3
_MEMORY = 512
_REACH, _WILDEST = 2, 3
"""A channel may leave its range this many times as far as others did; and this far past that, a vote has no say."""


class Line(NamedTuple):
    """The walk's vote: a straight line to the next reading if that has come, or else the last reading."""

    mean: np.ndarray
    variance: np.ndarray
    depth: np.ndarray
    """How far the cell lies from its readings, in frames."""
    change: np.ndarray
    passed: np.ndarray
    """The move over the gap, and the share of the gap that has gone by."""
    rise: np.ndarray
    """The squared steps after a long gap, over those before it. NaN until they have come."""
    escaped: np.ndarray | float
    """The furthest that another of its kind has left its own range in the gap, as a share of that."""


class Blender:
    def __init__(self, channels: Sequence[Channel]) -> None:
        self._period = period = periods(channels)
        self._kind = np.unique([channel.quantity for channel in channels], return_inverse=True)[1]
        self._state, self._past, self._taken = np.zeros((5, len(period))), np.zeros((_MEMORY, 5, len(period))), 0
        self.last, self._squares, self._weight, self._low, self._high = self._state
        """The last reading, a fading sum of squared steps and the sum of its weights, and a fading range."""
        self.last[:] = self._low[:] = self._high[:] = np.nan
        self.lost_for = np.zeros(len(period), int)
        # In the order of `History.votes`, and then the walk.
        self._handicap, self._ageing = np.array(
            [
                *[(1, fitted.LIVE_AGEING)] * 2,
                (fitted.LIVE_ALONE_DOUBT, fitted.LIVE_ALONE_AGEING),
                (fitted.LIVE_REVISED_DOUBT, fitted.LIVE_REVISED_AGEING),
                (fitted.LIVE_WALK_DOUBT, fitted.LIVE_WALK_AGEING),
            ]
        ).T[..., None]

    def take(self, readings: np.ndarray, lost: np.ndarray) -> None:
        self._past[self._taken % _MEMORY], self._taken = self._state, self._taken + 1
        square = np.square(shortest(readings - self.last, self._period)) / (self.lost_for + 1)
        moved = square >= 0
        np.copyto(self._squares, (1 - _LEARNING_RATE) * self._squares + square, where=moved)
        np.copyto(self._weight, (1 - _LEARNING_RATE) * self._weight + 1, where=moved)
        np.copyto(self.last, readings, where=~lost)
        for edge, outer in ((self._low, np.fmin), (self._high, np.fmax)):
            outer(edge + (readings - edge) / _MEMORY, readings, out=edge, where=~lost)
        self.lost_for = (self.lost_for + 1) * lost

    def blend(self, at: np.ndarray, votes: np.ndarray, ahead: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of channels `at` in the frame just taken. NaN is no vote, and no fill.

        `votes` is (mean or variance, prior, channel), and `ahead` those channels in that frame and the frames since.
        """
        period, line = self._period[at], self._bridge(at, ahead)
        means, variances = np.concatenate([votes, [[line.mean], [line.variance]]], axis=1)
        depth = line.depth
        # The coefficients are taken as known, and their errors add up along a gap.
        doubts = variances * self._handicap * depth**self._ageing
        doubts[-1] *= np.where(period, depth**fitted.LIVE_WALK_ANGLE_AGEING, 1)
        doubts = np.fmin(doubts * self._wildness(at, means, line) + 1e-200, np.inf)
        surest = doubts.argmin(axis=0), np.arange(len(at))
        weights = (np.minimum(doubts[surest], 1e200) / doubts) ** fitted.VOTE_POWER
        weights /= np.where(weights[surest], weights.sum(axis=0), np.nan)
        apart, variances = np.where(weights > 0, [shortest(means - means[surest], period), variances], 0)
        shift = (weights * apart).sum(axis=0)
        own = fitted.LIVE_OVERALL * depth**fitted.LIVE_WIDENING * variances
        variance = (weights * (own + fitted.DISAGREEMENT * (apart - shift) ** 2)).sum(axis=0)
        # A vote that is sure of itself cannot see that a blackout hides the start of an event.
        if np.count_nonzero(known := line.rise > 0) > DARK * len(self._period):
            variance = over_onset(variance, np.exp(np.log(line.rise[known]).mean()), line.change, line.passed)
        return means[surest] + shift, np.sqrt(np.maximum(variance, np.nan_to_num(votes[1, -1])))

    def _wildness(self, at: np.ndarray, means: np.ndarray, line: Line) -> np.ndarray:
        """How many times less likely each vote is for leaving its channel's range, further than others left theirs."""
        end = self.last[at] + line.change
        low, high = np.fmin(self._low[at], end), np.fmax(self._high[at], end)
        room = (high - low) * (fitted.LIVE_ROOM + _REACH * line.escaped) + 1e-100
        excess = np.where(self._period[at], 0, _outside(means, low, high) / room)
        return np.where(excess > _WILDEST, np.inf, np.exp(np.fmin(excess, _WILDEST) ** 2))

    def _bridge(self, at: np.ndarray, ahead: np.ndarray) -> Line:
        last, since, until = self.last[at], self.lost_for[at], np.isnan(ahead).argmin(axis=0)
        period, length, columns = self._period[at], since + until, np.arange(len(at))
        change = shortest(ahead[until, columns] - last, period)
        change[until == 0] = 0
        weight = self._weight[at]
        before = self._squares[at] / np.where(weight > _FEWEST_STEPS - 1, weight, np.nan)
        # The steps beyond the gap count too, or an event that has just passed would leave the line no say.
        beyond = shortest(ahead[np.minimum(until + 1, len(ahead) - 1), columns] - last - change, period)
        beyond = np.where((until > 0) & (until + 1 < len(ahead)), beyond**2 + (change / length) ** 2, np.nan)
        rise = beyond / (before + 1e-200) + 1e-3
        frames = np.where(until, since * until / length, since)
        depth = np.maximum(frames, 1)
        # An angle drifts, so it strays in step with the gap's length, not with its root.
        variance = (before * np.where(rise > 0, np.sqrt(rise), 1) + change**2 / length) * frames
        strayed, escaped = self._others(at)
        variance *= np.where(period, depth, 1) * (1 + strayed)
        rise = np.where(length > LONG_GAP, rise.clip(0.1, 1e6), np.nan)
        return Line(last + change * since / length, variance, depth, change, since / length, rise, escaped)

    def _others(self, at: np.ndarray) -> np.ndarray:
        """What the others of each one's kind did in its gap: their squared move over a walk's, and `Line.escaped`."""
        if not len(seen := np.flatnonzero(self.lost_for == 0)):
            return np.zeros(2)
        since = np.minimum(self.lost_for[at], _MEMORY)
        last, squares, weight, low, high = self._past[(self._taken - since) % _MEMORY][..., seen].transpose(1, 0, 2)
        period = self._period[seen]
        usual = squares * since[:, None] ** (1 + (period > 0))
        excess = shortest(self.last[seen] - last, period) ** 2 * weight / np.where(usual > 0, usual, np.nan)
        # A calm channel soon leaves its small range. That says little of one whose range holds an event already.
        level, own = np.maximum(-low, high), np.array([self._low[at], self._high[at]])[..., None]
        unit = np.maximum(high - low, level * (own[1] - own[0]) / (abs(own).max(axis=0) + 1e-100))
        both = np.array([excess, _outside(self.last[seen], low, high) / (unit + 1e-100)])
        both[:, self._kind[at, None] != self._kind[seen]] = np.nan
        return np.fmax([robust.median(both[0]), robust.largest(both[1])], 0)


def _outside(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(low - values, values - high), 0)
