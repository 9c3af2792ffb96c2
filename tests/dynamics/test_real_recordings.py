"""Real events stay as they are, and what engineers compute next survives a repair."""

import numpy as np
import pandas as pd
import pytest

import banasdr
from banasdr.diagnostics.modes import dominant_mode
from banasdr.flags import Reason


@pytest.fixture
def recording(shared):
    return lambda name: pd.read_csv(shared / "recordings" / f"{name}.csv", index_col=0)


def changed(data, result):
    return data.notna() & (result.repaired != data)


def with_blackouts(data, phase):
    return data.mask(np.tile(((np.arange(len(data)) - phase) % 100 < 20)[:, None], data.shape[1]))


def test_iso_new_england(recording):
    data = recording("isone_oscillation")
    result = banasdr.recover(data)
    moved, clock = changed(data, result), pd.DataFrame(result.reasons == Reason.CLOCK_FAULT)
    assert clock.filter(regex="^Sub12.*a$").iloc[4401:4420].all(axis=None)
    assert clock.filter(regex="^Sub12.*:f$").iloc[4399:4423].sum(axis=None) >= 2
    assert not moved.any(axis=None)
    assert not (moved & (data.diff() == 0)).filter(regex=":f$").any(axis=None)
    assert result.repaired.notna().all(axis=None)


def test_generator_trip(recording):
    data = recording("oge_generator_trip")
    result = banasdr.recover(data)
    moved = changed(data, result)
    assert not moved.iloc[3600:3701].any(axis=None)
    assert not (moved & (data == 0)).filter(like="rocof").any(axis=None)
    empty = np.flatnonzero(result.repaired.isna().any(axis=1))
    assert set(range(2537, 3023)) | set(range(11725, 12001)) | set(range(12014, 12226)) <= set(empty)
    assert set(empty) <= set(range(2537, 3023)) | set(range(11725, 12226))


@pytest.mark.parametrize("day", ["20170923", "20171105"])
def test_sags(recording, day):
    data = recording(f"lbnl_sag_{day}")
    assert banasdr.recover(data).repaired.equals(data)


@pytest.mark.parametrize("phase", [15, 40, 70])
def test_a_forced_oscillation_keeps_its_amplitude(recording, phase):
    data = recording("isone_oscillation").iloc[2300:2900].filter(like=":vm").dropna(axis=1)
    name = data.std().idxmax()
    repaired = banasdr.recover(with_blackouts(data, phase)).repaired
    assert dominant_mode(repaired[name], 30, order=4).amplitude == pytest.approx(
        dominant_mode(data[name], 30, order=4).amplitude, rel=0.02
    )


@pytest.mark.parametrize("phase", [15, 40, 70])
def test_a_ringdown_keeps_its_damping(recording, phase):
    data = recording("simulated_wecc_brake").iloc[60:450]
    rate = 1 / np.diff(data.index).mean()
    repaired = banasdr.recover(with_blackouts(data, phase)).repaired
    expected = dominant_mode(data["MALIN:f"], rate).damping
    assert dominant_mode(repaired["MALIN:f"], rate).damping == pytest.approx(expected, abs=0.005)


def test_a_pmu_lost_through_the_whole_oscillation_gets_a_band_that_holds_and_a_doubt(recording):
    data = recording("isone_oscillation").iloc[1500:3600]
    damaged, currents = data.copy(), data.filter(regex="^Sub2_.*:im$").iloc[250:1900]
    damaged.iloc[250:1900, data.columns.str.startswith("Sub2_")] = np.nan
    result = banasdr.recover(damaged)
    lower, upper = (bound.loc[currents.index, currents.columns] for bound in result.interval(0.9))
    assert ((lower <= currents) & (currents <= upper)).mean(axis=None) > 0.75
    assert result.gaps().query("frames == 1650").verdict.tolist() == ["doubtful"]


def test_rocof_and_frequency_agree_in_a_blackout_over_the_trip(recording):
    data = recording("oge_generator_trip").iloc[3500:3800].copy()
    data.iloc[105:125] = np.nan
    repaired = banasdr.recover(data).repaired
    for pmu in ("T1", "T107"):
        fall = repaired[f"{pmu}:f"].iloc[125] - repaired[f"{pmu}:f"].iloc[104]
        assert repaired[f"{pmu}:rocof"].iloc[105:126].sum() / 30 == pytest.approx(fall, abs=0.003)


def test_a_law_that_the_recording_breaks_holds_no_fill_tightly(shared):
    """A pole is open for 5 s, so the three phases do not add up. One of them is not read until after the fault."""
    truth = banasdr.read(shared / "recordings/line_reclose.csv").to_pandas()
    damaged = truth.copy()
    damaged.iloc[:182, truth.columns.str.startswith("Local_a")] = np.nan
    lower, upper = banasdr.recover(damaged).interval(0.9)
    assert ((lower <= truth) & (truth <= upper)).iloc[:182].filter(regex="Local_a:.m").to_numpy().mean() > 0.6
