"""A line that was cut short may end in a part of a number, such as "167." for "167.482". That is no reading."""

import re

import numpy as np

from banasdr.io.file import ExportFile
from banasdr.io.header import COMMENT

CUT = "cut short within a number, which is read as missing"


class CutLines:
    """Some writers leave out trailing empty fields, so a last cell goes only if it is shorter than its column's are."""

    def __init__(self, file: ExportFile) -> None:
        dialect, head = file.source.dialect, file.source.head
        self._separator, self._decimal, self._width = dialect.separator, dialect.decimal, head.num_columns
        self._names, self._usual = file.layout.names, {}
        self._unfinished = re.compile(rf"[-+]?\d+{re.escape(dialect.decimal)}|[-+\d.,]*\d[eE][-+]?")
        for k in file.layout.measured:
            texts = [text.strip('" ') for text in head.column(k).drop_null().to_pylist() if re.search(r"\d", text)]
            sizes = [self._size(text) for text in texts if not self._unfinished.fullmatch(text)]
            if 2 * len(sizes) > len(texts):  # some writers do spell 167 as "167."
                self._usual[k] = np.sort(sizes, axis=0)[int(len(sizes) >= 10)]  # the shortest may have been cut too

    def mend(self, text: str) -> tuple[str, list[tuple[str, str]]]:
        """Whole lines without such cells, and the column and the text of each."""
        lines, cut, quotes = text.split("\n"), [], 0
        for row, line in enumerate(lines):
            if self._separator == " ":
                line = " ".join(line.split())
            start, separator, last = line.rpartition(self._separator)
            column = re.sub(r'"[^"]*"', "", start + separator).count(self._separator)
            ended = column == self._width - 1 and row < len(lines) - 1
            quoted, cell = quotes % 2 or start.count('"') % 2, last.strip('" ')
            if not (quoted or re.match(COMMENT, line)) and column in self._usual and self._is_cut(cell, column, ended):
                lines[row] = start + separator
                cut.append((self._names[column], cell))
            quotes += lines[row].count('"')
        return "\n".join(lines).removesuffix("\n") + "\n" if text else "", cut

    def _is_cut(self, cell: str, column: int, ended: bool) -> bool:
        (fraction, whole), (usual_fraction, usual_whole) = self._size(cell), self._usual[column]
        shorter = fraction < usual_fraction or (not fraction and whole < usual_whole)
        return bool(self._unfinished.fullmatch(cell) or (shorter and not ended and re.match(r"[-+]?[\d.,]*\d", cell)))

    def _size(self, cell: str) -> tuple[int, int]:
        """The characters from the decimal mark on, and those before it."""
        whole = cell.lstrip("+-").partition(self._decimal)[0]
        return len(cell.lstrip("+-")) - len(whole), len(whole)
