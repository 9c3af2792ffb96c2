"""Workbooks: calamine reads them, openpyxl starts a new one, and `workbook` writes the rows."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.formats.workbook import MOST_COLUMNS, MOST_ROWS, Sheet
from banasdr.io.header import SAMPLE_ROWS, Dialect, decimal_mark, find_header
from banasdr.io.options import ReadOptions
from banasdr.io.rows import Put
from banasdr.io.source import Source, require
from banasdr.io.target import Revision, Target

_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss.000", date: "yyyy-mm-dd", time: "hh:mm:ss.000", timedelta: "[h]:mm:ss.000"}
_STATES = {"Hidden": "hidden", "VeryHidden": "veryHidden"}


def read(path: Path, options: ReadOptions) -> Source:
    sheets = _sheets(path)[0]
    names = [name for name in sheets if name.lower() == (options.sheet or name).lower()]
    if not names:
        raise InputError(f"it has no sheet {options.sheet!r}, only {', '.join(sheets)}")
    name = max(names, key=lambda name: sum(map(_could_be_reading, _sample(sheets[name]))) * len(sheets[name]))
    rows = sheets[name]
    header = find_header([list(map(_text, row)) for row in rows[:SAMPLE_ROWS]])
    data = rows[len(header.rows) :]
    mark = options.decimal or decimal_mark({cell.strip() for cell in _sample(data[:60]) if isinstance(cell, str)})
    table = cells.table_of(_column(column, mark) for column in zip(*data, strict=True))
    notes = (f"the table is on sheet {name!r} (--sheet)",) if len(sheets) > 1 else ()
    other = tuple(f"sheet {each!r}" for each, content in sheets.items() if each != name and content)
    dialect = Dialect(decimal=mark)
    return Source(path, "excel", header, table, dialect=dialect, sheet=name, notes=notes, other_data=other)


def check(target: Target) -> None:
    file, header = target.file, target.source.header
    tags = len(file.long_table.columns) if file.long_table else 1
    rows = file.grid.frames * tags + file.apart_of_original.rows.size
    if rows + len(header.rows) > MOST_ROWS or len(header.names) > MOST_COLUMNS:
        raise InputError(f"a sheet holds {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns: write .csv or .parquet")


def revise(target: Target, revision: Revision) -> None:
    source, layout = target.source, target.layout
    sheet = Sheet(source.path, source.sheet, len(source.header.rows), source.head.num_rows)
    changes: list[dict[int, object]] = [{} for _ in revision.origin]
    for k in range(source.head.num_columns):
        column = revision.table.column(k).take(rows := np.flatnonzero(revision.differs(k)))
        values = column.to_pylist()
        # A column that mixes types is text here, but a new cell gets the usual type.
        if cells.is_text(column) and k not in layout.cell_units and (k in layout.measured or not sheet.holds_text(k)):
            values = [value and _untext(value, source.dialect.decimal) for value in values]
        for row, value in zip(rows.tolist(), values, strict=True):
            changes[row][k] = value
    sheet.save(target.only, revision.origin, changes)


@contextmanager
def sink(target: Target) -> Iterator[Put]:
    """A new workbook. That of an .xls also has the values of its other sheets."""
    source, tables, book = target.source, list[pa.Table](), require("openpyxl", "excel").Workbook()
    yield lambda rows: tables.append(target.typed(rows.table))
    columns = [_values(column) for column in pa.concat_tables(tables).columns]
    own, top = source.sheet or "data", len(source.header.rows)
    contents, states = _sheets(source.path) if source.format == "excel" else ({own: list(source.header.rows)}, {})
    # One row of the table shows how each column is formatted.
    example = [next((cell if type(cell) in _FORMATS else 0 for cell in column if cell), 0) for column in columns]
    contents[own][top:] = [example]
    book.remove(book.active)
    for name, content in contents.items():
        page = book.create_sheet(name)
        page.sheet_state = states.get(name, "visible")
        for row, line in enumerate(content, 1):
            for k, value in ((k, value) for k, value in enumerate(line, 1) if value != ""):
                cell = page.cell(row, k, re.sub(r"[\0-\x08\x0b-\x1f]", " ", value) if isinstance(value, str) else value)
                cell.data_type = "s" if isinstance(value, str) else cell.data_type  # never a formula
                cell.number_format = _FORMATS.get(type(value), "General")
    book.active = next(page for page in book if page.sheet_state == "visible")
    book.save(template := io.BytesIO())
    rows = [dict(enumerate(row)) for row in zip(*columns, strict=True)]
    Sheet(template, own, top, 1).save(target.only, np.full(len(rows), -1), rows)


def _sheets(path: Path) -> tuple[dict[str, list[Sequence[object]]], dict[str, str]]:
    """The rows of each sheet, and whether it is hidden."""
    calamine = require("python_calamine", "excel")
    with path.open("rb") as file:
        book = calamine.CalamineWorkbook.from_filelike(file)
    rows, states = {}, {}
    for sheet in (sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet):
        rows[sheet.name] = book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(skip_empty_area=False)
        states[sheet.name] = _STATES.get(str(sheet.visible).rpartition(".")[2], "visible")
    return rows, states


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


def _untext(text: str, decimal: str) -> object:
    with suppress(ValueError):
        return float(text.replace(decimal, "."))
    with suppress(ValueError):
        return time.fromisoformat(text) if text[2:3] == ":" else datetime.fromisoformat(text)
    return text


def _values(column: cells.Column) -> list:
    """A sheet knows no zone, and no less than a millisecond. Times that have either go as text."""
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        if getattr(kind, "tz", None) or cells.differ(pc.floor_temporal(column, unit="millisecond"), column).any():
            column = column.cast(pa.string())
        else:
            column = column.cast(pa.timestamp("ms") if pa.types.is_timestamp(kind) else pa.time32("ms"))
    return (column.cast(pa.duration("us"), safe=False) if pa.types.is_duration(kind) else column).to_pylist()
