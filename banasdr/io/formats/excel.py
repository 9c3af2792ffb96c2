"""Workbooks: calamine reads xlsx and xls, and openpyxl writes xlsx."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.header import SAMPLE_ROWS, Dialect, decimal_mark, find_header
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source, require

if TYPE_CHECKING:
    from openpyxl.worksheet._write_only import WriteOnlyWorksheet

    from banasdr.io.writing import Put, Target

_MOST_ROWS, _MOST_COLUMNS = 1_048_576, 16_384
_TIME_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss.000", time: "hh:mm:ss.000", timedelta: "[h]:mm:ss.000"}


def read(path: Path, options: ReadOptions) -> Source:
    sheets = _sheets(path, options.sheet)
    name = max(sheets, key=lambda name: sum(map(_could_be_reading, _sample(sheets[name]))) * len(sheets[name]))
    rows = sheets[name]
    header = find_header([list(map(_text, row)) for row in rows[:SAMPLE_ROWS]])
    data = rows[len(header.rows) :]
    mark = options.decimal or decimal_mark({cell.strip() for cell in _sample(data[:60]) if isinstance(cell, str)})
    table = cells.table_of(_column(column, mark) for column in zip(*data, strict=True))
    notes = (f"the table is on sheet {name!r} (--sheet)",) if len(sheets) > 1 else ()
    return Source(path, "excel", header, table, dialect=Dialect(decimal=mark), sheet=name, notes=notes)


@contextmanager
def sink(target: "Target", path: Path) -> Iterator["Put"]:
    """The table takes the place of its own sheet. Other sheets keep their values."""
    source, long_table = target.source, target.file.long_table
    rows = target.file.grid.frames * (len(long_table.columns) if long_table else 1) + len(source.header.rows)
    if rows > _MOST_ROWS or len(source.header.names) > _MOST_COLUMNS:
        raise InputError(f"a sheet holds {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns: write .csv or .parquet")
    book, own = (
        require("openpyxl", "excel").Workbook(write_only=True),
        source.sheet if source.format == "excel" else "data",
    )
    contents: dict[str, Sequence[Sequence[object]]] = {own: source.header.rows}
    if source.format == "excel":
        contents = {**_sheets(source.path, None)}
    contents[own] = contents[own][: len(source.header.rows)]
    sheets = {name: book.create_sheet(name) for name in contents}

    def put(table: pa.Table) -> None:
        columns = [_values(column) for column in target.typed(table).columns]
        _append(sheets[own], list(zip(*columns, strict=True)))

    try:
        for name, content in contents.items():
            _append(sheets[name], content)
        yield put
    finally:  # saving is also what removes openpyxl's own scratch files
        book.save(path)


def _sheets(path: Path, only: str | None) -> dict[str, list[list[object]]]:
    with path.open("rb") as file:
        book = require("python_calamine", "excel").CalamineWorkbook.from_filelike(file)
    names = [name for name in book.sheet_names if only is None or name.lower() == only.lower()]
    if not names:
        raise InputError(f"it has no sheet {only!r}, only {', '.join(book.sheet_names)}")
    return {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False) for name in names
    }


def _sample(rows: Sequence[Sequence[object]]) -> list[object]:
    return [cell for row in rows[len(rows) // 2 :][:30] for cell in row]


def _could_be_reading(cell: object) -> bool:
    return isinstance(cell, float | int) or (isinstance(cell, str) and cell.lstrip("-")[:1].isdigit())


def _text(cell: object) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _column(column: Sequence[object], decimal: str) -> pa.Array:
    values = [None if cell == "" else cell for cell in column]
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {float, int}:
        return pa.array(values, pa.float64())
    if kinds <= {date, datetime}:  # midnight comes as a bare date
        return pa.array([datetime.combine(cell, time()) if type(cell) is date else cell for cell in values])
    if len(kinds) == 1:
        return pa.array(values)
    texts = (_text(cell).replace(".", decimal) if isinstance(cell, float) else cell for cell in values)
    return pa.array([None if cell is None else str(cell) for cell in texts], pa.string())


def _values(column: cells.Column) -> list:
    if pa.types.is_timestamp(column.type):  # a sheet knows neither zones nor nanoseconds
        column = column.cast(pa.timestamp("us"), safe=False)
    return column.to_pylist()


def _append(sheet: "WriteOnlyWorksheet", rows: Sequence[Sequence[object]]) -> None:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def cell(value: object) -> object:
        if value is None or value == "" or value != value:
            return None
        if isinstance(value, float) and float(f"{value:.16g}") == value and abs(value) < 1e300:
            return value
        if isinstance(value, str) or (isinstance(value, int | float) and abs(value) > 2**53):
            made = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", str(value)))
            made.data_type = "s"  # never a formula, and never a number too long for a sheet
        elif isinstance(value, float):
            made = WriteOnlyCell(sheet, repr(value))
            made.data_type = "n"  # openpyxl would drop the 17th digit
        elif type(value) in _TIME_FORMATS:
            made = WriteOnlyCell(sheet, value)
            made.number_format = _TIME_FORMATS[type(value)]
        else:
            return value
        return made

    for row in rows:
        sheet.append([cell(value) for value in row])
