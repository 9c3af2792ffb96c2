"""Cut a run's files into jobs: each is repaired on one grid, in one pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from banasdr.io import Export, open_export
from banasdr.io.archive import Part, Series, fleets, following, rate_of
from banasdr.io.recording import Fleet, open_series
from banasdr.io.time.grid import SECOND
from banasdr.io.time.stamps import DAY

_CONTEXT = 600 * SECOND
"""That a day of a long recording has of the days beside it."""


@dataclass(frozen=True)
class Job:
    paths: list[Path]
    """The files that it writes."""
    own: Sequence[Series]
    guests: Sequence[Series] = ()
    """Merged recordings of other rates."""
    together: bool = False
    """Whether the files are merged one by one, and share their side files."""
    elapsed: float = 0
    """Seconds from the recording's start to the job's."""

    @property
    def parts(self) -> list[Part]:
        return sorted((part for series in (*self.own, *self.guests) for part in series), key=lambda part: part.start)

    def open(self, options: dict[str, Any]) -> Export:
        if self.together or len(self.parts) == 1:
            return open_export(self.paths, **self.parts[0].options(options))
        own, guests = ([open_series(each, False, **options) for each in group] for group in (self.own, self.guests))
        return own[0] if len(own) + len(guests) == 1 else Fleet.of(own, guests)  # type: ignore[arg-type]


def side_by_side(found: Sequence[Series], walked: bool) -> bool:
    """Whether the files are to share one grid. Files that were named, and share no time at all, are refused there."""
    groups, timed = fleets(found), any(series[0].kind for series in found)
    together = len(groups) <= 1 or not timed or (len(groups) == len(found) and not walked)
    return together and not following(found) and len(set(map(rate_of, found))) <= 1


def plan_jobs(found: Sequence[Series], merge: bool, longest: float = 0) -> Iterator[Job]:
    """`longest` is the seconds that a gap may last, and be filled."""
    context = min(max(_CONTEXT, 3 * longest * SECOND), DAY)
    for fleet in fleets(found) if merge else ([series] for series in found):
        start = min(series[0].start for series in fleet)
        for paths, lap in _days(fleet, start, int(context)):
            for rate in dict.fromkeys(map(rate_of, lap)):
                own, guests = ([each for each in lap if (rate_of(each) == rate) == same] for same in (True, False))
                if mine := [part.path for series in own for part in series if part.path in paths]:
                    first = min(each[0].grid.nanoseconds(-each[0].first) for each in own)
                    yield Job(mine, own, guests, elapsed=int(first - start) / SECOND * own[0][0].grid.dated)


def _days(fleet: list[Series], start: int, context: int) -> Iterator[tuple[set[Path], list[Series]]]:
    """After its first full day, a recording is repaired from midnight to midnight. So a night's new files cost the
    same in an archive of any age. Each day comes as its files, and as the recordings cut to it and its context.
    """
    parts = sorted((part for series in fleet for part in series), key=lambda part: part.start)
    for _, group in groupby(parts, lambda part: max(part.start // DAY, -(-start // DAY))):
        day = list(group)
        low, high = day[0].start - context, max(part.end for part in day) + context
        near = [[part for part in series if low < part.end and part.start < high] for series in fleet]
        yield {part.path for part in day}, [_from_zero(series) for series in near if series]


def _from_zero(parts: list[Part]) -> Series:
    zero = min(part.span.start for part in parts)
    return tuple(
        replace(part, first=part.first - zero, span=range(part.span.start - zero, part.span.stop - zero))
        for part in parts
    )
