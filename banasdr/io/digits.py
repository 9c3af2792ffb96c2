"""How finely a column holds its numbers, so that a fill claims no more."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SPARE = 2
"""The digits that a fill may have beyond those of its column."""
_EXACT = 15
"""A double holds this many digits of any number."""
_NONE = 0


class Digits(NamedTuple):
    """A file is written with a fixed number of decimals or of significant digits. Both are kept, so either holds."""

    significant: NDArray[np.int64]
    decimals: NDArray[np.int64]

    @classmethod
    def each(cls, values: Floats) -> "Digits":
        """The fewest that spell each value; none for NaN."""
        known = np.isfinite(values) & (np.abs(values) > 1e-200)
        values = np.where(known, values, 1)
        lead = _lead(values)
        low, high = np.ones(values.shape, np.int64), np.full(values.shape, _EXACT + 1)
        for _ in range(4):
            middle = (low + high) // 2
            fits = np.abs(_round(values, middle - lead) - values) <= 2e-16 * np.abs(values)
            low, high = np.where(fits, low, middle + 1), np.where(fits, middle, high)
        high = np.where(high > _EXACT, 17, high)
        return cls(np.where(known, np.maximum(high, lead), _NONE), np.where(known, np.maximum(high - lead, 0), _NONE))

    @classmethod
    def most(cls, values: Floats) -> "Digits":
        """Those of a column, judged on readings from all over it."""
        values = np.unique(values[np.isfinite(values)])
        return cls(*(np.array(part.max(initial=_NONE)) for part in cls.each(values[:: values.size // 200 + 1])))

    def round(self, values: Floats) -> Floats:
        usable = np.isfinite(values) & (np.abs(values) > 1e-200)
        lead = _lead(np.where(usable, values, 1))
        places = np.maximum(np.minimum(self.decimals, np.maximum(self.significant, 1) - lead) + SPARE, 0)
        return np.where(usable & (places + lead <= _EXACT), _round(values, places) + 0.0, values)


@dataclass(frozen=True)
class Packing:
    """A file stores a value as (value - offset) / scale, in some type."""

    dtype: np.dtype
    scale: float = 1.0
    offset: float = 0.0
    missing: float = np.nan
    """What it stores where there is no value."""
    low: float = -np.inf
    high: float = np.inf
    digits: Digits | None = None
    """Those of the stored numbers, if they are written out."""

    def unpack(self, stored: NDArray) -> Floats:
        values = stored.astype(np.float64)
        valid = (stored != self.missing) & (values >= self.low) & (values <= self.high)
        return np.where(valid, values * self.scale + self.offset, np.nan)

    def pack(self, values: Floats) -> NDArray:
        """The nearest that can be stored, and that does not read back as missing."""
        exact = stored = np.clip((values - self.offset) / (self.scale or 1), self.low, self.high)
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            stored = np.clip(np.rint(exact), max(limits.min, -(2**62)), min(limits.max, 2**62))
            upwards = ((exact > stored) | (stored == limits.min)) & (stored < limits.max)
            stored = np.where(stored == self.missing, stored + np.where(upwards, 1, -1), stored)
            missing = 0 if np.isnan(self.missing) else self.missing
            return np.where(np.isnan(values), self.dtype.type(missing), np.nan_to_num(stored).astype(self.dtype))
        stored = stored if self.digits is None else self.digits.round(stored)
        return np.where(np.isnan(values), self.missing, stored).astype(self.dtype)

    def nearest(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), np.nan, self.pack(values).astype(np.float64) * self.scale + self.offset)


def _lead(values: Floats) -> NDArray[np.int64]:
    """The digits before the point; negative where zeros follow it."""
    return np.floor(np.log10(np.abs(values))).astype(np.int64) + 1


def _round(values: Floats, places: NDArray[np.int64]) -> Floats:
    power = 10.0 ** np.abs(places)  # exact, unlike its inverse
    return np.where(places < 0, np.rint(values / power) * power, np.rint(values * power) / power)
