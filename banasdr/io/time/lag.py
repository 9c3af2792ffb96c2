"""The stamps that a file would have had for its absent rows."""

from dataclasses import dataclass

import numpy as np

from banasdr.io.time.grid import Ints, Snapped, resolution


@dataclass(frozen=True)
class Lag:
    """How a file's stamps differ from the grid's instants, so that restored rows can follow suit."""

    step: int
    truncated: bool
    instants: Ints
    drift: Ints
    """The difference at `instants`, the edges of the gaps. It is zero where rounding explains it."""

    @classmethod
    def of(cls, stamps: Ints, snapped: Snapped) -> "Lag":
        frames, rows = np.unique(snapped.frame, return_index=True)
        frames, stamps = frames[frames >= 0], stamps[rows[frames >= 0]]
        instants, step = snapped.grid.nanoseconds(frames), resolution(stamps)
        lag = stamps - instants
        gaps = np.flatnonzero(np.diff(frames) > 1)
        edges = np.unique(np.r_[0, gaps, gaps + 1, frames.size - 1])
        drifts = bool(np.abs(lag).max() > step)
        return cls(step, bool(not drifts and lag.mean() < -step / 8), instants[edges], lag[edges] * drifts)

    def stamps(self, instants: Ints) -> Ints:
        drift = np.interp(instants - self.instants[0], self.instants - self.instants[0], self.drift - self.drift[0])
        instants = (
            instants + self.drift[0] + np.rint(drift).astype(np.int64) + (0 if self.truncated else self.step // 2)
        )
        return instants - instants % self.step
