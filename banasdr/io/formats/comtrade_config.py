"""The .cfg of COMTRADE (IEEE C37.111), and the files or sections that make up a recording."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from banasdr.errors import InputError
from banasdr.io.paths import parts_of
from banasdr.io.time.grid import SECOND
from banasdr.io.time.stamps import offset_in

_SECTION = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?--- *file type: *(cfg|inf|hdr|dat)\b[^\r\n]*\r?\n")
_TYPES = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4", "ASCII": ""}


class Analog(NamedTuple):
    name: str
    phase: str
    circuit: str
    unit: str
    scale: float
    offset: float
    secondary: bool

    @classmethod
    def parse(cls, row: list[str]) -> "Analog":
        return cls(row[1], row[2], row[3], row[4], float(row[5]), float(row[6] or 0), row[12].upper() == "S")


class Digital(NamedTuple):
    name: str
    phase: str
    circuit: str
    normal: int

    @classmethod
    def parse(cls, row: list[str]) -> "Digital":
        if row[2] in ("0", "1") and not row[4]:  # the 1991 revision has no phase and no circuit
            return cls(row[1], "", "", int(row[2]))
        return cls(row[1], row[2], row[3], int(row[4] == "1"))


@dataclass(frozen=True)
class Config:
    lines: list[str]
    old: bool
    """Whether it is of the 1991 revision."""
    analogs: list[Analog]
    digitals: list[Digital]
    rates: list[tuple[float, int]]
    """Each rate with its last sample. A rate of 0 leaves the time to the stamps."""
    rate_lines: slice
    start: int | None
    """In nanoseconds since 1970."""
    offset: int | None
    """Of the start from UTC, if the time code states it."""
    tick: float
    """The nanoseconds in a count of the stamps."""
    kind: str

    @classmethod
    def parse(cls, text: str) -> "Config":
        lines = text.splitlines(keepends=True)
        rows = [[cell.strip(" \t\r\n\x1a") for cell in line.split(",")] + [""] * 13 for line in [*lines, *[""] * 4]]
        old, (analogs, digitals) = rows[0][2] in ("", "1991"), (int(count[:-1]) for count in rows[1][1:3])
        at = 2 + analogs + digitals
        # The line frequency may be left out; the rates are the lines of two numbers that follow.
        first = next(k for k in range(at, at + 3) if rows[k][1])
        stop = first + max(int(float(rows[first - 1][0] or 0)), 1) if first == at + 2 else first + 1
        (date, time, *_), trigger, (kind, *_), factor, code = rows[stop : stop + 5]
        if kind.upper() not in _TYPES:
            raise InputError(f"line {stop + 3} of its configuration should say ASCII or BINARY, and not {kind!r}")
        day = pd.to_datetime(date, format="mixed", dayfirst=not old, errors="coerce") if date.strip("0/") else pd.NaT
        dated = day is not pd.NaT and 1700 < day.year < 2200
        fine = max(len(each.partition(".")[2]) for each in (time, trigger[1])) > 6
        seconds = sum(float(part or 0) * unit for part, unit in zip(time.split(":"), (3600, 60, 1), strict=False))
        return cls(
            lines,
            old,
            list(map(Analog.parse, rows[2 : 2 + analogs])),
            list(map(Digital.parse, rows[2 + analogs : at])),
            [(float(row[0] or 0), int(row[1])) for row in rows[first:stop]],
            slice(first, stop),
            day.as_unit("ns").value + round(seconds * SECOND) if dated else None,
            offset_in(code[0] if code[0][:1] in "+-" else f"+{code[0]}"),
            float(factor[0] or 1) * (1 if fine else 1000),
            kind.upper(),
        )

    @property
    def row(self) -> np.dtype | None:
        """Of binary data."""
        analog, digital = (_TYPES[self.kind], (len(self.analogs),)), ("<u2", (-(-len(self.digitals) // 16),))
        return (
            np.dtype([("number", "<u4"), ("stamp", "<u4"), ("analog", *analog), ("digital", *digital)])
            if analog[0]
            else None
        )

    def earlier(self, nanoseconds: float) -> "Config":
        """The same, with a start that much earlier."""
        if self.start is None:
            return self
        lines, start = list(self.lines), pd.Timestamp(self.start - round(nanoseconds))
        line = lines[self.rate_lines.stop]
        fraction = f"{start.value % SECOND:09}"[: 9 if re.search(r"\.\d{7}", line) else 6]
        text = start.strftime("%m/%d/%y,%H:%M:%S." if self.old else "%d/%m/%Y,%H:%M:%S.") + fraction
        lines[self.rate_lines.stop] = text + line[len(line.rstrip("\r\n")) :]
        return replace(self, lines=lines, start=start.value)

    def with_rate(self, rate: float, samples: int) -> str:
        """The same text, for so many samples at one rate."""
        lines, first = list(self.lines), self.rate_lines.start
        end = lines[first][len(lines[first].rstrip("\r\n")) :]
        spelled = lines[first].partition(",")[0] if rate == self.rates[0][0] else f"{rate:.12g}"
        lines[self.rate_lines] = [f"{spelled},{samples}{end}"]
        if len(self.rates) > 1:
            lines[first - 1] = f"1{end}"
        return "".join(lines)


def read_parts(path: Path) -> dict[str, bytes]:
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


def write_parts(parts: dict[str, bytes], kind: str, files: dict[str, Path]) -> None:
    if ".cff" not in files:
        for suffix, file in files.items():
            file.write_bytes(parts.get(suffix, b""))
        return
    end, data = b"\r\n" if b"\r\n" in parts[".cfg"] else b"\n", parts[".dat"]
    with files[".cff"].open("wb") as whole:
        for name in ("CFG", "INF", "HDR"):
            part = parts.get(f".{name.lower()}", b"")
            whole.write(
                f"--- file type: {name} ---".encode() + end + part + (end if part and not part.endswith(b"\n") else b"")
            )
        whole.write(
            f"--- file type: DAT {kind if kind == 'ASCII' else f'{kind}: {len(data)}'} ---".encode() + end + data
        )
