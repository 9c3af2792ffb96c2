"""One round of coordinate ascent on the analytic ELBO, and the loss that lets `numpyro.infer.SVI` take it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from numpyro.infer import ELBO

from banasdr.inference.paper.ascent import ascend
from banasdr.inference.paper.elbo import elbo, gaussian_terms
from banasdr.models.hankel import Array
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.mean_field import MeanField, best_coefficients, best_errors, best_precisions, moments

_STEPS = 12


def sweep(q: MeanField, data: Data, hyper: Hyperparameters) -> MeanField:
    """Quasi-Newton steps on q(Y) and q(U), with q(V) and q(E) kept at their optimum; then q(γy) and q(β)."""
    size, moved = _natural_coordinates(q, data, hyper)

    def objective(offset: Array) -> Array:
        trial = moved(offset)
        expected = moments(trial, data, hyper)
        # At their optimum the ELBO is flat in V and E, so no gradient needs to pass through their updates.
        fixed, fixed_expected = jax.lax.stop_gradient((trial, expected))
        best = best_errors(best_coefficients(fixed, fixed_expected, hyper), data, hyper)
        trial = best._replace(**{name: getattr(trial, name) for name in _FREE})
        return gaussian_terms(trial, expected, data, hyper)

    q = moved(ascend(objective, jnp.zeros(size), _STEPS))
    q = best_errors(best_coefficients(q, moments(q, data, hyper), hyper), data, hyper)
    return best_precisions(q, data, hyper)


_FREE = ("signal_mean", "signal_log_variance", "atom_mean", "atom_log_variance")


def _natural_coordinates(q: MeanField, data: Data, hyper: Hyperparameters) -> tuple[int, Callable[[Array], MeanField]]:
    """Offsets from q in which the ELBO's curvature is near one, so that a unit gradient step is a natural one."""
    scale = q.coefficient_scale
    usage = q.coefficient_mean.T @ q.coefficient_mean + hyper.real_columns(data).sum() * scale @ scale.T
    usage *= jnp.outer(hyper.kept, hyper.kept)
    identity = jnp.eye(hyper.rank)
    root = jnp.linalg.cholesky(hyper.weight / hyper.width * usage + hyper.atom_precision * identity)
    atom_scale = solve_triangular(root, identity, lower=True).T
    atom_entries = hyper.kept.sum() * q.atom_mean.shape[1]
    flat, unravel = ravel_pytree([getattr(q, name) for name in _FREE])

    def moved(offset: Array) -> MeanField:
        signal, signal_spread, atoms, atom_spread = unravel(offset)
        return q._replace(
            signal_mean=q.signal_mean + jnp.exp(q.signal_log_variance / 2) * signal,
            signal_log_variance=q.signal_log_variance + 2**0.5 * signal_spread,
            atom_mean=q.atom_mean + atom_scale @ atoms,
            atom_log_variance=q.atom_log_variance + jnp.sqrt(2 / atom_entries) * atom_spread,
        )

    return len(flat), moved


class SweepELBO(ELBO):
    """The analytic ELBO, as a loss for `SVI` with `numpyro.optim.SGD(1.0)`.

    Its value is the true loss. Its gradient is the way back from a sweep's result, so one SGD step is one sweep.
    """

    def loss(self, rng_key: Array, param_map: dict[str, Array], model: Any, guide: Any, *args: Any, **_: Any) -> Array:
        q = MeanField(**param_map)
        fixed = jax.lax.stop_gradient(q)
        slopes = zip(q, fixed, sweep(fixed, *args), strict=True)
        return sum(((live - now) * (now - target)).sum() for live, now, target in slopes) - elbo(fixed, *args)
