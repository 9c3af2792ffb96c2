"""The last frames of a stream, in constant memory."""

import numpy as np


class History:
    """Arrays of (frame, channel). Row `row(n)` of each is frame n, for at least the last `length` frames."""

    def __init__(self, length: int, width: int) -> None:
        self.frames, self._first, self._length = 0, 0, length
        shape = (2 * length, width)
        self.raw, self.good, self.mean, self.std, self.doubt = np.empty((5, *shape))
        """`good` is `raw` without the readings judged bad. `mean` and `std` are set where `good` is NaN."""
        self.reason = np.empty(shape, np.uint8)

    def row(self, frame: int) -> int:
        return frame - self._first

    def rows(self, start: int, stop: int) -> slice:
        return slice(self.row(start), self.row(stop))

    def append(self, values: np.ndarray) -> None:
        if self.row(self.frames) == len(self.raw):
            for array in (self.raw, self.good, self.mean, self.std, self.doubt, self.reason):
                array[: self._length] = array[self._length :]
            self._first += self._length
        row = self.row(self.frames)
        self.raw[row] = self.good[row] = values
        self.mean[row] = self.std[row] = np.nan
        self.doubt[row] = self.reason[row] = 0
        self.frames += 1
