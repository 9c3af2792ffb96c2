"""The opinions on the lost cells that are blended: as many as the damage needs, and each erring in its own way.

A stretch, which is a long window with little lost, is learned once. That fills a short gap as well as a blend does.
A long gap gets one more vote, from an excerpt about it. A gap where the grid is not as usual gets all the votes there.
"""

from collections.abc import Iterator

import numpy as np

from banasdr.inference.dynamics import fitted, volatility
from banasdr.inference.dynamics.groups import SLIGHT, STRETCH, Group, Survey
from banasdr.inference.dynamics.learning import Learner, Member, Vote
from banasdr.inference.dynamics.losses import LONG_GAP, Losses
from banasdr.inference.dynamics.views import ALONE, BACKWARDS, LINKS, MODES, NEARBY, SHARED, SLOW, View
from banasdr.inference.ties import Law, Tie
from banasdr.series import robust
from banasdr.series.axes import Mask, PerFrame, Values
from banasdr.series.gaps import Bridges, sides, spans

_REST = 30
"""Frames of one exact value, beyond as many as a gap lasts, that show a channel to be dead."""
EXCERPT = 1500
"""The frames that dynamics are best learned from, where they may change."""
_CALM, _RESTLESS = (2400, 17), (EXCERPT, 20)
"""The frames and channels of an excerpt."""
_NEARBY_SAY = 0.3
"""The weight of a calm excerpt's vote, whose variance leaves out the uncertainty of its coefficients."""
_CONTEXT, _ROOM = 100, 2.5
"""An excerpt has this many frames on each side of its gaps, and is this many times as long as the longest."""
_BLOCK = 30
_RESTLESS_FOR_LONG, _RESTLESS_FOR_SHORT, _CHANGED = 6.0, 25.0, 100.0
"""Multiples of the usual squared step: of a fifth of the channels, about each kind of gap; and of the lost one."""


def all_votes(learner: Learner) -> tuple[Member, list[Vote]]:
    """The member whose correlations the draws have, and as many votes as the damage needs."""
    modes, links, alone = learner.members()
    votes = [modes.vote, links.vote, alone.vote]
    if not learner.is_light:
        views = (SLOW, BACKWARDS, ALONE) if learner.losses.deep.any() else (BACKWARDS, ALONE)
        votes += [*_backwards(learner, *views), straight(learner)]
    return links, votes


def _backwards(learner: Learner, *views: View) -> list[Vote]:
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
    say = np.where(losses.in_outage & ~resting, 0, fitted.LINE_SAY * losses.anchored[:, None])[losses.cells]
    return Vote(lines[losses.cells], variance[losses.cells], np.zeros((len(say), 0)), say)


def is_stretch(learner: Learner) -> bool:
    """With more lost in short gaps, of one channel or for a while, learning takes rounds of EM."""
    return len(learner.filled) > STRETCH and learner.losses.heaviest_share(learner.short) < SLIGHT


def shared_votes(learner: Learner, group: Group, survey: Survey) -> tuple[Member, list[Vote]]:
    """As `all_votes`, for one group of the window's channels. An excerpt picks its own helpers from all of them."""
    lost, window, votes = learner.losses.cells, survey.readings, []
    long = lost & (learner.losses.length >= LONG_GAP)
    long &= (long & group.own).any(axis=1, keepdims=True)  # a helper's straight line would spoil the fill beside it
    unusual = _unusual(window.take(group.channels, axis=1), lost & group.own, long.any(axis=1))
    hard, cells, column = unusual | long, np.flatnonzero(lost), np.zeros(window.shape[1], int)
    column[group.channels] = range(len(group.channels))
    for start, stop, longest in _gathered(hard.any(axis=1)):
        calm = longest < EXCERPT / 4 and not unusual[start:stop].any()
        length, width = _CALM if calm else _RESTLESS
        length = max(length, int(_ROOM * longest))
        first = max(min((start + stop - length) // 2, len(lost) - length), 0)
        own, rows = group.channels[hard[start:stop].any(axis=0)], slice(first, first + length)
        near = survey.helped(own, rows, max(width - len(own), 0))
        part = Learner(window[rows].take(near.channels, axis=1), learner.rng, calm)
        time, channel = np.nonzero(part.losses.cells)
        used = near.own[channel] & (time + first >= start) & (time + first < stop)
        at = cells.searchsorted((time[used] + first) * lost.shape[1] + column[near.channels[channel[used]]])
        for vote in _calm_votes(part) if calm else all_votes(part)[1]:
            mean, variance, say = np.zeros((3, len(cells)))
            moves = np.zeros((len(cells), vote.moves.shape[1]))
            for whole, values in zip((mean, variance, moves, say), (*vote[:3], vote.say + 0 * time), strict=True):
                whole[at] = values[used]
            votes.append(Vote(mean, variance, moves, say))
        learner.filled.flat[cells[at]] = part.filled[time[used], channel[used]]
        learner.objective += part.objective
    guide = learner.together(LINKS if unusual.any() else SHARED)
    return guide, [guide.vote, *votes]


def telling(ties: list[Tie], losses: Losses) -> list[Tie]:
    """A stretch teaches the links what a derivative is. Its tie adds to that only where one side is long out alone."""

    def is_one_sided(columns: np.ndarray) -> bool:
        return bool((losses.deep[:, columns].any(axis=1) & ~losses.cells[:, columns].all(axis=1)).any())

    return [each for each in ties if isinstance(each, Law) or is_one_sided(each.columns)]


def _calm_votes(learner: Learner) -> list[Vote]:
    if learner.losses.spoilt.mean() > 0.5:  # too few frames are whole to learn from them alone
        learner.warm_up(MODES)
    [vote] = _backwards(learner, NEARBY)
    learner.filled[learner.losses.cells] = vote.mean
    return [vote._replace(say=_NEARBY_SAY)]


def _unusual(readings: Values, lost: Mask, long: PerFrame) -> Mask:
    """The lost cells about which the channels move far more than they mostly do, or their own far less."""
    steps, starts = np.diff(readings, axis=0), np.arange(0, len(readings) - 1, _BLOCK)
    seen = steps == steps
    steps[~seen] = 0

    def nearby(values: np.ndarray) -> np.ndarray:
        blocks = np.pad(np.add.reduceat(values, starts, dtype=float), ((1, 1), (0, 0)))
        return blocks[:-2] + blocks[1:-1] + blocks[2:]

    count = nearby(seen)
    count[count < _BLOCK / 3] = np.nan
    power = nearby(steps**2) / count - (nearby(steps) / count) ** 2
    change = power / (robust.median(power.T) + 1e-18)
    block = np.minimum(np.arange(len(lost)) // _BLOCK, len(starts) - 1)
    restless = robust.quantiles(change, 0.8)[0, block] > np.where(long, _RESTLESS_FOR_LONG, _RESTLESS_FOR_SHORT)
    changed = (change < 1 / _CHANGED) | (change > _CHANGED)
    return lost & (restless[:, None] | changed[block])


def _gathered(frames: PerFrame) -> Iterator[tuple[int, int, int]]:
    """The start and stop of as many runs of these frames as one excerpt holds, and the length of the longest."""
    runs = spans(frames)
    while len(runs):
        taken, runs = np.split(runs, [1 + (runs[1:, 1] <= runs[0, 0] + EXCERPT - 2 * _CONTEXT).sum()])
        yield taken[0, 0], taken[-1, 1], np.diff(taken).max()
