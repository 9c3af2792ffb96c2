"""How complete and how sound a recording is, judged without a fit."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Reason
from banasdr.io import Export
from banasdr.naming import plural
from banasdr.prepare.sheet import Sheet
from banasdr.prepare.verdicts import judged, too_dense
from banasdr.settings import MIN_READINGS
from banasdr.workers import Workers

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

    def to_dict(self) -> dict[str, Any]:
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
        rows = [
            (
                c.name,
                c.quantity,
                c.unit,
                c.station,
                _percent(c.availability),
                c.missing,
                c.longest_gap,
                c.suspect,
                c.doubtful,
            )
            for c in self.channels
        ]
        lines += _table(
            ("Channel", "Quantity", "Unit", "Station", "Available", "Missing", "Longest gap", "Suspect", "Doubted"),
            rows,
            4,
        )
        if self.gaps:
            gaps = [(gap.start, self._whose(gap), gap.frame, gap.frames, gap.seconds or "") for gap in self.gaps]
            lines += ["", *_table(("Longest gaps", "Channels", "First frame", "Frames", "Seconds"), gaps, 2)]
        return "\n".join([*lines, "", "How it was read:", *(f"  {note}" for note in self.notes)])

    def _whose(self, gap: Gap) -> str:
        others = len(gap.channels) - 1
        return "all" if others == len(self.channels) - 1 else gap.channels[0] + f" and {others:,} more" * bool(others)


def inspect(export: Export) -> Inspection:
    """Go through an export in blocks, and count its gaps and suspect readings."""
    width, frames, rate = len(export.channels), export.frames, export.rate
    missing, suspect, doubtful = np.zeros((3, width), int)
    why_missing, why_suspect, why_doubtful, runs = Counter[int](), Counter[int](), Counter[int](), _Runs(width)
    sheets = (Sheet.raw(*block) for block in export.blocks())
    for sheet in judged(sheets, export.channels, export.grid.rate, Workers(), screening=frames >= MIN_READINGS):
        lost, bad = np.isnan(sheet.values), sheet.doubt >= CLEARLY_BAD
        doubted = (sheet.doubt >= DOUBTFUL) & ~bad
        for cells, count, why in (
            (lost, missing, why_missing),
            (bad, suspect, why_suspect),
            (doubted, doubtful, why_doubtful),
        ):
            count += cells.sum(0)
            why.update(dict(enumerate(np.bincount(sheet.cause[cells]).tolist())))
        runs.add(sheet.start, lost, last=sheet.stop == frames)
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
            for (length, first), whose in runs.top.items()
        ],
        notes=list(export.notes),
    )


class _Runs:
    """The runs of missing cells, gathered block by block."""

    def __init__(self, width: int) -> None:
        self.longest = np.zeros(width, int)
        self.top: dict[tuple[int, int], list[int]] = {}
        """The channels of the longest runs, by length and first frame."""
        self._since = np.full(width, -1)

    def add(self, start: int, lost: NDArray[np.bool_], last: bool) -> None:
        padded = np.zeros((lost.shape[1], len(lost) + 3), np.int8)
        padded[:, 1], padded[:, 2:-1] = self._since >= 0, lost.T
        channel, edge = np.nonzero(np.diff(padded))
        channel, first, stop = channel[::2], edge[::2] + start - 1, edge[1::2] + start - 1
        first = np.where(first < start, self._since[channel], first)
        ongoing = (stop == start + len(lost)) & (not last)
        self._since[:] = -1
        self._since[channel[ongoing]] = first[ongoing]
        channel, first, length = channel[~ongoing], first[~ongoing], (stop - first)[~ongoing]
        np.maximum.at(self.longest, channel, length)
        for k in np.lexsort((first, -length))[: _LISTED_GAPS * len(self.longest)]:
            self.top.setdefault((int(length[k]), int(first[k])), []).append(int(channel[k]))
        self.top = dict(sorted(self.top.items(), key=lambda item: (-item[0][0], item[0][1]))[:_LISTED_GAPS])


def _when(export: Export, frame: int) -> str | float:
    if export.rate is None:
        return frame
    time = export.grid.times(frame, frame + 1)[0]
    if not export.grid.dated:
        return round(float(time), 6)
    return str(np.datetime_as_string(time + np.timedelta64(500, "us"), "ms")) + "Z" * bool(export.zone)


def _named(counts: Counter[int]) -> dict[str, int]:
    return {Reason(code).name.lower(): count for code, count in counts.most_common() if count}


def _counts(named: dict[str, int]) -> str:
    parts = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in named.items())
    return f"{sum(named.values()):,}" + f" ({parts})" * bool(set(named) - {"missing"})


def _percent(share: float) -> str:
    return f"{min(share, 0.9999) if share < 1 else 1:.2%}"  # only a complete channel reads 100%


def _table(head: tuple[str, ...], rows: list[Any], left: int) -> list[str]:
    """Aligned lines, with the first `left` columns to the left."""
    text = [head, *([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*text, strict=True)]
    return [
        "  ".join(cell.ljust(widths[k]) if k < left else cell.rjust(widths[k]) for k, cell in enumerate(row)).rstrip()
        for row in text
    ]
