"""The readings on both sides of a gap, the straight line between them, and the random walks about that line."""

from typing import NamedTuple

import numpy as np

from banasdr.series.axes import Mask, PerChannel, Values


def interpolate(readings: Values) -> Values:
    """With straight lines in the gaps. A channel with no reading becomes zero."""
    time = np.arange(len(readings))
    lines = [
        np.interp(time, time[seen], column[seen]) if seen.any() else np.zeros(len(time))
        for column, seen in zip(readings.T, ~np.isnan(readings.T), strict=True)
    ]
    return np.stack(lines, axis=1)


def sides(known: Mask) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, the nearest known frame at or before it, and at or after it. With none, one past that end."""
    time = np.arange(len(known))[:, None]
    before = np.maximum.accumulate(np.where(known, time, -1))
    return before, np.minimum.accumulate(np.where(known, time, len(known))[::-1])[::-1]


def is_decimated(known: Mask) -> PerChannel:
    """Whether so few of a channel's readings are neighbours that they cannot show what lies between them."""
    return (known[1:] & known[:-1]).sum(axis=0) < 0.1 * known.sum(axis=0)


class Bridges(NamedTuple):
    """For each cell, the frames of the known cells on either side. Past a channel's ends, both are the nearest."""

    before: np.ndarray
    after: np.ndarray
    share: np.ndarray
    """How far the cell lies from `before` towards `after`."""

    @classmethod
    def over(cls, known: Mask) -> "Bridges":
        frames, (before, after) = len(known), sides(known)
        before = np.where(before < 0, after % frames, before)
        after = np.where(after == frames, before, after)
        passed = np.arange(frames)[:, None] - before
        return cls(before, after, np.where(after > before, passed / np.maximum(after - before, 1), 0))

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """Values are (..., time, channel)."""
        channel = np.arange(values.shape[-1])
        return (1 - self.share) * values[..., self.before, channel] + self.share * values[..., self.after, channel]

    @property
    def distance(self) -> np.ndarray:
        """Frames to the nearest known cell."""
        time = np.arange(len(self.share))[:, None]
        return np.minimum(abs(time - self.before), abs(time - self.after))

    @property
    def variance(self) -> np.ndarray:
        """Of a Brownian bridge with unit steps."""
        return (1 - self.share) * np.abs(np.arange(len(self.share))[:, None] - self.before)
