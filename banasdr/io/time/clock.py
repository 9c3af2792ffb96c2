"""Which columns tell the time, and what instant each row stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.header import cell_kind, names_time
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.io.time.fields import DATE, FIELDS, HANDS, ORDINAL, are_fields, fields_of, read_date, spell_date, time_base
from banasdr.io.time.grid import NO_TIME, SECOND, Ints, to_nanoseconds
from banasdr.io.time.stamps import (
    COMPACT,
    DAY,
    UNITS,
    ZONES,
    Numbers,
    Spelling,
    offset_in,
    read_numbers,
    read_typed,
    read_words,
)
from banasdr.io.time.zones import HOUR, check_local, leap_second, local_offsets, offsets_at
from banasdr.naming import describe, split_unit, words

_UNIT_WORDS = {
    **dict.fromkeys(["ms", "msec", "millis", "millisecond", "milliseconds"], UNITS["ms"]),
    **dict.fromkeys(["us", "μs", "usec", "micros", "microsecond", "microseconds"], UNITS["us"]),
    **dict.fromkeys(["ns", "nsec", "nanos", "nanosecond", "nanoseconds"], UNITS["ns"]),
}
_FRACTIONS = {*_UNIT_WORDS, "fracsec", "frac", "fraction", "fos"}
_DATED = 3650 * DAY
"""An earlier time counts from the start of a day or of a recording."""
_COUNTERS = {"index", "sample", "frame", "counter"}
_SERIALS = {"sample", "frame", "counter", "packet", "seq", "sequence"}
_ARRIVAL = {"arrival", "arrived", "received", "receive", "recv", "rx", "logged", "ingest", "inserted"}
"""Words for when a frame reached the historian, which is not when it was measured."""
_UNIT_WORDS |= {"min": 60 * SECOND, "minutes": 60 * SECOND} | {name: unit for name, (unit, _) in HANDS.items()}


@dataclass(frozen=True)
class Clock:
    """The columns that add up to an instant, such as a date, a time of day and a fraction of a second."""

    columns: tuple[int, ...]
    spellings: tuple[Spelling, ...]
    spans: tuple[int, ...]
    """For each column after the first, the length of the part of the instant that it gives."""
    dated: bool
    start: int
    """What the file's name adds to a count of seconds."""
    changes: Ints
    offsets: Ints
    """What the written time is ahead of its zone's, from each instant in `changes` on."""
    zone: str
    notes: tuple[str, ...]
    date: tuple[cells.Column, ...] = ()
    """Some cells of the fields of the date, if the first columns are those. They count as one."""

    def spell(self, instants: Ints, types: Sequence[pa.DataType]) -> list[pa.Array]:
        """The cells that the file would have for these instants."""
        offsets = self.offsets[np.maximum(np.searchsorted(self.changes, instants, "right") - 1, 0)]
        if self.zone not in ("", "UTC"):  # the clock may have changed in a gap
            offsets = offsets + offsets_at(instants, self.zone)
        written, result = instants + offsets - self.start, []
        for k, spelling in enumerate(self.spellings):
            span = self.spans[k - 1] if k else spelling.period
            part = written % span if span else written
            part = part - part % self.spans[k] if k < len(self.spans) else part
            if self.date and not k:
                result += spell_date(part, self.date)
            else:
                result.append(spelling.spell(part, offsets, types[len(result)]))
        return result


def find_time_columns(source: Source) -> list[int]:
    names, head = source.header.names, source.head.slice(0, 200)
    kinds = [_kind(column) for column in head.columns[:20]] + [""] * len(names[20:-5])
    kinds += [_kind(column) for column in head.columns[len(kinds) :]]
    named = [k for k, name in enumerate(names) if (k < 20 or kinds[k]) and names_time(name)]
    fractions = [k for k, name in enumerate(names[:20]) if kinds[k] == "number" and _is_fraction(name)]
    if not any(names) and are_fields(head.columns[:6], source.dialect.decimal):
        # A fraction of a second may follow. It rises until the second changes.
        steps = [np.diff(cells.parse(column)[0]) for column in head.columns[5:7] if _kind(column) == "number"]
        fraction = len(steps) == 2 and steps[0].any() and np.mean((steps[0] == 0) & (steps[1] > 0)) > 0.5
        return list(range(7 if fraction and np.mean((steps[0] == 0) == (steps[1] > 0)) > 0.98 else 6))
    told = fields_of(names[:20], head.columns[:6], source.dialect.decimal)
    fields = {field: k for k, field in reversed(list(enumerate(told))) if kinds[k] == "number"}
    date, ordinal, hands = (
        [fields[each] for each in group] if fields.keys() >= set(group) else [] for group in (DATE, ORDINAL, HANDS)
    )
    date = date or ordinal
    written = {k: _read(source, k, head.column(k), ReadOptions())[0] for k in named[:4] if kinds[k] == "stamp"}
    days = [k for k, stamps in written.items() if _whole_days(stamps)]
    if hands and kinds.count("stamp") == len(days):
        return [*(date or days[:1]), *hands, *fractions[:1]]
    if date and len(written) == 1 and (only := next(iter(written.values()))).max() < DAY:
        return [*date, *written, *([] if (only[only != NO_TIME] % SECOND).any() else fractions[:1])]
    found = [k for k, kind in enumerate(kinds) if kind == "stamp"] or [k for k in named if kinds[k] == "number"]
    if not found:
        if named and kinds[named[0]] == "text":
            example = head.column(named[0]).drop_null()[0].as_py()
            raise InputError(f"cannot read {example!r} in {names[named[0]]!r} as a time: name another with --time")
        return [0] if kinds[0] == "number" and _counts_time(source) else []
    first = min(
        found, key=lambda k: (bool(_ARRIVAL & set(words(names[k]))), k not in named, "local" in words(names[k]), k)
    )
    # A date needs its time of day, and a time of day its date, whichever comes first.
    pair = sorted({*found, *(k for k in named if kinds[k] == "number")}, key=lambda k: (k != first, k))[:2]
    stamps = [_read(source, k, head.column(k), ReadOptions())[0] for k in pair]
    whole_days = list(map(_whole_days, stamps))
    if len(pair) == 2 and any(whole_days) and not all(whole_days):
        columns = pair if whole_days[0] else pair[::-1]
        if stamps[whole_days.index(False)].max() > _DATED:  # it has the date too
            columns = columns[1:]
    else:
        columns = [first]
    last = stamps[pair.index(columns[-1])]
    if (last[last != NO_TIME] % SECOND).any():
        return columns
    counters = [
        k for k, name in enumerate(names[:20]) if kinds[k] == "number" and _counts_frames(name, head.column(k), last)
    ]
    return columns + [k for k in fractions + counters if k not in columns][:1]


def read_clock(source: Source, columns: Sequence[int], table: pa.Table, options: ReadOptions) -> tuple[Ints, Clock]:
    """The instant of every row, in UTC where the zone is known. `table` holds the time columns, whole."""
    names = [source.header.names[k] for k in columns]
    fields = fields_of(names, table.columns, source.dialect.decimal)
    date = tuple(table.columns[: 3 if tuple(fields[:3]) == DATE else 2 if tuple(fields[:2]) == ORDINAL else 0])
    first: Spelling
    if date:
        stamps, offsets, first = read_date(date, source.dialect.decimal), None, Numbers(DAY, dated=True)
    else:
        stamps, offsets, first = _read(source, columns[0], table.column(0), options)
    spellings, spans = [first], list[int]()
    for k, name, field, column in list(zip(columns, names, fields, table.columns, strict=True))[len(date) or 1 :]:
        whole_day = not (stamps[stamps != NO_TIME] % DAY).any() and not spans and not _is_fraction(name)
        spelling: Spelling
        if field in HANDS and (fields[0] in FIELDS or "hour" in fields):
            unit, span = HANDS[field]
            (part, spelling), own_offsets = read_numbers(column, source.dialect.decimal, unit), None
        else:
            span = DAY if whole_day or _kind(column) == "stamp" else SECOND
            part, own_offsets, spelling = _read(source, k, column, options, span, stamps)
        known = (stamps != NO_TIME) & (part != NO_TIME)
        stamps = np.where(known, stamps - stamps % span + part % span, NO_TIME)
        offsets = offsets if own_offsets is None else own_offsets
        spellings, spans = [*spellings, spelling], [*spans, span]
    known = stamps != NO_TIME
    if not known.any():
        raise InputError(f"column {source.header.names[columns[0]]!r} holds no time stamps: name another with --time")
    written, dated, start = stamps[known], first.dated, 0
    label = " + ".join(repr(source.header.names[k] or f"column {k + 1}") for k in columns)
    notes = [f"time is in {label}" + (f", in {first.note}" if isinstance(first, Numbers) and first.note else "")]
    notes += [first.note] if first.note and not isinstance(first, Numbers) else []
    if period := first.period:  # past midnight, a time of day starts again
        written += np.r_[0, np.cumsum(np.rint(np.diff(written) / -period))].astype(np.int64) * period
    elif not dated and any(source.header.types) and (start := _start_in_name(source.path.name)):
        written, dated = written + start, True
        notes.append(f"time counts from {np.datetime64(start // SECOND, 's')}, as the file's name says")
    stated = any(spelling.utc for spelling in spellings)
    shift = offsets[known] if offsets is not None else np.zeros(1, np.int64)
    if dated and not stated and (named := _offset_named([*names, *(source.header.units[k] for k in columns)])):
        stated, shift = True, np.array(named[:1])
    zone = "UTC" if stated else (options.zone or "") if dated else ""
    if dated and not stated:
        shift = local_offsets(written, options.zone, options.fold) if options.zone else check_local(written)
    elif options.zone not in (None, "", "UTC"):
        notes.append("--zone is not used, as the file " + ("states its offset from UTC" if dated else "has no dates"))
    if shift.any():
        notes.append("times are converted to UTC")
    if dated and (row := leap_second(written - shift)):
        shift = shift - SECOND * (np.arange(written.size) >= row)
        notes.append("a leap second is kept as frames of its own, so later frames lie a second after their stamps")
    stamps[known] = written = written - shift
    if zone not in ("", "UTC"):
        shift = shift - offsets_at(written, zone)
    at = np.flatnonzero(np.r_[True, np.diff(shift) != 0])
    at = at[np.argsort(written[at])]
    return stamps, Clock(
        tuple(columns),
        tuple(spellings),
        tuple(spans),
        dated,
        start,
        written[at],
        shift[at],
        zone,
        tuple(notes),
        tuple(column[:5000] for column in date),
    )


def holds_stamps(source: Source, index: int) -> bool:
    """Whether a column may tell when the frame was measured."""
    name = source.header.names[index]
    return not _ARRIVAL & set(words(name)) and (names_time(name) or _kind(source.head.column(index)[:200]) == "stamp")


def _whole_days(stamps: Ints) -> bool:
    return bool(not (stamps[stamps != NO_TIME] % DAY).any() and stamps.max() > _DATED)


def _offset_named(names: Sequence[str]) -> list[int]:
    """A header may state the offset from UTC, as in "Time (EST)" or "Time UTC-05:00". But "est" may be an estimate."""
    zones = "|".join(zone for zone in ZONES if len(zone) > 1)
    pattern = rf"(?<![A-Za-z])((?i:UTC|GMT)(\s*[+-]\d\d?(:?\d\d)?)?|{zones})(?![A-Za-z])"
    found = (re.search(pattern, name) for name in names)
    return [offset_in(match[0]) or 0 for match in found if match]


def _kind(column: cells.Column) -> str:
    if not cells.is_text(column):
        return "stamp" if pa.types.is_temporal(column.type) else "number" if cells.is_numeric(column) else ""
    sample = column.drop_null()[:9].to_pylist()
    kinds = [
        "stamp" if COMPACT.fullmatch(cell) or re.fullmatch(r"\d+ \w+ \d{4}", cell) else cell_kind(cell)
        for cell in sample
    ]
    return max(kinds, key=kinds.count, default="")


def _is_fraction(name: str) -> bool:
    tokens = words(name)
    return bool(tokens) and ("".join(tokens) in _FRACTIONS or (tokens[0] in _FRACTIONS and len(tokens[0]) > 3))


def _counts_frames(name: str, column: cells.Column, seconds: Ints) -> bool:
    """Whether a column numbers the frames within each second, from 0 or 1."""
    if not _COUNTERS & set(words(name)):
        return False
    values = cells.parse(column)[0]
    rises, same = np.diff(values) > 0, np.diff(seconds) == 0
    return bool(
        same.any()
        and not same.all()
        and values.min() in (0, 1)
        and values.max() <= 240
        and (rises == same).mean() > 0.98
    )


def _counts_time(source: Source) -> bool:
    """Whether a first column with no telling name is an epoch, or rises in even fractions of a second."""
    values = cells.parse(source.head.column(0)[:1000], source.dialect.decimal)[0]
    steps = np.diff(values := values[np.isfinite(values)])
    if steps.size < 2 or np.mean(steps >= 0) < 0.95 or not (step := np.median(steps)) > 0:
        return False
    even = np.mean(np.abs(steps / step - 1) < 0.1) > 0.7
    unnamed = describe(source.header.names[:1], source.header.units[:1])[0].quantity == "other"
    return bool(even and ((unnamed and step < 1) or (values[0] > 1e9 and step < 1e-6 * values[0])))


def _read(
    source: Source, index: int, column: cells.Column, options: ReadOptions, span: int = 0, before: Ints | None = None
) -> tuple[Ints, Ints | None, Spelling]:
    """One column. `span` is the part of the instant that it gives, and `before` what the earlier columns gave."""
    if pa.types.is_temporal(column.type):
        stamps, typed = read_typed(column)
        return stamps, None, typed
    name, decimal = source.header.names[index], source.dialect.decimal
    if cells.is_text(column) and _kind(column) != "number":
        return read_words(column, options.day_first)
    said = [*words(name), split_unit(name)[1].lower(), source.header.units[index].strip("[]() ").lower()]
    unit: float | None = next((_UNIT_WORDS[word] for word in said if word in _UNIT_WORDS), None)
    if before is None:
        unit = UNITS[options.time_unit] if options.time_unit else unit
    elif span == SECOND and _COUNTERS & set(said):
        values = cells.parse(column)[0]
        zero = int(np.nanmin(values))
        counter = Numbers(SECOND / (np.nanmax(values) - zero + 1), zero, digits=0)
        return to_nanoseconds(values - zero, counter.unit), None, counter
    elif unit is None:
        column = _without_flags(column, decimal) if span == SECOND else column
        values = cells.parse(column, decimal)[0]
        base = next((base for base in (1, 86_400) if np.nanmax(values, initial=0) < base), 86_400_000)
        base = time_base(values, before // SECOND, options.rate) if span == SECOND else base
        unit = span // base if span % base == 0 else span / base
    stamps, spelling = read_numbers(column, decimal, unit)
    spelling.period = DAY if unit == HOUR else 0
    return stamps, None, spelling


def _without_flags(column: cells.Column, decimal: str) -> cells.Column:
    """The top byte of a FRACSEC word holds the clock's quality. In a count of nanoseconds it would keep changing."""
    flags, count = np.divmod(cells.parse(column, decimal)[0], 2**24)
    steady = np.nanmax(flags, initial=0) > 0 and np.mean(np.abs(np.diff(flags)) > 0) < 0.05
    return pa.array(count, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string()) if steady else column


def _start_in_name(name: str) -> int:
    match = re.search(r"(?<!\d)(?:19|20)\d{6}_\d{6}(?!\d)", name)
    start = pd.to_datetime(match[0], format="%Y%m%d_%H%M%S", errors="coerce") if match else pd.NaT
    return 0 if pd.isna(start) else int(start.as_unit("ns").value)


def find_counter(source: Source, columns: Sequence[int], rate: float) -> tuple[Ints, Clock] | None:
    """In a file with no time, a column that numbers the frames and skips some: the frame of each row, and its clock."""
    for k in (
        k for k in columns if _SERIALS & set(words(source.header.names[k])) and _kind(source.head[k]) == "number"
    ):
        values = cells.parse(pa.concat_tables(source.chunks([k])).column(0), source.dialect.decimal)[0]
        steps = np.diff(values)
        if steps.size and (steps >= 1).all() and not (steps % 1).any() and 0.5 < np.mean(steps == 1) < 1:
            note = f"frames are numbered by {source.header.names[k]!r} (--time none reads in row order)"
            spelling, zero = Numbers(SECOND / rate, int(values[0]), digits=0), np.zeros(1, np.int64)
            clock = Clock((k,), (spelling,), (), False, 0, zero, zero, "", (note,))
            return (values - values[0]).astype(np.int64), clock
    return None
