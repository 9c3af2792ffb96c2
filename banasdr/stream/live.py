"""The stream itself: take frames, screen the surprising ones, and give them back after a fixed lag."""

from collections.abc import Generator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from banasdr.cells import check_level, standard_quantile
from banasdr.channels import Channel
from banasdr.errors import InputError
from banasdr.flags import CLEARLY_BAD, Flag, Reason
from banasdr.inference.dynamics import DynamicsEngine
from banasdr.inference.dynamics.blend import DEGREES_OF_FREEDOM
from banasdr.naming import describe
from banasdr.prepare.angles import periods, wrap
from banasdr.prepare.screen import screen
from banasdr.prepare.table import with_angles
from banasdr.settings import DEFAULT_RATE, MAX_GAP, MAX_OUTAGE, BadData, Settings, find_channels
from banasdr.stream.history import History
from banasdr.stream.tracking import Tracker, learn
from banasdr.stream.walk import Walk

MAX_LAG = 600
_FIRST_LESSON, _LEARN_FROM, _LEARN_EVERY, _SCREEN_FROM = 16, 900, 600, 150
"""Frames."""
_PATIENCE = 16
"""Frames that a surprising reading waits, if the lag allows, to show whether it is an event."""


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


class Stream:
    """Repairs frames as they arrive, in constant memory. Frame n comes back with the push of frame n + lag.

    With `lag=0` no output depends on a later frame. How the frames are cut into pushes changes nothing.

    Args:
        channels: Their names, or how many there are.
        rate: Frames a second.
        lag: Frames to wait.
        level: Of the intervals.

    The other options are those of `recover`. A gap is filled until it passes its limit, and stays empty from there.
    """

    def __init__(
        self,
        channels: int | Sequence[str] | Sequence[Channel],
        rate: float = DEFAULT_RATE,
        lag: int = 0,
        *,
        level: float = 0.9,
        bad_data: BadData = "correct",
        leave_empty: Any = (),
        max_gap: float = MAX_GAP,
        max_outage: float = MAX_OUTAGE,
        angles: Any = None,
    ) -> None:
        named: list[Any] = list(range(channels) if isinstance(channels, int) else channels)
        if not named or not rate > 0:
            raise InputError("a stream needs at least one channel, and a rate above zero")
        if not isinstance(lag, Integral) or not 0 <= lag <= MAX_LAG:
            raise InputError(f"lag must be a whole number of frames from 0 to {MAX_LAG}, not {lag!r}")
        found = tuple(named) if isinstance(named[0], Channel) else describe([str(name) for name in named])
        self.channels = found if angles is None else with_angles(found, angles)
        self.lag = lag
        empty = find_channels(leave_empty, self.channels, "leave_empty")
        self._settings = Settings(DynamicsEngine(), self.channels, rate, bad_data, (), empty, max_gap, max_outage)
        check_level(level)
        self._reach = standard_quantile((1 + level) / 2, DEGREES_OF_FREEDOM)
        width = len(self.channels)
        self._history = History(_LEARN_FROM + 2 * MAX_LAG + 12 * width, width)
        self._trackers: list[Tracker] = []
        self._learning: Generator[None, None, list[Tracker]] | None = None
        self._position = self._emitted = self._dark_for = self._last_lesson = 0
        self._judged_until, self._walk = np.zeros(width, int), Walk(periods(self.channels))
        self._station = np.unique([channel.station or channel.name for channel in self.channels], return_inverse=True)[
            1
        ]
        self._repeats = np.zeros(self._station.max() + 1)
        self._period, self._lowest, self._highest = periods(self.channels), np.zeros(width), np.zeros(width)
        self._magnitude = np.array([channel.quantity in ("vm", "im") for channel in self.channels])
        self._threads, self._ended = ThreadpoolController(), False

    def push(self, frames: Any) -> Frames:
        """Take one frame, or a block of (frame, channel). NaN is missing; so is a whole frame that never came."""
        block = self._as_block(frames)
        ready = []
        with self._threads.limit(limits=1, user_api="blas"):
            for values in block:
                self._history.append(values)
                self._advance(min(self.lag if self._trackers else self.lag // 4, _PATIENCE))
                self._study()
                if self._history.frames > self.lag:
                    ready.append(self._emit())
        return self._joined(ready)

    def flush(self) -> Frames:
        """End the stream, and return the frames that are still held."""
        self._ended = True
        self._advance(0)
        return self._joined([self._emit() for _ in range(self._emitted, self._history.frames)])

    def _as_block(self, frames: Any) -> np.ndarray:
        if self._ended:
            raise InputError("the stream has been flushed: start a new one")
        names = [channel.name for channel in self.channels]
        if isinstance(frames, pd.DataFrame | pd.Series):
            labels = [str(label) for label in frames.axes[-1]]
            if labels != names and sorted(labels) == sorted(names):
                frames = frames.take([labels.index(name) for name in names], axis=frames.ndim - 1)
        try:
            block = np.ma.filled(np.array(frames, dtype=float, ndmin=2, subok=True), np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"a frame must hold numbers: {error}") from error
        if block.ndim != 2 or block.shape[1] != len(names):
            raise InputError(f"a frame has {len(names)} channels, but the data has the shape {np.shape(frames)}")
        if np.isinf(block).any():
            raise InputError("a reading is infinite: mark a missing value with NaN")
        return block

    def _advance(self, patience: int) -> None:
        """Give the trackers every frame that needs no more waiting."""
        history = self._history
        while self._position < history.frames:
            errors = [tracker.error(history) for tracker in self._trackers]
            repeats = self._count_repeats()
            if (suspects := self._suspects(errors, repeats)) is not None:
                if self._position + patience >= history.frames:
                    return
                self._judge(suspects, self._position + 1 + patience // 2)
                errors = [tracker.error(history) for tracker in self._trackers]
            for tracker, error in zip(self._trackers, errors, strict=True):
                tracker.step(history, error)
            self._position, self._repeats = self._position + 1, repeats

    def _count_repeats(self) -> np.ndarray:
        """Per station, how many readings have repeated since any of its readings last moved."""
        row = self._history.row(self._position)
        change = np.abs(self._history.raw[row] - self._history.raw[max(row - 1, 0)])
        return (self._repeats + np.bincount(self._station, change == 0)) * (np.bincount(self._station, change > 0) == 0)

    def _suspects(self, errors: list[np.ndarray], repeats: np.ndarray) -> np.ndarray | None:
        """The screen is too slow for every frame, so it sees only groups with a surprise or a stuck station."""
        if self._settings.bad_data == "off" or not self._position:
            return None
        suspects = (repeats >= 4)[self._station] | (not self._trackers)
        for tracker, error in zip(self._trackers, errors, strict=True):
            if tracker.is_surprised(error):
                suspects[tracker.channels] = True
        if not (suspects & (self._judged_until <= self._position)).any():
            return None
        return np.flatnonzero(np.isin(self._station, self._station[suspects]))

    def _judge(self, suspects: np.ndarray, stop: int) -> None:
        history = self._history
        first = max(history.frames - _SCREEN_FROM, 0)
        context = history.raw[history.rows(first, history.frames), suspects]
        doubt, reason = screen(context, [self.channels[index] for index in suspects], self._settings.rate)
        cells, judged = (history.rows(self._position, stop), suspects), slice(self._position - first, stop - first)
        history.doubt[cells], history.reason[cells] = doubt[judged], reason[judged]
        history.good[cells] = np.where(history.doubt[cells] >= CLEARLY_BAD, np.nan, context[judged])
        self._judged_until[suspects] = stop

    def _study(self) -> None:
        """Do a little of the learning, or all of it while there is no model to go on with."""
        since = self._position - self._last_lesson
        due = since >= min(self._last_lesson // 3, _LEARN_EVERY) or (
            since >= _LEARN_EVERY // 10 and any(tracker.is_stale for tracker in self._trackers)
        )
        if self._learning is None and due and self._position >= _FIRST_LESSON and not self._in_long_gap():
            span = range(max(self._position - _LEARN_FROM, 0), self._position)
            self._learning = learn(
                self._history, span, self.channels, self._settings.rate, self.lag, lambda: self._position
            )
            self._last_lesson = self._position
        while self._learning is not None:
            try:
                next(self._learning)
            except StopIteration as done:
                for tracker in done.value:
                    tracker.catch_up(self._history, self._position, publish=True)
                self._trackers, self._learning = done.value, None
            if self._trackers:
                return

    def _in_long_gap(self) -> bool:
        """A model learned now would know too little of a channel that the present one is still filling."""
        longest = self._settings.frames_in(self._settings.max_outage)
        waiting = (self._walk.lost_for > min(self._position, _LEARN_FROM) // 3) & (self._walk.lost_for <= longest)
        return any(waiting[tracker.channels].any() for tracker in self._trackers)

    def _emit(self) -> tuple[np.ndarray, ...]:
        history, settings = self._history, self._settings
        row = history.row(self._emitted)
        self._emitted += 1
        raw, good, reasons = history.raw[row], history.good[row], history.reason[row].copy()
        self._lowest, self._highest = np.fmin(self._lowest, good), np.fmax(self._highest, good)
        lost, missing = np.isnan(good), np.isnan(raw)
        self._walk.take(good)
        self._dark_for = self._dark_for + 1 if lost.all() else 0
        repaired, reach, flags = raw.copy(), np.zeros(len(raw)), np.zeros(len(raw), np.uint8)
        changed = missing if settings.bad_data == "flag" else lost
        if changed.any():
            at, (mean, std) = lost.nonzero()[0], np.full((2, len(raw)), np.nan)
            ahead = history.good[row : history.row(self._position), at]
            mean[at], std[at] = self._walk.blend(at, history.mean[row, at], history.std[row, at], ahead)
            empty = np.where(np.isnan(mean), Reason.TOO_LITTLE_DATA.value, 0)
            empty[self._walk.lost_for > settings.frames_in(settings.max_outage)] = Reason.LONG_OUTAGE
            empty[list(settings.leave_empty)] = Reason.LEFT_EMPTY
            if self._dark_for > settings.frames_in(settings.max_gap):
                empty[:] = Reason.LONG_GAP
            fill = np.where(empty, np.nan, self._in_range(mean))
            repaired[changed], reach[changed] = fill[changed], self._reach * std[changed]
            reasons[missing] = Reason.MISSING
            flags[changed], flags[missing] = Flag.CORRECTED, Flag.FILLED
            refused = changed & (empty > 0)
            flags[refused], reasons[refused] = Flag.UNRECOVERABLE, empty[refused]
        return repaired, repaired - reach, repaired + reach, flags, reasons, history.doubt[row].copy()

    def _in_range(self, values: np.ndarray) -> np.ndarray:
        """Angles wrap as the readings so far do, and magnitudes stay at zero or above."""
        values = np.where(self._magnitude & (self._lowest >= 0), np.maximum(values, 0), values)
        half = self._period / 2
        signed, positive = np.maximum(self._highest, -self._lowest) <= 1.001 * half, self._lowest >= 0
        return wrap(
            values, np.where(signed, -half, np.where(positive & (self._highest <= 2 * half), 0, np.nan)), self._period
        )

    def _joined(self, frames: list[tuple[np.ndarray, ...]]) -> Frames:
        kinds = (float, float, float, np.uint8, np.uint8, float)
        parts = (np.array([frame[index] for frame in frames], kind) for index, kind in enumerate(kinds))
        return Frames(self._emitted - len(frames), *(part.reshape(-1, len(self.channels)) for part in parts))
