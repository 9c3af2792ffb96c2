"""From whatever the user holds to plain arrays."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from banasdr.channels import Channel
from banasdr.defaults import MIN_READINGS, too_short
from banasdr.errors import InputError
from banasdr.io import ReadOptions, cells, dataframe, open_export
from banasdr.io.file import open_file
from banasdr.io.formats.parquet import header_of
from banasdr.io.header import names_time
from banasdr.io.paths import PathLike
from banasdr.io.source import Source
from banasdr.naming import describe
from banasdr.prepare.form import InputForm, as_times, time_dim
from banasdr.prepare.segment import Segment
from banasdr.prepare.timeline import Timeline
from banasdr.selection import Angles, with_angles

if TYPE_CHECKING:
    import dask.array
    import polars as pl
    import xarray as xr

Recording: TypeAlias = "np.ndarray | pd.DataFrame | pd.Series | xr.DataArray | pa.Table | PathLike | Sequence[PathLike]"
"""Whatever `recover` takes."""

_LABELS = ("quantity", "unit", "station", "terminal")
_BLOCK_CELLS = 1_000_000


@dataclass(frozen=True)
class Table:
    values: "np.ndarray | dask.array.Array"
    """(row, channel), in the input's order. A Dask array stays lazy."""
    channels: tuple[Channel, ...]
    form: InputForm
    causes: np.ndarray | None = None

    def segments(self) -> Iterator[Segment]:
        rows, frames, width = self.form.rows, self.form.timeline.frames, len(self.channels)
        if rows is not None:
            grid, causes = np.full((frames, width), np.nan), np.zeros((frames, width), np.uint8)
            grid[rows], causes[rows] = self.values, 0 if self.causes is None else self.causes
            yield checked(Segment.raw(0, grid, causes), self.channels)
            return
        length = max(_BLOCK_CELLS // width, getattr(self.values, "chunksize", [1])[0])
        for start in range(0, frames, length):
            part = slice(start, start + length)
            values = np.ascontiguousarray(self.values[part], dtype=float)
            yield checked(Segment.raw(start, values, None if self.causes is None else self.causes[part]), self.channels)


def checked(segment: Segment, channels: tuple[Channel, ...]) -> Segment:
    if np.isinf(segment.values).any():
        frame, column = np.argwhere(np.isinf(segment.values))[0]
        where = f"channel {channels[column].name!r} is infinite in frame {segment.start + frame}"
        raise InputError(f"{where}: mark a missing value with NaN")
    return segment


def take_read_options(data: object, options: dict[str, Any]) -> dict[str, Any]:
    """Remove from some keywords those that say how to read a file or a DataFrame, and return them."""
    names = dataframe.OPTIONS if isinstance(data, pd.DataFrame | pd.Series) else ()
    known = [option.name for option in fields(ReadOptions)] if _names_files(data) or _is_arrow(data) else names
    return {name: options.pop(name) for name in known if name in options}


def _names_files(data: object) -> bool:
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def _is_arrow(data: object) -> bool:
    polars = sys.modules.get("polars")
    return isinstance(data, pa.Table | pa.RecordBatch) or bool(
        polars and isinstance(data, polars.DataFrame | polars.Series)
    )


def as_table(data: Any, rate: float | None = None, angles: Angles | None = None, **reading: Any) -> Table:
    xarray = sys.modules.get("xarray")
    if _names_files(data):
        export = open_export(data, rate=rate, **reading)
        table = _from_xarray(export.data, export.rate)
        form = replace(table.form, paths=tuple(path.absolute() for path in export.paths))
        table = replace(table, causes=np.asarray(export.reasons), form=form)
    elif _is_arrow(data):
        table = _from_arrow(data, ReadOptions(rate=rate, **reading))
    elif isinstance(data, pd.DataFrame | pd.Series):
        table = _from_pandas(data, rate, ReadOptions(**reading))
    elif xarray and isinstance(data, xarray.DataArray):
        table = _from_xarray(data, rate)
    elif data is None or isinstance(data, Mapping):
        raise InputError(f"cannot repair a {type(data).__name__}: give a path, a DataFrame, a DataArray or an array")
    else:
        table = _from_array(data, rate)
    if not table.channels:
        raise InputError("the recording has no channels: none of its columns holds numbers")
    # A short export is still worth placing on its grid and flagging, but a bare table would come back as it is.
    frames = table.form.timeline.frames
    if frames < (1 if "quantity" in getattr(table.form.template, "coords", ()) else MIN_READINGS):
        hint = " (rows are time, and columns are channels)" if len(table.channels) > frames > 0 else ""
        raise InputError(too_short(frames) + hint)
    return table if angles is None else replace(table, channels=with_angles(table.channels, angles))


def _from_array(data: ArrayLike, rate: float | None) -> Table:
    try:
        array: np.ma.MaskedArray = np.ma.asarray(data)
    except ValueError as error:
        raise InputError("the rows differ in length: give a table of time x channels") from error
    _check_shape(array.shape)
    values = np.where(np.ma.getmaskarray(array), np.nan, _numbers(array.data, "the array"))
    values = values[:, None] if array.ndim == 1 else values
    index, columns = pd.RangeIndex(len(values)), pd.RangeIndex(values.shape[1])
    form = InputForm("array", index, columns, *Timeline.of(index, rate), flat=array.ndim == 1)
    return Table(values, tuple(Channel(str(column)) for column in columns), form)


def _from_pandas(data: pd.DataFrame | pd.Series, rate: float | None, options: ReadOptions) -> Table:
    flat = isinstance(data, pd.Series)
    frame, template = data.to_frame() if flat else data, None
    positions = np.arange(frame.shape[1])
    if not flat and frame.index.dtype.kind in "iu" and frame.index.name is None:
        for position, (name, dtype) in enumerate(frame.dtypes.items()):
            if dtype.kind in "Mm" or names_time(str(name)):
                template = (position, frame.iloc[:, position])
                positions = np.delete(positions, position)
                frame = frame.iloc[:, positions].set_axis(pd.Index(template[1]))
                break
    names = [":".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    passed = {int(positions[k]): frame.iloc[:, k] for k in dataframe.passing(frame, names, options)}
    if passed:
        kept = np.flatnonzero(~np.isin(positions, list(passed)))
        frame, names = frame.iloc[:, kept], [names[k] for k in kept]
    values, causes, channels = dataframe.decode(frame, names, options)
    timeline, rows = Timeline.of(as_times(frame.index), rate)
    typed = (k for k, dtype in enumerate(frame.dtypes) if channels[k].is_status or dtype.kind in "iu")
    words = {k: frame.iloc[:, k].array for k in typed}
    columns = pd.Index([data.name]) if flat else frame.columns
    return Table(
        values,
        channels,
        InputForm("pandas", frame.index, columns, timeline, rows, flat, template, words, passed),
        causes,
    )


def _from_arrow(data: "pa.Table | pa.RecordBatch | pl.DataFrame | pl.Series", options: ReadOptions) -> Table:
    """It is read as its Parquet file would be, but results come back on its own rows."""
    native, flat = isinstance(data, pa.Table | pa.RecordBatch), hasattr(data, "to_frame")
    whole: Any = data
    table = pa.table(whole) if native else _from_polars(whole.to_frame() if flat else whole)
    if table.num_rows < MIN_READINGS:
        raise InputError(too_short(table.num_rows))
    source = Source(Path(), "table", header_of(table.schema), cells.table_of(map(cells.plain, table.columns)))
    file = open_file(source, options)
    if file.long_table:
        raise InputError("it is a long table: give each tag a column, or pass it as a Parquet file")
    if file.frame.min() < 0 or np.unique(file.frame).size < file.frame.size:
        row = np.argmax((file.frame < 0) | pd.Index(file.frame).duplicated())
        raise InputError(f"the time in row {row} is missing, repeated or off the grid: drop or merge that row")
    index = pd.Index(file.grid.times()[file.frame] if file.clock else file.frame)
    if file.zone:
        index = index.tz_localize("UTC").tz_convert(
            getattr(table.schema.types[file.layout.time[0]], "tz", None) or "UTC"
        )
    values, causes = file.decode(source.head)
    columns = pd.Index([channel.name for channel in file.layout.channels])
    form = InputForm(
        "arrow" if native else "polars",
        index,
        columns,
        *Timeline.of(index, file.rate),
        flat,
        table,
        measured=file.layout.measured,
    )
    return Table(values.T, file.layout.channels, form, causes.T)


def _from_polars(frame: "pl.DataFrame") -> pa.Table:
    for column in frame[:0]:
        try:
            column.to_arrow()
        except pa.ArrowException as error:
            raise InputError(f"Arrow cannot hold {column.dtype}: cast or drop column {column.name!r}") from error
    return frame.to_arrow()


def _from_xarray(data: "xr.DataArray", rate: float | None) -> Table:
    _check_shape(data.shape)
    time, flat = time_dim(data), data.ndim == 1
    array = data.transpose(time, ...).data
    values = array if array.dtype.kind in "fiub" else _numbers(array, "the array")
    index = data.get_index(time)
    index = index if time in data.coords else index.rename(None)
    if flat:
        values, columns = (
            values[:, None],
            pd.Index([data.coords["channel"].item() if "channel" in data.coords else data.name]),
        )
    else:
        columns = data.get_index(next(dim for dim in data.dims if dim != time))
    labels = {key: np.atleast_1d(data.coords[key].values) for key in _LABELS if key in data.coords}
    channels = tuple(
        replace(channel, **{key: str(label[column % len(label)]) for key, label in labels.items()})  # type: ignore[arg-type]
        for column, channel in enumerate(describe([str(name) for name in columns]))
    )
    if index.dtype.kind in "iu" and index.name is None:
        rate = rate or data.attrs.get("rate")
    template = data.copy(deep=False, data=np.broadcast_to(np.nan, data.shape)).drop_encoding()
    paths = tuple(map(Path, filter(None, str(data.encoding.get("source", "")).split(os.pathsep))))
    return Table(
        values, channels, InputForm("xarray", index, columns, *Timeline.of(index, rate), flat, template, paths=paths)
    )


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) not in (1, 2):
        raise InputError(f"the data has the shape {shape}: give a table of time x channels")


def _numbers(values: np.ndarray, what: str) -> np.ndarray:
    if values.dtype.kind in "cMm":
        raise InputError(f"{what} holds {values.dtype}, not real numbers (give a phasor as a magnitude and an angle)")
    try:
        return values.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} holds text or other objects, not numbers: {error}") from error
