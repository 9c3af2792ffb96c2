"""Give frames back: readings as they came, fills where the rules allow them, and a flag on each cell."""

from typing import NamedTuple

import numpy as np

from banasdr.flags import DOUBTFUL, Flag, Reason
from banasdr.inference.dynamics.fitted import DEGREES_OF_FREEDOM
from banasdr.inference.posterior import standard_quantile
from banasdr.prepare.discrete import fill_discrete, find_discrete
from banasdr.repair.settings import Settings
from banasdr.series.angles import periods, range_start, wrap
from banasdr.series.axes import Codes, Values
from banasdr.stream.blending import Blender
from banasdr.stream.history import History

_MEMORY = 300
"""Frames that show how often a discrete channel moves."""
_LIVE_SHARE = 0.02
"""Of its level: the spread of a fill that has a reading on one side and doubted zeros on the other."""


class Frames(NamedTuple):
    """Consecutive frames. The arrays mean what they do in a `Result`."""

    start: int
    """The number of the first, counted from the stream's start."""
    repaired: Values
    lower: Values
    upper: Values
    """The interval of a filled or corrected cell. A kept reading is its own interval."""
    flags: Codes
    reasons: Codes
    bad_probability: Values


class Emitter:
    def __init__(self, history: History, settings: Settings, level: float) -> None:
        self._history, self._settings = history, settings
        self._reach = standard_quantile((1 + level) / 2, DEGREES_OF_FREEDOM)
        self._longest_gap, self._longest_outage = map(settings.frames_in, (settings.max_gap, settings.max_outage))
        self._period, width = periods(settings.channels), len(settings.channels)
        self._magnitude = np.array([channel.quantity in ("vm", "im") for channel in settings.channels])
        self._discrete, self._sorted_until = np.zeros(width, bool), 0
        self._lowest, self._highest = np.zeros((2, width))
        self._blender, self.emitted = Blender(settings.channels), 0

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
        frames.bad_probability[index] = doubt = history.doubt[row]
        np.fmin(self._lowest, good, out=self._lowest)
        np.fmax(self._highest, good, out=self._highest)
        self._blender.take(good, lost := np.isnan(good))
        if not np.count_nonzero(lost | (doubt >= DOUBTFUL)):
            return
        at, absent, lost_for = lost.nonzero()[0], np.isnan(raw), self._blender.lost_for
        ahead = history.good[row : history.row(screened), at]
        mean, std = self._blender.blend(at, history.votes[history.slot(self.emitted - 1)][..., at], ahead)
        ends = self._doubted_ends(row, at)
        if (unsure := ~np.isnan(ends[0])).any():
            mean[unsure], std[unsure] = ends[0, unsure], _LIVE_SHARE * abs(ends[0] - ends[1])[unsure]
        first = history.row(max(self.emitted - _MEMORY, 0))
        if self.emitted >= self._sorted_until:
            seen = lost_for <= _MEMORY // 2  # a channel that is long out stays what it was
            self._discrete[seen] = find_discrete(history.raw[first : row + 1], self._settings.channels)[seen]
            self._sorted_until = self.emitted + min(self.emitted, _MEMORY // 10)
        if (discrete := self._discrete[at]).any():
            mean[discrete] = fill_discrete(history.good[first : history.row(history.frames), at[discrete]])[row - first]
            std[discrete] = 0
        long_gap = lost & (lost_for[~self._discrete].min(initial=lost_for.max()) > self._longest_gap)
        refusal = self._settings.refusals(lost_for > self._longest_outage, long_gap)
        unknown = at[np.isnan(mean) & (refusal[at] == Reason.NONE.value)]
        refusal[unknown] = np.where(self._discrete[unknown], Reason.DISCRETE.value, Reason.TOO_LITTLE_DATA.value)
        cause = np.where(absent, Reason.MISSING.value, history.reason[row])
        flags, frames.reasons[index] = self._settings.flag_cells(absent, cause, doubt, refusal)
        frames.flags[index], changed = flags, flags[at] != Flag.KEPT.value
        at, reach = at[changed], self._reach * std[changed]
        fill = np.where(refusal[at], np.nan, self._in_range(at, mean[changed]))
        zero = ends[1, changed] + 0 * fill
        lower, upper = np.maximum(np.fmin(fill - reach, zero), self._floor(at)), np.fmax(fill + reach, zero)
        frames.repaired[index, at], frames.lower[index, at], frames.upper[index, at] = fill, lower, upper

    def _doubted_ends(self, row: int, at: np.ndarray) -> np.ndarray:
        """The live reading and the zero, for each gap that has a doubted zero at just one end. NaN for the others.

        The zeros may be a dropout, or a bus that died or was energised in the gap. Nothing lies in between.
        """
        ahead = self._history.good[row : self._history.row(self._history.frames), at]
        rows = np.array([np.maximum(row - self._blender.lost_for[at], 0), row + np.isnan(ahead).argmin(axis=0)])
        ends, zeros = self._history.good[rows, at], self._history.reason[rows, at] == Reason.ZEROS.value
        unsure = (zeros[0] != zeros[1]) & (abs(ends[0] - ends[1]) > 0)
        return np.where(unsure, np.where(zeros[0], ends[::-1], ends), np.nan)

    def _floor(self, at: np.ndarray) -> np.ndarray:
        return np.where(self._magnitude[at] & (self._lowest[at] >= 0), 0, -np.inf)

    def _in_range(self, at: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Angles wrap as the readings so far do, and magnitudes stay at zero or above."""
        if not np.count_nonzero((values < self._lowest[at]) | (values > self._highest[at])):
            return values
        values = np.maximum(values, self._floor(at))
        angle, low = self._period > 0, np.full(len(self._period), np.nan)
        turn = self._period[angle]
        low[angle] = turn * range_start(self._lowest[angle] / turn, self._highest[angle] / turn, np.False_)
        return wrap(values, low[at], self._period[at])
