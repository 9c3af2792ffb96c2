"""Put repaired values among the cells of some rows. Nothing else changes a cell, and this tells all that it did."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from banasdr.io import cells
from banasdr.io.changes import Edits, Log
from banasdr.io.digits import Floats
from banasdr.io.file import ExportFile
from banasdr.series.axes import PerFrame


class Written(NamedTuple):
    """Of each changed cell, as (channel, frame), and NaN or None elsewhere."""

    old: Floats
    """The number that it held, even a marker or an invalid reading."""
    new: Floats
    """The number that it holds, as far as its column can."""
    text: dict[int, tuple[NDArray[np.intp], pa.Array]]
    """For a channel, the frames in which it held no number but text, and that text."""

    def paste(self, part: "Written", channels: slice, frames: slice) -> None:
        self.old[channels, frames], self.new[channels, frames] = part.old, part.new
        for j, (rows, text) in part.text.items():
            earlier, before = self.text.get(j + channels.start, (rows[:0], text[:0]))
            self.text[j + channels.start] = np.r_[earlier, rows + frames.start], pa.concat_arrays([before, text])

    def texts(self, frames: NDArray[np.intp], channels: NDArray[np.intp]) -> pa.Array:
        """The text of these cells, which are in the order of their frames."""
        found = np.full(len(frames), None, object)
        for j, (rows, text) in self.text.items():
            own = np.flatnonzero(channels == j)
            found[own[np.searchsorted(frames[own], rows)]] = text.to_numpy(zero_copy_only=False)
        return pa.array(found, pa.string())


def mend(
    file: ExportFile, table: pa.Table, start: int, present: PerFrame, values: Floats, changed: np.ndarray, log: Log
) -> tuple[pa.Table, Written]:
    """The rows of the frames from `start` on, as they go out. `values` and `changed` are (channel, frame)."""
    layout, dialect, columns = file.layout, file.source.dialect, table.columns
    absent = ~present
    if absent.any():
        restored = restored_cells(file, file.grid.nanoseconds(start + np.flatnonzero(absent)), table, file.constants)
        for k, column in restored.items():
            columns[k] = cells.replace(columns[k], absent, column)
    emptied = np.tile(absent, (len(changed), 1)) if dialect.empty else np.zeros_like(changed)
    for stat in layout.status:
        own, column = list(stat.channels), table.column(stat.column)
        words = stat.decode(column)
        repaired = np.logical_or.reduce(changed[own] & ~np.isnan(values[own]))
        # Once the frame is valid again, the next tool would believe whatever was not repaired in it.
        emptied[own] |= repaired & (words & stat.bits.invalid > 0)
        retimed = np.logical_and.reduce(changed[[j for j in own if layout.channels[j].period]])
        if (marked := repaired | absent).any():
            new = stat.encode(stat.mark(words, repaired, retimed)[marked], column.type)
            columns[stat.column], old = cells.replace(column, marked, new), column.filter(pa.array(marked))
            if (moved := cells.differ(old, new)).any():
                old = pa.array(words[marked], mask=cells.truth(old.is_null())).filter(moved)
                frames, new = start + np.flatnonzero(marked)[moved], pa.array(stat.decode(new)[moved])
                log(Edits(layout.names[stat.column], "marked", "repair", frames, old, new))
    written = Written(np.full(changed.shape, np.nan), np.full(changed.shape, np.nan), {})
    for j in np.flatnonzero((changed | emptied).any(1)):
        k, marked = layout.measured[j], changed[j] | emptied[j]
        unit, held = layout.cell_units.get(k, ""), columns[k].filter(pa.array(marked))
        fills = np.where(changed[j], values[j], np.nan)[marked]
        new = cells.spell(fills, held.type, dialect.decimal, dialect.empty, unit)
        columns[k] = cells.replace(columns[k], marked, new)
        written.old[j, marked], text = cells.parse(held, dialect.decimal, unit)
        written.new[j, marked] = fills if cells.is_text(new) else cells.parse(new)[0]
        if text is not None and (text := text & changed[j, marked]).any():
            written.text[int(j)] = np.flatnonzero(marked)[text], cells.flat(held.filter(pa.array(text)))
    return cells.table_of(columns), written


def restored_cells(
    file: ExportFile, instants: NDArray, like: pa.Table, constants: dict[int, pa.Scalar]
) -> dict[int, pa.Array]:
    """The columns that absent rows get: their time stamps, and the values of the columns that never vary."""
    columns = {k: pa.repeat(value, len(instants)) for k, value in constants.items()}
    for clock, lag in file.stamps:
        stamps = clock.spell(lag.stamps(instants), [like.column(k).type for k in clock.columns])
        columns |= dict(zip(clock.columns, stamps, strict=True))
    return columns
