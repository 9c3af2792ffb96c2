"""AM-FIHT and SAP, which alternate between the readings and the Hankel matrices of low rank."""

from dataclasses import dataclass

import numpy as np

from banasdr.inference.method import Completion, Method, robust_spread
from banasdr.inference.posterior import FitTrace
from banasdr.inference.subspace import leading_directions, refine_directions
from banasdr.models.hankel import hankel, hankel_inverse
from banasdr.series.gaps import interpolate

_LONGEST_STEP = 1.5
"""The step 1/p suits scattered gaps. Past 2 it diverges wherever the readings are dense."""


@dataclass(frozen=True)
class AMFIHT(Method):
    """Accelerated multi-channel fast iterative hard thresholding (Zhang, Hao, Wang and Chow, 2018)."""

    max_iter: int = 150
    tol: float = 3e-4

    def complete(self, readings: np.ndarray, suspect: np.ndarray, window: int, rank: int) -> Completion:
        seen = ~np.isnan(readings)
        step, momentum = min(1 / seen.mean(), _LONGEST_STEP), (1 - seen.mean()) ** 2 / 5
        signal = earlier = interpolate(readings)
        right = leading_directions(hankel(signal, window), rank)
        left = np.linalg.qr(hankel(signal, window) @ right)[0]
        for _ in range(self.max_iter):
            # The heavy ball acts on the signal, which spares keeping the last two matrices.
            ahead = signal + step * np.where(seen, readings - signal, 0) + momentum * (signal - earlier)
            left, values, right = _tangent_svd(hankel(ahead, window), left, right)
            earlier, signal = signal, hankel_inverse(left * values @ right.T, window)
            if converged := settled(signal, earlier, self.tol):
                break
        return Completion(signal, trace=FitTrace(converged=converged, rank=right.shape[1]))


@dataclass(frozen=True)
class SAP(Method):
    """Structured alternating projections (Zhang and Wang, 2019): the rank grows as the threshold for bad data falls."""

    robust = True
    max_iter: int = 25
    """For each rank. The last gets four times as many."""
    tol: float = 3e-4

    def complete(self, readings: np.ndarray, suspect: np.ndarray, window: int, rank: int) -> Completion:
        seen = ~np.isnan(readings)
        step = min(1 / seen.mean(), _LONGEST_STEP)
        # No good reading is this many deviations from its channel's level, so the first fit never sees one.
        threshold, bad = 6.0, suspect & (abs(readings) > 6.0)
        signal = interpolate(np.where(bad, np.nan, readings))
        target = hankel(signal, window)
        right = leading_directions(target, rank + 1)
        rank = min(rank, right.shape[1])
        for stage in range(1, rank + 1):
            for count in range(self.max_iter * (4 if stage == rank else 1)):
                right, values = refine_directions(target, right)
                kept = right[:, :stage]
                earlier, signal = signal, hankel_inverse(target @ kept @ kept.T, window)
                residual = readings - signal
                left_out = values[stage] if stage < len(values) else 0.0
                threshold = min(threshold, rank / np.sqrt(target.size) * (left_out + 2.0**-count * values[stage - 1]))
                # The threshold assumes no noise, so each channel's own noise is its floor.
                bad = suspect & (abs(residual) > np.maximum(threshold, 6 * robust_spread(residual)))
                target = hankel(signal + step * np.where(seen & ~bad, residual, 0), window)
                if converged := count >= 5 and settled(signal, earlier, self.tol * (1 if stage == rank else 10)):
                    break
        return Completion(signal, bad=bad, trace=FitTrace(converged=converged, rank=rank))


def _tangent_svd(target: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Project onto the tangent space at U, V and cut back to rank r. The projection has rank 2r: its SVD is small."""
    rank, down, across = right.shape[1], target @ right, target.T @ left
    core = left.T @ down
    more_left, below = np.linalg.qr(down - left @ core)
    more_right, beside = np.linalg.qr(across - right @ core.T)
    inner_left, values, inner_right = np.linalg.svd(np.block([[core, beside.T], [below, 0 * core]]))
    left, right = np.hstack([left, more_left]) @ inner_left, np.hstack([right, more_right]) @ inner_right.T
    return left[:, :rank], values[:rank], right[:, :rank]


def settled(new: np.ndarray, old: np.ndarray, tol: float) -> bool:
    return bool(np.linalg.norm(new - old) <= tol * np.linalg.norm(old))
