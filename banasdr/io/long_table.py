"""Long tables, in which a column says whose readings each row holds. They are pivoted in memory."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.columns import MAX_CHANNELS, Columns, find_columns, is_none, select
from banasdr.io.header import Header, names_time
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.io.time.grid import Ints, count_rows
from banasdr.naming import words

_TAGS = {"tag", "tagname", "name", "point", "signal", "channel", "measurement", "variable", "metric", "stream", "key"}
_DEVICES = {"id", "idcode", "pmu", "term", "terminal", "station", "device", "bus", "termid", "pmuid", "pointid"}
_MAX_CELLS = 50_000_000
"""Past this size, a pivoted table must be at least 5% full."""


@dataclass(frozen=True)
class LongTable:
    source: Source
    layout: Columns
    columns: list[list[int]]
    """For each tag, where each column of the long table lies in the wide one."""
    by_tag: bool
    """Whether the file lists one tag after another, and not one instant after another."""

    def restack(self, wide: pa.Table, constants: dict[int, pa.Scalar]) -> pa.Table:
        filled = [column.fill_null(constants[k]) if k in constants else column for k, column in enumerate(wide.columns)]
        tables = [cells.table_of(filled[k] for k in columns) for columns in self.columns]
        table = pa.concat_tables(tables, promote_options="permissive")
        return table if self.by_tag else table.take(np.arange(table.num_rows).reshape(len(tables), -1).T.ravel())


def pivot(
    source: Source, layout: Columns, times: pa.Table, constants: dict[int, pa.Scalar], options: ReadOptions
) -> tuple[Source, Columns, LongTable] | None:
    """The wide form of a long table, or None if the table is not one."""
    candidates = _candidates(source, layout, constants, options)
    if not candidates:
        return None
    instant = _codes(times.columns)
    lone = len(layout.measured) == 1 and all(k in constants for k in candidates)
    if not (options.tag or lone) and instant.max() + 1 > 0.85 * instant.size:
        return None
    table = pa.concat_tables(source.chunks()).combine_chunks()
    keys = candidates[:1] if options.tag or lone else _keys(table, instant, candidates)
    if not keys:
        return None
    tagged = cells.truth(table.column(keys[0]).is_valid())
    table, instant = table.filter(tagged), instant[tagged]
    tag = _codes([table.column(k) for k in keys])
    # A tag's second row at one instant starts a second row of the wide table, where repeats are dealt with.
    pair = instant * (tag.max() + 1) + tag
    order = np.argsort(pair, kind="stable")
    starts = np.maximum.accumulate(np.where(np.r_[True, np.diff(pair[order]) > 0], np.arange(pair.size), 0))
    repeat = np.empty_like(pair)
    repeat[order] = np.arange(pair.size) - starts
    row = _codes([pa.array(instant), pa.array(repeat)])
    tags, rows = int(tag.max()) + 1, int(row.max()) + 1
    if tags * len(layout.measured) > MAX_CHANNELS or tags * rows > max(_MAX_CELLS, 20 * pair.size):
        raise InputError(f"its {tags:,} tags and {rows:,} instants make a table too wide or too sparse: check --tag")
    where = np.full((tags, rows), -1)
    where[tag, row] = np.arange(pair.size)
    wide, columns, inner = _widen(source, layout, table, keys, where, options)
    note = f"a long table of {tags:,} tags in {' + '.join(repr(layout.names[k]) for k in keys)} (--tag)"
    notes = (*source.notes, note, *count_rows(int((~tagged).sum()), "without a tag dropped"))
    long_table = LongTable(source, layout, columns, bool(2 * np.count_nonzero(np.diff(tag)) < tag.size))
    wide = replace(wide, notes=notes)
    return wide, find_columns(wide, inner), long_table


def _candidates(source: Source, layout: Columns, constants: dict[int, pa.Scalar], options: ReadOptions) -> list[int]:
    """The columns that may hold tags, the likeliest first."""
    if options.tag:
        return [] if is_none([options.tag]) else select([options.tag], source.header.names, layout.names)
    ranks = {}
    for k in set(layout.others) - {stat.column for stat in layout.status}:
        column, tokens = source.head.column(k)[:20], set(words(layout.names[k]))
        wordy = cells.is_text(column) and cells.parse(column, source.dialect.decimal)[1] is not None
        if k in constants:
            if tokens & _TAGS and words(layout.names[layout.measured[0]]) == ["value"]:
                ranks[k] = 3
        elif (wordy or tokens & (_TAGS | _DEVICES)) and not names_time(layout.names[k]) and not _holds_units(tokens):
            ranks[k] = 2 - wordy - (wordy and bool(tokens & (_TAGS | _DEVICES)))
    return sorted(ranks, key=lambda k: (ranks[k], k))


def _holds_units(tokens: set[str]) -> bool:
    return bool(tokens) and tokens <= {"unit", "units", "uom", "eng", "engineering"}


def _keys(table: pa.Table, instant: Ints, candidates: list[int]) -> list[int]:
    """The columns that each tell apart many more rows of an instant, such as a station and a quantity."""
    keys, code = list[int](), instant
    for k in candidates:
        finer = _codes([pa.array(code), table.column(k)])
        if finer.max() + 1 > 1.15 * (code.max() + 1) and 2 * len(pc.unique(table.column(k))) <= table.num_rows:
            keys, code = [*keys, k], finer
    return sorted(keys)


def _codes(columns: list[cells.Column]) -> Ints:
    """Number the distinct rows in the order in which they first appear."""
    code = np.zeros(len(columns[0]), np.int64)
    for k, column in enumerate(columns):
        own = pc.dictionary_encode(cells.flat(column), null_encoding="encode")
        code = code * len(own.dictionary) + own.indices.to_numpy()
        code = pc.dictionary_encode(pa.array(code)).indices.to_numpy().astype(np.int64) if k else code
    return code


def _widen(
    source: Source, layout: Columns, table: pa.Table, keys: list[int], where: Ints, options: ReadOptions
) -> tuple[Source, list[list[int]], ReadOptions]:
    """The wide table, the place of each tag's columns in it, and options that keep the roles of the columns."""
    header = source.header
    data = [table.column(k).take(where.max(0)) for k in layout.time]
    heads = [(layout.names[k], header.units[k], "", "") for k in layout.time]
    unit_column = next((k for k in layout.others if _holds_units(set(words(layout.names[k])))), None)
    columns, passed = [], []
    for rows in where:
        own = table.slice(int(rows.max()), 1)
        label = ":".join(str(own.column(k)[0].as_py()).strip() for k in keys)
        unit = "" if unit_column is None else str(own.column(unit_column)[0].as_py() or "")
        taken = table.take(pa.array(rows, mask=rows < 0))
        place = dict(zip(layout.time, range(len(layout.time)), strict=True))
        for k in (k for k in range(table.num_columns) if k not in layout.time):
            place[k] = len(data)
            data.append(taken.column(k))
            name = (
                label
                if layout.measured == (k,) and layout.channels[0].quantity == "other"
                else f"{label}:{layout.names[k]}"
            )
            heads.append((name, header.units[k] or (unit if k in layout.measured else ""), header.types[k], label))
            passed += [place[k]] if k in layout.others else []
        columns.append([place[k] for k in range(table.num_columns)])
    names, units, types, groups = zip(*heads, strict=True)
    wide = Source(
        source.path,
        source.format,
        Header(names, units, types, [], tags=groups),
        cells.table_of(data),
        None,
        source.dialect,
    )
    wide = replace(wide, roles=dict.fromkeys(passed, "other") | dict.fromkeys(range(len(layout.time)), "time"))
    status = {place[stat.column]: "status" for place in columns for stat in layout.status}
    inner = replace(
        options, time=(), channels=(), pass_through=(), status=options.status if is_none(options.status) else ()
    )
    return replace(wide, roles=wide.roles | status), columns, inner
