"""The tuned path against the NumPyro model that it claims to fit."""

from dataclasses import replace
from itertools import islice

import jax
import numpy as np
import numpyro
import pytest
from numpyro.infer import Trace_ELBO
from numpyro.infer.util import log_density
from scipy.stats import multivariate_normal

from banasdr.inference.paper import PaperEngine, model_inputs
from banasdr.inference.paper.tuned import padded, prune, sweeps
from banasdr.models import kernels, lifted_low_rank, paper_guide, paper_model
from banasdr.models.hankel import hankel
from banasdr.models.mean_field import (
    MeanField,
    best_coefficients,
    best_errors,
    best_precisions,
    elbo,
    first_guess,
    moments,
)
from banasdr.simulate import paper_signal

elbo = jax.jit(elbo)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def tiny():
    """With a gap, suspects, padding and a pruned atom, at a random point where no term is negligible."""
    rng = np.random.default_rng(0)
    readings = rng.normal(size=(10, 2))
    readings[[4, 9]] = np.nan
    options = PaperEngine(
        window=3, rank=3, width=4, weight=3, reading_weight=2, signal_precision=0.7, atom_precision=1.3,
        coefficient_precision=2, noise_shape=3, noise_rate=4, error_shape=3, error_rate=2,
    )  # fmt: skip
    suspect = (rng.random((10, 2)) < 0.3) & ~np.isnan(readings)
    data, hyper = model_inputs(readings, suspect, options)
    data = data._replace(suspect=suspect)
    data, hyper = data._replace(real=np.arange(10) < 9), replace(hyper, kept=np.array([True, False, True]))
    q = MeanField(*(part + rng.normal(0, 0.2, part.shape) for part in jax.device_get(first_guess(data, hyper))))
    return q, data, hyper


def test_analytic_elbo_equals_trace_elbo(tiny):
    q, data, hyper = tiny

    def sampled(key):
        return -Trace_ELBO().loss(key, q._asdict(), paper_model, paper_guide, data, hyper)

    values = np.asarray(jax.jit(jax.vmap(sampled))(jax.random.split(jax.random.key(0), 20_000)))
    error = values.std() / len(values) ** 0.5
    assert error < 0.25
    assert values.mean() == pytest.approx(float(elbo(q, data, hyper)), abs=4 * error)


def test_closed_form_updates_are_stationary_points(tiny):
    q, data, hyper = tiny
    slopes = jax.jit(jax.grad(elbo))
    coefficients = jax.jit(lambda q: best_coefficients(q, moments(q, data, hyper), hyper))(q)
    updates = coefficients, jax.jit(best_errors)(*tiny), jax.jit(best_precisions)(*tiny)
    settled = []
    for best in updates:
        changed = [name for name in q._fields if not np.array_equal(getattr(q, name), getattr(best, name))]
        for name in changed:
            assert np.abs(getattr(slopes(q, data, hyper), name)).max() > 0.01
            np.testing.assert_allclose(getattr(slopes(best, data, hyper), name), 0, atol=1e-9)
        settled += changed
    assert len(settled) == 8


def test_collapsed_factor_is_the_integral_over_coefficients(tiny):
    """p(Y, U) = p(Y, U, V) / p(V | Y, U), at any V."""
    q, data, hyper = tiny
    data, hyper = data._replace(real=np.ones(10, bool)), replace(hyper, kept=np.ones(3, bool), kernel=kernels.matern)
    values = {"atoms": q.atom_mean, "coefficients": q.coefficient_mean}
    density = jax.jit(lambda hyper: log_density(lifted_low_rank, (q.signal_mean, data, hyper), {}, values)[0])
    covariance = np.linalg.inv(3 * kernels.matern(q.atom_mean, q.atom_mean, 4) + 2 * np.eye(3))
    best = 3 * kernels.matern(hankel(q.signal_mean, 3), q.atom_mean, 4) @ covariance
    conditional = multivariate_normal(cov=covariance).logpdf(q.coefficient_mean - best).sum()
    assert float(density(replace(hyper, collapsed=True))) == pytest.approx(float(density(hyper)) - conditional)


def test_sweeps_and_pruning_never_lower_the_elbo():
    readings = paper_signal()
    readings[60:85], readings[200, 0] = np.nan, 3.0
    data, hyper = model_inputs(readings, readings == 3.0)
    steps = list(islice(sweeps(padded(data), hyper), 12))
    assert (np.diff([value for _, _, value in steps]) > 0).all()
    assert steps[-1][1].kept.sum() < 20

    q, _, value = list(islice(sweeps(padded(data), hyper, pruning=False), 6))[-1]
    smaller, pruned = prune(q, padded(data), hyper)
    assert pruned.kept.sum() < 30
    assert elbo(smaller, padded(data), pruned) > value


def test_model_renders_with_its_plates(tiny):
    _, data, hyper = tiny
    source = numpyro.render_model(paper_model, model_args=(data, hyper)).source
    for edge in ("signal -> readings", "errors -> readings", "error_precision -> errors", "atoms -> lifted_hankel"):
        assert edge in source
    assert all(f"cluster_{plate}" in source for plate in ("time", "channel", "atom", "column"))
