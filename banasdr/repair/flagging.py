"""The flag and the reason of each cell, and which gaps nobody can fill. Files and streams share this."""

from collections.abc import Sequence

import numpy as np

from banasdr.defaults import BadData
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Flag, Reason
from banasdr.prepare.discrete import find_discrete
from banasdr.repair.settings import Settings
from banasdr.series.axes import Codes, Mask, Values
from banasdr.series.runs import find_runs, spans


def flag_cells(absent: Mask, cause: Codes, doubt: Values, refusal: Codes, bad_data: BadData) -> tuple[Codes, Codes]:
    """Flags and reasons. `cause` is why a reading is absent or doubted, and `refusal` why it may not be replaced."""
    lost = absent if bad_data == "flag" else absent | (doubt >= CLEARLY_BAD)
    empty, noted = lost & (refusal != Reason.NONE.value), absent | (doubt >= DOUBTFUL)
    flags, reasons = np.zeros((2, *absent.shape), np.uint8)
    flags[lost], flags[absent], flags[empty] = Flag.CORRECTED.value, Flag.FILLED.value, Flag.UNRECOVERABLE.value
    reasons[noted] = np.where(cause[noted], cause[noted], Reason.SPIKE.value)  # a model's own doubt has no cause
    reasons[empty] = refusal[empty]
    return flags, reasons


def refusals(long_outage: Mask, long_gap: Mask, settings: Settings) -> Codes:
    """The `Reason` why each cell may not be filled, or NONE, given which lie in gaps past each limit."""
    refusal = np.zeros(long_outage.shape, np.uint8)
    refusal[..., list(settings.leave_empty)] = Reason.LEFT_EMPTY.value
    refusal[long_outage], refusal[long_gap] = Reason.LONG_OUTAGE.value, Reason.LONG_GAP.value
    return refusal


def unrecoverable(parts: Sequence[Values], lost: Mask, settings: Settings) -> Codes:
    """The `refusals` of a recording in consecutive `parts`, in which the whole length of each gap is known."""
    long_outage, long_gap = np.zeros((2, *lost.shape), bool)
    max_gap, max_outage = settings.frames_in(settings.max_gap), settings.frames_in(settings.max_outage)
    runs = find_runs(lost)
    if (runs.length > min(max_gap, max_outage)).any():
        values = np.concatenate(parts)
        dark = _blackout(values, lost | find_discrete(values, settings.channels))
        for channel, start, stop in zip(*runs.where(runs.length > max_outage), strict=True):
            # A blackout answers to max_gap alone.
            long_outage[start:stop, channel] = stop - start > max_gap or dark[start:stop].mean() < 0.5
        for start, stop in spans(dark):
            long_gap[start:stop] = stop - start > max_gap
    return refusals(long_outage, long_gap, settings)


def _blackout(values: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """The frames with no reading. A channel that never varies says nothing about the others, so it does not count."""
    varies = np.fmax.reduce(values) > np.fmin.reduce(values)
    return np.all(lost | ~varies if varies.any() else lost, axis=1)
