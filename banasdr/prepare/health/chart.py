"""Some minutes of a fleet's vitals, and what the checks note on them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from banasdr.channels import Channel, is_mains
from banasdr.prepare.health.vitals import LASTING, TICKS, Vitals
from banasdr.prepare.screen.fleet import Fleet
from banasdr.series import robust
from banasdr.series.angles import shortest
from banasdr.series.gaps import spans

Kind = Literal[
    "dead", "stuck", "noisy", "angle_sign", "frequency_sign", "time_shift", "frequency_bias", "clock_drift",
    "scale_step", "angle_step",
]  # fmt: skip
Rows = Sequence[int] | np.ndarray

_IDLE = 0.015
"""Noise, as a share of a magnitude, above which there is nothing behind the input."""


class Symptom(NamedTuple):
    station: str
    kind: Kind
    start: float
    stop: float
    """Seconds."""
    channels: tuple[Channel, ...]
    evidence: str
    step: float = 0.0
    """If the fault lasts until it is undone: its size, as a logarithm or in radians."""
    unless_live: bool = False
    """It stands only if its channels never come to life."""


@dataclass
class Habit:
    """What a channel was like before the chart begins."""

    noise: float = np.inf
    quantum: float = np.inf
    stuck_at: float = np.nan
    lived: bool = False


class Chart:
    """Arrays are (channel, second). A check blanks what it has explained, so that no later one is misled by it."""

    def __init__(self, vitals: Vitals, habits: defaultdict[Channel, Habit]) -> None:
        self.first, self.channels, self.fleet = vitals.first, vitals.channels, Fleet(vitals.channels)
        self.ticks, self.habits = vitals.ticks.copy(), [habits[channel] for channel in vitals.channels]
        self.low, self.level, self.high, self.noise, self.cuts = vitals.figures.copy()
        self.seconds, self.symptoms = self.level.shape[1], list[Symptom]()
        fleet, self.seen = self.fleet, self.level == self.level
        self.sizes, hertz = fleet.having("vm", "im"), fleet.having("f")
        self.live, self.peak = self.seen.copy(), robust.largest(self.track(slice(None)))
        level = self.level[self.sizes]
        rough = np.pad(self.noise[self.sizes] / level, ((0, 0), (2, 2)), constant_values=np.nan)
        idle = robust.median(sliding_window_view(rough, 5, axis=1)) > _IDLE
        usual = robust.median(np.where(idle | (level <= 0), np.nan, level))[:, None]
        self.live[self.sizes] = (level > 0) & (~idle | (abs(level / usual - 1) < 0.2))
        self.live &= self.live[fleet.length] | ~self.seen[fleet.length]
        self.nominal = np.where(robust.median(np.where(is_mains(self.level), self.level, np.nan)) < 55, 50, 60)
        self.live[hertz] &= abs(self.level[hertz] - self.nominal[hertz, None]) < 5
        volts = fleet.having("vm")[:, None]
        self.unfed = (fleet.totals(self.seen & volts) > 0) & (fleet.totals(self.live & volts) == 0)
        """(station, second): none of its voltages is live."""
        self.live[~self.sizes] &= ~self.unfed[fleet.station[~self.sizes]]
        self.ticks[~self.live] = np.nan

    def beside(self, row: int, *quantities: str) -> np.ndarray:
        """The channels of these quantities at a channel's station."""
        members = self.fleet.stations[self.fleet.station[row]]
        return members[self.fleet.having(*quantities)[members]]

    def quantum(self, row: int) -> float:
        """The finest step that a channel has shown."""
        values = np.unique(np.array([self.low[row], self.level[row], self.high[row]])[:, self.seen[row]])
        return min(self.habits[row].quantum, np.diff(values).min(initial=np.inf))

    def amount(self, row: int, value: float, digits: int = 6) -> str:
        channel = self.channels[row]
        return f"{value:.{digits}g} {channel.unit or ('Hz' if channel.quantity == 'f' else '')}".strip()

    def note(self, kind: Kind, rows: Rows, start: float, stop: float, evidence: str, **more: Any) -> None:
        channels = tuple(self.channels[row] for row in rows)
        span = self.first + float(start), self.first + float(stop)
        self.symptoms.append(Symptom(channels[0].station, kind, *span, channels, evidence, **more))

    def blank(self, rows: Rows, start: int, stop: int) -> None:
        span = slice(max(start - 1, 0), stop + 1)
        self.ticks[rows, span], self.live[rows, span] = np.nan, False

    def track(self, rows: Rows | int | slice, start: int = 0, stop: int | None = None) -> np.ndarray:
        """(channel, tick)."""
        part = self.ticks[rows, start:stop]
        return part.reshape(*part.shape[:-2], part.shape[-2] * TICKS)

    def turns(self, rows: np.ndarray, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self.track(rows, start, stop) / self.fleet.period[rows, None].astype(np.float32)

    def pulse(self, rows: np.ndarray, start: int = 0, stop: int | None = None) -> np.ndarray:
        """(channel, tick): the slopes of angles, in hertz."""
        return shortest(np.diff(self.turns(rows, start, stop), prepend=np.float32(np.nan)), np.float32(1)) * TICKS


def lasting(ayes: np.ndarray, noes: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """The row, start and stop of each long span in which the ayes have it. A second may abstain."""
    for row in np.flatnonzero(ayes.sum(axis=1) >= LASTING):
        balance = robust.moving_sum(ayes[row].astype(int) - noes[row], 3)
        for start, stop in spans(robust.hold(np.where(balance, balance, np.nan)) > 0):
            if len(found := start + np.flatnonzero(ayes[row, start:stop])) >= LASTING:
                yield int(row), int(found[0]), int(found[-1]) + 1


def spread(values: np.ndarray) -> np.ndarray:
    low, high = robust.quantiles(values, 0.15, 0.85)
    return high - low


def follows(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two frequencies wander together, whatever their levels."""
    return bool(spread(one - other) < 0.5 * spread(one + other))
