"""Make angles continuous for the fit, and wrap them again as they came."""

from collections.abc import Sequence

import numpy as np

from banasdr.channels import Channel
from banasdr.prepare.gaps import find_runs

_SHORT_GAP = 3
"""Frames. Across so few, an angle takes the shorter way round."""
_DRIFT_FRAMES = 15


def wrap(values: np.ndarray, low: np.ndarray, period: np.ndarray) -> np.ndarray:
    """Bring (..., channel) values into the range that begins at `low`, in place. NaN in `low` leaves a channel."""
    columns = np.flatnonzero(~np.isnan(low))
    angles = values[..., columns]
    values[..., columns] = angles - period[columns] * np.floor((angles - low[columns]) / period[columns])
    return values


def periods(channels: Sequence[Channel]) -> np.ndarray:
    """A full turn of each channel. NaN where it is not an angle."""
    return np.array([channel.period or np.nan for channel in channels])


def shortest(difference: np.ndarray, period: np.ndarray) -> np.ndarray:
    """Differences, with those of angles taken the shorter way round."""
    return np.where(np.isnan(period), difference, difference - period * np.round(difference / period))


def unwrap(values: np.ndarray, good: np.ndarray, channels: Sequence[Channel], rate: float) -> np.ndarray:
    """Add whole turns to the angles, in place, and return the `low` that wraps them again.

    Only `good` cells count turns. The others follow them.
    """
    period, lows = periods(channels), np.full(len(channels), np.nan)
    columns = np.flatnonzero(~np.isnan(period) & good.any(axis=0))
    period = period[columns]
    if not len(columns):
        return lows
    turns, known = values[:, columns] / period, good[:, columns]
    frame = np.arange(len(values))[:, None]
    last = np.maximum(np.maximum.accumulate(np.where(known, frame, 0)), known.argmax(axis=0))
    before = np.vstack([last[:1], last[:-1]])
    step = turns - np.take_along_axis(turns, before, axis=0)
    expected: np.ndarray | float = 0.0
    if (frame - before).max() > _SHORT_GAP + 1:
        hertz = [index for index, channel in enumerate(channels) if channel.quantity == "f"]
        frequency = np.where(good[:, hertz], values[:, hertz], np.nan)
        path = _expected_path(np.where(known, turns, np.nan), frequency / rate)
        expected = path - np.take_along_axis(path, before, axis=0)
    jumps = np.nan_to_num(np.round(expected - step))
    counted = np.where(known, jumps, 0)
    low = _range_start(np.where(known, turns, np.nan), counted.any(axis=0))
    counted[:, np.isnan(low)] = jumps[:, np.isnan(low)] = 0
    values[:, columns] += period * (counted.cumsum(axis=0) + jumps - counted)
    lows[columns] = low * period
    return lows


def _range_start(turns: np.ndarray, wraps: np.ndarray) -> np.ndarray:
    """In turns. Readings from 0 to half a turn fit both usual ranges, and follow the other angles."""
    least, most, slack = np.fmin.reduce(turns), np.fmax.reduce(turns), 1e-3
    signed, positive = (least >= -0.5 - slack) & (most <= 0.5 + slack), (least >= 0) & (most <= 1 + slack)
    usual = 0.0 if (positive & ~signed).sum() > (signed & ~positive).sum() else -0.5
    other = wraps & (most - least <= 1 + slack)
    return np.select([signed & positive, signed, positive, other], [usual, -0.5, 0, (least + most - 1) / 2], np.nan)


def _expected_path(turns: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """Each angle's rough course: its own drift, plus what the other angles or the frequency did meanwhile."""
    steps = np.diff(turns, axis=0, prepend=np.nan)
    steps -= np.round(steps)
    common = _median_of_changes(steps)
    unseen = np.isnan(common)
    if unseen.all():
        return np.zeros(turns.shape)
    if unseen.any():
        # Frequency gives the drift only up to a constant, and only if it is in hertz: use it where it explains more.
        guide = _bridge(_median_of_changes(frequency)) if frequency.size else np.zeros(len(turns))
        if np.var((common - guide)[~unseen]) >= np.var(common[~unseen]):
            guide[:] = 0
        common = guide + _bridge(common - guide)
    return np.column_stack([common + _bridge(own - common) for own in steps.T]).cumsum(axis=0)


def _median_of_changes(series: np.ndarray) -> np.ndarray:
    """Per frame, the median over channels, after levelling them so that it stays put when one drops out."""
    centres = _median(series.T)
    return _median(series - centres) + _median(centres[None])


def _median(table: np.ndarray) -> np.ndarray:
    """Of each row's numbers. Several times faster than `nanmedian`, and silent on an empty row."""
    count, ordered, rows = (~np.isnan(table)).sum(axis=1), np.sort(table, axis=1), np.arange(len(table))
    return (ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2


def _bridge(series: np.ndarray) -> np.ndarray:
    """Fill each gap with the average of the typical values on its two sides."""
    seen = np.flatnonzero(~np.isnan(series))
    if not len(seen):
        return np.zeros(len(series))
    gaps = find_runs(np.isnan(series)[:, None])
    known, filled = series[seen], series.copy()
    sides = np.searchsorted(seen, gaps.start)[:, None] + np.arange(-_DRIFT_FRAMES, _DRIFT_FRAMES)
    near = np.where((sides >= 0) & (sides < len(seen)), known[sides.clip(0, len(seen) - 1)], np.nan)
    left, right = _median(near[:, :_DRIFT_FRAMES]), _median(near[:, _DRIFT_FRAMES:])
    level = np.where(np.isnan(left + right), np.fmax(left, right), (left + right) / 2)
    filled[np.isnan(series)] = np.repeat(level, gaps.length)
    return filled
