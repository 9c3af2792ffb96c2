"""What a notebook or a folder of exports may hold."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from banasdr import InputError, load, read, recover
from banasdr.cli import main
from banasdr.flags import Flag, Reason


@pytest.fixture
def dated(recording):
    data = recording(120)
    data.iloc[50:53] = np.nan
    return data.set_axis((pd.Timestamp("2024-03-01") + pd.to_timedelta(data.index, "s")).as_unit("us"))


@pytest.mark.parametrize(
    "make",
    [
        lambda data: data.tz_localize("America/Chicago"),
        lambda data: data.reset_index(names="Time (UTC)").drop(index=7),
        lambda data: data.set_axis(data.index.strftime("%F %T.%f")),
        lambda data: data.set_axis(pd.MultiIndex.from_product([["A", "B"], ["vm", "va", "f"]], names=[*"ab"]), axis=1),
        lambda data: xr.DataArray(data.values.T, {"when": data.index.values}, ("pmu", "when"), "x", {"site": "y"}),
    ],
    ids=["zone", "time column", "text", "two levels", "time last"],
)
def test_a_loaded_result_has_the_labels_of_the_input(make, dated, line, tmp_path):
    result = recover(data := make(dated), model=line())
    assert (result.repaired.shape, result.settings.rate) == (data.shape, 30)
    result.save(tmp_path / "result.nc")
    same = xr.testing.assert_identical if isinstance(data, xr.DataArray) else pd.testing.assert_frame_equal
    same(load(tmp_path / "result.nc").repaired, result.repaired)


def test_paths_take_the_options_of_read_and_several_are_merged(dated, line, tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    dated.iloc[:, :3].to_csv(paths[0])
    dated.iloc[:, 3:].to_csv(paths[1])
    repaired = recover(paths, model=line(), zone="Europe/Oslo").repaired
    assert (repaired.shape, repaired.time.values[0]) == ((120, 6), np.datetime64("2024-02-29T23:00"))


@pytest.mark.parametrize("wanted", ["a:*", np.arange(6) < 3, [("A", "vm"), "A:va", 2]])
def test_channels_are_named_by_wildcard_mask_or_levels(wanted, dated, line):
    assert recover(dated, model=line(), leave_empty=wanted).settings.leave_empty == (0, 1, 2)


def test_a_time_in_milliseconds_is_refused_by_name(dated):
    for data in (dated.set_axis(pd.Index(dated.index.asi8 // 1000, name="t")), dated.assign(time_ms=range(120))):
        with pytest.raises(InputError, match="must be in seconds"):
            recover(data.reset_index(drop="time_ms" in data))


def test_rows_labelled_in_two_levels_can_be_drawn(dated, line):
    data = dated.set_axis(pd.MultiIndex.from_product([range(4), range(30)]))
    assert recover(data, model=line()).sample(2).shape == (2, 120, 6)


def test_a_counter_in_a_dataframe_is_never_corrected(dated, line):
    count = np.where(np.arange(120) == 80, 0, np.arange(120))
    assert recover(dated.assign(x=count), model=line()).bad_probability["x"].max() >= 0.5
    assert not recover(dated.assign(Counter=count), model=line()).bad_probability["Counter"].any()


@pytest.mark.parametrize(("frames", "gap", "status"), [(3, False, 0), (3, True, 2), (8, True, 0)])
def test_a_short_export_passes_with_its_gaps_empty(frames, gap, status, tmp_path, capsys):
    path = tmp_path / "in.csv"
    path.write_text("Time,V,I\n" + "".join(f"{k},{'' if gap and k == 1 else 9.5**k},1.5\n" for k in range(frames)))
    assert main(["recover", str(path), "--save", str(tmp_path / "result.nc"), "--validate"]) == status
    assert "too short" in "".join(capsys.readouterr())
    if not status:
        assert (tmp_path / "in.repaired.csv").read_text() == path.read_text()
        for result in (recover(path), recover(read(path)), load(tmp_path / "result.nc")):
            assert (result.flags[1, 0] == Flag.UNRECOVERABLE) == (result.reasons[1, 0] == Reason.TOO_LITTLE_DATA) == gap


def test_the_changes_file_has_the_old_value_under_a_marker_or_a_stat_word(dated, tmp_path):
    data = dated.ffill().assign(STAT=np.where(np.arange(120) == 20, 0x8000, 0)).iloc[:45, [0, 1, 6]]
    data.iloc[30, 0] = -9999
    data.to_csv(tmp_path / "in.csv")
    (tmp_path / "~$in.xlsx").write_text("a lock")
    assert main(["recover", str(tmp_path), "--bad-data", "off"]) == 0
    changes = pd.read_csv(tmp_path / "in.repaired.changes.csv")
    np.testing.assert_allclose(changes.query("flag == 'filled'").old, [*data.iloc[20, :2], -9999], rtol=1e-14)
    assert changes.query("flag == 'marked'")[["old", "new"]].values.tolist() == [[0x8000, 0x200], [0, 0x200]]


def test_every_real_export_goes_through_and_reads_back(shared, tmp_path, line, monkeypatch):
    monkeypatch.setattr("banasdr.cli.recover.make_engine", lambda **options: line())
    folder = shared / "formats"
    for path in [path for pattern in ("*.csv", "*.mat", "*/*.cf?", "*/*missing.dat") for path in folder.glob(pattern)]:
        options = {"rate": 30} if "mangled" in path.name else {"encoding": "latin-1"} if "8859" in path.name else {}
        flags = [text for key, value in options.items() for text in (f"--{key}", str(value))]
        out = tmp_path / f"out{path.suffix}"
        assert main(["recover", str(path), "-o", str(out), "--bad-data", "off", *flags]) == 0
        before, after = read(path, **options).values, read(out, **options).values
        np.testing.assert_array_equal(np.where(np.isnan(before), np.nan, after), before)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "nc"])
def test_merged_files_may_come_out_as_one_table(suffix, dated, tmp_path, monkeypatch, line):
    monkeypatch.setattr("banasdr.cli.recover.make_engine", lambda **options: line())
    monkeypatch.chdir(tmp_path)
    names = ["Voltage (kV)", "Angle", "Freq"]
    dated.iloc[:, :3].set_axis(names, axis=1).assign(STAT=0).to_csv("north.csv")
    dated.iloc[9:, 3:].set_axis(names, axis=1).assign(STAT=0).to_csv("south.csv", sep=";", decimal=",")
    for output in (f"both.{suffix}", "apart"):
        assert main(["recover", "north.csv", "south.csv", "--merge", "-o", output]) == 0
    both, apart = read(f"both.{suffix}"), read(["apart/north.csv", "apart/south.csv"])
    xr.testing.assert_equal(both.drop_vars("terminal"), apart.drop_vars("terminal"))
    assert "north:STAT, south:STAT" in both.notes
    assert (tmp_path / "both.changes.csv").exists()


def test_a_time_of_day_alone_names_a_span(dated, line):
    for data in (dated, dated.set_axis(np.arange(120) / 30), dated.set_axis(dated.index - dated.index[0])):
        assert recover(data, model=line(), protect=("00:00:01", "0:00:02.5")).settings.protect == ((30, 76),)


def test_a_time_of_day_may_lie_past_midnight(dated, line):
    data = dated.shift(-2, "s")
    spans = [("23:59:00", "00:00:01"), ("00:00:00", "11:00:00"), ("23:59:59", "23:59:59.5")]
    found = [recover(data, model=line(), protect=span).settings.protect for span in spans]
    assert found == [((0, 91),), ((60, 120),), ((30, 46),)]
