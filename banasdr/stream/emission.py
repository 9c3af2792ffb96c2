"""Give frames back: readings as they came, fills where the rules allow them, and a flag on each cell."""

from typing import NamedTuple

import numpy as np

from banasdr.cells import standard_quantile
from banasdr.flags import CLEARLY_BAD, Flag, Reason
from banasdr.inference.dynamics.blend import DEGREES_OF_FREEDOM
from banasdr.prepare.angles import periods, wrap
from banasdr.settings import Settings
from banasdr.stream.history import History
from banasdr.stream.walk import Walk


class Frames(NamedTuple):
    """Consecutive frames. Arrays are (frame, channel), and mean what they do in a `Result`."""

    start: int
    """The number of the first, counted from the stream's start."""
    repaired: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    """The interval of a filled or corrected cell. A kept reading is its own interval."""
    flags: np.ndarray
    reasons: np.ndarray
    bad_probability: np.ndarray


class Emitter:
    def __init__(self, history: History, settings: Settings, level: float) -> None:
        self._history, self._replaced_from = history, CLEARLY_BAD if settings.bad_data == "correct" else np.inf
        self._reach = standard_quantile((1 + level) / 2, DEGREES_OF_FREEDOM)
        self._longest_gap, self._longest_outage = map(settings.frames_in, (settings.max_gap, settings.max_outage))
        self._period, width = periods(settings.channels), len(settings.channels)
        self._left_empty = np.isin(np.arange(width), settings.leave_empty)
        self._magnitude = np.array([channel.quantity in ("vm", "im") for channel in settings.channels])
        self._lowest, self._highest = np.zeros((2, width))
        self._walk, self.emitted = Walk(self._period), 0

    def blank(self, count: int) -> Frames:
        """Room for the next `count` frames."""
        shape = (count, len(self._period))
        floats, codes = np.empty((4, *shape)), np.zeros((2, *shape), np.uint8)
        return Frames(self.emitted, floats[0], floats[1], floats[2], codes[0], codes[1], floats[3])

    def emit(self, frames: Frames, screened: int) -> None:
        """Put the next frame in its place. Frames before `screened` may help to fill it."""
        history, index = self._history, self.emitted - frames.start
        row = history.row(self.emitted)
        self.emitted += 1
        raw, good = history.raw[row], history.good[row]
        frames.repaired[index] = frames.lower[index] = frames.upper[index] = raw
        frames.reasons[index], frames.bad_probability[index] = history.reason[row], history.doubt[row]
        np.fmin(self._lowest, good, out=self._lowest)
        np.fmax(self._highest, good, out=self._highest)
        self._walk.take(good, lost := np.isnan(good))
        at = lost.nonzero()[0]
        if len(at):
            at = at[np.isnan(raw[at]) | (history.doubt[row][at] >= self._replaced_from)]
        if not len(at):
            return
        ahead = history.good[row : history.row(screened), at]
        mean, std = self._walk.blend(at, history.mean[row][at], history.std[row][at], ahead)
        refusal, missing = self._refusals(at, mean), np.isnan(raw[at])
        fill, reach = np.where(refusal, np.nan, self._in_range(at, mean)), self._reach * std
        frames.repaired[index, at], frames.lower[index, at], frames.upper[index, at] = fill, fill - reach, fill + reach
        flags = np.where(missing, Flag.FILLED.value, Flag.CORRECTED.value)
        reasons = np.where(missing, Reason.MISSING.value, history.reason[row][at])
        frames.flags[index, at] = np.where(refusal, Flag.UNRECOVERABLE.value, flags)
        frames.reasons[index, at] = np.where(refusal, refusal, reasons)

    def _refusals(self, at: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """The reason why each of these cells stays empty, or zero."""
        lost_for = self._walk.lost_for
        refusal = np.isnan(mean) * Reason.TOO_LITTLE_DATA.value
        refusal[lost_for[at] > self._longest_outage] = Reason.LONG_OUTAGE.value
        if lost_for.min() > self._longest_gap:
            refusal[:] = Reason.LONG_GAP.value
        refusal[self._left_empty[at]] = Reason.LEFT_EMPTY.value
        return refusal

    def _in_range(self, at: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Angles wrap as the readings so far do, and magnitudes stay at zero or above."""
        if not np.count_nonzero((values < self._lowest[at]) | (values > self._highest[at])):
            return values
        values = np.where(self._magnitude[at] & (self._lowest[at] >= 0), np.maximum(values, 0), values)
        half = self._period / 2
        signed = np.maximum(self._highest, -self._lowest) <= 1.001 * half
        positive = (self._lowest >= 0) & (self._highest <= 2.001 * half)
        if (positive & ~signed).sum() > (signed & ~positive).sum():  # an angle that fits both follows the others
            signed &= ~positive
        return wrap(values, np.where(signed, -half, np.where(positive, 0, np.nan))[at], self._period[at])
