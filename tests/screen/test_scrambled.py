"""Bytes that were read as floats are replaced, and no good reading among them or beside them."""

import numpy as np
import pytest

import banasdr
from banasdr import simulate
from banasdr.flags import Flag
from banasdr.naming import describe
from banasdr.prepare.screen.clock import find_clock_faults
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.lasting import find_noise


def random_floats(frame, rng):
    with np.errstate(invalid="ignore"):
        values = rng.integers(0, 2**32, frame.shape, np.uint32).view(np.float32).astype(float)
    return np.where(abs(values) < 1e30, values, np.nan)


def swapped(frame, rng):
    with np.errstate(invalid="ignore"):
        values = frame.to_numpy(np.float32).byteswap().astype(float)
    return np.where(abs(values) < 1e30, values, np.nan)


def shifted(frame, rng):
    with np.errstate(invalid="ignore"):
        values = np.frombuffer(frame.to_numpy(">f4").tobytes()[1:] + b"A", ">f4").astype(float).reshape(frame.shape)
    return np.where(abs(values) < 1e30, values, np.nan)


def doubles(frame, rng):
    return rng.integers(0, 2**64, frame.shape, np.uint64).view(float)


def scramble(frame, rows, pattern, make=random_floats, share=1.0):
    rng, hit = np.random.default_rng(0), np.zeros(frame.shape, bool)
    hit[rows] = frame.columns.str.contains(pattern)
    hit &= rng.random((len(frame), 1)) < share
    damaged = frame.mask(hit, make(frame, rng))
    return damaged, hit & damaged.notna().to_numpy(), (abs(damaged - frame) > 3 * frame.std()).to_numpy()


@pytest.mark.parametrize("rows", [slice(0, 60), slice(200, 230), slice(100, 500), slice(540, 600)])
@pytest.mark.parametrize(
    ("pattern", "make", "share"),
    [
        ("B:vm", random_floats, 1),
        ("B:", random_floats, 1),
        (":", random_floats, 0.3),
        ("B:", swapped, 1),
    ],
)
def test_they_are_not_passed_in_silence(judge, ambient, rows, pattern, make, share):
    damaged, hit, wrong = scramble(ambient(), rows, pattern, make, share)
    verdict = judge(damaged)
    assert (verdict.bad | verdict.doubted)[wrong].mean() > 0.97
    assert verdict.bad[wrong].mean() > 0.7
    assert not verdict.bad[~hit].any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("make", "bare"), [(random_floats, 0), (swapped, 0), (doubles, 0), (doubles, 1)])
def test_a_repair_brings_the_readings_back(ambient, make, bare):
    frame = ambient().filter(regex=":(vm|im|f)$")
    damaged, hit, _ = scramble(frame, slice(200, 260), "B:", make)
    result = banasdr.recover(damaged.to_numpy() if bare else damaged, rate=30)
    assert (np.asarray(result.flags) == Flag.KEPT)[~hit & damaged.notna().to_numpy()].all()
    assert (abs(result.repaired - frame) < frame.std()).to_numpy().all()


@pytest.mark.parametrize("rows", [slice(0, 60), slice(200, 230), slice(100, 500), slice(540, 600)])
def test_slipped_bytes_are_as_smooth_as_an_event_and_are_doubted(judge, ambient, rows):
    damaged, hit, wrong = scramble(ambient(), rows, "B:", shifted)
    verdict = judge(damaged)
    assert (verdict.bad | verdict.doubted)[wrong].mean() > 0.9
    assert not verdict.bad[~hit].any()


@pytest.mark.parametrize("frequency", [65535, 1e20, "random"])
@pytest.mark.parametrize("residual", [0.04, 1e-12, 1e-40])
def test_a_dead_bus_stays_whatever_its_frequency_reads(judge, ambient, frequency, residual):
    frame, rows = ambient(), slice(200, 399)
    frame.loc[rows, ["B:vm", "B:im"]] *= residual
    frame.loc[rows, "B:f"] = (
        random_floats(frame, np.random.default_rng(0))[:200, 0] if frequency == "random" else frequency
    )
    verdict = judge(frame)
    assert not verdict.bad[:, frame.columns != "B:f"].any()
    assert (verdict.bad | verdict.doubted)[200:400, frame.columns.get_loc("B:f")].mean() > 0.8


@pytest.mark.parametrize("make", [swapped, doubles])
def test_a_stream_with_no_lag_keeps_the_readings_that_follow(ambient, make):
    damaged = scramble(ambient(frames=170, stations="AB"), slice(100, 140), "B:", make)[0]
    ready = banasdr.Stream(damaged.columns).push(damaged)
    np.testing.assert_array_equal(ready.repaired[140:], damaged[140:])
    assert (ready.flags[100:140, 6:] != Flag.KEPT).mean() > 0.5


def test_a_fault_on_a_dead_line_stays_beside_scrambled_channels(judge, ambient):
    frame = ambient()
    frame["B:im"] = np.random.default_rng(0).uniform(1e-3, 2e-3, len(frame))
    frame.loc[220:227, "B:im"] = np.linspace(8000, 6000, 8)
    damaged, hit, _ = scramble(frame, slice(200, 260), "B:f")
    assert not judge(damaged).bad[~hit].any()


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_a_fault_and_a_line_that_wakes_stay_among_scrambled_frames(judge, ambient, share):
    frame = ambient(stations="B")
    frame.loc[:399, ["B:im", "B:ia"]] = 0
    frame.loc[200:207, "B:im"] = np.linspace(8000, 6000, 8)
    frame.loc[200:207, "B:vm"] *= np.linspace(0.3, 0.6, 8)
    damaged, hit, _ = scramble(frame, slice(None), ":", share=share)
    assert not judge(damaged).bad[~hit].any()


@pytest.mark.parametrize("name", ["B:other", "B:p"])
@pytest.mark.parametrize(
    "extreme",
    [1.7e18 + 3.3e7 * np.arange(600), 1e-9 * 1.1 ** np.arange(600), 0.2 ** np.r_[[0] * 200, 0:100, [0] * 300]],
    ids=["counter", "diverging", "decaying until a reclosure"],
)
def test_extreme_numbers_that_come_by_no_leap_are_readings(judge, ambient, name, extreme):
    assert not judge(ambient().assign(**{name: extreme})).bad.any()


def test_an_open_lines_impedance_condemns_nothing(judge, ambient):
    frame = ambient()
    frame.loc[300:304, "B:im"] = np.random.default_rng(0).uniform(1e-13, 1e-12, 5)
    assert not judge(frame.assign(**{"B:other": 1e3 * frame["B:vm"] / frame["B:im"]})).bad[:, :-1].any()


@pytest.mark.parametrize(("angles", "faults"), [(["B:va"], 0), (["B:va", "B:ia"], 1)])
def test_errors_in_a_voltage_angle_alone_are_no_clock_fault(ambient, angles, faults):
    """The middle one of these errors is a turn, and the middle one of their flows is none."""
    frame = ambient()
    frame.loc[300:305, angles] += np.array([[123], [0], [-30], [-30], [-30], [175]])
    assert len(list(find_clock_faults(frame.to_numpy().T, Fleet(describe(list(frame)))))) == faults


def test_noise_that_is_all_straight_is_no_episode():
    """Beside a few huge readings, all the others lie in a line."""
    frame = simulate.grid(60, 4)
    damaged = scramble(frame, slice(1488, 1588), ":", swapped)[0]
    with np.errstate(all="ignore"):
        episodes = list(find_noise(damaged.to_numpy().T, Fleet(describe(list(frame)))))
    assert not episodes
