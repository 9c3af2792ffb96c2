"""The repair of consecutive frames as plain arrays: a whole recording in memory, or one window of a long file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from banasdr.errors import check_level
from banasdr.flags import Flag
from banasdr.inference.posterior import standard_quantile
from banasdr.prepare.segment import Segment
from banasdr.repair.fitting import Fit
from banasdr.repair.windows import Window
from banasdr.series.axes import Codes, Mask, Values

ARRAYS = {"flags": np.uint8, "reasons": np.uint8, "bad_probability": np.float32, "mean": float, "std": float}


@dataclass(frozen=True)
class RepairedCells:
    """On the regular grid, and in the input's units."""

    segment: Segment
    flags: Codes
    reasons: Codes
    bad_probability: Values
    mean: Values
    std: Values
    """`mean` and `std` are NaN where a cell is unrecoverable, and in a window that has not been fitted."""
    fits: list[tuple[Window, Fit]]
    """The fitted windows that own any of these cells."""

    @classmethod
    def blank(cls, shape: tuple[int, int]) -> "RepairedCells":
        segment = Segment(0, np.empty(shape), np.empty(shape, np.uint8), np.empty(shape, np.float32))
        return cls(segment, fits=[], **{name: np.empty(shape, kind) for name, kind in ARRAYS.items()})

    @classmethod
    def join(cls, parts: Sequence["RepairedCells"]) -> "RepairedCells":
        fits = {window.core.start: (window, fit) for part in parts for window, fit in part.fits}
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in ARRAYS}
        return cls(Segment.join([part.segment for part in parts]), fits=list(fits.values()), **arrays)

    @property
    def frames(self) -> range:
        return range(self.segment.start, self.segment.stop)

    def paste(self, other: "RepairedCells") -> None:
        rows = slice(other.segment.start - self.segment.start, other.segment.stop - self.segment.start)
        for name in ("values", "cause", "doubt"):
            getattr(self.segment, name)[rows] = getattr(other.segment, name)
        for name in ARRAYS:
            getattr(self, name)[rows] = getattr(other, name)
        self.fits.extend(fit for fit in other.fits if fit[0].core.start >= other.segment.start)

    def rows(self, frames: range) -> "RepairedCells":
        part = slice(frames.start - self.segment.start, frames.stop - self.segment.start)
        fits = [fit for fit in self.fits if overlap(fit[0].reach, frames)]
        arrays = {name: getattr(self, name)[part] for name in ARRAYS}
        return RepairedCells(self.segment.rows(frames.start, frames.stop), fits=fits, **arrays)

    def repaired(self) -> Values:
        return np.where(self.flags == Flag.KEPT.value, self.segment.values, self.mean)

    def replaced(self) -> Mask:
        """Where the repair holds an estimate in place of a reading."""
        return (self.flags == Flag.FILLED.value) | (self.flags == Flag.CORRECTED.value)

    def interval(self, level: float, where: Mask | None = None) -> tuple[np.ndarray, np.ndarray]:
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
            yield slice(shared.start - self.segment.start, shared.stop - self.segment.start), window.owns(shared), fit


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))
