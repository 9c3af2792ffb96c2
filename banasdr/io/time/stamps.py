"""One column of time stamps: read to nanoseconds, and spelled the same way for restored rows."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.time.grid import NO_TIME, SECOND, Ints, to_nanoseconds

DAY = 86_400 * SECOND
UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1, "day": DAY}
_UTC = np.zeros(1, np.int64)
_SPELLING_ROWS = 300
_END = r"(?P<mark>[.,:]?)(?P<fraction>\d{0,9})\d*(?P<tail>[^\d].*)?"
_CLOCK = rf"^\s*(?P<date>.*?)(?:(?P<hour>\d{{1,2}}):(?P<minute>\d\d)(?::(?P<second>\d\d?))?{_END})?$"
_COMPACT = rf"^\s*(?P<date>\d{{8}}[T_ -]?)(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d){_END}$"
COMPACT = re.compile(r"\s*(19|20)\d\d[01]\d[0-3]\d[T_ -]?[0-2]\d[0-5]\d[0-6]\d(\D.*)?")
ZONES = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2} | {
    f"{letter}{season}T": hours + (season == "D")
    for letter, hours in zip("ECMP", range(-5, -9, -1), strict=True)
    for season in "SD"
}


@dataclass
class Numbers:
    """Stamps that count `unit` nanoseconds, and reach 1970 at `zero`."""

    unit: float
    zero: int = 0
    dated: bool = False
    digits: int | None = None
    """Decimals in a column of text, where every cell has as many."""
    decimal: str = "."
    period: int = 0
    note: str = ""
    width: int = 0
    """To which cells are padded with zeros."""
    field: str = ""
    """The field of the date that they count instead, such as "month"."""

    def spell(self, stamps: Ints, offsets: Ints, like: pa.DataType) -> pa.Array:
        stamps = getattr(pd.DatetimeIndex(stamps), self.field).to_numpy() if self.field else stamps
        whole, part = np.divmod(stamps, self.unit)
        values = np.where(np.abs(stamps) < 2**53, stamps / self.unit, whole + part / self.unit) + self.zero
        if pa.types.is_temporal(like):
            spelled = pa.array(whole, f"int{like.bit_width}").cast(like)
        elif pa.types.is_integer(like) or self.digits == 0:
            spelled = pa.array(whole.astype(np.int64) + (2 * part >= self.unit) + self.zero).cast(like)
        elif self.digits is None:
            spelled = cells.spell(values, like, self.decimal)
        else:
            spelled = pa.array([f"{value:.{self.digits}f}".replace(".", self.decimal) for value in values], like)
        return pc.ascii_lpad(spelled, self.width, "0") if self.width else spelled


@dataclass
class Words:
    """Stamps written out, such as 2010-10-30 05:26:59.700, with or without the date or the time of day."""

    pattern: str = ""
    dates: dict[int, str] = field(default_factory=dict)
    """Each day that was seen, as it was spelled, with whatever separates it from the time."""
    tails: dict[int, str] = field(default_factory=dict)
    """How each offset from UTC was spelled."""
    clock: str = ""
    half_days: bool = False
    mark: str = "."
    lengths: tuple[int, ...] = (0,)
    """The numbers of decimals that occur."""
    counted: bool = False
    """Whether the fraction counts milliseconds with no leading zeros, so that .20 comes before .100."""
    period: int = 0
    """The nanoseconds after which the stamps start again, where the date is absent or in another column."""
    dated: bool = False
    note: str = ""

    def spell(self, stamps: Ints, offsets: Ints, like: pa.DataType) -> pa.Array:
        return pa.array([self._one(*pair) for pair in zip(stamps.tolist(), offsets.tolist(), strict=True)], like)

    def _one(self, stamp: int, offset: int) -> str:
        if stamp < 0 and not self.dated:
            return "-" + self._one(-stamp, offset)
        day, rest = divmod(stamp, DAY)
        seconds, fraction = divmod(rest, SECOND)
        hour = seconds // 3600 + (0 if self.dated else 24 * day)
        date = self.dates.get(day, "")
        if self.dated and not date:
            glue = re.sub(r".*\d", "", next(iter(self.dates.values())))
            date = pd.Timestamp(day, unit="D").strftime(self.pattern) + glue
        if not self.clock:
            return date
        digits = f"{fraction:09}"[: max(self.lengths)]
        if self.counted:
            digits = str(fraction // UNITS["ms"])
        elif self.lengths[:-1] not in ((), (0,)):
            digits = digits.rstrip("0").ljust(min(self.lengths), "0")
        elif 0 in self.lengths and not fraction:
            digits = ""
        clock = self.clock.format(
            h=(hour - 1) % 12 + 1 if self.half_days else hour, m=seconds // 60 % 60, s=seconds % 60
        )
        # After a leap second, the offset is a second less than the one that the file spells.
        tail = re.sub(r"(?i)[AP](?=M\b)", "AP"[hour // 12 % 2], self.tails.get(round(offset, -10), ""))
        return date + clock + (self.mark + digits if digits else "") + tail


Spelling = Numbers | Words


class Stamps(NamedTuple):
    written: Ints
    offsets: Ints | None
    """From UTC, if they state any: one for each row, or one for all."""
    spelling: Spelling


def read_numbers(column: cells.Column, decimal: str, unit: float | None) -> Stamps:
    """A column of numbers. Where no unit is given, their size tells it."""
    values = cells.parse(column, decimal)[0]
    stamps = np.full(len(values), NO_TIME)
    if not (known := np.isfinite(values)).any():
        return Stamps(stamps, None, Numbers(SECOND))
    values, column = values[known], column.filter(pa.array(known))
    spelling = _count_from(values, unit)
    if cells.is_text(column):
        column = pc.ascii_trim_whitespace(column)
        lengths = {len(re.sub(r"^[^.,]*[.,]?", "", cell)) for cell in column[:300].to_pylist()}
        spelling.digits, spelling.decimal = lengths.pop() if len(lengths) == 1 else None, decimal
        if spelling.digits is not None and len(padded := column.filter(pc.match_substring_regex(column, r"^0\d"))):
            spelling.width = len(padded[0].as_py())
    exact = cells.all_match(column, cells.INTEGER) if cells.is_text(column) else pa.types.is_integer(column.type)
    own = to_nanoseconds((column.cast(pa.int64()).to_numpy() if exact else values) - spelling.zero, spelling.unit)
    if spelling.unit == DAY:  # a day count holds little more than the millisecond
        own = np.where(own == NO_TIME, NO_TIME, (own + 500_000) // 10**6 * 10**6)
    stamps[known] = own
    return Stamps(stamps, _UTC if spelling.dated and spelling.unit != DAY else None, spelling)


def _count_from(values: np.ndarray, unit: float | None) -> Numbers:
    size, steps = float(np.median(values)), np.abs(np.diff(values))
    step = float(np.median(steps[steps > 0])) if steps.any() else 0.0
    if unit == DAY or (unit is None and step < 8e-4 and (25_000 < size < 70_000 or 7.1e5 < size < 7.7e5)):
        zero = 719_529 if size > 7e5 else 25_569 if size > 2 else 0
        return Numbers(DAY, zero, dated=bool(zero), note="MATLAB days" if size > 7e5 else "spreadsheet days")
    if unit is None and 6.2e17 < size < 6.6e17:
        return Numbers(100, 621_355_968 * 10**9, dated=True, note=".NET ticks")
    if unit is None:
        frames_in_ms = step in (8, 16, 17, 20, 33, 34, 40, 100) and not (values % 1).any()
        unit = 1 if size > 1e17 else 10**3 if size > 1e14 else 10**6 if size > 1e11 or frames_in_ms else SECOND
    dated = size * unit > 3e8 * SECOND
    name = next((name for name, length in UNITS.items() if length == unit), "")
    return Numbers(unit, dated=dated, note=f"{name} since 1970" if dated else name)


def read_stamps(column: cells.Column, day_first: bool) -> Stamps:
    """A column of text, or of one of Arrow's own types for times."""
    if not cells.is_text(column):
        kind = column.type
        unit = UNITS[getattr(kind, "unit", "day" if kind == pa.date32() else "ms")]
        counts = column.cast(f"int{kind.bit_width}").cast(pa.int64()).fill_null(NO_TIME).to_numpy()
        spelling = Numbers(unit, dated=pa.types.is_timestamp(kind) or pa.types.is_date(kind))
        return Stamps(to_nanoseconds(counts, unit), _UTC if getattr(kind, "tz", None) else None, spelling)
    if len(column) > 2 * _SPELLING_ROWS:
        # Arrow reads plain ISO stamps ten times as fast, and a few rows show how they are spelled.
        _, offsets, words = _match_words(column[:_SPELLING_ROWS], day_first)
        if words.pattern == "%Y-%m-%d" and not words.counted and list(words.tails.values()) in ([""], ["Z"]):
            with suppress(pa.ArrowInvalid):
                typed = column.cast(pa.timestamp("ns", None if offsets is None else "UTC"))
                return read_stamps(typed, day_first)._replace(spelling=words)
    return Stamps(*_match_words(column, day_first))


def _match_words(column: cells.Column, day_first: bool) -> tuple[Ints, Ints | None, Words]:
    """pandas reads the dates but not the time of day. It refuses a leap second and fractions that come and go, takes
    mm:ss.f for hours, and does not say how a stamp was spelled.
    """
    compact = any(COMPACT.fullmatch(cell or "") for cell in column[:5].to_pylist())
    found = pc.extract_regex(column, _COMPACT if compact else _CLOCK)
    part = {item.name: pc.struct_field(found, item.name).fill_null("") for item in found.type}
    length = {name: pc.binary_length(part[name]).to_numpy() for name in ("hour", "second", "fraction")}
    hour, minute, second = (
        pc.ascii_lpad(part[name], 2, "0").cast(pa.int32()).to_numpy() for name in ("hour", "minute", "second")
    )
    timed = length["hour"] > 0
    words = Words(mark=pc.max(part["mark"]).as_py() or ".", period=DAY)
    words.lengths = tuple(np.flatnonzero(np.bincount(length["fraction"][timed], minlength=1)).tolist()) or (0,)
    if timed.any():
        colon = "" if compact else ":"
        words.clock = ("{h}" if (length["hour"] == 1).any() else "{h:02}") + colon + "{m:02}"
        if length["second"].any():
            words.clock += colon + "{s:02}"
        elif length["fraction"].any():  # a spreadsheet's mm:ss.f
            hour, minute, second = second, hour, minute
            words.clock, words.period = "{m:02}:{s:02}", 3600 * SECOND
    tails, which = cells.distinct(part["tail"])
    halves = np.array([("PM" in tail.upper()) - ("AM" in tail.upper()) for tail in tails])[which]
    words.half_days = bool(halves.any())
    hour = np.where(halves, hour % 12 + 12 * (halves > 0), hour).astype(np.int64)
    stamps = (hour * 3600 + minute * 60 + second) * SECOND
    stamps += _fractions(part["fraction"], stamps, words)
    shifts = [offset_in(tail) for tail in tails]
    words.tails = {shift or 0: tail for shift, tail in sorted(zip(shifts, tails, strict=True), key=lambda x: len(x[1]))}
    offsets = None if set(shifts) == {None} else np.array([shift or 0 for shift in shifts], np.int64)[which]
    dates, which = cells.distinct(part["date"])
    counts = np.bincount(which, minlength=len(dates))
    # In place of a date, a duration has its sign and its hundreds of hours.
    lead = re.compile(r"-?\d{0,4}" if words.period == DAY else "-?").fullmatch
    if 2 * counts[[not lead(date) and bool(re.search(r"\d", date)) for date in dates]].sum() <= timed.sum():
        hundreds = np.array([float(date + "0") / 10 if lead(date) else 0 for date in dates])[which]  # "-" gives -0.0
        stamps = np.where(np.signbit(hundreds), -stamps, stamps) + hundreds.astype(np.int64) * 360_000 * SECOND
        if np.signbit(hundreds[timed]).any() or (stamps[timed][-1:] >= DAY).any():  # no time of day does that
            words.period = 0
        return np.where(timed, stamps, NO_TIME), offsets, words
    days = _read_dates(dates, counts, day_first, words)[which]
    return np.where(days == NO_TIME, NO_TIME, days + stamps), offsets, words


def _fractions(digits: cells.Column, seconds: Ints, words: Words) -> Ints:
    """In nanoseconds. They are decimals, unless the rows are in far better order as counts of milliseconds."""
    decimals = pc.ascii_rpad(digits, 9, "0").cast(pa.int64()).to_numpy()
    if max(words.lengths) != 3 or len(words.lengths) == 1:
        return decimals
    counts = pc.ascii_lpad(digits, 3, "0").cast(pa.int64()).to_numpy() * UNITS["ms"]
    as_counts, as_decimals = (np.count_nonzero(np.diff(seconds + part) < 0) for part in (counts, decimals))
    words.counted = bool(2 * as_counts < as_decimals) and not pc.any(pc.match_substring_regex(digits, "^0.")).as_py()
    return counts if words.counted else decimals


def offset_in(tail: str) -> int | None:
    """pandas reads UTC+1 as an hour behind UTC, and knows neither EST nor CEST."""
    text = re.sub(r"[AP]M\b", "", tail.upper()).strip()
    if match := re.fullmatch(r"(?:UTC|GMT)?\s*([+-])(\d\d?)[:H]?(\d\d)?(?:\s*\(?\w+\)?)?", text):
        return int(match[1] + "1") * (int(match[2]) * 60 + int(match[3] or 0)) * 60 * SECOND
    return ZONES[text] * 3600 * SECOND if text and text in ZONES else None


def _read_dates(dates: list[str], counts: np.ndarray, day_first: bool, words: Words) -> Ints:
    """The start of each day, by the pattern that reads the most rows within the shortest span."""
    bare, usual = [date.rstrip(" T_,-") for date in dates], int(counts.argmax())
    readings = {}
    for pattern in _patterns(bare[usual], day_first):
        days = pd.to_datetime(bare, format=pattern, errors="coerce").as_unit("s").asi8
        known = (days != NO_TIME) & (np.abs(days) < 100_000 * 86_400)
        if known[usual]:
            readings[pattern] = np.where(known, days * SECOND, NO_TIME)
    if not readings:
        raise InputError(f"cannot read the date {bare[usual][:40]!r}: write it as 2024-01-31, or use --time none")

    def rank(pattern: str) -> tuple[int, int]:
        known = readings[pattern] != NO_TIME
        return -int(counts[known].sum()), int(np.ptp(readings[pattern][known] // DAY))

    words.pattern, words.dated, words.period = min(readings, key=rank), True, 0
    if len({readings[pattern][usual] for pattern in readings if rank(pattern) == rank(words.pattern)}) > 1:
        order = "day first" if words.pattern.startswith("%d") else "month first (--day-first reads the day first)"
        words.note = f"the date {bare[usual]} is read {order}"
    days = readings[words.pattern]
    words.dates = {int(days[k]) // DAY: dates[k] for k in np.argsort(counts) if days[k] != NO_TIME}
    return days


def _patterns(date: str, day_first: bool) -> list[str]:
    """The patterns that pandas sees in a date, the likelier first."""
    if re.fullmatch(r"\d{4}-\d{3}", date):  # pandas guesses no day of the year, short year or underscore
        return ["%Y-%j"]
    plain = date.replace("_", "-")
    full = plain if re.search(r"\d{4}", date) else re.sub(r"\d\d$", r"20\g<0>", plain)
    # It would also read 01.02.2024 month first, and 2024-01-02 day first if asked, which nobody writes.
    orders = [False] if date[:4].isdigit() else [True, False] if day_first or "." in date else [False, True]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the other order fitted
        guesses = [guess_datetime_format(full, dayfirst=order) for order in orders]
    patterns = [guess if full == plain else guess.replace("%Y", "%y") for guess in guesses if guess and "%d" in guess]
    return [pattern.replace("-", "_") if "_" in date else pattern for pattern in patterns]
