import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import banasdr
from banasdr.inference.sparse_ppca import SparsePPCA, em
from banasdr.inference.sparse_ppca.em import greedy_support, project


def planted(seed=0, share=0.3, samples=80, features=60):
    rng = np.random.default_rng(seed)
    loadings = np.zeros((3, features))
    for index, row in enumerate(loadings):
        row[5 * index : 5 * index + 5] = rng.choice([-1, 1], 5) * rng.uniform(1, 2, 5)
    full = rng.standard_normal((samples, 3)) @ loadings + 4 + 0.3 * rng.standard_normal((samples, features))
    return loadings, full, np.where(rng.random(full.shape) < share, np.nan, full)


def objective(pull, precision, support):
    part = precision[np.ix_(support, support)]
    return pull[support] @ np.linalg.solve(part, pull[support]) - np.linalg.slogdet(part)[1]


@pytest.mark.parametrize("seed", range(10))
def test_each_greedy_step_is_the_best_that_brute_force_finds(seed):
    rng = np.random.default_rng(seed)
    root, pull, free = rng.standard_normal((8, 8)), 3 * rng.standard_normal(8), np.zeros(8)
    prior, chosen = root @ root.T, []
    precision = prior + 0.5 * np.eye(8)
    for size in range(1, 6):
        chosen.append(max(set(range(8)) - set(chosen), key=lambda new: objective(pull, precision, [*chosen, new])))
        support = greedy_support(pull, 0.5, prior, size, free)
        assert list(support) == sorted(chosen)
        assert project(pull, 0.5, prior, support, free).value == pytest.approx(objective(pull, precision, chosen))
    # Under a diagonal prior, greedy is also the best of all subsets.
    diagonal = np.diag(np.diag(precision))
    best = max(combinations(range(8), 3), key=lambda subset: objective(pull, diagonal, list(subset)))
    assert tuple(greedy_support(pull, 0.5, np.diag(prior), 3, free)) == best


@pytest.mark.parametrize("size", [4, None])
@pytest.mark.parametrize("prior", [None, 0.7 ** abs(np.subtract.outer(range(60), range(60)))])
@pytest.mark.parametrize("share", [0, 0.4])
def test_no_sweep_lowers_the_bound(size, prior, share):
    bound = em.fit(planted(1, share)[2], 4, size, prior, max_iter=30, tol=-np.inf).bound
    assert len(bound) == 30 and np.diff(bound).min() > -1e-8 and bound[-1] > bound[0] + 1


def test_a_diagonal_prior_gives_the_same_fit_as_its_matrix():
    table, variances = planted()[2], np.linspace(1, 3, 60)
    fast, general = (em.fit(table, 3, None, prior, max_iter=10) for prior in (variances, np.diag(variances)))
    np.testing.assert_allclose(fast.loadings, general.loadings, atol=1e-9)
    np.testing.assert_allclose(fast.bound, general.bound)


@pytest.mark.parametrize("size", [5, None])
@pytest.mark.parametrize("unit", [1, 1e6])
def test_supports_noise_and_missing_cells_are_recovered(size, unit):
    loadings, full, table = planted()
    model = SparsePPCA(3, size).fit(unit * table)
    assert {tuple(row) for row in model.support_} == {tuple(row) for row in loadings != 0}
    assert model.noise_variance_ == pytest.approx((0.3 * unit) ** 2, rel=0.15)
    filled, std = model.impute(unit * table, return_std=True)
    lost = np.isnan(table)
    assert (filled[~lost] == unit * table[~lost]).all() and not std[~lost].any()
    assert 0.85 < (abs(filled - unit * full) < 1.645 * std)[lost].mean() < 0.95


def test_the_variance_of_a_cell_matches_draws_of_scores_and_loadings():
    table = planted(samples=12)[2]
    fit, rng = em.fit(table, 3, 5), np.random.default_rng(0)
    scores, covariance = fit.scores(table)
    loadings = rng.normal(fit.loadings, np.sqrt(fit.loading_variance), (20_000, 3, 60))
    draws = np.vecmat(rng.multivariate_normal(scores[0], covariance[0], 20_000), loadings)
    np.testing.assert_allclose(fit.predict(table)[1][0], draws.var(axis=0), rtol=0.06)


@pytest.mark.filterwarnings("ignore")
def test_it_keeps_scikit_learns_conventions():
    check_estimator(SparsePPCA(1, 1, max_iter=20))


@pytest.mark.parametrize("options", [{"n_components": 99}, {"n_nonzero": 61}, {"prior_covariance": -np.eye(60)}])
def test_impossible_settings_are_refused(options):
    with pytest.raises(banasdr.InputError):
        SparsePPCA(**options).fit(planted()[2])


def test_recover_bridges_a_blackout_without_scikit_learn():
    script = """
import sys; sys.modules["sklearn"] = None
import numpy as np, banasdr
truth = np.sin(np.arange(200)[:, None] / 3 + np.arange(3)) + np.random.default_rng(0).normal(0, 0.01, (200, 3))
data = truth.copy(); data[90:102] = np.nan
print(abs(banasdr.recover(data, model="sparse-ppca").repaired - truth).max())
"""
    assert float(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) < 0.1
