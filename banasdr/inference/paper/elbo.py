"""The ELBO of `paper_model` and `paper_guide` in closed form, for the Gaussian kernel."""

import jax.numpy as jnp
from jax.scipy.special import digamma, gammaln

from banasdr.models.hankel import Array
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.kernels import lifted_misfit
from banasdr.models.mean_field import MeanField, Moments, moments, squared_errors, squared_noise


def elbo(q: MeanField, data: Data, hyper: Hyperparameters) -> Array:
    return gaussian_terms(q, moments(q, data, hyper), data, hyper) + gamma_terms(q, data, hyper)


def gaussian_terms(q: MeanField, expected: Moments, data: Data, hyper: Hyperparameters) -> Array:
    """All that depends on q(Y), q(U), q(V) or q(E)."""
    columns, scale = hyper.real_columns(data), q.coefficient_scale
    misfit = (
        lifted_misfit(1.0, expected.cross, expected.gram, q.coefficient_mean) + (expected.gram @ scale * scale).sum()
    )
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


def gamma_terms(q: MeanField, data: Data, hyper: Hyperparameters) -> Array:
    """All that depends on q(γy) and q(β) alone."""
    readings = hyper.reading_weight * data.observed.sum(0)
    noise = _precision_terms(q.noise_log_shape, q.noise_log_rate, hyper.noise_shape, hyper.noise_rate, readings)
    errors = _precision_terms(q.error_log_shape, q.error_log_rate, hyper.error_shape, hyper.error_rate, data.suspect)
    return noise.sum() + errors.sum() - readings.sum() * jnp.log(2 * jnp.pi) / 2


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
