"""What the network is told about a candidate, free of units. Each function gives (feature, cell), or a list of rows."""

from typing import NamedTuple

import numpy as np

from banasdr.prepare.screen.fleet import QUANTITIES, Fleet
from banasdr.prepare.screen.neighbours import Around, FlatSeries, Neighbours, bends, quantum
from banasdr.series import robust
from banasdr.series.angles import shortest

NEAR, WIDE = 20, (20, 6)
"""Readings on either side; and how many are sampled further out, at what step."""
_PATCH = 4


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
