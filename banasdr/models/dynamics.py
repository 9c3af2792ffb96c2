"""The default model in NumPyro: the kernel factor (14) times a dynamics prior in place of the white prior (16).

It is empirical Bayes, so the fitted dynamics are an argument; `banasdr.inference.dynamics.learn` gives them. A reading
that is judged bad has an error (19) of unbounded variance, which is the same as no reading: pass it as NaN.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from banasdr.models.autoregression import RIDGE, Dynamics, Lifted, innovations
from banasdr.models.hankel import Array, hankel
from banasdr.models.kernels import collapsed_factor


def dynamics_model(readings: np.ndarray, dynamics: Dynamics, lifted: Lifted | None = None) -> None:
    """`readings` is (time, channel) in standardised units. Its NaN cells are the latent variable "lost"."""
    lost = numpyro.sample("lost", dist.Normal(0.0, RIDGE**-0.5).expand([np.isnan(readings).sum()]).to_event(1))
    signal = numpyro.deterministic("signal", _complete(readings, lost))
    numpyro.factor("dynamics", dist.Normal().log_prob(innovations(signal, dynamics)).sum())
    if lifted is not None:
        columns = hankel(signal, lifted.window)[lifted.columns]
        factor = collapsed_factor(columns, jnp.asarray(lifted.atoms), lifted.width, lifted.weight, lifted.ridge)
        numpyro.factor("lifted_hankel", factor.sum())


def dynamics_guide(readings: np.ndarray, dynamics: Dynamics, lifted: Lifted | None = None) -> None:
    """The banded Gaussian that is exact without the kernel factor, with a learned shift in whitened coordinates.

    Its matrices are dense here, which suits a few thousand lost cells.
    """

    def residuals(lost: Array) -> Array:
        return innovations(_complete(readings, lost), dynamics).ravel()

    origin = jnp.zeros(np.isnan(readings).sum())
    jacobian = jax.jacfwd(residuals)(origin)
    precision = jacobian.T @ jacobian + RIDGE * jnp.eye(len(origin))
    mean = -jnp.linalg.solve(precision, jacobian.T @ residuals(origin))
    root = jnp.linalg.cholesky(jnp.linalg.inv(precision))
    numpyro.sample("lost", dist.MultivariateNormal(mean + root @ numpyro.param("shift", origin), scale_tril=root))


def _complete(readings: np.ndarray, lost: Array) -> Array:
    return jnp.asarray(np.nan_to_num(readings)).at[np.nonzero(np.isnan(readings))].set(lost)
