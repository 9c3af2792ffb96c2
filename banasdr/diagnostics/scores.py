"""The paper's two figures of merit, and proper scores of a forecast."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, stdtr

from banasdr.errors import InputError
from banasdr.series.robust import average_variance

__all__ = ["Scores", "average_variance", "nee", "score"]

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
    """Of a Student-t forecast with the standard deviation `std`, where `error` is the truth less its mean."""
    nu = min(degrees_of_freedom, _GAUSSIAN)
    scale = np.maximum(std, 1e-100) * np.sqrt(1 - 2 / nu)
    z = error / scale
    log_density = -betaln(0.5, nu / 2) - np.log(nu) / 2 - (nu + 1) / 2 * np.log1p(z**2 / nu)
    below = stdtr(nu, z)
    # The CRPS is E|X - truth| less half of E|X - X'|.
    distance = z * (2 * below - 1) + 2 * np.exp(log_density) * (nu + z**2) / (nu - 1)
    half_spread = 2 * np.sqrt(nu) / (nu - 1) * np.exp(betaln(0.5, nu - 0.5) - 2 * betaln(0.5, nu / 2))
    return Scores(scale * (distance - half_spread), np.log(scale) - log_density, below)


def nee(estimate: ArrayLike, truth: ArrayLike, span: slice | tuple[int, int] | None = None) -> float:
    """The normalised estimation error (31): |estimate - truth| / |truth|, in the Frobenius norm.

    `span` limits it to these rows, without the end. Cells with no truth are skipped; a missing estimate gives NaN.
    """
    rows = span if isinstance(span, slice) else slice(*span or (None,))
    if np.shape(estimate) != np.shape(truth):
        raise InputError(f"the estimate has the shape {np.shape(estimate)}, but the truth has {np.shape(truth)}")
    estimate, truth = np.asarray(estimate, float)[rows], np.asarray(truth, float)[rows]
    known = ~np.isnan(truth)
    return float(np.linalg.norm((estimate - truth)[known]) / np.linalg.norm(truth[known]))
