"""Change the rows of one sheet in an .xlsx, and copy all else.

openpyxl cannot: it drops charts and the values of formulas, and does not move references when rows move.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from html import escape, unescape
from itertools import count, product
from math import isfinite
from pathlib import Path
from string import ascii_uppercase
from typing import IO
from xml.etree import ElementTree
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from banasdr.errors import InputError
from banasdr.io.rows import places_of
from banasdr.io.source import require
from banasdr.io.time.grid import Ints

MOST_ROWS, MOST_COLUMNS = 1_048_576, 16_384

_LETTERS = ["".join(letters) for length in (1, 2, 3) for letters in product(ascii_uppercase, repeat=length)]
_COLUMNS = {letters: k for k, letters in enumerate(_LETTERS)}
_DATA = re.compile(r"(?s)<(\w+:|)sheetData\b[^>]*>(.*)</\1sheetData>")
_ROW = re.compile(r"<(?:\w+:)?row\b([^>]*)>")
_CELL = re.compile(r"(?s)<(?:\w+:)?c\b([^>]*?)(?:/>|>.*?</(?:\w+:)?c>)")
_CALCULATION = re.compile(rb"(<(?:\w+:)?calcPr\b)(?![^>]*fullCalcOnLoad)")
_PLACE = re.compile(r'( r="[A-Z]*)\d+')
_FORMULA = re.compile(r"(<(?:\w+:)?(?:f|formula\d?|definedName)\b[^>]*(?<!/)>)([^<]+)")
_AREA = re.compile(r'( (?:ref|sqref)=")([^"]+)')
_REFERENCE = re.compile(
    r""""[^"]*"|(?<![\w.!])('(?:[^']|'')+'!|[\w.]+!|)(\$?[A-Z]{1,3}\$?)(\d+)(?:(:\$?[A-Z]{1,3}\$?)(\d+))?(?![\w(!\[])"""
)
_SHARED = re.compile(r'(<(\w+:|)c r="(\w+)"[^>]*>)<\2f\b(?=[^>]*t="shared")[^>]*?si="(\d+)"[^>]*?(?:/>|>([^<]*)</\2f>)')
_UNSPELLABLE = re.compile(r"[\0-\x08\x0b-\x1f]|_(?=x[\dA-F]{4}_)")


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
        text = _unshare(self._parts[self._path].decode())
        data = _DATA.search(text)
        if data is None:
            raise InputError(f"cannot find the rows of sheet {name!r} to write them: write .csv")
        self._prefix, self._around = data[1], (text[: data.start(2)], text[data.end(2) :])
        self._rows, number, pieces = dict[int, tuple[str, str]](), 0, _ROW.split(data[2])
        for attributes, content in zip(pieces[1::2], pieces[2::2], strict=True):
            number = int(stated[1]) if (stated := re.search(r'\br="(\d+)', attributes)) else number + 1
            self._rows[number] = re.sub(r'\s(r|spans)="[^"]*"|/$', "", attributes), content.rpartition("</")[0]
        self._usual = self._cells(top + (length + 1) // 2)

    def holds_text(self, column: int) -> bool:
        return bool(re.match(r'[^>]* t="(s|str|inlineStr)"', self._usual.get(column, "")))

    def save(self, path: Path, origin: Ints, cells: Sequence[dict[int, object]]) -> None:
        """Row k of the table becomes the former row `origin[k]`, or a new one, with `cells[k]` put in by column."""
        numbers, parts = self._new_numbers(origin), dict(self._parts)
        before, after = (self._follow(text, numbers) for text in self._around)
        if (origin < 0).all():
            size = f'<dimension ref="A1:{_LETTERS[max(self._usual)]}{self._top + len(origin)}"'
            before = re.sub(r'<dimension ref="[^"]*"', size, before)
        own = {part for _, part in self._related(self._path).values()}
        for name, content in self._parts.items():
            if name == self._path:
                parts[name] = "".join([before, *self._lines(origin, cells, numbers), after]).encode()
            elif name.endswith("calcChain.xml"):  # it lists formulas by their places, and a spreadsheet makes it anew
                del parts[name]
            elif name.endswith((".rels", "Types].xml")):
                parts[name] = re.sub(rb"<[^<>]*calcChain\.xml[^<>]*/>", b"", content)
            elif numbers is not None and re.fullmatch(r"xl/.*\.xml", name) and (name in own or b"!" in content):
                parts[name] = self._follow(_unshare(content.decode()), numbers, name in own).encode()
        parts[self._book] = _CALCULATION.sub(rb'\1 fullCalcOnLoad="1"', parts[self._book])
        with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=3) as archive:
            for name, content in parts.items():
                archive.writestr(name, content)

    def _lines(self, origin: Ints, cells: Sequence[dict[int, object]], numbers: Ints | None) -> Iterator[str]:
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
            if "f>" in content:
                content = self._follow(content, numbers)
            yield f'<{tag} r="{new}"{attributes}>{content}</{tag}>'

    def _new_numbers(self, origin: Ints) -> Ints | None:
        """That of each row of the sheet, if any moves. A row that was merged goes where the one above it does."""
        if np.array_equal(origin, np.arange(self._length)):
            return None
        places, first, numbers = places_of(origin, self._length), self._top + 1, np.arange(MOST_ROWS + 1)
        above = np.maximum.accumulate(np.where(places < 0, 0, np.arange(self._length)))
        numbers[first : first + self._length] = first + np.maximum(places[above], 0)
        numbers[first + self._length :] += len(origin) - self._length
        return np.minimum(numbers, MOST_ROWS)

    def _follow(self, xml: str, numbers: Ints | None, own: bool = True) -> str:
        """Make references to the sheet follow its rows. In its `own` parts, they need not name it."""
        if numbers is None:
            return xml

        def reference(match: re.Match[str]) -> str:
            sheet, left, first, right, last = match.groups()
            named = sheet and sheet[:-1].strip("'").replace("''", "'") == self._name
            if not left or not (named or (own and not sheet)) or max(int(first), int(last or 0)) > MOST_ROWS:
                return match[0]
            low, high = sorted((int(first), int(last or first)))
            rows = numbers[low : high + 1]
            return f"{sheet}{left}{rows.min()}" + (f"{right}{rows.max()}" if right else "")

        xml = _FORMULA.sub(lambda match: match[1] + escape(_REFERENCE.sub(reference, unescape(match[2])), False), xml)
        return _AREA.sub(lambda match: match[1] + _REFERENCE.sub(reference, match[2]), xml) if own else xml

    def _cells(self, row: int) -> dict[int, str]:
        found, column = {}, -1
        for cell in _CELL.finditer(self._rows.get(row, ("", ""))[1]):
            column = _COLUMNS[stated[1]] if (stated := re.search(r'\br="([A-Z]+)', cell[1])) else column + 1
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
        elif isinstance(value, float | int | Decimal) and _fits(value):
            content = f"<{x}v>{value}</{x}v>"
        else:  # never a formula, and never a number too long for a sheet
            text = _UNSPELLABLE.sub(lambda odd: f"_x{ord(odd[0]):04X}_", escape(str(value), False))
            kind, content = ' t="inlineStr"', f'<{x}is><{x}t xml:space="preserve">{text}</{x}t></{x}is>'
        return f'<{x}c r="{_LETTERS[column]}{row}"{style}{kind}>{content}</{x}c>'

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of each part that another refers to."""
        folder, name = posixpath.split(part)
        links = ElementTree.fromstring(self._parts.get(posixpath.join(folder, "_rels", f"{name}.rels"), b"<none/>"))
        paths = {link: posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"]))[1:] for link in links}
        return {link.attrib["Id"]: (link.attrib["Type"].rpartition("/")[2], path) for link, path in paths.items()}


def _fits(number: float | Decimal) -> bool:
    return isfinite(number) if isinstance(number, float) else -(2**53) <= number <= 2**53


def _style(cell: str) -> str:
    return "".join(re.findall(r' s="\d+"', cell.partition(">")[0]))


def _unshare(xml: str) -> str:
    """Spell out the formulas that cells take from the first of their range, as that may move or be repaired."""
    firsts = {}

    def spelled(match: re.Match[str]) -> str:
        start, prefix, place, number, formula = match.groups()
        if formula:
            firsts[number] = require("openpyxl.formula.translate", "excel").Translator(f"={unescape(formula)}", place)
        return f"{start}<{prefix}f>{escape(firsts[number].translate_formula(place)[1:], False)}</{prefix}f>"

    return _SHARED.sub(spelled, xml) if 't="shared"' in xml else xml
