"""An instant that is spread over columns of numbers: the fields of a date, and the count within a second."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from banasdr.io import cells
from banasdr.io.time.grid import RATES, SECOND, Ints
from banasdr.io.time.stamps import DAY, Numbers
from banasdr.naming import split_unit

DATE = ("year", "month", "day")
ORDINAL = ("year", "day_of_year")
HANDS = {"hour": (3600 * SECOND, DAY), "minute": (60 * SECOND, 3600 * SECOND), "second": (SECOND, 60 * SECOND)}
"""The unit and the span of each."""
FIELDS = (*DATE, *HANDS)
_SHORT = {"yr": "year", "yyyy": "year", "mon": "month", "mo": "month", "dd": "day", "hr": "hour", "hh": "hour"}
_SHORT |= {"min": "minute", "sec": "second", "ss": "second", "yy": "year", "dy": "day", "mn": "minute"}
_SHORT |= {"mi": "minute"} | dict.fromkeys(["doy", "dayofyear", "yday", "jday", "julianday"], "day_of_year")
_LIMITS = ((1970, 2200), (1, 12), (1, 31), (0, 23), (0, 59), (0, 61))
_BASES = (10**3, 10**6, 2**24, 10**9, 10**5, 10**4, 10**7)
"""The usual counts in a second, the likeliest first."""


def fields_of(names: Sequence[str], columns: Sequence[cells.Column], decimal: str) -> list[str]:
    """The field that each column is, or "". The first six may show it by their numbers, if no name says otherwise."""
    fields = [""]
    for name in names:
        word = re.sub(r"[ _]", "", split_unit(name)[0].lower())
        word = ("minute" if fields[-1] == "hour" else "month") if word == "mm" else word
        spellings = (_SHORT.get(each, each) for each in (word, word.removesuffix("s")))
        fields.append(next((field for field in spellings if field in (*FIELDS, *ORDINAL)), ""))
    del fields[0]
    if all(own in ("", field) for own, field in zip(fields, FIELDS, strict=False)) and are_fields(columns[:6], decimal):
        fields[: len(FIELDS)] = FIELDS
    return fields


def are_fields(columns: Sequence[cells.Column], decimal: str) -> bool:
    """Whether columns could run from the year down to the second, whatever their names."""
    if len(columns) < len(FIELDS) or not all(map(cells.may_hold_numbers, columns)):
        return False
    values = [cells.parse(column[:200], decimal)[0] for column in columns]
    inside = (np.mean((low <= own) & (own <= high)) > 0.8 for own, (low, high) in zip(values, _LIMITS, strict=True))
    return all(inside) and not (np.floor(values[:5]) < values[:5]).any()


def read_date(columns: Sequence[cells.Column], decimal: str) -> Ints:
    """The start of each day, from its year, month and day, or from its year and its day of the year."""
    year, *month, day = (cells.parse(column, decimal)[0] for column in columns)
    year = np.where(year < 100, year + 2000, year)
    fields = pd.DataFrame({"year": year, "month": month[0] if month else 1, "day": day if month else 1})
    dates = pd.to_datetime(fields.where(fields.year.between(1700, 2200)), errors="coerce")
    if not month:
        dates += pd.to_timedelta(np.where((day >= 1) & (day <= 366), day - 1, np.nan), "D")
    return dates.to_numpy("M8[ns]").view(np.int64)


def spelling(field: str, column: cells.Column) -> Numbers:
    """A field of the date, as short and as padded as the column has it."""
    seen = [str(cell) for cell in cells.distinct(column[:5000])[0] if cell]
    width = (3 if field == "day_of_year" else 2) if any(cell.startswith("0") for cell in seen) else 0
    short = field == "year" and all(len(cell) <= 2 for cell in seen)
    return Numbers(1, -2000 if short else 0, dated=True, digits=0, width=width, field=field)


def without_flags(column: cells.Column, decimal: str) -> cells.Column:
    """The top byte of a FRACSEC word holds the clock's quality. In a count of nanoseconds it would keep changing."""
    flags, count = np.divmod(cells.parse(column, decimal)[0], 2**24)
    steady = np.nanmax(flags, initial=0) > 0 and np.mean(np.abs(np.diff(flags)) > 0) < 0.05
    return pa.array(count, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string()) if steady else column


def time_base(counts: NDArray[np.float64], seconds: Ints, rate: float | None) -> int:
    """The counts in a second. C37.118 allows any 24-bit number, so it shows only in where the frames fall."""
    wraps = np.unique(seconds[np.isfinite(counts)]).size > 1
    counts = np.unique(counts[np.isfinite(counts)])
    top = counts.max(initial=0)
    usual = next((base for base in (1, *_BASES[:4]) if top < base), _BASES[3])
    if usual == 1 or counts.size < 3:
        return usual
    steps = np.diff(counts)
    frame = np.r_[0, np.cumsum(np.rint(steps / np.median(steps)))]
    step, first = np.polyfit(frame, counts, 1)
    if np.abs(counts - first - step * frame).max() > 1.01:  # they jitter
        return usual
    least = int((top + 1.5) // step) + 1 if step > 2 else int(top) + 1
    rates = [rate] if rate else [each for each in RATES if each >= least and (not wraps or each < 1.3 * least)]
    for base in (base for base in _BASES if base > top):
        if any(abs(each * step - base) < max(2, each / frame[-1]) for each in rates):
            return base
    return round(step * [*rates, least][0]) if wraps or rate else usual
