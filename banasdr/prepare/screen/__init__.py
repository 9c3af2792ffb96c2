"""Decide which readings are bad, before any model sees them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel
from banasdr.prepare.screen import series
from banasdr.prepare.screen.bursts import find_bursts
from banasdr.prepare.screen.frozen import find_frozen
from banasdr.prepare.screen.impossible import find_impossible
from banasdr.prepare.screen.shifts import find_shifts, spare_seams
from banasdr.prepare.screen.spikes import find_spikes
from banasdr.prepare.screen.window import MARGIN, Layout, Signals, Verdicts
from banasdr.prepare.screen.zeros import find_zeros, spare_idle

CONTEXT = 1800
"""Frames are judged in blocks of this many, each with the help of the blocks beside it and no others.

So a chunk that starts and ends at multiples of it, screened with this many more frames on either side,
gets exactly the verdicts that it gets as part of the whole.
"""


class Screening(NamedTuple):
    """Per cell, (time, channel)."""

    probability: np.ndarray
    """That the reading is bad, as float32. Zero where there is no reading."""
    reason: np.ndarray
    """A `flags.Reason` as uint8, wherever the probability is above zero."""


def screen(values: np.ndarray, channels: Sequence[Channel], rate: float) -> Screening:
    """Judge raw readings: (time, channel), with wrapped angles and NaN gaps, at `rate` frames a second."""
    screening = Screening(np.zeros(values.shape, np.float32), np.zeros(values.shape, np.uint8))
    if not values.size:
        return screening
    layout = Layout(channels)
    for start in range(0, len(values), CONTEXT):
        first = max(min(start - MARGIN, len(values) - CONTEXT), 0)
        verdicts = _judge(values[first : start + CONTEXT + MARGIN], layout, rate)
        block = slice(start - first, start - first + CONTEXT)
        screening.probability[start : start + CONTEXT] = verdicts.probability[:, block].T
        screening.reason[start : start + CONTEXT] = verdicts.reason[:, block].T
    return screening


def _judge(values: np.ndarray, layout: Layout, rate: float) -> Verdicts:
    """The plainest faults go first, so that they do not hide the subtler ones."""
    raw = np.array(values.T, dtype=float, order="C")
    np.clip(raw, -1e100, 1e100, out=raw)  # Room for sums and squares.
    verdicts = Verdicts(~np.isnan(raw))
    find_zeros(raw, rate, layout, verdicts)
    spare_idle(verdicts.without_bad(raw), layout, verdicts)
    find_frozen(verdicts.without_bad(raw), layout, verdicts)
    signals = Signals.of(verdicts.without_bad(raw), layout)
    spare_seams(raw, layout, verdicts)
    find_bursts(np.where(verdicts.spared, np.nan, signals.values), layout, verdicts)
    find_impossible(raw, layout, verdicts)
    smooth = series.moving_median(verdicts.without_bad(signals.values), 3)
    find_shifts(raw, signals, smooth, layout, verdicts)
    find_spikes(verdicts.without_bad(signals.values), smooth, signals, rate, layout, verdicts)
    return verdicts
