"""One posterior for a group of channels, from the priors that were learned for it."""

from typing import NamedTuple

import numpy as np

from banasdr.inference.dynamics import fitted, volatility
from banasdr.inference.dynamics.banded import BandedGaussian
from banasdr.inference.dynamics.learning import Learner, Member
from banasdr.inference.dynamics.losses import Losses
from banasdr.models.autoregression import innovations
from banasdr.series.gaps import sides


class Blend(NamedTuple):
    filled: np.ndarray
    """(time, channel)"""
    lost: np.ndarray
    variance: np.ndarray
    """Of each lost cell."""
    guide: Member
    """The member whose correlations the draws have."""
    agreed: bool
    """Whether the members' fills lie within their own error bars of each other."""

    def deviations(self, frames: np.ndarray, signs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Joint draws about `filled`, (draw, lost cell).

        The shocks are the fit's own innovations at `frames`, times `signs`; both are (draw, time). Groups that are
        given the same frames move together as they do in the recording.
        """
        dynamics, variance = self.guide.dynamics, self.guide.variance
        # Each group draws its coefficients alone, which would pull the groups apart in a blackout.
        partial = ~np.all(self.lost, axis=1)[np.nonzero(self.lost)[0], None]
        parameter_moves = np.sqrt(fitted.PARAMETERS) * self.guide.parameter_moves * partial
        gaussian = BandedGaussian(dynamics, self.lost)
        drawn = self.filled.copy()
        drawn[self.lost] += gaussian.colour(rng.standard_normal(gaussian.size))
        pool, picks = np.unique(frames, return_inverse=True)
        # The added noise stands in for directions that the recording never moved in.
        shocks = innovations(drawn, dynamics)[pool] + 0.1 * rng.standard_normal((len(pool), drawn.shape[1]))
        values, vectors = np.linalg.eigh(shocks.T @ shocks / len(pool))
        shocks = shocks @ (vectors / np.sqrt(np.maximum(values, 1e-3)) @ vectors.T)
        moves = gaussian.absorb(shocks[picks] * signs[..., None])
        count = parameter_moves.shape[1]
        moves += parameter_moves @ rng.standard_normal((count, len(frames))) / np.sqrt(count)
        return moves.T * np.sqrt(self.variance / (variance + (parameter_moves**2).mean(axis=1)))


def blend(learner: Learner, members: list[Member]) -> Blend:
    """Each cell goes to the members that are surest of it. Where they disagree, its variance grows."""
    means, variances = np.array([member.mean for member in members]), np.array([member.variance for member in members])
    parameters = np.array([(member.parameter_moves**2).mean(axis=1) for member in members])
    weights = (variances + fitted.VOTE_PARAMETERS * parameters) ** -2
    weights /= weights.sum(axis=0)
    mean = (weights * means).sum(axis=0)
    own = (weights * (variances + fitted.PARAMETERS * _reliance(learner.losses) * parameters)).sum(axis=0)
    disagreement = (weights * (means - mean) ** 2).sum(axis=0)
    lost, filled = learner.losses.cells, learner.filled.copy()
    filled[lost] = mean
    # With few channels, a frame's variance is itself a rough guess.
    caution = fitted.OVERALL + fitted.PER_CHANNEL / lost.shape[1]
    variance = np.zeros(lost.shape)
    variance[lost] = (own + fitted.DISAGREEMENT * disagreement) * caution
    variance = volatility.widened(variance, filled, learner.frame_variance, learner.losses)
    variance = np.maximum(variance, learner.quantisation / 4)[lost]
    return Blend(filled, lost, variance, members[0], bool((disagreement > own).sum() <= len(own) / 4))


def _reliance(losses: Losses) -> np.ndarray:
    """For each lost cell, how much of the coefficients' error counts: little in a short outage."""
    last, coming = sides(~losses.cells)
    share = (coming - last - 1) / len(losses.cells)
    reliance = np.where(losses.deep, np.minimum(fitted.RELIANCE * share**2, 1), 1)
    for start, stop in losses.blackouts:
        reliance[start:stop] = 1
    return reliance[losses.cells]
