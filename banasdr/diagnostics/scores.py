"""Proper scores of a forecast. A forecast is Student-t with the standard deviation `std`; `error` is truth - mean."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, stdtr

_GAUSSIAN = 1e7
"""So many degrees of freedom stand for infinitely many, to seven digits."""


class Scores(NamedTuple):
    """For each cell. Lower is better for `crps` and `log_score`."""

    crps: np.ndarray
    """∫ (F(x) - [x ≥ truth])² dx, in the data's units. With no spread it is the absolute error."""
    log_score: np.ndarray
    """Minus the log density at the truth."""
    pit: np.ndarray
    """F(truth), which is uniform for a calibrated forecast."""


def score(error: np.ndarray, std: np.ndarray, degrees_of_freedom: float = np.inf) -> Scores:
    nu = min(degrees_of_freedom, _GAUSSIAN)
    scale = np.maximum(std, 1e-100) * np.sqrt(1 - 2 / nu)
    z = error / scale
    log_density = -betaln(0.5, nu / 2) - np.log(nu) / 2 - (nu + 1) / 2 * np.log1p(z**2 / nu)
    below = stdtr(nu, z)
    # The CRPS is E|X - truth| less half of E|X - X'|.
    distance = z * (2 * below - 1) + 2 * np.exp(log_density) * (nu + z**2) / (nu - 1)
    half_spread = 2 * np.sqrt(nu) / (nu - 1) * np.exp(betaln(0.5, nu - 0.5) - 2 * betaln(0.5, nu / 2))
    return Scores(scale * (distance - half_spread), np.log(scale) - log_density, below)
