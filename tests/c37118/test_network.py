"""Both ends on loopback."""

import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from selectors import DefaultSelector

import numpy as np
import pytest

import banasdr
from banasdr.cli import main
from banasdr.cli.options import running
from banasdr.io.c37118.config import Config
from banasdr.io.c37118.data import Layout
from banasdr.io.c37118.framing import Frame, Kind, Splitter
from banasdr.stream.c37118 import client as client_module
from banasdr.stream.c37118 import server as server_module
from banasdr.stream.c37118.client import Client
from banasdr.stream.c37118.network import Address, poll
from banasdr.stream.c37118.server import Server
from tests.c37118.devices import ID, Peer, block, config, data, number_of, order, readings, seal, stat_of

EVENT = Path(__file__).parents[2] / "examples" / "event.csv"
FORMS = (0, 1, 14, 15)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def start(stack, *arguments):
    command = [sys.executable, "-m", "banasdr", *map(str, arguments)]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
    stack.callback(process.kill)
    return process


def port_of(process):
    return int(re.search(r"on tcp://127\.0\.0\.1:(\d+)", process.stderr.readline())[1])


class Driven:
    """A client, turned by the test that plays its device."""

    def __init__(self, stack, scheme="tcp", udp_port=None):
        self.selector, self.counts, self.got = stack.enter_context(DefaultSelector()), Counter(), []
        self.stack = stack
        self.device = stack.enter_context(
            socket.socket(type=socket.SOCK_DGRAM if scheme == "udp" else socket.SOCK_STREAM)
        )
        self.device.bind(("127.0.0.1", 0))
        self.device.setblocking(False)
        self.client = Client(self.selector, Address(scheme, *self.device.getsockname()), ID, self.counts, udp_port)
        stack.callback(self.client.close)

    def until(self, attempt):
        for _ in range(2000):
            poll(self.selector, 0.005)
            self.got += self.client.take(time.monotonic())
            with suppress(BlockingIOError):
                if result := attempt():
                    return result
        raise TimeoutError

    def accept(self):
        self.device.listen()
        connection = self.stack.enter_context(self.until(self.device.accept)[0])
        connection.setblocking(False)
        return connection

    def hear(self, connection, code):
        self.until(lambda: connection.recv(18)[14:16] == code.to_bytes(2))

    def received(self, count):
        self.until(lambda: len(self.got) >= count)
        return [len(each.fields) if isinstance(each, Layout) else each.pack() for each in self.got]


def test_the_client_reads_through_damage_and_reconnects(stack, monkeypatch, caplog):
    driven = Driven(stack)
    driven.until(lambda: "refused" in caplog.text)
    first = driven.accept()
    driven.hear(first, 5)
    wire = data(0) + config() + order(1) + data(1)[:9] + data(2) + data(3, idcode=9) + data(4)
    for at in range(0, len(wire), 37):
        first.send(wire[at : at + 37])
        driven.until(lambda: True)
    driven.hear(first, 2)
    assert driven.received(4) == [7, data(0), data(2), data(4)]
    first.close()
    driven.hear(second := driven.accept(), 5)
    second.send(config([0, 0]) + data(9, [0, 0]))
    assert driven.received(6)[4:] == [14, data(9, [0, 0])]
    assert +driven.counts == {"corrupt": 1, "foreign": 1}
    monkeypatch.setattr(client_module, "SILENCE", 0.2)
    driven.hear(driven.accept(), 5)


def test_a_change_of_configuration_is_asked_for_and_loses_no_frame(stack, monkeypatch):
    monkeypatch.setattr(client_module, "_ANSWER", 30)
    driven = Driven(stack)
    driven.hear(device := driven.accept(), 5)
    device.send(config([0]) + data(0, [0]) + data(1, [0], stat=0xFFFF) + data(2, [0], stat=0x400))
    driven.hear(device, 5)
    device.send(config([0], volt=5) + data(3, [15], stat=0x400))
    driven.hear(device, 5)
    device.send(config([15]))
    expected = [7, data(0, [0]), data(1, [0], stat=0xFFFF), 7, data(2, [0], stat=0x400), 7, data(3, stat=0x400)]
    assert driven.received(7) == expected


def flagged(number, *stats):
    return seal(0, b"".join(block(0, readings(number), stat) for stat in stats), number)


@pytest.mark.parametrize("changed", [flagged(2, 0x400, 0x400), flagged(2, 0, 0), flagged(9, 0, 0x400)])
def test_a_change_of_scale_is_asked_for_until_it_is_answered(stack, monkeypatch, changed):
    monkeypatch.setattr(client_module, "_ANSWER", 0.02)
    driven = Driven(stack, "udp")
    _, client = driven.until(lambda: driven.device.recvfrom(99))
    driven.hear(driven.device, 5)
    driven.device.sendto(config([0, 0]) + flagged(0, 0, 0x400) + config([0, 0]) + flagged(1, 0, 0x400), client)
    driven.hear(driven.device, 5)
    driven.device.sendto(changed, client)
    for _ in range(3):
        driven.hear(driven.device, 5)
    driven.device.sendto(config([0, 0], volt=5), client)
    assert driven.received(5)[3:] == [14, changed]


def test_a_device_that_never_answers_is_read_on(stack, monkeypatch, caplog):
    monkeypatch.setattr(client_module, "_HOLD", 0.25)
    driven = Driven(stack, "udp")
    _, client = driven.until(lambda: driven.device.recvfrom(99))
    driven.device.sendto(config() + data(0) + data(9), client)
    assert driven.received(3) == [7, data(0), data(9)]
    assert "no answer to a request" in caplog.text


def test_udp_asks_again_and_takes_only_whole_frames(stack, monkeypatch):
    monkeypatch.setattr(client_module, "_ASK_EVERY", 0.05)
    driven = Driven(stack, "udp")
    _, client = driven.until(lambda: driven.device.recvfrom(99))
    driven.hear(driven.device, 5)
    driven.hear(driven.device, 5)
    driven.device.sendto(config(), client)
    driven.hear(driven.device, 2)
    for datagram in (data(0)[:20], data(1) + data(2), b"", data(3)):
        driven.device.sendto(datagram, client)
    assert driven.received(4) == [7, data(1), data(2), data(3)]
    assert client[0] == "127.0.0.1" and driven.counts["corrupt"] == 1
    driven.hear(driven.device, 5)  # as after a restart, which turns the data off
    time.sleep(0.06)
    driven.device.sendto(config(), client)
    driven.hear(driven.device, 2)


def test_commands_by_tcp_and_data_by_udp(stack):
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        place = free.getsockname()
    driven = Driven(stack, udp_port=place[1])
    driven.hear(device := driven.accept(), 5)
    device.send(config())
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(data(0), place)
    assert driven.received(2) == [7, data(0)]


def test_bad_clients_are_dropped_and_cost_a_good_one_nothing(stack, caplog):
    selector = stack.enter_context(DefaultSelector())
    server = stack.enter_context(closing(Server(selector, Address.of_server("0"), ID, "a test")))
    assert server._listener.getsockname()[0] == "127.0.0.1"

    def connect(*orders):
        peer = Peer.client(server.address.port, *orders)
        stack.enter_context(peer.socket)
        for _ in range(4):
            poll(selector, 0.002)
        return peer

    good = connect(order(3), order(5), order(2))
    server.configure(Config.parse(Frame.parse(config())))
    assert [good.next().kind, good.next().kind] == [Kind.HEADER, Kind.CFG2]
    for orders in ([b"GET / HTTP/1.1\r\n" * 99], [order(5)] * 50, [order(2, idcode=9)], [order(2)]):
        connect(*orders)
    for number in range(100):
        frame = Frame.parse(seal(0, bytes(20_000), number))
        server.publish([frame])
        poll(selector, 0)
        assert good.next() == frame
    server.tend(time.monotonic() + server_module.MAX_IDLE + 1)
    assert Counter(re.findall(r"dropped: it is (.*)", caplog.text)) == {"babbling": 2, "silent": 1, "too slow": 1}
    for _ in range(server_module.MAX_CLIENTS):
        connect()
    for _ in range(server_module.MAX_CLIENTS - 1):
        connect(order(2))
    assert server.clients == server_module.MAX_CLIENTS
    assert connect().next() is None
    server.configure(Config.parse(Frame.parse(config([0]))))
    assert good.next().body == Frame.parse(config([0])).body


@pytest.fixture(scope="module")
def published():
    """All that a client gets from `--serve`, while the source loses frames, goes silent and restarts."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(20)
        source = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        options = ["--id", ID, "--serve", 0, "--serve-id", 8, "--lag", 3, "--wait", 2, "--max-gap", 0.2]
        process = start(stack, "stream", "--from", source, *options)
        pdc = Peer.client(port_of(process), *(order(code, 8) for code in (2, 3, 4, 5)))
        stack.enter_context(pdc.socket)
        frames = [pdc.next()]
        for numbers in ([*range(50), *range(52, 70), *range(85, 100)], range(104, 130)):
            with listener.accept()[0] as connection:
                Peer(connection).start(config(FORMS))
                connection.sendall(b"".join(data(number, FORMS) for number in numbers))
        while frames[-1].kind != Kind.DATA or number_of(frames[-1]) < 139:
            frames.append(pdc.next())
        process.send_signal(signal.SIGTERM)
        frames += iter(pdc.next, None)
        out, err = process.communicate(timeout=20)
        assert (process.returncode, out) == (0, "")
        assert b"".join(frame.pack() for frame in frames) == pdc.raw
        return frames, err


def test_the_served_stream(published):
    frames, err = published
    assert [frame.kind for frame in frames[:3]] == [Kind.HEADER, Kind.CFG1, Kind.CFG2]
    assert frames[2].body == Frame.parse(config(FORMS)).body
    assert list(map(number_of, frames[3:])) == list(range(140))
    altered = {k: stat_of(frame) for k, frame in enumerate(frames[3:]) if frame.pack() != data(k, FORMS, idcode=8)}
    filled = [50, 51, *range(70, 80), *range(100, 104), *range(130, 140)]
    assert altered == dict.fromkeys(filled, 0x200) | dict.fromkeys(range(80, 85), 0x8000)
    assert re.search(r"stopped after 140 frames, 31 lost; cells: .* filled.*delay beyond the lag", err)


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_tshark_reads_what_is_published(published, tmp_path):
    frames = published[0]
    dump = "".join(f"000000 {frame.pack().hex(' ')}\n" for frame in frames)
    capture = tmp_path / "served.pcap"
    subprocess.run(
        ["text2pcap", "-q", "-T", "4712,5000", "-", capture], input=dump, text=True, check=True, capture_output=True
    )
    text = subprocess.run(
        ["tshark", "-n", "-r", capture, "-O", "synphasor"], text=True, check=True, capture_output=True
    ).stdout
    assert not re.search(r"(?i)malformed|incorrect", text)
    assert re.findall(r"Expert Info .*: (.*)]", text) == ["Data Error flag set"] * 20  # the blocks that stay empty
    assert text.count("[Checksum Status: Good]") == len(frames)
    layout = Layout(Config.parse(frames[2]))
    for frame, told in zip(frames[3:], re.split(r"(?m)^Frame \d+:", text)[4:], strict=True):
        assert len(re.findall(r"(?m)^ +\.\.\.\. \.\.1\. .*modified", told)) == 4 * (stat_of(frame) == 0x200)
        if stat_of(frame) != 0x8000:
            values = layout.decode(layout.words([frame.body])).reshape(4, 7)
            phasors = re.findall(r"Phasor #\d: \".*?\", +([-\d.]+)[VA] +∠ *([-\d.]+)°", told)
            np.testing.assert_allclose(np.array(phasors, float).reshape(4, 4), values[:, :4], atol=2e-3, rtol=1e-7)
            hertz = re.findall(r"(?i)actual frequency(?: value)?: ([\d.]+)", told)
            rocof = re.findall(r"Rate of change of frequency: ([-\d.e]+)", told)
            analogs = re.findall(r"Analog value #1: \".*?\", ([-\d.]+)", told)
            np.testing.assert_allclose(np.array([hertz, rocof, analogs], float).T, values[:, 4:], atol=1e-3)


def test_replay_to_a_table(stack, tmp_path):
    replay = start(stack, "replay", EVENT, "--port", 0, "--speed", 50)
    stream = start(stack, "stream", "--from", f"tcp://localhost:{port_of(replay)}", "--id", 1, "--lag", 5)
    lines = [stream.stdout.readline() for _ in range(596)]
    assert replay.wait(20) == 0
    stream.send_signal(signal.SIGINT)
    (tmp_path / "out.csv").write_text("".join([*lines, *stream.stdout]))
    assert stream.wait(20) == 0
    out, given = banasdr.read(tmp_path / "out.csv").dropna("channel", how="all"), banasdr.read(EVENT)
    assert out.shape == given.shape and out.notnull().all()
    assert out.station.values.tolist() == given.station.values.tolist()
    assert np.count_nonzero(abs(out.values - given.values) > 1e-4) < 0.01 * given.size


def test_replay_sends_raw_frames_as_they_are(stack, tmp_path):
    parts = [config([0]), data(0, [0]), data(2, [0], stat=0x800), config(), data(3)]
    (tmp_path / "in.bin").write_bytes(b"".join(parts))
    replay = start(stack, "replay", tmp_path / "in.bin", "--port", 0)
    peer = Peer.client(port_of(replay), order(5), order(2))
    stack.enter_context(peer.socket)
    frames = list(iter(peer.next, None))
    assert [frame.body for frame in frames] == [frame.body for frame in Splitter().feed(b"".join(parts))]
    assert frames[2].pack() == parts[2] and replay.wait(20) == 0


def test_a_signal_that_comes_twice_is_one_request_to_stop():
    earlier = signal.getsignal(signal.SIGTERM)
    with running() as stop:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert stop.is_set() and signal.getsignal(signal.SIGTERM) == earlier


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("stream --serve 0", "--serve needs --from"),
        ("stream --from tcp://127.0.0.1:1", "--from needs --id"),
        ("stream --from 127.0.0.1:1 --id 1", "tcp://HOST:PORT"),
        ("stream --from tcp://127.0.0.1:1 --id 0", "1 to 65534"),
        ("stream --from tcp://127.0.0.1:1 --id 1 --serve 99999", "65535"),
        ("stream --from tcp://127.0.0.1:1 --id 1 --rate 30", "--rate does not apply"),
        ("replay absent.csv --port 0", "no such file"),
        ("replay absent.csv --port 0 --speed 0", "--speed"),
    ],
)
def test_bad_options_get_one_line(capsys, arguments, cause):
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
