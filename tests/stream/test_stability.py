import numpy as np
import pytest

from banasdr import Stream, simulate
from banasdr.inference.dynamics.stability import roots, stabilised
from banasdr.models.autoregression import Dynamics, innovations
from banasdr.stream import refitting

LAGS, WIDTH = 4, 3


def random_dynamics(rng, tied):
    taps = rng.standard_normal((LAGS + 1, WIDTH, WIDTH)) * (0.5 if tied else 0.8 * np.eye(WIDTH))
    taps[0] = np.eye(WIDTH) + np.tril(taps[0], -1)
    return Dynamics(taps, rng.standard_normal(WIDTH), np.tile(rng.uniform(1, 9, WIDTH), (20, 1)))


def growth(dynamics, frames=400):
    """Of the response to one shock, from the first tenth of the frames to all of them."""
    path = np.zeros((frames, WIDTH))
    path[LAGS] = 1
    for frame in range(LAGS + 1, frames):
        past = np.einsum("kic,kc->i", dynamics.taps[1:], path[frame - 1 :: -1][:LAGS])
        path[frame] = -np.linalg.solve(dynamics.taps[0], past)
    return abs(path).max() / abs(path[: frames // 10]).max()


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_unstable_roots_come_onto_the_circle_and_nothing_else_moves(seed, tied):
    rng = np.random.default_rng(seed)
    before, filled = random_dynamics(rng, tied), rng.standard_normal((20, WIDTH))
    after = stabilised(before, filled)
    assert growth(before) > 1e6 and growth(after) < 20
    wanted = roots(before) / np.maximum(abs(roots(before)), 1)
    assert abs(wanted[:, None] - roots(after)).min(axis=1).max() < 1e-4
    np.testing.assert_allclose(innovations(filled, after)[-1], innovations(filled, before)[-1], atol=1e-9)


def test_stable_dynamics_stay_as_they_are():
    dynamics = random_dynamics(np.random.default_rng(0), True)
    calm = dynamics._replace(taps=dynamics.taps * 0.3 ** np.arange(LAGS + 1)[:, None, None])
    np.testing.assert_allclose(stabilised(calm, np.ones((9, WIDTH))).taps, calm.taps, atol=1e-12)


def test_a_stream_follows_no_unstable_prior_even_through_a_growing_swing(monkeypatch):
    followed, build = [], refitting.Smoother
    monkeypatch.setattr(refitting, "Smoother", lambda priors, *rest: followed.extend(priors) or build(priors, *rest))
    data = simulate.grid(10, 2, events=())
    frames = np.arange(len(data))
    data.iloc[:, 0] += 1e-3 * 1.02**frames * np.sin(0.3 * frames)
    Stream(list(data.columns), bad_data="off").push(data.to_numpy())
    assert len(followed) > 10 and max(abs(roots(each)).max() for each in followed) < 1.0001
