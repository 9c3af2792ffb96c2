"""A repair as plain arrays: of some frames, of one window of a long file, or of a whole recording in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from banasdr.errors import check_level
from banasdr.flags import Flag
from banasdr.inference.posterior import standard_quantile
from banasdr.prepare.segment import Segment
from banasdr.repair.fitting import Estimate, Fit, fit_window
from banasdr.repair.settings import Settings
from banasdr.repair.windows import Window
from banasdr.repair.workers import Workers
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


@dataclass(frozen=True)
class RepairedWindow:
    """The repair of one window's core."""

    window: Window
    cells: RepairedCells
    context: Segment
    """All that the window saw."""
    estimate: Estimate | None = None
    notes: dict[object, Any] = field(default_factory=dict)
    """What one reader has worked out about the context, for the others."""


@dataclass
class WholeRepair:
    cells: RepairedCells
    settings: Settings
    windows: list[Window] = field(default_factory=list)
    worker_count: int | None = None
    only_estimate: Estimate | None = None
    """That of a recording with one window, which can be drawn from with no second fit."""

    @classmethod
    def collect(
        cls, pieces: Iterable[RepairedWindow], frames: int, settings: Settings, workers: int | None = None
    ) -> "WholeRepair":
        whole = cls(RepairedCells.blank((frames, len(settings.channels))), settings, worker_count=workers)
        for piece in pieces:
            whole.add(piece)
        return whole

    def add(self, piece: RepairedWindow) -> None:
        self.cells.paste(piece.cells)
        self.windows.append(piece.window)
        if piece.estimate is not None and piece.estimate.deviations is not None:
            self.only_estimate = piece.estimate

    def pieces(self) -> Iterator[RepairedWindow]:
        return (RepairedWindow(window, self.cells.rows(window.core), self.seen_by(window)) for window in self.windows)

    def seen_by(self, window: Window) -> Segment:
        return self.cells.segment.rows(window.span.start, max(window.span.stop, window.core.stop))

    def workers(self) -> Workers:
        return Workers.start(self.cells.mean.size, self.worker_count, engine=self.settings.engine)

    def complete(self, frames: range | None = None) -> RepairedCells:
        """Fit the windows that had no damage. Their readings stay as they were judged."""
        cells, fitted = self.cells, {window.core.start for window, _ in self.cells.fits}
        tasks = [
            (window, (window, self.seen_by(window), self.settings))
            for window in self.windows
            if window.span and window.core.start not in fitted and overlap(window.reach, frames or cells.frames)
        ]
        for window, estimate in self.workers().map(fit_window, tasks, depth=4) if tasks else ():
            rows = slice(window.reach.start, window.reach.stop)
            owned = window.owns(window.reach) & (cells.flags[rows] != Flag.UNRECOVERABLE.value)
            np.copyto(cells.mean[rows], estimate.mean, where=owned)
            np.copyto(cells.std[rows], estimate.std, where=owned)
            cells.fits.append((window, estimate.fit))
        return cells

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "only_estimate": None}  # it may hold a closure, and a refit gives the same


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))
