"""Which columns tell the time, and what instant each row stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.header import cell_kind, names_time
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.io.time import fields, zones
from banasdr.io.time.fields import DATE, HANDS, ORDINAL
from banasdr.io.time.grid import NO_TIME, SECOND, Ints, Snapped, resolution, to_nanoseconds
from banasdr.io.time.stamps import COMPACT, DAY, UNITS, Numbers, Spelling, Stamps, read_numbers, read_stamps
from banasdr.naming import describe, split_unit, words

_UNIT_WORDS = {
    **dict.fromkeys(["ms", "msec", "millis", "millisecond", "milliseconds"], UNITS["ms"]),
    **dict.fromkeys(["us", "μs", "usec", "micros", "microsecond", "microseconds"], UNITS["us"]),
    **dict.fromkeys(["ns", "nsec", "nanos", "nanosecond", "nanoseconds"], UNITS["ns"]),
}
_FRACTIONS = {*_UNIT_WORDS, "fracsec", "frac", "fraction", "fos"}
_UNIT_WORDS |= {"min": 60 * SECOND, "minutes": 60 * SECOND} | {name: unit for name, (unit, _) in HANDS.items()}
_DATED = 3650 * DAY
"""An earlier time counts from the start of a day or of a recording."""
_COUNTERS = {"index", "sample", "frame", "counter"}
_SERIALS = {"sample", "frame", "counter", "packet", "seq", "sequence"}
_ARRIVAL = {"arrival", "arrived", "received", "receive", "recv", "rx", "logged", "ingest", "inserted"}
"""Words for when a frame reached the historian, which is not when it was measured."""


@dataclass(frozen=True)
class Clock:
    """The columns that add up to an instant, such as a date, a time of day and a fraction of a second."""

    columns: tuple[int, ...]
    spellings: tuple[Spelling, ...]
    changes: Ints
    offsets: Ints
    """What the written time is ahead of its zone's, from each instant in `changes` on."""
    notes: tuple[str, ...]
    dated: bool = False
    zone: str = ""
    start: int = 0
    """What the file's name adds to a count of seconds."""

    def spell(self, instants: Ints, types: Sequence[pa.DataType]) -> list[pa.Array]:
        """The cells that the file would have for these instants."""
        offsets = self.offsets[np.maximum(np.searchsorted(self.changes, instants, "right") - 1, 0)]
        offsets = offsets + zones.offsets_at(instants, self.zone)  # the clock may have changed in a gap
        written, spelled = instants + offsets - self.start, []
        finer = [*(spelling.period or 1 for spelling in self.spellings[1:]), 1]
        for spelling, rest, like in zip(self.spellings, finer, types, strict=True):
            part = written % spelling.period if spelling.period else written
            spelled.append(spelling.spell(part - part % rest, offsets, like))
        return spelled


@dataclass(frozen=True)
class Lag:
    """How a file's stamps differ from the grid's instants, so that restored rows can follow suit."""

    step: int
    truncated: bool
    instants: Ints
    drift: Ints
    """The difference at `instants`, the edges of the gaps. It is zero where rounding explains it."""

    @classmethod
    def of(cls, stamps: Ints, snapped: Snapped) -> "Lag":
        frames, rows = np.unique(snapped.frame, return_index=True)
        frames, stamps = frames[frames >= 0], stamps[rows[frames >= 0]]
        instants, step = snapped.grid.nanoseconds(frames), resolution(stamps)
        lag = stamps - instants
        gaps = np.flatnonzero(np.diff(frames) > 1)
        edges = np.unique(np.r_[0, gaps, gaps + 1, frames.size - 1])
        drifts = bool(np.abs(lag).max() > step)
        return cls(step, bool(not drifts and lag.mean() < -step / 8), instants[edges], lag[edges] * drifts)

    def stamps(self, instants: Ints) -> Ints:
        drift = np.interp(instants - self.instants[0], self.instants - self.instants[0], self.drift - self.drift[0])
        instants = (
            instants + self.drift[0] + np.rint(drift).astype(np.int64) + (0 if self.truncated else self.step // 2)
        )
        return instants - instants % self.step


def find_time_columns(source: Source) -> list[int]:
    names, head, decimal = source.header.names, source.head[:200].columns, source.dialect.decimal
    kinds = [_kind(column) if k < 20 or k >= len(head) - 5 else "" for k, column in enumerate(head)]
    rival = any(kind == "number" and names_time(name) for kind, name in zip(kinds, names, strict=True))
    kinds = ["" if kind == "stamp" and _is_span(source, k, rival) else kind for k, kind in enumerate(kinds)]
    named = [k for k, kind in enumerate(kinds) if kind and names_time(names[k])]
    numbers = [k for k, kind in enumerate(kinds[:20]) if kind == "number"]
    fractions = [k for k in numbers if _is_fraction(names[k])]

    def read(k: int) -> Ints:
        return _read(source, k, head[k], ReadOptions()).written

    def with_fraction(columns: list[int]) -> list[int]:
        if not _are_whole(last := read(columns[-1]), SECOND):
            return columns
        counters = [k for k in numbers if _COUNTERS & set(words(names[k])) and _counts_frames(head[k], last)]
        return columns + [k for k in fractions + counters if k not in columns][:1]

    if not any(names) and fields.are_fields(head[:6], decimal):  # a fraction of a second may follow
        return list(range(7 if 6 in numbers and _restarts(head[6], cells.parse(head[5])[0]) else 6))
    told = fields.fields_of(names[:20], head[:6], decimal)
    place = {told[k]: k for k in reversed(numbers)}
    date, ordinal, hands = (
        [place[each] for each in own] if place.keys() >= {*own} else [] for own in (DATE, ORDINAL, HANDS)
    )
    written = [k for k in named if kinds[k] == "stamp"]
    if hands and kinds.count("stamp") == sum(_are_days(read(k)) for k in written):
        return [*(date or ordinal or written[:1]), *hands, *fractions[:1]]
    if (date or ordinal) and len(written) == 1 and read(written[0]).max() < DAY:
        return with_fraction((date or ordinal) + written)
    counted = [k for k in named if kinds[k] == "number"]
    if not (found := [k for k, kind in enumerate(kinds) if kind == "stamp"] or counted):
        if named:
            example = head[named[0]].drop_null()[0].as_py()
            raise InputError(f"cannot read {example!r} in {names[named[0]]!r} as a time: name another with --time")
        return [0] if 0 in numbers and _counts_time(source) else []
    first = min(found, key=lambda k: (_is_arrival(names[k]), k not in named, "local" in words(names[k])))
    # A date needs its time of day, and a time of day its date, whichever comes first.
    pair = sorted({*found, *counted}, key=lambda k: (k != first, k))[:2]
    if len(pair) == 2 and len(days := [k for k in pair if _are_days(read(k))]) == 1:
        pair.remove(days[0])
        return with_fraction(pair if read(pair[0]).max() > _DATED else days + pair)  # it may have the date too
    return with_fraction([first])


def read_clock(source: Source, columns: Sequence[int], table: pa.Table, options: ReadOptions) -> tuple[Ints, Clock]:
    """The instant of every row, in UTC where the zone is known. `table` holds the time columns, whole."""
    names = [source.header.names[k] for k in columns]
    stamps, stated, spellings = _add_up(source, columns, table, options)
    if not (known := stamps != NO_TIME).any():
        raise InputError(f"column {names[0]!r} holds no time stamps: name another with --time")
    first, written, start = spellings[0], stamps[known], 0
    notes = ["time is in " + " + ".join(repr(source.header.names[k] or f"column {k + 1}") for k in columns)]
    if first.note:
        notes = [f"{notes[0]}, in {first.note}"] if isinstance(first, Numbers) else [*notes, first.note]
    if first.period:  # past midnight, a time of day starts again
        written += np.r_[0, np.cumsum(np.rint(np.diff(written) / -first.period))].astype(np.int64) * first.period
    elif not first.dated and any(source.header.types) and (start := _start_in_name(source.path.name)):
        written += start
        notes.append(f"time counts from {np.datetime64(start // SECOND, 's')}, as the file's name says")
    dated = first.dated or bool(start)
    if stated is None and dated:
        stated = zones.offset_named([*names, *(source.header.units[k] for k in columns)])
    if stated is None and dated:
        zone, shift = options.zone or "", zones.local_offsets(written, options.zone, options.fold)
    else:
        zone, shift = ("", np.zeros(1, np.int64)) if stated is None else ("UTC", stated)
        shift = shift[known] if shift.size > 1 else shift
        if options.zone not in (None, "", "UTC"):
            notes.append(
                "--zone is not used, as the file " + ("states its offset from UTC" if dated else "has no dates")
            )
    if shift.any():
        notes.append("times are converted to UTC")
    if dated and (row := zones.leap_second(written - shift)):
        shift = shift - SECOND * (np.arange(written.size) >= row)
        notes.append("a leap second is kept as frames of its own, so later frames lie a second after their stamps")
    stamps[known] = written = written - shift
    shift = shift - zones.offsets_at(written, zone)
    at = np.flatnonzero(np.r_[True, np.diff(shift) != 0])
    at = at[np.argsort(written[at])]
    return stamps, Clock(tuple(columns), tuple(spellings), written[at], shift[at], tuple(notes), dated, zone, start)


def find_counter(source: Source, columns: Sequence[int], rate: float) -> tuple[Ints, Clock] | None:
    """In a file with no time, a column that numbers the frames and skips some: the frame of each row, and its clock."""
    names = source.header.names
    for k in (k for k in columns if _SERIALS & set(words(names[k])) and _kind(source.head[k]) == "number"):
        values = cells.parse(pa.concat_tables(source.chunks([k])).column(0), source.dialect.decimal)[0]
        steps = np.diff(values)
        if steps.size and (steps >= 1).all() and not (steps % 1).any() and 0.5 < np.mean(steps == 1) < 1:
            note = f"frames are numbered by {names[k]!r} (--time none reads in row order)"
            spelling, zero = Numbers(SECOND / rate, int(values[0]), digits=0), np.zeros(1, np.int64)
            return (values - values[0]).astype(np.int64), Clock((k,), (spelling,), zero, zero, (note,))
    return None


def holds_stamps(source: Source, index: int) -> bool:
    """Whether a column may tell when the frame was measured."""
    name = source.header.names[index]
    return not _is_arrival(name) and (names_time(name) or _kind(source.head.column(index)[:200]) == "stamp")


def _add_up(
    source: Source, columns: Sequence[int], table: pa.Table, options: ReadOptions
) -> tuple[Ints, Ints | None, list[Spelling]]:
    """The times as written, the offsets from UTC if they state any, and how each column is spelled."""
    names, decimal = [source.header.names[k] for k in columns], source.dialect.decimal
    told, spellings = fields.fields_of(names, table.columns, decimal), list[Spelling]()
    if date := next((date for date in (DATE, ORDINAL) if tuple(told[: len(date)]) == date), ()):
        stamps, offsets = fields.read_date(table.columns[: len(date)], decimal), None
        spellings += map(fields.spelling, date, table.columns)
    else:
        stamps, offsets, first = _read(source, columns[0], table.column(0), options)
        spellings.append(first)
    for n in range(start := len(spellings), len(columns)):
        if told[n] in HANDS and (told[0] in fields.FIELDS or "hour" in told):
            unit, span = HANDS[told[n]]
            part, own, spelling = read_numbers(table[n], decimal, unit)
        else:
            after_day = n == start and _are_whole(stamps, DAY) and not _is_fraction(names[n])
            span = DAY if after_day or _kind(table[n]) == "stamp" else SECOND
            part, own, spelling = _read(source, columns[n], table[n], options, span, stamps)
        stamps = np.where((stamps != NO_TIME) & (part != NO_TIME), stamps - stamps % span + part % span, NO_TIME)
        offsets, spelling.period = offsets if own is None else own, span
        spellings.append(spelling)
    return stamps, offsets, spellings


def _read(
    source: Source, index: int, column: cells.Column, options: ReadOptions, span: int = 0, before: Ints | None = None
) -> Stamps:
    """One column. `span` is the part of the instant that it gives, and `before` what the earlier columns gave."""
    name, decimal = source.header.names[index], source.dialect.decimal
    if pa.types.is_temporal(column.type) or (cells.is_text(column) and _kind(column) != "number"):
        return read_stamps(column, options.day_first)
    said = [*words(name), split_unit(name)[1].lower(), source.header.units[index].strip("[]() ").lower()]
    unit: float | None = next((_UNIT_WORDS[word] for word in said if word in _UNIT_WORDS), None)
    if before is None:
        unit = UNITS[options.time_unit] if options.time_unit else unit
    elif span == SECOND and _COUNTERS & set(said):
        values = cells.parse(column)[0]
        zero = int(np.nanmin(values))
        counter = Numbers(SECOND / (np.nanmax(values) - zero + 1), zero, digits=0)
        return Stamps(to_nanoseconds(values - zero, counter.unit), None, counter)
    elif unit is None:
        column = fields.without_flags(column, decimal) if span == SECOND else column
        values = np.where(before == NO_TIME, np.nan, cells.parse(column, decimal)[0])  # a row of totals has no say
        base = next((base for base in (1, 86_400) if np.nanmax(values, initial=0) < base), 86_400_000)
        base = fields.time_base(values, before // SECOND, options.rate) if span == SECOND else base
        unit = span // base if span % base == 0 else span / base
    stamps = read_numbers(column, decimal, unit)
    stamps.spelling.period = DAY if unit == zones.HOUR else 0
    return stamps


def _kind(column: cells.Column) -> str:
    if not cells.is_text(column):
        return "stamp" if pa.types.is_temporal(column.type) else "number" if cells.is_numeric(column) else ""
    kinds = [
        "stamp" if COMPACT.fullmatch(cell) or re.fullmatch(r"\d+ \w+ \d{4}", cell) else cell_kind(cell)
        for cell in column.drop_null()[:9].to_pylist()
    ]
    return max(kinds, key=kinds.count, default="")


def _is_span(source: Source, index: int, rival: bool) -> bool:
    """Whether a column tells how long something takes, and not when. A `rival` is a number that is named as a time."""
    column, named = source.head.column(index), names_time(source.header.names[index])
    spelled = cells.is_text(column) and cells.all_match(column[:200], r"^-?(00:00:\d\d\.|\d{3,}:\d\d:)\d[\d.]*$")
    duration = spelled or pa.types.is_duration(column.type)
    return duration and ((rival and not named) or len(pc.unique(column.drop_null())) == 1 < len(column))


def _are_whole(stamps: Ints, unit: int) -> bool:
    return not (stamps[stamps != NO_TIME] % unit).any()


def _are_days(stamps: Ints) -> bool:
    return _are_whole(stamps, DAY) and bool(stamps.max() > _DATED)


def _is_arrival(name: str) -> bool:
    return not _ARRIVAL.isdisjoint(words(name))


def _is_fraction(name: str) -> bool:
    tokens = words(name)
    return bool(tokens) and ("".join(tokens) in _FRACTIONS or (tokens[0] in _FRACTIONS and len(tokens[0]) > 3))


def _restarts(column: cells.Column, seconds: np.ndarray) -> bool:
    """Whether a column rises until the second changes, and then starts again."""
    rises, same = np.diff(cells.parse(column)[0]) > 0, np.diff(seconds) == 0
    return bool(0.4 * same.size < same.sum() < same.size and np.mean(rises == same) > 0.98)


def _counts_frames(column: cells.Column, seconds: Ints) -> bool:
    """Whether a column numbers the frames within each second, from 0 or 1."""
    values = cells.parse(column)[0]
    return values.min() in (0, 1) and values.max() <= 240 and _restarts(column, seconds)


def _counts_time(source: Source) -> bool:
    """Whether a first column with no telling name is an epoch, or rises in even fractions of a second."""
    values = cells.parse(source.head.column(0)[:1000], source.dialect.decimal)[0]
    steps = np.diff(values := values[np.isfinite(values)])
    if steps.size < 2 or np.mean(steps >= 0) < 0.95 or not (step := np.median(steps)) > 0:
        return False
    even = np.mean(np.abs(steps / step - 1) < 0.1) > 0.7
    unnamed = describe(source.header.names[:1], source.header.units[:1])[0].quantity == "other"
    return bool(even and ((unnamed and step < 1) or (values[0] > 1e9 and step < 1e-6 * values[0])))


def _start_in_name(name: str) -> int:
    match = re.search(r"(?<!\d)(?:19|20)\d{6}_\d{6}(?!\d)", name)
    start = pd.to_datetime(match[0], format="%Y%m%d_%H%M%S", errors="coerce") if match else pd.NaT
    return 0 if pd.isna(start) else int(start.as_unit("ns").value)
