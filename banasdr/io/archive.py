"""Which files of an archive continue one another. Their headers, stamps and readings decide, and not their names.

series, failures = find_series(list(find_inputs(["archive"])))
for parts in series:
    export = open_series(parts)  # from recording.py: one grid, with `channels` and `blocks()`
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from banasdr.defaults import MAX_GAP
from banasdr.errors import InputError
from banasdr.io.file import ExportFile, Meaning, blame, open_file
from banasdr.io.header import Dialect, Header
from banasdr.io.options import ReadOptions
from banasdr.io.paths import files_of
from banasdr.io.source import Source, open_source
from banasdr.io.time.grid import SECOND, Grid

_MISSING_FILES = 5
"""A hole as long as this many of the files beside it ends a recording."""
_TRACED, _OPENING = 8, 8
"""Files that overlap are compared in this many channels: if they start together, in this many frames."""
_HEADERS_KEPT = 256
_UNREAD = Grid(1, 0)


@dataclass(frozen=True)
class Part:
    """A file in a recording. It holds no readings, so that any number of them fit in memory."""

    path: Path
    stamp: str
    """Changes when the file does."""
    kind: str = ""
    """The same for files of the same columns and rate. Empty for one that nothing can continue."""
    grid: Grid = _UNREAD
    opening: tuple[float, ...] = ()
    first: int = 0
    """The recording's frame in which the file's first row lies."""
    span: range = range(0)
    """The recording's frames that go back under this name: the file's own, and its share of a gap at a seam."""

    @cached_property
    def start(self) -> int:
        return int(self.grid.nanoseconds(0))

    @cached_property
    def end(self) -> int:
        return int(self.grid.nanoseconds(self.grid.frames))

    def frames_to(self, later: "Part") -> int:
        return round((later.start - self.start) * self.grid.rate / SECOND)


Series = tuple[Part, ...]
"""The files of one recording, in the order of time."""


def digest(*facts: object) -> str:
    return hashlib.blake2b(repr(facts).encode(errors="backslashreplace"), digest_size=12).hexdigest()


def stamp_of(path: Path) -> str:
    stats = [file.stat() for file in files_of(path) if file.exists()]
    return digest([(stat.st_size, stat.st_mtime_ns) for stat in stats])


def with_rate(source: Source, rate: float | None) -> Source:
    """A few rows do not show their rate, and take that of the files like them."""
    return source if source.rate or source.rest or source.head.num_rows > _OPENING else replace(source, rate=rate)


def find_series(
    paths: Sequence[Path], seen: dict[Path, Part] | None = None, max_gap: float = MAX_GAP, **options: Any
) -> tuple[list[Series], dict[Path, Exception]]:
    """The recordings, in the order of their first files among `paths`; and the files that cannot be read.

    A file that is in `seen` and unchanged is not opened, and the others are added there.
    """
    if len(paths) == 1:
        return [(Part(paths[0], stamp_of(paths[0])),)], {}
    survey, seen = _Survey(ReadOptions(**options)), {} if seen is None else seen
    kinds, failures = defaultdict[object, list[Part]](list), dict[Path, Exception]()
    for path in paths:
        try:
            if path not in seen or seen[path].stamp != stamp_of(path):
                seen[path] = survey.part(path)
            kinds[seen[path].kind or path].append(seen[path])
        except Exception as error:  # no file stops an archive
            failures[path] = error.with_traceback(None)
    chains = [
        chain
        for parts in kinds.values()
        for device in _devices(sorted(parts, key=lambda part: part.start), survey)
        for chain in _chains(device)
    ]
    order = {path: place for place, path in enumerate(paths)}
    chains.sort(key=lambda chain: min(order[part.path] for part in chain))
    return [_share_seams(chain, max_gap) for chain in chains], failures


class _Survey:
    """Opens each file for its stamps. What the columns mean is judged once for each header."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self.trace = options, lru_cache(64)(lambda path: _trace(self._open(path)))
        self._headers: dict[str | None, tuple[Header, Dialect]] = {}
        self._meanings: dict[str, tuple[Meaning, float | None]] = {}

    def part(self, path: Path) -> Part:
        stamp, file = stamp_of(path), self._open(path)
        header, grid = file.source.header, file.grid
        columns = sorted(zip_longest(header.names, header.units, header.types, header.stations, fillvalue=""))
        # A column with no type cannot take a fill.
        untyped = [k for k, kind in enumerate(file.source.head.schema.types) if pa.types.is_null(kind)]
        kind = digest(columns, untyped, f"{grid.rate:.4g}", grid.dated, file.zone) if file.clock else ""
        return Part(path, stamp, kind, grid, tuple(_trace(file, _OPENING).tolist()))

    def agree(self, one: Part, later: Part) -> bool:
        """Whether most frames that both files have hold the same readings."""
        shift = one.frames_to(later)
        traces = (self.trace(one.path)[shift:], self.trace(later.path)) if shift else (one.opening, later.opening)
        ours, theirs = (np.array(trace[: min(map(len, traces))]) for trace in traces)
        both = (ours != 0) & (theirs != 0)
        return bool(both.any() and np.isclose(ours, theirs, 1e-12, 0)[both].mean() >= 0.5)

    def _open(self, path: Path) -> ExportFile:
        with blame(path):
            source = open_source(path, self._options, reversed(self._headers.values()))
            key = digest(source.header.names, source.format)
            like, rate = self._meanings.get(key, (None, None))
            try:
                file = open_file(with_rate(source, rate), self._options, like=like)
            except InputError:  # the same header may top another kind of table
                if like is None:
                    raise
                file = open_file(source, self._options)
        if not (like or file.long_table) and len(self._meanings) < _HEADERS_KEPT:
            layout = replace(file.layout, sample=file.layout.sample[:, :0].copy(), later={})
            self._meanings[key] = Meaning(layout, file.markers, [], False), file.rate
            self._headers[source.dialect.preamble] = source.header, source.dialect
        return file


def _trace(file: ExportFile, frames: int | None = None) -> np.ndarray:
    """For each frame, the sum of a few channels: zero where one is missing."""
    measured = sorted(file.layout.measured, key=lambda k: file.layout.names[k])
    columns, trace, start = measured[:: -(-len(measured) // _TRACED)], np.zeros(frames or file.grid.frames), 0
    for table in [file.source.head] if frames else file.source.chunks():
        frame, start = file.frame[start : start + table.num_rows], start + table.num_rows
        if (rows := np.flatnonzero((frame >= 0) & (frame < len(trace)))).size:
            sums = np.sum([file.parse(table[: rows[-1] + 1], k)[0][rows] for k in columns], axis=0)
            trace[frame[rows]] = np.nan_to_num(sums, posinf=0, neginf=0)
    return trace


def _devices(parts: list[Part], survey: _Survey) -> Iterator[list[Part]]:
    """Files that overlap in time with different readings are different devices' or events'. Then the word in their
    paths that tells them apart sorts the others too. Those that no word tells apart stand alone.
    """

    def rivals(group: list[Part]) -> Iterator[tuple[Part, Part]]:
        running: list[Part] = []
        for part in group:
            running = [other for other in running if other.frames_to(part) < other.grid.frames]
            yield from ((other, part) for other in running[-1:] if not survey.agree(other, part))
            running.append(part)

    if not (pairs := list(rivals(parts))):
        yield parts
        return
    words = {part.path: dict(enumerate(re.findall(r"\d+|[^\W\d_]+", str(part.path)))) for part in parts}
    places = {k for one, other in pairs for k, _ in words[one.path].items() ^ words[other.path].items()}
    values = {k: len({each.get(k) for each in words.values()}) for k in sorted(places)}
    if values and 2 * values[place := min(values, key=values.__getitem__)] <= len(parts) + 1:
        groups = defaultdict(list)
        for part in parts:
            groups[words[part.path].get(place)].append(part)
        for group in groups.values():
            yield from _devices(group, survey)
        return
    alone = {part.path for pair in pairs for part in pair}
    yield from ([part] for part in parts if part.path in alone)
    yield from _devices([part for part in parts if part.path not in alone], survey)


def _chains(parts: list[Part]) -> Iterator[list[Part]]:
    """Place each file after the last, so that a clock that drifts loses no frame."""
    chain: list[Part] = []
    for part in parts:
        first = chain[-1].first + chain[-1].frames_to(part) if chain else 0
        stop = max((each.span.stop for each in chain[-_MISSING_FILES:]), default=0)
        usual = max(each.grid.frames for each in (*chain[-_MISSING_FILES:], part))
        # Seconds with no date may count from anything, so they are trusted less.
        if chain and first - stop > usual * (_MISSING_FILES if part.grid.dated else 1.5):
            yield chain
            chain, first = [], 0
        chain.append(replace(part, first=first, span=range(first, first + part.grid.frames)))
    if chain:
        yield chain


def _share_seams(parts: list[Part], max_gap: float) -> Series:
    """Frames that are absent at a seam go to the file that should have had them. Those of a missing file go to none,
    unless they are few enough to be filled.
    """
    last = 0
    for k, part in enumerate(parts[1:], 1):
        before, grid = parts[last], part.grid
        full = max(each.grid.frames for each in parts[max(k - 3, 0) : k + 2])
        if (hole := part.first - before.span.stop) > 0 and (hole < full or hole <= max_gap * grid.rate):
            # The seam lay on a round time, or where it leaves the files as long as the others.
            frames = np.arange(before.span.stop, part.first + 1)
            ticks = grid.nanoseconds(frames - part.first) + int(SECOND / grid.rate / 2)
            hour, minute, ten, second = (ticks % (step * SECOND) < SECOND / grid.rate for step in (3600, 60, 10, 1))
            left, right = frames == before.span.start + full, frames == part.span.stop - full
            cut = int(frames[np.lexsort((right, left, second, ten, left & right, minute, hour))[-1]])
            parts[last] = replace(before, span=range(before.span.start, cut))
            parts[k] = replace(part, span=range(cut, part.span.stop))
        last = k if part.span.stop >= before.span.stop else last
    return tuple(parts)
