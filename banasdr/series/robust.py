"""Robust statistics and moving sums, along the last axis of arrays that hold NaN."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike


def quantiles(values: np.ndarray, *shares: float) -> np.ndarray:
    """(share, row): the reading that each share of a row's readings lie below. NaN for an empty row."""
    ordered = np.sort(values, axis=-1)
    count = np.count_nonzero(ordered == ordered, axis=-1)
    rank = np.rint(np.multiply.outer(shares, np.maximum(count - 1, 0))).astype(int)
    return ordered.take(rank + ordered.shape[-1] * np.arange(count.size).reshape(count.shape))


def median(values: np.ndarray) -> np.ndarray:
    return quantiles(values, 0.5)[0]


def mean(values: np.ndarray) -> np.ndarray:
    """Of a row's readings. NaN where there is none."""
    seen = values == values
    ones = np.ones(values.shape[-1], values.dtype)  # on short rows, a product is several times faster than a sum
    count = seen.astype(values.dtype) @ ones
    return np.where(seen, values, 0) @ ones / np.where(count, count, np.nan)


def largest(values: np.ndarray) -> np.ndarray:
    """The largest size in a row. Zero where there is no reading."""
    return np.fmax.reduce(abs(values), axis=-1, initial=0)


def smallest(values: np.ndarray) -> np.ndarray:
    """The smallest size in a row, other than zero. NaN where there is none."""
    return np.fmin.reduce(np.where(values == 0, np.nan, abs(values)), axis=-1)


def hold(values: np.ndarray) -> np.ndarray:
    """Each gap takes the reading before it."""
    lost = np.flatnonzero(np.isnan(values))
    if not lost.size:
        return values
    opens = (np.diff(lost, prepend=-2) > 1) | (lost % values.shape[-1] == 0)
    source = np.maximum.accumulate(np.where(opens, lost - (lost % values.shape[-1] > 0), 0))
    held = values.copy()
    held.ravel()[lost] = held.ravel()[source]
    return held


def steps(values: np.ndarray) -> np.ndarray:
    """Each reading less the reading before it, however long ago that was."""
    change = np.full(values.shape, np.nan)
    np.subtract(values[..., 1:], hold(values)[..., :-1], out=change[..., 1:])
    return change


def moving_sum(values: np.ndarray, reach: int) -> np.ndarray:
    """Over the frames at most `reach` away. Whole numbers give exact sums, wherever the array begins."""
    frames = values.shape[-1]
    total = np.zeros((*values.shape[:-1], frames + 2 * reach + 1), np.result_type(values, np.int32))
    total[..., reach + 1 : reach + 1 + frames] = values
    np.cumsum(total, axis=-1, out=total)  # it may overflow, and the difference is still right
    return total[..., 2 * reach + 1 :] - total[..., :frames]


def moving_least(values: np.ndarray, reach: int) -> np.ndarray:
    """Of the readings at most `reach` away. Each round doubles the span that an entry stands for."""
    reach = min(reach, values.shape[-1])
    least, span = np.full((*values.shape[:-1], values.shape[-1] + 2 * reach), np.nan), 1
    least[..., reach : reach + values.shape[-1]] = values
    while step := min(span, 2 * reach + 1 - span):
        least, span = np.fmin(least[..., :-step], least[..., step:]), span + step
    return least


def windows(values: np.ndarray, at: np.ndarray, reach: int) -> np.ndarray:
    """(place, frame): the entries of a vector at most `reach` from each place."""
    return sliding_window_view(values, 2 * reach + 1)[at - reach]


def average_variance(std: ArrayLike, axis: int | None = None) -> np.ndarray:
    """The uncertainty index (30): the mean of std², over the cells that have one."""
    known = ~np.isnan(squares := np.asarray(std, float) ** 2)
    count = known.sum(axis=axis)
    return np.sum(squares, axis=axis, where=known) / np.where(count, count, np.nan)
