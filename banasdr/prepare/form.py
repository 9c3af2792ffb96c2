"""The type, shape and labels in which a recording came, so that results go back in the same."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from typing_extensions import TypeVar

from banasdr.errors import InputError
from banasdr.io.header import names_time
from banasdr.prepare.timeline import Timeline

if TYPE_CHECKING:
    import xarray as xr

Data = TypeVar("Data", bound="np.ndarray | pd.DataFrame | pd.Series | xr.DataArray", default="xr.DataArray")
"""A recording in memory, as (time, channel). A file is read as a DataArray."""


@dataclass(frozen=True)
class InputForm:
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
    words: Mapping[int, pd.api.extensions.ExtensionArray] = field(default_factory=dict)
    """A DataFrame's columns of STAT words, as they came."""

    @property
    def transposed(self) -> bool:
        return self.kind == "xarray" and self.template.dims[0] != time_dim(self.template)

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
        coords = {"time": self.index[inside].rename("time"), "channel": self.columns.to_flat_index().to_numpy()}
        labelled = xr.DataArray(draws, coords, ("draw", "time", "channel"))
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
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if index.inferred_type not in ("string", "datetime"):
        return index
    try:
        return pd.to_datetime(index, format="ISO8601")
    except ValueError as error:
        raise InputError(f"the index holds text such as {index[0]!r}: parse it into times, or pass the file") from error
