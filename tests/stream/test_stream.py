import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest

from banasdr import InputError, Stream, read, recover, simulate
from banasdr.errors import FitError
from banasdr.flags import Flag, Reason
from banasdr.stream import Frames, refitting, screening

pytestmark = pytest.mark.filterwarnings("error")


@cache
def ambient(seconds=20, buses=2):
    return simulate.grid(seconds, buses, events=())


def scattered(data, share=0.03, seed=0):
    return data.mask(np.random.default_rng(seed).random(data.shape) < share)


def run(data, lag=0, cuts=(), **options):
    stream = Stream(list(data.columns), 30, lag, **options)
    parts = [*map(stream.push, np.split(data.to_numpy(), cuts)), stream.flush()]
    assert [part.start for part in parts] == [0, *np.cumsum([len(part.flags) for part in parts[:-1]])]
    return Frames(0, *map(np.concatenate, list(zip(*parts, strict=True))[1:]))


def errors(frames, truth):
    difference, angles = frames.repaired - truth.to_numpy(), truth.columns.str.endswith("a")
    difference[:, angles] = (difference[:, angles] + 180) % 360 - 180
    return difference


def assert_same(first, second, frames=slice(None)):
    for ours, theirs in zip(first[1:], second[1:], strict=True):
        np.testing.assert_array_equal(ours[frames], theirs[frames])


def coverage(frames, truth):
    filled = frames.flags == Flag.FILLED
    return (np.abs(errors(frames, truth)) <= frames.upper - frames.repaired)[filled].mean()


def test_a_frame_comes_back_after_the_lag():
    stream, values = Stream(2, lag=3), np.arange(10.0).reshape(5, 2)
    assert [len(stream.push(frame).repaired) for frame in values[:4]] == [0, 0, 0, 1]
    assert stream.push(values[4]).start == 1
    np.testing.assert_array_equal(stream.flush().repaired, values[2:])
    with pytest.raises(InputError, match="flushed"):
        stream.push(values[0])


@pytest.mark.parametrize("lag", [0, 12])
def test_no_output_depends_on_a_frame_past_its_lag(lag):
    data = scattered(ambient()[:200])
    data.iloc[145:150, 0] = np.nan
    other = data.copy()
    other.iloc[150:] = scattered(ambient()[:200], 0.2, 1).iloc[150:] + 3
    first, second = run(data, lag), run(other, lag)
    assert_same(first, second, slice(150 - lag))
    assert not lag or not np.array_equal(first.repaired[:150], second.repaired[:150], equal_nan=True)


@pytest.mark.parametrize("lag", [0, 20])
def test_blocks_of_any_size_give_the_same_and_keep_good_readings(lag):
    data = simulate.typical_damage(ambient(10, 6), 0.05)
    whole = run(data, lag)
    assert_same(whole, run(data, lag, np.arange(1, len(data))))
    assert_same(whole, run(data, lag, [0, 7, 7, 100, 233]))
    kept = whole.flags == Flag.KEPT
    for part in (whole.repaired, whole.lower, whole.upper):
        np.testing.assert_array_equal(part[kept], data.to_numpy()[kept])
    assert kept[data.notna()].mean() > 0.998
    assert not kept[data.isna()].any()


def test_a_lost_pmu_is_rebuilt_from_the_others():
    truth = simulate.grid(40, 6, events=[simulate.Event("generator", 10), simulate.Event("generator", 31, 3)])
    data = truth.copy()
    data.iloc[900:1050, 5:10] = np.nan
    error = errors(run(data, 10), truth)[900:1050, 9]
    line = (data.iloc[:, 9].interpolate() - truth.iloc[:, 9]).iloc[900:1050]
    assert np.sqrt(np.mean(error**2)) < 0.5 * np.sqrt(np.mean(line**2))


@pytest.mark.parametrize(("low", "turn"), [(-180, 360), (0, 360), (-np.pi, 2 * np.pi), (0, 2 * np.pi), (None, 360)])
def test_angles_are_filled_across_their_wraps(low, turn):
    rng = np.random.default_rng(0)
    turns = 0.6 + 0.01 * np.arange(400)[:, None] + [0, 0.03] + 1e-5 * rng.standard_normal((400, 2))
    truth = turns * turn if low is None else (turns * turn - low) % turn + low
    data = pd.DataFrame(truth, columns=["a", "b"], copy=True)
    data.iloc[230:250, 0] = data.iloc[280:300, 1] = data.iloc[335:345] = data.iloc[385:395] = np.nan
    frames = run(data, 5, angles=dict.fromkeys("ab", "deg" if turn == 360 else "rad"))
    error = (frames.repaired - truth) / turn
    assert np.abs(error if low is None else (error + 0.5) % 1 - 0.5).max() < 2e-3
    assert low is None or low <= frames.repaired.min() <= frames.repaired.max() <= low + turn


@pytest.mark.parametrize("lag", [0, 1, 4, 30])
@pytest.mark.parametrize("kind", ["fault", "generator", "line"])
def test_an_event_is_never_corrected(kind, lag):
    data = simulate.grid(9, 3, events=[simulate.Event(kind, 7, 2)], seed=lag)
    np.testing.assert_array_equal(run(data, lag).repaired, data)


def spoiled():
    data = ambient(12, 3).copy()
    data.iloc[200, 0] += 5
    data.iloc[240:250, 5:10] = 0
    data.iloc[300:330, 10:] = data.iloc[299, 10:].to_numpy()
    return data


def test_spikes_zeros_and_frozen_pmus_are_corrected():
    data, truth = spoiled(), ambient(12, 3)
    frames = run(data, 16)
    np.testing.assert_array_equal(frames.flags == Flag.CORRECTED, data != truth)
    assert [frames.reasons[cell] for cell in [(200, 0), (245, 5), (320, 12)]] == [
        Reason.SPIKE,
        Reason.ZEROS,
        Reason.FROZEN,
    ]
    assert np.abs(errors(frames, truth)[:, ::5]).max() < 0.3


def test_a_spike_is_only_doubted_until_its_channel_comes_back():
    data = spoiled()[:210].copy()
    assert [run(data, lag).flags[200, 0] for lag in (0, 2)] == [Flag.KEPT, Flag.CORRECTED]
    assert run(data, 0).reasons[200, 0] == Reason.SPIKE
    data.iloc[201:, 0] += 5
    assert not any(run(data, lag).flags.any() for lag in (0, 1, 2))


def test_bad_data_can_be_only_flagged_or_trusted():
    data = spoiled()
    flagged, trusted = run(data, 16, bad_data="flag"), run(data, 16, bad_data="off")
    for frames in (flagged, trusted):
        np.testing.assert_array_equal(frames.repaired, data)
        assert not frames.flags.any()
    assert flagged.bad_probability[200, 0] > 0.9
    assert not trusted.bad_probability.any()


def test_a_pmu_that_stays_frozen_stays_bad():
    data = ambient().copy()
    data.iloc[200:, 5:] = data.iloc[199, 5:].to_numpy()
    frames = run(data, 8, max_outage=10)
    assert (frames.flags[200:500, 5:] == Flag.CORRECTED).all()
    assert (frames.reasons[500:, 5:] == Reason.LONG_OUTAGE).all()


def test_limits_leave_cells_empty_and_say_why():
    data = ambient()[:300].copy()
    data.iloc[100:130] = data.iloc[200:280, 0] = data.iloc[150, 9] = np.nan
    frames = run(data, 2, max_gap=0.5, max_outage=2, leave_empty="Bus2:f")
    expected = np.where(data.isna(), Reason.MISSING, Reason.NONE)
    expected[data.iloc[:, 9].isna(), 9] = Reason.LEFT_EMPTY
    expected[115:130], expected[260:280, 0] = Reason.LONG_GAP, Reason.LONG_OUTAGE
    np.testing.assert_array_equal(frames.reasons[data.isna()], expected[data.isna()])
    for empty in (np.isnan(frames.repaired), np.isnan(frames.lower), frames.flags == Flag.UNRECOVERABLE):
        np.testing.assert_array_equal(empty, expected > Reason.MISSING)


def test_one_channel():
    truth = pd.DataFrame({"x": np.sin(np.arange(400) / 5) + 1e-3 * np.random.default_rng(0).standard_normal(400)})
    data = truth.copy()
    data.iloc[350:360] = np.nan
    assert np.abs(errors(run(data, 20), truth)).max() < 0.03
    assert Stream(1).push([1.0, 2.0, 3.0]).repaired.shape == (3, 1)


def test_constant_duplicate_and_silent_channels():
    truth = ambient()[:400].assign(constant=7.0, copy=ambient()["Bus1:vm"], silent=np.nan)
    data = truth.copy()
    data.iloc[300:330, [10, 11]] = np.nan
    frames = run(data, 3)
    assert (frames.repaired[:, 10] == 7).all()
    assert np.abs(errors(frames, truth)[:, 11]).max() < 0.01  # half the sensor's noise
    assert (frames.reasons[:, 12] == Reason.TOO_LITTLE_DATA).all()
    assert not (frames.flags == Flag.CORRECTED).any()


def test_a_channel_that_starts_late_is_screened_and_then_modelled():
    truth = ambient(50)
    data = truth.copy()
    data.iloc[:1100, 5:] = data.iloc[1440:1470, 6] = np.nan
    data.iloc[1170, 5] += 5
    frames = run(data, 10)
    assert frames.flags[1170, 5] == Flag.CORRECTED
    assert np.abs(errors(frames, truth)[1440:1470, 6]).max() < 0.2


@pytest.mark.parametrize("limit", [5, np.inf])
def test_it_recovers_from_a_blackout_longer_than_its_history(limit):
    truth = ambient(85)
    data = truth.copy()
    data.iloc[300:2100] = data.iloc[2500:2520, 1] = np.nan
    frames = run(data, 2, max_gap=limit, max_outage=2 * limit)
    assert np.isnan(frames.repaired[460:2100]).all() == (limit == 5)
    assert not frames.flags[2100:2500].any()
    assert np.abs(errors(frames, truth)[2500:2520, 1]).max() < 0.2


def test_a_failed_refit_does_not_end_the_stream(monkeypatch):
    learn, data = refitting.Learner.dynamics, scattered(ambient()[:300])

    def fragile(learner, view):
        if not 40 < len(learner.filled) < 120:
            raise FitError("no")
        return learn(learner, view)

    monkeypatch.setattr(refitting.Learner, "dynamics", fragile)
    assert np.abs(errors(run(data, 5), ambient()[:300])[10:, ::5]).max() < 0.3


@pytest.mark.parametrize("lag", [0, 30])
@pytest.mark.parametrize("ambient_load", [0, 1e-6])
def test_noise_free_data_that_meet_an_event_get_no_wild_fill(ambient_load, lag):
    truth = simulate.grid(10, 2, events=[simulate.Event("fault", 6)], ambient=ambient_load, noise=0)
    data = scattered(truth, 0.05)
    data.iloc[170:230, 0] = data.iloc[183:190] = np.nan
    frames = run(data, lag)
    assert not (frames.flags == Flag.CORRECTED).any()
    span = np.where(truth.columns.str.endswith("a"), 30, np.ptp(truth, axis=0))
    assert (np.abs(errors(frames, truth)[10:]) <= 1.5 * span).all()


@pytest.mark.slow
def test_a_long_stream_keeps_its_coverage_its_accuracy_and_its_memory():
    truth = simulate.grid(400, 2, events=[simulate.Event("fault", 100), simulate.Event("generator", 200)])
    data = simulate.typical_damage(truth, 0.03)
    stream, held = Stream(data.columns, 30, 5), []
    frames = stream.push(data[:7005])
    assert 0.85 < coverage(frames, truth[:7000]) < 0.96
    assert np.abs(errors(frames, truth[:7000])[6500:, ::5]).max() < 0.5
    tracemalloc.start()
    for block in np.split(data.to_numpy()[7005:], [2500]):  # the first holds a refit, so its model is counted
        stream.push(block)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 100_000  # the last block alone is 200,000 bytes


@pytest.mark.parametrize("lag", [0, 30])
def test_coverage_on_a_real_oscillation(shared, lag):
    truth = read(shared / "recordings/isone_oscillation.csv").to_pandas().iloc[600:2400, :15]
    frames = run(simulate.typical_damage(truth, 0.04).where(truth.notna()), lag)
    frames.flags[truth.isna()] = Flag.KEPT
    assert 0.85 < coverage(frames, truth) < 0.97


@pytest.mark.parametrize("lag", [1, 2])
def test_chance_repeats_of_quantised_readings_are_kept(shared, lag):
    data = read(shared / "recordings/isone_oscillation.csv").to_pandas().iloc[700:930, :40]
    assert not (run(data, lag).flags == Flag.CORRECTED).any()


@pytest.mark.parametrize("lag", [0, 10])
def test_real_blackouts_invent_no_event(shared, lag):
    data = read(shared / "recordings/oge_generator_trip.csv").to_pandas().iloc[1500:3100]
    frames, frequency = run(data, lag), data.columns.str.endswith(":f")
    assert np.nanmax(np.abs(frames.repaired - data.ffill().to_numpy())[:, frequency]) < 0.008
    assert np.nanmax(np.abs(frames.repaired[:, data.columns.str.endswith(":rocof")])) < 0.25


def test_a_magnitudes_interval_stops_at_zero():
    data = pd.DataFrame({"Bus:im": np.abs(np.random.default_rng(0).normal(0, 1, 120))})
    data.iloc[100:110] = np.nan
    assert run(data).lower.min() == 0


def test_fills_approach_a_files_as_the_lag_grows():
    truth = simulate.grid(10, 2, events=[simulate.Event("generator", 3)])
    data = simulate.damage(simulate.damage(truth, "M2", 0.1), "M3", 0.04, start=200)
    whole, lost = recover(data, bad_data="off"), data.isna().to_numpy() & (np.arange(len(data)) > 60)[:, None]
    apart = [
        np.abs(errors(run(data, lag, bad_data="off"), whole.repaired) / whole.std.to_numpy())[lost].mean()
        for lag in (0, 4, 40)
    ]
    assert apart[0] > apart[1] > apart[2] and apart[2] < 0.5


def test_columns_are_matched_by_name():
    data = ambient()[:5]
    np.testing.assert_array_equal(Stream(data.columns).push(data.iloc[:, ::-1]).repaired, data)


@pytest.mark.parametrize(
    "options", [{"channels": 0}, {"channels": "ab"}, {"lag": -1}, {"lag": 1.5}, {"rate": 0}, {"level": 1}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        Stream(**{"channels": 2, **options})


@pytest.mark.parametrize("frame", [[1.0], [1.0, np.inf], ["a", "b"], np.zeros((1, 2, 2))])
def test_a_bad_frame_is_refused_and_the_stream_goes_on(frame):
    stream = Stream(2)
    with pytest.raises(InputError):
        stream.push(frame)
    assert stream.push([1, 2]).start == 0


def test_a_long_lag_gives_an_early_spike_a_last_look():
    data = ambient(4, 3).copy()
    data.iloc[16, 0] += 0.6
    assert [run(data, lag).flags[16, 0] for lag in (8, 60)] == [Flag.KEPT, Flag.CORRECTED]


def test_a_dying_bus_is_not_taken_for_live_by_its_last_readings():
    data = ambient(8, 3).copy()
    data.iloc[197:200, 5] = np.nan
    data.iloc[200:, 5:10] = 0
    data.iloc[200, 5] = np.nan
    assert not run(data, 0).flags[200:, 9].any()


def test_a_long_lag_sees_zeros_come_back():
    data = ambient().filter(like=":vm").copy()
    data.iloc[300:322, 0] = 0
    assert (run(data, lag=30).flags[300:322, 0] == Flag.CORRECTED).all()


def test_errors_that_keep_coming_are_found_while_an_event_has_the_model_unsure():
    data, rng = simulate.grid(10, 2, events=[simulate.Event("fault", 4.0)]), np.random.default_rng(0)
    hit = rng.random(data.shape) < 0.03
    hit[:40] = hit[115:135] = hit[-5:] = False
    damaged = data + hit * rng.uniform(3, 6, data.shape) * np.where(data.columns.str.endswith("a"), 2, data.std())
    assert (run(damaged, lag=30).flags[hit] == Flag.CORRECTED).mean() > 0.95


@pytest.mark.parametrize("lag", [0, 30])
@pytest.mark.parametrize("growth", [1.05, 3])
def test_unstable_dynamics_lose_their_say(monkeypatch, growth, lag):
    build = refitting.Smoother

    def unstable(groups, *rest):
        lags = np.arange(len(groups[0].taps))[:, None, None]
        return build([each._replace(taps=each.taps * growth**lags) for each in groups], *rest)

    monkeypatch.setattr(refitting, "Smoother", unstable)
    truth = ambient()[:400]
    data = truth.copy()
    data.iloc[150:290, :5] = data.iloc[320:370] = np.nan
    magnitudes = ~truth.columns.str.endswith("a")
    assert (abs(errors(run(data, lag, bad_data="off"), truth)) < 1.5 * np.ptp(truth.to_numpy(), axis=0))[
        :, magnitudes
    ].all()


def test_a_wide_stream_finds_a_spike_and_keeps_a_fault():
    data = simulate.grid(5, 30, events=[simulate.Event("fault", 4)])
    data.iloc[70, 145] += 5
    np.testing.assert_array_equal(np.argwhere(run(data, 20).flags), [[70, 145]])


def test_a_push_has_one_look_at_most(monkeypatch):
    looks, screen = [], screening.screen
    monkeypatch.setattr(screening, "screen", lambda *a, **k: looks.append(pushed) or screen(*a, **k))
    stream = Stream(spoiled().columns, 30, 30)
    for pushed, frame in enumerate(spoiled().to_numpy()):  # noqa: B007
        stream.push(frame)
    assert 3 < len(looks) == len(set(looks))


@pytest.mark.parametrize("seed", range(4))
def test_readings_of_no_grid_raise_nothing_and_get_finite_fills(seed):
    rng, shape = np.random.default_rng(seed), (150, 10)
    kinds = [rng.standard_cauchy(shape) ** 3, rng.normal(size=shape).cumsum(0) ** 2, np.arange(150.0)[:, None] % 7]
    values = np.choose(rng.integers(3, size=10), kinds) * 10.0 ** rng.integers(-12, 12, 10)
    values[100:] *= 10.0 ** rng.integers(-9, 20, 10)
    data = scattered(pd.DataFrame(values, columns=ambient().columns), rng.uniform(0, 0.6), seed)
    data.iloc[110:135] = np.nan
    frames = run(data, [0, 3, 10, 30][seed % 4], bad_data="off")
    filled = frames.flags == Flag.FILLED
    assert filled[110:135].all() and np.isfinite(frames.upper[filled]).all()
    assert (frames.lower <= frames.upper)[filled].all()


@pytest.mark.parametrize("lag", [0, 2])
@pytest.mark.parametrize("start", [50, 51])
def test_a_blackout_in_a_fault_gets_no_wild_fill(shared, start, lag):
    truth = read(shared / "recordings/line_reclose.csv").to_pandas().iloc[:130]
    data, current = truth.copy(), truth.columns.get_loc("Remote_a:im")
    data.iloc[start : start + 30] = np.nan
    assert run(data, lag).repaired[:, current].max() < 2 * truth.iloc[:, current].max()


def test_a_frame_that_is_lost_among_zeros_is_not_filled_towards_them():
    truth = ambient()[:260]
    data = truth.copy()
    data.iloc[170:, 5:] = 0
    data.iloc[220] = np.nan
    assert np.abs(errors(run(data, 30), truth)[170:, 5]).max() < 1


@pytest.mark.parametrize(("lag", "replaced"), [(10, False), (30, False), (120, True)])
@pytest.mark.parametrize("gap", [1, 10])
def test_zeros_after_a_gap_are_replaced_or_doubted_as_a_whole_and_invent_no_collapse(gap, lag, replaced):
    truth = ambient()[:400]
    data = truth.copy()
    data.iloc[150:250, :5] = 0
    data.iloc[150 : 150 + gap, :5] = np.nan
    frames, zeros, level = run(data, lag), slice(150 + gap, 250), truth.iloc[149, 0]
    assert (frames.flags[zeros, 0] == (Flag.CORRECTED if replaced else Flag.KEPT)).all()
    assert (frames.bad_probability[zeros, 0] >= 0.5).all()
    np.testing.assert_allclose(frames.repaired[frames.flags[:, 0] != Flag.KEPT, 0], level, rtol=0.01)
    if lag == 30:
        assert (frames.lower[150 : 150 + gap, 0] < 0.05 * level).all()


def test_a_gap_after_doubted_zeros_is_filled_with_the_next_reading_and_reaches_to_zero():
    truth = ambient()[:330]
    data = truth.copy()
    data.iloc[150:260, :5] = np.nan
    data.iloc[170:250, :5] = 0
    frames = run(data, 30)
    assert (abs(errors(frames, truth)[250:260, 4]) < 0.01).all()
    assert (frames.lower[250:260, 4] == 0).all() and (frames.upper[250:260, 4] < 63).all()


def test_two_pmus_of_one_station_are_judged_apart():
    data = ambient(buses=3)[:330].rename(columns=lambda name: name.replace("Bus1", "S_A").replace("Bus2", "S_B"))
    frozen, zeros = data.copy(), data.copy()
    frozen.iloc[200:, :5] = data.iloc[199, :5].to_numpy()
    assert (run(frozen).flags[210:, :5] == Flag.CORRECTED).all()
    zeros.iloc[200:300, :5] = zeros.iloc[200:220, 5:10] = 0
    zeros.iloc[200:202, :10] = np.nan
    assert (run(zeros, 30).bad_probability[202:300, 0] >= 0.5).all()


@pytest.mark.parametrize("lag", [0, 30])
def test_a_frequency_of_zero_on_a_live_bus_stays_bad_to_its_end(lag):
    data = ambient().copy()
    data.iloc[100:500, 4] = 0
    assert np.flatnonzero(run(data, lag).flags[:, 4]).tolist() == list(range(100, 500))


@pytest.mark.parametrize(("start", "lost"), [(200, 20), (261, 10), (280, 10)])
def test_a_young_stream_carries_no_reclosure_on_into_an_overvoltage(shared, start, lost):
    truth = read(shared / "recordings/line_reclose.csv").to_pandas().iloc[start:470]
    data = truth.copy()
    data.iloc[304 - start : 444 - start, :lost] = np.nan
    assert run(data, 10).repaired[:, truth.columns.get_loc("Local_c:vm")].max() < 1.15 * truth["Local_c:vm"].max()
