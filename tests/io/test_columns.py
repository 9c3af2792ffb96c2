"""A column is a channel only if it holds measurements, and what a file says of its readings is obeyed."""

import numpy as np
import pytest

from banasdr import InputError, io
from banasdr.flags import Reason
from banasdr.io.digits import Digits
from banasdr.naming import describe


def table(head, cell, frames=range(40)):
    return [f"t,A:vm,{head}", *(f"{k},{230.25 + k % 3},{cell(k)}" for k in frames)]


@pytest.mark.parametrize(
    ("head", "cell"),
    [
        ("Phase", lambda k: "A"),
        ("Freq Alarm", lambda k: "Normal"),
        ("Status", lambda k: "Normal"),
        ("Current State", lambda k: "59.9" if k == 3 else "in service"),
        ("Voltage Level", lambda k: "13.8 kV"),
        ("Voltage", lambda k: "345kV"),
        ("Comment", lambda k: {3: "12", 4: "checked"}.get(k, "")),
        ("Bay", lambda k: "7b" if k == 39 else k % 4 * 5),
        ("Feeder", lambda k: f"{k % 9:03}"),
        ("Lon", lambda k: f"-97.5164{k % 3}"),
        ("LSTATE", lambda k: 8 * (k % 2)),
        ("[8] X_A:GEDV1", lambda k: 5),
    ],
)
def test_what_is_no_measurement_passes_through(head, cell, save, tmp_path):
    export = io.open_export(save(lines := table(head, cell)))
    assert len(export.channels) == 1
    io.write(export, export.values, np.ones((40, 1)), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == lines


@pytest.mark.parametrize(
    ("head", "cell"),
    [
        ("LON", lambda k: np.sin(k).round(3)),
        ("B:f", lambda k: "Bad"),
        ("B:f", lambda k: "Comm Fail" if k > 3 else 60.01),
        ("x", lambda k: "Configure" if k == 3 else k**0.5),
    ],
)
def test_a_measurement_is_a_channel_whatever_its_name_or_its_outages(head, cell, save):
    assert io.read(save(table(head, cell))).channel.values.tolist() == ["A:vm", head]


@pytest.mark.filterwarnings("error")
def test_an_infinity_in_an_early_column_is_missing_and_warns_of_nothing(save):
    data = io.read(save(table("a,b,c,d", lambda k: f"{'inf' if k == 3 else 1.5},2.5,3.5,4.5")))
    assert np.argwhere(np.isnan(data.values)).tolist() == [[3, 1]]


def test_readings_that_cannot_be_read_stop_with_a_message(save):
    with pytest.raises(InputError, match=r"'\(0.5\)'"):
        io.read(save(table("B:va", lambda k: f"({k}.5)")))


def test_a_column_is_judged_on_the_whole_file(save, fill):
    rows = [f"{k},{'' if k == 5500 else 0 if k < 5100 else 0.0012},{'TRIP' if k == 5900 else ''}" for k in range(6000)]
    lines = fill(io.open_export(save(["t,A:im,Cause", *rows])), np.pi / 1000).read_text().splitlines()
    assert (lines[5501], lines[5901]) == ("5500,0.003142,", "5900,0.0012,TRIP")


def test_restored_rows_get_only_what_every_row_has(save, fill):
    lines = table("Site,Event", lambda k: "North,TRIP" if k == 2 else "North,", [0, 1, 2, 4, 5])
    assert fill(io.open_export(save([*lines, "Total,5,,"]))).read_text().splitlines()[3:5] == [
        lines[3],
        "3,1.25,North,",
    ]


def test_cells_may_spell_their_unit(save, fill):
    export = io.open_export(save(table("x", lambda k: "" if k == 1 else f"60.0{k % 7}1 Hz")))
    assert (export.channels[1].quantity, export.channels[1].unit, export.values[2, 1]) == ("f", "Hz", 60.021)
    assert fill(export).read_text().splitlines()[2].endswith(",1.25 Hz")
    with pytest.raises(InputError, match="'5 mHz'"):
        io.read(save(table("x", lambda k: "5 mHz" if k == 9 else f"60.0{k} Hz")))


@pytest.mark.parametrize(
    ("column", "fill", "written"),
    [
        ([59.978, 60.0], 59.97854819383944, 59.97855),
        ([300, 301], 299.98765, 299.99),
        ([-0.0115683, 0.002312259, 12.34567], 1.23456789012, 1.23456789),
        ([1.5e-9, 2.25e-9], 1.23456789e-9, 1.2346e-9),
        ([np.pi], np.e, np.e),
    ],
)
def test_a_fill_has_two_more_digits_than_its_column(column, fill, written):
    assert Digits.most(np.array(column, float)).round(np.array([fill])) == written


@pytest.mark.parametrize("top", [["Average,50,0201", "", "Time,Frequency"], ["Time,Frequency,"], []])
def test_a_comma_cannot_be_both_separator_and_decimal_mark(top, save):
    with pytest.raises(InputError, match="decimal mark"):
        io.read(save([*top, *(f"10:00:0{k},50,02{k}" for k in range(9))]))


def test_text_in_another_encoding_needs_its_name(save, fill):
    path = save("\n".join([*table("Süd [µs]", lambda k: k / 7), ""]).encode("cp1252"))
    with pytest.raises(InputError, match="--encoding"):
        io.read(path)
    export = io.open_export(path, encoding="cp1252")
    assert (export.channels[1].name, fill(export).read_bytes()) == ("Süd [µs]", path.read_bytes())
    assert not describe(["X [\ufffd]"])[0].period


@pytest.mark.parametrize(
    ("head", "good", "bad", "repaired"),
    [
        ("STAT", 0, 0x88000, 0x200200),
        ("STAT", 0, 0x80000, 0x200200),
        ("STAT", 0, '"557,056"', 0x200200),
        ("A:vm Good", "True", "False", "True"),
        ("Good", 1, 0, 1),
        ("StateFlags", 0, 1, 0x1000),
        ("A:vm:Flags", 0x1000, 0x1001, 0x1000),
        ("Quality", "Normal", '"BadData, AlarmLow"', '"AlarmLow, CalculatedValue"'),
    ],
)
def test_a_historians_verdict_is_obeyed_and_updated(head, good, bad, repaired, save, fill):
    export = io.open_export(save(lines := table(head, lambda k: bad if k == 3 else good)))
    assert np.flatnonzero(export.reasons).tolist() == [3] and export.reasons[3] == Reason.STATUS_WORD
    assert fill(export).read_text().splitlines() == [*lines[:4], f"3,1.25,{repaired}", *lines[5:]]


def test_flags_in_a_long_table_are_each_values_own(save):
    flags = {(2, "A:va"): 0x1000, (3, "A:vm"): 1}
    rows = [f"{k},{tag},{k}.5,{flags.get((k, tag), 0)}" for k in range(9) for tag in ("A:vm", "A:va")]
    assert np.argwhere(io.open_export(save(["time,tag,value,flags", *rows])).reasons).tolist() == [[3, 0]]


def test_jsis_names_the_pmu_and_the_digitals(save):
    head = ["Time,V1,I1,f1,V2,f2,dig", "Type,VPM,IPM,F,VPM,F,D", "Second,kV,A,Hz,kV,Hz,D", "Time,N,N,N,S,S,S"]
    data = io.read(save([*head, *(f"{k},1.5,2.5,60.1,1.5,60.1,5" for k in range(5))]))
    assert data.station.values.tolist() == list("NNNSS")


@pytest.mark.parametrize(
    ("names", "quantities"),
    [
        ("S:IAWPM:Magnitude,S:IAWPM:Angle,S:VALPM:Magnitude,S:VALPM:Angle", "im ia vm va"),
        ("ia1_m,ia1_a,vb2_m,vb2_a", "im ia vm va"),
        ("X_A-PM1:GEV,X_A:GEF,X_A:GEDF", "vm f rocof"),
        ("X_A-PM1:PSDV,X_A:PSDF,X_A:PSDDF", "vm f rocof"),
    ],
)
def test_vendors_names(names, quantities):
    channels = describe(names.split(","))
    assert [channel.quantity for channel in channels] == quantities.split()
    assert len({channel.station for channel in channels}) == 1


def test_a_long_table_keeps_each_rows_own_cells(save, fill):
    """Padded tags, stamps a little apart, an event among the tags, and a row with no tag."""
    rows = [row for k in range(30) for row in (f"{k}.000,A:vm{' ' * (k % 2)},1.25,", f"{k}.004,B:vm,1.25,")]
    rows[21:22] = [rows[21] + "checked", "10.004,Event,TRIP,", "10.500,,7,"]
    export = io.open_export(save(["time,tag,value,comment", *rows[:4], *rows[5:]]))
    assert (export.values.shape, np.isnan(export.values).sum()) == ((30, 2), 1)
    assert fill(export).read_text().splitlines()[1:] == [*rows[:4], "2.004,A:vm,1.25,", *rows[5:]]


@pytest.mark.parametrize(
    ("tags", "counts"),
    [
        (lambda k: ["A:vm", "B:p"] if k % 20 == 0 else ["A:vm"], [60]),
        (lambda k: ["A:VM" if k % 7 else "A:vm", "B:p"], [60, 60]),
        (lambda k: ["Va", "VA"], [60, 60]),
    ],
    ids=["a slow tag", "letter case that means nothing", "letter case that does"],
)
def test_tags_are_told_apart(tags, counts, save):
    data = io.read(save(["time,tag,value", *(f"{k},{tag},{k}.5" for k in range(60) for tag in tags(k))]))
    assert data.count("time").values.tolist() == counts


@pytest.mark.parametrize("rate", [1, 15, 25])
def test_a_tag_at_a_lower_rate_gets_no_rows(rate, save, fill):
    rows = sorted([(k / 30, "A:vm") for k in range(150)] + [(k / rate, "B:vm") for k in range(5 * rate)])
    lines = ["time,tag,value,quality", *(f"{time:.3f},{tag},1.25,Good" for time, tag in rows)]
    path = save(line for line in lines if not line.startswith("0.100,A"))
    assert sorted(fill(io.open_export(path)).read_text().splitlines()) == sorted(lines)
    assert io.read(path, rate=30).shape == (150, 2)
