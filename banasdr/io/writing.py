"""An export goes out again: its own rows, with the repaired cells in them and the absent rows restored."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.changes import Log, ignore, remark
from banasdr.io.digits import Floats
from banasdr.io.export import Export
from banasdr.io.file import ExportFile, blame
from banasdr.io.header import Header
from banasdr.io.mending import Written, mend
from banasdr.io.paths import PathLike, atomic_path, check_outputs, output_files, output_format, output_suffix, stem
from banasdr.io.rows import Apart, Put, RowReader, Rows, places_of
from banasdr.io.source import Source, handler
from banasdr.io.target import Revision, Target, check_holds
from banasdr.naming import unique

_LONG_ROWS = 200_000
"""A long table goes to its format so many rows at a time."""


class Writer:
    """Takes the repaired frames of an export in order, in blocks of any length."""

    def __init__(self, export: Export, kinds: Sequence[str], sinks: Sequence[Put], log: Log) -> None:
        self._export, self._kinds, self._sinks, self._log = export, kinds, sinks, log
        self.readers = [
            RowReader(file.source, file.frame, None if file.long_table else log, file.layout.names)
            for file in export.files
        ]
        self.frames = 0

    def write(self, repaired: ArrayLike, changed: ArrayLike) -> Floats:
        """Write the next frames. Only the cells marked in `changed` are taken from `repaired`; NaN empties one.

        Returns the numbers that those cells held, markers and invalid readings included, and NaN elsewhere.
        """
        return self.put(repaired, changed).old.T

    def put(self, repaired: ArrayLike, changed: ArrayLike) -> Written:
        """As `write`, but tells all that the changed cells held and now hold."""
        values, mask, export = np.asarray(repaired, float), np.asarray(changed, bool), self._export
        if not values.shape == mask.shape == (min(len(values), export.frames - self.frames), len(export.channels)):
            raise ValueError(f"blocks of shape {values.shape} and {mask.shape} do not fit the rest of the export")
        whole = Written(np.empty(values.T.shape), np.empty(values.T.shape), {})
        for low in range(0, len(values), export.block_frames):
            block, first, parts = slice(low, low + export.block_frames), 0, []
            start, self.frames = self.frames, self.frames + len(values[block])
            for file, kind, reader in zip(export.files, self._kinds, self.readers, strict=True):
                own = slice(first, first := first + len(file.layout.measured))
                with blame(file.source.path):
                    table, origin = reader.take(start, self.frames)
                fills, marked = values[block, own].T.copy(), np.ascontiguousarray(mask[block, own].T)
                _round(fills, marked, file, kind)
                table, written = mend(file, table, start, origin >= 0, fills, marked, self._log)
                whole.paste(written, own, block)
                parts.append(Rows(table, origin))
            if len(parts) > len(self._sinks):
                parts = [Rows(_join(export, start, [rows.table for rows in parts]), np.arange(start, self.frames))]
            for put, rows in zip(self._sinks, parts, strict=True):
                put(rows)
        return whole


@contextmanager
def open_writer(export: Export, path: PathLike | Sequence[PathLike], log: Log = ignore) -> Iterator[Writer]:
    """A `Writer` whose files appear only once every frame has been written.

    `log` is told of each change that is not to a reading: a status word, a merged row, an attribute left behind.
    """
    if type(export) is not Export:
        raise InputError("consecutive files are written only by `banasdr recover FILES -o FOLDER`")
    outputs = _output_paths(export, path)
    joined = len(outputs) < len(export.files)
    kinds = list(map(output_format, outputs, export.paths)) * (len(export.files) if joined else 1)
    if joined and kinds[0] in ("comtrade", "matlab", "c37118"):
        raise InputError(f"cannot write {outputs[0]}: merged files go to a folder, or to .csv, .parquet, .xlsx or .nc")
    for file, kind in zip(export.files, kinds, strict=True):
        with blame(file.source.path):
            check_holds(file, kind, joined, log)
    with ExitStack() as renames, ExitStack() as handles:
        sinks = []
        for file, output, kind in zip([_joined_file(export)] if joined else export.files, outputs, kinds, strict=False):
            parts = output_files(output, file.source.path)
            scratch = {suffix: renames.enter_context(atomic_path(part)) for suffix, part in parts.items()}
            gridded = kind == "netcdf" != file.source.format
            source, layout = (file.source, file.layout) if gridded else file.original
            sinks.append(handles.enter_context(_sink(Target(file, source, layout, output, scratch, log), kind)))
        writer = Writer(export, kinds, sinks, log)
        for file, reader in zip(export.files, writer.readers, strict=True):
            file.writers.append(reader)
            handles.callback(file.writers.remove, reader)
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


def _round(values: Floats, changed: np.ndarray, file: ExportFile, kind: str) -> None:
    """Make the changed values, (channel, frame), what their columns will hold in this format."""
    for j in np.flatnonzero(changed.any(axis=1)).tolist():
        if kind == file.source.format and (packing := file.source.packing.get(file.layout.measured[j])):
            values[j, changed[j]] = packing.nearest(values[j, changed[j]])
        elif kind in ("text", "excel"):
            values[j, changed[j]] = file.layout.digits(j).round(values[j, changed[j]])


def _output_paths(export: Export, path: PathLike | Sequence[PathLike]) -> list[Path]:
    """Where each file of an export goes. A folder takes them under their own names, and one file takes them all."""
    outputs = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    if len(outputs) == 1 and outputs[0].is_dir():
        outputs = [outputs[0] / (stem(own) + output_suffix(own)) for own in export.paths]
    if len(outputs) != 1 and not len(outputs) == len({output.resolve() for output in outputs}) == len(export.paths):
        raise InputError(f"{len(export.paths)} files need as many different outputs, or one, or a folder that exists")
    check_outputs([part for parts in map(output_files, outputs, export.paths) for part in parts.values()], export.paths)
    return outputs


@contextmanager
def _sink(target: Target, kind: str) -> Iterator[Put]:
    """Takes a row for each frame, and gives the format every row of the output."""
    file, apart, parts = target.file, target.file.apart_of_original, list[Rows]()
    if apart.headers:
        target.log(remark("header", "merged", "repeated", f"{apart.headers} rows"))
    with _format_sink(target, kind) as put:
        if file.long_table is None:
            yield apart.among(put, file.frame, file.grid.frames)
            return
        yield parts.append
        wide = Rows.join(parts)
        rows = file.long_table.restack(wide.table, file.frame, target.log)
        if target.source is file.source:
            put(wide)
            return
        put = apart.among(put, places_of(rows.origin, target.source.head.num_rows), len(rows.origin))
        for start in range(0, len(rows.origin), _LONG_ROWS):
            put(rows.cut(start, start + _LONG_ROWS))


@contextmanager
def _format_sink(target: Target, kind: str) -> Iterator[Put]:
    """A format that holds more than a table revises a copy of the file. Others take rows as they come."""
    module, parts = handler(kind), list[Rows]()
    if hasattr(module, "check"):
        module.check(target)
    if kind == target.source.format and hasattr(module, "revise") and target.source.path.suffix.lower() != ".xls":
        yield parts.append
        module.revise(target, Revision(target.source, *Rows.join(parts)))
    else:
        with module.sink(target) as put:
            yield put


def _joined_file(export: Export) -> ExportFile:
    """What a sink needs to know of merged files as one wide table: the time, and then each file's columns."""
    heads, time = ([("Time", "", "")], (0,)) if export.rate else ([], ())
    channels = iter(export.channels)
    measured, status = list[int](), []
    for file in export.files:
        layout, prefix = file.layout, ""
        own = {k: next(channels) for k in layout.measured}
        if own[layout.measured[0]].name != layout.channels[0].name:  # a STAT word is named as its channels are
            prefix = own[layout.measured[0]].name.removesuffix(layout.channels[0].name)
        for k in _columns(file):
            if k in own:
                measured.append(len(heads))
            status += [replace(stat, column=len(heads)) for stat in layout.status if stat.column == k]
            heads.append(
                (own[k].name, own[k].unit, own[k].quantity) if k in own else (prefix + layout.names[k], "", "")
            )
    names, units, types = zip(*heads, strict=True)
    first, names = export.files[0], tuple(unique(names))
    others = tuple(sorted(set(range(len(names))) - {*time, *measured}))
    layout = replace(first.layout, names=names, time=time, measured=tuple(measured), others=others)
    layout = replace(layout, channels=export.channels, status=tuple(status), cell_units={})
    head = _join(export, 0, [file.source.head[:0] for file in export.files])
    source = Source(first.source.path, "joined", Header.of(names, units, types), head)
    return replace(first, source=source, layout=layout, long_table=None, apart=Apart(head, np.zeros(0, np.int64)))


def _join(export: Export, start: int, tables: Sequence[pa.Table]) -> pa.Table:
    """The files' rows for the same frames, side by side. Readings become numbers, as the files may spell them apart."""
    columns = [export.time_cells(start + np.arange(tables[0].num_rows))] if export.rate else []
    for file, table in zip(export.files, tables, strict=True):
        measured = set(file.layout.measured)
        for k in _columns(file):
            columns.append(pa.array(file.parse(table, k)[0], from_pandas=True) if k in measured else table[k])
    return cells.table_of(columns)


def _columns(file: ExportFile) -> list[int]:
    """A long table's tags are in the channels' names."""
    tags = {place[k] for place in file.long_table.columns for k in file.long_table.naming} if file.long_table else set()
    return sorted({*file.layout.measured, *file.layout.others} - tags)
