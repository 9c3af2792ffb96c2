"""What the default model promises, through `recover`, on simulated data."""

import numpy as np
import pytest

import banasdr
from banasdr import simulate
from banasdr.diagnostics.modes import dominant_mode

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def grid():
    return simulate.grid(20, 3, seed=1).filter(regex=":(vm|im|f)$")


def gain(truth, damaged, repaired):
    """Error over a straight line's: the geometric mean over the damaged channels."""
    line = damaged.interpolate(limit_direction="both")
    hurt = damaged.columns[damaged.isna().any()]
    return np.exp(np.log(((repaired - truth)[hurt] ** 2).sum() / ((line - truth)[hurt] ** 2).sum()).mean() / 2)


def limit_cycle(seed):
    rng = np.random.default_rng(seed)
    phase = 2 * np.pi * np.arange(900) / 47 + rng.normal(0, 0.01, 900).cumsum()
    return np.column_stack([np.tanh(6 * np.sin(phase)), (phase / (2 * np.pi) % 1) ** 2]) + rng.normal(0, 0.03, (900, 2))


@pytest.mark.parametrize(("mode", "share", "limit"), [("M1", 0.2, 0.95), ("M1", 0.7, 0.95), ("M2", 0.2, 1.0)])
def test_short_gaps_beat_a_straight_line_with_honest_intervals(grid, mode, share, limit):
    damaged = grid.mask(simulate.pattern(grid.shape, mode, share))
    result = banasdr.recover(damaged)
    lower, upper = result.interval(0.9)
    assert gain(grid, damaged, result.repaired) < limit
    assert 0.84 < ((lower <= grid) & (grid <= upper)).to_numpy()[damaged.isna()].mean() < 0.96


def test_a_blackout_in_a_ringdown_is_bridged(grid):
    damaged = grid.copy()
    damaged.iloc[220:240] = np.nan
    assert gain(grid, damaged, banasdr.recover(damaged).repaired) < 0.5


def test_a_lost_pmu_of_a_wide_recording_is_rebuilt_from_the_others():
    truth = simulate.grid(20, 20, seed=2).filter(regex=":(vm|im|f)$")
    damaged = truth.copy()
    damaged.iloc[250:350, 15:18] = np.nan
    repaired = banasdr.recover(damaged).repaired
    assert gain(truth, damaged, repaired) < 0.6
    shuffled = damaged.sample(frac=1, axis=1, random_state=0)
    np.testing.assert_allclose(banasdr.recover(shuffled).repaired[damaged.columns], repaired, rtol=1e-7)


def test_intervals_widen_where_a_gap_hides_an_event(grid):
    def width(start):
        damaged = grid.copy()
        damaged.iloc[start : start + 20] = np.nan
        return banasdr.recover(damaged).std.iloc[start + 10]

    assert (width(143) / width(80)).median() > 3


def test_an_event_just_after_a_blackout_does_not_reach_back_into_it(grid):
    damaged = grid.copy()
    damaged.iloc[128:148] = np.nan
    assert gain(grid, damaged, banasdr.recover(damaged).repaired) < 1.2


@pytest.mark.parametrize("gap", [slice(0, 30), slice(-30, None)])
def test_uncertainty_grows_towards_an_open_end(gap):
    truth = np.random.default_rng(3).normal(size=(400, 1)).cumsum(axis=0)
    damaged = truth.copy()
    damaged[gap] = np.nan
    std = banasdr.recover(damaged).std[gap, 0][:: -1 if gap.stop else 1]
    assert 0.5 < std[0] < 2
    assert 2.5 < std[-1] < 12


def test_the_kernel_factor_bridges_a_limit_cycle_and_is_left_out_of_noise():
    truth = limit_cycle(0)
    noise = np.random.default_rng(0).normal(size=truth.shape).cumsum(axis=0)
    lost = np.isin(np.arange(900), range(259, 289))[:, None]
    with_factor = banasdr.recover(np.where(lost, np.nan, truth))
    without = banasdr.recover(np.where(lost, np.nan, truth), window=800)
    assert np.linalg.norm(with_factor.repaired - truth) < 0.5 * np.linalg.norm(without.repaired - truth)
    assert with_factor.rank == 60
    assert banasdr.recover(np.where(lost, np.nan, noise)).rank is None


@pytest.mark.parametrize("width", [4, 40])
def test_draws_are_joint_over_time_and_channels(width):
    rng = np.random.default_rng(4)
    damaged = rng.normal(size=(500, 1)).cumsum(axis=0) + rng.normal(0, 0.1, (500, width))
    damaged[200:220] = np.nan
    result = banasdr.recover(damaged)
    draws = result.sample(400)[:, 200:220]
    np.testing.assert_allclose(draws.std(axis=0), result.std[200:220], rtol=0.2)
    assert np.corrcoef(draws[:, 10].T).min() > 0.8
    assert np.diff(draws, axis=1).std() == pytest.approx(1, rel=0.35)


def test_sensor_noise_is_measured_and_removed_from_the_mean():
    rng = np.random.default_rng(5)
    signal = np.sin(np.arange(600)[:, None] / 9 + np.arange(3))
    result = banasdr.recover(signal + rng.normal(0, 0.1, signal.shape))
    assert (result.mean - signal).std() < 0.06
    assert np.median(result.std) == pytest.approx(0.1, rel=0.25)


def test_a_quantised_channel_that_rests_gets_no_false_confidence():
    truth = np.round(np.sin(np.arange(600)[:, None] / 80 + np.arange(2)) * 4) + 100  # or it would be a tap
    damaged = np.where(simulate.pattern(truth.shape, "M1", 0.2), np.nan, truth)
    result = banasdr.recover(damaged)
    assert np.abs(result.repaired - truth).max() < 1.2
    assert result.std[np.isnan(damaged)].min() > 0.01


def test_dominant_mode_of_a_known_ringdown():
    time = np.arange(300) / 30
    signal = 60 + 2 * np.exp(-0.3 * time) * np.sin(2 * np.pi * 0.8 * time) + 0.2 * np.sin(2 * np.pi * 1.7 * time)
    mode = dominant_mode(signal, 30)
    assert mode == pytest.approx((0.8, 0.3 / np.hypot(0.3, 2 * np.pi * 0.8), 2 * np.exp(-1.5)), rel=1e-4)


def covered(truth, damaged):
    lower, upper = banasdr.recover(damaged).interval(0.9)
    return ((lower <= truth) & (truth <= upper)).to_numpy()[damaged.isna()].mean()


@pytest.mark.parametrize("every", [2, 3, 6])
@pytest.mark.parametrize("columns", [slice(None), slice(0, 3)])
def test_intervals_hold_when_only_every_so_many_frames_are_kept(grid, columns, every):
    damaged = grid.copy()
    damaged.iloc[np.arange(len(grid)) % every > 0, columns] = np.nan
    assert 0.8 < covered(grid, damaged) < 0.97


def test_intervals_hold_when_a_pmu_ends_before_an_event_that_the_others_see(grid):
    damaged = grid.copy()
    damaged.iloc[120:, 3:6] = np.nan
    assert covered(grid, damaged) > 0.75


def test_a_long_outage_costs_the_other_channels_nothing(grid):
    damaged = grid.mask(simulate.pattern(grid.shape, "M2", 0.1))
    without = banasdr.recover(damaged.iloc[:, :6]).repaired
    damaged.iloc[100:400, 6:] = np.nan
    np.testing.assert_allclose(banasdr.recover(damaged).repaired.iloc[:, :6], without, rtol=1e-9)


def test_outages_that_leave_no_frame_whole_still_teach_the_ties(grid):
    damaged = grid.copy()
    for column in range(9):
        damaged.iloc[max(67 * column - 2, 0) : 67 * column + 67, column] = np.nan
    assert gain(grid, damaged, banasdr.recover(damaged).repaired) < 0.4


def test_an_angle_that_overshoots_its_range_is_still_filled_the_short_way_round():
    truth = 355 + 12 * np.sin(np.arange(300) / 9)
    read = np.where(np.arange(300) % 40 < 20, truth, truth - 360)
    read[19::40] = np.nan
    repaired = banasdr.recover(read[:, None], angles=[0], bad_data="off").repaired[:, 0]
    assert abs((repaired - truth + 180) % 360 - 180).max() < 0.5


@pytest.mark.parametrize("length", [20, 60, 140])
def test_a_blackout_is_no_surer_in_its_middle(length):
    """Noise is as unknown there as at the edges."""
    inside, gap = [], slice(400, 400 + length)
    for rng in map(np.random.default_rng, range(4)):
        truth = rng.normal(size=(900, 4)) + rng.normal(0, 0.1, (900, 1)).cumsum(axis=0)
        damaged = truth.copy()
        damaged[gap] = np.nan
        result = banasdr.recover(damaged, bad_data="off")
        lower, upper = result.interval(0.9)
        inside.append(((lower < truth) & (truth < upper))[gap].mean())
        assert result.std[400 + length // 2].mean() > 0.9
    assert np.mean(inside) > 0.87
