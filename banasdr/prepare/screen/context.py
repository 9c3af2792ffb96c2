"""What is believed of the other candidates around one: on its own channel, in its PMU, and in the whole recording."""

from typing import NamedTuple

import numpy as np

from banasdr.prepare.screen.features import Standing
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH, FlatSeries

_EDGES = np.array([-REACH, -12, -3, 0, 1, 4, 13, REACH + 1])
"""Of the spans of frames that are summed over."""
_NOW, _BESIDE, _AROUND, _NEAR, _FAR = 3, [2, 4], [1, 2, 4, 5], slice(1, 6), [0, 1, 5, 6]
_FRAMES = np.array([-4, -3, -2, -1, 1, 2, 3, 4])
_MOST_CHANNELS = 24
"""Beyond this many, a share says as much as a count."""


class Tallies(NamedTuple):
    """What each candidate adds to the sums."""

    bad: np.ndarray
    stir: np.ndarray
    """How far it stands out, if it is good."""
    signed: np.ndarray
    gross: np.ndarray
    """If it is bad: its sign, and its error in swings."""
    size: np.ndarray
    square: np.ndarray
    """If it is bad: the logarithm of its error, and the square of that."""
    frame_share: np.ndarray
    """If it is bad: the share of its frame that is bad too."""
    stands: np.ndarray
    odd: np.ndarray
    """Whether it stands out, and how far."""
    step: np.ndarray
    lead: np.ndarray
    voltage: np.ndarray
    current: np.ndarray
    """The way in which it stands out: any channel, a voltage, and a current."""


class Context:
    """Sums over the candidates near each one. Other cells are taken to be good and calm, so they cost nothing."""

    def __init__(self, at: np.ndarray, cells: FlatSeries, fleet: Fleet) -> None:
        channel, frame = cells.place(at)
        self._at, self._vm, self._im = at, fleet.having("vm")[channel], fleet.having("im")[channel]
        self._frames = np.minimum(frame + REACH + 1, cells.frames) - np.maximum(frame - REACH, 0)
        in_pmu = np.bincount(fleet.station)[fleet.station[channel]]
        self._widths = np.array(np.broadcast_arrays(1, in_pmu, len(fleet.station)))
        self._scopes = []
        for scope in (channel, fleet.station[channel], 0 * channel):
            moments, which = np.unique(scope * cells.stride + frame, return_inverse=True)
            self._scopes.append((which, moments.searchsorted(moments + _EDGES[:, None]).astype(np.int32)))

    def believe(self, bad: np.ndarray, now: Standing) -> None:
        """Take the probability that each candidate is bad, and how it stands to the readings believed good."""
        self._sign, self._size = np.where(now.error < 0, -1, 1), np.log((abs(now.error) + 1) * now.noise)
        odd, moment = np.log1p(np.square(now.error / 3)) / 4, self._scopes[2][0]
        lead = self._sign * np.minimum(odd, 1)
        self._own = Tallies(
            bad=bad,
            stir=(1 - bad) * odd,
            signed=bad * self._sign,
            gross=bad * np.log1p(np.minimum(abs(now.error) / now.swing, 100)),
            size=bad * self._size,
            square=bad * self._size**2,
            frame_share=bad * (np.bincount(moment, bad)[moment] - bad) / np.maximum(self._widths[2] - 1, 1),
            stands=np.square(odd) / (np.square(odd) + 0.1),
            odd=odd,
            step=np.log1p(np.square(now.rise / 4)) / 4,
            lead=lead,
            voltage=lead * self._vm,
            current=lead * self._im,
        )
        self._totals = []
        for which, edges in self._scopes:
            totals = np.zeros((edges.shape[1] + 1, len(self._own)))
            for column, row in enumerate(self._own):
                totals[1:, column] = np.bincount(which, row)
            self._totals.append(totals.cumsum(axis=0))

    def features(self, index: np.ndarray) -> np.ndarray:
        """(feature, cell), for some of the candidates."""
        sign, at, frames, widths = self._sign[index], self._at[index], self._frames[index], self._widths[:, index]
        # Each is (tally, span, cell).
        scopes = [
            np.diff(totals[edges[:, which[index]]], axis=0).transpose(2, 0, 1)
            for (which, edges), totals in zip(self._scopes, self._totals, strict=True)
        ]
        own, fars = Tallies(*scopes[0]), [Tallies(*sums[:, _FAR].sum(axis=1)) for sums in scopes]
        place = np.minimum(self._at.searchsorted(at + _FRAMES[:, None]), len(self._at) - 1)
        rows = [*np.where(self._at[place] == at + _FRAMES[:, None], 2 * self._own.bad[place] - 1, -1.5)]
        rows += [np.arcsinh(each[span]) / 2 for span in _AROUND for each in (own.bad, own.stir)]

        # Errors further off show what they are like on this channel, and how common they are in each scope.
        count = np.maximum(fars[0].bad, 0.01)
        usual = fars[0].size / count
        rows += [
            fars[0].signed / (count + 1) * sign,
            np.where(count > 0.5, (self._size[index] - usual).clip(-6, 6), 0),
            np.where(count > 1.5, np.sqrt((fars[0].square / count - usual**2).clip(0, 9)), 1),
        ]
        for far, width in zip(fars, widths, strict=True):
            rows += [np.log(each.clip(0) / (frames * width) + 3e-4) / 3 + 1.5 for each in (far.bad, far.stir)]
            rows += [np.arcsinh(far.bad) / 3, far.gross / (far.bad + 1), far.frame_share / (far.bad + 1)]

        for sums, far, width in zip(scopes[1:], fars[1:], widths[1:], strict=True):
            # How far the cells that stand out, in its frame and beside it, exceed what errors would bring by chance.
            stands, rate = Tallies(*sums).stands, (far.bad.clip(0) + 0.1) / frames
            for count, chance in ((stands[_NOW] - self._own.stands[index], rate), (stands[_BESIDE].sum(0), 6 * rate)):
                rows.append(np.arcsinh((count - chance) / np.sqrt(chance + 0.02)) / 2)
            weight = np.minimum(_MOST_CHANNELS / width, 1)
            others, now = (sums[:4] - scopes[0][:4]) * weight, Tallies(*sums[:, _NOW] * weight)
            bad, stir, signed, gross = others
            rows += [np.arcsinh(2 * each) / 2 for pair in zip(bad[_NEAR], stir[_NEAR], strict=True) for each in pair]
            rows.append(gross[_NOW] / (bad[_NOW] + 0.3))
            together = signed[_NOW] * sign, now.odd, now.step, now.lead * sign, now.voltage, now.current
            rows += [np.arcsinh(each) / 2 for each in together]
        return np.array(rows, np.float32)
