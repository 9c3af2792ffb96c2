"""How complete and how sound a recording is, judged without a fit."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from banasdr.defaults import MIN_READINGS
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Reason
from banasdr.io import Export
from banasdr.io.paths import stem
from banasdr.io.time.grid import SECOND
from banasdr.naming import listing, plural
from banasdr.prepare.health import Examiner, Finding, Meter
from banasdr.prepare.segment import Segment
from banasdr.repair.screening import judged, too_dense
from banasdr.repair.workers import Workers
from banasdr.results.page import Table
from banasdr.series.gaps import RunTracker

_LISTED_GAPS = 10


@dataclass(frozen=True)
class Clock:
    """How a recording's times are spelled."""

    rate: float
    timed: bool
    dated: bool
    zoned: bool

    @classmethod
    def of(cls, export: Export) -> "Clock":
        return cls(export.grid.rate, export.rate is not None, export.grid.dated, bool(export.zone))

    def spell(self, seconds: float) -> str | float:
        """An ISO stamp; or seconds, where there are no dates; or a frame number, where there is no rate."""
        if not self.dated:
            return round(float(seconds), 6) if self.timed else round(seconds * self.rate)
        return str(np.datetime64(int(seconds * 1000 + 0.5), "ms")) + "Z" * self.zoned

    def spelled(self, finding: Finding) -> "Fault":
        return Fault(*finding[:2], self.spell(finding.start), self.spell(finding.end), finding.evidence)


@dataclass(frozen=True)
class Fault:
    """A finding, with its times spelled as the recording's are."""

    station: str
    kind: str
    start: str | float
    end: str | float
    evidence: str

    def __str__(self) -> str:
        return f"{self.station}, {self.kind}, from {self.start} to {self.end}: {self.evidence}"


@dataclass(frozen=True)
class Inspection:
    files: list[str]
    rate: float | None
    frames: int
    start: str | float
    end: str | float
    seconds: float | None
    missing: int
    """Cells without a usable reading."""
    availability: float
    missing_by_reason: dict[str, int]
    suspect: int
    """Readings that are clearly bad, which a repair would replace."""
    suspect_by_reason: dict[str, int]
    doubtful: int
    """Readings that the screen or their STAT word doubts, which a repair would keep."""
    doubtful_by_reason: dict[str, int]
    warnings: list[str]
    channels: list[dict[str, Any]]
    """The same for each, with its `longest_gap` in frames."""
    gaps: list[dict[str, Any]]
    """The longest runs of frames that some channels lack together, longest first."""
    notes: list[str]
    findings: list[Fault] = field(default_factory=list)

    def to_dict(self) -> dict[str, object]:
        return asdict(self)

    def to_text(self) -> str:
        pace = "an unknown rate" if self.rate is None else f"{self.rate:.6g}/s, {self.seconds:,.2f} s"
        size = f"{plural(len(self.channels), 'channel')}, {self.frames:,} frames"
        lines = [
            ", ".join(self.files),
            f"{size} at {pace}, from {self.start} to {self.end}",
            f"Available: {percent(self.availability)}. Missing cells: {_counts(self.missing_by_reason)}",
            f"Suspect readings: {_counts(self.suspect_by_reason)}. "
            f"Doubted but kept: {_counts(self.doubtful_by_reason)}",
            *self.warnings,
            f"Findings: {len(self.findings) or 'none'}",
            *(f"  {fault}" for fault in self.findings),
            "",
        ]
        head = "Channel", "Quantity", "Unit", "Station", "Available", "Missing", "Longest gap", "Suspect", "Doubted"
        keys = "name", "quantity", "unit", "station", "available", "missing", "longest_gap", "suspect", "doubtful"
        rows = [each | {"available": percent(each["availability"])} for each in self.channels]
        lines += Table(head, [[row[key] for key in keys] for row in rows], 4).lines()
        gaps = [
            (start, "all" if len(whose) == len(rows) else listing(whose, 1), frame, frames, seconds or "")
            for start, frame, frames, seconds, whose in map(dict.values, self.gaps)
        ]
        if gaps:
            lines += ["", *Table(("Longest gaps", "Channels", "First frame", "Frames", "Seconds"), gaps, 2).lines()]
        return "\n".join([*lines, "", "How it was read:", *(f"  {note}" for note in self.notes)])


def inspect(export: Export, workers: Workers | None = None) -> Inspection:
    """Go through an export in blocks: count its gaps and suspect readings, and examine its PMUs."""
    counts, examiner, clock = Counts(export, range(export.frames)), Examiner(), Clock.of(export)
    for segment in screened(export, workers or Workers(), examiner.add):
        counts.add(segment)
    found = [each._replace(station=each.station or stem(export.paths[0])) for each in examiner.findings()]
    return replace(counts.inspection(export.paths), findings=list(map(clock.spelled, found)))


def screened(export: Export, workers: Workers, take: Callable[..., object]) -> Iterator[Segment]:
    """The export's segments, with the screen's verdicts. Meanwhile `take` gets their `Vitals`."""
    meter = Meter(export.channels, export.grid.rate, seconds_at(export, 0), timed=export.rate is not None)
    segments = (Segment.raw(*block) for block in export.blocks())
    screening = export.frames >= MIN_READINGS
    for segment in judged(segments, export.channels, export.grid.rate, workers, screening=screening, depth=1.5):
        take(*meter.add(segment))
        yield segment
    take(*meter.finish())


def seconds_at(export: Export, frame: int) -> float:
    return int(export.grid.nanoseconds(frame)) / SECOND


class Counts:
    """Of the gaps and suspect readings in some of an export's frames."""

    def __init__(self, export: Export, frames: range) -> None:
        self.export, self.frames, width = export, frames, len(export.channels)
        self.missing, self.suspect, self.doubtful = self._counts = np.zeros((3, width), int)
        self._why, self._runs = [Counter[int]() for _ in range(3)], RunTracker(width)
        self._gaps: dict[tuple[int, int], list[int]] = {}
        """The channels of the longest so far, by length and first frame."""

    def add(self, segment: Segment) -> None:
        segment, width = segment.rows(self.frames.start, self.frames.stop), len(self.missing)
        lost, noted = np.isnan(segment.values), np.flatnonzero(segment.doubt >= DOUBTFUL)
        bad = segment.doubt.ravel()[noted] >= CLEARLY_BAD
        kinds = np.flatnonzero(lost), noted[bad], noted[~bad]
        for cells, count, why in zip(kinds, self._counts, self._why, strict=True):
            count += np.bincount(cells % width, minlength=width)
            why.update(dict(enumerate(np.bincount(segment.cause.ravel()[cells]).tolist())))
        runs = self._runs.add(lost, last=segment.stop == self.frames.stop)
        runs = runs.where(np.lexsort((runs.start, -runs.length))[: _LISTED_GAPS * width])
        for channel, start, stop in np.transpose(runs).tolist():
            self._gaps.setdefault((stop - start, start), []).append(channel)
        self._gaps = dict(sorted(self._gaps.items(), key=lambda item: (-item[0][0], item[0][1]))[:_LISTED_GAPS])

    def inspection(self, paths: Iterable[Path]) -> Inspection:
        export, frames, channels, rate = self.export, len(self.frames), self.export.channels, self.export.rate
        missing, suspect, doubtful = self._counts.tolist()
        longest = self._runs.longest.tolist()

        def when(frame: int) -> str | float:
            return Clock.of(export).spell(seconds_at(export, self.frames[frame]))

        return Inspection(
            files=list(map(str, paths)),
            rate=rate,
            frames=frames,
            start=when(0),
            end=when(-1),
            seconds=rate and frames / rate,
            missing=sum(missing),
            availability=1 - sum(missing) / (frames * len(channels)),
            missing_by_reason=_named(self._why[0]),
            suspect=sum(suspect),
            suspect_by_reason=_named(self._why[1]),
            doubtful=sum(doubtful),
            doubtful_by_reason=_named(self._why[2]),
            warnings=too_dense(channels, self.suspect + self.doubtful, frames - self.missing),
            channels=[
                {"name": each.name, "quantity": each.quantity, "unit": each.unit, "station": each.station}
                | {"missing": missing[k], "availability": 1 - missing[k] / frames, "longest_gap": longest[k]}
                | {"suspect": suspect[k], "doubtful": doubtful[k]}
                for k, each in enumerate(channels)
            ],
            gaps=[
                {"start": when(first), "frame": first, "frames": length, "seconds": rate and round(length / rate, 3)}
                | {"channels": [channels[k].name for k in sorted(whose)]}
                for (length, first), whose in self._gaps.items()
            ],
            notes=list(export.notes),
        )


def _named(counts: Counter[int]) -> dict[str, int]:
    return {Reason(code).name.lower(): count for code, count in counts.most_common() if count}


def _counts(named: dict[str, int]) -> str:
    parts = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in named.items())
    return f"{sum(named.values()):,}" + (f" ({parts})" if set(named) - {"missing"} else "")


def percent(share: float) -> str:
    return f"{min(share, 0.9999) if share < 1 else 1:.2%}"  # only a complete channel reads 100%
