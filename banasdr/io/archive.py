"""Which files of an archive continue one another. Their headers, stamps and readings decide, and not their names.

series, failures = find_series(list(find_inputs(["archive"])))
for parts in series:
    export = open_series(parts)  # from recording.py: one grid, with `channels` and `blocks()`
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from banasdr.defaults import MAX_GAP
from banasdr.errors import InputError
from banasdr.io.file import ExportFile, Meaning, blame, open_file
from banasdr.io.header import Dialect, Header
from banasdr.io.options import ReadOptions
from banasdr.io.paths import files_of
from banasdr.io.source import Source, open_source
from banasdr.io.time.grid import SECOND, Grid
from banasdr.io.time.stamps import Words
from banasdr.io.time.zones import HOUR, offsets_at
from banasdr.naming import listing

_MISSING_FILES = 5
"""A hole as long as this many of the files beside it ends a recording."""
_TRACED, _OPENING = 8, 8
"""Files that overlap are compared in this many channels: if they start together, first in this many frames."""
_SAME = 3e-7
"""Readings are the same if single precision could make them so."""
_MOVES, _NEARLY_ALL = 10, 0.99
"""Copies change together at least this often, and agree in this share of the cells in which either changes."""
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
    opening: Sequence[float] = ()
    zone: str = ""
    order: str = ""
    """ "%d" or "%m", if its own dates show which comes first."""
    swap: int = 0
    """If they do not, the nanoseconds by which reading the day first would move it."""
    reading: tuple[str, ...] = ()
    """The read options that the other files show to hold for this one."""
    hole: str = ""
    """A line on the time before it that its device has no file for."""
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

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        return given | dict.fromkeys(self.reading, True)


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
    for attempt in (paths, failures):  # a file of one row may need the rate of a later one
        for path in list(attempt):
            try:
                if path not in seen or seen[path].stamp != stamp_of(path):
                    seen[path] = survey.part(path)
                kinds[seen[path].kind or path].append(seen[path])
                failures.pop(path, None)
            except Exception as error:  # no file stops an archive
                failures[path] = error.with_traceback(None)
    usual = _order([part for parts in kinds.values() for part in parts], "")
    devices = [device for parts in kinds.values() for device in _devices(_dated(parts, _order(parts, usual)), survey)]
    beside = defaultdict(list)
    for device in devices:
        for part in device:
            beside[part.path.parent, part.kind.partition("@")[0]].append((part, len(device) == 1))
    found = [
        series
        for device in devices
        for series in _name_holes([_share_seams(chain, max_gap) for chain in _chains(device, survey)], beside)
    ]
    order = {path: place for place, path in enumerate(paths)}
    return sorted(found, key=lambda series: min(order[part.path] for part in series)), failures


def rate_of(series: Series) -> str:
    return f"{series[0].grid.rate:.4g}"


def following(found: Sequence[Series]) -> bool:
    """Whether any file goes on from another."""
    return any(2 * series[-1].first >= series[0].grid.frames for series in found if len(series) > 1)


def fleets(found: Sequence[Series]) -> list[list[Series]]:
    """The recordings that overlap in time."""
    groups: list[list[Series]] = []
    end, clock = 0, None
    for series in sorted(found, key=lambda series: (not series[0].kind, series[0].grid.dated, series[0].start)):
        if not series[0].kind or series[0].grid.dated != clock or series[0].start >= end:
            groups.append([])
            end, clock = series[0].start, series[0].grid.dated
        groups[-1].append(series)
        end = max(end, *(part.end for part in series))
    return groups


class _Survey:
    """Opens each file for its stamps. What the columns mean is judged once for each header."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self._trace = options, lru_cache(8)(self._read)
        self._headers: dict[str | None, tuple[Header, Dialect]] = {}
        self._meanings: dict[str, tuple[Meaning, float | None]] = {}

    def part(self, path: Path, reading: tuple[str, ...] = ()) -> Part:
        stamp, file = stamp_of(path), self._open(path, reading)
        header, grid = file.source.header, file.grid
        columns = sorted(zip_longest(header.names, header.units, header.types, header.stations, fillvalue=""))
        # A column with no type cannot take a fill.
        untyped = [k for k, kind in enumerate(file.source.head.schema.types) if pa.types.is_null(kind)]
        kind = f"{digest(columns, untyped, grid.dated, file.zone)}@{grid.rate:.4g}" if file.clock else ""
        opening = np.nan_to_num(abs(_trace(file, _OPENING)).sum(axis=1, dtype=float)).tolist()
        return Part(path, stamp, kind, grid, opening, file.clock.zone if file.clock else "", *_dates(file), reading)

    def agree(self, one: Part, later: Part) -> bool:
        """Whether files that overlap are one device's, so that a reading may go from either to the other."""
        if not (shift := one.frames_to(later)):  # most that differ need not be opened
            ours, theirs = np.array(one.opening), np.array(later.opening)
            both = (ours != 0) & (theirs != 0)
            if 2 * np.isclose(ours, theirs, _SAME, 0)[both].sum() < both.sum():
                return False
        traces = self._trace(one.path, one.reading)[shift:], self._trace(later.path, later.reading)
        if not (length := min(map(len, traces))):
            return False
        ours, theirs = pair = np.array([trace[:length] for trace in traces])
        both, same = ~np.isnan(ours + theirs), np.asarray(np.isclose(ours, theirs, _SAME, 0))
        moves = both[1:] & (abs(np.diff(pair, axis=1)) > 0).any(axis=0)
        if moves.sum() >= _MOVES:
            return bool(min(same[1:][moves].mean(), same[both].mean()) >= _NEARLY_ALL)
        # That is too little to show a copy. But a seam needs no more proof than files that abut, nor do files that
        # have nothing to lend.
        seam = length <= max(min(one.grid.frames, later.grid.frames) // 10, 1)
        near = one.path.parent == later.path.parent or both.sum(axis=1).max(initial=0) > 1
        return bool(same[both].all() and ((seam and near) or (both == ~np.isnan(pair)).all()))

    def continues(self, one: Part, later: Part) -> bool:
        """Folders that are not named by numbers may be different devices'. Then the readings must be alike."""
        if not any(map(str.isalpha, "".join(set(one.path.parent.parts) ^ set(later.path.parent.parts)))):
            return True
        traces = [self._trace(part.path, part.reading) for part in (one, later)]
        if not all(map(len, traces)):
            return True
        low, high = (np.array([bound.reduce(trace) for trace in traces]) for bound in (np.fmin, np.fmax))
        room = (high - low).sum(axis=0)
        return not ((room > 0) & (low.max(axis=0) - high.min(axis=0) > 2 * room)).any()

    def _read(self, path: Path, reading: tuple[str, ...]) -> np.ndarray:
        with suppress(InputError, OSError):  # it fails when its turn comes
            return _trace(self._open(path, reading))
        return np.zeros(0)

    def _open(self, path: Path, reading: tuple[str, ...]) -> ExportFile:
        flags: dict[str, Any] = dict.fromkeys(reading, True)
        options = replace(self._options, **flags)
        with blame(path):
            source = open_source(path, options, reversed(self._headers.values()))
            key = digest(source.header.names, source.format)
            like, rate = self._meanings.get(key, (None, None))
            try:
                file = open_file(with_rate(source, rate), options, like=like)
            except InputError:  # the same header may top another kind of table
                if like is None:
                    raise
                file = open_file(source, options)
        if not (like or file.long_table) and len(self._meanings) < _HEADERS_KEPT:
            layout = replace(file.layout, sample=file.layout.sample[:, :0].copy(), later={})
            self._meanings[key] = Meaning(layout, file.markers, [], False), file.rate
            self._headers[source.dialect.preamble] = source.header, source.dialect
        return file


def _trace(file: ExportFile, frames: int | None = None) -> np.ndarray:
    """The readings of a few channels, (frame, channel). Zeros are taken for gaps, as any two devices may share them."""
    measured = sorted(enumerate(file.layout.measured), key=lambda column: file.layout.names[column[1]])
    columns, start = measured[:: -(-len(measured) // _TRACED)], 0
    trace = np.full((frames or file.grid.frames, len(columns)), np.nan, np.float32)
    for table in [file.source.head] if frames else file.source.chunks():
        frame, start = file.frame[start : start + table.num_rows], start + table.num_rows
        rows = np.flatnonzero((frame >= 0) & (frame < len(trace)))
        for place, (j, k) in enumerate(columns) if rows.size else ():
            values = file.parse(table[: rows[-1] + 1], k)[0][rows]
            marked = np.any([(low <= values) & (values <= high) for low, high in [(0, 0), *file.markers[j]]], axis=0)
            trace[frame[rows], place] = np.where(marked | (abs(values) > 1e30), np.nan, values)
    return trace


def _dates(file: ExportFile) -> tuple[str, int]:
    """A part's `order` and `swap`."""
    for words in file.clock.spellings if file.clock else ():
        if file.clock and isinstance(words, Words) and re.match(r"%[dm][^.]%[dm]", words.pattern):
            instant = int(file.grid.nanoseconds(0.5) + file.clock.offsets[0])
            start = pd.Timestamp(instant, tz="UTC").tz_convert(file.clock.zone or "UTC")
            if not words.note:
                return words.pattern[:2] * (start.day != start.month), 0
            if words.pattern.startswith("%m") and start.day <= 12:
                return "", start.replace(month=start.day, day=start.month).value - instant
    return "", 0


def _order(parts: list[Part], usual: str) -> str:
    """As in one file, a date that reads only one way decides for the others, or else the shorter span does."""
    if orders := {part.order for part in parts} - {""} or {usual} - {""}:
        return max(orders)
    kinds = {part.kind for part in parts if part.swap}
    starts = np.array([(part.start, part.start + part.swap) for part in parts if part.kind in kinds] or [(0, 0)])
    return "%d" if np.ptp(starts[:, 1]) < np.ptp(starts[:, 0]) else "%m"


def _dated(parts: list[Part], order: str) -> list[Part]:
    return [
        replace(part, grid=replace(part.grid, origin=part.grid.origin + part.swap), reading=("day_first",))
        if part.swap and order == "%d"
        else part
        for part in parts
    ]


def _words(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", text)


def _rivals(parts: list[Part], survey: _Survey) -> Iterator[tuple[Part, Part]]:
    last = None
    for part in sorted(parts, key=lambda part: part.start):
        if last and last.frames_to(part) < last.grid.frames and not survey.agree(last, part):
            yield last, part
        last = last if last and last.end > part.end else part


def _unfolded(parts: list[Part], twofold: list[Part], survey: _Survey) -> list[Part]:
    """In autumn's repeated hour, as among one file's rows, the clock went back where the stamps do. Only the names
    can give the files an order.
    """
    last, second = None, {}
    for part in sorted(twofold, key=lambda part: [word.zfill(20) for word in _words(str(part.path.with_suffix("")))]):
        if last and (last.start >= part.end or any(_rivals([last, part], survey))):
            with suppress(InputError, OSError):
                second[part.path] = survey.part(part.path, (*part.reading, "fold"))
        elif not last or part.end > last.end:
            last = part
    return sorted((second.get(part.path, part) for part in parts), key=lambda part: part.start)


def _devices(parts: list[Part], survey: _Survey) -> Iterator[list[Part]]:
    """Files that overlap in time with different readings are different devices' or events'. Then the word in their
    paths that tells them apart sorts the others too. Those that no word tells apart stand alone.
    """
    parts, twofold = sorted(parts, key=lambda part: part.start), []
    if local := [part for part in parts if part.zone not in ("", "UTC")]:
        starts = np.array([part.grid.nanoseconds(0.5) for part in local])
        now, then = (offsets_at(starts + step, local[0].zone) for step in (0, HOUR))
        twofold = [local[k] for k in np.flatnonzero(then < now)]
    if twofold and not any(_rivals(unfolded := _unfolded(parts, twofold, survey), survey)):
        ours, theirs = (len(list(_chains(each, survey))) for each in (unfolded, parts))
        parts = unfolded if ours <= theirs else parts
    if not (pairs := list(_rivals(parts, survey))):
        yield parts
        return
    pairs = [pair for pair in pairs if not all(part in twofold for part in pair)] or pairs
    words = {part.path: dict(enumerate(_words(str(part.path)))) for part in parts}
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


def _chains(parts: list[Part], survey: _Survey) -> Iterator[list[Part]]:
    """Place each file after the last, so that a clock that drifts loses no frame."""
    chain: list[Part] = []
    for part in parts:
        first = chain[-1].first + chain[-1].frames_to(part) if chain else 0
        stop = max((each.span.stop for each in chain[-_MISSING_FILES:]), default=0)
        usual = max(each.grid.frames for each in (*chain[-_MISSING_FILES:], part))
        # Seconds with no date may count from anything, so they are trusted less.
        far = first - stop > usual * (_MISSING_FILES if part.grid.dated else 1.5)
        if chain and (far or (first >= stop and not survey.continues(chain[-1], part))):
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


def _name_holes(found: list[Series], beside: dict[tuple[Path, str], list[tuple[Part, bool]]]) -> Iterator[Series]:
    """Those within and between the recordings of one device. `beside` has each folder's files of the same columns,
    and whether each stands alone.
    """
    last = None
    for series in found:
        named: list[Part] = []
        for part in series:
            frames = last.frames_to(part) - last.grid.frames if last and part.grid.dated else 0
            if last and (frames := part.span.start - last.span.stop if named else frames) > 0:
                others = [
                    other.path.name
                    for other, alone in beside[part.path.parent, part.kind.partition("@")[0]]
                    if (alone or other.kind != part.kind) and last.end < (other.start + other.end) // 2 < part.start
                ]
                seconds = np.format_float_positional(round(frames / part.grid.rate, 2), trim="-")
                hole = f"the {seconds} s between {last.path} and {part.path}"
                line = f"Not joined, for another rate or other readings: {listing(others, 3)}, in {hole}."
                part = replace(part, hole=line if others else f"No file holds {hole}.")
            last = last if last and named and last.span.stop > part.span.stop else part
            named.append(part)
        yield tuple(named)
