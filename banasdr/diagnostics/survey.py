"""A row for each PMU of an archive: its availability, accuracy and timeliness, and its findings."""

import math
import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from banasdr.diagnostics.inspection import Clock, Counts, Inspection, screened, seconds_at
from banasdr.errors import InputError
from banasdr.io import Export, open_export
from banasdr.io.archive import Series
from banasdr.io.paths import stem
from banasdr.io.recording import Recording, open_series
from banasdr.io.status import STATE_FLAGS
from banasdr.prepare.health import Examiner, Finding, Vitals
from banasdr.prepare.screen.fleet import Fleet
from banasdr.repair.workers import Workers
from banasdr.series.runs import RunTracker

Span = tuple[float, float]
"""Seconds."""

_APART = 12 * 3600
"""Seconds. A longer silence of a PMU, with no other to bridge it, lies between two archives, and is no gap."""
_KEPT_GAPS = 50
_TIME_QUALITY = (
    *("locked", "within 100 ns", "within 1 µs", "within 10 µs", "within 100 µs", "within 1 ms", "within 10 ms"),
    *("unknown", "unlocked", "sync lost"),
)
"""From best to worst: the codes of STAT bits 8-6, then its bits 5-4, then 13-12."""
_TIMELY = 4
"""The first state that cannot vouch for the 26 µs which turn an angle by 1% of total vector error."""


@dataclass(frozen=True)
class Pmu:
    station: str
    availability: float
    longest_gap: float
    """Seconds in which it gave no reading at all."""
    accuracy: float | None
    bad_readings: int
    timeliness: float | None
    time_quality: str
    """The worst that its status words state."""
    findings: list[Finding]
    gaps: list[Span]
    """The longest."""
    clock: Clock

    @property
    def least(self) -> float:
        return min(each for each in (self.availability, self.accuracy, self.timeliness) if each is not None)


class Survey(NamedTuple):
    pmus: list[Pmu]
    """Worst first."""
    files: list[tuple[Inspection, list[str]]]
    """If they were asked for, each with its PMUs."""
    failures: dict[Path, Exception]
    periods: list[Span]
    """The times that the archive covers."""


@dataclass
class _Stint:
    """One station in one recording."""

    station: str
    span: Span
    paths: list[Path]
    clock: Clock
    present: dict[str, float] = field(default_factory=dict)
    """The seconds of readings in each channel."""
    readings: int = 0
    bad: int = 0
    gaps: list[Span] = field(default_factory=list)
    states: Counter[int] = field(default_factory=Counter)
    label: str = ""


class _Visit(NamedTuple):
    stints: list[_Stint]
    files: list[tuple[Span, Inspection]]
    pieces: list[tuple[int, int]]
    """The first second of each piece of vitals, and its place in the spool."""
    failures: dict[Path, Exception]


def survey(
    recordings: Sequence[Series | list[Path]], workers: Workers, each_file: bool = False, **options: Any
) -> Survey:
    """A recording is a series of files, or a list of paths to merge. Keywords are those of `banasdr.read`.

    Each is read once, on its own. Its vitals wait on disk until those of the others, for the same time, are there.
    """
    with TemporaryDirectory() as folder:
        spools = [Path(folder, str(number)) for number in range(len(recordings))]
        jobs = [(*job, each_file, options) for job in zip(recordings, spools, strict=True)]
        if len(jobs) < 2 * workers.count:
            visits = [_visit(*job, workers) for job in jobs]
        else:
            visits = [visit for _, visit in workers.map(_visit, ((None, (*job, Workers())) for job in jobs), depth=2)]
        stints = [stint for visit in visits for stint in visit.stints]
        _label(stints)
        findings = defaultdict(list)
        for finding in _examine(visits, spools):
            findings[finding.station].append(finding)
    own = defaultdict(list)
    for stint in stints:
        own[stint.label].append(stint)
    # Seconds with no date may count from anything, unless they run on from file to file.
    pooled = sum(1 if len(stint.paths) > 1 else -1 for stint in stints if not stint.clock.dated) > 0
    shared = {name: [each.span for each in own[name] if each.clock.dated or pooled] for name in own}
    periods = _union([span for spans in shared.values() for span in _union(spans, _APART)], 1)
    pmus = [_pmu(own[name], periods if shared[name] else [], findings[name]) for name in own]
    files = []
    for visit in visits:
        found = sorted((one for each in visit.stints for one in findings[each.label]), key=lambda one: one.start)
        for (start, stop), inspection in visit.files:
            faults = [visit.stints[0].clock.spelled(one) for one in found if one.start < stop and one.end > start]
            files.append((replace(inspection, findings=faults), [each.label for each in visit.stints]))
    failures = {path: error for visit in visits for path, error in visit.failures.items()}
    pmus.sort(key=lambda pmu: (not pmu.findings, pmu.least, pmu.station))
    return Survey(pmus, files, failures, periods or _union([stint.span for stint in stints]))


def _visit(
    recording: Series | list[Path], spool: Path, each_file: bool, options: dict[str, Any], workers: Workers
) -> _Visit:
    paths = recording if isinstance(recording, list) else [part.path for part in recording]
    try:
        export = open_export(paths, **options) if isinstance(recording, list) else open_series(recording, **options)
        return _read(export, spool, each_file, workers)
    except (InputError, OSError, MemoryError) as error:
        return _Visit([], [], [], {paths[0]: error.with_traceback(None)})


def _read(export: Export, spool: Path, each_file: bool, workers: Workers) -> _Visit:
    whole, fleet, clock = Counts(export, range(export.frames)), Fleet(export.channels), Clock.of(export)
    series = export.parts if isinstance(export, Recording) else ()
    # A file also answers for the hole that follows it.
    stops = [max(part.span.stop, later.span.start) for part, later in pairwise(series)] + [export.frames]
    parts = [
        Counts(export, range(part.span.start, stop)) for part, stop in zip(series * each_file, stops, strict=False)
    ]
    silences, pieces = RunTracker(len(fleet.stations)), list[tuple[int, int]]()

    def span(start: int, stop: int) -> Span:
        return seconds_at(export, start), seconds_at(export, stop)

    stations = [export.channels[members[0]].station for members in fleet.stations]
    stints = [_Stint(name, span(0, export.frames), list(export.paths), clock) for name in stations]
    with spool.open("wb") as file:

        def keep(*vitals: Vitals) -> None:
            for piece in vitals:
                pieces.append((piece.first, file.tell()))
                pickle.dump(piece, file, pickle.HIGHEST_PROTOCOL)

        for segment in screened(export, workers, keep):
            for counts in (whole, *parts):
                if counts.frames.start < segment.stop and segment.start < counts.frames.stop:
                    counts.add(segment)
            lost = np.isnan(segment.values).T.copy()
            runs = silences.add(
                np.transpose([lost[own].all(axis=0) for own in fleet.stations]), segment.stop == export.frames
            )
            for k, stint in enumerate(stints):
                own = runs.where(runs.channel == k)
                own = own.where(np.argsort(-own.length)[:_KEPT_GAPS])
                stint.gaps = _longest(stint.gaps + list(map(span, own.start, own.stop)))
    for stint, members in zip(stints, fleet.stations, strict=True):
        readings = export.frames - whole.missing[members]
        stint.present = {
            export.channels[k].name: count / clock.rate for k, count in zip(members, readings.tolist(), strict=True)
        }
        stint.readings, stint.bad = int(readings.sum()), int(whole.suspect[members].sum())
    for covered, states in _time_states(export):
        for k in set(fleet.station[covered]):
            stints[k].states += states
    named = (
        zip(parts, ([part.path] for part in series), strict=True)
        if parts
        else [(whole, list(export.paths))] * each_file
    )
    files = [(span(each.frames.start, each.frames.stop), each.inspection(paths)) for each, paths in named]
    return _Visit(stints, files, pieces, export.failures if isinstance(export, Recording) else {})


def _time_states(export: Export) -> Iterator[tuple[list[int], Counter[int]]]:
    """The channels that each status word covers, and its frames in each state of `_TIME_QUALITY`."""
    if isinstance(export, Recording):
        for part in export.parts if export.files[0].layout.status else ():
            if part.path not in export.failures:
                columns = export.columns(own := export.open(part))
                yield from (([columns[k] for k in covered], states) for covered, states in _time_states(own))
        return
    first = 0
    for file in export.files:
        # A verdict of good or bad says nothing of time.
        status = [
            each
            for each in file.layout.status
            if not (each.answers or each.example.isalpha()) or each.bits == STATE_FLAGS
        ]
        for table in file.source.chunks([each.column for each in status]) if status else ():
            for each, column in zip(status, table.columns, strict=True):
                words = each.decode(column.drop_null())
                words = words[words & each.bits.absent == 0]
                states = 0 * words if each.bits == STATE_FLAGS else np.where(words & 0x30, 8, words >> 6 & 7)
                states[words & each.bits.untimed > 0] = 9
                yield [first + k for k in each.channels], Counter(dict(enumerate(np.bincount(states).tolist())))
        first += len(file.layout.channels)


def _label(stints: list[_Stint]) -> None:
    """Where a station has no name, or shares its channels' names with another at the same time, its files name it."""
    groups = defaultdict(list)
    for stint in sorted(stints, key=lambda stint: stint.span):
        groups[stint.station, () if stint.station else tuple(sorted(stint.present))].append(stint)
    for (station, _), group in groups.items():
        words = [
            [re.findall(r"[^/\\_ .]+", str(path.with_name(stem(path)))) for path in stint.paths] for stint in group
        ]
        steady = [[each[0] if len(set(each)) == 1 else "" for each in zip_longest(*own, fillvalue="")] for own in words]
        telling = {
            place
            for (one, ours), (other, theirs) in pairwise(zip(group, steady, strict=True))
            if other.span[0] < one.span[1] - 1 and one.present.keys() & other.present.keys()
            for place, pair in enumerate(zip_longest(ours, theirs, fillvalue=""))
            if pair[0] != pair[1]
        }
        # A word that changes within a recording tells the time.
        telling = {place for place in telling if all(own[place : place + 1] != [""] for own in steady)} or telling
        telling |= {
            place - 1 for place in telling if place and all("".join(own[place : place + 1]).isdigit() for own in steady)
        }
        for stint, own in zip(group, steady, strict=True):
            name = "_".join(filter(None, (word for place, word in enumerate(own) if place in telling)))
            if not (name or station):  # the last word that is no date or time
                name = stem(stint.paths[0]) if len(group) == len(stint.paths) == 1 else ""
                name = name or next((word for word in reversed(own) if re.search(r"[^\W\dTZ]", word)), "PMU")
            stint.label = ":".join(filter(None, (name, station)))


def _examine(visits: list[_Visit], spools: list[Path]) -> Iterator[Finding]:
    examiners = defaultdict[int, Examiner](Examiner)
    for _, number, place in sorted(
        (first, k, place) for k, visit in enumerate(visits) for first, place in visit.pieces
    ):
        with spools[number].open("rb") as file:
            file.seek(place)
            piece: Vitals = pickle.load(file)
        stints = visits[number].stints
        labels = {stint.station: stint.label for stint in stints}
        channels = tuple(replace(each, station=labels[each.station]) for each in piece.channels)
        examiners[-1 if stints[0].clock.timed else number].add(piece._replace(channels=channels))
    for examiner in examiners.values():
        yield from examiner.findings()


def _pmu(stints: list[_Stint], periods: list[Span], findings: list[Finding]) -> Pmu:
    """A PMU is expected throughout each period in which it appears."""
    covered = _union([stint.span for stint in stints], 1e-3)
    periods = [each for each in periods if any(each[0] <= start < each[1] for start, _ in covered)] or covered
    gaps = [gap for stint in stints for gap in stint.gaps]
    for start, stop in periods:
        edges = [start, *(edge for span in covered if start <= span[0] < stop for edge in span), stop]
        # PMUs of different rates begin and end a frame or two apart.
        gaps += [gap for gap in zip(edges[::2], edges[1::2], strict=True) if gap[1] - gap[0] > 0.5]
    expected, present = _total(covered + gaps), Counter[str]()
    for stint in stints:
        present.update(stint.present)  # type: ignore[arg-type]
    readings, bad = sum(stint.readings for stint in stints), sum(stint.bad for stint in stints)
    silent = _total(gaps)
    sick = (_total([each[2:4] for each in findings] + gaps) - silent) / max(expected - silent, 1e-9)
    states, gaps = sum((stint.states for stint in stints), Counter[int]()), _longest(_union(gaps, 1e-3))
    return Pmu(
        stints[0].label,
        availability=min(round(sum(present.values()) / len(present) / expected, 7), 1),
        longest_gap=round(_total(gaps[:1]), 3),
        accuracy=round(max(1 - max(bad / readings, sick), 0), 7) if readings else None,
        bad_readings=bad,
        timeliness=sum(states[state] for state in range(_TIMELY)) / states.total() if states else None,
        time_quality=_TIME_QUALITY[max(states)] if states else "",
        findings=findings,
        gaps=gaps,
        clock=stints[0].clock,
    )


def _union(spans: Sequence[Span], bridge: float = 0) -> list[Span]:
    joined: list[Span] = []
    for start, stop in sorted(spans):
        if joined and start <= joined[-1][1] + bridge:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined


def _total(spans: Sequence[Span]) -> float:
    return math.fsum(stop - start for start, stop in _union(spans))


def _longest(spans: list[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: span[0] - span[1])[:_KEPT_GAPS]
