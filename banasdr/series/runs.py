"""Unbroken runs of True."""

from typing import NamedTuple

import numpy as np

from banasdr.series.axes import Mask, PerFrame


class Runs(NamedTuple):
    """Ordered by channel and then by time."""

    channel: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @property
    def length(self) -> np.ndarray:
        return self.stop - self.start

    def where(self, keep: np.ndarray) -> "Runs":
        return Runs(self.channel[keep], self.start[keep], self.stop[keep])


def find_runs(mask: Mask, first: int = 0) -> Runs:
    """The runs down each column. The first row is the frame `first`."""
    padded = np.zeros((len(mask) + 2, mask.shape[1]), bool)
    padded[1:-1] = mask
    row, channel = np.divmod(np.flatnonzero(padded[1:] != padded[:-1]), mask.shape[1])
    order = np.argsort(channel, kind="stable")
    return Runs(channel[order[::2]], row[order[::2]] + first, row[order[1::2]] + first)


def spans(mask: PerFrame, bridge: int = 0) -> np.ndarray:
    """(start, stop) of each run in a vector. Runs at most `bridge` frames apart are joined."""
    _, start, stop = find_runs(mask[:, None])
    apart = np.flatnonzero(start[1:] - stop[:-1] > bridge)
    return np.column_stack([np.r_[start[:1], start[apart + 1]], np.r_[stop[apart], stop[-1:]]])


def longest_blackout(lost: Mask) -> int:
    """The most frames in a row that every channel lacks."""
    return int(np.diff(spans(np.all(lost, axis=1))).max(initial=0))


class RunTracker:
    """Follows runs from one block of frames into the next."""

    def __init__(self, width: int) -> None:
        self.longest = np.zeros(width, int)
        self.frames, self._open_for = 0, np.zeros(width, int)

    def add(self, mask: Mask, last: bool = False) -> Runs:
        """The runs that have ended, each from its own start. The `last` block ends them all."""
        runs = find_runs(np.vstack([self._open_for > 0, mask]), self.frames - 1)
        carried = runs.start < self.frames
        runs.start[carried] = self.frames - self._open_for[runs.channel[carried]]
        np.maximum.at(self.longest, runs.channel, runs.length)
        self.frames += len(mask)
        goes_on = (runs.stop == self.frames) & (not last)
        self._open_for[:] = 0
        self._open_for[runs.channel[goes_on]] = runs.length[goes_on]
        return runs.where(~goes_on)
