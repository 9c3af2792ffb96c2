import numpy as np
import pytest


@pytest.mark.parametrize("lost", ["A:", "A:f"])
@pytest.mark.parametrize("rows", [slice(300, 312), slice(400, None)])
def test_an_integer_frequency_that_wraps_is_a_zero(judge, ambient, lost, rows):
    frame = ambient()
    frame.iloc[rows, frame.columns.str.startswith(lost)] = 0.0
    floats, integers = judge(frame), judge(frame.replace({"A:f": {0.0: 65.536}}))
    assert floats.bad[rows, 4].all()
    np.testing.assert_array_equal(integers.bad, floats.bad)
    np.testing.assert_array_equal(integers.reason[floats.bad], floats.reason[floats.bad])


def test_a_frequency_that_runs_up_to_there_is_no_zero(judge, ambient):
    frame = ambient()
    frame["A:f"] += np.clip(np.arange(600) - 300, 0, 30) / 5
    frame.loc[328, "A:f"] = 65.536
    assert not judge(frame).bad.any()


@pytest.mark.parametrize("fault", ["zeros", "frozen", "spike"])
def test_one_step_of_a_coarse_channel_is_no_witness(judge, ambient, fault):
    frame = ambient()
    frame["B:f"] = 60 + 0.001 * (np.arange(600) // 50 % 4)
    own = frame.columns.str.startswith("A:")
    if fault == "spike":
        frame.loc[400, "A:vm"] += 5
    else:
        frame.iloc[400:, own] = 0.0 if fault == "zeros" else frame.iloc[399, own].to_numpy()
    assert judge(frame).bad[400, 0]
    frame.loc[400:, "B:f"] -= 0.05
    assert not judge(frame).bad[400, 0]


@pytest.mark.parametrize("rows", [slice(300, 312), slice(400, None)])
def test_zero_phasors_with_no_deviation_from_nominal_are_a_dropout(judge, ambient, rows):
    frame = ambient()
    frame.loc[[100, 101], "A:f"] = 60.0
    quiet = judge(frame).bad
    frame.iloc[rows, frame.columns.str.startswith("A:")] = 0.0
    zeros = judge(frame).bad
    frame.iloc[rows, frame.columns.get_loc("A:f")] = 60.0
    assert zeros[rows, :5].all() and (zeros[:200] == quiet[:200]).all()
    np.testing.assert_array_equal(judge(frame).bad, zeros)


def test_a_frequency_that_wanders_through_nominal_is_no_zero_even_beside_no_voltage(judge, ambient):
    frame = ambient()
    frame["A:f"] = (frame["A:f"] - frame["A:f"].median() + 60).round(3)
    frame["A:vm"] = 0.0
    verdict, nominal = judge(frame), frame["A:f"] == 60
    assert nominal.sum() > 20 and not verdict.probability[nominal, frame.columns.get_loc("A:f")].any()
