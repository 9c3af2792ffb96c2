"""The frames of one configuration through a `Stream`, and back into frames."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from banasdr.errors import InputError
from banasdr.flags import Flag, Reason
from banasdr.io.c37118.data import Layout, Words
from banasdr.io.c37118.framing import Frame, Kind
from banasdr.io.c37118.mending import Mender
from banasdr.io.c37118.table import channels_of
from banasdr.io.columns import is_none, select
from banasdr.io.declared import obey_status
from banasdr.io.options import ReadOptions
from banasdr.io.readings import HUGE, given_markers
from banasdr.io.status import STAT
from banasdr.selection import find_channels
from banasdr.series.axes import Codes, Mask, Values
from banasdr.stream.c37118.timing import Slot
from banasdr.stream.emission import Frames
from banasdr.stream.live import Stream

_BATCH = 32
_DELAYS_KEPT = 10_000

log = logging.getLogger(__name__)


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    frames: int = 0
    cells: np.ndarray = field(default_factory=lambda: np.zeros(len(Flag), int))
    """How many have gone out with each flag."""
    delays: deque[float] = field(default_factory=lambda: deque(maxlen=_DELAYS_KEPT))
    """Seconds from when a frame came, or was due, until the one that it let out had gone."""


class Repaired(NamedTuple):
    """Consecutive frames on their way out. The arrays are (frame, field), or (frame, word)."""

    frames: list[Frame]
    present: Mask
    before: Words
    after: Words
    verdicts: Frames
    told: Codes
    """What each frame itself said against its readings."""


class Conditioner:
    """Holds each frame for as long as the stream holds its readings."""

    def __init__(
        self,
        layout: Layout,
        start: Callable[..., Stream],
        options: ReadOptions,
        put: Callable[[Repaired], None],
        tally: Tally,
        leave_empty: Sequence[str] = (),
        first: bool = True,
    ) -> None:
        """Only in the `first` configuration is it an error that an option names no channel."""
        self.layout, self._options, self._put, self._tally = layout, options, put, tally
        channels = channels_of(layout)
        names = [channel.name for channel in channels]

        def found(patterns: Sequence[str], find: Callable[[list[str]], Iterable[int]]) -> set[int]:
            hits: set[int] = set()
            for pattern in patterns:
                try:
                    hits.update(find([pattern]))
                except InputError:
                    if first:
                        raise
                    log.warning("%r names no channel of the new configuration", pattern)
            return hits

        chosen = found(options.channels, lambda one: select(one, names)) if options.channels else set(range(len(names)))
        chosen -= found(options.pass_through, lambda one: select(one, names))
        self._measured, self._markers = np.array(sorted(chosen), int), given_markers(options)
        self._fed = self._measured if chosen else np.zeros(1, int)
        """A stream needs a channel to keep its lag, even if none is to be repaired."""
        fed = [channels[at] for at in self._fed]
        empty = [fed[at].name for at in found(leave_empty, lambda one: find_channels(one, fed, "leave_empty"))]
        self._start = lambda: start(fed, float(layout.config.rate), **({"leave_empty": empty} if empty else {}))
        self._stream, self._mender = self._start(), Mender(layout)
        self._blank = layout.bodies(self._mender.blank)[0]
        self._held: deque[Slot] = deque()
        self._late: set[int] = set()
        """The held frames that the stream took for lost."""
        self._last = Frame(Kind.DATA, 0, b"")
        self._next: int | None = None

    def take(self, slots: Iterable[Slot | None]) -> None:
        batch: list[Slot] = []
        for slot in slots:
            late = slot is not None and self._next is not None and slot.number < self._next
            if slot is None or late or len(batch) == _BATCH:
                self._push(batch)
                batch = []
            if slot is None:
                self.finish()
                self._stream, self._next = self._start(), None
            elif late:
                self._take_late(slot)
            else:
                batch.append(slot)
                self._next = slot.number + 1
        self._push(batch)

    def finish(self) -> None:
        """Let out what is held, up to the last frame that came."""
        while self._held and self._held[-1].frame is None:
            self._held.pop()
        rest = self._stream.flush()
        self._emit(Frames(rest.start, *(part[: len(self._held)] for part in rest[1:])))

    def _take_late(self, slot: Slot) -> None:
        """A reading is better than its fill, though the stream has not judged it."""
        if self._held and slot.number >= self._held[0].number:
            self._held[slot.number - self._held[0].number] = slot
            self._late.add(slot.number)
            self._tally.counts["late but in time"] += 1
        else:
            self._tally.counts["too late"] += 1

    def _push(self, slots: list[Slot]) -> None:
        if slots:
            self._held += slots
            self._emit(self._stream.push(self._read(self._words(slots))[0][:, self._fed]))
            now = time.monotonic()
            self._tally.delays += (now - slot.since for slot in slots)

    def _words(self, slots: list[Slot]) -> Words:
        return self.layout.words(slot.frame.body if slot.frame else self._blank for slot in slots)

    def _read(self, words: Words) -> tuple[Values, Codes]:
        """The usable readings, and the reason against each."""
        layout, values = self.layout, self.layout.decode(words)
        reasons = np.isnan(values) * np.uint8(Reason.MISSING)
        marked = np.abs(values) >= HUGE
        for low, high in self._markers:
            marked |= (values >= low) & (values <= high)
        values[marked], reasons[marked] = np.nan, Reason.MISSING_MARKER
        if not is_none(self._options.status):
            stat = words[:, layout.stat_at[layout.pmu]].astype(np.int64)
            obey_status(values, reasons, stat, STAT, layout.angle, self._options)
            values[reasons == Reason.CLOCK_FAULT.value] = np.nan
        return values, reasons

    def _emit(self, ready: Frames) -> None:
        if not (slots := [self._held.popleft() for _ in ready.flags]):
            return
        before = self._words(slots)
        (values, told), after = self._read(before), before.copy()
        verdicts = self._widen(ready, values, np.array([slot.number in self._late for slot in slots]))
        self._late.difference_update(slot.number for slot in slots)
        changed = verdicts.flags != Flag.KEPT.value
        self._mender.mend(after, verdicts.repaired, changed)
        frames = []
        for slot, body in zip(slots, self.layout.bodies(after), strict=True):
            self._last = slot.frame or self.layout.config.stamped(self._last, slot.time)
            frames.append(self._last._replace(body=body))
        present = np.array([slot.frame is not None for slot in slots])
        self._put(Repaired(frames, present, before, after, verdicts, told))
        self._tally.frames += len(slots)
        self._tally.counts["lost"] += len(slots) - int(present.sum())
        self._tally.cells += np.bincount(verdicts.flags[:, self._measured].ravel(), minlength=len(Flag))

    def _widen(self, ready: Frames, values: Values, late: Mask) -> Frames:
        """Verdicts on every field. Those that pass through are kept, and so are the readings of a late frame."""
        if len(self._measured) == values.shape[1] and not late.any():
            return ready
        judged, parts = ~(late[:, None] & ~np.isnan(values[:, self._measured])), []
        for kept, part in zip((values, values, values, 0, 0, 0), ready[1:], strict=True):
            parts.append(wide := np.full(values.shape, kept, part.dtype))
            wide[:, self._measured] = np.where(judged, part[:, : len(self._measured)], wide[:, self._measured])
        return Frames(ready.start, *parts)
