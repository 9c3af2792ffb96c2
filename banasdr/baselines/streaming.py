"""SDR and SDR-K, which predict each frame from a low-rank Hankel matrix of the frames before it.

Both work from the Gram matrix of recent frames: SDR with plain inner products, SDR-K with a Gaussian kernel.
"""

from dataclasses import dataclass

import numpy as np

from banasdr.inference.method import Completion, Method, Options, robust_spread
from banasdr.inference.posterior import FitTrace
from banasdr.models.hankel import hankel_gram
from banasdr.models.kernels import gaussian
from banasdr.series.gaps import interpolate

_PATIENCE = 15
"""A channel that defies the prediction for this many frames is following an event."""
_LIMIT = 8.0
"""Readings are predicted no further out than this many deviations, or the recursion can run away."""


@dataclass(frozen=True)
class SDR(Method):
    """Streaming data recovery, in the style of Hao, Wang, Chow, Farantatos and Patel (2018).

    It looks back over three Hankel windows. Gaps in the first window and a half get straight lines.
    """

    robust = True

    def candidates(self, gap: int) -> list[Options]:
        return [{"window": window, "rank": rank} for window in (6, 24) for rank in (2, 5, 10)]

    def complete(self, readings: np.ndarray, suspect: np.ndarray, window: int, rank: int) -> Completion:
        window = max(window, 2)
        suspect, first = suspect & self.robust, window + window // 2 + 1
        bad = suspect & (abs(readings) > _LIMIT)
        clean = interpolate(np.where(bad, np.nan, readings))
        mean, run = clean.copy(), np.zeros(readings.shape[1], int)
        threshold = np.maximum(8 * robust_spread(np.diff(readings, axis=0)), 0.05)
        slack = 1.0
        for now in range(first, len(readings)):
            frame, good = readings[now], ~np.isnan(readings[now])
            if good.all() and not suspect[now].any():
                continue
            past = clean[max(0, now - 3 * window) : now]
            subspace = self._subspace(past, window, rank)
            if suspect[now].any():
                guess = self._predict(past, subspace, frame, np.zeros_like(good))
                bad[now] = suspect[now] & (abs(frame - guess) > slack * threshold)
                run, slack = np.where(good, (run + 1) * bad[now], run), max(1.0, 0.97 * slack)
                if run.max() > _PATIENCE:
                    rows = slice(max(0, now - 2 * _PATIENCE), now + 1)
                    bad[rows] &= (run == 0) | (abs(readings[rows]) > _LIMIT)
                    clean[rows] = mean[rows] = np.where(
                        bad[rows] | np.isnan(readings[rows]), clean[rows], readings[rows]
                    )
                    run[:], slack = 0, 15.0
                    subspace = self._subspace(past, window, rank)
                good &= ~bad[now]
            mean[now] = np.clip(self._predict(past, subspace, frame, good), -_LIMIT, _LIMIT)
            clean[now] = np.where(good, frame, mean[now])
        return Completion(mean, bad=bad, trace=FitTrace(rank=rank))

    def _subspace(self, past: np.ndarray, window: int, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights on Hankel columns that give an orthonormal basis, and the normal equations of the next column.

        Those use all but the last frame of a column: in the next one, that frame is the unknown.
        """
        gram = self._gram(past)
        upper = hankel_gram(gram, window - 1)
        values, vectors = np.linalg.eigh(upper[:-1, :-1] + gram[window - 1 :, window - 1 :])
        values, vectors = values[-rank:], vectors[:, -rank:]
        basis = vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1] + 1e-300))
        return basis, basis.T @ upper[:-1, :-1] @ basis + 1e-9 * np.eye(len(values)), basis.T @ upper[:-1, -1]

    def _gram(self, past: np.ndarray) -> np.ndarray:
        return past @ past.T

    def _predict(self, past: np.ndarray, subspace: tuple, frame: np.ndarray, good: np.ndarray) -> np.ndarray:
        basis, normal, pull = subspace
        last = past[-len(basis) :].T @ basis
        return last @ np.linalg.solve(normal + last[good].T @ last[good], pull + frame[good] @ last[good])


@dataclass(frozen=True)
class SDRK(SDR):
    """The same in a lifted space, for missing data only, in the style of Hao, Wang and Chow (2020)."""

    robust = False
    width: float = 200.0
    """c in the kernel (11)."""

    def _gram(self, past: np.ndarray) -> np.ndarray:
        return gaussian(past, past, self.width)

    def _predict(self, past: np.ndarray, subspace: tuple, frame: np.ndarray, good: np.ndarray) -> np.ndarray:
        """The frame whose lift is nearest to the predicted one, by fixed-point steps in its missing coordinates."""
        basis, normal, pull = subspace
        weights, ends = basis @ np.linalg.solve(normal, pull), past[-len(basis) :]
        guess = np.where(good, frame, past[-1])
        for _ in range(30):
            share = weights * gaussian(guess[None], ends, self.width)[0]
            earlier, guess = guess, np.where(good, frame, share @ ends / max(share.sum(), 0.1))
            if abs(guess - earlier).max() < 1e-5:
                break
        return guess
