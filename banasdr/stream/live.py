"""The stream itself: take frames, pass them by the screen and the model, and give them back after a fixed lag."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from banasdr.channels import Angles, Channel, Selection, find_channels, with_angles
from banasdr.defaults import DEFAULT_RATE, MAX_GAP, MAX_OUTAGE, BadData
from banasdr.errors import InputError, check_level, check_rate
from banasdr.inference.dynamics import DynamicsEngine
from banasdr.naming import describe
from banasdr.repair.settings import Settings
from banasdr.stream.emission import Emitter, Frames
from banasdr.stream.history import History
from banasdr.stream.refitting import LEARN_FROM, Refitter
from banasdr.stream.revising import Reviser
from banasdr.stream.screening import StreamScreen
from banasdr.stream.tracking import MOST_REVISED

MAX_LAG = 600
_PATIENCE = 16
"""Frames that a surprising reading waits, if the lag allows, to show whether it is an event."""
_LARGEST = 1e60
"""A larger number is taken for missing, which leaves room for the squares of standardised readings."""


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
        leave_empty: Selection = (),
        max_gap: float = MAX_GAP,
        max_outage: float = MAX_OUTAGE,
        angles: Angles | None = None,
    ) -> None:
        if not isinstance(lag, int | np.integer) or not 0 <= lag <= MAX_LAG:
            raise InputError(f"lag must be a whole number of frames from 0 to {MAX_LAG}, not {lag!r}")
        check_rate(rate)
        check_level(level)
        found = _channels(channels)
        self.channels: tuple[Channel, ...] = found if angles is None else with_angles(found, angles)
        self.lag: int = int(lag)
        empty = find_channels(leave_empty, self.channels, "leave_empty")
        settings = Settings(DynamicsEngine(), self.channels, rate, bad_data, (), empty, max_gap, max_outage)
        # A refit takes at most ten frames a group, and then replays its span.
        self._history = History(LEARN_FROM + self.lag + 100 + len(found), len(found), self.lag)
        self._screen = StreamScreen(self._history, settings, self.lag)
        self._refitter = Refitter(self._history, settings, self.lag)
        self._reviser = Reviser(self._history, settings, self.lag)
        self._emitter = Emitter(self._history, settings, level)
        self._position, self._ended = 0, False
        """The first frame that the screen has not cleared."""

    def push(self, frames: ArrayLike) -> Frames:
        """Take one frame, or a block of (frame, channel). NaN is missing; so is a whole frame that never came."""
        block, history, emitter = self._as_block(frames), self._history, self._emitter
        ready = emitter.blank(max(history.frames + len(block) - self.lag - emitter.emitted, 0))
        for values in block:
            history.append(values)
            self._advance(min(self.lag if self._refitter.tracker else self.lag // 4, _PATIENCE))
            if history.frames > self.lag > _PATIENCE:
                self._screen.reconsider(emitter.emitted)
            if self._refitter.advance(self._position, self._screen.unmodelled, self._is_busy()):
                self._screen.unmodelled = 0
            if history.frames > self.lag:
                self._emit(ready)
        return ready

    def flush(self) -> Frames:
        """End the stream, and return the frames that are still held."""
        self._ended = True
        self._advance(0)
        ready = self._emitter.blank(self._history.frames - self._emitter.emitted)
        for _ in ready.repaired:
            self._emit(ready)
        return ready

    def _is_busy(self) -> bool:
        """Whether a look has taken this push's time. A narrow stream has enough left, and an event needs it soon."""
        tracker = self._refitter.tracker
        return self._screen.looked and tracker is not None and len(tracker.groups) > MOST_REVISED

    def _emit(self, ready: Frames) -> None:
        self._reviser.advance(self._emitter.emitted, self._position, self._refitter.tracker)
        self._emitter.emit(ready, self._position)

    def _advance(self, patience: int) -> None:
        """Give the model every frame that needs no more waiting."""
        tracker = self._refitter.tracker
        while self._position < self._history.frames:
            cleared, error = self._screen.clear(self._position, patience, tracker)
            if not cleared:
                return
            if tracker and error is not None:
                tracker.step(self._history, error)
            self._position += 1
            if self._is_busy() and not self._ended:  # the frames that waited follow with the next push
                return

    def _as_block(self, frames: ArrayLike) -> np.ndarray:
        if self._ended:
            raise InputError("the stream has been flushed: start a new one")
        width = len(self.channels)
        if isinstance(frames, pd.DataFrame | pd.Series):
            names, labels = [channel.name for channel in self.channels], [str(label) for label in frames.axes[-1]]
            if labels != names and sorted(labels) == sorted(names):
                frames = frames.take([labels.index(name) for name in names], axis=frames.ndim - 1)
        try:
            block = np.ma.filled(np.array(frames, dtype=float, ndmin=2, subok=True), np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"a frame must hold numbers: {error}") from error
        if width == 1 and np.ndim(frames) == 1:
            block = block.T
        if block.ndim != 2 or block.shape[1] != width:
            raise InputError(f"a frame has {width} channels, but the data has the shape {np.shape(frames)}")
        if np.count_nonzero(huge := np.abs(block) > _LARGEST):
            if np.isinf(block).any():
                raise InputError("a reading is infinite: mark a missing value with NaN")
            block[huge] = np.nan
        return block


def _channels(given: int | Iterable[Any]) -> tuple[Channel, ...]:
    named: list[Any] = list(given if isinstance(given, Iterable) else range(given))
    if not named or isinstance(given, str):
        raise InputError("a stream needs a list of one or more channels, or their number")
    return tuple(named) if isinstance(named[0], Channel) else describe([str(name) for name in named])
