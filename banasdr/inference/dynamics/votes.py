"""Further opinions on the lost cells, which err otherwise than the priors that look forwards in time."""

import numpy as np

from banasdr.inference.dynamics import fitted, volatility
from banasdr.inference.dynamics.learning import Learner, Member, Vote
from banasdr.inference.dynamics.views import ALONE, BACKWARDS, SLOW, View
from banasdr.series.gaps import Bridges, sides

_REST = 30
"""Frames of one exact value, beyond as many as a gap lasts, that show a channel to be dead."""


def all_votes(learner: Learner) -> tuple[Member, list[Vote]]:
    """The member whose correlations the draws have, and as many votes as the damage needs."""
    modes, links, alone = learner.members()
    votes = [modes.vote, links.vote, alone.vote]
    if not learner.is_light:
        views = (SLOW, BACKWARDS, ALONE) if learner.losses.deep.any() else (BACKWARDS, ALONE)
        votes += [*backwards(learner, *views), straight(learner)]
    return links, votes


def backwards(learner: Learner, *views: View) -> list[Vote]:
    """With time reversed, a prior that rings after an event's edge rings before it."""
    mirror = learner.reversed()
    votes = [
        mirror.alone(view).vote._replace(say=fitted.ALONE_BACKWARDS_SAY)
        if view is ALONE
        else mirror.together(view).vote
        for view in views
    ]
    order = np.argsort(-np.nonzero(mirror.losses.cells)[0], kind="stable")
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
