"""Split good readings into signal and white sensor noise.

If readings have precision Q and hold white noise of variance σ², the signal has mean y - σ² Q y and variance
σ² - σ⁴ Q. This holds whatever the signal's own dynamics, so the noise needs no place in the fit.
"""

import numpy as np

from banasdr.inference.dynamics.banded import convolved, innovations
from banasdr.models.autoregression import Dynamics
from banasdr.series.axes import Trajectories

MOST_NOISE = 0.9
"""The share of a reading's variance that may be noise, so that the signal is never known exactly."""
_BANDS = 33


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
    taps, _, weights = dynamics
    response = np.fft.rfft(taps * np.median(weights, axis=0)[:, None], 2 * (_BANDS - 1), axis=0)
    response *= np.sqrt(_noise_floor(dynamics))
    noisy, axes = np.linalg.eigh(response.mT.conj() @ response)
    length = 2 * ((len(weights) + len(taps)) // 2 + 1)  # the transform is circular, so the ends are kept apart
    root = axes * np.sqrt(1 - noisy.clip(0, MOST_NOISE))[:, None] @ axes.mT.conj()
    root = root[np.linspace(0, _BANDS - 1, length // 2 + 1).round().astype(int)]
    root /= np.sqrt((abs(root) ** 2).sum(axis=2).mean(axis=0))[:, None]
    white = np.fft.rfft(rng.standard_normal((length, taps.shape[2], count)), axis=0)
    return np.fft.irfft(root @ white, axis=0)[: len(weights)].transpose(2, 0, 1)


def _noise_floor(dynamics: Dynamics) -> np.ndarray:
    """The most white noise that a channel can hold is the floor of its spectrum, given the other channels."""
    spectrum = np.abs(np.fft.rfft(dynamics.taps, 2 * len(dynamics.taps), axis=0)) ** 2
    return 1 / (np.median(np.square(dynamics.weights.T, order="C"), axis=1, overwrite_input=True) @ spectrum).max(
        axis=0
    )
