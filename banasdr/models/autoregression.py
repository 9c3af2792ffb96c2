"""The dynamics prior: a vector autoregression whose innovations change in size. For NumPy and JAX arrays."""

from typing import NamedTuple

import numpy as np

from banasdr.models.hankel import Array

RIDGE = 1e-9
"""The precision of what is left of the white prior (16). It bounds a lost cell that the dynamics leave free."""


class Dynamics(NamedTuple):
    """weights[t] * (Σₖ taps[k] y[t - k] - offset) is standard normal, independently in each frame t."""

    taps: Array  # (lags + 1, innovation, channel)
    offset: Array  # (innovation,)
    weights: Array  # (time, innovation): one over the innovation's standard deviation. Small during an event.

    @property
    def lags(self) -> int:
        return len(self.taps) - 1


class Lifted(NamedTuple):
    """The constants of the kernel factor (14), with V integrated out."""

    window: int
    columns: np.ndarray
    """Which Hankel columns it binds."""
    atoms: np.ndarray
    width: float
    weight: float
    ridge: float


class Whitened(NamedTuple):
    """The default's posterior as a linear function of standard normals, in shapes that JAX can scan over.

    The lost cells are `mean`, plus `scale` times a banded Gaussian, plus `moves` times standard normals.
    That Gaussian's precision is L Lᵀ, and Lᵀ is cut into square blocks that are at least as wide as its band.
    """

    mean: Array  # (time, channel), with the good readings as they are
    cells: Array  # (row,): the cell of the flattened signal that each row moves
    scale: Array  # (row,): zero for a row that moves none
    inverse: Array  # (block, row, row): of each block on the diagonal of Lᵀ
    coupling: Array  # (block, row, row): the block to its right
    moves: Array  # (row, direction): errors that last

    @property
    def size(self) -> int:
        """How many standard normals make one signal."""
        return sum(self.moves.shape)


def with_history(y: Array, lags: int) -> Array:
    """y after `lags` earlier frames: its own start turned about the first frame, which keeps level and slope."""
    return y.__array_namespace__().concat([2 * y[:1] - y[lags:0:-1], y])


def innovations(y: Array, dynamics: Dynamics) -> Array:
    """The whitened residuals of y, (time, innovation). The log prior of y is minus half their sum of squares."""
    lags, frames = dynamics.lags, len(y)
    longer = with_history(y, lags)
    filtered = sum(longer[lags - lag : lags - lag + frames] @ dynamics.taps[lag].T for lag in range(lags + 1))
    return dynamics.weights * (filtered - dynamics.offset)


def run_forward(dynamics: Dynamics, start: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
    """Draws from the prior, (draw, time, channel), that begin with the first `dynamics.lags` frames of `start`."""
    lags, (frames, width) = dynamics.lags, dynamics.weights.shape
    shocks = rng.standard_normal((count, frames, width)) / dynamics.weights + dynamics.offset
    memory, response = np.hstack(dynamics.taps[:0:-1]).T, np.linalg.inv(dynamics.taps[0]).T
    paths = np.empty((count, frames, width))
    paths[:, :lags] = start[:lags]
    for frame in range(lags, frames):
        paths[:, frame] = (shocks[:, frame] - paths[:, frame - lags : frame].reshape(count, -1) @ memory) @ response
    return paths
