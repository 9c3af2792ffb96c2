"""Missing and bad readings: the paper's six modes, and the mix that an archive shows."""

from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from banasdr.errors import InputError

Table = TypeVar("Table", np.ndarray, pd.DataFrame)
MODES = ("M1", "M2", "M3", "B1", "B2", "B3")


def pattern(shape: tuple[int, ...], mode: str, share: float, *, start: int | None = None, seed: int = 0) -> np.ndarray:
    """True on a `share` of cells: anywhere (mode 1), in whole frames (2), or in one run of frames from `start` (3)."""
    if mode not in MODES:
        raise InputError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    if not 0 <= share <= 1:
        raise InputError(f"share must lie between 0 and 1, not {share}")
    # The mode is part of the seed, so that M2 and B2 with one seed do not pick the same frames.
    rng = np.random.default_rng([seed, MODES.index(mode)])
    hit = np.zeros(shape, bool)
    frames, count = shape[0], round(share * shape[0])
    if mode[1] == "1":
        hit.flat[rng.choice(hit.size, round(share * hit.size), replace=False)] = True
    elif mode[1] == "2":
        hit[rng.choice(frames, count, replace=False)] = True
    else:
        first = rng.integers(frames - count + 1) if start is None else start
        if not 0 <= first <= frames - count:
            raise InputError(f"a run of {count} frames from frame {first} does not fit in {frames} frames")
        hit[first : first + count] = True
    return hit


def damage(
    data: Table,
    mode: str,
    share: float,
    *,
    start: int | None = None,
    size: tuple[float, float] = (1.0, 3.0),
    scale: ArrayLike = 1.0,
    signed: bool = True,
    seed: int = 0,
) -> Table:
    """A copy of `data` with a `pattern` of cells lost (M1-M3) or made bad (B1-B3).

    A bad reading is off by a uniform draw from `size`, times its channel's `scale`, in either direction if `signed`.
    """
    values = np.array(data, float)
    hit = pattern(values.shape, mode, share, start=start, seed=seed)
    if mode[0] == "M":
        values[hit] = np.nan
    else:
        rng = np.random.default_rng(seed)
        error = rng.uniform(*size, values.shape) * np.asarray(scale)
        values += hit * error * (rng.choice([-1, 1], values.shape) if signed else 1)
    return _like(data, values)


def typical_damage(data: Table, share: float = 0.01, *, rate: float = 30.0, seed: int = 0) -> Table:
    """A copy of `data` with about a `share` of its cells damaged, as in a utility's archive.

    A PMU, whose columns share the name before ":", loses all its channels at once. Of the damage, 50% is a PMU's
    gaps of 1-3 frames, 39% its outages of 1-10 s, 10% blackouts of 0.2-1 s on every channel, and 1% spikes.
    """
    rng = np.random.default_rng(seed)
    values = np.array(data, float)
    frames, width = values.shape
    names = data.columns.astype(str).str.split(":").str[0] if isinstance(data, pd.DataFrame) else np.arange(width)
    device = np.unique(names, return_inverse=True)[1]
    devices = device.max() + 1

    # A spike is 20-100 typical steps high. The median step ignores events and an angle's wraps.
    step = np.nanmedian(np.abs(np.diff(values[:3000], axis=0)), axis=0)
    spikes = rng.poisson(0.01 * share * values.size)
    rows, columns = rng.integers(frames, size=spikes), rng.integers(width, size=spikes)
    values[rows, columns] += rng.choice([-1, 1], spikes) * rng.uniform(20, 100, spikes) * step[columns]

    lost = _runs(rng, frames, devices, 0.50 * share, 1, 3)
    lost |= _runs(rng, frames, devices, 0.39 * share, round(rate), round(10 * rate))
    lost |= _runs(rng, frames, 1, 0.10 * share, round(0.2 * rate), round(rate))
    values[lost[:, device]] = np.nan
    return _like(data, values)


def _runs(rng: np.random.Generator, frames: int, width: int, share: float, shortest: int, longest: int) -> np.ndarray:
    """True on a `share` of a (frames, width) table, in runs down its columns."""
    lost = np.zeros((frames, width), bool)
    count = rng.poisson(share * lost.size / ((shortest + longest) / 2))
    starts, lengths = rng.integers(frames, size=count), rng.integers(shortest, longest + 1, size=count)
    for start, length, column in zip(starts, lengths, rng.integers(width, size=count), strict=True):
        lost[start : start + length, column] = True
    return lost


def _like(data: Table, values: np.ndarray) -> Table:
    return pd.DataFrame(values, data.index, data.columns, copy=False) if isinstance(data, pd.DataFrame) else values
