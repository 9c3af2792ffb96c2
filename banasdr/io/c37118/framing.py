"""What every frame has: a sync word, a size, a stream's id, a time stamp and a CRC."""

import re
import struct
from binascii import crc_hqx
from enum import IntEnum
from typing import NamedTuple

PREFIX = struct.Struct(">BBHHII")
EMPTY = PREFIX.size + 2
"""The size of a frame with no body."""
MAX_SIZE = 0xFFFF
VERSIONS = (1, 2)

_SYNC = re.compile(b"\xaa[%s]" % re.escape(bytes(kind << 4 | version for kind in range(6) for version in (1, 2, 3))))
"""Version 3 is cut out too, so that it can be refused by name."""
_EFFORT = 64
"""Bytes that may be checked in vain for each that is held. Random bytes take about ten."""


class Kind(IntEnum):
    DATA = 0
    HEADER = 1
    CFG1 = 2
    CFG2 = 3
    COMMAND = 4
    CFG3 = 5


class Command(IntEnum):
    DATA_OFF = 1
    DATA_ON = 2
    SEND_HEADER = 3
    SEND_CFG1 = 4
    SEND_CFG2 = 5


class Frame(NamedTuple):
    kind: int
    idcode: int
    body: bytes
    soc: int = 0
    fracsec: int = 0
    """Flags in the top byte, and below them a count of the time base."""
    version: int = 1

    @classmethod
    def parse(cls, data: bytes) -> "Frame":
        """From one whole frame, as a `Splitter` gives it."""
        _, sync, _, idcode, soc, fracsec = PREFIX.unpack_from(data)
        return cls(sync >> 4, idcode, data[PREFIX.size : -2], soc, fracsec, sync & 15)

    def pack(self) -> bytes:
        sync, size = self.kind << 4 | self.version, EMPTY + len(self.body)
        data = PREFIX.pack(0xAA, sync, size, self.idcode, self.soc, self.fracsec) + self.body
        return data + crc_hqx(data, 0xFFFF).to_bytes(2)


def command(order: Command, idcode: int, soc: int = 0) -> bytes:
    return Frame(Kind.COMMAND, idcode, order.to_bytes(2), soc).pack()


class Splitter:
    """Cuts bytes into frames with a good CRC, however they arrive. It holds less than one frame between calls."""

    def __init__(self, largest: int = MAX_SIZE) -> None:
        self._largest, self._held, self._astray = largest, b"", False
        self.skipped = self.corrupt = 0
        """The bytes that were in no frame, and how many stretches they made."""

    def feed(self, data: bytes, final: bool = False) -> list[Frame]:
        """`final` says that no frame goes on past these bytes, as in a datagram."""
        held, frames, done, at = self._held + data, [], 0, 0
        effort, unfinished = _EFFORT * (len(held) + MAX_SIZE), None
        while effort > 0 and (sync := _SYNC.search(held, at)):
            start, at = sync.start(), sync.start() + 1
            size = int.from_bytes(held[start + 2 : start + 4]) if start + 4 <= len(held) else EMPTY
            if not EMPTY <= size <= self._largest:
                continue
            if start + size > len(held):
                # Its size may be what is corrupt, so a whole frame further on does not wait for it.
                unfinished = start if unfinished is None else unfinished
            elif crc_hqx(frame := held[start : start + size], 0xFFFF):  # a frame with its own CRC gives 0
                effort -= size
            else:
                self._skip(start - done)
                frames.append(Frame.parse(frame))
                done = at = start + size
                unfinished, self._astray = None, False
        if final or effort <= 0:
            unfinished = len(held)
        elif unfinished is None:
            unfinished = max(len(held) - held.endswith(b"\xaa"), done)
        self._skip(unfinished - done)
        self._held, self._astray = held[unfinished:], self._astray and not final
        return frames

    def _skip(self, count: int) -> None:
        if count:
            self.skipped, self.corrupt, self._astray = self.skipped + count, self.corrupt + (not self._astray), True
