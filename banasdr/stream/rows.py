"""Lines of a live text table to frames. The first lines are read as a file is, and settle the layout for the rest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from banasdr.errors import InputError
from banasdr.flags import Reason
from banasdr.io import cells
from banasdr.io.clock import read_clock
from banasdr.io.formats.text import parse_rows
from banasdr.io.options import ReadOptions
from banasdr.io.part import Part, open_part
from banasdr.stream.placing import Place, Placer


class Batch(NamedTuple):
    """Consecutive frames."""

    table: pa.Table
    """Their cells as text. An absent row has its time stamp."""
    present: np.ndarray
    values: np.ndarray
    reasons: np.ndarray
    """(frame, channel), as in an `Export`."""

    def cut(self, start: int, stop: int | None = None) -> "Batch":
        return Batch(*(part[start:stop] for part in self))

    def then(self, later: "Batch") -> "Batch":
        if not len(self.present):
            return later
        arrays = map(np.concatenate, zip(self[1:], later[1:], strict=True))
        return Batch(pa.concat_tables([self.table, later.table]), *arrays)


def read_opening(lines: Sequence[str], options: ReadOptions) -> Part:
    with TemporaryDirectory() as folder:
        path = Path(folder, "stdin.csv")
        path.write_text("".join(lines), options.encoding, "surrogateescape")
        part = open_part(path, options)
    if part.stack is not None or part.source.rest is not None:
        raise InputError("a stream needs one row for each frame: repair a long table with banasdr recover")
    steps = np.diff(part.frame[part.frame >= 0])
    if (steps < 0).sum() > max(int((steps > 0).sum()), 1):
        raise InputError("a stream needs its oldest row first: repair this table with banasdr recover")
    return part


class RowReader:
    """`read` and `finish` yield batches, and None where the stream must start afresh."""

    def __init__(self, part: Part) -> None:
        self._part, self._placer = part, Placer(part) if part.clock else None
        self._held = self.nothing = self._decode(part.source.head[:0])
        self._rows = 0
        """How many came before those held."""

    @property
    def counts(self) -> Counter[str]:
        return +self._placer.counts if self._placer else Counter()

    def read(self, text: str) -> list[Batch | None]:
        """Whole lines. If they are refused, nothing has changed."""
        source = self._part.source
        batch = self._decode(parse_rows(text, source.dialect, source.head.num_columns, None))
        if self._placer is None or not len(batch.present):
            return [batch]
        stamps = enumerate(self._stamps(batch.table), self._rows + len(self._held.present))
        self._held = self._held.then(batch)
        batches = list(self._gather([place for row, stamp in stamps for place in self._placer.place(row, stamp)]))
        if self._placer.waiting is None:
            self._rows, self._held = self._rows + len(self._held.present), self.nothing
        else:  # only the row that waits is still needed, and it takes the last number
            row, stamp = self._placer.waiting
            last = self._rows + len(self._held.present) - 1
            self._held, self._rows = self._held.cut(row - self._rows, row - self._rows + 1), last
            self._placer.waiting = last, stamp
        return batches

    def finish(self) -> list[Batch | None]:
        return list(self._gather(list(self._placer.finish()))) if self._placer else []

    def _decode(self, table: pa.Table) -> Batch:
        shape = (len(self._part.layout.measured), 0)
        values, reasons = self._part.decode(table) if len(table) else (np.zeros(shape), np.zeros(shape, np.uint8))
        values[reasons == Reason.CLOCK_FAULT.value] = np.nan
        return Batch(table, np.ones(len(table), bool), values.T, reasons.T)

    def _stamps(self, table: pa.Table) -> list[int]:
        """The opening rows go first each time, because one row alone does not show its unit or its order of dates."""
        part = self._part
        times = pa.concat_tables([part.source.head, table]).select(part.layout.time)
        options = replace(part.options, zone=part.options.zone or "UTC")  # a change of the hour is a jump, not an error
        return read_clock(part.source, part.layout.time, times, options)[0][-len(table) :].tolist()

    def _gather(self, places: list[Place]) -> Iterator[Batch | None]:
        """Runs of rows that follow one another pass as they are."""
        first = last = -1
        for row, absent, afresh in places:
            row -= self._rows
            if len(absent) or afresh or row != last:
                yield self._held.cut(first, last)
                first = row
            if afresh:
                yield None
            elif len(absent):
                yield self._restored(absent, row)
            last = row + 1
        yield self._held.cut(first, last)

    def _restored(self, instants: np.ndarray, following: int) -> Batch:
        """Absent rows. A column that was constant in the opening rows is copied from the row that follows."""
        part, table, count = self._part, self._held.table, len(instants)
        columns = [
            pa.repeat(column[following], count) if k in part.constants else pa.nulls(count, column.type)
            for k, column in enumerate(table.columns)
        ]
        for clock, lag in part.stamps:
            spelled = clock.spell(lag.stamps(instants), [pa.string()] * len(clock.columns))
            for k, column in zip(clock.columns, spelled, strict=True):
                columns[k] = column
        shape = (count, len(part.layout.measured))
        return Batch(cells.table_of(columns), np.zeros(count, bool), np.full(shape, np.nan), np.zeros(shape, np.uint8))
