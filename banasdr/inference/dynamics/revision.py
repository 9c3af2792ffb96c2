"""The default's blend on a stream's short excerpt, under priors learned before it and from it."""

import numpy as np

from banasdr.inference.dynamics import fitted, volatility
from banasdr.inference.dynamics.banded import BandedGaussian
from banasdr.inference.dynamics.blend import Blend, blend
from banasdr.inference.dynamics.groups import SLIGHT
from banasdr.inference.dynamics.learning import Learner, Member, Vote
from banasdr.inference.dynamics.losses import DARK
from banasdr.inference.dynamics.views import ALONE, LINKS, MODES
from banasdr.inference.dynamics.votes import straight
from banasdr.models.autoregression import Dynamics, innovations
from banasdr.series.axes import Values

_RESTLESS = 25.0
"""Of the innovations' variance over the learned one. Below it, a few short gaps need no fresh priors."""


def revise(readings: Values, links: Dynamics, modes: Dynamics, rng: np.random.Generator) -> Blend:
    """The earlier priors know the calm grid, and learn only their innovations' size here. Fresh ones know its event."""
    state = Learner(readings, rng)
    guide, other = _member(state, modes, MODES.say), _member(state, links, LINKS.say)
    # Coefficients from a calm grid say little about a disturbance, while a line is as good as ever.
    line, unrest = straight(state), np.square(modes.weights / guide.dynamics.weights).mean(axis=1)
    say = line.say * np.maximum(unrest, 1)[np.nonzero(state.losses.cells)[0]] ** fitted.LIVE_LINE_POWER
    votes = [guide.vote, other.vote, line._replace(say=say)]
    if state.losses.deep.any() or state.losses.cells.mean() > SLIGHT or unrest.max() > _RESTLESS:
        votes += [state.together(MODES.rough()).vote, state.together(LINKS.rough()).vote, state.alone(ALONE).vote]
    return blend(state, guide, votes)


def _member(state: Learner, usual: Dynamics, say: float) -> Member:
    """`usual` has one row of weights."""
    losses, width = state.losses, state.filled.shape[1]
    squares = innovations(state.filled, usual).T ** 2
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
    state.filled, evidence_bound = gaussian.fill(state.filled)
    state.objective.append(evidence_bound)
    vote = Vote(state.filled[losses.cells], gaussian.variance(), np.zeros((gaussian.size, 0)), say)
    return Member(dynamics, gaussian, vote)
