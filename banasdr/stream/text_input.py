"""Lines of a live text table to frames. The first lines are read as a file is, and settle the layout for the rest."""

import csv
import re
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
from banasdr.io.changes import Log, remark
from banasdr.io.file import ExportFile, open_file
from banasdr.io.formats.text import join_rows, parse_rows
from banasdr.io.mending import restored_cells
from banasdr.io.options import ReadOptions
from banasdr.io.source import open_source
from banasdr.io.time.clock import read_clock
from banasdr.stream.cut_lines import CUT, CutLines
from banasdr.stream.placing import Dropped, Place, Placer


class TextRows(NamedTuple):
    """Consecutive frames."""

    table: pa.Table
    """Their cells as text. An absent row has its time stamp."""
    present: np.ndarray
    values: np.ndarray
    reasons: np.ndarray
    """(frame, channel), as in an `Export`."""

    def cut(self, start: int, stop: int | None = None) -> "TextRows":
        return TextRows(*(part[start:stop] for part in self))

    def then(self, later: "TextRows") -> "TextRows":
        if not len(self.present):
            return later
        arrays = map(np.concatenate, zip(self[1:], later[1:], strict=True))
        return TextRows(pa.concat_tables([self.table, later.table]), *arrays)


def read_opening(lines: Sequence[str], options: ReadOptions) -> ExportFile:
    with TemporaryDirectory() as folder:
        path = Path(folder, "stdin.csv")
        path.write_text("".join(lines), options.encoding)
        file = open_file(open_source(path, options), options, opening=True)
    if file.long_table is not None or file.source.rest is not None:
        raise InputError("a stream needs one row for each frame: repair a long table with banasdr recover")
    steps = np.diff(file.frame[file.frame >= 0])
    if (steps < 0).sum() > max(int((steps > 0).sum()), 1):
        raise InputError("a stream needs its oldest row first: repair this table with banasdr recover")
    return file


class LineReader:
    """`read` and `finish` yield batches, and the rate wherever the stream must start afresh."""

    def __init__(self, file: ExportFile, log: Log) -> None:
        self._log, self._cut_lines, self._cut = log, CutLines(file), 0
        self._file, self._placer = file, Placer(file) if file.clock else None
        self._held = self.nothing = self._decode(file.source.head[:0])
        self._rows = 0
        """How many came before those held."""

    @property
    def counts(self) -> Counter[str]:
        return Counter({CUT: self._cut}) + (self._placer.counts if self._placer else Counter())

    def check(self) -> None:
        """Stop if the rows so far do not fit the grid."""
        if self._placer and self._placer.refusal:
            raise self._placer.refusal

    def read(self, text: str) -> list[TextRows | float]:
        """Whole lines. If they are refused, nothing has changed."""
        source = self._file.source
        if any(map(self._is_other_header, text.split("\n"))):
            raise InputError("a new header with other columns, or in another order: start a new stream for its rows")
        text, cut = self._cut_lines.mend(text)
        batch = self._decode(parse_rows(text, source.dialect, source.head.num_columns, None))
        self._cut += len(cut)
        for name, cell in cut:
            self._log(remark(name, "dropped", "cut", cell))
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

    def finish(self) -> list[TextRows | float]:
        return list(self._gather(list(self._placer.finish()))) if self._placer else []

    def _is_other_header(self, line: str) -> bool:
        """It holds no number and no time, but one of the columns' names, or a name for each column."""
        source = self._file.source
        mark = re.escape(source.dialect.separator)
        if re.search(rf'\d:\d\d|(^|{mark})[" ]*[-+.]?\d[-+.,\deE]*[" ]*({mark}|$)', line):
            return False
        fields = next(csv.reader([line.lstrip("\ufeff")[: csv.field_size_limit()]], delimiter=source.dialect.separator))
        found, names = ([name.strip() for name in row if name.strip()] for row in (fields, source.header.names))
        renamed = self._file.clock is not None and len(set(found)) >= source.head.num_columns
        return found != names and (renamed or not set(names).isdisjoint(found))

    def _decode(self, table: pa.Table) -> TextRows:
        shape = (len(self._file.layout.measured), 0)
        values, reasons = self._file.decode(table) if len(table) else (np.zeros(shape), np.zeros(shape, np.uint8))
        values[reasons == Reason.CLOCK_FAULT.value] = np.nan
        return TextRows(table, np.ones(len(table), bool), values.T, reasons.T)

    def _stamps(self, table: pa.Table) -> list[int]:
        """The opening rows go first each time, because one row alone does not show its unit or its order of dates."""
        file = self._file
        times = pa.concat_tables([file.source.head, table]).select(file.layout.time)
        options = replace(file.options, zone=file.options.zone or "UTC")  # a change of the hour is a jump, not an error
        return read_clock(file.source, file.layout.time, times, options)[0][-len(table) :].tolist()

    def _gather(self, places: list[Place | Dropped]) -> Iterator[TextRows | float]:
        """Runs of rows that follow one another pass as they are."""
        first = last = -1
        for place in places:
            row = place.row - self._rows
            if isinstance(place, Dropped):
                line = join_rows(self._held.table[row : row + 1], self._file.source.dialect)
                self._log(remark("", "dropped", place.reason, line.rstrip("\n")))
                continue
            _, absent, afresh = place
            if len(absent) or afresh or row != last:
                yield self._held.cut(first, last)
                first = row
            if afresh:
                yield afresh
            elif len(absent):
                yield self._restored(absent, row)
            last = row + 1
        yield self._held.cut(first, last)

    def _restored(self, instants: np.ndarray, following: int) -> TextRows:
        """Absent rows. They get a value that all opening rows had, if the row that follows has it too."""
        file, table, count = self._file, self._held.table, len(instants)
        restored = restored_cells(
            file, instants, table, {k: own for k, own in file.constants.items() if table.column(k)[following] == own}
        )
        columns = [restored.get(k, pa.nulls(count, column.type)) for k, column in enumerate(table.columns)]
        shape = (count, len(file.layout.measured))
        return TextRows(
            cells.table_of(columns), np.zeros(count, bool), np.full(shape, np.nan), np.zeros(shape, np.uint8)
        )
