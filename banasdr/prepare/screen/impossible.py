"""Readings that no grid can produce, however long they last and whatever company they keep."""

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.window import CERTAIN, Layout, Verdicts


def find_impossible(raw: np.ndarray, layout: Layout, verdicts: Verdicts) -> None:
    """Only a channel with a steady level has limits: the noise on an idle line says nothing about its rating."""
    low, high = (series.quantile(raw[:, :: 1 + raw.shape[1] // 128], share) for share in (0.2, 0.8))
    steady = (low > 0.8 * high) & (high > 0) & ~layout.angle & ~layout.having("rocof")
    hertz = layout.having("f") & (low > 40)
    # A phase jump of half a turn in one frame reads as tens of hertz, and a dead bus may be switched on.
    ceiling = high * np.select([hertz, layout.having("vm")], [3, 1e3], 1e4)
    floor = np.where(hertz | layout.having("vm"), -0.8 * low, -ceiling)
    outside = (np.fmax.reduce(raw, axis=1) > ceiling) | (np.fmin.reduce(raw, axis=1) < floor)
    rows = np.flatnonzero(steady & outside)
    wild = (raw[rows] > ceiling[rows, None]) | (raw[rows] < floor[rows, None])
    verdicts.mark(rows, CERTAIN * wild, Reason.SPIKE)
