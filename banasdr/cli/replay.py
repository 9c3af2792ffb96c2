"""banasdr replay"""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from selectors import DefaultSelector

from banasdr.cli.options import add_read_options, read_options
from banasdr.cli.service import running
from banasdr.errors import InputError
from banasdr.io import open_export
from banasdr.io.c37118.config import Config
from banasdr.io.c37118.device import frames_of
from banasdr.io.c37118.framing import Frame, check_idcode
from banasdr.io.c37118.recording import read_recording
from banasdr.io.file import blame
from banasdr.io.paths import format_of
from banasdr.stream.c37118.network import Address
from banasdr.stream.c37118.replay import play
from banasdr.stream.c37118.server import Server

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="IN", help="a recording in any format")
    add("--port", required=True, metavar="[HOST:]PORT", help="where to listen; on loopback unless a host is given")
    add("--id", type=int, metavar="N", help="the stream's id (that of raw frames, or else 1)")
    add("--speed", type=float, default=1.0, metavar="X", help="times real time (1)")
    add_read_options(parser)


def run(arguments: Namespace) -> int:
    address = Address.of_server(arguments.port)
    if arguments.id is not None:
        check_idcode("--id", arguments.id)
    if not arguments.speed > 0:
        raise InputError(f"--speed must be above 0, not {arguments.speed:g}")
    notes, frames = _open(arguments)
    first = next(frames)  # whatever is refused is refused before the port opens
    idcode = arguments.id or first[1].idcode
    with running() as stop, DefaultSelector() as selector:
        with closing(Server(selector, address, idcode, "a recording, replayed")) as server:
            for note in notes:
                log.info("%s", note)
            play(selector, server, chain([first], frames), arguments.speed, stop)
        return 0


def _open(arguments: Namespace) -> tuple[tuple[str, ...], Iterator[tuple[Config, Frame]]]:
    """Raw frames go out as they are, unless an option says how to read them."""
    path, options = arguments.input, read_options(arguments)
    if format_of(path) != "c37118" or options.keys() - {"sheet"}:
        export = open_export(path, **options)
        return export.notes, frames_of(export, 1)
    with blame(path):
        recording = read_recording(path, arguments.sheet)
    pairs = zip(recording.layouts, recording.rows, strict=True)
    return recording.notes, ((layout.config, recording.frames[row]) for layout, row in pairs)
