"""Long tables, and several files on one grid."""

import numpy as np
import pytest

from banasdr import InputError, io


@pytest.mark.parametrize("by_tag", [False, True])
def test_long_table(by_tag, save, fill):
    cells = [(k, tag, unit) for k in range(6) for tag, unit in (("A:vm", "kV"), ("A:va", "rad"))]
    cells = sorted(cells, key=lambda cell: cell[2]) if by_tag else cells
    lost = {(2, "A:va"), (4, "A:vm"), (4, "A:va"), (1, "A:vm")}
    lines = [f"{k / 10},{tag},{1.25 if (k, tag) in lost else k},{unit},Good" for k, tag, unit in cells]
    head = "time,tag,value,unit,quality"
    rows = [line for line in lines if "1.25" not in line]
    rows.insert(1 if by_tag else 2, "0.1,A:vm,77,kV,Bad")
    export = io.open_export(save([head, *rows]))
    assert [(c.name, c.unit) for c in export.channels] == [("A:vm", "kV"), ("A:va", "rad")]
    np.testing.assert_array_equal(export.values.T, [[0, np.nan, 2, 3, np.nan, 5], [0, 1, np.nan, 3, np.nan, 5]])
    assert fill(export).read_text().splitlines() == [head, *lines]
    for suffix in (".parquet", ".xlsx", ".nc"):
        back = io.open_export(fill(export, name="out" + suffix))
        np.testing.assert_array_equal(back.values, np.nan_to_num(export.values, nan=1.25))
        assert back.channels == export.channels


def test_rows_of_several_pmus(save):
    rows = [
        f"{k / 30:.3f},{pmu},{pmu + k},60.0{k},{32768 * (k == 2 and pmu == 1)}" for k in range(5) for pmu in (1, 107)
    ]
    data = io.read(save(["Time,TermID,VoltageMag,Frequency,Status", *rows]))
    assert data.channel.values.tolist() == ["1:VoltageMag", "1:Frequency", "107:VoltageMag", "107:Frequency"]
    assert data.station.values.tolist() == ["1", "1", "107", "107"]
    np.testing.assert_array_equal(data[2], [np.nan, np.nan, 109, 60.02])


def test_two_columns_make_a_tag_and_a_tag_may_be_a_status_word(save):
    signals = [(pmu, signal) for pmu in "AB" for signal in ("vm", "STAT")]
    rows = [
        f"{pmu},{signal},{k},{5.5 if signal == 'vm' else 32768 * (pmu == 'B' and k == 1)}"
        for k in range(4)
        for pmu, signal in signals
    ]
    data = io.read(save(["pmu,signal,time,value", *rows]))
    assert data.channel.values.tolist() == ["A:vm", "B:vm"]
    assert np.argwhere(np.isnan(data.values)).tolist() == [[1, 1]]


def test_merged_files_go_back_in_their_own_layouts(save, tmp_path):
    first = save(["timestamp,value", *(f"{1704067200000 + 100 * k},{k + 0.5}" for k in range(5))], "north.csv")
    second = save(["Time;value", *(f"2024-01-01T01:00:00.{k}+01:00;{k},75" for k in range(2, 7))], "south.csv")
    export = io.open_export([first, second])
    assert [(c.name, c.station) for c in export.channels] == [("north:value", "north"), ("south:value", "south")]
    assert export.values[3].tolist() == [3.5, 3.75]
    (out := tmp_path / "out").mkdir()
    io.write(export, np.full((7, 2), 1.25), np.isnan(export.values), out)
    assert (out / "north.csv").read_text().splitlines()[-1] == "1704067200600,1.25"
    assert (out / "south.csv").read_text().splitlines()[1] == "2024-01-01T01:00:00.0+01:00;1,25"


@pytest.mark.parametrize(("times", "cause"), [([0, 0.5, 1], "rates are"), ([50, 51, 52], "end before")])
def test_files_that_share_no_grid(times, cause, save):
    paths = [save(["t,A:vm", *(f"{t},5" for t in own)], f"{k}.csv") for k, own in enumerate([[0, 1, 2], times])]
    with pytest.raises(InputError, match=cause):
        io.open_export(paths)
