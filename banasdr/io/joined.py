"""Merged files as one wide table: the time, and then each file's columns."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from banasdr.io import cells
from banasdr.io.export import Export
from banasdr.io.header import Header
from banasdr.io.part import Part
from banasdr.io.source import Source
from banasdr.naming import unique


def joined_part(export: Export) -> Part:
    """What a sink needs to know of the table that `join` gives."""
    heads, channels = [("Time", "", "")] * bool(export.rate), iter(export.channels)
    measured, status = list[int](), []
    for part in export.parts:
        layout, prefix = part.layout, ""
        own = {k: next(channels) for k in layout.measured}
        if own[layout.measured[0]].name != layout.channels[0].name:  # a STAT word is named as its channels are
            prefix = own[layout.measured[0]].name.removesuffix(layout.channels[0].name)
        for k in _columns(part):
            measured += [len(heads)] * (k in own)
            status += [replace(stat, column=len(heads)) for stat in layout.status if stat.column == k]
            heads.append(
                (own[k].name, own[k].unit, own[k].quantity) if k in own else (prefix + layout.names[k], "", "")
            )
    names, units, types = zip(*heads, strict=True)
    first, time, names = export.parts[0], (0,) * bool(export.rate), tuple(unique(names))
    others = tuple(sorted(set(range(len(names))) - {*time, *measured}))
    layout = replace(first.layout, names=names, time=time, measured=tuple(measured), others=others)
    layout = replace(layout, channels=export.channels, status=tuple(status))
    rows = min(part.source.head.num_rows for part in export.parts)
    head = join(export, 0, [part.source.head[:rows] for part in export.parts])
    source = Source(first.source.path, "joined", Header.of(names, units, types), head)
    return replace(first, source=source, layout=layout, stack=None)


def join(export: Export, start: int, tables: Sequence[pa.Table]) -> pa.Table:
    """The files' rows for the same frames, side by side. Readings become numbers, as the files may spell them apart."""
    times = export.grid.times(start, start + tables[0].num_rows)
    columns = [pa.array(times, pa.timestamp("ns", export.zone or None) if export.grid.dated else None)]
    columns = columns if export.rate else []
    for part, table in zip(export.parts, tables, strict=True):
        measured, decimal = set(part.layout.measured), part.source.dialect.decimal
        for k in _columns(part):
            columns.append(pa.array(cells.parse(table[k], decimal)[0], from_pandas=True) if k in measured else table[k])
    return cells.table_of(columns)


def _columns(part: Part) -> list[int]:
    """A long table's tags are in the channels' names, so of its other columns only the STAT words stay."""
    others = part.layout.others if part.stack is None else [stat.column for stat in part.layout.status]
    return sorted([*part.layout.measured, *others])
