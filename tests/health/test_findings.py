import re

import numpy as np
import pandas as pd
import pytest

from banasdr import simulate
from banasdr.naming import describe
from banasdr.prepare import health
from banasdr.prepare.segment import Segment
from benchmarks import real_events
from benchmarks.health import NEEDS, columns, findings, sicken, spoil


@pytest.fixture(scope="module")
def grid():
    return simulate.grid(100, 6, events=(), seed=1)


def named(data, rate=None):
    return {each[:2] for each in findings(data, rate, screening=False)}


def edited(grid, quantities, edit, start=40):
    data, names = grid.copy(), columns(grid, "Bus2", quantities)
    data.loc[start:, names] = edit(data.loc[start:, names])
    return data


@pytest.mark.parametrize("kind", NEEDS)
def test_a_fault_is_named_with_its_span_through_gaps_and_spikes(grid, kind):
    rng = np.random.default_rng(1)
    (found,) = findings(spoil(sicken(grid, kind, "Bus2", rng, 0.2, 0.85), rng), screening=False)
    assert found[:2] == ("Bus2", kind)
    assert found[2:4] == pytest.approx((20, 85), abs=6)
    assert found.evidence.startswith("Bus2:")


@pytest.mark.parametrize(
    ("kind", "quantities", "edit"),
    [
        ("scale_step", "im", lambda x: x * 2),
        ("angle_step", "ia", lambda x: x + 180),
        ("time_shift", "va ia", lambda x: x + 20),
        ("frequency_sign", "f", lambda x: 120 - x),
        ("stuck", "vm va im ia f", lambda x: 0 * x + x.iloc[0]),
        ("stuck", "vm va im ia f", lambda x: x.groupby(x.index // 1).transform("first")),
        ("clock_drift", "va ia", lambda x: x.add(40 * (x.index - 40), axis=0)),
        ("dead", "f", lambda x: 0 * x),
        ("noisy", "va", lambda x: x + np.random.default_rng(0).normal(0, 0.3, x.shape)),
    ],
)
def test_other_channels_and_kinds(grid, kind, quantities, edit):
    assert named(edited(grid, quantities, edit)) == {("Bus2", kind)}


def test_the_evidence_gives_the_size(grid):
    late = grid.assign(**grid.filter(like="Bus2").shift(30))
    for data, words in (
        (late, r"about (0.9|1.0) s after"),
        (edited(grid, "f", lambda x: x - 0.012), r"(11.9|12.0|12.1) mHz below"),
        (edited(grid, "va ia", lambda x: x.add(250 * (x.index - 40), axis=0)), r"\+2(49|50)\...° a second"),
        (edited(grid, "vm", lambda x: x * 3**0.5), "factor of 1.732"),
        (edited(grid, "va ia", lambda x: x.add(1.08 * (x.index - 40), axis=0)), r"(48|49|50|51|52) µs a second"),
    ):
        assert re.search(words, findings(data, screening=False)[0].evidence)


@pytest.mark.parametrize("hertz", [-10, -7, 5])
def test_a_gross_bias_is_found_throughout(grid, hertz):
    (found,) = findings(edited(grid, "f", lambda x: x + hertz, 0), screening=False)
    assert found[:4] == ("Bus2", "frequency_bias", 0, 100) and f"reads {abs(hertz)}.000 Hz" in found.evidence


def test_a_constant_voltage_is_stuck_unless_its_rounding_hides_the_swings(grid):
    swinging = grid.assign(**grid.filter(like=":vm").mul(1 + 0.002 * np.sin(grid.index / 5), axis=0))
    assert named(swinging.assign(**{"Bus2:vm": 205.1})) == {("Bus2", "stuck")}
    assert not named(swinging.assign(**{"Bus2:vm": 205.0}))


def test_a_step_that_a_swinging_current_shares_is_real(grid):
    swinging = edited(grid, "im", lambda x: x.mul(1 + 0.06 * np.sin(1.7 * x.index), axis=0), 0)
    assert named(edited(swinging, "vm", lambda x: 1.05 * x)) == {("Bus2", "scale_step")}
    assert not named(edited(swinging, "vm im", lambda x: 1.05 * x))


def test_an_outage_that_a_historian_drew_over(grid):
    data, names = grid.copy(), columns(grid, "Bus2", "vm va im ia f")
    data.loc[40:60, names] = np.nan
    (found,) = findings(data.interpolate().round(4), screening=False)
    assert found[:2] == ("Bus2", "stuck") and found[2:4] == pytest.approx((40, 60), abs=2)
    assert not named(edited(grid, "im", lambda x: x.mul(1 + (x.index - 40).to_numpy().clip(0, 20) / 50, axis=0)))


def test_a_step_at_which_flicker_stops_is_real(grid):
    stepped, rough = edited(grid, "im", lambda x: 0.8 * x), np.random.default_rng(0).normal(1, 0.002, len(grid))
    assert named(stepped) == {("Bus2", "scale_step")}
    stepped.loc[32:40, "Bus2:vm"] *= pd.Series(rough, grid.index).loc[32:40]
    assert not named(stepped)


def test_several_at_once_at_50_hertz_in_radians():
    data, rng = simulate.grid(100, 8, events=(), rate=25, seed=2), np.random.default_rng(0)
    truth = {("Bus1", "angle_sign"), ("Bus4", "clock_drift"), ("Bus7", "frequency_bias")}
    for station, kind in sorted(truth):
        data = sicken(data, kind, station, rng)
    data[data.filter(like=":f").columns] -= 10
    angles = data.filter(regex=":.a$").columns
    data[angles] = np.radians(data[angles])
    assert named(data.rename(columns={name: f"{name} [rad]" for name in angles})) == truth


def test_of_two_pmus_neither_is_blamed_for_a_clock_but_each_answers_for_itself(grid):
    two, rng = grid.filter(regex="Bus[12]"), np.random.default_rng(0)
    assert not named(sicken(two, "time_shift", "Bus2", rng)) | named(sicken(two, "clock_drift", "Bus2", rng))
    for kind in ("angle_sign", "frequency_bias", "stuck", "scale_step", "noisy", "dead"):
        for data in (two, two.filter(like="Bus2")):
            assert named(sicken(data, kind, "Bus2", rng, 0.3)) == {("Bus2", kind)}


def test_what_a_grid_or_an_export_really_does_is_no_finding(grid):
    angles, time = grid.filter(regex=":.a$").columns, grid.index.to_numpy()
    island = edited(edited(grid, "va ia", lambda x: x.add(36 * (x.index - 40), axis=0)), "f", lambda x: x + 0.1)
    dispatch = edited(grid, "va ia", lambda x: x.add(0.3 * (x.index - 40), axis=0))
    dispatch = edited(dispatch, "im", lambda x: x.mul(1 + (x.index - 40) / 100, axis=0))
    dying = edited(grid, "vm im", lambda x: x.mul(np.clip(1 - 10 * (x.index - 40), 0, 1), axis=0))
    events = [simulate.swing.Event("line", 20, 2), simulate.swing.Event("generator", 35)]
    far = simulate.grid(100, 2, events=(), seed=5).filter(like="Bus1").add_prefix("Far").set_axis(time)
    for data in (
        island,
        grid.assign(**far).assign(**(far.filter(like=":f") - 10)),
        edited(edited(grid, "va ia", lambda x: x.sub(2520 * (x.index - 40), axis=0)), "f", lambda x: x - 7),
        dispatch,
        dying,
        edited(grid, "im ia", lambda x: 0 * x),
        edited(grid, "vm", lambda x: 1.0125 * x),
        edited(grid, "vm", lambda x: x.add(3 * np.sin(2 * np.pi * 7.3 * x.index), axis=0)),
        grid.assign(**grid[angles].sub(grid["Bus1:va"], axis=0)),
        grid.assign(**(1000 * (grid.filter(like=":f") - 60)).round(-1)),
        grid.assign(**{"Bus2:f": grid["Bus2:f"].round(2), "Bus3:vm": grid["Bus3:vm"].round()}),
        pd.concat([grid, simulate.grid(100, 3, seed=5).add_prefix("Far").set_axis(time)], axis=1),
        simulate.grid(60, 5, events=events),
        simulate.grid(60, 5, events=events, ambient=0, noise=0).round(3),
    ):
        assert not named(data)
    assert not named(grid, rate=25)


def test_no_real_event_is_a_finding(grid):
    rng = np.random.default_rng(0)
    for event in real_events.EVENTS:
        event(scene := real_events.Scene(grid, 30, rng))
        assert not named(scene.data, 30), event.__name__


def test_blocks_and_stretches_change_no_finding(monkeypatch):
    data, rng = simulate.grid(400, 4, events=(), rate=10), np.random.default_rng(0)
    for station, kind, stop in (("Bus1", "stuck", 1), ("Bus2", "scale_step", 0.8), ("Bus3", "noisy", 1)):
        data = sicken(data, kind, station, rng, 0.1, stop)
    data = sicken(data, "dead", "Bus4", rng, 0.2)
    whole = findings(data, screening=False)
    monkeypatch.setattr(health, "_STRETCH", 70)
    monkeypatch.setattr(health.vitals, "_CELLS", 1)
    meter, examiner = health.Meter(describe(data.columns), 10, 0), health.Examiner()
    for start in range(0, len(data), 333):
        examiner.add(*meter.add(Segment.raw(start, data.to_numpy()[start : start + 333])))
    examiner.add(*meter.finish())
    assert [each[:4] for each in examiner.findings()] == [each[:4] for each in whole]
    assert [each[2:4] for each in whole] == [(40, 400), (40, 320), (40, 400), (80, 400)]


@pytest.mark.parametrize("seed", range(12))
def test_any_scrap_of_a_recording_is_examined(grid, seed):
    rng = np.random.default_rng(seed)
    data = grid.iloc[: rng.choice([2, 290, 320, 700, 3000])].sample(rng.integers(1, 31), axis=1, random_state=seed)
    assert not named(data.mask(rng.random(data.shape) < rng.choice([0, 0.5, 0.9, 1])), 30)


def test_the_real_recordings_hold_one_sick_pmu(shared):
    paths = (shared / "recordings").glob("*.csv")
    found = {(path.stem, *each) for path in paths for each in named(pd.read_csv(path, index_col=0))}
    assert found == {("isone_oscillation", "Sub12", "clock_drift")}
    jump = findings(pd.read_csv(shared / "recordings" / "isone_oscillation.csv", index_col=0))[-1]
    assert jump.start < 4401 / 30 < 4419 / 30 < jump.end
