"""An export goes out again: its own rows, with the repaired cells in them and the absent rows restored."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from banasdr.errors import InputError
from banasdr.io.changes import Log, ignore, remark
from banasdr.io.export import Export
from banasdr.io.file import ExportFile, blame
from banasdr.io.joined import join, joined_file
from banasdr.io.mending import Written, mend
from banasdr.io.paths import PathLike, atomic_path, check_outputs, output_files, output_format, output_suffix, stem
from banasdr.io.rows import Merge, RowReader, Rows
from banasdr.io.source import handler
from banasdr.io.target import Put, Revision, Target, check_holds


class _FileWriter:
    """Mends one file's rows, for an output of some format."""

    def __init__(self, file: ExportFile, kind: str, log: Log) -> None:
        self.file, self._log = file, log
        self.rows = RowReader(file.source, file.frame, None if file.long_table else self._merged)
        self._spelled = kind in ("text", "excel")
        self._packing = file.source.packing if kind == file.source.format else {}

    def mend(self, start: int, values: NDArray[np.float64], changed: NDArray[np.bool_]) -> tuple[Rows, Written]:
        with blame(self.file.source.path):
            table, origin = self.rows.take(start, start + len(values))
        values, changed = values.T.copy(), np.ascontiguousarray(changed.T)
        for j in np.flatnonzero(changed.any(axis=1)).tolist():
            if packing := self._packing.get(self.file.layout.measured[j]):
                values[j, changed[j]] = packing.nearest(values[j, changed[j]])
            elif self._spelled:
                values[j, changed[j]] = self.file.layout.digits(j).round(values[j, changed[j]])
        table, written = mend(self.file, table, start, origin >= 0, values, changed, self._log)
        return Rows(table, origin), written

    def _merged(self, merge: Merge) -> None:
        for edits in merge.edits(self.file.layout.names, self.file.source.dialect.decimal):
            self._log(edits)


class Writer:
    """Takes the repaired frames of an export in order, in blocks of any length."""

    def __init__(self, export: Export, files: Sequence[_FileWriter], sinks: Sequence[Put]) -> None:
        self._export, self._files, self._sinks = export, files, sinks
        self.frames = 0

    def write(self, repaired: ArrayLike, changed: ArrayLike) -> NDArray[np.float64]:
        """Write the next frames. Only the cells marked in `changed` are taken from `repaired`; NaN empties one.

        Returns the numbers that those cells held, markers and invalid readings included, and NaN elsewhere.
        """
        return self.put(repaired, changed).old.T

    def put(self, repaired: ArrayLike, changed: ArrayLike) -> Written:
        """As `write`, but tells all that the changed cells held and now hold."""
        values, mask, export = np.asarray(repaired, float), np.asarray(changed, bool), self._export
        if (
            not values.shape == mask.shape == (len(values), len(export.channels))
            or self.frames + len(values) > export.frames
        ):
            raise ValueError(f"blocks of shape {values.shape} and {mask.shape} do not fit the rest of the export")
        whole = Written(np.empty(values.T.shape), np.empty(values.T.shape), {})
        for low in range(0, len(values), export.block_frames):
            block, first, parts = slice(low, low + export.block_frames), 0, []
            start, self.frames = self.frames, self.frames + len(values[block])
            for writer in self._files:
                own = slice(first, first := first + len(writer.file.layout.measured))
                rows, written = writer.mend(start, values[block, own], mask[block, own])
                whole.paste(written, own, block)
                parts.append(rows)
            if len(parts) > len(self._sinks):
                parts = [Rows(join(export, start, [rows.table for rows in parts]), np.arange(start, self.frames))]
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
    kinds = [output_format(output, own) for output, own in zip(outputs, export.paths, strict=False)]
    if joined and kinds[0] in ("comtrade", "matlab", "c37118"):
        raise InputError(f"cannot write {outputs[0]}: merged files go to a folder, or to .csv, .parquet, .xlsx or .nc")
    with ExitStack() as renames, ExitStack() as handles:
        files = []
        for file, kind in zip(export.files, kinds * len(export.files) if joined else kinds, strict=True):
            with blame(file.source.path):
                check_holds(file, kind, joined, log)
            files.append(_FileWriter(file, kind, log))
            file.writers.append(files[-1].rows)
            handles.callback(file.writers.remove, files[-1].rows)
        sinks = []
        for file, output, kind in zip([joined_file(export)] if joined else export.files, outputs, kinds, strict=True):
            parts = output_files(output, file.source.path)
            scratch = {suffix: renames.enter_context(atomic_path(part)) for suffix, part in parts.items()}
            gridded = kind == "netcdf" != file.source.format
            source, layout = (file.source, file.layout) if gridded else file.original
            sinks.append(handles.enter_context(_sink(Target(file, source, layout, output, scratch, log), kind)))
        writer = Writer(export, files, sinks)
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


def _output_paths(export: Export, path: PathLike | Sequence[PathLike]) -> list[Path]:
    """Where each file of an export goes. A folder takes them under their own names, and one file takes them all."""
    outputs = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    if len(outputs) == 1 and outputs[0].is_dir():
        outputs = [outputs[0] / (stem(own) + output_suffix(own)) for own in export.paths]
    if len(outputs) != 1 and len({output.resolve() for output in outputs}) != len(export.paths):
        raise InputError(f"{len(export.paths)} files need as many different outputs, or one, or a folder that exists")
    check_outputs(
        [part for pair in zip(outputs, export.paths, strict=False) for part in output_files(*pair).values()],
        export.paths,
    )
    return outputs


@contextmanager
def _sink(target: Target, kind: str) -> Iterator[Put]:
    """Takes a row for each frame, and gives the format every row of the output."""
    file = target.file
    if again := file.apart_of_original.headers:
        target.log(remark("header", "merged", "repeated", f"{again} rows"))
    with _format_sink(target, kind) as put:
        if file.long_table is None:
            frames, placed = np.unique(file.frame if file.apart.rows.size else [], return_index=True)
            placed, done = np.sort(placed[frames >= 0]), 0

            def with_rows_apart(rows: Rows) -> None:
                nonlocal done
                start, done = done, done + len(rows.origin)
                put(file.apart.among(rows, placed, start == 0, done == file.grid.frames))

            yield with_rows_apart
            return
        parts: list[Rows] = []
        yield parts.append
        wide = Rows.join(parts)
        rows = file.long_table.restack(wide.table, file.frame, target.log)
        if target.source is file.source:
            put(wide)
            return
        rows = file.apart_of_original.among(rows, np.sort(rows.origin[rows.origin >= 0]), True, True)
        for start in range(0, len(rows.origin), 200_000):
            put(Rows(rows.table[start : start + 200_000], rows.origin[start : start + 200_000]))


@contextmanager
def _format_sink(target: Target, kind: str) -> Iterator[Put]:
    """A format that holds more than a table revises a copy of the file. Others take rows as they come."""
    module = handler(kind)
    if kind == target.source.format and hasattr(module, "revise") and target.source.path.suffix.lower() != ".xls":
        parts: list[Rows] = []
        module.check(target)
        yield parts.append
        module.revise(target, Revision(target.source, *Rows.join(parts)))
    else:
        with module.sink(target) as put:
            yield put
