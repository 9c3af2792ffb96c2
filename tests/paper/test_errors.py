"""The bad-data term. The tuned fits share the compiled program of `test_engine`."""

from dataclasses import replace

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import banasdr
from banasdr import models, simulate
from banasdr.inference.paper import PaperEngine
from banasdr.inference.paper.errors import _forward_backward, first_doubts
from banasdr.inference.posterior import Problem
from banasdr.naming import describe
from banasdr.prepare.screen import vetoed
from banasdr.simulate import damage, paper_signal

TRUTH = paper_signal()
QUICK = PaperEngine(window=30, calibrate=False)


def f1(found, bad):
    return 2 * (found & bad).sum() / (found.sum() + bad.sum())


@pytest.mark.parametrize(("mode", "share"), [("B1", 0.25), ("B2", 0.15), ("B3", 0.15)])
@pytest.mark.parametrize(("screen", "least"), [(True, 0.97), (False, 0.9)])
def test_errors_are_found_with_the_screen_and_without(mode, share, screen, least, monkeypatch):
    if not screen:
        monkeypatch.setattr("banasdr.repair.screening.screen", None)
    scores = []
    # Unscreened, a run's ends can leave the fit two optima, and the processor's rounding picks one.
    for seed in range(3 if mode == "B3" and not screen else 1):
        damaged = damage(TRUTH, mode, share, start=130, seed=seed)
        result = banasdr.recover(damaged, model="paper", window=30, calibrate=False, screen=screen)
        scores.append((f1(result.bad, damaged != TRUTH), np.abs(result.repaired - TRUTH)[result.bad].mean()))
    found, error = np.median(scores, axis=0)
    assert found > least
    assert error < 0.15


def test_any_reading_that_is_not_trusted_can_be_judged_bad():
    readings, doubt, trusted = TRUTH.copy(), np.zeros(TRUTH.shape), np.zeros(TRUTH.shape, bool)
    readings[[150, 200, 250], 0] += 3
    doubt[[150, 100], 0], trusted[200, 0] = 0.7, True
    problem = replace(Problem.of(readings), doubt=doubt, trusted=trusted, screened=True)
    posterior = QUICK(problem)
    doubted, protected, overlooked, good = posterior.bad_probability[[150, 200, 250, 100], 0]
    assert min(doubted, overlooked) > 0.9 and good < 0.5 and protected == 0
    errors = posterior.sample(np.random.default_rng(0), 20).sites["errors"].values.mean(axis=0)
    np.testing.assert_allclose(errors[[150, 200, 250], 0], [3, 0, 3], atol=0.4)

    assert replace(QUICK, error_threshold=5)(problem).bad_probability[150, 0] == pytest.approx(0.7)


@pytest.mark.parametrize("screen", [True, False])
def test_a_fault_is_not_corrected(screen):
    data = simulate.grid(10, 2, events=[simulate.Event("fault", 4.0)])[["Bus1:vm", "Bus1:im", "Bus1:f"]]
    result = banasdr.recover(data, model="paper", window=30, calibrate=False, screen=screen)
    assert result.repaired.equals(data)


def test_smooth_dips_stay_however_many_the_model_suspects():
    values = np.full((300, 4), 60.0) + np.random.default_rng(0).normal(0, 1e-5, (300, 4))
    for number, start in enumerate(range(20, 280, 20)):
        values[start : start + 10, number % 4] -= 0.1 * np.hanning(12)[1:-1]
    assert vetoed(values, describe(list("abcd")), 0.99 * (values < 59.999)).max() < 0.9


def horseshoe(data, hyper):
    signal = models.random_walk_signal(data, hyper)
    with models.cells(data):
        errors = numpyro.sample("errors", dist.Normal(0.0, 1e-3 * numpyro.sample("local", dist.HalfCauchy())))
    models.gaussian_noise(signal + errors, data, hyper)


def cauchy(data, hyper):
    signal = models.random_walk_signal(data, hyper)
    models.observe(dist.Cauchy(signal, models.noise_scale(data, hyper)), data, hyper)


def cauchy_default(data, hyper):
    models.observe(dist.Cauchy(models.dynamics_signal(data, hyper), 0.05), data, hyper)


def no_room_for_errors(data, hyper):
    models.gaussian_noise(models.random_walk_signal(data, hyper), data, hyper)


@pytest.mark.parametrize(
    ("model", "screen"), [(horseshoe, False), (cauchy, False), (cauchy_default, False), (no_room_for_errors, True)]
)
@pytest.mark.slow
def test_a_variant_flags_cells(model, screen):
    truth = np.sin(np.arange(120)[:, None] / 9 + [0, 1]) + np.random.default_rng(0).normal(0, 0.02, (120, 2))
    damaged = truth.copy()
    damaged[[20, 55, 90], [0, 1, 0]] += [4, -3, 5]
    result = banasdr.recover(damaged, model=model, screen=screen, calibrate=False, steps=400)
    np.testing.assert_array_equal(result.bad, damaged != truth)
    assert np.abs(result.repaired - truth).max() < 0.2


def test_start_finds_errors_and_spares_a_quiet_signal():
    damaged = damage(damage(TRUTH, "B1", 0.1), "M1", 0.1)
    assert f1(first_doubts(damaged) > 0.5, (damaged != TRUTH) & ~np.isnan(damaged)) > 0.95
    assert (first_doubts(np.c_[TRUTH, np.ones(300)]) < 0.5).all()


def test_forward_backward_equals_the_sum_over_all_paths():
    (good, bad), expected = np.random.default_rng(0).random((2, 6, 3)), np.zeros((2, 6, 3))
    for path in np.ndindex((2,) * 6):
        lags = [0]
        for is_bad in path[:-1]:
            lags.append(min(lags[-1] + 1, 2) if is_bad else 0)
        expected[path, range(6), lags] += np.array([good, bad])[path, range(6), lags].prod()
    np.testing.assert_allclose(_forward_backward(good, bad), expected / expected[:, 0].sum())


@pytest.mark.parametrize(("share", "replaced"), [(0.05, True), (0, False)])
def test_an_error_in_the_first_frame_passes_the_veto_only_among_many(share, replaced):
    truth = simulate.grid(10, 2, events=())
    damaged = damage(truth, "B1", share, size=(20, 40), scale=truth.diff().abs().median(), signed=False).to_numpy(
        copy=True
    )
    damaged[:3] = truth.to_numpy()[:3]
    damaged[0, 0] *= 1.2
    probability = vetoed(damaged, describe(truth.columns), 0.99 * (damaged != truth.to_numpy()))
    assert (probability[0, 0] > 0.9) == replaced
