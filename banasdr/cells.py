"""The repair of consecutive frames as plain arrays: a whole recording in memory, or one piece of a long file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from banasdr.errors import InputError
from banasdr.fitting import Fit
from banasdr.flags import Flag
from banasdr.inference.windows import Window
from banasdr.prepare.sheet import Sheet

ARRAYS = {"flags": np.uint8, "reasons": np.uint8, "bad_probability": np.float32, "mean": float, "std": float}


@dataclass(frozen=True)
class Cells:
    """Arrays are (time, channel), on the regular grid and in the input's units."""

    sheet: Sheet
    flags: np.ndarray
    reasons: np.ndarray
    bad_probability: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    """`mean` and `std` are NaN where a cell is unrecoverable, and in a window that has not been fitted."""
    fits: list[tuple[Window, Fit]]
    """The fitted windows that own any of these cells."""

    @classmethod
    def blank(cls, values: np.ndarray) -> "Cells":
        sheet = Sheet(0, values, np.empty(values.shape, np.uint8), np.empty(values.shape, np.float32))
        return cls(sheet, fits=[], **{name: np.empty(values.shape, kind) for name, kind in ARRAYS.items()})

    @classmethod
    def join(cls, parts: Sequence["Cells"]) -> "Cells":
        fits = {window.core.start: (window, fit) for part in parts for window, fit in part.fits}
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in ARRAYS}
        return cls(Sheet.join([part.sheet for part in parts]), fits=list(fits.values()), **arrays)

    @property
    def frames(self) -> range:
        return range(self.sheet.start, self.sheet.stop)

    def paste(self, other: "Cells") -> None:
        rows = slice(other.sheet.start - self.sheet.start, other.sheet.stop - self.sheet.start)
        for name in ("values", "cause", "doubt"):
            getattr(self.sheet, name)[rows] = getattr(other.sheet, name)
        for name in ARRAYS:
            getattr(self, name)[rows] = getattr(other, name)
        self.fits.extend(fit for fit in other.fits if fit[0].core.start >= other.sheet.start)

    def rows(self, frames: range) -> "Cells":
        part = slice(frames.start - self.sheet.start, frames.stop - self.sheet.start)
        fits = [fit for fit in self.fits if overlap(fit[0].reach, frames)]
        arrays = {name: getattr(self, name)[part] for name in ARRAYS}
        return Cells(self.sheet.rows(frames.start, frames.stop), fits=fits, **arrays)

    def repaired(self) -> np.ndarray:
        return np.where(self.flags == Flag.KEPT.value, self.sheet.values, self.mean)

    def replaced(self) -> np.ndarray:
        """Where the repair holds an estimate in place of a reading."""
        return (self.flags == Flag.FILLED.value) | (self.flags == Flag.CORRECTED.value)

    def interval(self, level: float, where: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The central interval of a reading, for every cell, or flat for those in the mask `where`."""
        check_level(level)
        multiple, floor = np.full((2, *self.mean.shape), np.nan)
        for rows, owned, fit in self.by_window():
            np.copyto(multiple[rows], standard_quantile((1 + level) / 2, fit.degrees_of_freedom), where=owned)
            np.copyto(floor[rows], fit.floor, where=owned)
        pick = ... if where is None else where
        mean, half = self.mean[pick], self.std[pick] * multiple[pick]
        return np.maximum(mean - half, floor[pick]), mean + half

    def relative_std(self) -> np.ndarray:
        """`std` in units of the channel's own variation in its window. Zero for a constant."""
        relative = np.full(self.std.shape, np.nan)
        for rows, owned, fit in self.by_window():
            np.copyto(relative[rows], self.std[rows] / np.where(fit.scale > 0, fit.scale, 1), where=owned)
        return relative

    def by_window(self) -> Iterator[tuple[slice, np.ndarray, Fit]]:
        """For each fit: its rows, and the cells in them that it owns."""
        for window, fit in self.fits:
            shared = overlap(window.reach, self.frames)
            yield slice(shared.start - self.sheet.start, shared.stop - self.sheet.start), window.owns(shared), fit


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"an interval's level must lie between 0 and 1, such as 0.9, not {level!r}")


def standard_quantile(probability: float, degrees_of_freedom: float) -> float:
    """Of a Student-t scaled to unit variance. Infinite degrees of freedom give the Gaussian's."""
    return float(stdtrit(degrees_of_freedom, probability) * np.sqrt(1 - 2 / degrees_of_freedom))
