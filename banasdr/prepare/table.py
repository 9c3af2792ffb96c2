"""From whatever the user holds to plain arrays."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from banasdr.channels import LABELS, Angles, Channel, with_angles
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

if TYPE_CHECKING:
    import dask.array
    import polars as pl
    import xarray as xr

Recording: TypeAlias = "np.ndarray | pd.DataFrame | pd.Series | xr.DataArray | pa.Table | PathLike | Sequence[PathLike]"
"""Whatever `recover` takes."""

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
            yield self._checked(0, grid, causes)
            return
        length = max(_BLOCK_CELLS // width, getattr(self.values, "chunksize", [1])[0])
        for start in range(0, frames, length):
            part = slice(start, start + length)
            values = np.ascontiguousarray(self.values[part], dtype=float)
            yield self._checked(start, values, None if self.causes is None else self.causes[part])

    def _checked(self, start: int, values: np.ndarray, causes: np.ndarray | None) -> Segment:
        if np.isinf(values).any():
            frame, column = np.argwhere(np.isinf(values))[0]
            where = f"channel {self.channels[column].name!r} is infinite in frame {start + frame}"
            raise InputError(f"{where}: mark a missing value with NaN")
        return Segment.raw(start, values, causes)


def take_read_options(data: object, options: dict[str, Any]) -> dict[str, Any]:
    """Remove from some keywords those that say how to read a file or a table, and return them."""
    every = [option.name for option in fields(ReadOptions)]
    known = {"files": every, "arrow": every, "pandas": dataframe.OPTIONS}.get(_kind(data), ())
    return {name: options.pop(name) for name in known if name in options}


def _kind(data: object) -> str:
    paths = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return "files"
    polars, xarray = sys.modules.get("polars"), sys.modules.get("xarray")
    if isinstance(data, pa.Table | pa.RecordBatch) or (polars and isinstance(data, polars.DataFrame | polars.Series)):
        return "arrow"
    if isinstance(data, pd.DataFrame | pd.Series):
        return "pandas"
    return "xarray" if xarray and isinstance(data, xarray.DataArray) else "array"


def as_table(data: Any, rate: float | None = None, angles: Angles | None = None, **reading: Any) -> Table:
    match _kind(data):
        case "files":
            export = open_export(data, rate=rate, **reading)
            table = _from_xarray(export.data, export.rate, [path.absolute() for path in export.paths], export.reasons)
        case "arrow":
            table = _from_arrow(data, ReadOptions(rate=rate, **reading))
        case "pandas":
            table = _from_pandas(data, rate, ReadOptions(**reading))
        case "xarray":
            table = _from_xarray(data, rate, filter(None, str(data.encoding.get("source", "")).split(os.pathsep)))
        case _:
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
    if data is None or isinstance(data, Mapping):
        raise InputError(f"cannot repair a {type(data).__name__}: give a path, a DataFrame, a DataArray or an array")
    try:
        array: np.ma.MaskedArray = np.ma.asarray(data)
    except ValueError as error:
        raise InputError("the rows differ in length: give a table of time x channels") from error
    values = _matrix(array).astype(float).filled(np.nan)
    index, columns = map(pd.RangeIndex, values.shape)
    form = InputForm("array", index, columns, *Timeline.of(index, rate), flat=array.ndim == 1)
    return Table(values, tuple(Channel(str(column)) for column in columns), form)


def _from_pandas(data: pd.DataFrame | pd.Series, rate: float | None, options: ReadOptions) -> Table:
    frame, flat = pd.DataFrame(data), isinstance(data, pd.Series)
    positions, index, template = list(range(frame.shape[1])), frame.index, None
    if not flat and index.dtype.kind in "iu" and index.name is None:
        kinds = [dtype.kind for dtype in frame.dtypes]
        durations = [k for k in positions if kinds[k] == "m"]  # the time only if nothing else is, and it moves
        times = [k for k in positions if kinds[k] == "M" or names_time(str(frame.columns[k]))] + durations
        for k in [k for k in times if k not in durations or frame.iloc[:, k].nunique() > 1][:1]:
            template, index = (positions.pop(k), frame.iloc[:, k]), pd.Index(frame.iloc[:, k])
    rest = frame if template is None else frame.iloc[:, positions]
    kept, channels, values, causes = dataframe.decode(rest, options)
    passed = {positions[k]: rest.iloc[:, k] for k in sorted(set(range(len(positions))) - set(kept))}
    typed = (j for j, dtype in enumerate(rest.dtypes.iloc[kept]) if channels[j].is_status or dtype.kind in "iu")
    words, columns = (
        {j: rest.iloc[:, kept[j]].array for j in typed},
        pd.Index([data.name]) if flat else rest.columns[kept],
    )
    form = InputForm("pandas", index, columns, *Timeline.of(as_times(index), rate), flat, template, words, passed)
    return Table(values, channels, form, causes)


def _from_arrow(data: Any, options: ReadOptions) -> Table:
    """An Arrow or Polars table is read as its Parquet file would be, but results come back on its own rows."""
    native, flat = isinstance(data, pa.Table | pa.RecordBatch), hasattr(data, "to_frame")
    table = pa.table(data) if native else _from_polars(data.to_frame() if flat else data)
    if table.num_rows < MIN_READINGS:
        raise InputError(too_short(table.num_rows))
    source = Source(Path(), "table", header_of(table.schema), cells.table_of(map(cells.plain, table.columns)))
    file = open_file(source, options)
    if file.long_table:
        raise InputError("it is a long table: give each tag a column, or pass it as a Parquet file")
    if (lost := (file.frame < 0) | pd.Index(file.frame).duplicated()).any():
        raise InputError(
            f"the time in row {lost.argmax()} is missing, repeated or off the grid: drop or merge that row"
        )
    layout, index = file.layout, pd.Index(file.grid.times()[file.frame] if file.clock else file.frame)
    if file.zone:
        index = index.tz_localize("UTC").tz_convert(getattr(table[layout.time[0]].type, "tz", None) or "UTC")
    columns, (values, causes) = pd.Index([channel.name for channel in layout.channels]), file.decode(source.head)
    form = InputForm("arrow" if native else "polars", index, columns, *Timeline.of(index, file.rate), flat, table)
    return Table(values.T, layout.channels, replace(form, measured=layout.measured), causes.T)


def _from_polars(frame: "pl.DataFrame") -> pa.Table:
    for column in frame[:0]:
        try:
            column.to_arrow()
        except pa.ArrowException as error:
            raise InputError(f"Arrow cannot hold {column.dtype}: cast or drop column {column.name!r}") from error
    return frame.to_arrow()


def _from_xarray(
    data: "xr.DataArray", rate: float | None, paths: Iterable[PathLike], causes: np.ndarray | None = None
) -> Table:
    values, time, flat = _matrix(data.data), time_dim(data), data.ndim == 1
    index = data.get_index(time) if time in data.coords else data.get_index(time).rename(None)
    if flat:
        columns = pd.Index([data.coords["channel"].item() if "channel" in data.coords else data.name])
    else:
        transposed = time != data.dims[0]
        values, columns = values.T if transposed else values, data.get_index(data.dims[0 if transposed else 1])
    labels = {key: np.resize(data.coords[key].values, len(columns)) for key in LABELS if key in data.coords}
    channels = tuple(
        replace(channel, **{key: str(label[k]) for key, label in labels.items()})  # type: ignore[arg-type]
        for k, channel in enumerate(describe(columns))
    )
    if index.dtype.kind in "iu" and index.name is None:
        rate = rate or data.attrs.get("rate")
    template = data.copy(deep=False, data=np.broadcast_to(np.nan, data.shape)).drop_encoding()
    form = InputForm("xarray", index, columns, *Timeline.of(index, rate), flat, template, paths=tuple(map(Path, paths)))
    return Table(values, channels, form, causes)


def _matrix(array: Any) -> Any:
    """A NumPy or Dask array as a matrix of real numbers."""
    if array.ndim not in (1, 2):
        raise InputError(f"the data has the shape {array.shape}: give a table of time x channels")
    if array.dtype.kind in "cMm":
        raise InputError(f"the array holds {array.dtype}, not real numbers (give a phasor as a magnitude and an angle)")
    try:
        array = array if array.dtype.kind in "fiub" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"the array holds text or other objects, not numbers: {error}") from error
    return array[:, None] if array.ndim == 1 else array
