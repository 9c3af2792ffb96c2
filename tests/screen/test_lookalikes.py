"""Events that look like bad data from a narrow or unlabelled view, and bad data that no event resembles."""

import numpy as np
import pytest

PMU = [f"B:{quantity}" for quantity in ("vm", "va", "im", "ia", "f", "rocof")]


@pytest.mark.parametrize("kept", [".", "B:", "B:i", ":i", "B:im"])
@pytest.mark.parametrize("length", [10, 60])
def test_a_line_that_opens_and_recloses(judge, ambient, kept, length):
    frame = ambient()
    frame.loc[300 : 299 + length, ["B:im", "B:ia"]] = 0.0
    frame = frame.filter(regex=kept)
    gappy = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)
    for view in (frame, frame.to_numpy(), gappy, gappy.to_numpy()):
        assert not judge(view).bad.any()


def test_an_unlabelled_pmu_of_zeros_is_known_by_its_frequency(judge, ambient):
    frame = ambient()
    frame.loc[300:329, PMU] = 0.0
    verdict = judge(frame.to_numpy())
    assert verdict.bad[300:330, 6:12].all()
    assert verdict.bad.sum() == 180


@pytest.mark.parametrize("hertz", [0.0, 60.0])
def test_a_dead_bus_that_reports_defaults(judge, ambient, hertz):
    frame = ambient()
    frame.loc[300:302, "B:vm"] *= [0.6, 0.3, 0.1]
    frame.loc[300:360, ["B:im", "B:ia"]] = 0.0
    frame.loc[303:360, PMU] = [0.0, 0.0, 0.0, 0.0, hertz, 0.0]
    assert not judge(frame).bad.any()
    assert not judge(frame.to_numpy()).bad.any()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("length", [8, 25])
def test_a_rough_sag_on_a_lone_unlabelled_channel(judge, ambient, seed, length):
    values = ambient(seed)["A:vm"].to_numpy(copy=True)
    values[300 : 300 + length] *= 1 - 0.2 * np.random.default_rng(seed).uniform(0.4, 1.3, length)
    assert not judge(values).bad.any()


@pytest.mark.parametrize("lost", [[301], [302], [300, 301]])
def test_a_three_frame_sag_partly_hidden_by_a_gap(judge, ambient, lost):
    values = ambient().filter(regex=":vm").to_numpy(copy=True)
    values[300:303, 0] *= 0.7
    values[lost] = np.nan
    assert not judge(values).bad.any()


def test_one_frame_faults_in_a_reclosing_sequence(judge, ambient):
    frame = ambient(stations="A")[["A:vm", "A:im"]]
    frame.loc[[300, 340, 400]] *= [0.6, 4]
    assert not judge(frame).bad.any()
    assert not judge(frame.to_numpy()).bad.any()


def test_an_unlabelled_angle_that_crosses_the_seam_and_returns(judge):
    values = 179.5 + 0.05 * np.random.default_rng(0).standard_normal(600)
    values[300] = -179.9
    assert not judge(values).bad.any()


def test_a_pmu_that_flips_between_two_streams(judge, ambient):
    frame, rng = ambient(stations="A"), np.random.default_rng(0)
    idle = rng.random(len(frame)) < 0.4
    frame.loc[idle, ["A:vm", "A:im"]] *= 0.01
    frame.loc[idle, ["A:va", "A:f", "A:rocof"]] += rng.standard_t(2, (idle.sum(), 3))
    bad = judge(frame.mask(np.broadcast_to(rng.random((600, 1)) < 0.3, frame.shape))).bad
    assert not bad[:, frame.columns.str.endswith("m")].any()
    assert bad.sum() < 5  # the idle stream's own wildest readings


@pytest.mark.parametrize(("name", "factor"), [("B:vm", 1e4), ("B:vm", -1), ("B:f", 100), ("B:f", -1), ("B:im", 1e6)])
def test_a_wild_reading_is_replaced_and_a_lasting_one_is_doubted(judge, ambient, name, factor):
    frame = ambient()
    frame.loc[[100, *range(300, 320)], name] *= factor
    verdict = judge(frame)
    assert np.argwhere(verdict.bad).tolist() == [[100, frame.columns.get_loc(name)]]
    assert verdict.doubted[300:320, frame.columns.get_loc(name)].all()
