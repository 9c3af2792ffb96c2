"""Bad data is found, with the right reason, and nothing beside it."""

import numpy as np
import pytest

from banasdr.flags import CLEARLY_BAD, Reason
from banasdr.simulate import grid, paper_signal

SEEDS = range(3)


def cells(frame, rows, pattern):
    mask = np.zeros(frame.shape, bool)
    mask[rows] = frame.columns.str.contains(pattern)
    return mask


def swing(frame):
    return np.where(frame.columns.str.endswith("a"), 2.0, frame.std())


def f1(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def assert_found(verdict, truth, reason):
    np.testing.assert_array_equal(verdict.bad, truth)
    assert (verdict.reason[truth] == reason).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_spikes_among_gaps_and_a_generator_trip(judge, seed):
    frame, rng = grid(seed=seed), np.random.default_rng(seed)
    lost = rng.random(frame.shape) < 0.05
    hit = (rng.random(frame.shape) < 0.03) & ~lost
    error = rng.choice([-1, 1], frame.shape) * rng.uniform(3, 10, frame.shape) * swing(frame)
    assert f1(judge((frame + hit * error).mask(lost)).bad, hit) > 0.98


@pytest.mark.parametrize("column", range(6))
@pytest.mark.parametrize("rows", [[300], [300, 301], [300, 302], [0], [599]])
def test_a_spike_spares_its_neighbours(judge, ambient, column, rows):
    frame = ambient()
    frame.iloc[rows, column] += np.array([25, -18])[: len(rows)] * swing(frame)[column]
    assert_found(judge(frame), cells(frame, rows, f"^{frame.columns[column]}$"), Reason.SPIKE)


def test_a_spike_far_above_the_noise_need_not_exceed_the_swing(judge):
    values = np.sin(np.arange(600) / 40) + 1e-3 * np.random.default_rng(0).standard_normal(600)
    values[300] += 0.2
    assert np.flatnonzero(judge(values).bad).tolist() == [300]


def test_an_angle_half_a_turn_off_does_not_disturb_what_follows(judge, ambient):
    frame = ambient()
    frame.loc[[100, 300], "A:va"] = (frame.loc[[100, 300], "A:va"] + 360) % 360 - 180
    verdict = judge(frame)
    assert_found(verdict, cells(frame, [100, 300], "A:va"), Reason.SPIKE)
    assert verdict.probability[~verdict.bad].max() < 0.1


def test_the_papers_signal_without_labels(judge):
    scores = []
    for seed in range(10):
        values, rng = paper_signal(seed=seed), np.random.default_rng(seed)
        values[rng.random(len(values)) < 0.05] = np.nan
        hit = (rng.random(values.shape) < 0.05) & ~np.isnan(values)
        values += hit * rng.choice([-1, 1], values.shape) * rng.uniform(1, 3, values.shape)
        scores.append(f1(judge(values).bad, hit))
    assert np.mean(scores) >= 0.95


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("stations", "pattern", "length"),
    [("ABC", ".", 10), ("ABC", ".", 4), ("ABC", ".", 60), ("A", ".", 10), ("ABC", "B:", 10)],
)
@pytest.mark.parametrize("either_sign", [False, True])
def test_bursts(judge, ambient, seed, stations, pattern, length, either_sign):
    frame, rng = ambient(seed, stations=stations), np.random.default_rng(seed)
    lost = rng.random(frame.shape) < 0.05
    hit = cells(frame, slice(300, 300 + length), pattern) & ~lost
    sign = rng.choice([-1, 1], frame.shape if either_sign else frame.shape[1])
    damaged = frame + hit * sign * rng.uniform(3, 10, frame.shape) * swing(frame)
    assert_found(judge(damaged.mask(lost)), hit, Reason.BURST)


@pytest.mark.parametrize("kept", [".", "B:"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_burst_on_one_channel(judge, ambient, kept, seed):
    frame = ambient(seed).filter(regex=kept)
    hit = cells(frame, slice(300, 320), "B:im")
    assert_found(judge(frame + hit * np.random.default_rng(seed).uniform(20, 100, frame.shape)), hit, Reason.BURST)


@pytest.mark.parametrize("pattern", [".", "B:"])
def test_one_corrupt_frame(judge, ambient, pattern):
    frame = ambient()
    hit = cells(frame, 300, pattern)
    damaged = frame + hit * np.outer([1, 1, -1], [30, -20, 25, -40, 35, 20]).ravel() * swing(frame)
    np.testing.assert_array_equal(judge(damaged).bad, hit)


@pytest.mark.parametrize(("kept", "pattern"), [(".", "B:"), (".", "."), ("A:", "."), (":vm", "B:"), ("A:im", ".")])
@pytest.mark.parametrize("rows", [slice(300, 310), slice(100, 400), slice(590, 600)])
def test_a_frozen_pmu(judge, ambient, kept, pattern, rows):
    frame = ambient().filter(regex=kept)
    hit = cells(frame, rows, pattern)
    assert_found(judge(frame.mask(hit).ffill()), hit, Reason.FROZEN)


@pytest.mark.parametrize("stations", ["A", "AB"])
def test_a_freeze_longer_than_the_context(judge, ambient, stations):
    frame = ambient(frames=9000, stations=stations)
    hit = cells(frame, slice(1790, 7230), "A:")
    assert_found(judge(frame.mask(hit).ffill()), hit, Reason.FROZEN)


def test_a_frozen_channel_without_labels(judge, ambient):
    frame = ambient().filter(regex=":.m")
    hit = cells(frame, slice(300, 320), "B:")
    assert_found(judge(frame.mask(hit).ffill().to_numpy()), hit, Reason.FROZEN)


@pytest.mark.parametrize(("kept", "pattern"), [(".", "B:"), (".", "."), ("A:", "."), (":vm", "B:"), (".", "B:f")])
@pytest.mark.parametrize("rows", [slice(300, 301), slice(300, 330)])
def test_zeros(judge, ambient, kept, pattern, rows):
    frame = ambient().filter(regex=kept)
    hit = cells(frame, rows, pattern)
    assert_found(judge(frame.mask(hit, 0.0)), hit, Reason.ZEROS)


@pytest.mark.parametrize("rows", [slice(0, 40), slice(1790, 7230), slice(8990, 9000)])
@pytest.mark.parametrize("phasors", [0.0, np.nan])
def test_zeros_at_either_end_or_longer_than_the_context(judge, ambient, rows, phasors):
    frame = ambient(frames=9000, stations="AB")
    damaged = frame.mask(cells(frame, rows, "A:"), phasors).mask(cells(frame, rows, "A:f"), 0.0)
    assert_found(judge(damaged), cells(frame, rows, "A:") & damaged.notna().to_numpy(), Reason.ZEROS)


@pytest.mark.parametrize("stations", ["B", "ABC"])
@pytest.mark.parametrize(("degrees", "length"), [(5.6, 19), (-1.0, 200), (120.0, 6)])
def test_a_clock_fault_takes_the_angles_and_the_frequency_spikes(judge, ambient, stations, degrees, length):
    frame = ambient(stations=stations)
    hit = cells(frame, slice(300, 300 + length), "B:.a")
    frame += degrees * hit
    frame.loc[[300, 300 + length], "B:f"] += np.array([1, -1]) * degrees / 12
    assert_found(judge(frame), hit | cells(frame, [300, 300 + length], "B:f"), Reason.CLOCK_FAULT)


@pytest.mark.parametrize("pattern", ["B:vm", "B:va", "B:.m", "B:[vif]"])
@pytest.mark.parametrize("stop", [330, 600])
def test_an_offset_is_kept_and_doubted(judge, ambient, pattern, stop):
    frame = ambient()
    hit = cells(frame, slice(300, stop), pattern)
    verdict = judge(frame + hit * np.resize([10, 1, 10, 3, 10, 10], frame.shape[1]) * swing(frame))
    assert verdict.probability.max() < CLEARLY_BAD
    assert (verdict.reason[300:330][hit[300:330]] == Reason.OFFSET).all()
    assert (verdict.probability[300:330][hit[300:330]] >= 0.39).all()
    assert verdict.probability[~hit].max() < 0.1
