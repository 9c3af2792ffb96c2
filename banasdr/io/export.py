"""A recording that has been opened: one file, or several on a common time grid."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from banasdr.channels import Channel
from banasdr.errors import InputError
from banasdr.flags import Reason
from banasdr.io.grid import SECOND, Grid, check_size
from banasdr.io.options import ReadOptions
from banasdr.io.part import Part, Rows, blame, open_part
from banasdr.naming import unique

if TYPE_CHECKING:
    import xarray as xr

PathLike = str | os.PathLike[str]
BLOCK_CELLS = 1_000_000


class Block(NamedTuple):
    start: int
    """The first frame."""
    values: NDArray[np.float64]
    reasons: NDArray[np.uint8]


@dataclass(frozen=True)
class Export:
    """The layout and time grid of a recording. Its readings stay on disk until they are asked for."""

    parts: tuple[Part, ...]
    grid: Grid
    channels: tuple[Channel, ...]
    notes: tuple[str, ...]
    """What was inferred, and every row that was dropped or merged, as lines to print."""

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(part.source.path for part in self.parts)

    @property
    def frames(self) -> int:
        return self.grid.frames

    @property
    def rate(self) -> float | None:
        return self.parts[0].rate

    @property
    def zone(self) -> str:
        return self.parts[0].zone

    @property
    def block_frames(self) -> int:
        return max(BLOCK_CELLS // len(self.channels), 1000)

    def blocks(self, frames: int | None = None) -> Iterator[Block]:
        """The readings in order, `frames` at a time. Each call reads the files afresh."""
        readers, frames = [Rows(part) for part in self.parts], frames or self.block_frames
        for start in range(0, self.frames, frames):
            pieces = []
            for part, rows in zip(self.parts, readers, strict=True):
                with blame(part.source.path):
                    table, present = rows.take(start, min(start + frames, self.frames))
                    pieces.append(part.decode(table))
                for writer in part.writers:
                    writer.offer(start, table, present)
            values, reasons = (
                arrays[0] if len(arrays) == 1 else np.concatenate(arrays) for arrays in zip(*pieces, strict=True)
            )
            yield Block(start, np.ascontiguousarray(values.T), np.ascontiguousarray(reasons.T))

    @cached_property
    def _whole(self) -> Block:
        shape = (self.frames, len(self.channels))
        values, reasons = np.empty(shape), np.empty(shape, np.uint8)
        for block in self.blocks():
            span = slice(block.start, block.start + len(block.values))
            values[span], reasons[span] = block.values, block.reasons
        return Block(0, values, reasons)

    @property
    def values(self) -> NDArray[np.float64]:
        """Every reading, (time, channel), with NaN where there is no usable one."""
        return self._whole.values

    @property
    def reasons(self) -> NDArray[np.uint8]:
        """A `Reason` for each cell: why it is NaN, or STATUS_WORD if it has a reading that its STAT word doubts.

        With `sync_lost="repair"`, the angles that are to be repaired have CLOCK_FAULT.
        """
        return self._whole.reasons

    @cached_property
    def data(self) -> "xr.DataArray":
        return self.label(self.values)

    def label(self, values: NDArray, start: int = 0) -> "xr.DataArray":
        """Give coordinates to an array, (time, channel), whose first row is the frame `start`."""
        times = self.grid.times(start, start + len(values)) if self.rate else None
        return labelled(values, times, self.channels, self.rate, self.zone)


def labelled(
    values: NDArray, times: NDArray | None, channels: Sequence[Channel], rate: float | None, zone: str
) -> "xr.DataArray":
    import xarray as xr

    coords: dict[str, Any] = {"channel": [channel.name for channel in channels]}
    for name in ("quantity", "unit", "station", "terminal"):
        coords[name] = ("channel", [getattr(channel, name) for channel in channels])
    attrs = {name: value for name, value in (("rate", rate), ("zone", zone)) if value}
    return xr.DataArray(values, coords | ({} if times is None else {"time": times}), ("time", "channel"), attrs=attrs)


def open_export(paths: PathLike | Sequence[PathLike], **options: Any) -> Export:
    """Open one file, or several to be joined on their common time grid. Keywords are those of `ReadOptions`."""
    settings, parts = ReadOptions(**options), []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        with blame(path):
            parts.append(open_part(path, settings))
    if not parts:
        raise InputError("no file was given")
    if len(parts) == 1:
        return Export((parts[0],), parts[0].grid, parts[0].layout.channels, parts[0].notes)
    return _merge(parts)


def read(path: PathLike | Sequence[PathLike], **options: Any) -> "xr.DataArray":
    """Read an export as a DataArray (time, channel) on a regular grid, with NaN where there is no usable reading.

    The coordinates `quantity`, `unit`, `station` and `terminal` describe each channel. `attrs["rate"]` is the frames
    per second, where known, and `attrs["notes"]` says what was inferred. A list of paths is joined on its common time
    grid. The keywords, which override what is inferred, are the fields of `banasdr.io.ReadOptions`.
    """
    export = open_export(path, **options)
    export.values[export.reasons == Reason.CLOCK_FAULT.value] = np.nan  # an array has no other way to say "repair"
    return export.data.assign_attrs(notes="\n".join(export.notes))


def _merge(parts: list[Part]) -> Export:
    first = min(parts, key=lambda part: int(part.grid.nanoseconds(0)))
    shifts = []
    for part in parts:
        pair = f"cannot merge {part.source.path.name} with {first.source.path.name}"
        if (part.clock is None, part.grid.dated) != (first.clock is None, first.grid.dated):
            raise InputError(f"{pair}: one has dates or time stamps that the other lacks")
        if abs(part.grid.rate / first.grid.rate - 1) * part.grid.frames > 0.25:
            raise InputError(f"{pair}: their rates are {part.grid.rate:g} and {first.grid.rate:g} frames a second")
        shifts.append(round(int(part.grid.nanoseconds(0) - first.grid.nanoseconds(0)) * first.grid.rate / SECOND))
    reach = 0
    for shift, part in sorted(zip(shifts, parts, strict=True), key=lambda pair: pair[0]):
        if part is not first and shift >= reach - 1 and shift:
            raise InputError(f"cannot merge {part.source.path.name}: the earlier files end before it starts (--zone?)")
        reach = max(reach, shift + part.grid.frames)
    grid = replace(first.grid, frames=reach)
    check_size(reach, sum(part.frame.size for part in parts), grid.rate)
    placed = [
        replace(part, grid=grid, frame=np.where(part.frame < 0, -1, part.frame + shift))
        for part, shift in zip(parts, shifts, strict=True)
    ]
    notes = [f"{part.source.path.name}: {note}" for part in parts for note in part.notes]
    return Export(
        tuple(placed), grid, _joint_channels(parts), (*notes, f"{len(parts)} files merged on {reach:,} frames")
    )


def _joint_channels(parts: list[Part]) -> tuple[Channel, ...]:
    """Where files share a name, or name no station, the file stands for the PMU."""
    counts = Counter(channel.name for part in parts for channel in part.layout.channels)
    channels = []
    for part, stem in zip(parts, unique(part.source.path.name.split(".")[0] for part in parts), strict=True):
        clash = any(counts[channel.name] > 1 for channel in part.layout.channels)
        for channel in part.layout.channels:
            if clash or not channel.station:
                channel = replace(channel, station=stem, terminal=f"{stem}_{channel.terminal}".rstrip("_"))
            channels.append(replace(channel, name=f"{stem}:{channel.name}") if clash else channel)
    return tuple(channels)
