"""The output is the input with the changes file applied, in every format. Other libraries write and read the files."""

import comtrade
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr

from banasdr.cli import main

START, RATE, FRAMES = pd.Timestamp("2024-03-01 12:00"), 25, 150
CHANNELS = ["A_vm", "A_va", "A_f"]
TEXT = ["Site", "Comment", "Serial"]


def recording(seed):
    """Lost cells and rows, a marker, invalid frames, a repeated row, a comment and other text."""
    rng, k = np.random.default_rng(seed), np.arange(FRAMES)
    swing = np.sin(k / 9 + seed)
    columns = {
        "time": START + pd.to_timedelta(k * 1000 // RATE, "ms"),
        "A_vm": (230 + swing + rng.normal(0, 0.02, FRAMES)).round(2),
        "A_va": (40 + 3 * swing + rng.normal(0, 0.02, FRAMES)).round(2),
        "A_f": (50 + 0.05 * swing + rng.normal(0, 0.01, FRAMES)).round(2),
        "A_STAT": np.where(rng.random(FRAMES) < 0.03, 0x8000, 0x40),
        "Site": "345kV",
        "Comment": np.where(k == rng.integers(FRAMES), "=TRIP", None),
        "Serial": [f"{number:04}" for number in rng.integers(0, 900, FRAMES)],
    }
    data = pd.DataFrame(columns).astype({"Comment": "str"})
    data[CHANNELS] = data[CHANNELS].mask(rng.random((FRAMES, 3)) < 0.03)
    data.loc[rng.integers(FRAMES), "A_vm"] = -9999
    rows = np.flatnonzero((rng.random(FRAMES) > 0.04) | (k == 0) | (k == FRAMES - 1) | data.Comment.notna())
    again = data.iloc[[rng.choice(rows)]].assign(A_f=50.5)
    return pd.concat([data.iloc[rows], again]).sort_index(kind="stable").reset_index(drop=True)


def as_long(data):
    return data.melt(["time", *TEXT], var_name="tag").sort_values("time", kind="stable", ignore_index=True)


def seconds(data):
    return data.assign(time=(data.time - START).dt.total_seconds())


def dated(data):
    return data.assign(time=START + pd.to_timedelta(data.time, "s"))


def write_netcdf(data, path, **options):
    variables = {
        name: ("time", data[name].fillna("" if name in TEXT else np.nan).to_numpy()) for name in data.columns[1:]
    }
    packed = (
        {"A_f": {"dtype": "i2", "scale_factor": 0.001, "add_offset": 50, "_FillValue": -32000}} if "A_f" in data else {}
    )
    xr.Dataset(variables, {"time": data.time.to_numpy()}).to_netcdf(path, encoding=packed, **options)


def write_matlab(data, path):
    text = data[TEXT].fillna("").to_numpy(object)
    arrays = {name: seconds(data)[name].to_numpy() for name in ("time", *CHANNELS, "A_STAT")}
    scipy.io.savemat(path, {"pmu": arrays} | dict(zip(TEXT, text.T, strict=True)), oned_as="column")


def read_matlab(path):
    found = scipy.io.loadmat(path, simplify_cells=True)
    text = {name: [cell if len(cell) else None for cell in found[name]] for name in TEXT}
    return dated(pd.DataFrame(found["pmu"] | text))


def write_matlab_hdf5(data, path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name in ("time", *CHANNELS, "A_STAT"):
            file[name] = seconds(data)[name].to_numpy(float)[None]
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def read_matlab_hdf5(path):
    with h5py.File(path) as file:
        return dated(pd.DataFrame({name: array[0] for name, array in file.items()}))


def write_comtrade(data, path, kind):
    missing = {"ASCII": 99999, "BINARY": -32768, "BINARY32": -(2**31), "FLOAT32": np.nan}[kind]
    stored = (data[CHANNELS].replace(-9999, np.nan) / 0.01).round().fillna(missing).to_numpy()
    stamps, bits = (seconds(data).time * 1e6).round().astype(int), data.A_STAT.to_numpy()[:, None] >> np.arange(16) & 1
    lines = [
        *("Grid,1,2013", "19,3A,16D"),
        *(f"{k + 1},{name},,A,,0.01,0,0,-32767,32767,1,1,P" for k, name in enumerate(CHANNELS)),
        *(f"{k + 1},A_{'TRG1' if k == 0 else k},S{k:X},A,0" for k in range(16)),
        *("50", "0", f"0,{len(data)}", *["01/03/2024,12:00:00.000000"] * 2, kind, "1", "0,0", "0,0\n"),
    ]
    if kind == "ASCII":
        rows = np.c_[data.index + 1, stamps, stored, bits].astype(int)
        content = "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
    else:
        analog = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}[kind]
        rows = np.zeros(len(data), [("n", "<u4"), ("t", "<u4"), ("a", analog, 3), ("d", "<u2")])
        rows["n"], rows["t"], rows["a"], rows["d"] = data.index + 1, stamps, stored, data.A_STAT
        content = rows.tobytes()
    if path.suffix == ".cff":
        marks = "--- file type: CFG ---\n", f"--- file type: DAT {kind}: {len(content)} ---\n"
        path.write_bytes((marks[0] + "\n".join(lines) + marks[1]).encode() + content)
    else:
        path.write_text("\n".join(lines))
        path.with_suffix(".dat").write_bytes(content)


def read_comtrade(path):
    record = comtrade.load(str(path), use_double_precision=True, use_numpy_arrays=True)
    columns = {"time": record.time, **dict(zip(record.analog_channel_ids, record.analog, strict=True))}
    return dated(pd.DataFrame(columns | {"A_STAT": (1 << np.arange(16)) @ np.array(record.status)}))


def write_excel(data, path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        data.to_excel(book, index=False)
        for cell in (cell for row in book.sheets["Sheet1"] for cell in row if cell.data_type == "f"):
            cell.data_type = "s"


AS_TEXT = dict.fromkeys(TEXT, "str")
FORMATS = {
    ".csv": (lambda data, path: data.to_csv(path, index=False), lambda path: pd.read_csv(path, dtype=AS_TEXT)),
    ".parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    ".xlsx": (write_excel, lambda path: pd.read_excel(path, engine="openpyxl", dtype=AS_TEXT)),
    ".nc": (
        lambda data, path: write_netcdf(data, path, engine="h5netcdf"),
        lambda path: xr.load_dataset(path).to_dataframe().reset_index().replace("", np.nan),
    ),
}
FORMATS["classic.nc"] = lambda data, path: write_netcdf(data, path, engine="scipy"), FORMATS[".nc"][1]
TABLES = list(FORMATS)
FORMATS |= {".mat": (write_matlab, read_matlab), "hdf5.mat": (write_matlab_hdf5, read_matlab_hdf5)}
for kind, suffix in (("ASCII", "cfg"), ("BINARY", "cfg"), ("BINARY32", "cfg"), ("FLOAT32", "cff")):
    FORMATS[f"{kind}.{suffix}"] = lambda data, path, kind=kind: write_comtrade(data, path, kind), read_comtrade


def by_frame(data):
    time = pd.to_datetime(data.time, format="ISO8601")
    return data.drop(columns="time").set_axis(((time - START).dt.total_seconds() * RATE).round().astype(int))


def repair(source, output):
    assert main(["recover", str(source), "-o", str(output), "--model", "dynamics", "--no-progress"]) == 0
    return pd.read_csv(output.with_suffix(".changes.csv")).dropna(subset="frame").astype({"frame": int})


def applied(rows, changes):
    """One row for each frame. Only the site, which every row states, is known of an absent one."""
    expected = rows[~rows.index.duplicated()].reindex(range(FRAMES))
    expected = expected.astype(dict.fromkeys(expected.columns.difference(TEXT), float))
    listed = changes.dropna(subset="channel")
    for change in pd.concat([listed[listed.flag == "merged"], listed[listed.flag != "merged"]]).itertuples():
        expected.loc[change.frame, change.channel.replace("pmu.", "")] = change.new
    return expected


def assert_same(found, expected):
    found = found[expected.columns].astype(expected.dtypes)
    pd.testing.assert_frame_equal(found, expected, check_names=False, check_index_type=False, rtol=1e-13, atol=0)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", FORMATS)
def test_a_wide_table_in_its_own_format(name, seed, tmp_path):
    write, read = FORMATS[name]
    write(recording(10 * list(FORMATS).index(name) + seed), source := tmp_path / f"in{name}")
    changes, before = repair(source, output := tmp_path / f"out{name}"), by_frame(read(source))
    expected = applied(before, changes)
    if "Site" in before and name != ".mat":
        expected["Site"] = "345kV"
    assert_same(by_frame(read(output)), expected)
    assert not expected[CHANNELS].isna().any().any()
    # The repeated row is listed, and so is the one reading that it loses.
    [frame], merged = before.index[before.index.duplicated()], changes[changes.flag == "merged"]
    assert (set(merged.frame), merged.channel.isna().sum()) == ({frame}, 1)
    assert np.isclose(np.r_[merged.old, merged.new], 50.5).any()


@pytest.mark.parametrize("source", TABLES[:4])
@pytest.mark.parametrize("output", TABLES[:3])
def test_a_table_in_another_format(source, output, tmp_path):
    FORMATS[source][0](recording(len(source + output)), path := tmp_path / f"in{source}")
    expected = applied(by_frame(FORMATS[source][1](path)), repair(path, tmp_path / f"out{output}"))
    assert_same(by_frame(FORMATS[output][1](tmp_path / f"out{output}")), expected.assign(Site="345kV"))


@pytest.mark.parametrize("name", TABLES)
def test_a_long_table(name, tmp_path):
    write, read = FORMATS[name]
    rng, data = np.random.default_rng(len(name)), as_long(recording(len(name)))
    data = data[(rng.random(len(data)) > 0.03) | (data.tag == "A_STAT")].reset_index(drop=True)
    write(data if len(name) % 2 else data.sort_values("tag", kind="stable", ignore_index=True), tmp_path / f"in{name}")
    changes = repair(tmp_path / f"in{name}", tmp_path / f"out{name}")
    before, after = (by_frame(read(tmp_path / f"{side}{name}")) for side in ("in", "out"))
    assert len(after) == 4 * FRAMES
    for tag, rows in before.groupby("tag"):
        own = changes[changes.channel == tag].assign(channel="value")
        expected = applied(rows.drop(columns="tag"), own).assign(Site="345kV")
        assert_same(after[after.tag == tag], expected)


@pytest.mark.parametrize("name", FORMATS)
def test_consecutive_files_with_a_gap_at_their_seam(name, tmp_path):
    write, read = FORMATS[name]
    data, folder = recording(len(name)), tmp_path / "in"
    folder.mkdir()
    for label, own in (("b", by_frame(data).index < 72), ("a", by_frame(data).index > 77)):
        write(data[own].reset_index(drop=True), folder / f"{label}{name}")
    assert main(["recover", str(folder), "-o", str(tmp_path / "out")]) == 0
    before, after, changes = [], [], []
    for label, first in (("b", 0), ("a", 75)):
        output = tmp_path / "out" / f"{label}{name}"
        for tables, path in ((before, folder / output.name), (after, output)):
            tables.append(by_frame(read(path)).replace({None: np.nan}))
        listed = pd.read_csv(output.with_suffix(".changes.csv")).dropna(subset="frame").astype({"frame": int})
        changes.append(listed.assign(frame=listed.frame + first))
    expected = applied(pd.concat(before), pd.concat(changes)).drop(columns="Site", errors="ignore")
    if name.endswith(("cfg", "cff")):  # its reader counts time from each file's own start
        after[1].index += round((comtrade.load(str(output)).start_timestamp - START).total_seconds() * RATE)
    assert_same(pd.concat(after), expected)
    assert (len(after[0]), expected[CHANNELS].isna().any().any()) == (75, False)
