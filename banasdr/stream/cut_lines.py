"""A line that was cut short may end in a part of a number, such as "167." for "167.482". That is no reading."""

import re

import numpy as np

from banasdr.io.file import ExportFile

CUT = "cut short within a number, which is read as missing"


class CutLines:
    """Some writers leave out trailing empty fields, so a last cell goes only if it is shorter than its column's are."""

    def __init__(self, file: ExportFile) -> None:
        dialect, head = file.source.dialect, file.source.head
        self._separator, self._decimal, self._width = dialect.separator, dialect.decimal, head.num_columns
        self._names, self._usual = file.layout.names, {}
        self._unfinished = re.compile(rf"[-+]|[-+]?\d*{re.escape(dialect.decimal)}|[-+\d.,]*\d[eE][-+]?")
        for k in file.layout.measured:
            texts = [text.strip('" ') for text in head.column(k).drop_null().to_pylist() if re.search(r"\d", text)]
            if texts:  # a low quantile, as one of these may have been cut too
                self._usual[k] = np.quantile([self._size(text) for text in texts], 0.1, axis=0, method="higher")

    def mend(self, text: str) -> tuple[str, list[tuple[str, str]]]:
        """Whole lines without such cells, and the column and the text of each."""
        lines, cut = text.split("\n"), []
        for row, line in enumerate(lines):
            if self._separator == " ":
                line = " ".join(line.split())
            start, separator, last = line.rpartition(self._separator)
            column = re.sub(r'"[^"]*"', "", start + separator).count(self._separator)
            ended = column == self._width - 1 and row < len(lines) - 1
            if column in self._usual and (cell := last.strip('" ')) and self._is_cut(cell, column, ended):
                lines[row] = start + separator
                cut.append((self._names[column], cell))
        return "\n".join(lines).removesuffix("\n") + "\n" * bool(text), cut

    def _is_cut(self, cell: str, column: int, ended: bool) -> bool:
        (fraction, whole), (usual_fraction, usual_whole) = self._size(cell), self._usual[column]
        if self._unfinished.fullmatch(cell) and re.search(r"\d", cell):
            return fraction != 1 or usual_fraction != 1
        shorter = fraction < usual_fraction or (not fraction and whole < usual_whole)
        return bool(shorter and not ended and re.search(r"\d", cell))

    def _size(self, cell: str) -> tuple[int, int]:
        """The characters from the decimal mark on, and those before it."""
        whole = cell.lstrip("+-").partition(self._decimal)[0]
        return len(cell.lstrip("+-")) - len(whole), len(whole)
