"""Whether a grid that was inferred from the stamps can be believed. Losses are irregular, and misreadings are not."""

import numpy as np
from numpy.typing import NDArray

from banasdr.errors import InputError

STEADY_STEPS = 10
"""So many like steps in a row are a rate, and no accident."""
MOST_INVENTED = 120
"""Frames. A stretch at a lower rate that lacks no more is taken for a regular loss, unless it is much of the file."""


def rate_change(stamps: NDArray[np.int64], rate: float, frames: int) -> int | None:
    """The row of the sorted stamps that starts a stretch at another rate, if any does."""
    rows = np.flatnonzero(np.r_[True, np.diff(stamps) > 0])
    hops = np.diff(stamps[rows]) * (rate / 1e9)
    if not (off := np.abs(hops - 1) > 0.03).any():
        return None
    alike = off[1:] & off[:-1] & ((hops[1:] > 1) == (hops[:-1] > 1)) & (np.abs(hops[1:] / hops[:-1] - 1) < 0.35)
    starts = np.flatnonzero(np.r_[True, ~alike])
    steps, lacking = np.diff(np.r_[starts, hops.size]), np.add.reduceat(hops - 1, starts)
    # A loss takes whole frames. Steps that slip off the grid, however few frames they lack, are another rate.
    slip = np.minimum(
        np.add.reduceat(np.abs(hops - np.rint(hops)), starts), np.abs(lacking - steps * np.rint(lacking / steps))
    )
    changed = (steps >= STEADY_STEPS) & ((slip > 1.5) | (lacking < -2) | (lacking > min(MOST_INVENTED, 0.2 * frames)))
    return int(rows[starts[changed.argmax()]]) if changed.any() else None


def changes_at(stamps: NDArray[np.int64], row: int, moment: str) -> str:
    steps = np.diff(np.unique(stamps[row : row + 10 * STEADY_STEPS]))[:STEADY_STEPS]
    return (
        f"the rate changes: from {moment} it is {1e9 / steps.mean():.3g}/s for a while. Split the recording, give the "
        "highest rate with --rate to fill the rest, or use --time none for row order"
    )


def check_gaps(index: NDArray[np.int64], rate: float) -> None:
    """Refuse a grid on which many frames are absent in a pattern that repeats. `index` is each sorted row's frame."""
    lacking = np.maximum(np.diff(index) - 1, 0)
    share = lacking.sum() / (index[-1] - index[0] + 1)
    if share <= 0.3:
        return
    unbroken = np.diff(np.r_[0, np.flatnonzero(lacking) + 1, index.size])
    if 2 * unbroken[unbroken >= max(2 * rate, STEADY_STEPS)].sum() > index.size:
        return  # a bunch of stamps does not last for seconds, so these gaps are outages
    sizes = np.sort(lacking[lacking > 0])
    size = sizes[np.searchsorted(np.cumsum(sizes), sizes.sum() / 2)]
    ends = index[1:][2 * lacking >= size]
    fewest = 16 if size < 10 else 3 if share > 0.6 else 6  # short gaps may fall in step by chance
    for gaps in range(1, min(ends.size // fewest, 6) + 1):  # a pattern may hold several gaps
        periods = ends[gaps:] - ends[:-gaps]
        period = np.median(periods)
        if np.mean(np.abs(periods - period) <= 0.03 * period) >= 0.8:
            raise InputError(
                f"at {rate:.4g}/s, {share:.0%} of the frames would be absent, in a pattern that repeats every "
                f"{period / rate:.3g} s: give the true rate with --rate, or use --time none for row order"
            )
