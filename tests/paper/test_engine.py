"""Every fit here has three channels, at most 320 frames and a window of 30, so they share one compiled program."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import banasdr
from banasdr.inference.paper import PaperEngine, model_inputs, tuned
from banasdr.inference.paper.inputs import choose_window
from banasdr.inference.posterior import Problem
from banasdr.series import hiding
from banasdr.series.gaps import Bridges
from banasdr.simulate import damage, paper_signal

TRUTH = paper_signal()
BLACKOUT = damage(TRUTH, "M3", 25 / 300, start=60)
QUICK = PaperEngine(window=30, calibrate=False)


def test_blackout_is_bridged_whatever_the_units():
    units = np.array([1e5, 1.0, 1e-3])
    result = banasdr.recover(BLACKOUT * units + 60, model="paper")
    assert np.linalg.norm((result.repaired - 60) / units - TRUTH) < 0.04 * np.linalg.norm(TRUTH)
    assert result.converged
    assert result.rank < 20
    assert not jax.config.jax_enable_x64


def test_intervals_cover_and_draws_match_them():
    damaged = damage(TRUTH, "M2", 0.3)
    posterior, lost = PaperEngine(window=30)(Problem.of(damaged)), np.isnan(damaged)
    assert 0.8 < (np.abs(posterior.mean - TRUTH) < 1.645 * np.sqrt(posterior.variance))[lost].mean() < 0.98
    draws = posterior.draw(np.random.default_rng(0), 2000)
    np.testing.assert_allclose(draws.readings.var(0), posterior.variance, rtol=0.15)
    np.testing.assert_allclose(draws.signal.mean(0), posterior.mean, atol=0.03)


def test_intervals_follow_the_unrest_around_a_gap():
    damaged = damage(damage(TRUTH, "M3", 20 / 300, start=30), "M3", 20 / 300, start=240)
    posterior = PaperEngine(window=30)(Problem.of(damaged))
    ratio = (posterior.mean - TRUTH) ** 2 / posterior.variance
    assert posterior.variance[30:50].mean() > 4 * posterior.variance[240:260].mean()  # the signal decays
    assert 0.2 < ratio[30:50].mean() < 2 and 0.2 < ratio[240:260].mean() < 2


def test_new_lengths_and_hyperparameters_trace_nothing(monkeypatch):
    traces = []
    original = tuned.sweep
    monkeypatch.setattr(tuned, "sweep", lambda *args: traces.append(1) or original(*args))
    short = replace(QUICK, steps=2)
    short(Problem.of(BLACKOUT))
    before = len(traces)
    replace(short, weight=100, noise_rate=1, reading_weight=2)(Problem.of(BLACKOUT[:217]))
    short(Problem.of(TRUTH[:130]))
    assert len(traces) == before <= 1

    with jax.enable_x64(True):  # the counter does see a new shape
        data, hyper = model_inputs(BLACKOUT[:100])
        tuned._step.trace(jax.eval_shape(tuned.first_guess, data, hyper), data, hyper)
    assert len(traces) == before + 1


def test_fit_repeats_and_reports_a_cut_short_run():
    first, second = (PaperEngine(window=30, steps=2)(Problem.of(BLACKOUT, seed=3)) for _ in range(2))
    np.testing.assert_array_equal(first.variance, second.variance)
    assert not first.trace.converged
    assert len(first.trace.objective) == 3


def test_non_finite_fit_is_an_error():
    with pytest.raises(banasdr.FitError):
        replace(QUICK, weight=1e308, steps=2)(Problem.of(BLACKOUT))


@pytest.mark.parametrize(
    "options",
    [
        {"window": 0},
        {"rank": 2.5},
        {"weight": -1},
        {"error_rate": None},
        {"kernel": "cubic"},
        {"inference": "gibbs"},
        {"inference": "tuned", "kernel": "matern"},
        {"inference": "nuts", "guide": print},
        {"noise": "student", "model": print},
    ],
)
def test_bad_option_is_named(options):
    with pytest.raises(banasdr.InputError, match=next(iter(options))):
        PaperEngine(**options)


@pytest.mark.parametrize(
    ("shape", "blackout", "window"),
    [((600, 12), 2, 10), ((600, 3), 2, 30), ((600, 12), 20, 30), ((600, 12), 99, 60), ((20, 12), 3, 5)],
)
def test_window_reaches_across_a_blackout(shape, blackout, window):
    assert choose_window(np.indices(shape)[0] < blackout) == window


def test_held_out_gaps_are_shaped_like_the_real_ones():
    lost = np.zeros((600, 3), bool)
    lost[100:120, :2] = True
    held = hiding.pieces(lost, 0.12, np.random.default_rng(0))
    assert held[:, 0].sum() >= 40 and not held[:, 2].any() and not (held & lost).any()
    assert np.abs(np.diff(held[:, 0].astype(int))).sum() <= 8


def test_bridges_match_interpolation_and_a_random_walk():
    rng = np.random.default_rng(0)
    known = np.isin(np.arange(12), [2, 3, 9])[:, None]
    walks, bridges = rng.normal(size=(20_000, 12, 1)).cumsum(1), Bridges.over(known)
    np.testing.assert_allclose(bridges.interpolate(walks)[0, :, 0], np.interp(range(12), [2, 3, 9], walks[0][known]))
    np.testing.assert_allclose((walks - bridges.interpolate(walks)).var(0), bridges.variance, rtol=0.05)


def test_export_holds_every_site_on_named_axes():
    result = banasdr.recover(BLACKOUT, model="paper", window=30)
    tree = result.to_inference_data(100)
    assert {name: each.dims[2:] for name, each in tree.posterior.items()} == {
        **dict.fromkeys(("signal", "errors", "error_precision"), ("time", "channel")),
        "atoms": ("atom", "entry"),
        "coefficients": ("column", "atom"),
        "noise_precision": ("channel",),
    }
    assert tree.posterior.sizes["atom"] == result.rank
    assert "log_likelihood" not in tree and "prior" not in tree
    errors = tree.posterior["signal"].to_numpy()[0, :, 120:] - result.mean[120:]
    assert np.mean(errors[:, 1:] * errors[:, :-1]) > 0.15 * np.mean(errors**2)
