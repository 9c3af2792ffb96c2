"""Choose readings to hide, so that a fit can be tried on gaps whose truth is known."""

from itertools import pairwise

import numpy as np

from banasdr.series.axes import Mask
from banasdr.series.gaps import find_runs


def evenly(count: int, start: float = 0.5) -> np.ndarray:
    """Places from 0 to 1. Steps of the golden ratio spread evenly, and cannot fall in step with an oscillation."""
    return (start + 0.618034 * np.arange(count)) % 1


def blocks(
    shape: tuple[int, ...], groups: list[np.ndarray], length: int, share: float, rng: np.random.Generator
) -> Mask:
    """Gaps of one length, each on one of the `groups` of channels, well apart and away from the ends."""
    frames, hidden = shape[0], np.zeros(shape, bool)
    count = max(1, round(frames * share * min(len(groups), 3) / (length + 2)))
    edges = np.linspace(0.05 * frames, 0.95 * frames, count + 1).astype(int)
    for first, last in pairwise(edges):
        start = rng.integers(first + 1, max(last - length, first + 2))
        hidden[start : start + length, groups[rng.integers(len(groups))]] = True
    return hidden


def pieces(lost: Mask, share: float, rng: np.random.Generator) -> Mask:
    """Pieces of the pattern of `lost`, moved in time, until a `share` of its channels' cells are hidden."""
    frames, hidden = len(lost), np.zeros_like(lost)
    damaged, gaps = np.flatnonzero(lost.any(1)), find_runs(lost).length
    piece = max(min(2 * gaps.max(initial=0), frames // 4), 1)
    for place in evenly(100 if len(damaged) else 0, rng.random()):
        source = np.clip(rng.choice(damaged) - piece // 2, 0, frames - piece)
        target = int(place * (frames - piece + 1))
        hidden[target : target + piece] |= lost[source : source + piece] & ~lost[target : target + piece]
        if hidden.sum() >= share * frames * lost.any(0).sum():
            break
    return hidden & (2 * hidden.sum(0) <= (~lost).sum(0))
