"""Merged files as one wide table: the time, and then each file's columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from banasdr.io import cells
from banasdr.io.export import Export
from banasdr.io.file import ExportFile
from banasdr.io.header import Header
from banasdr.io.rows import Apart
from banasdr.io.source import Source
from banasdr.naming import unique


def joined_file(export: Export) -> ExportFile:
    """What a sink needs to know of the table that `join` gives."""
    heads, time = ([("Time", "", "")], (0,)) if export.rate else ([], ())
    channels = iter(export.channels)
    measured, status = list[int](), []
    for file in export.files:
        layout, prefix = file.layout, ""
        own = {k: next(channels) for k in layout.measured}
        if own[layout.measured[0]].name != layout.channels[0].name:  # a STAT word is named as its channels are
            prefix = own[layout.measured[0]].name.removesuffix(layout.channels[0].name)
        for k in _columns(file):
            if k in own:
                measured.append(len(heads))
            status += [replace(stat, column=len(heads)) for stat in layout.status if stat.column == k]
            heads.append(
                (own[k].name, own[k].unit, own[k].quantity) if k in own else (prefix + layout.names[k], "", "")
            )
    names, units, types = zip(*heads, strict=True)
    first, names = export.files[0], tuple(unique(names))
    others = tuple(sorted(set(range(len(names))) - {*time, *measured}))
    layout = replace(first.layout, names=names, time=time, measured=tuple(measured), others=others)
    layout = replace(layout, channels=export.channels, status=tuple(status), cell_units={})
    head = join(export, 0, [file.source.head[:0] for file in export.files])
    source = Source(first.source.path, "joined", Header.of(names, units, types), head)
    return replace(first, source=source, layout=layout, long_table=None, apart=Apart(head, np.zeros(0, np.int64)))


def join(export: Export, start: int, tables: Sequence[pa.Table]) -> pa.Table:
    """The files' rows for the same frames, side by side. Readings become numbers, as the files may spell them apart."""
    columns = [export.time_cells(start + np.arange(tables[0].num_rows))] if export.rate else []
    for file, table in zip(export.files, tables, strict=True):
        measured = set(file.layout.measured)
        for k in _columns(file):
            columns.append(pa.array(file.parse(table, k)[0], from_pandas=True) if k in measured else table[k])
    return cells.table_of(columns)


def _columns(file: ExportFile) -> list[int]:
    """A long table's tags are in the channels' names."""
    tags = {place[k] for place in file.long_table.columns for k in file.long_table.naming} if file.long_table else set()
    return sorted({*file.layout.measured, *file.layout.others} - tags)
