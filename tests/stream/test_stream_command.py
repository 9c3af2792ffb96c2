import io
import re
import signal
import subprocess
import sys
from functools import cache
from itertools import count

import numpy as np
import pandas as pd
import pytest

from banasdr import Stream, simulate
from banasdr.cli import main


class Trickle(io.BytesIO):
    """A pipe that delivers a few bytes at a time."""

    def __init__(self, data, size):
        super().__init__(data)
        self.size = size

    def read1(self, _):
        return self.read(self.size)


@pytest.fixture
def stream(monkeypatch, capsysbinary):
    def run(lines, *options, size=-1, encoding="utf-8"):
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(Trickle("".join(lines).encode(encoding, "surrogateescape"), size))
        )
        status = main(["stream", *map(str, options)])
        out, err = capsysbinary.readouterr()
        return status, out.decode(encoding).splitlines(keepends=True), err.decode()

    return run


@cache
def table():
    return simulate.grid(4, 2, events=()).iloc[:, [0, 1, 4]].round(4)


def lines_of(stamp="{:.3f}".format):
    rows = (",".join([stamp(time), *(f"{x:.5f}" for x in row)]) + "\n" for time, *row in table().itertuples())
    return ["time,Bus1:vm,Bus1:va,Bus1:f\n", *rows]


def with_cell(line, column, text):
    cells = line.rstrip("\n").split(",")
    cells[column] = text
    return ",".join(cells) + "\n"


def times(lines):
    return [line.split(",")[0] for line in lines]


def iso(start):
    return lambda time: (pd.Timestamp(start) + pd.Timedelta(round(time * 1000), "ms")).isoformat(
        timespec="milliseconds"
    )


def test_good_cells_keep_their_text_and_fills_match_the_library(stream, tmp_path):
    lines, data = lines_of(), table().copy()
    for row, text in ((60, ""), (70, "-9999"), (80, "Bad")):
        lines[row + 1], data.iloc[row, 0] = with_cell(lines[row + 1], 1, text), np.nan
    status, out, err = stream(lines, "--lag", 4, "--changes", tmp_path / "log.csv")
    assert status == 0
    assert "3 filled" in err
    assert [row for row, line in enumerate(lines) if line != out[row]] == [61, 71, 81]
    assert with_cell(out[61], 1, "") == lines[61]
    frames, log = Stream(data.columns, 30, 4).push(data), pd.read_csv(tmp_path / "log.csv")
    assert float(out[61].split(",")[1]) == round(frames.repaired[60, 0], 6) == log.new[0]
    assert log.reason.tolist() == ["missing", "missing_marker", "missing_marker"]
    assert log.time.tolist() == [2, 2.333, 2.667]
    np.testing.assert_allclose(log.upper_90, frames.upper[log.frame, 0], rtol=1e-12)


@pytest.mark.parametrize(
    "stamp",
    [
        "{:.3f}".format,
        lambda time: str(1_700_000_000_000 + round(time * 1000)),
        iso("2024-01-31 23:59:58"),
        lambda time: iso("2024-01-31 23:59:58")(time)[11:],
    ],
)
def test_absent_rows_are_restored_with_their_stamps(stream, stamp):
    lines = lines_of(stamp)
    _, out, err = stream(lines[:10] + lines[11:58] + lines[64:118] + lines[120:], size=2000)
    assert times(out) == times(lines)
    assert "9 rows absent" in err
    assert abs(float(out[60].split(",")[1]) - table().iloc[59, 0]) < 0.3


@pytest.mark.parametrize("size", [-1, 97])
def test_odd_stamps_are_handled_and_counted_however_the_bytes_arrive(stream, size):
    lines = lines_of()
    odd = [*lines[:41], lines[40], *lines[41:50], lines[51], lines[50], *lines[52:], lines[0], "\n"]
    odd[61], odd[71], odd[81] = (with_cell(odd[row], 0, text) for row, text in ((61, "9999.0"), (71, ""), (81, "0.0")))
    status, out, err = stream(odd, "--lag", 2, size=size)
    assert status == 0
    assert times(out) == times(lines)
    assert [row for row, line in enumerate(lines) if line != out[row]] == [60, 70, 80]
    for told in ("1 row with a repeated", "2 rows with a stray", "1 row without a time stamp", "3 rows absent"):
        assert told in err


@pytest.mark.parametrize("jump", [-3600, 86_400.01, -1 / 30, -2 / 30, -0.25, -0.9, -31 / 30])
@pytest.mark.parametrize("size", [-1, 197])
def test_a_clock_that_jumps_loses_no_row(stream, jump, size):
    lines = lines_of(lambda time: f"{5000 + time + jump * (time > 2):.3f}")
    _, out, err = stream(lines, "--lag", 7, size=size)
    assert out == lines
    assert "1 row where the clock jumped" in err


def test_repeats_stragglers_and_a_lone_old_stamp_are_no_new_clock(stream):
    lines = lines_of()
    lone = with_cell(lines[100], 1, "1.5")
    given = [*lines[:50], *lines[44:70], *lines[73:80], *lines[70:73], *lines[80:105], lone, *lines[105:], lone]
    _, out, err = stream(given)
    assert times(out) == times(lines) and out[:70] + out[73:] == lines[:70] + lines[73:]
    assert "11 rows with a repeated or late" in err and "jumped" not in err


@pytest.mark.parametrize("rows", ["0.000,60.", "0.000,60.\n", "0.000,60.01\n0.033,60."])
def test_an_unfinished_number_is_no_reading_however_few_rows_there_are(stream, rows):
    status, out, err = stream(["t,A:f\n", rows], "--rate", 30)
    assert status == 0 and out[-1].endswith(",\n") and "1 row cut short" in err


def test_a_writer_may_end_every_number_with_a_point(stream):
    lines = ["t,A:im\n", *(f"{k / 30:.3f},{167 + k % 3}.\n" for k in range(40))]
    assert stream(lines)[1] == lines and stream(lines, "--opening", 1, "--rate", 30)[1][2:] == lines[2:]


def test_a_drifting_clock_makes_no_gaps(stream):
    lines = lines_of(lambda time: f"{time + 0.01 * max(time - 1.2, 0):.4f}")
    assert stream(lines)[1] == lines


def test_stat_words_are_obeyed_and_updated(stream):
    lines = [line.replace(",", ",STAT," if row == 0 else ",0000,", 1) for row, line in enumerate(lines_of())]
    lines[70] = with_cell(with_cell(lines[70], 1, "8000"), 2, "1.5")
    out = stream(lines)[1]
    assert out[70].split(",")[1] == "0200"
    assert abs(float(out[70].split(",")[2]) - table().iloc[69, 0]) < 0.3
    assert out[:70] + out[71:] == lines[:70] + lines[71:]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_dialect_goes_out_as_it_came(stream, encoding):
    lines = ["Export\r\n", *(line.translate({44: ";", 46: ",", 10: "\r\n"}) for line in lines_of()[:50])]
    assert stream(lines, "--encoding", encoding, encoding=encoding, size=301)[1] == lines


def test_small_angles_that_turn_out_to_be_degrees(stream):
    turned = 1e-5 * np.arange(290) ** 3 + 0.01 * np.random.default_rng(0).standard_normal(290)
    angles = (turned + 180) % 360 - 180
    rows = [f"{k / 30:.3f},{angle:.3f}\n" if k != 275 else f"{k / 30:.3f},\n" for k, angle in enumerate(angles)]
    _, out, err = stream(["time,Voltage Angle\n", *rows])
    assert "radians" in err
    assert float(out[276].split(",")[1]) == pytest.approx(angles[275], abs=0.3)


def test_rows_without_time_are_frames(stream):
    lines = [line.partition(",")[2] for line in lines_of()[:60]]
    out = stream([*lines[:50], ",,\n", *lines[51:]])[1]
    assert out[:50] + out[51:] == lines[:50] + lines[51:]
    assert abs(float(out[50].split(",")[0]) - table().iloc[49, 0]) < 0.3


def test_a_bad_line_ends_the_stream_after_the_frames_before_it(stream):
    lines = lines_of()
    status, out, err = stream([*lines[:90], with_cell(lines[90], 1, "3x5"), *lines[91:]], "--lag", 9)
    assert (status, out) == (2, lines[:90])
    assert err.splitlines()[-1].startswith("banasdr: line 91: column 'Bus1:vm' holds '3x5'")


@pytest.mark.parametrize(
    ("lines", "options", "cause"),
    [
        ([], [], "empty"),
        (["a,b\n"], [], "no rows"),
        (lines_of()[:1] + lines_of()[:0:-1], [], "oldest row first"),
        (["time,tag,value\n", *(f"{k // 2 / 30:.3f},{'ab'[k % 2]},{k}.5\n" for k in range(60))], [], "long table"),
        (lines_of(), ["--lag", -1], "lag"),
        (lines_of(), ["--leave-empty", "Bus9"], "Bus9"),
        (lines_of(), ["--encoding", "nope"], "nope"),
    ],
)
def test_bad_input_gets_one_line(stream, lines, options, cause):
    status, out, err = stream(lines, *options)
    assert (status, out, err.count("\n")) == (2, [], 1)
    assert cause in err


def test_each_row_comes_back_while_the_pipe_is_open():
    lines, command = lines_of(), [sys.executable, "-m", "banasdr", "stream", "--lag", "2"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        process.stdin.writelines(lines[:31])
        assert [process.stdout.readline() for _ in range(29)] == lines[:29]
        for row in range(31, 36):
            process.stdin.write(lines[row])
            assert process.stdout.readline() == lines[row - 2]
        assert process.communicate(timeout=30)[0] == "".join(lines[34:36])
    assert process.returncode == 0


@pytest.mark.parametrize("thinned", [20, 60, 80])
def test_opening_rows_at_half_the_rate_do_not_lock_it(stream, thinned):
    lines = lines_of()
    given = [lines[0], *lines[1:thinned:2], *lines[thinned + 1 : 110], *lines[111:]]
    status, out, _ = stream(given, size=500)
    assert (status, [line for line in out if line in given]) == (0, given)
    assert times(out[-25:]) == times(lines[-25:])


def test_a_lower_rate_is_followed_and_bunched_stamps_end_the_stream(stream):
    lines = lines_of(lambda time: f"{time + 5 * max(time - 4 / 3, 0):.3f}")
    _, out, err = stream(lines)
    assert out[-50:] == lines[-50:] and "rate changed" in err
    status, _, err = stream(["t,A:vm\n", *(f"{k // 50 + k % 50 / 200:.3f},1.5\n" for k in range(300))])
    assert status == 2 and "--rate" in err.splitlines()[-1]


def test_no_row_goes_out_past_the_one_at_which_the_grid_is_refused(stream):
    frames = [*range(40), *(first + k for first in range(60, 400, 40) for k in (0, 2, 3))]
    lines = ["t,A:vm,note\n", *(f"{frame / 30:.3f},1.5,{frame}x\n" for frame in frames)]
    status, out, _ = stream(lines)
    kept = [line for line in out if line in lines]
    assert status == 2 and 40 < len(kept) < len(lines) and kept == lines[: len(kept)]


def test_an_event_is_not_copied_and_a_dropped_row_is_listed(stream, tmp_path):
    lines = [
        f"{line[:-1]},{'state' if row == 0 else 'TRIP' if row == 52 else 'calm'}\n"
        for row, line in enumerate(lines_of())
    ]
    out = stream([*lines[:50], *lines[52:70], lines[68], *lines[70:]], "--changes", tmp_path / "log.csv")[1]
    assert "".join(out).count("TRIP") == 1
    assert pd.read_csv(tmp_path / "log.csv").query("flag == 'dropped'").text.tolist() == [lines[68].strip()]


@pytest.mark.parametrize("size", [-1, 97])
def test_the_part_of_a_number_that_ends_a_cut_line_is_no_reading(stream, tmp_path, size):
    lines = lines_of()
    given = lines.copy()
    for row, column, kept in ((10, 2, -5), (60, 2, -5), (70, 1, -3), (80, 3, -5), (90, 1, None), (120, 2, -2)):
        given[row] = ",".join(lines[row].split(",")[: column + 1]).rstrip()[:kept] + "\n" * (row < 120)
    status, out, err = stream(given, "--changes", tmp_path / "log.csv", size=size)
    assert (status, times(out)) == (0, times(lines))
    assert out[90].startswith(given[90].strip() + ",") and not re.search(r"\.[,\n]", "".join(out))
    assert "5 rows cut short" in err
    log = pd.read_csv(tmp_path / "log.csv", dtype={"text": str})
    assert log.query("reason == 'cut'").channel.tolist() == ["Bus1:va", "Bus1:va", "Bus1:vm", "Bus1:f", "Bus1:va"]
    assert log.query("flag == 'filled'").groupby("frame").size().tolist() == [2, 2, 3, 1, 2, 2]


def short_spelled():
    """As `%.7g` writes them, with small numbers and zeros in the last column."""
    noise = np.random.default_rng(0).standard_normal((45, 2)) * [0.2, 0.01]
    noise[[0, 1], 0], noise[[0, 1], 1] = (0.013, 0.5), 0
    return ["t,A:im,A:rocof\n", *(f"{k / 30:.3f},{218 + a:.7g},{b:.7g}\n" for k, (a, b) in enumerate(noise))]


@pytest.mark.parametrize(
    ("rows", "last", "whole"),
    [
        *((40, text, False) for text in ("-5.073", "-5.073845", "-5.073845e-0", "-0.0091")),
        *((40, text, True) for text in ("-5.073845e-05", "-0.01031242", "0.3103124")),
        (20, "-5.073", False),
        (20, "1e-05", True),
    ],
)
def test_a_last_line_with_no_newline_keeps_only_a_whole_number(stream, tmp_path, rows, last, whole):
    lines = short_spelled()[: rows + 1]
    lines[-1] = with_cell(lines[-1], 2, last).rstrip()
    status, out, err = stream(lines, "--bad-data", "off", "--changes", tmp_path / "log.csv")
    assert (status, out[:-1], out[-1] == lines[-1] + "\n", "cut short" not in err) == (0, lines[:-1], whole, whole)
    logged = pd.read_csv(tmp_path / "log.csv", dtype=str).query("reason == 'cut'").text
    assert [text.lstrip("'") for text in logged] == [last] * (not whole)


@pytest.mark.parametrize("last", ["2.003011", "2.003011e+0", "2.003011e+05"])
def test_a_column_of_exponents_needs_all_of_the_last(stream, last):
    lines = ["t,A:vm\n", *(f"{k / 30:.3f},{200300 + k % 7:.6e}\n" for k in range(40)), f"1.333,{last}"]
    assert (stream(lines, "--bad-data", "off")[1][-1] == lines[-1] + "\n") == last.endswith("05")


@pytest.mark.parametrize(("last", "whole"), [("-1.31", True), ("-1.3", False)])
def test_a_column_of_fixed_decimals_goes_by_them(stream, last, whole):
    lines = ["t,A:rocof\n", *(f"{k / 30:.3f},0.{41 + k % 7}\n" for k in range(40)), f"1.333,{last}"]
    assert (stream(lines, "--bad-data", "off")[1][-1] == lines[-1] + "\n") == whole


def test_a_short_line_is_a_cut_one_until_the_writer_shows_that_it_leaves_fields_out(stream):
    lines = short_spelled()
    for row, text in ((10, "218.463"), (35, "218.4637"), (36, "218.463")):
        lines[row] = f"{times(lines)[row]},{text}\n"
    _, out, err = stream(lines, "--bad-data", "off")
    assert [out[row].startswith(lines[row].strip() + ",") for row in (10, 35, 36)] == [False, True, True]
    assert "1 row cut short" in err


@pytest.mark.parametrize(("size", "encoding"), [(-1, "utf-8"), (1000, "utf-8"), (-1, "ascii")])
def test_the_lines_before_a_bad_byte_are_written(stream, size, encoding):
    lines = lines_of()
    given = [*lines[:90], with_cell(lines[90], 2, "1\udcff"), *lines[91:]]
    status, out, err = stream(given, "--lag", 9, "--encoding", encoding, size=size)
    assert (status, out) == (2, lines[:90]) and "--encoding" in err


@pytest.mark.parametrize("rows", [0, 10, 50])
def test_a_signal_lets_out_the_rows_that_are_held(monkeypatch, capsys, tmp_path, rows):
    class Signalled(io.BufferedReader):
        def read1(self, _):
            if next(reads) == 1:
                signal.raise_signal(signal.SIGTERM)
            return super().read1(len(given))

    lines, reads = lines_of(), count()
    given = "".join(lines[: rows + 1]) + lines[rows + 1][:12]
    (tmp_path / "in.csv").write_text("".join(lines), newline="")
    with io.TextIOWrapper(Signalled(io.FileIO(tmp_path / "in.csv"))) as source:
        monkeypatch.setattr(sys, "stdin", source)
        assert main(["stream", "--lag", "9"]) == 0
    out, err = capsys.readouterr()
    assert "without the unfinished line" in err
    assert not rows or (out == "".join(lines[: rows + 1]) and f"{rows} frames; cells" in err)


@pytest.mark.parametrize("header", ["time,Bus1:f,Bus1:va,Bus1:vm", '"time","Bus1:vm"', "t,B:f,B:va,B:vm"])
def test_another_header_stops_the_stream(stream, header):
    lines = lines_of()
    status, out, err = stream([*lines[:80], header + "\n", *lines[80:]])
    assert (status, out) == (2, lines[:80])
    assert "line 81: a new header" in err
