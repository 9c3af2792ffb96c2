"""References to the cells of a sheet, in the XML of a workbook, as they must read once its rows have moved."""

import re
from dataclasses import dataclass
from html import escape, unescape

import numpy as np

from banasdr.io.source import require
from banasdr.io.time.grid import Ints

MOST_ROWS, MOST_COLUMNS = 1_048_576, 16_384

_FORMULA = re.compile(r"(<(?:\w+:)?(?:f|formula\d?|definedName)\b[^>]*(?<!/)>)([^<]+)")
_AREA = re.compile(r'( (?:ref|sqref)=")([^"]+)')
_REFERENCE = re.compile(
    r""""[^"]*"|(?<![\w.!])('(?:[^']|'')+'!|[\w.]+!|)(\$?[A-Z]{1,3}\$?)(\d+)(?:(:\$?[A-Z]{1,3}\$?)(\d+))?(?![\w(!\[])"""
)
_SHARED = re.compile(r'(<(\w+:|)c r="(\w+)"[^>]*>)<\2f\b(?=[^>]*t="shared")[^>]*?si="(\d+)"[^>]*?(?:/>|>([^<]*)</\2f>)')


@dataclass(frozen=True)
class Move:
    sheet: str
    numbers: Ints
    """The new number of each row."""

    @classmethod
    def of(cls, sheet: str, top: int, length: int, origin: Ints) -> "Move":
        """A table of `length` rows below `top` others, whose row k is now what `origin[k]` was."""
        places = np.full(length, -1)
        places[origin[origin >= 0]] = np.flatnonzero(origin >= 0)
        above = np.maximum.accumulate(np.where(places < 0, 0, np.arange(length)))  # for a row that was merged
        numbers = np.arange(MOST_ROWS + 1)
        numbers[top + 1 : top + 1 + length] = top + 1 + np.maximum(places[above], 0)
        numbers[top + 1 + length :] += len(origin) - length
        return cls(sheet, np.minimum(numbers, MOST_ROWS))

    def follow(self, xml: str, own: bool) -> str:
        """Make references to the sheet follow its rows. In its `own` parts, they need not name it."""

        def reference(match: re.Match[str]) -> str:
            sheet, left, first, right, last = match.groups()
            named = sheet and sheet[:-1].strip("'").replace("''", "'") == self.sheet
            if not left or not (named or (own and not sheet)) or max(int(first), int(last or 0)) > MOST_ROWS:
                return match[0]
            low, high = sorted((int(first), int(last or first)))
            rows = self.numbers[low : high + 1]
            return f"{sheet}{left}{rows.min()}" + (f"{right}{rows.max()}" if right else "")

        xml = _FORMULA.sub(lambda match: match[1] + escape(_REFERENCE.sub(reference, unescape(match[2])), False), xml)
        return _AREA.sub(lambda match: match[1] + _REFERENCE.sub(reference, match[2]), xml) if own else xml


def unshare(xml: str) -> str:
    """Spell out the formulas that cells take from the first of their range, as that may move or be repaired."""
    firsts = {}

    def spelled(match: re.Match[str]) -> str:
        start, prefix, place, number, formula = match.groups()
        if formula:
            firsts[number] = require("openpyxl.formula.translate", "excel").Translator(f"={unescape(formula)}", place)
        return f"{start}<{prefix}f>{escape(firsts[number].translate_formula(place)[1:], False)}</{prefix}f>"

    return _SHARED.sub(spelled, xml) if 't="shared"' in xml else xml
