"""What the network is told about a candidate and those around it, free of units: (feature, cell), or a list of rows."""

from typing import NamedTuple

import numpy as np

from banasdr.prepare.screen.fleet import QUANTITIES, Fleet
from banasdr.prepare.screen.neighbours import REACH, Around, FlatSeries, Neighbours, bends, quantum
from banasdr.series import robust
from banasdr.series.angles import shortest

NEAR, WIDE = 20, (20, 6)
"""Readings on either side; and how many are sampled further out, at what step."""
_PATCH = 4
_EDGES = np.array([-REACH, -12, -3, 0, 1, 4, 13, REACH + 1])
"""Of the spans of frames that are summed over."""
_NOW, _BESIDE, _AROUND, _NEAR, _FAR = 3, [2, 4], [1, 2, 4, 5], slice(1, 6), [0, 1, 5, 6]
_FRAMES = np.array([-4, -3, -2, -1, 1, 2, 3, 4])
_MOST_CHANNELS = 24
"""Beyond this many, a share says as much as a count."""


class Standing(NamedTuple):
    """How each cell stands to some neighbours."""

    signed: np.ndarray
    """Features that change sign with the readings."""
    sizes: np.ndarray
    error: np.ndarray
    """The cell less the line through its two neighbours, in `noise`."""
    noise: np.ndarray
    swing: np.ndarray
    """How far the channel strays over some 240 frames, in `noise`."""
    rise: np.ndarray
    """The change of level across the cell, in `noise`."""


def standing(near: Around, wide: Around) -> Standing:
    bend = bends(near)
    size, reach = abs(bend), robust.largest(near.delta)
    low, usual, high = robust.quantiles(size, 0.2, 0.5, 0.85)
    step = np.nan_to_num(quantum(near), posinf=0)
    noise = np.fmax(np.fmax(usual + low, 0.5 * step), np.maximum(1e-7 * reach, 1e-200))
    delta, far, bend = ((each / noise[:, None]).clip(-1e9, 1e9).astype(np.float32) for each in (near[0], wide[0], bend))
    y, t = delta.T[NEAR - 7 : NEAR + 7].copy(), near.lag.T[NEAR - 7 : NEAR + 7].copy()  # rows 6 and 7 flank the cell

    def line(a: int, b: int) -> np.ndarray:
        return (y[a] * t[b] - y[b] * t[a]) / (t[b] - t[a])

    across, left, right = line(6, 7), line(5, 6), line(7, 8)
    cubic = ((left * t[7] - across * t[5]) / (t[7] - t[5]), (across * t[8] - right * t[6]) / (t[8] - t[6]))
    cubic = (cubic[0] * t[8] - cubic[1] * t[5]) / (t[8] - t[5])
    error = -np.nan_to_num(np.where(np.isnan(across), np.fmax(left, right), across))
    close = robust.mean(delta[:, NEAR - 5 : NEAR + 5])
    least, lower, middle, upper, most = robust.quantiles(np.hstack([delta[:, ::3], far]), 0, 0.1, 0.5, 0.9, 1)
    before, after = delta[:, :NEAR], delta[:, NEAR:]
    levels = [robust.mean(part) for part in (far[:, : WIDE[0]], before, after, far[:, WIDE[0] :], far)]
    spreads = [
        np.sqrt(robust.mean(np.square(part - level[:, None])))
        for part, level in zip((far[:, : WIDE[0]], before, after, far[:, WIDE[0] :], far), levels, strict=True)
    ]
    swing = np.fmax(spreads[-1], 0.3)
    rise = np.nan_to_num(y[7] + y[8] - y[5] - y[6]) / 2
    skipping = [line(*pair) for pair in ((5, 7), (6, 8), (4, 9), (4, 6), (7, 9))]  # in case a neighbour is bad too
    guesses = np.array([across, left, right, cubic, close, middle, *skipping, y[6], y[7]])
    unrest = abs(bend)
    sides = [robust.mean(unrest[:, NEAR - 1 + a : NEAR - 1 + b]) for a, b in ((-19, -5), (-5, -1), (1, 5), (5, 19))]
    rough = np.fmax(np.fmax(sides[1], sides[2]), 0.5)
    signed = [
        *np.arcsinh(y / 2) / 3,
        *np.arcsinh(guesses[:-2] / 2) / 2,
        *np.arcsinh(guesses / swing),
        *np.arcsinh(y[2:12] / (abs(error) + 1) * 3) / 2,
        np.arcsinh(error / rough) / 2,
        np.arcsinh(rise) / 3,
        np.arcsinh((levels[2] - levels[1]) / np.fmax(np.fmin(spreads[1], spreads[2]), 0.3)),
        np.arcsinh((most + least) / swing) / 2,
        np.arcsinh((upper + lower - 2 * middle) / swing),
        np.arcsinh(np.fmax(least, 0) / swing + np.fmin(most, 0) / swing),
    ]
    sizes = [
        *np.log(np.fmin(abs(t[5:9]), 200)) / 2,
        *np.log(np.array([*sides, *spreads, most - least, abs(rise)]) + 0.3) / 3,
        *np.log(unrest.T[NEAR - 4 : NEAR + 2] + 0.3) / 3,
        *np.log(np.array([low, high, step]) / noise + 0.05) / 2,
        *(np.count_nonzero(side == side, axis=1) / NEAR for side in (before, after)),
        *np.isnan(t[[4, 9]]),
        robust.mean(np.where(np.isnan(bend), np.nan, np.diff(delta)[:, 1:] == 0).astype(np.float32)),
        np.log(robust.mean(abs(np.diff(delta))) + 0.1) / 2,
    ]
    return Standing(_stack(signed), _stack(sizes), error, noise, swing, rise)


def support(near: Around, own: Standing) -> tuple[np.ndarray, np.ndarray]:
    """Signed features and sizes, of how well raw readings back a cell. Among dense errors, only good ones agree."""
    delta = (near.delta / own.noise[:, None]).clip(-1e9, 1e9).astype(np.float32)
    y, t = delta.T[NEAR - 4 : NEAR + 4].copy(), near.lag.T[NEAR - 4 : NEAR + 4].copy()
    a, b = np.triu_indices(8, 1)
    lines = np.sort(abs((y[a] * t[b] - y[b] * t[a]) / (t[b] - t[a])).T, axis=1).T
    nearest = np.sort(abs(delta[:, NEAR - 10 : NEAR + 10]), axis=1).T
    ordered = np.sort(delta, axis=1)
    signed, sizes = [robust.mean(np.sign(delta))], [*np.log(lines[[0, 1, 3, 7]] + 1e-3) / 3]
    sizes += [*np.log(nearest[[0, 1, 2, 4, 7, 11]] + 1e-3) / 3]
    for count in (6, 14):  # the tightest clusters of this many
        widths = np.nan_to_num(ordered[:, count:] - ordered[:, :-count], nan=np.inf)
        first = widths.argmin(axis=1) + np.arange(len(delta)) * 2 * NEAR
        low, high = ordered.take(first), ordered.take(first + count)
        signed.append(np.arcsinh((low + high) / (high - low + 1e-3)) / 3)
        sizes.append(np.log(high - low + 1e-3) / 3)
    return _stack(signed), _stack(sizes)


def level(value: np.ndarray, own: Standing) -> list[np.ndarray]:
    """The reading beside zero: a zero, a lost sign and a slipped decimal point each leave a mark."""
    value = (value / own.noise).clip(-1e15, 1e15)
    expected = value - own.error
    slips = np.min([abs(value * factor - expected) for factor in (-1, 0.1, 10)], axis=0)
    return [
        np.log1p(abs(expected)) / 6,
        np.arcsinh(10 * own.error * np.sign(expected) / (abs(expected) + 1)) / 3,
        np.log((abs(value) + 1) / (abs(expected) + 1)).clip(-8, 8) / 2,
        np.log((slips + 1) / (abs(own.error) + 1)).clip(-8, 2) / 3,
        value == 0,
        value * expected < 0,
    ]


def identity(channel: np.ndarray, frame: np.ndarray, cells: FlatSeries, fleet: Fleet, rate: float) -> list[np.ndarray]:
    """What the channel measures, and how many others could bear witness."""
    station, seen = fleet.station[channel], cells.grid == cells.grid
    present = fleet.totals(seen)
    kinds = np.array([len(set(fleet.quantity[members])) for members in fleet.stations])
    return [
        *(fleet.quantity[channel] == np.arange(len(QUANTITIES))[:, None]),
        np.full(len(channel), np.log(np.clip(rate, 1, 240) / 30)),
        np.log(np.minimum(np.bincount(fleet.station), 30))[station] / 2,
        np.full(len(channel), np.log(min(len(seen), 30)) / 2),
        np.log(np.minimum(present[station, frame], 30)) / 2,
        np.log(np.minimum(present[-1, frame], 30)) / 2,
        np.log(kinds)[station],
    ]


def likeness(at: np.ndarray, strength: np.ndarray, cells: FlatSeries, fleet: Fleet) -> list[np.ndarray]:
    """How alike a cell's surroundings are on the channels that stand out most in its frame. An event has one shape."""
    channel, frame = cells.place(at)
    patch = shortest(cells.window(at, _PATCH) - cells.flat[at, None], fleet.period[channel, None])
    seen = (patch == patch).astype(np.float32)
    patch = np.nan_to_num(patch / (robust.largest(patch)[:, None] + 1e-300)).astype(np.float32)

    def dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", one, other)

    rows = []
    for group in (frame * len(fleet.stations) + fleet.station[channel], frame):
        order = np.lexsort((-strength, group))
        rank, ordered = np.empty_like(order), np.append(group[order], [-1] * 4)
        rank[order] = np.arange(len(at))
        first, misfits = group[order].searchsorted(group), []
        for place in range(3):
            partner = first + place + (first + place >= rank)
            other = order[np.minimum(partner, len(at) - 1)]
            both = seen * seen[other]
            count, x, y = dot(both, both), patch * both, patch[other] * both
            sx, sy = dot(x, both), dot(y, both)
            spread = (dot(x, x) - sx * sx / count) * (dot(y, y) - sy * sy / count)
            misfit = 1 - (dot(x, y) - sx * sy / count) ** 2 / np.maximum(spread, 1e-12)
            misfits.append(np.where((ordered[partner] == group) & (count > 3), np.log(misfit.clip(3e-4, 1)) / 3, 0.5))
        rows += [np.min(misfits, axis=0), np.max(misfits, axis=0), misfits[0]]
    return rows


def describe(neighbours: Neighbours, at: np.ndarray) -> tuple[Standing, Around]:
    near, wide = neighbours.around(at, NEAR, WIDE)
    return standing(near, wide), near


def _stack(rows: list[np.ndarray]) -> np.ndarray:
    table = np.array(rows, np.float32)
    table[np.isnan(table)] = 0
    return table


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
