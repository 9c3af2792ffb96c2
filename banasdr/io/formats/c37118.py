"""Raw IEEE C37.118 frames, end to end, as a client received them."""

from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.c37118.config import COUNT
from banasdr.io.c37118.data import Layout
from banasdr.io.c37118.mending import Mender
from banasdr.io.c37118.recording import Recording, read_recording
from banasdr.io.c37118.table import Column, columns_of, header_of
from banasdr.io.changes import Edits, remark
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.io.status import STAT
from banasdr.io.time.grid import SECOND, Ints
from banasdr.naming import plural

if TYPE_CHECKING:
    from banasdr.io.target import Revision, Target

_LEAP = 0x30 << 24
"""In FRACSEC: a leap second is pending, or has occurred."""


def read(path: Path, options: ReadOptions) -> Source:
    """Where the configuration changes, the table has the columns of every one."""
    recording = read_recording(path, options.sheet)
    layouts, count = list(dict.fromkeys(recording.layouts)), len(recording.rows)
    if len(rates := {float(layout.config.rate) for layout in layouts}) > 1 and not options.rate:
        told = " and ".join(f"{rate:g}/s" for rate in sorted(rates))
        raise InputError(f"the rate changes: it has stretches at {told}. Give the highest with --rate to fill the rest")
    columns: dict[str, Column] = {}
    numbers: dict[str, np.ndarray] = {}
    for layout in layouts:
        rows = np.flatnonzero([own is layout for own in recording.layouts])
        words = layout.words(recording.frames[recording.rows[row]].body for row in rows)
        values = layout.decode(words)
        for column in columns_of(layout):
            if columns.setdefault(column.name, column) is column:
                numbers[column.name] = np.full(count, np.nan)
            numbers[column.name][rows] = (values if column.role == "channel" else words)[:, column.at]
    arrays = [pa.array(_times(recording), pa.timestamp("ns", "UTC"))]
    for name, column in columns.items():
        array = pa.array(numbers.pop(name), from_pandas=True)
        arrays.append(array if column.role == "channel" else array.cast(pa.int32()))
    numbered = list(enumerate(columns.values(), 1))
    packings = {k: layouts[0].packing(c.at) for k, c in numbered if c.role == "channel" and len(layouts) == 1}
    changes = [f"it has {len(layouts)} configurations, whose channels are matched by name"] if len(layouts) > 1 else []
    return Source(
        path,
        "c37118",
        header_of(list(columns.values())),
        cells.table_of(arrays),
        notes=(*recording.notes, *changes),
        roles={0: "time"} | {k: column.role for k, column in numbered},
        packing={k: packing for k, packing in packings.items() if packing},
        attributes={"configuration frame": ""},
        rate=max(rates),
    )


def check(target: "Target") -> None:
    layouts = dict.fromkeys(read_recording(target.source.path, target.file.options.sheet).layouts)
    if len({frozenset(column.name for column in columns_of(layout)) for layout in layouts}) > 1:
        raise InputError(f"cannot write {target.path}: the channels change, so choose .csv or .parquet")
    if len({layout.config.rate for layout in layouts} | {target.file.options.rate} - {None}) > 1:
        raise InputError(f"cannot write {target.path}: its frames would not be at their configuration's rate")


def revise(target: "Target", revision: "Revision") -> None:
    """A restored frame is like the one before it. Whatever is no data frame stays before the one that it led."""
    recording, origin = read_recording(target.source.path, target.file.options.sheet), revision.origin
    like = origin[np.maximum.accumulate(np.where(origin < 0, np.argmax(origin >= 0), np.arange(len(origin))))]
    frames = [recording.frames[recording.rows[row]] for row in like]
    times, before = revision.table.column(0).cast(pa.int64()).to_numpy(), _times(recording)
    for row in np.flatnonzero(origin < 0):
        config = recording.layouts[like[row]].config
        instant = config.time_of(frames[row]) + Fraction(int(times[row] - before[like[row]]), SECOND)
        nearest = round(instant * config.rate) / config.rate
        frames[row] = config.stamped(frames[row], nearest if abs(nearest - instant) * config.ticks <= 1 else instant)
    for layout, run in groupby(range(len(origin)), lambda row: recording.layouts[like[row]]):
        rows = np.array(list(run))
        bodies = _mended(layout, [frames[row].body for row in rows], rows, revision, target)
        for row, body in zip(rows, bodies, strict=True):
            frames[row] = frames[row]._replace(body=body)
    others = sorted(set(range(len(recording.frames))) - set(recording.rows), reverse=True)
    with target.only.open("wb") as file:
        for frame, row in zip(frames, like, strict=True):
            while others and others[-1] < recording.rows[row]:
                file.write(recording.frames[others.pop()].pack())
            file.write(frame.pack())
        file.writelines(recording.frames[at].pack() for at in reversed(others))
    if recording.skipped:
        target.log(remark("bytes in no frame", "dropped", "format", plural(recording.skipped, "byte")))


def _mended(layout: Layout, bodies: list[bytes], rows: Ints, revision: "Revision", target: "Target") -> list[bytes]:
    mender, words = Mender(layout), layout.words(bodies)
    words[revision.origin[rows] < 0] = mender.blank
    place = {name: k for k, name in enumerate(revision.source.header.names)}
    old = layout.decode(words)
    new = np.column_stack([cells.parse(revision.table.column(place[f.name]).take(rows))[0] for f in layout.fields])
    changed = (new != old) & ~np.isin(revision.origin[rows], target.file.apart.rows)[:, None]  # empty cells too
    stat = [revision.table.column(place[f"{station}:stat"]).take(rows) for station in layout.stations]
    invalid = np.column_stack([own.fill_null(STAT.absent).to_numpy() & STAT.invalid > 0 for own in stat])
    # A block that is valid again holds nothing but fills, even where one equals the number that it had.
    changed |= ((words[:, layout.stat_at] & STAT.absent > 0) & ~invalid)[:, layout.pmu]
    mender.mend(words, new, changed)
    for column in (column for column in columns_of(layout) if column.role != "channel"):
        listed = revision.table.column(place[column.name]).take(rows)
        stored = pa.array(words[:, column.at], listed.type)
        if (moved := cells.differ(listed, stored)).any():
            apart = np.isin(revision.origin, target.file.apart.rows)
            frames = (rows - np.cumsum(apart)[rows])[moved]
            target.log(Edits(column.name, "marked", "format", frames, listed.filter(moved), stored.filter(moved)))
    return layout.bodies(words)


def _times(recording: Recording) -> Ints:
    """Nanoseconds. An added leap second repeats a SOC, so the frames from there on lie a second after their stamps."""
    soc, fracsec = np.array([recording.frames[at][3:5] for at in recording.rows], np.int64).T
    ticks = np.array([layout.config.ticks for layout in recording.layouts])
    times = soc * SECOND + ((fracsec & COUNT) * SECOND + ticks // 2) // ticks
    leaps = (
        (np.diff(times) < -SECOND // 2) & (np.diff(soc) == 0) & ((soc[1:] + 1) % 86400 < 2) & (fracsec[1:] & _LEAP > 0)
    )
    return times + SECOND * np.r_[0, np.cumsum(leaps)]
