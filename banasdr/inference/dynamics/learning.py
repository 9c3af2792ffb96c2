"""Learn dynamics priors from a damaged window: stochastic EM, with the lost cells as the latent variables."""

from copy import copy
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, lapack

from banasdr.inference.dynamics import fitted, volatility
from banasdr.inference.dynamics.banded import BandedGaussian
from banasdr.inference.dynamics.losses import LONG_GAP, Losses
from banasdr.inference.dynamics.regression import Regression, Relevance, design_of, regress
from banasdr.inference.dynamics.views import ALONE, LINKS, MODES, View
from banasdr.inference.dynamics.volatility import smooth
from banasdr.models.autoregression import Dynamics
from banasdr.series import robust
from banasdr.series.axes import Mask, PerCell, PerChannel, Values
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
_STIFFNESS = 10.0 ** np.arange(-3, 5)
"""The noise's variance, over that of the signal's second differences."""
_ORDER = 6
"""Differences of this order leave little of a swing."""
_WHITE_SQUARE = 0.455 * comb(2 * _ORDER, _ORDER)
"""Their median square, for white noise of unit variance."""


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
        squares = (steps - robust.median(steps.T.copy())) ** 2
        energy = squares @ (1 / (squares.sum(axis=0) / len(steps) + 1e-18)) / steps.shape[1]
        self.frame_variance = smooth(energy, np.ones(len(energy)), 3) + 0.04
        lost, decimated = self.losses.cells, is_decimated(~self.losses.cells)
        self.short = lost & (self.losses.length < np.where(decimated, _SPARSEST, LONG_GAP))
        self.unknowable = self.quantisation / 10 + _unseen_noise(self.filled, lost, decimated)
        """No fill's variance is less: that of rounding, and of noise between readings that are never neighbours."""
        if self.short.mean(axis=0).max() > _SPLINE_FROM:
            mean, draw = _smoothing_spline(self.filled, lost, rng)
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
        dynamics, reach, size = self._maximise(view, final=True)
        gaussian = self._expect(dynamics)
        errors = size * self.rng.standard_normal((_PARAMETER_DRAWS, len(reach), len(size)))
        shocks = reach.T[gaussian.frames] @ errors * dynamics.weights[gaussian.frames]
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
        variance = volatility.calmed(variance, self.losses)
        dynamics = Dynamics(fit.taps, fit.offset, np.ascontiguousarray(variance.T) ** -0.5)
        gaussian = BandedGaussian(dynamics, lost)
        mean = gaussian.fill(self.filled)[0][lost]
        return Member(dynamics, gaussian, Vote(mean, gaussian.variance(), np.zeros((gaussian.size, 0)), view.say))

    def _lags(self, view: View) -> int:
        return max(1, min(view.lags, len(self.filled) // 10))

    def _focus(self) -> np.ndarray:
        """Where frames abound, those near the costliest losses count for more, so that quiet data drown no event."""
        frames = len(self.filled)
        stakes = smooth(self.losses.cells.mean(axis=1) * np.sqrt(self.frame_variance), np.ones(frames), 40)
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

    def _maximise(self, view: View, final: bool) -> tuple[Dynamics, np.ndarray, np.ndarray]:
        """With `Regression.reach`, and for each innovation the size of the error that the coefficients bring."""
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
            weights = np.where(spoilt, smooth(weights, evidence**2, _CALM_SPAN), weights)
            fit.reach[:, spoilt] = 0
        dynamics = Dynamics(white @ fit.taps @ basis.T, white @ fit.offset, np.ascontiguousarray(weights.T))
        return dynamics, fit.reach, np.sqrt(share * count / (trust / self.frame_variance).sum())


def learn(readings: np.ndarray, seed: int = 0) -> list[Member]:
    """The priors that the default learns, forwards in time. `readings` are standardised, with NaN where lost."""
    return Learner(readings, np.random.default_rng(seed)).members()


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


def _smoothing_spline(lines: Values, lost: Mask, rng: np.random.Generator) -> tuple[Values, Values]:
    """Each channel as a smooth signal plus white noise, at the likeliest stiffness: the mean, and a draw about it.

    With every second frame lost, the readings never show the highest frequencies, and EM keeps whatever it started
    with. From straight lines, that would be a signal with no noise at all.
    """
    values, weights = lines.T, ~lost.T + 1e-12
    width, frames = values.shape
    # An event may bend the signal as far as it likes, or it would pass for noise.
    squares = smooth(np.diff(values, 2) ** 2, np.tile(weights.mean(axis=1, keepdims=True) ** 2, frames - 2), 0.7)
    usual = fitted.USUAL_BEND * np.quantile(squares, 0.3, axis=1, keepdims=True) + 1e-18
    held = np.pad(1e-6 + 1 / (1 + squares / usual), ((0, 0), (2, 2)))
    early, now, late = held[:, :-2], held[:, 1:-1], held[:, 2:]
    bands = _STIFFNESS[:, None, None] * np.array([early + 4 * now + late, -2 * (now + late), late])[:, None]
    bands[0] += weights
    root = lapack.dpbtrf(bands.reshape(3, -1), lower=True)[0]
    pull = np.tile(weights * values, (len(_STIFFNESS), 1, 1))
    means = lapack.dpbtrs(root, pull.ravel(), lower=True)[0].reshape(pull.shape)
    freedom = np.maximum(weights.sum(axis=1) - 2, 1)
    noises = np.maximum((pull * (values - means)).sum(axis=2) / freedom, 1e-18)
    volume = 2 * np.log(root[0]).reshape(pull.shape).sum(axis=2) - (frames - 2) * np.log(_STIFFNESS)[:, None]
    best = (freedom * np.log(noises) + volume).argmin(axis=0), np.arange(width)
    root = root.reshape(3, *pull.shape)[:, *best].reshape(3, -1)
    signal = lapack.dtbtrs(root, rng.standard_normal(values.size), uplo="L", trans="T")[0].reshape(values.shape)
    return means[best].T, np.sqrt(noises[best]) * (signal + rng.standard_normal(values.shape)).T


def white_noise(readings: Values) -> PerChannel:
    """The variance of the white noise that would explain each channel's roughness."""
    rough = robust.median(np.diff(readings, _ORDER, axis=0).T ** 2) if len(readings) > _ORDER else readings[0] * np.nan
    return np.nan_to_num(rough) / _WHITE_SQUARE


def _unseen_noise(lines: Values, lost: Mask, decimated: PerChannel) -> PerChannel:
    """The variance of white noise that would explain a decimated channel's roughness, beyond what others share."""
    noise = np.zeros(len(decimated))
    for channel in np.flatnonzero(decimated & ((~lost).sum(axis=0) > 2 * _ORDER)):
        rough = np.diff(lines[~lost[:, channel]], _ORDER, axis=0)
        own, others = rough[:, channel], rough[:, ~decimated]
        # Each half is predicted from the other, in which an event counts no more than a calm frame.
        weights, halves = (np.square(rough).sum(axis=1) + 1e-18) ** -0.5, np.array_split(np.arange(len(own)), 2)
        slopes = [np.linalg.lstsq(others[half] * weights[half, None], (own * weights)[half])[0] for half in halves]
        left = own - np.concatenate([others[half] @ slope for half, slope in zip(halves, slopes[::-1], strict=True)])
        noise[channel] = min(np.median(own**2), np.median(left**2))
    return noise / _WHITE_SQUARE
