"""Read one recording of an archive, once, for what each of its stations gave."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from banasdr.diagnostics.inspection import Clock, Counts, Inspection, screened, seconds_at
from banasdr.diagnostics.spans import Span, less
from banasdr.errors import InputError
from banasdr.io import Export
from banasdr.io.recording import Recording
from banasdr.io.status import STATE_FLAGS
from banasdr.prepare.health import Vitals
from banasdr.prepare.screen.fleet import Fleet
from banasdr.repair.workers import Workers
from banasdr.series.gaps import RunTracker

_KEPT_GAPS = 50
_SLOWEST = 0.9
"""Frames a second."""
TIME_QUALITY = (
    *("locked", "within 100 ns", "within 1 µs", "within 10 µs", "within 100 µs", "within 1 ms", "within 10 ms"),
    *("unknown", "unlocked", "sync lost"),
)
"""From best to worst: the codes of STAT bits 8-6, then its bits 5-4, then 13-12."""


@dataclass
class Stint:
    """One station in one recording."""

    station: str
    span: Span
    paths: list[Path]
    clock: Clock
    has_frequency: bool
    present: dict[str, float] = field(default_factory=dict)
    """The seconds of readings in each channel."""
    readings: int = 0
    bad: int = 0
    gaps: list[Span] = field(default_factory=list)
    states: Counter[int] = field(default_factory=Counter)
    label: str = ""
    lead: float = 0
    """The seconds by which it was moved, to follow the PMU's others."""

    @property
    def heard(self) -> list[Span]:
        return less([self.span], self.gaps)


class Visit(NamedTuple):
    path: Path
    stints: list[Stint]
    files: list[tuple[Span, Inspection]]
    pieces: list[tuple[int, int]]
    """The first second of each piece of vitals, and its place in the spool."""
    failures: dict[Path, Exception]
    foreign: bool = False
    """It is slower than any PMU, as SCADA's, or has neither times nor a PMU's quantities, as a list of sites."""


def visit_recording(path: Path, open_it: Callable[[], Export], spool: Path, each_file: bool, workers: Workers) -> Visit:
    try:
        return _read(path, open_it(), spool, each_file, workers)
    except (InputError, OSError, MemoryError) as error:
        return Visit(path, [], [], [], {path: error.with_traceback(None)})


def _read(path: Path, export: Export, spool: Path, each_file: bool, workers: Workers) -> Visit:
    whole, fleet, clock = Counts(export, range(export.frames)), Fleet(export.channels), Clock.of(export)
    series = export.parts if isinstance(export, Recording) else ()
    # A file also answers for the hole that follows it.
    stops = [max(part.span.stop, later.span.start) for part, later in pairwise(series)] + [export.frames]
    parts = [([part.path], range(part.span.start, stop)) for part, stop in zip(series, stops, strict=False)]
    counted = [(paths, Counts(export, frames)) for paths, frames in parts * each_file]
    silences, pieces = RunTracker(len(fleet.stations)), list[tuple[int, int]]()

    def span(start: int, stop: int) -> Span:
        return seconds_at(export, start), seconds_at(export, stop)

    paths, everything = list(export.paths), span(0, export.frames)
    stations = [(export.channels[own[0]].station, bool(fleet.having("f")[own].any())) for own in fleet.stations]
    stints = [Stint(name, everything, paths, clock, has_frequency) for name, has_frequency in stations]
    with spool.open("wb") as file:

        def keep(*vitals: Vitals) -> None:
            for piece in vitals:
                pieces.append((piece.first, file.tell()))
                pickle.dump(piece, file, pickle.HIGHEST_PROTOCOL)

        for segment in screened(export, workers, keep):
            for counts in (whole, *(counts for _, counts in counted)):
                if counts.frames.start < segment.stop and segment.start < counts.frames.stop:
                    counts.add(segment)
            lost = np.isnan(segment.values).T.copy()
            silent = np.transpose([lost[own].all(axis=0) for own in fleet.stations])
            runs = silences.add(silent, last=segment.stop == export.frames)
            for k, stint in enumerate(stints):
                own = runs.where(runs.channel == k)
                own = own.where(np.argsort(-own.length)[:_KEPT_GAPS])
                stint.gaps = longest(stint.gaps + list(map(span, own.start, own.stop)))
    for stint, members in zip(stints, fleet.stations, strict=True):
        readings = (export.frames - whole.missing[members]).tolist()
        stint.present = {
            export.channels[k].name: count / clock.rate for k, count in zip(members, readings, strict=True)
        }
        stint.readings, stint.bad = sum(readings), int(whole.suspect[members].sum())
    for covered, states in _time_states(export):
        for k in set(fleet.station[covered]):
            stints[k].states += states
    counted = counted or [(paths, whole)] * each_file
    files = [(span(each.frames.start, each.frames.stop), each.inspection(own)) for own, each in counted]
    foreign = clock.rate < _SLOWEST if clock.timed else all(each.quantity == "other" for each in export.channels)
    return Visit(path, stints, files, pieces, export.failures if isinstance(export, Recording) else {}, foreign)


def _time_states(export: Export) -> Iterator[tuple[list[int], Counter[int]]]:
    """The channels that each status word covers, and its frames in each state of `TIME_QUALITY`."""
    if isinstance(export, Recording):
        for part in export.parts if export.files[0].layout.status else ():
            if part.path not in export.failures:
                columns = export.columns(own := export.open(part))
                yield from (([columns[k] for k in covered], states) for covered, states in _time_states(own))
        return
    first = 0
    for file in export.files:
        # A verdict of good or bad says nothing of time.
        status = [s for s in file.layout.status if s.bits == STATE_FLAGS or not (s.answers or s.example.isalpha())]
        for table in file.source.chunks([each.column for each in status]) if status else ():
            for each, column in zip(status, table.columns, strict=True):
                words = each.decode(column.drop_null())
                words = words[words & each.bits.absent == 0]
                states = 0 * words if each.bits == STATE_FLAGS else np.where(words & 0x30, 8, words >> 6 & 7)
                states[words & each.bits.untimed > 0] = 9
                yield [first + k for k in each.channels], Counter(dict(enumerate(np.bincount(states).tolist())))
        first += len(file.layout.channels)


def longest(spans: list[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: span[0] - span[1])[:_KEPT_GAPS]
