import json
import os
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pytest

from banasdr import io, recover, simulate
from banasdr.cli import main
from banasdr.diagnostics.inspection import inspect

START = pd.Timestamp("2026-03-01T23:59:00Z")


@pytest.fixture(scope="module")
def grid():
    data = simulate.grid(120, 5, events=(), seed=1).round(4)
    return data.assign(**data.filter(like="Bus2").shift(30).bfill())


@pytest.fixture(scope="module")
def archive(grid, tmp_path_factory):
    """A file for each PMU and 40 s, all with one header. PMU 2 is late, 3 slower, 4 lacks a file and 5 loses sync."""
    folder = tmp_path_factory.mktemp("archive")
    for bus in range(1, 6):
        data = grid.filter(like=f"Bus{bus}").set_axis(["V Mag", "V Ang", "I Mag", "I Ang", "Freq"], axis=1)
        data = data.assign(STAT=np.where(data.index >= 90, 0x2000, 0x80)) if bus == 5 else data[:: 3 if bus == 3 else 1]
        for first, part in data.groupby(data.index // 40 * 40):
            path = folder / f"{START + pd.Timedelta(seconds=first):%Y-%m-%d}/PMU_{bus}/{first:03.0f}.csv"
            path.parent.mkdir(parents=True, exist_ok=True)
            if (bus, first) != (4, 40):
                part.set_axis(START + pd.to_timedelta(part.index, unit="s").round("us")).to_csv(path)
    return folder


def test_an_archive_gets_a_ranked_row_for_each_pmu(archive, tmp_path, capsys):
    table, page = archive / "health.csv", tmp_path / "health.html"
    assert main(["inspect", str(archive), "--csv", str(table), "--report", str(page), "--fail-under", "0"]) == 3
    rows, text = pd.read_csv(table, index_col=0), capsys.readouterr().out
    assert list(rows.index) == ["PMU_2", "PMU_4", "PMU_5", "PMU_1", "PMU_3"]
    assert rows.kinds.dropna().to_dict() == {"PMU_2": "time_shift"}
    assert rows.availability.tolist() == pytest.approx([1, 2 / 3, 1, 1, 1])
    assert rows.longest_gap.tolist() == [0, 40, 0, 0, 0]
    assert rows.accuracy["PMU_2"] < 0.1 < 0.999 < rows.accuracy["PMU_1"]
    assert rows[["timeliness", "time_quality"]].dropna().T.to_dict("list") == {"PMU_5": [0.75, "sync lost"]}
    assert all("Timeliness is under 99% in 1 PMU: PMU_5." in each for each in (text, page.read_text()))
    assert "<span>2026-03-01<br>23:59:00.000Z</span>" in page.read_text()
    assert text.startswith("5 PMUs in 14 files") and len(text.splitlines()) < 15
    assert " s after the other PMUs" in text and " s after the other PMUs" in page.read_text()

    assert main(["inspect", str(archive), "--json"]) == 0  # and the table is not taken for a recording
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [len(line["files"]) for line in lines] == [1] * 14
    assert sum(line["missing"] for line in lines) == 40 * 30 * 5
    assert all(bool(line["findings"]) == ("PMU_2" in line["files"][0]) for line in lines)
    assert {line["pmus"][0]["station"] for line in lines} == set(rows.index)


def test_the_threshold_sets_the_status(grid, tmp_path, capsys):
    grid.filter(like="Bus1").loc[:20].mask(lambda data: (0 * data + 1).cumsum() > 570).to_csv(
        path := tmp_path / "a.csv"
    )
    statuses = [main(["inspect", str(path), "--fail-under", limit]) for limit in ("94", "96", "101")]
    assert statuses == [0, 3, 2] and "Availability is under 96% in 1 PMU" in capsys.readouterr().out
    assert main(["inspect", str(path), "--csv", str(path)]) == 2
    (tmp_path / "broken.csv").write_bytes(bytes(range(256)))
    capsys.readouterr()
    assert main(["inspect", str(tmp_path), "--fail-under", "96"]) == 2
    assert "1 file could not be read" in capsys.readouterr().out


def test_one_file_gives_the_same_findings_in_python_and_as_json(grid, tmp_path, capsys):
    grid.to_csv(path := tmp_path / "fleet.csv")
    assert main(["inspect", str(path), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert len(printed.pop("pmus")) == 5
    assert printed == inspect(io.open_export(path)).to_dict()
    assert [list(each) for each in printed["findings"]] == [["station", "kind", "start", "end", "evidence"]]


def test_names_stay_text(grid, tmp_path):
    path, table, page = (tmp_path / name for name in ("in.csv", "out.csv", "out.html"))
    data = grid.filter(like="Bus1").loc[:20].assign(**{"Bus1:f": lambda data: data["Bus1:f"] + 0.02})
    data.rename(columns=lambda name: name.replace("Bus1", "=<b>")).to_csv(path)
    assert main(["inspect", str(path), "--csv", str(table), "--report", str(page)]) == 0
    row = pd.read_csv(table).iloc[0]
    assert row.station == "'=<b>" and row.findings.startswith("'=")
    assert "<b>" not in page.read_text() and "=&lt;b&gt;" in page.read_text()


def ranked(folder, files, capsys):
    """The rows and the text for files that are given as (table, hours by which its stamps are late)."""
    for name, (data, hours) in files.items():
        stamps = START + pd.to_timedelta(data.index + 3600 * hours, unit="s").round("us")
        (path := folder / f"{name}.csv").parent.mkdir(exist_ok=True)
        data.set_axis(stamps).to_csv(path)
    assert main(["inspect", str(folder), "--csv", str(folder / "rows.csv")]) == 0
    return pd.read_csv(folder / "rows.csv", index_col=0).sort_index(), capsys.readouterr().out


def test_only_a_silence_of_the_whole_fleet_is_excused(grid, tmp_path, capsys):
    one, other = (grid.filter(like=name).iloc[:450] for name in ("Bus1", "Bus3"))
    rows, text = ranked(tmp_path, {"a": (one, 0), "b": (one, 24), "c": (other, 0)}, capsys)
    assert rows.availability.tolist() == [1, 0.5] and rows.kinds.isna().all()
    assert "1 silence of the whole fleet" in text
    assert main(["inspect", str(tmp_path), "--report", str(page := tmp_path / "page.html")]) == 0
    assert page.read_text().count('class="cut"') == 2


def unnamed(grid, bus, frames):
    return grid[[f"Bus{bus}:f"]].set_axis(["Freq"], axis=1).iloc[:frames]


@pytest.mark.parametrize(("frames", "seconds"), [(300, (0, 10, 40)), (1800, (0, 480))])
def test_files_that_are_not_joined_still_show_their_gaps(grid, tmp_path, capsys, frames, seconds):
    files = {f"fdr1_20260301_x{k}": (unnamed(grid, 1, frames), k / 3600) for k in seconds}
    rows, _ = ranked(tmp_path, files, capsys)
    assert rows.longest_gap.to_dict() == {"fdr1": seconds[-1] - seconds[-2] - frames / 30}


def test_pmus_that_take_turns_each_lack_the_time_of_the_other(grid, tmp_path, capsys):
    data = grid.filter(like="Bus1").set_axis(["V Mag", "V Ang", "I Mag", "I Ang", "Freq"], axis=1)
    files = {f"PMU_{1 + k // 2}/data_{k}": (data.iloc[150 * k : 150 * k + 150], 0) for k in range(4)}
    assert ranked(tmp_path, files, capsys)[0].availability.to_dict() == {"PMU_1": 0.5, "PMU_2": 0.5}


@pytest.mark.parametrize("name", ["20260301_2359_{}", "file{}"])
def test_any_word_may_tell_pmus_of_one_time_apart(grid, tmp_path, capsys, name):
    files = {name.format(bus): (unnamed(grid, bus, 300), 0) for bus in (1, 3)}
    assert len(ranked(tmp_path, files, capsys)[0]) == 2


def test_a_file_at_half_the_rate_lacks_half_its_frames_but_is_no_gap(grid, tmp_path, capsys):
    data = grid.filter(like="Bus1")
    files = {k: (data.iloc[150 * k : 150 * k + 150 : 1 + k % 2], 0) for k in range(3)}
    rows, text = ranked(tmp_path, files, capsys)
    assert (rows.availability.tolist(), rows.longest_gap.tolist()) == ([pytest.approx(5 / 6)], [0])
    assert "The rate falls" in text


def plain(grid, bus):
    return grid.filter(like=f"Bus{bus}").set_axis(["V Mag", "V Ang", "I Mag", "I Ang", "Freq"], axis=1)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(("stray", "lost"), [("Alder/1_retry", False), ("Alder/1 (1)", True), ("Alder/1 - Copy", True)])
def test_a_blank_copy_is_no_pmu_but_a_dead_one_is(grid, tmp_path, capsys, named, stray, lost):
    tables = {"Alder": grid.filter(like="Bus1") if named else plain(grid, 1), "Birch": plain(grid, 3) * np.nan}
    files = {f"{name}/{k}": (data.iloc[150 * k : 150 * k + 150], 0) for name, data in tables.items() for k in range(4)}
    files |= dict.fromkeys([stray, *["Alder/1"] * lost], (files["Alder/1"][0] * np.nan, 0))
    rows, text = ranked(tmp_path, files, capsys)
    assert sorted(rows.availability) == [0, 1 - lost / 4] and f"own recording: {stray[6:]}.csv" in text


@pytest.mark.parametrize("pattern", ["{}/20260301_1200{}0", "2026-03-01/{}_2026-03-01T12.00.{}0", "{}/part{}"])
def test_stamps_in_the_names_show_a_lost_file_where_the_seconds_restart(grid, tmp_path, capsys, pattern):
    for name, bus, kept in [("Alder", 1, (0, 1, 2, 4, 5)), ("Birch", 3, (0, 1, 2))]:
        for k in kept:
            (path := tmp_path / f"{pattern.format(name, k)}.csv").parent.mkdir(exist_ok=True)
            plain(grid, bus).iloc[300 * k : 300 * k + 300].set_axis(grid.index[:300]).to_csv(path)
    main(["inspect", str(tmp_path), "--csv", str(tmp_path / "rows.csv")])
    shares, blind = pd.read_csv(tmp_path / "rows.csv", index_col=0).availability, "part" in pattern
    assert shares.to_dict() == pytest.approx({"Alder": 1 if blind else 5 / 6, "Birch": 1 if blind else 0.5})
    assert ("A lost file cannot be seen" in capsys.readouterr().out) == blind


@pytest.mark.parametrize(
    "names",
    [("Alder_L1", "Alder_L2", "Birch_L1"), ("10.0.0.1", "10.0.0.2", "10.0.1.1"), ("A_230kV", "A_69kV", "B_230kV")],
)
def test_a_number_in_a_name_tells_apart_pmus_that_never_overlap(grid, tmp_path, capsys, names):
    """The second is heard first, and the first then reads just as it would have."""
    turns = [(0, 1, (2, 3, 4)), (1, 1, (0, 1)), (2, 3, range(5))]
    files = {
        f"2026-03-01/{names[who]}_2359{5 * k:02}": (plain(grid, bus).iloc[150 * k : 150 * k + 150], 0)
        for who, bus, kept in turns
        for k in kept
    }
    assert ranked(tmp_path, files, capsys)[0].availability.to_dict() == dict(zip(names, (0.6, 0.4, 1), strict=True))


def test_lost_hours_are_no_wrong_zone(tmp_path, capsys):
    files = {}
    for seed, kept in enumerate([(0, 2, 3), (0, 1, 2), (0, 1, 2)]):
        hours = pd.Series(np.random.default_rng(seed).normal(60, 0.01, 1440), np.arange(1440) * 10.0 + 60, name="Freq")
        files |= {f"PMU_{seed}/{k}": (hours.iloc[360 * k : 360 * k + 360], 0) for k in kept}
    rows, _ = ranked(tmp_path, files, capsys)
    assert rows.availability.tolist() == [0.75] * 3 and rows.kinds.isna().all()


def test_the_pmus_of_one_station_each_get_a_row(grid, tmp_path, capsys):
    files = {}
    for bus, kv in enumerate((138, 230), 3):
        columns = [f"Alder_{kv}kV_{each}" for each in ("VM", "VA", "IM", "IA", "F")]
        files[f"{kv}kV"] = plain(grid, bus).iloc[: 3 * kv].set_axis(columns, axis=1), 0
    shares = ranked(tmp_path, files, capsys)[0].availability
    assert shares.to_dict() == pytest.approx({"138kV:Alder": 0.6, "230kV:Alder": 1})


@pytest.mark.parametrize("named", [False, True])
def test_an_extract_of_an_event_fails_no_archive(grid, tmp_path, capsys, named):
    data = grid.filter(like="Bus1") if named else plain(grid, 1)
    files = {f"Alder/{k}": (data.iloc[300 * k : 300 * k + 300], 0) for k in range(4)}
    rows, _ = ranked(tmp_path, files | {"events/trip": (data.iloc[400:550, [0, 4]], 0)}, capsys)
    assert rows.availability.tolist() == [1] * (2 - named)


def test_a_pmu_that_is_stamped_late_gives_no_other_a_gap(grid, tmp_path, capsys):
    files = {bus: (grid.filter(like=f"Bus{bus}"), (bus == 5) / 3600) for bus in (1, 3, 4, 5)}
    rows, _ = ranked(tmp_path, files, capsys)
    assert rows.longest_gap.tolist() == [0, 0, 0, 1] and rows.kinds.dropna().to_dict() == {"Bus5": "time_shift"}


def test_seconds_that_restart_in_each_file_are_one_pmu(grid, tmp_path):
    for k in range(3):
        data = grid.filter(like="Bus1").set_axis(["V Mag", "V Ang", "I Mag", "I Ang", "Freq"], axis=1)
        data = data.iloc[600 * k : 600 * k + 600].set_axis(grid.index[:600])
        data.Freq += 0.02 * (k == 2)
        data.drop(data.index[100:280] if k == 0 else []).to_csv(tmp_path / f"PMU_1_20260301_1200{2 * k}0.csv")
    assert main(["inspect", str(tmp_path), "--csv", str(tmp_path / "rows.csv")]) == 0
    [row] = pd.read_csv(tmp_path / "rows.csv").itertuples()
    assert (row.station, row.availability, row.longest_gap) == ("PMU_1", 0.9, 6)
    assert "frequency_bias, from 40.0 to 60.0" in row.findings


def test_a_pmu_is_not_expected_in_the_events_of_others(grid, tmp_path, capsys):
    events = [(1, 0), (1, 2.1), (2, 0.7), (2, 30.3), (3, 5.2), (4, 5.2), (5, 0.7 + 15 / 3600), (5, 7.4)]
    files = {k: (grid.filter(like=f"Bus{bus}").iloc[:450], hours) for k, (bus, hours) in enumerate(events)}
    rows, _ = ranked(tmp_path, files, capsys)
    assert (rows.availability.tolist(), rows.longest_gap.tolist()) == ([1] * 5, [0] * 5)


def test_a_silence_in_an_archive_that_runs_on_is_a_gap(grid, tmp_path, capsys):
    data = grid.filter(like="Bus1")
    files = {k: (data.iloc[150 * k : 150 * k + 150], k // 2) for k in range(4)}
    assert ranked(tmp_path, files, capsys)[0].longest_gap.tolist() == [3600]


@pytest.mark.parametrize(("first", "second", "kind"), [(5, 5, "time_shift"), (0, -24, "time_shift"), (0, 1.1, "")])
def test_wrong_stamps_count_against_their_own_pmu_alone(grid, tmp_path, capsys, first, second, kind):
    one, other, wrong = (grid.filter(like=name).iloc[:900] for name in ("Bus1", "Bus3", "Bus4"))
    files = {"a": (one, 0), "b": (other, 0), "c": (wrong.iloc[:450], first), "d": (wrong.iloc[450:], second)}
    rows, _ = ranked(tmp_path, files, capsys)
    assert (rows.availability == 1).tolist() == [True, True, False]
    assert rows.kinds.astype(object).fillna("").tolist() == ["", "", kind]


@pytest.mark.parametrize("jump", [-900, 900])
def test_a_clock_that_jumps_within_a_file(grid, tmp_path, capsys, jump):
    one, other, wrong = (grid.filter(like=f"{name}:f").iloc[:1800] for name in ("Bus1", "Bus3", "Bus4"))
    wrong = wrong.set_axis(wrong.index + jump * (wrong.index >= 20))
    files = {"a": (one, 0), "b": (other, 0), "c": (wrong.iloc[:900], 0), "d": (wrong.iloc[900:], 0)}
    rows, _ = ranked(tmp_path, files, capsys)
    assert (rows.availability == 1).tolist() == [True, True, False]
    assert rows.kinds.dropna().to_dict() == {"Bus4": "time_shift"}


@pytest.mark.parametrize(("columns", "availability"), [((4, 5), 1), ((5, 4), 0.9)])
def test_a_column_is_expected_once_it_has_appeared(grid, tmp_path, capsys, columns, availability):
    (tmp_path / "sites.csv").write_text("site,lat,lon\nA,41.2,-72.1\nB,42.5,-71.3\nC,43.1,-70.9\n")
    data = grid.filter(like="Bus1")
    files = {"a": (data.iloc[:150, : columns[0]], 0), "b": (data.iloc[150:300, : columns[1]], 0)}
    rows, text = ranked(tmp_path, files, capsys)
    assert rows.availability.to_dict() == {"Bus1": availability}
    assert "Bus1:f" in text and "sites.csv" in text


def test_events_without_dates_are_not_compared(grid, tmp_path):
    for bus in range(1, 6):
        grid.filter(like=f"Bus{bus}").to_csv(tmp_path / f"{bus}.csv")
    assert [main(["inspect", str(tmp_path), "--fail-under", "0", *more]) for more in ([], ["--merge"])] == [0, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="only there may a name be any bytes")
def test_names_in_another_encoding(grid, tmp_path):
    (tmp_path / os.fsdecode(b"m\xfcll.csv")).touch()
    (tmp_path / os.fsdecode(b"S\xfcd.csv")).write_text(grid["Bus1:f"].rename("f").iloc[:90].to_csv())
    code = "import sys, banasdr; banasdr.diagnostics.inspection.inspect; from banasdr.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "inspect", ".", "--details", "--report", "page.html", "--csv", "rows.csv"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "utf-8"}, capture_output=True)
    assert done.returncode == 2 and "m?ll.csv" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize("stagger", [0, 2])
@pytest.mark.parametrize(
    "pattern",
    [
        "{name}-{t:%Y%m%d-%H%M%S}",
        "{t:%y%m%d,%H%M%S},0,{name},PMU1,Acme",
        "{t:%Y/%m/%d}/{name}/PMU_{t:%M%S}",
        "{name}_PMU_{t:%d-%m-%Y_%H-%M-%S}",
        "{name}/pmu_{k:04}",
        "{name}/data_{t:%s}",
        "{name}_{t.month}-{t.day}-{t.year}_{t:%H%M%S}",
        "{name}-{t:%a-%b-%d-%I%M%S%p}",
        "week{t:%V}/{name}_day{t.day}_{t:%M%S}",
    ],
)
def test_a_lost_file_is_its_own_pmus_whatever_the_names(grid, tmp_path, pattern, stagger):
    """Across midnight, beside a backup, and where one PMU has fewer columns."""
    for bus, name in enumerate(["Alder", "Birch", "Big_Oak"]):
        data = grid.filter(like=f"Bus{bus + 3}").set_axis(["V Mag", "V Ang", "I Mag", "I Ang", "Freq"], axis=1)
        data = data.iloc[::10, : 5 - bus // 2].set_axis(START + pd.to_timedelta(data.index[::10], "s").round("ms"))
        for k, part in data.groupby(np.arange(-3 * stagger * bus, len(data) - 3 * stagger * bus).clip(0) // 90):
            for folder in ["in", "in/backup"][: 0 if (name, k) == ("Birch", 2) else 1 + (k == 0)]:
                path = tmp_path / folder / f"{pattern.format(name=name, t=part.index[0], k=k)}.csv"
                path.parent.mkdir(parents=True, exist_ok=True)
                part.to_csv(path)
    assert main(["inspect", str(tmp_path / "in"), "--csv", str(tmp_path / "rows.csv"), "--fail-under", "99"]) == 3
    rows = pd.read_csv(tmp_path / "rows.csv", index_col=0)
    assert rows.availability.to_dict() == pytest.approx({"Alder": 1, "Birch": 0.75, "Big_Oak": 1})


def test_a_day_that_the_whole_fleet_lost_is_a_gap(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for day in (0, 2):
        times = pd.date_range(START.floor("D") + pd.Timedelta(day, "D"), periods=8640, freq="10s")
        pd.Series(np.random.default_rng(day).normal(60, 0.01, 8640), times, name="A:f").to_csv(folder / f"{day}.csv")
    assert main(["inspect", str(folder), "--csv", str(tmp_path / "rows.csv"), "--fail-under", "99"]) == 3
    assert pd.read_csv(tmp_path / "rows.csv").availability.tolist() == pytest.approx([2 / 3], abs=1e-3)


def layout(tmp_path, grid, names, pattern, lost=(), start=START):
    """The availability of each row, for PMUs with one header and four files each."""
    for bus, name in enumerate(names):
        data = plain(grid, bus + 3).iloc[::10]
        data = data.set_axis(start + pd.to_timedelta(data.index, "s").round("ms"))
        for k, part in data.groupby(np.arange(len(data)) // 90):
            if (bus, k) not in lost:
                path = tmp_path / "in" / f"{pattern(name, part.index[0], k)}.csv"
                path.parent.mkdir(parents=True, exist_ok=True)
                part.to_csv(path)
    assert main(["inspect", str(tmp_path / "in"), "--csv", str(tmp_path / "rows.csv")]) == 0
    return pd.read_csv(tmp_path / "rows.csv", dtype={"station": str}, index_col=0).availability.to_dict()


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        ("1 2 12", "{t:%Y-%m-%d}/{name}/{t:%H%M%S}"),
        ("4711 4712 2359", "{t:%Y/%m/%d}/{name}/{t:%M%S}"),
        ("69kV 46kV 34kV", "Alder_{t:%Y%m%d_%H%M%S}_{name}"),
        ("10.0.0.1 10.0.0.2 10.0.1.1", "{t:%Y-%m-%d}/{name}_{t:%H%M%S}"),
        ("Alder Alder_2 Alder3", "{name}_{t:%Y%m%d%H%M%S}"),
        ("Sun_Valley Del_Mar Birch", "{name}_{t:%Y%m%d_%H%M%S}"),
        ("Alder Birch Cedar", "{name}/{t:%Y%m%d_%H%M%S}_{uuid}"),
        ("Alder Birch Cedar", "{name}/part-{uuid.hex:.8}"),
        ("Alder_Birch Birch_Alder Cedar_Alder", "{name}/{t:%Y%m%d_%H%M%S}"),
    ],
)
def test_whatever_tells_pmus_apart_names_their_rows(grid, tmp_path, names, pattern):
    def path(name, t, _):
        return pattern.format(name=name, t=t, uuid=uuid.uuid5(uuid.NAMESPACE_OID, f"{name}{t}"))

    shares = layout(tmp_path, grid, names.split(), path, {(1, 2)})
    assert shares == pytest.approx(dict(zip(names.split(), (1, 0.75, 1), strict=True)))


@pytest.mark.parametrize("change", ["backfill/{}".format, "{}_retry".format, "{} (1)".format, str.upper])
def test_files_that_came_late_are_still_their_pmus(grid, tmp_path, change):
    def pattern(name, t, k):
        return (change if name == "Birch" and k in (1, 2) else str)(f"{name}_{t:%Y%m%d_%H%M%S}")

    assert list(layout(tmp_path, grid, ["Alder", "Birch", "Cedar"], pattern).values()) == [1, 1, 1]


@pytest.mark.parametrize("names", ["601 602 603", "Alder Birch Cedar"])
@pytest.mark.parametrize(
    ("early", "late"), [("done/{t:%Y%m%d}/{}_{t:%H%M%S}", "current/{}"), ("pdc1/{}_{t:%H%M%S}", "pdc2/{}_{t:%H%M%S}")]
)
def test_a_pmu_keeps_its_row_when_its_files_move(grid, tmp_path, names, early, late):
    shares = layout(tmp_path, grid, names.split(), lambda name, t, k: (late if k == 3 else early).format(name, t=t))
    assert shares == dict.fromkeys(names.split(), 1)


def test_a_day_after_a_tag_is_no_device(grid, tmp_path):
    shares = layout(tmp_path, grid, ["PMU"], lambda _, t, k: f"PMU_{t:%d%b%Y_%H%M%S}", start=START - pd.Timedelta("1D"))
    assert shares == {"PMU": 1}


@pytest.mark.parametrize("names", ["Alder Birch", "IDCODE_1 IDCODE_4", "id=1 id=4", "10.1.4.21 10.1.4.24"])
def test_pmus_that_take_turns_under_other_names_get_a_row_each(grid, tmp_path, names):
    lost = {(0, 2), (0, 3), (1, 0), (1, 1)}
    shares = layout(tmp_path, grid, names.split(), lambda name, t, k: f"{name}/{t:%Y%m%d_%H%M%S}", lost)
    assert shares == dict.fromkeys(names.split(), 0.5)


def test_a_column_that_names_the_device_sorts_the_files(grid, tmp_path, capsys):
    tables = [
        plain(grid, 1 + 2 * (k // 2)).iloc[150 * k :][:150].assign(PMU=["Alder", "Birch"][k // 2]) for k in range(4)
    ]
    tables[1].iloc[70:73] = None  # a historian blanks whole rows
    rows, _ = ranked(tmp_path, {f"export_{k}": (table, 0) for k, table in enumerate(tables)}, capsys)
    assert rows.availability.to_dict() == {"Alder": 0.495, "Birch": 0.5}


@pytest.mark.parametrize(
    ("name", "odd"), [(7, 7.0), (7, "007"), (7, 0), ("Alder", "ALDER"), ("Alder", "No Data"), (7, "")]
)
def test_another_spelling_or_a_dropout_names_no_other_device(grid, tmp_path, capsys, name, odd):
    files = {f"x_{k}": (plain(grid, 1).iloc[150 * k :][:150].assign(PMU=odd if k == 1 else name), 0) for k in range(3)}
    assert ranked(tmp_path, files, capsys)[0].availability.to_dict() == {name: 1}


def test_a_few_frames_lost_where_the_columns_change_are_a_gap(grid, tmp_path, capsys):
    data = grid.filter(like="Bus1")
    rows, _ = ranked(tmp_path, {0: (data.iloc[:150, :4], 0), 1: (data.iloc[153:300], 0)}, capsys)
    assert rows.longest_gap.tolist() == [0.1]


def test_slow_tables_and_saved_results_are_no_pmus(grid, tmp_path, capsys):
    data, scada = grid.filter(like="Bus1").iloc[:300], grid.filter(like="Bus3").iloc[::120]
    recover(data).save(tmp_path / "saved.nc")
    rows, text = ranked(tmp_path, {"a": (data, 0), "scada": (scada, 0)}, capsys)
    assert rows.availability.to_dict() == {"Bus1": 1} and "own recording: scada.csv" in text
