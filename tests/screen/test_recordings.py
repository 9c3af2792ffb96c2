"""Real faults and real events."""

import numpy as np
import pandas as pd
import pytest

from banasdr.flags import Reason


@pytest.fixture
def recording(shared):
    return lambda name: pd.read_csv(shared / "recordings" / f"{name}.csv", index_col=0)


def test_a_real_clock_fault_is_doubted_whole_and_nothing_is_changed(judge, recording):
    frame = recording("isone_oscillation")
    verdict = judge(frame)
    clock = pd.DataFrame(verdict.doubted & (verdict.reason == Reason.CLOCK_FAULT), columns=frame.columns)
    assert clock.loc[np.r_[3034:3120, 4325:4471], ["Sub12_Ln26:va", "Sub12_Ln26:ia"]].all(axis=None)
    assert not verdict.bad.any()
    assert verdict.doubted[:, ~frame.columns.str.startswith("Sub12")].sum() < 10


def test_real_spikes_are_found(judge, recording):
    frame = recording("ringdown_spikes")
    assert np.argwhere(judge(frame).bad).tolist() == [[118, 5], [271, 5], [343, 5], [561, 5], [757, 6]]


def test_a_generator_trip_and_zero_rocof_are_kept(judge, recording):
    frame = recording("oge_generator_trip")
    bad = judge(frame).bad
    assert not bad[3600:3701].any()
    assert not bad[frame == 0].any()


@pytest.mark.parametrize("name", ["lbnl_sag_20170923", "lbnl_sag_20171105"])
@pytest.mark.parametrize("kept", [".", ":vm", "B90", "FG_L1", ":i"])
@pytest.mark.parametrize("every", [1, 2, 4])
def test_sags_are_kept_at_any_frame_rate(judge, recording, name, kept, every):
    frame = recording(name).filter(regex=kept)
    for first in range(every):
        assert not judge(frame[first::every], 120 / every).bad.any()
