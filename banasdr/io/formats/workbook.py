"""Change the rows of one sheet in an .xlsx, and copy all else.

openpyxl cannot: it drops charts and the values of formulas, and does not move references when rows move.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from html import escape, unescape
from math import isfinite
from pathlib import Path
from typing import IO
from xml.etree import ElementTree
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from banasdr.io.time.grid import Ints

MOST_ROWS, MOST_COLUMNS = 1_048_576, 16_384

_DATA = re.compile(r"(?s)<(\w+:|)sheetData\b[^>]*>(.*)</\1sheetData>")
_ROW = re.compile(r"<(?:\w+:)?row\b([^>]*)>")
_CELL = re.compile(r"(?s)<(?:\w+:)?c\b([^>]*?)(?:/>|>.*?</(?:\w+:)?c>)")
_PLACE = re.compile(r'( r="[A-Z]*)\d+')
_FORMULA = re.compile(r"(<(?:\w+:)?(?:f|formula\d?|definedName)\b[^>]*(?<!/)>)([^<]+)")
_AREA = re.compile(r'( (?:ref|sqref)=")([^"]+)')
_REFERENCE = re.compile(
    r""""[^"]*"|(?<![\w.!])('(?:[^']|'')+'!|[\w.]+!|)(\$?[A-Z]{1,3}\$?)(\d+)(?:(:\$?[A-Z]{1,3}\$?)(\d+))?(?![\w(!\[])"""
)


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
        text = self._parts[self._path].decode()
        data = _DATA.search(text)
        assert data is not None, "the sheet was read, so it has rows"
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

    def save(self, path: Path, origin: Ints, cells: Sequence[dict[int, object] | None]) -> None:
        """Row k of the table becomes the former row `origin[k]`, or a new one, with `cells[k]` put in by column."""
        top, parts = self._top, dict(self._parts)
        numbers = np.arange(MOST_ROWS + 1)
        numbers[top + 1 + self._length :] += len(origin) - self._length
        table = np.full(self._length, -1)
        table[origin[origin >= 0]] = np.flatnonzero(origin >= 0)
        table = table[
            np.maximum.accumulate(np.where(table < 0, 0, np.arange(self._length)))
        ]  # a merged row's is that above
        numbers[top + 1 : top + 1 + self._length] = top + 1 + np.maximum(table, 0)
        self._numbers = np.minimum(numbers, MOST_ROWS)
        moved = not np.array_equal(origin, np.arange(self._length))
        own = {self._path, *(part for _, part in self._related(self._path).values())}
        for name in (name for name in parts if moved and re.fullmatch(r"xl/.*\.xml", name) and name != self._path):
            if name in own or b"!" in parts[name]:
                parts[name] = self._follow(parts[name].decode(), name in own).encode()
        # The order of calculation lists cells by their places, and a spreadsheet makes it anew.
        for name in [name for name in parts if name.endswith((".rels", "Types].xml", "calcChain.xml"))]:
            parts[name] = re.sub(rb"<[^<>]*calcChain\.xml[^<>]*/>", b"", parts[name])
        parts[self._book] = re.sub(
            rb"(<(?:\w+:)?calcPr\b)(?![^>]*fullCalcOnLoad)", rb'\1 fullCalcOnLoad="1"', parts[self._book]
        )
        before, after = (self._follow(text, True) if moved else text for text in self._around)
        size = f'<{self._prefix}dimension ref="A1:{self._letters[max([0, *self._usual])]}{top + len(origin)}"'
        before = re.sub(r'<(\w+:)?dimension ref="[^"]*"', size, before) if (origin < 0).all() else before
        with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=3) as archive:
            for name, content in parts.items():
                if name == self._path:
                    content = "".join([before, *self._lines(origin, cells, moved), after]).encode()
                if not name.endswith("calcChain.xml"):
                    archive.writestr(name, content)

    def _lines(self, origin: Ints, cells: Sequence[dict[int, object] | None], moved: bool) -> Iterator[str]:
        top, tag = self._top, f"{self._prefix}row"
        styles = {k: _style(cell) for k, cell in self._usual.items()}
        rows: list[tuple[int, int, dict[int, object] | None]] = [(old, old, None) for old in self._rows if old <= top]
        rows += zip(
            np.where(origin < 0, 0, origin + top + 1).tolist(),
            range(top + 1, top + 1 + len(origin)),
            cells,
            strict=True,
        )
        rows += [(old, old + len(origin) - self._length, None) for old in self._rows if old > top + self._length]
        for old, new, changes in rows:
            attributes, content = self._rows.get(old, ("", ""))
            if changes and old:
                found = self._cells(old)
                found |= {
                    k: self._cell(k, new, _style(found[k]) if k in found else styles.get(k, ""), value)
                    for k, value in changes.items()
                }
                content = "".join(found[k] for k in sorted(found))
            elif changes:
                content = "".join(
                    [self._cell(k, new, styles.get(k, ""), value) for k, value in changes.items() if value is not None]
                )
            if moved and old:
                content = _PLACE.sub(rf"\g<1>{new}", content) if old != new else content
                content = self._follow(content, True) if "f>" in content else content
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

    def _follow(self, xml: str, own: bool) -> str:
        """Make references to the sheet follow its rows. In its `own` parts, they need not name it."""

        def reference(match: re.Match[str]) -> str:
            sheet, left, first, right, last = match.groups()
            named = sheet and sheet[:-1].strip("'").replace("''", "'") == self._name
            if not left or not (named or (own and not sheet)) or max(int(first), int(last or 0)) > MOST_ROWS:
                return match[0]
            low, high = sorted((int(first), int(last or first)))
            rows = self._numbers[low : high + 1]
            return f"{sheet}{left}{rows.min()}" + (f"{right}{rows.max()}" if right else "")

        xml = _FORMULA.sub(lambda match: match[1] + escape(_REFERENCE.sub(reference, unescape(match[2])), False), xml)
        return _AREA.sub(lambda match: match[1] + _REFERENCE.sub(reference, match[2]), xml) if own else xml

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
