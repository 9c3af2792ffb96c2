"""The default engine."""

from dataclasses import dataclass, replace

import numpy as np

from banasdr.errors import check_count
from banasdr.flags import CLEARLY_BAD
from banasdr.inference.dynamics import fitted
from banasdr.inference.dynamics.blend import Blend, blend
from banasdr.inference.dynamics.groups import Group, Survey, around_outages, circles
from banasdr.inference.dynamics.learning import Learner
from banasdr.inference.dynamics.lifting import choose_factor, may_gain
from banasdr.inference.dynamics.solution import Solution
from banasdr.inference.dynamics.stretch import EXCERPT, is_stretch, shared_votes, telling
from banasdr.inference.dynamics.tying import tie
from banasdr.inference.dynamics.votes import all_votes
from banasdr.inference.posterior import FitTrace, Posterior, Problem
from banasdr.inference.ties import Tie, find_ties
from banasdr.series.axes import Mask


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
        return EXCERPT

    @property
    def joins(self) -> int:
        return 3

    @property
    def shuns(self) -> bool:
        """It rebuilds no PMU from one that `Problem.sick` names."""
        return True

    def __call__(self, problem: Problem) -> Posterior:
        bad_probability = np.where(problem.trusted, 0.0, problem.doubt)
        solution, trace = self.solve(problem, bad_probability >= CLEARLY_BAD)
        return Posterior(
            solution.mean,
            solution.variance,
            solution.noise,
            bad_probability,
            solution.draw,
            trace,
            fitted.DEGREES_OF_FREEDOM,
            left_out=solution.left_out,
            prior=solution.prior,
        )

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
        return Solution.of(readings, fits), _joined(traces)

    def _fit(self, survey: Survey, group: Group, ties: list[Tie], rng: np.random.Generator) -> tuple[Blend, FitTrace]:
        learner = Learner(survey.readings.take(group.channels, axis=1), rng)
        if is_stretch(learner):
            fit, ties = blend(learner, *shared_votes(learner, group, survey)), telling(ties, learner.losses)
        else:
            fit = blend(learner, *all_votes(learner))
        trace = FitTrace(np.array(learner.objective), fit.agreed)
        lifting = (
            choose_factor(fit.filled, learner.losses, fit.dynamics, self.window, self.rank) if may_gain(fit) else None
        )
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
