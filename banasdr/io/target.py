"""What a format is given to write, and what it must refuse because it could not hold it."""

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
from banasdr.io.source import Source
from banasdr.io.time.grid import Ints
from banasdr.naming import listing, plural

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
        source, measured = self.source, set(self.layout.measured)
        text = {k for k, column in enumerate(source.head.columns) if cells.is_text(column)}
        fitting = {k: [pa.float64()] for k in text & measured if self._only_readings(k)}
        hexadecimal = {stat.column for stat in self.layout.status if stat.hexadecimal}
        asked = sorted(text - fitting.keys() - hexadecimal) if source.format == "text" else []
        for table in source.chunks(asked) if asked else ():
            for k, column in zip(asked, table.columns, strict=True):
                if kinds := fitting.get(k, [pa.float64()] if k in measured else [pa.int64(), pa.float64()]):
                    column = pc.ascii_trim_whitespace(pc.unique(column).drop_null())
                    column = column.filter(pc.not_equal(column, source.header.names[k]))  # the header may come again
                    if len(column):
                        fitting[k] = [kind for kind in kinds if _survives(column, kind, source.dialect.decimal)]
        return {k: kinds[0] for k, kinds in fitting.items() if kinds}

    def _only_readings(self, column: int) -> bool:
        """Text in a channel is a marker, which the changes file lists, unless its row or its tag passes through."""
        long_table = self.file.long_table if self.source is not self.file.source else None
        if long_table and (long_table.mixed or self.layout.cell_units):
            return False
        apart = self.file.apart_of_original if long_table else self.file.apart
        return cells.parse(apart.table.column(column), self.source.dialect.decimal)[1] is None


def _is_plain(kind: pa.DataType) -> bool:
    """Whether a cell of this type can be spelled."""
    binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
    return not (binary or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def _survives(text: cells.Column, kind: pa.DataType, decimal: str) -> bool:
    """Whether this type would keep all that the cells say: no leading zero, and no digit past a double's."""
    if kind == pa.int64():
        return cells.all_match(text, _INTEGER)
    values, words = cells.parse(text, decimal)
    if words is not None or pc.any(pc.match_substring_regex(text, r"^[+-]?0\d+$")).as_py():
        return False
    spellings = text, pa.array(values).cast(pa.string())
    digits, kept = (pc.ascii_trim(pc.replace_substring_regex(each, r"[eE].*|\D", ""), "0") for each in spellings)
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

    def differs(self, column: int) -> np.ndarray:
        """In which rows of the output a column is not what its origin was."""
        old, new = self.source.head.column(column), self.table.column(column)
        old = old.take(pa.array(self.origin, mask=self.origin < 0)) if self.moved else old
        return cells.differ(old.cast(new.type), new)

    def spread(self, array: np.ndarray, axis: int, blank: object) -> np.ndarray:
        """A copy of an array that runs along the input's rows, with the output's rows."""
        spread = array.take(np.maximum(self.origin, 0), axis)
        if (self.origin < 0).any():
            np.moveaxis(spread, axis, 0)[self.origin < 0] = np.asarray(blank, array.dtype)
        return spread
