"""Which model is better on this recording? Hide the same blocks of intact data from each, and score its forecasts."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice, product
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from banasdr.api import recover
from banasdr.baselines import Line
from banasdr.diagnostics.scores import score
from banasdr.errors import InputError, check_level
from banasdr.flags import DOUBTFUL
from banasdr.inference.posterior import Engine
from banasdr.prepare.segment import Segment
from banasdr.prepare.table import Recording
from banasdr.repair.cells import WholeRepair
from banasdr.repair.options import Model, make_engine
from banasdr.repair.settings import Settings
from banasdr.repair.validation import HIDDEN_SHARE, ROOM, Excerpts, failure_groups, fit_without
from banasdr.series import hiding
from banasdr.series.angles import periods, shortest
from banasdr.series.axes import Mask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KIND = ["lost", "frames"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. Errors are in units of each channel's standard deviation in its excerpt."""

    cells: pd.DataFrame
    """One row for each model and hidden cell."""
    level: float = 0.9

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each model, lowest CRPS first. Every kind and length of gap counts the same.

        `behind` is the CRPS less the best model's, block by block: its standard error says whether the order is sure.
        """
        scores = self.cells.assign(coverage=self._covered()).groupby(["model", *_KIND, "trial", "block"], sort=False)
        blocks = scores[["error", "crps", "log_score", "coverage"]].mean()
        order = blocks["crps"].groupby(["model", *_KIND]).mean().groupby("model").mean().sort_values().index
        blocks["behind"] = blocks["crps"] - blocks["crps"][order[0]].reindex(blocks.index.droplevel("model")).to_numpy()
        # Cells of one block err together, so blocks are the sample.
        kinds = blocks.groupby(["model", *_KIND])
        mean = kinds.mean().groupby("model")
        error = np.sqrt((kinds.sem() ** 2).groupby("model").sum(skipna=False)) / mean.count()
        table = mean.mean().join(error.add_suffix("_se"))
        return table.loc[order, [name + suffix for name in blocks for suffix in ("", "_se")]]

    def by_gap(self) -> pd.DataFrame:
        """The scores for each kind and length of gap."""
        gaps = self.cells.assign(coverage=self._covered()).groupby([*_KIND, "model"])
        return gaps[["error", "crps", "log_score", "coverage"]].mean()

    def plot_pit(self) -> "Figure":
        """Where the truth fell in each forecast. Flat is calibrated, a U too sure, and a hump too wide."""
        from matplotlib import pyplot

        models = self.table.index
        rows, columns = -(-len(models) // 4), min(len(models), 4)
        figure = pyplot.figure(figsize=(3 * columns, 2.5 * rows), layout="constrained")
        for index, model in enumerate(models):
            axis = figure.add_subplot(rows, columns, index + 1, xlabel="PIT", title=model)
            axis.hist(self.cells.loc[self.cells["model"] == model, "pit"], bins=10, range=(0, 1), density=True)
            axis.axhline(1, color="black", linestyle=":")
        return figure

    def plot_coverage(self) -> "Figure":
        """The share of true values inside the interval, against the length of the gap."""
        from matplotlib import pyplot

        coverage = self.by_gap()["coverage"].unstack("model")[self.table.index]
        kinds = coverage.index.unique("lost")
        figure = pyplot.figure(figsize=(5 * len(kinds), 3.5), layout="constrained")
        for axis, kind in zip(figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0], kinds, strict=True):
            lengths = coverage.loc[kind].index
            coverage.loc[kind].plot(ax=axis, marker="o", logx=True, title=f"{kind} lost", legend=kind == kinds[0])
            axis.axhline(self.level, color="black", linestyle=":")
            axis.set_xticks(lengths, lengths)
            axis.minorticks_off()
            axis.set(xlabel="frames in the gap", ylabel=f"inside the {self.level:.0%} interval")
        return figure

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.3g}".format)

    def _covered(self) -> pd.Series:
        return (self.cells["pit"] - 0.5).abs() <= self.level / 2


def compare(
    data: Recording,
    models: Iterable[Model] | Mapping[str, Model | Mapping[str, Any]] = ("dynamics", "paper"),
    *,
    lengths: Iterable[int] = (1, 5, 20),
    rounds: int = 3,
    level: float = 0.9,
    **options: Any,
) -> Comparison:
    """Rank models by how well they forecast hidden blocks of a recording. A straight line is always among them.

    Args:
        data: Whatever `recover` takes. A long recording is sampled in a few excerpts.
        models: Values of `recover`'s `model`. A mapping gives each a label, and its value may then be a dict of
            `model` and that model's options.
        lengths: Frames in a block. Blocks are cut from all channels, and from one PMU.
        rounds: Fits of each model for each kind and length of block. More narrow the standard errors,
            which are NaN where a kind of gap has only one block.
        level: Of the interval whose coverage is reported.
        **options: `recover`'s `bad_data`, `protect`, `angles`, `rate` and `seed`.
    """
    check_level(level)
    lengths = tuple(lengths)
    if not all(isinstance(count, Integral) and count > 0 for count in (*lengths, rounds)):
        raise InputError(f"lengths and rounds must be whole numbers above zero, not {lengths!r} and {rounds!r}")
    engines = {"straight line": Line(), **_engines(models)}
    screened = recover(data, model=Line(folds=0), **options).repair
    parts = []
    for trial, (lost, length, segment, hidden) in enumerate(_trials(screened, lengths, rounds)):
        for label, engine in engines.items():
            cells = _forecasts(segment, hidden, replace(screened.settings, engine=engine))
            parts.append(cells.assign(model=label, lost=lost, frames=length, trial=trial))
    if not sum(map(len, parts)):
        raise InputError(f"there is too little intact data to hide blocks of {lengths} frames in")
    return Comparison(pd.concat(parts, ignore_index=True), level)


def _engines(models: Iterable[Model] | Mapping[str, Model | Mapping[str, Any]]) -> dict[str, Engine]:
    if not isinstance(models, Mapping):
        models = [models] if isinstance(models, str) else list(models)
        labels = [model if isinstance(model, str) else getattr(model, "__name__", repr(model)) for model in models]
        if len(set(labels)) < len(labels):
            raise InputError("two models have the same name: label them, as in {'short': ..., 'long': ...}")
        models = dict(zip(labels, models, strict=True))
    return {
        str(label): make_engine(**model) if isinstance(model, Mapping) else make_engine(model)
        for label, model in models.items()
    }


def _trials(screened: WholeRepair, lengths: tuple[int, ...], rounds: int) -> Iterator[tuple[str, int, Segment, Mask]]:
    """Excerpts with blocks to hide, cut as `Result.validate` cuts them."""
    excerpts, rng = Excerpts.of(screened), np.random.default_rng(screened.settings.seed)
    for (lost, groups), length in product(failure_groups(screened.settings).items(), lengths):
        roomy = [segment for segment in excerpts.segments if len(segment.values) >= ROOM * length]
        for segment in islice(cycle(roomy), rounds):
            yield lost, length, segment, hiding.blocks(segment.values.shape, groups, length, HIDDEN_SHARE, rng)


def _forecasts(segment: Segment, hidden: np.ndarray, settings: Settings) -> pd.DataFrame:
    """The scores of each hidden cell that had a good reading. A model that fails stops the comparison."""
    estimate = fit_without(hidden, segment, settings)
    if estimate.fit.error is not None:
        raise estimate.fit.error
    row, column = np.nonzero(hidden & ~np.isnan(segment.values) & (segment.doubt < DOUBTFUL) & (estimate.fit.scale > 0))
    scale = estimate.fit.scale[column]
    error = shortest(segment.values - estimate.mean, periods(settings.channels))[row, column] / scale
    scores = score(error, estimate.std[row, column] / scale, estimate.fit.degrees_of_freedom)
    block = np.cumsum(~hidden.any(axis=1))[row]
    names = np.array([channel.name for channel in settings.channels])[column]
    cell = {"block": block, "frame": row + segment.start, "channel": names}
    return pd.DataFrame({**cell, "error": abs(error), **scores._asdict()})
