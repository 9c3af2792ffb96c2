"""`dynamics_signal`, and the structured guide that fits it."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer.autoguide import AutoDelta
from scipy import stats

import banasdr
from banasdr import models, simulate
from banasdr.inference.dynamics import DynamicsEngine
from banasdr.inference.paper import PaperEngine, model_inputs
from banasdr.inference.paper.structured import _tight_axes
from banasdr.inference.posterior import Problem
from banasdr.simulate import damage, paper_signal

TRUTH = simulate.grid(5, 2, events=[simulate.Event("generator", 1.0)])[["Bus1:vm", "Bus1:im", "Bus1:f", "Bus2:f"]]
DAMAGED = damage(TRUTH, "M3", 0.08, start=80)
LOST = DAMAGED.isna().to_numpy()
SUM = (TRUTH["Bus1:f"] + TRUTH["Bus2:f"]).to_numpy()


def told_the_sum(data, hyper):
    real = data.by_name(models.dynamics_signal(data, hyper))
    offset = numpyro.sample("offset", dist.Normal(0.0, 1.0))
    numpyro.factor("sum", dist.Normal(SUM + 0.3, 1e-6).log_prob(real["Bus1:f"] + real["Bus2:f"] + offset).sum())


def linear_map(data, hyper):
    """The part's mean, and what each shock does to each cell."""

    def signal(shocks):
        return handlers.substitute(models.dynamics_signal, {"shocks": shocks})(data, hyper)

    with jax.enable_x64(True):
        origin = jnp.zeros(data.dynamics.size)
        return jax.device_get(jax.jit(lambda: (signal(origin), jax.jacfwd(signal)(origin)))())


@pytest.mark.parametrize("width", [3, 26])  # the wider is fitted in groups
def test_part_has_the_defaults_mean_and_variance(width):
    rng = np.random.default_rng(width)
    readings = np.sin(np.arange(90)[:, None] / 5 + rng.random(width) * 6) + rng.normal(0, 0.05, (90, width))
    readings[rng.random(readings.shape) < 0.05] = readings[40:44] = readings[:50, 0] = np.nan
    default, lost = DynamicsEngine()(Problem.of(readings)), np.isnan(readings)
    mean, response = linear_map(*model_inputs(readings))
    np.testing.assert_allclose(mean, np.where(lost, default.mean, readings))
    np.testing.assert_allclose((response**2).sum(axis=-1), default.variance * lost, rtol=1e-6)


def test_bare_part_under_svi_is_the_default():
    result, default = banasdr.recover(DAMAGED, model=models.dynamics_model), banasdr.recover(DAMAGED)
    np.testing.assert_allclose(result.mean, default.mean, rtol=1e-8)
    np.testing.assert_allclose(result.std, default.std, rtol=0.12)
    assert result.converged and result.rank is None
    assert "log_likelihood" in result.to_inference_data(20)


@pytest.mark.parametrize("options", [{}, {"inference": "nuts", "steps": 300}])
@pytest.mark.slow
def test_tight_factor_multiplies_the_default(options):
    """Against the dense conditioning of the same Gaussian."""
    result = banasdr.recover(DAMAGED, model=told_the_sum, **options)
    centre, scale = DAMAGED.mean().to_numpy(), DAMAGED.std(ddof=0).to_numpy()
    mean, response = linear_map(*model_inputs(((DAMAGED - centre) / scale).to_numpy()))
    mean, response, rows = mean * scale + centre, response * scale[:, None], LOST[:, 0]
    told = response[rows, 2:].sum(axis=1)
    gain = response[LOST] @ told.T @ np.linalg.inv(told @ told.T + 1e-12 * np.eye(len(told)))
    expected = mean[LOST] + gain @ (SUM - mean[:, 2:].sum(axis=1))[rows]
    spread = np.linalg.norm(response[LOST] - gain @ told, axis=1)

    assert (np.abs(result.repaired.to_numpy()[LOST] - expected) < 0.2 * spread).all()
    np.testing.assert_allclose(result.std.to_numpy()[LOST], spread, rtol=0.25)
    assert result.converged
    tree = result.to_inference_data(50)
    assert float(tree.posterior["offset"].mean()) == pytest.approx(0.3, abs=1e-6)
    assert "log_likelihood" not in tree and "factor" in tree.posterior.attrs["no_log_likelihood"]
    if options:
        import arviz

        assert tree.posterior.sizes["chain"] == 2 and tree.sample_stats["diverging"].shape == (2, 300)
        least = float(arviz.ess(tree, var_names=["signal"], method="mean")["signal"].to_numpy()[LOST].min())
        assert least > 200 and least == pytest.approx(result.fits["chosen"][0]["ess"], rel=0.3)


@pytest.mark.slow
def test_bounded_gains_are_found_and_a_constant_channel_has_a_name():
    def model(data, hyper):
        x = data.by_name(models.dynamics_signal(data, hyper))
        gains = numpyro.sample("gains", dist.Uniform(0.0, 10.0).expand([2]).to_event(1))
        numpyro.factor("sum", dist.Normal(gains[0] * x["0"] + gains[1] * x["1"] + x["3"], 1e-3).log_prob(x["2"]).sum())

    rng = np.random.default_rng(0)
    waves = np.sin(np.arange(120)[:, None] / [5, 6]) + rng.normal(0, 0.03, (120, 2))
    truth = np.c_[waves, waves @ [1, 0.2] + 7 + rng.normal(0, 1e-3, 120), np.full(120, 7.0)]
    damaged = truth.copy()
    damaged[50:60, 0] = damaged[80:90, 2] = np.nan
    result = banasdr.recover(damaged, model=model, steps=200)
    assert result.converged and np.abs(result.repaired - truth).max() < 0.005
    np.testing.assert_allclose(
        result.to_inference_data(50).posterior["gains"].mean(("chain", "draw")), [1, 0.2], atol=1e-3
    )


def test_a_point_estimate_keeps_the_defaults_spread():
    result = banasdr.recover(DAMAGED, model=models.dynamics_signal, guide=AutoDelta(models.dynamics_signal), steps=30)
    np.testing.assert_allclose(result.std, banasdr.recover(DAMAGED).std)
    np.testing.assert_allclose(result.sample(400).std("draw").to_numpy()[LOST], result.std.to_numpy()[LOST], rtol=0.4)


def test_a_parametric_model_has_its_own_likelihood_and_prior():
    def level(data, hyper):
        signal = numpyro.deterministic("signal", numpyro.sample("level", dist.Normal()) * jnp.ones(data.start.shape))
        numpyro.sample("readings", dist.Normal(signal, 1.0).mask(data.observed), obs=data.readings)

    readings = np.random.default_rng(0).normal(5, 3, (60, 1))
    tree = banasdr.recover(readings, model=level, steps=300, calibrate=False, bad_data="off").to_inference_data(100)
    expected = stats.norm.logpdf(readings[:, 0], tree.posterior["signal"][..., 0], readings.std())
    np.testing.assert_allclose(tree.log_likelihood["reading"], expected)
    assert 0.7 < float(tree.prior["level"].std()) < 1.3


def test_structured_guide_keeps_a_random_walks_bridge():
    def walk(data, hyper):
        signal = numpyro.sample("signal", dist.Normal(0.0, 100.0).expand(data.start.shape).to_event(2))
        numpyro.factor("walk", dist.Normal(0.0, 0.1).log_prob(jnp.diff(signal, axis=0)).sum())
        numpyro.sample("readings", dist.Normal(signal, 0.01).mask(data.observed), obs=data.readings)

    readings = np.random.default_rng(0).normal(0, 0.1, (40, 1)).cumsum(axis=0)
    readings[15:24] = np.nan
    posterior = PaperEngine(model=walk, calibrate=False)(Problem.of(readings))
    time = np.arange(1, 10)
    bridge = 0.01 * (np.minimum.outer(time, time) - np.outer(time, time) / 10)
    draws = posterior.draw(np.random.default_rng(0), 1000).signal[:, 15:24, 0]
    assert np.abs(np.cov(draws.T) - bridge).max() < 0.25 * bridge.max()
    assert posterior.trace.converged


@pytest.mark.parametrize(("rate", "converged"), [(0.02, True), (1e-4, False)])
@pytest.mark.slow
def test_a_stuck_fit_is_not_called_converged(rate, converged):
    truth = paper_signal(120)
    options = {"inference": "svi", "window": 20, "rank": 8, "calibrate": False, "bad_data": "off"}
    result = banasdr.recover(damage(truth, "M3", 0.1, start=40), model="paper", learning_rate=rate, **options)
    assert result.converged == converged == (banasdr.diagnostics.nee(result.repaired, truth) < 0.1)
    posterior = result.to_inference_data(10).posterior
    assert posterior["coefficients"].dims[2:] == ("column", "atom") and posterior.sizes["atom"] == 8


def test_tight_axes_equal_the_dense_eigenvectors():
    rng = np.random.default_rng(0)
    constraints = rng.normal(size=(90, 200)) * np.logspace(-1, 4, 90)[:, None]
    axes, widths, whole = _tight_axes(lambda rows: rows @ constraints.T @ constraints, 200, rng)
    root = np.eye(200) + axes * (widths - 1) @ axes.T
    np.testing.assert_allclose(root @ (np.eye(200) + constraints.T @ constraints) @ root, np.eye(200), atol=1e-3)
    assert whole
