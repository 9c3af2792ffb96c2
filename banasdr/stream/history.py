"""The last frames of a stream, in constant memory."""

import numpy as np


class History:
    """Arrays of (frame, channel). Row `row(n)` of each is frame n, for at least the last `length` frames."""

    def __init__(self, length: int, width: int) -> None:
        self.frames, self._first, self._length = 0, 0, length
        shape = (length + length // 2, width)
        self.raw, self.good, self.mean, self.std, self.revised_mean, self.revised_std = np.full((6, *shape), np.nan)
        """`good` is `raw` without the readings that the model must not see. The model sets `mean` and `std` there."""
        self.doubt, self.reason = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)

    def row(self, frame: int) -> int:
        return frame - self._first

    def rows(self, start: int, stop: int) -> slice:
        return slice(self.row(start), self.row(stop))

    def append(self, values: np.ndarray) -> None:
        if self.row(self.frames) == len(self.raw):
            fills = self.mean, self.std, self.revised_mean, self.revised_std
            for array in (self.raw, self.good, *fills, self.doubt, self.reason):
                array[: self._length] = array[-self._length :]
            for array in fills:
                array[self._length :] = np.nan
            self.doubt[self._length :] = self.reason[self._length :] = 0
            self._first = self.frames - self._length
        row = self.row(self.frames)
        self.raw[row] = self.good[row] = values
        self.frames += 1
