"""Recordings drawn from the dynamics prior, for a prior predictive check."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from banasdr.api import recover
from banasdr.errors import InputError
from banasdr.flags import CLEARLY_BAD
from banasdr.inference.dynamics import DynamicsEngine, learn
from banasdr.inference.dynamics.groups import Group, split
from banasdr.inference.dynamics.solution import prior_draws
from banasdr.inference.posterior import Draws, Posterior, Problem
from banasdr.models.autoregression import Dynamics
from banasdr.prepare.table import Recording
from banasdr.prepare.timeline import Span
from banasdr.series.axes import Trajectories
from banasdr.series.gaps import interpolate

if TYPE_CHECKING:
    import xarray as xr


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
    frames: ClassVar[int] = DynamicsEngine().frames

    def __call__(self, problem: Problem) -> Posterior:
        readings = np.where(problem.doubt >= CLEARLY_BAD, np.nan, problem.readings)
        start = interpolate(readings)

        @cache  # windows outside the span are never drawn, and need no learning
        def learned() -> list[tuple[Group, Dynamics]]:
            groups = split(readings, problem.channels)
            return [(group, self._learn(readings[:, group.channels], problem.seed)) for group in groups]

        def draw(rng: np.random.Generator, count: int) -> Draws:
            paths = prior_draws(learned(), start, rng, count)
            return Draws(paths, paths)

        return Posterior(start, np.ones(start.shape), np.zeros(start.shape[1]), problem.doubt, draw)

    def _learn(self, readings: np.ndarray, seed: int) -> Dynamics:
        members = learn(readings, seed)
        if self.member not in range(-len(members), len(members)):
            raise InputError(f"member must be a position among the {len(members)} priors, not {self.member!r}")
        return members[int(self.member)].dynamics
