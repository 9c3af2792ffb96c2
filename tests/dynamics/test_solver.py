"""The banded solver and the hand-written gradients against the NumPyro model."""

import jax
import numpy as np
import pytest
from numpyro import handlers, optim
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, init_to_value
from numpyro.infer.util import log_density

from banasdr.inference.dynamics import learn
from banasdr.inference.dynamics.banded import BandedGaussian
from banasdr.inference.dynamics.lifting import most_probable
from banasdr.inference.dynamics.solution import denoise
from banasdr.models.autoregression import RIDGE, Dynamics, Lifted, innovations, run_forward
from banasdr.models.dynamics import dynamics_guide, dynamics_model
from banasdr.models.hankel import hankel


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def random_dynamics(rng, frames, width, lags):
    taps = rng.normal(0, 0.2, (lags + 1, width, width))
    taps[0] += np.eye(width)
    return Dynamics(taps, rng.normal(size=width), rng.uniform(0.5, 3, (frames, width)))


def dense_jacobian(dynamics, cells):
    origin = innovations(np.zeros(cells.shape), dynamics)
    units = np.eye(cells.size)[cells.ravel()].reshape(-1, *cells.shape)
    return np.array([(innovations(unit, dynamics) - origin).ravel() for unit in units]).T


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    time = np.arange(90)[:, None]
    readings = np.sin(time / 4 + np.array([0, 1])) + rng.normal(0, 0.1, (90, 2))
    readings[40:44] = readings[70, 0] = np.nan
    return readings, learn(readings)[0]


@pytest.mark.parametrize("seed", range(8))
def test_banded_gaussian_equals_the_dense_one(seed):
    rng = np.random.default_rng(seed)
    frames, width, lags = rng.integers(40, 130), rng.integers(1, 4), rng.integers(1, 7)
    dynamics, guess = random_dynamics(rng, frames, width, lags), rng.normal(size=(frames, width))
    lost = rng.random(guess.shape) < rng.choice([0.02, 0.3, 0.8])
    lost[: seed % 4] = lost[-1] = lost[20:28] = True
    jacobian = dense_jacobian(dynamics, lost)
    precision = jacobian.T @ jacobian + RIDGE * np.eye(lost.sum())
    mean = -np.linalg.solve(precision, jacobian.T @ innovations(guess * ~lost, dynamics).ravel())

    gaussian = BandedGaussian(dynamics, lost)
    filled, elbo = gaussian.fill(guess)
    root = gaussian.colour(np.eye(lost.sum()))
    np.testing.assert_allclose(filled[lost], mean, rtol=1e-6, atol=1e-8)
    np.testing.assert_array_equal(filled[~lost], guess[~lost])
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(precision), rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(gaussian.variance(), np.linalg.inv(precision).diagonal(), rtol=1e-6)
    np.testing.assert_allclose(gaussian.colour_adjoint(np.eye(lost.sum())), root.T, atol=1e-9)
    squares = (innovations(filled, dynamics) ** 2).sum() + RIDGE * mean @ mean
    volume = np.log(dynamics.weights).sum() + frames * np.linalg.slogdet(dynamics.taps[0])[1]
    assert elbo == pytest.approx(volume - (squares + np.linalg.slogdet(precision)[1]) / 2, rel=1e-7)


def test_solver_finds_the_mode_and_curvature_of_the_models_density(case):
    readings, member = case

    def density(lost):
        return log_density(dynamics_model, (readings, member.dynamics), {}, {"lost": lost})[0]

    covariance = np.linalg.inv(-jax.jit(jax.hessian(density))(member.mean))
    np.testing.assert_allclose(jax.jit(jax.grad(density))(member.mean), 0, atol=1e-6)
    np.testing.assert_allclose(covariance.diagonal(), member.variance, rtol=1e-6)


@pytest.mark.slow
def test_nuts_agrees_with_the_solver(case):
    readings, member = case
    kernel = NUTS(dynamics_model, init_strategy=init_to_value(values={"lost": np.zeros(len(member.mean))}))
    sampler = MCMC(kernel, num_warmup=200, num_samples=1500, progress_bar=False)
    sampler.run(jax.random.key(0), readings, member.dynamics)
    draws, spread = np.asarray(sampler.get_samples()["lost"]), np.sqrt(member.variance)
    assert (np.abs(draws.mean(axis=0) - member.mean) < 0.15 * spread).all()
    np.testing.assert_allclose(draws.std(axis=0), spread, rtol=0.12)


@pytest.mark.slow
def test_stock_svi_agrees_with_the_solver_under_the_kernel_factor(case):
    readings, member = case
    lost, filled = np.isnan(readings), readings.copy()
    filled[lost] = member.mean
    lifted = Lifted(6, np.arange(35, 44), hankel(filled, 6)[:30:2] + 0.5, width=6.0, weight=300.0, ridge=1e-3)
    mode = most_probable(filled, lost, BandedGaussian(member.dynamics, lost), lifted)[lost]
    arguments, spread = (readings, member.dynamics, lifted), np.sqrt(member.variance)

    gradient = jax.jit(jax.grad(lambda cells: log_density(dynamics_model, arguments, {}, {"lost": cells})[0]))
    assert np.abs(gradient(mode)).max() < 0.01 * np.abs(gradient(member.mean)).max()
    svi = SVI(dynamics_model, dynamics_guide, optim.Adam(0.02), Trace_ELBO(8))
    fit = svi.run(jax.random.key(0), 500, *arguments, progress_bar=False)
    guide = handlers.trace(handlers.seed(handlers.substitute(dynamics_guide, fit.params), 0)).get_trace(*arguments)
    assert np.abs((mode - member.mean) / spread).max() > 1
    assert np.abs((guide["lost"]["fn"].mean - mode) / spread).max() < 0.4


def test_denoising_equals_the_dense_posterior_of_the_signal():
    rng = np.random.default_rng(1)
    dynamics = random_dynamics(rng, 40, 2, 3)._replace(weights=np.full((40, 2), 2.0))
    readings = rng.normal(size=(40, 2))
    jacobian = dense_jacobian(dynamics, np.ones((40, 2), bool))
    mean, variance, noise = denoise(readings, dynamics)
    gradient = (jacobian.T @ innovations(readings, dynamics).ravel()).reshape(40, 2)
    inner = slice(4, -4)
    np.testing.assert_allclose(mean[inner], (readings - noise * gradient)[inner])
    np.testing.assert_allclose(variance[inner], (noise - noise**2 * (jacobian**2).sum(axis=0).reshape(40, 2))[inner])


def test_prior_draws_have_standard_normal_innovations(case):
    readings, member = case
    paths = run_forward(member.dynamics, readings, np.random.default_rng(0), 200)
    shocks = np.array([innovations(path, member.dynamics)[member.dynamics.lags :] for path in paths])
    assert shocks.mean() == pytest.approx(0, abs=0.03)
    assert shocks.std() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_left_out_readings_equal_the_dense_conditionals(seed):
    rng = np.random.default_rng(seed)
    dynamics, values = random_dynamics(rng, 150, 2, 1 + 2 * seed), rng.normal(size=(150, 2))
    lost = rng.random(values.shape) < [0, 0.02, 0.3, 0.6][seed]
    jacobian, seen = dense_jacobian(dynamics, np.ones(lost.shape, bool)), ~lost.ravel()
    absorbed = jacobian[:, ~seen] @ np.linalg.pinv(jacobian[:, ~seen])
    free = jacobian[:, seen] - absorbed @ jacobian[:, seen]
    variance = 1 / (free**2).sum(axis=0)
    gaussian = BandedGaussian(dynamics, lost)
    found = gaussian.left_out(gaussian.fill(values)[0])
    np.testing.assert_allclose(found[1][~lost], variance, rtol=1e-5)
    expected = values[~lost] - variance * (innovations(values, dynamics).ravel() @ free)
    np.testing.assert_allclose(found[0][~lost], expected, rtol=1e-4, atol=1e-6)


def test_rounding_takes_no_variance_below_that_given_the_later_cells(monkeypatch):
    lost = np.isin(np.arange(200), range(50, 150))[:, None]
    walk = BandedGaussian(Dynamics(np.array([[[1.0]], [[-1.0]]]), np.zeros(1), np.ones((200, 1))), lost)
    exact, covariances = walk.variance(), list(walk._covariances())
    monkeypatch.setattr(walk, "_covariances", lambda: [(index, -1e-9 * each) for index, each in covariances])
    assert (walk.variance() >= 0.5 - 1e-6).all() and (walk.variance() <= exact + 1e-9).all()
