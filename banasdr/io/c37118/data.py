"""The bodies of data frames as readings, and back. Every field is one or two 16-bit words, so whole arrays convert."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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


class Field(NamedTuple):
    """One reading. It is stored as (value - offset) / scale."""

    name: str
    quantity: str
    unit: str
    width: int
    """One word for an integer, and two for a float."""
    scale: float = 1.0
    offset: float = 0.0
    rectangular: bool = False
    """A magnitude and its angle are then stored as a real and an imaginary part, both with the magnitude's scale."""


class Layout:
    """Where a configuration puts each reading. Phasors are magnitude and degrees, whatever their form on the wire."""

    def __init__(self, config: Config, known: dict[tuple[str, int], str] | None = None) -> None:
        """`known` carries the stations from one configuration to the next, so that namesakes keep their numbers."""
        self.config, self.stations = config, _stations(config, {} if known is None else known)
        blocks = [list(_fields(*pair)) for pair in zip(config.pmus, self.stations, strict=True)]
        names = iter(unique(field.name for block in blocks for field in block))
        self.fields = [field._replace(name=next(names)) for block in blocks for field in block]
        self.pmu = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
        """The block of each field."""
        self._firsts = np.flatnonzero(np.diff(self.pmu, prepend=-1))
        starts = np.cumsum([0, *(pmu.words for pmu in config.pmus)])
        self.stat_at, self.size = starts[:-1], int(starts[-1])
        self.digital_pmu = np.repeat(np.arange(len(blocks)), [len(pmu.digitals) for pmu in config.pmus])
        self.digital_at = np.concatenate(
            [np.arange(end - len(pmu.digitals), end) for pmu, end in zip(config.pmus, starts[1:], strict=True)]
        )
        _, quantity, _, width, self._scale, self._offset, rectangular = map(np.array, zip(*self.fields, strict=True))
        before = np.cumsum(width) - width
        self._at = self.stat_at[self.pmu] + 1 + before - before[self._firsts][self.pmu]
        self.angle, magnitude = np.isin(quantity, ("va", "ia")), np.isin(quantity, ("vm", "im"))
        self._floats, self._integers = np.flatnonzero(width == 2), np.flatnonzero(width == 1)
        self._unsigned = (magnitude & ~rectangular)[self._integers]
        # Phasors by the field of their magnitude, which that of their angle follows.
        self._rectangular, self._polar_integers, self._rectangular_integers = (
            np.flatnonzero(magnitude & which)
            for which in (rectangular, ~rectangular & (width == 1), rectangular & (width == 1))
        )
        self._joined = np.union1d(self._rectangular, self._polar_integers)
        """The phasors whose two parts can be absent only together."""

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
            polar, both = self._polar_integers, self._rectangular_integers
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

    def packing(self, index: int) -> Packing | None:
        """How a field rounds its numbers, unless it shares them with another."""
        field = self.fields[index]
        if field.rectangular:
            return None
        if field.width == 2:
            return Packing(np.dtype(np.float32), field.scale)
        if field.quantity in ("vm", "im"):
            return Packing(np.dtype(np.uint16), field.scale)
        return Packing(np.dtype(np.int16), field.scale, field.offset, -_ABSENT)


def _stations(config: Config, known: dict[tuple[str, int], str]) -> list[str]:
    keys = [(decode_name(pmu.station) or f"PMU {pmu.idcode}", pmu.idcode) for pmu in config.pmus]
    order = sorted(range(len(keys)), key=lambda at: keys[at] not in known)
    names = dict(zip(order, unique(known.get(keys[at], keys[at][0]) for at in order), strict=True))
    for at in order:
        known.setdefault(keys[at], names[at])
    return [names[at] for at in range(len(keys))]


def _fields(pmu: Pmu, station: str) -> Iterator[Field]:
    names, width = map(decode_name, pmu.names), pmu.width(Format.FLOAT_PHASORS)
    phasors = unique(next(names) or f"phasor {k + 1}" for k in range(len(pmu.phasors)))
    for name, phunit in zip(phasors, pmu.phasors, strict=True):
        kind, unit = ("i", "A") if phunit >> 24 & 1 else ("v", "V")
        scale, turn = (1.0, _DEGREES) if width == 2 else ((phunit & COUNT) / 1e5 or 1.0, _DEGREES / 1e4)
        rectangular = not pmu.format & Format.POLAR
        yield Field(f"{station}_{name}:{kind}m", f"{kind}m", unit, width, scale, 0, rectangular)
        yield Field(
            f"{station}_{name}:{kind}a", f"{kind}a", "deg", width, scale if rectangular else turn, 0, rectangular
        )
    floats = (width := pmu.width(Format.FLOAT_FREQUENCY)) == 2
    yield Field(f"{station}:f", "f", "Hz", width, *((1, 0) if floats else (1e-3, pmu.nominal)))
    yield Field(f"{station}:rocof", "rocof", "Hz/s", width, 1 if floats else 1e-2)
    for k in range(len(pmu.analogs)):  # ANUNIT means what its user says, so an analog stays as it was sent
        name = next(names) or f"analog {k + 1}"
        quantity = describe([name])[0].quantity
        yield Field(
            f"{station}_{name}", quantity if quantity in ("p", "q") else "other", "", pmu.width(Format.FLOAT_ANALOGS)
        )
