"""BHMC, BRHMC and their sliding forms: one variational model of a low-rank Hankel matrix, with two switches.

H(Y - E) = A Bᵀ + noise. Column k of A and of B has the precision α_k, which switches idle factors off, and each
cell of the bad data E has its own precision. Missing cells are latent, so all rows of a factor share a covariance.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from banasdr.baselines.projections import SAP, settled
from banasdr.inference.method import Completion, Method, robust_spread
from banasdr.inference.posterior import FitTrace
from banasdr.inference.subspace import leading_directions
from banasdr.models.hankel import hankel, hankel_inverse
from banasdr.series.gaps import interpolate

E0, F0, G0, H0 = 1e-6, 1e-4, 1.0, 1e-6
"""The paper's Gamma priors on the precisions of the noise and of the bad data."""


@dataclass(frozen=True)
class BHMC(Method):
    """Bayesian Hankel matrix completion, in the style of Yi, Wang, Farantatos and Barik (2022)."""

    sliding: ClassVar[bool] = False
    max_iter: int = 100
    tol: float = 3e-4

    def complete(self, readings: np.ndarray, suspect: np.ndarray, window: int, rank: int) -> Completion:
        start, errors = interpolate(readings), np.zeros(readings.shape)
        if self.robust and suspect.any():
            # From a cold start the factors absorb a run of bad frames.
            first = SAP(max_iter=6).complete(readings, suspect, min(window, 20), min(rank, 7))
            start = interpolate(np.where(first.bad, np.nan, readings))
            errors = np.where(first.bad, readings - start, 0)
        frames = len(readings)
        length = min(max(3 * window, 60), frames) if self.sliding else frames
        total, mean, square, bad = np.zeros((4, *readings.shape))
        weight = np.bartlett(length + 2)[1:-1, None]
        for first_row in sorted({*range(0, frames - length, length // 3 or 1), frames - length}):
            rows = slice(first_row, first_row + length)
            part = self._fit(readings[rows], suspect[rows], start[rows], errors[rows], window, rank)
            # Windows share their data, so they combine as a mixture.
            total[rows] += weight
            mean[rows] += weight * part.mean
            square[rows] += weight * (part.variance + part.mean**2)
            bad[rows] += weight * part.bad
        return Completion(
            mean / total, np.maximum(square / total - (mean / total) ** 2, 0), bad > total / 2, part.trace
        )

    def _fit(
        self, readings: np.ndarray, suspect: np.ndarray, signal: np.ndarray, errors: np.ndarray, window: int, rank: int
    ) -> Completion:
        seen = ~np.isnan(readings)
        table = hankel(signal, window)
        right = leading_directions(table, rank)
        left = table @ right
        balance = np.sqrt(np.linalg.norm(left, axis=0) + 1e-9)
        left, right = left / balance, right * balance
        left_moment, right_moment = left.T @ left, right.T @ right
        precision = 1 / max(((table - left @ right.T) ** 2).mean(), 1e-8)
        error_precision = (G0 + 0.5) / (H0 + errors**2 / 2)
        for count in range(self.max_iter):
            relevance = np.diag(sum(table.shape) / (np.diag(left_moment + right_moment) + 1e-12))
            left_covariance = np.linalg.inv(precision * right_moment + relevance)
            left = table @ right @ (precision * left_covariance)
            left_moment = left.T @ left + len(left) * left_covariance
            right_covariance = np.linalg.inv(precision * left_moment + relevance)
            pull = table.T @ left
            right = pull @ (precision * right_covariance)
            right_moment = right.T @ right + len(right) * right_covariance
            misfit = np.vdot(table, table) - 2 * np.vdot(pull, right) + np.vdot(left_moment, right_moment)
            precision = (E0 + seen.mean() * table.size / 2) / (F0 + max(misfit, 0) / 2)

            earlier, signal = signal, hankel_inverse(left @ right.T, window)
            if self.robust:
                error_variance = 1 / (precision + error_precision)
                errors = np.where(suspect, precision * error_variance * (readings - signal), 0)
                error_precision = (G0 + 0.5) / (H0 + (errors**2 + error_variance) / 2)
            # Plain EM creeps across a long gap, so the unknown cells are carried further along their last step.
            ahead = signal + 0.85 * count / (count + 3) * (signal - earlier)
            table = hankel(np.where(seen & (abs(errors) < 0.1), readings - errors, ahead), window)
            if converged := settled(signal, earlier, self.tol):
                break
        variance = (right @ left_covariance * right).sum(axis=1) + (left @ right_covariance * left).sum(axis=1)[:, None]
        strength = np.linalg.norm(left, axis=0) * np.linalg.norm(right, axis=0)
        trace = FitTrace(converged=converged, rank=int((strength > 1e-4 * strength.max()).sum()))
        bad = abs(errors) > 6 * robust_spread(readings - signal)
        return Completion(signal, hankel_inverse(variance, window), bad, trace)


@dataclass(frozen=True)
class BRHMC(BHMC):
    """With the bad-data term."""

    robust = True


@dataclass(frozen=True)
class BHMCS(BHMC):
    """On overlapping stretches of three Hankel windows, in which the dynamics are nearer to linear."""

    sliding = True


@dataclass(frozen=True)
class BRHMCS(BHMC):
    """With the bad-data term, on overlapping stretches."""

    robust = sliding = True
