"""The files of an archive, and the evidence that two of them are one device's."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from banasdr.errors import InputError
from banasdr.io.file import ExportFile, Meaning, blame, open_file
from banasdr.io.header import Dialect, Header
from banasdr.io.names import GUESS, tag_keys
from banasdr.io.options import ReadOptions
from banasdr.io.paths import files_of
from banasdr.io.source import Source, open_source
from banasdr.io.time.grid import SECOND, Grid
from banasdr.io.time.stamps import Words
from banasdr.series.angles import continuous, periods, shortest

_TRACED, _COMPARED = 8, 100_000
"""Files that overlap are compared in as many channels as make this many cells, and in at least eight."""
_OPENING, _SAMPLE = 8, 300
"""Frames at a file's ends: those that tell most other devices from it, and those that show its digits and noise."""
_SAME = 3e-7
"""Readings are the same if single precision could make them so."""
_MOVES, _NEARLY_ALL = 10, 0.99
"""Copies change together at least this often, and agree in this share of the cells in which either changes."""
_LEAP, _HEADERS_KEPT = 3, 256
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
    step: float = 0
    """The unit of the last digit, summed over some channels."""
    noise: Sequence[float] = ()
    """At its start and its end, if its readings would be the same anywhere in a grid. NaN where too few show it."""
    period: int = 0
    """The nanoseconds after which its stamps start again, if they are times of day."""
    stated: str = ""
    """The device that its rows name."""
    reading: tuple[str, ...] = ()
    """The read options that the other files show to hold for this one."""
    identity: str = ""
    """Its path, less the numbers that the other files show to tell the time or to count them."""
    device: Path | None = None
    """The first file of its device."""
    original: Path | None = None
    """A file that has some of the same readings, to other digits. The two are one PMU's, but never one recording."""
    hole: str = ""
    """A line on why it does not follow straight on from the file before it."""
    first: int = 0
    """The recording's frame in which the file's first row lies."""
    span: range = range(0)
    """The recording's frames that go back under this name: the file's own, and its share of a gap at a seam."""

    @cached_property
    def start(self) -> int:
        return self.grid.start

    @cached_property
    def end(self) -> int:
        return int(self.grid.nanoseconds(self.grid.frames))

    @property
    def seconds(self) -> tuple[float, float]:
        return self.start / SECOND, self.end / SECOND

    def frames_to(self, later: "Part") -> int:
        return round((later.start - self.start) * self.grid.rate / SECOND)

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        return given | dict.fromkeys(self.reading, True)


def digest(*facts: object) -> str:
    return hashlib.blake2b(repr(facts).encode(errors="backslashreplace"), digest_size=12).hexdigest()


def stamp_of(path: Path) -> str:
    stats = [file.stat() for file in files_of(path) if file.exists()]
    return digest([(stat.st_size, stat.st_mtime_ns) for stat in stats])


def with_rate(source: Source, rate: float | None) -> Source:
    """A few rows do not show their rate, and take that of the files like them."""
    return source if source.rate or source.rest or source.head.num_rows > _OPENING else replace(source, rate=rate)


class Evidence:
    """Opens files for their stamps and readings. What the columns mean is judged once for each header."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options, self._headers = ReadOptions(**options), dict[str | None, tuple[Header, Dialect]]()
        self._meanings: dict[str, tuple[Meaning, float | None]] = {}
        self._file, self._whole = lru_cache(2)(self._open), lru_cache(2)(self._read_whole)
        self._verdicts: dict[tuple, bool] = {}
        self.rounded: list[tuple[Part, Part]] = []
        """The files that were found to agree, but only to the last digit of one."""

    def part(self, path: Path, reading: tuple[str, ...] = ()) -> Part:
        stamp, file = stamp_of(path), self._open(path, reading)
        header, grid, zone = file.source.header, file.grid, file.clock.zone if file.clock else ""
        columns = sorted(zip_longest(header.names, header.units, header.types, header.stations, fillvalue=""))
        # A column with no type cannot take a fill.
        untyped = [k for k, kind in enumerate(file.source.head.schema.types) if pa.types.is_null(kind)]
        kind = f"{digest(columns, untyped, grid.dated, file.zone)}@{grid.rate:.4g}" if file.clock else ""
        trace = _trace(file, range(_SAMPLE), _TRACED)
        opening = np.nan_to_num(abs(trace[:_OPENING]).sum(axis=1, dtype=float)).tolist()
        step = float(np.nansum(np.fmax.reduce(_steps(trace))))
        period = file.clock.spellings[0].period if file.clock and not grid.dated else 0
        facts = *_dates(file), step, _noise(file), period, file.device.casefold()
        return Part(path, stamp, kind, grid, opening, zone, *facts, reading)

    def agree(self, one: Part, later: Part) -> bool:
        """Whether files that overlap are one device's."""
        if len(set(tag_keys([one.identity, later.identity]))) > 1:
            return False
        if not one.frames_to(later):  # most that differ need not be opened
            ours, theirs = np.array(one.opening), np.array(later.opening)
            both = (ours != 0) & (theirs != 0)
            if 2 * np.isclose(ours, theirs, _SAME, abs(one.step - later.step))[both].sum() < both.sum():
                return False
        if (key := (one.path, one.reading, later.path, later.reading)) not in self._verdicts:
            self._verdicts[key] = False
            with suppress(InputError, OSError):  # it fails when its turn comes
                self._verdicts[key] = self._overlap_agrees(one, later)
        return self._verdicts[key]

    def continues(self, one: Part, later: Part, near: bool = True) -> bool:
        """Whether files that share too few readings to show it are one device's. Either their names surely differ
        only as time goes on, or they are `near` and no channel leaps between them. Frequencies read alike everywhere,
        so they need the name, and the same noise and resolution too.
        """
        named = one.identity.casefold() == later.identity.casefold()
        if one.noise and later.noise:
            # An event changes the noise too, but hardly right at a seam. Digits far below the noise say nothing.
            noise, steps = np.array([one.noise[1], later.noise[0]]), np.array([one.step, later.step])
            return named and not any(each.max() > 2 * each.min() for each in (noise + steps.min(), steps + noise / 100))
        if not near or (named and GUESS not in one.identity):
            return named
        with suppress(InputError, OSError):
            traces, turns = zip(*(self._whole(part.path, part.reading) for part in (one, later)), strict=True)
            hole = one.frames_to(later) - one.grid.frames
            return not any(_leaps(*each, hole) for each in zip(traces[0].T, traces[1].T, turns[0], strict=True))
        return True

    def _overlap_agrees(self, one: Part, later: Part) -> bool:
        shift = one.frames_to(later)
        length = min(one.grid.frames - shift, later.grid.frames)
        pair = np.array(
            [
                _trace(self._file(part.path, part.reading), range(first, first + length), _COMPARED // length)
                for part, first in ((one, shift), (later, 0))
            ]
        )[:, :: length // _COMPARED + 1]
        both, same = ~np.isnan(pair.sum(axis=0)), abs(pair[0] - pair[1]) <= _SAME * abs(pair[1])
        # Files that share little more than a seam are judged as if they abutted. If a cell differs, they need the name.
        seam = shift > 0 and length <= max(min(one.grid.frames, later.grid.frames) // 10, 1)
        if seam and (length == 1 or 2 * same.sum() >= both.sum()) and self.continues(one, later, same[both].all()):
            return True
        # A copy may be rounded. Then only the changes of the coarser one can show it.
        steps = np.array([_steps(trace) for trace in pair])
        moves = both[1:] & ((abs(np.diff(pair, axis=1)) > 0) & (steps == steps.max(axis=0))[:, 1:]).any(axis=0)
        close = abs(pair[0] - pair[1]) <= _SAME * abs(pair[1]) + steps.max(axis=0) / 2
        if moves.sum() < _MOVES or min(close[1:][moves].mean(), close[both].mean()) < _NEARLY_ALL:
            return False
        self.rounded += [(one, later)] * bool((close & ~same).any())
        return True

    def _read_whole(self, path: Path, reading: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        file = self._file(path, reading)
        channels = [file.layout.channels[j] for j, _ in _traced(file, _TRACED)]
        return _trace(file, range(file.grid.frames), _TRACED), periods(channels)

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


def _leaps(before: np.ndarray, after: np.ndarray, period: float, hole: int) -> bool:
    """Whether a channel moves across a seam several times as far as it ever does, in as long a time, on either side."""
    seen = [np.flatnonzero(each == each) for each in (before, after)]
    if min(map(len, seen)) < _OPENING:
        return False
    lag = max(len(before) - seen[0][-1] + hole + seen[1][0], 1)
    sides = [continuous(each[at].astype(float), period) for each, at in zip((before, after), seen, strict=True)]
    step = min(lag, *(len(each) // 2 for each in sides))
    moves = [abs(each[step:] - each[:-step]).max() * lag / step for each in sides]
    return bool(0 < _LEAP * max(moves) < abs(shortest(sides[1][0] - sides[0][-1], period)))


def _traced(file: ExportFile, most: int) -> list[tuple[int, int]]:
    """Some channels and their columns, chosen by name."""
    measured = sorted(enumerate(file.layout.measured), key=lambda column: file.layout.names[column[1]])
    return measured[:: -(-len(measured) // max(most, _TRACED))]


def _trace(file: ExportFile, frames: range, most: int) -> np.ndarray:
    """The readings of some channels, (frame, channel). Zeros are taken for gaps, as any two devices may share them."""
    columns, start = _traced(file, most), 0
    trace = np.full((len(frames), len(columns)), np.nan, np.float32)
    wanted = (file.frame >= frames.start) & (file.frame < frames.stop)
    for table in file.source.chunks():
        rows = np.flatnonzero(wanted[start : start + table.num_rows])
        for place, (j, k) in enumerate(columns) if rows.size else ():
            values = file.parse(table[rows[0] : rows[-1] + 1], k)[0][rows - rows[0]]
            marked = np.any([(low <= values) & (values <= high) for low, high in [(0, 0), *file.markers[j]]], axis=0)
            at = file.frame[start + rows] - frames.start
            trace[at, place] = np.where(marked | (abs(values) > 1e30), np.nan, values)
        if not wanted[(start := start + table.num_rows) :].any():
            break
    return trace


def _steps(trace: np.ndarray) -> np.ndarray:
    """The unit of each reading's last digit. A column has a fixed number of decimals, or of significant digits."""

    def last_place(values: np.ndarray) -> np.ndarray:
        values, powers = values[:: len(values) // 200 + 1], 10.0 ** np.arange(-7, 1)[:, None, None]
        off = abs(values - np.round(values / powers) * powers) > _SAME * abs(values)
        return np.where(off.any(axis=1), 0, powers[:, 0]).max(axis=0)

    with np.errstate(all="ignore"):
        lead = 10 ** np.floor(np.log10(abs(trace), dtype=float))
        return np.maximum(last_place(trace), lead * last_place(trace / lead)).astype(np.float32)


def _noise(file: ExportFile) -> list[float]:
    """A part's `noise`: the usual second difference, in those frames that have one."""
    channels, noise = file.layout.channels, list[float]()
    common = {"f", "rocof"} if len(channels) > 1 else {"f", "rocof", "other"}
    if all(channel.quantity in common and channel.station == channels[0].station for channel in channels):
        for first in (0, max(file.grid.frames - _SAMPLE, 0)):
            trace = _trace(file, range(first, first + _SAMPLE), _TRACED)
            bends = abs(np.diff(trace, 2, axis=0))
            bends = bends[bends > _SAME * abs(trace[1:-1])]
            noise.append(float(np.quantile(bends, 0.75)) if len(bends) > 3 * _MOVES else np.nan)
    return noise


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
