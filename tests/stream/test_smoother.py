import numpy as np
import pytest
from scipy.linalg import block_diag

from banasdr.inference.dynamics import smoother as module
from banasdr.inference.dynamics.smoother import Smoother
from banasdr.models.autoregression import Dynamics, run_forward

LAGS, FRAMES = 3, 40


def random_dynamics(rng, width):
    taps = 0.25 * rng.standard_normal((LAGS + 1, width, width)) / np.sqrt(width)
    taps[0] += np.eye(width)
    taps[1] -= 0.6 * np.eye(width)
    return Dynamics(taps, rng.standard_normal(width), np.full((100_000, width), 2.0))


def dense_posterior(dynamics, readings):
    """Mean and variance of every cell, given the first LAGS frames and all other readings."""
    frames, width = readings.shape
    operator = sum(np.kron(np.eye(frames, k=-lag)[LAGS:], tap) for lag, tap in enumerate(dynamics.taps))
    weights = block_diag(*map(np.diag, dynamics.weights[: frames - LAGS]))
    lost, flat = np.isnan(readings).ravel(), np.nan_to_num(readings).ravel()
    jacobian, residual = (
        weights @ operator[:, lost],
        weights @ (operator @ flat - np.tile(dynamics.offset, frames - LAGS)),
    )
    covariance, variance = np.linalg.inv(jacobian.T @ jacobian), np.zeros(flat.size)
    flat[lost], variance[lost] = -covariance @ jacobian.T @ residual, covariance.diagonal()
    return flat.reshape(frames, width), variance.reshape(frames, width)


@pytest.mark.parametrize("seed", range(4))
def test_each_step_equals_the_dense_posterior_given_the_frames_so_far(seed, monkeypatch):
    monkeypatch.setattr(module, "_SETTLED", 0.0)
    monkeypatch.setattr(module, "_OUTLYING", np.inf)
    rng, depth = np.random.default_rng(seed), 7
    groups, series = [random_dynamics(rng, width) for width in (4, 2)], []
    for dynamics in groups:
        short = dynamics._replace(weights=dynamics.weights[:FRAMES])
        values = run_forward(short, rng.standard_normal((LAGS, len(short.offset))), rng, 1)[0]
        values[LAGS:20][rng.random(values[LAGS:20].shape) < 0.3] = np.nan
        values[10:15] = values[28:37, 0] = np.nan
        series.append(values)
    smoother = Smoother(groups, [values[:LAGS] for values in series], depth)
    smoother._learning_rate[:] = 0  # the dense model's variance is fixed
    found = [np.full((2, *values.shape), np.nan) for values in series]
    for frame in range(LAGS, FRAMES):
        error = np.zeros((2, 4))
        error[0], error[1, :2] = (
            series[0][frame] - smoother.prediction[0],
            series[1][frame] - smoother.prediction[1, :2],
        )
        smoother.step(error)
        for group, cells in smoother.revised:
            found[group][:, frame - cells.age, cells.channel] = cells.mean, cells.variance
        for dynamics, values, ours in zip(groups, series, found, strict=True):
            recent = np.isnan(values[: frame + 1]) & (np.arange(frame + 1) >= frame - depth)[:, None]
            exact = np.array(dense_posterior(dynamics, values[: frame + 1]))
            np.testing.assert_allclose(ours[:, : frame + 1][:, recent], exact[:, recent], rtol=1e-4, atol=1e-4)
    assert not smoother.lost


def test_unstable_dynamics_fail_alone():
    stable, unstable = (Dynamics(np.array([[[1.0]], [[-gain]]]), np.zeros(1), np.ones((99, 1))) for gain in (0.5, 3.0))
    smoother = Smoother([stable, unstable], [np.ones((1, 1))] * 2, 5)
    for _ in range(1000):
        smoother.step(np.full((2, 1), np.nan))
    assert smoother.failed == {1}
    assert np.isfinite(smoother.prediction).all()
    assert smoother.lost[0].variance[-1] == pytest.approx(1 / (1 - 0.5**2), rel=1e-4)
