"""The end that faces PDCs: a device on a TCP port. It never waits for a client."""

import logging
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE, BaseSelector

from banasdr import __version__
from banasdr.errors import InputError
from banasdr.io.c37118.config import Config
from banasdr.io.c37118.framing import Command, Frame, Kind, Splitter
from banasdr.stream.c37118.network import Address, poll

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

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Peer:
    socket: socket.socket
    name: str
    spoke: float
    splitter: Splitter = field(default_factory=lambda: Splitter(MAX_COMMAND))
    backlog: bytearray = field(default_factory=bytearray)
    behind_since: float | None = None
    streaming: bool = False
    awaited: set[Kind] = field(default_factory=set)
    """The configurations that it asked for before there was one."""
    second: int = 0
    commands: int = 0
    """How many it has sent in that second."""
    misaddressed: bool = False


class Server:
    def __init__(self, selector: BaseSelector, address: Address, idcode: int, purpose: str) -> None:
        self._selector, self._idcode, self._peers = selector, idcode, list[_Peer]()
        self._bodies = {Kind.HEADER: f"banasdr {__version__}: {purpose}".encode()}
        self._last = Frame(Kind.DATA, idcode, b"")
        """Answers take its stamp, so that a client sees one clock."""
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

    @property
    def behind(self) -> bool:
        return any(peer.backlog for peer in self._peers)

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

    def tend(self, now: float) -> None:
        for peer in list(self._peers):
            if peer.behind_since is not None and now - peer.behind_since > MAX_BEHIND:
                self._drop(peer, "it is too slow")
            elif not (peer.streaming or peer.awaited) and now - peer.spoke > MAX_IDLE:
                self._drop(peer, "it is silent")

    def close(self) -> None:
        """Clients get a moment to take what is left."""
        self._selector.unregister(self._listener)
        self._listener.close()
        end = time.monotonic() + _FAREWELL
        while self.behind and time.monotonic() < end:
            poll(self._selector)
        for peer in list(self._peers):
            with suppress(OSError):  # closing with unread bytes would reset the connection, and lose those unsent
                peer.socket.recv(_SEND_BUFFER)
            self._remove(peer)

    def _accept(self, _events: int) -> None:
        try:
            connection, place = self._listener.accept()
        except OSError:
            return
        peer = _Peer(connection, f"client {place[0]}:{place[1]}", time.monotonic())
        if len(self._peers) >= MAX_CLIENTS:
            if not (idle := [other for other in self._peers if not other.streaming]):
                log.warning("%s is refused: there are %d already", peer.name, MAX_CLIENTS)
                connection.close()
                return
            self._drop(min(idle, key=lambda other: other.spoke), "it is silent, and another needs its place")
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
                data = peer.socket.recv(MAX_COMMAND)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if data:
                self._hear(peer, data)
            else:
                log.info("%s left", peer.name)
                self._remove(peer)

    def _hear(self, peer: _Peer, data: bytes) -> None:
        frames, now = peer.splitter.feed(data), time.monotonic()
        peer.second, peer.commands = int(now), len(frames) + peer.commands * (peer.second == int(now))
        if peer.commands > MAX_COMMANDS or peer.splitter.skipped > MAX_COMMAND:
            self._drop(peer, "it is babbling")
            return
        for frame in frames:
            if frame.kind == Kind.COMMAND and frame.idcode == self._idcode:
                peer.spoke = now
                self._obey(peer, int.from_bytes(frame.body[:2]))
            elif frame.kind == Kind.COMMAND and not peer.misaddressed:
                peer.misaddressed = True
                log.warning("%s asks for the id %d, but this is %d", peer.name, frame.idcode, self._idcode)

    def _obey(self, peer: _Peer, order: int) -> None:
        match order:
            case Command.DATA_OFF | Command.DATA_ON:
                peer.streaming = order == Command.DATA_ON
            case Command.SEND_HEADER:
                self._answer(peer, Kind.HEADER)
            case Command.SEND_CFG1:
                self._answer(peer, Kind.CFG1)
            case Command.SEND_CFG2:
                self._answer(peer, Kind.CFG2)

    def _answer(self, peer: _Peer, kind: Kind) -> None:
        if kind in self._bodies:
            self._send(peer, self._last._replace(kind=kind, idcode=self._idcode, body=self._bodies[kind]).pack())
        else:
            peer.awaited.add(kind)

    def _send(self, peer: _Peer, data: bytes) -> None:
        if peer not in self._peers:
            return
        peer.backlog += data
        try:
            del peer.backlog[: peer.socket.send(peer.backlog)]
        except BlockingIOError:
            pass
        except OSError:
            log.info("%s left", peer.name)
            self._remove(peer)
            return
        if len(peer.backlog) > MAX_BACKLOG:
            self._drop(peer, "it is too slow")
        elif bool(peer.backlog) != (peer.behind_since is not None):
            peer.behind_since = time.monotonic() if peer.backlog else None
            events = EVENT_READ | EVENT_WRITE * bool(peer.backlog)
            self._selector.modify(peer.socket, events, partial(self._serve, peer))

    def _drop(self, peer: _Peer, why: str) -> None:
        log.warning("%s is dropped: %s", peer.name, why)
        self._remove(peer)

    def _remove(self, peer: _Peer) -> None:
        self._peers.remove(peer)
        self._selector.unregister(peer.socket)
        peer.socket.close()
