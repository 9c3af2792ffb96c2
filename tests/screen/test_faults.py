"""Bad data is found, with the right reason, and nothing beside it."""

import numpy as np
import pytest

from banasdr.flags import Reason
from banasdr.prepare.screen import clock
from banasdr.simulate import grid, paper_signal

SEEDS = range(3)


def cells(frame, rows, pattern):
    mask = np.zeros(frame.shape, bool)
    mask[rows] = frame.columns.str.contains(pattern)
    return mask


def swing(frame):
    return np.where(frame.columns.str.endswith("a"), 2.0, frame.std())


def garbage(frame, rng):
    return rng.normal(0, np.resize([50, 20, 100, 20, 1, 5], frame.shape[1]), frame.shape)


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


@pytest.mark.parametrize("column", range(4))
@pytest.mark.parametrize("rows", [[300], [300, 301], [300, 310]])
def test_a_spike_spares_its_neighbours(judge, ambient, column, rows):
    frame = ambient()
    frame.iloc[rows, column] += np.array([25, -18])[: len(rows)] * swing(frame)[column]
    assert_found(judge(frame), cells(frame, rows, f"^{frame.columns[column]}$"), Reason.SPIKE)


@pytest.mark.parametrize("rows", [[300], [300, 301], [300, 310]])
def test_a_spike_in_the_frequency_may_be_a_jolt_but_is_at_least_doubted(judge, ambient, rows):
    frame = ambient()
    frame.loc[rows, "A:f"] += np.array([0.08, -0.06])[: len(rows)]
    verdict = judge(frame)
    np.testing.assert_array_equal(verdict.bad | verdict.doubted, cells(frame, rows, "A:f"))


@pytest.mark.parametrize("row", [0, 599])
def test_a_spike_at_either_end_has_not_come_back(judge, ambient, row):
    frame = ambient()
    frame.loc[row, "A:vm"] += 30
    verdict = judge(frame)
    assert not verdict.bad.any()
    assert verdict.doubted[row, 0]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("loss", ["scattered", "after", "before"])
def test_a_spike_among_gaps_is_never_passed_in_silence(judge, ambient, seed, loss):
    frame = ambient(seed)
    hit, rows = cells(frame, 300, ["A:vm", "A:im"][seed % 2]), {"after": slice(301, 500), "before": slice(100, 300)}
    lost = cells(frame, rows[loss], ".") if loss in rows else np.random.default_rng(seed).random(frame.shape) < 0.7
    verdict = judge((frame + hit * 100 * swing(frame)).mask(lost & ~hit))
    assert (verdict.bad | verdict.doubted)[hit].all()
    assert not verdict.bad[~hit].any()


@pytest.mark.parametrize("share", [0.15, 0.3, 0.45])
@pytest.mark.parametrize("either_sign", [False, True])
def test_dense_errors_around_a_generator_trip(judge, share, either_sign):
    frame, rng = grid(), np.random.default_rng(0)
    hit = rng.random(frame.shape) < share
    sign = rng.choice([-1, 1], frame.shape) if either_sign else 1
    assert f1(judge(frame + hit * sign * rng.uniform(3, 10, frame.shape) * swing(frame)).bad, hit) > 0.98


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stretch_of_dense_errors_is_no_flicker_even_beside_some(judge, ambient, seed):
    frame, rng = ambient(seed), np.random.default_rng(seed)
    hit = cells(frame, slice(300, 400), "[BC]:") & (rng.random(frame.shape) < 0.35)
    frame += hit * rng.choice([-1, 1], frame.shape) * rng.uniform(20, 60, frame.shape) * swing(frame)
    assert f1(judge(frame).bad, hit) > 0.9
    frame.loc[280:419, ["A:vm", "A:im"]] += np.outer(rng.standard_normal(140), [-2, 60])
    assert f1(judge(frame).bad, hit) > 0.9


def test_corrupt_frames_that_keep_coming(judge):
    frame, rng = grid(), np.random.default_rng(0)
    hit = cells(frame, rng.random(len(frame)) < 0.05, ".")
    error = rng.choice([-1, 1], frame.shape) * rng.uniform(3, 10, frame.shape) * swing(frame)
    assert f1(judge(frame + hit * error).bad, hit) > 0.97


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
    [("ABC", ".", 10), ("ABC", ".", 4), ("A", ".", 10), ("ABC", "B:", 10)],
)
@pytest.mark.parametrize("either_sign", [False, True])
def test_bursts(judge, ambient, seed, stations, pattern, length, either_sign):
    frame, rng = ambient(seed, stations=stations), np.random.default_rng(seed)
    lost = rng.random(frame.shape) < 0.05
    hit = cells(frame, slice(300, 300 + length), pattern) & ~lost
    sign = rng.choice([-1, 1], frame.shape if either_sign else frame.shape[1])
    damaged = frame + hit * sign * rng.uniform(3, 10, frame.shape) * swing(frame)
    verdict = judge(damaged.mask(lost))
    assert f1(verdict.bad, hit) > 0.98
    assert not verdict.bad[~hit].any()
    assert (verdict.reason[hit] == Reason.BURST).mean() > 0.9


def test_a_burst_of_noise_that_no_load_makes(judge, ambient):
    """How much of it the networks find varies. Of what they find, the veto keeps none for flicker."""
    found = []
    for seed in range(6):
        frame = ambient(seed)
        hit = cells(frame, slice(300, 312), "B:")
        verdict = judge(frame + hit * garbage(frame, np.random.default_rng(seed)))
        found.append(verdict.bad[hit].mean())
        assert not verdict.bad[~hit].any()
    assert min(found) > 0.5


def test_a_burst_on_one_channel_may_be_an_arc_and_is_doubted(judge, ambient):
    frame = ambient()
    hit = cells(frame, slice(300, 320), "B:im")
    verdict = judge(frame + hit * np.random.default_rng(0).uniform(20, 100, frame.shape))
    assert not verdict.bad.any()
    np.testing.assert_array_equal(verdict.doubted, hit)


@pytest.mark.parametrize("pattern", [".", "B:"])
def test_one_corrupt_frame_is_doubted_unless_it_is_impossible(judge, ambient, pattern):
    frame, rng = ambient(), np.random.default_rng(0)
    hit = cells(frame, 300, pattern)
    damaged = frame + hit * np.outer([1, 1, -1], [30, -20, 25, -40, 35, 20]).ravel() * swing(frame)
    np.testing.assert_array_equal(judge(damaged).doubted, hit)
    np.testing.assert_array_equal(judge(frame.mask(hit, rng.uniform(-9e3, -1e3, frame.shape))).bad, hit)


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


@pytest.mark.parametrize("rows", [slice(1790, 7230), slice(8990, 9000)])
def test_a_pmu_that_drops_to_zeros_need_not_come_back(judge, ambient, rows):
    frame = ambient(frames=9000, stations="AB")
    hit = cells(frame, rows, "A:")
    assert_found(judge(frame.mask(hit, 0.0)), hit, Reason.ZEROS)


def test_zeros_whose_start_is_out_of_sight_are_doubted(judge, ambient):
    frame = ambient()
    hit = cells(frame, slice(0, 40), "A:")
    np.testing.assert_array_equal(judge(frame.mask(hit, 0.0)).doubted, hit)


def clock_fault(frame, turn):
    frame[["B:va", "B:ia"]] += turn[:, None]
    frame["B:f"] += np.diff(turn, prepend=0) / 12
    return frame


@pytest.mark.parametrize(("degrees", "length"), [(5.6, 19), (-3.0, 200), (120.0, 6)])
@pytest.mark.parametrize("stations", ["AB", "ABC"])
def test_a_clock_fault_takes_the_angles_and_the_frequency_spikes(judge, ambient, stations, degrees, length):
    frame = ambient(stations=stations)
    hit = cells(frame, slice(300, 300 + length), "B:.a")
    verdict = judge(clock_fault(frame, degrees * hit.any(axis=1)))
    assert_found(verdict, hit | cells(frame, [300, 300 + length], "B:f"), Reason.CLOCK_FAULT)


@pytest.mark.parametrize("seed", range(6))
def test_the_first_look_at_excursions_loses_no_clock_fault(judge, ambient, monkeypatch, seed):
    rng, time = np.random.default_rng(seed), np.arange(2400)
    turn = sum(rng.uniform(2, 40) * (abs(time - at) < rng.integers(3, 100)) for at in (150, 900, 1600, 2250))
    frame = clock_fault(ambient(seed, len(time)), turn)
    frame = frame.mask(rng.random(frame.shape) < seed / 20)
    quick = judge(frame)
    monkeypatch.setattr(clock, "_may_stand_out", lambda angles, pmu, cores: cores)
    np.testing.assert_array_equal(quick.probability, judge(frame).probability)
    assert (quick.reason[cells(frame, turn > 0, "B:va")] == Reason.CLOCK_FAULT).mean() > 0.5


def test_a_clock_fault_of_one_degree_is_at_least_doubted(judge, ambient):
    frame = ambient()
    hit = cells(frame, slice(300, 500), "B:.a")
    verdict = judge(clock_fault(frame, -1.0 * hit.any(axis=1)))
    np.testing.assert_array_equal(verdict.bad | verdict.doubted, hit | cells(frame, [300, 500], "B:f"))


def test_a_bus_that_is_fed_by_another_path_for_a_while_has_no_clock_fault(judge, ambient):
    frame, away = ambient(), abs(np.arange(600) - 300) < 75
    frame.loc[away, ["B:vm", "B:im"]] *= [0.995, 1.005]
    assert not judge(clock_fault(frame, -10.0 * away)).bad.any()


@pytest.mark.parametrize(("length", "kept"), [(3, "."), (5, ":[vf]"), (200, ":[vf]")])
def test_a_clock_fault_that_is_brief_or_has_no_current_is_never_passed_in_silence(judge, ambient, length, kept):
    turned = (np.arange(600) >= 200) & (np.arange(600) < 200 + length)
    verdict = judge(frame := clock_fault(ambient(), 20.0 * turned).filter(regex=kept))
    assert (verdict.bad | verdict.doubted)[cells(frame, turned, "B:va")].all()


@pytest.mark.parametrize("pattern", ["B:f", "B:vm", "B:"])
@pytest.mark.parametrize("rows", [slice(200, 230), slice(200, 400)])
def test_garbage_that_lasts_is_never_passed_in_silence(judge, ambient, pattern, rows):
    frame = ambient()
    hit = cells(frame, rows, pattern)
    verdict = judge(frame.mask(hit, np.random.default_rng(0).uniform(-1e4, 1e4, frame.shape)))
    assert (verdict.bad | verdict.doubted)[hit & cells(frame, rows, ":vm|:f")].mean() > 0.9
    assert not verdict.bad[~hit].any()


@pytest.mark.parametrize("length", [50, 250])
@pytest.mark.parametrize(("pattern", "replaced"), [("B:f", False), ("B:vm", False), ("B:.a", False), ("B:", True)])
def test_loud_noise_that_lasts_is_doubted_and_in_a_whole_pmu_replaced(judge, ambient, pattern, replaced, length):
    frame = ambient()
    hit = cells(frame, slice(200, 200 + length), pattern)
    verdict = judge(frame + hit * garbage(frame, np.random.default_rng(0)))
    assert (verdict.bad if replaced else verdict.bad | verdict.doubted)[hit].mean() > 0.95
    assert not verdict.bad[~hit].any() and (replaced or verdict.bad[hit].mean() < 0.1)


@pytest.mark.parametrize("pattern", ["B:vm", "B:im"])
def test_good_readings_among_huge_errors_are_not_doubted_with_them(judge, ambient, pattern):
    doubted = []
    for seed in range(6):
        frame, rng = ambient(seed), np.random.default_rng(seed)
        span = cells(frame, slice(200, 245), pattern)
        hit = span & (rng.random(frame.shape) < 0.45)
        errors = rng.choice([-1, 1], frame.shape) * rng.uniform(500, 1500, frame.shape) * frame.diff().std().to_numpy()
        verdict = judge(frame + hit * errors)
        assert (verdict.bad | verdict.doubted)[hit].all() and not verdict.bad[~hit].any()
        doubted.extend(verdict.doubted[span & ~hit])
    assert np.mean(doubted) < 0.1


def test_noise_that_a_load_could_make_is_only_doubted(judge, ambient):
    frame = ambient()
    hit = cells(frame, slice(200, 400), "B:")
    verdict = judge(frame + hit * garbage(frame, np.random.default_rng(0)) / np.where(frame.columns == "B:vm", 25, 1))
    assert not verdict.bad.any()
    assert verdict.doubted[hit].mean() > 0.95


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("runs", [[(300, 360)], [(300, 400), (407, 408)], [(200, 300), (308, 400)]])
def test_good_readings_beside_garbage_stay(judge, ambient, seed, runs):
    """Though a gap, a spike or more garbage lies just beyond them."""
    frame, rng = ambient(seed), np.random.default_rng(seed)
    lost = rng.random(frame.shape) < 0.05
    hit = np.any([cells(frame, slice(*run), "B:") for run in runs], axis=0) & ~lost
    verdict = judge((frame + hit * garbage(frame, rng)).mask(lost))
    assert verdict.bad[hit].mean() > 0.5
    assert (verdict.bad | verdict.doubted)[hit].mean() > 0.99
    assert not verdict.bad[~hit].any()


@pytest.mark.parametrize("dead", [False, True])
def test_noise_that_an_arc_or_a_dead_bus_could_make_is_kept(judge, ambient, dead):
    """With no current in view, or while the voltage rests at nothing."""
    frame = ambient().filter(regex="B:" if dead else "B:[vf]")
    hit, noise = cells(frame, slice(200, 300), "B:"), garbage(ambient(stations="B"), np.random.default_rng(0))
    frame = frame + hit * noise[:, : frame.shape[1]]
    if dead:
        frame.iloc[200:300, frame.columns.get_loc("B:vm")] = 0.002
    assert judge(frame).bad[hit].mean() < 0.1


@pytest.mark.parametrize("cycles", [(0.45,), (0.31, 0.12), (0.125, 0.375), (0.5,)])
@pytest.mark.parametrize("lost", [0, 0.2])
def test_quick_swings_of_one_pmu_are_no_noise(judge, ambient, cycles, lost):
    frame, rng = ambient(), np.random.default_rng(0)
    hit, loud = cells(frame, slice(200, 300), "B:"), 100 * frame.diff().diff().abs().median().to_numpy()
    swing = sum(np.sin(2 * np.pi * (each * np.arange(600)[:, None] + rng.random(frame.shape[1]))) for each in cycles)
    assert not judge((frame + hit * loud * swing).mask(rng.random(frame.shape) < lost)).bad.any()


@pytest.mark.parametrize("every", [2, 3])
def test_zeros_in_a_rhythm_are_never_passed_in_silence(judge, ambient, every):
    frame = ambient()
    hit = cells(frame, slice(100, 500, every), "B:")
    verdict = judge(frame.mask(hit, 0.0))
    assert (verdict.bad | verdict.doubted)[hit].all()


@pytest.mark.parametrize("value", [65535, 1e6, 1e9, -1e15, 1e29])
def test_no_spike_is_too_large_to_find(judge, ambient, value):
    for column in (0, 2, 4):
        frame = ambient()
        frame.iloc[222, column] = value
        assert np.argwhere(judge(frame).bad).tolist() == [[222, column]]
        assert np.argwhere(judge(frame.filter(regex=":(?!.a)").to_numpy()).bad)[:, 0].tolist() == [222]


def test_with_no_other_pmu_a_clock_fault_may_be_a_step_test(judge, ambient):
    frame = ambient(stations="B")
    hit = cells(frame, slice(300, 320), "B:.a")
    verdict = judge(clock_fault(frame, 5.6 * hit.any(axis=1)))
    assert not verdict.bad.any()
    assert verdict.doubted[hit].all()


def test_a_clock_that_slews_and_jumps_is_doubted_as_a_whole(judge, ambient):
    turn = np.interp(np.arange(600), [200, 220, 300, 301, 320, 321, 330, 400], [0, -3, -3, 3, 3, -3, -3, 0])
    verdict = judge(clock_fault(frame := ambient(), turn))
    assert not verdict.bad.any()
    assert verdict.doubted[cells(frame, abs(turn) > 0.8, "B:.a")].all()
    assert not verdict.doubted[:, ~frame.columns.str.startswith("B")].any()


@pytest.mark.parametrize("pattern", ["B:vm", "B:va"])
def test_an_offset_on_one_channel_is_kept_and_doubted(judge, ambient, pattern):
    frame = ambient()
    hit = cells(frame, slice(300, 330), pattern)
    verdict = judge(frame + hit * 10 * swing(frame))
    np.testing.assert_array_equal(verdict.doubted, hit)
    assert (verdict.reason[hit] == Reason.OFFSET).all()


@pytest.mark.parametrize("hertz", [0.2, 1, -40])
def test_a_lone_leap_of_a_frequency_is_replaced(judge, ambient, hertz):
    data = ambient().filter(regex=":(vm|va|im|ia|f)$")
    data.loc[300, "B:f"] += hertz
    assert_found(judge(data), cells(data, 300, "B:f"), Reason.SPIKE)


def test_a_frequencys_jolts_at_steps_of_load_stay(judge, ambient):
    data = ambient().filter(regex=":(vm|va|im|ia|f)$")
    for frame in (250, 290, 330):
        data.loc[frame:, ["B:vm", "B:va", "B:im", "B:ia"]] += [2, 1, -80, 1]
        data.loc[frame, "B:f"] += 0.3
    assert not judge(data).bad.any()
