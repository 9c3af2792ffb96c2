"""From a client's frames, through timing and a `Stream`, back into frames for the outputs."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from selectors import BaseSelector
from threading import Event

import numpy as np

from banasdr.channels import find_channels
from banasdr.errors import InputError
from banasdr.flags import Flag, Reason
from banasdr.io.c37118.data import Layout, Words
from banasdr.io.c37118.framing import Frame, Kind
from banasdr.io.c37118.mending import Mender
from banasdr.io.columns import is_none, select
from banasdr.io.options import ReadOptions
from banasdr.io.readings import BEYOND, given_markers, obey_status, take_markers
from banasdr.io.status import STAT
from banasdr.naming import listing, plural
from banasdr.series.axes import Codes, Mask, Values
from banasdr.stream.c37118.client import Client
from banasdr.stream.c37118.network import poll
from banasdr.stream.c37118.outputs import Log, Repaired, Table
from banasdr.stream.c37118.server import Server
from banasdr.stream.c37118.timing import Pace, Slot, Timing
from banasdr.stream.emission import Frames
from banasdr.stream.live import Stream
from banasdr.stream.noting import Tally

REPORT_EVERY = 10.0
_BATCH = 32
_DELAYS_KEPT = 10_000

log = logging.getLogger(__name__)


class Relay:
    """Holds each frame for as long as the stream holds its readings. Each configuration has a stream of its own."""

    def __init__(
        self,
        start: Callable[..., Stream],
        options: ReadOptions,
        outputs: Sequence[Table | Log],
        server: Server | None = None,
        pace: Pace | None = None,
        leave_empty: Sequence[str] = (),
    ) -> None:
        self._start, self._options, self._outputs, self._server, self._pace = start, options, outputs, server, pace
        self._leave_empty, self._markers, self.tally = leave_empty, given_markers(options) + BEYOND, Tally()
        self._timing: Timing | None = None
        self._held, self._fresh, self._last = list[Slot](), list[Slot](), Frame(Kind.DATA, 0, b"")
        """The slots that the stream has, those that it is about to get, and the last frame that went out."""
        self._delays = deque[float](maxlen=_DELAYS_KEPT)
        """Seconds from when a frame came, or was due, until the one that it let out had gone."""

    @property
    def deadline(self) -> float:
        """When `take` has work, even if nothing comes."""
        return self._timing.deadline if self._timing else math.inf

    def run(self, selector: BaseSelector, client: Client, stop: Event, report_every: float = REPORT_EVERY) -> None:
        """Until `stop` is set. What is held then goes out."""
        report = time.monotonic() + report_every
        while not stop.is_set():
            poll(selector, min(self.deadline, report) - time.monotonic())
            self.take(client.take(now := time.monotonic()), now)
            if self._server:
                self._server.tend(now)
            if now >= report:
                log.info("%s", self._report())
                report = now + report_every
        self.finish()
        log.info("stopped after %s", self._report())

    def take(self, arrivals: list[Layout | Frame], now: float) -> None:
        for arrival in arrivals:
            if isinstance(arrival, Layout):
                self._push()
                self._configure(arrival)
            elif self._timing:
                self._queue(self._timing.arrive(arrival, now))
        self._queue(self._timing.expire(now) if self._timing else ())
        self._push()

    def finish(self) -> None:
        if self._timing:
            self._queue(self._timing.finish())
            self._flush()

    def _configure(self, layout: Layout) -> None:
        config = layout.config
        # A new CFGCNT alone is no reason to forget what was learned.
        uncounted = replace(config, pmus=tuple(replace(pmu, changes=0) for pmu in config.pmus))
        if not self._timing or self._timing.config != uncounted:
            self.finish()
            self._choose(layout)
            self._layout, self._mender, self._stream = layout, Mender(layout), self._afresh()
            self._timing = Timing(uncounted, self.tally.counts, self._pace)
            sizes = plural(len(config.pmus), "PMU"), plural(len(layout.fields), "channel"), float(config.rate)
            log.info("configuration: %s with %s at %g/s: %s", *sizes, listing(layout.stations))
        for output in self._outputs:
            output.configure(layout)
        if self._server:
            self._server.configure(config)

    def _choose(self, layout: Layout) -> None:
        """The channels to repair. Only in the first configuration is it an error that an option names none."""
        options, channels, names = self._options, layout.channels(), [field.name for field in layout.fields]

        def found(patterns: Sequence[str], find: Callable[[list[str]], Iterable[int]]) -> set[int]:
            hits: set[int] = set()
            for pattern in patterns:
                try:
                    hits.update(find([pattern]))
                except InputError:
                    if not self._timing:
                        raise
                    log.warning("%r names no channel of the new configuration", pattern)
            return hits

        chosen = found(options.channels, lambda one: select(one, names)) if options.channels else set(range(len(names)))
        self._measured = np.array(sorted(chosen - found(options.pass_through, lambda one: select(one, names))), int)
        self._fed = self._measured if self._measured.size else np.zeros(1, int)
        """A stream needs a channel to keep its lag, even if none is to be repaired."""
        fed = [channels[at] for at in self._fed]
        empty = [fed[at].name for at in found(self._leave_empty, lambda one: find_channels(one, fed, "leave_empty"))]
        self._afresh = lambda: self._start(fed, float(layout.config.rate), **({"leave_empty": empty} if empty else {}))

    def _queue(self, slots: Iterable[Slot | None]) -> None:
        for slot in slots:
            if slot is None:
                self._flush()
                self._stream = self._afresh()
            elif slot.late:  # a reading is better than its fill, though the stream has not judged it
                self._push()
                if in_time := bool(self._held and slot.number >= self._held[0].number):
                    self._held[slot.number - self._held[0].number] = slot
                self.tally.counts["late but in time" if in_time else "too late"] += 1
            else:
                self._fresh.append(slot)
                if len(self._fresh) == _BATCH:
                    self._push()

    def _push(self) -> None:
        if slots := self._fresh:
            self._held, self._fresh = self._held + slots, []
            self._emit(self._stream.push(self._read(slots)[1][:, self._fed]))
            now = time.monotonic()
            self._delays += (now - slot.since for slot in slots)

    def _flush(self) -> None:
        """Let out what is held, up to the last frame that came."""
        self._push()
        while self._held and self._held[-1].frame is None:
            self._held.pop()
        self._emit(Frames(0, *(part[: len(self._held)] for part in self._stream.flush()[1:])))

    def _read(self, slots: list[Slot]) -> tuple[Words, Values, Codes]:
        """The words, the usable readings, and the reason against each."""
        layout = self._layout
        words = layout.words(slot.frame.body if slot.frame else layout.bodies(self._mender.blank)[0] for slot in slots)
        values = layout.decode(words)
        reasons = np.isnan(values) * np.uint8(Reason.MISSING)
        take_markers(values, reasons, self._markers)
        # Most frames have nothing to obey.
        if ((stat := words[:, layout.stat_at].astype(int)) & sum(STAT[:3])).any() and not is_none(self._options.status):
            obey_status(values, reasons, stat[:, layout.pmu], STAT, layout.angle, self._options)
            values[reasons == Reason.CLOCK_FAULT.value] = np.nan
        return words, values, reasons

    def _emit(self, ready: Frames) -> None:
        slots, self._held = self._held[: len(ready.flags)], self._held[len(ready.flags) :]
        if not slots:
            return
        layout, (before, values, told) = self._layout, self._read(slots)
        verdicts = self._widen(ready, values, np.array([slot.late for slot in slots]))._replace(start=self.tally.frames)
        self._mender.mend(after := before.copy(), verdicts.repaired, verdicts.flags != Flag.KEPT.value)
        frames, present = [], np.array([slot.frame is not None for slot in slots])
        for slot, body in zip(slots, layout.bodies(after), strict=True):
            self._last = slot.frame or layout.config.stamped(self._last, slot.time)
            frames.append(self._last._replace(body=body))
        if self._server:
            self._server.publish(frames)
        for output in self._outputs:
            output.put(Repaired(layout, frames, present, before, after, verdicts, told))
        self.tally.counts["lost"] += len(slots) - int(present.sum())
        self.tally.add(verdicts.flags[:, self._measured])

    def _widen(self, ready: Frames, values: Values, late: Mask) -> Frames:
        """Verdicts on every field. Those that pass through are kept, and so are the readings of a late frame."""
        if len(self._measured) == values.shape[1] and not late.any():
            return ready
        judged, parts = ~(late[:, None] & ~np.isnan(values[:, self._measured])), []
        for kept, part in zip((values, values, values, 0, 0, 0), ready[1:], strict=True):
            parts.append(wide := np.full(values.shape, kept, part.dtype))
            wide[:, self._measured] = np.where(judged, part[:, : len(self._measured)], wide[:, self._measured])
        return Frames(ready.start, *parts)

    def _report(self) -> str:
        """The counts are since the start, and the delays since the last report."""
        counts = (+self.tally.counts).items()
        told = [plural(count, what[:-1]) if what == "fresh starts" else f"{count:,} {what}" for what, count in counts]
        parts = [", ".join([plural(self.tally.frames, "frame"), *told]), self.tally.by_flag()]
        if self._delays:
            median, high, most = 1e3 * np.quantile(self._delays, [0.5, 0.99, 1])
            parts.append(f"delay beyond the lag: median {median:.1f} ms, 99% {high:.1f} ms, most {most:.1f} ms")
            self._delays.clear()
        return "; ".join(parts + ([plural(self._server.clients, "client")] if self._server else []))
