"""Where EM starts when many short gaps are lost: each channel as a smooth signal plus white noise.

With every second frame lost, the readings never show the highest frequencies, and EM keeps whatever it started with.
From straight lines, that would be a signal with no noise at all.
"""

from math import comb

import numpy as np
from scipy.linalg import lapack

from banasdr.inference.dynamics import fitted
from banasdr.inference.dynamics.volatility import smooth
from banasdr.series.axes import Mask, PerChannel, Values

_STIFFNESS = 10.0 ** np.arange(-3, 5)
"""The noise's variance, over that of the signal's second differences."""
_ORDER, _MEDIAN_SQUARE = 6, 0.455
"""Differences of this order leave little of a swing. The second is that of a standard normal."""


def smoothing_spline(lines: Values, lost: Mask, rng: np.random.Generator) -> tuple[Values, Values]:
    """The posterior mean of every cell and a draw about it, at the likeliest stiffness."""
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


def unseen_noise(lines: Values, lost: Mask, decimated: PerChannel) -> PerChannel:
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
    return noise / (_MEDIAN_SQUARE * comb(2 * _ORDER, _ORDER))
