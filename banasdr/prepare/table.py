"""From whatever the user holds to plain arrays, and back into the same type, shape and labels."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from banasdr.channels import Channel
from banasdr.errors import InputError
from banasdr.fitting import too_short
from banasdr.io import ReadOptions, dataframe, open_export
from banasdr.io.header import names_time
from banasdr.naming import describe
from banasdr.prepare.sheet import Sheet
from banasdr.prepare.timeline import Timeline
from banasdr.settings import MIN_READINGS, find_channels

_LABELS = ("quantity", "unit", "station", "terminal")
_BLOCK_CELLS = 1_000_000


@dataclass(frozen=True)
class Layout:
    """The input without its numbers."""

    kind: Literal["array", "pandas", "xarray"]
    index: pd.Index
    columns: pd.Index
    timeline: Timeline
    rows: np.ndarray | None = None
    """The frame of each of the input's rows. None where they are the same."""
    flat: bool = False
    template: Any = None
    """An xarray input's coordinates, or a DataFrame's time column with its position."""
    words: Mapping[int, Any] = field(default_factory=dict)
    """A DataFrame's columns of STAT words, as they came."""

    @property
    def transposed(self) -> bool:
        return self.kind == "xarray" and self.template.dims[0] != _time_dim(self.template)

    def restore(self, cells: np.ndarray, whole: bool = False) -> Any:
        """Cells on the grid, as the input was. Only a `whole` DataFrame gets its time column back as a column."""
        cells = cells if self.rows is None else cells[self.rows]
        if self.kind == "array":
            return cells[:, 0] if self.flat else cells
        if self.kind == "xarray":
            return self.template.copy(data=cells[:, 0] if self.flat else cells.T if self.transposed else cells)
        if self.flat:
            return pd.Series(cells[:, 0], self.index, name=self.columns[0], copy=False)
        frame = pd.DataFrame(cells, self.index, self.columns, copy=False)
        for position, column in self.words.items() if whole else ():
            frame.isetitem(position, column.copy())
        if whole and self.template is not None:
            position, column = self.template
            frame.index = column.index
            frame.insert(position, column.name, column)
        return frame

    def restore_draws(self, draws: np.ndarray, frames: range) -> Any:
        """Draws of some frames, at the input's rows: an array for an array, and otherwise a DataArray."""
        rows, inside = self._within(frames)
        draws = draws if self.rows is None else draws[:, rows]
        if self.kind == "array":
            return draws[..., 0] if self.flat else draws
        import xarray as xr

        if self.kind == "xarray":
            time = _time_dim(self.template)
            like = self.template.isel({time: inside}).transpose(time, ...)
            return like.expand_dims(draw=len(draws)).copy(data=draws[..., 0] if self.flat else draws)
        coords = {"time": self.index[inside].rename("time"), "channel": self.columns.to_flat_index().to_numpy()}
        labelled = xr.DataArray(draws, coords, ("draw", "time", "channel"))
        return labelled.isel(channel=0) if self.flat else labelled

    def labels(self, frames: range) -> pd.Index:
        """The time of each frame: the input's own label where it has a row."""
        rows, inside = self._within(frames)
        own = _as_times(self.index[inside])
        if own.dtype.kind not in "Mmiuf":
            return self.timeline.labels(frames)
        if self.rows is None:
            return own
        absent = np.setdiff1d(np.arange(len(frames)), rows)
        made = self.timeline.labels(absent + frames.start)
        return own.append(made)[np.argsort(np.r_[rows, absent])]

    def _within(self, frames: range) -> tuple[np.ndarray, np.ndarray]:
        """The input's rows in these frames: where they lie among the frames, and where in the input."""
        rows = np.arange(len(self.index)) if self.rows is None else self.rows
        inside = np.flatnonzero((rows >= frames.start) & (rows < frames.stop))
        return rows[inside] - frames.start, inside


@dataclass(frozen=True)
class Table:
    values: Any
    """(row, channel), in the input's order. A Dask array stays lazy."""
    channels: tuple[Channel, ...]
    layout: Layout
    causes: np.ndarray | None = None

    def sheets(self) -> Iterator[Sheet]:
        rows, frames, width = self.layout.rows, self.layout.timeline.frames, len(self.channels)
        if rows is not None:
            grid, causes = np.full((frames, width), np.nan), np.zeros((frames, width), np.uint8)
            grid[rows], causes[rows] = self.values, 0 if self.causes is None else self.causes
            yield checked(Sheet.raw(0, grid, causes), self.channels)
            return
        length = max(_BLOCK_CELLS // width, getattr(self.values, "chunksize", [1])[0])
        for start in range(0, frames, length):
            part = slice(start, start + length)
            values = np.ascontiguousarray(self.values[part], dtype=float)
            yield checked(Sheet.raw(start, values, None if self.causes is None else self.causes[part]), self.channels)


def checked(sheet: Sheet, channels: tuple[Channel, ...]) -> Sheet:
    if np.isinf(sheet.values).any():
        frame, column = np.argwhere(np.isinf(sheet.values))[0]
        where = f"channel {channels[column].name!r} is infinite in frame {sheet.start + frame}"
        raise InputError(f"{where}: mark a missing value with NaN")
    return sheet


def take_read_options(data: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Remove from some keywords those that say how to read a file or a DataFrame, and return them."""
    names = dataframe.OPTIONS if isinstance(data, pd.DataFrame | pd.Series) else ()
    known = [option.name for option in fields(ReadOptions)] if _names_files(data) else names
    return {name: options.pop(name) for name in known if name in options}


def _names_files(data: Any) -> bool:
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def as_table(data: Any, rate: float | None = None, angles: Any = None, **reading: Any) -> Table:
    xarray = sys.modules.get("xarray")
    if _names_files(data):
        export = open_export(data, rate=rate, **reading)
        table = replace(_from_xarray(export.data, export.rate), causes=np.asarray(export.reasons))
    elif isinstance(data, pd.DataFrame | pd.Series):
        table = _from_pandas(data, rate, ReadOptions(**reading))
    elif xarray and isinstance(data, xarray.DataArray):
        table = _from_xarray(data, rate)
    elif data is None or isinstance(data, Mapping):
        raise InputError(f"cannot repair a {type(data).__name__}: give a path, a DataFrame, a DataArray or an array")
    else:
        table = _from_array(data, rate)
    if not table.channels:
        raise InputError("the recording has no channels")
    # A short export is still worth placing on its grid and flagging, but a bare table would come back as it is.
    frames = table.layout.timeline.frames
    if frames < (1 if "quantity" in getattr(table.layout.template, "coords", ()) else MIN_READINGS):
        transposed = len(table.channels) > frames > 0
        raise InputError(too_short(frames) + " (rows are time, and columns are channels)" * transposed)
    return table if angles is None else replace(table, channels=with_angles(table.channels, angles))


def _from_array(data: Any, rate: float | None) -> Table:
    try:
        array = np.ma.asarray(data)
    except ValueError as error:
        raise InputError("the rows differ in length: give a table of time x channels") from error
    _check_shape(array.shape)
    values = np.where(np.ma.getmaskarray(array), np.nan, _numbers(array.data, "the array"))
    values = values[:, None] if array.ndim == 1 else values
    index, columns = pd.RangeIndex(len(values)), pd.RangeIndex(values.shape[1])
    layout = Layout("array", index, columns, *Timeline.of(index, rate), flat=array.ndim == 1)
    return Table(values, tuple(Channel(str(column)) for column in columns), layout)


def _from_pandas(data: pd.DataFrame | pd.Series, rate: float | None, options: ReadOptions) -> Table:
    flat = isinstance(data, pd.Series)
    frame, template = data.to_frame() if flat else data, None
    if not flat and frame.index.dtype.kind in "iu" and frame.index.name is None:
        for position, (name, dtype) in enumerate(frame.dtypes.items()):
            if dtype.kind in "Mm" or names_time(str(name)):
                template = (position, frame.iloc[:, position])
                frame = frame.iloc[:, np.arange(frame.shape[1]) != position].set_axis(pd.Index(template[1]))
                break
    names = [":".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    values, causes, channels = dataframe.decode(frame, names, options)
    timeline, rows = Timeline.of(_as_times(frame.index), rate)
    words = {k: frame.iloc[:, k].array for k, channel in enumerate(channels) if channel.is_status}
    columns = pd.Index([data.name]) if flat else frame.columns
    return Table(
        values, channels, Layout("pandas", frame.index, columns, timeline, rows, flat, template, words), causes
    )


def _from_xarray(data: Any, rate: float | None) -> Table:
    _check_shape(data.shape)
    time, flat = _time_dim(data), data.ndim == 1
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
    return Table(values, channels, Layout("xarray", index, columns, *Timeline.of(index, rate), flat, template))


def _time_dim(data: Any) -> Any:
    return max(data.dims, key=lambda dim: (data[dim].dtype.kind in "Mm" or names_time(str(dim)), dim != "channel"))


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) not in (1, 2):
        raise InputError(f"the data has the shape {shape}: give a table of time x channels")


def _numbers(values: Any, what: str) -> np.ndarray:
    if values.dtype.kind in "cMm":
        raise InputError(f"{what} holds {values.dtype}, not real numbers (give a phasor as a magnitude and an angle)")
    try:
        return values.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} holds text or other objects, not numbers: {error}") from error


def _as_times(index: pd.Index) -> pd.Index:
    """Text labels are times: taking them for bare row names would hide absent rows."""
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if index.inferred_type not in ("string", "datetime"):
        return index
    try:
        return pd.to_datetime(index, format="ISO8601")
    except ValueError as error:
        raise InputError(f"the index holds text such as {index[0]!r}: parse it into times, or pass the file") from error


def with_angles(channels: tuple[Channel, ...], angles: Any) -> tuple[Channel, ...]:
    """Exactly these channels are angles. A mapping gives each its unit; otherwise it is degrees, or the name's."""
    units: dict[int, str] = {}
    for wanted, unit in angles.items() if isinstance(angles, Mapping) else [(angles, None)]:
        if unit not in ("deg", "rad", None):
            raise InputError(f"an angle's unit must be 'deg' or 'rad', not {unit!r}")
        for index in find_channels(wanted, channels, "angles"):
            units[index] = unit or (channels[index].unit if channels[index].period else "deg")
    return tuple(
        replace(channel, quantity="ia" if channel.quantity == "ia" else "va", unit=units[index])
        if index in units
        else replace(channel, quantity="other", unit="")
        if channel.period
        else channel
        for index, channel in enumerate(channels)
    )
