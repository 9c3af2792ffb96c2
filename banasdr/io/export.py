"""A recording that has been opened: one file, or several on a common time grid."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from banasdr.channels import Channel, coordinates
from banasdr.errors import InputError
from banasdr.flags import Reason
from banasdr.io.file import ExportFile, blame, open_file
from banasdr.io.options import ReadOptions
from banasdr.io.paths import PathLike
from banasdr.io.rows import RowReader
from banasdr.io.source import open_source
from banasdr.io.time.grid import SECOND, Grid, check_size
from banasdr.naming import unique
from banasdr.series.axes import Codes, Values

if TYPE_CHECKING:
    import xarray as xr

BLOCK_CELLS = 300_000


class Block(NamedTuple):
    start: int
    """The first frame."""
    values: Values
    reasons: Codes


@dataclass(frozen=True)
class Export:
    """The layout and time grid of a recording. Its readings stay on disk until they are asked for."""

    files: tuple[ExportFile, ...]
    grid: Grid
    channels: tuple[Channel, ...]
    notes: tuple[str, ...]
    """What was inferred, and every row that was merged or not read, as lines to print."""

    @classmethod
    def of(cls, file: ExportFile) -> "Export":
        return cls((file,), file.grid, file.layout.channels, file.notes + file.row_counts)

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(file.source.path for file in self.files)

    @property
    def frames(self) -> int:
        return self.grid.frames

    @property
    def rate(self) -> float | None:
        return self.files[0].rate

    @property
    def zone(self) -> str:
        return self.files[0].zone

    @property
    def block_frames(self) -> int:
        return max(BLOCK_CELLS // len(self.channels), 1000)

    def blocks(self, frames: int | None = None, start: int = 0) -> Iterator[Block]:
        """The readings in order, `frames` at a time from the frame `start`. Each call reads the files afresh."""
        readers, frames = [RowReader(file.source, file.frame) for file in self.files], frames or self.block_frames
        for first in range(start, self.frames, frames):
            pieces = []
            for file, reader in zip(self.files, readers, strict=True):
                with blame(file.source.path):
                    rows = reader.take(first, min(first + frames, self.frames))
                    pieces.append(file.decode(rows.table))
                for writer in file.writers:
                    writer.offer(first, rows)
            values, reasons = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
            yield Block(first, np.ascontiguousarray(values.T), np.ascontiguousarray(reasons.T))

    @cached_property
    def _whole(self) -> Block:
        shape = (self.frames, len(self.channels))
        values, reasons = np.empty(shape), np.empty(shape, np.uint8)
        for block in self.blocks():
            span = slice(block.start, block.start + len(block.values))
            values[span], reasons[span] = block.values, block.reasons
        return Block(0, values, reasons)

    @property
    def values(self) -> Values:
        """Every reading, (time, channel), with NaN where there is no usable one."""
        return self._whole.values

    @property
    def reasons(self) -> Codes:
        """A `Reason` for each cell: why it is NaN, or STATUS_WORD if it has a reading that its STAT word doubts.

        With `sync_lost="repair"`, the angles that are to be repaired have CLOCK_FAULT.
        """
        return self._whole.reasons

    @cached_property
    def data(self) -> "xr.DataArray":
        return self.label(self.values)

    def time_cells(self, frames: NDArray[np.integer]) -> pa.Array:
        """The times of these frames, as a typed column."""
        if self.rate is None:
            return pa.nulls(len(frames))
        instants, kind = self.grid.nanoseconds(frames), pa.timestamp("ns", self.zone or None)
        return pa.array(instants, kind) if self.grid.dated else pa.array(instants / SECOND)

    def label(self, values: Values) -> "xr.DataArray":
        import xarray as xr

        coords = coordinates(self.channels) | ({"time": self.grid.times()} if self.rate else {})
        attrs = {name: value for name, value in (("rate", self.rate), ("zone", self.zone)) if value}
        return xr.DataArray(values, coords, ("time", "channel"), attrs=attrs)


def open_export(paths: PathLike | Sequence[PathLike], **options: Any) -> Export:
    """Open one file, or several on one time grid: end to end, or side by side. Keywords are those of `ReadOptions`."""
    from banasdr.io.recording import open_consecutive  # it builds on this module

    settings, files = ReadOptions(**options), []
    named = list(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))
    if len(named) > 1 and (joined := open_consecutive(named, **options)):
        return joined
    for path in named:
        with blame(path):
            files.append(open_file(open_source(path, settings), settings))
    if not files:
        raise InputError("no file was given")
    return Export.of(files[0]) if len(files) == 1 else _merge(files)


def read(path: PathLike | Sequence[PathLike], **options: Any) -> "xr.DataArray":
    """Read an export as a DataArray (time, channel) on a regular grid, with NaN where there is no usable reading.

    The coordinates `quantity`, `unit`, `station` and `terminal` describe each channel. `attrs["rate"]` is the frames
    per second, where known, and `attrs["notes"]` says what was inferred. A list of paths is joined on its common time
    grid. The keywords, which override what is inferred, are the fields of `banasdr.io.ReadOptions`.
    """
    export = open_export(path, **options)
    export.values[export.reasons == Reason.CLOCK_FAULT.value] = np.nan  # an array has no other way to say "repair"
    data = export.data.assign_attrs(notes="\n".join(export.notes))
    data.encoding["source"] = os.pathsep.join(str(path.absolute()) for path in export.paths)  # as xarray's readers do
    return data


def _merge(files: list[ExportFile]) -> Export:
    ordered, reach = sorted(files, key=lambda file: file.grid.start), 0
    first, grid = ordered[0], ordered[0].grid
    for file in files:
        pair = f"cannot merge {file.source.path.name} with {first.source.path.name}"
        if (file.clock is None, file.grid.dated) != (first.clock is None, grid.dated):
            raise InputError(f"{pair}: one has dates or time stamps that the other lacks")
        if abs(file.grid.rate / grid.rate - 1) * file.grid.frames > 0.25:
            raise InputError(
                f"{pair}: their rates are {file.grid.rate:g} and {grid.rate:g} frames a second, "
                "and only `banasdr recover --merge -o FOLDER` keeps each its own"
            )
    for file in ordered:
        if (shift := grid.frames_to(file.grid)) and shift >= reach - 1:
            raise InputError(
                f"cannot merge {file.source.path.name}: the earlier files end before it starts, and it does not "
                "continue them; take each recording on its own, or check --zone"
            )
        reach = max(reach, shift + file.grid.frames)
    check_size(reach, sum(file.frame.size for file in files), grid.rate)
    grid = replace(grid, frames=reach)
    placed = tuple(file.on(grid, grid.frames_to(file.grid)) for file in files)
    notes = [f"{file.source.path.name}: {note}" for file in files for note in file.notes + file.row_counts]
    return Export(placed, grid, joint_channels(files), (*notes, f"{len(files)} files merged on {reach:,} frames"))


def joint_channels(files: list[ExportFile], names: Sequence[str] = ()) -> tuple[Channel, ...]:
    """Where files share a name, or name no station, the file stands for the PMU."""
    counts = Counter(channel.name for file in files for channel in file.layout.channels)
    channels = []
    for file, stem in zip(files, unique(names or (file.source.path.name.split(".")[0] for file in files)), strict=True):
        clash = any(counts[channel.name] > 1 for channel in file.layout.channels)
        for channel in file.layout.channels:
            if clash or not channel.station:
                channel = replace(channel, station=stem, terminal=f"{stem}_{channel.terminal}".rstrip("_"))
            channels.append(replace(channel, name=f"{stem}:{channel.name}") if clash else channel)
    return tuple(channels)
