"""How far off the fit really is in gaps, measured on gaps of the same shape that are cut into the readings.

The kernel factor's weight is a choice and the guide is mean-field, so the fit's own variance is far too small there.
"""

from typing import NamedTuple

import numpy as np

from banasdr.inference.paper.bridges import Bridges
from banasdr.inference.paper.fit import Fit
from banasdr.inference.posterior import Draws
from banasdr.prepare.gaps import find_runs

_HELD_SHARE = 0.12


def held_out(lost: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Readings to hide: pieces of the pattern of `lost`, moved in time, until some 12% of its channels' cells are."""
    frames, held = len(lost), np.zeros_like(lost)
    damaged, gaps = np.flatnonzero(lost.any(1)), find_runs(lost).length
    piece = max(min(2 * gaps.max(initial=0), frames // 4), 1)
    # Short pieces at steps of the golden ratio sample the whole window evenly, quiet and lively parts alike.
    for place in (rng.random() + 0.618034 * np.arange(100 if len(damaged) else 0)) % 1:
        source = np.clip(rng.choice(damaged) - piece // 2, 0, frames - piece)
        target = int(place * (frames - piece + 1))
        held[target : target + piece] |= lost[source : source + piece] & ~lost[target : target + piece]
        if held.sum() >= _HELD_SHARE * frames * lost.any(0).sum():
            break
    return held & (2 * held.sum(0) <= (~lost).sum(0))


class Spread(NamedTuple):
    """Error beyond the fit's own: in each gap, white noise plus a Brownian bridge, correlated over channels."""

    white: np.ndarray
    """The variance of each cell's white part."""
    step: np.ndarray
    """The variance of the bridge's steps, for each channel."""
    mixing: np.ndarray
    """A square root of the channels' correlation."""
    bridges: Bridges

    @classmethod
    def none(cls, lost: np.ndarray) -> "Spread":
        channels = lost.shape[1]
        return cls(np.zeros(lost.shape), np.zeros(channels), np.eye(channels), Bridges.over(~lost))

    @classmethod
    def measure(cls, trial: Fit, readings: np.ndarray, lost: np.ndarray, held: np.ndarray) -> "Spread":
        """From a `trial` fit that did not see the `held` readings."""
        # A channel with no held-out cell borrows those of all the others.
        tested = held.any(0)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.where(tested, (held * values).sum(0) / np.maximum(held.sum(0), 1), values[held].mean())

        errors = np.where(held, trial.mean - readings, 0)
        excess = np.maximum(mean(errors**2 - trial.variance - trial.noise_variance), 0)
        depth = Bridges.over(~(lost | held)).variance
        centred = depth - mean(depth)
        slope = mean(centred * errors**2) / (mean(centred**2) + 1e-9)
        # Few gaps pin the slope poorly, so each of the two parts keeps some of the excess.
        step = np.clip(slope * mean(depth), 0.2 * excess, 0.9 * excess) / np.maximum(mean(depth), 0.5)
        unit = errors / np.maximum(np.linalg.norm(errors, axis=0), 1e-12)
        correlation = np.where(np.eye(len(tested)), 1, 0.9 * unit.T @ unit)
        return cls(lost * (excess - step * mean(depth)), step, np.linalg.cholesky(correlation), Bridges.over(~lost))

    @property
    def variance(self) -> np.ndarray:
        return self.white + self.step * self.bridges.variance


def draw(fit: Fit, spread: Spread, rng: np.random.Generator, count: int) -> Draws:
    """Bind the first two arguments to get a `Posterior.draw`."""
    white, steps = rng.standard_normal((2, count, *fit.mean.shape)) @ spread.mixing.T
    walk = np.sqrt(spread.step) * steps.cumsum(1)
    signal = fit.draw(rng, count) + np.sqrt(spread.white) * white + walk - spread.bridges.interpolate(walk)
    return Draws(signal, rng.normal(signal, np.sqrt(fit.noise_variance)))
