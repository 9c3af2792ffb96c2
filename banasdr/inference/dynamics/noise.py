"""Split good readings into signal and white sensor noise.

If readings have precision Q and hold white noise of variance σ², the signal has mean y - σ² Q y and variance
σ² - σ⁴ Q. This holds whatever the signal's own dynamics, so the noise needs no place in the fit.
"""

import numpy as np

from banasdr.models.autoregression import Dynamics, innovations


def denoise(filled: np.ndarray, dynamics: Dynamics) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The signal's mean and variance in each cell, and each channel's noise variance."""
    taps, _, weights = dynamics
    pull, power, frames = weights * innovations(filled, dynamics), weights**2, len(filled)
    gradient, precision = np.zeros((2, *filled.shape))
    for lag, tap in enumerate(taps):
        gradient[: frames - lag] += pull[lag:] @ tap
        precision[: frames - lag] += power[lag:] @ tap**2
    # The most white noise that a channel can hold is the floor of its spectrum, given the other channels.
    spectrum = np.abs(np.fft.rfft(taps, 2 * len(taps), axis=0)) ** 2
    noise = 1 / (np.median(power, axis=0) @ spectrum).max(axis=0)
    local = np.minimum(noise, 1 / precision)
    return filled - local * gradient, local * (1 - local * precision).clip(0), noise
