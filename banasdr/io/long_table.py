"""Long tables, in which a column says whose readings each row holds. They are pivoted in memory."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd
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
            names, columns, absent = [self.wide.names[k] for k in place], own.columns, origin < 0
            for edits in repeats.edits(names, self.source.dialect.decimal) if repeats else ():
                log(edits)
            for k, column in enumerate(columns):
                if place[k] in mended:
                    columns[k] = wide.column(place[k])
                elif absent.any() and k in self.layout.time:
                    columns[k] = pc.coalesce(column, wide.column(place[k]))
                elif absent.any() and len(rows) and (k in self.naming or _never_varies(table.column(k).take(rows))):
                    columns[k] = pc.if_else(pa.array(absent), table.column(k)[rows[0]], column)
            parts.append(Rows(cells.table_of(columns), origin))
            # A tag that is no channel, such as an event, has no rows to restore. A status word has, where it was set.
            given = [cells.truth(wide.column(k).is_valid()) | (k in measured) for k in place if k in mended]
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
    return not (column.null_count or pa.types.is_nested(column.type)) and len(column) > len(pc.unique(column)) == 1


def pivot(
    source: Source, layout: Columns, times: pa.Table, constants: dict[int, pa.Scalar], options: ReadOptions
) -> tuple[Source, Columns, LongTable] | None:
    """The wide form of a long table, or None if the table is not one."""
    if not (candidates := _candidates(source, layout, constants, options)):
        return None
    instant = _joint(*map(_codes, times.columns))
    sure = options.tag or (len(layout.measured) == 1 and all(k in constants for k in candidates))
    first = source.head.column(candidates[0])[:5000]
    named = _is_wordy(first) and _names_tags(layout.names[candidates[0]]) and 5 * len(pc.unique(first)) < len(first)
    if not (sure or named or instant.max() + 1 <= 0.85 * instant.size):
        return None
    table = pa.concat_tables(source.chunks()).combine_chunks()
    codes = {k: _codes(table.column(k)) for k in (candidates[:1] if sure else candidates)}
    keys = [] if sure else _keys(instant, codes)
    if not keys and (sure or (named and _overlap(table[candidates[0]], codes[candidates[0]], instant, layout))):
        keys = candidates[:1]
    if not keys:
        return None
    source = replace(source, head=table, rest=None)
    stamps = read_clock(source, layout.time, times, replace(options, zone="UTC"))[0]
    rows = np.flatnonzero(cells.truth(table.column(keys[0]).is_valid()) & (stamps != NO_TIME))
    instant, tag = pd.factorize(stamps[rows])[0], _joint(*(codes[k][rows] for k in keys))
    tag = _fold_case(tag, instant, table.select(keys).take(rows[~pd.Index(tag).duplicated()]))
    row = _rows(stamps[rows], instant, tag, options.rate)
    tags, length = int(tag.max()) + 1, int(row.max()) + 1
    if tags * len(layout.measured) > MAX_CHANNELS or tags * length > max(_MAX_CELLS, 20 * rows.size):
        raise InputError(f"its {tags:,} tags and {length:,} instants make a table too wide or too sparse: check --tag")
    where, own = np.full((tags, length), -1), np.full((2, table.num_rows), -1)
    where[tag, row], own[:, rows] = rows, (tag, row)
    wide, columns = _widen(source, layout, keys, where)
    note = f"a long table of {tags:,} tags in {' + '.join(repr(layout.names[k]) for k in keys)} (--tag)"
    unread = np.count_nonzero(~np.isnan(cells.parse(table.column(layout.measured[0]).filter(own[0] < 0))[0]))
    notes = [*source.notes, note, *count_unstamped(int(unread), table.num_rows, "a tag or a time stamp")]
    if slow := [] if options.rate else [columns[each] for each in _slower(stamps, where)]:
        wide.roles.update({place[k]: "other" for place in slow for k in layout.measured})
        names = listing([wide.header.tags[place[keys[0]]] for place in slow])
        notes.append(f"tags at a lower rate than the rest, so passed through (--rate fills them): {names}")
    wide, ignored = replace(wide, notes=tuple(notes)), options.status if is_none(options.status) else ()
    found = find_columns(wide, replace(options, time=(), channels=(), pass_through=(), status=ignored))
    # A column of status words shows its kind best in the long table, and each word covers only its own row.
    kinds, owners = {place[stat.column]: stat for place in columns for stat in layout.status}, wide.header.tags
    status = [
        replace(kinds.get(stat.column, stat), column=stat.column, channels=stat.channels)
        for stat in found.status
        if stat.column not in kinds or {owners[found.measured[j]] for j in stat.channels} == {owners[stat.column]}
    ]
    found = replace(found, status=tuple(status))
    return wide, found, LongTable(source, layout, columns, own[0], own[1], found, keys)


def _candidates(source: Source, layout: Columns, constants: dict[int, pa.Scalar], options: ReadOptions) -> list[int]:
    """The columns that may hold tags, the likeliest first."""
    if options.tag:
        return [] if is_none([options.tag]) else select([options.tag], source.header.names, layout.names)
    ranks = {}
    for k in set(layout.others) - {stat.column for stat in layout.status}:
        column, name = source.head.column(k)[:20], layout.names[k]
        wordy, named = _is_wordy(column, source.dialect.decimal), _names_tags(name)
        if k in constants:
            if _TAGS & set(words(name)) and words(layout.names[layout.measured[0]]) == ["value"]:
                ranks[k] = 3
        elif (wordy or named) and not (names_time(name) or _names_units(name) or pa.types.is_nested(column.type)):
            ranks[k] = 2 - wordy - (wordy and named)
    return sorted(ranks, key=lambda k: (ranks[k], k))


def _is_wordy(column: cells.Column, decimal: str = ".") -> bool:
    return cells.is_text(column) and cells.parse(column, decimal)[1] is not None


def _names_tags(name: str) -> bool:
    return not (_TAGS | _DEVICES).isdisjoint(words(name))


def _names_units(name: str) -> bool:
    return set() < set(words(name)) <= {"unit", "units", "uom", "eng", "engineering"}


def _codes(column: cells.Column) -> Ints:
    """Number the distinct cells in the order in which they first appear. Padding does not tell them apart."""
    coded = pc.dictionary_encode(cells.flat(column), null_encoding="encode")
    own = pc.utf8_trim_whitespace(coded.dictionary) if cells.is_text(column) else coded.dictionary
    return pc.dictionary_encode(own, null_encoding="encode").indices.to_numpy().astype(np.int64)[coded.indices]


def _joint(*codes: Ints) -> Ints:
    """Number the distinct combinations of some codes, in the order in which they first appear."""
    return reduce(lambda code, own: pd.factorize(code * (own.max() + 1) + own)[0], codes, np.zeros_like(codes[0]))


def _count_pairs(one: Ints, other: Ints) -> int:
    return int(np.count_nonzero(np.diff(np.sort(one * (other.max() + 1) + other)))) + 1


def _keys(instant: Ints, codes: dict[int, Ints]) -> list[int]:
    """The columns that each tell apart many more rows of an instant, such as a station and a quantity."""
    keys, known, count = list[int](), instant, instant.max() + 1
    for k, code in codes.items():
        if 2 * (code.max() + 1) <= code.size and (finer := _count_pairs(known, code)) > 1.15 * count:
            keys, known, count = [*keys, k], known * (code.max() + 1) + code, finer
    return sorted(keys)


def _overlap(column: cells.Column, tag: Ints, instant: Ints, layout: Columns) -> bool:
    """Whether tags run side by side though few rows share a stamp: one is slow, or they are stamped apart."""
    values = [words(layout.names[k]) for k in layout.measured] == [["value"]]
    mingled = np.mean(np.diff(tag) != 0) > 0.5 or _count_pairs(instant, tag) > instant.max() + 3
    return 2 * column.null_count <= len(column) and bool(values or mingled)


def _fold_case(tag: Ints, instant: Ints, spelled: pa.Table) -> Ints:
    """Letter case tells two tags apart only if they meet at some instant, as Va and VA may. `spelled` has each once."""
    folded = _joint(*(_codes(pc.utf8_lower(column.cast(pa.string()))) for column in spelled.columns))[tag]
    return folded if folded.max() == tag.max() or _count_pairs(instant, folded) == _count_pairs(instant, tag) else tag


def _rows(stamps: Ints, instant: Ints, tag: Ints, rate: float | None) -> Ints:
    """The row of the wide table for each of the long one."""
    own = stamps[tag == np.bincount(tag).argmax()]
    if instant.max() + 1 > 1.2 * own.size and np.unique(own).size >= max(0.9 * own.size, 3):
        # Tags that are stamped a little apart share the nearest frame of the fullest tag.
        grid = snap(own.view("m8[ns]"), rate).grid
        instant = pd.factorize(np.rint((stamps - grid.nanoseconds(0)) * (grid.rate / SECOND)).astype(np.int64))[0]
    if _count_pairs(instant, tag) == tag.size:
        return instant
    # A tag's second row at one instant starts a second row of the wide table, where repeats are dealt with.
    return _joint(instant, pd.Series(tag).groupby([instant, tag], sort=False).cumcount().to_numpy())


def _slower(stamps: Ints, where: Ints) -> list[int]:
    """The tags that keep a longer step than another. They lack nothing in between."""
    steps = {}
    for tag, rows in enumerate(where):
        own = np.diff(np.unique(stamps[rows[rows >= 0][:2000]]))
        if own.size > 1 and np.mean(np.abs(own / np.median(own) - 1) < 0.15) > 0.8:
            steps[tag] = np.median(own)
    shortest = min(steps.values(), default=0)
    return [tag for tag, step in steps.items() if step > 1.15 * shortest]


def _widen(source: Source, layout: Columns, keys: list[int], where: Ints) -> tuple[Source, list[list[int]]]:
    """The wide table, whose columns keep their roles, and the place of each tag's columns in it."""
    header, table, fullest = source.header, source.head, where[(where >= 0).sum(1).argmax()]
    data = [table.column(k).take(np.where(fullest < 0, where.max(0), fullest)) for k in layout.time]
    heads = [(layout.names[k], header.units[k], "", "") for k in layout.time]
    unit_columns = [k for k in layout.others if _names_units(layout.names[k])]
    bare = layout.measured if len(layout.measured) == 1 and layout.channels[0].quantity == "other" else ()
    columns = []
    for rows in where:
        label = ":".join(str(table[k][rows.max()].as_py()).strip() for k in keys)
        unit = str(table[unit_columns[0]][rows.max()].as_py() or "") if unit_columns else ""
        place, taken = {k: n for n, k in enumerate(layout.time)}, pa.array(rows, mask=rows < 0)
        for k in (k for k in range(table.num_columns) if k not in layout.time):
            place[k], name = len(data), label if k in bare else f"{label}:{layout.names[k]}"
            data.append(table.column(k).take(taken))
            heads.append((name, header.units[k] or (unit if k in layout.measured else ""), header.types[k], label))
        columns.append([place[k] for k in range(table.num_columns)])
    roles = dict.fromkeys(layout.others, "other") | {stat.column: "status" for stat in layout.status}
    roles = {place[k]: role for place in columns for k, role in (dict.fromkeys(layout.time, "time") | roles).items()}
    packing = {place[k]: own for place in columns for k, own in source.packing.items()}
    names, units, types, tags = zip(*heads, strict=True)
    header = Header(names, units, types, [], tags=tags)
    return replace(source, header=header, head=cells.table_of(data), packing=packing, roles=roles), columns
