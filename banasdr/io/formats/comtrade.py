"""COMTRADE (IEEE C37.111), with the phasor schema of its Annex H."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.changes import remark
from banasdr.io.digits import SPARE, Digits, Packing
from banasdr.io.formats.comtrade_config import Analog, Config, read_parts, write_parts
from banasdr.io.formats.text import join_rows, parse_rows
from banasdr.io.header import Dialect, Header
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.io.time.grid import SECOND
from banasdr.naming import describe, listing, unit_quantity

if TYPE_CHECKING:
    from banasdr.io.target import Revision, Target

_STAT_PHASES = [f"S{bit:X}" for bit in range(16)]
_WRAP = 2**32
_NO_STAMP = _WRAP - 1


def read(path: Path, options: ReadOptions) -> Source:
    parts = read_parts(path)
    config = Config.parse(parts[".cfg"].decode(options.encoding))
    fields, analogs = _fields(config, parts[".dat"], options.encoding), config.analogs
    samples, declared = fields.num_rows, config.rates[-1][1]
    if samples < declared:
        raise InputError(f"it is cut short: its data ends before the {declared:,} samples that it declares")
    notes = (
        [f"its configuration declares {declared:,} samples, but all {samples:,} are read"] if samples > declared else []
    )
    if secondary := [analog.name for analog in analogs if analog.secondary]:
        notes.append(f"secondary values, which are not scaled to primary ones: {listing(secondary)}")
    elapsed = pa.array(_elapsed(config, fields, options), from_pandas=True)
    if config.start is None:
        columns = [pc.divide(elapsed, SECOND)]
    else:
        instants = pc.add(pc.round(elapsed).cast(pa.int64()), config.start - (config.offset or 0))
        columns = [instants.cast(pa.timestamp("ns", None if config.offset is None else "UTC"))]
        notes += ["times are converted to UTC, by the time code"] if config.offset else []
    heads, roles, packing = [("Time", "", "", "")], {0: "time"}, {}
    for k, (analog, kind) in enumerate(zip(analogs, _types(analogs), strict=True), 1):
        stored = _numbers(fields.column(k + 1), analog.name)
        roles[k], packing[k] = "channel", _packing(config, analog, stored)
        heads.append((analog.name, analog.unit, kind, analog.circuit))
        columns.append(pa.array(packing[k].unpack(stored), from_pandas=True))
    for group in _digital_groups(config):
        digital, bits = (
            config.digitals[group[0]],
            [_numbers(fields.column(2 + len(analogs) + k), "a digital") for k in group],
        )
        name = re.sub(r"TRG1$|(?<!TRG1)$", "STAT", digital.name, count=1) if len(group) > 1 else digital.name
        roles[len(heads)] = "status" if len(group) > 1 else "other"
        heads.append((name, "", "", digital.circuit or digital.name.rpartition(":")[0]))
        columns.append(pa.array((1 << np.arange(len(group))) @ np.nan_to_num(bits).astype(np.int32), pa.int32()))
    names, units, types, tags = zip(*heads, strict=True)
    header = replace(Header.of(names, units, types), tags=tags)
    told = {f"{suffix[1:].upper()} file": "" for suffix, part in parts.items() if suffix != ".dat" and part.strip()}
    return Source(
        path,
        "comtrade",
        header,
        cells.table_of(columns),
        notes=tuple(notes),
        roles=roles,
        packing=packing,
        attributes=told,
    )


def check(target: "Target") -> None:
    """Whatever a COMTRADE recording held, it can hold again."""


def revise(target: "Target", revision: "Revision") -> None:
    source, encoding, origin = target.source, target.file.options.encoding, revision.origin
    parts = read_parts(source.path)
    config = Config.parse(parts[".cfg"].decode(encoding))
    before = _fields(config, parts[".dat"], encoding)
    columns, restored = before.take(np.maximum(origin, 0)).columns, origin < 0

    def put(field: int, rows: np.ndarray, stored: np.ndarray) -> None:
        mask, like = np.zeros(len(origin), bool), columns[field].type
        mask[rows] = True
        if mask.any():
            columns[field] = cells.replace(columns[field], mask, cells.spell(stored.astype(np.float64), like))

    for k, packing in source.packing.items():
        values = cells.parse(revision.table.column(k))[0]
        blank = restored | cells.truth(columns[k + 1].is_null())
        rows = np.union1d(revision.changed(k)[0], np.flatnonzero(blank))
        put(k + 1, rows, packing.pack(values[rows]))
    for k, group in enumerate(_digital_groups(config), len(source.packing) + 1):
        words = revision.table.column(k)
        # A digital cannot be empty. It gets the state on both sides of its gap, or else its normal one.
        sides = pc.fill_null_forward(words), pc.fill_null_backward(words)
        words = pc.if_else(pc.equal(*sides), sides[0], None).fill_null(config.digitals[group[0]].normal).to_numpy()
        rows = np.union1d(revision.changed(k)[0], np.flatnonzero(restored))
        for bit, digital in enumerate(group):
            put(2 + len(config.analogs) + digital, rows, words[rows] >> bit & 1)
    if revision.moved:
        numbers, stamps = _numbers(before.column(0), "the sample number"), _stamps(before)
        counted = np.arange(len(origin)) + numbers[0]
        if (counted != numbers[origin])[~restored].any():
            target.log(remark("sample numbers", "rewritten", "format"))
        put(
            0, np.flatnonzero(restored | (counted != numbers[origin])), counted[restored | (counted != numbers[origin])]
        )
        placed, step = np.flatnonzero(~restored), SECOND / target.file.grid.rate / config.tick
        beyond = np.arange(len(origin)) - np.arange(len(origin)).clip(placed[0], placed[-1])
        stamps = np.rint(np.interp(np.arange(len(origin)), placed, stamps[origin[placed]]) + step * beyond)
        # Samples that are restored before the first move the start, from which the stamps count.
        if lead := int(placed[0]) * (bool(config.rates[0][0]) or stamps[0] < 0):
            target.log(remark("start", "rewritten", "format", config.lines[config.rate_lines.stop].strip()))
            config, stamps = config.earlier(round(lead * step) * config.tick), stamps + round(lead * step)
        wraps = config.row is not None or np.nanmax(_numbers(before.column(1), "the time"), initial=0) < _WRAP
        rows = np.flatnonzero(restored | (bool(lead) & ~np.isnan(stamps)))
        put(1, rows, np.where(np.isnan(stamps), _NO_STAMP, stamps % _WRAP if wraps else stamps)[rows])
    if revision.moved or len(origin) != config.rates[-1][1]:
        rate = config.rates[0][0] if len(config.rates) == 1 else target.file.grid.rate
        parts[".cfg"] = config.with_rate(rate, len(origin)).encode(encoding)
        target.log(remark("samples declared", "rewritten", "format", "".join(config.lines[config.rate_lines]).strip()))
    if config.row is None:
        text = join_rows(cells.table_of(columns), Dialect())
        parts[".dat"] = (text.replace("\n", "\r\n") if b"\r\n" in parts[".dat"] else text).encode(encoding)
    else:
        samples = np.frombuffer(parts[".dat"], config.row, before.num_rows)[np.maximum(origin, 0)]
        samples["number"], samples["stamp"] = columns[0].to_numpy(), columns[1].to_numpy()
        for k, column in enumerate(columns[2 : 2 + len(config.analogs)]):
            samples["analog"][:, k] = column.to_numpy()
        for k, column in enumerate(columns[2 + len(config.analogs) :]):
            word = samples["digital"][:, k // 16]
            word[:] = word & (0xFFFF ^ 1 << k % 16) | column.to_numpy().astype(np.uint16) << k % 16
        parts[".dat"] = samples.tobytes()
    write_parts(parts, config.kind, target.scratch)


def _fields(config: Config, data: bytes, encoding: str) -> pa.Table:
    """The sample number, the stamp, each analog and each digital, as they are stored."""
    if config.row is None:
        text = data.decode(encoding).replace("\r\n", "\n").rstrip("\x1a")
        return parse_rows(text, Dialect(), 2 + len(config.analogs) + len(config.digitals), None)
    samples, spare = divmod(len(data), config.row.itemsize)
    if data[len(data) - spare :].strip(b"\x1a\0\r\n"):
        raise InputError(
            f"it is cut short, or its configuration does not fit: {spare} bytes follow its last whole sample"
        )
    rows = np.frombuffer(data, config.row, samples)
    # Padding may be as long as whole samples.
    padding = np.isin(rows["number"], (0, 0x1A1A1A1A)) & (np.arange(samples) >= max(config.rates[-1][1], 1))
    rows = rows[: np.flatnonzero(~padding).max(initial=-1) + 1]
    bits = ((rows["digital"][:, k // 16] >> k % 16 & 1).astype(np.uint8) for k in range(len(config.digitals)))
    return cells.table_of([rows["number"], rows["stamp"], *rows["analog"].T, *bits])


def _numbers(column: cells.Column, name: str) -> np.ndarray:
    values, words = cells.parse(column)
    if words is not None:
        cells.check_words(column, words, name, ())
    return values


def _stamps(fields: pa.Table) -> np.ndarray:
    """The counts, which start again from 0 after 32 bits."""
    stamps = _numbers(fields.column(1), "the time").copy()
    stamps[stamps == _NO_STAMP] = np.nan
    known = ~np.isnan(stamps)
    stamps[known] -= _WRAP * np.cumsum(np.minimum(np.rint(np.diff(stamps[known], prepend=0) / _WRAP), 0))
    return stamps


def _elapsed(config: Config, fields: pa.Table, options: ReadOptions) -> np.ndarray:
    """The nanoseconds from the start to each sample: by the stamps, unless a rate is declared."""
    rates, stamps = np.array([rate for rate, _ in config.rates]), _stamps(fields) * config.tick
    if not rates.all():
        return stamps
    if np.ptp(rates) and not (options.rate or options.time):
        raise InputError(
            f"the rate changes: it has stretches at {' and '.join(f'{rate:g}/s' for rate in rates)}. Give the highest "
            "with --rate to fill the rest, or use --time none for row order"
        )
    segment = np.searchsorted([last for _, last in config.rates[:-1]], np.arange(2, len(stamps) + 1))
    period, hops = SECOND / rates[segment], np.diff(_numbers(fields.column(0), "the sample number"))
    stamped = np.rint(np.diff(stamps) / period)
    if stamped.size and np.median(stamped) == 1 and (stamped >= 1).all() and stamped.max() > 1:
        hops = stamped  # they agree with the rate, and show samples to be absent
    return np.r_[0, np.cumsum((hops if (hops >= 1).all() else 1) * period)] if len(stamps) else stamps


def _packing(config: Config, analog: Analog, stored: np.ndarray) -> Packing:
    if config.row is not None:
        kind = config.row["analog"].base
        missing = (
            np.finfo(kind).min if kind.kind == "f" else -1 if config.old and kind.itemsize == 2 else np.iinfo(kind).min
        )
        return Packing(kind, analog.scale, analog.offset, float(missing))
    # Writers of the 1991 revision leave a field empty, or fill its six digits.
    marker = 99999 if not config.old else 999999 if (stored == 999999).any() else np.nan
    digits = Digits.most(stored[stored != marker])
    if not digits.decimals:  # whole numbers stay whole, where a fill may otherwise have two more digits
        digits = Digits(np.array(_WRAP), np.array(-SPARE))
    return Packing(np.dtype(float), analog.scale, analog.offset, marker, digits=digits)


def _digital_groups(config: Config) -> list[range]:
    """The sixteen bits of a STAT word are one column, and any other digital is its own."""
    phases, groups, k = [digital.phase.upper() for digital in config.digitals], [], 0
    while k < len(phases):
        groups.append(range(k, k := k + (16 if phases[k : k + 16] == _STAT_PHASES else 1)))
    return groups


def _types(analogs: list[Analog]) -> list[str]:
    """The phase field says which part of a phasor a channel is, and the unit of its magnitude says of what."""
    phases = [analog.phase.lower() for analog in analogs]
    parts = [phase[1] if re.fullmatch(r"[abcrstpnz012+-][mari]", phase) else "" for phase in phases]
    terminals = [channel.terminal.partition("#")[0] for channel in describe(analog.name for analog in analogs)]
    types = [
        {"f": "f", "df": "rocof"}.get(phase) or {"r": "real", "i": "imaginary"}.get(part, "")
        for phase, part in zip(phases, parts, strict=True)
    ]
    waiting = defaultdict(list)
    for k in (k for k, part in enumerate(parts) if part == "m"):
        types[k] = "im" if unit_quantity(analogs[k].unit) == "im" else "vm"
        waiting[analogs[k].circuit, phases[k][0]].append(k)
    for k in (k for k, part in enumerate(parts) if part == "a"):  # its magnitude is named alike, or else comes in turn
        free = waiting[analogs[k].circuit, phases[k][0]]
        if free:
            free.remove(partner := next((j for j in free if terminals[j] == terminals[k]), free[0]))
            types[k] = types[partner][0] + "a"
    return types
