"""The default engine."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from banasdr.errors import check_count
from banasdr.flags import CLEARLY_BAD
from banasdr.inference.dynamics import fitted
from banasdr.inference.dynamics.blend import Blend, blend, resampled_frames
from banasdr.inference.dynamics.groups import Group, around_outages, split
from banasdr.inference.dynamics.learning import Learner
from banasdr.inference.dynamics.lifting import choose_factor
from banasdr.inference.dynamics.noise import denoise
from banasdr.inference.dynamics.tying import tie
from banasdr.inference.dynamics.votes import backwards, straight
from banasdr.inference.posterior import Draws, FitTrace, Posterior, Problem
from banasdr.inference.ties import Tie, find_ties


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
        ties = find_ties(replace(problem, readings=readings))
        for group in (part for each in split(readings, problem.channels) for part in around_outages(each, readings)):
            fit, trace = self._fit(
                readings[:, group.channels], _within(ties, group), np.random.default_rng(problem.seed)
            )
            signal, spread, floor = denoise(fit.filled, fit.dynamics)
            spread += floor
            signal[fit.lost], spread[fit.lost] = fit.filled[fit.lost], fit.variance
            own = group.channels[group.own]
            mean[:, own], variance[:, own] = signal[:, group.own], spread[:, group.own]
            noise[own] = np.minimum(floor, spread.min(axis=0))[group.own]
            fits.append((group, fit))
            traces.append(trace)
        draw = partial(_draw, np.isnan(readings), mean, variance, noise, fits)
        return Posterior(mean, variance, noise, bad_probability, draw, _joined(traces), fitted.DEGREES_OF_FREEDOM)

    def _fit(self, readings: np.ndarray, ties: list[Tie], rng: np.random.Generator) -> tuple[Blend, FitTrace]:
        learner = Learner(readings, rng)
        modes, links, alone = learner.members()
        votes = [modes.vote, links.vote, alone.vote]
        fit = blend(learner, links, votes if learner.is_light else [*votes, *backwards(learner), straight(learner)])
        trace = FitTrace(np.array(learner.objective), fit.agreed)
        lifting = choose_factor(fit.filled, learner.losses, fit.dynamics, self.window, self.rank)
        if lifting is not None:
            factor, fit = lifting.factor, fit._replace(filled=lifting.filled)
            chosen: dict[str, float | str] = {"window": factor.window, "width": factor.width, "weight": factor.weight}
            trace = replace(trace, rank=len(factor.atoms), chosen=chosen)
        return tie(fit, ties, learner.losses, learner.frame_variance), trace


def _within(ties: list[Tie], group: Group) -> list[Tie]:
    """Those whose channels are all in the group, in its own numbering."""
    place = {channel: index for index, channel in enumerate(group.channels)}
    inside = (each for each in ties if all(column in place for column in each.columns))
    return [each._replace(columns=np.array([place[column] for column in each.columns])) for each in inside]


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
    frames, signs = resampled_frames(lost, count, rng)
    white = rng.standard_normal((count, *lost.shape))
    deviation = np.sqrt(variance) * white
    for group, fit in fits:
        time, channel = np.nonzero(fit.lost)
        own = group.own[channel]
        deviation[:, time[own], group.channels[channel[own]]] = fit.deviations(frames, signs, rng)[:, own]
    # One scale for a whole trajectory gives each cell Student-t tails, and keeps the ties.
    deviation *= np.sqrt((fitted.DEGREES_OF_FREEDOM - 2) / rng.chisquare(fitted.DEGREES_OF_FREEDOM, (count, 1, 1)))
    return Draws(mean + deviation * np.sqrt(1 - noise / variance), mean + deviation)
