"""Workbooks, netCDF, MATLAB and COMTRADE hold more than a table, and all of it goes back out."""

import re
import zipfile
from datetime import datetime, timedelta

import comtrade
import h5netcdf
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import xarray as xr
from openpyxl.chart import LineChart, Reference
from openpyxl.styles import Font

from banasdr import InputError, io

FRAMES = [0, 1, 2, 5, 6, 7]


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    (sheet := book.active).title = "PMU data"
    sheet.append(["Time", "A:vm", "Feeder", "Note"])
    for row, k in enumerate(FRAMES, 2):
        moment = datetime(2024, 1, 31) + timedelta(seconds=k)
        sheet.append([moment, "Bad" if k == 1 else k + 0.5, "007", f'=IF(B{row}>0,"A1",B{row})'])
        sheet.cell(row, 2).number_format = "0.00"
    sheet.append(["Mean", "=AVERAGE(B2:B7)"])
    sheet["A1"].font, chart = Font(bold=True), LineChart()
    chart.add_data(Reference(sheet, 2, 2, 2, 7))
    sheet.add_chart(chart)
    (secret := book.create_sheet("secret")).sheet_state = "hidden"
    secret.append(["007", "='PMU data'!$B$7+B7"])
    book.save(tmp_path / "in.xlsx")
    return tmp_path / "in.xlsx"


def test_a_workbook_keeps_what_is_not_the_table_and_references_follow_the_rows(workbook, fill):
    book = openpyxl.load_workbook(path := fill(io.open_export(workbook), name="out.xlsx"))
    sheet, secret = book
    assert list(sheet.values)[4:] == [
        *((datetime(2024, 1, 31, 0, 0, k), 1.25, "007", None) for k in (3, 4)),
        *((datetime(2024, 1, 31, 0, 0, k), k + 0.5, "007", f'=IF(B{k + 2}>0,"A1",B{k + 2})') for k in (5, 6, 7)),
        ("Mean", "=AVERAGE(B2:B9)", None, None),
    ]
    assert (sheet["B3"].value, sheet["B5"].number_format, sheet["A1"].font.bold) == (1.25, "0.00", True)
    assert (secret.sheet_state, list(secret.values)) == ("hidden", [("007", "='PMU data'!$B$9+B7")])
    assert b"$B$2:$B$9" in zipfile.ZipFile(path).read("xl/charts/chart1.xml")


def test_formulas_keep_their_values_and_outlive_the_cell_that_they_shared(workbook, fill, tmp_path):
    """As Excel writes them: with their last values, and spelled only in the first cell of a range."""
    with zipfile.ZipFile(workbook) as old, zipfile.ZipFile(tmp_path / "shared.xlsx", "w") as new:
        for name in old.namelist():
            first = b'<f t="shared" ref="D2:D7" si="0">A2+1</f><v>8</v>'
            content = re.sub(rb"<f>IF\(B2.*?</c>", first + b"</c>", old.read(name))
            new.writestr(name, re.sub(rb"<f>IF.*?</c>", b'<f t="shared" si="0"/><v>9</v></c>', content))
    path = fill(io.open_export(tmp_path / "shared.xlsx", pass_through="Note"), name="out.xlsx")
    assert [openpyxl.load_workbook(path, data_only=only).active["D9"].value for only in (False, True)] == ["=A9+1", 9]


def test_another_format_is_refused_unless_one_sheet_is_named(workbook, fill, tmp_path):
    with pytest.raises(InputError, match=r"could not hold sheet 'secret'.*--sheet"):
        fill(io.open_export(workbook))
    assert list(tmp_path.iterdir()) == [workbook]
    assert len(fill(io.open_export(workbook, sheet="pmu data")).read_text().splitlines()) == 10


def test_times_with_a_zone_keep_it_in_a_sheet(tmp_path, fill):
    times = pd.date_range("2024-01-31", periods=5, freq="s", tz="Europe/Oslo")
    pd.DataFrame({"time": times, "A:vm": 1.5}).to_parquet(tmp_path / "in.parquet")
    back = pd.read_excel(fill(io.open_export(tmp_path / "in.parquet"), name="out.xlsx"), engine="openpyxl")
    assert pd.to_datetime(back.time).tolist() == times.tolist()


@pytest.mark.parametrize("unlimited", [False, True])
def test_netcdf_keeps_groups_packing_compression_and_cubes(unlimited, tmp_path, fill):
    with h5netcdf.File(tmp_path / "in.nc", "w") as file:
        file.attrs["title"] = "North"
        (group := file.create_group("pmu")).dimensions = {"time": None if unlimited else 6, "phase": 2, "line": 3}
        if unlimited:
            group.resize_dimension("time", 6)
        group.create_variable("time", ("time",), data=FRAMES).attrs["units"] = "seconds since 2024-01-31 06:00 -06:00"
        vm = group.create_variable("vm", ("time",), "i2", np.array([5, -32767, 901, 5, 5, 5]), compression="gzip")
        vm.attrs.update(scale_factor=0.25, valid_range=np.array([0, 900], "i2"))
        group.create_variable("cube", ("phase", "time", "line"), data=np.arange(36.0).reshape(2, 6, 3))
    export = io.open_export(tmp_path / "in.nc", zone="Asia/Tokyo")
    assert export.data.time[0] == np.datetime64("2024-01-31T12:00")
    assert np.flatnonzero(np.isnan(export.values)).tolist() == [1, 2, 3, 4]
    with h5netcdf.File(fill(export, 2.3, "out.nc")) as file:
        time, vm, cube = file["pmu"].variables.values()
        assert (file.attrs["title"], file["pmu"].dimensions["time"].isunlimited()) == ("North", unlimited)
        assert (time[:].tolist(), vm[:].tolist()) == (list(range(8)), [5, 9, 9, 9, 9, 5, 5, 5])
        assert (vm.dtype, vm.compression, vm.attrs["scale_factor"]) == ("i2", "gzip", 0.25)
        assert cube.dimensions == ("phase", "time", "line") and np.isnan(cube[:, 3:5]).all()
        np.testing.assert_array_equal(cube[:, FRAMES].ravel(), np.arange(36))
    with pytest.raises(InputError, match="could not hold pmu/cube"):
        fill(export)


def test_classic_netcdf_keeps_its_records(tmp_path, fill):
    data = xr.Dataset(
        {"kv": 345.0, "A_vm": ("t", np.full(8, 1.25, "f4"), {"note": "é"})}, {"t": np.arange(8, dtype="i2")}
    )
    data.drop_vars("kv").isel(t=FRAMES).assign(kv=("one", [345.0])).to_netcdf(
        tmp_path / "in.nc", engine="scipy", unlimited_dims="t"
    )
    back = xr.load_dataset(fill(io.open_export(tmp_path / "in.nc"), name="out.nc"), engine="scipy")
    xr.testing.assert_identical(back.squeeze(), data)
    assert back.encoding["unlimited_dims"] == {"t"}


def test_letters_in_netcdf_survive_restored_rows(tmp_path, fill):
    with h5py.File(tmp_path / "in.nc", "w") as file:
        file["time"], file["A_vm"] = FRAMES, np.full(6, 1.25)
        letter = h5py.h5t.C_S1.copy()  # it ends in a zero, as the netCDF library makes it
        h5py.h5d.create(file.id, b"state", letter, h5py.h5s.create_simple((6, 2))).write(
            h5py.h5s.ALL, h5py.h5s.ALL, np.array([["o", "k"], ["n", "o"]] * 3, "S1"), letter
        )
    with h5py.File(fill(io.open_export(tmp_path / "in.nc"), name="out.nc")) as file:
        assert list(map(b"".join, file["state"])) == [b"ok", b"no", b"ok", b"", b"", b"no", b"ok", b"no"]


def test_parquet_keeps_lists_categories_large_integers_and_a_filtered_index(tmp_path, fill):
    kinds = pd.Categorical(list("abababab"), ["z", "b", "a"], ordered=True)
    columns = {"t": np.arange(8.0), "A:vm": 1.25, "kind": kinds, "id": 2**60 + 3 * np.arange(8), "list": [[1, 2]] * 8}
    data = pd.DataFrame(columns, np.arange(100, 108).tolist()).iloc[FRAMES]
    data.to_parquet(tmp_path / "in.parquet", compression="zstd")
    path = fill(export := io.open_export(tmp_path / "in.parquet"), name="out.parquet")
    assert pq.read_table(path).take(FRAMES).to_pylist() == pq.read_table(tmp_path / "in.parquet").to_pylist()
    assert pq.read_schema(path) == pq.read_schema(tmp_path / "in.parquet")
    assert pq.read_metadata(path).row_group(0).column(0).compression == "ZSTD"
    back = pd.read_parquet(path)
    assert (back.index.tolist(), back.kind.dtype) == (list(range(100, 108)), kinds.dtype)
    with pytest.raises(InputError, match="could not hold column 'list'"):
        fill(export)


def test_a_column_of_text_gets_a_type_only_if_every_cell_survives(save, fill, monkeypatch):
    monkeypatch.setattr("banasdr.io.formats.text.CHUNK", 2000)
    rows = [f"{k},{k}.5,{k % 7},{'A7' if k == 599 else k % 7},{2**60 + k},{k % 7:03}" for k in range(600)]
    table = pq.read_table(fill(io.open_export(save(["t,A:vm,Id,Bay,Key,Feeder", *rows])), name="out.parquet"))
    assert table.schema.types == [pa.int64(), pa.float64(), pa.int64(), pa.string(), pa.int64(), pa.string()]
    assert list(table.to_pylist()[-1].values()) == [599, 599.5, 4, "A7", 2**60 + 599, "004"]


def test_matlab_keeps_classes_shapes_and_other_variables(tmp_path, fill):
    content = {
        "time": np.array([*FRAMES, 8.0])[None],
        "pmu": {"V": np.full((6, 1), 3 + 4j), "P": np.ones((6, 1), np.float32) / 4, "site": "North"},
        "Tap": np.full((6, 1), 7, np.int16),
        "cube": np.ones((2, 6, 2)),
        "gains": np.eye(2, dtype=np.uint8),
    }
    scipy.io.savemat(tmp_path / "in.mat", content, do_compression=True)
    export = io.open_export(tmp_path / "in.mat")
    assert export.frames == 8 and any("one longer" in note for note in export.notes)
    back = scipy.io.loadmat(fill(export, 2, "out.mat"))
    pmu = back["pmu"][0, 0]
    assert (back["time"].tolist(), pmu["site"].item(), pmu["P"].dtype) == ([list(range(9))], "North", "f4")
    np.testing.assert_array_equal(pmu["V"][FRAMES], content["pmu"]["V"])
    np.testing.assert_allclose(pmu["V"][3], 2 * np.exp(1j * np.radians(2)))
    assert (back["Tap"].dtype, back["gains"].dtype, back["cube"].shape) == ("i2", "u1", (2, 8, 2))


def test_a_timetable_is_refused_by_name(tmp_path):
    with h5py.File(path := tmp_path / "in.mat", "w", userblock_size=512) as file:
        file["TT"] = np.arange(6, dtype="u4")[None]
        file["TT"].attrs.update(MATLAB_class=np.bytes_("timetable"), MATLAB_object_decode=3)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    with pytest.raises(InputError, match="TT is a timetable"):
        io.read(path)


@pytest.fixture
def record(save):
    """ASCII COMTRADE with one frequency, and whichever lines of its configuration a test changes."""

    def make(rows, revision=",2013", rates=("1", "50,6"), start="14/03/2024,10:00:00.000000", tail=(), side="P"):
        save(rows, "in.dat")
        analog = f"1,Freq,,,Hz,0.001,0,0,-99998,99998,1,1,{side}"
        return save([f"Site,1{revision}", "1,1A,0D", analog, "50", *rates, start, start, "ASCII", "1", *tail], "in.cfg")

    return make


ROWS = [f"{k + 1},{20_000 * k},{50_000 + k}" for k in range(6)]


@pytest.mark.parametrize(
    ("lines", "start"),
    [
        ({"revision": "", "start": "03/04/24,10:00:00.000000"}, "2024-03-04T10:00"),
        ({"start": "03/04/2024,10:00:00"}, "2024-04-03T10:00"),
        ({"tail": ["-5h30,-5h30", "0,0"]}, "2024-03-14T15:30"),
        ({"tail": ["+1,x", "0,0"]}, "2024-03-14T09:00"),
    ],
)
def test_the_start_of_comtrade(lines, start, record):
    path = record(ROWS, **lines)
    assert io.read(path).time[0] == np.datetime64(start)
    assert (io.read(path, zone="Asia/Tokyo").time[0] == np.datetime64(start)) == ("tail" in lines)


def test_comtrade_is_read_to_its_end_and_written_for_any_reader(record, save, fill):
    save(["A note."], "in.hdr")
    export = io.open_export(record([ROWS[0], "2,20000,", "", ROWS[2], *ROWS[4:]], rates=("1", "50,3"), side="s"))
    assert all(re.search(words, " ".join(export.notes)) for words in ("declares 3 samples", "secondary.*Freq"))
    back = comtrade.load(str(path := fill(export, 50.0204, "out.cfg")), use_double_precision=True)
    assert path.with_suffix(".dat").read_text().splitlines() == [
        ROWS[0],
        "2,20000,50020",
        ROWS[2],
        "4,60000,50020",
        *ROWS[4:],
    ]
    assert (back.total_samples, back.hdr) == (6, "A note.\n")


def test_microseconds_that_wrap_go_on_counting(record, fill):
    rows = [f"{k + 1},{(4294 + k) * 10**6 % 2**32},1250" for k in range(6)]
    export = io.open_export(record(rows[:3] + rows[4:], rates=("0", "0,5")))
    assert (export.rate, export.frames) == (1, 6)
    assert fill(export, name="out.cfg").with_suffix(".dat").read_text().splitlines() == rows


def test_two_rates_need_a_choice(record, fill):
    path = record([f"{k},,1250" for k in range(1, 7)], rates=("2", "50,3", "25,6"))
    with pytest.raises(InputError, match=r"rate changes.*--rate"):
        io.read(path)
    assert io.read(fill(io.open_export(path, rate=50), name="out.cfg")).shape == (9, 1)
    assert io.read(path, time="none").shape == (6, 1)


def test_data_without_its_configuration_is_refused(save):
    with pytest.raises(InputError, match=r"no lone\.cfg"):
        io.read(save(ROWS, "lone.dat"))


def test_stat_words_and_angles_pair_by_circuit_and_name_in_any_order(save):
    analogs = [("X_B-PM1", "Pm", "V"), ("X_B-PM2", "Pm", "A"), ("X_B-PA2", "Pa", "deg"), ("X_B-PA1", "Pa", "deg")]
    lines = [
        *("Grid,1,2013", "37,5A,32D"),
        *(f"1,{name},{phase},B,{unit},1,0,0,-9,9,1,1,P" for name, phase, unit in analogs),
        "1,X_A:F,F,A,Hz,1,0,0,-9,9,1,1,P",
        *(f"1,{pmu}:{'TRG1' if k == 0 else k},S{k:X},,0" for pmu in "AB" for k in range(16)),
        *("60", "1", "30,2", *["31/01/2024,12:00:00.000000"] * 2, "ASCII", "1"),
    ]
    save([f"{k},,5,5,5,5,60" + ",0" * 31 + ",1" for k in (1, 2)], "in.dat")
    data = io.read(save(lines, "in.cfg"))
    assert data.quantity.values.tolist() == ["vm", "im", "ia", "va", "f"]
    assert data.terminal.values[:4].tolist() == ["X_B-1", "X_B-2", "X_B-2", "X_B-1"]
    assert np.isnan(data.values[0]).tolist() == [True] * 4 + [False]


def test_parquet_with_categories_in_several_row_groups_keeps_every_row(tmp_path, fill):
    data = pd.DataFrame({"t": np.arange(600) / 10, "A:vm": np.arange(600) + 0.5, "Event": pd.Categorical(["x"] * 600)})
    data.to_parquet(tmp_path / "in.parquet", row_group_size=200)
    pd.testing.assert_frame_equal(
        pd.read_parquet(fill(io.open_export(tmp_path / "in.parquet"), name="o.parquet")), data
    )


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_restored_integers_of_netcdf_are_empty_to_xarray(engine, tmp_path, fill):
    columns = {"vm": ("time", np.add(FRAMES, 0.5)), "breaker": ("time", np.array([0, 0, 1, 1, 0, 0], "i1"))}
    xr.Dataset(columns, {"time": np.divide(FRAMES, 10)}).to_netcdf(tmp_path / "in.nc", engine=engine)
    back = xr.load_dataset(fill(io.open_export(tmp_path / "in.nc"), name="out.nc"), engine=engine)
    np.testing.assert_array_equal(back.breaker, [0, 0, 1, np.nan, np.nan, 1, 0, 0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("revision", "marker"), [("", "999999"), ("", ""), (",1999", "99999")])
def test_comtrade_markers_and_a_date_that_can_only_be_month_first(revision, marker, save):
    start = "03/14/2024,10:00:00.000"
    save([f"{k + 1},{k * 20_000},{marker if k == 2 else k}" for k in range(6)], "in.dat")
    analog = "1,Freq,,,Hz,0.001,50,0,-9999,9999"
    data = io.read(save([f"Site,1{revision}", "1,1A,0D", analog, "50", "1", "50,6", start, start, "ASCII"], "in.cfg"))
    assert data.time[0] == np.datetime64("2024-03-14T10:00") and np.flatnonzero(data.isnull()).tolist() == [2]


def test_matlab_version_4_is_written_as_itself(tmp_path, fill):
    scipy.io.savemat(tmp_path / "in.mat", {"t": np.divide(FRAMES, 10), "vm": np.full(6, 1.25)}, format="4")
    path = fill(io.open_export(tmp_path / "in.mat"), name="out.mat")
    assert scipy.io.matlab.matfile_version(path)[0] == 0
    assert scipy.io.loadmat(path)["vm"].ravel().tolist() == [1.25] * 8


def test_restored_rows_get_their_durations(tmp_path, fill):
    data = pd.DataFrame({"time": pd.to_timedelta(np.arange(8) * 40, "ms"), "A:vm": 1.25, "Delay": pd.Timedelta("1s")})
    data.iloc[FRAMES].to_parquet(tmp_path / "in.parquet", index=False)
    back = pd.read_parquet(fill(io.open_export(tmp_path / "in.parquet"), name="out.parquet"))
    pd.testing.assert_frame_equal(back, data)
