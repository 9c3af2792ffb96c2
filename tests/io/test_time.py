"""Each spelling of time is read to the same grid, and an absent row comes back spelled like its neighbours."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from banasdr import InputError, io

START = datetime(2024, 1, 31, 23, 59, 58)
UNIX = int(START.replace(tzinfo=UTC).timestamp())


def at(k, rounding=round):
    return START + timedelta(milliseconds=rounding(k * 1000 / 30))


def short(moment, pattern):
    return moment.strftime(pattern.replace("%f", f"{moment.microsecond // 1000:03}"))


DATED = {
    "iso": ("Time", lambda k: short(at(k), "%Y-%m-%d %H:%M:%S.%f")),
    "truncated": ("Time", lambda k: short(at(k, int), "%Y-%m-%dT%H:%M:%S.%fZ")),
    "python": ("Time", lambda k: str(at(k))),
    "offset": ("Time", lambda k: at(k).replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=5.5))).isoformat()),
    "jsis": ("Time", lambda k: short(at(k), "%m/%d/%y %H:%M:%S.%f")),
    "day first": ("Time", lambda k: short(at(k), "%d/%m/%Y %H:%M:%S.%f")),
    "month name": ("Time", lambda k: short(at(k), "%d-%b-%Y %H:%M:%S.%f")),
    "short year": ("Time", lambda k: short(at(k), "%d-%b-%y %H:%M:%S.%f")),
    "weekday": ("Time", lambda k: short(at(k), '"%A, %B %d, %Y %H:%M:%S.%f"')),
    "underscores": ("Time", lambda k: short(at(k), "%Y_%m_%d %H:%M:%S.%f")),
    "half days": ("Time", lambda k: short(at(k), "%m/%d/%Y %I:%M:%S.%f %p")),
    "compact": ("Time", lambda k: short(at(k), "%Y%m%d_%H%M%S.%f")),
    "two columns": ("Date,Time", lambda k: short(at(k), "%d.%m.%Y,%H:%M:%S.%f")),
    "three columns": ("Time,Date,ms", lambda k: f"{at(k):%H:%M:%S,%Y-%m-%d},{at(k).microsecond // 1000}"),
    "seconds": ("t", lambda k: f"{UNIX + k // 30}.{round(k % 30 / 30 * 1e6):06}"),
    "milliseconds": ("timestamp", lambda k: UNIX * 10**3 + round(k * 1e3 / 30)),
    "nanoseconds": ("", lambda k: UNIX * 10**9 + round(k * 1e9 / 30)),
    "ticks": ("Timestamp", lambda k: (UNIX + 62135596800) * 10**7 + round(k * 1e7 / 30)),
    "counter": ("Time,Sample_Index", lambda k: f"{at(k):%Y-%m-%d %H:%M:%S},{k % 30 + 1}"),
    "twice": ("Time (UTC),Epoch", lambda k: short(at(k), "%Y-%m-%d %H:%M:%S.%f,") + f"{UNIX + k / 30:.3f}"),
    "soc": ("SOC,FRACSEC", lambda k: f"{UNIX + k // 30},{round(k % 30 / 30 * 1e6)}"),
}
UNDATED = {
    "time of day": ("Time", lambda k: short(at(k), "%H:%M:%S.%f")),
    "hands": (
        "Hour,Minute,Second",
        lambda k: f"{at(k).hour},{at(k).minute},{short(at(k), '%S.%f')}".replace(",00.", ",0."),
    ),
    "count": ("Time (s)", lambda k: f"{k / 30:.4f}"),
    "count of ms": ("Time [ms]", lambda k: round(k * 1000 / 30)),
}


@pytest.mark.parametrize("name", [*DATED, *UNDATED])
def test_spellings(name, save, fill):
    head, spell = (DATED | UNDATED)[name]
    absent = {4, 5, 30, 59, 60, 61}
    lines = [f"{head},A:vm", *(f"{spell(k)},{1.25 if k in absent else 200.5 + k}" for k in range(90))]
    export = io.open_export(save(line for k, line in enumerate(lines, -1) if k not in absent))
    assert (export.rate, export.values.shape) == (30, (90, 1))
    assert set(np.flatnonzero(np.isnan(export.values))) == absent
    if name in DATED:
        assert export.data.time[33] == np.datetime64(START) + np.timedelta64(1100, "ms")
    assert fill(export).read_text().splitlines() == lines


@pytest.mark.parametrize("zero", [25569, 719529])
def test_day_counts(zero, save):
    data = io.read(save(["Time,A:vm", *(f"{zero + (UNIX + k / 30) / 86400!r},5" for k in range(40))]))
    assert (data.rate, data.time[0]) == (30, np.datetime64(START))


def test_long_columns_of_iso_stamps_read_as_short_ones_do(save, fill):
    lines = ["Time,A:vm", *(f"{DATED['truncated'][1](k)},1.25" for k in range(5000))]
    export = io.open_export(save(lines[:4500] + lines[4503:]))
    assert export.data.time[0] == np.datetime64(START)
    assert fill(export).read_text().splitlines() == lines


def test_an_ambiguous_date_is_reported_and_has_an_option(save):
    path = save(["Time,A:vm", *(f"01/02/2024 10:00:0{k},5" for k in range(9))])
    assert "--day-first" in io.read(path).notes
    assert io.read(path, day_first=True).time[0] == np.datetime64("2024-02-01T10:00")


def test_jsis_seconds_count_from_the_files_name(save):
    lines = ["Time,A", "Type,VPM", "Second,kV", "Time,bus", *(f"{k / 10},500" for k in range(9))]
    assert io.read(save(lines, "A_20240131_120000.csv")).time[5] == np.datetime64("2024-01-31T12:00:00.5")


@pytest.mark.parametrize("start", ["2023-11-05T05:59", "2023-03-12T07:59"])
def test_local_time_needs_its_zone_when_the_clock_changes(start, save, fill):
    first = datetime.fromisoformat(start).replace(tzinfo=UTC)
    local = [(first + timedelta(seconds=k)).astimezone(ZoneInfo("America/Chicago")) for k in range(7400)]
    lines = ["Time,A:vm", *(f"{moment:%Y-%m-%d %H:%M:%S},1.25" for moment in local)]
    path = save(lines[:5000] + lines[5002:])
    with pytest.raises(InputError, match="--zone"):
        io.read(path)
    export = io.open_export(path, zone="America/Chicago")
    assert (export.frames, export.data.time[0]) == (7400, np.datetime64(start))
    assert fill(export).read_text().splitlines() == lines


def test_rows_out_of_order_are_sorted_and_repeats_are_merged(save, fill):
    rows = ["0.1,2,20", "0.0,1,10", "0.2,3,", "0.2,9,30", "0.3,4,40", "0.4,5,50", "0.5,6,60"]
    export = io.open_export(save(["t,A:vm,B:vm", *rows]))
    assert export.values[:4].tolist() == [[1, 10], [2, 20], [3, 30], [4, 40]]
    assert fill(export).read_text().splitlines()[1:4] == ["0.0,1,10", "0.1,2,20", "0.2,3,30"]


def test_copies_of_every_row_do_not_double_the_rate(save):
    data = io.read(save(["t,A:vm", *(f"{k // 2 / 10},{k // 2}" for k in range(80))]))
    assert (data.rate, data.shape) == (10, (40, 1))


def test_without_time_rows_are_frames(save):
    path = save([",Packet,Freq", "0,7,60.01", "1,8,", "2,9,60.02", "3,10,60.03", ",,"])
    assert io.open_export(path).rate is None
    data = io.read(path, rate=50)
    np.testing.assert_array_equal(data[:, 0], [60.01, np.nan, 60.02, 60.03])
    assert (data.shape, float(data.time[2])) == ((4, 1), 0.04)
