"""Keep filled P and Q consistent with the repaired phasors, where the recording's own P and Q follow from them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel

_TOLERANCE = 1e-3
"""Of the apparent power. A power follows from the phasors if it is this close, and closer than it is to its mean."""
_NEWTON_STEPS = 3
_PHASORS_TRIED = 12


class Law(NamedTuple):
    """powers = gain * vm * im * cos(va - ia - phase), with a phase of zero for P and a quarter turn for Q."""

    columns: np.ndarray
    """vm, im, va, ia, and then the one or two powers."""
    radians: np.ndarray
    """Per unit of va, and of ia."""
    phase: np.ndarray
    gain: np.ndarray
    residual: np.ndarray

    def terms(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The powers that the phasors in (..., column) cells imply, and their derivatives by each phasor part."""
        vm, im, va, ia = (cells[..., [index]] for index in range(4))
        angle = va * self.radians[0] - ia * self.radians[1] - self.phase
        along, across = self.gain * np.cos(angle), self.gain * vm * im * np.sin(angle)
        slopes = [im * along, vm * along, -across * self.radians[0], across * self.radians[1]]
        return vm * im * along, np.stack(slopes, axis=-1)


@dataclass(frozen=True)
class PowerBalance:
    laws: tuple[Law, ...]
    values: np.ndarray
    kept: np.ndarray
    std: np.ndarray

    @classmethod
    def learn(
        cls, values: np.ndarray, kept: np.ndarray, std: np.ndarray, channels: Sequence[Channel]
    ) -> "PowerBalance":
        usable = ~np.isnan(std[0])
        laws = []
        for candidates in _terminals(channels, usable):
            holding = [law for columns in candidates if (law := _learn(columns, values, kept, channels))]
            laws += sorted(holding, key=lambda law: (-len(law.gain), law.residual.sum()))[:1]
        return cls(tuple(laws), values, kept, std)

    def settle(self, estimate: np.ndarray) -> np.ndarray:
        """Move the fills of (..., time, channel) values, each as far as it is uncertain, until the laws hold."""
        settled = ~self.kept
        for law in self.laws:
            rows = np.flatnonzero(~self.kept[:, law.columns].all(axis=1))
            at = (rows[:, None], law.columns)
            cells = np.where(self.kept[at], self.values[at], estimate[..., at[0], at[1]])
            variance = np.where(settled[at], self.std[at] ** 2, 0)
            identity = np.eye(len(law.gain))
            for _ in range(_NEWTON_STEPS):
                implied, slopes = law.terms(cells)
                jacobian = np.concatenate([slopes, np.broadcast_to(-identity, (*implied.shape, len(identity)))], -1)
                spread = jacobian * variance[:, None]
                covariance = spread @ jacobian.mT + identity * law.residual**2
                cells += (spread.mT @ np.linalg.solve(covariance, (cells[..., 4:] - implied)[..., None]))[..., 0]
            estimate[..., at[0], at[1]] = np.where(settled[at], cells, estimate[..., at[0], at[1]])
            settled[:, law.columns] = False  # a bus voltage that several lines share moves only once
        return estimate

    def narrow(self, std: np.ndarray) -> np.ndarray:
        """A power whose phasors were all read is as certain as its law."""
        std = std.copy() if self.laws else std
        for law in self.laws:
            powers = law.columns[4:]
            implied = self.kept[:, law.columns[:4]].all(axis=1, keepdims=True) & ~self.kept[:, powers]
            std[:, powers] = np.where(implied, np.minimum(std[:, powers], law.residual), std[:, powers])
        return std


def _terminals(channels: Sequence[Channel], usable: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each terminal that has a power, the sets of columns that may obey a law.

    Names seldom say which voltage and current a power comes from, so each of the station's is tried.
    """
    stations: dict[str, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for index, channel in compress(enumerate(channels), usable):
        stations[channel.station][channel.terminal].setdefault(channel.quantity, index)
    for terminals in stations.values():
        for own in terminals.values():
            if powers := [own[power] for power in "pq" if power in own]:
                volts, amps = (_phasors([own], kind) or _phasors(terminals.values(), kind) for kind in "vi")
                yield [np.array([vm, im, va, ia, *powers]) for vm, va in volts for im, ia in amps]


def _phasors(terminals: Iterable[dict[str, int]], kind: str) -> list[tuple[int, int]]:
    found = [(own[kind + "m"], own[kind + "a"]) for own in terminals if kind + "m" in own and kind + "a" in own]
    return found[:_PHASORS_TRIED]


def _learn(columns: np.ndarray, values: np.ndarray, kept: np.ndarray, channels: Sequence[Channel]) -> Law | None:
    cells = values[:, columns][kept[:, columns].all(axis=1)]
    turn = np.array([channels[index].period or np.nan for index in columns[2:4]])
    if len(cells) < 8 or len(cells) == len(values) or np.isnan(turn).any():
        return None
    phase = np.array([0 if channels[index].quantity == "p" else np.pi / 2 for index in columns[4:]])
    basis = Law(columns, 2 * np.pi / turn, phase, np.ones(len(phase)), phase).terms(cells)[0]
    powers = cells[:, 4:]
    gain = (basis * powers).sum(axis=0) / np.maximum((basis**2).sum(axis=0), np.finfo(float).tiny)
    residual = np.sqrt(((powers - gain * basis) ** 2).mean(axis=0))
    apparent = np.abs(gain * (cells[:, 0] * cells[:, 1]).mean())
    holds = residual < np.minimum(_TOLERANCE * apparent, powers.std(axis=0) / 2)
    if not holds.any():
        return None
    residual = np.maximum(residual, 1e-7 * apparent)  # keeps the solve regular where the law is exact
    return Law(np.r_[columns[:4], columns[4:][holds]], 2 * np.pi / turn, phase[holds], gain[holds], residual[holds])
