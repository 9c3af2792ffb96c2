"""The configuration frame CFG-2, without which a data frame cannot be read."""

import struct
from dataclasses import dataclass
from enum import IntFlag
from fractions import Fraction
from io import BytesIO

from banasdr.errors import InputError
from banasdr.io.c37118.framing import EMPTY, MAX_SIZE, VERSIONS, Frame

NAME = 16
"""Bytes in a name."""
COUNT = 0xFFFFFF
"""The low 24 bits of a word, below a byte of flags."""
MAX_RATE = 1000


class Format(IntFlag):
    POLAR = 1
    FLOAT_PHASORS = 2
    FLOAT_ANALOGS = 4
    FLOAT_FREQUENCY = 8


@dataclass(frozen=True)
class Pmu:
    """One block. Its fields are as they were sent, so that it goes out again the same."""

    station: bytes
    idcode: int
    format: int
    names: tuple[bytes, ...]
    """Of the phasors, of the analogs, and of the sixteen bits of each digital word."""
    phasors: tuple[int, ...]
    """PHUNIT: the top byte is 1 for a current, and the rest is the scale of integers in 1e-5 V or A."""
    analogs: tuple[int, ...] = ()
    digitals: tuple[int, ...] = ()
    fnom: int = 0
    changes: int = 0

    @property
    def nominal(self) -> float:
        return 50.0 if self.fnom & 1 else 60.0

    def pack(self) -> bytes:
        counts = len(self.phasors), len(self.analogs), len(self.digitals)
        units = self.phasors + self.analogs + self.digitals
        head = struct.pack(">16s5H", self.station, self.idcode, self.format, *counts)
        return head + b"".join(self.names) + struct.pack(f">{len(units)}I2H", *units, self.fnom, self.changes)


@dataclass(frozen=True)
class Config:
    pmus: tuple[Pmu, ...]
    data_rate: int
    """Frames a second or, if negative, seconds a frame."""
    time_base: int = 1_000_000

    def __post_init__(self) -> None:
        if not self.pmus:
            raise InputError("the configuration has no PMU")
        if not 0 < self.rate <= min(MAX_RATE, self.ticks):
            raise InputError(
                f"the configuration has {float(self.rate):g} frames a second and a time base of {self.ticks}: "
                f"the rate must be above 0, and past neither the time base nor {MAX_RATE}"
            )
        if (size := EMPTY + len(self.pack())) > MAX_SIZE:  # a data frame is smaller, as it has no names
            raise InputError(f"so many channels need a frame of {size:,} bytes, past the limit of {MAX_SIZE:,}")

    @classmethod
    def parse(cls, frame: Frame) -> "Config":
        if frame.version not in VERSIONS:
            raise InputError(f"version {frame.version} of C37.118 is not supported, only those of 2005 and 2011")
        body = BytesIO(frame.body)

        def take(fields: str) -> tuple:
            if len(data := body.read(size := struct.calcsize(">" + fields))) < size:
                raise InputError("the configuration frame is shorter than its counts say")
            return struct.unpack(">" + fields, data)

        (time_base, count), pmus = take("IH"), []
        for _ in range(count):
            station, idcode, form, phasors, analogs, digitals = take("16s5H")
            (text,) = take(f"{NAME * (phasors + analogs + 16 * digitals)}s")
            names = tuple(text[at : at + NAME] for at in range(0, len(text), NAME))
            units = take(f"{phasors}I"), take(f"{analogs}I"), take(f"{digitals}I")
            pmus.append(Pmu(station, idcode, form, names, *units, *take("2H")))
        (data_rate,) = take("h")
        if body.read():
            raise InputError("the configuration frame is longer than its counts say")
        return cls(tuple(pmus), data_rate, time_base)

    def pack(self) -> bytes:
        """The body of its frame."""
        blocks = b"".join(pmu.pack() for pmu in self.pmus)
        return struct.pack(">IH", self.time_base, len(self.pmus)) + blocks + struct.pack(">h", self.data_rate)

    @property
    def rate(self) -> Fraction:
        return Fraction(self.data_rate) if self.data_rate >= 0 else Fraction(1, -self.data_rate)

    @property
    def ticks(self) -> int:
        """The counts of FRACSEC in a second."""
        return self.time_base & COUNT

    def time_of(self, frame: Frame) -> Fraction:
        """Seconds since 1970."""
        return Fraction(frame.soc * self.ticks + (frame.fracsec & COUNT), self.ticks)

    def stamped(self, frame: Frame, time: Fraction) -> Frame:
        """The frame at another time, with the same flags."""
        soc, count = divmod(round(time * self.ticks), self.ticks)
        return frame._replace(soc=soc % 2**32, fracsec=frame.fracsec & ~COUNT | count)


def encode_name(name: str) -> bytes:
    return name.encode()[:NAME].decode(errors="ignore").encode().ljust(NAME)


def decode_name(name: bytes) -> str:
    text = name.partition(b"\0")[0].decode(errors="replace")
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
