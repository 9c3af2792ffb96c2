"""What the screen's verdicts do to a fit: a doubt widens the fills beside it, and a wrong clock is turned back."""

from collections.abc import Sequence

import numpy as np

from banasdr.channels import Channel
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Reason
from banasdr.prepare.angles import periods, shortest
from banasdr.prepare.sheet import Sheet


def allowance(sheet: Sheet, values: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shift and the further spread of each cell, from a mixture over whether the doubted readings are good.

    `values` are the unwrapped readings. `mean` was fitted without the doubted gross errors, and with the other doubted
    readings, which may be a lasting state such as a dead bus. The effect of each fades out at the next good reading.
    """
    shift, spread = np.zeros((2, *mean.shape))
    kept = ~np.isnan(values) & (sheet.doubt < CLEARLY_BAD)
    doubted = kept & (sheet.doubt >= DOUBTFUL) & (sheet.cause != Reason.STATUS_WORD.value)
    time, shown = np.arange(len(mean)), sheet.ruled()
    for column in np.flatnonzero(doubted.any(axis=0) & (kept & ~doubted).any(axis=0) & ~np.isnan(mean[0])):
        rows = np.flatnonzero(kept[:, column])
        reading, sure, seen = values[rows, column], ~doubted[rows, column], shown[rows, column]
        bad = np.where(sure, 0, sheet.doubt[rows, column])
        error = reading - np.where(seen, np.interp(rows, rows[sure], reading[sure]), mean[rows, column])
        shift[:, column] = np.interp(time, rows, np.where(sure | seen, 0, (1 - bad) * error))
        spread[:, column] = np.interp(time, rows, np.sqrt(bad * np.where(seen, 1, 1 - bad)) * abs(error))
    return shift, spread


def turn_back(sheet: Sheet, channels: Sequence[Channel], mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Give the angles that a PMU read on a wrong clock one rotation a frame, in place, which keeps their differences.

    The rotation is that of the angle which the fit is surest of. Returns the column that each cell follows.
    """
    period, leads = periods(channels), np.tile(np.arange(len(channels)), (len(mean), 1))
    wrong = (sheet.cause == Reason.CLOCK_FAULT.value) & (sheet.doubt >= CLEARLY_BAD) & (std > 0) & (period > 0)
    stations = np.array([channel.station for channel in channels])
    for station in np.unique(stations[wrong.any(axis=0)]):
        own = wrong & (stations == station)
        row, column = np.nonzero(own)
        lead = leads[row, column] = np.where(own, std / period, np.inf).argmin(axis=1)[row]
        scale = period[column] / period[lead]
        turned = sheet.values[row, column] - (sheet.values[row, lead] - mean[row, lead]) * scale
        mean[row, column] += shortest(turned - mean[row, column], period[column])
        std[row, column] = std[row, lead] * scale
    return leads
