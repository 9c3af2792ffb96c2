import numpy as np
import pytest

import banasdr
from banasdr import simulate
from banasdr.diagnostics import predictive_check, prior_predictive


def test_draws_have_the_recordings_units_and_character_but_not_its_readings():
    data = simulate.damage(simulate.grid(15, 2, events=()), "M3", 0.02, start=200)
    draws = prior_predictive(data, 60)
    assert draws.shape == (60, *data.shape) and list(draws["channel"]) == list(data)
    np.testing.assert_allclose(draws[:, 0], np.tile(data.iloc[0], (60, 1)))
    assert np.abs(draws.sel(channel="Bus1:va")).max() <= 180
    current = draws.sel(channel="Bus1:im").to_numpy()
    assert np.diff(current).std() == pytest.approx(data["Bus1:im"].diff().std(), rel=0.2)
    assert current[:, 100:].std(axis=0).mean() > 0.5 * data["Bus1:im"].std()
    assert predictive_check(data, draws)["spread"].between(0.02, 0.98).mean() >= 0.7


def test_prior_of_an_autoregression_has_its_memory_and_ignores_a_spike():
    values = np.random.default_rng(0).normal(size=800)
    for frame in range(1, len(values)):
        values[frame] += 0.8 * values[frame - 1]
    values[400] = 500
    draws = prior_predictive(values, 50, member=-1)
    assert np.corrcoef(draws[:, 1:].ravel(), draws[:, :-1].ravel())[0, 1] == pytest.approx(0.8, abs=0.1)
    assert np.abs(draws).max() < 30


def test_wide_recording_is_drawn_over_a_span():
    data = simulate.grid(5, 6, events=())
    draws = prior_predictive(data, 5, span=(2, 3))
    assert draws.shape == (5, 31, 30) and (draws.std("draw") > 0).all()
    np.testing.assert_allclose(
        draws.sel(channel=data.columns[::5]).mean(("draw", "time")), data.iloc[0, ::5], rtol=0.01
    )


def test_unknown_member_is_named():
    with pytest.raises(banasdr.InputError, match="member"):
        prior_predictive(simulate.paper_signal(60), member=9)
