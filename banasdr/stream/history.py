"""The last frames of a stream, in constant memory."""

import numpy as np

from banasdr.inference.dynamics.views import LIVE

_SLACK = 100
"""Frames before the lag, within which a new tracker catches up and revises."""


class History:
    """Arrays of (frame, channel). Row `row(n)` of each is frame n, for at least the last `length` frames."""

    def __init__(self, length: int, width: int, lag: int) -> None:
        self.frames, self._first, self._length = 0, 0, length
        shape = (length + length // 2, width)
        self.raw, self.good = np.full((2, *shape), np.nan)
        """`good` is `raw` without the readings that the model must not see."""
        self.doubt, self.reason = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
        self.votes = np.full((lag + _SLACK, 2, len(LIVE) + 1, width), np.nan)
        """(`slot(n)`, mean or variance, vote, channel) of lost cells: by each prior, and last by the reviser."""
        self.misfit = np.ones((len(LIVE), width))
        """Each prior's recent squared errors on each channel, over the variance that it gave them."""

    def row(self, frame: int) -> int:
        return frame - self._first

    def rows(self, start: int, stop: int) -> slice:
        return slice(self.row(start), self.row(stop))

    def slot(self, frame: int | np.ndarray) -> int | np.ndarray:
        return frame % len(self.votes)

    def append(self, values: np.ndarray) -> None:
        if self.row(self.frames) == len(self.raw):
            for array in (self.raw, self.good, self.doubt, self.reason):
                array[: self._length] = array[-self._length :]
            self.doubt[self._length :] = self.reason[self._length :] = 0
            self._first = self.frames - self._length
        row = self.row(self.frames)
        self.raw[row] = self.good[row] = values
        self.votes[self.slot(self.frames)] = np.nan
        self.frames += 1
