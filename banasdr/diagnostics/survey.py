"""A row for each PMU of an archive: its availability, accuracy and timeliness, and its findings."""

import math
import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, compress, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from banasdr.diagnostics.inspection import Clock, Inspection
from banasdr.diagnostics.roster import by_pmu, lay_out, strays
from banasdr.diagnostics.spans import Span, between, less, total, union
from banasdr.diagnostics.stints import TIME_QUALITY, Stint, Visit, longest, visit_recording
from banasdr.io import Export
from banasdr.io.archive import MISSING_FILES
from banasdr.naming import listing, plural
from banasdr.prepare.health import LASTING, Examiner, Finding, Vitals
from banasdr.repair.workers import Workers

_APART = 12 * 3600
"""Seconds. A longer silence of a PMU, with no other to bridge it, may lie between two archives, and be no gap."""
_ZONE = 900
"""Seconds. A wrong zone, hour or date is off by a multiple of this."""
_SAME_RATE = 0.99
"""Rates that are fitted to a free clock differ a little from file to file."""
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
            visits = [visit_recording(*job, workers) for job in jobs]
        else:
            visits = [
                visit for _, visit in workers.map(visit_recording, ((None, (*job, Workers())) for job in jobs), depth=2)
            ]
        stray = strays(visits, identities or {})
        notes = [f"Not counted, as no PMU's own recording: {listing([path.name for path in stray])}."] * bool(stray)
        visits = [each._replace(stints=[], pieces=[]) if each.path in stray else each for each in visits]
        own = by_pmu([stint for visit in visits for stint in visit.stints], originals or {}, identities or {})
        stints = [stint for each in own.values() for stint in each]
        # Seconds with no date may count from anything, unless they run on from file to file.
        pooled = sum(len(stint.paths) if len(stint.paths) > 1 else -1 for stint in stints if not stint.clock.dated) > 0
        loose = [each for each in own.values() if not (each[0].clock.dated or (pooled and each[0].clock.timed))]
        placed = lay_out(loose)
        if not placed and sum(map(len, loose)) > 1:
            notes += ["A lost file cannot be seen where neither the stamps nor the names say when each file begins."]
        elif 2 * sum(len(each) == len(each[0].paths) == 1 for each in own.values()) > len(own) > 2 * _at_once(stints):
            notes += ["Most files are a row each, as nothing says whose they are. So a lost file cannot be seen."]
        findings = defaultdict(list)
        for finding in _examine(visits, spools, pooled, set(map(id, stints))):
            findings[finding.station].append(finding)
    pmus, periods = [], []
    for dated in (False, True):
        fleet = {name: each for name, each in own.items() if each[0].clock.dated == dated}
        running, expected = _expected(fleet, findings) if fleet and (dated or pooled or placed) else ([], {})
        if slowed := [name for name in expected if _runs_on(fleet[name]) and _discount_slow(fleet[name])]:
            notes += [f"The rate falls in some files, whose frames are expected at the earlier one: {listing(slowed)}."]
        pmus += [_pmu(each, expected.get(name, []), findings[name]) for name, each in fleet.items()]
        periods += running
        if silences := longest(between(running)[1:-1]):
            start, stop = map(pmus[-1].clock.spell, silences[0])
            count = plural(len(running) - 1, "silence")
            notes += [f"Not counted as gaps: {count} of the whole fleet, the longest from {start} to {stop}."]
    if partial := sorted({name for each in own.values() for name in _partial(each)}):
        notes += [f"In only some of a PMU's files, and expected from the first of them on: {listing(partial)}."]
    files = []
    for visit in visits:
        found = [_moved(one, -each.lead) for each in visit.stints for one in findings[each.label]]
        found.sort(key=lambda one: one.start)
        for (start, stop), inspection in visit.files:
            faults = [visit.stints[0].clock.spelled(one) for one in found if one.start < stop and one.end > start]
            files.append((replace(inspection, findings=faults), [each.label for each in visit.stints]))
    failures = {path: error for visit in visits for path, error in visit.failures.items()}
    pmus.sort(key=lambda pmu: (not pmu.findings, pmu.least, pmu.station))
    return Survey(pmus, files, failures, periods or union([stint.span for stint in stints]), notes)


def _expected(
    fleet: dict[str, list[Stint]], findings: dict[str, list[Finding]]
) -> tuple[list[Span], dict[str, list[Span]]]:
    """The times in which the archive runs, and those in which each PMU is expected. Adds to `findings` the PMUs whose
    stamps are off by hours.

    A PMU that has time which most lack, and lacks time which most have, may have wrong stamps. So it has no say,
    and nor has one whose stamps were found to be shifted.
    """
    steady = {name for name, own in fleet.items() if _runs_on(own)}
    heard = {name: union([span for one in own for span in one.heard]) for name, own in fleet.items()}
    edges = sorted(edge for spans in heard.values() for span in spans for edge in zip(span, (1, -1), strict=True))
    counts = zip(pairwise(time for time, _ in edges), accumulate(step for _, step in edges), strict=False)
    most = union([span for span, count in counts if 2 * count > len(fleet)])
    # A day that is lost between two whole days is a gap. Samples that lie days apart have none between them.
    apart = max(_APART, 2 * total(most))
    core = union(most, apart * (2 * len(steady) > len(fleet)))
    odd = {name: (less(spans, core, LASTING), less(most, spans, LASTING)) for name, spans in heard.items()}
    odd = {name: pair for name, pair in odd.items() if _may_be_shifted(*pair, heard[name], core)}
    spans = {name: union([one.span for one in own], apart * (name in steady)) for name, own in fleet.items()}
    trusted = {name for name in fleet.keys() - odd if all(each.kind != "time_shift" for each in findings[name])}
    running = union([span for name in trusted & steady for span in spans[name]], apart)
    periods = union([*core, *running, *(span for name in trusted or fleet for span in spans[name])], -1e-3)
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
        shifted = bool(whole and less(extra, periods, LASTING))
        due[name] |= shifted or name in steady
        if shifted:
            evidence = (
                f"Its stamps lie {abs(whole[0]) / 3600:,.2f} h {'after' if whole[0] > 0 else 'before'} the other "
                f"PMUs': it has {total(extra):,.0f} s that they lack, and lacks {total(lacks):,.0f} s that they have."
            )
            findings[name].append(Finding(name, "time_shift", start, stop, evidence, ()))
    usual = max((one for name in steady for one in fleet[name]), key=lambda one: len(one.paths), default=None)
    events = {
        name: spans[name] for name in fleet.keys() - steady - odd.keys() if usual and _cut_out(fleet[name], usual)
    }
    return union(periods, 1), {name: list(compress(periods, own)) for name, own in due.items()} | events


def _cut_out(stints: list[Stint], usual: Stint) -> bool:
    """Whether these are events: none is as long as the files of a PMU that runs on, or begins with one of them."""
    length = total([usual.span]) / len(usual.paths)
    return len(usual.paths) > 1 and all(
        total([one.span]) < 0.9 * length and abs(math.remainder(one.span[0] - usual.span[0], length)) > 1
        for one in stints
    )


def _may_be_shifted(extra: list[Span], lacks: list[Span], heard: list[Span], core: list[Span]) -> bool:
    """Of a PMU with `extra` time. If that only runs on from the fleet's, all its time must be off alike."""
    if not 0 < total(extra) < 2 * total(lacks):
        return False
    apart = len(union([*core, *extra], 1)) > len(union(core, 1))
    return apart or abs((heard[0][0] - core[0][0]) - (heard[-1][1] - core[-1][1])) < LASTING


def _at_once(stints: list[Stint]) -> int:
    """The most that report at one time."""
    edges = sorted(edge for one in stints for edge in ((one.span[0] + 0.5, 1), (one.span[1], -1)))
    return max(accumulate(step for _, step in edges), default=0)


def _runs_on(stints: list[Stint]) -> bool:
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


def _moved(finding: Finding, seconds: float) -> Finding:
    return finding._replace(start=finding.start + seconds, end=finding.end + seconds)


def _examine(visits: list[Visit], spools: list[Path], pooled: bool, counted: set[int]) -> Iterator[Finding]:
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


def _pmu(stints: list[Stint], periods: list[Span], findings: list[Finding]) -> Pmu:
    covered = union([stint.span for stint in stints], 1e-3)
    heard = [(stint.present, span) for stint in stints for span in stint.heard]
    # PMUs of different rates begin and end a frame or two apart. Between a PMU's own files, each frame counts.
    seams = less(union(covered, 0.6), covered, 0.9 / min(stint.clock.rate for stint in stints))
    gaps = less(covered, [span for _, span in heard], 1e-3) + union(seams + less(periods, covered, 0.5))
    expected, present = total(covered + gaps), sum(sum(stint.present.values()) for stint in stints)
    due = sum(
        expected - total([stint.span for stint in stints if stint.span[1] < since + 0.5 and name not in stint.present])
        for name, since in _since(stints).items()
    )
    for name in _since(stints):  # what several recordings hold makes up for no loss
        spans = [span for names, span in heard if name in names]
        due += math.fsum(stop - start for start, stop in spans) - total(spans)
    readings, bad = sum(stint.readings for stint in stints), sum(stint.bad for stint in stints)
    silent = total(gaps)
    sick = (total([each[2:4] for each in findings] + gaps) - silent) / max(expected - silent, 1e-9)
    states, gaps = sum((stint.states for stint in stints), Counter[int]()), longest(union(gaps, 1e-3))
    return Pmu(
        stints[0].label,
        availability=min(round(present / due, 7), 1),
        longest_gap=round(total(gaps[:1]), 3),
        accuracy=round(max(1 - max(bad / readings, sick), 0), 7) if readings else None,
        bad_readings=bad,
        timeliness=sum(states[state] for state in range(_TIMELY)) / states.total() if states else None,
        time_quality=TIME_QUALITY[max(states)] if states else "",
        findings=findings,
        gaps=gaps,
        clock=stints[0].clock,
    )


def _since(stints: list[Stint]) -> dict[str, float]:
    """When each channel's column first appears."""
    return {name: one.span[0] for one in sorted(stints, key=lambda one: -one.span[0]) for name in one.present}


def _discount_slow(stints: list[Stint]) -> bool:
    """Count each channel's readings at the highest rate that it has had so far. Says whether a rate ever fell."""
    highest, fell = defaultdict[str, float](float), False
    for stint in stints:
        for name in stint.present:
            highest[name] = max(highest[name], stint.clock.rate)
            if (pace := stint.clock.rate / highest[name]) < _SAME_RATE:
                stint.present[name], fell = stint.present[name] * pace, True
    return fell


def _partial(stints: list[Stint]) -> list[str]:
    """The channels whose columns are in only some of a PMU's time."""
    covered = union([one.span for one in stints])
    return [name for name in _since(stints) if less(covered, [one.span for one in stints if name in one.present], 1)]
