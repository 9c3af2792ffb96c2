"""What is believed of the other candidates around one: on its own channel, in its PMU, and in the whole recording."""

import numpy as np

from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH, Cells

_EDGES = np.array([-REACH, -12, -3, 0, 1, 4, 13, REACH + 1])
"""Of the spans of frames that are summed over. The fourth span is the cell's own frame."""
_BESIDE = np.array([-4, -3, -2, -1, 1, 2, 3, 4])


class Context:
    """Sums over the candidates near each one. Other cells are taken to be good and calm, so they cost nothing."""

    def __init__(self, at: np.ndarray, cells: Cells, fleet: Fleet) -> None:
        channel, frame = cells.place(at)
        self._at, self._vm, self._im = at, fleet.having("vm")[channel], fleet.having("im")[channel]
        self._frames = np.minimum(frame + REACH + 1, cells.frames) - np.maximum(frame - REACH, 0)
        self._widths = 1, np.bincount(fleet.station)[fleet.station[channel]], len(fleet.station)
        self._scopes = []
        for scope in (channel, fleet.station[channel], 0 * channel):
            moments, which = np.unique(scope * cells.stride + frame, return_inverse=True)
            self._scopes.append((which, moments.searchsorted(moments + _EDGES[:, None]).astype(np.int32)))

    def believe(self, bad: np.ndarray, error: np.ndarray, swing: np.ndarray, rise: np.ndarray, size: np.ndarray) -> None:
        """Take each candidate's probability, its standing in units of its noise, and the logarithm of its error."""
        self._bad, self._sign, self._size = bad, np.where(error < 0, -1, 1), size
        odd, gross = np.log1p(np.square(error / 3)) / 4, np.log1p(np.minimum(abs(error) / swing, 100))
        lead = self._sign * np.minimum(odd, 1)
        parts = [bad, (1 - bad) * odd, bad * self._sign, bad * gross, bad * size, bad * size**2]
        # Whether errors come in whole frames, or each by itself.
        moment = self._scopes[2][0]
        parts.append(bad * (np.bincount(moment, bad)[moment] - bad) / max(self._widths[2] - 1, 1))
        parts += [np.square(odd) / (np.square(odd) + 0.1), odd, np.log1p(np.square(rise / 4)) / 4, lead, lead * self._vm, lead * self._im]
        self._totals, self._stands = [], parts[7]
        for (which, edges), rows in zip(self._scopes, (parts[:7], parts, parts), strict=True):
            totals = np.zeros((edges.shape[1] + 1, len(rows)))
            for column, row in enumerate(rows):
                totals[1:, column] = np.bincount(which, row)
            self._totals.append(totals.cumsum(axis=0))

    def features(self, index: np.ndarray) -> np.ndarray:
        """(feature, cell), for some of the candidates."""
        sign, at = self._sign[index], self._at[index]
        # (span, part, cell)
        own, station, everyone = (
            np.diff(totals[edges[:, which[index]]], axis=0).transpose(0, 2, 1)
            for (which, edges), totals in zip(self._scopes, self._totals, strict=True)
        )
        place = np.minimum(self._at.searchsorted(at + _BESIDE[:, None]), len(self._at) - 1)
        rows = [*np.where(self._at[place] == at + _BESIDE[:, None], 2 * self._bad[place] - 1, -1.5)]
        rows += [*np.arcsinh(own[[1, 2, 4, 5], :2].reshape(8, -1)) / 2]
        # Errors further off show how common they are, and what they are like on this channel.
        far = own[[0, 1, 5, 6]].sum(axis=0)
        count = np.maximum(far[0], 0.01)
        usual = far[4] / count
        rows += [
            far[2] / (count + 1) * sign,
            np.where(count > 0.5, (self._size[index] - usual).clip(-6, 6), 0),
            np.where(count > 1.5, np.sqrt((far[5] / count - usual**2).clip(0, 9)), 1),
        ]
        for sums, width in zip((own, station, everyone), self._widths, strict=True):
            cells = self._frames[index] * (width if np.isscalar(width) else width[index])
            far = sums[[0, 1, 5, 6], :7].sum(axis=0)
            rows += [*np.log(far[:2].clip(0) / cells + 3e-4) / 3 + 1.5, np.arcsinh(far[0]) / 3, *far[[3, 6]] / (far[0] + 1)]
        for sums in (station, everyone):
            # Beyond a couple of dozen channels, a share says as much as a count.
            width = self._widths[1][index] if sums is station else self._widths[2]
            others = sums[1:6, :4].copy()
            others -= own[1:6, :4]
            others *= np.minimum(24 / width, 1)
            now = sums[3, 8:] * np.minimum(24 / width, 1)
            # How far the cells that stand out, in its frame and beside it, exceed what errors would bring by chance.
            rate = (sums[[0, 1, 5, 6], 0].sum(axis=0).clip(0) + 0.1) / self._frames[index]
            for count, expected in ((sums[3, 7] - self._stands[index], rate), (sums[[2, 4], 7].sum(axis=0), 6 * rate)):
                rows.append(np.arcsinh((count - expected) / np.sqrt(expected + 0.02)) / 2)
            rows += [*np.arcsinh(2 * others[:, :2].reshape(10, -1)) / 2, others[2, 3] / (others[2, 0] + 0.3)]
            rows += [*np.arcsinh(np.array([others[2, 2] * sign, now[0], now[1], now[2] * sign, now[3], now[4]])) / 2]
        return np.array(rows, np.float32)
