"""The readings beside a cell, with gaps skipped. Nothing further than `REACH` frames away is ever seen."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from banasdr.series import robust
from banasdr.series.angles import shortest

REACH = 160
CONTEXT = 1800
"""A verdict depends on no frame further away than this, apart from the start of a stall that has lasted since."""
_FAR = 2**40


class Around(NamedTuple):
    """(cell, neighbour), in order of time: half before the cell, and half after. NaN where there is none."""

    delta: np.ndarray
    """The neighbour less the cell. For an angle, the shorter way round and without its drift."""
    lag: np.ndarray
    """In frames."""


class FlatSeries:
    """A recording as one flat series, channel after channel, with a gap of `REACH` between them.

    A cell is named by its position in that series.
    """

    def __init__(self, values: np.ndarray, period: np.ndarray) -> None:
        self.period, self.frames, self.stride = period, values.shape[1], values.shape[1] + REACH
        self.flat = np.full(len(values) * self.stride + REACH, np.nan)
        self.grid = self.flat[REACH:].reshape(len(values), -1)[:, : self.frames]
        self.grid[:] = values

    def name(self, channel: np.ndarray | int, frame: np.ndarray | int) -> np.ndarray:
        return np.add(channel * self.stride, frame) + REACH

    def place(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Channel and frame."""
        return np.divmod(cells - REACH, self.stride)

    def window(self, cells: np.ndarray, reach: int) -> np.ndarray:
        """(cell, frame): the frames at most `reach` away, gaps included."""
        return robust.windows(self.flat, cells, reach)


class Neighbours:
    """Looks up the readings of `cells`, apart from the `ignored` ones."""

    def __init__(self, cells: FlatSeries, ignored: np.ndarray | None = None) -> None:
        usable = cells.flat == cells.flat
        if ignored is not None:
            usable[ignored] = False
        usable[:REACH] = usable[-REACH:] = True  # gaps, which keep every window inside the series
        self._cells, self._at = cells, np.flatnonzero(usable)
        self._at[:REACH], self._at[-REACH:] = -_FAR, _FAR

    def around(self, cells: np.ndarray, near: int, *more: tuple[int, int]) -> list[Around]:
        """The `near` readings on either side of each cell; and for each (count, step) in `more`, a thinner sample."""
        sides = self._at.searchsorted(cells), self._at.searchsorted(cells, "right")
        return self._gather(cells, *sides, self._cells.flat[cells, None], near, *more)

    def across(self, cells: np.ndarray, near: int) -> Around:
        """The same, for cells that may be empty. A cell's own reading comes first in the second half."""
        after = self._at.searchsorted(cells)
        nearest = np.where(self._at[after] - cells < cells - self._at[after - 1], after, after - 1)
        return self._gather(cells, after, after, self._read(self._at[nearest, None]), near)[0]

    def _read(self, cells: np.ndarray) -> np.ndarray:
        return self._cells.flat.take(cells, mode="clip")  # both ends of the series are gaps

    def _gather(
        self,
        cells: np.ndarray,
        before: np.ndarray,
        after: np.ndarray,
        own: np.ndarray,
        near: int,
        *more: tuple[int, int],
    ) -> list[Around]:
        period = self._cells.period[self._cells.place(cells)[0]]
        angle = np.flatnonzero(period)
        turn, drift, found = period[angle, None], None, []
        for count, step in ((near, 1), *more):
            span = count * step
            windows = sliding_window_view(self._at, span)
            at = np.hstack([windows[:, ::step][before - span], windows[:, step - 1 :: step][after]])
            lag, delta = (at - cells[:, None]).astype(np.float32), self._read(at) - own
            lag[abs(lag) > REACH] = np.nan
            if len(angle):
                if drift is None:
                    slope = shortest(np.diff(delta[angle]), turn) / np.diff(lag[angle])
                    drift = np.nan_to_num(robust.median(slope))[:, None]
                    # Seen from half a turn away, the neighbours must still all lie on one side.
                    closest = (delta[angle] - drift * lag[angle])[:, near - 2 : near + 2] * (2 * np.pi / turn)
                    middle = np.arctan2(*(np.nansum(each(closest), axis=1, keepdims=True) for each in (np.sin, np.cos)))
                    middle *= turn / (2 * np.pi) * (abs(middle) > 2)
                delta[angle] = middle + shortest(delta[angle] - drift * lag[angle] - middle, turn)
            found.append(Around(delta + 0 * lag, lag))
        return found


def bends(around: Around) -> np.ndarray:
    """How far each neighbour but the outermost lies from the line through the two beside it."""
    gap = np.diff(around.lag)
    slope = np.diff(around.delta) / gap
    return -np.diff(slope) * (gap[:, 1:] * gap[:, :-1] / (gap[:, 1:] + gap[:, :-1]))


def quantum(around: Around) -> np.ndarray:
    """The smallest step of a channel that repeats itself nearby, or else zero. Infinite if it never moves."""
    step = abs(np.diff(around.delta))
    still = step == 0
    return np.where(still.any(axis=1), np.fmin.reduce(np.where(still, np.inf, step), axis=1), 0)
