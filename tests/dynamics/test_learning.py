import numpy as np
import pytest

from banasdr.inference.dynamics.regression import Shrinkage, design_of, regress
from banasdr.inference.dynamics.volatility import smooth
from banasdr.models.autoregression import Dynamics, innovations


def test_regression_with_a_flat_prior_is_weighted_least_squares():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(300, 3)).cumsum(axis=0), rng.uniform(0.5, 1.5, 300)
    flat = Shrinkage(1e9, 1e9, 0, shared_blocks=3, same_frame=1e9, cross_level=1e9, cross_lag=1e9)
    design = design_of([values], 4)
    fit = regress(design.copy(), weights[None], weights.sum()[None], flat)
    for equation in range(3):
        seen = np.vstack([design[0, :equation], *design[1:3], design[3:, equation], np.ones(300)]).T
        root = np.sqrt(weights)
        coefficients = np.linalg.lstsq(seen * root[:, None], design[0, equation] * root)[0]
        np.testing.assert_allclose(fit.residuals[equation], design[0, equation] - seen @ coefficients, atol=1e-6)
    filtered = innovations(values, Dynamics(fit.taps, fit.offset, np.ones((300, 3))))
    np.testing.assert_allclose(filtered, fit.residuals.T, atol=1e-9)


def test_relevance_finds_the_one_link_that_is_there():
    rng = np.random.default_rng(1)
    frequency = rng.normal(size=(400, 6)).cumsum(axis=0)
    angle = np.r_[0, frequency[:-1, 2]].cumsum() + rng.normal(0, 0.1, 400).cumsum()
    sparse = Shrinkage(0.3, 0.3, 1, shared_blocks=3, cross_level=0.05, cross_lag=0.005, firmness=0.03, passes=5)
    weights = np.r_[1e-9, 1e-9, np.ones(398)]
    fit = regress(design_of([np.c_[frequency, angle]], 3), weights[None], np.array([398.0]), sparse)
    np.testing.assert_allclose(-fit.taps.sum(axis=0)[-1], np.eye(7)[2], rtol=0.06, atol=0.01)


@pytest.mark.parametrize(("shape", "weighed"), [((50,), 50), ((3, 50), (3, 50)), ((3, 50), 50)])
def test_smoothing_minimises_its_penalised_squares(shape, weighed):
    rng = np.random.default_rng(2)
    values, weights = rng.normal(size=shape), rng.random(weighed)
    steps = np.diff(np.eye(50), axis=0)
    expected = np.linalg.solve(weights[..., None] * np.eye(50) + 9 * steps.T @ steps, (weights * values)[..., None])
    np.testing.assert_allclose(smooth(values, weights, 3), expected[..., 0])
