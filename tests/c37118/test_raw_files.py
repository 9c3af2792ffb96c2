from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import banasdr
from banasdr.cli import main
from banasdr.io import open_export
from banasdr.io.c37118.config import Config
from banasdr.io.c37118.device import frames_of
from banasdr.io.c37118.framing import Frame, Kind, Splitter
from tests.c37118.devices import RATE, SOC, VOLT, block, config, data, number_of, order, readings, seal, stat_of


def saved(path, *parts):
    path.write_bytes(b"".join(parts))
    return path


@pytest.mark.parametrize("forms", [(0, 15), (1, 14)])
def test_recover_changes_only_the_frames_that_it_repairs(tmp_path, forms):
    frames = [data(number, forms) for number in range(200)]
    frames[50] = seal(0, block(forms[0], [0, 0, 0, 0, 50, 0, 0], 0x8000, 0) + block(forms[1], readings(50, 1)), 50)
    start = [order(5), frames[0], config(forms), *frames[1:90]]
    path = saved(tmp_path / "in.bin", b"\x01cut", *start, frames[90][:-1], *frames[93:], order(1))
    assert main(["recover", str(tmp_path), "-o", str(tmp_path / "out") + "/"]) == 0
    out = Splitter().feed((tmp_path / "out" / "in.bin").read_bytes())
    assert [frame.kind for frame in (*out[:3], out[-1])] == [Kind.COMMAND, Kind.DATA, Kind.CFG2, Kind.COMMAND]
    out = [frame for frame in out if frame.kind == Kind.DATA]
    assert list(map(number_of, out)) == list(range(200))
    changed = {number: stat_of(frame) for number, frame in enumerate(out) if frame.pack() != frames[number]}
    assert changed == dict.fromkeys([50, 90, 91, 92], 0x200)
    assert out[50].body.endswith(b"\x3c\x12" + block(forms[1], readings(50, 1)))
    assert out[91].pack()[:14] == frames[91][:14]
    again, log = banasdr.read(tmp_path / "out" / "in.bin"), pd.read_csv(tmp_path / "out" / "in.changes.csv")
    np.testing.assert_allclose(again[91, :7], readings(91), rtol=2e-3, atol=0.1)
    assert log.query("channel == 'S0:digital1'")[["frame", "new"]].values[0].tolist() == [50, 0x3C12]
    assert (log.flag == "filled").sum() == 7 + 3 * 14
    assert banasdr.recover(path).flags.shape == again.shape


def test_a_long_gap_goes_out_as_invalid_frames_or_as_a_table(tmp_path):
    path = saved(tmp_path / "in.c37", config(), *map(data, [*range(60), *range(90, 150)]))
    for name in ("out.c37", "out.csv"):
        assert main(["recover", str(path), "-o", str(tmp_path / name), "--max-gap", "0.2"]) == 0
    out = Splitter().feed((tmp_path / "out.c37").read_bytes())[1:]
    assert list(map(stat_of, out)) == [0] * 60 + [0x8000] * 30 + [0] * 60
    for name in ("out.c37", "out.csv"):
        again = banasdr.read(tmp_path / name)
        np.testing.assert_array_equal(again, banasdr.read(path))
        assert set(again.station.values) == {"S0"}
    assert main(["inspect", str(path)]) == 0


def test_a_new_configuration_applies_from_where_it_stands(tmp_path, capsys):
    parts = [
        config([0]),
        *(data(k, [0]) for k in range(40)),
        config([15, 1]),
        *(data(k, [15, 1]) for k in range(40, 80)),
    ]
    values = banasdr.read(path := saved(tmp_path / "in.bin", *parts)).values
    np.testing.assert_allclose(values[:, :7], [readings(k) for k in range(80)], rtol=2e-4, atol=0.01)
    assert np.isnan(values[:40, 7:]).all() and not np.isnan(values[40:]).any()
    assert main(["recover", str(path)]) == 2
    assert "the channels change" in capsys.readouterr().err


@pytest.mark.parametrize(("raised", "change"), [(range(20, 40), 20), (range(5, 20), 20), (range(5, 25), 25), ((), 25)])
def test_a_new_scale_applies_from_the_edge_of_bit_10(tmp_path, raised, change):
    frames = [data(k, [1], 0x400 * (k in raised)) for k in range(40)]
    path = saved(tmp_path / "in.bin", config([1]), *frames[:25], config([1], volt=VOLT // 2), *frames[25:])
    np.testing.assert_array_equal(banasdr.read(path).values[:, 0] < 1e5, np.arange(40) >= change)


def test_namesakes_are_told_apart_by_their_ids(tmp_path):
    both = Config.parse(Frame.parse(config([15, 15])))
    first, second = (replace(pmu, station=b"S".ljust(16)) for pmu in both.pmus)
    parts = [seal(3, replace(both, pmus=(first, second)).pack()), *(data(k, [15, 15]) for k in range(20))]
    parts += [seal(3, replace(both, pmus=(second,)).pack())]
    parts += [seal(0, block(15, readings(k, 1)), k) for k in range(20, 40)]
    values = banasdr.read(saved(tmp_path / "in.bin", *parts)).values
    np.testing.assert_allclose(values[:, 7], [readings(k, 1)[0] for k in range(40)], rtol=1e-6)
    assert np.isnan(values[20:, :7]).all()


def test_a_leap_second_loses_no_frame(tmp_path):
    midnight = (-SOC % 86400) * RATE
    before, after = range(midnight - 70, midnight), range(midnight - RATE, midnight + 20)
    frames = [*(data(k, flags=0x10) for k in before), *(data(k, flags=0x20) for k in after)]
    path = saved(tmp_path / "in.bin", config(), *frames[:100], *frames[101:])
    assert main(["recover", str(path), "-o", str(tmp_path / "out.bin"), "--bad-data", "off"]) == 0
    out = Splitter().feed((tmp_path / "out.bin").read_bytes())[1:]
    assert [frame.pack()[:14] for frame in out] == [frame[:14] for frame in frames]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([data(0), data(1)], "no configuration frame"),
        ([config(), order(2)], "no C37.118 data frames"),
        ([config([0]), data(0)], "none of its data frames fits"),
        ([config(version=3), data(0, version=3)], "version 3"),
        ([config(), data(0), data(0, idcode=9)], "ids 7, 9"),
        ([bytes.fromhex("d4c3b2a1"), config(), data(0)], "packet capture"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, parts, cause):
    with pytest.raises(banasdr.InputError, match=cause):
        banasdr.read(saved(tmp_path / "in.bin", *parts))


def test_a_table_becomes_a_device(tmp_path):
    rows = [f"2024-01-31T12:00:{k / 25:05.2f}Z,345.5,0.25,2.5,50.01,7.5,1.5,{0x2A43 * (k == 2)}" for k in range(30)]
    rows[5:7] = ["2024-01-31T12:00:00.20Z,,,,,,,0"]
    head = "time,A_L1:vm [kV],A_L1:va [rad],A_L2:im,A:f,A_L1:p,B:vm,A:stat"
    (tmp_path / "in.csv").write_text("\n".join([head, *rows, ""]))
    configs, frames = zip(*frames_of(open_export(tmp_path / "in.csv"), 3), strict=True)
    assert list(map(stat_of, frames[:7])) == [0, 0, 0x2A43, 0, 0, 0x8000, 0]
    assert (len(frames), configs[0].pmus[0].nominal) == (29, 50)
    again = banasdr.read(saved(tmp_path / "o.bin", seal(3, configs[0].pack(), idcode=3), *(f.pack() for f in frames)))
    np.testing.assert_array_equal(again.time, banasdr.read(tmp_path / "in.csv").time)
    first = again[0].to_series().dropna().to_dict()
    expected = {"A_L1:vm": 345500, "A_L1:va": 14.32394, "A_L2:im": 2.5, "A:f": 50.01, "A_L1:p": 7.5, "B_V:vm": 1.5}
    assert first == pytest.approx(expected)
    with pytest.raises(banasdr.InputError, match="whole frames a second"):
        next(frames_of(open_export(tmp_path / "in.csv", time="none", rate=29.97), 3))
