"""The default's blend on a short excerpt, under priors whose coefficients were learned before. A stream's fills."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banasdr.inference.dynamics import fitted, volatility
from banasdr.inference.dynamics.banded import BandedGaussian
from banasdr.inference.dynamics.blend import Blend, blend
from banasdr.inference.dynamics.learning import Learner, Member, Vote
from banasdr.inference.dynamics.losses import DARK
from banasdr.inference.dynamics.views import View
from banasdr.inference.dynamics.votes import straight
from banasdr.models.autoregression import Dynamics, innovations
from banasdr.series.axes import Values

_LEAST_SQUARE = 0.02
"""Of a lone channel's innovations, where the usual is one."""


class Prior(NamedTuple):
    view: View
    dynamics: Dynamics
    """With one row of weights: the usual ones."""

    @classmethod
    def of(cls, view: View, dynamics: Dynamics) -> "Prior":
        return cls(view, dynamics._replace(weights=np.median(dynamics.weights, axis=0)))


def revise(readings: Values, priors: Sequence[Prior], rng: np.random.Generator) -> Blend:
    """Only the innovations' size is learned here. The modes go twice, as they start from straight lines."""
    state, (links, modes, alone) = Learner(readings, rng), priors
    members = [_member(state, prior) for prior in (modes, modes, links, alone)][1:]
    # Coefficients from a calm grid say little about a disturbance, while a line is as good as ever.
    line, unrest = straight(state), np.square(modes.dynamics.weights / members[0].dynamics.weights).mean(axis=1)
    say = line.say * np.maximum(unrest, 1)[np.nonzero(state.losses.cells)[0]] ** fitted.LIVE_LINE_POWER
    return blend(state, members[0], [*(member.vote for member in members), line._replace(say=say)])


def _member(state: Learner, prior: Prior) -> Member:
    losses, width = state.losses, state.filled.shape[1]
    usual = prior.dynamics
    squares = innovations(state.filled, usual).T ** 2
    if not prior.view.is_joint:
        trust = np.where(losses.deep.T, 0.01, 1.0)
        variance = volatility.calmed(volatility.channel_variance(squares, trust, np.full(width, _LEAST_SQUARE)), losses)
        # A channel that is out cannot show that it stirs with the others.
        variance *= np.where(losses.in_outage.T, np.sqrt(state.frame_variance / state.frame_variance.min()), 1)
    else:
        energy = squares.mean(axis=0)
        evidence = losses.determined if state.objective else np.where(losses.deep.any(axis=1), 1e-3, 1.0)
        unrest = state.frame_variance = volatility.frame_variance(energy, width, losses, evidence)
        variance = unrest * np.average(energy / losses.determined / unrest + 1e-12, weights=losses.trust)
        variance = variance * volatility.component_variance(squares / variance, losses.trust)
    # A gap that is still open has absorbed every innovation, so it keeps the variance with which it began.
    last = len(squares.T) - 1 - int(np.argmin(losses.cells[::-1].mean(axis=1) > DARK))
    variance[:, last + 1 :] = np.maximum(
        variance[:, last + 1 :], variance[:, max(last - 1, 0) : last + 1].max(axis=1, keepdims=True)
    )
    dynamics = usual._replace(weights=usual.weights / np.sqrt(variance.T))
    gaussian = BandedGaussian(dynamics, losses.cells)
    filled, evidence_bound = gaussian.fill(state.filled)
    if prior.view.is_joint:
        state.filled, state.objective = filled, [*state.objective, evidence_bound]
    vote = Vote(filled[losses.cells], gaussian.variance(), np.zeros((gaussian.size, 0)), prior.view.say)
    return Member(dynamics, gaussian, vote)
