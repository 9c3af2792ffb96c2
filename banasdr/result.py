"""A repaired recording, and how sure the repair is."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from banasdr.cells import Cells, overlap
from banasdr.diagnostics.tally import Tally
from banasdr.diagnostics.uncertainty import average_variance
from banasdr.errors import InputError
from banasdr.fitting import Estimate, fit_window
from banasdr.flags import CLEARLY_BAD, Flag
from banasdr.inference.windows import Window
from banasdr.pipeline import Piece
from banasdr.prepare.table import Layout
from banasdr.settings import Settings
from banasdr.workers import Workers

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result:
    """What `recover` returns. Per-cell results have the type, shape, labels and units of the input.

    A `span` argument is `(start, end)` in the input's time labels, both included.
    """

    def __init__(
        self, cells: Cells, windows: list[Window], layout: Layout, settings: Settings, workers: int | None = None
    ) -> None:
        self.settings = settings
        self._cells, self._windows, self._layout = cells, windows, layout
        self._only_estimate: Estimate | None = None
        self._worker_count = workers

    @classmethod
    def collect(cls, pieces: Iterable[Piece], layout: Layout, settings: Settings, workers: int | None) -> "Result":
        cells = Cells.blank(np.empty((layout.timeline.frames, len(settings.channels))))
        result = cls(cells, [], layout, settings, workers)
        for piece in pieces:
            result._cells.paste(piece.cells)
            result._windows.append(piece.window)
            if piece.estimate is not None and piece.estimate.deviations is not None:
                result._only_estimate = piece.estimate
        return result

    @cached_property
    def repaired(self) -> Any:
        """The input with gaps filled and bad cells replaced. Every other cell is identical."""
        return self._layout.restore(self._cells.repaired(), whole=True)

    @cached_property
    def mean(self) -> Any:
        """The posterior mean of the signal (28)."""
        return self._layout.restore(self._complete().mean.copy())

    @cached_property
    def std(self) -> Any:
        """The predictive spread of a reading (29)."""
        return self._layout.restore(self._complete().std.copy())

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """Where a working PMU's reading would lie. An angle's is centred on the wrapped value, and is not wrapped."""
        lower, upper = self._complete().interval(level)
        return self._layout.restore(lower), self._layout.restore(upper)

    @cached_property
    def bad(self) -> Any:
        """True where a reading was judged bad."""
        return self._layout.restore(self._cells.bad_probability >= CLEARLY_BAD)

    @cached_property
    def bad_probability(self) -> Any:
        return self._layout.restore(self._cells.bad_probability.copy())

    @cached_property
    def flags(self) -> Any:
        """What happened to each cell: a `flags.Flag`."""
        return self._layout.restore(self._cells.flags.copy())

    @cached_property
    def reasons(self) -> Any:
        """Why: a `flags.Reason`."""
        return self._layout.restore(self._cells.reasons.copy())

    @cached_property
    def uncertainty_index(self) -> float:
        """The average predictive variance (30), on standardised channels."""
        return float(average_variance(self._complete().relative_std()))

    @cached_property
    def uncertainty_by_channel(self) -> pd.Series:
        return pd.Series(average_variance(self._complete().relative_std(), axis=0), self._layout.columns)

    @cached_property
    def uncertainty_over_time(self) -> pd.Series:
        index, rows = average_variance(self._complete().relative_std(), axis=1), self._layout.rows
        return pd.Series(index if rows is None else index[rows], self._layout.index)

    @property
    def fits(self) -> pd.DataFrame:
        """One row for each window fitted so far: its frames, rank, verdict, ELBO trace, choices, and any error."""
        columns = ["start", "stop", "rank", "converged", "elbo", "chosen", "error"]
        rows = [
            (
                w.core.start,
                w.core.stop,
                fit.trace.rank,
                fit.trace.converged,
                fit.trace.objective,
                fit.trace.chosen,
                fit.error,
            )
            for w, fit in self._cells.fits
        ]
        return pd.DataFrame(rows, columns=columns).sort_values("start", ignore_index=True)

    @property
    def converged(self) -> bool:
        """Whether every fit converged."""
        return all(fit.trace.converged for _, fit in self._cells.fits)

    @property
    def rank(self) -> int | None:
        """The final rank: with several windows, the largest."""
        return max((fit.trace.rank for _, fit in self._cells.fits if fit.trace.rank is not None), default=None)

    @property
    def elbo(self) -> np.ndarray:
        """The objective after each step. Over several windows it is their sum, each staying at its last value."""
        traces = [fit.trace.objective for _, fit in self._cells.fits if len(fit.trace.objective)]
        steps = max(map(len, traces), default=0)
        return sum((np.pad(trace, (0, steps - len(trace)), "edge") for trace in traces), np.zeros(steps))

    def summary(self) -> pd.DataFrame:
        """One row per channel: what was kept, filled, corrected and left empty, and how sure the fills are."""
        table = self._tally.table()
        return table.set_axis(self._layout.columns.to_flat_index().rename("channel"))

    def sample(self, count: int = 100, *, signal: bool = False, span: Any = None, seed: int | None = None) -> Any:
        """Whole trajectories, (draw, time, channel), joint over time and channels.

        Each is a version of `repaired`, with good readings as they are. With `signal`, each is the noise-free signal.
        """
        from banasdr.diagnostics.draws import sample

        return sample(self, count, signal, span, seed)

    def to_inference_data(self, draws: int = 200, *, span: Any = None, seed: int | None = None) -> Any:
        """For ArviZ. A long recording is cut down to its repaired cells and the readings beside them."""
        from banasdr.diagnostics.export import to_inference_data

        return to_inference_data(self, draws, span, seed)

    def validate(self, lengths: Iterable[int] | None = None, level: float = 0.9) -> pd.DataFrame:
        """Hide gaps of these lengths in intact data, and report error, coverage and the gain over a straight line."""
        from banasdr.diagnostics.validation import Excerpts, validate

        excerpts = Excerpts(self._layout.timeline.frames)
        for piece in self._pieces():
            excerpts.add(piece)
        return validate(excerpts.sheets, self.settings, self._workers(), lengths, level)

    def plot(self, channels: Any = None, *, span: Any = None, level: float = 0.9) -> "Figure":
        """Readings, repair, band and flags. By default, of the six channels with the most damage."""
        from matplotlib import pyplot

        from banasdr.diagnostics.plots import plot_repair

        cells = self._cells.rows(self._frames(span))
        return plot_repair(cells, self._layout.timeline, self.settings, channels, level, pyplot.figure())

    def report(self, path: str | PathLike, title: str = "a recording") -> None:
        """Write one self-contained HTML page on the repair."""
        from banasdr.report import Digest, write_report

        digest = Digest(self._layout.timeline, self.settings)
        for piece in self._pieces():
            digest.add(piece.cells)
        write_report(path, title, self._tally, digest, self.validate())

    def save(self, path: str | PathLike) -> None:
        """Keep the whole result in netCDF, for `banasdr.load`."""
        from banasdr.storage import save

        save(self, path)

    def __repr__(self) -> str:
        shape = f"{len(self._layout.index):,} frames x {len(self.settings.channels):,} channels"
        return "\n".join([f"<banasdr.Result: {shape}>", *self._tally.lines()])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_only_estimate": None}  # it may hold a closure, and a refit gives the same

    @cached_property
    def _tally(self) -> Tally:
        tally, rows = Tally(self.settings), self._layout.rows
        present = np.ones(self._layout.timeline.frames, bool)
        if rows is not None:
            present = np.bincount(rows).astype(bool)
        for piece in self._pieces():
            tally.add(piece.cells, present[piece.window.core.start : piece.window.core.stop])
        return tally

    def _frames(self, span: Any) -> range:
        frames = self._layout.timeline.span((None, None) if span is None else span)
        if not frames:
            raise InputError(f"the span {span!r} holds no frame of the recording")
        return frames

    def _pieces(self) -> Iterator[Piece]:
        for window in self._windows:
            yield Piece(
                window, self._cells.rows(window.core), self._cells.sheet.rows(window.span.start, window.span.stop)
            )

    def _workers(self) -> Workers:
        return Workers.hire(self._cells.mean.size, self._worker_count)

    def _fit_task(self, window: Window) -> tuple:
        return window, self._cells.sheet.rows(window.span.start, window.span.stop), self.settings

    def _complete(self, frames: range | None = None) -> Cells:
        """Fit the windows that had no damage. Their readings stay as they were judged."""
        cells, fitted = self._cells, {window.core.start for window, _ in self._cells.fits}
        tasks = [
            (window, self._fit_task(window))
            for window in self._windows
            if window.span and window.core.start not in fitted and overlap(window.reach, frames or cells.frames)
        ]
        for window, estimate in self._workers().map(fit_window, tasks, depth=4) if tasks else ():
            rows = slice(window.reach.start, window.reach.stop)
            owned = window.owns(window.reach) & (cells.flags[rows] != Flag.UNRECOVERABLE.value)
            np.copyto(cells.mean[rows], estimate.mean, where=owned)
            np.copyto(cells.std[rows], estimate.std, where=owned)
            cells.fits.append((window, estimate.fit))
        return cells
