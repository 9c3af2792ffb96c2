"""Where the recording's own P and Q follow exactly from its phasors, any model's fills and draws are made to."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from banasdr.channels import Channel
from banasdr.inference.ties import exact_powers
from banasdr.series.axes import Mask, Values

_NEWTON_STEPS = 3


class PowerBalance:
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
