"""Tables in memory keep their names, their types and whatever is no channel, through `save` and `load` too."""

from itertools import compress

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

from banasdr import InputError, load, recover
from banasdr.flags import Flag


@pytest.fixture
def data(recording):
    """The first angle wraps within the gap."""
    data = recording(120).iloc[:, :3].reset_index()
    data.iloc[38:50, 1:] = np.nan
    others = {"key": 2**60 + np.arange(120), "bay": [*map(str, range(119)), "7b"], "list": [[1, 2], []] * 60}
    return data.assign(time=pd.Timestamp("2024-03-01", tz="Europe/Oslo") + pd.to_timedelta(data.time, "s"), **others)


def both(data, line, tmp_path):
    (result := recover(data, model=line())).save(tmp_path / "result.nc")
    return result, load(tmp_path / "result.nc")


@pytest.mark.parametrize("library", [pa.table, pl.DataFrame])
def test_arrow_and_polars(library, data, line, tmp_path):
    table = pa.Table.from_pandas(data.astype({"A:f": "float32"}).drop(index=7), preserve_index=False)
    table = table.set_column(1, "A:vm", table["A:vm"].cast(pa.int32(), safe=False))
    for result in both(given := library(table), line, tmp_path):
        assert type(result.repaired) is type(result.std) is type(given) and result.repaired.schema == given.schema
        repaired, flags = pa.table(result.repaired), pa.table(result.flags)
        kept = flags["A:va"].to_numpy() == Flag.KEPT
        assert list(compress(repaired.to_pylist(), kept)) == table.filter(kept).to_pylist()
        assert (~kept).sum() == 12 and (np.abs(repaired["A:va"].to_numpy()[~kept]) > 170).all()


def test_an_arrow_table_with_a_repeated_time_is_refused(data):
    with pytest.raises(InputError, match="row 120"):
        recover(pa.Table.from_pandas(pd.concat([data, data[-1:]]), preserve_index=False))


def test_pandas(data, line, tmp_path):
    mixed = pd.Series([*range(119), "late"], dtype=object)
    data = data.assign(mixed=mixed, site=pd.Categorical(["N"] * 120), STAT="0x0040")
    data = data.assign(arrived=data.time + pd.Timedelta("1s"))
    for result in both(data, line, tmp_path):
        pd.testing.assert_frame_equal(
            result.repaired.drop(index=range(38, 50)), data.drop(index=range(38, 50)), check_exact=True
        )
        assert result.flags.columns.tolist() == ["A:vm", "A:va", "A:f", "STAT"]


def test_a_dataarray_keeps_every_coordinate(data, line, tmp_path):
    array = xr.DataArray(data.iloc[:, 1:4].set_axis(np.arange(120) / 30), dims=("time", "channel"))
    array = array.assign_coords(
        kv=("channel", [345, 345, 138], {"units": "kV"}),
        key=("time", data.key.to_numpy()),
        site="North",
        quality=(("time", "channel"), np.ones((120, 3), bool)),
    )
    array.time.attrs["units"] = "s"
    for result in both(array, line, tmp_path):
        xr.testing.assert_identical(result.repaired.where(array.notnull()), array)


def test_flags_codes_and_arrow_lists_of_a_dataframe_come_back_as_they_came(data, line, tmp_path):
    row = np.arange(120)
    codes = {"Trip": row == 60, "PMU_ID": 241, "Seq": row, "Alarm Code": np.where(row == 70, 87, 0), "spare": None}
    codes["Tap"] = np.full(120, 7, "i1")
    data = data.assign(**codes, list=data["list"].astype(pd.ArrowDtype(pa.list_(pa.int64())))).drop(index=7)
    for result in both(data, line, tmp_path):
        pd.testing.assert_frame_equal(result.repaired[[*codes, "list"]], data[[*codes, "list"]])
        assert result.flags.columns.tolist() == ["A:vm", "A:va", "A:f", *codes]
        assert (result.flags[["Trip", "Seq", "Alarm Code"]] == Flag.KEPT).all(axis=None)


def test_a_status_column_named_by_number_is_counted_among_all_of_a_dataframes(data, line):
    data = data.set_index("time")[["bay", "A:vm", "A:va"]].ffill().assign(x=np.where(np.arange(120) == 9, 0x8000, 0))
    flags = recover(data, model=line(), status="4", bad_data="off").flags
    assert np.flatnonzero(flags["A:vm"] != Flag.KEPT).tolist() == [9]


def test_128_bit_integers_are_taken_as_64_bit_ones_are(data, line, tmp_path):
    narrow = pl.DataFrame(pa.table(data)).cast({"A:vm": pl.Int64})
    huge = pl.Series("huge", [None, *range(-(2**126), 119 - 2**126)], pl.Int128)
    wide, expected = dict.fromkeys(["A:vm", "key"], pl.Int128), recover(narrow, model=line())
    for result in both(given := narrow.cast(wide).with_columns(huge), line, tmp_path):
        assert result.repaired.schema == given.schema and result.repaired["huge"].equals(huge)
        assert result.repaired.drop("huge").equals(expected.repaired.cast(wide))
        assert result.std["A:vm"].equals(expected.std["A:vm"]) and result.std["key"].dtype == pl.Int128
    assert recover(given["A:vm"].rename(""), model=line()).repaired.dtype == pl.Int128


def test_a_polars_type_that_arrow_lacks_is_refused_by_name(data):
    with pytest.raises(InputError, match="cast or drop column 'list'"):
        recover(pl.DataFrame(pa.table(data)).cast({"list": pl.List(pl.Int128)}))
