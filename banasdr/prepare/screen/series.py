"""Robust statistics along the last axis of (channel, time) arrays that hold NaN."""

import numpy as np


def quantile(values: np.ndarray, share: float) -> np.ndarray:
    """The reading that this share of a row's readings lie below. NaN for an empty row, with no warning."""
    ordered = np.sort(values, axis=-1)
    rank = (share * (~np.isnan(ordered)).sum(axis=-1, keepdims=True)).astype(int)
    return np.take_along_axis(ordered, np.minimum(rank, ordered.shape[-1] - 1), axis=-1)[..., 0]


def mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """Of the readings. Zero where there is none."""
    seen = ~np.isnan(values)
    return np.where(seen, values, 0).sum(axis) / np.maximum(seen.sum(axis), 1)


def rms(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.sqrt(mean(values * values, axis))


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
    change = np.full_like(values, np.nan)
    np.subtract(values[..., 1:], hold(values)[..., :-1], out=change[..., 1:])
    return change


def moving_sum(values: np.ndarray, reach: int) -> np.ndarray:
    """Over the frames at most `reach` away."""
    frames = values.shape[-1]
    total = np.zeros((*values.shape[:-1], frames + 2 * reach + 1), np.result_type(values, np.float32))
    total[..., reach + 1 : reach + 1 + frames] = values
    np.cumsum(total, axis=-1, out=total)
    return total[..., 2 * reach + 1 :] - total[..., :frames]


def moving_median(values: np.ndarray, reach: int) -> np.ndarray:
    """Of a reading and the `reach` readings on either side, skipping gaps and mirrored at the ends."""
    seen = ~np.isnan(values)
    count, frames = seen.sum(axis=1, keepdims=True), values.shape[1]
    used = np.arange(frames) < count
    packed = np.zeros((len(values), frames + 2 * reach), values.dtype)
    packed[:, reach:-reach][used] = values[seen]
    rows, beyond = np.arange(len(values))[:, None], np.arange(1, reach + 1)
    packed[rows, reach - beyond] = packed[rows, reach + np.minimum(beyond, count - 1)]
    packed[rows, reach + count - 1 + beyond] = packed[rows, reach + np.maximum(count - 1 - beyond, 0)]
    # A sorting network on whole arrays is several times faster than sorting each window.
    lanes = [packed[:, shift : shift + frames] for shift in range(2 * reach + 1)]
    for sweep in range(len(lanes)):
        for low in range(sweep % 2, len(lanes) - 1, 2):
            pair = lanes[low : low + 2]
            lanes[low : low + 2] = np.minimum(*pair), np.maximum(*pair)
    median = np.full_like(values, np.nan)
    median[seen] = lanes[reach][used]
    return median


def runs(mask: np.ndarray, bridge: int = 0) -> np.ndarray:
    """(start, stop) of each run of True in a vector. Runs at most `bridge` frames apart are joined."""
    true = np.flatnonzero(mask)
    if not true.size:
        return np.empty((0, 2), int)
    breaks = np.flatnonzero(np.diff(true) > bridge + 1)
    return np.column_stack([true[np.r_[0, breaks + 1]], true[np.r_[breaks, -1]] + 1])


def wrap(radians: np.ndarray) -> np.ndarray:
    return radians - 2 * np.pi * np.rint(radians / (2 * np.pi))
