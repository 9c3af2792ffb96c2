"""Quirks of historians' exports that were once misread without a word."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from banasdr import InputError, io
from banasdr.naming import describe

FRAMES = [k for k in range(150) if k not in (49, 50, 51)]
READINGS = [np.nan if k in (49, 50, 51) else k + 0.5 for k in range(150)]


def stamp(k):
    return f"2024-03-01 14:02:{k / 50:06.3f}"


@pytest.mark.parametrize(
    ("header", "spell"),
    [
        ("SOC,FRACSEC", lambda k: f"{1709301720 + k // 50},{k % 50 * 20_000 + (0x0F << 24) * (k > 99)}"),
        ("SOC,FRACSEC", lambda k: f"{1709301720 + k // 50},{k % 50 * 20_000_000}"),
        ("Time", lambda k: f"2024/03/01_14:02:{k // 50:02}.{k % 50 * 20}"),
        ("Time", lambda k: stamp(k).replace("03-01", "061")),
        ("Time", lambda k: f'"Fri, 01 Mar 2024{stamp(k)[10:]}"'),
    ],
    ids=["clock quality in FRACSEC", "nanoseconds", "milliseconds without zeros", "day of the year", "weekday"],
)
def test_time_is_read_and_restored(header, spell, save, fill):
    export = io.open_export(save([f"{header},V", *(f"{spell(k)},{k}.5" for k in FRAMES)]))
    assert (export.rate, export.data.time.values[0]) == (50, np.datetime64("2024-03-01T14:02:00"))
    np.testing.assert_array_equal(export.values[:, 0], READINGS)
    assert fill(export).read_text().splitlines()[50:53] == [f"{spell(k)},1.25" for k in (49, 50, 51)]


def test_a_frame_rounded_either_way_between_coarse_stamps_is_not_lost(save):
    seconds = [(k + 15 - (k % 90 == 45)) // 30 for k in range(300)]
    data = io.read(save(["Time,V", *(f"14:02:{second:02},{k}.5" for k, second in enumerate(seconds))]))
    np.testing.assert_array_equal(data[:, 0], np.arange(300) + 0.5)


def test_the_time_of_measurement_outranks_that_of_arrival(save):
    data = io.read(save(["Arrival Time,PMU Time,V", *(f"{stamp(k + 3 + k % 7 / 5)},{stamp(k)},{k}.5" for k in FRAMES)]))
    np.testing.assert_array_equal(data[:, 0], READINGS)


def test_a_frame_counter_shows_absent_rows_where_there_is_no_time(save, fill):
    path = save(["Frame,V", *(f"{k + 1000},{k}.5" for k in FRAMES)])
    np.testing.assert_array_equal(io.read(path)[:, 0], READINGS)
    assert fill(io.open_export(path)).read_text().splitlines()[51] == "1050,1.25"
    assert len(io.read(path, time="none")) == len(FRAMES)


def test_a_lone_stamp_minutes_away_is_stray_but_a_late_last_row_is_not(save):
    rows = [f"{stamp(k)},{k}.5" for k in FRAMES]
    export = io.open_export(save(["Time,V", *rows[:20], "2024-03-01 14:32:00.000,7", *rows[20:]]))
    np.testing.assert_array_equal(export.values[:, 0], READINGS)
    assert "1 row with a stray time stamp, such as 2024-03-01T14:32:00, not read, and passed through" in export.notes
    assert io.read(save(["Time,V", *rows, "2024-03-01 14:03:00.000,7"]))[-1, 0] == 7


def test_a_clock_that_falls_back_to_1970_for_good_is_refused_with_its_span(save):
    rows = [f"{stamp(k)},1".replace("2024-03-01", "1970-01-01" if k > 90 else "2024-03-01") for k in FRAMES]
    with pytest.raises(InputError, match=r"from 1970-01-01T14:02:01 to 2024-03-01"):
        io.read(save(["Time,V", *rows]))


@pytest.mark.parametrize("change", [datetime(2023, 11, 5, 7, tzinfo=UTC), datetime(2023, 3, 12, 8, tzinfo=UTC)])
def test_rows_restored_across_a_change_of_the_clock_follow_it(change, save, fill):
    local = [(change + timedelta(seconds=k - 50)).astimezone(ZoneInfo("America/Chicago")) for k in range(150)]
    export = io.open_export(save(["Time,V", *(f"{local[k]:%F %T},{k}.5" for k in FRAMES)]), zone="America/Chicago")
    assert fill(export).read_text().splitlines()[50:53] == [f"{local[k]:%F %T},1.25" for k in (49, 50, 51)]


@pytest.mark.parametrize("leap", ["23:59:60", "23:59:59"])
def test_a_leap_second_loses_no_row(leap, save, fill):
    seconds = [f"2016-12-31T{leap}", "2017-01-01T00:00:00", "2017-01-01T00:00:01"]
    rows = [f"{second}.{k}Z,1.25" for second in ["2016-12-31T23:59:59", *seconds] for k in range(10)]
    export = io.open_export(save(["Time,V", *rows[:35], *rows[36:]]))
    assert fill(export).read_text().splitlines()[1:] == rows


@pytest.mark.parametrize(("good", "invalid"), [("0", "8000"), ("0", "C000"), ("0", "32.768"), ("0", "32 768")])
def test_short_hex_and_grouped_words_are_read_and_read_back(good, invalid, save, fill):
    export = io.open_export(save(["Time,STAT,V", *(f"{k},{invalid if k == 3 else good},{k}.5" for k in range(9))]))
    assert np.flatnonzero(np.isnan(export.values)).tolist() == [3]
    back = io.open_export(fill(export)).files[0]
    assert back.layout.status[0].decode(back.source.head.column(1))[3] == 0x0200


def test_a_column_of_quality_beside_each_channel_is_no_channel(save):
    rows = [f"{k},{k}.5,Good,{k}.25,{'Bad' if k == 2 else 'Good'}" for k in range(4)]
    data = io.read(save(["Time,N.VMAG,N.VMAG:Quality,N.VANG,N.VANG:Quality", *rows]))
    np.testing.assert_array_equal(data[2], [2.5, np.nan])


def test_markers_that_no_such_channel_could_read(save):
    rows = [f"{k},230.{k},60.0{k},-99{k}" for k in range(9)] + ["9,-999,[-11059] No Good Data,-999"]
    np.testing.assert_array_equal(io.read(save(["Time,V (kV),Freq,P (MW)", *rows]))[-1], [np.nan, np.nan, -999])


@pytest.mark.parametrize(
    ("names", "quantities"),
    [
        ("va_m,va_a,ip_m,ip_a", "vm va im ia"),
        ("Vmag1,Vang1,Vm2,Va2,VoltageAngle3,freq1", "vm va vm va va f"),
        ("[1] co_east-pm1:abbv,[2] co_east-pa2:abbih,[3] co_east:abbdf", "vm ia rocof"),
        ("|V|,∠V,dFreq/dt", "vm va rocof"),
        ("X.VA.r,X.VA.i,IA_Re,IA_Im", "other other other other"),
    ],
)
def test_parts_of_a_phasor_are_told_apart(names, quantities):
    assert [channel.quantity for channel in describe(names.split(","))] == quantities.split()


def test_a_magnitude_and_its_phase_share_a_terminal():
    magnitude, angle = describe(["Bus 7 V1 Magnitude", "Bus 7 V1 Phase Angle"])
    assert (angle.quantity, angle.terminal) == ("va", magnitude.terminal)


def test_a_frequency_or_a_stat_word_gathers_the_channels_of_its_pmu(save):
    channels = describe(["MALN.B500.VP.MAG", "MALN.L1.IP.MAG", "MALN.frq", "MALN2.L1.IP.MAG"])
    assert [channel.station == "MALN" for channel in channels] == [True, True, True, False]
    path = save(["Time,Status,Frequency,V1LPM:Magnitude,I1WPM:Magnitude", *(f"{k},0,60.1,2.5,3.5" for k in range(5))])
    assert len(set(io.read(path).station.values)) == 1


def test_an_xls_workbook_with_a_title_and_date_cells(tmp_path, fill):
    xlwt = pytest.importorskip("xlwt")
    book, dates = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm:ss.000")
    sheet = book.add_sheet("PMU")
    for row, column, text in ((0, 0, "Event export"), (2, 0, "Timestamp"), (2, 1, "V (kV)")):
        sheet.write(row, column, text)
    for row, k in enumerate(FRAMES, 3):
        sheet.write(row, 0, 45352.5 + k / 50 / 86400, dates)
        sheet.write(row, 1, k + 0.5)
    book.save(path := tmp_path / "in.xls")
    export = io.open_export(path)
    assert (export.rate, export.data.time.values[0]) == (50, np.datetime64("2024-03-01T12:00"))
    np.testing.assert_array_equal(export.values[:, 0], READINGS)
    np.testing.assert_array_equal(io.read(fill(export))[:, 0], np.nan_to_num(READINGS, nan=1.25))
