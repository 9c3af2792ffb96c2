"""banasdr stream --from"""

import math
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing
from selectors import DefaultSelector

from banasdr.cli.options import read_options
from banasdr.cli.service import running
from banasdr.errors import InputError
from banasdr.io.c37118.framing import check_idcode
from banasdr.io.columns import is_none
from banasdr.io.options import ReadOptions
from banasdr.stream import Stream
from banasdr.stream.c37118.client import Client
from banasdr.stream.c37118.network import Address
from banasdr.stream.c37118.outputs import Log, Table
from banasdr.stream.c37118.relay import REPORT_EVERY, Output, Relay
from banasdr.stream.c37118.server import Server
from banasdr.stream.c37118.timing import WAIT, Pace

_READING = {"channels", "pass_through", "missing", "sync_lost", "status"}
_NEEDS = {
    "id": "from",
    "udp_port": "from",
    "serve": "from",
    "report_every": "from",
    "serve_id": "serve",
    "wait": "serve",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("IEEE C37.118", "Without --from, CSV is read from standard input.").add_argument
    add("--from", metavar="URL", help="a PMU or a PDC: tcp://HOST:PORT or udp://HOST:PORT")
    add("--id", type=int, metavar="N", help="the id of its stream")
    add("--udp-port", type=int, metavar="PORT", help="the local port, if it is set to send datagrams to one")
    add("--serve", metavar="[HOST:]PORT", help="publish frames instead of CSV; on loopback unless a host is given")
    add("--serve-id", type=int, metavar="N", help="the id of the published stream (that of the source)")
    add("--wait", type=float, metavar="SECONDS", help=f"how late a frame may be, and still be published ({WAIT:g})")
    add("--report-every", type=float, metavar="SECONDS", help=f"how often to log counts and delay ({REPORT_EVERY:g})")


def check(arguments: Namespace) -> None:
    given = {name for name, value in vars(arguments).items() if value is not None}
    for name, needed in [*_NEEDS.items(), ("from", "id")]:
        if name in given and needed not in given:
            raise InputError(f"{_flag(name)} needs {_flag(needed)}")
    if "from" not in given:
        return
    unused = read_options(arguments).keys() - _READING | given & {"angles"}
    for name in sorted(unused | ({"status"} if arguments.status and not is_none(arguments.status) else set())):
        raise InputError(f"{_flag(name)} does not apply to --from, where the configuration frame settles that")
    for name in given & {"id", "serve_id"}:
        check_idcode(_flag(name), getattr(arguments, name))
    for name in given & {"wait", "report_every"}:
        if not 0 < getattr(arguments, name) < math.inf:
            raise InputError(f"{_flag(name)} must be a positive number of seconds")
    if "udp_port" in given and not 0 < arguments.udp_port < 65536:
        raise InputError(f"--udp-port must be from 1 to 65535, not {arguments.udp_port}")


def run(arguments: Namespace, start: Callable[..., Stream], options: ReadOptions) -> int:
    source, server, pace, outputs = Address.of_source(getattr(arguments, "from")), None, None, list[Output]()
    with running() as stop, DefaultSelector() as selector, ExitStack() as stack:
        if arguments.serve is None:
            outputs.append(Table(_write))
        else:
            address, idcode = Address.of_server(arguments.serve), arguments.serve_id or arguments.id
            server = stack.enter_context(closing(Server(selector, address, idcode, "repaired data")))
            pace = Pace(arguments.lag, arguments.wait or WAIT, arguments.max_gap)
        if arguments.changes:
            outputs.append(Log(stack.enter_context(arguments.changes.open("wb"))))
        relay = Relay(start, options, outputs, server, pace, arguments.leave_empty)
        client = Client(selector, source, arguments.id, relay.tally.counts, arguments.udp_port)
        stack.callback(client.close)
        relay.run(selector, client, stop, arguments.report_every or REPORT_EVERY)
    return 0


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
