"""Predictive checks: do recordings drawn from a model, or from the dynamics prior, look like the real one?"""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from banasdr.api import recover
from banasdr.channels import Channel, Selection, find_channels
from banasdr.errors import InputError
from banasdr.flags import CLEARLY_BAD
from banasdr.inference.dynamics import DynamicsEngine, learn
from banasdr.inference.dynamics.groups import Group, split
from banasdr.inference.dynamics.solution import prior_draws
from banasdr.inference.posterior import Draws, Posterior, Problem
from banasdr.models.autoregression import Dynamics
from banasdr.prepare.table import Recording, as_table
from banasdr.prepare.timeline import Span
from banasdr.results.result import Result
from banasdr.series.angles import continuous, periods, shortest
from banasdr.series.axes import Trajectories
from banasdr.series.gaps import interpolate

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

STATISTICS = ("spread", "roughness", "smoothness", "largest step")
"""The standard deviation; that of the steps between frames; the correlation of each step with the next; the largest."""


def predictive_check(
    source: "Result[Any] | Recording", draws: ArrayLike | None = None, *, span: Span | None = None
) -> pd.DataFrame:
    """For each channel and statistic, the share of draws in which it exceeds the recording's. Near 0 or 1 is a misfit.

    `source` is a Result, for a posterior check over `span`; or a recording, with any `draws` as (draw, time, channel).
    Only the cells that the recording has are compared.
    """
    channels, _, observed, replicates = _aligned(source, draws, span)
    shares = (_statistics(replicates) > _statistics(observed)[:, None]).mean(axis=1)
    shares[np.isnan(_statistics(observed))] = np.nan
    return pd.DataFrame(shares.T, pd.Index([channel.name for channel in channels], name="channel"), list(STATISTICS))


def plot_predictive_check(
    source: "Result[Any] | Recording",
    draws: ArrayLike | None = None,
    *,
    channels: Selection | None = None,
    span: Span | None = None,
) -> "Figure":
    """The recording in black over the draws in blue, and the statistics of `predictive_check`, for a few channels."""
    from matplotlib import pyplot

    described, seconds, observed, replicates = _aligned(source, draws, span)
    columns = range(len(described))[:4] if channels is None else find_channels(channels, described, "channels")
    real, drawn = _statistics(observed), _statistics(replicates)
    figure = pyplot.figure(figsize=(13, 1.9 * len(columns) + 0.6), layout="constrained")
    axes = figure.subplots(len(columns), 1 + len(STATISTICS), squeeze=False, width_ratios=[3.5, 1, 1, 1, 1])
    for (paths, *panels), column in zip(axes, columns, strict=True):
        paths.plot(seconds, replicates[:20, :, column].T, color="C0", alpha=0.3, linewidth=0.7)
        paths.plot(seconds, observed[:, column], color="black", linewidth=0.8)
        paths.set_ylabel(described[column].name, parse_math=False)
        for panel, value, values in zip(panels, real[:, column], drawn[..., column], strict=True):
            if np.isfinite(value):
                panel.hist(values[np.isfinite(values)], 15, color="C0")
                panel.axvline(value, color="black")
            panel.set_yticks([])
            panel.locator_params(axis="x", nbins=2)
    for panel, title in zip(axes[0], ("recording (black) and draws (blue)", *STATISTICS), strict=True):
        panel.set_title(title)
    axes[-1, 0].set_xlabel("seconds")
    return figure


def _aligned(
    source: "Result[Any] | Recording", draws: ArrayLike | None, span: Span | None
) -> tuple[tuple[Channel, ...], np.ndarray, np.ndarray, np.ndarray]:
    """Channels, times, the recording and its replicates: angles unwrapped, and the same cells empty in both."""
    if isinstance(source, Result) != (draws is None):
        raise InputError("give a Result alone, or a recording and its draws")
    if isinstance(source, Result):
        from banasdr.results.inference_data import to_tree

        tree = to_tree(source.repair, source.form, 100, (None, None) if span is None else span, None)
        channels, rate = source.settings.channels, source.settings.rate
        observed, draws = tree["constant_data/reading"].to_numpy(), tree["predictions/reading"].to_numpy()[0]
    else:
        table = as_table(source)
        channels, rate, observed = table.channels, table.form.timeline.rate, np.asarray(table.values, float)
    replicates = np.asarray(draws, float)
    if replicates.shape[1:] != observed.shape:
        raise InputError(f"the draws have the shape {replicates.shape}, not (draws, *{observed.shape})")
    both, lost, period = np.concatenate([observed[None], replicates]), np.isnan(observed), periods(channels)
    both[:, lost] = np.nan
    for column in np.flatnonzero((period > 0) & ~lost.all(axis=0)):
        turns, first = continuous(both[..., column], period[column]), lost[:, column].argmin()
        offset = turns[:, [first]] - turns[0, first]
        both[..., column] = turns - offset + shortest(offset, period[column])
    return channels, np.arange(len(observed)) / rate, both[0], both[1:]


def _statistics(values: np.ndarray) -> np.ndarray:
    """(statistic, ..., channel) from (..., time, channel)."""
    level = np.ma.masked_invalid(values)
    steps = np.ma.diff(level, axis=-2)
    steps = steps - steps.mean(axis=-2, keepdims=True)
    smoothness = (steps[..., 1:, :] * steps[..., :-1, :]).mean(axis=-2) / steps.var(axis=-2)
    return np.ma.stack([level.std(axis=-2), steps.std(axis=-2), smoothness, abs(steps).max(axis=-2)]).filled(np.nan)


def prior_predictive(
    data: Recording, count: int = 100, *, member: int = 0, span: Span | None = None, **options: Any
) -> "Trajectories | xr.DataArray":
    """Recordings that the dynamics prior expects, (draw, time, channel) in the input's units, as `Result.sample`'s.

    The prior is empirical Bayes: its coefficients, and when it is restless, are learned from `data`. Each draw begins
    with the first few frames of a window, and then runs on without seeing a reading.

    Args:
        data: Whatever `recover` takes.
        member: Which of the priors that the default blends, as `inference.dynamics.learn` lists them. The first
            ties the channels together, and the last, -1, takes each alone.
        span: `(start, end)` in the input's time labels.
        **options: `recover`'s `bad_data`, `protect`, `angles`, `rate` and `seed`.
    """
    return recover(data, model=_PriorEngine(member), **options).sample(count, signal=True, span=span)


@dataclass(frozen=True)
class _PriorEngine:
    """As an engine, the prior gets the same screen, windows, unwrapping and units as the fit that it checks."""

    member: int
    frames: ClassVar[int] = DynamicsEngine.frames

    def __call__(self, problem: Problem) -> Posterior:
        readings = np.where(problem.doubt >= CLEARLY_BAD, np.nan, problem.readings)
        start = interpolate(readings)

        @cache  # windows outside the span are never drawn, and need no learning
        def learned() -> list[tuple[Group, Dynamics]]:
            priors = []
            for group in split(readings, problem.channels):
                members = learn(readings[:, group.channels], problem.seed)
                if self.member not in range(-len(members), len(members)):
                    raise InputError(f"member must be a position among the {len(members)} priors, not {self.member!r}")
                priors.append((group, members[int(self.member)].dynamics))
            return priors

        def draw(rng: np.random.Generator, count: int) -> Draws:
            paths = prior_draws(learned(), start, rng, count)
            return Draws(paths, paths)

        return Posterior(start, np.ones(start.shape), np.zeros(start.shape[1]), problem.doubt, draw)
