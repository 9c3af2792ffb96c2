"""A row for each PMU of an archive: its availability, accuracy and timeliness, and its findings."""

import math
import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from banasdr.diagnostics.inspection import Clock, Counts, Inspection, screened, seconds_at
from banasdr.errors import InputError
from banasdr.io import Export
from banasdr.io.archive import MISSING_FILES
from banasdr.io.names import name_devices
from banasdr.io.paths import stem
from banasdr.io.recording import Recording
from banasdr.io.status import STATE_FLAGS
from banasdr.naming import listing, plural
from banasdr.prepare.health import LASTING, Examiner, Finding, Vitals
from banasdr.prepare.screen.fleet import Fleet
from banasdr.repair.workers import Workers
from banasdr.series.gaps import RunTracker

Span = tuple[float, float]
"""Seconds."""

_APART = 12 * 3600
"""Seconds. A longer silence of a PMU, with no other to bridge it, may lie between two archives, and be no gap."""
_ZONE = 900
"""Seconds. A wrong zone, hour or date is off by a multiple of this."""
_KEPT_GAPS, _MOST_RIVALS = 50, 8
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
    notes: list[str]
    """What was not counted."""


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
    lead: float = 0
    """The seconds by which it was moved, to follow the PMU's others."""

    @property
    def heard(self) -> list[Span]:
        return _less([self.span], self.gaps)


class _Visit(NamedTuple):
    stints: list[_Stint]
    files: list[tuple[Span, Inspection]]
    pieces: list[tuple[int, int]]
    """The first second of each piece of vitals, and its place in the spool."""
    failures: dict[Path, Exception]
    foreign: bool = False
    """It has neither times nor a PMU's quantities, as a list of sites."""


def survey(
    recordings: Mapping[Path, Callable[[], Export]],
    workers: Workers,
    each_file: bool = False,
    originals: Mapping[Path, Path] | None = None,
    identities: Mapping[Path, str] | None = None,
) -> Survey:
    """Each recording is given by its first file, with a way to open it. `originals` has those of rounded copies,
    and `identities` those of the files.

    Each is read once, on its own. Its vitals wait on disk until those of the others, for the same time, are there.
    """
    with TemporaryDirectory() as folder:
        spools = [Path(folder, str(number)) for number in range(len(recordings))]
        jobs = [(*job, each_file) for job in zip(recordings, recordings.values(), spools, strict=True)]
        if len(jobs) < 2 * workers.count:
            visits = [_visit(*job, workers) for job in jobs]
        else:
            visits = [visit for _, visit in workers.map(_visit, ((None, (*job, Workers())) for job in jobs), depth=2)]
        foreign = []
        if any(visit.stints and not visit.foreign for visit in visits):
            foreign = [visit.stints[0].paths[0].name for visit in visits if visit.foreign]
            visits = [visit._replace(stints=[], pieces=[]) if visit.foreign else visit for visit in visits]
        own = _by_pmu([stint for visit in visits for stint in visit.stints], originals or {}, identities or {})
        stints = [stint for each in own.values() for stint in each]
        # Seconds with no date may count from anything, unless they run on from file to file.
        pooled = sum(len(stint.paths) if len(stint.paths) > 1 else -1 for stint in stints if not stint.clock.dated) > 0
        for each in own.values():
            if not (each[0].clock.dated or (pooled and each[0].clock.timed)):
                _lay_end_to_end(each)
        findings = defaultdict(list)
        for finding in _examine(visits, spools, pooled, set(map(id, stints))):
            findings[finding.station].append(finding)
    pmus, periods, notes = [], [], []
    for dated in (False, True):
        fleet = {name: each for name, each in own.items() if each[0].clock.dated == dated}
        running, expected = _expected(fleet, findings) if fleet and (dated or pooled) else ([], {})
        pmus += [_pmu(each, expected.get(name, []), findings[name]) for name, each in fleet.items()]
        periods += running
        if silences := _longest(_between(running)[1:-1]):
            start, stop = map(pmus[-1].clock.spell, silences[0])
            count = plural(len(running) - 1, "silence")
            notes += [f"Not counted as gaps: {count} of the whole fleet, the longest from {start} to {stop}."]
    if partial := sorted({name for each in own.values() for name in _partial(each)}):
        notes += [f"In only some of a PMU's files, and expected from the first of them on: {listing(partial)}."]
    notes += [f"No PMU's readings are in {listing(foreign)}."] * bool(foreign)
    files = []
    for visit in visits:
        found = [_moved(one, -each.lead) for each in visit.stints for one in findings[each.label]]
        found.sort(key=lambda one: one.start)
        for (start, stop), inspection in visit.files:
            faults = [visit.stints[0].clock.spelled(one) for one in found if one.start < stop and one.end > start]
            files.append((replace(inspection, findings=faults), [each.label for each in visit.stints]))
    failures = {path: error for visit in visits for path, error in visit.failures.items()}
    pmus.sort(key=lambda pmu: (not pmu.findings, pmu.least, pmu.station))
    return Survey(pmus, files, failures, periods or _union([stint.span for stint in stints]), notes)


def _expected(
    fleet: dict[str, list[_Stint]], findings: dict[str, list[Finding]]
) -> tuple[list[Span], dict[str, list[Span]]]:
    """The times in which the archive runs, and those in which each PMU is expected. Adds to `findings` the PMUs whose
    stamps are off by hours.

    A PMU that has time which most lack, and lacks time which most have, may have wrong stamps. So it has no say,
    and nor has one whose stamps were found to be shifted.
    """
    steady = {name for name, own in fleet.items() if _runs_on(own)}
    heard = {name: _union([span for one in own for span in one.heard]) for name, own in fleet.items()}
    edges = sorted(edge for spans in heard.values() for span in spans for edge in zip(span, (1, -1), strict=True))
    counts = zip(pairwise(time for time, _ in edges), accumulate(step for _, step in edges), strict=False)
    most = _union([span for span, count in counts if 2 * count > len(fleet)])
    # A day that is lost between two whole days is a gap. Samples that lie days apart have none between them.
    apart = max(_APART, 2 * _total(most))
    core = _union(most, apart * (2 * len(steady) > len(fleet)))
    odd = {name: (_less(spans, core, LASTING), _less(most, spans, LASTING)) for name, spans in heard.items()}
    odd = {name: (extra, lacks) for name, (extra, lacks) in odd.items() if 0 < _total(extra) < 2 * _total(lacks)}
    spans = {name: _union([one.span for one in own], apart * (name in steady)) for name, own in fleet.items()}
    trusted = {name for name in fleet.keys() - odd if all(each.kind != "time_shift" for each in findings[name])}
    running = _union([span for name in trusted & steady for span in spans[name]], apart)
    periods = _union([*core, *running, *(span for name in trusted or fleet for span in spans[name])], -1e-3)
    # A PMU is expected where its company is: the PMUs with which it shares a period. For one that only records events,
    # most of them must be there.
    starts, stops = np.reshape(periods, (-1, 2)).T
    there = np.array([np.any([(starts < stop) & (stops > start) for start, stop in own], 0) for own in spans.values()])
    company = (there.astype(float) @ there.T > 0) * (1 - np.eye(len(fleet)))
    needed = [[0 if name in steady else count / 2] for name, count in zip(fleet, company.sum(axis=1), strict=True)]
    due = dict(zip(fleet, there | (company @ there > needed), strict=True))
    for name, (extra, lacks) in odd.items():
        start, stop = extra[0][0], extra[-1][1]
        shifts = max(stop - core[-1][1], 0), min(start - core[0][0], 0), start - lacks[0][0]
        whole = [each for each in shifts if abs(each) > _ZONE / 2 and abs(math.remainder(each, _ZONE)) < 2]
        shifted = bool(whole and _less(extra, periods, LASTING))
        due[name] |= shifted or name in steady
        if shifted:
            evidence = (
                f"Its stamps lie {abs(whole[0]) / 3600:,.2f} h {'after' if whole[0] > 0 else 'before'} the other "
                f"PMUs': it has {_total(extra):,.0f} s that they lack, and lacks {_total(lacks):,.0f} s that they have."
            )
            findings[name].append(Finding(name, "time_shift", start, stop, evidence, ()))
    return _union(periods, 1), {name: list(compress(periods, own)) for name, own in due.items()}


def _runs_on(stints: list[_Stint]) -> bool:
    """Whether a PMU is meant to be heard between its files, whatever their names. In an archive most follow closely on
    the last, or keep to a schedule of whole minutes, and those of events do neither.
    """
    votes = [True] * sum(len(one.paths) - 1 for one in stints)
    for one, later in pairwise(stints):
        length = max((each.span[1] - each.span[0]) / len(each.paths) for each in (one, later))
        scheduled = all(abs(math.remainder(each, 60)) < 1 for each in (length, later.span[0] - one.span[0]))
        if (hole := later.span[0] - one.span[1]) <= _APART and later.span[0] > one.span[0] + 1:
            votes.append(scheduled or hole <= MISSING_FILES * length)
    return 2 * sum(votes) >= len(votes) > 0


def _visit(path: Path, open_it: Callable[[], Export], spool: Path, each_file: bool, workers: Workers) -> _Visit:
    try:
        return _read(open_it(), spool, each_file, workers)
    except (InputError, OSError, MemoryError) as error:
        return _Visit([], [], [], {path: error.with_traceback(None)})


def _read(export: Export, spool: Path, each_file: bool, workers: Workers) -> _Visit:
    whole, fleet, clock = Counts(export, range(export.frames)), Fleet(export.channels), Clock.of(export)
    series = export.parts if isinstance(export, Recording) else ()
    # A file also answers for the hole that follows it.
    stops = [max(part.span.stop, later.span.start) for part, later in pairwise(series)] + [export.frames]
    parts = [([part.path], range(part.span.start, stop)) for part, stop in zip(series, stops, strict=False)]
    counted = [(paths, Counts(export, frames)) for paths, frames in parts * each_file]
    silences, pieces = RunTracker(len(fleet.stations)), list[tuple[int, int]]()

    def span(start: int, stop: int) -> Span:
        return seconds_at(export, start), seconds_at(export, stop)

    paths, stations = list(export.paths), [export.channels[members[0]].station for members in fleet.stations]
    stints = [_Stint(name, span(0, export.frames), paths, clock) for name in stations]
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
                stint.gaps = _longest(stint.gaps + list(map(span, own.start, own.stop)))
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
    foreign = not clock.timed and all(channel.quantity == "other" for channel in export.channels)
    return _Visit(stints, files, pieces, export.failures if isinstance(export, Recording) else {}, foreign)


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
        status = [s for s in file.layout.status if s.bits == STATE_FLAGS or not (s.answers or s.example.isalpha())]
        for table in file.source.chunks([each.column for each in status]) if status else ():
            for each, column in zip(status, table.columns, strict=True):
                words = each.decode(column.drop_null())
                words = words[words & each.bits.absent == 0]
                states = 0 * words if each.bits == STATE_FLAGS else np.where(words & 0x30, 8, words >> 6 & 7)
                states[words & each.bits.untimed > 0] = 9
                yield [first + k for k in each.channels], Counter(dict(enumerate(np.bincount(states).tolist())))
        first += len(file.layout.channels)


def _by_pmu(
    stints: list[_Stint], originals: Mapping[Path, Path], identities: Mapping[Path, str]
) -> dict[str, list[_Stint]]:
    """Label the stints, and put each PMU's in order. A rounded copy is among them only if it adds some time.

    Where a station has no name, or shares its channels' names with another at the same time, its files name it.
    """
    holders = {(path, stint.station): stint for stint in stints for path in stint.paths}
    groups, copies, own = defaultdict(list), [], defaultdict[str, list[_Stint]](list)
    for stint in sorted(stints, key=lambda stint: (stint.span[0], stint.paths[0])):
        if (original := originals.get(stint.paths[0])) and (original, stint.station) in holders:
            copies.append(stint)
        else:
            groups[stint.station].append(stint)
    for station, group in groups.items():
        files = [[identities.get(path) or str(path.with_name(stem(path))) for path in one.paths] for one in group]
        restarts = all(len(one.paths) == 1 and not one.clock.dated for one in group)
        rivals = list(_rivals(group))
        names = name_devices(files, rivals, not station)
        # Two that report at once never share a row, or the readings of one would hide the losses of the other.
        twins = {k for j, k in rivals if names[j] == names[k] and not restarts and _clash(group[j], group[k])}
        for k, (stint, name) in enumerate(zip(group, names, strict=True)):
            alone = not station and len(group) == len(stint.paths) == 1
            name = stem(stint.paths[0]) if alone or k in twins else name
            stint.label = ":".join(filter(None, (name, station)))
            own[stint.label].append(stint)
    for stint in copies:
        original_stint = stint
        while not original_stint.label:
            original_stint = holders[originals[original_stint.paths[0]], stint.station]
        stint.label = original_stint.label
        own[stint.label] += [stint] * bool(_less([stint.span], [one.span for one in own[stint.label]], 0.5))
    return {name: sorted(each, key=lambda stint: stint.span[0]) for name, each in own.items()}


def _rivals(stints: list[_Stint]) -> Iterator[tuple[int, int]]:
    """Of stints in order, the pairs that overlap and cannot be one PMU's."""
    open_now: list[int] = []
    for k, other in enumerate(stints):
        open_now = [j for j in open_now[-_MOST_RIVALS:] if other.span[0] < stints[j].span[1] - 1]
        for j in open_now:
            # A station may spread its channels over files.
            if not other.station or (stints[j].present.keys() & other.present.keys() and _clash(stints[j], other)):
                yield j, k
        open_now.append(k)


def _clash(one: _Stint, later: _Stint) -> bool:
    """Of two that overlap. A clock that is set back, or a file of another rate, lies in a hole of its own PMU's."""
    return not one.readings or bool(_less([later.span], one.gaps, 1))


def _lay_end_to_end(stints: list[_Stint]) -> None:
    """Those of a PMU whose count of seconds starts again."""
    for last, stint in pairwise(stints):
        stint.lead = lead = max(last.span[1] - stint.span[0], 0)
        stint.span, *stint.gaps = ((start + lead, stop + lead) for start, stop in (stint.span, *stint.gaps))


def _moved(finding: Finding, seconds: float) -> Finding:
    return finding._replace(start=finding.start + seconds, end=finding.end + seconds)


def _examine(visits: list[_Visit], spools: list[Path], pooled: bool, counted: set[int]) -> Iterator[Finding]:
    """`counted` has the identities of the stints that make the rows."""
    examiners = defaultdict[int, Examiner](Examiner)
    wanted = [number for number, visit in enumerate(visits) if counted.intersection(map(id, visit.stints))]
    pieces = [(first, number, place) for number in wanted for first, place in visits[number].pieces]
    for _, number, place in sorted(pieces):
        with spools[number].open("rb") as file:
            file.seek(place)
            piece: Vitals = pickle.load(file)
        stints = visits[number].stints
        labels = {stint.station: stint.label for stint in stints}
        channels = tuple(replace(each, station=labels[each.station]) for each in piece.channels)
        clock = stints[0].clock
        examiners[-1 if clock.dated or (pooled and clock.timed) else number].add(piece._replace(channels=channels))
    for number, examiner in examiners.items():
        leads = {stint.label: stint.lead for stint in visits[number].stints if number >= 0}
        yield from (_moved(each, leads.get(each.station, 0)) for each in examiner.findings())


def _pmu(stints: list[_Stint], periods: list[Span], findings: list[Finding]) -> Pmu:
    covered = _union([stint.span for stint in stints], 1e-3)
    # PMUs of different rates begin and end a frame or two apart.
    heard = [(stint.present, span) for stint in stints for span in stint.heard]
    gaps = _less(covered, [span for _, span in heard], 1e-3) + _less(periods, covered, 0.5)
    expected, present = _total(covered + gaps), sum(sum(stint.present.values()) for stint in stints)
    due = sum(
        expected - _total([stint.span for stint in stints if stint.span[1] < since + 0.5 and name not in stint.present])
        for name, since in _since(stints).items()
    )
    for name in _since(stints):  # what several recordings hold makes up for no loss
        spans = [span for names, span in heard if name in names]
        due += math.fsum(stop - start for start, stop in spans) - _total(spans)
    readings, bad = sum(stint.readings for stint in stints), sum(stint.bad for stint in stints)
    silent = _total(gaps)
    sick = (_total([each[2:4] for each in findings] + gaps) - silent) / max(expected - silent, 1e-9)
    states, gaps = sum((stint.states for stint in stints), Counter[int]()), _longest(_union(gaps, 1e-3))
    return Pmu(
        stints[0].label,
        availability=min(round(present / due, 7), 1),
        longest_gap=round(_total(gaps[:1]), 3),
        accuracy=round(max(1 - max(bad / readings, sick), 0), 7) if readings else None,
        bad_readings=bad,
        timeliness=sum(states[state] for state in range(_TIMELY)) / states.total() if states else None,
        time_quality=_TIME_QUALITY[max(states)] if states else "",
        findings=findings,
        gaps=gaps,
        clock=stints[0].clock,
    )


def _since(stints: list[_Stint]) -> dict[str, float]:
    """When each channel's column first appears."""
    return {name: one.span[0] for one in sorted(stints, key=lambda one: -one.span[0]) for name in one.present}


def _partial(stints: list[_Stint]) -> list[str]:
    """The channels whose columns are in only some of a PMU's time."""
    covered = _union([one.span for one in stints])
    return [name for name in _since(stints) if _less(covered, [one.span for one in stints if name in one.present], 1)]


def _less(spans: list[Span], others: list[Span], least: float = 0) -> list[Span]:
    """The parts of `spans` that `others` leave, where they are longer than `least`."""
    return [(start, stop) for start, stop in _between(_union(_between(spans) + others))[1:-1] if stop - start > least]


def _between(spans: list[Span]) -> list[Span]:
    """The time before, between and after spans that are in order."""
    edges = [-math.inf, *(edge for span in spans for edge in span), math.inf]
    return list(zip(edges[::2], edges[1::2], strict=True))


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
