"""Parquet, in batches. A column's quantity and unit travel in its field's metadata."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.header import Header
from banasdr.io.options import ReadOptions
from banasdr.io.rows import Put, Rows
from banasdr.io.source import Source
from banasdr.io.target import Target

CHUNK_CELLS = 1_000_000
_FACTS = (b"unit", b"quantity", b"station")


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
    names = ["" if name.startswith("__index_level_") else name for name in schema.names]
    facts = ([(field.metadata or {}).get(key, b"").decode() for field in schema] for key in _FACTS)
    return Header.of(names, *facts)


@contextmanager
def sink(target: Target) -> Iterator[Put]:
    same, measured = _Original(target) if target.source.format == "parquet" else None, set(target.layout.measured)
    schema, codec = (same.schema, same.codec) if same else (_schema(target), "snappy")
    # A dictionary of readings that never repeat costs time and saves nothing.
    plain = [name for k, name in enumerate(schema.names) if k not in measured]
    with pq.ParquetWriter(target.only, schema, use_dictionary=plain, compression=codec) as writer:

        def put(rows: Rows) -> None:
            columns = same.restore(rows) if same else target.typed(rows.table).columns
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))

        yield put


class _Original:
    """The types, categories, compression and pandas index of the input."""

    def __init__(self, target: Target) -> None:
        with pq.ParquetFile(target.source.path) as file:
            schema, first = file.schema_arrow, next(file.iter_batches(1000)).columns
            codec = file.metadata.row_group(0).column(0).compression
            index = (schema.pandas_metadata or {}).get("index_columns", ())
            self._labels = {
                k: file.read([field.name]).column(0).to_numpy()
                for k, field in enumerate(schema)
                if field.name in index and field.name.startswith("__index") and pa.types.is_integer(field.type)
            }
        frame, measured, fields = target.file.frame, set(target.layout.measured), []
        restores = bool(target.file.long_table) or np.unique(frame[frame >= 0]).size < target.file.grid.frames
        for k, field in enumerate(schema):
            nulls = not pa.types.is_floating(field.type) if k in measured else restores and k not in target.layout.time
            fields.append(field.with_nullable(field.nullable or nulls))
        self.schema = pa.schema(fields, schema.metadata)
        self.codec = codec.replace("UNCOMPRESSED", "NONE").removesuffix("_RAW")
        self._categories = {k: own.dictionary for k, own in enumerate(first) if pa.types.is_dictionary(own.type)}
        self._frame, self._done, self._restored = None if target.file.long_table else frame, 0, 0

    def restore(self, rows: Rows) -> list[cells.Column]:
        columns, absent = rows.table.columns, rows.origin < 0
        for k, labels in self._labels.items() if absent.any() else ():
            columns[k] = cells.replace(columns[k], absent, pa.array(self._new_labels(labels, absent)))
        self._done, self._restored = self._done + len(absent), self._restored + int(absent.sum())
        for k, field in enumerate(self.schema):
            if k in self._categories:
                column = cells.flat(columns[k]).cast(field.type.value_type)
                known = pc.unique(pa.concat_arrays([self._categories[k], column.drop_null()]))
                codes = pc.index_in(column, known).cast(field.type.index_type)
                columns[k] = pa.DictionaryArray.from_arrays(codes, known, ordered=field.type.ordered)
            elif not field.nullable and pa.types.is_floating(field.type):
                columns[k] = columns[k].fill_null(np.nan)
        return columns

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


def _schema(target: Target) -> pa.Schema:
    header, layout, types = target.source.header, target.layout, target.typed(target.source.head[:0]).schema.types
    notes = {k: {"unit": unit} for k, unit in enumerate(header.units) if unit}
    if target.file.long_table is None:
        for k, channel in zip(layout.measured, layout.channels, strict=True):
            notes[k] = {"quantity": channel.quantity, "unit": channel.unit, "station": channel.station}
    return pa.schema(pa.field(name, types[k], metadata=notes.get(k)) for k, name in enumerate(layout.names))
