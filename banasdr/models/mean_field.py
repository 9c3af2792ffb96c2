"""The paper's mean-field guide (22), the optimum of each conjugate factor, and the ELBO, all in closed form."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import cho_solve
from jax.scipy.special import digamma, gammaln

from banasdr.models.hankel import Array, hankel
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.kernels import expected_gaussian, lifted_misfit
from banasdr.models.paper import cells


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
        root, xp = self.coefficient_root, self.coefficient_root.__array_namespace__()
        return xp.tril(root, -1) + xp.diag(xp.exp(xp.diag(root)))

    def with_coefficients(self, mean: Array, covariance: Array) -> "MeanField":
        xp = covariance.__array_namespace__()
        scale = xp.linalg.cholesky(covariance)
        root = xp.tril(scale, -1) + xp.diag(xp.log(xp.diag(scale)))
        return self._replace(coefficient_mean=mean, coefficient_root=root)


def paper_guide(data: Data, hyper: Hyperparameters) -> None:
    """Full Gaussians for V's columns; Gaussians for Y, U and E; Gammas for β and γy."""
    q = MeanField(*(numpyro.param(name, value) for name, value in first_guess(data, hyper)._asdict().items()))
    with cells(data):
        numpyro.sample("signal", _normal(q.signal_mean, q.signal_log_variance))
        if hyper.bad_data:
            numpyro.sample("error_precision", _gamma(q.error_log_shape, q.error_log_rate))
            numpyro.sample("errors", _normal(q.error_mean, q.error_log_variance))
    with numpyro.plate("atom", hyper.rank):
        log_variance = jnp.where(hyper.kept, q.atom_log_variance, -jnp.log(hyper.atom_precision))
        numpyro.sample("atoms", _normal(q.atom_mean * hyper.kept[:, None], log_variance[:, None]).to_event(1))
    # Stock SVI asks for V to be integrated out. To fit an edited q(V) there, remove this test.
    if not hyper.collapsed:
        with numpyro.plate("column", len(q.coefficient_mean)), numpyro.handlers.mask(mask=hyper.real_columns(data)):
            numpyro.sample("coefficients", dist.MultivariateNormal(q.coefficient_mean, scale_tril=q.coefficient_scale))
    with numpyro.plate("channel", data.readings.shape[1]):
        numpyro.sample("noise_precision", _gamma(q.noise_log_shape, q.noise_log_rate))


def _normal(mean: Array, log_variance: Array) -> dist.Distribution:
    return dist.Normal(mean, jnp.exp(log_variance / 2))


def _gamma(log_shape: Array, log_rate: Array) -> dist.Distribution:
    return dist.Gamma(jnp.exp(log_shape), jnp.exp(log_rate))


class Moments(NamedTuple):
    """The Gaussian kernel's expectations under the guide. Pruned atoms and padded columns have zeros."""

    cross: Array  # E k(X, U), (column, atom)
    gram: Array  # E K(U, U), (atom, atom)


def moments(q: MeanField, data: Data, hyper: Hyperparameters) -> Moments:
    atoms, variance = q.atom_mean, jnp.exp(q.atom_log_variance)
    cross = expected_gaussian(q.signal_mean, jnp.exp(q.signal_log_variance), atoms, variance, hyper.width, hyper.window)
    gram = expected_gaussian(atoms, variance, atoms, variance, hyper.width)
    gram = jnp.fill_diagonal(gram, 1.0, inplace=False)
    return Moments(cross * jnp.outer(hyper.real_columns(data), hyper.kept), gram * jnp.outer(hyper.kept, hyper.kept))


def best_coefficients(q: MeanField, expected: Moments, hyper: Hyperparameters) -> MeanField:
    """q(V): covariance (γε E K + γv I)⁻¹, and mean γε times that times E k."""
    identity = jnp.eye(hyper.rank)
    precision = hyper.weight * expected.gram + hyper.coefficient_precision * identity
    covariance = cho_solve((jnp.linalg.cholesky(precision), True), identity)
    return q.with_coefficients(hyper.weight * expected.cross @ covariance, covariance)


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


def elbo(q: MeanField, data: Data, hyper: Hyperparameters) -> Array:
    """Of `paper_model` and `paper_guide`, for the Gaussian kernel."""
    readings = hyper.reading_weight * data.observed.sum(0)
    noise = _precision_terms(q.noise_log_shape, q.noise_log_rate, hyper.noise_shape, hyper.noise_rate, readings)
    errors = _precision_terms(q.error_log_shape, q.error_log_rate, hyper.error_shape, hyper.error_rate, data.suspect)
    gamma_terms = noise.sum() + errors.sum() - readings.sum() * jnp.log(2 * jnp.pi) / 2
    return gaussian_terms(q, moments(q, data, hyper), data, hyper) + gamma_terms


def gaussian_terms(q: MeanField, expected: Moments, data: Data, hyper: Hyperparameters) -> Array:
    """All of the ELBO that depends on q(Y), q(U), q(V) or q(E)."""
    columns, scale = hyper.real_columns(data), q.coefficient_scale
    misfit = lifted_misfit(1.0, *expected, q.coefficient_mean) + (expected.gram @ scale * scale).sum()
    # A full Gaussian's divergence splits like a diagonal one's, but for its factor's entries below the diagonal.
    log_diagonal = 2 * jnp.diag(q.coefficient_root)
    coefficients = normal_divergence(q.coefficient_mean, log_diagonal, hyper.coefficient_precision).sum(-1)
    coefficients += hyper.coefficient_precision * (jnp.tril(scale, -1) ** 2).sum() / 2
    errors = (data.suspect * (1 + q.error_log_variance) - q.error_precision * squared_errors(q, data)) / 2
    unused_errors = ~data.suspect * normal_divergence(q.error_mean, q.error_log_variance, 1.0)
    return (
        -hyper.reading_weight * (q.noise_precision * squared_noise(q, data)).sum() / 2
        - (columns * (hyper.weight / 2 * misfit + coefficients)).sum()
        - normal_divergence(q.signal_mean, q.signal_log_variance, hyper.signal_precision).sum()
        - (hyper.kept[:, None] * normal_divergence(q.atom_mean, q.atom_log_variance, hyper.atom_precision)).sum()
        + (errors - unused_errors).sum()
    )


def normal_divergence(mean: Array, log_variance: Array, prior_precision: Array) -> Array:
    """KL(N(mean, variance) || N(0, 1 / prior_precision))."""
    return (prior_precision * (mean**2 + jnp.exp(log_variance)) - 1 - log_variance - jnp.log(prior_precision)) / 2


def _precision_terms(log_shape: Array, log_rate: Array, prior_shape: Array, prior_rate: Array, count: Array) -> Array:
    """count/2 E log γ - KL(q(γ) || p(γ)), for a precision γ that `count` Gaussian variables share."""
    shape = jnp.exp(log_shape)
    expected_log = digamma(shape) - log_rate
    log_prior = prior_shape * jnp.log(prior_rate) - gammaln(prior_shape) - prior_rate * jnp.exp(log_shape - log_rate)
    log_guide = shape * log_rate - gammaln(shape) - shape
    return (count / 2 + prior_shape - shape) * expected_log + log_prior - log_guide
