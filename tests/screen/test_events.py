"""What really happens in a grid is never judged bad."""

import numpy as np
import pytest

from banasdr.simulate import Event, grid
from benchmarks import real_events

SEEDS = range(2)
SEEN_BY = [".", "A:", ":vm", "A:.m", "A:vm"]


def wobble(seed, length):
    """A fault's depth is the same story on every channel, but seldom a flat one."""
    return np.random.default_rng(seed).uniform(0.6, 1.2, length) if seed % 2 else np.ones(length)


def fault(frame, start, depth, stations="ABC"):
    rows = slice(start, start + len(depth) - 1)
    for distance, station in enumerate(stations, 1):
        frame.loc[rows, f"{station}:vm"] *= 1 - 0.4 * depth / distance
        frame.loc[rows, f"{station}:im"] *= 1 + 4 * depth / distance
        frame.loc[rows, f"{station}:va"] -= 8 * depth / distance
        frame.loc[rows, f"{station}:ia"] -= 50 * depth / distance
    return frame


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kept", SEEN_BY)
@pytest.mark.parametrize("length", [3, 4, 5])
@pytest.mark.parametrize("stations", ["A", "ABC"])
def test_a_rectangular_fault(judge, ambient, seed, kept, length, stations):
    frame = fault(ambient(seed), 300, wobble(seed, length), stations).filter(regex=kept)
    assert not judge(frame).bad.any()
    assert not judge(frame.to_numpy()[295:]).bad[:20].any()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("length", [1, 2, 3, 12])
@pytest.mark.parametrize("stations", ["A", "ABC"])
def test_a_fault_that_jolts_the_frequency(judge, ambient, seed, length, stations):
    frame = fault(ambient(seed), 300, wobble(seed, length), stations)
    for station in stations:
        jolt = np.diff(np.r_[0, -0.6 * wobble(seed, length), 0])
        frame.loc[300 : 300 + length, f"{station}:f"] += jolt
        frame.loc[300 : 301 + length, f"{station}:rocof"] += 30 * np.diff(np.r_[0, jolt, 0])
    assert not judge(frame).bad.any()


@pytest.mark.parametrize("seed", range(8))
def test_a_fault_among_spikes_and_gaps(judge, ambient, seed):
    frame, rng = fault(ambient(seed), 300, np.ones(3), "A"), np.random.default_rng(seed)
    hit = rng.random(frame.shape) < 0.03
    hit[298:305] = False
    damaged = frame + hit * 8 * ambient(seed).diff().abs().median().clip(0.01).to_numpy() * 5
    assert not judge(damaged.mask(rng.random(frame.shape) < 0.05)).bad[298:305].any()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("noise", [0.0, 1.0])
@pytest.mark.parametrize("kind", ["fault", "generator", "line"])
def test_a_simulated_grid(judge, seed, noise, kind):
    frame = grid(10, events=[Event(kind, 4.0, 1)], noise=noise, ambient=0.004 * noise, seed=seed)
    assert not judge(frame).bad.any()
    assert not judge(frame.iloc[:, :5]).bad.any()


@pytest.mark.parametrize("hertz", [1.2, 5.0, 10.0, 13.3, 15.0])
@pytest.mark.parametrize("length", [3, 10, 90])
@pytest.mark.parametrize("pattern", [".", "A:", "A:.m"])
def test_a_forced_oscillation(judge, ambient, hertz, length, pattern):
    frame, rng = ambient(), np.random.default_rng(length)
    for name in frame.filter(regex=pattern):
        size = 40 * frame[name].diff().diff().abs().mean()
        frame.loc[300 : 299 + length, name] += size * np.cos(2 * np.pi * hertz * np.arange(length) / 30 + rng.normal())
    assert not judge(frame).bad.any()


@pytest.mark.parametrize("rate", [1, 30])
@pytest.mark.parametrize(("name", "factor"), [("A:vm", 0.8), ("A:im", 4), ("A:f", 1.003)])
def test_one_frame_of_a_fault_or_a_phase_step_with_no_other_quantity_to_say_otherwise(
    judge, ambient, rate, name, factor
):
    frame = ambient().filter(regex=name[1:])
    frame.loc[300, name] *= factor
    assert not judge(frame, rate).bad.any()
    assert not judge(frame[[name]], rate).bad.any()


@pytest.mark.parametrize("stop", [302, 330, 599])
@pytest.mark.parametrize(("angle", "amperes"), [("zero", 0.0), ("noise", 0.0), ("noise", 0.2)])
def test_a_line_opening(judge, ambient, stop, angle, amperes):
    frame = ambient()
    frame.loc[300:stop, "B:im"] = amperes * np.random.default_rng(1).random(stop - 299)
    frame.loc[300:stop, "B:ia"] = np.random.default_rng(0).uniform(-180, 180, stop - 299) * (angle == "noise")
    assert not judge(frame).bad.any()


@pytest.mark.parametrize("stop", [330, 599])
@pytest.mark.parametrize("how", ["collapses", "hums", "is felt"])
def test_a_de_energised_bus(judge, ambient, stop, how):
    frame, dead = ambient(), [f"B:{quantity}" for quantity in ("vm", "va", "im", "ia", "f", "rocof")]
    frame.loc[300:stop, dead] = 0.0
    if how == "collapses":
        frame.loc[297:299, "B:vm"] *= [0.7, 0.4, 0.1]
    elif how == "hums":
        frame.loc[300:stop, "B:vm"] = np.random.default_rng(0).uniform(0.01, 0.02, stop - 299)
    else:
        frame.loc[300:stop, ["A:vm", "A:im", "C:vm", "C:im"]] *= [0.98, 1.3, 0.99, 1.1]
    assert not judge(frame).bad.any()


@pytest.mark.parametrize("start", [0, 300])
def test_a_dead_phase(judge, ambient, start):
    frame = ambient().filter(regex=":v").rename(columns=lambda name: f"Bus_{name}")
    frame.loc[start:, ["Bus_B:vm", "Bus_B:va"]] = 0.0
    assert not judge(frame).bad.any()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kept", [".", ":f", "A:f", ":rocof", "A:(f|rocof)"])
def test_healthy_repeats_and_zeros(judge, ambient, seed, kept):
    frame = ambient(seed, frames=2000, noise=0.2).filter(regex=kept)
    assert (frame.diff() == 0).mean().max() > 0.7
    assert not judge(frame).bad.any()


def test_a_frequency_deviation_may_be_zero(judge, ambient):
    frame = ambient()
    frame[["A:f", "B:f"]] = (frame[["A:f", "B:f"]] - 60.02).round(3)
    assert (frame["A:f"] == 0).sum() > 20
    assert not judge(frame).bad.any()


@pytest.mark.parametrize("digits", [4, 6, 15])
def test_noise_free_data_with_flat_stretches(judge, digits):
    time = np.arange(1200)[:, None] / 30
    ringing = sum(np.exp(-2 * abs(time - at)) * np.sin([4, 5, 6] * (time - at)) * (time > at) for at in (5, 25))
    ramps = np.interp(time[:, 0], [0, 10, 12, 20, 22], [0, 0, 1, 1, 0])
    clipped = np.clip(np.sin(time / 2), -0.8, 0.8)
    for values in (1 + 0.05 * ringing, 1 + ramps, clipped, 1 + (time > 10) - 0.5 * (time > 20)):
        assert not judge(np.round(values, digits)).bad.any()


def test_a_simulation_that_rests_until_a_gap_hides_its_event(judge):
    time = np.arange(-20, 400)[:, None] / 30
    values = np.round(1 + 0.05 * np.sin([4, 5] * time) * (time > 0), 6)
    values[1:3] += 4e-6
    values[15:30] = np.nan
    assert not judge(values).bad.any()


@pytest.mark.parametrize("frames_seen", [1, 2, 3, 5])
@pytest.mark.parametrize("kept", SEEN_BY[:4])
@pytest.mark.parametrize("stations", ["A", "ABC"])
def test_an_event_that_has_just_begun(judge, ambient, frames_seen, kept, stations):
    frame = fault(ambient(), 300, wobble(1, 12), stations).filter(regex=kept)
    assert not judge(frame[: 300 + frames_seen]).bad.any()


@pytest.fixture(scope="module")
def background():
    return grid(60, 3, events=())


@pytest.mark.parametrize("event", real_events.EVENTS, ids=lambda event: event.__name__)
def test_what_a_grid_or_a_test_bench_does(background, event):
    for data, rate in real_events.cases(event, background, seed=0):
        assert not real_events.judged_bad(data, rate).any()


@pytest.mark.parametrize("lag", [0, 10, 30])
@pytest.mark.parametrize("event", [real_events.voltage_collapse, real_events.reclosing_sequence])
def test_a_stream_keeps_it_too(background, event, lag):
    data, rate = list(real_events.cases(event, background, seed=lag))[5]
    assert not real_events.judged_bad(data, rate, lag).any()


@pytest.mark.parametrize(("event", "seed"), [("pantograph_bounce", 6), ("subsynchronous_oscillation", 8)])
def test_gaps_that_hide_a_witness_or_break_a_rhythm_prove_nothing(event, seed):
    for data, rate in real_events.cases(getattr(real_events, event), grid(120, 3, events=()), seed):
        assert not real_events.judged_bad(data, rate).any()


@pytest.mark.parametrize("period", [7, 20, 47])
def test_pulses_that_keep_a_beat_need_no_witness(judge, ambient, period):
    frame = ambient()[["A:im"]]
    frame.iloc[5::period] *= 1.3
    assert not judge(frame).bad.any()


def with_furnace(frame, seed, length, bay):
    """A furnace draws a random current through the grid's reactance. PMU A meters one bay, and B feels a tenth."""
    rng, rows = np.random.default_rng(seed), slice(200, 199 + length)
    load, other = rng.standard_normal((2, length)) + 1j * rng.standard_normal((2, length))
    drop = -0.004j * load
    current = {"furnace": load, "compensator": np.roll(load, 1), "another furnace": other}[bay] / 20
    for station, share in (("A", 1), ("B", 0.1)):
        frame.loc[rows, f"{station}:vm"] *= 1 + share * drop.real
        frame.loc[rows, f"{station}:va"] += share * np.degrees(drop.imag)
        frame.loc[rows, f"{station}:f"] += share * np.gradient(np.degrees(drop.imag)) / 12
    frame.loc[rows, "A:im"] *= 1 + current.real
    frame.loc[rows, "A:ia"] += np.degrees(current.imag)
    return frame


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("length", [45, 240])
@pytest.mark.parametrize("bay", ["furnace", "compensator", "another furnace"])
def test_flicker_is_kept_and_a_spike_within_it_is_not(judge, ambient, seed, length, bay):
    frame = with_furnace(ambient(seed), seed, length, bay)
    assert not judge(frame).bad.any()
    frame.loc[220, "C:vm"] *= -1
    assert np.argwhere(judge(frame).bad).tolist() == [[220, 12]]


@pytest.mark.parametrize("view", [".", "A:", "A:.m"])
@pytest.mark.parametrize("bay", ["furnace", "compensator", "another furnace"])
def test_a_furnaces_brief_strike_is_no_burst(judge, ambient, bay, view):
    for length in (5, 8, 12, 20):
        assert not judge(with_furnace(ambient(length), length, length, bay).filter(regex=view)).bad.any()
