"""Kernel-based matrix completion, which lifts each frame and ignores the order of time."""

from dataclasses import dataclass

import numpy as np

from banasdr.baselines.projections import settled
from banasdr.inference.method import Completion, Method, Options
from banasdr.inference.posterior import FitTrace
from banasdr.models.kernels import gaussian, squared_distance

RIDGE, RELAXATION, MOMENTUM = 1e-3, 1.1, 0.5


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
            if converged := settled(frames, earlier, self.tol) and settled(atoms, atoms + atom_step, 30 * self.tol):
                break
        return Completion(np.where(lost, frames, fitted), trace=FitTrace(converged=converged, rank=rank))
