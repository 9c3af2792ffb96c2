"""The bad-data term's start, and the probability of being bad that its posterior gives."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d, percentile_filter
from scipy.special import expit, logit
from scipy.stats import t

from banasdr.flags import DOUBTFUL
from banasdr.series import robust
from banasdr.series.axes import Mask, Values
from banasdr.series.gaps import interpolate, sides

_LONGEST_RUN = 64
"""Bad readings in a row that the start can see across."""
_TAILS, _ROUNDS = 3.0, 4
_GOOD_TAILS, _RAREST = 10.0, 1e-3
_SPAN, _SETTLING = 10, 4


def first_doubts(readings: Values) -> Values:
    """The probability that each reading is bad, if the good ones are a random walk with heavy tails.

    E and β have a well at zero that no gradient leaves, so they need a start. This one takes every event for an error.
    """
    doubt = np.zeros(readings.shape)
    for column, values in enumerate(readings.T):
        frames = np.flatnonzero(~np.isnan(values))
        doubt[frames, column] = _off_the_walk(frames, values[frames])
    return doubt


def bad_probability(readings: Values, signal: Values, variance: Values, doubt: Values, threshold: float) -> Values:
    """A mixture over the readings less the signal. Good ones have at least this variance, and bad ones are wide.

    The prior is the `doubt` that the fit began with. An error under the `threshold` counts as none, and adds nothing.
    """
    errors, believed = np.nan_to_num(readings - signal), ~np.isnan(readings) & (doubt < DOUBTFUL)
    std = np.sqrt(np.max([variance, _felt(readings, believed), _shared(errors, believed)], axis=0))
    evidence = t.logpdf(errors, 1, scale=np.maximum(3 * std, 1)) - t.logpdf(errors, _GOOD_TAILS, scale=std)
    evidence = np.where(abs(errors) > threshold, evidence, np.minimum(evidence, 0))
    return expit(logit(np.maximum(doubt, _RAREST)) + evidence)


def _felt(readings: Values, believed: Mask) -> Values:
    """No model foresees an event. But one bends the other channels nearby, and so widens a good reading's variance."""
    squares = np.pad(np.diff(interpolate(np.where(believed, readings, np.nan)), 2, axis=0), ((1, 1), (0, 0))) ** 2 / 6
    calm = np.nan_to_num(robust.quantiles(np.where(believed, squares, np.nan).T, 0.75)[0]) + 1e-12
    unrest = maximum_filter1d(believed * squares / calm, 2 * _SETTLING + 1, axis=0)
    return calm * (unrest.sum(axis=1, keepdims=True) - unrest) / max(readings.shape[1] - 1, 1)


def _shared(errors: Values, believed: Mask) -> Values:
    """What the fit misses of the believed readings on both sides of a cell is the model's fault, not the reading's."""
    (before, after), squares = sides(believed), np.pad(errors**2, ((1, 1), (0, 0)))
    earlier, later = np.vstack([0 * before[:1] - 1, before[:-1]]), np.vstack([after[1:], 0 * after[:1] + len(after)])
    return np.minimum(*(np.take_along_axis(squares, side + 1, axis=0) for side in (earlier, later)))


def _off_the_walk(frames: np.ndarray, values: np.ndarray) -> np.ndarray:
    """EM over which earlier reading was the last good one. Errors may come in runs."""
    lags = np.arange(1, _LONGEST_RUN + 1)
    earlier = np.arange(len(values))[:, None] - lags
    elapsed = np.sqrt((frames[:, None] - frames[earlier.clip(0)]).clip(1))
    moves, known = (values[:, None] - values[earlier.clip(0)]) / elapsed, (earlier >= 0) & (lags < _LONGEST_RUN)
    if not (steps := abs(moves[1:, 0])).any():
        return np.zeros(len(values))
    # The size of a step changes with time. Over twice the longest run, the smallest steps are between good readings.
    steps = np.r_[steps[0], steps].clip(steps[steps > 0].min())
    step, onset, stay = 4 * percentile_filter(steps, 15, 2 * _LONGEST_RUN)[:, None], 0.1, 0.5
    anywhere = t.pdf(values, _TAILS, np.median(values), 2 * values.std())[:, None]
    for _ in range(_ROUNDS):
        share = np.where(lags == 1, onset, stay)
        good = (1 - share) * np.where(known, t.pdf(moves, _TAILS, scale=step) / elapsed, anywhere)
        kept, lost = _forward_backward(good, share * anywhere)
        squares = moves**2 * (_TAILS + 1) / (_TAILS + (moves / step) ** 2)
        total, count = (gaussian_filter1d((kept * known * each).sum(axis=1), _SPAN)[:, None] for each in (squares, 1))
        step = np.maximum(np.sqrt((total + step**2 / _SPAN) / (count + 1 / _SPAN)), step / 2)
        shares = [lost[:, part].sum() / ((kept + lost)[:, part].sum() + 1) for part in (lags == 1, lags > 1)]
        onset, stay = np.clip(shares, _RAREST, [0.5, 0.97])
    return lost.sum(axis=1)


def _forward_backward(good: np.ndarray, bad: np.ndarray) -> np.ndarray:
    """From the densities of a good and of a bad reading, (reading, lag of the last good one), to their posteriors."""
    past, future = np.zeros(good.shape), np.ones(good.shape)
    older = np.minimum(np.arange(good.shape[1]) + 1, good.shape[1] - 1)
    past[0, 0] = 1
    for now in range(len(good) - 1):
        state = np.bincount(older, past[now] * bad[now])
        state[0] = past[now] @ good[now]
        past[now + 1] = state / state.sum()
    for now in range(len(good) - 1, 0, -1):
        ahead = good[now] * future[now, 0] + bad[now] * future[now, older]
        future[now - 1] = ahead / ahead.max()
    joint = past * np.array([good * future[:, :1], bad * future[:, older]])
    return joint / joint.sum(axis=(0, 2), keepdims=True)
