"""Parquet, in batches. A column's quantity and unit travel in its field's metadata."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.header import Header
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source

if TYPE_CHECKING:
    from banasdr.io.writing import Put, Target

CHUNK_CELLS = 1_000_000


def read(path: Path, options: ReadOptions) -> Source:
    with pq.ParquetFile(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
    if not rows:
        raise InputError("it has no rows of numbers")
    notes = [field.metadata or {} for field in schema]
    units, types, stations = (
        [note.get(key, b"").decode() for note in notes] for key in (b"unit", b"quantity", b"station")
    )
    names = ["" if name.startswith("__index_level_") else name for name in schema.names]
    head = next(_chunks(path, 0, None))
    rest = partial(_chunks, path, 1) if head.num_rows < rows else None
    return Source(path, "parquet", Header.of(names, units, types, stations=stations), head, rest)


@contextmanager
def sink(target: "Target", path: Path) -> Iterator["Put"]:
    with ExitStack() as stack:
        writers: list[pq.ParquetWriter] = []

        def put(table: pa.Table) -> None:
            table = target.typed(table)
            if not writers:
                plain = [k for k in range(table.num_columns) if k not in target.layout.measured]
                schema = _schema(target, table.schema.types)
                # A dictionary of readings that never repeat costs time and saves nothing.
                writer = pq.ParquetWriter(path, schema, use_dictionary=[schema.names[k] for k in plain])
                writers.append(stack.enter_context(writer))
            writers[0].write_table(pa.Table.from_arrays(table.columns, schema=writers[0].schema))

        yield put


def _chunks(path: Path, skip: int, columns: Sequence[int] | None) -> Iterator[pa.Table]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            names = file.schema_arrow.names
            by_name = columns is not None and len(set(names)) == len(names)
            wanted = [names[k] for k in columns or ()] if by_name else None
            batches = file.iter_batches(max(CHUNK_CELLS // len(names), 1000), columns=wanted, use_threads=False)
            for batch in islice(batches, skip, None):
                batch = batch if columns is None else batch.select(wanted or list(columns))
                yield cells.table_of(map(_plain, batch.columns))
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"it is damaged or cut short ({str(error).splitlines()[0]})") from error


def _plain(column: pa.Array) -> pa.Array:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column


def _schema(target: "Target", types: Sequence[pa.DataType]) -> pa.Schema:
    if target.source.format == "parquet":
        own = pq.read_schema(target.source.path)
        fields = [field.with_type(kind).with_nullable(True) for field, kind in zip(own, types, strict=True)]
        return pa.schema(fields, own.metadata)
    header, layout = target.source.header, target.layout
    notes = {k: {"unit": unit} for k, unit in enumerate(header.units) if unit}
    if target.file.long_table is None:
        for k, channel in zip(layout.measured, layout.channels, strict=True):
            notes[k] = {"quantity": channel.quantity, "unit": channel.unit, "station": channel.station}
    return pa.schema(pa.field(name, types[k], metadata=notes.get(k)) for k, name in enumerate(layout.names))
