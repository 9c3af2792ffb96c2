"""Gaps as unbroken runs of True, the readings on both sides of each, and the line and the random walks between them."""

from typing import NamedTuple

import numpy as np

from banasdr.series.axes import Mask, PerChannel, PerFrame, Values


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


def interpolate(readings: Values) -> Values:
    """With straight lines in the gaps. A channel with no reading becomes zero."""
    lines, time = np.array(readings, float, order="C"), np.arange(len(readings))
    for line, lost in zip(lines.T, np.isnan(lines).T.copy(), strict=True):
        if lost.any():
            ends = np.flatnonzero(np.convolve(lost, [True] * 3)[1:-1] & ~lost)
            line[lost] = np.interp(time[lost], ends, line[ends]) if len(ends) else 0
    return lines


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
