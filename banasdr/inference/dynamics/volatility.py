"""How large the innovations are at each time. An event makes them thousands of times larger within one frame."""

import numpy as np
from scipy.linalg import lapack

from banasdr.inference.dynamics import fitted
from banasdr.inference.dynamics.losses import Losses
from banasdr.series.axes import PerFrame, Values


def smooth(values: np.ndarray, weights: np.ndarray, span: float) -> np.ndarray:
    """A weighted mean along the last axis that forgets over `span` frames, and runs straight where weights vanish."""
    links = np.full(weights.shape, -(span**2))
    links[..., -1] = 0
    diagonal = weights - links - np.roll(links, 1, axis=-1)
    sides = (values * weights).reshape(-1, weights.size).T  # rows with the same weights share one factorisation
    return lapack.dptsv(diagonal.ravel(), links.ravel()[:-1], sides, overwrite_b=True)[2].T.reshape(values.shape)


def frame_variance(energy: np.ndarray, width: int, losses: Losses, evidence: np.ndarray) -> np.ndarray:
    """One variance per frame, from the mean square of `width` whitened residuals of the posterior mean."""
    # A fill absorbs the innovations of its frames, so only the share that readings determine is counted.
    energy, evidence = energy / losses.determined + 0.01, evidence * losses.anchored
    quick = np.log(smooth(energy**fitted.FRAME_POWER, evidence, fitted.QUICK_SPAN)) / fitted.FRAME_POWER
    slow = smooth(quick, evidence, fitted.SLOW_SPAN * max(1, 4 / width))
    # A quick change is believed once it is larger than chance would make it, which depends on the width.
    change = quick - slow
    variance = np.exp(slow + change**3 / (change**2 + fitted.CHANCE_CHANGE / width))
    variance = np.maximum(variance, energy * losses.determined / (fitted.FRAME_OUTLIER * (1 + 4 / width)))
    # Left alone, the variance in a blackout gathers in one frame, and the fill jumps there for no reason.
    for start, stop in losses.blackouts:
        needed = np.average(energy[start : stop + 3], weights=losses.determined[start : stop + 3])
        variance[start : stop + 1] *= (needed / variance[start : stop + 1]) ** fitted.BLACKOUT_LEVELLING
    variance = calmed(variance, losses)
    return variance / np.exp(np.average(np.log(variance), weights=losses.trust))


def calmed(variance: np.ndarray, losses: Losses) -> np.ndarray:
    """An event that starts just after a calm blackout must not reach back into it. Changes `variance` in place."""
    for start, stop in losses.calm:
        gap = variance[..., start : stop + 1]
        np.minimum(gap, fitted.CALM_RISE * _before(variance, start), out=gap)
    return variance


def component_variance(squares: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Each whitened component's slow departure from its frame's variance, shrunk towards none."""
    return (smooth(squares, trust + 0.01, fitted.COMPONENT_SPAN) + 1 / 6) * 6 / 7


def channel_variance(squares: np.ndarray, trust: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Each channel's own variance over time, (channel, time), owing nothing to the other channels."""
    squares = squares + (1e-6 * squares.mean(axis=1) + floor)[:, None]
    variance = np.maximum(
        smooth(squares**fitted.CHANNEL_POWER, trust, fitted.CHANNEL_SPAN) ** (1 / fitted.CHANNEL_POWER),
        squares / fitted.CHANNEL_OUTLIER,
    )
    return variance * np.average(squares / variance, axis=1, weights=trust, keepdims=True)


def with_hidden_onsets(variance: Values, filled: Values, unrest: PerFrame, losses: Losses) -> Values:
    """The fills' variance, raised in place in each blackout that ends in more unrest than it began in.

    Such a gap hides the start of an event. That may be a step at any moment, or a swing that its ends do not show.
    """
    for start, stop in set(losses.blackouts) - set(losses.calm):
        rise = unrest[start : stop + 3].max() / _before(unrest, start)[0]
        change = filled[stop] - filled[start - 1] if start > 0 and stop < len(filled) else np.zeros(1)
        passed = np.linspace(0, 1, stop - start + 2)[1:-1, None]
        variance[start:stop] = over_onset(variance[start:stop], rise, change, passed)
    return variance


def over_onset(variance: np.ndarray, rise: float, change: np.ndarray, passed: np.ndarray) -> np.ndarray:
    """In a blackout over which unrest grows `rise` times and the readings `change`, once a share has `passed`."""
    rise /= fitted.ONSET_RISE
    step = fitted.ONSET_STEP * rise**2 / (rise**2 + fitted.STEP_RISE) * change**2
    return np.maximum(variance * max(rise, 1) ** fitted.ONSET_POWER, passed * (1 - passed) * step)


def _before(variance: np.ndarray, start: int) -> np.ndarray:
    """The variance shortly before a gap, short of the frames that smoothing ties to it."""
    return variance[..., max(start - 10, 0) : max(start - 3, 1)].mean(axis=-1, keepdims=True)
