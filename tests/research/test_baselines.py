from dataclasses import dataclass, replace

import numpy as np
import pytest

import banasdr
from banasdr import simulate
from banasdr.baselines import METHODS, Method, _tangent_svd
from banasdr.inference.posterior import Problem
from banasdr.models.hankel import leading_directions

TIME = np.arange(200)[:, None]
RANK_FOUR = np.exp(-TIME / 300) * np.sin(TIME / 3 + np.arange(4)) + 0.6 * np.cos(TIME / 7 - np.arange(4) ** 2)
HANKEL = [name for name in METHODS if name != "kmc"]
ROBUST = [name for name, method in METHODS.items() if method.robust]


def exact(name):
    if name.startswith("sdr"):  # The lift adds a constant and small products of the modes.
        return METHODS[name](window=16, rank=4, folds=0) if name == "sdr" else METHODS[name](16, 5, 0, width=1e5)
    return METHODS[name](window=20, rank=4, folds=0, max_iter=300, tol=1e-6)


@pytest.mark.parametrize("name", HANKEL)
def test_a_blackout_in_a_low_rank_signal_is_recovered(name):
    posterior = exact(name)(Problem.of(simulate.damage(RANK_FOUR, "M3", 0.06, start=110)))
    assert abs(posterior.mean - RANK_FOUR).max() < 1e-3


@pytest.mark.parametrize("name", ROBUST)
def test_a_run_of_bad_frames_is_found_with_no_help_from_the_screen(name):
    readings = simulate.damage(RANK_FOUR, "B3", 0.03, start=110, size=(3, 5))
    posterior = exact(name)(replace(Problem.of(readings), trusted=np.zeros(readings.shape, bool)))
    assert ((posterior.bad_probability > 0.9) == (readings != RANK_FOUR)).all()
    assert abs(posterior.mean - RANK_FOUR).max() < 1e-2


def test_kmc_completes_a_full_rank_matrix_that_lies_on_a_curve():
    place = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    truth = np.polynomial.legendre.legvander(place[:, 0], 3)[:, 1:] @ np.random.default_rng(1).normal(size=(3, 3))
    readings = truth.copy()
    readings[np.arange(0, 200, 5), np.arange(40) % 3] = np.nan
    mean = METHODS["kmc"](rank=20, width=0.5, folds=0)(Problem.of(readings)).mean
    assert np.linalg.matrix_rank(truth) == 3
    assert np.median(abs(mean - truth)[np.isnan(readings)]) < 0.02


def test_the_small_decompositions_equal_the_full_ones():
    rng = np.random.default_rng(0)
    target, left, right = rng.normal(size=(20, 15)), *(np.linalg.qr(rng.normal(size=(n, 3)))[0] for n in (20, 15))
    outside = (np.eye(20) - left @ left.T) @ target @ (np.eye(15) - right @ right.T)
    full = np.linalg.svd(target - outside)
    new_left, values, new_right = _tangent_svd(target, left, right)
    np.testing.assert_allclose(new_left * values @ new_right.T, full.U[:, :3] * full.S[:3] @ full.Vh[:3], atol=1e-12)
    decaying = target * 0.5 ** np.arange(15)
    np.testing.assert_allclose(
        abs(np.linalg.svd(decaying).Vh[:3] @ leading_directions(decaying, 3)), np.eye(3), atol=1e-6
    )


def test_every_method_has_the_same_budget():
    assert {len(method().candidates(20)) for method in METHODS.values()} == {6}


def test_tuning_finds_a_rank_that_holds_the_signal_and_calibrates_the_gaps():
    truth = RANK_FOUR + np.random.default_rng(0).normal(0, 0.05, RANK_FOUR.shape)
    readings = simulate.damage(truth, "M2", 0.15)
    posterior = METHODS["am-fiht"]()(Problem.of(readings))
    assert posterior.trace.chosen["rank"] == 8
    assert 0.8 < (abs(posterior.mean - truth) < 1.645 * np.sqrt(posterior.variance))[np.isnan(readings)].mean() < 0.98


@pytest.mark.parametrize("name", [*METHODS, "sparse-ppca"])
@pytest.mark.parametrize(("frames", "channels", "share"), [(60, 3, 0.1), (32, 1, 0.3)])
def test_each_method_repairs_small_recordings_through_recover(name, frames, channels, share):
    readings = simulate.damage(RANK_FOUR[:frames, :channels], "M1", share)
    result = banasdr.recover(readings, model=name, bad_data="off", rank=5, folds=1)
    assert np.isfinite(result.repaired).all() and (result.std > 0).all()
    assert (result.repaired == readings)[~np.isnan(readings)].all()


@pytest.mark.parametrize("options", [{"window": 0}, {"rank": 2.5}, {"folds": None}, {"max_iter": 0}, {"tol": "x"}])
def test_impossible_options_are_refused(options):
    with pytest.raises(banasdr.InputError, match=next(iter(options))):
        banasdr.recover(RANK_FOUR, model="sap", **options)


def test_a_new_methods_options_are_checked_by_their_declared_types():
    @dataclass(frozen=True)
    class Damped(Method):
        damping: float = 0.5

    assert Damped(damping=0.3, folds=0).damping == 0.3
    for option, value in (("damping", -0.3), ("rank", 0.3), ("folds", -1)):
        with pytest.raises(banasdr.InputError, match=option):
            Damped(**{option: value})
