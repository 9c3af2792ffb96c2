"""A file's rows in the order of the grid. Each row is its frame's own, is merged into that one, or is kept apart."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.changes import Edits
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
        for name, first, later, merged in zip(
            names, self.first.columns, self.later.columns, self.merged.columns, strict=True
        ):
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
        rows, tables, start = np.flatnonzero(frame < 0), [source.head[:0]], 0
        for table in source.chunks() if rows.size else ():
            tables.append(table.filter(pa.array(frame[start : start + table.num_rows] < 0)))
            start += table.num_rows
        table = pa.concat_tables(tables)
        if not rows.size:
            return cls(table, rows)
        used = np.any([cells.truth(column.is_valid()) for column in table.columns], axis=0)
        table, rows = table.filter(pa.array(used)), rows[used]
        heads = {_bare(row) for row in source.header.rows}
        again = np.array([_bare(row) in heads for row in zip(*table[:10_000].to_pydict().values(), strict=True)], bool)
        kept = ~np.r_[again, np.zeros(rows.size - again.size, bool)]
        return cls(table.filter(pa.array(kept)), rows[kept], int(again.sum()))

    def among(self, rows: Rows, placed: Ints, first: bool, last: bool) -> Rows:
        """Put each after the row that it followed. `placed` are all the rows that go out as frames, sorted."""
        if not self.rows.size:
            return rows
        before = np.searchsorted(placed, self.rows) - 1
        order = np.argsort(rows.origin)
        found = order[np.minimum(np.searchsorted(rows.origin, placed[before], sorter=order), order.size - 1)]
        top, bottom = before < 0, before == placed.size - 1
        here = np.select([top, bottom], [first, last], rows.origin[found] == placed[before])
        after = np.select([top, bottom], [-1, order.size - 1], found)[here]
        order = np.argsort(np.r_[np.arange(order.size), after], kind="stable")
        table = pa.concat_tables([rows.table, self.table.filter(pa.array(here))])
        return Rows(table.take(order), np.r_[rows.origin, self.rows[here]][order])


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
    """Reads a file's rows in the order of the grid, holding only those that a later frame still needs."""

    def __init__(self, source: Source, frame: Ints, on_merge: Callable[[Merge], object] | None = None) -> None:
        order = np.argsort(frame, kind="stable")
        self._order = order[np.count_nonzero(frame < 0) :]
        self._frames = frame[self._order]
        self._on_merge = on_merge if (np.diff(self._frames) == 0).any() else None
        self._chunks = source.chunks()
        self._held, self._first = source.head.slice(0, 0), 0
        self._offers: deque[tuple[int, pa.Table, Ints]] = deque(maxlen=0 if self._on_merge else None)

    def offer(self, start: int, table: pa.Table, origin: Ints) -> None:
        """Keep what another reader has taken. If the next calls to `take` lag too far, they read the file instead."""
        if self._offers and start != self._offers[-1][0] + len(self._offers[-1][2]):
            self._offers.clear()
        self._offers.append((start, table, origin))
        while self._offers and (start - self._offers[0][0]) * table.num_columns > _OFFERED_CELLS:
            self._offers.popleft()

    def take(self, start: int, stop: int) -> Rows:
        """One row for each frame. Calls must move forward."""
        offers = self._offers
        while offers and offers[0][0] + len(offers[0][2]) <= start:
            offers.popleft()
        if offers and offers[0][0] <= start and stop <= offers[-1][0] + len(offers[-1][2]):
            (first, *_), tables, origins = zip(*offers, strict=True)
            span = slice(start - first, stop - first)
            return Rows(pa.concat_tables(tables)[span], np.concatenate(origins)[span])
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
        if repeats and self._on_merge:
            self._on_merge(repeats._replace(frames=repeats.frames + start))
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
