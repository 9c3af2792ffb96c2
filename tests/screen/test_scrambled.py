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


def scramble(frame, rows, pattern, make=random_floats, share=1.0):
    rng, hit = np.random.default_rng(0), np.zeros(frame.shape, bool)
    hit[rows] = frame.columns.str.contains(pattern)
    hit &= rng.random((len(frame), 1)) < share
    damaged = frame.mask(hit, make(frame, rng))
    return damaged, hit & damaged.notna().to_numpy(), (abs(damaged - frame) > 3 * frame.std()).to_numpy()


@pytest.mark.parametrize("rows", [slice(0, 60), slice(200, 230), slice(100, 500), slice(540, 600)])
@pytest.mark.parametrize(
    ("pattern", "make", "share"),
    [("B:vm", random_floats, 1), ("B:", random_floats, 1), (":", random_floats, 0.3), ("B:", swapped, 1)],
)
def test_they_are_not_passed_in_silence(judge, ambient, rows, pattern, make, share):
    damaged, hit, wrong = scramble(ambient(), rows, pattern, make, share)
    verdict = judge(damaged)
    assert (verdict.bad | verdict.doubted)[wrong].mean() > 0.97
    assert verdict.bad[wrong].mean() > 0.7
    assert not verdict.bad[~hit].any()


def test_a_repair_brings_the_readings_back(ambient):
    frame = ambient().filter(regex=":(vm|im|f)$")
    damaged, hit, _ = scramble(frame, slice(200, 260), "B:")
    result = banasdr.recover(damaged, rate=30)
    corrected = np.asarray(result.flags) == Flag.CORRECTED
    assert corrected[hit].mean() > 0.9 and not corrected[~hit].any()
    assert (abs(result.repaired - frame) < frame.std()).to_numpy()[corrected].all()


def test_a_fault_on_a_dead_line_stays_beside_scrambled_channels(judge, ambient):
    frame = ambient()
    frame["B:im"] = np.random.default_rng(0).uniform(1e-3, 2e-3, len(frame))
    frame.loc[220:223, "B:im"] = [6000, 8000, 7500, 7000]
    damaged, hit, _ = scramble(frame, slice(200, 260), "B:f")
    assert not judge(damaged).bad[~hit].any()


@pytest.mark.parametrize("large", [1.7e18 + 3.3e7 * np.arange(600), 1e-9 * 1.1 ** np.arange(600)])
def test_a_counter_or_a_diverging_simulation_is_not_scrambled(judge, ambient, large):
    verdict = judge(ambient().assign(**{"B:other": large}))
    assert not (verdict.bad | verdict.doubted).any()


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
