"""Truncated singular value decompositions, at the cost of a few thin matrix products."""

import numpy as np


def refine_directions(matrix: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One step of subspace iteration: better right singular vectors, as columns, and their singular values."""
    left = np.linalg.qr(matrix @ directions)[0]
    directions, values, _ = np.linalg.svd(matrix.T @ left, full_matrices=False)
    return directions, values


def leading_directions(matrix: np.ndarray, rank: int) -> np.ndarray:
    """The first `rank` right singular vectors, as columns, or all of them if there are fewer."""
    directions = np.random.default_rng(0).standard_normal((matrix.shape[1], rank + 5))
    for _ in range(3):
        directions = refine_directions(matrix, directions)[0]
    return directions[:, :rank]
