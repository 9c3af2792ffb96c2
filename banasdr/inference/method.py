"""An engine that is tuned on held-out gaps and takes its error bar from them: the comparison methods, sparse PPCA."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from banasdr.flags import CLEARLY_BAD
from banasdr.inference.posterior import FitTrace, LeftOut, Posterior, Problem, check_options, independent_draws
from banasdr.series import hiding
from banasdr.series.gaps import Bridges, interpolate, longest_blackout

Options = dict[str, Any]
_SCATTERED = 0.01
_HELD_SHARES = (0.02, 0.12)
"""As much is hidden as is lost, within these. Where much is lost, as much again would pose another problem."""


class Completion(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray | float = 0.0
    """Of the signal, where the method has one."""
    bad: np.ndarray | bool = False
    trace: FitTrace = FitTrace()


@dataclass(frozen=True)
class Method:
    """An engine made from `candidates` and `complete`. Options left at None are tuned on `folds` held-out sets.

    A `robust` method looks for bad readings itself. The others are told what the screen has found.
    """

    window: int | None = None
    rank: int | None = None
    folds: int = 2

    frames: ClassVar[int] = 600
    robust: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_options(self, may_be_zero=("folds",))

    def candidates(self, gap: int) -> list[Options]:
        """Six settings, which is every method's budget, for data that lose up to `gap` whole frames in a row."""
        windows = (max(12, gap + 5), max(30, round(1.5 * gap) + 15))
        return [{"window": window, "rank": rank} for window in windows for rank in (3, 8, 20)]

    def complete(self, readings: np.ndarray, suspect: np.ndarray, window: int, rank: int) -> Completion:
        """Estimate every cell of standardised readings. Only `suspect` cells may be judged bad."""
        raise NotImplementedError

    def __call__(self, problem: Problem) -> Posterior:
        doubted = (problem.doubt >= CLEARLY_BAD) & ~problem.trusted
        lost = np.isnan(problem.readings) | doubted
        readings = problem.readings if self.robust else np.where(lost, np.nan, problem.readings)
        rng = np.random.default_rng(problem.seed)
        # Scattered cells join the gaps, so that a recording with few of them has something to be tuned on.
        pattern = lost | (rng.random(lost.shape) < _SCATTERED - lost.mean())
        folds = [hiding.pieces(pattern, np.clip(lost.mean(), *_HELD_SHARES), rng) for _ in range(self.folds)]

        def run(options: Options, hidden: np.ndarray) -> Completion:
            shown = np.where(hidden, np.nan, readings)
            fixed = replace(self, **options)
            return fixed.complete(shown, ~problem.trusted & ~np.isnan(shown), options["window"], options["rank"])

        settings = self._settings(lost)
        trials = [[(run(options, hidden), hidden) for hidden in folds] for options in settings]
        errors = [sum(abs(fit.mean - readings)[hidden].sum() for fit, hidden in fits) for fits in trials]
        best = int(np.nan_to_num(errors, nan=np.inf).argmin()) if folds else len(settings) * 2 // 3
        fit = run(settings[best], np.zeros_like(lost))

        bad = np.broadcast_to(fit.bad, lost.shape) if self.robust else doubted
        unknown = np.isnan(readings) | bad
        noise = np.maximum(_channel_mean((fit.mean - readings) ** 2, ~(lost | bad)), 1e-12)
        # The error that the method does not own up to is taken to grow with the distance from a reading.
        excess, reach = np.zeros((2, lost.shape[1]))
        for trial, hidden in trials[best]:
            excess += _channel_mean((trial.mean - readings) ** 2 - trial.variance - noise, hidden)
            reach += _channel_mean(Bridges.over(~(lost | hidden)).distance, hidden)
        growth = np.where(reach > 0, excess / np.maximum(reach, 1), excess.sum() / max(reach.sum(), 1)).clip(min=0)
        signal = fit.variance + growth * Bridges.over(~unknown).distance
        draw = partial(independent_draws, fit.mean, signal, noise)
        probability = bad.astype(float) if self.robust else problem.doubt
        return Posterior(fit.mean, signal + noise, noise, probability, draw, replace(fit.trace, chosen=settings[best]))

    def _settings(self, lost: np.ndarray) -> list[Options]:
        """The candidates that differ once the user's options are in, with no window over half of the data."""
        gap = longest_blackout(lost)
        settings: list[Options] = []
        for candidate in self.candidates(gap):
            options = candidate | {name: given for name in candidate if (given := getattr(self, name)) is not None}
            options["window"] = max(1, min(options["window"], len(lost) // 2))
            if options not in settings:
                settings.append(options)
        return settings


@dataclass(frozen=True)
class Line(Method):
    """Straight lines across gaps: the reference that any model should beat."""

    def candidates(self, gap: int) -> list[Options]:
        return [{"window": 1, "rank": 1}]

    def complete(self, readings: np.ndarray, suspect: np.ndarray, window: int, rank: int) -> Completion:
        return Completion(interpolate(readings))

    def __call__(self, problem: Problem) -> Posterior:
        posterior = super().__call__(problem)
        readings = np.where(posterior.bad_probability >= CLEARLY_BAD, np.nan, problem.readings)
        return replace(posterior, left_out=partial(_between_neighbours, readings))


def _between_neighbours(readings: np.ndarray) -> LeftOut:
    """The line's forecast of each reading, with the variance of a random walk's bridge."""
    mean, variance = np.full((2, *readings.shape), np.nan)
    known = ~np.isnan(readings)
    for half in (known & (known.cumsum(axis=0) % 2 == parity) for parity in (0, 1)):  # no two of which are neighbours
        bridges = Bridges.over(known & ~half)
        mean[half], variance[half] = bridges.interpolate(readings)[half], bridges.variance[half]
    return LeftOut(mean, variance * np.maximum(_channel_mean((readings - mean) ** 2 / variance, known), 1e-12))


def robust_spread(residual: np.ndarray) -> np.ndarray:
    """Each channel's standard deviation, from the median size of its residuals. NaN is ignored."""
    sizes = np.sort(abs(residual), axis=0)
    middle = sizes[(~np.isnan(sizes)).sum(axis=0) // 2, np.arange(sizes.shape[1])]
    return np.fmax(1.4826 * middle, 1e-6)


def _channel_mean(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.where(where, values, 0).sum(axis=0) / np.maximum(where.sum(axis=0), 1)
