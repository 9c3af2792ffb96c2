"""The E-step for one row of W: its Gaussian posterior N(Λ⁻¹h, Λ⁻¹), projected onto a sparse support.

Λ = `data_precision` I + `prior`, where `prior` is C⁻¹: a matrix, or a vector for a diagonal one. h is `pull`.
"""

from typing import NamedTuple

import numpy as np


class Row(NamedTuple):
    """q(w) = N(mean, covariance) on `support`, and zero elsewhere."""

    support: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    """A matrix, or its diagonal where the prior is diagonal."""
    log_volume: float
    """log det of the covariance."""
    value: float
    """f(K) = h_Kᵀ Λ_KK⁻¹ h_K - log det Λ_KK (10), less the support's cost."""


def diagonal(matrix: np.ndarray) -> np.ndarray:
    return matrix if matrix.ndim == 1 else matrix.diagonal()


def block(matrix: np.ndarray, support: np.ndarray) -> np.ndarray:
    return matrix[support] if matrix.ndim == 1 else matrix[np.ix_(support, support)]


def greedy_support(
    pull: np.ndarray, data_precision: float, prior: np.ndarray, size: int | None, cost: np.ndarray
) -> np.ndarray:
    """Add the index that raises f most, `size` times; with no size, for as long as one repays its `cost`."""
    left, spread = pull.copy(), data_precision + diagonal(prior)
    if prior.ndim == 1:  # The indices do not interact, so the greedy choice is the best one.
        gain = left**2 / spread - np.log(spread) - cost
        return np.flatnonzero(gain > 0) if size is None else np.sort(np.argpartition(-gain, size - 1)[:size])
    # One more row of Λ_KK's Cholesky factor conditions every other index on the new one.
    factor = np.empty((size or len(pull), len(pull)))
    free = np.ones(len(pull), bool)
    for step in range(len(factor)):
        gain = np.where(free, left**2 / spread - np.log(spread) - cost, -np.inf)
        best = gain.argmax()
        if size is None and gain[best] <= 0:
            break
        free[best] = False
        factor[step] = free * (prior[best] - factor[:step, best] @ factor[:step]) / np.sqrt(spread[best])
        left -= factor[step] * left[best] / np.sqrt(spread[best])
        spread -= factor[step] ** 2
    return np.flatnonzero(~free)


def project(pull: np.ndarray, data_precision: float, prior: np.ndarray, support: np.ndarray, cost: np.ndarray) -> Row:
    """The posterior given that w is zero off the support (11), which is the closest such distribution in KL."""
    if prior.ndim == 1:
        covariance = 1 / (data_precision + prior[support])
        mean, log_volume = covariance * pull[support], np.log(covariance).sum()
    else:
        covariance = np.linalg.inv(block(prior, support) + data_precision * np.eye(len(support)))
        mean, log_volume = covariance @ pull[support], np.linalg.slogdet(covariance)[1]
    return Row(support, mean, covariance, log_volume, mean @ pull[support] + log_volume - cost[support].sum())


def divergence(row: Row, prior: np.ndarray, cost: np.ndarray) -> float:
    """What the row takes from the bound: its KL divergence from the prior, up to a constant, and its cost."""
    square = row.mean**2 if prior.ndim == 1 else np.outer(row.mean, row.mean)
    energy = (block(prior, row.support) * (square + row.covariance)).sum()
    return (energy - len(row.support) - row.log_volume + cost[row.support].sum()) / 2
