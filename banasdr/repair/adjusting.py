"""What is done to any model's fit: doubts widen it, a wrong clock is turned back, and P and Q follow the phasors."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from banasdr.channels import Channel
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Reason
from banasdr.inference.ties import exact_powers
from banasdr.prepare.segment import Segment
from banasdr.series.angles import periods, shortest
from banasdr.series.axes import Mask, Values

_NEWTON_STEPS = 3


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


class PowerBalance:
    """Where the recording's own P and Q follow exactly from its phasors, fills and draws are made to."""

    def __init__(self, values: Values, kept: Mask, std: Values, channels: Sequence[Channel]) -> None:
        self._values, self._kept, self._std = values, kept, std
        self.laws = exact_powers(np.where(kept & ~np.isnan(std[0]), values, np.nan), channels)
        self._stations = [list(laws) for _, laws in groupby(self.laws, lambda law: channels[law.columns[0]].station)]

    def settle(self, estimate: np.ndarray) -> np.ndarray:
        """Move the fills of (..., time, channel) values, each as far as it is uncertain, until the laws hold."""
        for laws in self._stations:
            columns = np.unique([law.columns for law in laws])
            at = np.flatnonzero(~self._kept[:, columns].all(axis=1))[:, None], columns
            cells = np.where(self._kept[at], self._values[at], estimate[..., *at])
            std, misfit = np.where(self._kept[at], 0, self._std[at]), np.diag([law.misfit for law in laws])
            for _ in range(_NEWTON_STEPS):
                residuals, slopes = np.zeros((*cells.shape[:-1], len(laws), 1)), np.zeros((*cells.shape, len(laws)))
                for row, law in enumerate(laws):
                    own = columns.searchsorted(law.columns)
                    residuals[..., row, 0], change, _ = law.about(cells[..., own], 1e-3 * std[:, own])
                    slopes[..., own, row] = 1e3 * change
                cells -= std * (slopes @ np.linalg.solve(slopes.mT @ slopes + misfit**2, residuals))[..., 0]
            estimate[..., *at] = np.where(self._kept[at], estimate[..., *at], cells)
        return estimate

    def narrow(self, std: Values) -> Values:
        """A power whose phasors were all read is as certain as its law."""
        std = std.copy() if self.laws else std
        for law in self.laws:
            *phasors, power = law.columns
            implied = self._kept[:, phasors].all(axis=1) & ~self._kept[:, power]
            std[implied, power] = np.minimum(std[implied, power], law.misfit)
        return std
