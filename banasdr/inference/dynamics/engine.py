"""The default engine."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from banasdr.errors import check_count
from banasdr.flags import CLEARLY_BAD
from banasdr.inference.dynamics import fitted
from banasdr.inference.dynamics.banded import BandedGaussian
from banasdr.inference.dynamics.blend import Blend, blend
from banasdr.inference.dynamics.groups import Group, split
from banasdr.inference.dynamics.learning import Learner
from banasdr.inference.dynamics.lifting import choose_factor, most_probable
from banasdr.inference.dynamics.noise import denoise
from banasdr.inference.posterior import Draws, FitTrace, Posterior, Problem


@dataclass(frozen=True)
class DynamicsEngine:
    """A learned dynamics prior times the kernel factor, solved with banded linear algebra."""

    window: int | None = None
    """n2, the frames in a Hankel column of the kernel factor. By default, 1.5 times the longest blackout."""
    rank: int | None = None
    """K, the atoms of the kernel factor. By default up to 60, as the intact frames allow."""

    def __post_init__(self) -> None:
        for name, value in (("window", self.window), ("rank", self.rank)):
            if value is not None:
                check_count(name, value)

    @property
    def frames(self) -> int:
        return 1500

    def __call__(self, problem: Problem) -> Posterior:
        bad_probability = np.where(problem.trusted, 0.0, problem.doubt)
        readings = np.where(bad_probability >= CLEARLY_BAD, np.nan, problem.readings)
        mean, variance = np.empty((2, *readings.shape))
        noise, fits, traces = np.empty(readings.shape[1]), [], []
        for group in split(readings, problem.channels):
            fit, trace = self._fit(readings[:, group.channels], np.random.default_rng(problem.seed))
            signal, spread, floor = denoise(fit.filled, fit.guide.dynamics)
            spread += floor
            signal[fit.lost], spread[fit.lost] = fit.filled[fit.lost], fit.variance
            own = group.channels[group.own]
            mean[:, own], variance[:, own] = signal[:, group.own], spread[:, group.own]
            noise[own] = np.minimum(floor, spread.min(axis=0))[group.own]
            fits.append((group, fit))
            traces.append(trace)
        draw = partial(_draw, np.isnan(readings), mean, variance, noise, fits)
        return Posterior(mean, variance, noise, bad_probability, draw, _joined(traces), fitted.DEGREES_OF_FREEDOM)

    def _fit(self, readings: np.ndarray, rng: np.random.Generator) -> tuple[Blend, FitTrace]:
        learner = Learner(readings, rng)
        fit = blend(learner, learner.members())
        trace = FitTrace(np.array(learner.objective), fit.agreed)
        lifting = choose_factor(fit.filled, learner.losses, fit.guide.dynamics, self.window, self.rank)
        if lifting is None:
            return fit, trace
        factor, cells, gain = lifting
        filled = most_probable(fit.filled, cells, BandedGaussian(fit.guide.dynamics, cells), factor)
        # A few trial gaps prove only so much, so the interval narrows by the root of what they gained.
        variance = fit.variance * np.where(cells[fit.lost], np.sqrt(gain), 1)
        chosen: dict[str, float | str] = {"window": factor.window, "width": factor.width, "weight": factor.weight}
        return fit._replace(filled=filled, variance=variance), replace(trace, rank=len(factor.atoms), chosen=chosen)


def _joined(traces: list[FitTrace]) -> FitTrace:
    lifted = max(traces, key=lambda trace: trace.rank or 0)
    objective = np.concatenate([trace.objective for trace in traces])
    return FitTrace(objective, all(trace.converged for trace in traces), lifted.rank, lifted.chosen)


def _draw(
    lost: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    noise: np.ndarray,
    fits: list[tuple[Group, Blend]],
    rng: np.random.Generator,
    count: int,
) -> Draws:
    share = lost.mean(axis=1)
    frames = rng.choice(np.flatnonzero(share <= np.quantile(share, 0.7)), (count, len(lost)))
    signs = rng.choice([-1.0, 1.0], frames.shape)
    white = rng.standard_normal((count, *lost.shape))
    deviation = np.sqrt(variance) * white
    for group, fit in fits:
        time, channel = np.nonzero(fit.lost)
        own = group.own[channel]
        deviation[:, time[own], group.channels[channel[own]]] = fit.deviations(frames, signs, rng)[:, own]
    return Draws(mean + deviation * np.sqrt(1 - noise / variance), mean + deviation)
