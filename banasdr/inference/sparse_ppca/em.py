"""Variational EM for T = X W + μ + ε, with sparse Gaussian rows of W and the missing cells of T as latent variables.

The E-step for one row of W projects its Gaussian posterior N(Λ⁻¹h, Λ⁻¹) onto a sparse support. h is `pull`, and
Λ = `data_precision` I + `prior`, where `prior` is C⁻¹: a matrix, or a vector for a diagonal one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from banasdr.errors import InputError
from banasdr.models.hankel import leading_directions


class Factors(NamedTuple):
    """A fitted model. Arrays about W are (component, feature), strongest component first."""

    loadings: np.ndarray
    """E[W]."""
    loading_variance: np.ndarray
    support: np.ndarray
    evidence: np.ndarray
    """The log Bayes factor for each feature's place in a component, taken alone."""
    centre: np.ndarray
    noise_variance: float
    score_precision: np.ndarray
    """Of the rows of X that were fitted. Components are not orthogonal, so one speaks for another that is hidden."""
    bound: np.ndarray
    """The evidence lower bound after each sweep, up to a constant."""
    converged: bool

    def scores(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's X given its observed cells, and that X's covariance. An empty row keeps the scores' spread."""
        seen, rank = ~np.isnan(table), len(self.loadings)
        second_moment = self.loadings[:, None] * self.loadings
        second_moment[np.arange(rank), np.arange(rank)] += self.loading_variance
        precision = (seen @ second_moment.reshape(rank * rank, -1).T).reshape(-1, rank, rank) / self.noise_variance
        covariance = np.linalg.inv(precision + self.score_precision)
        pull = np.where(seen, table - self.centre, 0) @ self.loadings.T / self.noise_variance
        return np.matvec(covariance, pull), covariance

    def predict(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of X W + μ in every cell, with the uncertainty in W and in the row's scores."""
        scores, covariance = self.scores(table)
        variance = (scores**2 + np.einsum("nii->ni", covariance)) @ self.loading_variance
        variance += np.tensordot(covariance, self.loadings[:, None] * self.loadings)
        return scores @ self.loadings + self.centre, variance


def fit(
    table: np.ndarray,
    rank: int,
    size: int | None = None,
    prior_covariance: ArrayLike | None = None,
    max_iter: int = 200,
    tol: float = 1e-5,
    guess: np.ndarray | None = None,
) -> Factors:
    """Fit `rank` components with `size` features each, or with those that the evidence supports. NaN is missing.

    The fit stops when a sweep raises the bound by less than `tol` for each cell. Missing cells start from `guess`,
    or from their column's mean.
    """
    lost = np.isnan(table)
    _check(lost, rank, size, max_iter)
    centre = np.nanmean(table, axis=0)
    filled = np.where(lost, centre if guess is None else guess, table) - centre  # kept about the current centre
    scale = (filled**2).mean() or 1.0
    prior = _precision(scale if prior_covariance is None else prior_covariance, table.shape[1])
    # Where the size is free, a feature must earn a Bayes factor of d, so that noise alone admits next to none.
    cost = np.zeros(len(centre)) if size else 2 * np.log(len(centre)) - np.log(diagonal(prior))
    scores, loadings = _start(filled, rank)
    noise = max(((filled - scores @ loadings) ** 2).mean(), 1e-6 * scale)
    rows: dict[int, Row] = {}
    variance, evidence = np.zeros((2, *loadings.shape))
    bound: list[float] = []
    while len(bound) < max_iter and not _settled(bound, tol * table.size):
        gram, pulls = scores.T @ scores / noise, scores.T @ filled / noise
        for index in range(rank):
            loadings[index] = variance[index] = 0
            pull, strength = pulls[index] - gram[index] @ loadings, gram[index, index]
            # The greedy support is not always the best, so the last one stays unless it is beaten.
            supports = [greedy_support(pull, strength, prior, size, cost), *([rows[index].support] if bound else [])]
            row = rows[index] = max((project(pull, strength, prior, s, cost) for s in supports), key=lambda r: r.value)
            loadings[index, row.support], variance[index, row.support] = row.mean, diagonal(row.covariance)
            spread = strength + diagonal(prior)
            evidence[index] = (pull**2 / spread - np.log(spread / diagonal(prior))) / 2
        second_moment = loadings @ loadings.T + np.diag(variance.sum(axis=1))
        scores = filled @ (np.linalg.pinv(second_moment, hermitian=True) @ loadings).T  # (13), for all components
        fitted = scores @ loadings
        residual = (filled - fitted) * ~lost
        shift = residual.sum(axis=0) / (~lost).sum(axis=0)
        residual -= shift * ~lost
        centre, filled = centre + shift, fitted + residual  # a missing cell takes its fitted value
        # A missing cell's variance is σ² itself, so it cancels from the update of σ² and from the bound.
        misfit, seen = np.vdot(residual, residual) + (scores**2).sum(axis=0) @ variance.sum(axis=1), (~lost).sum()
        noise = max(misfit / seen, 1e-12 * scale)
        penalty = sum(divergence(row, prior, cost) for row in rows.values())
        bound.append(-(seen * np.log(2 * np.pi * noise) + misfit / noise) / 2 - penalty)

    # Components come strongest first, each with its largest loading positive.
    order = np.argsort(-(scores**2).sum(axis=0) * (loadings**2).sum(axis=1), kind="stable")
    sign = np.where(loadings.max(axis=1) < -loadings.min(axis=1), -1, 1)
    scores, loadings = (scores * sign)[:, order], (loadings * sign[:, None])[order]
    precision = np.linalg.inv(scores.T @ scores / len(scores) + 1e-9 * np.eye(rank))
    arrays = loadings, variance[order], variance[order] > 0, evidence[order]
    return Factors(*arrays, centre, noise, precision, np.array(bound), _settled(bound, tol * table.size))


def _settled(bound: list[float], gain: float) -> bool:
    return len(bound) > 1 and bool(bound[-1] - bound[-2] < gain)


def _start(filled: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Principal components, turned by varimax: EM seldom unmixes components that start out mixed."""
    directions = leading_directions(filled, rank)
    turned = directions
    for _ in range(30):
        left, _, right = np.linalg.svd(directions.T @ (turned**3 - turned * (turned**2).mean(axis=0)))
        turned = directions @ left @ right
    scores = filled @ turned
    spread = np.sqrt((scores**2).mean(axis=0))
    return scores / np.where(spread > 0, spread, 1), (turned * spread).T.copy()


def _precision(covariance: ArrayLike, features: int) -> np.ndarray:
    matrix = np.asarray(covariance, float)
    if matrix.shape not in ((), (features,), (features, features)):
        raise InputError(f"prior_covariance must be a number, {features} variances or a matrix, not {matrix.shape}")
    symmetric = np.isfinite(matrix).all() and np.allclose(matrix, matrix.T)
    if not symmetric or (np.linalg.eigvalsh(matrix) if matrix.ndim == 2 else matrix).min() <= 0:
        raise InputError("prior_covariance must be symmetric and positive definite")
    return np.linalg.inv(matrix) if matrix.ndim == 2 else np.ones(features) / matrix


def _check(lost: np.ndarray, rank: int, size: int | None, max_iter: int) -> None:
    samples, features = lost.shape
    if lost.all(axis=0).any():
        raise InputError(f"column {lost.all(axis=0).argmax()} has no observed value")
    if not 1 <= rank <= min(lost.shape):
        raise InputError(f"cannot fit {rank} components to n_samples={samples}, n_features={features}")
    if size is not None and not 1 <= size <= features:
        raise InputError(f"cannot choose {size} features for a component from n_features={features}")
    if max_iter < 1:
        raise InputError(f"max_iter must be at least 1, not {max_iter}")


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
