"""banasdr recover"""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from banasdr.cli import FAILURES, complain
from banasdr.cli.files import FileRepair, timeline_of
from banasdr.cli.options import add_model_options, add_read_options, add_repair_options, model_options, read_options
from banasdr.cli.paths import Targets, find_inputs, plan_targets
from banasdr.errors import InputError
from banasdr.inference.posterior import Engine
from banasdr.io import open_export
from banasdr.repair.engines import make_engine
from banasdr.repair.options import configure
from banasdr.repair.workers import Workers
from banasdr.selection import with_angles

if TYPE_CHECKING:
    from distributed import Client

_BYTES_A_CELL = 8
_FILES_AT_ONCE = 8
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="IN", help="recordings, or folders of them")
    parser.add_argument("--merge", action="store_true", help="join the files in time, so that each helps the others")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="OUT", help="a file, or a folder for several (default: IN.repaired.EXT beside IN)")
    add("--report", type=Path, metavar="FILE", help="write an HTML report, with the validation")
    add("--plot", type=Path, metavar="FILE", help="draw the repair, as PNG, SVG or PDF")
    add("--save", type=Path, metavar="FILE", help="keep the whole result in netCDF, for banasdr.load")
    add("--validate", action="store_true", help="hide intact data, and print error and coverage by gap length")
    add("--progress", action=BooleanOptionalAction, default=True, help="show progress on long work")
    add = add_repair_options(parser).add_argument
    add(
        "--protect",
        action="append",
        nargs=2,
        type=_moment,
        metavar=("START", "END"),
        help="never judge the readings in this span bad; times as in the file, or seconds from a dated file's start",
    )
    add(
        "--reject",
        action="append",
        nargs=3,
        default=[],
        metavar=("NAME", "START", "END"),
        help="replace the readings of this station or channel in this span, as you know them to be bad",
    )
    add_model_options(parser)
    add = parser.add_argument_group("scale").add_argument
    add("--workers", type=int, metavar="N", help="processes to use (default: one a core on large jobs)")
    add("--scheduler", metavar="ADDRESS", help="run the fits on the Dask cluster at this address")
    add_read_options(parser)


def run(arguments: Namespace) -> int:
    extras = {kind: getattr(arguments, kind) for kind in ("report", "plot", "save") if getattr(arguments, kind)}
    if arguments.plot and arguments.plot.suffix.lower() not in _PICTURES:
        raise InputError(f"cannot draw {arguments.plot}: choose one of {', '.join(_PICTURES)}")
    engine, inputs = make_engine(**model_options(arguments)), list(find_inputs(arguments.inputs))
    plans = plan_targets(inputs, arguments.output, arguments.merge, extras)
    cells = sum(path.stat().st_size for path in inputs if path.is_file()) // _BYTES_A_CELL
    tolerated: tuple[type[Exception], ...] = FAILURES if len(plans) == 1 else (Exception,)  # no file stops a batch
    failures, stop = {}, Event()
    with ExitStack() as stack:
        client = stack.enter_context(_connect(arguments.scheduler)) if arguments.scheduler else None
        workers = Workers.start(cells, arguments.workers, client, engine)
        repair = partial(_repair, arguments, engine, workers, stop)
        at_once = min(workers.count, len(plans), _FILES_AT_ONCE)
        for targets, outcome in zip(plans, _outcomes(repair, plans, at_once, stop, stack), strict=True):
            try:
                lines = outcome()
            except KeyboardInterrupt:
                workers.stop()
                raise
            except tolerated as error:
                failures[targets.inputs[0]] = complain(error, "" if arguments.merge else targets.inputs[0].name)
            else:
                print("\n".join(lines), flush=True)
    if len(plans) > 1:
        failed = f" Failed: {', '.join(map(str, failures))}" if failures else ""
        print(f"Repaired {len(plans) - len(failures)} of {len(plans)} files.{failed}")
    return max(failures.values(), default=0)


def _repair(arguments: Namespace, engine: Engine, workers: Workers, stop: Event, targets: Targets) -> list[str]:
    export = open_export(targets.inputs, **read_options(arguments))
    channels = export.channels
    if arguments.angles is not None:
        channels = with_angles(channels, dict.fromkeys(arguments.angles, arguments.angle_unit))
    rules = {name: getattr(arguments, name) for name in ("bad_data", "max_gap", "max_outage", "seed")}
    reject = [(name, _moment(start), _moment(end)) for name, start, end in arguments.reject]
    settings = configure(
        channels, timeline_of(export), engine, arguments.protect, reject, arguments.leave_empty, **rules
    )
    if workers.submit is None:  # a compressed file is a larger job than its size says
        workers = Workers.start(export.frames * len(channels), arguments.workers, engine=engine)
    job = FileRepair(export, settings, targets, workers)
    job.write(read_options(arguments), arguments.progress, stop)
    return job.finish(arguments.validate)


def _outcomes(
    repair: Callable[[Targets], list[str]], plans: list[Targets], at_once: int, stop: Event, stack: ExitStack
) -> Iterator[Callable[[], list[str]]]:
    """Threads read and write several files at once, so that short files too keep all the workers busy."""
    if at_once == 1:
        return (partial(repair, targets) for targets in plans)
    threads = ThreadPoolExecutor(at_once)
    stack.callback(threads.shutdown, cancel_futures=True)
    stack.callback(stop.set)
    return iter([threads.submit(repair, targets).result for targets in plans])


def _connect(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'banasdr[dask]'") from error
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error


def _moment(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
