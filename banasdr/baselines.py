"""The paper's nine comparison methods, as engines: `recover(data, model="am-fiht")`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from banasdr.inference.method import Completion, Line, Method, Options, robust_spread
from banasdr.inference.posterior import FitTrace
from banasdr.models.hankel import hankel, hankel_gram, hankel_inverse, leading_directions, refine_directions
from banasdr.models.kernels import gaussian, squared_distance
from banasdr.series.gaps import interpolate

_LONGEST_STEP = 1.5
"""The step 1/p suits scattered gaps. Past 2 it diverges wherever the readings are dense."""
E0, F0, G0, H0 = 1e-6, 1e-4, 1.0, 1e-6
"""The paper's Gamma priors on the precisions of the noise and of the bad data."""
RIDGE, RELAXATION, MOMENTUM = 1e-3, 1.1, 0.5
"""Of KMC."""
_PATIENCE = 15
"""A channel that defies the prediction for this many frames is following an event."""
_LIMIT = 8.0
"""Readings are predicted no further out than this many deviations, or the recursion can run away."""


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
            if converged := _settled(signal, earlier, self.tol):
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
                if converged := count >= 5 and _settled(signal, earlier, self.tol * (1 if stage == rank else 10)):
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


def _settled(new: np.ndarray, old: np.ndarray, tol: float) -> bool:
    return bool(np.linalg.norm(new - old) <= tol * np.linalg.norm(old))


@dataclass(frozen=True)
class BHMC(Method):
    """Bayesian Hankel matrix completion, in the style of Yi, Wang, Farantatos and Barik (2022).

    H(Y - E) = A Bᵀ + noise. Column k of A and of B has the precision α_k, which switches idle factors off, and each
    cell of the bad data E has its own precision. Missing cells are latent, so all rows of a factor share a covariance.
    """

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
        mean /= total
        return Completion(mean, np.maximum(square / total - mean**2, 0), bad > total / 2, part.trace)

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
            if converged := _settled(signal, earlier, self.tol):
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


@dataclass(frozen=True)
class KMC(Method):
    """Minimise |Φ(X) - Φ(D) Z|² + β |Z|² by relaxed Newton steps (Fan and Udell, 2019). D has `rank` atoms."""

    width: float | None = None
    """The Gaussian kernel's σ, in mean distances between frames."""
    max_iter: int = 150
    tol: float = 3e-4

    def candidates(self, gap: int) -> list[Options]:
        return [{"window": 1, "rank": rank, "width": width} for rank in (12, 30) for width in (1.0, 2.0, 3.0)]

    def complete(self, readings: np.ndarray, suspect: np.ndarray, window: int, rank: int) -> Completion:
        lost, frames = np.isnan(readings), np.nan_to_num(readings)
        width = ((self.width or 1.0) * np.sqrt(squared_distance(frames, frames)).mean()) ** 2
        atoms = np.random.default_rng(0).standard_normal((rank, frames.shape[1]))
        atom_step, frame_step = np.zeros_like(atoms), np.zeros_like(frames)
        cross = gaussian(atoms, frames, width)
        for _ in range(self.max_iter):
            gram = gaussian(atoms, atoms, width)
            coefficients = np.linalg.inv(gram + RIDGE * np.eye(rank)) @ cross
            pull, push = coefficients * cross, coefficients @ coefficients.T * gram
            curvature = push + np.diag(pull.sum(axis=1) - push.sum(axis=1) + 1e-9)
            atom_step = MOMENTUM * atom_step + (atoms - np.linalg.solve(curvature, pull @ frames)) / RELAXATION
            atoms = atoms - atom_step
            pull = coefficients * gaussian(atoms, frames, width)
            # Σ v k is near 1 where the atoms explain a frame. Near 0 the fixed point says nothing.
            fitted = pull.T @ atoms / np.maximum(pull.sum(axis=0), 0.1)[:, None]
            frame_step = MOMENTUM * frame_step + lost * (frames - fitted) / RELAXATION
            earlier, frames = frames, frames - frame_step
            cross = gaussian(atoms, frames, width)
            if converged := _settled(frames, earlier, self.tol) and _settled(atoms, atoms + atom_step, 30 * self.tol):
                break
        return Completion(np.where(lost, frames, fitted), trace=FitTrace(converged=converged, rank=rank))


@dataclass(frozen=True)
class SDR(Method):
    """Streaming data recovery, in the style of Hao, Wang, Chow, Farantatos and Patel (2018).

    It predicts each frame from the Gram matrix of the three Hankel windows before it.
    Gaps in the first window and a half get straight lines.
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
                    unknown = bad[rows] | np.isnan(readings[rows])
                    clean[rows] = mean[rows] = np.where(unknown, clean[rows], readings[rows])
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


METHODS: dict[str, type[Method]] = {
    "bhmc": BHMC,
    "brhmc": BRHMC,
    "bhmc-s": BHMCS,
    "brhmc-s": BRHMCS,
    "kmc": KMC,
    "am-fiht": AMFIHT,
    "sap": SAP,
    "sdr": SDR,
    "sdr-k": SDRK,
}

__all__ = ["AMFIHT", "BHMC", "BHMCS", "BRHMC", "BRHMCS", "KMC", "METHODS", "SAP", "SDR", "SDRK", "Line", "Method"]
