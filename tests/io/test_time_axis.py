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


def test_comments_and_totals_stay_but_many_unstamped_rows_are_refused(save, fill):
    lines = table(range(60))
    lines[30:30] = ["# the PDC restarted,", ",7.5"]
    assert fill(io.open_export(save(lines))).read_text().splitlines() == lines
    with pytest.raises(InputError, match="--time none"):
        io.read(save([*lines, *[",7.5"] * 20]))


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


@pytest.mark.parametrize(("head", "tail"), [("Time", "-05:00"), ("Time (UTC-05:00)", ""), ("Time", " EST")])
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
