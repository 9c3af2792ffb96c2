"""What the screen's verdicts do to a fit: a doubt widens the fills beside it, and a wrong clock is turned back."""

from collections.abc import Sequence

import numpy as np

from banasdr.channels import Channel
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Reason
from banasdr.prepare.segment import Segment
from banasdr.series.angles import periods, shortest


def allowance(segment: Segment, values: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shift and the further spread of each cell, from a mixture over whether the doubted readings are good.

    `values` are the unwrapped readings. `mean` was fitted without the doubted gross errors, and with the other doubted
    readings, which may be a lasting state such as a dead bus. The effect of each fades out at the next good reading.
    """
    shift, spread = np.zeros((2, *mean.shape))
    kept = ~np.isnan(values) & (segment.doubt < CLEARLY_BAD)
    doubted = kept & (segment.doubt >= DOUBTFUL) & (segment.cause != Reason.STATUS_WORD.value)
    time, shown = np.arange(len(mean)), segment.ruled()
    for column in np.flatnonzero(doubted.any(axis=0) & (kept & ~doubted).any(axis=0) & ~np.isnan(mean[0])):
        rows = np.flatnonzero(kept[:, column])
        reading, sure, seen = values[rows, column], ~doubted[rows, column], shown[rows, column]
        bad = np.where(sure, 0, segment.doubt[rows, column])
        error = reading - np.where(seen, np.interp(rows, rows[sure], reading[sure]), mean[rows, column])
        shift[:, column] = np.interp(time, rows, np.where(sure | seen, 0, (1 - bad) * error))
        spread[:, column] = np.interp(time, rows, np.sqrt(bad * np.where(seen, 1, 1 - bad)) * abs(error))
    return shift, spread


def turn_back(segment: Segment, channels: Sequence[Channel], mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Give the angles that a PMU read on a wrong clock one rotation a frame, in place, which keeps their differences.

    The rotation is that of the angle which the fit is surest of. Returns the column that each cell follows.
    """
    period, leads = periods(channels), np.tile(np.arange(len(channels)), (len(mean), 1))
    wrong = (segment.cause == Reason.CLOCK_FAULT.value) & (segment.doubt >= CLEARLY_BAD) & (std > 0) & (period > 0)
    stations = np.array([channel.station for channel in channels])
    for station in np.unique(stations[wrong.any(axis=0)]):
        own = wrong & (stations == station)
        row, column = np.nonzero(own)
        lead = leads[row, column] = np.where(own, std / np.where(period, period, 1), np.inf).argmin(axis=1)[row]
        scale = period[column] / period[lead]
        turned = segment.values[row, column] - (segment.values[row, lead] - mean[row, lead]) * scale
        mean[row, column] += shortest(turned - mean[row, column], period[column])
        std[row, column] = std[row, lead] * scale
    return leads
