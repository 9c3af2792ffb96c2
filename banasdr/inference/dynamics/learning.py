"""Learn dynamics priors from a damaged window: stochastic EM, with the lost cells as the latent variables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from banasdr.inference.dynamics import volatility
from banasdr.inference.dynamics.volatility import K
from banasdr.inference.dynamics.banded import BandedGaussian
from banasdr.inference.dynamics.losses import Losses, interpolate
from banasdr.inference.dynamics.regression import Relevance, Shrinkage, design_of, regress
from banasdr.models.autoregression import Dynamics

_PARAMETER_DRAWS = 8
_WARM_UP_LAGS = 8


class Member(NamedTuple):
    """One prior, and the posterior of the lost cells under it."""

    dynamics: Dynamics
    mean: np.ndarray
    variance: np.ndarray
    parameter_moves: np.ndarray
    """(cell, draw): how the mean moves when the coefficients are drawn from their posterior."""


@dataclass(frozen=True)
class View:
    """A basis for the channels, and a prior that suits it."""

    rotated: bool
    lags: int
    prior: Shrinkage


VIEWS = {
    # Uncorrelated components, smoothest first. Each mostly follows its own past: modes and ties between channels.
    "modes": View(True, 18, Shrinkage(.3, .3, 1.5, 3, .01, .003, .003, 1., 2)),
    # The channels as they are, with a few strong links: frequency to angle, ROCOF to frequency, phase to phase.
    "links": View(False, 12, Shrinkage(.3, .3, 1.5, 4, 1., .05, .003, .1, 2)),
    # Each channel alone, which holds where an event has taught the other two the wrong ties.
    "alone": View(False, 8, Shrinkage(.1, .3, 1.5)),
}


class Learner:
    """The state of the fit. Each call of `together` is one round of EM."""

    def __init__(self, readings: np.ndarray, rng: np.random.Generator) -> None:
        self.losses = Losses.of(np.isnan(readings))
        self.filled = interpolate(readings)
        self.objective: list[float] = []
        self._rng, self._fresh = rng, True
        self._deviation: list[np.ndarray] = []
        self._relevance: Relevance | None = None
        steps = np.abs(np.diff(readings, axis=0))
        smallest = np.where(steps > 1e-9, steps, np.inf).min(axis=0)
        self._quantisation = np.where(np.isfinite(smallest), smallest, 0) ** 2 / 12 + 1e-18
        steps = np.diff(self.filled, axis=0, prepend=2 * self.filled[:1] - self.filled[1:2])
        squares = (steps - np.median(steps, axis=0)) ** 2
        energy = (squares / (squares.mean(axis=0) + 1e-18)).mean(axis=1)
        self.frame_variance = volatility.smooth(energy, np.ones(len(energy)), 3) + K["s0"]

    def warm_up(self, view: View) -> None:
        self._solve(self._learn_together(replace(view, lags=min(view.lags, _WARM_UP_LAGS)), final=False)[0])

    def dynamics(self, view: View) -> Dynamics:
        return self._learn_together(view, final=True)[0]

    def together(self, view: View) -> Member:
        dynamics, parameter_errors = self._learn_together(view, final=True)
        gaussian = self._solve(dynamics)
        self.objective.append(gaussian.log_evidence(self.filled))
        return Member(dynamics, self.filled[self.losses.cells], gaussian.variance(), gaussian.absorb(parameter_errors))

    def alone(self, view: View) -> Member:
        frames, width = self.filled.shape
        trust = np.where(self.losses.deep.T, 0.01, 1.0)
        trust[:, :2] = 1e-6
        count = trust.sum(axis=1)
        design = design_of([self.filled, *self._deviation], self._lags(view))
        residuals = design[0].copy()
        residuals[:, :frames] -= np.median(residuals[:, :frames], axis=1, keepdims=True)

        def variance_of(residuals: np.ndarray) -> np.ndarray:
            return volatility.channel_variance(_squares(residuals, frames), trust, self._quantisation)

        weights = trust / variance_of(residuals)
        fit = regress(design, weights * (count / weights.sum(axis=1))[:, None], count, view.prior)
        dynamics = Dynamics(fit.taps, fit.offset, (variance_of(fit.residuals).T * K["Lv"]) ** -0.5)
        gaussian = BandedGaussian(dynamics, self.losses.cells)
        return Member(dynamics, gaussian.fill(self.filled)[self.losses.cells], gaussian.variance(), np.zeros((gaussian.size, 1)))

    def _lags(self, view: View) -> int:
        return max(1, min(view.lags, len(self.filled) // 10))

    def _learn_together(self, view: View, final: bool) -> tuple[Dynamics, np.ndarray]:
        """The M step. Also returns draws of what the coefficients' error does to the innovations."""
        frames, width = self.filled.shape
        trust, evidence = self.losses.trust, self.losses.determined
        if self._fresh:  # long gaps hold straight lines so far
            evidence = np.where(self.losses.deep.any(axis=1), 1e-3, 1.0)
            trust = np.minimum(trust, evidence)
        count = trust.sum()
        series = [self.filled, *self._deviation]
        basis = _smoothest_first(series, trust * self.frame_variance ** -K["rp"]) if view.rotated else np.eye(width)
        weights = trust / self.frame_variance
        weights *= count / weights.sum()
        design = design_of([values @ basis for values in series], self._lags(view))
        fit = regress(design, weights[None], np.array([count]), view.prior, None if view.rotated else self._relevance)
        if not view.rotated:
            self._relevance = fit.relevance

        # In-sample residuals flatter, most of all in an event's few frames. Leave-one-out residuals do not.
        leverage = (fit.reach**2).sum(axis=0) * weights
        share = fit.freedom / (leverage.sum() + 1e-12)
        residuals = fit.residuals
        residuals[:, :frames] /= 1 - np.minimum(K["loo"] * share[:, None] * leverage, min(K["hmax"], .98))
        residuals[:, frames:] *= K["tv"] / K["temp"]

        def whitener() -> np.ndarray:
            return _whitener(residuals, np.tile(trust / self.frame_variance / count, len(series)))

        for _ in range(2):
            energy = ((whitener() @ residuals[:, :frames]) ** 2).mean(axis=0)
            self.frame_variance = volatility.frame_variance(energy, width, self.losses, evidence)
        white, variance = whitener(), np.broadcast_to(self.frame_variance, (width, frames))
        if final and view.rotated:
            # An event swells some directions and leaves sensor noise as it was. Turn to those directions.
            whitened = white @ residuals
            unrest = np.tile(trust / self.frame_variance * np.log(self.frame_variance), len(series))
            white = np.linalg.eigh(whitened * unrest @ whitened.T)[1].T @ white
            variance = variance * volatility.component_variance(_squares(white @ residuals, frames) / variance, trust)
        dynamics = Dynamics(white @ fit.taps @ basis.T, white @ fit.offset, variance.T**-0.5)
        errors = self._rng.standard_normal((_PARAMETER_DRAWS if final else 0, len(fit.reach), width))
        errors *= np.sqrt(share * count / (trust / self.frame_variance).sum())
        return dynamics, fit.reach.T @ errors * dynamics.weights

    def _solve(self, dynamics: Dynamics) -> BandedGaussian:
        """The E step."""
        lost = self.losses.cells
        gaussian = BandedGaussian(dynamics, lost)
        self.filled, self._fresh = gaussian.fill(self.filled), False
        if lost.mean() > 0.02:
            deviation = np.zeros(lost.shape)
            deviation[lost] = K["temp"] * gaussian.colour(self._rng.standard_normal(gaussian.size))
            self._deviation = [deviation]
        return gaussian


def _squares(residuals: np.ndarray, frames: int) -> np.ndarray:
    """Expected squares, (component, frame): the mean's plus the draw's."""
    return (residuals.reshape(len(residuals), -1, frames) ** 2).sum(axis=1)


def _smoothest_first(series: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Generalised eigenvectors of the second differences against the first."""

    def covariance(order: int) -> np.ndarray:
        steps = [np.diff(values, order, axis=0) for values in series]
        steps[0] = steps[0] - np.average(steps[0], axis=0, weights=weights[order:])
        return sum(values.T * weights[order:] @ values for values in steps) / weights.sum()

    first = covariance(1)
    basis = eigh(covariance(2), first + np.diag(first.diagonal() * 1e-7 + 1e-14), check_finite=False)[1]
    return basis * np.sign(basis[np.abs(basis).argmax(axis=0), np.arange(len(basis))])


def _whitener(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The inverse root of the residuals' covariance, shrunk towards its diagonal."""
    covariance = residuals * weights @ residuals.T
    inverse_size = (covariance.diagonal() + 1e-14) ** -0.5
    values, vectors = np.linalg.eigh(covariance * inverse_size * inverse_size[:, None])
    return vectors / np.sqrt(values + K["shr"]) @ vectors.T * inverse_size
