"""Learn dynamics priors from a damaged window: stochastic EM, with the lost cells as the latent variables."""

from copy import copy
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from banasdr.inference.dynamics import fitted, volatility
from banasdr.inference.dynamics.banded import BandedGaussian
from banasdr.inference.dynamics.losses import LONG_GAP, Losses
from banasdr.inference.dynamics.regression import Regression, Relevance, design_of, regress
from banasdr.inference.dynamics.start import smoothing_spline, unseen_noise
from banasdr.inference.dynamics.views import ALONE, LINKS, MODES, View
from banasdr.models.autoregression import Dynamics
from banasdr.series.axes import PerCell
from banasdr.series.gaps import interpolate, is_decimated

_ROUNDS_FROM = (0.04, 0.06, 0.1, 0.35, 0.5)
"""EM slows as more is lost: each of these shares that the loss passes adds a round."""
_LIGHT_SHARE, _AMPLE_FRAMES = 0.02, 1000
"""With so little lost of so much, straight lines are a good enough start, and short gaps need few lags."""
_DRAWS_FROM = 0.02
"""Below this share of lost cells, a fill's own uncertainty is too small a part of the data to matter."""
_SPLINE_FROM = 0.3
"""The share of a channel in short gaps, from which too few readings are neighbours to show its noise."""
_SPARSEST = 32
"""Frames between the readings of a slow channel, up to which they are no outages."""
_PARAMETER_DRAWS, _CALM_SPAN = 8, 30


class Vote(NamedTuple):
    """A posterior of the lost cells."""

    mean: PerCell
    variance: PerCell
    moves: np.ndarray
    """(cell, direction): the error that comes from the coefficients is these times standard normals."""
    say: PerCell | float
    """Multiplies its weight in the blend."""


class Member(NamedTuple):
    """One prior, and the posterior of the lost cells under it."""

    dynamics: Dynamics
    gaussian: BandedGaussian
    vote: Vote

    @property
    def mean(self) -> PerCell:
        return self.vote.mean

    @property
    def variance(self) -> PerCell:
        return self.vote.variance


class Learner:
    """The state of a fit to standardised readings, (time, channel) with NaN where lost."""

    def __init__(self, readings: np.ndarray, rng: np.random.Generator, is_calm: bool = False) -> None:
        self.is_calm = is_calm
        """Whether the gaps are known to hide no event. A first fit then needs no warming up: it leaves them out."""
        self.filled = interpolate(readings)
        self.losses = Losses.of(np.isnan(readings), self.filled)
        self.objective: list[float] = []
        self.quantisation, self.rng = _quantisation_variance(readings), rng
        self.deviation: list[np.ndarray] = []
        self.relevance: Relevance | None = None
        steps = np.diff(self.filled, axis=0, prepend=2 * self.filled[:1] - self.filled[1:2])
        squares = (steps - np.median(steps.T.copy(), axis=1, overwrite_input=True)) ** 2
        energy = squares @ (1 / (squares.sum(axis=0) / len(steps) + 1e-18)) / steps.shape[1]
        self.frame_variance = volatility.smooth(energy, np.ones(len(energy)), 3) + 0.04
        lost, decimated = self.losses.cells, is_decimated(~self.losses.cells)
        self.short = lost & (self.losses.length < np.where(decimated, _SPARSEST, LONG_GAP))
        self.unknowable = self.quantisation / 10 + unseen_noise(self.filled, lost, decimated)
        """No fill's variance is less: that of rounding, and of noise between readings that are never neighbours."""
        if self.short.mean(axis=0).max() > _SPLINE_FROM:
            mean, draw = smoothing_spline(self.filled, lost, rng)
            self.filled += fitted.SPLINE_SHARE * (mean - self.filled) * self.short
            self.deviation = [draw * self.short]

    @property
    def is_light(self) -> bool:
        share = self.losses.heaviest_share()
        return not self.losses.deep.any() and share < _LIGHT_SHARE and len(self.filled) >= _AMPLE_FRAMES

    def members(self) -> list[Member]:
        """Modes, links, and each channel alone, with as much work as the damage needs."""
        if self.is_light:
            links = self.together(LINKS.rough())
            return [self.together(MODES.rough()), links, self.alone(ALONE)]
        for index in range(1 + np.searchsorted(_ROUNDS_FROM, self.losses.heaviest_share())):
            self.warm_up(LINKS if index % 2 else MODES)
        return [self.together(MODES), self.together(LINKS), self.alone(ALONE)]

    def reversed(self) -> "Learner":
        """The same state, with time running backwards."""
        other = copy(self)
        other.filled, other.deviation = self.filled[::-1].copy(), [each[::-1] for each in self.deviation]
        other.losses, other.short = Losses.of(self.losses.cells[::-1], other.filled), self.short[::-1]
        other.frame_variance = np.r_[self.frame_variance[-1], self.frame_variance[:0:-1]]
        other.objective, other.relevance = self.objective.copy(), None
        return other

    def warm_up(self, view: View) -> None:
        self._expect(self._maximise(view.rough(), final=False)[0])

    def dynamics(self, view: View) -> Dynamics:
        return self._maximise(view, final=True)[0]

    def together(self, view: View) -> Member:
        dynamics, errors = self._maximise(view, final=True)
        gaussian = self._expect(dynamics)
        shocks = errors.draw(gaussian.frames, self.rng) * dynamics.weights[gaussian.frames]
        moves = gaussian.absorb(shocks) / np.sqrt(_PARAMETER_DRAWS)
        gaussian.shed()
        return Member(dynamics, gaussian, Vote(self.filled[self.losses.cells], gaussian.variance(), moves, view.say))

    def alone(self, view: View) -> Member:
        """A prior with no ties between channels, not even in when they are restless."""
        lost, frames = self.losses.cells, len(self.filled)
        trust = np.where(self.losses.deep.T, 0.01, 1.0)
        trust[:, :2] = self.losses.trust[:2]
        count, floor = trust.sum(axis=1), self.quantisation
        design = design_of([self.filled, *self.deviation], self._lags(view))
        steps = design[0].copy()
        steps[:, :frames] -= np.median(steps[:, :frames], axis=1, keepdims=True)
        weights = trust / volatility.channel_variance(_squares(steps, frames), trust, floor)
        fit = regress(design, weights * (count / weights.sum(axis=1))[:, None], count, view.prior)
        variance = fitted.IN_SAMPLE * volatility.channel_variance(_squares(fit.residuals, frames), trust, floor)
        dynamics = Dynamics(
            fit.taps, fit.offset, np.ascontiguousarray(volatility.calmed(variance, self.losses).T) ** -0.5
        )
        gaussian = BandedGaussian(dynamics, lost)
        mean = gaussian.fill(self.filled)[0][lost]
        return Member(dynamics, gaussian, Vote(mean, gaussian.variance(), np.zeros((gaussian.size, 0)), view.say))

    def _lags(self, view: View) -> int:
        return max(1, min(view.lags, len(self.filled) // 10))

    def _focus(self) -> np.ndarray:
        """Where frames abound, those near the costliest losses count for more, so that quiet data drown no event."""
        frames = len(self.filled)
        stakes = volatility.smooth(self.losses.cells.mean(axis=1) * np.sqrt(self.frame_variance), np.ones(frames), 40)
        return np.minimum(stakes / (np.quantile(stakes, 0.9) + 1e-30), 1) + max(800 / frames, 0.5) ** 2

    def _expect(self, dynamics: Dynamics) -> BandedGaussian:
        lost = self.losses.cells
        gaussian = BandedGaussian(dynamics, lost)
        self.filled, elbo = gaussian.fill(self.filled)
        self.objective.append(elbo)
        if lost.mean() > _DRAWS_FROM:
            self.deviation = [np.zeros(lost.shape)]
            self.deviation[0][lost] = gaussian.colour(self.rng.standard_normal(gaussian.size))
            # Where half of a channel is lost, nothing would restore the variance that tempering takes away.
            temper = np.interp(np.maximum(self.short.mean(axis=0), lost.mean()), [0.2, 0.5], [fitted.TEMPER, 1])
            calm = np.clip(2 * np.quantile(self.frame_variance, 0.25) / self.frame_variance, 0.1, 1)
            self.deviation[0] *= temper * calm[:, None] ** fitted.EVENT_TEMPER
        return gaussian

    def _maximise(self, view: View, final: bool) -> tuple[Dynamics, "_Errors"]:
        frames, width = self.filled.shape
        trust, evidence = self.losses.trust, self.losses.determined
        skips_lines = self.is_calm and not self.objective
        if not self.objective:  # long gaps hold straight lines so far
            evidence = np.where(self.losses.spoilt if skips_lines else self.losses.deep.any(axis=1), 1e-3, 1.0)
            trust = np.minimum(trust, evidence)
        series, count = [self.filled, *self.deviation], trust.sum()
        basis = _basis(view, series, trust * self.frame_variance ** (-1 / 3))
        weights = trust / self.frame_variance * self._focus()
        weights *= count / weights.sum()
        design = design_of([values @ basis for values in series], self._lags(view))
        fit = regress(design, weights[None], count[None], view.prior, None if view.rotated else self.relevance)
        if not view.rotated:
            self.relevance = fit.relevance
        residuals, share = _leave_one_out(fit, weights)

        def whitener() -> np.ndarray:
            return _whitener(residuals, np.tile(trust / self.frame_variance / count, len(series)))

        for _ in range(2):
            energy = ((whitener() @ residuals[:, :frames]) ** 2).mean(axis=0)
            self.frame_variance = volatility.frame_variance(energy, width, self.losses, evidence)
        white, weights = whitener(), np.broadcast_to(self.frame_variance**-0.5, (width, frames))
        if final and view.rotated:
            # An event swells some directions and leaves sensor noise as it was. Turn to those directions.
            whitened = white @ residuals
            unrest = np.tile(trust / self.frame_variance * np.log(self.frame_variance), len(series))
            white = _upright(np.linalg.eigh(whitened * unrest @ whitened.T)[1]).T @ white
            squares = _squares(white @ residuals, frames) / self.frame_variance
            weights = weights / np.sqrt(volatility.component_variance(squares, trust))
        if skips_lines:  # the innovations in a calm gap are like those beside it, whatever the lines' are
            spoilt = self.losses.spoilt
            weights = np.where(spoilt, volatility.smooth(weights, evidence**2, _CALM_SPAN), weights)
            fit.reach[:, spoilt] = 0
        dynamics = Dynamics(white @ fit.taps @ basis.T, white @ fit.offset, np.ascontiguousarray(weights.T))
        return dynamics, _Errors(fit.reach, np.sqrt(share * count / (trust / self.frame_variance).sum()))


def learn(readings: np.ndarray, seed: int = 0) -> list[Member]:
    """The priors that the default learns, forwards in time. `readings` are standardised, with NaN where lost."""
    return Learner(readings, np.random.default_rng(seed)).members()


class _Errors(NamedTuple):
    """The coefficients' error moves each innovation by a random combination of the rows of `reach`, times `size`."""

    reach: np.ndarray
    size: np.ndarray

    def draw(self, frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        normals = rng.standard_normal((_PARAMETER_DRAWS, len(self.reach), len(self.size)))
        return self.reach.T[frames] @ (self.size * normals)


def _leave_one_out(fit: Regression, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In-sample residuals flatter, most of all in an event's few frames.

    All equations share one leverage per frame, scaled by a share for each, which is returned too.
    """
    leverage = np.einsum("ij,ij->j", fit.reach, fit.reach) * weights
    share = fit.freedom / (leverage.sum() + 1e-12)
    residuals = fit.residuals.copy()
    residuals[:, : len(weights)] /= np.maximum(1 - fitted.LEVERAGE * share[:, None] * leverage, 0.02)
    return residuals, share


def _squares(residuals: np.ndarray, frames: int) -> np.ndarray:
    """Expected squares, (component, frame): the mean's plus the draw's."""
    return (residuals.reshape(len(residuals), -1, frames) ** 2).sum(axis=1)


def _quantisation_variance(readings: np.ndarray) -> np.ndarray:
    steps = np.abs(np.diff(readings, axis=0))
    smallest = np.where(steps > 1e-9, steps, np.inf).min(axis=0)
    return np.where(np.isfinite(smallest), smallest, 0) ** 2 / 12 + 1e-18


def _basis(view: View, series: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Generalised eigenvectors of the second differences, or of the levels, against the first differences."""
    if not view.rotated:
        return np.eye(series[0].shape[1])

    def covariance(order: int) -> np.ndarray:
        steps = [np.diff(values, order, axis=0) for values in series]
        steps[0] = steps[0] - np.average(steps[0], axis=0, weights=weights[order:])
        return sum(values.T * weights[order:] @ values for values in steps) / weights.sum()

    first = covariance(1)
    first += np.diag(first.diagonal() * 1e-7 + 1e-14)
    return _upright(eigh(-covariance(0) if view.by_level else covariance(2), first, check_finite=False)[1])


def _upright(vectors: np.ndarray) -> np.ndarray:
    """An eigenvector's sign follows rounding. Fixing it keeps the draws, and so the fit, the same in any units."""
    return vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(vectors))])


def _whitener(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The inverse root of the residuals' covariance, shrunk towards its diagonal."""
    covariance = residuals * weights @ residuals.T
    inverse_size = (covariance.diagonal() + 1e-14) ** -0.5
    values, vectors = np.linalg.eigh(covariance * inverse_size * inverse_size[:, None])
    return vectors / np.sqrt(values + fitted.CORRELATION_RIDGE) @ vectors.T * inverse_size
