import numpy as np
import pytest

from banasdr import recover, simulate
from benchmarks.health import sicken


@pytest.fixture(scope="module")
def truth():
    return simulate.grid(50, 4, events=(), seed=0)


@pytest.mark.parametrize("kind", ["time_shift", "clock_drift", "stuck", "scale_step"])
def test_a_healthy_pmu_is_filled_as_if_the_sick_one_were_not_there(truth, kind):
    data = sicken(truth, kind, "Bus2", np.random.default_rng(2), 0.3 * (kind != "time_shift"))
    data.iloc[430:520, :5] = data.iloc[900:910, 5:10] = np.nan
    healthy = data.columns[~data.columns.str.startswith("Bus2")]
    result = recover(data)
    np.testing.assert_allclose(result.repaired[healthy], recover(data[healthy]).repaired, rtol=1e-9)
    assert result.repaired.iloc[900:910].notna().all(axis=None)
    assert np.isfinite(result.sample(2)).all()
    assert "Sick: Bus2." in repr(result) and kind in repr(result)


def test_nothing_is_said_of_a_healthy_fleet_or_of_readings_that_are_trusted(truth):
    sick = sicken(truth, "angle_sign", "Bus2", np.random.default_rng(0))
    assert ["Sick" in repr(each) for each in (recover(truth), recover(sick, bad_data="off"), recover(sick))] == [
        0,
        0,
        1,
    ]
