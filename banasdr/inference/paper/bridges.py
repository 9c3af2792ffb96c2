"""Straight lines across gaps, and the Brownian bridges that wander about them."""

from typing import NamedTuple

import numpy as np


class Bridges(NamedTuple):
    """For each cell, the frames of the known cells on either side. Past a channel's ends, both are the nearest."""

    before: np.ndarray
    after: np.ndarray
    share: np.ndarray
    """How far the cell lies from `before` towards `after`."""

    @classmethod
    def over(cls, known: np.ndarray) -> "Bridges":
        frames = len(known)
        time = np.arange(frames)[:, None]
        before = np.maximum.accumulate(np.where(known, time, -1))
        after = np.minimum.accumulate(np.where(known, time, frames)[::-1])[::-1]
        before = np.where(before < 0, after % frames, before)
        after = np.where(after == frames, before, after)
        return cls(before, after, np.where(after > before, (time - before) / np.maximum(after - before, 1), 0))

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """Values are (..., time, channel)."""
        channel = np.arange(values.shape[-1])
        return (1 - self.share) * values[..., self.before, channel] + self.share * values[..., self.after, channel]

    @property
    def variance(self) -> np.ndarray:
        """Of a random walk with unit steps, about its own `interpolate`."""
        return (1 - self.share) * np.abs(np.arange(len(self.share))[:, None] - self.before)
