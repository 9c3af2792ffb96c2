"""Folders of consecutive files: the joined file's result, each file under its own name, and no work done twice."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from banasdr import load, read
from banasdr.cli import main
from banasdr.cli.outlets import Outlet
from banasdr.io import export
from banasdr.io.archive import find_series
from banasdr.io.paths import LEDGER, find_inputs

START = pd.Timestamp("2024-03-01 23:59:40")


@pytest.fixture
def run(capsys, monkeypatch, tmp_path, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("banasdr.cli.recover.make_engine", lambda **options: line())

    def call(text="in -o out", status=0):
        assert main(["recover", *text.split(), "--no-progress"]) == status, capsys.readouterr().err
        return "".join(capsys.readouterr())

    return call


@pytest.fixture
def dated(recording):
    def make(frames, seed=0, start=START):
        data = recording(frames, seed=seed).round(4)
        return data.set_axis((start + pd.to_timedelta(data.index, "s")).round("ms").rename("time"))

    return make


def save(data, name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    data = data.dropna(how="all")
    data.to_parquet(name) if str(name).endswith("parquet") else data.to_csv(name)


def cut(data, names, length=300):
    for k, name in enumerate(names):
        save(data[k * length : (k + 1) * length], f"in/{name}")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def groups(folder="in"):
    found, failures = find_series(list(find_inputs([folder])))
    assert not failures
    return sorted(" ".join(part.path.relative_to(folder).with_suffix("").as_posix() for part in own) for own in found)


def test_the_result_is_that_of_the_joined_file(dated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, names = dated(1200), ["01/z.csv", "01/9.csv", "02/10.csv", "02/a.csv"]
    data.iloc[290:320] = data.iloc[595:600] = data.iloc[600:900, 0] = data.iloc[880:910, 3:] = np.nan
    data.iloc[900, 0] += 9000
    cut(data, names)
    save(data, "whole.csv")
    assert main(["recover", "in", "-o", "out"]) == main(["recover", "whole.csv", "-o", "joined.csv"]) == 0
    rows = [Path("out", name).read_text().splitlines()[1:] for name in names]
    assert list(map(len, rows)) == [300] * 4
    assert [row for own in rows for row in own] == Path("joined.csv").read_text().splitlines()[1:]
    changes = [
        pd.read_csv(f"out/{name[:-4]}.changes.csv").eval(f"frame = frame + {300 * k}") for k, name in enumerate(names)
    ]
    pd.testing.assert_frame_equal(pd.concat(changes, ignore_index=True), pd.read_csv("joined.changes.csv"))
    assert json.loads(Path("out/01/z.settings.json").read_text())["cells"]["filled"] == 60


def test_formats_and_orders_of_columns_may_differ(run, dated):
    data = dated(900)
    data.iloc[295:304] = data.iloc[590:620, 1] = np.nan
    cut(data, ["a.parquet", "b.csv.gz"])
    save(data.iloc[600:, ::-1], "in/c.csv")
    save(data, "whole.csv")
    assert "One recording" in run()
    run("whole.csv")
    found = [read(f"out/{name}").sel(channel=data.columns) for name in ("a.parquet", "b.csv.gz", "c.csv")]
    np.testing.assert_allclose(np.vstack(found), read("whole.repaired.csv"), atol=1e-5)


def test_long_tables_are_joined_whatever_tag_comes_first(run, dated):
    data = dated(200)
    data.iloc[97:102] = data.iloc[102:110, :3] = np.nan
    for k in range(2):
        rows = data[100 * k : 100 * (k + 1)].melt(var_name="tag", ignore_index=False).dropna()
        save(rows.sort_index(kind="stable"), f"in/{k}.csv")
    assert "54 filled" in run()
    found = pd.concat(pd.read_csv(f"out/{k}.csv") for k in range(2)).pivot(index="time", columns="tag", values="value")
    np.testing.assert_allclose(found[data.columns], data.interpolate(), rtol=1e-3)


def test_a_missing_an_empty_and_a_corrupt_file_spoil_no_other(run, dated):
    cut(dated(2100), [f"{k}.csv" for k in range(7)])
    Path("in/1.csv").unlink()
    Path("in/3.csv").write_text("")
    Path("in/5.csv").write_text(Path("in/5.csv").read_text().replace(",60.00", ",6O.00", 1))
    for _ in range(2):
        text = run(status=2)
        assert text.count("banasdr: ") == text.count("No file holds the 10 s") == 2
        assert "Repaired 4 of 6 files" in text
    assert {name[0] for name in contents("out")} == set(".0246")
    assert all(read(f"out/{k}.csv").equals(read(f"in/{k}.csv")) for k in (0, 2, 4, 6))


def test_a_file_that_overlaps_or_repeats_its_neighbour_comes_back_whole(run, dated):
    data = dated(900)
    data.iloc[310:315] = np.nan
    save(data[:330].mask(data[:330] == data.iloc[320, 0]), "in/a.csv")
    for name, rows in {"b": data[300:601], "copy": data[300:601], "c": data[600:]}.items():
        save(rows, f"in/{name}.csv")
    assert groups() == ["a b copy c"]
    run()
    a, b, copy = (read(f"out/{name}.csv") for name in ("a", "b", "copy"))
    assert (len(a), len(b), b.equals(copy), a[300:].equals(b[:30]), int(a.isnull().sum())) == (330, 301, True, True, 0)
    [lent] = pd.read_csv("out/a.changes.csv").query("flag == 'merged'").itertuples()
    assert (lent.frame, lent.channel, lent.new) == (320, "A:vm", data.iloc[320, 0])


@pytest.mark.parametrize("pattern", ["{pmu}/{k}", "{k}/{pmu}", "t{k}_{pmu}"])
def test_devices_with_the_same_column_names_are_kept_apart(run, dated, pattern):
    """Where each lacks a file that the other has, too, and though one starts its files later."""
    names = {pmu: [pattern.format(pmu=pmu, k=k) for k in range(4)] for pmu in ("x", "y")}
    for seed, own in enumerate(names.values()):
        cut(dated(300, seed)[20 * seed :], [f"{name}.csv" for name in own], 60)
        Path(f"in/{own.pop(1 + seed)}.csv").unlink()
    assert groups() == sorted(map(" ".join, names.values()))


def test_events_are_kept_apart(run, dated, recording):
    for k in range(2):
        save(recording(60, seed=k), f"in/undated{k}.csv")
        recording(60, seed=k).to_csv(f"in/untimed{k}.csv", index=False)
        save(dated(60, k, START + pd.Timedelta(k, "h")), f"in/dated{k}.csv")
        save(dated(60, k).add_prefix("N"), f"in/same{k}.csv")
        save(recording(120).add_prefix("C")[60 * k : 60 * (k + 1)].round(4), f"in/counting{k}.csv")
    assert [own for own in groups() if " " in own] == ["counting0 counting1"]


@pytest.fixture
def long(dated, monkeypatch):
    """Files that are read a few at a time, as a real archive's are."""
    monkeypatch.setattr(export, "BLOCK_CELLS", 1)
    monkeypatch.setattr("banasdr.repair.screening._CELLS", 1)
    data = dated(18000).iloc[:, :3]
    data = data.mask(np.random.default_rng(0).random(data.shape) < 0.001)
    cut(data, [f"{k}.csv" for k in range(8)], 2000)
    return data


def redone(run, text="in -o out --max-outage 2 --max-gap 2"):
    for path in Path("out").rglob("*"):
        os.utime(path, (0, 0))
    run(text)
    return "".join(sorted(path.name[0] for path in Path("out").glob("*.changes.csv") if path.stat().st_mtime))


def test_a_second_run_does_only_what_is_affected(run, long):
    assert (redone(run), redone(run)) == ("01234567", "")
    Path("out/2.csv").unlink()
    Path("out/1.settings.json").write_text("{")
    assert redone(run) == "12"
    save(long[16000:], "in/8.csv")
    assert "78" in (again := redone(run)) and "0" not in again
    save(long[2000:4000].mask(long == long.iloc[2001]), "in/1.csv")
    assert "012" in (again := redone(run)) and "7" not in again
    run("in -o fresh --max-outage 2 --max-gap 2")
    assert contents("out") | {LEDGER: 0} == contents("fresh") | {LEDGER: 0}


def test_a_changed_option_or_a_lost_result_is_done_again(run, dated):
    cut(dated(30), ["0.csv", "1.csv"], 15)
    texts = ["in -o out", *["in -o out --seed 1"] * 2, *["in -o out --seed 1 --save r.nc"] * 2]
    assert [redone(run, text) for text in texts] == ["01", "01", "", "", ""]
    assert "One recording" not in run(texts[-1])
    Path("r.nc").unlink()
    assert (redone(run, texts[-1]), load("r.nc").repaired.shape) == ("", (30, 6))


def test_a_killed_run_goes_on_and_gives_the_same_bytes(run, long, monkeypatch):
    def end(outlet, options, real=Outlet.end):
        if outlet.export.paths[0].stem == "5":
            raise KeyboardInterrupt
        real(outlet, options)

    with monkeypatch.context() as patch:
        patch.setattr(Outlet, "end", end)
        run("in -o out --max-outage 2 --max-gap 2", 130)
    Path("out/.0123abcd.5.csv").write_text("what SIGKILL leaves")
    Path("out", LEDGER).write_text(Path("out", LEDGER).read_text() + '["5.csv", {"do')
    assert redone(run) == "567"
    run("in -o fresh --max-outage 2 --max-gap 2")
    assert contents("out") == contents("fresh")


def test_a_stall_keeps_the_verdict_on_its_start_however_far_back(run, long):
    long.iloc[1900:] = long.iloc[1899]
    cut(long, [f"{k}.csv" for k in range(8)], 2000)
    redone(run)
    before = contents("out")
    Path("out/7.csv").unlink()
    assert (redone(run), contents("out"), read("out/7.csv").isnull().all()) == ("7", before, True)
    save(long[1900:2000], "in/0.csv")  # now its start is out of sight
    redone(run)
    run("in -o fresh --max-outage 2 --max-gap 2")
    assert contents("out") == contents("fresh")


def test_results_inside_the_archive_are_not_read(run, dated):
    cut(dated(120), ["a.csv", "sub/a.csv"], 60)
    assert "2 of 2 files." in run("in -o in/out")
    assert "2 of 2 files, of which 2 were finished already" in run("in -o in/out")
    assert "2 of 2 files." in run("in -o in/other")


def test_a_recording_of_days_is_repaired_as_its_joined_file_and_may_lose_its_oldest_files(run, recording, monkeypatch):
    data = recording(1800).round(4).set_axis(pd.date_range("2024-03-01", periods=1800, freq="144s", name="time"))
    data.iloc[1198:1202, 0] = data.iloc[1400:1404, 1] = np.nan
    cut(data, [f"{k}.csv" for k in range(6)])
    save(data, "whole.csv")
    options = f"--max-outage 1000 --bad-data off --reject B:f {1500 * 144} {1501 * 144}"
    assert run(f"in -o out {options}").count("One recording") == 1
    run(f"whole.csv {options}")
    changes = [pd.read_csv(f"out/{k}.changes.csv").eval(f"frame = frame + {300 * k}") for k in range(3, 6)]
    pd.testing.assert_frame_equal(pd.concat(changes, ignore_index=True), pd.read_csv("whole.repaired.changes.csv"))

    monkeypatch.setattr("banasdr.cli.ledger.neighbourhood", lambda settings: 100)
    assert redone(run) == "012345"
    Path("in/0.csv").rename("0.csv")
    assert redone(run) == "123"  # its new first day
    Path("0.csv").rename("in/0.csv")
    assert redone(run) == "123"


def test_a_name_must_fit_some_recording(run, dated):
    save(dated(60).iloc[:, :3], "in/a.csv")
    save(dated(60).iloc[:, 3:], "in/b.csv")
    run("in -o out --leave-empty B")
    assert "'C', which is not a channel" in run("in -o out --leave-empty C", 2)


def test_merged_pmus_keep_their_own_rates_and_help_one_another(run, dated):
    data = dated(1200)
    fast, slow = data.iloc[:, :3].copy(), data.iloc[::3, 3:].copy()
    fast.iloc[500:700] = slow.iloc[50:120] = np.nan  # alone, each would be a blackout past max_gap
    cut(fast, ["a1.csv", "a2.csv"], 600)
    save(slow, "in/b.csv")
    run("in --merge -o out")
    for name, rows in {"a1": fast[:600], "a2": fast[600:], "b": slow}.items():
        found, changes = pd.read_csv(f"out/{name}.csv", index_col=0), pd.read_csv(f"out/{name}.changes.csv")
        assert (pd.to_datetime(found.index) == rows.index).all()
        assert found.notna().all().all()
        np.testing.assert_array_equal(found.where(rows.notna().to_numpy()), rows)
        assert set(changes.frame) == set(np.flatnonzero(rows.isna().any(axis=1)))
    assert "must name a folder" in run("in --merge -o all.csv", 2)


def test_another_rate_is_resampled_across_the_wrap(run, dated, monkeypatch):
    from banasdr.cli.jobs import plan_jobs

    monkeypatch.setattr(export, "BLOCK_CELLS", 1)
    data = dated(2500)
    save(data.iloc[100:, :3], "in/a.csv")
    save(data.iloc[:2400:2, 3:], "in/b.csv")
    fast, slow = (
        job.open({}).values
        for job in sorted(plan_jobs(find_series(list(find_inputs(["in"])))[0], True), key=lambda job: job.paths)
    )
    np.testing.assert_array_equal(slow[50:, 3:], data.iloc[100:2400:2, :3])
    np.testing.assert_array_equal(fast[:2299:2, 3:], data.iloc[100:2400:2, 3:])
    assert np.abs((fast[:2299, 4] - data.iloc[100:2399, 4] + 180) % 360 - 180).max() < 0.15
    assert np.isnan(slow[:50, 3:]).all() and np.isnan(fast[2299:, 3:]).all()


def test_devices_that_mostly_read_alike_are_no_copies(run, dated):
    data = dated(600)[["A:f"]].assign(**{"A:f": 60 + np.arange(600) // 10 % 7 / 1000})
    other = data.copy()
    other.iloc[19::20] += 0.001
    other.iloc[200:500] = np.nan
    save(data, "in/x/night.csv")
    save(other, "in/y/night.csv")
    save(data * 0 + 60, "still/x.csv")  # readings that never move show nothing
    save(other * 0 + 60, "still/y.csv")
    assert (groups(), groups("still")) == (["x/night", "y/night"], ["x", "y"])


def test_files_that_abut_in_named_folders_must_read_alike(run, dated):
    data = dated(180)
    for k, name in enumerate(["mon/0", "tue/1", "other/2"]):
        save(data[60 * k : 60 * k + 60] * (1 + k // 2), f"in/{name}.csv")
    assert groups() == ["mon/0 tue/1", "other/2"]


@pytest.mark.parametrize("lost", [np.s_[0, 2], np.s_[0], np.s_[:20], np.s_[:, 0]])
@pytest.mark.parametrize("marker", [np.nan, -9999])
def test_missing_cells_make_no_rival(run, dated, lost, marker):
    data = dated(181)
    save(data[:61], "in/0.csv")
    save(data[120:], "in/2.csv")
    second = data[60:121].copy()
    second.iloc[lost] = marker
    second.to_csv("in/1.csv")
    assert groups() == ["0 1 2"]
    save(data[60:121].astype("float32"), "in/resent/1.parquet")
    assert groups() == ["0 1 resent/1 2"]


@pytest.mark.parametrize(("start", "stop"), [(30, 270), (85, 125), (0, 240)])
def test_the_repeated_hour_is_placed_as_in_the_joined_file(run, recording, start, stop):
    times = pd.date_range("2026-11-01 04:30", periods=270, freq="min", tz="UTC", name="time")
    for seed, pmu in enumerate("xy"):
        data = recording(270, seed=seed).round(4).set_axis(times.tz_convert("America/New_York").tz_localize(None))
        for k in range(start, stop, 20 if start else 60):
            save(data[k : min(k + (20 if start else 60), stop)], f"in/{pmu}/{k}.csv")
    found, _ = find_series(list(find_inputs(["in"])), zone="America/New_York")
    assert [(own[0].start, own[-1].span.stop) for own in found] == [(times[start].value, stop - start)] * 2
    np.testing.assert_array_equal(read(list(Path("in/y").iterdir()), zone="America/New_York"), data[start:stop])


@pytest.mark.parametrize(("day", "pattern"), [(12, "%d/%m/%Y"), (11, "%d/%m/%Y"), (11, "%m/%d/%Y"), (2, "%d/%m/%Y")])
def test_the_order_of_day_and_month_is_that_of_the_joined_file(run, dated, day, pattern):
    data = dated(120, start=pd.Timestamp(2026, 3, day, 23, 59, 58))
    data.iloc[58:62] = np.nan
    cut(data.set_axis(data.index.strftime(f"{pattern} %H:%M:%S.%f")), ["a.csv", "b.csv"], 60)
    assert f"One recording, from 2026-03-{day:02} 23:59:58" in run()
    assert pd.read_csv("out/a.changes.csv").time[0].startswith(f"2026-03-{day:02}")
    assert "2 were finished" in run()


def test_each_hole_is_named_truly(run, dated):
    data = dated(150)
    save(data[:1], "in/p/0.csv")
    for name, rows in {1: data[30:60], 2: data[60:90:2], 3: data[90:120]}.items():
        save(rows, f"in/p/{name}.csv")
    save(data[120:].shift(3, "h"), "in/p/4.csv")
    text = run("in -o out --max-gap 0.5")
    assert "No file holds the 10800 s between in/p/3.csv and in/p/4.csv" in text.replace("\\", "/")
    assert (text.count("No file holds"), "readings: 2.csv, in the 1 s" in text) == (1, True)
    assert "p/0.csv and 2 more" in text


@pytest.mark.parametrize("change", [np.s_[:, :-1], np.s_[::2]])
def test_a_hole_is_named_where_the_columns_or_the_rate_change(run, dated, change):
    data = dated(600)
    save(data[:240], "in/pdc_20240301_235940.csv")
    save(data[300:].iloc[change], "in/pdc_20240301_235950.csv")
    assert run().count("No file holds the 2 s between") == 1


def test_merge_takes_each_night_on_its_own_and_leaves_a_stray_table_alone(run, dated):
    for day in range(2):
        data = dated(60, day, START + pd.Timedelta(day, "D"))
        save(data.iloc[:, :3], f"in/a/{day}.csv")
        save(data.iloc[:, 3:], f"in/b/{day}.csv")
    data.iloc[:, :2].to_csv("in/sites.csv", index=False)
    text = run("in --merge -o out")
    assert (text.count("60 frames x 6 channels"), "5 of 5 files" in text) == (2, True)


def test_a_list_of_consecutive_files_reads_as_the_joined_file(run, dated):
    data = dated(120)
    cut(data.iloc[:, :3], ["a0.csv", "a1.csv"], 60)
    cut(data.iloc[:, 3:], ["b0.csv", "b1.csv"], 60)
    np.testing.assert_array_equal(read(["in/a1.csv", "in/a0.csv"]), data.iloc[:, :3])
    np.testing.assert_array_equal(read(sorted(Path("in").iterdir())), data)


def test_only_results_are_hidden_and_what_is_passed_over_is_told(run, dated):
    cut(dated(180), ["p/0.csv", "p/1.txt", "../late/2.csv"], 60)
    run("late -o in/p")
    run("in/p/0.csv -o in/p/0.parquet")
    Path("in/p/3.csv").symlink_to("nothing")
    assert [path.name for path in find_inputs(["in"])] == ["0.csv", "3.csv"]
    assert "Passed over 3 files" in run("in -o out --save out/new/r.nc", 2)
    assert [path.name for path in find_inputs(["out"])] == ["r.nc", "0.csv"]


def test_a_number_that_is_half_written_is_no_reading(run, dated):
    text = dated(60).to_csv().rstrip()
    Path("whole.csv").write_text(text)
    Path("half.csv").write_text(text.rpartition(".")[0][:-1])
    run("whole.csv")
    assert "cut short" in run("half.csv", 2)
    small = dated(60).assign(**{"A:rocof": [0.0, 0.01, -5.073845e-05] * 20}).to_csv().rstrip()
    Path("small.csv").write_text(small)
    Path("mantissa.csv").write_text(small.removesuffix("845e-05"))
    run("small.csv")
    assert "cut short" in run("mantissa.csv", 2)


@pytest.mark.filterwarnings("error:Glyph")
def test_a_plot_takes_any_script_and_spells_out_times_across_a_minute(run, dated):
    data = dated(1200)[["A:f"]].add_prefix("東")
    data.iloc[100:103] = np.nan
    save(data, "a.csv")
    run("a.csv --plot p.svg")
    assert "23:59:50" in Path("p.svg").read_text("utf-8")


def frequency(rng, start, stop, noise=1e-3, decimals=4):
    """One grid's, as some device reads it."""
    frames = np.arange(start, stop)
    readings = 60 + 0.02 * np.sin(frames / 50) + rng.normal(0, noise, len(frames))
    times = (pd.Timestamp("2024-03-01 12:00") + pd.to_timedelta(frames / 30, "s")).round("ms")
    return pd.DataFrame({"Frequency": readings.round(decimals)}, times.rename("time"))


@pytest.mark.parametrize(
    ("names", "other", "joined"),
    [
        ("part9 part10", {}, True),
        ("fdr601_20240301_120000 fdr601_20240301_120010", {}, True),
        ("pmu1/0 pmu1/1", {}, True),
        ("fdr1_20240301_part0 fdr1_20240301_part1", {}, True),
        ("fdr1_20240301_120000-120010 fdr1_20240301_120010-120020", {}, True),
        ("20240301_1200/PMU_1 20240301_1201/PMU_1", {}, True),
        ("2024/03/01/12/00/601 2024/03/01/12/01/601", {}, True),
        ("2024/03/01/12/00/601 2024/03/01/12/01/602", {}, False),
        ("north south", {}, False),
        ("north/0 south/1", {}, False),
        ("601/0 602/1", {}, False),
        ("PMU_1 PMU_2", {}, False),
        ("601_20240301_120000 602_20240301_120010", {}, False),
        ("0 1", {"noise": 4e-3}, False),
        ("0 1", {"decimals": 3}, False),
    ],
)
@pytest.mark.parametrize("overlap", [0, 1])
def test_frequencies_are_joined_only_on_evidence(run, names, other, joined, overlap):
    rng = np.random.default_rng(0)
    first, second = frequency(rng, 0, 300 + overlap), frequency(rng, 300, 600, **other)
    first.iloc[300:] = second.iloc[:overlap]  # as it may be by chance
    for name, data in zip(names.split(), (first, second), strict=True):
        save(data, f"in/{name}.csv")
    assert groups() == ([names] if joined else sorted(names.split()))
    if names == "north south" and not overlap:
        assert "Not joined, as too little shows" in run()


@pytest.mark.parametrize("names", ["Alder_L1 Alder_L2", "7 8", "line230 line500", "REC0001 REC0002"])
@pytest.mark.parametrize("same", [True, False])
def test_a_number_that_may_be_a_device_s_needs_the_readings_to_agree(run, dated, names, same):
    data = dated(600)
    data.iloc[290:310] = np.nan
    data.iloc[300:, 0] *= 1 if same else 2
    cut(data, [f"{name}.csv" for name in names.split()])
    assert groups() == ([names] if same else names.split())
    assert ("Not joined" in run()) != same


@pytest.mark.parametrize("overlap", [1, 3])
def test_a_short_overlap_must_agree_in_every_channel_unless_the_names_are_alike(run, dated, overlap):
    data = pd.concat([dated(120, seed).add_prefix(str(seed)) for seed in range(4)], axis=1)
    for name in ("in/a", "alike/0"):
        save(data[: 60 + overlap], f"{name}.csv")
    for column, expected in ((None, ["a b"]), (1, ["a", "b"]), (23, ["a", "b"])):
        for name in ("in/b", "alike/1"):
            save(data[60:] + 0.01 * (np.arange(24) == column), f"{name}.csv")
        assert (groups(), groups("alike")) == (expected, ["0 1"])
    run("alike -o out --bad-data off")
    assert all(read(f"out/{k}.csv").equals(read(f"alike/{k}.csv")) for k in range(2))


@pytest.mark.parametrize("length", [20, 60])
def test_the_repeated_hour_is_refused_without_a_zone(run, recording, length):
    times = pd.date_range("2026-11-01 04:00", periods=240, freq="min", tz="UTC", name="time")
    for seed, pmu in enumerate("xy"):
        data = recording(240, seed=seed).round(4).set_axis(times.tz_convert("America/New_York").tz_localize(None))
        cut(data, [f"{pmu}/{k}.csv" for k in range(240 // length)], length)
        save(data[60:120].shift(1, "D"), f"ordinary/{pmu}.csv")
    paths = list(find_inputs(["in"]))
    _, failures = find_series(paths)
    assert set(failures) == {path for path in paths if 60 <= int(path.stem) * length < 180}
    assert all("--zone" in str(error) for error in failures.values())
    assert not find_series(paths, zone="UTC")[1] and groups("ordinary") == ["x", "y"]


@pytest.mark.parametrize("spelling", ["%.2f", "%.5g", None])
def test_a_rounded_copy_is_no_second_pmu(run, dated, spelling, capsys):
    for seed, pmu in enumerate("xy"):
        cut(dated(240, seed), [f"{pmu}/0.csv", f"{pmu}/1.csv"], 120)
    data = dated(240)[120:]
    data.iloc[50, 0] = np.nan
    save(data, "in/x/1.csv")
    data.to_csv("in/a copy.csv", float_format=spelling)
    assert groups() == [*(["a copy", "x/0 x/1"] if spelling else ["x/0 x/1 a copy"]), "y/0 y/1"]
    run()
    run("in/x -o plain")
    assert Path("out/x/1.csv").read_text() == Path("plain/1.csv").read_text()
    assert main(["inspect", "in"]) == 0
    assert capsys.readouterr().out.startswith("4 PMUs in 5 files")


@pytest.mark.parametrize("blank", [np.nan, 0])
def test_files_with_no_readings_are_no_copies(run, dated, blank):
    for seed, pmu in enumerate("xy"):
        data = dated(180, seed)
        data.iloc[60:120] = blank
        Path("in", pmu).mkdir(parents=True)
        for k in range(3):
            data[60 * k : 60 * k + 60].to_csv(f"in/{pmu}/{k}.csv")
    assert groups() == ["x/0 x/1 x/2", "y/0 y/1 y/2"]


@pytest.mark.parametrize("start", [0, 100])
def test_a_rounded_copy_and_its_original_are_each_repaired_alone(run, dated, start):
    data = dated(400)
    copy = data[start:].round(2)
    data.iloc[200:230] = copy.iloc[50:55] = np.nan
    for name, rows in {"raw": data, "copy": copy}.items():
        save(rows, f"in/{name}.csv")
        run(f"in/{name}.csv -o {name}.csv")
    run()
    assert all(Path("out", name).read_text() == Path(name).read_text() for name in ("raw.csv", "copy.csv"))


def test_the_page_counts_what_the_summary_does(run, dated):
    data = dated(1500)[["A:f"]]
    data.iloc[400:404] = np.nan
    cut(data, [f"{k}.csv" for k in range(5)])
    data.iloc[450:457] = np.nan
    save(data[300:600], "in/1 again.csv")
    Path("in/3.csv").write_text("")
    text = run("in -o out --report r.html", 2)
    assert "7 taken from an overlapping file, 8 filled, 0 corrected and 0 left empty" in text
    page = Path("r.html").read_text("utf-8")
    assert all(words in page for words in ("Filled 8 cells", "Took 7 cells", "1 channel,", "3.csv", "in no file"))
    assert "max_gap of" not in page


def test_times_of_day_go_on_past_midnight(run, dated):
    data = dated(120, start=START + pd.Timedelta(18, "s"))
    data.iloc[58:62] = np.nan
    data.index = data.index.strftime("%H:%M:%S.%f")
    cut(data, ["b.csv", "a.csv"], 60)
    assert "24 filled" in run()
    assert pd.read_csv("out/a.csv").time.tolist() == data.index[-60:].tolist()
    save(data[-58:].rename(lambda time: time.replace("00:00:", "00:10:")), "in/c.csv")
    assert main(["inspect", "in", "--fail-under", "10"]) == 3


def test_tags_tell_devices_apart_in_the_repeated_hour(run, dated):
    for seed, name in enumerate(["PMU_1/a", "PMU_2/a", "PMU_3/a", "PMU_3/b"]):
        save(dated(60, seed, pd.Timestamp("2026-11-01 01:30")), f"in/{name}.csv")
    text = run(status=2)
    assert f"banasdr: {Path('in/PMU_3/a.csv')}: it overlaps" in text and "Repaired 2 of 4" in text


def test_merged_pmus_have_the_names_that_inspect_gives_and_its_table_is_passed_over(run, dated):
    for pmu in (1, 2):
        data = dated(720, pmu)[["A:vm", "A:f"]].set_axis(["V Mag", "Freq"], axis=1)
        cut(data.assign(Freq=data.Freq if pmu == 1 else 0.0), [f"PMU_{pmu}_{k}.csv" for k in range(2)], 360)
    main(["inspect", "in", "--csv", "in/health.csv"])
    text = run("in --merge -o out --leave-empty PMU_2")
    assert "PMU_2. A finding" in text and "Repaired 4 of 4" in text


def test_a_merged_pmu_keeps_its_channels_across_a_long_hole(run, dated):
    data = dated(600)
    cut(data.iloc[:, :3], ["a0.csv", "a1.csv"])
    save(data.iloc[:30, 3:], "in/b0.csv")
    save(data.iloc[570:, 3:], "in/b1.csv")
    assert "600 frames x 6 channels" in run("in --merge -o out")
    assert read("out/b1.csv").equals(read("in/b1.csv"))


@pytest.mark.parametrize(("turn", "joined"), [(0, True), (30, False)])
def test_files_that_are_not_named_alike_are_joined_only_if_no_channel_leaps(run, dated, turn, joined):
    data = dated(600)
    angle = data.columns[data.columns.str.endswith("va")][0]
    data.loc[data.index[300:], angle] = (data[angle][300:] + turn + 180) % 360 - 180
    cut(data, ["old.csv", "new.csv"])
    assert groups() == (["old new"] if joined else ["new", "old"])
