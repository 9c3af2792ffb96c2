"""Faults of a PMU that last too long to repair, and pass for good data. Physics exposes them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel
from banasdr.naming import listing
from banasdr.prepare.health import clocks, frequencies, inputs
from banasdr.prepare.health.areas import find_areas
from banasdr.prepare.health.chart import Chart, Habit, Kind, Symptom
from banasdr.prepare.health.steps import find_steps
from banasdr.prepare.health.vitals import LASTING, Meter, Vitals
from banasdr.prepare.segment import Segment
from banasdr.series.angles import shortest

__all__ = ["LASTING", "Examiner", "Finding", "Meter", "Vitals", "find_sick"]

_STRETCH, _MARGIN = 600, 60
"""Seconds that are examined at once, and seen on either side of them."""


class Finding(NamedTuple):
    station: str
    kind: Kind
    start: float
    end: float
    """Seconds, on the recording's own clock."""
    evidence: str
    channels: tuple[str, ...]


class Examiner:
    """Takes the vitals of any PMUs in the order of their first seconds, and holds a stretch of them at a time."""

    def __init__(self) -> None:
        self._pieces, self._symptoms, self._habits = list[Vitals](), list[Symptom](), defaultdict[Channel, Habit](Habit)
        self._next, self._ends = -math.inf, dict[str, int]()

    def add(self, *pieces: Vitals) -> None:
        for vitals in pieces:
            while self._pieces and vitals.first >= self._start() + _STRETCH + _MARGIN:
                self._examine()
            self._pieces.append(vitals)
            for station in {channel.station for channel in vitals.channels}:
                self._ends[station] = max(vitals.stop, self._ends.get(station, vitals.stop))

    def findings(self) -> list[Finding]:
        """Once everything has been added. In order of time."""
        while self._pieces:
            self._examine()
        symptoms = [each for each in self._symptoms if not (each.unless_live and self._habits[each.channels[0]].lived)]
        return _gathered(_until_undone(symptoms, self._ends))

    def _start(self) -> int:
        return int(max(self._next, min(piece.first for piece in self._pieces)))

    def _examine(self) -> None:
        start, stop = self._start(), self._start() + _STRETCH
        near = [piece.during(start - _MARGIN, stop + _MARGIN) for piece in self._pieces]
        vitals = Vitals.join([piece for piece in near if piece.stop > piece.first])
        chart = examine(vitals, self._habits)
        for habit, live in zip(chart.habits, chart.live, strict=True):
            habit.lived, habit.stuck_at = habit.lived or live.any(), math.nan if live[-1] else habit.stuck_at
        self._symptoms += [
            each for each in chart.symptoms if each.start < stop and (each.start if each.step else each.stop) >= start
        ]
        self._next = stop
        over = all(piece.stop <= stop for piece in self._pieces)
        self._pieces = [piece for piece in self._pieces if piece.stop > stop - _MARGIN and not over]


def examine(vitals: Vitals, habits: defaultdict[Channel, Habit]) -> Chart:
    """The plainest faults go first."""
    with np.errstate(all="ignore"):  # NaN stands for what cannot be known, and fails every test
        chart = Chart(vitals, habits)
        if chart.seconds >= LASTING and chart.seen.any():
            inputs.find_dead(chart)
            inputs.find_stuck(chart)
            inputs.find_drawn(chart)
            inputs.find_stale(chart)
            inputs.find_noisy(chart)
            for area in (areas := find_areas(chart)):
                frequencies.find_signs(area)
                clocks.find_shifts(area)
                frequencies.find_biases(area)
                clocks.find_drifts(area)
                clocks.find_slips(area)
            find_steps(chart, areas)
    return chart


def find_sick(segment: Segment, channels: Sequence[Channel], rate: float) -> frozenset[str]:
    """The stations that show a fault within these frames. What most PMUs show is the export's own way."""
    kinds, count = defaultdict[str, set[str]](set), len({channel.station for channel in channels})
    if count > 1 and len(segment.values) >= LASTING * rate:
        meter = Meter(channels, rate, -segment.start / rate)
        if pieces := meter.add(segment) + meter.finish():
            for each in examine(Vitals.join(pieces), defaultdict(Habit)).symptoms:
                kinds[each.kind].add(each.station)
    return frozenset(station for stations in kinds.values() if 2 * len(stations) <= count for station in stations)


def _until_undone(symptoms: list[Symptom], ends: dict[str, int]) -> list[Symptom]:
    """A step stands until others have made up for it."""
    found, standing = [each for each in symptoms if not each.step], dict[tuple[Channel, ...], Symptom]()
    for each in sorted((each for each in symptoms if each.step), key=lambda each: each.start):
        earlier = standing.pop(each.channels, each._replace(step=0))
        left = float(shortest(np.array(earlier.step + each.step), math.tau * (each.kind != "scale_step")))
        if abs(left) < abs(each.step) / 4:
            found.append(earlier._replace(stop=each.start))
        else:
            standing[each.channels] = earlier._replace(step=left)
    return found + [each._replace(stop=ends[each.station]) for each in standing.values()]


def _gathered(symptoms: list[Symptom]) -> list[Finding]:
    """A PMU's symptoms of one kind that follow closely are one finding, with the evidence of the longest."""
    groups: list[list[Symptom]] = []
    for each in sorted(symptoms, key=lambda each: each[:3]):
        if groups and groups[-1][0][:2] == each[:2] and each.start <= max(one.stop for one in groups[-1]) + 3 * LASTING:
            groups[-1].append(each)
        else:
            groups.append([each])
    findings = []
    for group in groups:
        main = max(group, key=lambda each: each.stop - each.start)
        names = tuple(dict.fromkeys(channel.name for each in (main, *group) for channel in each.channels))
        evidence = f"{names[0]} {main.evidence}." + (f" Also {listing(names[1:], 3)}." if names[1:] else "")
        findings.append(Finding(*main[:2], group[0].start, max(each.stop for each in group), evidence, names))
    return sorted(findings, key=lambda finding: (finding.start, finding.station))
