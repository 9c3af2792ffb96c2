"""The default model in NumPyro: as a part of any model, and as one dynamics prior by itself.

It is empirical Bayes, so what was learned from the readings is an argument. A reading that is judged bad has an error
(19) of unbounded variance, which is the same as no reading.
"""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from banasdr.models.autoregression import RIDGE, Dynamics, Lifted, Whitened, innovations
from banasdr.models.hankel import Array, hankel
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.kernels import collapsed_factor

SHOCKS = "shocks"
"""The site by which a model is known to hold the default."""


def dynamics_signal(data: Data, hyper: Hyperparameters) -> Array:
    """In place of (16): the default's posterior. Good readings fix their cells, and standard normals move the rest."""
    fit = cast(Whitened, data.dynamics)
    with numpyro.plate("shock", fit.size):
        shocks = jnp.asarray(numpyro.sample(SHOCKS, dist.Normal()))
    banded, lasting = shocks[: len(fit.cells)], shocks[len(fit.cells) :]
    moves = fit.scale * _colour(banded, fit) + fit.moves @ lasting
    return numpyro.deterministic("signal", jnp.ravel(fit.mean).at[fit.cells].add(moves).reshape(fit.mean.shape))


def _colour(white: Array, fit: Whitened) -> Array:
    """L⁻ᵀ white, from the last block back."""

    def step(later: Array, block: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        own, inverse, coupling = block
        moves = inverse @ (own - coupling @ later)
        return moves, moves

    blocks = white.reshape(fit.inverse.shape[:2])
    return jax.lax.scan(step, 0 * blocks[0], (blocks, fit.inverse, fit.coupling), reverse=True)[1].ravel()


def dynamics_model(readings: np.ndarray, dynamics: Dynamics, lifted: Lifted | None = None) -> None:
    """One prior from `banasdr.inference.dynamics.learn`. The NaN cells of `readings` are the latent variable "lost"."""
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
