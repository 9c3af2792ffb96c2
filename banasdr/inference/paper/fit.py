"""What the three ways of fitting have in common."""

from typing import NamedTuple

import numpy as np

from banasdr.inference.posterior import FitTrace


class Fit(NamedTuple):
    """A posterior of the signal, before calibration. Arrays are NumPy's."""

    mean: np.ndarray
    variance: np.ndarray
    noise_variance: np.ndarray
    """Per channel."""
    trace: FitTrace
    samples: np.ndarray | None = None
    """(draw, time, channel). None where cells are independent Gaussians."""

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        if self.samples is None:
            return rng.normal(self.mean, np.sqrt(self.variance), (count, *self.mean.shape))
        return self.samples[rng.choice(len(self.samples), count, replace=count > len(self.samples))]
