"""COMTRADE (IEEE C37.111), with the phasor schema of its Annex H."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.changes import remark
from banasdr.io.digits import SPARE, Digits, Packing
from banasdr.io.formats.text import join_rows, parse_rows
from banasdr.io.header import Dialect, Header
from banasdr.io.options import ReadOptions
from banasdr.io.paths import parts_of
from banasdr.io.source import Source
from banasdr.io.target import Revision, Target
from banasdr.io.time.grid import SECOND
from banasdr.io.time.stamps import offset_in
from banasdr.naming import describe, listing, unit_quantity

_SECTION = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?--- *file type: *(cfg|inf|hdr|dat)\b[^\r\n]*\r?\n")
_TYPES = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4", "ASCII": ""}
_STAT_PHASES = [f"S{bit:X}" for bit in range(16)]
_WRAP = 2**32
_NO_STAMP = _WRAP - 1

Change = tuple[int, np.ndarray, np.ndarray]
"""A field of the data, a mask of samples, and the numbers that those now store."""


class _Analog(NamedTuple):
    name: str
    phase: str
    circuit: str
    unit: str
    scale: float
    offset: float


class _Digital(NamedTuple):
    name: str
    phase: str
    circuit: str
    normal: int


class _Record:
    """What the .cfg says, and the `fields` of the data as they are stored: number, stamp, analogs and digitals."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.parts = _read_parts(path)
        self.lines = self.parts[".cfg"].decode(encoding).splitlines(keepends=True)
        rows = [[cell.strip(" \t\r\n\x1a") for cell in line.split(",")] + [""] * 13 for line in self.lines + [""] * 4]
        self.of_1991, (analogs, digitals) = rows[0][2] in ("", "1991"), (int(count[:-1]) for count in rows[1][1:3])
        split, end = 2 + analogs, 2 + analogs + digitals
        self.analogs = [_Analog._make([*row[1:5], float(row[5]), float(row[6] or 0)]) for row in rows[2:split]]
        self.secondary = [row[1] for row in rows[2:split] if row[12].upper() == "S"]
        self.digitals = list(map(_digital, rows[split:end]))
        # The line frequency may be left out; the rates are the lines of two numbers that follow.
        first = next(k for k in range(end, end + 3) if rows[k][1])
        stop = first + max(int(float(rows[first - 1][0] or 0)), 1) if first == end + 2 else first + 1
        self.rate_lines, self.rates = slice(first, stop), [float(row[0] or 0) for row in rows[first:stop]]
        self.last_samples = [int(row[1]) for row in rows[first:stop]]
        (date, time, *_), trigger, (kind, *_), factor, code = rows[stop : stop + 5]
        self.kind, self.start = kind.upper(), _instant(date, time, day_first=not self.of_1991)
        if self.kind not in _TYPES:
            raise InputError(f"line {stop + 3} of its configuration should say ASCII or BINARY, and not {kind!r}")
        self.utc_offset = offset_in(code[0] if code[0][:1] in "+-" else f"+{code[0]}")
        fine = max(len(each.partition(".")[2]) for each in (time, trigger[1])) > 6
        self.tick = float(factor[0] or 1) * (1 if fine else 1000)  # the nanoseconds in a count of the stamps
        if self.kind == "ASCII":
            text = self.parts[".dat"].decode(encoding).replace("\r\n", "\n").rstrip("\x1a")
            self.fields = parse_rows(text, Dialect(), end, None)
        else:
            analog, digital = ("analog", _TYPES[self.kind], (analogs,)), ("digital", "u1", (2 * -(-digitals // 16),))
            self.row = np.dtype([("number", "<u4"), ("stamp", "<u4"), analog, digital])
            self.fields = self._unpack(self.parts[".dat"])

    def _unpack(self, data: bytes) -> pa.Table:
        """The bits that fill up the last word of digitals are fields too."""
        samples, spare = divmod(len(data), self.row.itemsize)
        if data[len(data) - spare :].strip(b"\x1a\0\r\n"):
            cause = f"{spare} bytes follow its last whole sample"
            raise InputError(f"it is cut short, or its configuration does not fit: {cause}")
        rows = np.frombuffer(data, self.row, samples)
        # Padding may be as long as whole samples.
        padding = np.isin(rows["number"], (0, 0x1A1A1A1A)) & (np.arange(samples) >= max(self.last_samples[-1], 1))
        rows = rows[: np.flatnonzero(~padding).max(initial=-1) + 1]
        bits = (byte >> bit & 1 for byte in rows["digital"].T for bit in range(8))
        return cells.table_of([rows["number"], rows["stamp"], *rows["analog"].T, *bits])

    def data(self, fields: list[cells.Column], encoding: str) -> bytes:
        """The way back."""
        if self.kind == "ASCII":
            text = join_rows(cells.table_of(fields), Dialect())
            return (text.replace("\n", "\r\n") if b"\r\n" in self.parts[".dat"] else text).encode(encoding)
        rows = np.zeros(len(fields[0]), self.row)
        for place, field in zip([rows["number"], rows["stamp"], *rows["analog"].T], fields, strict=False):
            place[:] = field.to_numpy()
        for k, field in enumerate(fields[2 + len(self.analogs) :]):
            rows["digital"][:, k // 8] |= field.to_numpy() << k % 8
        return rows.tobytes()

    def numbers(self, field: int, name: str) -> np.ndarray:
        values, words = cells.parse(self.fields.column(field))
        if words is not None:
            cells.check_words(self.fields.column(field), words, name, ())
        return values

    def stamps(self) -> np.ndarray:
        """The counts, which start again from 0 after 32 bits."""
        stamps = self.numbers(1, "the time").copy()
        stamps[stamps == _NO_STAMP] = np.nan
        known = ~np.isnan(stamps)
        stamps[known] -= _WRAP * np.cumsum(np.minimum(np.rint(np.diff(stamps[known], prepend=0) / _WRAP), 0))
        return stamps

    def digital_columns(self) -> Iterator[tuple[_Digital, range]]:
        """The first digital of each, and its fields. The sixteen of a STAT word are one, and any other is its own."""
        phases, first, k = [digital.phase.upper() for digital in self.digitals], 2 + len(self.analogs), 0
        while k < len(phases):
            bits = 16 if phases[k : k + 16] == _STAT_PHASES else 1
            yield self.digitals[k], range(first + k, first + k + bits)
            k += bits

    def rewrite(self, lines: slice, text: str) -> str:
        """Put one line in the place of some of the .cfg's, and return what they said."""
        old = "".join(self.lines[lines])
        self.lines[lines] = [text + old[len(old.rstrip("\r\n")) :]]
        return old.strip()


def read(path: Path, options: ReadOptions) -> Source:
    record, notes = _Record(path, options.encoding), []
    samples, declared = record.fields.num_rows, record.last_samples[-1]
    if samples < declared:
        raise InputError(f"it is cut short: its data ends before the {declared:,} samples that it declares")
    if samples > declared:
        notes.append(f"its configuration declares {declared:,} samples, but all {samples:,} are read")
    if record.secondary:
        notes.append(f"secondary values, which are not scaled to primary ones: {listing(record.secondary)}")
    elapsed = pa.array(_elapsed(record, options), from_pandas=True)
    if record.start is None:
        columns = [pc.divide(elapsed, SECOND)]
    else:
        instants = pc.add(pc.round(elapsed).cast(pa.int64()), record.start - (record.utc_offset or 0))
        columns = [instants.cast(pa.timestamp("ns", None if record.utc_offset is None else "UTC"))]
        notes += ["times are converted to UTC, by the time code"] if record.utc_offset else []
    heads, roles, packing = [("Time", "", "", "")], {0: "time"}, {}
    for k, (analog, kind) in enumerate(zip(record.analogs, _types(record.analogs), strict=True), 1):
        stored = record.numbers(k + 1, analog.name)
        roles[k], packing[k] = "channel", _packing(record, analog, stored)
        heads.append((analog.name, analog.unit, kind, analog.circuit))
        columns.append(pa.array(packing[k].unpack(stored), from_pandas=True))
    for digital, fields in record.digital_columns():
        bits = np.nan_to_num([record.numbers(field, "a digital") for field in fields]).astype(np.int32)
        name = re.sub(r"TRG1$|(?<!TRG1)$", "STAT", digital.name, count=1) if len(fields) > 1 else digital.name
        roles[len(heads)] = "status" if len(fields) > 1 else "other"
        heads.append((name, "", "", digital.circuit or digital.name.rpartition(":")[0]))
        columns.append(pa.array((1 << np.arange(len(fields))) @ bits, pa.int32()))
    names, units, types, tags = zip(*heads, strict=True)
    header, table = replace(Header.of(names, units, types), tags=tags), cells.table_of(columns)
    told = {f"{key[1:].upper()} file": "" for key, part in record.parts.items() if key != ".dat" and part.strip()}
    return Source(path, "comtrade", header, table, notes=tuple(notes), roles=roles, packing=packing, attributes=told)


def revise(target: Target, revision: Revision) -> None:
    encoding, samples = target.file.options.encoding, len(revision.origin)
    record = _Record(target.source.path, encoding)
    fields, parts = record.fields.take(np.maximum(revision.origin, 0)).columns, dict(record.parts)
    times = _changed_times(record, revision.origin, target) if revision.moved else ()
    for k, mask, stored in chain(_changed_values(record, revision), times):
        if mask.any():
            fields[k] = cells.replace(fields[k], mask, cells.spell(stored.astype(np.float64), fields[k].type))
    if revision.moved or samples != record.last_samples[-1]:
        first, rate = record.rate_lines.start, target.file.grid.rate if record.rates[1:] else record.rates[0]
        spelled = record.lines[first].partition(",")[0] if rate == record.rates[0] else f"{rate:.12g}"
        old = record.rewrite(record.rate_lines, f"{spelled},{samples}")
        target.log(remark("samples declared", "rewritten", "format", old))
        if record.rates[1:]:
            record.rewrite(slice(first - 1, first), "1")
        parts[".cfg"] = "".join(record.lines).encode(encoding)
    _write_parts(parts | {".dat": record.data(fields, encoding)}, record.kind, target.scratch)


def _changed_values(record: _Record, revision: Revision) -> Iterator[Change]:
    origin, packings = revision.origin, revision.source.packing
    for k, packing in packings.items():
        mask = revision.differs(k) | (origin < 0) | cells.truth(record.fields.column(k + 1).is_null())[origin]
        yield k + 1, mask, packing.pack(cells.parse(revision.table.column(k))[0][mask])
    for k, (digital, fields) in enumerate(record.digital_columns(), len(packings) + 1):
        # A digital cannot be empty. It gets the state on both sides of its gap, or else its normal one.
        sides = pc.fill_null_forward(revision.table.column(k)), pc.fill_null_backward(revision.table.column(k))
        words = pc.if_else(pc.equal(*sides), sides[0], None).fill_null(digital.normal).to_numpy()
        mask = revision.differs(k) | (origin < 0)
        yield from ((field, mask, words[mask] >> bit & 1) for bit, field in enumerate(fields))


def _changed_times(record: _Record, origin: np.ndarray, target: Target) -> Iterator[Change]:
    """The sample numbers and the stamps, once samples have moved."""
    numbers, rows, placed = record.numbers(0, "the sample number"), np.arange(len(origin)), np.flatnonzero(origin >= 0)
    mask = (origin < 0) | (rows + numbers[0] != numbers[origin])
    if mask[placed].any():
        target.log(remark("sample numbers", "rewritten", "format"))
    yield 0, mask, rows[mask] + numbers[0]
    step, beyond = SECOND / target.file.grid.rate / record.tick, rows - rows.clip(placed[0], placed[-1])
    stamps = np.rint(np.interp(rows, placed, record.stamps()[origin[placed]]) + step * beyond)
    # Samples that are restored before the first move the start, from which the stamps count.
    if lead := int(placed[0]) * (bool(record.rates[0]) or stamps[0] < 0):
        stamps, line = stamps + round(lead * step), record.lines[at := record.rate_lines.stop]
        target.log(remark("start", "rewritten", "format", line.strip()))
        if record.start is not None:
            start = pd.Timestamp(record.start - round(round(lead * step) * record.tick))
            day = start.strftime("%m/%d/%y" if record.of_1991 else "%d/%m/%Y")
            fraction = f"{start.value % SECOND:09}"[: 9 if re.search(r"\.\d{7}", line) else 6]
            record.rewrite(slice(at, at + 1), f"{day},{start:%H:%M:%S}.{fraction}")
    wraps = record.kind != "ASCII" or np.nanmax(record.numbers(1, "the time"), initial=0) < _WRAP
    mask = (origin < 0) | (bool(lead) & ~np.isnan(stamps))
    yield 1, mask, np.where(np.isnan(stamps), _NO_STAMP, stamps % _WRAP if wraps else stamps)[mask]


def _digital(row: list[str]) -> _Digital:
    if row[2] in ("0", "1") and not row[4]:  # the 1991 revision has no phase and no circuit
        return _Digital(row[1], "", "", int(row[2]))
    return _Digital(row[1], row[2], row[3], int(row[4] == "1"))


def _instant(date: str, time: str, day_first: bool) -> int | None:
    """In nanoseconds since 1970, if there is a date."""
    day = pd.to_datetime(date, format="mixed", dayfirst=day_first, errors="coerce") if date.strip("0/") else pd.NaT
    if day is pd.NaT or not 1700 < day.year < 2200:
        return None
    seconds = sum(float(part or 0) * unit for part, unit in zip(time.split(":"), (3600, 60, 1), strict=False))
    return day.as_unit("ns").value + round(seconds * SECOND)


def _elapsed(record: _Record, options: ReadOptions) -> np.ndarray:
    """The nanoseconds from the start to each sample: by the stamps, unless a rate is declared."""
    rates, stamps = np.array(record.rates), record.stamps() * record.tick
    if not rates.all():
        return stamps
    if np.ptp(rates) and not (options.rate or options.time):
        raise InputError(
            f"the rate changes: it has stretches at {' and '.join(f'{rate:g}/s' for rate in rates)}. Give the highest "
            "with --rate to fill the rest, or use --time none for row order"
        )
    segment = np.searchsorted(record.last_samples[:-1], np.arange(2, len(stamps) + 1))
    period, hops = SECOND / rates[segment], np.diff(record.numbers(0, "the sample number"))
    stamped = np.rint(np.diff(stamps) / period)
    if stamped.size and np.median(stamped) == 1 and (stamped >= 1).all() and stamped.max() > 1:
        hops = stamped  # they agree with the rate, and show samples to be absent
    return np.r_[0, np.cumsum((hops if (hops >= 1).all() else 1) * period)] if len(stamps) else stamps


def _packing(record: _Record, analog: _Analog, stored: np.ndarray) -> Packing:
    if record.kind != "ASCII":
        kind = record.row["analog"].base
        least = float(np.finfo(kind).min if kind.kind == "f" else np.iinfo(kind).min)
        return Packing(kind, analog.scale, analog.offset, -1.0 if record.of_1991 and kind.itemsize == 2 else least)
    # Writers of the 1991 revision leave a field empty, or fill its six digits.
    marker = 99999 if not record.of_1991 else 999999 if (stored == 999999).any() else np.nan
    digits = Digits.most(stored[stored != marker])
    if not digits.decimals:  # whole numbers stay whole, where a fill may otherwise have two more digits
        digits = Digits(np.array(_WRAP), np.array(-SPARE))
    return Packing(np.dtype(float), analog.scale, analog.offset, marker, digits=digits)


def _types(analogs: list[_Analog]) -> list[str]:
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
        if free := waiting[analogs[k].circuit, phases[k][0]]:
            free.remove(partner := next((j for j in free if terminals[j] == terminals[k]), free[0]))
            types[k] = types[partner][0] + "a"
    return types


def _read_parts(path: Path) -> dict[str, bytes]:
    """By suffix, from the files of a recording or the sections of a .cff."""
    if path.suffix.lower() != ".cff":
        files = parts_of(path)
        if not files[".dat"].is_file():
            raise InputError(f"its data file {files['.dat'].name} is not beside it")
        return {suffix: file.read_bytes() for suffix, file in files.items() if file.is_file()}
    content, parts = path.read_bytes(), {}
    section = _SECTION.search(content)
    while section:
        suffix, size = f".{section[1].decode().lower()}", re.search(rb": *(\d+) *---", section[0])
        following = None if suffix == ".dat" else _SECTION.search(content, section.end())
        stop = following.start() if following else len(content)
        # A line end may follow binary data.
        stop = section.end() + int(size[1]) if size and 0 < stop - section.end() - int(size[1]) <= 2 else stop
        parts[suffix], section = content[section.end() : stop], following
    if not parts.keys() >= {".cfg", ".dat"}:
        raise InputError("it is damaged or misnamed: a .cff needs a CFG and a DAT section")
    return parts


def _write_parts(parts: dict[str, bytes], kind: str, files: dict[str, Path]) -> None:
    if ".cff" in files:
        end, data, sections = b"\r\n" if b"\r\n" in parts[".cfg"] else b"\n", parts[".dat"], []
        for name in ("CFG", "INF", "HDR"):
            part = parts.get(f".{name.lower()}", b"")
            sections += [f"--- file type: {name} ---".encode(), end, part, b"" if part[-1:] in b"\n" else end]
        size = "" if kind == "ASCII" else f": {len(data)}"
        parts = {".cff": b"".join([*sections, f"--- file type: DAT {kind}{size} ---".encode(), end, data])}
    for suffix, file in files.items():
        file.write_bytes(parts.get(suffix, b""))
