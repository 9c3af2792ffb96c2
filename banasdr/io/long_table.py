"""Long tables, in which a column says whose readings each row holds. They are pivoted in memory."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.changes import Log
from banasdr.io.columns import MAX_CHANNELS, Columns, find_columns, is_none, select
from banasdr.io.header import Header, names_time
from banasdr.io.options import ReadOptions
from banasdr.io.rows import Rows, merge
from banasdr.io.source import Source
from banasdr.io.time.clock import read_clock
from banasdr.io.time.grid import NO_TIME, SECOND, Ints, count_unstamped, snap
from banasdr.naming import listing, words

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
    tag: Ints
    row: Ints
    """The tag of each of the file's rows, and its row in the wide table, or -1."""
    wide: Columns
    naming: list[int]
    """The columns that name the tag."""

    @property
    def mixed(self) -> bool:
        """Whether a column of values also holds tags that are no channels."""
        return len(self.wide.measured) < len(self.columns) * len(self.layout.measured)

    def frames(self, frame: Ints) -> Ints:
        """The frame of each of the file's rows, from that of each wide row."""
        return np.where(self.row < 0, -1, frame[self.row])

    def restack(self, wide: pa.Table, frame: Ints, log: Log) -> Rows:
        """The file's own rows with the cells of the mended wide table, and a row for each reading that it lacked."""
        frame, count, measured = self.frames(frame), wide.num_rows, set(self.wide.measured)
        mended, parts, kept = measured | {stat.column for stat in self.wide.status}, [], []
        order = np.flatnonzero(frame >= 0)
        order = order[np.argsort(self.tag[order], kind="stable")]
        edges = np.searchsorted(self.tag[order], np.arange(len(self.columns) + 1))
        table = self.source.head
        for place, rows in zip(self.columns, np.split(order, edges[1:-1]), strict=True):
            (own, origin), repeats = merge(table, rows, frame[rows], count)
            for edits in (
                repeats.edits([self.wide.names[k] for k in place], self.source.dialect.decimal) if repeats else ()
            ):
                log(edits)
            columns, absent = own.columns, origin < 0
            for k, column in enumerate(columns):
                if place[k] in mended:
                    columns[k] = wide.column(place[k])
                elif absent.any() and k in self.layout.time:
                    columns[k] = pc.coalesce(column, wide.column(place[k]))
                elif absent.any() and len(rows) and (k in self.naming or _never_varies(table.column(k).take(rows))):
                    columns[k] = pc.if_else(pa.array(absent), table.column(k)[rows[0]], column)
            parts.append(Rows(cells.table_of(columns), origin))
            # A tag that is no channel, such as an event, has no rows to restore. A status word has, where it was set.
            given = [
                np.full(count, k in measured) | cells.truth(wide.column(k).is_valid()) for k in place if k in mended
            ]
            kept.append(np.any([~absent, *given], axis=0))
        table, origin = Rows.join(parts)
        order = np.arange(origin.size)
        if 2 * np.count_nonzero(np.diff(self.tag)) >= self.tag.size:  # one instant after another, each in its own order
            by_frame = order.reshape(-1, count).T
            ranks = np.where(origin[by_frame] < 0, np.maximum.accumulate(origin[by_frame], axis=1), origin[by_frame])
            order = np.take_along_axis(by_frame, np.argsort(ranks, axis=1, kind="stable"), axis=1).ravel()
        order = order[np.concatenate(kept)[order]]
        return Rows(table.take(order), origin[order])


def _never_varies(column: cells.Column) -> bool:
    return (
        len(column) > 1 and not (column.null_count or pa.types.is_nested(column.type)) and len(pc.unique(column)) == 1
    )


def pivot(
    source: Source, layout: Columns, times: pa.Table, constants: dict[int, pa.Scalar], options: ReadOptions
) -> tuple[Source, Columns, LongTable] | None:
    """The wide form of a long table, or None if the table is not one."""
    candidates = _candidates(source, layout, constants, options)
    if not candidates:
        return None
    instant = _codes(times.columns)
    lone = len(layout.measured) == 1 and all(k in constants for k in candidates)
    shared = instant.max() + 1 <= 0.85 * instant.size
    named = _names_tags(source, layout, candidates[0])
    if not (options.tag or lone or shared or named):
        return None
    table = pa.concat_tables(source.chunks()).combine_chunks()
    source = replace(source, head=table, rest=None)
    keys = candidates[:1] if options.tag or lone else _keys(table, instant, candidates)
    if not keys and named and _overlap(table.column(candidates[0]), instant, layout):
        keys = candidates[:1]
    if not keys:
        return None
    stamps = read_clock(source, layout.time, times, replace(options, zone="UTC"))[0]
    rows = np.flatnonzero(cells.truth(table.column(keys[0]).is_valid()) & (stamps != NO_TIME))
    tag = _tags([table.column(k).take(rows) for k in keys], stamps[rows])
    instant = _instants(stamps[rows], tag, options.rate)
    # A tag's second row at one instant starts a second row of the wide table, where repeats are dealt with.
    pair = instant * (tag.max() + 1) + tag
    order = np.argsort(pair, kind="stable")
    starts = np.maximum.accumulate(np.where(np.r_[True, np.diff(pair[order]) > 0], np.arange(pair.size), 0))
    repeat = np.empty_like(pair)
    repeat[order] = np.arange(pair.size) - starts
    row = _codes([pa.array(instant), pa.array(repeat)])
    tags, length = int(tag.max()) + 1, int(row.max()) + 1
    if tags * len(layout.measured) > MAX_CHANNELS or tags * length > max(_MAX_CELLS, 20 * pair.size):
        raise InputError(f"its {tags:,} tags and {length:,} instants make a table too wide or too sparse: check --tag")
    where, own = np.full((tags, length), -1), np.full((2, table.num_rows), -1)
    where[tag, row], own[:, rows] = rows, (tag, row)
    wide, columns, inner = _widen(source, layout, keys, where, options)
    note = f"a long table of {tags:,} tags in {' + '.join(repr(layout.names[k]) for k in keys)} (--tag)"
    unread = np.count_nonzero(~np.isnan(cells.parse(table.column(layout.measured[0]).filter(own[0] < 0))[0]))
    notes = [*source.notes, note, *count_unstamped(int(unread), table.num_rows, "a tag or a time stamp")]
    if slow := [] if options.rate else _slower(stamps, where):
        wide = replace(wide, roles=wide.roles | {columns[each][k]: "other" for each in slow for k in layout.measured})
        names = listing([wide.header.tags[columns[each][keys[0]]] for each in slow])
        notes.append(f"tags at a lower rate than the rest, so passed through (--rate fills them): {names}")
    wide = replace(wide, notes=tuple(notes))
    found = find_columns(wide, inner)
    # A column of status words shows its kind best in the long table, and each word covers only its own row.
    kinds, owners = {place[stat.column]: stat for place in columns for stat in layout.status}, wide.header.tags
    status = [
        replace(kinds[stat.column], column=stat.column, channels=stat.channels) if stat.column in kinds else stat
        for stat in found.status
        if stat.column not in kinds or {owners[found.measured[j]] for j in stat.channels} == {owners[stat.column]}
    ]
    found = replace(found, status=tuple(status))
    return wide, found, LongTable(source, layout, columns, own[0], own[1], found, keys)


def _names_tags(source: Source, layout: Columns, column: int) -> bool:
    first = source.head.column(column)[:5000]
    wordy = cells.is_text(first) and cells.parse(first)[1] is not None
    return (
        wordy and bool(set(words(layout.names[column])) & (_TAGS | _DEVICES)) and 5 * len(pc.unique(first)) < len(first)
    )


def _overlap(column: cells.Column, instant: Ints, layout: Columns) -> bool:
    """Whether tags run side by side though few rows share a stamp: one is slow, or they are stamped apart."""
    if 2 * column.null_count > len(column):
        return False
    tag = _codes([column])
    values = [words(layout.names[k]) for k in layout.measured] == [["value"]]
    return bool(
        values
        or np.mean(np.diff(tag) != 0) > 0.5
        or _codes([pa.array(instant), pa.array(tag)]).max() > instant.max() + 2
    )


def _tags(columns: list[cells.Column], stamps: Ints) -> Ints:
    """Number the tags. Letter case tells two apart only if they meet at some instant, as Va and VA may."""
    exact = _codes(columns)
    first = np.unique(exact, return_index=True)[1]
    folded = _codes([pc.utf8_lower(each.take(first).cast(pa.string())) for each in columns])[exact]
    if folded.max() == exact.max():
        return exact
    pairs = (_codes([pa.array(stamps), pa.array(tag)]).max() for tag in (exact, folded))
    return folded if len(set(pairs)) == 1 else exact


def _slower(stamps: Ints, where: Ints) -> list[int]:
    """The tags that keep a longer step than another. They lack nothing in between."""
    steps = {}
    for tag, rows in enumerate(where):
        own = np.diff(np.unique(stamps[rows[rows >= 0][:2000]]))
        if own.size > 1 and np.mean(np.abs(own / np.median(own) - 1) < 0.15) > 0.8:
            steps[tag] = np.median(own)
    shortest = min(steps.values(), default=0)
    return [tag for tag, step in steps.items() if step > 1.15 * shortest]


def _instants(stamps: Ints, tag: Ints, rate: float | None) -> Ints:
    """Number the instants. Tags that are stamped a little apart share that of the nearest frame of the fullest tag."""
    own = stamps[tag == np.bincount(tag).argmax()]
    instant = _codes([pa.array(stamps)])
    if instant.max() + 1 <= 1.2 * own.size or np.unique(own).size < max(0.9 * own.size, 3):
        return instant
    grid = snap(own.view("m8[ns]"), rate).grid
    return _codes([pa.array(np.rint((stamps - grid.nanoseconds(0)) * (grid.rate / SECOND)).astype(np.int64))])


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
        elif pa.types.is_nested(column.type):
            continue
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
        column = pc.utf8_trim_whitespace(column) if cells.is_text(column) else column
        own = pc.dictionary_encode(cells.flat(column), null_encoding="encode")
        code = code * len(own.dictionary) + own.indices.to_numpy()
        code = pc.dictionary_encode(pa.array(code)).indices.to_numpy().astype(np.int64) if k else code
    return code


def _widen(
    source: Source, layout: Columns, keys: list[int], where: Ints, options: ReadOptions
) -> tuple[Source, list[list[int]], ReadOptions]:
    """The wide table, the place of each tag's columns in it, and options that keep the roles of the columns."""
    header, table, fullest = source.header, source.head, where[(where >= 0).sum(1).argmax()]
    data = [table.column(k).take(np.where(fullest < 0, where.max(0), fullest)) for k in layout.time]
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
    roles = dict.fromkeys(passed, "other") | dict.fromkeys(range(len(layout.time)), "time")
    packing = {place[k]: own for place in columns for k, own in source.packing.items()}
    wide = replace(
        source, header=Header(names, units, types, [], tags=groups), head=cells.table_of(data), packing=packing
    )
    status = {place[stat.column]: "status" for place in columns for stat in layout.status}
    inner = replace(
        options, time=(), channels=(), pass_through=(), status=options.status if is_none(options.status) else ()
    )
    return replace(wide, roles=roles | status), columns, inner
