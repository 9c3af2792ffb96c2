"""Parquet, in batches. A column's quantity and unit travel in its field's metadata."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.header import Header
from banasdr.io.options import ReadOptions
from banasdr.io.rows import Rows
from banasdr.io.source import Source

if TYPE_CHECKING:
    from banasdr.io.target import Put, Target

CHUNK_CELLS = 1_000_000


def read(path: Path, options: ReadOptions) -> Source:
    with pq.ParquetFile(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
    if not rows:
        raise InputError("it has no rows of numbers")
    head = next(_chunks(path, 0, None))
    rest = partial(_chunks, path, head.num_rows) if head.num_rows < rows else None
    told = {repr(key)[2:-1]: repr(value)[2:-1] for key, value in (schema.metadata or {}).items() if key != b"pandas"}
    return Source(path, "parquet", header_of(schema), head, rest, attributes=told)


def header_of(schema: pa.Schema) -> Header:
    notes = [field.metadata or {} for field in schema]
    units, types, stations = (
        [note.get(key, b"").decode() for note in notes] for key in (b"unit", b"quantity", b"station")
    )
    return Header.of(
        ["" if name.startswith("__index_level_") else name for name in schema.names], units, types, stations
    )


@contextmanager
def sink(target: "Target") -> Iterator["Put"]:
    same = _Original(target) if target.source.format == "parquet" else None
    with ExitStack() as stack:
        writers: list[pq.ParquetWriter] = []

        def put(rows: Rows) -> None:
            table = same.restore(rows) if same else target.typed(rows.table)
            if not writers:
                schema, measured = (
                    same.schema if same else _schema(target, table.schema.types),
                    set(target.layout.measured),
                )
                # A dictionary of readings that never repeat costs time and saves nothing.
                plain = [name for k, name in enumerate(schema.names) if k not in measured]
                writer = pq.ParquetWriter(
                    target.only, schema, use_dictionary=plain, compression=same.codec if same else "snappy"
                )
                writers.append(stack.enter_context(writer))
            writers[0].write_table(pa.Table.from_arrays(table.columns, schema=writers[0].schema))

        yield put


class _Original:
    """The types, categories, compression and pandas index of the input."""

    def __init__(self, target: "Target") -> None:
        frame, layout = target.file.frame, target.layout
        with pq.ParquetFile(target.source.path) as file:
            schema, first = file.schema_arrow, next(file.iter_batches(1000))
            self.codec = (
                file.metadata.row_group(0).column(0).compression.replace("UNCOMPRESSED", "NONE").removesuffix("_RAW")
            )
            about = schema.pandas_metadata or {}
            labels = [name for name in about.get("index_columns", ()) if isinstance(name, str) and name in schema.names]
            labels = [
                name for name in labels if name.startswith("__index") and pa.types.is_integer(schema.field(name).type)
            ]
            self._labels = {schema.names.index(name): file.read([name]).column(0).to_numpy() for name in labels}
        restores = bool(target.file.long_table) or np.unique(frame[frame >= 0]).size < target.file.grid.frames
        measured, self._frame, self._restored = set(layout.measured), None if target.file.long_table else frame, 0
        fields = [
            field.with_nullable(
                field.nullable
                or (not pa.types.is_floating(field.type) if k in measured else restores and k not in layout.time)
            )
            for k, field in enumerate(schema)
        ]
        self.schema, self._done = pa.schema(fields, schema.metadata), 0
        self._categories = {
            k: own.dictionary for k, own in enumerate(first.columns) if pa.types.is_dictionary(own.type)
        }

    def restore(self, rows: Rows) -> pa.Table:
        columns, absent = rows.table.columns, rows.origin < 0
        for k, labels in self._labels.items() if absent.any() else ():
            columns[k] = cells.replace(columns[k], absent, pa.array(self._new_labels(labels, absent)))
        self._done, self._restored = self._done + len(absent), self._restored + int(absent.sum())
        for k, field in enumerate(self.schema):
            if k in self._categories:
                column, known = cells.flat(columns[k]).cast(field.type.value_type), self._categories[k]
                known = pc.unique(pa.concat_arrays([known, column.drop_null()]))
                codes = pc.index_in(column, known).cast(field.type.index_type)
                columns[k] = pa.DictionaryArray.from_arrays(codes, known, ordered=field.type.ordered)
            elif not field.nullable and pa.types.is_floating(field.type):
                columns[k] = columns[k].fill_null(np.nan)
        return cells.table_of(columns)

    def _new_labels(self, labels: np.ndarray, absent: np.ndarray) -> np.ndarray:
        """Where the index counts frames, restored rows get the labels that they lost. Otherwise they get new ones."""
        if self._frame is not None and (self._frame >= 0).all() and np.ptp(self._frame):
            step = np.ptp(labels) // np.ptp(self._frame)
            if step and not np.ptp(labels - step * self._frame):
                return labels.min() + step * (self._done + np.flatnonzero(absent))
        return labels.max() + 1 + self._restored + np.arange(absent.sum())


def _chunks(path: Path, skip: int, columns: Sequence[int] | None) -> Iterator[pa.Table]:
    """The rows after the first `skip`. Where a batch ends depends on which columns are read."""
    done = 0
    with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        names = file.schema_arrow.names
        by_name = columns is not None and len(set(names)) == len(names)
        wanted = [names[k] for k in columns or ()] if by_name else None
        batches = file.iter_batches(max(CHUNK_CELLS // len(names), 1000), columns=wanted, use_threads=False)
        for batch in batches:
            batch, done = batch.slice(min(max(skip - done, 0), batch.num_rows)), done + batch.num_rows
            if batch.num_rows:
                batch = batch if columns is None else batch.select(wanted or list(columns))
                yield cells.table_of(map(cells.plain, batch.columns))
        if done != file.metadata.num_rows:
            raise InputError(f"it is damaged: it declares {file.metadata.num_rows:,} rows, but holds {done:,}")


def _schema(target: "Target", types: Sequence[pa.DataType]) -> pa.Schema:
    header, layout = target.source.header, target.layout
    notes = {k: {"unit": unit} for k, unit in enumerate(header.units) if unit}
    if target.file.long_table is None:
        for k, channel in zip(layout.measured, layout.channels, strict=True):
            notes[k] = {"quantity": channel.quantity, "unit": channel.unit, "station": channel.station}
    return pa.schema(pa.field(name, types[k], metadata=notes.get(k)) for k, name in enumerate(layout.names))
