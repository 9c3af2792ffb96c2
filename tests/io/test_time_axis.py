"""The time axis is believed only when it fits, and no row with a stamp of its own is dropped."""

import numpy as np
import pytest

from banasdr import InputError, io


def table(seconds):
    return ["t,A:vm", *(f"{second:.4f},{k}.5" for k, second in enumerate(seconds))]


def stretches(*parts):
    return np.cumsum(np.concatenate([np.full(rows, 1 / rate) for rate, rows in parts]))


@pytest.mark.parametrize(
    "parts",
    [
        [(30, 900), (60, 20)],
        [(30, 300), (60, 600)],
        [(60, 100), (10, 200)],
        [(30, 9000), (10, 100), (30, 9000)],
        [(50, 900), (60, 900)],
        [(30, 900), (25, 900)],
        [(60, 600), (50, 300)],
        [(30, 900), (25, 30), (30, 900)],
    ],
    ids=str,
)
def test_a_rate_that_changes_is_refused(parts, save):
    path = save(table(stretches(*parts)))
    with pytest.raises(InputError, match=r"rate changes.*--rate"):
        io.read(path)
    assert len(io.read(path, time="none", channels="A:vm")) == sum(rows for _, rows in parts)


def test_a_given_rate_fills_a_slower_stretch_but_thins_no_faster_one(save):
    path = save(table(stretches((30, 100), (60, 100))))
    assert io.read(path, rate=60).count() == 200
    with pytest.raises(InputError, match="between the frames"):
        io.read(path, rate=30)


@pytest.mark.parametrize("spacing", [0.001, 0.00475, 0.01])
def test_bunched_stamps_need_the_rate(spacing, save, fill):
    path = save(table(k // 50 + k % 50 * spacing for k in range(500)))
    with pytest.raises(InputError, match=r"(repeats every|not evenly spaced).*--rate"):
        io.read(path)
    export = io.open_export(path, rate=50)
    assert (export.frames, fill(export).read_text()) == (500, path.read_text())


@pytest.mark.parametrize("lost", [0.2, 0.5, 0.8])
def test_heavy_but_irregular_loss_is_believed(lost, save):
    for seed in range(10):
        frames = np.flatnonzero(np.random.default_rng(seed).random(600) > lost)
        assert io.read(save(table(frames / 30))).rate == 30


@pytest.mark.parametrize(("row", "stamp"), [(599, 3020), (599, 150), (0, -900), (300, 86_400), (300, 9.9799)])
def test_a_row_with_no_place_on_the_grid_stays_where_it_was(row, stamp, save, fill):
    lines = table(np.arange(600) / 30)
    lines.insert(row + 1 + (row == 599), f"{stamp:.4f},7.5")
    export = io.open_export(save(lines))
    assert export.frames == 600 and any("passed through" in note for note in export.notes)
    assert fill(export).read_text().splitlines() == lines


@pytest.mark.parametrize(("stamp", "absent"), [(1.005, []), (1.017, []), (1.02, []), (1.045, []), (1.02, [32])])
@pytest.mark.parametrize(
    ("head", "row", "event"), [("A:vm,Note", "{}.5,", ",TRIP"), ("tag,value", "A:vm,{}.5", "Alarm,1")]
)
def test_an_event_between_frames_takes_no_frame_from_a_reading(stamp, absent, head, row, event, save, fill):
    frames = np.delete(np.arange(200), absent)
    rows = sorted([f"{100 + stamp:.3f},{event}", *(f"{100 + k / 30:.3f},{row.format(k)}" for k in frames)])
    export = io.open_export(save([f"t,{head}", *rows]))
    np.testing.assert_array_equal(export.values[frames, 0], frames + 0.5)
    assert set(rows) <= set(fill(export).read_text().splitlines())


@pytest.mark.parametrize("rate", [20, 60, 100, 120])
@pytest.mark.parametrize("outage", [0, 2])
def test_stamps_that_are_rounded_both_ways_keep_every_row(rate, outage, save):
    frames = np.delete(np.arange(900), np.s_[300 : 300 + outage * rate])
    for seconds in (np.round(frames * 10 / rate) / 10, [round(float(k / rate), 1) for k in frames]):
        data = io.read(save(table(seconds)))
        assert (data.rate, data.count(), len(data)) == (rate, frames.size, 900)


def test_more_rows_than_coarse_stamps_have_frames_for_are_refused(save):
    with pytest.raises(InputError, match="higher --rate"):
        io.read(save(table(np.arange(900) // 6 / 10)), rate=50)


def test_rows_that_differ_are_not_merged_wholesale(save):
    with pytest.raises(InputError, match="share a time stamp but not their readings"):
        io.read(save(table(np.r_[:300, 240:540] / 30)))


def test_a_step_of_the_clock_is_noted_and_leaves_the_rate(save):
    data = io.read(save(table(np.arange(600) / 30 + 0.015 * (np.arange(600) >= 300))))
    assert (data.rate, len(data)) == (30, 600) and "the clock steps" in data.notes


@pytest.mark.parametrize("seed", range(4))
def test_times_of_arrival_are_read_at_a_given_rate(seed, save):
    frames = np.delete(np.arange(900), np.s_[400:430])
    seconds = np.sort(frames / 30 + np.random.default_rng(seed).exponential(0.015, frames.size))
    data = io.read(save(["t,A:vm", *(f"{second:.7f},1.5" for second in seconds)]), rate=30)
    assert (len(data), data.count()) == (900, 870)


@pytest.mark.parametrize(
    "frames", [np.r_[:600, 2995:3000], np.r_[:8, 2400:3000], np.flatnonzero(np.arange(2850) % 300 < 150)]
)
def test_rows_that_keep_the_rate_are_believed_around_any_outage(frames, save):
    data = io.read(save(table(frames / 30)))
    np.testing.assert_array_equal(np.flatnonzero(data.notnull()), frames)


def test_comments_and_totals_stay_but_many_unstamped_rows_are_refused(save, fill):
    lines = table(range(60))
    lines[30:30] = ["# the PDC restarted,", ",7.5"]
    assert fill(io.open_export(save(lines))).read_text().splitlines() == lines
    with pytest.raises(InputError, match="--time none"):
        io.read(save([*lines, *[",7.5"] * 20]))


def test_a_row_of_totals_has_no_say_in_the_unit_of_a_fraction(save):
    rows = [f"2024-03-01,10:00:0{k // 25},{k % 25 / 25:.3f},{k}.5" for k in range(75)]
    data = io.read(save(["Date,Time,frac,A:vm", *rows, "Total,,5,5"]))
    assert (data.rate, len(data)) == (25, 75)


@pytest.mark.parametrize("base", [30, 1000, 100_000, 960_000, 1_000_000, 1_234_567, 2**20, 2**24])
def test_any_time_base(base, save, fill):
    lines = ["SOC,FRACSEC,A:vm", *(f"{1709640000 + k // 30},{round(k % 30 * base / 30)},1.25" for k in range(7, 120))]
    export = io.open_export(save(lines[:40] + lines[42:]))
    assert (export.rate, export.frames) == (30, 113)
    assert fill(export).read_text().splitlines() == lines


@pytest.mark.parametrize(
    ("head", "pattern", "time"),
    [
        ("Year,Month,Day,Hour,Minute,Second", "%Y,%m,%d,%H,%M,%S.%f", ()),
        ("day,month,yr,hr,min,sec,us", "%d,%m,%y,%H,%M,%S,%f", ()),
        ("yr,mo,dy,hr,mn,sec", "%y,%m,%d,%H,%M,%S.%f", ()),
        ("DD,MM,YYYY,hh,mm,sec", "%d,%m,%Y,%H,%M,%S.%f", ()),
        ("Year,DOY,Hour,Minute,sec", "%Y,%j,%H,%M,%S.%f", ()),
        ("Jahr,Monat,Tag,Stunde,Minute,Sekunde", "%Y,%m,%d,%H,%M,%S.%f", ()),
        ("Date,Hour,Minute,Second", "%Y-%m-%d,%H,%M,%S.%f", ()),
        ("Year,Month,Day,Time", "%Y,%m,%d,%H:%M:%S.%f", ()),
        ("a,b,c,d,e,f", "%Y,%m,%d,%H,%M,%S.%f", tuple("abcdef")),
        ("", "%Y,%m,%d,%H,%M,%S.%f", ()),
        ("", "%Y,%m,%d,%H,%M,%S,%f", ()),
        ("", "%Y,%m,%d,%H,%M,%S.%f", range(1, 7)),
    ],
)
def test_a_date_in_fields(head, pattern, time, save, fill):
    moments = np.datetime64("2024-02-29T23:59:58", "us") + np.arange(40) * np.timedelta64(100, "ms")
    lines = [f"{moment:{pattern}},1.25" for moment in moments.tolist()]
    top = [f"{head},A:vm"] if head else []
    export = io.open_export(save(top + lines[:19] + lines[22:]), time=time)
    np.testing.assert_array_equal(export.data.time, moments)
    assert fill(export).read_text().splitlines() == top + lines


@pytest.mark.parametrize(
    ("head", "tail"), [("Time", "-05:00"), ("Time (UTC-05:00)", ""), ("Time", " EST"), ("Time (EST)", "")]
)
def test_a_stated_offset_wins_over_the_zone(head, tail, save):
    data = io.read(save([f"{head},A:vm", *(f"2024-01-31 07:00:0{k}{tail},5.5" for k in range(5))]), zone="Asia/Tokyo")
    assert data.time[0] == np.datetime64("2024-01-31T12:00") and "--zone is not used" in data.notes


@pytest.mark.parametrize(
    ("head", "row"),
    [("ts_local,ts", "2024-03-14 11:00:0{0},2024-03-14 10:00:0{0}"), ("Date,Time", "2024-03-14,2024-03-14 10:00:0{0}")],
)
def test_restored_rows_get_each_column_that_tells_the_time(head, row, save, fill):
    lines = [f"{head},A:vm", *(f"{row.format(k)},1.25" for k in range(9))]
    assert io.read(save(lines)).time[0] == np.datetime64("2024-03-14T10:00")
    assert fill(io.open_export(save(lines[:4] + lines[5:]))).read_text().splitlines() == lines
