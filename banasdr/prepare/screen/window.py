"""What the detectors share: who belongs to which PMU, the readings on one footing, and the verdicts so far."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from banasdr.channels import Channel
from banasdr.flags import CLEARLY_BAD, Reason
from banasdr.prepare.screen import series

MARGIN = 256
"""Frames that a block borrows from each of its neighbours."""
CERTAIN = 0.999
UNDECIDED = 0.5
WILDEST = 1e7
"""In units of noise. Clipping here keeps a stray 1e38 from overflowing."""


class Layout:
    """The channels' quantities and groups."""

    def __init__(self, channels: Sequence[Channel]) -> None:
        self.quantity = np.array([channel.quantity for channel in channels])
        self.period = np.array([channel.period or np.nan for channel in channels])
        self.angle = ~np.isnan(self.period)
        self.everything = np.arange(len(channels))
        self.stations = _group([channel.station for channel in channels])
        """Channels of no known station count as one station."""
        self.station: np.ndarray = np.empty(len(channels), int)
        for number, members in enumerate(self.stations):
            self.station[members] = number
        self.unplaced = np.array([not channel.station and channel.quantity == "other" for channel in channels])
        terminals = _group([(channel.station, channel.terminal) for channel in channels])
        alone = self.everything[self.unplaced, None]
        groups = [*self.stations, *(members for members in terminals if len(members) > 3), *alone]
        magnitudes: dict = {(channel.terminal, channel.quantity): index for index, channel in enumerate(channels)}
        partners = ((channel.terminal, {"va": "vm", "ia": "im"}.get(channel.quantity)) for channel in channels)
        self.magnitude = np.array([magnitudes.get(partner, index) for index, partner in enumerate(partners)])
        """For an angle, the channel that holds its phasor's length. For any other channel, itself."""
        kinds = np.array([len(set(self.quantity[members])) for members in self.stations])
        self.watched = (kinds[self.station] > 1) & (self.quantity != "other")
        """Whether its PMU also measures another quantity, which a real event would disturb as well."""
        self.devices = list({tuple(members): members for members in groups}.values())
        """Each set of channels that may fail as one. A station may hold a PMU for each terminal."""

    def having(self, *quantities: str) -> np.ndarray:
        return np.logical_or.reduce([self.quantity == quantity for quantity in quantities])

    def per_station(self, values: np.ndarray) -> np.ndarray:
        """Sums of (channel, time) values, as (station, time)."""
        return np.array([values[members].sum(axis=0, dtype=np.float32) for members in self.stations])


def _group(keys: Sequence[Any]) -> list[np.ndarray]:
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    return [np.array(indices) for indices in members.values()]


class Verdicts:
    """Per cell, (channel, time). The strongest verdict on a reading stands."""

    def __init__(self, seen: np.ndarray) -> None:
        self.seen = seen
        self.probability = np.zeros(seen.shape, np.float32)
        self.reason = np.zeros(seen.shape, np.uint8)
        self.spared = np.zeros(seen.shape, bool)
        """Readings that belong to an event or an offset, which are no spikes."""

    def mark(self, cells: Any, probability: float | np.ndarray, reason: Reason) -> None:
        stronger = self.seen[cells] & (probability > self.probability[cells])
        self.probability[cells] = np.where(stronger, probability, self.probability[cells])
        self.reason[cells] = np.where(stronger, reason, self.reason[cells])

    def without_bad(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.probability >= CLEARLY_BAD, np.nan, values)


@dataclass(frozen=True)
class Signals:
    """Readings free of units, offsets, wrapping and drift."""

    values: np.ndarray
    """(channel, time), in units of the channel's usual step from one reading to the next."""
    unit: np.ndarray
    """That step in the channel's own unit; in radians for an angle."""
    quantum: np.ndarray
    """The step of a channel that often repeats itself, in units of the usual one; else zero."""

    @classmethod
    def of(cls, raw: np.ndarray, layout: Layout) -> "Signals":
        values = raw - series.quantile(raw[:, :: 1 + raw.shape[1] // 128], 0.5)[:, None]
        sparse = np.isnan(values).all(axis=1)
        values[sparse] = raw[sparse] - series.quantile(raw[sparse], 0.5)[:, None]
        values[layout.angle] *= 2 * np.pi / layout.period[layout.angle, None]
        change = series.steps(values)
        change[layout.angle] = series.wrap(change[layout.angle])
        size = abs(change)
        still = size < np.where(layout.angle, 1e-12, 1e-100)[:, None]
        coarse = still.sum(axis=1) > 0.1 * (size >= 0).sum(axis=1)
        quantum = np.zeros(len(raw))
        quantum[coarse] = series.quantile(np.where(still[coarse], np.nan, size[coarse]), 0.25)
        if layout.angle.any():
            values[layout.angle] = _unwind(values[layout.angle], change[layout.angle])
            size[layout.angle] = abs(series.steps(values[layout.angle]))
        unit = np.fmax(series.quantile(size, 0.6) / 0.84, 0.6 * quantum)
        unit = np.where(np.isnan(quantum) | ~(unit > 1e-100), 1.0, np.maximum(unit, 1e-9 * layout.angle))
        bound = WILDEST * unit[:, None]
        scaled = np.clip(values, -bound, bound, out=values) / unit[:, None]
        return cls(scaled.astype(np.float32), unit, np.nan_to_num(quantum / unit, nan=1.0).astype(np.float32))


def _unwind(angles: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Angles less their mean drift, and continuous."""
    adjacent = np.where(np.isnan(np.roll(angles, 1, axis=1)), np.nan, change)
    drift = np.nan_to_num(series.quantile(adjacent, 0.5))
    angles = angles - drift[:, None] * np.arange(angles.shape[1])
    guide = angles.copy()
    # One reading half a turn off would add a whole turn to all that follow. The mean direction ignores it.
    wild = (abs(series.wrap(np.diff(angles))) > np.pi / 2).any(axis=1)
    if wild.any():
        guide[wild] = np.angle(series.moving_sum(np.nan_to_num(np.exp(1j * angles[wild])), 12))
    turns = np.rint(np.nan_to_num(series.steps(guide)) / (2 * np.pi)).cumsum(axis=1)
    angles = guide - 2 * np.pi * turns + series.wrap(angles - guide)
    return angles - series.quantile(angles, 0.5)[:, None]
