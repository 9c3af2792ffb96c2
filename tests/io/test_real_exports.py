import numpy as np
import pytest

from banasdr import InputError, io


@pytest.mark.parametrize(
    ("name", "rate", "shape", "missing", "angles"),
    [
        ("oge_terminal.csv", 30, (3242, 6), 742 * 6, ["deg"] * 2),
        ("oge_rectangular.csv", 30, (46, 7), 0, []),
        ("isone_jsis_rebuilt.csv", 30, (350, 60), 5 * 53, ["deg"] * 24),
        ("isone_xlsread_rebuilt.mat", 30, (350, 175), 5 * 53, ["deg"] * 70),
        ("lbnl_upmu.csv", 120, (162, 21), 0, ["deg"] * 6),
        ("lbnl_single_stream.csv", 120, (2000, 1), 0, []),
        ("india_pdc_rebuilt.csv", 25, (500, 28), 0, ["rad"] * 12),
        ("fnet_no_time.csv", None, (300, 98), 0, []),
        ("semicolon_iso_tz.csv", 1, (2834, 3), 1334 * 3 + 108, []),
        ("lab_blank_rows.csv", None, (540, 6), 182 * 6, ["deg"] * 2),
        ("sim_powerworld.csv", 30, (200, 150), 0, []),
        ("sim_dsitoolbox.mat", pytest.approx(18.46, abs=0.01), (535, 19), 0, ["deg"] * 7),
    ],
)
def test_reading_and_the_way_back(name, rate, shape, missing, angles, shared, fill):
    export = io.open_export(path := shared / "formats" / name)
    assert (export.rate, export.values.shape, np.isnan(export.values).sum()) == (rate, shape, missing)
    assert [channel.unit for channel in export.channels if channel.period] == angles
    back = io.open_export(out := fill(export))
    np.testing.assert_array_equal(back.values, np.nan_to_num(export.values, nan=1.25))
    assert (back.grid, back.channels) == (export.grid, export.channels)
    if not missing and path.suffix == ".csv":
        assert out.read_bytes() == path.read_bytes()


def test_mangled_stamps_need_the_rate(shared):
    path = shared / "formats" / "oge_excel_mangled_time.csv"
    with pytest.raises(InputError, match="--rate"):
        io.read(path)
    assert io.read(path, rate=30).shape == (3, 7)


@pytest.mark.parametrize(
    ("header", "data"),
    [
        *((name, None) for name in ("ascii.cff", "float32.cff", "ascii.cfg", "bin.cfg", "iso8859-1.cfg")),
        *((f"{kind}.cfg", f"{kind}_missing.dat") for kind in ("ascii", "bin")),
    ],
)
def test_comtrade_agrees_with_its_library(header, data, shared):
    import comtrade

    header, data = (name and str(shared / "formats" / "comtrade" / f"sample_{name}") for name in (header, data))
    record = comtrade.load(header, data, use_double_precision=True, ignore_warnings=True, encoding="latin-1")
    np.testing.assert_array_equal(io.read(data or header, encoding="latin-1").T, record.analog)
