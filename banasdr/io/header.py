"""Find the header among the first rows of a table, and how a text file spells its fields."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import mode

from banasdr.errors import InputError
from banasdr.io.options import ReadOptions
from banasdr.naming import TYPES, describe, split_unit, unit_quantity, words

MAX_COLUMNS = 50_000
SAMPLE_ROWS = 300
"""The header must end within this many rows."""

COMMENT = r"#+( |$)|#[^#]*[a-z]|```"
"""How a line starts that is no row, unlike one that starts with #N/A."""

_COMMAS = "if the comma is both separator and decimal mark, export it again with semicolons"

Rows = Sequence[Sequence[str]]

TIME_WORDS = {"time", "times", "timestamp", "timestamps", "datetime", "date", "stamp", "epoch", "soc", "utc", "ticks"}
TIME_WORDS |= {"datenum", "tnow"}
_TIME_NAMES = {"t", "ts", "sec", "secs", "second", "seconds", "zeit", "datum", "tiempo", "temps", "fecha", "hora"}
_TIME_KINDS = {"s", "sec", "ms", "us", "ns", "local"}
_NUMBER = re.compile(r"[+\-\u2212]?(\d[\d.,'\u00a0\u202f]*|[.,]\d+)([eE][+-]?\d+)?|0[xX][\da-fA-F]+")
_STAMP = re.compile(r"[\w ,./-]{0,40}?\d:\d\d(?!\d).*|\d{8}[T_ -]\d{6}\S*|\d{1,4}([-/.])\w{1,3}\1\d{2,4}")
_EMPTY = re.compile(r"|[-.?]+|nan|n/?a|null|none|bad|#\S+[!?A]|[+-]?inf(inity)?", re.I)


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    units: tuple[str, ...]
    types: tuple[str, ...]
    """The second row of JSIS-CSV: VPM, VPA, F and so on."""
    rows: Rows
    """Every row above the data, as it came."""
    stations: Sequence[str] = ()
    tags: Sequence[str] = ()
    """In a pivoted long table, the tag of each column. In COMTRADE, its circuit."""
    titles: Sequence[str] = ()
    """What the rows above the data say beside names, types and units."""

    @classmethod
    def of(
        cls, names: Sequence[str], units: Sequence[str] = (), types: Sequence[str] = (), stations: Sequence[str] = ()
    ) -> "Header":
        """The header of a format that has no header rows. It gets rows of types and units if they add to the names."""
        if len(names) > MAX_COLUMNS:
            raise InputError(f"{len(names):,} columns is past the limit of {MAX_COLUMNS:,}")
        blank, rows = [""] * len(names), [names]
        if any(types) or any(units):
            pairs = zip(describe(names), describe(names, units, types), strict=True)
            if any((bare.quantity, bare.unit) != (told.quantity, told.unit) for bare, told in pairs):
                rows += [row for row in (types, units) if any(row)]
        return cls(tuple(names), tuple(units or blank), tuple(types or blank), rows, stations)


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    decimal: str = "."
    quoted: frozenset[int] = frozenset()
    """The columns whose every cell is in quotes."""
    empty: str | None = None
    """How the file spells a missing reading, if not as an empty cell."""
    preamble: str | None = None
    """The text above the data."""
    newline: str = "\n"
    encoding: str = "utf-8"


def names_time(name: str) -> bool:
    tokens = words(split_unit(name)[0])
    other = {"quality", "error", "zone", "base", "code", "delay", "constant", "sync", "flags", "offset"}
    return not other & set(tokens) and (
        bool(TIME_WORDS & set(tokens)) or ("".join(tokens[:1]) in _TIME_NAMES and (set(tokens[1:]) <= _TIME_KINDS))
    )


def cell_kind(cell: str) -> str:
    """One of "" (no reading), "number", "stamp" and "text"."""
    cell = cell.strip()
    if _EMPTY.fullmatch(cell):
        return ""
    if _STAMP.fullmatch(cell):
        return "stamp"
    number = _NUMBER.match(cell)
    return "number" if number and (number.end() == len(cell) or unit_quantity(cell[number.end() :])) else "text"


def parse_lines(lines: Sequence[str], options: ReadOptions) -> tuple[Header, Dialect]:
    """Header and dialect from the first lines of a text table, ends included. One row of data is enough."""
    lines = [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []
    separator = _separator(lines, options.separator)
    bare = map(str.strip, lines) if separator == " " else lines
    reader = csv.reader(bare, delimiter=separator, skipinitialspace=True)
    try:
        numbered = [(row, reader.line_num) for row in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not a row of a table: {error}") from error
    header = find_header([row for row, _ in numbered])
    skipped = numbered[len(header.rows) - 1][1] if header.rows else 0
    data = [row for row, _ in numbered[len(header.rows) :]]
    fields = re.findall(f'(?:^|[{separator}])("(?:[^"]|"")*"|[^{separator}]*)', lines[skipped].rstrip("\r\n"))
    quoted = frozenset(k for k, field in enumerate(fields) if field[:1] == '"' and separator not in field)
    if separator == "," and options.decimal != ".":
        _check_fractions(header.names, [row for row in data if len(row) == len(header.names)])
    decimal = options.decimal or decimal_mark({cell.strip() for row in data for cell in row})
    return header, Dialect(separator, decimal, quoted, preamble="".join(lines[:skipped]))


def starts_as(lines: Sequence[str], dialect: Dialect) -> bool:
    """Whether a text has another's header, and below it a row that is spelled alike."""
    skipped = (dialect.preamble or "").count("\n")
    if not 0 < skipped < len(lines) or "".join(lines[:skipped]) != dialect.preamble:
        return False
    row, other_mark = lines[skipped].split(dialect.separator), "," if dialect.decimal == "." else "."
    alike = ('"' in lines[skipped]) == bool(dialect.quoted) and other_mark not in "".join(row[1:])
    return alike and cell_kind(row[0]) in ("number", "stamp")


def _check_fractions(names: Sequence[str], rows: Rows) -> None:
    """A column with no name, of digits that may start with 0, after one of whole numbers, holds their decimals."""
    dated = bool(rows) and re.fullmatch(r"(19|20)\d\d", rows[0][0])  # its fields are padded with zeros too
    for k in (k for k, name in enumerate(names) if k and not dated and cell_kind(name) in ("", "number")):
        numbers = [f"{row[k - 1]},{row[k]}" for row in rows if row[k]]
        padded = [number for number in numbers if re.search(r",0\d\d", number)]
        if padded and all(re.fullmatch(r"-?\d{1,8},\d+", number) for number in numbers):
            raise InputError(f"{padded[0]!r} may be one number or two: {_COMMAS}; otherwise give --decimal .")


def find_header(rows: Rows) -> Header:
    """Tell titles, names, types and units from the data below them."""
    if not any(cell.strip() for row in rows for cell in row):
        raise InputError("it is empty")
    if (widest := max(map(len, rows))) > MAX_COLUMNS:
        raise InputError(f"{widest:,} columns is past the limit of {MAX_COLUMNS:,}")
    kinds = _column_kinds(rows)
    above = [[cell.strip() for cell in row] for row in rows[: _first_data_row(rows, kinds)]]
    width, blank = len(kinds), [""] * len(kinds)
    measured = [k for k in range(width) if kinds[k] == "number" and (k or width == 1)] or list(range(width))
    padded = [[*row, *blank][:width] for row in above]

    def holds(row: Sequence[str], fits: Callable[[str], object]) -> bool:
        return 2 * sum(bool(fits(row[k].lower())) for k in measured if row[k]) > sum(bool(row[k]) for k in measured)

    def are_names(row: Sequence[str]) -> bool:
        return any(map(names_time, row)) and "stamp" not in map(cell_kind, row)

    filled = [sum(bool(row[k]) for k in measured) if row[0][:1] != "#" or any(row[1:]) else 0 for row in padded]
    if not (full := [k for k, count in enumerate(filled) if count > 0.6 * max(filled)]):
        return Header(("",) * width, ("",) * width, ("",) * width, rows[: len(above)], titles=_titles(above))
    named = [k for k in full if are_names(padded[k])]
    # The last row above the data may have too few names for it, and must not pass for a title.
    if not named and 1 < len(above[-1]) < width and are_names(above[-1]) and names_time(above[-1][0]):
        named = [len(above) - 1]
    at = named[0] if named else next((k for k in reversed(full) if not holds(padded[k], unit_quantity)), full[0])
    if at - 1 in full and not named and holds(padded[at], TYPES.get):
        at -= 1
    if any(kinds[len(above[at]) :]):
        raise InputError(
            f"its header has {len(above[at])} fields but its rows have {width}: check --separator; {_COMMAS}"
        )
    below = padded[at + 1 :]
    types = next((row for row in below if holds(row, TYPES.get)), blank)
    units = next((row for row in below if row is not types and holds(row, unit_quantity)), blank)
    below = [row for row in below if row is not types and row is not units]
    names, stations = [padded[at][0].lstrip("#% "), *padded[at][1:]], list[str]()
    if len({names[k] for k in measured}) < len(measured) and not any(types):
        names = _qualify(names, padded[at - 1] if at else [], below, measured)
    if below and any(types):
        # The last row of JSIS-CSV names each column's PMU, if it groups columns of different types. Else it is prose.
        groups = Counter(station for station, _ in {(below[-1][k], types[k]) for k in measured})
        stations = below[-1] if 2 * sum(groups[below[-1][k]] > 1 for k in measured) > len(measured) else []
    titles = _titles([*above[:at], *below])
    return Header(tuple(names), tuple(units), tuple(types), rows[: len(above)], stations or (), titles=titles)


def _titles(rows: Rows) -> list[str]:
    return [", ".join(filter(None, row)) for row in rows if any(row)]


def _qualify(names: list[str], over: Sequence[str], under: Rows, measured: list[int]) -> list[str]:
    """Names that repeat may be told apart by a second row. A cell above reaches right, as merged cells do."""
    if under:
        return [f"{a}:{b}" if b and k in measured else a for k, (a, b) in enumerate(zip(names, under[0], strict=True))]
    group, result = "", list(names)
    for k in measured if any(over[1:]) else []:
        group = over[k] or group
        result[k] = f"{group}:{names[k]}" if group else names[k]
    return result


def _column_kinds(rows: Rows) -> list[str]:
    """What each column holds, judged on the fullest rows towards the end of the sample."""
    rows = [row for row in rows if any(row)]
    late = sorted(rows[len(rows) // 2 :], key=lambda row: len(row) - row.count(""))[-9:]
    judged = [kinds for row in late if {"number", "stamp"} & set(kinds := [cell_kind(cell) for cell in row])]
    if not judged:
        raise InputError("it has no rows of numbers")
    width = mode(map(len, judged))
    columns = zip(*(kinds for kinds in judged if len(kinds) == width), strict=True)
    return [mode(filter(None, cells)) if any(cells) else "" for cells in columns]


def _first_data_row(rows: Rows, kinds: list[str]) -> int:
    """The row after the last one that has words where the data has numbers or stamps."""
    start, run = 0, 0
    lead = next(k for k, kind in enumerate(kinds) if kind in ("number", "stamp"))
    for number, row in enumerate(rows):
        found = [cell_kind(cell) for cell in row]
        fits = [kind == want for kind, want in zip(found, kinds, strict=False) if kind and want in ("number", "stamp")]
        first = found[lead] if lead < len(row) else ""
        timed = first == kinds[lead] and (first == "stamp" or run > 0 or len(set(row[1:])) <= 1)
        heads = list(row[1:] if "" in row[:1] else row)  # pandas heads unnamed columns 0, 1, 2, ...
        numbered = number == 0 and len(row) > 1 and heads == list(map(str, range(len(heads))))
        if not any(found):
            start += start == number and (len(row) < len(kinds) or any(kind == "stamp" for kind in kinds))
        elif (timed or (first in ("", kinds[lead]) and 2 * sum(fits) > len(fits))) and not numbered:
            if (run := run + 1) == 3:
                break
        elif run and len(row) == len(kinds) and "number" in found:
            break  # a row of totals
        else:
            start, run = number + 1, 0
    if not run:
        raise InputError("it has no rows of numbers")
    return start


def _separator(lines: Sequence[str], given: str | None) -> str:
    """The character that splits the most lines into the same number of fields. A comma may be a decimal mark."""
    if given is not None:
        separator = {"\\t": "\t", "tab": "\t", "space": " "}.get(given, given)
        if separator not in tuple(",;\t| :~"):
            raise InputError(f"the separator must be one of , ; | : ~ tab space, not {given!r}")
        return separator
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines if line.strip()][-30:]
    for separator in "\t;|,":
        if 2 * sum(separator in line for line in bare) > len(bare):
            return separator
    spaced = [line.split() for line in bare[-3:]]
    return " " if spaced and all(len(row) > 1 and cell_kind(row[-1]) == "number" for row in spaced) else ","


def decimal_mark(cells: set[str]) -> str:
    commas = [re.sub(r"\D*$", "", cell) for cell in cells if "," in cell and cell_kind(cell) == "number"]
    if not all(re.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", cell) for cell in commas):
        return ","
    if not commas or any("." in cell and cell_kind(cell) == "number" for cell in cells):
        return "."
    raise InputError(f"the comma in {min(commas)!r} may mark decimals or thousands: give the mark with --decimal")
