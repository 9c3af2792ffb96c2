"""What a format is given to write, and what it must refuse because it could not hold it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.changes import Log, remark
from banasdr.io.columns import Columns
from banasdr.io.file import ExportFile
from banasdr.io.rows import Rows
from banasdr.io.source import Source
from banasdr.io.time.grid import Ints
from banasdr.naming import listing, plural

Put = Callable[[Rows], object]

_INTEGER = r"^(0|-?[1-9]\d{0,17}|[1-8]\d{18})$"
"""One that fits in 64 bits, and would be spelled the same again."""


@dataclass(frozen=True)
class Target:
    """An output. For a long table, `source` and `layout` are those of its long form, except in a new netCDF file."""

    file: ExportFile
    source: Source
    layout: Columns
    path: Path
    """The name that it will have."""
    scratch: dict[str, Path]
    """Where to write it, by suffix. Only COMTRADE has several files."""
    log: Log

    @property
    def only(self) -> Path:
        return next(iter(self.scratch.values()))

    def typed(self, table: pa.Table) -> pa.Table:
        """For formats that have types: a column of text becomes numbers if every cell of it survives that."""
        columns, decimal, units = table.columns, self.source.dialect.decimal, self.layout.cell_units
        for k, kind in self._types.items():
            if kind == pa.int64():
                columns[k] = pc.ascii_trim_whitespace(columns[k]).cast(kind)
            else:
                columns[k] = pa.array(cells.parse(columns[k], decimal, units.get(k, ""))[0], from_pandas=True)
        return cells.table_of(columns)

    @cached_property
    def _types(self) -> dict[int, pa.DataType]:
        source, decimal = self.source, self.source.dialect.decimal
        text = {k for k, column in enumerate(source.head.columns) if cells.is_text(column)}
        types = dict.fromkeys(filter(self._only_readings, text & set(self.layout.measured)), pa.float64())
        hexadecimal = {stat.column for stat in self.layout.status if stat.hexadecimal}
        asked = sorted(text - types.keys() - hexadecimal) if source.format == "text" else []
        integers, floats, used = set(asked) - set(self.layout.measured), set(asked), set()
        for table in source.chunks(asked) if asked else ():
            for k, column in zip(asked, table.columns, strict=True):
                if k in integers or k in floats:
                    column = pc.ascii_trim_whitespace(pc.unique(column).drop_null())
                    column = column.filter(pc.not_equal(column, source.header.names[k]))  # the header may come again
                    if len(column):
                        used.add(k)
                    if not cells.all_match(column, _INTEGER):
                        integers.discard(k)
                    if not _are_floats(column, decimal):
                        floats.discard(k)
        return types | dict.fromkeys(floats & used, pa.float64()) | dict.fromkeys(integers & used, pa.int64())

    def _only_readings(self, column: int) -> bool:
        """Text in a channel is a marker, which the changes file lists, unless its row or its tag passes through."""
        long_table, apart = self.file.long_table, self.file.apart
        if long_table and self.layout is long_table.layout:
            if long_table.mixed or self.layout.cell_units:
                return False
            apart = self.file.apart_of_original
        return cells.parse(apart.table.column(column), self.source.dialect.decimal)[1] is None


def _is_plain(kind: pa.DataType) -> bool:
    """Whether a cell of this type can be spelled."""
    binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
    return not (binary or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def _are_floats(text: cells.Column, decimal: str) -> bool:
    """Whether numbers would keep all that these cells say: no leading zero, and no digit past a double's."""
    values, words = cells.parse(text, decimal)
    if words is not None or pc.any(pc.match_substring_regex(text, r"^[+-]?0\d+$")).as_py():
        return False
    digits, kept = (
        pc.replace_substring_regex(each, r"[eE].*|\D", "") for each in (text, pa.array(values).cast(pa.string()))
    )
    digits, kept = (pc.ascii_trim(each, "0") for each in (digits, kept))
    return not cells.differ(digits, kept).any()


def check_holds(file: ExportFile, kind: str, joined: bool, log: Log) -> None:
    """Refuse a format that could not hold some of a file's data, and list what else it leaves behind."""
    source, layout = file.original
    if kind == source.format and not joined:
        return
    own = f"write {'a folder' if joined else 'its own format'}"
    if source.other_data and not file.options.sheet:
        raise InputError(
            f"the output could not hold {listing(source.other_data)}: {own}, or take one table alone with --sheet"
        )
    if (joined or kind == "netcdf") and (rows := file.apart_of_original.rows.size):
        raise InputError(f"the output could not hold {plural(rows, 'row')} with no place on the grid: {own}")
    for name, column in zip(layout.names, source.head.columns, strict=True):
        if kind != "parquet" and not _is_plain(column.type):
            raise InputError(f"the output could not hold column {name!r}, which is {column.type}: write .parquet")
    for name, text in (dict.fromkeys(source.other_data, "") | source.attributes).items():
        log(remark(name, "dropped", "format", text))
    if (joined or kind == "netcdf") and file.clock and file.stamps[0][1].drift.any():
        log(remark(layout.names[layout.time[0]], "rewritten", "format", "the grid's times, for stamps that lie off it"))
    if source.header.titles and (joined or kind not in ("text", "excel")):
        log(remark("header", "dropped", "format", " | ".join(source.header.titles)))


@dataclass(frozen=True)
class Revision:
    """A whole output beside its input, for formats that are written by changing a copy of the file."""

    source: Source
    table: pa.Table
    origin: Ints

    @cached_property
    def moved(self) -> bool:
        """Whether rows were restored, merged or sorted."""
        return not np.array_equal(self.origin, np.arange(self.source.head.num_rows))

    def changed(self, column: int) -> tuple[Ints, cells.Column]:
        """The rows of the output in which a column is not what its origin was, and their cells."""
        old, new = self.source.head.column(column), self.table.column(column)
        old = old.take(pa.array(self.origin, mask=self.origin < 0)) if self.moved else old
        rows = np.flatnonzero(cells.differ(old.cast(new.type), new))
        return rows, new.take(rows)

    def spread(self, array: np.ndarray, axis: int, blank: object) -> np.ndarray:
        """A copy of an array that runs along the input's rows, with the output's rows."""
        spread = array.take(np.maximum(self.origin, 0), axis)
        if (self.origin < 0).any():
            np.moveaxis(spread, axis, 0)[self.origin < 0] = np.asarray(blank, array.dtype)
        return spread
