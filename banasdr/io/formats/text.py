"""CSV and its relatives. Cells stay text, so that those which need no repair go out as they came."""

import csv
import gzip
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.header import COMMENT, SAMPLE_ROWS, Dialect, Header, cell_kind, parse_lines, starts_as
from banasdr.io.options import ReadOptions
from banasdr.io.rows import Put
from banasdr.io.source import Source
from banasdr.io.target import Target

CHUNK = 1 << 23
"""Characters in the first chunk, by which a file is judged. The others are a quarter of that, to stay in the cache."""
_SAMPLE = 1 << 17
_TAIL = 200
_LONGEST_LINE = 1 << 22


def read(path: Path, options: ReadOptions, known: Iterable[tuple[Header, Dialect]] = ()) -> Source:
    if path.suffix.lower() == ".dat" and not options.time and _is_comtrade(path):
        raise InputError(f"it looks like COMTRADE data, but there is no {path.stem}.cfg beside it")
    with _open(path, "rt", options.encoding) as file:
        lines = _first_lines(file)
        newline = file.newlines if isinstance(file.newlines, str) else "\r\n" if file.newlines else "\n"
    if "".join(lines)[:4000].count("\0") > 3 or "\0" in "".join(lines)[:8]:
        raise InputError("it is binary, not a table of text; if it is text in UTF-16, add --encoding utf-16")
    header, dialect = next((pair for pair in known if starts_as(lines, pair[1])), None) or parse_lines(lines, options)
    mark = "\ufeff" if lines[0].startswith("\ufeff") else ""
    preamble = mark + (dialect.preamble or "").removeprefix("\ufeff")
    dialect = replace(dialect, preamble=preamble, newline=newline, encoding=options.encoding)
    width, skip = len(header.names), len(preamble)
    with _open(path, "rt", options.encoding) as file:
        file.read(skip)
        text, more = _next_chunk(file, CHUNK), file.read(1)
    empty = re.search(r"[nN](?<=[,;\t|].)(?i:an|/?a|ull)(?=[,;\t|\n])", text[:_SAMPLE])
    dialect = replace(dialect, empty=empty[0] if empty else None)
    rest = partial(_later_chunks, path, dialect, width, skip + len(text)) if more else None
    notes = [] if dialect.separator == "," else [f"fields are separated by {dialect.separator!r}"]
    if dialect.decimal == ",":
        notes.append("the decimal mark is a comma")
    _check_end(text, dialect)
    head = parse_rows(text, dialect, width, None, preamble.count("\n") + 1)
    return Source(path, "text", header, head, rest, dialect, notes=tuple(notes))


@contextmanager
def sink(target: Target) -> Iterator[Put]:
    source, path = target.source, target.only
    dialect = source.dialect
    suffix, own = (Path(p.name.lower().removesuffix(".gz")).suffix for p in (path, source.path))
    separator = dialect.separator if suffix == own else {".tsv": "\t", ".tab": "\t"}.get(suffix, dialect.separator)
    if suffix == ".csv" != own and separator in "\t ":
        separator = "," if dialect.decimal == "." else ";"
    preamble = dialect.preamble
    if preamble is None or separator != dialect.separator:
        csv.writer(buffer := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(source.header.rows)
        preamble = buffer.getvalue()
    dialect = replace(dialect, separator=separator)
    with _open(path, "wt", dialect.encoding, dialect.newline) as file:
        file.write(preamble)
        yield lambda rows: file.write(join_rows(rows.table, dialect))


def _open(path: Path, mode: str, encoding: str, newline: str | None = None) -> io.TextIOWrapper:
    raw = gzip.open(path, mode[0] + "b", compresslevel=3) if path.suffix.lower() == ".gz" else path.open(mode[0] + "b")  # noqa: SIM115
    return io.TextIOWrapper(raw, encoding, newline=newline)  # type: ignore[arg-type]


def _is_comtrade(path: Path) -> bool:
    """Its rows start with a sample number and a time stamp, as bytes or as text."""
    with path.open("rb") as file:
        return bool(re.match(rb"(?s)[^\0]?\0\0|..\0\0|\s*\d{1,6}\s*,\s*\d*\s*,", file.read(40)))


def _first_lines(file: IO[str]) -> list[str]:
    lines, size = [], 0
    for line in islice(iter(partial(file.readline, _LONGEST_LINE), ""), SAMPLE_ROWS):
        lines.append(line)
        size += len(line)
        if size > _LONGEST_LINE or (size > _SAMPLE and len(lines) > 40):
            break
    return lines


def _next_chunk(file: IO[str], size: int) -> str:
    """Whole lines, and whole quoted cells where these span lines."""
    text = file.read(size) + file.readline()
    unclosed = '"' in text and text.count('"') % 2
    for line in islice(file, 100) if unclosed else ():
        text += line
        if line.count('"') % 2:
            break
    return text


def _later_chunks(
    path: Path, dialect: Dialect, width: int, skip: int, columns: Sequence[int] | None
) -> Iterator[pa.Table]:
    with _open(path, "rt", dialect.encoding) as file:
        line = file.read(skip).count("\n") + 1
        while text := _next_chunk(file, CHUNK // 4):
            _check_end(text, dialect)
            yield parse_rows(text, dialect, width, columns, line)
            line += text.count("\n")


def _check_end(text: str, dialect: Dialect) -> None:
    """A line with no newline may end in part of a number: out of step, and short of digits or of its exponent."""
    rows = [] if text.endswith("\n") else text.rsplit("\n", _TAIL)[1:]
    last = [row.rpartition(dialect.separator)[2].strip().replace(dialect.decimal, ".") for row in rows]
    numbers = [cell for cell in last if re.fullmatch(r"-?\d+\.?\d*([eE][-+]?\d+)?", cell)]
    if len(numbers) > 10 and numbers[-1] == last[-1]:
        decimals, values = [len(cell.partition(".")[2]) for cell in numbers], np.array(numbers, float)
        steps, exponents = abs(np.diff(values)), ["e" in cell.lower() for cell in numbers]
        mantissa = any(exponents) and not exponents[-1] and max(2 * abs(values[:-1]).max(), 1) <= abs(values[-1]) < 10
        if (mantissa or decimals[-1] < min(decimals[:-1])) and steps[-1] > 2 * np.quantile(steps[:-1], 0.9):
            raise InputError(f"it is cut short: its last line ends in {last[-1]}, part of a number; remove that line")


def parse_rows(text: str, dialect: Dialect, width: int, columns: Sequence[int] | None, line: int = 0) -> pa.Table:
    """`line` is the number of the first in its file, if that is known."""
    names = [str(k) for k in range(width)]
    wanted = names if columns is None else [names[k] for k in columns]
    if dialect.separator == " ":
        text = re.sub(r"(?m)^ +| +$|(?<= ) +", "", text)

    def arrow(text: str) -> pa.Table:
        data = text.encode() or b"\n"
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=dialect.separator, ignore_empty_lines=width > 1),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    try:
        table = arrow(text)
    except pa.ArrowInvalid:
        table = None
    if '"' in text and (table is None or table.num_rows < text.count("\n") + (text[-1] != "\n")):
        _check_quotes(text, dialect.separator, width, line)
    return cells.table_of((arrow(_square(text, dialect.separator, width)) if table is None else table).columns)


def _check_quotes(text: str, separator: str, width: int, line: int) -> None:
    """A cell may span lines only if its quote closes at the end of a field, and it takes in no row."""
    mark = re.escape(separator)
    for cell in re.finditer(rf'(?<![^{mark}\n])"([^"]*(?:""[^"]*)*)("(?![^{mark}\n]))?', text):
        if "\n" not in cell[1].rstrip("\n") and (cell[2] or cell.end() == len(text) or "\n" not in cell[1]):
            continue
        start = text.rfind("\n", 0, cell.start()) + 1
        rows = (each for each in cell[1].split("\n")[1:] if each.count(separator) >= width - 1)
        if not cell[2] or any(cell_kind(row.partition(separator)[0]) in ("stamp", "number") for row in rows):
            number = line + text.count("\n", 0, start)
            where = f"line {number}" if line else f"the row that starts {text[start : start + 30]!r}"
            raise InputError(f"{where} opens a quote that takes in the rows after it: close or remove that quote")


def _square(text: str, separator: str, width: int) -> str:
    """Give every row the same number of fields. Some writers leave out trailing empty ones, and some add them."""
    rows = [row for row in csv.reader(io.StringIO(text), delimiter=separator) if len(row) > 1 or "".join(row).strip()]
    rows = [[separator.join(row)] if re.match(COMMENT, row[0]) and len(row) != width else row for row in rows]
    rows = [row for row in rows if row != ["\x1a"]]  # the end of a file, under DOS
    if rows and len(rows[-1]) < width and not text.endswith("\n") and re.match(r"[^#]*\d", rows[-1][0]):
        raise InputError(f"it is cut short: its last line has {len(rows[-1])} of {width} fields; remove that line")
    for row in rows:
        if any(map(str.strip, row[width:])):
            raise InputError(f"the row that starts {row[0][:40]!r} has {len(row)} fields, but the others have {width}")
    writer = csv.writer(buffer := io.StringIO(), delimiter=separator, lineterminator="\n")
    writer.writerows([*row, *[""] * (width - len(row))][:width] for row in rows)
    return buffer.getvalue()


def join_rows(table: pa.Table, dialect: Dialect) -> str:
    if not table.num_rows:
        return ""
    empty = "NaN" if dialect.separator == " " else ""
    fields = [_fields(column, dialect, k in dialect.quoted) for k, column in enumerate(table.columns)]
    options = {"null_handling": "replace", "null_replacement": empty}
    fields[-1] = pc.binary_join_element_wise(fields[-1], "", "\n", **options)
    return str(_content(pc.binary_join_element_wise(*fields, dialect.separator, **options)), "utf-8")


def _fields(column: cells.Column, dialect: Dialect, quoted: bool) -> pa.Array:
    if pa.types.is_float32(column.type):  # its short spelling would read back as another double
        column = column.cast(pa.float64())
    text = cells.flat(cells.spelled(column))
    content = bytes(_content(text))
    special = [mark for mark in (dialect.separator, '"', "\n") if mark.encode() in content]
    if not quoted and not special:
        return text
    wrapped = pc.binary_join_element_wise('"', pc.replace_substring(text.fill_null(""), '"', '""'), '"', "")
    return wrapped if quoted else pc.if_else(pc.match_substring_regex(text, f"[{''.join(special)}]"), wrapped, text)


def _content(text: pa.Array) -> memoryview:
    """The bytes of all cells, end to end."""
    _, offsets, data = text.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return memoryview(data or b"")[start:stop]
