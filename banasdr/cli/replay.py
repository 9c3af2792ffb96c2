"""banasdr replay"""

import logging
from argparse import ArgumentParser, Namespace
from contextlib import closing
from itertools import chain
from pathlib import Path
from selectors import DefaultSelector

from banasdr.cli.options import IDCODE, add_read_options, limited, read_options, running
from banasdr.io import open_export
from banasdr.io.c37118.device import frames_of
from banasdr.io.c37118.recording import read_recording
from banasdr.io.file import blame
from banasdr.io.paths import format_of
from banasdr.stream.c37118.network import Address
from banasdr.stream.c37118.server import Server


def add_arguments(parser: ArgumentParser) -> None:
    add, speed = parser.add_argument, limited(float, lambda times: times > 0, "above 0")
    add("input", type=Path, metavar="IN", help="a recording in any format")
    add("--port", required=True, metavar="[HOST:]PORT", help="where to listen; on loopback unless a host is given")
    add("--id", type=IDCODE, metavar="N", help="the stream's id (that of raw frames, or else 1)")
    add("--speed", type=speed, default=1.0, metavar="X", help="times real time (1)")
    add_read_options(parser)


def run(arguments: Namespace) -> int:
    path, options, address = arguments.input, read_options(arguments), Address.of_server(arguments.port)
    if format_of(path) != "c37118" or options.keys() - {"sheet"}:
        export = open_export(path, **options)
        notes, frames = export.notes, frames_of(export, 1)
    else:  # raw frames go out as they are, unless an option says how to read them
        with blame(path):
            recording = read_recording(path, arguments.sheet)
        notes, frames = recording.notes, zip((each.config for each in recording.layouts), recording.data, strict=True)
    first = next(frames)  # whatever is refused is refused before the port opens
    with running() as stop, DefaultSelector() as selector:
        with closing(Server(selector, address, arguments.id or first[1].idcode, "a recording, replayed")) as server:
            for note in notes:
                logging.getLogger(__name__).info("%s", note)
            server.play(chain([first], frames), arguments.speed, stop)
        return 0
