"""One posterior for a group of channels, from the priors that were learned for it."""

from typing import NamedTuple

import numpy as np

from banasdr.inference.dynamics import fitted, volatility
from banasdr.inference.dynamics.banded import BandedGaussian, innovations
from banasdr.inference.dynamics.learning import Learner, Member, Vote, white_noise
from banasdr.inference.dynamics.losses import Losses
from banasdr.models.autoregression import Dynamics
from banasdr.series.axes import Mask, PerCell, Values

_BESIDE = 100
"""Frames on each side of a blackout that show its noise."""


class Blend(NamedTuple):
    """The lost cells are `filled`, plus `scale` times a draw of `gaussian`, plus `moves` times standard normals."""

    filled: Values
    lost: Mask
    variance: PerCell
    scale: PerCell
    gaussian: BandedGaussian
    moves: np.ndarray
    """(cell, direction): errors that last, because the coefficients or the kind of prior may be wrong."""
    dynamics: Dynamics
    """The prior whose correlations the draws have."""
    agreed: bool
    """Whether the votes lie within their own error bars of each other."""

    def deviations(self, frames: np.ndarray, signs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Joint draws about `filled`, (draw, lost cell).

        The shocks are sums of the fit's own innovations at `frames`, times `signs`; both are (term, draw, time). Groups
        that are given the same frames move together as they do in the recording.
        """
        drawn, width = self.filled.copy(), self.lost.shape[1]
        drawn[self.lost] += self.gaussian.colour(rng.standard_normal(self.gaussian.size))
        pool, picks = np.unique(frames, return_inverse=True)
        # The added noise stands in for directions that the recording never moved in.
        own = innovations(drawn, self.dynamics)[pool] + 0.1 * rng.standard_normal((len(pool), width))
        values, vectors = np.linalg.eigh(own.T @ own / len(pool))
        own = own @ (vectors / np.sqrt(np.maximum(values, 1e-3)) @ vectors.T)
        picks, signs = picks[..., self.gaussian.frames], signs[..., self.gaussian.frames]
        shocks = sum(own[pick] * sign[..., None] for pick, sign in zip(picks, signs, strict=True)) / len(picks) ** 0.5
        tied = rng.standard_normal((*picks.shape[1:], self.gaussian.innovations - width))
        banded = self.scale[:, None] * self.gaussian.absorb(np.concatenate([shocks, tied], axis=-1))
        return (banded + self.moves @ rng.standard_normal((self.moves.shape[1], frames.shape[1]))).T


def blend(learner: Learner, guide: Member, votes: list[Vote]) -> Blend:
    """A mixture in which each cell goes to the votes that are surest of it. Its variance is the mixture's."""
    means, variances = np.array([vote.mean for vote in votes]), np.array([vote.variance for vote in votes])
    doubts = variances + fitted.VOTE_PARAMETERS * np.array([np.square(vote.moves).sum(axis=1) for vote in votes])
    weights = np.array(
        [vote.say * doubt.clip(1e-60) ** -fitted.VOTE_POWER for vote, doubt in zip(votes, doubts, strict=True)]
    )
    weights /= weights.sum(axis=0)
    mean, own = (weights * means).sum(axis=0), (weights * variances).sum(axis=0)
    lost, filled, apart = learner.losses.cells, learner.filled.copy(), np.sqrt(weights) * (means - mean)
    filled[lost] = mean
    variance = np.zeros(lost.shape)
    variance[lost] = own * learner.losses.anchored[np.nonzero(lost)[0]] ** -fitted.ADRIFT
    for start, stop in learner.losses.blackouts:  # nothing tells of the noise in one
        near = slice(max(start - _BESIDE, 0), stop + _BESIDE)
        variance[start:stop] = np.maximum(variance[start:stop], white_noise(np.where(lost[near], np.nan, filled[near])))
    variance = volatility.with_hidden_onsets(variance, filled, learner.frame_variance, learner.losses)
    variance = fitted.OVERALL * np.maximum(variance, learner.unknowable)[lost]
    moves = [np.sqrt(fitted.PARAMETERS * w)[:, None] * vote.moves for w, vote in zip(weights, votes, strict=True)]
    lasting = np.hstack([*moves, np.sqrt(fitted.DISAGREEMENT) * apart.T, _unseen_swings(filled, learner.losses)])
    agreed = bool((np.square(apart).sum(axis=0) > own).sum() <= len(own) / 4)
    total = variance + np.square(lasting).sum(axis=1)
    scale = np.sqrt(variance / guide.variance)
    return Blend(filled, lost, total, scale, guide.gaussian, lasting, guide.dynamics, agreed)


def _unseen_swings(filled: Values, losses: Losses) -> np.ndarray:
    """Two moves for each channel that swings harder in an outage than it was ever seen to: of gain, and of phase.

    A linear tie may be pinned down by small swings, and still not hold for large ones.
    """
    channel, columns = np.nonzero(losses.cells)[1], np.flatnonzero(losses.in_outage.any(axis=0))
    if not len(columns):
        return np.zeros((len(channel), 0))

    def smooth(values: np.ndarray) -> np.ndarray:
        return volatility.smooth(values, np.ones(len(filled)), fitted.SWING_SPAN)

    swing = filled.T[columns] - smooth(filled.T[columns])
    slope = np.gradient(swing, axis=1)
    power = smooth(swing**2) + 1e-18
    seen = np.max(power, axis=1, where=~losses.cells.T[columns], initial=0, keepdims=True)
    size = fitted.UNSEEN_SWING * np.sqrt((1 - seen / power).clip(0)) * losses.in_outage.T[columns]
    moves = np.zeros((2, *filled.shape))
    moves[..., columns] = (size * [swing, slope * np.sqrt(power / (smooth(slope**2) + 1e-18))]).mT
    own = channel[:, None] == columns[size.any(axis=1)]
    return np.hstack([each[losses.cells][:, None] * own for each in moves])
