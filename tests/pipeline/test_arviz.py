"""ArviZ's own calls on real exports, on whichever of its two lines is installed."""

from pathlib import Path

import arviz as az
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import banasdr
from banasdr import simulate
from banasdr.baselines import Line
from banasdr.inference.posterior import Problem
from banasdr.repair.options import make_engine

OLD = az.__version__.startswith("0.")
EVENT = banasdr.read(Path(__file__).parents[2] / "examples" / "event.csv").to_pandas().iloc[:300, :3]
SWING = np.sin(np.arange(200)[:, None] / 2 + [0, 1]) + np.random.default_rng(0).normal(0, 0.02, (200, 2))
SWING[90:95] = np.nan


@pytest.fixture(scope="module")
def tree():
    return banasdr.recover(EVENT).to_inference_data()


def test_loo_runs_without_a_warning_and_returns_the_exact_densities(tree):
    loo = az.loo(tree, pointwise=True)
    exact = tree.log_likelihood["reading"].mean(("chain", "draw"))
    np.testing.assert_allclose(loo.loo_i if OLD else loo.elpd_i, exact, atol=0.05)
    assert not loo.warning


def test_loo_pit_is_near_uniform():
    tree = banasdr.recover(SWING).to_inference_data()
    pit = az.loo_pit(tree, y="reading") if OLD else az.loo_pit(tree)["reading"]
    assert np.size(pit) == np.isfinite(SWING).sum()
    assert stats.kstest(np.ravel(pit), "uniform").statistic < 0.1


def test_predictive_plots_are_drawn():
    tree = banasdr.recover(SWING[:120]).to_inference_data(100)
    for plot in (
        (az.plot_ppc, lambda tree: az.plot_loo_pit(tree, y="reading")) if OLD else (az.plot_ppc_dist, az.plot_loo_pit)
    ):
        plot(tree)
        assert pyplot.gcf().axes[0].has_data()
        pyplot.close("all")


def test_arviz_and_banasdr_rank_a_clear_case_alike():
    models = {"default": "dynamics", "straight line": Line()}
    ranked = az.compare(
        {name: banasdr.recover(SWING, model=model).to_inference_data() for name, model in models.items()}
    )
    assert (
        list(ranked.index)
        == list(banasdr.compare(SWING, {"default": "dynamics"}, lengths=[1]).table.index)
        == [*models]
    )


def test_a_line_forecasts_each_reading_from_its_neighbours():
    mean, variance = Line()(Problem.of(SWING)).left_out()
    np.testing.assert_allclose(mean[1:89], (SWING[:88] + SWING[2:90]) / 2)
    np.testing.assert_allclose(np.nanmean((SWING - mean) ** 2 / variance, axis=0), 1)


def test_left_out_density_is_that_of_a_refit():
    engine, hidden = make_engine("dynamics"), np.zeros(SWING.shape, bool)
    hidden[10::12, 0] = hidden[16::12, 1] = True
    hidden &= ~np.isnan(SWING)
    refit = engine(Problem.of(np.where(hidden, np.nan, SWING)))
    exact, again = (
        stats.norm.logpdf(SWING, mean, variance**0.5)[hidden].mean()
        for mean, variance in (engine(Problem.of(SWING)).left_out(), (refit.mean, refit.variance))
    )
    assert exact == pytest.approx(again, abs=0.35)


def test_signal_is_joint_and_never_certain(tree):
    signal = tree.posterior["signal"].to_numpy()[0]
    assert (signal.std(axis=0) > 0).all()
    result = banasdr.recover(SWING)
    errors = (result.sample(400, signal=True) - result.mean)[:, 20:80]
    assert np.mean(errors[:, 1:] * errors[:, :-1]) > 0.15 * np.mean(errors**2)


def test_prior_is_wider_than_the_posterior(tree):
    assert tree.prior["signal"].shape == tree.posterior["signal"].shape
    assert (tree.prior["signal"][..., 100:, :].std("draw") > tree.posterior["signal"][..., 100:, :].std("draw")).all()


def test_a_model_with_no_likelihood_says_so():
    tree = banasdr.recover(SWING, model="am-fiht", rank=2, folds=1).to_inference_data(10)
    assert "log_likelihood" not in tree and "banasdr.compare" in tree.posterior.attrs["no_log_likelihood"]


def test_long_recording_gives_the_readings_beside_its_gaps():
    data = simulate.grid(200, 2, events=())
    data.iloc[[500, 4000], :3] = np.nan
    tree = banasdr.recover(data, bad_data="off").to_inference_data(100)
    assert (tree.posterior.sizes["cell"], tree.log_likelihood.sizes["cell"]) == (18, 12)
    assert not az.loo(tree).warning
