"""What every way of fitting gives, and how far off that really is in gaps, measured on gaps cut into the readings.

The kernel factor's weight is a choice and the guide is mean-field, so the fit's own variance is far too small there.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from banasdr.inference.posterior import Draws, FitTrace
from banasdr.series.axes import Mask, PerChannel, Values
from banasdr.series.gaps import Bridges

Drawn = dict[str, np.ndarray]
"""Draws of some sites, along the first axis."""
_UNREST_FRAMES = 10.0
_LEAST_UNREST = 0.1
_LEAST_SUPPORT = 0.02


class Fit(NamedTuple):
    """A posterior of the signal, before calibration. Arrays are NumPy's."""

    mean: Values
    variance: Values
    noise_variance: PerChannel
    trace: FitTrace
    draw: Callable[[np.random.Generator, int, bool], Drawn]
    """Given a count: the signal or, if the last argument is true, every site. Markov chains then come whole."""
    chains: int = 1
    stats: Mapping[str, np.ndarray] = {}


class Spread(NamedTuple):
    """Error beyond the fit's own: in each gap, white noise plus a Brownian bridge, correlated over channels."""

    white: np.ndarray
    """The variance of each cell's white part."""
    step: np.ndarray
    """The variance of the bridge's steps, for each channel."""
    mixing: np.ndarray
    """A square root of the channels' correlation."""
    bridges: Bridges
    gain: np.ndarray
    """Multiplies each cell's whole variance: its `_exposure` in a gap, and one elsewhere."""

    @classmethod
    def none(cls, lost: np.ndarray) -> "Spread":
        channels = lost.shape[1]
        return cls(np.zeros(lost.shape), np.zeros(channels), np.eye(channels), Bridges.over(~lost), np.ones(lost.shape))

    @classmethod
    def measure(cls, fit: Fit, trial: Fit, readings: np.ndarray, lost: np.ndarray, held: np.ndarray) -> "Spread":
        """That of `fit`, from a `trial` fit that did not see the `held` readings."""
        # A channel with no held-out cell borrows those of all the others.
        tested = held.any(0)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.where(tested, (held * values).sum(0) / np.maximum(held.sum(0), 1), values[held].mean())

        errors = np.where(held, trial.mean - readings, 0) / np.sqrt(_exposure(trial, readings, ~(lost | held)))
        excess = np.maximum(mean(errors**2 - trial.variance - trial.noise_variance), 0)
        depth = Bridges.over(~(lost | held)).variance
        centred = depth - mean(depth)
        slope = mean(centred * errors**2) / (mean(centred**2) + 1e-9)
        # Few gaps pin the slope poorly, so each of the two parts keeps some of the excess.
        step = np.clip(slope * mean(depth), 0.2 * excess, 0.9 * excess) / np.maximum(mean(depth), 0.5)
        unit = errors / np.maximum(np.linalg.norm(errors, axis=0), 1e-12)
        correlation = np.where(np.eye(tested.size), 1, 0.9 * unit.T @ unit)
        white, gain = lost * (excess - step * mean(depth)), np.where(lost, _exposure(fit, readings, ~lost), 1)
        return cls(white, step, np.linalg.cholesky(correlation), Bridges.over(~lost), gain)

    def variance(self, fit: Fit) -> np.ndarray:
        """Of a reading."""
        return self.gain * (fit.variance + fit.noise_variance + self.white + self.step * self.bridges.variance)

    def finish(self, fit: Fit, rng: np.random.Generator, signal: np.ndarray) -> Draws:
        """The fit's draws of the signal, with this spread."""
        if fit.stats:  # fresh noise would make a poor chain look well mixed, so chains are only stretched
            extra = self.white + self.step * self.bridges.variance
            signal = fit.mean + (signal - fit.mean) * np.sqrt(1 + extra / np.maximum(fit.variance, 1e-300))
        else:
            white, steps = rng.standard_normal((2, *signal.shape)) @ self.mixing.T
            walk = np.sqrt(self.step) * steps.cumsum(1)
            signal = signal + np.sqrt(self.white) * white + walk - self.bridges.interpolate(walk)
        readings = rng.normal(signal, np.sqrt(fit.noise_variance))
        return Draws(*(fit.mean + np.sqrt(self.gain) * (part - fit.mean) for part in (signal, readings)))


def _exposure(fit: Fit, readings: Values, known: Mask) -> Values:
    """A cell's squared error, relative to a typical cell's: more in unrest, and where few readings bind it."""
    # Errors are larger in an event than in the quiet around it, and gaps are held out from both.
    squares = np.where(known, readings - fit.mean, 0) ** 2
    squares *= known.sum(0) / (squares.sum(0) + 1e-30)
    time = np.arange(len(known))
    # Weights with heavy tails reach from the middle of any gap to both of its ends.
    weights = (1 + ((time[:, None] - time) / _UNREST_FRAMES) ** 2) ** -2
    total, count = weights @ squares, weights @ known
    own, shared = total / (count + 1e-30), total.sum(1, keepdims=True) / (count.sum(1, keepdims=True) + 1e-30)
    unrest = _LEAST_UNREST + (1 - _LEAST_UNREST) * (own + shared) / 2
    # The readings that bind a frame are those in its Hankel columns: few, deep in a gap and at a window's ends.
    box = np.ones(int(fit.trace.chosen["window"]))
    support = np.convolve(np.convolve(known.mean(1), box, "valid"), box) / len(box) ** 2 + _LEAST_SUPPORT
    return unrest * (np.median(support) / support)[:, None]
