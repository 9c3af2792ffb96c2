"""The end that faces a PMU or a PDC. It asks for the configuration and the data, and asks again until they come."""

import logging
import os
import socket
import time
from collections import Counter, deque
from contextlib import suppress
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE, BaseSelector

import numpy as np

from banasdr.errors import InputError
from banasdr.io.c37118.config import Config
from banasdr.io.c37118.data import Layout
from banasdr.io.c37118.framing import MAX_SIZE, VERSIONS, Command, Frame, Kind, Splitter, command
from banasdr.stream.c37118.network import Address, receive

SILENCE = 5.0
"""Seconds, beyond a frame period, after which a connection that brings no data is made again."""
MOST_HELD = 1000
"""Data frames that may wait for their configuration."""
_ASK_EVERY, _ANSWER, _HOLD = 1.0, 0.2, 2.0
"""Seconds between requests; in which an answer is expected; and for which frames that seem to fit wait for one."""
_GAP, _GAP_SECONDS = 3.5, 0.5
"""Frames, or seconds if that is less, in which a device may have restarted. Over UDP nothing else shows that."""
_OFF_PACE = 0.1
"""The share of a period by which a step between stamps may be off. Two in a row that are more may be a new rate."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0
_DATAGRAMS, _UDP_BUFFER = 64, 1 << 22

log = logging.getLogger(__name__)


class Client:
    """`take` gives each new layout, and after it the data frames that fit it.

    With `udp_port`, datagrams from the source's host are taken at that port, however the commands travel.
    """

    def __init__(
        self, selector: BaseSelector, source: Address, idcode: int, counts: Counter[str], udp_port: int | None = None
    ) -> None:
        self._selector, self._source, self._idcode, self._counts = selector, source, idcode, counts
        self._places, self._udp_port = deque(source.resolve()), udp_port
        self._tcp: socket.socket | None = None
        self._udp: socket.socket | None = None
        self._splitter, self._ready, self._held = Splitter(), list[Layout | Frame](), deque[Frame](maxlen=MOST_HELD)
        self._layout: Layout | None = None
        self._open = self._configured = self._turned_on = self._off_pace = False
        self._stations, self._changing, self._stamp = dict[tuple[str, int], str](), np.zeros(0, bool), 0.0
        self._unanswered, self._patience = False, _HOLD
        self._retry, self._pause, self._complaints = 0.0, _FIRST_PAUSE, set[str]()
        self._heard = self._asked = self._doubted = self._hold_until = self._period = 0.0
        if source.scheme == "udp" or udp_port is not None:
            self._bind()

    def take(self, now: float) -> list[Layout | Frame]:
        wanting = self._held or self._unanswered or now - self._heard > _ASK_EVERY + self._period
        if not (self._open or self._tcp):
            if now >= self._retry:
                self._connect(now)
        elif now - self._heard > SILENCE + self._period:
            unread = "it sends data, but no CFG-2 that fits" if self._held else ""
            self._drop(unread or ("it sends no data" if self._configured else f"no answer for the id {self._idcode}"))
        elif self._open and wanting and now - self._asked > (_ANSWER if now < self._hold_until else _ASK_EVERY):
            self._ask(now)
        if self._unanswered and now >= self._hold_until and self._patience > _ANSWER:
            log.warning("%s: no answer to a request for CFG-2; reading on with the last one", self._source)
            self._patience = _ANSWER  # a device that never answers must not hold the output up each time
        if self._held and now >= self._hold_until:
            self._release(keep=True)
        ready, self._ready = self._ready, []
        return ready

    def close(self) -> None:
        self._send(Command.DATA_OFF)
        for own in filter(None, (self._tcp, self._udp)):
            self._selector.unregister(own)
            own.close()

    def _bind(self) -> None:
        """Listen only on the interface that leads to the source."""
        family, place = self._places[0]
        self._places, udp = deque([(family, place)]), socket.socket(family, socket.SOCK_DGRAM)
        try:
            with socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.connect(place)  # sends nothing
                udp.bind((probe.getsockname()[0], self._udp_port or 0))
        except OSError as error:
            udp.close()
            raise InputError(f"cannot take datagrams from {self._source}: {error.strerror}") from error
        with suppress(OSError):
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _UDP_BUFFER)
        udp.setblocking(False)
        self._udp = udp
        self._selector.register(udp, EVENT_READ, partial(self._read_datagrams, udp))

    def _connect(self, now: float) -> None:
        self._heard = now
        if self._source.scheme == "udp":
            self._greet(now)
            return
        family, place = self._places[0]
        try:
            self._tcp = socket.socket(family)
            self._selector.register(self._tcp, EVENT_WRITE, partial(self._connected, self._tcp))
            self._tcp.setblocking(False)
            self._tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(BlockingIOError):
                self._tcp.connect(place)
        except OSError as error:
            self._drop(error.strerror or str(error))

    def _connected(self, tcp: socket.socket, _events: int) -> None:
        if code := tcp.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._drop(os.strerror(code))
            return
        self._selector.modify(tcp, EVENT_READ, partial(self._read_stream, tcp))
        self._configured = False  # it may have been restarted to change that
        self._greet(time.monotonic())

    def _greet(self, now: float) -> None:
        self._open, self._turned_on = True, False
        self._send(Command.DATA_OFF)
        self._ask(now)

    def _ask(self, now: float) -> None:
        self._asked = now
        self._send(Command.SEND_CFG2)

    def _send(self, order: Command) -> None:
        data = command(order, self._idcode, int(time.time()))
        with suppress(OSError):  # a broken connection shows when it is read, and a lost command is sent again
            if self._open and self._tcp:
                self._tcp.send(data)
            elif self._open and self._udp:
                self._udp.sendto(data, self._places[0][1])

    def _drop(self, why: str) -> None:
        if self._tcp:
            self._selector.unregister(self._tcp)
            self._tcp.close()
            self._receive(self._splitter, b"", final=True)
            self._release()
        if why not in self._complaints:
            log.warning("%s: %s; trying again until it answers", self._source, why)
        self._tcp, self._open, self._complaints = None, False, self._complaints | {why}
        self._retry, self._pause = time.monotonic() + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        self._places.rotate(-1)

    def _read_stream(self, tcp: socket.socket, _events: int) -> None:
        try:
            self._receive(self._splitter, receive(tcp, MAX_SIZE))
        except OSError as error:
            self._drop(error.strerror or str(error))

    def _read_datagrams(self, udp: socket.socket, _events: int) -> None:
        for _ in range(_DATAGRAMS):
            try:
                data, sender = udp.recvfrom(MAX_SIZE)
            except OSError:
                return
            if sender[0] == self._places[0][1][0]:
                self._receive(Splitter(), data, final=True)
            else:
                self._counts["foreign"] += 1

    def _receive(self, splitter: Splitter, data: bytes, final: bool = False) -> None:
        corrupt, now = splitter.corrupt, time.monotonic()
        for frame in splitter.feed(data, final):
            if frame.idcode != self._idcode:
                if not self._counts["foreign"]:
                    log.warning("%s sends frames with the id %d, not %d", self._source, frame.idcode, self._idcode)
                self._counts["foreign"] += 1
            elif frame.kind == Kind.CFG2:
                self._configure(frame, now)
            elif frame.kind == Kind.DATA:
                self._take_data(frame, now)
        self._counts["corrupt"] += splitter.corrupt - corrupt

    def _configure(self, frame: Frame, now: float) -> None:
        try:
            config = Config.parse(frame)
        except InputError as error:
            if self._layout is None:
                raise InputError(f"{self._source}: {error}") from error
            log.warning("%s: %s", self._source, error)
            self._configured = False
            return
        if self._layout is None or config != self._layout.config:
            self._layout, self._period = Layout(config, self._stations), 1 / float(config.rate)
            self._ready.append(self._layout)
            if len(self._changing) != len(config.pmus):
                self._changing = np.zeros(len(config.pmus), bool)
        if now < self._hold_until:
            self._patience = _HOLD
        if not self._turned_on or now - self._heard > _ASK_EVERY:
            self._send(Command.DATA_ON)
        self._configured, self._turned_on, self._unanswered, self._hold_until = True, True, False, 0.0
        self._release()

    def _take_data(self, frame: Frame, now: float) -> None:
        if self._layout and self._fits(frame):
            if self._complaints:
                log.info("%s sends data", self._source)
            self._heard, self._pause, self._complaints = now, _FIRST_PAUSE, set()
            if self._may_have_changed(self._layout, frame, now) and now >= self._hold_until:
                self._unanswered, self._hold_until = True, now + self._patience
                self._ask(now)
            if now >= self._hold_until:
                self._release()
                self._ready.append(frame)
                return
        elif self._configured and not self._held and now - self._asked > _ANSWER:
            self._ask(now)
        self._counts["unreadable"] += len(self._held) == MOST_HELD
        self._held.append(frame)

    def _may_have_changed(self, layout: Layout, frame: Frame, now: float) -> bool:
        """A new configuration may leave the size as it was. A new rate is asked for, but holds no frame up."""
        bits, stamp, period = self._changing, self._stamp, self._period
        self._changing, self._stamp = layout.changing(frame.body, bits), float(layout.config.time_of(frame))
        off = abs(self._stamp - stamp - period) if stamp else 0
        earlier, self._off_pace = self._off_pace, off > _OFF_PACE * period
        if earlier and self._off_pace and now - self._doubted > _ASK_EVERY:
            self._doubted = now
            self._ask(now)
        gap = self._udp and off > min(_GAP * period, _GAP_SECONDS)
        return bool(gap or (bits != self._changing).any())

    def _fits(self, frame: Frame) -> bool:
        size = 2 * self._layout.size if self._layout and self._configured else None
        return len(frame.body) == size and frame.version in VERSIONS

    def _release(self, keep: bool = False) -> None:
        """Pass on the held frames that fit. The others wait on, or are given up."""
        for frame in [self._held.popleft() for _ in range(len(self._held))]:
            if self._fits(frame):
                self._ready.append(frame)
            elif keep:
                self._held.append(frame)
            else:
                self._counts["unreadable"] += 1
