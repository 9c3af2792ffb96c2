"""A file's rows in the order of the grid. Each row is its frame's own, is merged into that one, or is kept apart."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.changes import Edits, Log
from banasdr.io.source import Source
from banasdr.io.time.grid import Ints

_OFFERED_CELLS = 12_000_000


class Rows(NamedTuple):
    table: pa.Table
    origin: Ints
    """The number that each row has in the file, or -1 if the file lacks it."""

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        tables, origins = zip(*parts, strict=True)
        return cls(pa.concat_tables(tables), np.concatenate(origins))

    def cut(self, start: int, stop: int | None = None) -> "Rows":
        return Rows(self.table[start:stop], self.origin[start:stop])


Put = Callable[[Rows], object]


def places_of(origin: Ints, count: int) -> Ints:
    """Where each of a file's `count` rows lies among rows of these origins, or -1."""
    places = np.full(count, -1)
    places[origin[origin >= 0]] = np.flatnonzero(origin >= 0)
    return places


class Merge(NamedTuple):
    """Rows that share a frame with an earlier one. The tables have a row for each of them."""

    frames: Ints
    first: pa.Table
    later: pa.Table
    merged: pa.Table

    def edits(self, names: Sequence[str], decimal: str) -> Iterator[Edits]:
        """Each row, each cell that it loses, and each cell that it gives to the first."""
        yield Edits("", "merged", "repeated", self.frames)
        once = np.zeros(len(self.frames), bool)
        once[np.unique(self.frames, return_index=True)[1]] = True
        for k, name in enumerate(names):
            first, later, merged = self.first[k], self.later[k], self.merged[k]
            lost = cells.differ(later, merged) & cells.truth(later.is_valid())
            for mask, old in ((lost, later), (cells.differ(first, merged) & once, first)):
                if mask.any():
                    old, new = (_as_numbers(column.filter(pa.array(mask)), decimal) for column in (old, merged))
                    yield Edits(name, "merged", "repeated", self.frames[mask], old, new)


@dataclass(frozen=True)
class Apart:
    """Rows that have no frame: totals, comments, stray stamps. They go out as they came, where they stood."""

    table: pa.Table
    rows: Ints
    """Their numbers in the file."""
    headers: int = 0
    """How often the header came again, as where two exports were joined. Those rows, and empty ones, are not kept."""

    @classmethod
    def gather(cls, source: Source, frame: Ints) -> "Apart":
        rows, tables, start = np.flatnonzero(frame < 0), [], 0
        if not rows.size:
            return cls(source.head[:0], rows)
        for table in source.chunks():
            tables.append(table.filter(frame[start : start + table.num_rows] < 0))
            start += table.num_rows
        used = np.flatnonzero(holds_cells(table := pa.concat_tables(tables)))
        heads, first = set(map(_bare, source.header.rows)), table.take(used[:10_000]).to_pydict().values()
        kept = np.delete(used, [k for k, row in enumerate(zip(*first, strict=True)) if _bare(row) in heads])
        return cls(table.take(kept), rows[kept], used.size - kept.size)

    def among(self, put: Put, places: Ints, count: int) -> Put:
        """Takes `count` rows in turn, and hands them on with each of its own after the row that it followed.

        `places` says where each of the file's rows lies among those, or -1.
        """
        if not self.rows.size:
            return put
        found, leading = np.unique(places, return_index=True)
        leading, done = np.sort(leading[found >= 0]), 0
        before = np.r_[0, places[leading[:-1]] + 1, count][np.searchsorted(leading, self.rows)]

        def put_among(rows: Rows) -> None:
            nonlocal done
            start, done = done, done + len(rows.origin)
            here = np.flatnonzero(((before > start) | (start == 0)) & (before <= done))
            order = np.insert(np.arange(done - start), before[here] - start, done - start + np.arange(here.size))
            table, origin = Rows.join([rows, Rows(self.table.take(here), self.rows[here])])
            put(Rows(table.take(order), origin[order]))

        return put_among


def holds_cells(table: pa.Table) -> np.ndarray:
    """Which rows are not empty."""
    return np.any([cells.truth(column.is_valid()) for column in table.columns], axis=0)


def merge(table: pa.Table, rows: Ints, slots: Ints, count: int) -> tuple[Rows, Merge | None]:
    """One row for each of `count` slots. The first row of a slot is kept, and the last fills its empty cells."""
    first, last = np.full((2, count), -1)
    first[slots[::-1]], last[slots] = rows[::-1], rows
    picked = table.take(pa.array(first, mask=first < 0))
    if not (again := rows != first[slots]).any():
        return Rows(picked, first), None
    spare = table.take(pa.array(last, mask=last < 0))
    merged = cells.table_of(
        own if not own.null_count else pc.coalesce(own, other)
        for own, other in zip(picked.columns, spare.columns, strict=True)
    )
    slots = slots[again]
    return Rows(merged, first), Merge(slots, picked.take(slots), table.take(rows[again]), merged.take(slots))


class RowReader:
    """Reads a file's rows in the order of the grid, holding only those that a later frame still needs.

    `log` is told of the rows that are merged, by the `names` of their columns.
    """

    def __init__(self, source: Source, frame: Ints, log: Log | None = None, names: Sequence[str] = ()) -> None:
        self._order = np.argsort(frame, kind="stable")[np.count_nonzero(frame < 0) :]
        self._frames = frame[self._order]
        self._log = log if (np.diff(self._frames) == 0).any() else None
        self._chunks, self._names, self._decimal = source.chunks(), names, source.dialect.decimal
        self._held, self._first = source.head[:0], 0
        self._offered, self._offered_until = Rows(self._held, frame[:0]), 0

    def offer(self, start: int, rows: Rows) -> None:
        """Keep what another reader has taken. If the next calls to `take` lag too far, they read the file instead."""
        if not self._log:  # merged rows are logged only as they are read
            earlier = self._offered.cut(-_OFFERED_CELLS // rows.table.num_columns)
            self._offered = Rows.join([earlier, rows]) if start == self._offered_until else rows
            self._offered_until = start + len(rows.origin)

    def take(self, start: int, stop: int) -> Rows:
        """One row for each frame. Calls must move forward."""
        offered, first = self._offered, self._offered_until - len(self._offered.origin)
        self._offered = offered.cut(max(stop - first, 0))
        if first <= start and stop <= self._offered_until:
            return offered.cut(start - first, stop - first)
        return self._read(start, stop)

    def _read(self, start: int, stop: int) -> Rows:
        low, high = np.searchsorted(self._frames, [start, stop])
        rows, frames = self._order[low:high], self._frames[low:high] - start
        if rows.size:
            self._hold(int(self._order[low:].min()), int(rows.max()) + 1)
        least = int(rows.min()) if rows.size else self._first
        table = self._held.slice(least - self._first, int(rows.max(initial=least - 1)) + 1 - least)
        if rows.size == stop - start and (np.diff(frames) == 1).all() and (np.diff(rows) == 1).all():
            return Rows(table, rows)
        (table, origin), repeats = merge(table, rows - least, frames, stop - start)
        if repeats and self._log:
            for edits in repeats._replace(frames=repeats.frames + start).edits(self._names, self._decimal):
                self._log(edits)
        return Rows(table, np.where(origin < 0, -1, origin + least))

    def _hold(self, low: int, high: int) -> None:
        while True:
            spent = min(low - self._first, self._held.num_rows)
            self._held, self._first = self._held.slice(spent), self._first + spent
            if self._first + self._held.num_rows >= high:
                return
            if (chunk := next(self._chunks, None)) is None:
                raise InputError("it changed while it was being read")
            self._held = pa.concat_tables([self._held, chunk])


def _bare(row: Sequence[object]) -> str:
    return "".join(str(cell or "").strip('\ufeff" ') for cell in row)


def _as_numbers(column: cells.Column, decimal: str) -> cells.Column:
    if not cells.is_text(column) or pc.any(pc.match_substring_regex(column, r"^\s*(0\d|\d{16})")).as_py():
        return column
    values, words = cells.parse(column, decimal)
    return pa.array(values, from_pandas=True) if words is None else column
