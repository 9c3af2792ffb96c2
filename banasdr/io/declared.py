"""What a recording itself says is no reading: markers and STAT words. Files and DataFrames share this."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from banasdr.channels import Channel, beside, is_mains
from banasdr.flags import Reason
from banasdr.io.options import ReadOptions
from banasdr.io.status import Bits, Status, Words

Markers = list[tuple[float, float]]
"""The ranges of values that stand for "no reading" in one channel."""


def take_out(
    values: NDArray[np.float64],
    reasons: NDArray[np.uint8],
    channels: Sequence[Channel],
    markers: Sequence[Markers],
    words: Sequence[tuple[Status, Words]],
    options: ReadOptions,
) -> None:
    """Empty what is no reading and give the reasons, in place, as (channel, row)."""
    for row, why, ranges in zip(values, reasons, markers, strict=True):
        least, most = np.fmin.reduce(row), np.fmax.reduce(row)
        for low, high in ranges:
            if low <= most and least <= high:
                marked = (row >= low) & (row <= high)
                row[marked], why[marked] = np.nan, Reason.MISSING_MARKER
    for j, channel in enumerate(channels):
        if channel.quantity == "f" and options.markers and (zero := values[j] == 0).any():
            # 0 Hz is a marker while the PMU sends no phasor. Beside one, the screen tells if the bus is dead.
            phasors, run = beside(channels, j, "vm", "va", "im", "ia"), np.cumsum(~zero & ~np.isnan(values[j]))
            sent = np.bincount(run, zero & ~np.isnan(values[phasors]).all(axis=0))
            mains = is_mains(values[j]).any() or not (abs(values[j]) > 0).any()
            marked = zero & (sent[run] == 0) & (mains and len(phasors) > 1)
            values[j, marked], reasons[j, marked] = np.nan, Reason.MISSING_MARKER
    reasons[np.isnan(values) & (reasons == 0)] = Reason.MISSING
    for stat, word in words:
        for j in stat.channels if (word & sum(stat.bits[:3])).any() else ():
            obey_status(values[j], reasons[j], word, stat.bits, bool(channels[j].period), options)


def obey_status(
    values: NDArray[np.float64],
    reasons: NDArray[np.uint8],
    words: Words,
    bits: Bits,
    angle: bool | NDArray[np.bool_],
    options: ReadOptions,
) -> None:
    """In place, given the word of each cell and whether it is an angle."""
    invalid, suspect, untimed = (words & mask > 0 for mask in bits[:3])
    turned = untimed & angle
    if options.sync_lost == "repair":
        reasons[turned & ~invalid & (reasons == 0)] = Reason.CLOCK_FAULT
    reasons[(invalid | suspect | turned) & (reasons == 0)] = Reason.STATUS_WORD
    values[invalid] = np.nan
