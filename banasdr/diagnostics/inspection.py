"""How complete and how sound a recording is, judged without a fit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass

import numpy as np

from banasdr.defaults import MIN_READINGS
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Reason
from banasdr.io import Export
from banasdr.naming import listing, plural
from banasdr.prepare.segment import Segment
from banasdr.repair.screening import judged, too_dense
from banasdr.repair.workers import Workers
from banasdr.series.runs import Runs, RunTracker

_LISTED_GAPS = 10


@dataclass(frozen=True)
class ChannelQuality:
    name: str
    quantity: str
    unit: str
    station: str
    missing: int
    availability: float
    longest_gap: int
    """In frames."""
    suspect: int
    """Readings that are clearly bad, which a repair would replace."""
    doubtful: int
    """Readings that the screen or their STAT word doubts, which a repair would keep."""


@dataclass(frozen=True)
class Gap:
    """A run of frames that some channels lack together."""

    start: str | float
    frame: int
    frames: int
    seconds: float | None
    channels: list[str]


@dataclass(frozen=True)
class Inspection:
    files: list[str]
    rate: float | None
    frames: int
    start: str | float
    end: str | float
    """ISO stamps; or seconds, where there are no dates; or frame numbers, where there is no rate."""
    seconds: float | None
    missing: int
    """Cells without a usable reading."""
    availability: float
    missing_by_reason: dict[str, int]
    suspect: int
    suspect_by_reason: dict[str, int]
    doubtful: int
    doubtful_by_reason: dict[str, int]
    warnings: list[str]
    channels: list[ChannelQuality]
    gaps: list[Gap]
    """The longest, longest first."""
    notes: list[str]

    def to_dict(self) -> dict[str, object]:
        return asdict(self)

    def to_text(self) -> str:
        pace = "an unknown rate" if self.rate is None else f"{self.rate:.6g}/s, {self.seconds:,.2f} s"
        size = f"{plural(len(self.channels), 'channel')}, {self.frames:,} frames"
        lines = [
            ", ".join(self.files),
            f"{size} at {pace}, from {self.start} to {self.end}",
            f"Available: {_percent(self.availability)}. Missing cells: {_counts(self.missing_by_reason)}",
            f"Suspect readings: {_counts(self.suspect_by_reason)}. "
            f"Doubted but kept: {_counts(self.doubtful_by_reason)}",
            *self.warnings,
            "",
        ]
        head = "Channel", "Quantity", "Unit", "Station", "Available", "Missing", "Longest gap", "Suspect", "Doubted"
        rows = [(*row[:4], _percent(row[5]), row[4], *row[6:]) for row in map(astuple, self.channels)]
        lines += _table(head, rows, 4)
        if self.gaps:
            gaps = [(gap.start, self._whose(gap), gap.frame, gap.frames, gap.seconds or "") for gap in self.gaps]
            lines += ["", *_table(("Longest gaps", "Channels", "First frame", "Frames", "Seconds"), gaps, 2)]
        return "\n".join([*lines, "", "How it was read:", *(f"  {note}" for note in self.notes)])

    def _whose(self, gap: Gap) -> str:
        return "all" if len(gap.channels) == len(self.channels) else listing(gap.channels, 1)


def inspect(export: Export) -> Inspection:
    """Go through an export in blocks, and count its gaps and suspect readings."""
    width, frames, rate = len(export.channels), export.frames, export.rate
    missing, suspect, doubtful = np.zeros((3, width), int)
    why_missing, why_suspect, why_doubtful, runs = Counter[int](), Counter[int](), Counter[int](), RunTracker(width)
    gaps: dict[tuple[int, int], list[int]] = {}
    segments = (Segment.raw(*block) for block in export.blocks())
    for segment in judged(segments, export.channels, export.grid.rate, Workers(), screening=frames >= MIN_READINGS):
        lost, bad = np.isnan(segment.values), segment.doubt >= CLEARLY_BAD
        doubted = (segment.doubt >= DOUBTFUL) & ~bad
        for cells, count, why in (
            (lost, missing, why_missing),
            (bad, suspect, why_suspect),
            (doubted, doubtful, why_doubtful),
        ):
            count += cells.sum(0)
            why.update(dict(enumerate(np.bincount(segment.cause[cells]).tolist())))
        gaps = _longest(gaps, runs.add(lost, last=segment.stop == frames), width)
    names = [channel.name for channel in export.channels]
    counts = zip(missing.tolist(), runs.longest.tolist(), suspect.tolist(), doubtful.tolist(), strict=True)
    return Inspection(
        files=[str(path) for path in export.paths],
        rate=rate,
        frames=frames,
        start=_when(export, 0),
        end=_when(export, frames - 1),
        seconds=rate and frames / rate,
        missing=int(missing.sum()),
        availability=float(1 - missing.sum() / (frames * width)),
        missing_by_reason=_named(why_missing),
        suspect=int(suspect.sum()),
        suspect_by_reason=_named(why_suspect),
        doubtful=int(doubtful.sum()),
        doubtful_by_reason=_named(why_doubtful),
        warnings=too_dense(export.channels, suspect + doubtful, frames - missing),
        channels=[
            ChannelQuality(c.name, c.quantity, c.unit, c.station, lacks, 1 - lacks / frames, *rest)
            for c, (lacks, *rest) in zip(export.channels, counts, strict=True)
        ],
        gaps=[
            Gap(
                _when(export, first), first, length, rate and round(length / rate, 3), [names[j] for j in sorted(whose)]
            )
            for (length, first), whose in gaps.items()
        ],
        notes=list(export.notes),
    )


def _longest(gaps: dict[tuple[int, int], list[int]], runs: Runs, width: int) -> dict[tuple[int, int], list[int]]:
    """The channels of the longest gaps so far, by length and first frame."""
    length = runs.length
    for k in np.lexsort((runs.start, -length))[: _LISTED_GAPS * width]:
        gaps.setdefault((int(length[k]), int(runs.start[k])), []).append(int(runs.channel[k]))
    return dict(sorted(gaps.items(), key=lambda item: (-item[0][0], item[0][1]))[:_LISTED_GAPS])


def _when(export: Export, frame: int) -> str | float:
    if export.rate is None:
        return frame
    time = export.grid.times(frame, frame + 1)[0]
    if not export.grid.dated:
        return round(float(time), 6)
    return str(np.datetime_as_string(time + np.timedelta64(500, "us"), "ms")) + ("Z" if export.zone else "")


def _named(counts: Counter[int]) -> dict[str, int]:
    return {Reason(code).name.lower(): count for code, count in counts.most_common() if count}


def _counts(named: dict[str, int]) -> str:
    parts = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in named.items())
    return f"{sum(named.values()):,}" + (f" ({parts})" if set(named) - {"missing"} else "")


def _percent(share: float) -> str:
    return f"{min(share, 0.9999) if share < 1 else 1:.2%}"  # only a complete channel reads 100%


def _table(head: tuple[str, ...], rows: Sequence[tuple], left: int) -> list[str]:
    """Aligned lines, with the first `left` columns to the left."""
    text = [head, *([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*text, strict=True)]
    return [
        "  ".join(cell.ljust(widths[k]) if k < left else cell.rjust(widths[k]) for k, cell in enumerate(row)).rstrip()
        for row in text
    ]
