"""The parameters of the mean-field family (22), and the closed-form optimum of each conjugate factor."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from banasdr.models.hankel import Array, hankel
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.kernels import expected_gaussian


class MeanField(NamedTuple):
    """The guide's parameters. None is constrained, so an optimiser and a closed-form update see the same numbers."""

    signal_mean: Array
    signal_log_variance: Array
    atom_mean: Array
    atom_log_variance: Array
    """One for all atoms, so that expected kernels are matrix products."""
    coefficient_mean: Array
    coefficient_root: Array
    """The Cholesky factor of the covariance that V's columns share (44), with the log of its diagonal."""
    noise_log_shape: Array
    noise_log_rate: Array
    error_mean: Array
    error_log_variance: Array
    error_log_shape: Array
    error_log_rate: Array

    @property
    def noise_precision(self) -> Array:
        """E γy."""
        return jnp.exp(self.noise_log_shape - self.noise_log_rate)

    @property
    def error_precision(self) -> Array:
        """E β."""
        return jnp.exp(self.error_log_shape - self.error_log_rate)

    @property
    def coefficient_scale(self) -> Array:
        return jnp.tril(self.coefficient_root, -1) + jnp.diag(jnp.exp(jnp.diag(self.coefficient_root)))


class Moments(NamedTuple):
    """The Gaussian kernel's expectations under the guide. Pruned atoms and padded columns have zeros."""

    cross: Array
    """E k(X, U), (column, atom)."""
    gram: Array
    """E K(U, U), (atom, atom)."""


def moments(q: MeanField, data: Data, hyper: Hyperparameters) -> Moments:
    atoms, variance = q.atom_mean, jnp.exp(q.atom_log_variance)
    cross = expected_gaussian(q.signal_mean, jnp.exp(q.signal_log_variance), atoms, variance, hyper.width, hyper.window)
    gram = jnp.where(
        jnp.eye(hyper.rank, dtype=bool), 1.0, expected_gaussian(atoms, variance, atoms, variance, hyper.width)
    )
    return Moments(cross * jnp.outer(hyper.real_columns(data), hyper.kept), gram * jnp.outer(hyper.kept, hyper.kept))


def best_coefficients(q: MeanField, expected: Moments, hyper: Hyperparameters) -> MeanField:
    """q(V): covariance (γε E K + γv I)⁻¹, and mean γε times that times E k."""
    identity = jnp.eye(hyper.rank)
    precision = hyper.weight * expected.gram + hyper.coefficient_precision * identity
    covariance = cho_solve((jnp.linalg.cholesky(precision), True), identity)
    scale = jnp.linalg.cholesky(covariance)
    return q._replace(
        coefficient_mean=hyper.weight * expected.cross @ covariance,
        coefficient_root=jnp.tril(scale, -1) + jnp.diag(jnp.log(jnp.diag(scale))),
    )


def best_errors(q: MeanField, data: Data, hyper: Hyperparameters) -> MeanField:
    """q(E): each residual is shared between noise and error in proportion to their variances."""
    pull = hyper.reading_weight * q.noise_precision
    variance = 1 / (pull + q.error_precision)
    return q._replace(
        error_mean=jnp.where(data.suspect, pull * variance * (data.readings - q.signal_mean), 0.0),
        error_log_variance=jnp.where(data.suspect, jnp.log(variance), 0.0),
    )


def best_precisions(q: MeanField, data: Data, hyper: Hyperparameters) -> MeanField:
    """q(γy) and q(β): each Gaussian variable adds a half to the shape and half its expected square to the rate."""
    return q._replace(
        noise_log_shape=jnp.log(hyper.noise_shape + hyper.reading_weight * data.observed.sum(0) / 2),
        noise_log_rate=jnp.log(hyper.noise_rate + hyper.reading_weight * squared_noise(q, data).sum(0) / 2),
        error_log_shape=jnp.log(hyper.error_shape + data.suspect / 2),
        error_log_rate=jnp.log(hyper.error_rate + squared_errors(q, data) / 2),
    )


def squared_noise(q: MeanField, data: Data) -> Array:
    """E (Yᵒ - Y - E)² on the readings, and zero elsewhere."""
    residual = data.readings - q.signal_mean - data.suspect * q.error_mean
    return data.observed * (residual**2 + jnp.exp(q.signal_log_variance) + data.suspect * jnp.exp(q.error_log_variance))


def squared_errors(q: MeanField, data: Data) -> Array:
    """E E² on the suspect readings, and zero elsewhere."""
    return data.suspect * (q.error_mean**2 + jnp.exp(q.error_log_variance))


@jax.jit
def first_guess(data: Data, hyper: Hyperparameters) -> MeanField:
    """The start that all fits share: Y at `data.start`, U among its columns, and the rest at their optimum."""
    factor_pull, reading_pull = hyper.weight / hyper.width, hyper.reading_weight / data.noise
    columns = hyper.real_columns(data) * 1.0
    copies = jnp.convolve(columns, jnp.ones(hyper.window))[:, None]
    believed = data.observed & (data.start == data.readings)
    signal_precision = hyper.signal_precision + factor_pull * copies + reading_pull * believed
    q = MeanField(*[jnp.zeros(())] * len(MeanField._fields))._replace(
        signal_mean=data.start,
        signal_log_variance=-jnp.log(signal_precision),
        atom_mean=hankel(data.start, hyper.window)[data.anchors],
        atom_log_variance=-jnp.log(hyper.atom_precision + factor_pull * columns.sum() / hyper.rank),
        error_mean=data.suspect * (data.readings - data.start),
        error_log_variance=data.suspect * jnp.log(jnp.where(believed, hyper.error_rate, 1 / reading_pull)),
    )
    q = best_precisions(best_coefficients(q, moments(q, data, hyper), hyper), data, hyper)
    # The start passes through the readings, so its residuals say nothing about their noise.
    return q._replace(noise_log_rate=q.noise_log_shape + jnp.log(data.noise))
