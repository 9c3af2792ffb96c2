"""Further opinions on the lost cells, which err otherwise than the priors that look forwards in time."""

import numpy as np

from banasdr.inference.dynamics import fitted, volatility
from banasdr.inference.dynamics.learning import Learner, Vote
from banasdr.inference.dynamics.views import ALONE, BACKWARDS, SLOW
from banasdr.series.gaps import Bridges, sides

_REST = 30
"""Frames of one exact value, beyond as many as a gap lasts, that show a channel to be dead."""


def backwards(learner: Learner) -> list[Vote]:
    """With time reversed, a prior that rings after an event's edge rings before it."""
    mirror = learner.reversed()
    views = (SLOW, BACKWARDS) if mirror.losses.deep.any() else (BACKWARDS,)
    votes = [mirror.together(view).vote for view in views]
    votes.append(mirror.alone(ALONE).vote._replace(say=fitted.ALONE_BACKWARDS_SAY))
    order = np.cumsum(mirror.losses.cells).reshape(mirror.filled.shape)[::-1][learner.losses.cells] - 1
    return [Vote(mean[order], variance[order], moves[order], say) for mean, variance, moves, say in votes]


def straight(learner: Learner) -> Vote:
    """A straight line, which is right on the flat beside a step. It is as sure as its channel's nearest steps allow."""
    losses, bridges = learner.losses, Bridges.over(~learner.losses.cells)
    lines = bridges.interpolate(learner.filled)
    hop = np.pad(bridges.after[1:] - bridges.before[:-1], ((1, 0), (0, 0)))  # between the readings around each step
    squares = np.diff(lines, axis=0, prepend=lines[:1]) ** 2 * hop
    squares += np.median(squares, axis=0) / 10 + learner.quantisation
    weights = (hop > 0) / np.maximum(hop, 1) + 1e-6
    steps = volatility.smooth(squares.T**fitted.LINE_POWER, weights.T, fitted.LINE_SPAN).T ** (1 / fitted.LINE_POWER)
    steps = np.maximum(np.sqrt(steps * np.r_[steps[1:], steps[-1:]]), fitted.LINE_SLOPE * squares)
    variance = fitted.LINE_VARIANCE * steps * bridges.variance
    # In an outage it is blind to what the other channels go through. But a channel that is dead around it stays dead.
    last, coming = sides(abs(np.diff(lines, axis=0, prepend=np.inf)) > 1e-12)
    resting = (coming - last > 2 * losses.length + _REST) & (bridges.after > bridges.before)
    variance = np.where(resting, learner.quantisation, variance)
    say = np.where(losses.in_outage & ~resting, 0, fitted.LINE_SAY)[losses.cells]
    return Vote(lines[losses.cells], variance[losses.cells], np.zeros((len(say), 0)), say)
