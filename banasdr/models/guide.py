"""The paper's mean-field guide (22)."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from banasdr.models.hankel import Array
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.mean_field import MeanField, first_guess
from banasdr.models.paper import cells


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
