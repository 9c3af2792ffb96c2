"""The command line. Each command is a module here with `add_arguments(parser)` and `run(arguments) -> status`."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from banasdr import __version__
from banasdr.errors import FitError, InputError

COMMANDS = {
    "recover": "fill the gaps of recordings and replace their bad readings",
    "stream": "repair live data: CSV lines from standard input, or IEEE C37.118 from a PMU or a PDC",
    "replay": "serve a recording as an IEEE C37.118 device",
    "inspect": "report on a recording's quality, without a fit",
}
FAILURES = (InputError, OSError, FitError, MemoryError)
"""These get one line. Anything else is a bug, and keeps its traceback."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 2 for bad input, and 1 for a fit that failed."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy loads: many small solves run best on one thread
    if argv is None:  # the process is ours, and its imports make many objects and little garbage
        argv = sys.argv[1:]
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    parser = _Parser(prog="banasdr", description="Repair gaps and bad values in synchrophasor recordings.")
    parser.add_argument("--version", action="version", version=f"banasdr {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        if name in argv[:1]:  # a command's module is loaded only to run it
            module = import_module(f"banasdr.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    # Being told to stop unwinds as Ctrl-C does, so that no partial file stays behind.
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    stops = [stop for stop in stops if signal.getsignal(stop) != signal.SIG_IGN]  # nohup asks to go on
    previous = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}
    try:
        arguments = parser.parse_args(argv)
        return int(arguments.run(arguments))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would fail too
        return 141
    except FAILURES as error:
        return complain(error)
    except KeyboardInterrupt:
        print("banasdr: interrupted", file=sys.stderr)
        return 130
    finally:
        for stop, handler in previous.items():
            signal.signal(stop, handler)


def complain(error: BaseException, subject: str = "") -> int:
    """Print a failure as one line, and return its exit status."""
    message = " ".join(str(error).split()) or type(error).__name__
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}"
    if subject and not getattr(error, "filename", None):
        message = f"{subject}: {message}"
    print(f"banasdr: {message}", file=sys.stderr)
    return 2 if isinstance(error, InputError | OSError) else 1
