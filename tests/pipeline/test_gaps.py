"""A verdict for each gap, validation on gaps like the recording's own, and channels that are not smoothed."""

import numpy as np
import pandas as pd
import pytest

import banasdr
from banasdr import simulate
from banasdr.cli import main
from banasdr.flags import Reason

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def trip():
    """Of a generator, at frame 300."""
    return simulate.grid(40, 3)


def verdicts(data, rows, pattern=".", **options):
    damaged = data.copy()
    damaged.iloc[rows, data.columns.str.contains(pattern)] = np.nan
    return banasdr.recover(damaged, **options).gaps()


def test_a_gap_in_calm_data_is_good_and_is_listed_for_each_pmu(trip):
    gaps = verdicts(trip, slice(120, 140))
    expected = {"station": ["Bus1", "Bus2", "Bus3"], "start": 4.0, "frames": 20, "verdict": "good", "why": ""}
    pd.testing.assert_frame_equal(gaps, pd.DataFrame(expected))
    assert list(banasdr.recover(trip).gaps()) == list(expected)


@pytest.mark.parametrize(
    ("rows", "pattern", "why"),
    [
        (slice(292, 312), ".", "start of an event"),
        (slice(700, 1100), "Bus2", "longer than any gap"),
        (slice(800, 920), ".", "longer than any gap"),
        (slice(200, None), "Bus2", "leave the range"),
        (slice(1, None, 2), "Bus2", "neighbours"),
    ],
)
def test_a_doubtful_gap_says_why(trip, rows, pattern, why, line):
    gaps = verdicts(trip, rows, pattern, model=line(frames=1500))
    assert (gaps.verdict == "doubtful").all()
    assert gaps.why.str.contains(why).all()


def test_an_empty_gap_is_one_row_however_many_windows_it_crosses(trip, line):
    gaps = verdicts(trip, slice(400, 1100), "Bus3", model=line(frames=100), max_outage=2)
    assert gaps.to_numpy().tolist() == [["Bus3", pytest.approx(400 / 30), 700, "empty", "it is longer than max_outage"]]


@pytest.mark.parametrize("seed", range(3))
def test_the_gaps_are_the_runs_of_changed_frames(trip, line, seed):
    result = banasdr.recover(simulate.typical_damage(trip, 0.08, seed=seed), model=line(frames=150))
    changed = (result.flags > 0).T.groupby(lambda name: name[:4]).any().T
    listed = pd.DataFrame(False, changed.index, changed.columns)
    for station, start, frames, *_ in result.gaps().itertuples(index=False):
        listed.iloc[round(30 * start) :, listed.columns.get_loc(station)] = np.arange(1200 - round(30 * start)) < frames
    pd.testing.assert_frame_equal(listed, changed)
    assert len(result.gaps()) == (changed & ~changed.shift(fill_value=False)).sum(axis=None)


def test_a_dead_channel_hides_no_verdict_on_the_others(trip):
    gaps = verdicts(trip.assign(**{"Bus1:spare": np.nan}), slice(292, 312), "Bus1:[vif]")
    assert gaps[["frames", "verdict"]].to_numpy().tolist() == [[1200, "empty"], [20, "doubtful"]]


def test_staggered_gaps_in_calm_data_hide_no_event(line):
    calm = simulate.grid(30, 3, events=())
    lost = (np.arange(900)[:, None] + 7 * np.arange(calm.shape[1])) % 40 < 10
    assert (banasdr.recover(calm.mask(lost), model=line(frames=1500)).gaps().verdict == "good").all()


def test_the_summary_and_the_report_lead_with_doubtful_gaps(trip, tmp_path, capsys):
    damaged = trip.iloc[:600].copy()
    damaged.iloc[100:110] = damaged.iloc[292:312] = np.nan
    damaged.to_csv(path := tmp_path / "in.csv")
    main(["recover", str(path), "--report", str(tmp_path / "report.html")])
    lines = repr(banasdr.recover(damaged)).splitlines()
    assert lines[1].startswith("Doubtful: 3 of 6 gaps")
    assert lines[2] == "  Bus1, Bus2 and 1 more, 20 frames from 9.73333: it hides the start of an event."
    assert lines[2] in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert "held up" not in page
    assert page.index("Doubtful gaps") < page.index("<h2>Availability")


def test_validation_hides_the_longest_gap_and_the_recordings_own_pattern(trip, line):
    damaged = trip.copy()
    damaged.iloc[700:733] = damaged.iloc[100:350, :5] = np.nan
    result = banasdr.recover(damaged, model=line(frames=1500))
    assert {("all channels", 33), ("one PMU", 250), ("as recorded", 33)} < set(result.validate().index)
    assert set(result.validate([7]).index) == {("all channels", 7), ("one PMU", 7)}


@pytest.fixture
def switchyard(trip):
    frame = np.arange(len(trip))
    latency = np.random.default_rng(0).integers(20, 60, len(trip))
    return trip.assign(Tap=7 + (frame > 500), Open=1 * (frame > 900), Counter=frame + 1000, Latency=latency).astype(
        float
    )


def test_a_discrete_channel_gets_one_of_its_own_values_or_none(switchyard):
    damaged = switchyard.copy()
    damaged.iloc[200:220] = damaged.iloc[490:510] = np.nan
    result = banasdr.recover(damaged)
    expected = switchyard.iloc[:, -4:].copy()
    expected.iloc[490:510, 0] = expected.iloc[200:220, 3] = expected.iloc[490:510, 3] = np.nan
    for version in (result.repaired, result.sample(1)[0].to_pandas()):
        np.testing.assert_array_equal(version.iloc[:, -4:], expected)
    assert (result.reasons.iloc[490:510, -4] == Reason.DISCRETE).all()


def test_in_a_bare_array_a_tap_is_told_from_a_rounded_signal(trip):
    frame, noise = np.arange(len(trip)), np.random.default_rng(0).normal(0, 0.1, len(trip))
    tap, drift = np.array([7, 8, 9, 11, 10, 9])[frame // 200], frame / 200 - 0.5
    data = np.c_[trip.iloc[:, :3], tap, np.rint(drift + noise / 5), np.rint(6000 + drift)]
    data[100:120] = data[390:410] = data[590:610] = np.nan
    repaired = banasdr.recover(data).repaired
    unknown = np.isin(frame, np.r_[390:410, 590:610])
    np.testing.assert_array_equal(repaired[:, 3], np.where(unknown, np.nan, tap))
    assert not np.isnan(repaired[:, 4:]).any()


def test_a_discrete_channel_is_never_judged_bad(switchyard):
    data = switchyard.assign(FRACSEC=np.arange(1200) % 30 * 33333.0, Counter=switchyard.Counter + 98000)
    data.iloc[700, -4:-1:2], data.loc[data.index[800], "Latency"] = 1, 5000
    assert not banasdr.recover(data).flags.any(axis=None)
    assert not banasdr.Stream(data.columns, lag=10).push(data.iloc[600:900]).flags.any()


@pytest.mark.parametrize(
    ("column", "name", "digits"), [("Bus1:im", "Elm Tap", 3), ("Bus1:im", "Delay Creek", 0), ("Bus1:f", "Tulsa", 1)]
)
def test_neither_a_name_nor_rounding_makes_a_channel_discrete(trip, column, name, digits):
    data = trip.round({column: digits}).rename(columns={column: name})
    data.iloc[500:530] = data.iloc[290:350, data.columns.get_loc(name)] = np.nan
    assert banasdr.recover(data).repaired.notna().all(axis=None)


def test_a_discrete_channel_that_goes_on_is_no_sign_of_the_grid(switchyard):
    damaged = switchyard.copy()
    damaged.iloc[600:990, :-4] = np.nan
    assert (banasdr.recover(damaged).reasons.iloc[600:990, :-4] == Reason.LONG_GAP).all(axis=None)


def test_nor_does_a_stream_smooth_it_or_take_it_for_the_grid(switchyard):
    damaged = switchyard.iloc[400:800].drop(columns="Open")
    damaged.iloc[60:64] = damaged.iloc[99:103] = damaged.iloc[200:, :-3] = np.nan
    frames = banasdr.Stream(damaged.columns, lag=10).push(damaged)
    assert (frames.repaired[60:64, -3:-1] == switchyard[["Tap", "Counter"]].to_numpy()[460:464]).all()
    assert np.isnan(frames.repaired[99:103, -3]).all()
    assert (frames.reasons[360:, :-3] == Reason.LONG_GAP).all()
