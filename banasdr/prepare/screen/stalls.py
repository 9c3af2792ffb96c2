"""A stall is a run of frames in which a device reads exact zeros or repeats itself. Both detectors share this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel
from banasdr.flags import Reason
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH

HORIZON = 600
"""Frames. A longer stall is judged by its start alone, so its verdict can be carried on from block to block."""
LASTING = 60
"""Frames from which a phasor that stands still is doubted, even with its start out of sight."""


class Stall(NamedTuple):
    members: np.ndarray
    start: int
    stop: int
    reason: Reason
    returns: bool
    """It came back to the state that it left, or it began as nothing in a grid begins."""
    declared: bool = False
    """The device itself says that it has no reading."""


def still_spans(stalled: np.ndarray, lively: np.ndarray) -> np.ndarray:
    """(start, stop) of each run of frames in which a channel of (channel, time) is stalled, and none is lively."""
    alive = np.any(lively, axis=0)
    frames = np.flatnonzero(np.any(stalled, axis=0) & ~alive)
    if not len(frames):
        return np.empty((0, 2), int)
    firsts = np.flatnonzero(np.diff(alive.cumsum()[frames], prepend=-1) | (np.diff(frames, prepend=0) > HORIZON))
    return np.column_stack([frames[firsts], np.maximum.reduceat(frames, firsts) + 1])


def sides(values: np.ndarray, start: int, stop: int) -> np.ndarray:
    """(side, channel, frame): what came before a run, and what came after in reverse, so that both end at the run."""
    both = np.full((2, len(values), REACH), np.nan)
    before, after = values[:, max(start - REACH, 0) : start], values[:, stop : stop + REACH * (stop - start < HORIZON)]
    both[0, :, REACH - before.shape[1] :], both[1, :, REACH - after.shape[1] :] = before, after[:, ::-1]
    return both


class OpenStalls:
    """Hands the verdict on a stall from one block of frames to the next, however long ago its start was seen."""

    def __init__(self, channels: Sequence[Channel]) -> None:
        self._stations = Fleet(channels).stations
        self._held = np.full(len(channels), np.nan)
        """The value of each channel that is stalled."""
        self._probability, self._reason = np.zeros(len(channels), np.float32), np.zeros(len(channels), np.uint8)

    def carry(self, values: np.ndarray, probability: np.ndarray, reason: np.ndarray) -> None:
        """Revise the next block's verdicts, (time, channel), in place."""
        seen = values == values
        for station in self._stations if np.isfinite(self._held).any() else ():
            members = station[np.isfinite(self._held[station])]
            moved = (seen[:, members] & (values[:, members] != self._held[members])).any(axis=1)
            still = seen[:, members] & (moved.cumsum() == 0)[:, None]
            probability[:, members] = np.where(still, self._probability[members], probability[:, members])
            reason[:, members] = np.where(still, self._reason[members], reason[:, members])
        columns = np.flatnonzero(seen.any(axis=0))
        last = len(values) - 1 - seen[::-1].argmax(axis=0)[columns], columns
        self._probability[columns], self._reason[columns] = probability[last], reason[last]
        stalled = (reason[last] == Reason.ZEROS.value) | (reason[last] == Reason.FROZEN.value)
        self._held[columns] = np.where(stalled, values[last], np.nan)
