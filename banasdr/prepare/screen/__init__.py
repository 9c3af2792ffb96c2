"""Decide which readings are bad, before any model sees them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel
from banasdr.flags import Reason

CONTEXT = 900
"""A verdict depends on no frame further away than this."""


class Screening(NamedTuple):
    """Per cell, (time, channel)."""

    probability: np.ndarray
    reason: np.ndarray


def screen(values: np.ndarray, channels: Sequence[Channel], rate: float) -> Screening:
    """Judge raw readings: (time, channel), with wrapped angles and NaN gaps."""
    zero = (values == 0) & np.array([channel.quantity == "f" for channel in channels])
    return Screening(zero.astype(np.float32), np.where(zero, Reason.ZEROS, Reason.NONE).astype(np.uint8))
