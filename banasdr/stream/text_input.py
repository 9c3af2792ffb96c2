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
_ALL_DIGITS, _EXPONENTS_FROM = 7, 1e6
"""The significant digits of a 32-bit float, and the size from which `%g` writes an exponent."""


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
        # A last line with no newline is for `CutLines` to judge, not a reason to refuse the rows before it.
        path.write_text("".join(line.removesuffix("\n") + "\n" for line in lines[:wanted]), options.encoding)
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
        yield list(self._gather(rows, self._placer.place(stamps, batch.values)))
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


class _Spelling(NamedTuple):
    """Of a number."""

    fraction: float
    """The characters from the decimal mark on."""
    whole: float
    """Those before it."""
    digits: float
    """The significant ones."""
    size: float
    exponent: float
    """Its digits."""


class CutLines:
    """A line that lacks its newline or its last fields keeps its last number only if that is plainly whole.

    Some writers leave out trailing empty fields. So where a short line has ended in a whole number, later ones that end
    there lose only a number that is shorter than any of its column's.
    """

    def __init__(self, file: ExportFile) -> None:
        dialect, head = file.source.dialect, file.source.head
        self._separator, self._decimal, self._width = dialect.separator, dialect.decimal, head.num_columns
        self._names, self._usual, self._line_ends = file.layout.names, dict[int, list[_Spelling]](), set[int]()
        self._unfinished = re.compile(rf"[-+]?\d+{re.escape(dialect.decimal)}|[-+\d.,]*\d[eE][-+]?")
        self._untried = {k for k in file.layout.measured if len(head[k].drop_null()) < 2}
        """Columns with too few cells to show a habit. Their first unfinished number is taken for a cut one."""
        for k in file.layout.measured:
            texts = [text.strip('" ') for text in head.column(k).drop_null().to_pylist() if re.search(r"\d", text)]
            spelled = np.array([self._spell(text) for text in texts if not self._unfinished.fullmatch(text)])
            if 2 * len(spelled) >= len(texts) > 0:  # some writers do spell 167 as "167."
                odd = int(len(spelled) >= 10)  # one may have been cut too
                self._usual[k] = [_Spelling(*each) for each in np.sort(spelled, 0)[[odd, len(spelled) // 2, -1 - odd]]]

    def mend(self, text: str) -> tuple[str, list[tuple[str, str]]]:
        """Whole lines without such cells, and the column and the text of each."""
        lines, cut, quotes = text.split("\n"), [], 0
        for row, line in enumerate(lines):
            if self._separator == " ":
                line = " ".join(line.split())
            start, separator, last = line.rpartition(self._separator)
            column = re.sub(r'"[^"]*"', "", start + separator).count(self._separator)
            quoted, cell = quotes % 2 or start.count('"') % 2, last.strip('" ')
            if not (quoted or re.match(COMMENT, line)) and self._is_cut(cell, column, row < len(lines) - 1):
                lines[row] = start + separator
                cut.append((self._names[column], cell))
            quotes += lines[row].count('"')
        return "\n".join(lines).removesuffix("\n") + "\n" if text else "", cut

    def _is_cut(self, cell: str, column: int, newline: bool) -> bool:
        if column in self._untried and self._unfinished.fullmatch(cell):
            self._untried.remove(column)
            return True
        if column not in self._usual or not re.match(r"[-+]?[\d.,]*\d", cell):
            return False
        if (unfinished := bool(self._unfinished.fullmatch(cell))) or (newline and column == self._width - 1):
            return unfinished
        own, (least, median, most) = self._spell(cell), self._usual[column]
        # What is left of 5.07e-05 or of 5.07e+07 has all its digits, but does not suit its column.
        suits = not 1 <= own.size < 10 or own.size <= 2 * most.size < _EXPONENTS_FROM
        if own.exponent < least.exponent:
            whole = suits = False
        elif own.exponent:
            whole = own.exponent > 1 or suits
        elif not own.fraction and own.whole < least.whole:
            whole = False
        else:  # a column is written to so many decimals, or else to so many digits
            digits = _ALL_DIGITS if median.fraction == most.fraction else min(median.digits, _ALL_DIGITS)
            whole = own.fraction == most.fraction or (own.digits >= digits and suits)
        if whole:
            self._line_ends.add(column)
        elif newline and column in self._line_ends and suits:
            return own.fraction < least.fraction or (not own.fraction and own.whole < least.whole)
        return not whole

    def _spell(self, cell: str) -> _Spelling:
        text = cell.lstrip("+-").replace(self._decimal, ".")
        number, whole = re.match(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text), len(text.partition(".")[0])
        digits, size = (len(number[1].replace(".", "").lstrip("0")), float(number[0])) if number else (0, 0)
        return _Spelling(len(text) - whole, whole, digits, size, len(text.lower().partition("e")[2].lstrip("+-")))
