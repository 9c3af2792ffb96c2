"""The end that faces PDCs: a device on a TCP port. It never waits for a client."""

import logging
import math
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE, BaseSelector
from threading import Event

from banasdr import __version__
from banasdr.errors import InputError
from banasdr.io.c37118.config import Config
from banasdr.io.c37118.framing import Command, Frame, Kind, Splitter
from banasdr.naming import plural
from banasdr.stream.c37118.network import Address, poll, receive
from banasdr.stream.placing import LONGEST_JUMP

MAX_CLIENTS = 16
MAX_COMMAND = 1024
"""Bytes in a client's frame, and bytes that it may send in no frame at all."""
MAX_COMMANDS = 20
"""In a second."""
MAX_BACKLOG, MAX_BEHIND = 1 << 24, 5.0
"""The bytes that may wait for a client, and the seconds for which some may."""
MAX_IDLE = 10.0
"""Seconds that a client may stay with its data off and no command."""
_SEND_BUFFER, _FAREWELL = 1 << 16, 1.0
_ASKED: dict[int, Kind] = {Command.SEND_HEADER: Kind.HEADER, Command.SEND_CFG1: Kind.CFG1, Command.SEND_CFG2: Kind.CFG2}

log = logging.getLogger(__name__)


class _Peer:
    def __init__(self, connection: socket.socket, name: str) -> None:
        self.socket, self.name, self.splitter, self.backlog = connection, name, Splitter(MAX_COMMAND), bytearray()
        self.spoke, self.behind_since = time.monotonic(), math.inf
        self.streaming = self.misaddressed = False
        self.awaited: set[Kind] = set()
        """The configurations that it asked for before there was one."""
        self.second = self.commands = 0
        """How many it has sent in that second."""


class Server:
    def __init__(self, selector: BaseSelector, address: Address, idcode: int, purpose: str) -> None:
        self._selector, self._idcode, self._peers = selector, idcode, list[_Peer]()
        self._bodies = {Kind.HEADER: f"banasdr {__version__}: {purpose}".encode()}
        self._last = Frame(Kind.DATA, idcode, b"")
        """Answers take its stamp, so that a client sees one clock. Before the first they take the host's."""
        family, place = address.resolve()[0]
        try:
            self._listener = socket.create_server(place, family=family)
        except OSError as error:
            raise InputError(f"cannot listen on {address}: {str(error.strerror).partition(' (')[0]}") from error
        self._listener.setblocking(False)
        selector.register(self._listener, EVENT_READ, self._accept)
        self.address = address._replace(port=self._listener.getsockname()[1])
        log.info("serving the id %d on %s", idcode, self.address)

    @property
    def clients(self) -> int:
        """Those whose data is on."""
        return sum(peer.streaming for peer in self._peers)

    def configure(self, config: Config) -> None:
        """A client whose data is on gets a new configuration unasked, ahead of the first frame that needs it."""
        known, body = self._bodies.get(Kind.CFG2), config.pack()
        self._bodies |= {Kind.CFG1: body, Kind.CFG2: body}
        for peer in list(self._peers) if body != known else ():
            kinds, peer.awaited = peer.awaited | ({Kind.CFG2} if peer.streaming else set()), set()
            peer.spoke = time.monotonic()
            for kind in sorted(kinds):
                self._answer(peer, kind)

    def publish(self, frames: list[Frame]) -> None:
        self._last = frames[-1]
        data = b"".join(frame._replace(idcode=self._idcode).pack() for frame in frames)
        for peer in [peer for peer in self._peers if peer.streaming]:
            self._send(peer, data)

    def play(self, frames: Iterable[tuple[Config, Frame]], speed: float, stop: Event) -> None:
        """At the pace of their stamps, from when a client turns the data on, but no faster than the clients read."""

        def wait(until: float, busy: Callable[[], bool]) -> bool:
            poll(self._selector, 0)
            while not stop.is_set() and ((left := until - time.monotonic()) > 0 or busy()):
                poll(self._selector, left if left > 0 else 1)
                self.tend(time.monotonic())
            return not stop.is_set()

        known, sent = None, 0
        for config, frame in frames:
            if known is None:
                self.configure(known := config)
                wait(0, lambda: not self.clients)
                due, latest = time.monotonic(), config.time_of(frame)
            step = float(config.time_of(frame) - latest)
            if step > 0 or step < -0.5:  # a frame out of order goes at once, and a jump of the clock takes no time
                due, latest = due + step / speed * (0 < step <= LONGEST_JUMP), config.time_of(frame)
            if not wait(due, self._is_behind):
                break
            if config is not known:
                self.configure(known := config)
            self.publish([frame])
            sent += 1
        log.info("%s after %s", "ended" if wait(0, self._is_behind) else "stopped", plural(sent, "frame"))

    def tend(self, now: float) -> None:
        for peer in list(self._peers):
            if now - peer.behind_since > MAX_BEHIND:
                self._remove(peer, "it is too slow")
            elif not (peer.streaming or peer.awaited) and now - peer.spoke > MAX_IDLE:
                self._remove(peer, "it is silent")

    def close(self) -> None:
        """Clients get a moment to take what is left."""
        self._selector.unregister(self._listener)
        self._listener.close()
        end = time.monotonic() + _FAREWELL
        while self._is_behind() and time.monotonic() < end:
            poll(self._selector)
        for peer in self._peers:
            self._selector.unregister(peer.socket)
            with peer.socket, suppress(OSError):  # unread bytes would reset the connection, and lose those unsent
                peer.socket.recv(_SEND_BUFFER)

    def _is_behind(self) -> bool:
        return any(peer.backlog for peer in self._peers)

    def _accept(self, _events: int) -> None:
        try:
            connection, place = self._listener.accept()
        except OSError:
            return
        peer = _Peer(connection, f"client {place[0]}:{place[1]}")
        if len(self._peers) >= MAX_CLIENTS:
            if not (idle := [other for other in self._peers if not other.streaming]):
                log.warning("%s is refused: there are %d already", peer.name, MAX_CLIENTS)
                connection.close()
                return
            self._remove(min(idle, key=lambda other: other.spoke), "it is silent, and another needs its place")
        connection.setblocking(False)
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)  # or megabytes hide a slow one
        self._peers.append(peer)
        self._selector.register(connection, EVENT_READ, partial(self._serve, peer))
        log.info("%s connected", peer.name)

    def _serve(self, peer: _Peer, events: int) -> None:
        if events & EVENT_WRITE:
            self._send(peer, b"")
        if events & EVENT_READ and peer in self._peers:
            try:
                self._hear(peer, receive(peer.socket, MAX_COMMAND))
            except OSError:
                self._remove(peer)

    def _hear(self, peer: _Peer, data: bytes) -> None:
        frames, now = peer.splitter.feed(data), time.monotonic()
        peer.second, peer.commands = int(now), len(frames) + peer.commands * (peer.second == int(now))
        if peer.commands > MAX_COMMANDS or peer.splitter.skipped > MAX_COMMAND:
            self._remove(peer, "it is babbling")
            return
        for frame in (frame for frame in frames if frame.kind == Kind.COMMAND):
            if frame.idcode == self._idcode:
                peer.spoke, order = now, int.from_bytes(frame.body[:2])
                if order in _ASKED:
                    self._answer(peer, _ASKED[order])
                elif order in (Command.DATA_OFF, Command.DATA_ON):
                    peer.streaming = order == Command.DATA_ON
            elif not peer.misaddressed:
                peer.misaddressed = True
                log.warning("%s asks for the id %d, but this is %d", peer.name, frame.idcode, self._idcode)

    def _answer(self, peer: _Peer, kind: Kind) -> None:
        if kind in self._bodies:
            stamped = self._last if self._last.body else self._last._replace(soc=int(time.time()))
            self._send(peer, stamped._replace(kind=kind, idcode=self._idcode, body=self._bodies[kind]).pack())
        else:
            peer.awaited.add(kind)

    def _send(self, peer: _Peer, data: bytes) -> None:
        if peer not in self._peers:
            return
        peer.backlog += data
        try:
            with suppress(BlockingIOError):
                del peer.backlog[: peer.socket.send(peer.backlog)]
        except OSError:
            self._remove(peer)
            return
        if len(peer.backlog) > MAX_BACKLOG:
            self._remove(peer, "it is too slow")
        elif bool(peer.backlog) != (peer.behind_since < math.inf):
            peer.behind_since = time.monotonic() if peer.backlog else math.inf
            events = EVENT_READ | EVENT_WRITE * bool(peer.backlog)
            self._selector.modify(peer.socket, events, partial(self._serve, peer))

    def _remove(self, peer: _Peer, why: str = "") -> None:
        log.log(logging.WARNING if why else logging.INFO, "%s %s", peer.name, f"is dropped: {why}" if why else "left")
        self._peers.remove(peer)
        self._selector.unregister(peer.socket)
        peer.socket.close()
