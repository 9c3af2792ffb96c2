"""Joins the parts: from a client, through timing and repair, to the outputs."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from selectors import BaseSelector
from threading import Event
from typing import Protocol

import numpy as np

from banasdr.flags import Flag
from banasdr.io.c37118.config import Config
from banasdr.io.c37118.data import Layout
from banasdr.io.c37118.framing import Frame
from banasdr.io.options import ReadOptions
from banasdr.naming import listing, plural
from banasdr.stream.c37118.client import Client
from banasdr.stream.c37118.conditioner import Conditioner, Repaired, Tally
from banasdr.stream.c37118.network import poll
from banasdr.stream.c37118.server import Server
from banasdr.stream.c37118.timing import Pace, Timing
from banasdr.stream.live import Stream

REPORT_EVERY = 10.0

log = logging.getLogger(__name__)


class Output(Protocol):
    def configure(self, layout: Layout) -> None: ...

    def put(self, repaired: Repaired) -> None: ...


class Relay:
    def __init__(
        self,
        start: Callable[..., Stream],
        options: ReadOptions,
        outputs: Sequence[Output],
        server: Server | None = None,
        pace: Pace | None = None,
        leave_empty: Sequence[str] = (),
    ) -> None:
        self._start, self._options, self._outputs, self._server, self._pace = start, options, outputs, server, pace
        self._parts: tuple[Timing, Conditioner] | None = None
        self._leave_empty, self.tally = leave_empty, Tally()

    def run(self, selector: BaseSelector, client: Client, stop: Event, report_every: float = REPORT_EVERY) -> None:
        """Until `stop` is set. What is held then goes out."""
        report = time.monotonic() + report_every
        while not stop.is_set():
            poll(selector, min(self._parts[0].deadline if self._parts else report, report) - time.monotonic())
            self.take(client.take(now := time.monotonic()), now)
            if self._server:
                self._server.tend(now)
            if now >= report:
                log.info("%s", self._report())
                report = now + report_every
        self.finish()
        log.info("stopped after %s", self._report())

    def take(self, arrivals: list[Layout | Frame], now: float) -> None:
        for _, run in groupby(arrivals, type):
            frames = []
            for arrival in run:
                if isinstance(arrival, Layout):
                    self._configure(arrival)
                else:
                    frames.append(arrival)
            if self._parts:
                timing, conditioner = self._parts
                conditioner.take(slot for frame in frames for slot in timing.arrive(frame, now))
        if self._parts:
            self._parts[1].take(self._parts[0].expire(now))

    def finish(self) -> None:
        if self._parts:
            timing, conditioner = self._parts
            conditioner.take(timing.finish())
            conditioner.finish()
            self._parts = None

    def _configure(self, layout: Layout) -> None:
        config = layout.config
        if not self._parts or _uncounted(self._parts[1].layout.config) != _uncounted(config):
            first = self._parts is None
            self.finish()
            conditioner = Conditioner(
                layout, self._start, self._options, self._put, self.tally, self._leave_empty, first
            )
            self._parts = Timing(config, self.tally.counts, self._pace), conditioner
            sizes = plural(len(config.pmus), "PMU"), plural(len(layout.fields), "channel"), float(config.rate)
            log.info("configuration: %s with %s at %g/s: %s", *sizes, listing(layout.stations))
        for output in self._outputs:
            output.configure(layout)
        if self._server:
            self._server.configure(config)

    def _put(self, repaired: Repaired) -> None:
        if self._server:
            self._server.publish(repaired.frames)
        for output in self._outputs:
            output.put(repaired)

    def _report(self) -> str:
        """The counts are since the start, and the delays since the last report."""
        tally = self.tally
        counts = (
            plural(n, what[:-1]) if what == "fresh starts" else f"{n:,} {what}" for what, n in (+tally.counts).items()
        )
        parts = [", ".join([plural(tally.frames, "frame"), *counts])]
        parts.append("cells: " + ", ".join(f"{tally.cells[flag]:,} {flag.name.lower()}" for flag in Flag))
        if tally.delays:
            median, high, most = 1e3 * np.quantile(tally.delays, [0.5, 0.99, 1])
            parts.append(f"delay beyond the lag: median {median:.1f} ms, 99% {high:.1f} ms, most {most:.1f} ms")
            tally.delays.clear()
        return "; ".join(parts + ([plural(self._server.clients, "client")] if self._server else []))


def _uncounted(config: Config) -> Config:
    """A new CFGCNT alone is no reason to forget what was learned."""
    return replace(config, pmus=tuple(replace(pmu, changes=0) for pmu in config.pmus))
