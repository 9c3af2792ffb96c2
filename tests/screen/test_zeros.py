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
