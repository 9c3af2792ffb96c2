"""The type, shape and labels in which a recording came, so that results go back in the same."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from typing_extensions import TypeVar

from banasdr.errors import InputError
from banasdr.io.cells import plain, replace, spell
from banasdr.io.columns import unit_of_cells
from banasdr.io.header import names_time
from banasdr.prepare.timeline import Timeline

if TYPE_CHECKING:
    import polars as pl
    import xarray as xr

Data = TypeVar(
    "Data",
    bound="np.ndarray | pd.DataFrame | pd.Series | xr.DataArray | pa.Table | pl.DataFrame | pl.Series",
    default="xr.DataArray",
)
"""A recording in memory, as (time, channel). A file is read as a DataArray."""


@dataclass(frozen=True)
class InputForm:
    """The input without its numbers."""

    kind: Literal["array", "pandas", "xarray", "arrow", "polars"]
    index: pd.Index
    columns: pd.Index
    timeline: Timeline
    rows: np.ndarray | None = None
    """The frame of each of the input's rows. None where they are the same."""
    flat: bool = False
    template: Any = None
    """An xarray input's coordinates, a DataFrame's time column with its position, or an Arrow or Polars table."""
    words: Mapping[int, pd.api.extensions.ExtensionArray] = field(default_factory=dict)
    """A DataFrame's columns of STAT words, flags and integers, as they came."""
    passed: Mapping[int, pd.Series] = field(default_factory=dict)
    """A DataFrame's columns that are no channels, by their positions."""
    measured: tuple[int, ...] = ()
    """The position of each channel in an Arrow or Polars table."""
    paths: tuple[Path, ...] = ()
    """The files that it came from, on which nothing may be written."""

    @property
    def transposed(self) -> bool:
        return self.kind == "xarray" and self.template.dims[0] != time_dim(self.template)

    def restore(self, cells: np.ndarray, changed: np.ndarray | None = None) -> Any:
        """Cells on the grid, as the input was.

        With `changed`, they are the readings themselves. Then a table keeps its types, and a DataFrame all its columns.
        """
        rows = ... if self.rows is None else self.rows
        cells = cells[rows]
        if self.kind in ("arrow", "polars"):
            return self._restore_table(cells, None if changed is None else changed[rows])
        if self.kind == "array":
            return cells[:, 0] if self.flat else cells
        if self.kind == "xarray":
            return self.template.copy(data=cells[:, 0] if self.flat else cells.T if self.transposed else cells)
        if self.flat:
            return pd.Series(cells[:, 0], self.index, name=self.columns[0], copy=False)
        frame = pd.DataFrame(cells, self.index, self.columns, copy=False)
        if changed is None:
            return frame
        for k, column in self.words.items():  # integers that were repaired stay floats
            exact = column.dtype.kind in "iu"
            if not exact or np.array_equal(cells[:, k], column.to_numpy(float, na_value=np.nan), equal_nan=True):
                frame.isetitem(k, pd.Series(column, frame.index, column.dtype, copy=True))
        others = dict(self.passed)
        if self.template is not None:
            others[self.template[0]], frame.index = self.template[1], self.template[1].index
        for k, column in sorted(others.items()):
            own = pd.Series(column.array, frame.index, column.dtype, copy=True)
            frame.insert(k, column.name, own, allow_duplicates=True)
        return frame

    def _restore_table(self, cells: np.ndarray, changed: np.ndarray | None) -> "pa.Table | pl.DataFrame | pl.Series":
        fields, columns = list(self.template.schema), self.template.columns
        for j, k in enumerate(self.measured):
            if changed is None:
                columns[k] = pa.array(cells[:, j], from_pandas=True)
            elif (mask := changed[:, j]).any():
                column = plain(columns[k])
                fills = spell(cells[mask, j], column.type, unit=unit_of_cells(column))
                columns[k] = replace(column, mask, fills).cast(columns[k].type)
            nullable = fields[k].nullable or columns[k].null_count > 0
            fields[k] = fields[k].with_type(columns[k].type).with_nullable(nullable)
        table = pa.table(columns, schema=pa.schema(fields, None if changed is None else self.template.schema.metadata))
        if self.kind == "arrow":
            return table
        import polars as pl

        frame = pl.DataFrame(table)
        for place, kind in (self.template.schema.metadata or {}).items():  # 128-bit integers
            if changed is not None or int(place) not in self.measured:
                frame = frame.with_columns(pl.nth(int(place)).cast(pl.String).cast(getattr(pl, kind.decode())))
        return frame.to_series() if self.flat else frame

    def restore_draws(self, draws: np.ndarray, frames: range) -> "np.ndarray | xr.DataArray":
        """Draws of some frames, at the input's rows: an array for an array, and otherwise a DataArray."""
        rows, inside = self._within(frames)
        draws = draws if self.rows is None else draws[:, rows]
        if self.kind == "array":
            return draws[..., 0] if self.flat else draws
        import xarray as xr

        if self.kind == "xarray":
            time = time_dim(self.template)
            like = self.template.isel({time: inside}).transpose(time, ...)
            return like.expand_dims(draw=len(draws)).copy(data=draws[..., 0] if self.flat else draws)
        index = self.index[inside].to_flat_index().rename("time")
        labelled = xr.DataArray(
            draws, {"time": index, "channel": self.columns.to_flat_index().to_numpy()}, ("draw", "time", "channel")
        )
        return labelled.isel(channel=0) if self.flat else labelled

    def labels(self, frames: range) -> pd.Index:
        """The time of each frame: the input's own label where it has a row."""
        rows, inside = self._within(frames)
        own = as_times(self.index[inside])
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


def time_dim(data: "xr.DataArray") -> Hashable:
    return max(data.dims, key=lambda dim: (data[dim].dtype.kind in "Mm" or names_time(str(dim)), dim != "channel"))


def as_times(index: pd.Index) -> pd.Index:
    """Text labels are times: taking them for bare row names would hide absent rows."""
    if isinstance(index.dtype, pd.ArrowDtype):
        return as_times(pd.Index(pa.array(index).to_pandas(), name=index.name))
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if index.inferred_type not in ("string", "datetime"):
        return index
    try:
        return pd.to_datetime(index, format="ISO8601")
    except ValueError as error:
        raise InputError(f"the index holds text such as {index[0]!r}: parse it into times, or pass the file") from error
