"""Ba-NSDR, equations (13)-(20), as a NumPyro model made of four parts that can each be replaced.

The signal Y is the latent variable and X = H(Y) follows from it, so the Hankel structure is exact.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from banasdr.models.dynamics import dynamics_signal
from banasdr.models.hankel import Array, hankel
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.kernels import collapsed_factor, collapsed_volume, kernel_factor

SignalPrior = Callable[[Data, Hyperparameters], Array]
NoiseModel = Callable[[Array, Data, Hyperparameters], None]


@contextmanager
def cells(data: Data) -> Iterator[None]:
    """The plates of a site that has one value per cell."""
    frames, channels = data.readings.shape
    with numpyro.plate("channel", channels, dim=-1), numpyro.plate("time", frames, dim=-2):
        yield


def white_signal(data: Data, hyper: Hyperparameters) -> Array:
    """(16), once per cell: Y ~ N(0, 1/γx)."""
    with cells(data):
        return numpyro.sample("signal", dist.Normal(0.0, hyper.signal_precision**-0.5))


def random_walk_signal(data: Data, hyper: Hyperparameters) -> Array:
    """In place of (16): each channel is a random walk, whose step size is learned."""
    signal = white_signal(data, hyper)
    with numpyro.plate("channel", signal.shape[1]):
        step = numpyro.sample("step_scale", dist.LogNormal(-2.0, 2.0))
    walk = dist.Normal(0.0, step).log_prob(jnp.diff(signal, axis=0)).sum()
    numpyro.factor("random_walk", hyper.reading_weight * walk)
    return signal


def lifted_low_rank(signal: Array, data: Data, hyper: Hyperparameters) -> None:
    """(14), (15) and (17): Φ(X) is close to Φ(U) V."""
    columns = hankel(jnp.asarray(signal), hyper.window)
    with numpyro.plate("atom", hyper.rank):
        prior = dist.Normal(0.0, hyper.atom_precision**-0.5).expand(columns.shape[1:]).to_event(1)
        atoms = jnp.asarray(numpyro.sample("atoms", prior))
    with numpyro.plate("column", len(columns)), numpyro.handlers.mask(mask=hyper.real_columns(data)):
        if hyper.collapsed:
            constants = hyper.coefficient_precision / hyper.weight, hyper.kernel, hyper.kept
            factor = collapsed_factor(columns, atoms, hyper.width, hyper.weight, *constants)
            numpyro.factor("lifted_hankel", factor + collapsed_volume(atoms, hyper.width, *constants))
            return
        prior = dist.Normal(0.0, hyper.coefficient_precision**-0.5).expand([hyper.rank]).to_event(1)
        coefficients = numpyro.sample("coefficients", prior) * hyper.kept
        factor = kernel_factor(columns, atoms, coefficients, hyper.width, hyper.weight, hyper.kernel)
        numpyro.factor("lifted_hankel", factor)


def sparse_errors(data: Data, hyper: Hyperparameters) -> Array:
    """(19) and (20): E ~ N(0, 1/β) with β ~ Γ(g0, h0), on every reading that may be judged bad."""
    if not hyper.bad_data:
        return 0.0
    with cells(data):
        precision = numpyro.sample("error_precision", dist.Gamma(hyper.error_shape, hyper.error_rate))
        # The other cells get a unit normal that nothing reads, which keeps shapes fixed and the density proper.
        errors = numpyro.sample("errors", dist.Normal(0.0, jnp.where(data.suspect, precision**-0.5, 1.0)))
    return errors * data.suspect


def noise_scale(data: Data, hyper: Hyperparameters) -> Array:
    """(18), once per channel: 1/√γy with γy ~ Γ(e0, f0)."""
    with numpyro.plate("channel", data.readings.shape[1]):
        return numpyro.sample("noise_precision", dist.Gamma(hyper.noise_shape, hyper.noise_rate)) ** -0.5


def observe(reading: dist.Distribution, data: Data, hyper: Hyperparameters) -> None:
    """Condition on the readings, given the distribution of each."""
    with cells(data), numpyro.handlers.scale(scale=hyper.reading_weight):
        numpyro.sample("readings", reading.mask(data.suspect if hyper.pinned else data.observed), obs=data.readings)
        with suppress(NotImplementedError):  # not every distribution states one
            numpyro.deterministic("noise_variance", jnp.broadcast_to(reading.variance, data.readings.shape))


def gaussian_noise(expected: Array, data: Data, hyper: Hyperparameters) -> None:
    """(13): Yᵒ ~ N(Y + E, 1/γy)."""
    observe(dist.Normal(expected, noise_scale(data, hyper)), data, hyper)


def student_noise(expected: Array, data: Data, hyper: Hyperparameters) -> None:
    """In place of (13): Student-t noise with four degrees of freedom."""
    observe(dist.StudentT(4.0, expected, noise_scale(data, hyper)), data, hyper)


SIGNAL_PRIORS: dict[str, SignalPrior] = {
    "white": white_signal,
    "random-walk": random_walk_signal,
    "dynamics": dynamics_signal,
}
NOISE_MODELS: dict[str, NoiseModel] = {"gaussian": gaussian_noise, "student": student_noise}


def paper_model(
    data: Data, hyper: Hyperparameters, signal_prior: SignalPrior = white_signal, noise: NoiseModel = gaussian_noise
) -> None:
    """Yᵒ = Y + E + N, where the lifted Hankel matrix of Y has low rank."""
    signal = signal_prior(data, hyper)
    lifted_low_rank(signal, data, hyper)
    noise(signal + sparse_errors(data, hyper), data, hyper)
