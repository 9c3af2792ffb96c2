"""Split a wide recording into small groups of channels, so that the cost grows in step with the width."""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel
from banasdr.series.gaps import find_runs, interpolate

WIDEST = 24
"""Up to this many channels are fitted as one."""
STRETCH, SLIGHT = 2250, 0.08
"""Past so many frames, a group that loses less than this share is learned once, and its long gaps by themselves."""
_OWN, _HELPERS, _FEW_HELPERS = 14, 6, 2


class Group(NamedTuple):
    channels: np.ndarray
    """Smoothest first, so that a fit does not depend on the order of the columns."""
    own: np.ndarray
    """True for those that the group repairs. The others are there to predict them."""

    def paste(self, part: np.ndarray, whole: np.ndarray) -> None:
        """Copy the channels that the group repairs from its own array to the window's. Channels are the last axis."""
        whole[..., self.channels[self.own]] = part[..., self.own]


class Survey(NamedTuple):
    """How a window's channels are related."""

    readings: np.ndarray
    order: np.ndarray
    """The channels from the smoothest on."""
    correlation: np.ndarray
    """In that order."""

    @classmethod
    def of(cls, readings: np.ndarray) -> "Survey":
        filled = interpolate(readings)
        order = np.argsort(np.diff(filled, axis=0).var(axis=0).round(12), kind="stable")
        return cls(readings, order, _correlation(filled)[np.ix_(order, order)])

    def groups(self, channels: Sequence[Channel]) -> list[Group]:
        if len(self.order) <= WIDEST:
            return [Group(self.order, np.ones(len(self.order), bool))]
        clusters = _clusters(self.correlation, [channels[index].terminal or f"#{index}" for index in self.order])
        lost = self._lost(slice(None))
        # In a stretch, the gaps that need other channels pick their own.
        needy = (len(lost) <= STRETCH) | (lost.mean(axis=0) >= SLIGHT)
        counts = [_HELPERS if needy[own].any() else _FEW_HELPERS for own in clusters]
        return [
            self._group(own, _helpers(own, self.correlation, lost, n)) for own, n in zip(clusters, counts, strict=True)
        ]

    def helped(self, channels: np.ndarray, rows: slice, count: int) -> Group:
        """These channels, and as many others as best predict their lost cells in `rows`. All, if they are few."""
        own, width = np.flatnonzero(np.isin(self.order, channels)), len(self.order)
        others = range(width) if width <= WIDEST else _helpers(own, self.correlation, self._lost(rows), count)
        return self._group(own, others)

    def _lost(self, rows: slice) -> np.ndarray:
        return np.isnan(self.readings[rows]).take(self.order, axis=1).astype(np.float32)

    def _group(self, own: np.ndarray, helpers: Sequence[int]) -> Group:
        members = np.union1d(own, helpers).astype(int)
        return Group(self.order[members], np.isin(members, own))


def circles(channels: Sequence[Channel], sick: Set[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Channels that may predict one another, and which of them to repair: the healthy, then each sick PMU with them."""
    stations = np.array([channel.station for channel in channels])
    healthy = ~np.isin(stations, list(sick))
    for own in (healthy, *(stations == station for station in sorted(sick))):
        if own.any():
            yield np.flatnonzero(own | healthy), own[own | healthy]


def split(readings: np.ndarray, channels: Sequence[Channel]) -> list[Group]:
    return Survey.of(readings).groups(channels)


def around_outages(group: Group, readings: np.ndarray) -> list[Group]:
    """A group learns little while a channel is out. If that is for long, the others' gaps are filled without it."""
    lost = np.isnan(readings[:, group.channels])
    runs = find_runs(lost)
    out = np.isin(np.arange(len(group.own)), runs.channel[runs.length > len(lost) / 3])
    if not out.any() or not lost[:, group.own & ~out].any():
        return [group]
    rest = Group(group.channels[~out], group.own[~out])
    return [rest, Group(group.channels, group.own & out)] if (group.own & out).any() else [rest]


def _correlation(filled: np.ndarray) -> np.ndarray:
    """Of changes over a few frames and over many. Levels would make everything that drifts look related."""
    changes = [filled[lag::2] - filled[:-lag:2] for lag in (4, 32) if lag < len(filled) // 2] or [filled]
    changes = [(change - change.mean(axis=0)) / (change.std(axis=0) + 1e-12) for change in changes]
    stacked = np.vstack(changes)
    return stacked.T @ stacked / len(stacked)


def _clusters(correlation: np.ndarray, terminals: list[str]) -> list[np.ndarray]:
    """Physics ties a terminal's channels, so they stay together. The most correlated terminals join them."""
    units: dict[str, list[int]] = {}
    for index, terminal in enumerate(terminals):
        units.setdefault(terminal, []).append(index)
    size = -(-len(terminals) // -(-len(terminals) // _OWN))
    left, clusters = np.ones(len(terminals), bool), []
    while left.any():
        own: list[int] = []
        while left.any() and len(own) < size:
            likeness = (correlation[own] ** 2).sum(axis=0)
            unit = [index for index in units[terminals[np.where(left, likeness, -1).argmax()]] if left[index]][:_OWN]
            if own and len(own) + len(unit) > _OWN + 2:
                break
            own += unit
            left[unit] = False
        clusters.append(np.array(own))
    return clusters


def _helpers(own: np.ndarray, correlation: np.ndarray, lost: np.ndarray, count: int) -> list[int]:
    """Greedily, the channels that explain most of the group's, and still report while those are lost."""
    need = lost[:, own].sum(axis=0)[:, None] - lost[:, own].T @ lost + 1e-3
    covariance, variance = correlation[own], np.ones(len(correlation)) + 1e-4
    # A helper with an outage of its own would slow the fit of a group that has none.
    counts = lost.sum(axis=0)
    unwanted = counts > max(2 * counts[own].max(), 0.02 * len(lost))
    factors = np.empty((0, len(correlation)))
    chosen: list[int] = []
    for _ in range(count):
        explained = np.minimum(covariance**2 / variance[own, None] / variance, 1 - 1e-6)
        worth = -(need * np.log1p(-explained)).sum(axis=0)
        worth[unwanted] *= 0.01
        worth[[*own, *chosen]] = -1
        chosen.append(best := int(worth.argmax()))
        factor = (correlation[best] - factors[:, best] @ factors) / np.sqrt(variance[best])
        factors = np.vstack([factors, factor])
        covariance, variance = covariance - np.outer(factor[own], factor), np.maximum(variance - factor**2, 1e-4)
    return chosen
