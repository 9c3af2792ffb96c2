"""The tuned path: `numpyro.infer.SVI` with the analytic ELBO, whose every step is a sweep of coordinate ascent."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import jax
import numpy as np
from numpyro.infer import SVI
from numpyro.optim import SGD
from scipy.ndimage import uniform_filter1d

from banasdr.inference import batching
from banasdr.inference.paper.fit import Drawn, Fit
from banasdr.inference.paper.pruning import prune
from banasdr.inference.paper.start import padded
from banasdr.inference.paper.sweep import SweepELBO
from banasdr.inference.posterior import FitTrace
from banasdr.models.guide import paper_guide
from banasdr.models.hankel import Array, copies
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.mean_field import MeanField, first_guess
from banasdr.models.paper import paper_model

_SETTLING_SWEEPS = 2
"""Atoms are judged only after they have had time to move."""


@jax.jit
def _step(q: MeanField, data: Data, hyper: Hyperparameters) -> tuple[MeanField, Array]:
    """q after one SVI step, and the ELBO before it."""
    svi = SVI(paper_model, paper_guide, SGD(1.0), SweepELBO())
    state, loss = svi.update(svi.init(jax.random.key(0), data, hyper, init_params=q._asdict()), data, hyper)
    return MeanField(**svi.get_params(state)), -loss


def sweeps(
    data: Data, hyper: Hyperparameters, pruning: bool = True
) -> Iterator[tuple[MeanField, Hyperparameters, float]]:
    """Endlessly: the guide's parameters, the model as pruned so far, and their ELBO. Needs `jax.enable_x64`."""
    q, done = jax.device_get(first_guess(data, hyper)), 0
    while True:
        following, value = batching.call(_step, (), q, data, hyper)
        yield q, hyper, float(value)
        q, done = following, done + 1
        if pruning and done >= _SETTLING_SWEEPS:
            q, hyper = prune(q, data, hyper)


def fit_tuned(data: Data, hyper: Hyperparameters, most_sweeps: int, tolerance: float, pruning: bool) -> Fit:
    frames = len(data.real)
    weights = np.sqrt(copies(frames, hyper.window))[:, None]  # |H(Y)| = |weights Y|
    elbos, previous = [], np.full_like(data.start, np.inf)
    # With no suspect the bad-data term is idle, and leaving it in saves compiling a second program.
    for q, pruned, value in islice(sweeps(padded(data), replace(hyper, bad_data=True), pruning), most_sweeps + 1):
        elbos.append(value)
        mean, rank = q.signal_mean[:frames], int(pruned.kept.sum())
        converged = bool(np.linalg.norm(weights * (mean - previous)) < tolerance * np.linalg.norm(weights * mean))
        if converged or not np.isfinite(value):
            break
        previous = mean
    noise = np.exp(q.noise_log_rate - q.noise_log_shape)
    draw = partial(_draw, q, data, replace(pruned, bad_data=hyper.bad_data))
    return Fit(mean, np.exp(q.signal_log_variance[:frames]), noise, FitTrace(np.array(elbos), converged, rank), draw)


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
        shocks = rng.standard_normal((count, columns, hyper.rank)) @ np.asarray(q.coefficient_scale).T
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
