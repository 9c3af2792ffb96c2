"""banasdr recover"""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from banasdr.channels import Channel
from banasdr.cli import FAILURES, complain
from banasdr.cli.files import FileRepair, timeline_of
from banasdr.cli.jobs import Job, plan_jobs, side_by_side
from banasdr.cli.ledger import Ledger, Progress, Tally
from banasdr.cli.options import add_model_options, add_read_options, add_repair_options, model_options, read_options
from banasdr.cli.outlets import Outlet, Share, shares
from banasdr.cli.paths import Targets, output_folder, plan_targets
from banasdr.defaults import DEFAULT_RATE
from banasdr.errors import InputError
from banasdr.flags import Flag
from banasdr.inference.posterior import Engine
from banasdr.io import Export
from banasdr.io.archive import Part, find_series, stamp_of
from banasdr.io.paths import check_outputs, find_inputs, stem
from banasdr.io.recording import Fleet
from banasdr.naming import listing, plural
from banasdr.prepare.timeline import spell_time
from banasdr.repair.engines import make_engine
from banasdr.repair.options import configure
from banasdr.repair.pipeline import neighbourhood
from banasdr.repair.settings import Settings
from banasdr.repair.workers import Workers
from banasdr.selection import with_angles

if TYPE_CHECKING:
    from distributed import Client

    from banasdr.results.plots import View

_BYTES_A_CELL = 8
_FILES_AT_ONCE = 8
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_RULES = ("bad_data", "max_gap", "max_outage", "seed")
_VIEW = ("plot_span", "plot_channels", "plot_reference")
_CHOICES = ("protect", "reject", "leave_empty")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="IN", help="files, or folders; consecutive files are one recording"
    )
    parser.add_argument("--merge", action="store_true", help="let PMUs of the same time help one another")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="OUT", help="a file, or a folder for several (default: IN.repaired.EXT beside IN)")
    add("--report", type=Path, metavar="FILE", help="write an HTML report, with the validation")
    add("--plot", type=Path, metavar="FILE", help="draw the repair, as PNG, SVG or PDF")
    add("--plot-span", nargs=2, type=_moment, metavar=("START", "END"), help="draw only this span")
    add("--plot-channels", nargs="+", action="extend", metavar="NAME", help="draw these channels or stations")
    add("--plot-reference", metavar="NAME", help="draw the angles less this one, or this station's")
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


@dataclass
class Outcome:
    lines: list[str]
    tallies: dict[Path, Tally]
    skipped: int = 0
    failures: dict[Path, Exception] = field(default_factory=dict)


def run(arguments: Namespace) -> int:
    if arguments.plot and arguments.plot.suffix.lower() not in _PICTURES:
        raise InputError(f"cannot draw {arguments.plot}: choose one of {', '.join(_PICTURES)}")
    if not arguments.plot and any(getattr(arguments, name) for name in _VIEW):
        raise InputError("name the picture with --plot FILE")
    engine, passed = make_engine(**model_options(arguments)), list[str]()
    inputs = find_inputs(arguments.inputs, arguments.output, passed.append)
    with ExitStack() as stack:
        batch = Batch(arguments, engine, inputs, stack)
        status = max((complain(error, path.name) for path, error in batch.failures.items()), default=0)
        tolerated: tuple[type[Exception], ...] = FAILURES if len(inputs) == 1 else (Exception,)  # no file stops a batch
        tallies, skipped, failed = dict[Path, Tally](), 0, list(batch.failures)
        for job, result in zip(batch.jobs, batch.outcomes(stack), strict=True):
            try:
                outcome = result()
            except KeyboardInterrupt:
                batch.workers.stop()
                raise
            except tolerated as error:
                status = max(status, complain(error, "" if job.together else job.paths[0].name))
                failed += job.paths
                continue
            status = max([status, *(complain(error, path.name) for path, error in outcome.failures.items())])
            tallies, skipped, failed = (
                tallies | outcome.tallies,
                skipped + outcome.skipped,
                [*failed, *outcome.failures],
            )
            print("".join(f"{line}\n" for line in outcome.lines), end="", flush=True)
    status = max([status, *map(complain, batch.unused())])
    print("".join(f"{line}\n" for line in passed), end="")
    if len(batch.targets) > 1 or skipped or batch.failures:
        if tallies:
            print(f"In all: {_totals(tallies, inputs)}")
        print(
            f"Repaired {len(inputs) - len(failed):,} of {len(inputs):,} files"
            + (f", of which {skipped:,} were finished already." if skipped else ".")
            + (f" Failed: {listing(list(map(str, failed)), 20)}" if failed else "")
        )
    return status


class Batch:
    """Every path is settled before any work, so that nothing is overwritten and no long run fails at its end."""

    def __init__(self, arguments: Namespace, engine: Engine, inputs: dict[Path, Path], stack: ExitStack) -> None:
        client = stack.enter_context(_connect(arguments.scheduler)) if arguments.scheduler else None
        self.arguments, self.engine, self._stop, self._places = arguments, engine, Event(), inputs
        self.reading, walked = read_options(arguments), any(Path(name).is_dir() for name in arguments.inputs)
        self.folder = output_folder(arguments.output, walked or len(inputs) > 1)
        if not (arguments.merge or self.folder):
            plan_targets(inputs, arguments.output, None, False)  # it refuses before any file is read
        options = [getattr(arguments, name) for name in (*_RULES, *_CHOICES, "angles")], model_options(arguments)
        self.ledger = Ledger(self.folder if walked else None, inputs, self.reading, options)
        seen, max_gap = self.ledger.seen(), arguments.max_gap
        Workers.start(_cells(inputs.keys() - seen.keys()), arguments.workers, client, engine)  # they load meanwhile
        found, self.failures = find_series(list(inputs), seen, max_gap, **self.reading)
        if together := arguments.merge and len(inputs) > 1 and side_by_side(found, walked):
            self.failures = self.failures if walked and found else {}  # a file that was named is wanted
            inputs = {path: place for path, place in inputs.items() if path not in self.failures}
            reading = next((part.reading for series in found for part in series if part.reading), ())
            parts = [(Part(path, stamp_of(path), reading=reading),) for path in inputs]
            self.jobs = [Job(list(inputs), parts, together=True)]
        else:
            self.jobs = list(plan_jobs(found, arguments.merge, max(max_gap, arguments.max_outage)))
        self.targets = plan_targets(inputs, arguments.output, self.folder, together)
        self.extras = {job.paths[0]: self._extras(inputs[job.paths[0]]) for job in self.jobs}
        outputs = [path for own in self.targets.values() for path in own.written]
        extras = [path for own in self.extras.values() for path in own.values()]
        check_outputs(outputs + extras, list(inputs), self.folder)
        if self.folder is not None and any(path.exists() for path in inputs):
            for folder in {self.folder, *(path.parent for path in extras)}:
                folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(self.ledger.kept(seen, outputs))
        self._misfits: dict[object, InputError | None] = {}
        self._configured = 0
        due = (path for job in self.jobs if not self._standing(job) for path in job.paths)
        self.workers = Workers.start(_cells(due), arguments.workers, client, engine)

    def outcomes(self, stack: ExitStack) -> Iterator[Callable[[], Outcome]]:
        """Threads read and write several recordings at once, so that short ones too keep all the workers busy."""
        if (at_once := min(self.workers.count, len(self.jobs), _FILES_AT_ONCE)) <= 1:
            return (partial(self._repair, job) for job in self.jobs)
        threads = ThreadPoolExecutor(at_once)
        stack.callback(threads.shutdown, cancel_futures=True)
        stack.callback(self._stop.set)
        return iter([threads.submit(self._repair, job).result for job in self.jobs])

    def unused(self) -> list[InputError]:
        """A name or a span need not fit each recording, but it must fit one."""
        return list(filter(None, self._misfits.values())) if self._configured == len(self.jobs) else []

    def _extras(self, place: Path) -> dict[str, Path]:
        """With several recordings, each starts with the name of its first file."""
        prefix = ".".join([*place.parent.parts, stem(place), ""]) if len(self.jobs) > 1 else ""
        paths = {kind: getattr(self.arguments, kind) for kind in ("report", "plot", "save")}
        return {kind: path.parent / (prefix + path.name) for kind, path in paths.items() if path}

    def _targets(self, job: Job) -> dict[Path, Targets]:
        return {path: self.targets[path] for path in job.paths if path in self.targets}

    def _standing(self, job: Job) -> dict[Path, Tally]:
        """The tallies of a job that has nothing left to do."""
        return {} if self.arguments.validate else self.ledger.standing(job, self._targets(job), self._drawing(job))

    def _drawing(self, job: Job) -> list[object]:
        """What tells one set of extras from another."""
        sizes = [(str(path), path.is_file() and path.stat().st_size) for path in self.extras[job.paths[0]].values()]
        return [*sizes, *(getattr(self.arguments, name) for name in _VIEW)] if sizes else []

    def _repair(self, job: Job) -> Outcome:
        arguments, targets, extras = self.arguments, self._targets(job), self.extras[job.paths[0]]
        if tallies := self._standing(job):
            return Outcome(_holes(job), tallies, len(job.paths))
        export, workers = job.open(self.reading), self.workers
        if workers.submit is None:  # a compressed file is a larger job than its size says
            workers = Workers.start(export.frames * len(export.channels), arguments.workers, engine=self.engine)
        view = self._view(job, export)
        extras = {kind: path for kind, path in extras.items() if view or kind != "plot"}
        name = listing([self._places[path].as_posix() for path in export.paths], 1)
        repair = FileRepair(name, export, self._settings(job, export), workers, extras, arguments.validate, view)
        tallies, written = self._write(repair, job)
        lines, holes = [f"Note: {note}" for note in export.notes], _holes(job)
        if len(job.parts) > 1 and not job.together:
            first, last = map(spell_time, repair.timeline.labels([0, export.frames - 1]))
            lines += [f"One recording, from {first} to {last}: {_totals(tallies, self._places)}"]
            lines += holes + [line for watch in repair.watches for line in watch.lines()]
            wrote: list[object] = [f"{plural(len(written), 'file')} with side files"] if written else []
        else:
            lines += holes + (repair.summary.lines() if repair.summary else [])
            wrote = [file for path in written for file in targets[path].written]
        lines += repair.finish([*export.notes, *holes])
        lines += [f"Wrote {', '.join(map(str, wrote))}"] if (wrote := [*wrote, *extras.values()]) else []
        self.ledger.drawn(job, self._drawing(job))
        rate = f"{export.rate:.6g}/s" if export.rate else f"an assumed {DEFAULT_RATE:g}/s"
        own = export.recordings[: export.own] if isinstance(export, Fleet) else [export]
        width = sum(len(each.channels) for each in own)
        heading = f"{repair.name}: {export.frames:,} frames x {plural(width, 'channel')} at {rate}"
        return Outcome(
            [heading, *(f"  {line}" for line in lines)], tallies, len(tallies.keys() - written), repair.failures
        )

    def _write(self, repair: FileRepair, job: Job) -> tuple[dict[Path, Tally], set[Path]]:
        """Repair each stretch of files that do not stand, with its context. Returns the tallies, and what is new."""
        reach = min(neighbourhood(repair.settings), repair.export.frames + 1)
        progress = Progress(self.ledger, job, repair.export, reach)
        tallies, written, unsure = dict[Path, Tally](), set[Path](), set[Path]()

        def done(outlet: Outlet) -> None:
            summary, (own, span, *_) = outlet.summary, outlet.share
            tally = {flag.name.lower(): int(summary.flags[flag].sum()) for flag in Flag}
            tallies[own.inputs[0]] = tally | {"doubtful": len(summary.gaps.doubtful())}
            written.add(own.inputs[0])
            if summary.errors:  # the next run tries again
                unsure.add(own.inputs[0])
            else:
                progress.record(own, span, tallies[own.inputs[0]], outlet.stalled)

        every = sorted(shares(repair.export, self._targets(job)), key=lambda share: share.span.start)
        while True:  # a stall that one stretch brings to light may reach the next
            stale: list[Share] = []
            for share in every:
                if stale and not repair.covering and share.span.start > stale[-1].span.stop + reach:
                    break
                if (path := share.targets.inputs[0]) in unsure or path in repair.failures:
                    continue
                if tally := progress.finished(share.targets, share.span):
                    tallies[path] = tally
                else:
                    tallies.pop(path, None)
                    stale.append(share)
            if not (stale or repair.covering):
                return tallies, written
            start = 0 if repair.covering else progress.first_frame(stale[0].span)
            repair.write(stale, start, self.reading, self.arguments.progress, self._stop, done)

    def _view(self, job: Job, export: Export) -> "View | None":
        if not (arguments := self.arguments).plot:
            return None
        from banasdr.results.plots import View

        span: Any = arguments.plot_span and [_since(moment, job.elapsed) for moment in arguments.plot_span]
        view = partial(
            View.of,
            self._channels(export),
            timeline_of(export),
            arguments.plot_channels,
            span,
            arguments.plot_reference,
        )
        return view() if self._fits("plot", view) else None

    def _channels(self, export: Export) -> tuple[Channel, ...]:
        angles, unit = self.arguments.angles, self.arguments.angle_unit
        return export.channels if angles is None else with_angles(export.channels, dict.fromkeys(angles, unit))

    def _settings(self, job: Job, export: Export) -> Settings:
        arguments = self.arguments
        settle = partial(configure, self._channels(export), timeline_of(export), self.engine)
        protect, reject = (
            [(*given[:-2], *(_since(_moment(each), job.elapsed) for each in given[-2:])) for given in spans or ()]
            for spans in (arguments.protect, arguments.reject)
        )
        chosen: dict[str, Any] = {
            name: [
                each
                for k, each in enumerate(given)
                if self._fits((name, k), partial(settle, **dict.fromkeys(_CHOICES) | {name: [each]}))
            ]
            for name, given in zip(_CHOICES, (protect, reject, arguments.leave_empty), strict=True)
        }
        self._configured += 1
        return settle(**chosen, **{name: getattr(arguments, name) for name in _RULES})

    def _fits(self, option: object, attempt: Callable[[], object]) -> bool:
        try:
            attempt()
        except InputError as error:
            if len(self.jobs) == 1:
                raise
            self._misfits.setdefault(option, error)
            return False
        self._misfits[option] = None
        return True


def _cells(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file()) // _BYTES_A_CELL


def _totals(tallies: dict[Path, Tally], places: dict[Path, Path]) -> str:
    total: Counter[str] = sum(map(Counter, tallies.values()), Counter())
    doubtful = [places[path].as_posix() for path, tally in tallies.items() if tally["doubtful"]]
    return (
        f"{total['kept']:,} cells kept, {total['filled']:,} filled, {total['corrected']:,} corrected and "
        f"{total['unrecoverable']:,} left empty." + (f" Doubtful gaps in {listing(doubtful, 3)}." if doubtful else "")
    )


def _holes(job: Job) -> list[str]:
    mine = set(job.paths)
    return [part.hole for part in job.parts if part.hole and part.path in mine]


def _since(moment: float | str, elapsed: float) -> float | str:
    return moment if isinstance(moment, str) else moment - elapsed


def _connect(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'banasdr[dask]'") from error
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error


def _moment(text: str | float) -> float | str:
    try:
        return float(text)
    except ValueError:
        return str(text)
