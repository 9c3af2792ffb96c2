"""Columns of durations: as the time, and beside it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import banasdr
from banasdr.io import cells, open_export, write

SECONDS = np.arange(60) / 50


def convert(source, output):
    export = open_export(source)
    write(export, export.values, np.zeros(export.values.shape, bool), output)
    return output


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_duration_goes_to_csv_with_its_meaning(unit, tmp_path):
    spans = pd.Series(np.resize([5, -1500, 0, 400_000_000], 60).astype(f"m8[{unit}]")).where(SECONDS != 0.1)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(SECONDS, "s")
    pd.DataFrame({"time": times, "f": 60 + SECONDS, "latency": spans}).to_parquet(tmp_path / "in.parquet")
    written = pd.read_csv(convert(tmp_path / "in.parquet", tmp_path / "out.csv"))["latency"]
    assert pd.to_timedelta(written).astype("m8[ns]").equals(spans.astype("m8[ns]"))


@pytest.mark.parametrize("start", [0, -0.5, 86_399.5, 108_000, 359_999.5, 360_000, -360_000.5, 4e7])
def test_elapsed_time_reads_back_from_csv_and_gets_its_absent_rows(start, tmp_path):
    table = pd.DataFrame(
        {"f": 60 + SECONDS, "elapsed": pd.to_timedelta(np.rint(1000 * (SECONDS + start)).astype(int) * 10**6)}
    )
    table.to_parquet(tmp_path / "in.parquet")
    lines = convert(tmp_path / "in.parquet", tmp_path / "out.csv").read_text().splitlines(keepends=True)
    (tmp_path / "cut.csv").write_text("".join(lines[:5] + lines[6:]))
    np.testing.assert_allclose(banasdr.read(tmp_path / "cut.csv").time, SECONDS + start, rtol=1e-15, atol=1e-9)
    assert pd.to_timedelta(pd.read_csv(convert(tmp_path / "cut.csv", tmp_path / "back.csv")).elapsed).equals(
        table.elapsed
    )


@pytest.mark.parametrize("name, varies", [("latency", False), ("latency", True), ("frame_time", False)])
def test_a_duration_beside_a_numeric_time_is_not_the_time(name, varies, tmp_path):
    spans = pd.to_timedelta(20 + varies * np.arange(60) % 7, "ms")
    table = pd.DataFrame({name: spans, "t": SECONDS, "f": 60 + SECONDS})
    table.to_parquet(path := tmp_path / "in.parquet")
    for each in (path, convert(path, tmp_path / "out.csv")):
        data = banasdr.read(each)
        np.testing.assert_allclose(data.time, SECONDS, atol=1e-9)
        assert list(data.channel) == ["f"]
    result = banasdr.recover(table, bad_data="off")
    assert result.settings.rate == 50 and result.repaired.equals(table)


def test_a_long_duration_beside_a_numeric_time_is_not_the_time(tmp_path):
    rows = (f"123:00:{k // 50:02},{k / 50},{60 + k / 1000}\n" for k in range(60))
    (tmp_path / "in.csv").write_text("uptime,t,f\n" + "".join(rows))
    np.testing.assert_allclose(banasdr.read(tmp_path / "in.csv").time, SECONDS, atol=1e-9)


def test_a_constant_duration_alone_leaves_the_rows_in_order(tmp_path):
    pd.DataFrame({"f": 60 + SECONDS, "window": pd.Timedelta("20ms")}).to_parquet(tmp_path / "in.parquet")
    np.testing.assert_array_equal(banasdr.read(tmp_path / "in.parquet")[:, 0], 60 + SECONDS)


@pytest.mark.parametrize("kind", [pa.duration("ms"), pa.int32(), pa.string(), pa.timestamp("s", "UTC")])
def test_cells_of_any_type_are_replaced(kind):
    column = pa.chunked_array([[1, 2], [None, 4]]).cast(kind)
    replaced = cells.replace(column, np.array([False, True, True, False]), pa.array([None, 7]))
    assert replaced.equals(pa.array([1, None, 7, 4]).cast(kind))
