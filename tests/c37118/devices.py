"""Frames made with `struct` alone, so that the codec is not its own witness; and mock devices on loopback."""

import cmath
import math
import socket
import struct
from binascii import crc_hqx

import numpy as np

from banasdr.io.c37118.framing import Kind, Splitter

SOC, RATE, ID = 1_700_000_000, 50, 7
VOLT, AMPERE = 915527, 45776


def seal(kind, body, number=0, idcode=ID, flags=0, version=1):
    soc, count = SOC + number // RATE, number % RATE * 1_000_000 // RATE
    data = struct.pack(">BBHHII", 0xAA, kind << 4 | version, len(body) + 16, idcode, soc, flags << 24 | count) + body
    return data + struct.pack(">H", crc_hqx(data, 0xFFFF))


def config(forms=(15,), changes=0, rate=RATE, volt=VOLT, **prefix):
    """Each PMU has a voltage, a current, an analog and a digital word."""
    body = struct.pack(">IH", 1_000_000, len(forms))
    for k, form in enumerate(forms):
        body += struct.pack(">16s5H", f"S{k}".ljust(16).encode(), 100 + k, form, 2, 1, 1)
        body += b"".join(name.ljust(16).encode() for name in ["V", "I", "MW", *(f"D{bit}" for bit in range(16))])
        body += struct.pack(">4I2H", volt, 1 << 24 | AMPERE, 1, 0xFFFF, 1, changes)
    return seal(3, body + struct.pack(">h", rate), **prefix)


def readings(number, pmu=0):
    """Magnitude and degrees twice, Hz, Hz/s, and the analog."""
    noise, swing = np.random.default_rng([number % 2**32, pmu]).standard_normal(7), math.sin(number / 9 + pmu)
    level = np.array([134_000, 20, 5000, -100, 50.01, 0, 3000]) + swing * np.array([900, 5, 90, 5, 0.05, 0.3, 90])
    return level + noise * np.array([15, 0.02, 1, 0.02, 0.001, 0.01, 1])


def block(form, values, stat=0, digital=0x3C12):
    body = struct.pack(">H", stat)
    for size, degrees, unit in ((*values[:2], VOLT), (*values[2:4], AMPERE)):
        angle, counts = math.radians(degrees), size / unit * 1e5
        if form & 2:
            body += struct.pack(">2f", *((size, angle) if form & 1 else _parts(size, angle)))
        elif form & 1:
            body += struct.pack(">Hh", round(counts), round(angle * 1e4))
        else:
            body += struct.pack(">2h", *map(round, _parts(counts, angle)))
    hertz, rocof, analog = values[4:]
    body += (
        struct.pack(">2f", hertz, rocof)
        if form & 8
        else struct.pack(">2h", round(1e3 * (hertz - 50)), round(100 * rocof))
    )
    return (
        body
        + (struct.pack(">f", analog) if form & 4 else struct.pack(">h", round(analog)))
        + struct.pack(">H", digital)
    )


def _parts(size, angle):
    phasor = cmath.rect(size, angle)
    return phasor.real, phasor.imag


def data(number, forms=(15,), stat=0, **prefix):
    return seal(0, b"".join(block(form, readings(number, k), stat) for k, form in enumerate(forms)), number, **prefix)


def order(code, idcode=ID):
    return seal(4, struct.pack(">H", code), idcode=idcode)


def number_of(frame):
    return (frame.soc - SOC) * RATE + round((frame.fracsec & 0xFFFFFF) * RATE / 1e6)


def stat_of(frame):
    return int.from_bytes(frame.body[:2])


def payloads(path):
    """What each port sent, from a packet capture of Ethernet, IPv4, and TCP or UDP."""
    content, at, sent = path.read_bytes(), 24, {}
    while at < len(content):
        (size,) = struct.unpack_from("<I", content, at + 8)
        packet, at = content[at + 30 : at + 16 + size], at + 16 + size
        if content[at - size + 12 : at - size + 14] == b"\x08\0" and packet[9] in (6, 17):
            segment = packet[4 * (packet[0] & 15) : int.from_bytes(packet[2:4])]
            key = packet[12:16], segment[:4]
            sent.setdefault(key, []).append(segment[4 * (segment[12] >> 4) if packet[9] == 6 else 8 :])
    return list(sent.values())


class Peer:
    """One end of a TCP connection."""

    def __init__(self, connection):
        self.socket, self._splitter, self._frames = connection, Splitter(), []
        connection.settimeout(20)
        self.raw = b""

    @classmethod
    def client(cls, port, *orders):
        peer = cls(socket.create_connection(("127.0.0.1", port)))
        peer.socket.sendall(b"".join(orders))
        return peer

    def next(self):
        """None at the end."""
        while not self._frames:
            if not (received := self.socket.recv(65536)):
                return None
            self.raw += received
            self._frames += self._splitter.feed(received)
        return self._frames.pop(0)

    def await_order(self, code):
        while (frame := self.next()).kind != Kind.COMMAND or frame.body != struct.pack(">H", code):
            pass

    def start(self, configuration):
        self.await_order(5)
        self.socket.sendall(configuration)
        self.await_order(2)
