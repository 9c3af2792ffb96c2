"""A repaired recording, and how sure the repair is."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

import numpy as np
import pandas as pd

from banasdr.channels import Selection
from banasdr.flags import CLEARLY_BAD, Flag
from banasdr.io.paths import PathLike, check_outputs
from banasdr.naming import plural
from banasdr.prepare.form import Data, InputForm
from banasdr.prepare.timeline import Span
from banasdr.repair.cells import WholeRepair
from banasdr.repair.draws import sample
from banasdr.repair.options import Model
from banasdr.repair.validation import Excerpts, validate
from banasdr.results.gaps import GapList
from banasdr.results.summary import Summary, Watch
from banasdr.series.axes import Trajectories
from banasdr.series.robust import average_variance

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


class Result(Generic[Data]):
    """What `recover` returns. Per-cell results have the type, shape, labels and units of the input.

    A `span` argument is `(start, end)` in the input's time labels, both included.
    """

    def __init__(self, repair: WholeRepair, form: InputForm) -> None:
        self.settings, self.repair, self.form = repair.settings, repair, form

    @cached_property
    def repaired(self) -> Data:
        """The input with gaps filled and bad cells replaced. Every other cell is identical."""
        return self.form.restore(self.repair.cells.repaired(), self.repair.cells.flags != Flag.KEPT.value)

    @cached_property
    def mean(self) -> Data:
        """The posterior mean of the signal (28)."""
        return self.form.restore(self.repair.complete().mean.copy())

    @cached_property
    def std(self) -> Data:
        """The predictive spread of a reading (29)."""
        return self.form.restore(self.repair.complete().std.copy())

    def interval(self, level: float = 0.9) -> tuple[Data, Data]:
        """Where a working PMU's reading would lie. An angle's is centred on the wrapped value, and is not wrapped."""
        lower, upper = self.repair.complete().interval(level)
        return self.form.restore(lower), self.form.restore(upper)

    @cached_property
    def bad(self) -> Data:
        """True where a reading was judged bad."""
        return self.form.restore(self.repair.cells.bad_probability >= CLEARLY_BAD)

    @cached_property
    def bad_probability(self) -> Data:
        return self.form.restore(self.repair.cells.bad_probability.copy())

    @cached_property
    def flags(self) -> Data:
        """What happened to each cell: a `flags.Flag`."""
        return self.form.restore(self.repair.cells.flags.copy())

    @cached_property
    def reasons(self) -> Data:
        """Why: a `flags.Reason`."""
        return self.form.restore(self.repair.cells.reasons.copy())

    @cached_property
    def uncertainty_index(self) -> float:
        """The average predictive variance (30), on standardised channels."""
        return float(average_variance(self.repair.complete().relative_std()))

    @cached_property
    def uncertainty_by_channel(self) -> pd.Series:
        return pd.Series(average_variance(self.repair.complete().relative_std(), axis=0), self.form.columns)

    @cached_property
    def uncertainty_over_time(self) -> pd.Series:
        index, rows = average_variance(self.repair.complete().relative_std(), axis=1), self.form.rows
        return pd.Series(index if rows is None else index[rows], self.form.index)

    @property
    def fits(self) -> pd.DataFrame:
        """One row for each window fitted so far: its frames, rank, verdict, ELBO trace, choices, and any error."""
        columns = ["start", "stop", "rank", "converged", "elbo", "chosen", "error"]
        fits = ((window.core, fit.trace, fit.error) for window, fit in self.repair.cells.fits)
        rows = [(core.start, core.stop, t.rank, t.converged, t.objective, t.chosen, error) for core, t, error in fits]
        return pd.DataFrame(rows, columns=columns).sort_values("start", ignore_index=True)

    @property
    def converged(self) -> bool:
        """Whether every fit converged."""
        return all(fit.trace.converged for _, fit in self.repair.cells.fits)

    @property
    def rank(self) -> int | None:
        """The final rank: with several windows, the largest."""
        return max((fit.trace.rank for _, fit in self.repair.cells.fits if fit.trace.rank is not None), default=None)

    @property
    def elbo(self) -> np.ndarray:
        """The objective after each step. Over several windows it is their sum, each staying at its last value."""
        traces = [fit.trace.objective for _, fit in self.repair.cells.fits if len(fit.trace.objective)]
        steps = max(map(len, traces), default=0)
        return sum((np.pad(trace, (0, steps - len(trace)), "edge") for trace in traces), np.zeros(steps))

    def summary(self) -> pd.DataFrame:
        """One row per channel: what was kept, filled, corrected and left empty, and how sure the fills are."""
        table = self._summary.table()
        return table.set_axis(self.form.columns.to_flat_index().rename("channel"))

    def gaps(self) -> pd.DataFrame:
        """One row for each gap of each PMU: `station`, `start`, `frames`, a `verdict` on its fill, and `why`.

        The verdict is "good", "doubtful" or "empty". Replaced readings count as gaps too.
        """
        gaps = GapList(self.settings, self.form.timeline, keep_good=True)
        for piece in self.repair.pieces():
            gaps.add(piece)
        return gaps.table()

    def sample(
        self, count: int = 100, *, signal: bool = False, span: Span | None = None, seed: int | None = None
    ) -> "Trajectories | xr.DataArray":
        """Whole trajectories, (draw, time, channel), joint over time and channels.

        Each is a version of `repaired`, with good readings as they are. With `signal`, each is the noise-free signal.
        """
        frames = self.form.timeline.frames_in(span)
        return self.form.restore_draws(sample(self.repair, frames, count, signal, seed), frames)

    def to_inference_data(
        self, draws: int = 200, *, span: Span | None = None, seed: int | None = None
    ) -> "xr.DataTree":
        """For ArviZ; on 0.23, an InferenceData. A long recording is cut down to its repairs and their neighbours."""
        import arviz

        from banasdr.results.inference_data import to_tree

        tree = to_tree(self.repair, self.form, draws, span, seed)
        return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree

    def validate(self, lengths: Iterable[int] | None = None, level: float = 0.9) -> pd.DataFrame:
        """Hide gaps in intact data, by default some like its own too, and report error, coverage and gain."""
        return validate(Excerpts.of(self.repair), self.settings, self.repair.workers(), lengths, level)

    def plot(
        self,
        channels: Selection | None = None,
        *,
        span: Span | None = None,
        reference: Selection | None = None,
        level: float = 0.9,
    ) -> "Figure":
        """Readings, repair, band and flags, with close-ups. By default, of the six channels with the most damage.

        `reference` names the angle, or the station, from which the other angles are measured.
        """
        from matplotlib import pyplot

        from banasdr.results.plots import View, plot_repair, traces_of

        view = View.of(self.settings.channels, self.form.timeline, channels, span, reference, level)
        return plot_repair(traces_of(self.repair.cells.rows(view.frames), view), view, pyplot.figure())

    def report(self, path: PathLike, title: str = "a recording") -> None:
        """Write one self-contained HTML page on the repair."""
        from banasdr.results.report import Report

        check_outputs([Path(path)], self.form.paths)
        report = Report(self.settings, self.form.timeline)
        for piece in self.repair.pieces():
            report.add(piece)
        report.write(path, title, self._summary, self.validate())

    def save(self, path: PathLike) -> None:
        """Keep the whole result in netCDF, for `banasdr.load`."""
        from banasdr.results.storage import save

        check_outputs([Path(path)], self.form.paths)
        save(self.repair, self.form, path)

    def __repr__(self) -> str:
        shape = f"{len(self.form.index):,} frames x {plural(len(self.settings.channels), 'channel')}"
        return "\n".join([f"<banasdr.Result: {shape}>", *self._summary.lines()])

    @cached_property
    def _summary(self) -> Summary:
        summary, rows = Summary(self.settings, self.form.timeline), self.form.rows
        present = np.ones(self.form.timeline.frames, bool) if rows is None else np.bincount(rows) > 0
        summary.watch = Watch(self.settings, self.form.timeline)
        for piece in self.repair.pieces():
            summary.watch.add(piece.cells.segment)
            summary.take(piece, present[piece.window.core.start : piece.window.core.stop])
        return summary


def load(path: PathLike, *, model: Model | None = None, **options: object) -> Result[Any]:
    """A result from `Result.save`. `model` and `options` are needed only to draw from a model of your own."""
    from banasdr.results.storage import read_saved

    return Result(*read_saved(path, model, options))
