import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from banasdr import load, read, recover
from banasdr.cli import main
from banasdr.cli import recover as command
from banasdr.cli.files import FileRepair
from banasdr.io import export


@pytest.fixture
def run(capsys, monkeypatch, tmp_path, line):
    """The command line with straight lines for a model, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "make_engine", lambda **options: line())

    def call(text):
        status = main(text.split())
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def data(recording, tmp_path):
    data = recording(900).round(5).rename(columns={"B:f": "=cmd()"})
    data.iloc[100:103] = data.iloc[400:600] = np.nan
    data.iloc[250, 0] += 9000
    data.to_csv(tmp_path / "in.csv")
    return data


def test_a_file_comes_out_with_its_side_files_and_a_summary(run, data, line, tmp_path):
    status, out, err = run("recover in.csv --no-progress")
    assert (status, err) == (0, "")
    assert all(words in out for words in ("Filled 18 cells", "Corrected 1 cell ", "Left empty 1,200 cells"))
    result = recover("in.csv", model=line())
    np.testing.assert_allclose(read("in.repaired.csv"), result.repaired, rtol=1e-8)
    changes = pd.read_csv("in.repaired.changes.csv")
    assert changes.flag.value_counts().to_dict() == {"unrecoverable": 1200, "filled": 18, "corrected": 1}
    [spike] = changes.query("reason == 'spike'").itertuples()
    assert (spike.frame, spike.channel, spike.old) == (250, "A:vm", pytest.approx(data.iloc[250, 0]))
    assert (spike.lower_90, spike.upper_90) == pytest.approx([bound[250, 0].item() for bound in result.interval()])
    assert "'=cmd()" in set(changes.channel)
    record = json.loads((tmp_path / "in.repaired.settings.json").read_text())
    assert (record["settings"]["max_gap"], record["cells"]["filled"], record["format"]) == (5, 18, 1)


def test_the_status_word_gives_its_reason(run, recording):
    data = recording().iloc[:, :3].assign(**{"A:stat": 0})
    data.iloc[[50, 60], 3] = 0x8000, 0x4000
    data.to_csv("in.csv")
    run("recover in.csv")
    changes = pd.read_csv("in.repaired.changes.csv").value_counts(["frame", "flag", "reason"]).to_dict()
    assert changes == {(50, "filled", "status_word"): 3, (60, "kept", "status_word"): 3, (50, "marked", "repair"): 1}


def test_each_option_has_its_flag(run, data):
    run("recover in.csv -o a.csv --protect 8 9 --max-gap 7 --leave-empty B:vm B:va --angles A:va")
    repaired = read("a.csv")
    assert repaired[250, 0] == data.iloc[250, 0]
    assert repaired.isnull().sum("time").values.tolist() == [0, 0, 0, 203, 203, 0]
    assert "Marked bad but kept 1 cell " in run("recover in.csv -o b.csv --bad-data flag")[1]
    assert "past max_outage of 0 s (1)" in run("recover in.csv -o c.csv --max-outage 0 --seed 3")[1]


@pytest.mark.parametrize("zone", [None, "UTC", "America/Chicago"])
def test_protect_takes_times_as_the_file_has_them(run, data, zone):
    data.set_axis((pd.Timestamp("2024-03-01 14:00", tz=zone) + pd.to_timedelta(data.index, "s")).round("ms")).to_csv(
        "in.csv"
    )
    status, out, _ = run("recover in.csv --protect 2024-03-01T14:00:08 2024-03-01T14:00:09")
    assert (status, "Corrected" in out) == (0, False)


def test_report_plot_validation_and_saved_result(run, data, tmp_path):
    status, out, _ = run("recover in.csv -o out.parquet --report r.html --plot p.svg --save r.nc --validate")
    assert status == 0
    assert "one PMU" in out
    assert "Self-validation" in (tmp_path / "r.html").read_text("utf-8")
    assert "<svg" in (tmp_path / "p.svg").read_text("utf-8")
    np.testing.assert_array_equal(load("r.nc").repaired, read("out.parquet"))


@pytest.mark.parametrize("most", [1, 10**6])
def test_a_plot_of_any_length_keeps_to_its_span_and_channels(run, data, tmp_path, monkeypatch, most):
    monkeypatch.setattr("banasdr.results.plots._PLOTTED_CELLS", most)
    assert run("recover in.csv --plot p.svg --plot-span 2 5 --plot-channels B:va A:vm --plot-reference A")[0] == 0
    picture = (tmp_path / "p.svg").read_text("utf-8")
    assert ("B:va \u2212 A:va" in picture, "B:vm" in picture, "off the scale" in picture) == (True, False, False)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_in_chunks_gives_what_memory_gives(run, recording, line, monkeypatch, suffix):
    data = recording(8000)
    data = data.mask(np.random.default_rng(0).random(data.shape) < 0.002)
    data.iloc[980:1030] = data.iloc[3500:3700, :3] = data.iloc[5300:5500] = np.nan
    getattr(data.reset_index(), f"to_{suffix}")(f"in.{suffix}", index=False)
    expected = recover(read(f"in.{suffix}"), model=line(), max_outage=10)
    monkeypatch.setattr(export, "BLOCK_CELLS", 1)
    monkeypatch.setattr("banasdr.repair.screening._CELLS", 1)
    out = run(f"recover in.{suffix} -o out.parquet --max-outage 10")[1]
    np.testing.assert_array_equal(read("out.parquet"), expected.repaired)
    assert all(text in out for text in repr(expected).splitlines()[1:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("recover none.csv", "no such file"),
        ("inspect none.csv", "no such file"),
        ("recover in.csv -o in.csv", "never overwritten"),
        ("recover in.csv --report in.csv", "never overwritten"),
        ("recover in.csv -o .", "never overwritten"),
        ("recover in.csv -o x.csv --report x.csv", "two results"),
        ("recover in.csv --plot nowhere/p.png", "does not exist"),
        ("recover in.csv --plot p.doc", "cannot draw"),
        ("recover in.csv --plot-span 1 2", "with --plot"),
        ("recover in.csv --plot p.png --plot-span 50 60", "holds no frame"),
        ("recover in.csv --max-gap soon", "invalid float"),
        ("recover in.csv --leave-empty C", "not a channel"),
        ("recover in.csv --protect noon night", "not a span"),
        ("recover in.csv in2.csv -o all.csv", "must name a folder"),
        ("mend in.csv", "invalid choice"),
    ],
)
def test_bad_input_gets_one_line_and_status_two(run, data, tmp_path, arguments, message):
    status, out, err = run(arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_one_bad_file_does_not_stop_a_batch(run, data, tmp_path):
    (tmp_path / "broken.csv").write_bytes(bytes(range(256)))
    data.to_csv("late.csv.gz")
    status, out, err = run("recover . -o out")
    assert (status, err.count("\n")) == (2, 1)
    assert out.endswith("Repaired 2 of 3 files. Failed: broken.csv\n")
    assert read("out/in.csv").equals(read("out/late.csv.gz"))


def test_merged_files_keep_their_own_layouts(run, data):
    data.iloc[:, :3].to_csv("a.csv")
    data.iloc[:, 3:].to_csv("b.csv")
    assert run("recover a.csv b.csv --merge -o out")[0] == 0
    assert read("out/a.csv").shape == read("out/b.csv").shape == (900, 3)
    assert pd.read_csv("out/merged.changes.csv").channel.nunique() == 6


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot catch being told to stop")
def test_a_stopped_run_leaves_no_file(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(FileRepair, "_note", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    assert run("recover in.csv") == (130, "", "banasdr: interrupted\n")
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_progress_shows_on_long_work(run, data, monkeypatch):
    monkeypatch.setattr("banasdr.repair.pipeline._PATIENCE", 0)
    assert "/900" in run("recover in.csv")[2]


def test_inspect_runs_as_a_module_without_jax(data, tmp_path):
    arguments = [sys.executable, "-X", "importtime", "-m", "banasdr", "inspect", "in.csv", "--json"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    report = json.loads(done.stdout)
    assert (report["rate"], report["frames"], report["missing"]) == (30, 900, 1218)
    assert " jax" not in done.stderr
