"""One file, with its rows placed on a time grid."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from banasdr.defaults import DEFAULT_RATE
from banasdr.errors import InputError
from banasdr.flags import Reason
from banasdr.io import cells
from banasdr.io.columns import Columns, find_columns
from banasdr.io.declared import Markers, take_out
from banasdr.io.header import names_time
from banasdr.io.long_table import LongTable, pivot
from banasdr.io.options import ReadOptions
from banasdr.io.readings import BEYOND, markers, refine
from banasdr.io.source import Source, open_source
from banasdr.io.time.clock import Clock, find_counter, read_clock
from banasdr.io.time.grid import ABSENT, NO_TIME, SECOND, Grid, Ints, Snapped, check_size, count_rows, resolution, snap
from banasdr.naming import listing

_OFFERS_KEPT = 12


@dataclass(frozen=True)
class ExportFile:
    source: Source
    layout: Columns
    grid: Grid
    frame: Ints
    """The frame of each row, or -1."""
    clock: Clock | None
    stamps: tuple[tuple[Clock, "Lag"], ...]
    """What spells the time of a restored row: the clock, and any further column that tells the time."""
    constants: dict[int, pa.Scalar]
    """The value of each column that passes through and never varies."""
    markers: tuple[Markers, ...]
    long_table: LongTable | None
    """How to undo the pivot, if the file is a long table."""
    options: ReadOptions
    notes: tuple[str, ...]
    """What was inferred."""
    row_counts: tuple[str, ...]
    """The rows that were dropped, merged, sorted or absent."""
    radians_guessed: bool
    writers: list["RowReader"] = field(default_factory=list)
    """The rows of each open writer. Whoever reads a block offers it to them, which saves parsing it twice."""

    @property
    def rate(self) -> float | None:
        """Frames per second, or None if neither the file nor the user gave it."""
        return self.grid.rate if self.clock or self.options.rate else None

    @property
    def zone(self) -> str:
        """That of the grid's times: UTC where the stamps' own is known, and otherwise empty."""
        return "UTC" if self.clock and self.clock.zone else ""

    def decode(self, table: pa.Table) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
        """The readings in some rows, and the reason against each, both (channel, row)."""
        layout = self.layout
        values = np.empty((len(layout.measured), table.num_rows))
        reasons = np.zeros(values.shape, np.uint8)
        for j, k in enumerate(layout.measured):
            values[j], marked = cells.parse(table.column(k), self.source.dialect.decimal)
            if marked is not None:
                cells.check_words(table.column(k), marked, layout.names[k], self.options.missing)
                reasons[j, marked] = Reason.MISSING_MARKER
        words = [(stat.channels, stat.decode(table.column(stat.column))) for stat in layout.status]
        take_out(values, reasons, layout.channels, self.markers, words, self.options)
        return values, reasons


@dataclass(frozen=True)
class Lag:
    """How a file's stamps differ from the grid's instants, so that restored rows can follow suit."""

    step: int
    truncated: bool
    instants: Ints
    drift: Ints
    """The difference at `instants`, the edges of the gaps. It is zero where rounding explains it."""

    @classmethod
    def of(cls, stamps: Ints, snapped: Snapped) -> "Lag":
        frames, rows = np.unique(snapped.frame, return_index=True)
        frames, stamps = frames[frames >= 0], stamps[rows[frames >= 0]]
        instants, step = snapped.grid.nanoseconds(frames), resolution(stamps)
        lag = stamps - instants
        gaps = np.flatnonzero(np.diff(frames) > 1)
        edges = np.unique(np.r_[0, gaps, gaps + 1, frames.size - 1])
        drifts = bool(np.abs(lag).max() > step)
        return cls(step, bool(not drifts and lag.mean() < -step / 8), instants[edges], lag[edges] * drifts)

    def stamps(self, instants: Ints) -> Ints:
        drift = np.interp(instants - self.instants[0], self.instants - self.instants[0], self.drift - self.drift[0])
        instants = (
            instants + self.drift[0] + np.rint(drift).astype(np.int64) + (0 if self.truncated else self.step // 2)
        )
        return instants - instants % self.step


class RowReader:
    """Reads a file's rows in the order of the grid, holding only those that a later frame still needs."""

    def __init__(self, file: ExportFile) -> None:
        order = np.argsort(file.frame, kind="stable")
        self._order = order[np.count_nonzero(file.frame < 0) :]
        self._frames = file.frame[self._order]
        self._chunks = file.source.chunks()
        self._held, self._first = file.source.head.slice(0, 0), 0
        self._offers: deque[tuple[int, pa.Table, NDArray[np.bool_]]] = deque(maxlen=_OFFERS_KEPT)

    def offer(self, start: int, table: pa.Table, present: NDArray[np.bool_]) -> None:
        """Keep what another reader has taken. If the next calls to `take` lag too far, they read the file instead."""
        if self._offers and start != self._offers[-1][0] + len(self._offers[-1][2]):
            self._offers.clear()
        self._offers.append((start, table, present))

    def take(self, start: int, stop: int) -> tuple[pa.Table, NDArray[np.bool_]]:
        """One row for each frame, and which of them the file has. Calls must move forward."""
        offers = self._offers
        while offers and offers[0][0] + len(offers[0][2]) <= start:
            offers.popleft()
        if offers and offers[0][0] <= start and stop <= offers[-1][0] + len(offers[-1][2]):
            (first, *_), tables, masks = zip(*offers, strict=True)
            return pa.concat_tables(tables)[start - first : stop - first], np.concatenate(masks)[
                start - first : stop - first
            ]
        return self._read(start, stop)

    def _read(self, start: int, stop: int) -> tuple[pa.Table, NDArray[np.bool_]]:
        low, high = np.searchsorted(self._frames, [start, stop])
        rows, frames = self._order[low:high], self._frames[low:high] - start
        if rows.size:
            self._hold(int(self._order[low:].min()), int(rows.max()) + 1)
        least = int(rows.min()) if rows.size else self._first
        table = self._held.slice(least - self._first, int(rows.max(initial=least - 1)) + 1 - least)
        present = np.zeros(stop - start, bool)
        present[frames] = True
        if table.num_rows == rows.size == present.size and present.all() and (np.diff(rows) == 1).all():
            return table, present
        # The first row of a frame is kept. The last fills its empty cells.
        first, last = np.zeros((2, present.size), np.int64)
        first[frames[::-1]], last[frames] = rows[::-1] - least, rows - least
        picked = table.take(pa.array(first, mask=~present))
        if rows.size > present.sum():
            spare = table.take(pa.array(last, mask=~present))
            picked = cells.table_of(map(pc.coalesce, picked.columns, spare.columns))
        return picked, present

    def _hold(self, low: int, high: int) -> None:
        while True:
            spent = min(low - self._first, self._held.num_rows)
            self._held, self._first = self._held.slice(spent), self._first + spent
            if self._first + self._held.num_rows >= high:
                return
            if (chunk := next(self._chunks, None)) is None:
                raise InputError("it changed while it was being read")
            self._held = pa.concat_tables([self._held, chunk])


@contextmanager
def blame(path: Path) -> Iterator[None]:
    """Start each complaint with the name of its file."""
    try:
        yield
    except InputError as error:
        named = InputError(f"{path}: {error}")
        named.filename = str(path)
        raise named from error.__cause__


def open_file(path: Path, options: ReadOptions) -> ExportFile:
    """The first pass: it reads the time columns and those that pass through, but not the measurements."""
    source = open_source(path, options)
    layout, long_table = find_columns(source, options), None
    times, constants = _survey(source, layout)
    if layout.time and (wide := pivot(source, layout, times, constants, options)):
        source, layout, long_table = wide
        times, constants = _survey(source, layout)
    channels, remarks, radians_guessed = refine(source, layout, options)
    layout = replace(layout, channels=channels)
    clock = None
    if layout.time:
        stamps, clock = read_clock(source, layout.time, times, options)
        del times
        snapped = _snap(stamps, clock.dated, layout, options)
        spellers = [(clock, Lag.of(stamps, snapped)), *_echoes(source, layout, constants, snapped, options)]
        notes = [*clock.notes, f"the rate is {snapped.grid.rate:.6g}/s" + ("" if options.rate else " (--rate)")]
    else:
        snapped, spellers = _untimed(source, layout, times.num_rows, options)
        notes = ["no time column: rows are read as frames" + ("" if options.rate else ", at an unknown rate (--rate)")]
    notes = [*source.notes, *notes, *snapped.notes, *remarks]
    if words := [layout.names[stat.column] for stat in layout.status]:
        notes.append(f"STAT words (--status): {listing(words)}")
    if passed := [layout.names[k] for k in layout.others if layout.names[k] not in words and long_table is None]:
        notes.append(f"not measurements, so passed through (--channels): {listing(passed)}")
    ranges = tuple([*markers(*pair, options), *BEYOND] for pair in zip(channels, layout.sample, strict=True))
    pa.default_memory_pool().release_unused()
    return ExportFile(
        source,
        layout,
        snapped.grid,
        snapped.frame,
        clock,
        tuple(spellers),
        constants,
        ranges,
        long_table,
        options,
        tuple(notes),
        snapped.row_counts,
        radians_guessed,
    )


def _survey(source: Source, layout: Columns) -> tuple[pa.Table, dict[int, pa.Scalar]]:
    """The time columns (or else the first column), whole; and the constants."""
    time, times = list(layout.time) or [layout.measured[0]], []
    seen = {k: source.head.column(k)[:0] for k in layout.others if not pa.types.is_nested(source.head.column(k).type)}
    for table in source.chunks([*time, *seen]):
        times.append(table.select(range(len(time))))
        for k, column in zip(seen, table.columns[len(time) :], strict=True):
            if len(seen[k]) < 2:
                seen[k] = pa.chunked_array(
                    [pc.unique(pa.chunked_array(seen[k].chunks + column.chunks, column.type)).drop_null()]
                )
    return pa.concat_tables(times), {k: values[0] for k, values in seen.items() if len(values) == 1}


def _echoes(
    source: Source, layout: Columns, constants: dict[int, pa.Scalar], snapped: Snapped, options: ReadOptions
) -> Iterator[tuple[Clock, Lag]]:
    """Some files tell the time twice, as a number and in words."""
    for k in [k for k in layout.others[:20] if k not in constants and names_time(layout.names[k])]:
        try:
            stamps, clock = read_clock(source, [k], pa.concat_tables(source.chunks([k])), options)
        except InputError:
            continue
        placed = stamps[snapped.frame >= 0]
        if (placed != NO_TIME).all() and abs(np.ptp(placed) / SECOND - snapped.grid.frames / snapped.grid.rate) < 2:
            yield clock, Lag.of(stamps, snapped)


def _snap(stamps: Ints, dated: bool, layout: Columns, options: ReadOptions) -> Snapped:
    order = np.argsort(stamps[: layout.sample.shape[1]], kind="stable")
    repeats = np.flatnonzero((np.diff(stamps[order]) == 0) & (stamps[order][1:] != NO_TIME))
    differ = (np.abs(layout.sample[:, order[repeats]] - layout.sample[:, order[repeats + 1]]) > 0).any(0)
    copies = bool(repeats.size and differ.mean() < 0.1)
    snapped = snap(stamps.view("datetime64[ns]" if dated else "timedelta64[ns]"), options.rate, copies=copies)
    merged = differ & (snapped.frame[order[repeats]] == snapped.frame[order[repeats + 1]])
    if merged.sum() > max(10, 0.2 * order.size):
        raise InputError(
            "many rows share a time stamp but not their readings: if they come from several signals or PMUs, name "
            "the column that tells them apart with --tag; otherwise check --time and --rate"
        )
    return snapped


def _untimed(
    source: Source, layout: Columns, rows: int, options: ReadOptions
) -> tuple[Snapped, list[tuple[Clock, Lag]]]:
    rate = options.rate or DEFAULT_RATE
    if not options.time and (found := find_counter(source, layout.others, rate)):
        frame, counter = found
        check_size(frames := int(frame[-1]) + 1, rows, rate)
        snapped = Snapped(Grid(rate, frames), frame, counter.notes, tuple(count_rows(frames - rows, ABSENT)))
        return snapped, [(counter, Lag.of(snapped.grid.nanoseconds(frame), snapped))]
    frame = np.arange(rows)
    if source.rest is None:  # spreadsheets leave rows of bare separators below the data
        used = np.any([cells.truth(column.is_valid()) for column in source.head.columns], axis=0)
        frame[np.flatnonzero(used).max(initial=0) + 1 :] = -1
    return Snapped(Grid(rate, int(frame.max()) + 1), frame), []
