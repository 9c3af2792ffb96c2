import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import init_to_value
from numpyro.infer.autoguide import AutoDelta

import banasdr
from banasdr import models
from banasdr.inference.paper import PaperEngine, model_inputs
from banasdr.inference.paper.engine import WindowModel
from banasdr.inference.posterior import Problem
from banasdr.models.kernels import KERNELS, gaussian

TIME = np.arange(60)[:, None]
TRUTH = 1.4 * np.sin(TIME / 2 + np.array([0, 1])) + np.random.default_rng(0).normal(0, 0.03, (60, 2))
DAMAGED = np.where((TIME >= 30) & (TIME < 37), np.nan, TRUTH)


def shrunk(data, hyper):
    """A reading's posterior mean is 0.8 of it with variance 0.2; a lost cell keeps the prior."""
    with models.cells(data):
        signal = numpyro.sample("signal", dist.Normal())
        numpyro.sample("readings", dist.Normal(signal, 0.5).mask(data.observed), obs=data.readings)


def shrunk_guide(data, hyper):
    scale = numpyro.param("scale", jnp.ones_like(data.start), constraint=dist.constraints.positive)
    with models.cells(data):
        numpyro.sample("signal", dist.Normal(numpyro.param("mean", data.start), scale))


@pytest.mark.parametrize("options", [{"guide": shrunk_guide}, {"inference": "nuts", "steps": 250}])
@pytest.mark.slow
def test_any_model_with_a_signal_site_gets_its_exact_posterior(options):
    posterior = PaperEngine(model=shrunk, calibrate=False, **options)(Problem.of(DAMAGED))
    lost = np.isnan(DAMAGED)
    assert posterior.trace.converged or "guide" in options
    assert np.abs(posterior.mean - 0.8 * np.nan_to_num(DAMAGED)).mean() < 0.06
    variance = posterior.draw(np.random.default_rng(0), 200).signal.var(0)
    assert (variance[lost].mean(), variance[~lost].mean()) == pytest.approx((1, 0.2), rel=0.15)


def test_swapped_parts_bridge_a_gap_and_correct_a_spike():
    damaged = DAMAGED.copy()
    damaged[15, 0] += 20
    options = {"kernel": "matern", "noise": "student", "signal_prior": "random-walk"}
    result = banasdr.recover(damaged, model="paper", window=12, rank=6, steps=600, **options)
    assert result.bad[15, 0]
    assert np.abs(result.repaired - TRUTH).max() < 0.4


def test_users_kernel_sees_columns_divided_by_the_root_of_the_width():
    options = PaperEngine(kernel=lambda a, b: jnp.exp(-((a - b) ** 2).sum() / 2))
    kernel = model_inputs(DAMAGED, options=options)[1].kernel
    np.testing.assert_allclose(kernel(TRUTH[:5], TRUTH[5:8], 3.0), gaussian(TRUTH[:5], TRUTH[5:8], 3.0), rtol=1e-5)
    assert kernel(TRUTH[:5, None], TRUTH[:5, None], 3.0).shape == (5, 1, 1)


@pytest.mark.slow
def test_auto_fits_every_kernel_and_keeps_the_best_on_hidden_readings(monkeypatch):
    fits, original = [], WindowModel.fit

    def recorded(self):
        fits.append((self.options.kernel, ~self.data.observed, original(self)))
        return fits[-1][2]

    monkeypatch.setattr(WindowModel, "fit", recorded)
    posterior = PaperEngine(kernel="auto", inference="svi", window=12, rank=4, steps=300)(Problem.of(DAMAGED))
    *trials, (kernel, lost, _) = fits
    errors = {name: np.mean((fit.mean - TRUTH)[unseen & ~lost] ** 2) for name, unseen, fit in trials}
    assert list(errors) == list(KERNELS)
    assert max(errors.values()) < 0.2 * TRUTH.var()
    assert posterior.trace.chosen["kernel"] == kernel == min(errors, key=errors.get) == "linear"  # a sine has rank 2
    assert np.abs(posterior.mean - TRUTH).max() < 0.3


@pytest.mark.parametrize("draws_coefficients", [True, False])
def test_coefficients_are_integrated_out_only_if_the_guide_leaves_them(draws_coefficients):
    def model(data, hyper):
        """Its signal says which form it was given."""
        numpyro.deterministic("signal", jnp.full(data.start.shape, 1.0 * hyper.collapsed))
        if not hyper.collapsed:
            numpyro.sample("coefficients", dist.Normal())

    def guide(data, hyper):
        if draws_coefficients:
            numpyro.sample("coefficients", dist.Normal(numpyro.param("mean", 0.0)))

    posterior = PaperEngine(model=model, guide=guide, steps=2, calibrate=False)(Problem.of(DAMAGED))
    assert (posterior.mean == (not draws_coefficients)).all()


def test_guide_that_does_not_match_its_model_is_named():
    def guide(data, hyper):
        numpyro.sample("singal", dist.Normal())

    with pytest.raises(banasdr.InputError, match="signal, singal"):
        PaperEngine(model=shrunk, guide=guide)(Problem.of(DAMAGED))


def test_autoguide_keeps_a_start_of_its_own():
    guide = AutoDelta(shrunk, init_loc_fn=init_to_value(values={"signal": jnp.full(TRUTH.shape, 7.0)}))
    posterior = PaperEngine(model=shrunk, guide=guide, steps=1, calibrate=False)(Problem.of(DAMAGED))
    np.testing.assert_allclose(posterior.mean, 7, atol=0.03)


def test_model_without_a_signal_site_is_named():
    def model(data, hyper):
        numpyro.sample("level", dist.Normal())

    with pytest.raises(banasdr.InputError, match="signal"):
        PaperEngine(model=model, steps=2)(Problem.of(DAMAGED))


@pytest.mark.parametrize("has_guide", [False, True])
def test_a_models_own_parameter_is_fitted(has_guide):
    def model(data, hyper):
        signal = numpyro.deterministic("signal", numpyro.sample("level", dist.Normal()) * jnp.ones(data.start.shape))
        spread = numpyro.param("spread", 1.0, constraint=dist.constraints.positive)
        models.observe(dist.Normal(signal, spread), data, hyper)

    readings, guide = np.random.default_rng(0).normal(0, 2, (60, 1)), AutoDelta(model) if has_guide else None
    posterior = PaperEngine(model=model, guide=guide, steps=300, calibrate=False)(Problem.of(readings))
    assert posterior.trace.converged and posterior.noise_variance == pytest.approx([readings.var()], rel=0.05)
