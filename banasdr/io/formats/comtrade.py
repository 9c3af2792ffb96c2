"""COMTRADE (IEEE C37.111), with the phasor schema of its Annex H."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.header import Header
from banasdr.io.options import ReadOptions
from banasdr.io.paths import comtrade_header
from banasdr.io.source import Source, require
from banasdr.io.time.grid import SECOND
from banasdr.naming import unit_quantity

if TYPE_CHECKING:
    from comtrade import AnalogChannel, Comtrade

_STAT_PHASES = [f"S{bit:X}" for bit in range(16)]


def read(path: Path, options: ReadOptions) -> Source:
    record = _load(path, options.encoding)
    seconds = np.asarray(record.time)
    if seconds.size > 1 and seconds[-1] == 0:  # the library leaves zeros for the samples that it did not find
        raise InputError(f"it is cut short: its data ends before the {seconds.size:,} samples that it declares")
    time: np.ndarray = seconds
    if 1700 < record.start_timestamp.year < 2200:
        time = np.datetime64(record.start_timestamp, "ns") + np.rint(seconds * SECOND).astype("timedelta64[ns]")
    analog, digital = record.cfg.analog_channels, record.cfg.status_channels
    names = ["Time", *(channel.name.strip() for channel in analog)]
    units = ["", *(channel.uu.strip() for channel in analog)]
    types = ["", *_types(analog)]
    columns = [time, *map(np.asarray, record.analog)]
    roles = {0: "time"} | dict.fromkeys(range(1, len(columns)), "channel")
    phases, k = [channel.ph.strip().upper() for channel in digital], 0
    while k < len(digital):
        bits = 16 if phases[k : k + 16] == _STAT_PHASES else 1
        name = digital[k].name.strip()
        roles[len(columns)] = "status" if bits > 1 else "other"
        names.append(re.sub(r"TRG1$|(?<!TRG1)$", "STAT", name, count=1) if bits > 1 else name)
        columns.append(np.asarray(record.status[k : k + bits], np.int32).T @ (1 << np.arange(bits, dtype=np.int32)))
        k += bits
    blank = [""] * (len(names) - len(units))
    return Source(
        path, "comtrade", Header.of(names, units + blank, types + blank), cells.table_of(columns), roles=roles
    )


def _load(path: Path, encoding: str) -> "Comtrade":
    library = require("comtrade", "comtrade")
    record = library.Comtrade(use_double_precision=True, use_numpy_arrays=True, ignore_warnings=True)
    if path.suffix.lower() == ".cff":
        return record.load(str(path))
    header, data = comtrade_header(path), path
    if header is None:
        header, data = path, path.with_suffix(".DAT" if path.suffix.isupper() else ".dat")
    if not data.is_file():
        raise InputError(f"its data file {data.name} is not beside it")
    record.read(header.read_text(encoding, errors="replace"), data.read_bytes())
    return record


def _types(channels: "list[AnalogChannel]") -> list[str]:
    """The phase field says which part of a phasor a channel is, and the magnitude's unit says of what."""
    types, kind = [], "v"
    for channel in channels:
        phase, by_unit = channel.ph.strip().lower(), unit_quantity(channel.uu)
        part = phase[1] if re.fullmatch(r"[abcrstpnz012+-][mari]", phase) else ""
        if part == "m":
            kind = "i" if by_unit == "im" else "v"
        named = {"m": kind + "m", "a": kind + "a", "r": "real", "i": "imaginary"}
        types.append({"f": "f", "df": "rocof"}.get(phase) or named.get(part, ""))
    return types
