"""The tuned path: `numpyro.infer.SVI` with the analytic ELBO, whose every step is a sweep of coordinate ascent."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from numpyro.infer import ELBO, SVI
from numpyro.optim import SGD
from scipy.ndimage import uniform_filter1d

from banasdr.inference import batching
from banasdr.inference.paper.fit import Drawn, Fit
from banasdr.inference.posterior import FitTrace
from banasdr.models import mean_field
from banasdr.models.hankel import Array, copies
from banasdr.models.inputs import Channels, Data, Hyperparameters
from banasdr.models.mean_field import MeanField, best_coefficients, best_errors, best_precisions, first_guess, moments
from banasdr.models.paper import paper_model

_SETTLING_SWEEPS = 2
"""Atoms are judged only after they have had time to move."""
_STEPS, _LENGTH_STEP = 12, 320
_FREE = ("signal_mean", "signal_log_variance", "atom_mean", "atom_log_variance")


@jax.jit
def _step(q: MeanField, data: Data, hyper: Hyperparameters) -> tuple[MeanField, Array]:
    """q after one SVI step, and the ELBO before it."""
    svi = SVI(paper_model, mean_field.paper_guide, SGD(1.0), SweepELBO())
    state, loss = svi.update(svi.init(jax.random.key(0), data, hyper, init_params=q._asdict()), data, hyper)
    return MeanField(**svi.get_params(state)), -loss


def sweeps(
    data: Data, hyper: Hyperparameters, pruning: bool = True
) -> Iterator[tuple[MeanField, Hyperparameters, float]]:
    """Endlessly: the guide's parameters, the model as pruned so far, and their ELBO. Needs `jax.enable_x64`."""
    q = jax.device_get(first_guess(data, hyper))
    for done in itertools.count(1):
        following, value = batching.call(_step, (), q, data, hyper)
        yield q, hyper, float(value)
        q, hyper = prune(following, data, hyper) if pruning and done >= _SETTLING_SWEEPS else (following, hyper)


def fit_tuned(data: Data, hyper: Hyperparameters, most_sweeps: int, tolerance: float, pruning: bool) -> Fit:
    frames = len(data.real)
    weights = np.sqrt(copies(frames, hyper.window))[:, None]  # |H(Y)| = |weights Y|
    elbos, previous = [], np.full_like(data.start, np.inf)
    # With no suspect the bad-data term is idle, and leaving it in saves compiling a second program.
    endless = sweeps(padded(data), replace(hyper, bad_data=True), pruning)
    for q, pruned, value in itertools.islice(endless, most_sweeps + 1):
        elbos.append(value)
        mean, rank = q.signal_mean[:frames], int(pruned.kept.sum())
        converged = bool(np.linalg.norm(weights * (mean - previous)) < tolerance * np.linalg.norm(weights * mean))
        if converged or not np.isfinite(value):
            break
        previous = mean
    noise = np.exp(q.noise_log_rate - q.noise_log_shape)
    draw = partial(_draw, q, data, replace(pruned, bad_data=hyper.bad_data))
    return Fit(mean, np.exp(q.signal_log_variance[:frames]), noise, FitTrace(np.array(elbos), converged, rank), draw)


def padded(data: Data) -> Data:
    """Lengthened by frames that no term but their prior reads, so that most lengths share a compiled program."""
    widths = [(0, -len(data.real) % _LENGTH_STEP), (0, 0)]
    per_frame = {name: getattr(data, name) for name in ("readings", "observed", "suspect", "start", "real")}
    longer = {name: np.pad(array, widths[: array.ndim]) for name, array in per_frame.items()}
    return data._replace(channels=Channels(), dynamics=None, others={}, **longer)


def _draw(
    q: MeanField, data: Data, hyper: Hyperparameters, rng: np.random.Generator, count: int, everything: bool
) -> Drawn:
    """From the guide, less its padding and its pruned atoms."""
    frames, kept = len(data.real), hyper.kept

    def normal(mean: np.ndarray, log_variance: np.ndarray) -> np.ndarray:
        return rng.normal(mean, np.exp(log_variance / 2), (count, *mean.shape))

    def gamma(log_shape: np.ndarray, log_rate: np.ndarray) -> np.ndarray:
        return rng.gamma(np.exp(log_shape), np.exp(-log_rate), (count, *log_rate.shape))

    mean, std = q.signal_mean[:frames], np.exp(q.signal_log_variance[:frames] / 2)
    sites = {"signal": mean + std * _like_the_signal(mean, data.noise, rng, count)}
    if everything:
        columns = frames - hyper.window + 1
        shocks = rng.standard_normal((count, columns, hyper.rank)) @ q.coefficient_scale.T
        sites["coefficients"] = (q.coefficient_mean[:columns] + shocks)[..., kept]
        sites["atoms"] = normal(q.atom_mean[kept], q.atom_log_variance)
        sites["noise_precision"] = gamma(q.noise_log_shape, q.noise_log_rate)
    if everything and hyper.bad_data:
        sites["errors"] = normal(q.error_mean[:frames], q.error_log_variance[:frames]) * data.suspect
        sites["error_precision"] = gamma(q.error_log_shape[:frames], q.error_log_rate[:frames])
    return sites


def _like_the_signal(mean: np.ndarray, noise: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
    """Normals of unit variance. A mean field's are white, but a signal is unsure only where its spectrum has power."""
    length = 2 * len(mean)  # the transform is circular, so the ends are kept apart
    power = abs(np.fft.rfft(np.vstack([mean, mean[::-1]]), axis=0)) ** 2 / length
    power = uniform_filter1d(power, 9, axis=0, mode="nearest").clip(1e-300)
    gain = power / (power + noise)
    white = np.fft.rfft(rng.standard_normal((count, length, mean.shape[1])), axis=1)
    return np.fft.irfft(white * np.sqrt(gain / gain.mean(axis=0)), axis=1)[:, : len(mean)]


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
        return mean_field.gaussian_terms(trial, expected, data, hyper)

    q = moved(ascend(objective, jnp.zeros(size), _STEPS))
    q = best_errors(best_coefficients(q, moments(q, data, hyper), hyper), data, hyper)
    return best_precisions(q, data, hyper)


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
        return sum(((live - now) * (now - target)).sum() for live, now, target in slopes) - mean_field.elbo(
            fixed, *args
        )


def prune(q: MeanField, data: Data, hyper: Hyperparameters) -> tuple[MeanField, Hyperparameters]:
    """Drop each atom that costs more of the ELBO than it earns. Takes NumPy arrays, with q(V) at its optimum."""
    scale, mean, columns = q.coefficient_scale, q.coefficient_mean, hyper.real_columns(data).sum()
    covariance = scale @ scale.T
    variance = np.diag(covariance)
    earned = (mean**2).sum(0) / variance + columns * np.log(hyper.coefficient_precision * variance)
    spread = hyper.atom_precision * np.exp(q.atom_log_variance)
    cost = (hyper.atom_precision * q.atom_mean**2 + spread - 1 - np.log(spread)).sum(1)
    atom = np.where(hyper.kept, cost - earned, -np.inf).argmax()
    if cost[atom] <= earned[atom] or hyper.kept.sum() == 1:
        return q, hyper
    # The best q(V) without the atom is the present one, given that the atom's coefficient is zero.
    regression = covariance[atom] / variance[atom]
    covariance = covariance - np.outer(regression, covariance[atom])
    covariance[atom, atom] = 1 / hyper.coefficient_precision
    q = q.with_coefficients(mean - np.outer(mean[:, atom], regression), covariance)
    return prune(q, data, replace(hyper, kept=hyper.kept & (np.arange(hyper.rank) != atom)))


class _State(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    moves: Array  # (steps, size): the accepted steps so far
    turns: Array  # (steps, size): the fall in the gradient over each
    count: Array
    length: Array


def ascend(objective: Callable[[Array], Array], start: Array, steps: int) -> Array:
    """The best point of `steps` L-BFGS evaluations. The objective should have a curvature near one.

    A step that does not gain is dropped and tried shorter, so there is no line search and one gradient is compiled.
    """

    def step(state: _State, _: None) -> tuple[_State, None]:
        move = state.length * _direction(state)
        value, gradient = jax.value_and_grad(objective)(state.point + move)
        turn = state.gradient - gradient
        gained = value > state.value  # false for NaN
        curved = jnp.isfinite(value) & (move @ turn > 0)
        return _State(
            jnp.where(gained, state.point + move, state.point),
            jnp.where(gained, value, state.value),
            jnp.where(gained, gradient, state.gradient),
            state.moves.at[state.count].set(move),
            state.turns.at[state.count].set(turn),
            state.count + (gained & curved),
            jnp.where(gained, 1.0, state.length / 4),
        ), None

    # The first step has no gradient yet, so it stays put and only evaluates the start.
    history = jnp.zeros((steps, len(start)))
    state = _State(start, jnp.array(-jnp.inf), jnp.zeros_like(start), history, history, jnp.array(0), jnp.array(1.0))
    return jax.lax.scan(step, state, length=steps)[0].point


def _direction(state: _State) -> Array:
    """The two-loop recursion: the gradient times the inverse curvature that the steps so far imply."""

    def backward(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        direction, shares = carry
        index = state.count - 1 - index
        share = state.moves[index] @ direction / (state.moves[index] @ state.turns[index])
        return direction - share * state.turns[index], shares.at[index].set(share)

    def forward(index: Array, direction: Array) -> Array:
        share = state.turns[index] @ direction / (state.moves[index] @ state.turns[index])
        return direction + (shares[index] - share) * state.moves[index]

    direction, shares = jax.lax.fori_loop(0, state.count, backward, (state.gradient, jnp.zeros(len(state.moves))))
    move, turn = state.moves[state.count - 1], state.turns[state.count - 1]
    scale = jnp.where(state.count > 0, move @ turn / (turn @ turn), 1.0)
    return jax.lax.fori_loop(0, state.count, forward, scale * direction)
