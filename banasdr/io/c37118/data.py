"""The bodies of data frames as readings, and back. Every field is one or two 16-bit words, so whole arrays convert."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from banasdr.channels import Channel
from banasdr.io.c37118.config import COUNT, Config, Format, Pmu, decode_name
from banasdr.io.digits import Packing
from banasdr.naming import describe, unique
from banasdr.series.axes import Mask, Values

Words = NDArray[np.uint16]
"""(frame, word), of the bodies."""

UNDEFINED = 0xFFFF
"""A STAT word none of whose bits mean anything."""
_ABSENT, _CHANGE = 0x8000, 0x0400
_DEGREES = math.degrees(1)


class Column(NamedTuple):
    """One number of a data frame. It is stored as (value - offset) / scale."""

    name: str
    role: str
    """As in a `Source`: "channel" for a reading, "status" for STAT, and "other" for a digital word."""
    dtype: str = "u2"
    quantity: str = ""
    unit: str = ""
    scale: float = 1.0
    offset: float = 0.0
    rectangular: bool = False
    """A magnitude and its angle are then stored as a real and an imaginary part, both with the magnitude's scale."""
    block: int = 0
    at: int = 0
    """Its first word."""

    @property
    def packing(self) -> Packing:
        return Packing(np.dtype(self.dtype), self.scale, self.offset, -_ABSENT if self.dtype == "i2" else math.nan)


class Layout:
    """Where a configuration puts each number. Phasors are magnitude and degrees, whatever their form on the wire."""

    def __init__(self, config: Config, known: dict[tuple[str, int], str] | None = None) -> None:
        """`known` carries the stations from one configuration to the next, so that namesakes keep their numbers."""
        self.config, self.stations = config, _stations(config, {} if known is None else known)
        found = [(k, column) for k, pmu in enumerate(config.pmus) for column in _columns(pmu, self.stations[k])]
        self.columns, self.size = list[Column](), 0
        for (block, column), name in zip(found, unique(column.name for _, column in found), strict=True):
            self.columns.append(column._replace(name=name, block=block, at=self.size))
            self.size += 2 if column.dtype == "f4" else 1
        self.fields = [column for column in self.columns if column.role == "channel"]
        _, role, *_, blocks, at = map(np.array, zip(*self.columns, strict=True))
        self.stat_at, self.digital_at, self._at = (at[role == each] for each in ("status", "other", "channel"))
        self.pmu, self.digital_pmu = blocks[role == "channel"], blocks[role == "other"]
        """The block of each field, and of each digital word."""
        self._firsts = np.flatnonzero(np.diff(self.pmu, prepend=-1))
        _, _, dtype, quantity, _, self._scale, self._offset, paired, *_ = map(np.array, zip(*self.fields, strict=True))
        self.angle = np.isin(quantity, ("va", "ia"))
        self._floats, self._integers = np.flatnonzero(dtype == "f4"), np.flatnonzero(dtype != "f4")
        self._unsigned = dtype[self._integers] == "u2"
        # Phasors by the field of their magnitude, which that of their angle follows.
        self._rectangular, self._polar_integers = np.flatnonzero(paired & ~self.angle), np.flatnonzero(dtype == "u2")
        self._joined = np.union1d(self._rectangular, self._polar_integers)
        """The phasors whose two parts can be absent only together."""

    def channels(self) -> tuple[Channel, ...]:
        """One for each field, as a file of these frames has them."""
        names, _, _, types, units, *_ = zip(*self.fields, strict=True)
        described = zip(describe(names, units, types), self.pmu, strict=True)
        return tuple(replace(channel, station=self.stations[block]) for channel, block in described)

    def order(self) -> list[int]:
        """Where each column is, among a frame's readings followed by its words."""
        readings = count()
        return [next(readings) if each.role == "channel" else len(self.fields) + each.at for each in self.columns]

    def words(self, bodies: Iterable[bytes]) -> Words:
        return np.frombuffer(b"".join(bodies), ">u2").reshape(-1, self.size).astype(np.uint16)

    @staticmethod
    def bodies(words: Words) -> list[bytes]:
        return [row.tobytes() for row in words.astype(">u2")]

    def changing(self, body: bytes, before: Mask) -> Mask:
        """Each block's STAT bit 10. A change of configuration begins where one rises (2005) or falls (2011)."""
        stat = np.frombuffer(body, ">u2")[self.stat_at]
        return np.where(stat == UNDEFINED, before, stat & _CHANGE > 0)

    def any_of_block(self, cells: Mask) -> Mask:
        """From (frame, field) to (frame, block)."""
        return np.logical_or.reduceat(cells, self._firsts, axis=1)

    def decode(self, words: Words) -> Values:
        """(frame, field), with NaN for the values that mean "absent". STAT is not looked at."""
        stored, at = np.empty((len(words), len(self.fields))), self._at[self._floats]
        with np.errstate(invalid="ignore"):  # a signalling NaN
            stored[:, self._floats] = (words[:, at].astype(np.uint32) << 16 | words[:, at + 1]).view(np.float32)
        if self._integers.size:
            counts = words[:, self._at[self._integers]]
            stored[:, self._integers] = np.where(self._unsigned, counts, counts.view(np.int16))
            absent = np.zeros(stored.shape, bool)
            absent[:, self._integers] = counts == _ABSENT
            polar, both = self._polar_integers, self._rectangular
            absent[:, polar] = absent[:, polar + 1]
            absent[:, both] = absent[:, both + 1] = absent[:, both] & absent[:, both + 1]
            stored[absent] = np.nan
        values = stored * self._scale + self._offset
        if (first := self._rectangular).size:
            real, imaginary = values[:, first], values[:, first + 1]
            real[~(np.isfinite(real) & np.isfinite(imaginary))] = np.nan
            values[:, first] = np.where(np.isnan(real), np.nan, np.hypot(real, imaginary))
            values[:, first + 1] = np.degrees(np.arctan2(imaginary, real))
        return values

    def encode(self, words: Words, values: Values, changed: Mask) -> None:
        """Store the changed cells in place, each as the nearest number that fits. No other bit moves.

        Where a phasor's form ties its parts, one that is NaN empties both, and rectangular ones are stored together.
        """
        values, changed, first = values.copy(), changed.copy(), self._joined
        if first.size:
            empty = np.isnan(values[:, first]) | np.isnan(values[:, first + 1])
            both = (changed[:, first] | changed[:, first + 1]) & (empty | np.isin(first, self._rectangular))
            for part in (first, first + 1):
                values[:, part], changed[:, part] = np.where(empty, np.nan, values[:, part]), changed[:, part] | both
            first, angles = self._rectangular, self._polar_integers + 1
            with np.errstate(invalid="ignore"):  # an infinite reading that is not to be stored
                phasors = values[:, first] * np.exp(1j * np.radians(values[:, first + 1]))
            values[:, first], values[:, first + 1] = phasors.real, phasors.imag
            values[:, angles] = (values[:, angles] + 180) % 360 - 180
        stored = (values - self._offset) / self._scale
        frame, which = np.nonzero(changed[:, self._floats])
        field, largest = self._floats[which], np.finfo(np.float32).max
        bits = np.clip(stored[frame, field], -largest, largest).astype(np.float32).view(np.uint32)
        words[frame, self._at[field]], words[frame, self._at[field] + 1] = bits >> 16, bits & 0xFFFF
        frame, which = np.nonzero(changed[:, self._integers])
        field, unsigned = self._integers[which], self._unsigned[which]
        counts = np.clip(
            np.rint(stored[frame, field]), np.where(unsigned, 0, -0x7FFF), np.where(unsigned, 0xFFFF, 0x7FFF)
        )
        words[frame, self._at[field]] = np.where(np.isnan(counts), _ABSENT, counts).astype(np.int32) & 0xFFFF


def _stations(config: Config, known: dict[tuple[str, int], str]) -> list[str]:
    keys = [(decode_name(pmu.station) or f"PMU {pmu.idcode}", pmu.idcode) for pmu in config.pmus]
    order = sorted(range(len(keys)), key=lambda at: keys[at] not in known)
    names = dict(zip(order, unique(known.get(keys[at], keys[at][0]) for at in order), strict=True))
    for at in order:
        known.setdefault(keys[at], names[at])
    return [names[at] for at in range(len(keys))]


def _columns(pmu: Pmu, station: str) -> Iterator[Column]:
    """In the order of the wire."""
    yield Column(f"{station}:stat", "status")
    names, floats = map(decode_name, pmu.names), pmu.format & Format.FLOAT_PHASORS
    phasors = unique(next(names) or f"phasor {k + 1}" for k in range(len(pmu.phasors)))
    for name, phunit in zip(phasors, pmu.phasors, strict=True):
        kind, unit = ("i", "A") if phunit >> 24 & 1 else ("v", "V")
        dtype, scale, turn = ("f4", 1.0, _DEGREES) if floats else ("i2", (phunit & COUNT) / 1e5 or 1.0, _DEGREES / 1e4)
        size = Column(f"{station}_{name}:{kind}m", "channel", dtype, f"{kind}m", unit, scale)
        angle = Column(f"{station}_{name}:{kind}a", "channel", dtype, f"{kind}a", "deg", turn)
        if pmu.format & Format.POLAR:
            yield from (size if floats else size._replace(dtype="u2"), angle)
        else:
            yield from (part._replace(scale=scale, rectangular=True) for part in (size, angle))
    dtype, step, nominal = ("f4", 1.0, 0.0) if pmu.format & Format.FLOAT_FREQUENCY else ("i2", 1e-3, pmu.nominal)
    yield Column(f"{station}:f", "channel", dtype, "f", "Hz", step, nominal)
    yield Column(f"{station}:rocof", "channel", dtype, "rocof", "Hz/s", 1 if dtype == "f4" else 1e-2)
    dtype = "f4" if pmu.format & Format.FLOAT_ANALOGS else "i2"
    for k in range(len(pmu.analogs)):  # ANUNIT means what its user says, so an analog stays as it was sent
        name = next(names) or f"analog {k + 1}"
        quantity = describe([name])[0].quantity
        yield Column(f"{station}_{name}", "channel", dtype, quantity if quantity in ("p", "q") else "other")
    yield from (Column(f"{station}:digital{k + 1}", "other") for k in range(len(pmu.digitals)))
