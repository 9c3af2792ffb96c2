"""What a stream tells of its cells: in its counts, and in its changes file."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from banasdr.flags import DOUBTFUL, Flag, Reason
from banasdr.io.changes import Changes
from banasdr.series.axes import Codes, Values
from banasdr.stream.emission import Frames


class Tally:
    """How often each mishap came, how many frames have gone out, and how many cells with each flag."""

    def __init__(self) -> None:
        self.counts, self.frames, self.cells = Counter[str](), 0, np.zeros(len(Flag), int)

    def add(self, flags: Codes) -> None:
        self.frames += len(flags)
        self.cells += np.bincount(flags.ravel(), minlength=len(Flag))

    def by_flag(self) -> str:
        return "cells: " + ", ".join(f"{self.cells[flag]:,} {flag.name.lower()}" for flag in Flag)


def noted(frames: Frames, told: Codes, old: Values, new: Values, times: Callable[[np.ndarray], pa.Array]) -> Changes:
    """The cells that are changed, empty or doubted, with the reader's reason where the stream has none better."""
    reasons, doubt = frames.reasons.copy(), np.where(frames.bad_probability >= DOUBTFUL, frames.bad_probability, 0)
    own = (told > 0) & (reasons <= Reason.MISSING.value)
    reasons[own], doubt[own & (frames.flags == Flag.KEPT.value)] = told[own], DOUBTFUL
    at = row, channel = np.nonzero(reasons)
    cells = frames.flags[at], reasons[at], old[at], new[at], frames.lower[at], frames.upper[at], doubt[at]
    return Changes(frames.start + row, times(row), channel, *cells, pa.nulls(len(row), "string"))
