"""Consecutive files as one recording, of which only those in use are open."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from banasdr.errors import InputError
from banasdr.flags import Reason
from banasdr.io import cells
from banasdr.io.archive import Series, find_series, fleets, following, rate_of
from banasdr.io.columns import SAMPLE_ROWS, find_columns
from banasdr.io.export import Block, Export, joint_channels
from banasdr.io.file import ExportFile, Meaning, blame, open_file
from banasdr.io.names import name_devices
from banasdr.io.options import ReadOptions
from banasdr.io.parts import Part, stamp_of, with_rate
from banasdr.io.source import Source, open_source
from banasdr.io.time.grid import SECOND
from banasdr.series.angles import periods, shortest
from banasdr.series.axes import Codes, Values

_ON_FRAME = 0.02
"""An instant within this share of a step from a frame is that frame."""


class _Cursor:
    """Moves forwards along consecutive blocks."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks, self._held = blocks, Block(-1, np.empty(0), np.empty(0, np.uint8))

    def move(self, start: int, stop: int) -> Block:
        """A block with all of these frames that there are, and maybe others."""
        held = self._held
        while (not len(held.values) or held.start + len(held.values) < stop) and (block := next(self._blocks, None)):
            if (spent := max(start - held.start, 0)) < len(held.values):
                joined = (np.vstack([old[spent:], new]) for old, new in zip(held[1:], block[1:], strict=True))
                block = Block(held.start + spent, *joined)
            self._held = held = block
        return held


@dataclass(frozen=True)
class Recording(Export):
    """Reads as the joined file would. `files` has only the first, whose columns' meaning the others share."""

    parts: Series
    meaning: Meaning | None
    options: dict[str, Any]
    strict: bool = False
    """Whether a file that proves unreadable is an error."""
    failures: dict[Path, Exception] = field(default_factory=dict)
    """The files that proved unreadable. From there on, their frames are gaps."""
    held: dict[Path, Export | None] = field(default_factory=dict)
    """A file that is entered here stays open once it is read, for whoever writes it."""

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(part.path for part in self.parts)

    def open(self, part: Part) -> Export:
        """One file, on the frames of its span."""
        first, lead = self.files[0], part.first - part.span.start
        with blame(part.path):
            options = ReadOptions(**part.options(self.options))
            source = open_source(part.path, options, [(first.original[0].header, first.source.dialect)])
            like = self.meaning if source.header.names == first.source.header.names else None
            file = open_file(with_rate(source, part.grid.rate), options, like=like)
            if stamp_of(part.path) != part.stamp or file.grid.frames != part.grid.frames:
                raise InputError("it changed while it was being read")
            file = file if like else _adopt(file, first)
        return Export.of(file.on(replace(file.grid, phase=file.grid.phase - lead, frames=len(part.span)), lead))

    def columns(self, export: Export) -> list[int]:
        """Where the channels of one of its files lie among its own."""
        place = {channel.name: j for j, channel in enumerate(self.channels)}
        return [place[channel.name] for channel in export.channels]

    def blocks(self, frames: int | None = None, start: int = 0) -> Iterator[Block]:
        """Where files overlap, the earlier is read, and others fill its gaps."""
        length, waiting = frames or self.block_frames, [part for part in self.parts[::-1] if part.span.stop > start]
        reading: list[tuple[Part, _Cursor]] = []
        for first in range(start, self.frames, length):
            stop = min(first + length, self.frames)
            values = np.full((stop - first, len(self.channels)), np.nan)
            reasons = np.full(values.shape, Reason.MISSING, np.uint8)
            while waiting and waiting[-1].span.start < stop:
                reading.append((waiting[-1], _Cursor(self._blocks_of(waiting.pop()))))
            for _, cursor in reading:
                held = cursor.move(first, stop)
                low, high = max(held.start, first), min(held.start + len(held.values), stop)
                if low < high:
                    here, there = slice(low - first, high - first), slice(low - held.start, high - held.start)
                    empty = np.isnan(values[here])
                    np.copyto(values[here], held.values[there], where=empty)
                    np.copyto(reasons[here], held.reasons[there], where=empty)
            reading = [(part, cursor) for part, cursor in reading if part.span.stop > stop]
            yield Block(first, values, reasons)

    def _blocks_of(self, part: Part) -> Iterator[Block]:
        try:
            export = self.open(part)
            if part.path in self.held:
                self.held[part.path] = export
            order = slice(None) if export.channels == self.channels else np.argsort(self.columns(export))
            for start, values, reasons in export.blocks():
                yield Block(start + part.span.start, values[:, order], reasons[:, order])
        except (InputError, OSError) as error:
            if self.strict:
                raise
            self.failures[part.path] = error.with_traceback(None)


def open_fleet(
    own: Sequence[Series], guests: Sequence[Series], options: dict[str, Any], strict: bool = False
) -> Export:
    """What `find_series` put together: one `Recording`, or several as a `Fleet`."""
    recordings = [_open_series(parts, options, strict) for parts in (*own, *guests)]
    if len(recordings) == 1:
        return recordings[0]
    ours, theirs = recordings[: len(own)], recordings[len(own) :]
    grid = min((each.grid for each in ours), key=lambda grid: grid.start)
    grid = replace(grid, frames=max(grid.frames_to(each.grid) + each.frames for each in ours))
    files = [each.files[0] for each in recordings]
    notes = [f"{each.paths[0].name}: {note}" for each in ours for note in each.notes]
    notes += [f"{each.paths[0].name} helps, though it is at {each.grid.rate:.6g}/s" for each in theirs]
    paths = [[part.identity or str(part.path.with_suffix("")) for part in parts] for parts in (*own, *guests)]
    names = name_devices(paths)
    return Fleet(tuple(files), grid, joint_channels(files, names), tuple(notes), tuple(recordings), len(own))


def _open_series(parts: Series, options: dict[str, Any], strict: bool) -> Recording:
    settings = ReadOptions(**parts[0].options(options))
    with blame(parts[0].path):
        source = with_rate(open_source(parts[0].path, settings), parts[0].grid.rate)
        file, meaning = open_file(source, settings), None
        if not file.long_table:
            joined = _joined(source, [part.path for part in parts[1:]], settings)
            meaning = Meaning.of(joined, find_columns(joined, settings), settings)
            file = open_file(source, settings, like=meaning)
    grid = parts[0].grid if parts[0].period else file.grid  # it may lie past midnight
    grid = replace(grid, phase=grid.phase - parts[0].first, frames=max(part.span.stop for part in parts))
    return Recording((file,), grid, file.layout.channels, file.notes, parts, meaning, options, strict)


def open_consecutive(paths: Sequence[Path], **options: Any) -> Export | None:
    """The files as one recording, if any continues another and all fit one grid."""
    found, failures = find_series(paths, **options)
    if failures or not following(found) or len(fleets(found)) > 1 or len(set(map(rate_of, found))) > 1:
        return None
    return open_fleet(found, (), options, strict=True)


def _joined(first: Source, paths: Sequence[Path], options: ReadOptions) -> Source:
    """The table that the files would make, so that no column is judged by one file in which it happens to be dead."""

    def chunks(skip: int, columns: Sequence[int] | None) -> Iterator[pa.Table]:
        types = [first.head.schema.types[k] for k in columns or range(first.head.num_columns)]
        for path in [first.path, *paths]:
            with suppress(InputError, OSError, pa.ArrowException):  # it fails when its turn comes
                source = open_source(path, options, [(first.header, first.dialect)])
                same = (source.header.names, source.dialect.decimal) == (first.header.names, first.dialect.decimal)
                for table in source.chunks(columns) if same else ():
                    table = cells.table_of(map(pa.ChunkedArray.cast, table.columns, types))
                    table, skip = table[skip:], max(skip - table.num_rows, 0)
                    yield from [table] if table.num_rows else []

    head = first.head[:0]
    for table in chunks(0, None):
        if (head := pa.concat_tables([head, table])).num_rows > SAMPLE_ROWS:
            break
    return replace(first, head=head, rest=partial(chunks, head.num_rows) if head.num_rows > SAMPLE_ROWS else None)


def _adopt(file: ExportFile, first: ExportFile) -> ExportFile:
    """A long table, or one whose columns are in another order, takes each channel's meaning by its name."""
    known = {pair[0].name: pair for pair in zip(first.layout.channels, first.markers, strict=True)}
    if known.keys() != {channel.name for channel in file.layout.channels}:
        raise InputError(f"its channels are not those of {first.source.path.name}: name them with --channels")
    channels, markers = zip(*(known[channel.name] for channel in file.layout.channels), strict=True)
    return replace(file, layout=replace(file.layout, channels=channels), markers=markers)


@dataclass(frozen=True)
class Fleet(Export):
    """Recordings side by side, on the grid of those that are `own`. The others lend their readings, resampled."""

    recordings: tuple[Recording, ...]
    own: int
    """How many of the recordings, from the first."""

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(path for each in self.recordings[: self.own] for path in each.paths)

    def places(self) -> Iterator[tuple[Recording, int, int]]:
        """Each of its own recordings, with its first frame and its first channel."""
        column = 0
        for each in self.recordings[: self.own]:
            yield each, self.grid.frames_to(each.grid), column
            column += len(each.channels)

    def blocks(self, frames: int | None = None, start: int = 0) -> Iterator[Block]:
        starts = range(start, self.frames, frames or self.block_frames)
        lanes = [self._resampled(each, starts, k < self.own) for k, each in enumerate(self.recordings)]
        for first, *parts in zip(starts, *lanes, strict=True):
            yield Block(first, *map(np.hstack, zip(*parts, strict=True)))

    def _resampled(self, recording: Recording, starts: range, own: bool) -> Iterator[tuple[Values, Codes]]:
        """A frame that falls between two of the recording's lies on the line between them."""
        grid, period = recording.grid, periods(recording.channels)
        step = 1 if own else grid.rate / self.grid.rate
        lead = (self.grid.start - grid.start) * grid.rate / SECOND
        first = int(np.clip(lead + step * starts.start - 1, 0, grid.frames - 1))
        cursor = _Cursor(recording.blocks(max(int(starts.step * step), 1), first))
        for start in starts:
            at = (round(lead) if own else lead) + step * np.arange(start, min(start + starts.step, self.frames))
            low, high = np.floor(at + _ON_FRAME).astype(int), np.ceil(at - _ON_FRAME).astype(int)
            held = cursor.move(low[0], high[-1] + 1)
            values, reasons = (array.take(low - held.start, 0, mode="clip") for array in held[1:])
            if not own:
                rise = shortest(held.values.take(high - held.start, 0, mode="clip") - values, period)
                values += rise * (at - low)[:, None]
            values[(low < 0) | (high >= grid.frames)] = np.nan
            yield values, np.where(np.isnan(values) & (reasons == 0), np.uint8(Reason.MISSING), reasons)
