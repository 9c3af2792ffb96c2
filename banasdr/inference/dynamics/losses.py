"""Where readings are lost, in the terms that the fit needs."""

from typing import NamedTuple

import numpy as np

from banasdr.inference.dynamics import fitted
from banasdr.series.runs import spans

LONG_GAP = 5
"""Frames. Inside a gap this long, a fill says more about the model than about the grid."""
_STRETCH = 200


class Losses(NamedTuple):
    cells: np.ndarray
    """(time, channel)"""
    deep: np.ndarray
    """(time, channel): true inside a long gap."""
    trust: np.ndarray
    """(time,): how much a frame may teach the dynamics."""
    determined: np.ndarray
    """(time,): roughly the share of a frame's innovations that readings fix."""
    blackouts: list[tuple[int, int]]
    """Start and stop of each long gap on nearly all channels."""
    calm: list[tuple[int, int]]
    """The blackouts over which the readings moved no further than they had been moving."""

    @classmethod
    def of(cls, cells: np.ndarray, filled: np.ndarray) -> "Losses":
        padded = np.pad(cells, ((LONG_GAP // 2,) * 2, (0, 0)), mode="edge")
        deep = np.logical_and.reduce([padded[shift : shift + len(cells)] for shift in range(LONG_GAP)])
        trust = np.where(deep.any(axis=1), fitted.DEEP_TRUST, 1.0)
        trust[:2] = 1e-6  # their history is made up
        share = cells.mean(axis=1)
        determined = np.maximum(1 - np.convolve(share, [0.5, 0.3, 0.2])[: len(cells)], 0.15)
        blackouts = [(start, stop) for start, stop in spans(share > 0.8).tolist() if stop - start >= LONG_GAP]
        return cls(cells, deep, trust, determined, blackouts, [gap for gap in blackouts if _is_calm(filled, *gap)])

    def heaviest_share(self) -> float:
        """The largest share lost: of one channel, or in short gaps of one stretch of frames."""
        scattered = np.convolve((self.cells & ~self.deep).mean(axis=1), np.ones(_STRETCH) / _STRETCH)
        return float(max(self.cells.mean(axis=0).max(), scattered.max()))


def _is_calm(filled: np.ndarray, start: int, stop: int) -> bool:
    span = stop - start + 1
    before = filled[max(start - 4 * span, 0) : start]
    if len(before) < 2 * span or stop == len(filled):
        return False
    squares = (before[span:] - before[:-span]) ** 2
    usual = np.minimum(squares.mean(axis=0), 4 * squares[-span:].mean(axis=0))  # an earlier event may have died down
    return bool(((filled[stop] - filled[start - 1]) ** 2 / (usual + 1e-18)).mean() < fitted.CALM_MOVE)
