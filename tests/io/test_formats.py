"""The formats that are not text, and the way from any format to any other."""

import itertools
import sys
from datetime import datetime, time, timedelta

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import xarray as xr

from banasdr import InputError, io
from banasdr.io.formats import parquet
from banasdr.io.paths import output_suffix

WRITABLE = [".csv", ".tsv", ".csv.gz", ".parquet", ".xlsx", ".nc"]


@pytest.mark.parametrize(("seed", "suffixes"), list(enumerate(itertools.product(WRITABLE, repeat=2))))
def test_what_is_written_reads_back_the_same(seed, suffixes, tmp_path):
    rng = np.random.default_rng(seed)
    frames, rate = rng.integers(20, 60), rng.choice([10, 25, 30, 60, 120])
    names = ["A:vm", "Angle [rad]", 'odd, "name"', "=cmd()", "<script>", "B:p"]
    expected = rng.normal(size=(frames, 6)) * 10.0 ** rng.integers(-9, 9, 6)
    expected[rng.random(expected.shape) < 0.1] = np.nan
    seconds = np.arange(frames) / rate
    stamps = [seconds, pd.Timestamp("2024-01-31") + pd.to_timedelta(seconds, "s").round("ms")][seed % 2]
    frame = pd.DataFrame(expected, pd.Index(stamps, name="Time"), names).assign(Id=7, Site="North", STAT=0)
    frame.drop(frame.index[5:8]).to_csv(path := tmp_path / "start.csv")
    expected[5:8] = np.nan
    first = export = io.open_export(path)
    for step, suffix in enumerate(suffixes):
        changed = rng.random(expected.shape) < 0.2
        repaired = rng.normal(size=expected.shape).round(6)
        io.write(export, repaired, changed, path := tmp_path / f"{step}{suffix}")
        expected = np.where(changed, repaired, expected)
        export = io.open_export(path)
        np.testing.assert_array_equal(export.values, expected)
        assert (export.grid, export.channels) == (first.grid, first.channels)
        assert export.files[0].layout.status


def test_parquet_keeps_its_types_and_index_across_chunks(tmp_path, fill, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_CELLS", 1)
    index = pd.date_range("2024-01-31", periods=2500, freq="20ms", tz="Europe/Oslo", unit="ms")
    columns = {"A:vm": np.float32(1.25), "A:p": 3, "site": pd.Categorical(["x"] * 2500), "STAT": np.int16(0)}
    frame = pd.DataFrame(columns, index)
    frame.drop(index[1998:2003]).to_parquet(tmp_path / "in.parquet")
    back = pd.read_parquet(fill(io.open_export(tmp_path / "in.parquet"), name="out.parquet"))
    assert back.index.equals(index) and back.index.dtype == index.dtype
    pd.testing.assert_series_equal(back["A:vm"], frame["A:vm"], check_freq=False)
    assert back.iloc[2000].tolist() == [1.25, 1, "x", 0x0200]
    assert back.dtypes.equals(frame.dtypes)


def test_a_workbook_keeps_its_sheets_titles_and_text(tmp_path, fill):
    book = openpyxl.Workbook()
    book.active.append(["Exported by", "PDC 3"])
    sheet = book.create_sheet("PMU")
    rows = [
        (datetime(2024, 1, 31), time(0, 0, 0, 40_000 * k), "Bad" if k == 1 else 60 + k / 100) for k in (0, 1, 2, 4, 5)
    ]
    for row in [("Report",), (), ("Date", "Time", "=cmd()"), *rows]:
        sheet.append(row)
    sheet["C3"].data_type = "s"
    book.save(tmp_path / "in.xlsx")
    export = io.open_export(tmp_path / "in.xlsx")
    assert (export.rate, np.flatnonzero(np.isnan(export.values)).tolist()) == (25, [1, 3])
    back = openpyxl.load_workbook(fill(export, name="out.xlsx"))
    assert (back["Sheet"]["B1"].value, back["PMU"]["A1"].value, back["PMU"]["C3"].data_type) == (
        "PDC 3",
        "Report",
        "s",
    )
    assert [cell.value for cell in back["PMU"][7]] == [datetime(2024, 1, 31), time(0, 0, 0, 120_000), 1.25]


def test_a_missing_extra_is_named(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=r"banasdr\[excel\]"):
        io.read(save(b"PK", "in.xlsx"))


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_netcdf_keeps_its_variables(engine, tmp_path, fill):
    variables = {
        "vm": (("bus", "t"), np.full((2, 5), 1.25), {"units": "kV"}),
        "Freq": ("t", np.full(5, 1.25)),
        "kv": 500,
    }
    data = xr.Dataset(variables, {"t": np.arange(5) / 10, "bus": ["A:vm", "B:vm"]}, {"site": "North"})
    data.drop_isel(t=2).to_netcdf(tmp_path / "in.nc", engine=engine)
    export = io.open_export(tmp_path / "in.nc")
    assert sorted((c.quantity, c.unit) for c in export.channels) == [("f", ""), ("vm", "kV"), ("vm", "kV")]
    xr.testing.assert_identical(xr.load_dataset(fill(export, name="out.nc"), engine=engine), data)


SECONDS, READINGS = np.arange(6) / 30, np.arange(12.0).reshape(6, 2) + 20.5
STAMPS = [f"{datetime(2024, 1, 31) + timedelta(seconds=t):%Y-%m-%d %H:%M:%S.%f}" for t in SECONDS]
NAMES = np.array(["A:vm", "A:va"], object)


@pytest.mark.parametrize(
    "content",
    [
        {"sigs": np.c_[SECONDS, READINGS], "names": np.array(["time", "A:vm", "A:va"]), "step": 0.03},
        {"t": SECONDS, "data": READINGS.T, "labels": NAMES},
        {"pmu": {"time": SECONDS, "VoltageMag": READINGS[:, 0], "VoltageAng": READINGS[:, 1]}},
        {"PMU": {"Data": READINGS, "Signal_Name": NAMES, "Signal_Time": {"Signal_datenum": 739000 + SECONDS / 86400}}},
        {"t": SECONDS, "V": READINGS[:, 0] * np.exp(1j * np.radians(READINGS[:, 1]))},
        {"num": np.c_[SECONDS, READINGS], "txt": np.array([["Time", "A", "A"], ["T", "VM", "VA"]], object)},
        {"num": READINGS, "txt": np.array([["Time", *NAMES], *([stamp, "", ""] for stamp in STAMPS)], object)},
    ],
)
def test_matlab_layouts(content, tmp_path, fill):
    scipy.io.savemat(tmp_path / "in.mat", content)
    export = io.open_export(tmp_path / "in.mat")
    assert (export.rate, [channel.quantity for channel in export.channels]) == (30, ["vm", "va"])
    np.testing.assert_allclose(export.values, READINGS, rtol=1e-14)
    xr.testing.assert_equal(io.read(fill(export)), export.data)


def test_matlab_7_3(tmp_path):
    with h5py.File(path := tmp_path / "in.mat", "w", userblock_size=512) as file:
        file["t"], file["data"] = SECONDS[None], READINGS.T
        file["names"] = np.array([list(name.encode()) for name in NAMES], np.uint16).T
        file["names"].attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    data = io.read(path)
    assert (data.channel.values.tolist(), data.values.tolist()) == (NAMES.tolist(), READINGS.tolist())


@pytest.fixture
def phasors(save):
    """Two PMUs in float32, with per-row stamps. Frame 3 is absent, and B calls frame 1 invalid."""
    analog = [("A:1", "Pm", "A"), ("A:1", "Pa", "Rads"), ("B:1", "Pm", "V"), ("B:1", "Pa", "Rads"), ("B:x", "F", "Hz")]
    digital = [(f"TQ{k}", f"T{k}") for k in range(16)]
    digital += [(f"{pmu}:{'TRG1' if k == 0 else k}", f"S{k:X}") for pmu in "AB" for k in range(16)]
    lines = [
        *("Grid,1,2013", "53,5A,48D"),
        *(f"{k + 1},{name},{phase},,{unit},1,0,0,-9,9,1,1,P" for k, (name, phase, unit) in enumerate(analog)),
        *(f"{k + 1},{name},{phase},,0" for k, (name, phase) in enumerate(digital)),
        *("60", "0", "0,5", *["31/01/2024,12:00:00.000000"] * 2, "FLOAT32", "1", "0,0", "0,0"),
    ]
    rows = np.zeros(5, [("n", "<u4"), ("t", "<u4"), ("analog", "<f4", 5), ("digital", "<u2", 3)])
    rows["n"], rows["t"], rows["analog"] = np.arange(5) + 1, np.array([0, 1, 2, 4, 5]) * 1e6 / 30, [9, 1, 500, 2, 60]
    rows["digital"][1, 2], rows["analog"][4, 0] = 0x8000, np.finfo(np.float32).min
    save(rows.tobytes(), "in.dat")
    return save(lines, "in.cfg")


def test_comtrade_phasor_schema(phasors, fill):
    export = io.open_export(phasors)
    assert [(c.quantity, c.period is not None) for c in export.channels] == [
        ("im", 0),
        ("ia", 1),
        ("vm", 0),
        ("va", 1),
        ("f", 0),
    ]
    assert (export.rate, export.channels[1].unit) == (30, "rad")
    assert np.isnan(export.values).sum(1).tolist() == [0, 3, 0, 5, 0, 1]
    back = io.open_export(fill(export, name="out" + output_suffix(phasors)))
    assert (back.channels, np.isnan(back.values).any()) == (export.channels, False)


def test_comtrade_cut_short(phasors):
    data = phasors.with_suffix(".dat")
    data.write_bytes(data.read_bytes()[:-10])
    with pytest.raises(InputError, match="cut short"):
        io.read(phasors)


def test_inputs_are_never_overwritten_and_failures_leave_nothing(save, tmp_path):
    export = io.open_export(path := save(["t,A:vm", "0,1", "1,2"]))
    for name, cause in (("in.csv", "never overwritten"), ("out.mat", "only from MATLAB"), ("out.json", "choose")):
        with pytest.raises(InputError, match=cause):
            io.write(export, export.values, np.ones((2, 1)), tmp_path / name)
    for suffix in WRITABLE:
        with (
            pytest.raises(ValueError, match="only 1 of 2"),
            io.open_writer(export, tmp_path / f"out{suffix}") as writer,
        ):
            writer.write([[5.0]], [[True]])
    assert list(tmp_path.iterdir()) == [path]
