"""Text tables as people save them."""

import gzip

import numpy as np
import pytest

from banasdr import InputError, io
from banasdr.flags import Reason
from banasdr.io import ReadOptions
from banasdr.io.formats import text
from banasdr.io.header import parse_lines

CLEAN = ["Time,Id,A:vm,A:va", *(f"{k / 10},7,{1200.25 + k},{-10.5 - k}" for k in range(8))]
VALUES = [[1200.25 + k, -10.5 - k] for k in range(8)]


def joined(lines, end="\n"):
    return "".join(line + end for line in lines).encode()


KEPT = {
    "clean": joined(CLEAN),
    "windows": "\ufeff".encode() + joined(CLEAN, "\r\n"),
    "old mac": joined(CLEAN, "\r"),
    "tabs": joined(CLEAN).replace(b",", b"\t"),
    "spaces": joined(CLEAN).replace(b",", b" "),
    "decimal comma": joined(CLEAN).replace(b",", b";").replace(b".", b","),
    "padded": joined(CLEAN).replace(b",", b", "),
    "quoted": joined('"' + line.replace(",", '","') + '"' for line in CLEAN),
    "titles": joined(["sep=,", "# Exported 2024-01-31 10:00", "Rate,10", "", ",,,", *CLEAN]),
    "units": joined([CLEAN[0], "s,-,kV,deg", *CLEAN[1:]]),
    "trailing separator": joined(CLEAN, ",\n"),
    "totals": joined([*CLEAN, "Total,,9630,-112"]),
    "typographic": joined(CLEAN).replace(b"-", "\u2212".encode()),
    "thousands": joined(CLEAN).replace(b",12", b',"1,2').replace(b"25,", b'25",'),
}
TIDIED = {
    "blank lines": joined([*CLEAN[:3], "", "  ", ",,,", *CLEAN[3:], "", ""]),
    "no final newline": joined(CLEAN)[:-1],
    "newest first": joined([CLEAN[0], *CLEAN[:0:-1]]),
    "two exports joined": joined([*CLEAN[:6], CLEAN[0], *CLEAN[5:]]),
}


@pytest.mark.parametrize("name", [*KEPT, *TIDIED])
def test_variants_read_alike_and_keep_their_bytes(name, save, fill):
    export = io.open_export(save((KEPT | TIDIED)[name]))
    assert (export.rate, export.values.tolist()) == (10, VALUES)
    assert [channel.name for channel in export.channels] == ["A:vm", "A:va"]
    assert fill(export).read_bytes() == KEPT.get(name, KEPT["clean"])


def test_gzip_and_utf16(save, fill):
    export = io.open_export(save(gzip.compress("\n".join(CLEAN).encode("utf-16")), "in.csv.gz"), encoding="utf-16")
    assert gzip.decompress(fill(export, name="out.csv.gz").read_bytes()).decode("utf-16").splitlines() == CLEAN


def test_a_header_is_found_from_one_row_of_data():
    header, dialect = parse_lines(["t;A:vm\n", "0,0;1,5\n"], io.ReadOptions())
    assert (header.names, dialect.separator, dialect.decimal) == (("t", "A:vm"), ";", ",")


@pytest.mark.parametrize("head", [[], ["0,1,2"]])
def test_without_names_no_row_is_lost(head, save):
    data = io.read(save([*head, *(f"{k / 30:.4f},{k + 0.5},7.5" for k in range(9))]))
    assert (data.rate, data.shape, data.values[0, 0]) == (30, (9, 2), 0.5)


@pytest.mark.parametrize("nothing", ["", "NaN", "No Data"])
def test_a_recording_may_start_with_a_long_outage(nothing, save):
    rows = [f"2024-01-31 10:{k // 60:02}:{k % 60:02},{nothing if k < 400 else 230.5}" for k in range(500)]
    assert np.isnan(io.read(save(["Time,A:vm", *rows]))).sum() == 400


def test_a_file_may_mix_decimal_marks(save):
    data = io.read(save(["t;A:vm", "0.000;1,5", "0.033;2,5", "0.067;3,5"]))
    assert (data.rate, data.values.ravel().tolist()) == (30, [1.5, 2.5, 3.5])


def test_jsis_names_repeat_and_go_back_as_they_came(save, fill):
    head = ["Time,A,A,A", "Type,VPM,VPA,F", "Second,kV,RAD,Hz", "Time,bus,bus,bus"]
    export = io.open_export(save([*head, "0,500,1,60", "0.1,NaN,NaN,0", "0.2,501,1.1,60.01", "0.4,502,1.2,60"]))
    assert [(c.name, c.unit) for c in export.channels] == [("A:vm", "kV"), ("A:va", "rad"), ("A:f", "Hz")]
    assert export.reasons[1].tolist() == [Reason.MISSING, Reason.MISSING, Reason.MISSING_MARKER]
    assert fill(export).read_text().splitlines()[:6] == [*head, "0,500,1,60", "0.1,1.25,1.25,1.25"]


def test_names_that_repeat_take_the_row_above(save):
    data = io.read(save([",North,,South,", "Time,VM,VA,VM,VA", "0,1,20,3,40", "1,1,20,3,40"]))
    assert data.channel.values.tolist() == ["North:VM", "North:VA", "South:VM", "South:VA"]


@pytest.mark.parametrize(
    "marker", [".", "NA", "N/A", "#VALUE!", "Bad", "No Data", "-9999", "99999", "-3.4028235e38", "inf"]
)
def test_markers(marker, save):
    export = io.open_export(save(["t,A:vm", f"0,{marker}", "1,230", "2,0", f"3,{marker}", "4,232"]))
    assert export.reasons[:, 0].tolist() == [Reason.MISSING_MARKER, 0, 0, Reason.MISSING_MARKER, 0]
    np.testing.assert_array_equal(export.values[:, 0], [np.nan, 230, 0, np.nan, 232])


def test_a_plausible_value_is_no_marker_unless_the_user_says_so(save):
    path = save(["t,A:p,A:va,df:f", "0,-9998,-179,0.01", "1,-9999,-187.747,0", "2,-10001,179,-0.01"])
    np.testing.assert_array_equal(io.read(path)[1], [-9999, np.nan, 0])
    assert np.isnan(io.read(path, missing=-9999)[1, 0])
    assert io.read(path, missing="none")[1, 1] == -187.747


@pytest.mark.parametrize(
    ("name", "turn", "low", "unit"),
    [
        ("Angle", 2 * np.pi, -np.pi, "rad"),
        ("Angle", 360, 0, "deg"),
        ("A:va", 2 * np.pi, 0, "rad"),
        ("x7", 360, -180, "deg"),
    ],
)
def test_angle_units_come_from_the_readings(name, turn, low, unit, save):
    path = save([f"t,{name}", *(f"{k},{k * turn / 97.3 % turn + low}" for k in range(200))])
    assert io.read(path).unit.item() == unit


def test_small_angles_with_the_degree_suffix_stay_degrees(save):
    path = save(["t,A:va", "0,0.1", "1,0.2", "2,-0.3"])
    assert (io.read(path).unit.item(), io.read(path, angle_unit="rad").unit.item()) == ("deg", "rad")


def test_overrides(save):
    path = save(CLEAN)
    data = io.read(path, channels=["id", "a:*"], quantity={"A:va": "other"}, unit="A:vm=kV", station="*=North")
    assert data.unit.values.tolist() == ["", "kV", ""]
    assert set(data.station.values) == {"North"}
    assert io.read(path, pass_through="A:vm", time="none").channel.values.tolist() == ["A:va"]
    with pytest.raises(InputError, match="no column is named 'B:vm'"):
        io.read(path, channels="B:vm")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", b"\n\n", "empty"),
        ("a.csv", b"Time,A\n", "no rows"),
        ("a.csv", b'{"a":[1,2,3],\n"b":[4,5,6],\n"c":[7,8,9]}\n', "not a table"),
        ("a.csv", b"Dear all,\nthe file is attached.\n", "no rows"),
        ("a.csv", np.random.default_rng(0).bytes(5000), "binary"),
        ("a.csv", "Time,A\n0,1\n".encode("utf-16"), "--encoding"),
        ("a.csv", joined(CLEAN) + b"0.8,7,\xe9,1\n", "--encoding"),
        ("a.csv", joined(CLEAN)[:-12], "cut short"),
        ("a.csv", joined([*CLEAN, "0.8,7,1,2,3"]), "5 fields"),
        ("a.csv", joined([*CLEAN, "0.8,7,about 12,2"]), "'about 12'"),
        ("a.csv", b"t;A\n0;1,234\n1;1,235\n", "--decimal"),
        ("a.csv", b"t,A\n0,1\n1,2\n2,3\n" + b"".join(b"3,%d.5\n" % k for k in range(50)) + b"4,1\n", "--tag"),
        ("a.csv", b"1," * 60_000 + b"1\n", "limit"),
        ("a.csv.gz", gzip.compress(joined(CLEAN))[:-20], "damaged"),
        *((f"a.{suffix}", joined(CLEAN), "damaged") for suffix in ("parquet", "xlsx", "xls", "mat", "nc", "cff")),
        ("a.cfg", joined(CLEAN), "a.dat"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_bad_files_get_one_line_with_the_cause(name, content, cause, save):
    with pytest.raises(InputError, match=f"{name}: .*{cause}") as caught:
        io.read(save(content, name))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("shuffled", [False, True])
def test_chunks_and_blocks_change_nothing(shuffled, save, fill, monkeypatch, tmp_path):
    rng = np.random.default_rng(1)
    frames = np.r_[0, np.flatnonzero(rng.random(600) > 0.1), 17, 700]
    frames = rng.permutation(frames) if shuffled else np.sort(frames)
    path = save(["t,note,A:vm", *(f'{k / 30:.3f},"a\nb",{k + 0.5}' for k in frames)])
    whole = io.open_export(path)
    expected = fill(whole).read_bytes()
    monkeypatch.setattr(text, "CHUNK", 500)
    export = io.open_export(path)
    np.testing.assert_array_equal(np.concatenate([block.values for block in export.blocks(37)]), whole.values)
    for lag in (0, 3, 30):  # the writer takes the reader's rows while it keeps up, and reads its own after that
        with io.open_writer(export, tmp_path / "blocks.csv") as writer:
            waiting = np.empty((0, 1))
            for block in export.blocks(11):
                waiting = np.concatenate([waiting, block.values])
                ready = len(waiting) if block.start + 11 >= export.frames else max(len(waiting) - 13 * lag, 0)
                writer.write(np.full((ready, 1), 1.25), np.isnan(waiting[:ready]))
                waiting = waiting[ready:]
        assert (tmp_path / "blocks.csv").read_bytes() == expected


@pytest.mark.parametrize("later", ["", '6" pipe', 'pipe 6"'])
@pytest.mark.parametrize("row", [30, 390])
def test_a_quote_that_takes_in_rows_is_refused(later, row, save, monkeypatch):
    monkeypatch.setattr(text, "CHUNK", 2000)
    notes = {row: '"start', row + 5: later}
    with pytest.raises(InputError, match=f"line {row + 2} opens a quote"):
        io.read(save(["t,A:vm,Note", *(f"{k / 10},{k}.5,{notes.get(k, '')}" for k in range(400))]))


def test_a_quoted_cell_may_span_lines(save, fill):
    notes = {3: '"tripped,\nthen, at last, ""closed"""'}
    path = save(["t,A:vm,Note", *(f"{k / 10},{k}.5,{notes.get(k, '')}" for k in range(20))])
    assert fill(io.open_export(path)).read_text() == path.read_text()


@pytest.mark.parametrize("odd", ["", "\n", "# a comment\n", "," * 24 + "\n", '9,"a,b"' + "," * 23 + "\n"])
def test_the_first_column_alone_is_that_of_the_whole_table(odd, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "CHUNK", 2000)
    rows = [",".join(map(str, range(k, k + 25))) + "\n" for k in range(100)]
    (path := tmp_path / "wide.csv").write_text("".join(["t" + ",x" * 24 + "\n", *rows[:70], odd, *rows[70:]]))
    source = text.read(path, ReadOptions())
    alone, whole = ([cell for table in source.chunks(k) for cell in table[0].to_pylist()] for k in ([0], None))
    assert alone == whole
