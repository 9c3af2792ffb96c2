"""banasdr stream"""

import codecs
import io
import math
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from selectors import DefaultSelector
from threading import Event

from banasdr.cli.options import IDCODE, add_read_options, add_repair_options, limited, read_options, running
from banasdr.errors import InputError
from banasdr.io.changes import ChangeLog
from banasdr.io.columns import is_none
from banasdr.io.header import SAMPLE_ROWS
from banasdr.io.options import ReadOptions
from banasdr.io.source import undecodable
from banasdr.naming import plural
from banasdr.stream import Stream
from banasdr.stream.c37118.client import Client
from banasdr.stream.c37118.network import Address
from banasdr.stream.c37118.outputs import Log, Table
from banasdr.stream.c37118.relay import REPORT_EVERY, Relay
from banasdr.stream.c37118.server import Server
from banasdr.stream.c37118.timing import WAIT, Pace
from banasdr.stream.text_input import read_opening, split_lines
from banasdr.stream.text_output import TextRepair

_CHUNK, _LONGEST_LINE = 1 << 20, 1 << 22
_NEEDED_BY = {"from": ("id", "udp_port", "serve", "report_every"), "serve": ("serve_id", "wait"), "id": ("from",)}
_READING = {"channels", "pass_through", "missing", "sync_lost", "status"}
"""The options for reading that apply to frames too."""


def add_arguments(parser: ArgumentParser) -> None:
    rows = limited(int, lambda count: 1 <= count <= SAMPLE_ROWS, f"from 1 to {SAMPLE_ROWS} rows")
    port = limited(int, lambda number: 1 <= number <= 65535, "from 1 to 65535")
    seconds = limited(float, lambda time: 0 < time < math.inf, "a positive number of seconds")
    add = parser.add_argument
    add("--lag", type=int, default=0, metavar="FRAMES", help="frames to wait; with 0 no fill uses the future (0)")
    add("--changes", type=Path, metavar="FILE", help="log each changed cell here, with its flag and its interval")
    add("--opening", type=rows, default=30, metavar="ROWS", help="the first rows, held to judge the layout (30)")
    add = parser.add_argument_group("IEEE C37.118", "Without --from, CSV is read from standard input.").add_argument
    add("--from", metavar="URL", help="a PMU or a PDC: tcp://HOST:PORT or udp://HOST:PORT")
    add("--id", type=IDCODE, metavar="N", help="the id of its stream")
    add("--udp-port", type=port, metavar="PORT", help="the local port, if it is set to send datagrams to one")
    add("--serve", metavar="[HOST:]PORT", help="publish frames instead of CSV; on loopback unless a host is given")
    add("--serve-id", type=IDCODE, metavar="N", help="the id of the published stream (that of the source)")
    add("--wait", type=seconds, metavar="SECONDS", help=f"how late a frame may be, and still be published ({WAIT:g})")
    add("--report-every", type=seconds, metavar="SECONDS", help=f"how often to log counts and delay ({REPORT_EVERY:g})")
    add_repair_options(parser)
    add_read_options(parser)


def run(arguments: Namespace) -> int:
    options, piped = ReadOptions(**read_options(arguments)), getattr(arguments, "from") is None
    start = partial(Stream, **{name: getattr(arguments, name) for name in ("lag", "bad_data", "max_gap", "max_outage")})
    start(channels=1)  # whatever can be refused is refused before any wait for data
    _check(arguments, piped)
    (_repair_lines if piped else _relay)(arguments, start, options)
    return 0


def _check(arguments: Namespace, piped: bool) -> None:
    given = {name for name, value in vars(arguments).items() if value is not None}
    for needed, names in _NEEDED_BY.items():
        for name in (name for name in names if name in given and needed not in given):
            raise InputError(f"--{name.replace('_', '-')} needs --{needed}")
    status = {"status"} if arguments.status and not is_none(arguments.status) else set()
    for name in () if piped else sorted(read_options(arguments).keys() - _READING | given & {"angles"} | status):
        flag = name.replace("_", "-")
        raise InputError(f"--{flag} does not apply to --from, where the configuration frame settles that")
    if piped and sys.stdin.isatty():
        usage = "banasdr stream < IN.csv > OUT.csv"
        raise InputError(f"it reads lines from a pipe or a file, as in: {usage}; or see --from")
    if arguments.changes and arguments.changes.is_file():
        own = arguments.changes.stat()
        if any(os.path.samestat(own, os.fstat(file.fileno())) for file in (sys.stdout, sys.stdin)[: 1 + piped]):
            raise InputError(f"cannot write {arguments.changes}: it is the stream's own input or output")


def _relay(arguments: Namespace, start: Callable[..., Stream], options: ReadOptions) -> None:
    source, server, pace, outputs = Address.of_source(getattr(arguments, "from")), None, None, list[Table | Log]()
    with running() as stop, DefaultSelector() as selector, ExitStack() as stack:
        if arguments.serve is None:
            outputs.append(Table(_Pipe("utf-8").write))
        else:
            address, idcode = Address.of_server(arguments.serve), arguments.serve_id or arguments.id
            server = stack.enter_context(closing(Server(selector, address, idcode, "repaired data")))
            pace = Pace(arguments.wait or WAIT, arguments.max_gap)
        if arguments.changes:
            outputs.append(Log(stack.enter_context(arguments.changes.open("wb"))))
        relay = Relay(start, options, outputs, server, pace, arguments.leave_empty)
        with closing(Client(selector, source, arguments.id, relay.tally.counts, arguments.udp_port)) as client:
            relay.run(selector, client, stop, arguments.report_every or REPORT_EVERY)


def _repair_lines(arguments: Namespace, start: Callable[..., Stream], options: ReadOptions) -> None:
    pipe = _Pipe(options.encoding)
    angles = None if arguments.angles is None else dict.fromkeys(arguments.angles, options.angle_unit)
    start = partial(start, leave_empty=arguments.leave_empty, angles=angles)
    with running(pipe.end_input) as stop, ExitStack() as stack:
        try:
            file, arrivals = read_opening(pipe.lines(stop), arguments.opening, options)
        except InputError as error:
            if not stop.is_set():
                raise
            _say(f"stopped before the input could be read as a table: {error}")
            return
        changes = stack.enter_context(arguments.changes.open("wb")) if arguments.changes else None
        repair = TextRepair(file, start, pipe.write, ChangeLog(changes, file.layout.channels) if changes else None)
        _say(*file.notes)
        tally = repair.run(arrivals)
    _say(*(f"{plural(rows, 'row')} {what}" for what, rows in (+tally.counts).items()))
    _say(f"{tally.frames:,} frames; {tally.by_flag()}")


class _Pipe:
    """Standard input and output, in one encoding and with the input's own line ends."""

    def __init__(self, encoding: str) -> None:
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        self._encoder = codecs.getincrementalencoder(encoding)()
        self._newline = ""

    def lines(self, stop: Event) -> Iterator[list[str]]:
        """The whole lines that have arrived. Taking them all at once lets a slow start or a burst catch up."""
        rest, source = "", sys.stdin.buffer
        try:
            while chunk := source.read1(_CHUNK):  # type: ignore[union-attr]
                state = self._decoder.getstate()
                try:
                    text, end, rest = (rest + self._decoder.decode(chunk)).rpartition("\n")
                except UnicodeDecodeError as error:  # the whole lines before the bad byte are sound
                    self._decoder.setstate(state)
                    rest += self._decoder.decode(chunk[: error.start - len(error.object)], final=True)
                    yield split_lines(rest[: rest.rfind("\n") + 1])
                    raise
                if len(rest) > _LONGEST_LINE:
                    raise InputError(f"a line is longer than {_LONGEST_LINE:,} characters, so this is not a table")
                yield split_lines(text + end)
            if stop.is_set():
                _say("stopping on a signal" + f", without the unfinished line {rest[:40]!r}" * bool(rest))
            else:
                yield split_lines(rest + self._decoder.decode(b"", final=True))
        except UnicodeError as error:
            raise undecodable(error) from error

    def end_input(self) -> None:
        """A read that a signal interrupts is tried again, and then finds the end."""
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), sys.stdin.fileno())

    def write(self, text: str) -> None:
        seen = self._decoder.newlines
        self._newline = self._newline or (seen if isinstance(seen, str) else "\r\n" if seen else "\n")
        sys.stdout.buffer.write(self._encoder.encode(text.replace("\n", self._newline)))
        sys.stdout.buffer.flush()


def _say(*lines: str) -> None:
    for line in lines:
        print(f"banasdr: {line}", file=sys.stderr, flush=True)
