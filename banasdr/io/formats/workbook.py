"""Change the rows of one sheet in an .xlsx, and copy all else.

openpyxl cannot: it drops charts and the values of formulas, and does not move references when rows move.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from html import escape
from itertools import count
from math import isfinite
from pathlib import Path
from typing import IO
from xml.etree import ElementTree
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from banasdr.errors import InputError
from banasdr.io.formats.references import MOST_COLUMNS, Move, unshare
from banasdr.io.time.grid import Ints

_DATA = re.compile(r"(?s)<(\w+:|)sheetData\b[^>]*>(.*)</\1sheetData>")
_ROW = re.compile(r"<(?:\w+:)?row\b([^>]*)>")
_CELL = re.compile(r"(?s)<(?:\w+:)?c\b([^>]*?)(?:/>|>.*?</(?:\w+:)?c>)")
_CALCULATION = re.compile(rb"(<(?:\w+:)?calcPr\b)(?![^>]*fullCalcOnLoad)")
_PLACE = re.compile(r'( r="[A-Z]*)\d+')


class Sheet:
    """A sheet's table lies below `top` rows, and has `length` rows."""

    def __init__(self, file: Path | IO[bytes], name: str, top: int, length: int) -> None:
        with ZipFile(file) as archive:
            self._parts = {each: archive.read(each) for each in archive.namelist()}
        self._book = next(path for kind, path in self._related("").values() if kind == "officeDocument")
        book = ElementTree.fromstring(self._parts[self._book])
        sheet = next(each for each in book.iterfind("*/{*}sheet") if each.get("name") == name)
        self._path = self._related(self._book)[next(value for key, value in sheet.items() if key.endswith("}id"))][1]
        mac = any(each.get("date1904") in ("1", "true") for each in book.iterfind("{*}workbookPr"))
        self._name, self._top, self._length = name, top, length
        self._epoch = datetime(1904, 1, 1) if mac else datetime(1899, 12, 30)
        text = unshare(self._parts[self._path].decode())
        data = _DATA.search(text)
        if data is None:
            raise InputError(f"cannot find the rows of sheet {name!r} to write them: write .csv")
        self._prefix, self._around = data[1], (text[: data.start(2)], text[data.end(2) :])
        self._rows, number, pieces = dict[int, tuple[str, str]](), 0, _ROW.split(data[2])
        for attributes, content in zip(pieces[1::2], pieces[2::2], strict=True):
            number = int(stated[1]) if (stated := re.search(r'\br="(\d+)', attributes)) else number + 1
            self._rows[number] = re.sub(r'\s(r|spans)="[^"]*"|/$', "", attributes), content.rpartition("</")[0]
        self._letters = [_letters(k) for k in range(MOST_COLUMNS)]
        self._columns = {letters: k for k, letters in enumerate(self._letters)}
        self._usual = self._cells(top + (length + 1) // 2)

    def holds_text(self, column: int) -> bool:
        return bool(re.match(r'[^>]* t="(s|str|inlineStr)"', self._usual.get(column, "")))

    def save(self, path: Path, origin: Ints, cells: Sequence[dict[int, object]]) -> None:
        """Row k of the table becomes the former row `origin[k]`, or a new one, with `cells[k]` put in by column."""
        moved = not np.array_equal(origin, np.arange(self._length))
        move, parts = Move.of(self._name, self._top, self._length, origin) if moved else None, dict(self._parts)
        before, after = (move.follow(text, True) if move else text for text in self._around)
        if (origin < 0).all():
            size = f'<dimension ref="A1:{self._letters[max(self._usual)]}{self._top + len(origin)}"'
            before = re.sub(r'<dimension ref="[^"]*"', size, before)
        own = {part for _, part in self._related(self._path).values()}
        for name, content in self._parts.items():
            if name == self._path:
                parts[name] = "".join([before, *self._lines(origin, cells, move), after]).encode()
            elif name.endswith("calcChain.xml"):  # it lists formulas by their places, and a spreadsheet makes it anew
                del parts[name]
            elif name.endswith((".rels", "Types].xml")):
                parts[name] = re.sub(rb"<[^<>]*calcChain\.xml[^<>]*/>", b"", content)
            elif move and re.fullmatch(r"xl/.*\.xml", name) and (name in own or b"!" in content):
                parts[name] = move.follow(unshare(content.decode()), name in own).encode()
        parts[self._book] = _CALCULATION.sub(rb'\1 fullCalcOnLoad="1"', parts[self._book])
        with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=3) as archive:
            for name, content in parts.items():
                archive.writestr(name, content)

    def _lines(self, origin: Ints, cells: Sequence[dict[int, object]], move: Move | None) -> Iterator[str]:
        """The XML of every row. A new row has the former number 0."""
        top, tag, styles = self._top, f"{self._prefix}row", {k: _style(cell) for k, cell in self._usual.items()}
        former, added = np.where(origin < 0, 0, origin + top + 1).tolist(), len(origin) - self._length
        rows = [(old, old, dict[int, object]()) for old in self._rows if old <= top]
        rows += zip(former, count(top + 1), cells)
        rows += [(old, old + added, {}) for old in self._rows if old > top + self._length]
        for old, new, changes in rows:
            attributes, content = self._rows.get(old, ("", ""))
            if changes:
                found = self._cells(old)
                for k, value in changes.items():
                    found[k] = self._cell(k, new, _style(found[k]) if k in found else styles.get(k, ""), value)
                content = "".join(found[k] for k in sorted(found))
            if old and old != new:
                content = _PLACE.sub(rf"\g<1>{new}", content)
            if move and "f>" in content:
                content = move.follow(content, True)
            yield f'<{tag} r="{new}"{attributes}>{content}</{tag}>'

    def _cells(self, row: int) -> dict[int, str]:
        found, column = {}, -1
        for cell in _CELL.finditer(self._rows.get(row, ("", ""))[1]):
            column = self._columns[stated[1]] if (stated := re.search(r'\br="([A-Z]+)', cell[1])) else column + 1
            found[column] = cell[0]
        return found

    def _cell(self, column: int, row: int, style: str, value: object) -> str:
        x, kind = self._prefix, ""
        if isinstance(value, date | time | timedelta):
            value = datetime.combine(self._epoch, value) if isinstance(value, time) else value
            value = datetime.combine(value, time()) if type(value) is date else value
            value = (value - self._epoch if isinstance(value, datetime) else value) / timedelta(1)  # type: ignore[operator]
        if value is None or value != value:
            content = ""
        elif isinstance(value, bool):
            kind, content = ' t="b"', f"<{x}v>{value:d}</{x}v>"
        elif (isinstance(value, float) and isfinite(value)) or (
            isinstance(value, int | Decimal) and -(2**53) <= value <= 2**53
        ):
            content = f"<{x}v>{value}</{x}v>"
        else:  # never a formula, and never a number too long for a sheet
            text = re.sub(
                r"[\0-\x08\x0b-\x1f]|_(?=x[\dA-F]{4}_)", lambda odd: f"_x{ord(odd[0]):04X}_", escape(str(value), False)
            )
            kind, content = ' t="inlineStr"', f'<{x}is><{x}t xml:space="preserve">{text}</{x}t></{x}is>'
        return f'<{x}c r="{self._letters[column]}{row}"{style}{kind}>{content}</{x}c>'

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of each part that another refers to."""
        folder, name = posixpath.split(part)
        links = ElementTree.fromstring(self._parts.get(posixpath.join(folder, "_rels", f"{name}.rels"), b"<none/>"))
        paths = (posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"]))[1:] for link in links)
        return {
            link.attrib["Id"]: (link.attrib["Type"].rpartition("/")[2], path)
            for link, path in zip(links, paths, strict=True)
        }


def _style(cell: str) -> str:
    return "".join(re.findall(r' s="\d+"', cell.partition(">")[0]))


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(65 + column % 26)
