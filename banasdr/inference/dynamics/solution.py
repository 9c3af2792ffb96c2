"""The default's posterior of a whole window, put together from those of its groups.

Good readings are split into signal and white sensor noise. If they have precision Q and hold noise of variance σ², the
signal has mean y - σ² Q y and variance σ² - σ⁴ Q. This holds whatever its dynamics, so noise needs no place in the fit.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from banasdr.inference.dynamics import fitted
from banasdr.inference.dynamics.banded import BandedGaussian, convolved, innovations
from banasdr.inference.dynamics.blend import Blend
from banasdr.inference.dynamics.groups import Group
from banasdr.inference.posterior import Draws, LeftOut, heavy_tails
from banasdr.models.autoregression import Dynamics, Whitened, run_forward
from banasdr.series.axes import Mask, PerChannel, Trajectories, Values

MOST_NOISE = 0.9
"""The share of a reading's variance that may be noise, so that the signal is never known exactly."""
_BANDS = 33
_MIXED = 4
"""Frames whose innovations are added up to make one shock, which brings it near a Gaussian."""


class Solution(NamedTuple):
    lost: Mask
    filled: Values
    mean: Values
    variance: Values
    noise: PerChannel
    fits: list[tuple[Group, Blend]]

    @classmethod
    def of(cls, readings: Values, fits: list[tuple[Group, Blend]]) -> "Solution":
        (filled, mean, variance), noise = np.empty((3, *readings.shape)), np.empty(readings.shape[1])
        for group, fit in fits:
            signal, spread, floor = denoise(fit.filled, fit.dynamics)
            spread += floor
            signal[fit.lost], spread[fit.lost] = fit.filled[fit.lost], fit.variance
            floor = np.minimum(floor, MOST_NOISE * np.min(spread, axis=0, where=fit.lost, initial=np.inf))
            for whole, part in ((filled, fit.filled), (mean, signal), (variance, spread), (noise, floor)):
                group.paste(part, whole)
        return cls(np.isnan(readings), filled, mean, variance, noise, fits)

    def draw(self, rng: np.random.Generator, count: int) -> Draws:
        share = self.lost.mean(axis=1)
        frames = rng.choice(np.flatnonzero(share <= np.quantile(share, 0.7)), (_MIXED, count, len(share)))
        signs = rng.choice([-1.0, 1.0], frames.shape)
        deviation, std = np.empty((count, *self.lost.shape)), np.sqrt(self.variance)
        for group, fit in self.fits:
            part = std[:, group.channels] * signal_errors(fit.dynamics, rng, count)
            part[:, fit.lost] = fit.deviations(frames, signs, rng)
            group.paste(part, deviation)
        deviation *= heavy_tails(fitted.DEGREES_OF_FREEDOM, rng, count)
        return Draws(self.mean + deviation * np.sqrt(1 - self.noise / self.variance), self.mean + deviation)

    def prior(self, rng: np.random.Generator, count: int) -> Trajectories:
        return prior_draws(((group, fit.dynamics) for group, fit in self.fits), self.filled, rng, count)

    def left_out(self) -> LeftOut:
        """Under the prior whose correlations the draws have."""
        mean, variance = np.empty((2, *self.lost.shape))
        for group, fit in self.fits:
            gaussian = BandedGaussian(fit.dynamics, fit.lost)
            for whole, part in zip((mean, variance), gaussian.left_out(gaussian.fill(fit.filled)[0]), strict=True):
                group.paste(part, whole)
        return LeftOut(mean, variance)

    def whitened(self) -> Whitened:
        """The groups' roots follow one another down one diagonal, which is then cut into equal blocks."""
        rows, cells, scale, moves, size = [], [], [], [], 0
        for group, fit in self.fits:
            time, channel = np.nonzero(fit.lost)
            own = group.own[channel]
            cells.append(time * self.lost.shape[1] + group.channels[channel])
            scale.append(own * fit.scale)
            moves.append((own[:, None] * fit.moves)[:, fit.moves[own].any(axis=0)])
            rows += [(size + part.start, block) for part, block in fit.gaussian.root()]
            size += len(time)
        width = max((np.diff(np.nonzero(block), axis=0).max() + 1 for _, block in rows), default=1)
        count = max(-(-size // width), 1)
        band = np.tile(np.eye(width, 2 * width), (count, 1))
        for first, block in rows:
            row, column = np.nonzero(block)
            band[first + row, first + column - (first + row) // width * width] = block[row, column]
        diagonal, coupling = np.split(band.reshape(count, width, -1), 2, axis=-1)
        flat = np.concatenate(cells), np.concatenate(scale), block_diag(*moves)
        cell, gain, lasting = (np.pad(each, [(0, len(band) - size), (0, 0)][: each.ndim]) for each in flat)
        return Whitened(self.filled, cell, gain, np.linalg.inv(diagonal), coupling, lasting)


def prior_draws(
    priors: Iterable[tuple[Group, Dynamics]], start: Values, rng: np.random.Generator, count: int
) -> Trajectories:
    """Signals that begin with the first frames of `start`, and then see no reading."""
    paths = np.empty((count, *start.shape))
    for group, dynamics in priors:
        group.paste(run_forward(dynamics, start[:, group.channels], rng, count), paths)
    return paths


def denoise(filled: np.ndarray, dynamics: Dynamics) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The signal's mean and variance in each cell, and each channel's noise variance."""
    taps, _, weights = dynamics
    after = ((0, dynamics.lags), (0, 0))
    gradient = convolved(np.pad(weights * innovations(filled, dynamics), after), taps[::-1].mT)
    precision = convolved(np.pad(weights**2, after), taps[::-1].mT ** 2)
    noise = _noise_floor(dynamics)
    local = np.minimum(noise, MOST_NOISE / precision)
    return filled - local * gradient, local * (1 - local * precision), noise


def signal_errors(dynamics: Dynamics, rng: np.random.Generator, count: int) -> Trajectories:
    """Normals of unit variance, correlated as σ² - σ⁴ Q is at the usual weights, over time and channels."""
    from scipy import fft  # slow to load, and only draws need it

    taps, _, weights = dynamics
    response = np.fft.rfft(taps * np.median(weights, axis=0)[:, None], 2 * (_BANDS - 1), axis=0)
    response *= np.sqrt(_noise_floor(dynamics))
    noisy, axes = np.linalg.eigh(response.mT.conj() @ response)
    # The transform is circular, so the ends are kept apart.
    length = 2 * fft.next_fast_len((len(weights) + len(taps)) // 2 + 1, real=True)
    root = axes * np.sqrt(1 - noisy.clip(0, MOST_NOISE))[:, None] @ axes.mT.conj()
    root = root[np.linspace(0, _BANDS - 1, length // 2 + 1).round().astype(int)]
    root /= np.sqrt((abs(root) ** 2).sum(axis=2).mean(axis=0))[:, None]
    white = fft.rfft(rng.standard_normal((length, taps.shape[2], count), np.float32), axis=0)
    return fft.irfft(root.astype(np.complex64) @ white, axis=0)[: len(weights)].transpose(2, 0, 1)


def _noise_floor(dynamics: Dynamics) -> np.ndarray:
    """The most white noise that a channel can hold is the floor of its spectrum, given the other channels."""
    spectrum = np.abs(np.fft.rfft(dynamics.taps, 2 * len(dynamics.taps), axis=0)) ** 2
    usual = np.median(np.square(dynamics.weights.T, order="C"), axis=1, overwrite_input=True)
    return 1 / (usual @ spectrum).max(axis=0)
