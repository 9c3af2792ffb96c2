import numpy as np
import pandas as pd
import pytest

from banasdr import recover
from banasdr.flags import Flag


def wrapped(angle, low=-180, period=360):
    return (angle - low) % period + low


@pytest.mark.parametrize("lost", [slice(None), [1]], ids=["blackout", "outage"])
def test_turns_are_counted_across_a_gap_of_several_turns(recording, line, lost):
    truth = recording(600, drift=250)
    data = truth.copy()
    data.iloc[200:320, lost] = np.nan
    repaired = recover(data, model=line()).repaired["A:va"]
    assert abs(wrapped(repaired - truth["A:va"])).max() < 5
    assert repaired.between(-180, 180).all()


@pytest.mark.parametrize("witness", ["B:va", "B:f"])
def test_a_witness_tells_of_turns_that_the_drift_does_not(line, witness):
    time = np.arange(900) / 30
    hertz = 60 + 0.01 * np.sin(time) + np.where(abs(time - 15) < 2, 0.25 * (1 + np.cos(np.pi * (time - 15) / 2)), 0)
    angle = 360 * np.cumsum(hertz - 60) / 30
    data = pd.DataFrame({"A:va": wrapped(angle), "B:va": wrapped(angle + 9), "B:f": hertz}, time)[["A:va", witness]]
    data.iloc[380:520, 0] = np.nan
    repaired = recover(data, model=line(900), bad_data="off").repaired["A:va"]
    assert np.unwrap(repaired, period=360)[-1] == pytest.approx(angle[-1])


@pytest.mark.parametrize(("low", "period"), [(0, 360), (-90, 360), (-np.pi, 2 * np.pi), (0, 2 * np.pi), (None, 360)])
def test_angles_come_back_wrapped_as_they_came(line, low, period):
    angle = np.linspace(-1.3, 1.4, 300) * period
    truth = angle if low is None else wrapped(angle, low, period)
    data = np.where(np.arange(300) % 3 == 1, np.nan, truth)
    result = recover(data, model=line(), angles={0: "deg" if period == 360 else "rad"}, bad_data="off")
    np.testing.assert_allclose(result.repaired, truth, atol=1e-9)
    lower, upper = result.interval()
    np.testing.assert_allclose((lower + upper) / 2, truth, atol=1e-9)
    if low not in (None, -90):  # an unusual range is known only as far as the readings show it
        assert low <= result.sample(20).min() <= result.sample(20).max() <= low + period


@pytest.fixture
def damaged(recording):
    data = recording()
    data[np.random.default_rng(1).random(data.shape) < 0.1] = np.nan
    data.iloc[130:145] = np.nan
    return data


def assert_same_repair(repaired, std, reference):
    difference = repaired - reference.repaired
    difference[["A:va", "B:va"]] = wrapped(difference[["A:va", "B:va"]])
    assert (abs(difference) <= 0.05 * reference.std).all(axis=None)
    np.testing.assert_allclose(std, reference.std, rtol=0.05)


def test_the_default_does_not_depend_on_units_offsets_order_or_the_wrap(damaged):
    reference = recover(damaged)
    factor, offset = np.array([1e-9, 1, 1, 1e12, 1, 1]), np.array([5, 0, -60, 0, 0, -60])
    result = recover(damaged * factor + offset)
    assert_same_repair((result.repaired - offset) / factor, result.std / factor, reference)

    result = recover(damaged.iloc[:, ::-1])
    assert_same_repair(result.repaired.iloc[:, ::-1], result.std.iloc[:, ::-1], reference)

    angle, factor = damaged.columns.str.endswith("va"), np.array([1, np.pi / 180, 1] * 2)
    turned = damaged.copy()
    turned.loc[:, angle] = wrapped(damaged.loc[:, angle] + 77, low=0)
    result = recover(turned * factor, angles={"A:va": "rad", "B:va": "rad"})
    assert_same_repair(result.repaired / factor - 77 * angle, result.std / factor, reference)


@pytest.mark.parametrize("case", ["one channel", "duplicates", "constant", "quantised", "ends", "mostly missing"])
def test_awkward_recordings_are_filled_close_to_the_truth(recording, case):
    truth = recording(drift=0)
    truth = {
        "one channel": truth[["A:vm"]],
        "duplicates": truth.assign(copy=truth["A:vm"]),
        "constant": truth.assign(zero=0.0, level=0.1),
        "quantised": truth.round(2),
    }.get(case, truth)
    lost = np.random.default_rng(0).random(truth.shape) < (0.7 if case == "mostly missing" else 0.1)
    lost[:4] = lost[-4:] = case == "ends"
    result = recover(truth.mask(lost))
    np.testing.assert_array_equal(result.flags, lost * Flag.FILLED)
    error = (result.repaired - truth).where(lost)
    assert ((error**2).mean() ** 0.5 <= 0.4 * truth.std()).all()
    assert np.isfinite(result.std).all(axis=None)


@pytest.fixture
def line_flow(recording):
    base = recording()
    frame = base[["A:vm", "A:va"]].assign(**{"A:im": (base["B:vm"] - 1.99e5) / 5, "A:ia": base["B:va"]})

    def power(frame):
        return 3e-6 * frame["A:vm"] * frame["A:im"] * np.exp(1j * np.radians(frame["A:va"] - frame["A:ia"]))

    return frame.assign(**{"A:p": np.real(power(frame)), "A:q": np.imag(power(frame))}), power


def test_filled_power_agrees_with_the_repaired_phasors(line_flow, line):
    truth, power = line_flow
    data = truth.copy()
    data.iloc[50:70] = data.iloc[120:140, 4:] = data.iloc[200:220, 2:4] = np.nan
    result = recover(data, model=line(), bad_data="off")
    for frame in (result.repaired, result.sample(1)[0].to_pandas()):
        np.testing.assert_allclose(frame["A:p"] + 1j * frame["A:q"], power(frame), rtol=1e-5)
    np.testing.assert_allclose(result.repaired.iloc[120:], truth.iloc[120:], rtol=1e-4)
    assert result.std["A:p"].iloc[130] < 1e-3 * result.std["A:p"].iloc[60]


def test_the_readings_show_which_phasors_a_power_comes_from(line_flow, line):
    truth, power = line_flow
    names = {"A:vm": "A_Bus:vm", "A:va": "A_Bus:va", "A:im": "A_I2:im", "A:ia": "A_I2:ia", "A:p": "A_Line:p"}
    other = pd.DataFrame({"A_I1:im": truth["A:im"].values[::-1], "A_I1:ia": truth["A:ia"] + 9})
    data = other.join(truth.drop(columns="A:q").rename(columns=names))
    data.iloc[50:70] = np.nan
    repaired = recover(data, model=line(), bad_data="off").repaired.rename(columns={v: k for k, v in names.items()})
    np.testing.assert_allclose(repaired["A:p"], np.real(power(repaired)), rtol=1e-5)


def test_power_that_is_measured_apart_is_not_tied_to_the_phasors(line_flow, line):
    data = line_flow[0].assign(**{"A:p": np.arange(300.0), "A:q": -np.arange(300.0)})
    result = recover(data.mask(np.tile(np.arange(300)[:, None] // 20 == 3, 6)), model=line(), bad_data="off")
    np.testing.assert_allclose(result.repaired["A:p"], data["A:p"])
