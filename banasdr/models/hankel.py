"""The Hankel operator (3), for NumPy and JAX arrays, and a truncated SVD. A Hankel column is a row here."""

from typing import Any

import numpy as np

Array = Any
"""A NumPy or JAX array."""


def hankel(y: Array, window: int) -> Array:
    """(time, channel) to (time - window + 1, window * channel). Row q holds frames q to q + window - 1."""
    columns = y.shape[0] - window + 1
    return y[np.arange(columns)[:, None] + np.arange(window)].reshape(columns, -1)


def hankel_adjoint(x: Array, window: int) -> Array:
    """The transpose of `hankel`: each cell is the sum of its copies in x."""
    xp = x.__array_namespace__()
    columns, channels = x.shape[0], x.shape[1] // window
    by_lag = xp.permute_dims(x.reshape(columns, window, channels), (1, 0, 2))
    # Reading padded rows back one frame shorter shifts lag p right by p, with no scatter and no loop.
    padded = xp.pad(by_lag, ((0, 0), (0, window), (0, 0))).reshape(-1, channels)
    return padded[:-window].reshape(window, -1, channels).sum(axis=0)


def copies(frames: int, window: int) -> np.ndarray:
    """How many Hankel columns hold each frame."""
    return np.convolve(np.ones(frames - window + 1), np.ones(window))


def hankel_inverse(x: Array, window: int) -> Array:
    """The pseudo-inverse of `hankel` (35): each cell is the mean of its copies in x."""
    return hankel_adjoint(x, window) / copies(x.shape[0] + window - 1, window)[:, None]


def hankel_gram(gram: np.ndarray, window: int) -> np.ndarray:
    """The inner products of Hankel columns from those of frames (10): Σ_p gram[i + p, j + p]."""
    size = len(gram) - window + 1
    return np.einsum("ppij->ij", np.lib.stride_tricks.sliding_window_view(gram, (size, size)))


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
