"""Raw IEEE C37.118 frames, end to end, as a client received them."""

import heapq
from dataclasses import replace
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.c37118.config import COUNT
from banasdr.io.c37118.data import Column, Layout
from banasdr.io.c37118.mending import Mender
from banasdr.io.c37118.recording import Recording, read_recording
from banasdr.io.changes import Edits, remark
from banasdr.io.header import Header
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
    layouts, count = list(dict.fromkeys(recording.layouts)), len(recording.data)
    if len(rates := {float(layout.config.rate) for layout in layouts}) > 1 and not options.rate:
        told = " and ".join(f"{rate:g}/s" for rate in sorted(rates))
        raise InputError(f"the rate changes: it has stretches at {told}. Give the highest with --rate to fill the rest")
    columns, numbers, stations = dict[str, Column](), dict[str, np.ndarray](), [""]
    for layout in layouts:
        rows = np.flatnonzero([own is layout for own in recording.layouts])
        words = layout.words(recording.data[row].body for row in rows)
        series = [*layout.decode(words).T, *words.T]
        for column, at in zip(layout.columns, layout.order(), strict=True):
            if column.name not in columns:
                columns[column.name], numbers[column.name] = column, np.full(count, np.nan)
                stations.append(layout.stations[column.block])
            numbers[column.name][rows] = series[at]
    arrays, packings = [pa.array(_times(recording), pa.timestamp("ns", "UTC"))], {}
    for name, column in columns.items():
        if column.role == "channel" and not column.rectangular and len(layouts) == 1:
            packings[len(arrays)] = column.packing
        array = pa.array(numbers.pop(name), from_pandas=True)
        arrays.append(array if column.role == "channel" else array.cast(pa.int32()))
    names, roles, _, types, units, *_ = zip(Column("time", "time"), *columns.values(), strict=True)
    changes = [f"it has {len(layouts)} configurations, whose channels are matched by name"] if len(layouts) > 1 else []
    return Source(
        path,
        "c37118",
        replace(Header.of(names, units, types, tuple(stations)), tags=tuple(stations)),
        cells.table_of(arrays),
        notes=(*recording.notes, *changes),
        roles=dict(enumerate(roles)),
        packing=packings,
        attributes={"configuration frame": ""},
        rate=max(rates),
    )


def check(target: "Target") -> None:
    layouts = dict.fromkeys(read_recording(target.source.path, target.file.options.sheet).layouts)
    if len({frozenset(column.name for column in layout.columns) for layout in layouts}) > 1:
        raise InputError(f"cannot write {target.path}: the channels change, so choose .csv or .parquet")
    if len({layout.config.rate for layout in layouts} | {target.file.options.rate} - {None}) > 1:
        raise InputError(f"cannot write {target.path}: its frames would not be at their configuration's rate")


def revise(target: "Target", revision: "Revision") -> None:
    """A restored frame is like the one before it. Whatever is no data frame stays before the one that it led."""
    recording, origin = read_recording(target.source.path, target.file.options.sheet), revision.origin
    like = origin[np.maximum.accumulate(np.where(origin < 0, np.argmax(origin >= 0), np.arange(len(origin))))]
    frames = [recording.data[row] for row in like]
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
    placed = heapq.merge(recording.others.items(), zip(np.take(recording.places, like), frames, strict=True))
    with target.only.open("wb") as file:
        file.writelines(frame.pack() for _, frame in placed)
    if recording.skipped:
        target.log(remark("bytes in no frame", "dropped", "format", plural(recording.skipped, "byte")))


def _mended(layout: Layout, bodies: list[bytes], rows: Ints, revision: "Revision", target: "Target") -> list[bytes]:
    mender, words = Mender(layout), layout.words(bodies)
    words[revision.origin[rows] < 0] = mender.blank
    listed = dict(zip(revision.source.header.names, revision.table[rows[0] : rows[-1] + 1].columns, strict=True))
    new = np.column_stack([cells.parse(listed[field.name])[0] for field in layout.fields])
    apart = np.isin(revision.origin, target.file.apart.rows)
    changed = (new != layout.decode(words)) & ~apart[rows, None]  # empty cells too
    stat = [listed[column.name] for column in layout.columns if column.role == "status"]
    invalid = np.column_stack([own.fill_null(STAT.absent).to_numpy() & STAT.invalid > 0 for own in stat])
    # A block that is valid again holds nothing but fills, even where one equals the number that it had.
    changed |= ((words[:, layout.stat_at] & STAT.absent > 0) & ~invalid)[:, layout.pmu]
    mender.mend(words, new, changed)
    for column in (column for column in layout.columns if column.role != "channel"):
        old = listed[column.name]
        if (moved := cells.differ(old, stored := pa.array(words[:, column.at], old.type))).any():
            frames = (rows - np.cumsum(apart)[rows])[moved]
            target.log(Edits(column.name, "marked", "format", frames, old.filter(moved), stored.filter(moved)))
    return layout.bodies(words)


def _times(recording: Recording) -> Ints:
    """Nanoseconds. An added leap second repeats a SOC, so the frames from there on lie a second after their stamps."""
    soc, fracsec = np.array([(frame.soc, frame.fracsec) for frame in recording.data], np.int64).T
    ticks = np.array([layout.config.ticks for layout in recording.layouts])
    times = soc * SECOND + ((fracsec & COUNT) * SECOND + ticks // 2) // ticks
    leaps = (
        (np.diff(times) < -SECOND // 2) & (np.diff(soc) == 0) & ((soc[1:] + 1) % 86400 < 2) & (fracsec[1:] & _LEAP > 0)
    )
    return times + SECOND * np.r_[0, np.cumsum(leaps)]
