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
from banasdr.io.columns import Columns
from banasdr.io.export import Export
from banasdr.io.file import ExportFile, RowReader, blame
from banasdr.io.joined import join, joined_file
from banasdr.io.paths import PathLike, atomic_path, check_format, check_outputs, format_of, output_suffix, stem
from banasdr.io.source import Source, handler

Put = Callable[[pa.Table], object]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Target:
    """The table that a sink is given. For a long table, `source` and `layout` are those of its long form."""

    file: ExportFile
    source: Source
    layout: Columns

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


def _output_paths(export: Export, path: PathLike | Sequence[PathLike]) -> list[Path]:
    """Where each file of an export goes. A folder takes them under their own names, and one file takes them all."""
    outputs = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    if len(outputs) == 1 and outputs[0].is_dir():
        outputs = [outputs[0] / (stem(own) + output_suffix(own)) for own in export.paths]
    if len(outputs) != 1 and len({output.resolve() for output in outputs}) != len(export.paths):
        raise InputError(f"{len(export.paths)} files need as many different outputs, or one, or a folder that exists")
    check_outputs(outputs, export.paths)
    for output in outputs:
        check_format(output, export.paths)
    return outputs


class Writer:
    """Takes the repaired frames of an export in order, in blocks of any length."""

    def __init__(self, export: Export, rows: Sequence[RowReader], sinks: Sequence[Put]) -> None:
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
            for file, rows in zip(export.files, self._rows, strict=True):
                own = slice(first, first := first + len(file.layout.measured))
                with blame(file.source.path):
                    table, present = rows.take(start, self.frames)
                marked = np.ascontiguousarray(mask[block, own].T)
                for j in np.flatnonzero(marked.any(axis=1)):
                    at = np.flatnonzero(marked[j])
                    held = table.column(file.layout.measured[j]).take(at)
                    old[low + at, own.start + j] = cells.parse(held, file.source.dialect.decimal)[0]
                tables.append(mend(file, table, start, present, values[block, own].T, marked))
            tables = tables if len(tables) == len(self._sinks) else [join(export, start, tables)]
            for put, table in zip(self._sinks, tables, strict=True):
                put(table)
        return old


@contextmanager
def open_writer(export: Export, path: PathLike | Sequence[PathLike]) -> Iterator[Writer]:
    """A `Writer` whose files appear only once every frame has been written."""
    outputs = _output_paths(export, path)
    with ExitStack() as renames, ExitStack() as handles:
        scratch = [renames.enter_context(atomic_path(output)) for output in outputs]
        rows = [RowReader(file) for file in export.files]
        for file, own in zip(export.files, rows, strict=True):
            file.writers.append(own)
            handles.callback(file.writers.remove, own)
        files = export.files if len(outputs) == len(export.files) else [joined_file(export)]
        writer = Writer(
            export, rows, [handles.enter_context(_sink(*pair)) for pair in zip(files, scratch, strict=True)]
        )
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


@contextmanager
def _sink(file: ExportFile, path: Path) -> Iterator[Put]:
    if file.long_table is None or format_of(path) == "netcdf":
        with handler(path).sink(Target(file, file.source, file.layout), path) as put:
            yield put
        return
    tables: list[pa.Table] = []
    with handler(path).sink(Target(file, file.long_table.source, file.long_table.layout), path) as put:
        yield tables.append
        for batch in file.long_table.restack(pa.concat_tables(tables), file.constants).to_batches(200_000):
            put(pa.Table.from_batches([batch]))


def mend(file: ExportFile, table: pa.Table, start: int, present: Mask, values: NDArray, changed: Mask) -> pa.Table:
    """The rows of some frames as they go out. `values` and `changed` are (channel, frame)."""
    layout, dialect, columns = file.layout, file.source.dialect, table.columns
    absent = ~present
    if absent.any():
        restored = restored_cells(file, file.grid.nanoseconds(start + np.flatnonzero(absent)), table, file.constants)
        for k, column in restored.items():
            columns[k] = cells.replace(columns[k], absent, column)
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


def restored_cells(
    file: ExportFile, instants: NDArray, like: pa.Table, constants: dict[int, pa.Scalar]
) -> dict[int, pa.Array]:
    """The columns that absent rows get: their time stamps, and the values of the columns that never vary."""
    columns: dict[int, pa.Array] = {}
    for clock, lag in file.stamps:
        stamps = clock.spell(lag.stamps(instants), [like.column(k).type for k in clock.columns])
        columns |= dict(zip(clock.columns, stamps, strict=True))
    return columns | {k: pa.repeat(value, len(instants)) for k, value in constants.items()}
