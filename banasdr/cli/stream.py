"""banasdr stream"""

import codecs
import io
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from banasdr.cli import relay
from banasdr.cli.options import add_read_options, add_repair_options, read_options
from banasdr.errors import InputError
from banasdr.flags import Flag
from banasdr.io.changes import ChangeLog, ignore
from banasdr.io.header import COMMENT, SAMPLE_ROWS, parse_lines
from banasdr.io.options import ReadOptions
from banasdr.io.source import undecodable
from banasdr.naming import plural
from banasdr.stream import Stream
from banasdr.stream.text_input import LineReader, read_opening
from banasdr.stream.text_output import TextRepair

_CHUNK, _LONGEST_LINE = 1 << 20, 1 << 22


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--lag", type=int, default=0, metavar="FRAMES", help="frames to wait; with 0 no fill uses the future (0)")
    add("--changes", type=Path, metavar="FILE", help="log each changed cell here, with its flag and its interval")
    add("--opening", type=int, default=30, metavar="ROWS", help="the first rows, held to judge the layout (30)")
    relay.add_arguments(parser)
    add_repair_options(parser)
    add_read_options(parser)


def run(arguments: Namespace) -> int:
    options = ReadOptions(**read_options(arguments))
    rules = {name: getattr(arguments, name) for name in ("lag", "bad_data", "max_gap", "max_outage")}
    _check(arguments, rules)
    if getattr(arguments, "from") is not None:
        return relay.run(arguments, partial(Stream, **rules), options)
    pipe = _Pipe(options.encoding)
    arrivals = pipe.lines()
    opening, later = _opening(arrivals, arguments.opening, options)
    file = read_opening(opening, options)
    preamble = file.source.dialect.preamble or ""
    if arguments.angles is not None:
        rules["angles"] = dict.fromkeys(arguments.angles, options.angle_unit)
    start = partial(Stream, leave_empty=arguments.leave_empty, **rules)
    with arguments.changes.open("wb") if arguments.changes else nullcontext() as changes:
        log = ChangeLog(changes, file.layout.channels) if changes else None
        reader = LineReader(file, log.add_edits if log else ignore)
        repair = TextRepair(file, reader.nothing, start, pipe.write, log)
        _say(*file.notes)
        pipe.write(preamble)
        first = _split("".join(opening)[len(preamble) :]) + later
        _repair_all(chain([first], arrivals), _split(preamble), reader, repair)
    flags = ", ".join(f"{repair.cells[flag]:,} {flag.name.lower()}" for flag in Flag)
    _say(*(f"{plural(rows, 'row')} {what}" for what, rows in reader.counts.items()))
    _say(f"{repair.frames:,} frames; cells: {flags}")
    return 0


def _check(arguments: Namespace, rules: dict[str, Any]) -> None:
    """Refuse what can be refused before waiting for any data."""
    Stream(1, **rules)
    relay.check(arguments)
    if not 1 <= arguments.opening <= SAMPLE_ROWS:
        raise InputError(f"--opening must be from 1 to {SAMPLE_ROWS} rows, not {arguments.opening}")
    piped = getattr(arguments, "from") is None
    if piped and sys.stdin.isatty():
        raise InputError(
            "it reads lines from a pipe or a file, as in: banasdr stream < IN.csv > OUT.csv; or see --from"
        )
    if arguments.changes and arguments.changes.is_file():
        own = arguments.changes.stat()
        if any(os.path.samestat(own, os.fstat(file.fileno())) for file in (sys.stdout, sys.stdin)[: 1 + piped]):
            raise InputError(f"cannot write {arguments.changes}: it is the stream's own input or output")


class _Pipe:
    """Standard input and output, in one encoding and with the input's own line ends."""

    def __init__(self, encoding: str) -> None:
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        self._encoder = codecs.getincrementalencoder(encoding)()
        self._newline = ""

    def lines(self) -> Iterator[list[str]]:
        """The whole lines that have arrived. Taking them all at once lets a slow start or a burst catch up."""
        rest, source = "", sys.stdin.buffer
        try:
            while chunk := source.read1(_CHUNK):  # type: ignore[union-attr]
                text, end, rest = (rest + self._decoder.decode(chunk)).rpartition("\n")
                if len(rest) > _LONGEST_LINE:
                    raise InputError(f"a line is longer than {_LONGEST_LINE:,} characters, so this is not a table")
                yield _split(text + end)
            yield _split(rest + self._decoder.decode(b"", final=True))
        except UnicodeError as error:
            raise undecodable(error) from error

    def write(self, text: str) -> None:
        seen = self._decoder.newlines
        self._newline = self._newline or (seen if isinstance(seen, str) else "\r\n" if seen else "\n")
        sys.stdout.buffer.write(self._encoder.encode(text.replace("\n", self._newline)))
        sys.stdout.buffer.flush()


def _split(text: str) -> list[str]:
    return io.StringIO(text).readlines()


def _opening(arrivals: Iterator[list[str]], rows: int, options: ReadOptions) -> tuple[list[str], list[str]]:
    """The header with its first rows, and the lines that came with them."""
    lines: list[str] = []
    wanted = rows + 1
    for arrived in arrivals:
        lines += arrived
        while len(lines) >= wanted:
            try:
                above = len(_split(parse_lines(lines[:wanted], options)[1].preamble or ""))
            except InputError:  # the header may not have ended yet
                above = wanted
            if wanted >= min(above + rows, SAMPLE_ROWS):
                return lines[:wanted], lines[wanted:]
            wanted = above + rows
    return lines, []


def _repair_all(arrivals: Iterator[list[str]], header: list[str], reader: LineReader, repair: TextRepair) -> None:
    """Whatever ends the input, the frames before it are written."""
    number, repeated = len(header), {line.removeprefix("\ufeff") for line in header if line.strip(",;\t \n")}

    def take(lines: list[str], first: int) -> None:
        rows = (line for line in lines if line.removeprefix("\ufeff") not in repeated and not re.match(COMMENT, line))
        try:
            batches = reader.read("".join(rows))
        except InputError as error:
            if len(lines) == 1:
                raise InputError(f"line {first}: {error}") from error
            take(lines[: len(lines) // 2], first)
            take(lines[len(lines) // 2 :], first + len(lines) // 2)
        else:
            repair.take(batches)

    def finish() -> None:
        repair.take(reader.finish())
        repair.finish()

    while True:
        try:
            lines = next(arrivals, None)
        except (InputError, KeyboardInterrupt):
            finish()
            raise
        if lines is None:
            return finish()
        try:
            if lines:
                take(lines, number + 1)
                reader.check()
        except InputError:
            finish()
            raise
        number += len(lines)


def _say(*lines: str) -> None:
    for line in lines:
        print(f"banasdr: {line}", file=sys.stderr, flush=True)
