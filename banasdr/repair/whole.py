"""The repair of a whole recording, held in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from banasdr.flags import Flag
from banasdr.prepare.segment import Segment
from banasdr.repair.cells import RepairedCells, overlap
from banasdr.repair.fitting import Estimate, fit_window
from banasdr.repair.pipeline import RepairedWindow
from banasdr.repair.settings import Settings
from banasdr.repair.windows import Window
from banasdr.repair.workers import Workers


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
