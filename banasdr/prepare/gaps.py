"""Where the gaps are, and which of them nobody can fill."""

from typing import NamedTuple

import numpy as np

from banasdr.flags import Reason
from banasdr.settings import Settings


class Runs(NamedTuple):
    """Unbroken runs of cells, ordered by channel and then by time."""

    channel: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @property
    def length(self) -> np.ndarray:
        return self.stop - self.start

    def where(self, keep: np.ndarray) -> "Runs":
        return Runs(self.channel[keep], self.start[keep], self.stop[keep])


def find_runs(mask: np.ndarray) -> Runs:
    """The runs of True down each column of a (time, channel) mask."""
    padded = np.zeros((len(mask) + 2, mask.shape[1]), bool)
    padded[1:-1] = mask
    row, channel = np.divmod(np.flatnonzero(padded[1:] != padded[:-1]), mask.shape[1])
    order = np.argsort(channel, kind="stable")
    return Runs(channel[order[::2]], row[order[::2]], row[order[1::2]])


def unrecoverable(values: np.ndarray, lost: np.ndarray, settings: Settings) -> np.ndarray:
    """Per cell, the `Reason` why it may not be filled, or NONE."""
    empty = np.zeros(lost.shape, np.uint8)
    empty[:, list(settings.leave_empty)] = Reason.LEFT_EMPTY
    max_gap, max_outage = settings.frames_in(settings.max_gap), settings.frames_in(settings.max_outage)
    runs = find_runs(lost)
    runs = runs.where(runs.length > min(max_gap, max_outage))
    if len(runs.start):
        dark = _blackout(values, lost | [channel.is_status for channel in settings.channels])
        for channel, start, stop in zip(*runs.where(runs.length > max_outage), strict=True):
            if stop - start > max_gap or dark[start:stop].mean() < 0.5:  # a blackout answers to max_gap alone
                empty[start:stop, channel] = Reason.LONG_OUTAGE
        blackouts = find_runs(dark[:, None])
        for _, start, stop in zip(*blackouts.where(blackouts.length > max_gap), strict=True):
            empty[start:stop] = Reason.LONG_GAP
    return empty


def _blackout(values: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """The frames with no reading. A channel that never varies says nothing about the others, so it does not count."""
    varies = np.fmax.reduce(values) > np.fmin.reduce(values)
    return np.all(lost | ~varies if varies.any() else lost, axis=1)
