"""Where readings are lost, in the terms that the fit needs."""

from typing import NamedTuple

import numpy as np

from banasdr.inference.dynamics import fitted
from banasdr.series.gaps import find_runs, spans

LONG_GAP = 5
"""Frames. Inside a gap this long, a fill says more about the model than about the grid."""
DARK = 0.8
"""The share of the channels that a blackout takes."""
_STRETCH = 200
_LEAST_TRUSTED = 0.15
"""Where outages leave a smaller share of the frames whole, the others must teach too."""


class Losses(NamedTuple):
    cells: np.ndarray  # (time, channel)
    deep: np.ndarray  # (time, channel): true inside a long gap
    length: np.ndarray  # (time, channel): of the gap that a cell lies in
    trust: np.ndarray  # (time,): how much a frame may teach the dynamics
    determined: np.ndarray  # (time,): roughly the share of a frame's innovations that readings fix
    blackouts: list[tuple[int, int]]  # Start and stop of each long gap on nearly all channels
    calm: list[tuple[int, int]]  # The blackouts over which the readings moved no further than they had been moving

    @classmethod
    def of(cls, cells: np.ndarray, filled: np.ndarray) -> "Losses":
        padded = np.pad(cells, ((LONG_GAP // 2,) * 2, (0, 0)), mode="edge")
        deep = np.logical_and.reduce([padded[shift : shift + len(cells)] for shift in range(LONG_GAP)])
        runs, length = find_runs(cells), np.zeros(cells.shape, np.int32)
        length.T[cells.T] = runs.length.repeat(runs.length)
        # A model that learned from its own fills would only confirm them, above all where the others leave their range.
        longest = np.where(deep, length, 0).max(axis=1)
        trust = np.where(longest, fitted.DEEP_TRUST * (10 / np.maximum(longest, 10)) ** 3, 1.0)
        trust = np.maximum(trust, _LEAST_TRUSTED - trust.mean())
        trust[:2] = 1e-6  # their history is made up
        share = cells.mean(axis=1)
        determined = np.maximum(1 - np.convolve(share, [0.5, 0.3, 0.2])[: len(cells)], 0.15)
        blackouts = [(start, stop) for start, stop in spans(share > DARK).tolist() if stop - start >= LONG_GAP]
        calm = [gap for gap in blackouts if _is_calm(filled, *gap)]
        return cls(cells, deep, length, trust, determined, blackouts, calm)

    @property
    def in_outage(self) -> np.ndarray:
        """(time, channel): true in a long gap, while other channels report."""
        return (self.length >= LONG_GAP) & (self.cells.mean(axis=1, keepdims=True) <= DARK)

    @property
    def anchored(self) -> np.ndarray:
        """(time,): one, but far less in a long blackout, whose fill is too smooth to tell how restless the grid was."""
        share = np.ones(len(self.cells))
        for start, stop in self.blackouts:
            share[start:stop] = min(fitted.ANCHORED / (stop - start), 1) ** 3
        return share

    @property
    def spoilt(self) -> np.ndarray:
        """(time,): true where a poor fill would show in the innovations."""
        return np.convolve(self.cells.any(axis=1), np.ones(LONG_GAP))[: len(self.cells)] > 0

    def heaviest_share(self, cells: np.ndarray | None = None) -> float:
        """The largest share of these cells, or of all the lost ones: of one channel, or in short gaps for a while."""
        cells = self.cells if cells is None else cells
        scattered = np.convolve((cells & ~self.deep).mean(axis=1), np.ones(_STRETCH) / _STRETCH)
        return float(max(cells.mean(axis=0).max(), scattered.max()))


def _is_calm(filled: np.ndarray, start: int, stop: int) -> bool:
    span = stop - start + 1
    before = filled[max(start - 4 * span, 0) : start]
    if len(before) < 2 * span or stop == len(filled):
        return False
    squares = (before[span:] - before[:-span]) ** 2
    usual = np.minimum(squares.mean(axis=0), 4 * squares[-span:].mean(axis=0))  # an earlier event may have died down
    return bool(((filled[stop] - filled[start - 1]) ** 2 / (usual + 1e-18)).mean() < fitted.CALM_MOVE)
