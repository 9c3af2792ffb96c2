"""Addresses, and the one loop that serves every socket."""

import selectors
import socket
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from banasdr.errors import InputError

LOOPBACK = "127.0.0.1"
_LONGEST_WAIT = 0.05
"""Seconds. Time-outs and requests to stop are seen at least this often."""


class Address(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @classmethod
    def of_source(cls, text: str) -> "Address":
        address = cls._parse(text)
        if address is None or address.scheme not in ("tcp", "udp") or not address.port:
            raise InputError(f"a source is tcp://HOST:PORT or udp://HOST:PORT, not {text!r}")
        return address

    @classmethod
    def of_server(cls, text: str) -> "Address":
        """With no host it is loopback. Port 0 is any that is free."""
        address = cls._parse(f"tcp://{text}" if ":" in text.lstrip(":") else f"tcp://{LOOPBACK}:{text.lstrip(':')}")
        if address is None:
            raise InputError(f"a server's address is PORT or HOST:PORT, with a port up to 65535, not {text!r}")
        return address

    @classmethod
    def _parse(cls, text: str) -> "Address | None":
        try:
            url = urlsplit(text)
            bare = not (url.path.strip("/") or url.query or url.username)
            return cls(url.scheme, url.hostname, url.port) if bare and url.hostname and url.port is not None else None
        except ValueError:
            return None

    def resolve(self) -> list[tuple[socket.AddressFamily, Any]]:
        """Each family and socket address, IPv4 first. This may block, so it is done once, before any frame."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot find the host {self.host!r}: {error}") from error
        return sorted(((family, place) for family, *_, place in found), key=lambda pair: pair[0] != socket.AF_INET)


def receive(connection: socket.socket, most: int) -> bytes:
    """What has come, which may be nothing. The connection's end is an `OSError`, however it came about."""
    try:
        if data := connection.recv(most):
            return data
    except BlockingIOError:
        return b""
    raise ConnectionError("it closed the connection")


def poll(selector: selectors.BaseSelector, seconds: float = _LONGEST_WAIT) -> None:
    """Wait for sockets that are ready, and call what each was registered with."""
    for key, events in selector.select(min(max(seconds, 0), _LONGEST_WAIT)):
        key.data(events)
