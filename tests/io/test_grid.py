import numpy as np
import pytest

from banasdr import InputError
from banasdr.io.time.grid import snap

START = np.datetime64("2024-03-01T12:00:00", "ns")


def stamps(frames, rate, step, rounding=np.rint):
    return START + (rounding(np.asarray(frames) * 1e9 / rate / step + 1e-9) * step).astype("timedelta64[ns]")


@pytest.mark.parametrize("rate", [1, 10, 12, 15, 20, 25, 30, 50, 60, 100, 120])
@pytest.mark.parametrize("rounding", [np.rint, np.floor])
@pytest.mark.parametrize("lost", [0, 0.1, 0.6])
def test_true_rate_behind_millisecond_stamps(rate, rounding, lost):
    frames = np.flatnonzero(np.random.default_rng(rate).random(400) >= lost) + 7
    snapped = snap(stamps(frames, rate, 10**6, rounding))
    assert snapped.grid.rate == rate
    np.testing.assert_array_equal(snapped.frame, frames - frames[0])
    np.testing.assert_array_equal(snapped.grid.times()[snapped.frame], stamps(frames, rate, 1))


@pytest.mark.parametrize(
    ("rate", "step"), [(25, 10**8), (30, 10**8), (60, 10**8), (30, 10**9), (60, 10**7), (120, 10**7)]
)
@pytest.mark.parametrize("rounding", [np.rint, np.floor])
def test_coarse_stamps_keep_every_row(rate, step, rounding):
    time = stamps(np.arange(4, 20 * rate), rate, step, rounding)
    kept = (time < START + np.timedelta64(8, "s")) | (time >= START + np.timedelta64(10, "s"))
    frames = np.flatnonzero(kept)
    snapped = snap(time[kept])
    assert snapped.grid.rate == rate
    np.testing.assert_array_equal(snapped.frame, frames)


@pytest.mark.parametrize("step", [10**8, 10**9])
@pytest.mark.parametrize("rate", [25, 30, 50, 60, 120])
@pytest.mark.parametrize("lost", [0.005, 0.04, 0.1, 0.2, 0.35, 0.6])
def test_coarse_stamps_that_lack_rows_give_the_true_rate_or_ask_for_it(rate, step, lost):
    frames = np.flatnonzero(np.random.default_rng(rate).random(30 * rate) >= lost)
    time = stamps(frames, rate, step, np.floor)
    assert np.unique(snap(time, rate).frame).size == frames.size
    try:
        snapped = snap(time)
    except InputError as error:
        assert lost > 0.01 and "--rate" in str(error)
    else:  # where most stamps have one row, the others are repeats, and a file's reader refuses to merge so many
        assert snapped.grid.rate == rate or np.unique(snapped.frame).size < 0.9 * frames.size


def test_coarse_stamps_that_fit_a_lower_rate_only_by_their_losses_are_refused():
    frames = np.flatnonzero(np.random.default_rng(0).random(2400) >= 0.2)
    with pytest.raises(InputError, match=r"lack so many rows cannot give the rate \(100/s or more\).*--rate"):
        snap(stamps(frames, 120, 10**9, np.floor))


@pytest.mark.parametrize(("rate", "seconds", "lost"), [(25, 5, 0.04), (25, 5, 0.2), (25, 10, 0.35), (30, 2, 0.6)])
def test_short_series_in_tenths_do_not_pass_for_a_lower_rate(rate, seconds, lost):
    for seed in range(25):
        frames = np.flatnonzero(np.random.default_rng(seed).random(seconds * rate) >= lost)
        try:
            assert snap(stamps(frames, rate, 10**8, np.floor)).grid.rate == rate
        except InputError as error:
            assert "--rate" in str(error)


@pytest.mark.parametrize(
    ("rate", "step", "counts"),
    [
        (24, 10**9, [10, 23, 25, 23, 25, 15, 0, 19, 25, 23, 25, 23, 4]),  # rounded half to even, with an outage
        (100, 10**9, [50, *[100, 92, 84, 100, 92, 100, 87] * 9]),  # short outages
        (24, 10**9, [4, 24, 23, 25, 24, 20]),  # jitter
        (30, 60 * 10**9, [1800, 1800, 1799, *[1800] * 6]),
        (10, 10**8, [1] * 20 + [2, 1, 1, 2, 0, 1, 2] + [1] * 20),  # repeats
    ],
)
def test_light_damage_is_no_sign_of_another_rate(rate, step, counts):
    assert snap((np.repeat(np.arange(len(counts)), counts) * step).astype("m8[ns]")).grid.rate == rate


@pytest.mark.parametrize("rate", [0.1, 7.5, 18.46, 29.0, 1200])
def test_unusual_rates(rate):
    frames = np.delete(np.arange(300), [50, 51, 200])
    snapped = snap(np.round(frames / rate, 7))
    assert snapped.grid.rate == pytest.approx(rate, rel=1e-5)
    np.testing.assert_array_equal(snapped.frame, frames)


def test_a_drifting_clock_makes_no_false_gaps():
    snapped = snap(np.arange(60_000) / 30 * 1.00005)
    assert (snapped.grid.rate, snapped.grid.frames) == (30, 60_000)


def test_jitter_loses_no_row():
    time = (np.arange(2000) + np.random.default_rng(0).exponential(0.1, 2000).clip(0, 0.9)) / 30
    np.testing.assert_array_equal(snap(time).frame, np.arange(2000))


def test_strays_repeats_and_disorder_are_counted():
    time = stamps([0, 1, 3, 2, 4, 4, 5, 6, 7, 8, 9], 30, 10**6)
    time[7], time[8] = np.datetime64("1970-01-01"), np.datetime64("NaT", "ns")
    snapped = snap(time)
    assert snapped.frame.tolist() == [0, 1, 3, 2, 4, 4, 5, -1, -1, 8, 9]
    for count in (
        "1 row with a stray",
        "1 row out of order",
        "1 row with a repeated",
        "2 rows absent",
    ):
        assert any(note.startswith(count) for note in snapped.row_counts)


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        (np.r_[np.arange(100), 3e7 + np.arange(100)] / 30, "99% empty"),
        (np.cumsum(np.random.default_rng(0).exponential(size=500)), "not evenly spaced"),
        (np.array([35.0, 35.0, 35.1]), "--rate"),
    ],
)
def test_refusals(time, cause):
    with pytest.raises(InputError, match=cause):
        snap(time)
