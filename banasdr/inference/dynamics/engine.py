"""The default engine."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from banasdr.flags import CLEARLY_BAD
from banasdr.inference.dynamics import fitted
from banasdr.inference.dynamics.blend import Blend, blend
from banasdr.inference.dynamics.groups import Group, Survey, around_outages, circles
from banasdr.inference.dynamics.learning import Learner
from banasdr.inference.dynamics.lifting import choose_factor, may_gain
from banasdr.inference.dynamics.solution import Solution
from banasdr.inference.dynamics.tying import tie
from banasdr.inference.dynamics.votes import EXCERPT, all_votes, is_stretch, shared_votes, telling
from banasdr.inference.posterior import FitTrace, Posterior, Problem, check_options
from banasdr.inference.ties import Tie, find_ties
from banasdr.series.axes import Mask


@dataclass(frozen=True)
class DynamicsEngine:
    """A learned dynamics prior times the kernel factor, solved with banded linear algebra."""

    window: int | None = None
    """n2, the frames in a Hankel column of the kernel factor. By default, 1.5 times the longest blackout."""
    rank: int | None = None
    """K, the atoms of the kernel factor. By default up to 60, as the intact frames allow."""

    frames: ClassVar[int] = EXCERPT
    joins: ClassVar[int] = 3
    shuns: ClassVar[bool] = True
    """It rebuilds no PMU from one that `Problem.sick` names."""

    def __post_init__(self) -> None:
        check_options(self)

    def __call__(self, problem: Problem) -> Posterior:
        bad_probability = np.where(problem.trusted, 0.0, problem.doubt)
        solution, trace = self.solve(problem, bad_probability >= CLEARLY_BAD)
        moments, tails = (solution.mean, solution.variance, solution.noise), fitted.DEGREES_OF_FREEDOM
        return Posterior(*moments, bad_probability, solution.draw, trace, tails, solution.left_out, solution.prior)

    def solve(self, problem: Problem, bad: Mask) -> tuple[Solution, FitTrace]:
        """The posterior without the `bad` readings."""
        readings, fits, traces = np.where(bad, np.nan, problem.readings), [], []
        ties = find_ties(replace(problem, readings=readings))
        for circle, wanted in circles(problem.channels, problem.sick):
            survey = Survey.of(readings.take(circle, axis=1) if problem.sick else readings)
            groups = survey.groups([problem.channels[column] for column in circle])
            groups = [each._replace(own=own) for each in groups if (own := each.own & wanted[each.channels]).any()]
            for group in (part for each in groups for part in around_outages(each, survey.readings)):
                placed, rng = group._replace(channels=circle[group.channels]), np.random.default_rng(problem.seed)
                fit, trace = self._fit(survey, group, _within(ties, placed), rng)
                fits.append((placed, fit))
                traces.append(trace)
        objective, agreed = np.concatenate([each.objective for each in traces]), all(each.converged for each in traces)
        lifted = max(traces, key=lambda each: each.rank or 0)
        return Solution.of(readings, fits), replace(lifted, objective=objective, converged=agreed)

    def _fit(self, survey: Survey, group: Group, ties: list[Tie], rng: np.random.Generator) -> tuple[Blend, FitTrace]:
        learner = Learner(survey.readings.take(group.channels, axis=1), rng)
        if is_stretch(learner):
            fit, ties = blend(learner, *shared_votes(learner, group, survey)), telling(ties, learner.losses)
        else:
            fit = blend(learner, *all_votes(learner))
        trace = FitTrace(np.array(learner.objective), fit.agreed)
        if may_gain(fit) and (found := choose_factor(fit.filled, learner.losses, fit.dynamics, self.window, self.rank)):
            factor, fit = found[0], fit._replace(filled=found[1])
            chosen: dict[str, float | str] = {"window": factor.window, "width": factor.width, "weight": factor.weight}
            trace = replace(trace, rank=len(factor.atoms), chosen=chosen)
        return tie(fit, ties, learner.losses, learner.frame_variance), trace


def _within(ties: list[Tie], group: Group) -> list[Tie]:
    """Those whose channels are all in the group, in its own numbering."""
    place = {channel: index for index, channel in enumerate(group.channels)}
    inside = (each for each in ties if all(column in place for column in each.columns))
    return [each._replace(columns=np.array([place[column] for column in each.columns])) for each in inside]
