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

from banasdr.channels import LABELS, STATUS_UNIT, Angles, Channel, with_angles
from banasdr.defaults import MIN_READINGS, too_short
from banasdr.errors import InputError
from banasdr.flags import Reason
from banasdr.io import ReadOptions, cells, open_export
from banasdr.io.columns import SAMPLE_ROWS, holds_readings, status_columns, unit_of_cells
from banasdr.io.file import open_file
from banasdr.io.formats.parquet import header_of
from banasdr.io.header import Header, names_time
from banasdr.io.paths import PathLike
from banasdr.io.readings import HUGE, markers, take_out
from banasdr.io.source import Source
from banasdr.io.status import Status, cover
from banasdr.naming import describe
from banasdr.prepare.form import InputForm, as_times, time_dim
from banasdr.prepare.segment import Segment
from banasdr.prepare.timeline import Timeline
from banasdr.series.axes import Codes, Values

if TYPE_CHECKING:
    import dask.array
    import polars as pl
    import xarray as xr

Recording: TypeAlias = "np.ndarray | pd.DataFrame | pd.Series | xr.DataArray | pa.Table | PathLike | Sequence[PathLike]"
"""Whatever `recover` takes."""

_BLOCK_CELLS = 1_000_000
_FRAME_OPTIONS = ("missing", "status", "sync_lost")
"""The fields of `ReadOptions` that apply to a DataFrame."""
_BEYOND = [(-np.finfo(float).max, -HUGE), (HUGE, np.finfo(float).max)]
"""Unlike in a file, an infinity is a mistake and no marker."""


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
    known = {"files": every, "arrow": every, "pandas": _FRAME_OPTIONS}.get(_kind(data), ())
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
    kept, channels, values, causes = _decode(rest, options)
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
    """Arrow has no 128-bit integers. They travel in 64 bits, or else as bytes, and the metadata keeps their type."""
    import polars as pl

    wide = {}
    for k, column in enumerate(frame):
        if str(column.dtype) in ("Int128", "UInt128"):
            wide[str(k)], narrow = str(column.dtype), column.cast(pl.Int64, strict=False)
            column = narrow if narrow.count() == column.count() else column.cast(pl.String).cast(pl.Binary)
            frame = frame.with_columns(column)
        try:
            column[:0].to_arrow()
        except pa.ArrowException as error:
            raise InputError(f"Arrow cannot hold {column.dtype}: cast or drop column {column.name!r}") from error
    return frame.to_arrow().replace_schema_metadata(wide)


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


def _decode(frame: pd.DataFrame, options: ReadOptions) -> tuple[list[int], tuple[Channel, ...], Values, Codes]:
    """As the file that it came from: the columns that are channels, those channels, their readings and reasons."""
    names = [":".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    series = [column for _, column in frame.items()]
    source = Source(Path(), "table", Header.of(names), cells.table_of(map(_cells, series, names)))
    (found, status), columns, ranges = _find_channels(source, series, options), source.head.columns, []
    words = {stat.column: stat.decode(columns[stat.column]) for stat in status}
    values, reasons = np.empty((len(found), len(frame))), np.zeros((len(found), len(frame)), np.uint8)
    for j, k in enumerate(found):
        if k in words and cells.is_text(columns[k]):
            values[j] = np.where(cells.truth(columns[k].is_valid()), words[k], np.nan)
        else:
            values[j], marked = cells.parse(columns[k], unit=unit_of_cells(columns[k]))
            if marked is not None:
                cells.check_words(columns[k], marked, names[k], options.missing)
                reasons[j, marked] = Reason.MISSING_MARKER
        sample = values[j, :SAMPLE_ROWS]
        beyond = _BEYOND if (abs(sample) > HUGE).sum() < (abs(sample) < 1e20).sum() else []  # the unit may be tiny
        ranges.append([] if found[k].is_status else markers(found[k], sample, options) + beyond)
    channels = tuple(found.values())
    if values.size:
        take_out(values, reasons, channels, ranges, [(stat, words[stat.column]) for stat in status], options)
    return list(found), channels, values.T, reasons.T


def _find_channels(
    source: Source, series: list[pd.Series], options: ReadOptions
) -> tuple[dict[int, Channel], list[Status]]:
    """The channel of each column that has one, and the STAT words among them.

    Left out is what holds no readings and would not survive as floats: text, lists, times, very large integers. Flags,
    ids and counters keep their place, and so the shape of the results. Like STAT words, they are left alone.
    """
    names, described = source.header.names, describe(source.header.names)
    given, worded, measured, codes = status_columns(source, names, described, range(len(names)), options), [], [], []
    for k, (channel, column) in enumerate(zip(described, source.head.columns, strict=True)):
        kind = series[k].dtype.kind
        if kind in "Mm" or (kind in "iu" and not cells.fits_a_float(pa.array(series[k]))):
            continue
        if k in given:
            worded.append(k)
        elif kind in "fiub" or holds_readings(source, k, channel, column, options):
            measured.append(k)
            empty = channel.quantity == "other" and column.null_count == len(column)
            # Reversed, since only its name makes a ramp a counter here: a table in memory may be a made-up signal.
            if kind != "f" and (kind == "b" or empty or not holds_readings(source, k, channel, column[::-1], options)):
                codes.append(k)
    status, placed = cover(source, names, worded, measured, [described[k] for k in measured])
    found = {k: described[k] for k in sorted(worded + measured)} | dict(zip(measured, placed, strict=True))
    for k in worded + codes if len(codes) < len(found) else ():
        found[k] = replace(found[k], quantity="other", unit=STATUS_UNIT)
    place = {k: j for j, k in enumerate(found) if not found[k].is_status}
    covered = (tuple(place[measured[j]] for j in stat.channels if measured[j] in place) for stat in status)
    return found, [replace(stat, channels=own) for stat, own in zip(status, covered, strict=True)]


def _cells(column: pd.Series, name: str) -> pa.Array:
    if column.dtype.kind == "c":
        raise InputError(
            f"column {name!r} holds {column.dtype}, not real numbers (give a phasor as a magnitude and an angle)"
        )
    if column.dtype.kind in "Mm":
        return pa.nulls(len(column), pa.string())
    if column.dtype.kind in "fiub":
        return pa.array(column.to_numpy(float, na_value=np.nan), from_pandas=True)
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
