"""Make angles continuous for the fit, and wrap them again as they came."""

from collections.abc import Sequence

import numpy as np

from banasdr.channels import Channel
from banasdr.series.axes import Mask, PerChannel, Values
from banasdr.series.gaps import find_runs
from banasdr.series.robust import median

_SHORT_GAP = 3
"""Frames. Across so few, an angle takes the shorter way round."""
_DRIFT_FRAMES = 15


def wrap(values: np.ndarray, low: np.ndarray, period: np.ndarray) -> np.ndarray:
    """Bring (..., channel) values into the range that begins at `low`, in place. NaN in `low` leaves a channel."""
    columns = np.flatnonzero(~np.isnan(low))
    angles = values[..., columns]
    values[..., columns] = angles - period[columns] * np.floor((angles - low[columns]) / period[columns])
    return values


def periods(channels: Sequence[Channel]) -> PerChannel:
    """A full turn of each channel. Zero where it is not an angle."""
    return np.array([channel.period or 0.0 for channel in channels])


def shortest(difference: np.ndarray, period: np.ndarray | float | np.floating) -> np.ndarray:
    """Differences, the shorter way round. A period of zero leaves them as they are."""
    return difference - period * np.rint(difference / np.where(period, period, np.inf))


def continuous(values: np.ndarray, period: float) -> np.ndarray:
    """(..., time) values of one channel, unwrapped by the shorter way round. Gaps are skipped, alike in every row."""
    values, seen = values.copy(), ~np.isnan(values.reshape(-1, values.shape[-1])[0])
    if period:
        values[..., seen] = np.unwrap(values[..., seen], period=period)
    return values


def unwrap(values: Values, good: Mask, channels: Sequence[Channel], rate: float) -> PerChannel:
    """Add whole turns to the angles, in place, and return the `low` that wraps them again.

    Only `good` cells count turns. The others follow them.
    """
    period, lows = periods(channels), np.full(len(channels), np.nan)
    columns = np.flatnonzero((period > 0) & good.any(axis=0))
    if not len(columns):
        return lows
    # Channel by channel, the good cells form one flat series.
    turns, known = values.T[columns] / period[columns, None], good.T[columns]
    at = np.flatnonzero(known)
    seen, firsts = turns.ravel()[at], np.r_[0, known.sum(axis=1)[:-1].cumsum()]
    step, hop = np.diff(seen, prepend=0), np.diff(at, prepend=0)
    step[firsts] = hop[firsts] = 0
    if len(long := np.flatnonzero(hop > _SHORT_GAP + 1)):
        hertz = [index for index, channel in enumerate(channels) if channel.quantity == "f"]
        frequency = np.where(good[:, hertz], values[:, hertz] / rate, np.nan)
        step[long] -= _expected_turns(np.where(known, turns, np.nan).T, frequency, at[long], hop[long])
    added = np.zeros(turns.shape)
    added.ravel()[at] = -np.round(step)
    low = range_start(np.minimum.reduceat(seen, firsts), np.maximum.reduceat(seen, firsts), np.any(added, 1))
    added = added.cumsum(axis=1)
    others = np.flatnonzero(~known & ~np.isnan(turns))
    nearest = np.maximum(np.searchsorted(at, others) - 1, firsts[others // len(values)])
    added.ravel()[others] += np.round(seen[nearest] - turns.ravel()[others])
    values[:, columns] += (added * np.where(np.isnan(low), 0, period[columns])[:, None]).T
    lows[columns] = low * period[columns]
    return lows


def range_start(least: np.ndarray, most: np.ndarray, wraps: np.ndarray | np.bool_) -> np.ndarray:
    """Where each range begins, in turns. Readings from 0 to half a turn fit both usual ones, and follow the others."""
    slack = 1e-3
    signed, positive = (least >= -0.5 - slack) & (most <= 0.5 + slack), (least >= 0) & (most <= 1 + slack)
    usual = 0.0 if (positive & ~signed).sum() > (signed & ~positive).sum() else -0.5
    other = wraps & (most - least < 1.5)  # a PMU that filters its angle overshoots the range before it wraps
    return np.select([signed & positive, signed, positive, other], [usual, -0.5, 0, (least + most - 1) / 2], np.nan)


def _expected_turns(turns: np.ndarray, frequency: np.ndarray, ends: np.ndarray, hops: np.ndarray) -> np.ndarray:
    """How far an angle moved in each gap: its own drift, plus what the other angles or the frequency did meanwhile."""
    steps = np.diff(turns, axis=0, prepend=np.nan)
    steps -= np.round(steps)
    common = _consensus(steps)
    unseen = np.isnan(common)
    if unseen.all():
        return np.zeros(len(ends))
    # Frequency gives the drift only up to a constant, and only if it is in hertz: use it where it explains more.
    guide = _bridge(_consensus(frequency)) if frequency.size else np.zeros(len(turns))
    if np.var((common - guide)[~unseen]) >= np.var(common[~unseen]):
        guide[:] = 0
    common = guide + _bridge(common - guide)
    column, end = np.divmod(ends, len(turns))
    offsets = np.arange(_DRIFT_FRAMES)
    beside = np.hstack([(end - hops)[:, None] - offsets, end[:, None] + offsets]).clip(0, len(turns) - 1)
    own = np.nan_to_num(median(steps[beside, column[:, None]] - common[beside]))
    path = common.cumsum()
    return path[end] - path[end - hops] + own * hops


def _consensus(series: np.ndarray) -> np.ndarray:
    """Per frame, the median over channels, after levelling them so that it stays put when one drops out."""
    centres = median(series[:: len(series) // 200 | 1].T)
    return median(series - centres) + median(centres[None])


def _bridge(series: np.ndarray) -> np.ndarray:
    """Fill each gap with the average of the typical values on its two sides."""
    seen = np.flatnonzero(~np.isnan(series))
    if not len(seen):
        return np.zeros(len(series))
    gaps = find_runs(np.isnan(series)[:, None])
    known, filled = series[seen], series.copy()
    sides = np.searchsorted(seen, gaps.start)[:, None] + np.arange(-_DRIFT_FRAMES, _DRIFT_FRAMES)
    near = np.where((sides >= 0) & (sides < len(seen)), known[sides.clip(0, len(seen) - 1)], np.nan)
    left, right = median(near[:, :_DRIFT_FRAMES]), median(near[:, _DRIFT_FRAMES:])
    level = np.where(np.isnan(left + right), np.fmax(left, right), (left + right) / 2)
    filled[np.isnan(series)] = np.repeat(level, gaps.length)
    return filled
