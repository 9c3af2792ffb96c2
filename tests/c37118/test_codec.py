import struct
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import banasdr
from banasdr import InputError
from banasdr.io.c37118.config import Config
from banasdr.io.c37118.data import Layout
from banasdr.io.c37118.framing import MAX_SIZE, Command, Frame, Kind, Splitter, command
from tests.c37118 import devices

BLUE = [100044.349, -89.929, 100038.474, -89.926, 100044.419, 150.069, 100050.144, 30.069, 50, 0]
BLUE_POLAR = [100043.219, -89.929, 100038.219, -89.925, 100042.680, 150.069, 100048.781, 30.070, 50, 0]
DEAD = [0] * 28 + [65.536, 0]
FOUR = [100.062, -89.973, 99.961, 150.046, 100.007, 30.031, 50, 0, *DEAD, *[0] * 8, *DEAD, *[0] * 4, *DEAD]
EXAMPLE = [133987.376, 0, 134003.289, -119.998, 133995.360, 120, 499.874, 0, 62.5, 0, 100, 1000, 10000]
CAPTURES = [
    ("one_pmu_tcp.pcap", 241, 252, "2008-08-01T16:05:30.120", BLUE, [0x800]),
    (
        "one_pmu_udp.pcap",
        60,
        356,
        "2008-08-01T16:18:11.580",
        [100.078, -89.802, 99.946, 150.112, 100.01, 30.157, 50, 0],
        [0, 0],
    ),
    ("two_pmus_tcp.pcap", 241, 1501, "2008-08-01T16:01:19.240", BLUE_POLAR, [0x800]),
    (
        "two_pmus_tcp.pcap",
        60,
        1501,
        "2008-08-01T16:01:19.240",
        [100.075, -89.907, 99.968, 150.068, 100.01, 30.07, 50, 0],
        [0, 0],
    ),
    ("four_pmus_tcp.pcap", 60, 253, "2008-08-01T16:10:02.140", FOUR, [0, 0, 0, 0, 0, 0, 0x33, 0]),
    ("four_pmus_raw.bin", 60, 1098, "2008-08-01T16:10:02.140", FOUR, [0, 0, 0, 0, 0, 0, 0x33, 0]),
    ("standard_example.bin", 7734, 1, "2006-06-06T08:00:00.016817", EXAMPLE, [0, 0x3C12]),
]


def layout_of(configuration):
    return Layout(Config.parse(Frame.parse(configuration)))


def captured(path, idcode):
    frames = []
    for segments in devices.payloads(path) if path.suffix == ".pcap" else [[path.read_bytes()]]:
        splitter = Splitter()
        frames += [frame for segment in segments for frame in splitter.feed(segment) if frame.idcode == idcode]
        assert not splitter.skipped
    return frames


@pytest.mark.parametrize(("name", "idcode", "count", "start", "first", "words"), CAPTURES)
def test_each_capture_decodes_to_its_listed_values(shared, tmp_path, name, idcode, count, start, first, words):
    frames = captured(shared / "c37118" / name, idcode)
    configuration = next(frame for frame in frames if frame.kind == Kind.CFG2)
    layout = Layout(Config.parse(configuration))
    assert layout.config.pack() == configuration.body
    stored = layout.words(frame.body for frame in frames if frame.kind == Kind.DATA)
    assert stored[0, np.r_[layout.stat_at, layout.digital_at]].tolist() == words
    (tmp_path / "raw.bin").write_bytes(b"".join(frame.pack() for frame in frames))
    data = banasdr.read(tmp_path / "raw.bin")
    assert len(stored) == len(data.dropna("time")) == count
    assert abs(data.time.values[0] - np.datetime64(start)) < np.timedelta64(1, "us")
    np.testing.assert_allclose(data[0], first, atol=5.1e-4, rtol=0)


def test_two_time_bases_land_on_one_grid(shared, tmp_path):
    for idcode in (241, 60):
        frames = captured(shared / "c37118" / "two_pmus_tcp.pcap", idcode)
        (tmp_path / f"{idcode}.bin").write_bytes(b"".join(frame.pack() for frame in frames))
    data = banasdr.read([tmp_path / "241.bin", tmp_path / "60.bin"])
    assert data.shape == (1501, 18) and data.notnull().all()


def test_a_command_is_as_published():
    assert command(Command.SEND_CFG2, 241).hex() == "aa41001200f100000000000000000005d7d0"


@pytest.mark.parametrize("form", range(16))
def test_every_format_decodes_encodes_and_can_be_absent(form):
    forms = (form, 15 - form)
    layout, body = layout_of(devices.config(forms)), Frame.parse(devices.data(3, forms)).body
    words, truth = layout.words([body]), np.r_[devices.readings(3, 0), devices.readings(3, 1)][None]
    assert (abs(layout.decode(words) - truth) <= [7, 0.004, 0.4, 0.004, 0.00051, 0.0051, 0.51] * 2).all()
    assert [field.quantity for field in layout.fields[:7]] == ["vm", "va", "im", "ia", "f", "rocof", "p"]
    layout.encode(words, truth * np.nan, np.ones(truth.shape, bool))
    assert np.isnan(layout.decode(words)).all()
    layout.encode(words, truth, np.ones(truth.shape, bool))
    assert layout.bodies(words) == [body]


def test_integers_at_their_edges():
    layout = layout_of(devices.config([1]))
    words = layout.words([struct.pack(">9H", 0, 0x8000, 0, 5, 0x8000, 0x8000, 0x8001, 0x8000, 0)])
    expected = [32768 * 9.15527, 0, np.nan, np.nan, np.nan, -327.67, np.nan]
    np.testing.assert_allclose(layout.decode(words)[0], expected)
    layout.encode(words, np.array([[1e9, 350, -5, 0, 0, -1e9, 1e9]]), np.ones((1, 7), bool))
    np.testing.assert_allclose(layout.decode(words)[0], [65535 * 9.15527, -10, 0, 0, 17.233, -327.67, 32767], atol=3e-3)


@pytest.mark.parametrize("seed", range(30))
def test_every_intact_frame_survives_any_damage_and_any_cuts(seed):
    rng, intact, wire = np.random.default_rng(seed), [], b""
    for number in range(60):
        frame = bytearray(devices.config([seed % 16]) if number % 20 == 0 else devices.data(number, [seed % 16]))
        match rng.integers(9):
            case 0:
                frame[rng.integers(len(frame))] ^= 1 << rng.integers(8)
            case 1:
                frame[2:4] = b"\xff\xf0"
            case 2:
                del frame[rng.integers(1, len(frame) - 1) :]
            case 3:
                frame = rng.choice(np.array([0xAA, 1, 0x31, 0, 16], np.uint8), rng.integers(99)).tobytes()
            case _:
                intact.append(bytes(frame))
        wire += frame
    splitter, cuts = Splitter(), np.r_[0, np.sort(rng.integers(len(wire), size=8 * seed**2)), len(wire)]
    found = [frame.pack() for low, high in pairwise(cuts) for frame in splitter.feed(wire[low:high])]
    assert found == intact
    assert splitter.feed(b"", final=True) == []
    assert splitter.skipped == len(wire) - len(b"".join(intact))


@pytest.mark.parametrize("noise", [np.random.default_rng(0).bytes(300_000), b"\xaa\x01" * 150_000], ids=["any", "sync"])
def test_noise_holds_no_frame_and_fills_no_buffer(noise):
    splitter = Splitter()
    for at in range(0, len(noise), 20_000):
        assert splitter.feed(noise[at : at + 20_000]) == []
        assert at + 20_000 - splitter.skipped < MAX_SIZE


@pytest.mark.filterwarnings("error")
def test_any_configuration_is_refused_or_reads_any_data():
    rng, frame, outcomes = np.random.default_rng(0), Frame.parse(devices.config([0, 15])), set()
    for _ in range(400):
        body = bytearray(frame.body)
        for at in rng.choice([*range(48), *range(336, 400), -2, -1], rng.integers(1, 4)):
            body[at] = rng.choice([0, 1, 255, rng.integers(256)])
        body = bytes(body[: rng.integers(len(body))] if rng.random() < 0.1 else body)
        try:
            layout = Layout(Config.parse(frame._replace(body=body)))
        except InputError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        assert layout.config.pack() == body
        words = layout.words([rng.choice(np.array([0, 0x7F, 0x80, 0xFF, 9], np.uint8), 40 * layout.size).tobytes()])
        values, before = layout.decode(words), words.copy()
        layout.encode(words, values, np.zeros(values.shape, bool))
        assert (words == before).all()
    assert outcomes == {"refused", "read"}


def test_what_cannot_be_right_is_refused():
    with pytest.raises(InputError, match="version 3"):
        layout_of(devices.config(version=3))
    with pytest.raises(InputError, match="rate"):
        layout_of(devices.config(rate=0))
    config = layout_of(devices.config()).config
    with pytest.raises(InputError, match="65,535"):
        replace(config, pmus=config.pmus * 200)
