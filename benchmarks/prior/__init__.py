"""The screen's prior: what a grid and a test bench do, and what goes wrong with readings.

The screen's networks are trained on draws from it and on nothing else. To teach them another event or fault, add it
here and run `python -m benchmarks.train_screen`.
"""

from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel
from benchmarks.prior.faults import corrupt, lose
from benchmarks.prior.recordings import record

__all__ = ["Sample", "sample"]


class Sample(NamedTuple):
    values: np.ndarray
    """(time, channel), with wrapped angles and NaN gaps."""
    channels: tuple[Channel, ...]
    rate: float
    bad: np.ndarray


def sample(rng: np.random.Generator) -> Sample:
    """One recording, with or without events, errors and gaps."""
    truth, channels, rate = record(rng)
    lost = lose(truth.shape, channels, rng)
    values = corrupt(truth, lost, channels, rng)
    bad = (values != truth) & ~lost
    angle = np.array([channel.period is not None for channel in channels])
    values[angle] = (values[angle] + 180) % 360 - 180
    values[lost] = np.nan
    if rng.random() < 0.15:  # a bare array, whose angles may or may not be known
        known = rng.random() < 0.3
        channels = tuple(Channel("", "va", "deg") if known and turns else Channel("") for turns in angle)
    # A stream's newest frame, or a file's last, may fall anywhere.
    stop = rng.integers(12, truth.shape[1]) if rng.random() < 0.15 else None
    return Sample(values.T[:stop], channels, rate, bad.T[:stop])
