"""One file, with its rows placed on a time grid."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from banasdr.defaults import DEFAULT_RATE
from banasdr.errors import InputError
from banasdr.flags import Reason
from banasdr.io import cells
from banasdr.io.columns import SAMPLE_ROWS, Columns, find_columns, stated_device
from banasdr.io.header import COMMENT
from banasdr.io.long_table import LongTable, pivot
from banasdr.io.options import ReadOptions
from banasdr.io.readings import BEYOND, Markers, markers, refine, take_out
from banasdr.io.rows import Apart, RowReader, holds_cells
from banasdr.io.source import Source
from banasdr.io.time.clock import Clock, Lag, find_counter, holds_stamps, read_clock
from banasdr.io.time.grid import ABSENT, NO_TIME, SECOND, Grid, Snapped, check_size, count_rows, count_unstamped, snap
from banasdr.naming import listing

_MOST_ODD = 200

Clocks = tuple[tuple[Clock, Lag], ...]


@dataclass(frozen=True)
class ExportFile:
    source: Source
    layout: Columns
    grid: Grid
    frame: NDArray[np.int64]
    """The frame of each row, or -1."""
    apart: Apart
    """The rows that have no frame, and pass through."""
    clock: Clock | None
    stamps: Clocks
    """What spells the time of a restored row: the clock, and any further column that tells the time."""
    constants: dict[int, pa.Scalar]
    """The value of each column that passes through and is the same in every row."""
    markers: tuple[Markers, ...]
    long_table: LongTable | None
    """How to undo the pivot, if the file is a long table."""
    options: ReadOptions
    notes: tuple[str, ...]
    """What was inferred."""
    row_counts: tuple[str, ...]
    """The rows that were passed through, merged, sorted or absent."""
    radians_guessed: bool
    device: str = ""
    """As its rows name it."""
    writers: list[RowReader] = field(default_factory=list)
    """The rows of each open writer. Whoever reads a block offers it to them, which saves parsing it twice."""

    @property
    def rate(self) -> float | None:
        """Frames per second, or None if neither the file nor the user gave it."""
        return self.grid.rate if self.clock or self.options.rate else None

    @property
    def zone(self) -> str:
        """That of the grid's times: UTC where the stamps' own is known, and otherwise empty."""
        return "UTC" if self.clock and self.clock.zone else ""

    @property
    def original(self) -> tuple[Source, Columns]:
        """The table as the file has it: for a long table, its long form."""
        return (self.long_table.source, self.long_table.layout) if self.long_table else (self.source, self.layout)

    @cached_property
    def apart_of_original(self) -> Apart:
        long_table = self.long_table
        return Apart.gather(long_table.source, long_table.frames(self.frame)) if long_table else self.apart

    def on(self, grid: Grid, first: int) -> "ExportFile":
        """On a larger grid, in which its own starts at the frame `first`."""
        return replace(self, grid=grid, frame=np.where(self.frame < 0, -1, self.frame + first))

    def parse(self, table: pa.Table, column: int) -> tuple[NDArray[np.float64], NDArray[np.bool_] | None]:
        return cells.parse(table.column(column), self.source.dialect.decimal, self.layout.cell_units.get(column, ""))

    def decode(self, table: pa.Table) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
        """The readings in some rows, and the reason against each, both (channel, row)."""
        layout = self.layout
        values = np.empty((len(layout.measured), table.num_rows))
        reasons = np.zeros(values.shape, np.uint8)
        for j, k in enumerate(layout.measured):
            values[j], marked = self.parse(table, k)
            if marked is not None:
                cells.check_words(table.column(k), marked, layout.names[k], self.options.missing)
                reasons[j, marked] = Reason.MISSING_MARKER
        words = [(stat, stat.decode(table.column(stat.column))) for stat in layout.status]
        take_out(values, reasons, layout.channels, self.markers, words, self.options)
        return values, reasons


@contextmanager
def blame(path: Path) -> Iterator[None]:
    """Start each complaint with the name of its file."""
    try:
        yield
    except InputError as error:
        named = InputError(f"{path}: {error}")
        named.filename = str(path)
        raise named from error.__cause__


class Meaning(NamedTuple):
    """What a table's columns are, by their names and their readings. The files of one recording share it."""

    layout: Columns
    markers: tuple[Markers, ...]
    remarks: list[str]
    radians_guessed: bool

    @classmethod
    def of(cls, source: Source, layout: Columns, options: ReadOptions) -> "Meaning":
        channels, remarks, radians_guessed = refine(source, layout, options)
        ranges = tuple([*markers(*pair, options), *BEYOND] for pair in zip(channels, layout.sample, strict=True))
        return cls(replace(layout, channels=channels), ranges, remarks, radians_guessed)


def open_file(source: Source, options: ReadOptions, opening: bool = False, like: Meaning | None = None) -> ExportFile:
    """The first pass: it reads the time columns and those that pass through, but not the measurements.

    `opening` says that the file holds a stream's first rows, and `like` that it is a wide table of known columns.
    """
    layout, long_table = like.layout if like else find_columns(source, options), None
    (times, steady), device = _survey(source, layout), stated_device(source, layout)
    if layout.time and not like and (wide := pivot(source, layout, times, _constants(steady, None), options)):
        source, layout, long_table = wide
        times, steady = _survey(source, layout)
    layout, ranges, remarks, guessed = like or Meaning.of(source, layout, options)
    device = "" if long_table and any(each.station for each in layout.channels) else device  # it may be their tag
    if device:
        channels = tuple(replace(each, station=each.station or device) for each in layout.channels)
        layout = replace(layout, channels=channels)
    clock, stamps = None, None
    if layout.time:
        stamps, clock = read_clock(source, layout.time, times, options)
        del times
        snapped = _snap(stamps, clock.dated, source, layout, options.rate or source.rate, opening)
        clocks = ((clock, Lag.of(stamps, snapped)), *_echoes(source, layout, steady, snapped, options))
        notes = [*clock.notes, f"the rate is {snapped.grid.rate:.6g}/s" + ("" if options.rate else " (--rate)")]
    else:
        snapped, clocks = _untimed(source, layout, times.num_rows, options)
        notes = ["no time column: rows are read as frames" + ("" if options.rate else ", at an unknown rate (--rate)")]
    grid, frame = snapped.grid, snapped.frame
    apart, constants = Apart.gather(source, frame), _constants(steady, frame)
    counts = (*_count_unstamped(source, layout, apart, stamps, len(frame)), *snapped.row_counts)
    told = (*source.notes, *notes, *snapped.notes, *remarks, *_column_notes(layout, source.roles if long_table else ()))
    if source.rest:
        pa.default_memory_pool().release_unused()
    inferred = told, counts, guessed, device
    return ExportFile(
        source, layout, grid, frame, apart, clock, clocks, constants, ranges, long_table, options, *inferred
    )


def _column_notes(layout: Columns, silent: Container[int]) -> Iterator[str]:
    if words := [layout.names[stat.column] for stat in layout.status]:
        yield f"STAT words (--status): {listing(words)}"
    if passed := [layout.names[k] for k in layout.others if layout.names[k] not in words and k not in silent]:
        yield f"not measurements, so passed through (--channels): {listing(passed)}"


Steady = dict[int, tuple[pa.Scalar, NDArray]]
"""The columns that hold one value in nearly every row: that value, and the rows that have another or none."""


def _survey(source: Source, layout: Columns) -> tuple[pa.Table, Steady]:
    """The time columns (or else the first channel), whole; and the columns that may never vary."""
    time, times, start, steady = list(layout.time) or [layout.measured[0]], [], 0, Steady()
    for k in layout.others:
        if not pa.types.is_nested(source.head.column(k).type) and len(first := source.head.column(k)[:99].drop_null()):
            steady[k] = first[len(first) // 2], np.zeros(0, np.int64)
    asked = list(steady)
    for table in source.chunks([*time, *asked]):
        times.append(table.select(range(len(time))))
        stamped = cells.truth(table.column(0).is_valid())
        for k, column in zip(asked, table.columns[len(time) :], strict=True):
            if k in steady:
                value, odd = steady.pop(k)
                odd = np.r_[odd, start + np.flatnonzero(cells.differ(column, pa.repeat(value, len(column))) & stamped)]
                steady |= {k: (value, odd)} if odd.size <= _MOST_ODD else {}
        start += table.num_rows
    return pa.concat_tables(times), steady


def _constants(steady: Steady, frame: NDArray | None) -> dict[int, pa.Scalar]:
    """A row of totals does not make a column vary, but a single comment does."""
    varying = {k for k, (_, odd) in steady.items() if odd.size and (frame is None or (frame[odd] >= 0).any())}
    return {k: value for k, (value, _) in steady.items() if k not in varying}


def _count_unstamped(source: Source, layout: Columns, apart: Apart, stamps: NDArray | None, rows: int) -> list[str]:
    table = apart.table if stamps is None else apart.table.filter(pa.array(stamps[apart.rows] == NO_TIME))
    held = [~np.isnan(cells.parse(table[k], source.dialect.decimal)[0]) for k in layout.measured if table.num_rows]
    return count_unstamped(int(np.any(held, axis=0).sum()), rows)


def _echoes(
    source: Source, layout: Columns, steady: Steady, snapped: Snapped, options: ReadOptions
) -> Iterator[tuple[Clock, Lag]]:
    """Some files tell the time twice, as a number and in words, or in UTC and in local time."""
    for k in [k for k in layout.others[:20] if not (k in steady and not steady[k][1].size) and holds_stamps(source, k)]:
        try:
            stamps, clock = read_clock(source, [k], pa.concat_tables(source.chunks([k])), options)
        except InputError:
            continue
        placed = stamps[snapped.frame >= 0]
        if (placed != NO_TIME).all() and abs(np.ptp(placed) / SECOND - snapped.grid.frames / snapped.grid.rate) < 2:
            yield clock, Lag.of(stamps, snapped)


def _snap(stamps: NDArray, dated: bool, source: Source, layout: Columns, rate: float | None, opening: bool) -> Snapped:
    head = source.head[:SAMPLE_ROWS]
    order = np.argsort(stamps[: head.num_rows], kind="stable")
    repeats = np.flatnonzero((np.diff(stamps[order]) == 0) & (stamps[order][1:] != NO_TIME))
    differ = np.zeros(repeats.size, bool)
    for k in layout.measured if repeats.size else ():
        values = cells.parse(head[k], source.dialect.decimal, layout.cell_units.get(k, ""))[0]
        differ |= np.abs(values[order[repeats]] - values[order[repeats + 1]]) > 0
    copies = bool(repeats.size and differ.mean() < 0.1)
    snapped = snap(stamps.view("datetime64[ns]" if dated else "timedelta64[ns]"), rate, copies=copies, opening=opening)
    merged = differ & (snapped.frame[order[repeats]] == snapped.frame[order[repeats + 1]])
    if merged.sum() > max(10, 0.02 * order.size):
        raise InputError(
            "many rows share a time stamp but not their readings: if they come from several signals or PMUs, name "
            "the column that tells them apart with --tag; otherwise check --time and --rate"
        )
    return snapped


def _untimed(source: Source, layout: Columns, rows: int, options: ReadOptions) -> tuple[Snapped, Clocks]:
    rate = options.rate or DEFAULT_RATE
    if not options.time and (found := find_counter(source, layout.others, rate)):
        frame, counter = found
        check_size(frames := int(frame[-1]) + 1, rows, rate)
        snapped = Snapped(Grid(rate, frames), frame, counter.notes, tuple(count_rows(frames - rows, ABSENT)))
        return snapped, ((counter, Lag.of(snapped.grid.nanoseconds(frame), snapped)),)
    frame = np.arange(rows)
    if source.rest is None:  # spreadsheets leave rows of bare separators below the data
        frame[np.flatnonzero(holds_cells(source.head)).max(initial=0) + 1 :] = -1
    if source.format == "text":
        lines = pa.concat_tables(source.chunks([0])).column(0)
        comments = cells.truth(pc.match_substring_regex(lines, f"^({COMMENT})"))
        frame = np.where(comments | (frame < 0), -1, frame - np.cumsum(comments))
    return Snapped(Grid(rate, int(frame.max()) + 1), frame), ()
