"""Any recording as the frames that a device would have sent."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from banasdr.channels import Channel
from banasdr.defaults import DEFAULT_RATE
from banasdr.errors import InputError
from banasdr.flags import Reason
from banasdr.io.c37118.config import Config, Format, Pmu, encode_name
from banasdr.io.c37118.data import UNDEFINED, Layout
from banasdr.io.c37118.framing import Frame, Kind
from banasdr.io.export import Export
from banasdr.io.rows import RowReader
from banasdr.io.status import STAT
from banasdr.io.time.grid import SECOND, Ints

_FLOAT_POLAR = Format.POLAR | Format.FLOAT_PHASORS | Format.FLOAT_ANALOGS | Format.FLOAT_FREQUENCY
_PMU_ERROR, _SYNC_LOST = 0x4000, 0x2000
_CARRIED = 0x0BFF
"""The bits of STAT that the readings do not show: the trigger and its reason, "modified", and the clock's quality."""
_NONE = -1
"""Stands for the channel of a field that the recording lacks."""


def frames_of(export: Export, idcode: int) -> Iterator[tuple[Config, Frame]]:
    """A block of floats for each station. A row that the recording lacks gets no frame."""
    channels, stations = export.channels, defaultdict(list)
    for index, channel in enumerate(channels):
        stations[channel.station].append(index)
    factors = np.array([*map(_factor, channels), 1])
    first = next(export.blocks(1000)).values * factors[:-1]
    hertz = first[:, [channel.quantity == "f" for channel in channels]]
    fifty = bool((abs(hertz - 50) < 5).sum() > (abs(hertz - 60) < 5).sum())
    blocks = [_block(channels, own, number, fifty) for number, own in enumerate(stations.values(), 1)]
    config = Config(tuple(pmu for pmu, _ in blocks), _data_rate(export.rate or DEFAULT_RATE))
    layout, order = Layout(config), np.concatenate([fields for _, fields in blocks])
    origin = 0 if export.grid.dated else int(time.time()) * SECOND - export.grid.origin
    if not 0 <= origin + export.grid.origin < 2**32 * SECOND:
        raise InputError("its dates are outside 1970 to 2106, which is all that a frame can hold")
    present = np.zeros(export.frames, bool)
    for file in export.files:
        present[file.frame[file.frame >= 0]] = True
    readers = [RowReader(file.source, file.frame) for file in export.files]
    block_of = np.array([list(stations).index(channel.station) for channel in channels])
    for start, values, reasons in export.blocks():
        values = np.where(order == _NONE, np.nan, values[:, order] * factors[order])
        values[:, layout.angle] -= 360 * np.round(values[:, layout.angle] / 360)
        doubted = np.isin(reasons[:, order], (Reason.STATUS_WORD, Reason.CLOCK_FAULT)) & ~np.isnan(values)
        words = np.zeros((len(values), layout.size), np.uint16)
        layout.encode(words, values, np.ones(values.shape, bool))
        cases = [~layout.any_of_block(~np.isnan(values)), *map(layout.any_of_block, (doubted & ~layout.angle, doubted))]
        words[:, layout.stat_at] = np.select(cases, [STAT.absent, _PMU_ERROR, _SYNC_LOST])
        for covered, stat in _stat_words(export, readers, start, start + len(values)):
            words[:, layout.stat_at[np.unique(block_of[covered])]] |= (stat[:, None] & _CARRIED).astype(np.uint16)
        rows = np.flatnonzero(present[start : start + len(values)])
        for instant, body in zip(
            export.grid.nanoseconds(start + rows).tolist(), layout.bodies(words[rows]), strict=True
        ):
            yield config, config.stamped(Frame(Kind.DATA, idcode, body), Fraction(origin + instant, SECOND))


def _stat_words(export: Export, readers: list[RowReader], start: int, stop: int) -> Iterator[tuple[Ints, Ints]]:
    """For each STAT column, the channels that it covers and its words in these frames."""
    first = 0
    for file, reader in zip(export.files, readers, strict=True):
        if columns := [stat for stat in file.layout.status if stat.bits == STAT]:
            table = reader.take(start, stop)[0]
            for stat in columns:
                words = stat.decode(table.column(stat.column))
                yield first + np.array(stat.channels, int), np.where(words == UNDEFINED, 0, words)
        first += len(file.layout.channels)


def _data_rate(rate: float) -> int:
    whole = max(rate, 1 / rate)
    if abs(whole / round(whole) - 1) > 1e-4 or whole > 0x7FFF:
        raise InputError(f"C37.118 needs whole frames a second, or whole seconds a frame, not {rate:g}/s (--rate)")
    return round(whole) if rate >= 1 else -round(whole)


def _factor(channel: Channel) -> float:
    """To V, A, degrees and Hz. Readings in any other unit, such as per unit, stay as they are."""
    if channel.period:
        return 360 / channel.period
    if channel.quantity in ("vm", "im") and re.match(r"(?i)k[va]", channel.unit):
        return 1e3
    return 1e-3 if channel.quantity in ("f", "rocof") and channel.unit.startswith("mHz") else 1.0


def _block(channels: Sequence[Channel], own: list[int], idcode: int, fifty: bool) -> tuple[Pmu, list[int]]:
    """A station's block, and the channel of each of its fields. What has no other place is an analog."""
    station = channels[own[0]].station
    phasors: dict[tuple[str, str], list[int]] = {}
    scalars, analogs = {"f": _NONE, "rocof": _NONE}, []
    for index in own:
        quantity, terminal = channels[index].quantity, channels[index].terminal
        if quantity in ("vm", "va", "im", "ia"):
            part = "ma".index(quantity[1])
            while phasors.setdefault((terminal, quantity[0]), [_NONE, _NONE])[part] != _NONE:
                terminal += "'"
            phasors[terminal, quantity[0]][part] = index
        elif scalars.get(quantity) == _NONE:
            scalars[quantity] = index
        else:
            analogs.append(index)

    def short(name: str) -> str:
        return name.removeprefix(station).strip(" _:.-")

    names = [short(terminal) or kind.upper() for terminal, kind in phasors]
    names += [short(channels[index].name) or channels[index].name for index in analogs]
    units = tuple((kind == "i") << 24 for _, kind in phasors)
    rms = 1 << 24 | 1
    name = encode_name(station or "PMU")
    pmu = Pmu(name, idcode, _FLOAT_POLAR, tuple(map(encode_name, names)), units, (rms,) * len(analogs), (), int(fifty))
    return pmu, [*(index for pair in phasors.values() for index in pair), *scalars.values(), *analogs]
