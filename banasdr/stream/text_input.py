"""Lines of a live text table to frames. The first lines are read as a file is, and settle the layout for the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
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
from banasdr.io.header import COMMENT, SAMPLE_ROWS, parse_lines
from banasdr.io.mending import restored_cells
from banasdr.io.options import ReadOptions
from banasdr.io.source import open_source
from banasdr.io.time.clock import read_clock
from banasdr.stream.placing import Place, Placer

CUT = "cut short within a number, which is read as missing"


class TextRows(NamedTuple):
    """Consecutive frames."""

    table: pa.Table
    """Their cells as text. An absent row has its time stamp."""
    present: np.ndarray
    values: np.ndarray
    reasons: np.ndarray
    """(frame, channel), as in an `Export`."""

    @classmethod
    def absent(cls, file: ExportFile, table: pa.Table) -> "TextRows":
        shape = len(table), len(file.layout.measured)
        return cls(table, np.zeros(len(table), bool), np.full(shape, np.nan), np.zeros(shape, np.uint8))

    def cut(self, start: int, stop: int | None = None) -> "TextRows":
        return TextRows(*(part[start:stop] for part in self))

    def then(self, later: "TextRows") -> "TextRows":
        if not len(self.present):
            return later
        arrays = map(np.concatenate, zip(self[1:], later[1:], strict=True))
        return TextRows(pa.concat_tables([self.table, later.table]), *arrays)


def split_lines(text: str) -> list[str]:
    return io.StringIO(text).readlines()


def read_opening(arrivals: Iterator[list[str]], rows: int, options: ReadOptions) -> tuple[ExportFile, Iterator]:
    """The header with its first rows as a file, and all the arrivals below the header."""
    lines, wanted, arriving = list[str](), rows + 1, True
    while arriving:
        if len(lines) < wanted:
            arriving = (arrived := next(arrivals, None)) is not None
            lines += arrived or []
            continue
        try:
            above = len(split_lines(parse_lines(lines[:wanted], options)[1].preamble or ""))
        except InputError:  # the header may not have ended yet
            above = wanted
        if wanted >= min(above + rows, SAMPLE_ROWS):
            break
        wanted = above + rows
    with TemporaryDirectory() as folder:
        path = Path(folder, "stdin.csv")
        path.write_text("".join(lines[:wanted]), options.encoding)
        file = open_file(open_source(path, options), options, opening=True)
    if file.long_table is not None or file.source.rest is not None:
        raise InputError("a stream needs one row for each frame: repair a long table with banasdr recover")
    steps = np.diff(file.frame[file.frame >= 0])
    if (steps < 0).sum() > max(int((steps > 0).sum()), 1):
        raise InputError("a stream needs its oldest row first: repair this table with banasdr recover")
    return file, chain([split_lines("".join(lines)[len(file.source.dialect.preamble or "") :])], arrivals)


class LineReader:
    """`read` and `finish` give batches, and the rate wherever the stream must start afresh."""

    def __init__(self, file: ExportFile, log: Log, counts: Counter[str]) -> None:
        self._file, self._log, self._counts, self._cut_lines = file, log, counts, CutLines(file)
        self._placer, header = Placer(file, counts) if file.clock else None, file.source.dialect.preamble or ""
        self._header = {line.removeprefix("\ufeff") for line in split_lines(header) if line.strip(",;\t \n")}
        self._number, self._held = len(split_lines(header)), TextRows.absent(file, file.source.head[:0])
        """How many lines have been read, and the row that waits for the next."""

    def read(self, lines: list[str]) -> Iterator[list[TextRows | float]]:
        """A bad line is found by halving, so that the rows before it are still given."""
        try:
            batch, stamps, cut = self._parse(lines)
        except InputError as error:
            if len(lines) == 1:
                raise InputError(f"line {self._number + 1}: {error}") from error
            yield from chain(self.read(lines[: len(lines) // 2]), self.read(lines[len(lines) // 2 :]))
            return
        self._number += len(lines)
        self._counts[CUT] += len(cut)
        for name, cell in cut:
            self._log(remark(name, "dropped", "cut", cell))
        if self._placer is None:
            yield [batch]
            return
        rows = self._held.then(batch)
        yield list(self._gather(rows, self._placer.place(stamps)))
        waiting = self._placer.waiting
        self._held = rows.cut(waiting[0], waiting[0] + 1) if waiting else rows.cut(0, 0)
        if self._placer.refusal:
            raise self._placer.refusal

    def finish(self) -> list[TextRows | float]:
        return list(self._gather(self._held, self._placer.finish())) if self._placer else []

    def _parse(self, lines: list[str]) -> tuple[TextRows, list[int], list[tuple[str, str]]]:
        file, source, stamps = self._file, self._file.source, []
        lines = [line for line in lines if not (line.removeprefix("\ufeff") in self._header or re.match(COMMENT, line))]
        if any(self._is_other_header(line.removesuffix("\n")) for line in lines):
            raise InputError("a new header with other columns, or in another order: start a new stream for its rows")
        text, cut = self._cut_lines.mend("".join(lines))
        if not len(table := parse_rows(text, source.dialect, source.head.num_columns, None)):
            return TextRows.absent(file, table), [], cut
        values, reasons = file.decode(table)
        values[reasons == Reason.CLOCK_FAULT.value] = np.nan
        if file.clock:  # the opening rows go first, because one row alone does not show its unit or its order of dates
            times = pa.concat_tables([source.head, table]).select(file.layout.time)
            options = replace(file.options, zone=file.options.zone or "UTC")  # a change of the hour is only a jump
            stamps = read_clock(source, file.layout.time, times, options)[0][-len(table) :].tolist()
        return TextRows(table, np.ones(len(table), bool), values.T, reasons.T), stamps, cut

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

    def _gather(self, rows: TextRows, places: list[Place]) -> Iterator[TextRows | float]:
        """Runs of rows that follow one another pass as they are."""
        first = last = -1
        for row, dropped, absent, afresh in places:
            if dropped:
                line = join_rows(rows.table[row : row + 1], self._file.source.dialect)
                self._log(remark("", "dropped", dropped, line.rstrip("\n")))
                continue
            if len(absent) or afresh or row != last:
                yield rows.cut(first, last)
                first = row
            if afresh or len(absent):
                yield afresh or self._restored(absent, rows.table, row)
            last = row + 1
        yield rows.cut(first, last)

    def _restored(self, instants: np.ndarray, table: pa.Table, following: int) -> TextRows:
        """Absent rows. They get a value that all opening rows had, if the row that follows has it too."""
        constants = {k: own for k, own in self._file.constants.items() if table.column(k)[following] == own}
        restored = restored_cells(self._file, instants, table, constants)
        columns = [restored.get(k, pa.nulls(len(instants), column.type)) for k, column in enumerate(table.columns)]
        return TextRows.absent(self._file, cells.table_of(columns))


class CutLines:
    """Some writers leave out trailing empty fields, so a last cell goes only if it is shorter than its column's are."""

    def __init__(self, file: ExportFile) -> None:
        dialect, head = file.source.dialect, file.source.head
        self._separator, self._decimal, self._width = dialect.separator, dialect.decimal, head.num_columns
        self._names, self._usual = file.layout.names, {}
        self._unfinished = re.compile(rf"[-+]?\d+{re.escape(dialect.decimal)}|[-+\d.,]*\d[eE][-+]?")
        for k in file.layout.measured:
            texts = [text.strip('" ') for text in head.column(k).drop_null().to_pylist() if re.search(r"\d", text)]
            sizes = [self._size(text) for text in texts if not self._unfinished.fullmatch(text)]
            if 2 * len(sizes) > len(texts):  # some writers do spell 167 as "167."
                self._usual[k] = np.sort(sizes, axis=0)[int(len(sizes) >= 10)]  # the shortest may have been cut too

    def mend(self, text: str) -> tuple[str, list[tuple[str, str]]]:
        """Whole lines without such cells, and the column and the text of each."""
        lines, cut, quotes = text.split("\n"), [], 0
        for row, line in enumerate(lines):
            if self._separator == " ":
                line = " ".join(line.split())
            start, separator, last = line.rpartition(self._separator)
            column = re.sub(r'"[^"]*"', "", start + separator).count(self._separator)
            ended = column == self._width - 1 and row < len(lines) - 1
            quoted, cell = quotes % 2 or start.count('"') % 2, last.strip('" ')
            if not (quoted or re.match(COMMENT, line)) and column in self._usual and self._is_cut(cell, column, ended):
                lines[row] = start + separator
                cut.append((self._names[column], cell))
            quotes += lines[row].count('"')
        return "\n".join(lines).removesuffix("\n") + "\n" if text else "", cut

    def _is_cut(self, cell: str, column: int, ended: bool) -> bool:
        (fraction, whole), (usual_fraction, usual_whole) = self._size(cell), self._usual[column]
        shorter = fraction < usual_fraction or (not fraction and whole < usual_whole)
        return bool(self._unfinished.fullmatch(cell) or (shorter and not ended and re.match(r"[-+]?[\d.,]*\d", cell)))

    def _size(self, cell: str) -> tuple[int, int]:
        """The characters from the decimal mark on, and those before it."""
        whole = cell.lstrip("+-").partition(self._decimal)[0]
        return len(cell.lstrip("+-")) - len(whole), len(whole)
