"""The tuned path: `numpyro.infer.SVI` with the analytic ELBO, whose every step is a sweep of coordinate ascent."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import jax
import numpy as np
from numpyro.infer import SVI
from numpyro.optim import SGD

from banasdr.inference.paper.fit import Fit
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
        following, value = jax.device_get(_step(q, data, hyper))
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
    return Fit(mean, np.exp(q.signal_log_variance[:frames]), noise, FitTrace(np.array(elbos), converged, rank))
