"""An instant that is spread over columns of numbers: the fields of a date, and the count within a second."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from banasdr.io import cells
from banasdr.io.time.grid import RATES, SECOND, Ints
from banasdr.io.time.stamps import DAY
from banasdr.naming import split_unit

DATE = ("year", "month", "day")
HANDS = {"hour": (3600 * SECOND, DAY), "minute": (60 * SECOND, 3600 * SECOND), "second": (SECOND, 60 * SECOND)}
"""The unit and the span of each."""
FIELDS = (*DATE, *HANDS)
_SHORT = {"yr": "year", "yyyy": "year", "mon": "month", "mo": "month", "dd": "day", "hr": "hour", "hh": "hour"}
_SHORT |= {"min": "minute", "sec": "second", "ss": "second"}
_LIMITS = ((1970, 2200), (1, 12), (1, 31), (0, 23), (0, 59), (0, 61))
_BASES = (10**3, 10**6, 2**24, 10**9, 10**5, 10**4, 10**7)
"""The usual counts in a second, the likeliest first."""


def field_of(name: str) -> str:
    """Which of `FIELDS` a column's name is, or ""."""
    word = split_unit(name)[0].lower()
    return next((field for each in (word, word.removesuffix("s")) if (field := _SHORT.get(each, each)) in FIELDS), "")


def are_fields(columns: Sequence[cells.Column], decimal: str) -> bool:
    """Whether columns could run from the year down to the second, whatever their names."""
    if len(columns) < len(FIELDS) or not all(cells.is_text(each) or cells.is_numeric(each) for each in columns):
        return False
    values = (cells.parse(column[:200], decimal)[0] for column in columns)
    return all(np.mean((low <= own) & (own <= high)) > 0.8 for own, (low, high) in zip(values, _LIMITS, strict=False))


def read_date(columns: Sequence[cells.Column], decimal: str) -> Ints:
    """The start of each day, from its year, month and day."""
    year, month, day = (cells.parse(column, decimal)[0] for column in columns)
    fields = pd.DataFrame({"year": np.where(year < 100, year + 2000, year), "month": month, "day": day})
    return (
        pd.to_datetime(fields.where(fields.year.between(1700, 2200)), errors="coerce").to_numpy("M8[ns]").view(np.int64)
    )


def spell_date(days: Ints, like: Sequence[cells.Column]) -> list[pa.Array]:
    """The year, month and day, as short and as padded as those of the file."""
    dates, spelled = pd.DatetimeIndex(days), []
    for field, column in zip(DATE, like, strict=True):
        numbers, seen = getattr(dates, field).to_numpy(), [str(cell) for cell in cells.distinct(column)[0] if cell]
        numbers = numbers % 100 if all(len(cell) <= 2 for cell in seen) else numbers
        padded = cells.is_text(column) and any(cell.startswith("0") for cell in seen)
        spelled.append(pa.array([f"{number:02}" for number in numbers] if padded else numbers).cast(column.type))
    return spelled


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
