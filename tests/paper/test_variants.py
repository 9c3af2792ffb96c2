import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import banasdr
from banasdr import models
from banasdr.inference.paper import PaperEngine, engine, model_inputs
from banasdr.inference.paper.fit import Fit
from banasdr.inference.posterior import FitTrace, Problem
from banasdr.models.kernels import gaussian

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


@pytest.mark.parametrize("options", [{"guide": shrunk_guide}, {"inference": "nuts", "steps": 400}])
def test_any_model_with_a_signal_site_gets_its_exact_posterior(options):
    posterior = PaperEngine(model=shrunk, calibrate=False, **options)(Problem.of(DAMAGED))
    lost = np.isnan(DAMAGED)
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


def test_auto_takes_the_kernel_that_is_best_on_hidden_readings(monkeypatch):
    def fit(self, readings, suspect, seed):
        """The Gaussian is best on the readings that it sees, and the linear kernel on those that it does not."""
        error = np.where(np.isnan(readings), 0.1 if self.kernel == "linear" else 0.2, 0.5 * (self.kernel != "gaussian"))
        return Fit(TRUTH + error, 0 * TRUTH, np.ones(2), FitTrace(chosen={"kernel": self.kernel}))

    monkeypatch.setattr(engine.PaperEngine, "_fit", fit)
    assert PaperEngine(kernel="auto")(Problem.of(DAMAGED)).trace.chosen["kernel"] == "linear"


def test_model_without_a_signal_site_is_named():
    def model(data, hyper):
        numpyro.sample("level", dist.Normal())

    with pytest.raises(banasdr.InputError, match="signal"):
        PaperEngine(model=model, steps=2)(Problem.of(DAMAGED))
