"""`banasdr stream --from --serve` between a source and a PDC, on loopback: python benchmarks/c37118.py [--minutes 10]

The source drops frames at random, and is down for a while half-way. It shares a process, and so a clock, with the PDC.
Memory and CPU time are read from /proc, so this needs Linux. It fails if a target is missed.
"""

import argparse
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from threading import Thread

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from banasdr import simulate
from banasdr.io.c37118.config import Config, Pmu, encode_name
from banasdr.io.c37118.data import Layout
from banasdr.io.c37118.framing import Command, Frame, Kind, Splitter, command
from banasdr.stream.c37118.network import LOOPBACK, Address, poll
from banasdr.stream.c37118.server import Server

RATE, ID, START = 60, 1, 1_700_000_000
DOWN = 2.0
"""Seconds."""
NAMES = tuple(map(encode_name, ["VA", "VB", "VC", "IA", "IB"]))


def bodies(layout: Layout, seconds: float) -> Iterator[bytes]:
    """A grid with a generator trip. Each PMU has five phasors with their own noise, a frequency and a ROCOF."""
    pmus, rng = len(layout.stations), np.random.default_rng(0)
    grid = simulate.grid(seconds, pmus, rate=RATE).to_numpy().reshape(-1, pmus, 5)
    rocof = np.gradient(grid[..., 4], axis=0) * RATE
    for buses, change in zip(grid, rocof, strict=True):
        phasors = buses[:, [0, 1, 0, 1, 0, 1, 2, 3, 2, 3]] * ([1e3, 1] * 3 + [1, 1] * 2)
        phasors += [0, 0, 0, -120, 0, 120, 0, 0, 0, -120] + rng.normal(size=(pmus, 10)) * (
            [20, 0.005] * 3 + [0.2, 0.02] * 2
        )
        phasors[:, 1::2] = (phasors[:, 1::2] + 180) % 360 - 180
        values, words = np.c_[phasors, buses[:, 4], change].reshape(1, -1), np.zeros((1, layout.size), np.uint16)
        layout.encode(words, values, np.ones(values.shape, bool))
        yield layout.bodies(words)[0]


class Pdc:
    """Compares what comes with what was sent."""

    def __init__(self, selector: DefaultSelector, port: int, layout: Layout) -> None:
        self._socket, self._splitter, self._layout = socket.create_connection((LOOPBACK, port)), Splitter(), layout
        self._socket.sendall(command(Command.SEND_CFG2, ID) + command(Command.DATA_ON, ID))
        selector.register(self._socket, EVENT_READ, self._read)
        self.sent: dict[int, bytes] = {}
        self.came: dict[int, float] = {}
        self.changed = self.filled = self.unfilled = 0

    def _read(self, _events: int) -> None:
        data, now, layout = self._socket.recv(1 << 20), time.monotonic(), self._layout
        if not data:
            raise SystemExit("the command closed the connection")
        for frame in (frame for frame in self._splitter.feed(data) if frame.kind == Kind.DATA):
            number, words = round((layout.config.time_of(frame) - START) * RATE), layout.words([frame.body])
            self.came[number] = now
            if (sent := self.sent.pop(number, None)) is None:
                filled = (words[0, layout.stat_at] == 0x200).all() and not np.isnan(layout.decode(words)).any()
                self.filled, self.unfilled = self.filled + filled, self.unfilled + (not filled)
            elif sent != frame.body:
                self.changed += max(np.count_nonzero(layout.decode(words) != layout.decode(layout.words([sent]))), 1)


def megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--pmus", type=int, default=50)
    parser.add_argument("--lag", type=int, default=30)
    parser.add_argument("--drop", type=float, default=0.01, help="the share of frames that the source drops")
    arguments = parser.parse_args()
    lag, count = arguments.lag, round(arguments.minutes * 60 * RATE)
    units = (0, 0, 0, 1 << 24, 1 << 24)
    config = Config(tuple(Pmu(encode_name(f"Bus{k}"), k, 15, NAMES, units) for k in range(1, arguments.pmus + 1)), RATE)
    layout, selector = Layout(config), DefaultSelector()
    frames = list(bodies(layout, count / RATE))

    def listen(address: Address) -> Server:
        server = Server(selector, address, ID, "a benchmark")
        server.configure(config)
        return server

    source: Server | None = listen(Address("tcp", LOOPBACK, 0))
    address, dropped = source.address, np.random.default_rng(1).random(count) < arguments.drop
    options = ["--from", str(address), "--id", str(ID), "--serve", "0", "--lag", str(lag)]
    with subprocess.Popen(
        [sys.executable, "-m", "banasdr", "stream", *options], stderr=subprocess.PIPE, text=True
    ) as child:
        echo = Thread(target=sys.stdout.writelines, args=[child.stderr])
        try:
            pdc = Pdc(selector, int(re.search(r":(\d+)$", child.stderr.readline())[1]), layout)
            echo.start()
            for _ in range(40):
                poll(selector)
                time.sleep(0.01)
            memory, cpu, start, sent_at = [], cpu_seconds(child.pid), time.monotonic(), np.empty(count)
            for number, body in enumerate(frames):
                while (left := start + number / RATE - time.monotonic()) > 0:
                    poll(selector, left)
                if number == count // 2:
                    source = source.close()
                elif number == count // 2 + DOWN * RATE:
                    source = listen(address)
                sent_at[number] = time.monotonic()
                if source and source.clients and not (dropped[number] and number):
                    pdc.sent[number] = body
                    source.publish([config.stamped(Frame(Kind.DATA, ID, body), START + Fraction(number, RATE))])
                if number % RATE == 0:
                    memory.append(megabytes(child.pid))
            cpu, end = (cpu_seconds(child.pid) - cpu) / (count / RATE), time.monotonic() + 30
            while count - lag - 1 not in pdc.came and time.monotonic() < end:
                poll(selector)
        finally:
            child.terminate()
        echo.join()
    delays = 1e3 * (np.array([pdc.came.get(number, np.nan) for number in range(count - lag)]) - sent_at[lag:])
    absent, (median, high, most) = int(np.isnan(delays).sum()), np.nanquantile(delays, [0.5, 0.99, 1])
    fifths = [max(part) for part in np.array_split(memory, 5)]
    print(f"{arguments.pmus} PMUs, {len(layout.fields)} channels at {RATE}/s for {count / RATE:g} s, at a lag of {lag}")
    print(f"  good values changed: {pdc.changed}; frames that never went out: {absent}")
    print(f"  lost frames filled and marked: {pdc.filled}; not so: {pdc.unfilled}")
    print(f"  delay beyond the lag: median {median:.1f} ms, 99% {high:.1f} ms, most {most:.0f} ms")
    print(f"  memory in each fifth of the run: {', '.join(f'{each:.0f}' for each in fifths)} MB; {cpu:.0%} of a core")
    missed = {"values": pdc.changed or absent, "delay": high >= 1e3 / RATE, "memory": fifths[-1] > 1.05 * fifths[2]}
    if any(missed.values()):
        raise SystemExit(f"missed: {', '.join(name for name in missed if missed[name])}")


if __name__ == "__main__":
    main()
