"""How far a reading lies from what its neighbours in time and the related channels predict."""

from typing import NamedTuple

import numpy as np

from banasdr.prepare.screen import series

PEERS = 3
"""Related channels that help to predict a channel."""


class Residuals(NamedTuple):
    line: np.ndarray
    """Off the straight line between the good readings on either side."""
    error: np.ndarray
    """The same, less what the curvature nearby and the related channels explain."""
    span: np.ndarray
    """The harmonic mean of the distances to those two readings, in frames."""
    rise: np.ndarray
    """From the one reading to the other."""
    noise: np.ndarray
    """The usual size of `error`."""
    line_noise: np.ndarray
    """The usual size of `line`."""
    at_end: np.ndarray
    """True where there is a good reading on one side only."""


class Predictor:
    """A leave-one-out regression for each channel, learnt from the good readings of a window."""

    def __init__(self, values: np.ndarray, good: np.ndarray, quantum: np.ndarray) -> None:
        self.values = values
        self.exclude(good)
        bend = self.bend
        weighted = np.nan_to_num(bend)
        # Weigh down the frames of an event, or they alone would set the coefficients.
        weight = 1 / np.sqrt(1 + (weighted * weighted).mean(axis=0) / 9)
        weighted *= weight
        self.peers = _most_alike(weighted)
        # The line through the two readings beside a cell, less that through the next two out.
        outer = np.zeros_like(weighted)
        outer[:, 1:-1] = self.turn[:, :-2] + self.turn[:, 2:] + 2 * self.turn[:, 1:-1]
        features = np.concatenate([outer[:, None], self.turn[self.peers]], axis=1)
        known = ~np.isnan(bend)
        design = features * (known * weight)[:, None]
        gram = (design @ design.transpose(0, 2, 1)).astype(float)
        diagonal = np.arange(features.shape[1])
        gram[:, diagonal, diagonal] *= 1.03 + 10 / (1 + known.sum(axis=1, keepdims=True))
        gram[:, diagonal, diagonal] += 1e-6
        self.weights = np.linalg.solve(gram, design @ weighted[..., None])[..., 0].astype(np.float32)
        error = bend - (self.weights[:, None] @ features)[:, 0]
        self.line_noise, self.error_noise = _noise(bend, quantum), _noise(error, quantum)
        self.weights[self.error_noise > self.line_noise] = 0
        self.error_noise = np.minimum(self.error_noise, self.line_noise)

    def exclude(self, good: np.ndarray) -> None:
        """From now on, predict from these readings alone."""
        self.good = good
        frames = good.shape[1]
        self.kept = np.flatnonzero(good)
        self.filled = self.values.copy()
        lost = np.flatnonzero(~good)
        before, after, share = self._sides(lost)
        flat = self.filled.ravel()
        flat[lost] = np.nan_to_num(flat[before] + share * (flat[after] - flat[before]))
        self.turn = np.zeros_like(self.filled)
        self.turn[:, 1:-1] = self.filled[:, 1:-1] - (self.filled[:, :-2] + self.filled[:, 2:]) / 2
        self.bend = np.where(good, self.turn, np.nan)
        self.bend[:, [0, frames - 1]] = np.nan
        # Beside a gap the turn is that of a longer line, spread over more frames.
        beside = np.flatnonzero(good & ~(np.roll(good, 1, axis=1) & np.roll(good, -1, axis=1)))
        before, after, _ = self._sides(beside)
        self.bend.ravel()[beside] *= _span(beside, before, after)

    def _sides(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The good cells before and after each cell, and how far along it lies. At an end, one stands for both."""
        frames = self.good.shape[1]
        rank = np.searchsorted(self.kept, cells)
        before = self.kept[np.maximum(rank - 1, 0)]
        after = self.kept[np.minimum(rank + self.good.ravel()[cells], len(self.kept) - 1)]
        row = cells - cells % frames
        has_before, has_after = (before < cells) & (before >= row), (after > cells) & (after < row + frames)
        after = np.where(has_after, after, np.where(has_before, before, cells))
        before = np.where(has_before, before, after)
        return before, after, (cells - before) / np.maximum(after - before, 1)

    def __call__(self, cells: np.ndarray) -> Residuals:
        """For cells given as flat indices."""
        frames = self.good.shape[1]
        channel, flat = cells // frames, self.filled.ravel()
        before, after, share = self._sides(cells)
        first, last = self._sides(before)[0], self._sides(after)[1]
        rise = flat[after] - flat[before]
        inner = flat[before] + share * rise
        line = self.values.ravel()[cells] - inner
        outer = flat[first] + (cells - first) / np.maximum(last - first, 1) * (flat[last] - flat[first])
        shift = (self.peers[channel] - channel[:, None]) * frames
        here, left, right = (flat[index[:, None] + shift] for index in (cells, before, after))
        features = np.column_stack([inner - outer, here - left - share[:, None] * (right - left)])
        error = line - (features * self.weights[channel]).sum(axis=1)
        at_end = before == after
        rise = np.where(at_end, 4 * (flat[last] - flat[first]), rise)
        # A related channel that has no good reading here explains nothing.
        absent = ~self.good.ravel()[cells[:, None] + shift]
        unexplained = (absent * self.weights[channel, 1:] * self.line_noise[self.peers[channel]]).sum(axis=1)
        unexplained = np.minimum(abs(unexplained), self.line_noise[channel])
        noise = np.hypot(self.error_noise[channel], unexplained)
        return Residuals(
            line, error, _span(cells, before, after) * (1 + at_end), rise, noise, self.line_noise[channel], at_end
        )


def _most_alike(residuals: np.ndarray) -> np.ndarray:
    """For each channel, the others whose residuals correlate most with its own."""
    unit = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-6)
    count, peers = min(PEERS, len(unit) - 1), []
    for first in range(0, len(unit), 256):
        unlikeness = -abs(unit[first : first + 256] @ unit.T)
        np.fill_diagonal(unlikeness[:, first:], 1)
        peers.append(np.argpartition(unlikeness, count - 1, axis=1)[:, :count])
    return np.vstack(peers)


def _span(cells: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    back, ahead = abs(cells - before).clip(1), abs(after - cells).clip(1)
    return 2 * back * ahead / (back + ahead)


def _noise(residuals: np.ndarray, quantum: np.ndarray) -> np.ndarray:
    spread, floor = series.quantile(abs(residuals), 0.75) / 1.15, (0.45 * quantum).clip(0.01)
    return np.fmax(spread, floor)
