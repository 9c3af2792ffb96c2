"""Put repaired values back among a file's own cells."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from banasdr.errors import InputError
from banasdr.io import cells, status
from banasdr.io.atomic import atomic_path
from banasdr.io.export import Export, PathLike
from banasdr.io.joined import join, joined_part
from banasdr.io.layout import Layout
from banasdr.io.part import Part, Rows, blame
from banasdr.io.source import Source, format_of, handler

Put = Callable[[pa.Table], object]
Mask = NDArray[np.bool_]
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".gz")


@dataclass(frozen=True)
class Target:
    """The table that a sink is given. For a long table, `source` and `layout` are those of its long form."""

    part: Part
    source: Source
    layout: Layout

    def typed(self, table: pa.Table) -> pa.Table:
        """For formats that have types: text becomes numbers where its column's first rows are all numbers."""
        columns, decimal = table.columns, self.source.dialect.decimal
        for k, column in enumerate(columns):
            kind = self._types[k] if cells.is_text(column) else None
            if kind == pa.float64():
                values = cells.parse(column, decimal)[0]
                columns[k] = pa.array(values, mask=np.isnan(values))
            elif kind == pa.int64():
                if not cells.all_match(column, cells.INTEGER):
                    raise InputError(f"column {self.layout.names[k]!r} mixes whole numbers with other text: write .csv")
                columns[k] = pc.ascii_trim_whitespace(column).cast(kind)
        return cells.table_of(columns)

    @cached_property
    def _types(self) -> list[pa.DataType | None]:
        types = []
        for k, column in enumerate(self.source.head.columns):
            if not cells.is_text(column) or k in self.layout.measured:
                types.append(pa.float64())
            elif any(stat.column == k and stat.hexadecimal for stat in self.layout.status) or not column.drop_null():
                types.append(None)
            elif cells.all_match(column, cells.INTEGER):
                types.append(pa.int64())
            else:
                words = cells.parse(column, self.source.dialect.decimal)[1]
                types.append(pa.float64() if words is None else None)
        return types


def output_suffix(path: PathLike) -> str:
    """The suffix that keeps an input's format, or ".csv" if that format cannot be written."""
    path = Path(path)
    if not _writable(path):
        return ".csv"
    return "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix


def output_paths(export: Export, path: PathLike | Sequence[PathLike]) -> list[Path]:
    """Where each file of an export goes. A folder takes them under their own names, and one file takes them all."""
    outputs = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    if len(outputs) == 1 and outputs[0].is_dir():
        outputs = [outputs[0] / (own.name if _writable(own) else f"{own.stem}.csv") for own in export.paths]
    if len(outputs) != 1 and len({output.resolve() for output in outputs}) != len(export.paths):
        raise InputError(f"{len(export.paths)} files need as many different outputs, or one, or a folder that exists")
    for output in outputs:
        if output.exists() and any(output.samefile(own) for own in export.paths):
            raise InputError(f"cannot write {output}: it is an input, and inputs are never overwritten")
        odd = format_of(output) == "text" and output.suffix.lower() not in (
            *_TEXT,
            *(own.suffix.lower() for own in export.paths),
        )
        if odd or not _writable(output):
            raise InputError(f"cannot write {output}: choose .csv, .tsv, .csv.gz, .parquet, .xlsx or .nc")
    return outputs


class Writer:
    """Takes the repaired frames of an export in order, in blocks of any length."""

    def __init__(self, export: Export, rows: Sequence[Rows], sinks: Sequence[Put]) -> None:
        self._export, self._rows, self._sinks = export, rows, sinks
        self.frames = 0

    def write(self, repaired: ArrayLike, changed: ArrayLike) -> NDArray[np.float64]:
        """Write the next frames. Only the cells marked in `changed` are taken from `repaired`; NaN empties one.

        Returns the numbers that those cells held, markers and invalid readings included, and NaN elsewhere.
        """
        values, mask, export = np.asarray(repaired), np.asarray(changed, bool), self._export
        if (
            not values.shape == mask.shape == (len(values), len(export.channels))
            or self.frames + len(values) > export.frames
        ):
            raise ValueError(f"blocks of shape {values.shape} and {mask.shape} do not fit the rest of the export")
        old = np.full(values.shape, np.nan)
        for low in range(0, len(values), export.block_frames):
            block, first, tables = slice(low, low + export.block_frames), 0, []
            start, self.frames = self.frames, self.frames + len(values[block])
            for part, rows in zip(export.parts, self._rows, strict=True):
                own = slice(first, first := first + len(part.layout.measured))
                with blame(part.source.path):
                    table, present = rows.take(start, self.frames)
                marked = np.ascontiguousarray(mask[block, own].T)
                for j in np.flatnonzero(marked.any(axis=1)):
                    at = np.flatnonzero(marked[j])
                    held = table.column(part.layout.measured[j]).take(at)
                    old[low + at, own.start + j] = cells.parse(held, part.source.dialect.decimal)[0]
                tables.append(mend(part, table, start, present, values[block, own].T, marked))
            tables = tables if len(tables) == len(self._sinks) else [join(export, start, tables)]
            for put, table in zip(self._sinks, tables, strict=True):
                put(table)
        return old


@contextmanager
def open_writer(export: Export, path: PathLike | Sequence[PathLike]) -> Iterator[Writer]:
    """A `Writer` whose files appear only once every frame has been written."""
    outputs = output_paths(export, path)
    with ExitStack() as renames, ExitStack() as files:
        scratch = [renames.enter_context(atomic_path(output)) for output in outputs]
        rows = [Rows(part) for part in export.parts]
        for part, own in zip(export.parts, rows, strict=True):
            part.writers.append(own)
            files.callback(part.writers.remove, own)
        parts = export.parts if len(outputs) == len(export.parts) else [joined_part(export)]
        writer = Writer(export, rows, [files.enter_context(_sink(*pair)) for pair in zip(parts, scratch, strict=True)])
        yield writer
        if writer.frames != export.frames:
            raise ValueError(f"only {writer.frames} of {export.frames} frames were written")


def write(export: Export, repaired: ArrayLike, changed: ArrayLike, path: PathLike | Sequence[PathLike]) -> None:
    """Write an export again in its own layout, with the cells marked in `changed` taken from `repaired`.

    Both are (time, channel). The suffix of `path` chooses the format. Merged files go to a folder or a path each,
    or else side by side into one table.
    """
    with open_writer(export, path) as writer:
        writer.write(repaired, changed)


def _writable(path: Path) -> bool:
    return format_of(path) not in ("matlab", "comtrade") and path.suffix.lower() not in (".xls", ".xlsm")


@contextmanager
def _sink(part: Part, path: Path) -> Iterator[Put]:
    if part.stack is None or format_of(path) == "netcdf":
        with handler(path).sink(Target(part, part.source, part.layout), path) as put:
            yield put
        return
    tables: list[pa.Table] = []
    with handler(path).sink(Target(part, part.stack.source, part.stack.layout), path) as put:
        yield tables.append
        for batch in part.stack.restack(pa.concat_tables(tables), part.constants).to_batches(200_000):
            put(pa.Table.from_batches([batch]))


def mend(part: Part, table: pa.Table, start: int, present: Mask, values: NDArray, changed: Mask) -> pa.Table:
    """The rows of some frames as they go out. `values` and `changed` are (channel, frame)."""
    layout, dialect, columns = part.layout, part.source.dialect, table.columns
    absent = ~present
    if absent.any():
        _restore(part, columns, start + np.flatnonzero(absent), absent)
    emptied = np.tile(absent, (len(changed), 1)) if dialect.empty else np.zeros_like(changed)
    for stat in layout.status:
        own = list(stat.channels)
        words = stat.decode(columns[stat.column])
        mended = (changed[own] & ~np.isnan(values[own])).any(0)
        # Once the frame is valid again, the next tool would believe whatever was not repaired in it.
        emptied[own] |= mended & (words & status.INVALID > 0)
        angles = [j for j in own if layout.channels[j].period]
        cleared = status.INVALID | status.PMU_ERROR | np.where(changed[angles].all(0), status.BAD_TIME, 0)
        words = np.where(mended, words & ~cleared | status.MODIFIED, words | status.INVALID)
        like, marked = columns[stat.column].type, mended | absent
        if pa.types.is_integer(like) and like.bit_width < 16:
            columns[stat.column] = columns[stat.column].cast(like := pa.int32())
        columns[stat.column] = cells.replace(columns[stat.column], marked, stat.encode(words[marked], like))
    for j, k in enumerate(layout.measured):
        if not (cells.is_text(columns[k]) or pa.types.is_floating(columns[k].type)):
            columns[k] = columns[k].cast(pa.float64(), safe=False)
        if (marked := changed[j] | emptied[j]).any():
            new = np.where(changed[j, marked], values[j, marked], np.nan)
            columns[k] = cells.replace(
                columns[k], marked, cells.spell(new, columns[k].type, dialect.decimal, dialect.empty)
            )
    return cells.table_of(columns)


def _restore(part: Part, columns: list[cells.Column], frames: NDArray, absent: Mask) -> None:
    """Give absent rows their time stamps, and the values of the columns that never vary."""
    for clock, lag in part.stamps:
        stamps = clock.spell(lag.stamps(part.grid.nanoseconds(frames)), [columns[k].type for k in clock.columns])
        for k, spelled in zip(clock.columns, stamps, strict=True):
            columns[k] = cells.replace(columns[k], absent, spelled)
    for k, value in part.constants.items():
        columns[k] = cells.replace(columns[k], absent, pa.repeat(value, len(frames)))
