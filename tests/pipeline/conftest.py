from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest

from banasdr.inference.posterior import FitTrace, Posterior, independent_draws


@dataclass(frozen=True)
class Line:
    """Straight lines, so that a test of the pipeline knows what the engine will answer."""

    frames: int = 200
    fails_at: tuple = ()

    def __call__(self, problem):
        if problem.seed in self.fails_at:
            raise np.linalg.LinAlgError("singular")
        bad = (problem.doubt >= 0.9) & ~problem.trusted
        known, time = ~np.isnan(problem.readings) & ~bad, np.arange(len(bad))
        mean = np.column_stack(
            [np.interp(time, time[k], y[k]) for y, k in zip(problem.readings.T, known.T, strict=True)]
        )
        noise = np.full(mean.shape[1], 1e-4)
        variance = np.where(known, 1e-4, 1e-2)
        draw = partial(independent_draws, mean, variance, noise)
        return Posterior(mean, variance + noise, noise, problem.doubt, draw, FitTrace(np.arange(3.0), rank=2))


@pytest.fixture
def line():
    return Line


@pytest.fixture
def recording():
    """Two PMUs that swing together, with angles that drift and wrap."""

    def make(frames=300, drift=20.0, seed=0):
        rng, time = np.random.default_rng(seed), np.arange(frames) / 30
        columns = {}
        for phase, station in enumerate("AB"):
            swing = np.sin(2 * np.pi * 0.4 * time + phase)
            columns[f"{station}:vm"] = 2e5 + 300 * swing + rng.normal(0, 5, frames)
            angle = 150 + drift * time + 2 * swing + 10 * phase + rng.normal(0, 0.02, frames)
            columns[f"{station}:va"] = (angle + 180) % 360 - 180
            columns[f"{station}:f"] = 60 + 0.01 * np.cos(2 * np.pi * 0.4 * time + phase) + rng.normal(0, 2e-4, frames)
        return pd.DataFrame(columns, pd.Index(time, name="time"))

    return make
