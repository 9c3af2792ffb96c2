"""Place a table's time labels on a regular grid of frames."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from banasdr.defaults import DEFAULT_RATE
from banasdr.errors import InputError, check_rate
from banasdr.io.time.grid import check_size, snap
from banasdr.naming import words

Moment: TypeAlias = float | str | datetime | timedelta | np.datetime64 | None
"""A time label. With dates, a number is seconds from the start."""
Span: TypeAlias = tuple[Moment, Moment] | slice
"""From one moment to another, both included. None is that end of the recording."""

_COUNTERS = ("none", "frame", "index", "row", "sample")
"""Names of an integer index that counts rows, and not seconds."""
_FRACTIONS = {"ms", "us", "ns", "milliseconds", "microseconds", "nanoseconds"}
_MOST_SECONDS = 9e9


@dataclass(frozen=True)
class Timeline:
    """Frame k lies at `origin + k * step`."""

    origin: pd.Timestamp | pd.Timedelta | float
    step: float
    """In seconds, or 1 where the labels count rows."""
    rate: float
    frames: int

    @classmethod
    def of(cls, index: pd.Index, rate: float | None = None) -> tuple["Timeline", np.ndarray | None]:
        """The grid, and the frame of each label: None where the labels are the grid."""
        if rate is not None:
            check_rate(rate)
        if index.dtype.kind not in "Mmiuf" or len(index) < 2:
            return cls(0, 1, rate or DEFAULT_RATE, len(index)), None
        if index.hasnans:
            raise InputError(f"the time in row {np.argmax(index.isna())} is missing")
        if index.dtype.kind in "iuf" and (index.max() > _MOST_SECONDS or _FRACTIONS & set(words(str(index.name)))):
            raise InputError("a numeric time must be in seconds: convert it, as with pandas.to_datetime(unit='ms')")
        step: float
        fast = rate is not None and rate > 1 and index.is_unique  # then whole numbers cannot be seconds
        if index.dtype.kind in "iu" and (str(index.name).lower() in _COUNTERS or fast):
            rows = np.asarray(index - index.min(), int)
            step, rate = max(int(np.gcd.reduce(rows)), 1), rate or DEFAULT_RATE
            rows = rows // step
            check_size(int(rows.max()) + 1, len(rows), rate)
        else:
            snapped = snap(naive(index)[0] if index.dtype.kind in "Mm" else index.to_numpy(float), rate)
            rows, step, rate = snapped.frame, 1 / snapped.grid.rate, snapped.grid.rate
        if np.array_equal(rows, np.arange(len(rows))):
            return cls(index[0], step, rate, len(rows)), None
        if rows.min() < 0:
            stray = index[rows.argmin()]
            raise InputError(f"the time {stray} lies between two frames, or far from all the others: drop that row")
        if (repeated := pd.Index(rows).duplicated()).any():
            raise InputError(f"the time {index[repeated.argmax()]} appears twice: drop or merge those rows")
        return cls(index[rows.argmin()], step, rate, int(rows.max()) + 1), rows

    def labels(self, frames: np.ndarray | Sequence[int]) -> pd.Index:
        offsets = np.asarray(frames, int) * self.step
        if isinstance(self.origin, pd.Timestamp | pd.Timedelta):
            return self.origin + pd.to_timedelta(np.round(offsets * 1e9).astype(np.int64), unit="ns")
        return pd.Index(self.origin + offsets)

    def caption(self) -> str:
        if isinstance(self.origin, pd.Timestamp):
            return f"Time ({self.origin.tz})" if self.origin.tz else "Time"
        return "Seconds" if np.isclose(self.step * self.rate, 1) else "Row"

    def frames_in(self, span: Span | None, option: str = "span") -> range:
        """The frames from one label to another, both included. None is all of them."""
        try:
            first, last = (span.start, span.stop) if isinstance(span, slice) else (None, None) if span is None else span
            start = 0 if first is None else np.ceil(self._position(first) - 0.1)
            stop = self.frames if last is None else np.floor(self._position(last) + 0.1) + 1
            frames = range(int(np.clip(start, 0, self.frames)), int(np.clip(stop, 0, self.frames)))
        except (TypeError, ValueError) as error:
            raise InputError(f"{span!r} is not a span: give a start and an end, as times or seconds") from error
        if not frames:
            first, last = self.labels([0, self.frames - 1])
            raise InputError(f"{option} names {span!r}, which holds no frame of the recording ({first} to {last})")
        return frames

    def _position(self, label: Any) -> float:
        if isinstance(label, str) and re.fullmatch(r"\d+:\d\d:\d\d(\.\d+)?", label):  # a time of day alone
            if isinstance(self.origin, pd.Timestamp):  # on the first day, unless the next one's lies nearer
                today, next_day = (self._position(f"{self.origin.date() + timedelta(k)} {label}") for k in (0, 1))
                return next_day if max(next_day - self.frames, 0) < -today else today
            label = pd.Timedelta(label).total_seconds() if isinstance(self.origin, Real) else pd.Timedelta(label)
        if not isinstance(self.origin, pd.Timestamp | pd.Timedelta):
            return (float(label) - self.origin) / self.step
        if isinstance(label, Real):
            return float(label) / self.step
        moment = type(self.origin)(label)
        if isinstance(moment, pd.Timestamp) and moment.tz is None:
            moment = moment.tz_localize(self.origin.tz)
        elif isinstance(moment, pd.Timestamp) and self.origin.tz is None:
            moment = moment.tz_convert(None)
        return (moment - self.origin) / pd.Timedelta(1, "s") / self.step


def spell_time(label: Moment) -> str:
    return f"{label:.6g}" if isinstance(label, float) else str(label)


def naive(index: pd.Index) -> tuple[np.ndarray, str]:
    """Time labels that NumPy, netCDF and ArviZ can hold: a zone is set apart, and the times are then UTC."""
    zone = getattr(index, "tz", None)
    return (index.tz_convert(None).to_numpy(), str(zone)) if zone else (index.to_numpy(), "")
