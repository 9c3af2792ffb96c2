"""banasdr recover"""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import timezone
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pandas as pd

from banasdr.channels import with_angles
from banasdr.cli import FAILURES, complain
from banasdr.cli.files import Extras, FileRepair
from banasdr.cli.jobs import Job, Targets, output_folder, plan_jobs, plan_targets, side_by_side
from banasdr.cli.ledger import Ledger, Progress, Tally
from banasdr.cli.options import add_model_options, add_read_options, add_repair_options, model_options, read_options
from banasdr.cli.outlets import shares
from banasdr.defaults import DEFAULT_RATE
from banasdr.diagnostics.ranking import is_ranking
from banasdr.errors import InputError
from banasdr.inference.posterior import Engine
from banasdr.io import Export
from banasdr.io.archive import find_series
from banasdr.io.parts import Part, stamp_of
from banasdr.io.paths import check_outputs, find_inputs, stem
from banasdr.io.recording import Fleet
from banasdr.io.time.grid import SECOND
from banasdr.naming import listing, plural
from banasdr.prepare.timeline import Timeline, spell_time
from banasdr.repair.options import configure, make_engine
from banasdr.repair.settings import Settings
from banasdr.repair.workers import Workers

if TYPE_CHECKING:
    from distributed import Client

    from banasdr.results.plots import View

_BYTES_A_CELL = 8
_FILES_AT_ONCE = 8
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_RULES = ("bad_data", "max_gap", "max_outage", "seed")
_VIEW = ("plot_span", "plot_channels", "plot_reference")
_CHOICES = ("protect", "reject", "leave_empty")
Made = TypeVar("Made")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="IN", help="files, or folders; consecutive files are one recording")
    add("--merge", action="store_true", help="let PMUs of the same time help one another")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="OUT", help="a file, or a folder for several (default: IN.repaired.EXT beside IN)")
    add("--report", type=Path, metavar="FILE", help="write an HTML report, with the validation")
    add("--plot", type=Path, metavar="FILE", help="draw the repair, as PNG, SVG or PDF")
    add("--plot-span", nargs=2, metavar=("START", "END"), help="draw only this span")
    add("--plot-channels", nargs="+", action="extend", metavar="NAME", help="draw these channels or stations")
    add("--plot-reference", metavar="NAME", help="draw the angles less this one, or this station's")
    add("--save", type=Path, metavar="FILE", help="keep the whole result in netCDF, for banasdr.load")
    add("--validate", action="store_true", help="hide intact data, and print error and coverage by gap length")
    add("--progress", action=BooleanOptionalAction, default=True, help="show progress on long work")
    add = add_repair_options(parser).add_argument
    purpose = "never judge the readings in this span bad; times as in the file, or seconds from a dated file's start"
    add("--protect", action="append", nargs=2, default=[], metavar=("START", "END"), help=purpose)
    purpose = "replace the readings of this station or channel in this span, as you know them to be bad"
    add("--reject", action="append", nargs=3, default=[], metavar=("NAME", "START", "END"), help=purpose)
    add_model_options(parser)
    add = parser.add_argument_group("scale").add_argument
    add("--workers", type=int, metavar="N", help="processes to use (default: one a core on large jobs)")
    add("--scheduler", metavar="ADDRESS", help="run the fits on the Dask cluster at this address")
    add_read_options(parser)


class Outcome(NamedTuple):
    lines: list[str]
    tallies: dict[Path, Tally]
    skipped: int
    failures: dict[Path, Exception]


def run(arguments: Namespace) -> int:
    if arguments.plot and arguments.plot.suffix.lower() not in _PICTURES:
        raise InputError(f"cannot draw {arguments.plot}: choose one of {', '.join(_PICTURES)}")
    if not arguments.plot and any(getattr(arguments, name) for name in _VIEW):
        raise InputError("name the picture with --plot FILE")
    engine, passed = make_engine(**model_options(arguments)), list[str]()
    inputs = find_inputs(arguments.inputs, arguments.output, passed.append)
    tolerated: tuple[type[Exception], ...] = FAILURES if len(inputs) == 1 else (Exception,)  # no file stops a batch
    with ExitStack() as stack:
        batch, tallies, skipped = Batch(arguments, engine, inputs, stack), dict[Path, Tally](), 0
        statuses, failed = [complain(error, str(path)) for path, error in batch.failures.items()], list(batch.failures)
        for job, result in zip(batch.jobs, batch.outcomes(stack), strict=True):
            try:
                outcome = result()
            except KeyboardInterrupt:
                batch.workers.stop()
                raise
            except tolerated as error:
                statuses.append(complain(error, "" if job.together else str(job.paths[0])))
                failed += job.paths
                continue
            statuses += [complain(error, str(path)) for path, error in outcome.failures.items()]
            failed += outcome.failures
            tallies |= outcome.tallies
            skipped += outcome.skipped
            print("".join(f"{line}\n" for line in outcome.lines), end="", flush=True)
    statuses += map(complain, batch.unused())
    print("".join(f"{line}\n" for line in passed), end="")
    if len(batch.targets) > 1 or skipped or batch.failures:
        if tallies:
            print(f"In all: {_totals(tallies, inputs)}")
        print(
            f"Repaired {len(inputs) - len(failed):,} of {len(inputs):,} files"
            + (f", of which {skipped:,} were finished already." if skipped else ".")
            + (f" Failed: {listing(list(map(str, failed)), 20)}" if failed else "")
        )
    return max(statuses, default=0)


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
        seen = self.ledger.seen
        Workers.start(_cells(inputs.keys() - seen.keys()), arguments.workers, client, engine)  # they load meanwhile
        found, self.failures = find_series(list(inputs), seen, arguments.max_gap, **self.reading)
        # What `inspect --csv` wrote has no time column, so no recording is opened again to tell.
        untimed = [*self.failures, *(series[0].path for series in found if not series[0].kind)]
        for path in filter(is_ranking, untimed if walked and len(inputs) > 1 else ()):
            del inputs[path]
            self.failures.pop(path, None)
            seen.pop(path, None)
        found = [series for series in found if series[0].path in inputs]
        if together := arguments.merge and len(inputs) > 1 and side_by_side(found, walked):
            self.failures = self.failures if walked and found else {}  # a file that was named is wanted
            inputs = {path: place for path, place in inputs.items() if path not in self.failures}
            reading = next((part.reading for series in found for part in series if part.reading), ())
            self.jobs = [Job([(Part(path, stamp_of(path), reading=reading),) for path in inputs], together=True)]
        else:
            self.jobs = list(plan_jobs(found, arguments.merge))
        self.targets = plan_targets(inputs, arguments.output, self.folder, together)
        self.extras = {job.paths[0]: self._extras(inputs[job.paths[0]]) for job in self.jobs}
        outputs = [path for own in self.targets.values() for path in own.written]
        extras = [path for own in self.extras.values() for path in own.values()]
        check_outputs(outputs + extras, list(inputs), self.folder)
        if self.folder is not None and any(path.exists() for path in inputs):
            for folder in {self.folder, *(path.parent for path in extras)}:
                folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(self.ledger.kept(outputs))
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
        arguments, targets, paths = self.arguments, self._targets(job), self.extras[job.paths[0]]
        if tallies := self._standing(job):
            return Outcome(job.holes, tallies, len(job.paths), {})
        export, workers = job.open(self.reading), self.workers
        if workers.submit is None:  # a compressed file is a larger job than its size says
            workers = Workers.start(export.frames * len(export.channels), arguments.workers, engine=self.engine)
        timeline, name = _timeline(export), listing([self._places[path].as_posix() for path in export.paths], 1)
        settings, view = self._settle(job, export, timeline)
        progress, options = Progress(self.ledger, job, export, settings), (self.reading, arguments.progress, self._stop)
        repair = FileRepair(name, export, settings, timeline, workers, progress, *options)
        extras = Extras(repair, paths, arguments.validate, view)
        repair.run(sorted(shares(export, targets), key=lambda share: share.span.start), extras)

        lines, wrote = [f"Note: {note}" for note in export.notes], list[object]()
        if job.is_recording:
            first, last = map(spell_time, timeline.labels([0, export.frames - 1]))
            lines += [f"One recording, from {first} to {last}: {_totals(repair.tallies, self._places)}"]
            lines += job.holes + [line for watch in repair.watches for line in watch.lines()]
            wrote += [f"{plural(len(repair.written), 'file')} with side files"] if repair.written else []
        else:
            lines += job.holes + (repair.summary.lines() if repair.summary else [])
            wrote += [file for path in repair.written for file in targets[path].written]
        folders, unread = {path.parent for path in job.paths}, [*repair.failures]
        unread += [path for path in self.failures if job.holes and path.parent in folders]
        lines += extras.write(job.holes + [f"Could not be read: {listing(list(map(str, unread)))}."] * bool(unread))
        self.ledger.drawn(job, self._drawing(job))
        if wrote := wrote + [path for kind, path in paths.items() if view or kind != "plot"]:
            lines.append(f"Wrote {', '.join(map(str, wrote))}")
        rate = f"{export.rate:.6g}/s" if export.rate else f"an assumed {DEFAULT_RATE:g}/s"
        own = export.recordings[: export.own] if isinstance(export, Fleet) else [export]
        width = plural(sum(len(each.channels) for each in own), "channel")
        lines = [f"{name}: {export.frames:,} frames x {width} at {rate}", *(f"  {line}" for line in lines)]
        return Outcome(lines, repair.tallies, len(repair.tallies.keys() - repair.written), repair.failures)

    def _settle(self, job: Job, export: Export, timeline: Timeline) -> tuple[Settings, "View | None"]:
        """The options that fit this job, in its own frames and channels."""
        arguments, channels, view = self.arguments, export.channels, None
        if arguments.angles is not None:
            channels = with_angles(channels, dict.fromkeys(arguments.angles, arguments.angle_unit))
        # Seconds count from the start of all that is merged.
        lead = (min(series[0].start for series in job.own) - job.parts[0].start) / SECOND * export.grid.dated

        def moment(text: str) -> float | str:
            try:
                return float(text) - lead
            except ValueError:
                return text

        if arguments.plot:
            from banasdr.results.plots import View

            span: Any = arguments.plot_span and list(map(moment, arguments.plot_span))
            wanted = arguments.plot_channels, span, arguments.plot_reference
            view = self._attempt("plot", partial(View.of, channels, timeline, *wanted))
        protect: list[Any] = [tuple(map(moment, span)) for span in arguments.protect]
        reject: list[Any] = [(name, moment(start), moment(end)) for name, start, end in arguments.reject]
        settle = partial(configure, channels, timeline, self.engine, **dict.fromkeys(_CHOICES))
        chosen: dict[str, Any] = {
            name: [each for k, each in enumerate(given) if self._attempt((name, k), partial(settle, **{name: [each]}))]
            for name, given in zip(_CHOICES, (protect, reject, arguments.leave_empty), strict=True)
        }
        self._configured += 1
        return settle(**chosen, **{name: getattr(arguments, name) for name in _RULES}), view

    def _attempt(self, option: object, make: Callable[[], Made]) -> Made | None:
        try:
            made, self._misfits[option] = make(), None
        except InputError as error:
            if len(self.jobs) == 1:
                raise
            self._misfits.setdefault(option, error)
            return None
        return made


def _timeline(export: Export) -> Timeline:
    if export.rate is None:
        return Timeline(0, 1, DEFAULT_RATE, export.frames)
    origin, clock = replace(export.grid, frames=1).times()[0], export.files[0].clock
    if clock and export.grid.dated:
        # If the stamps state their offset, times are typed and shown as the file has them.
        stated = timezone(pd.Timedelta(int(clock.offsets[0])).to_pytimedelta()) if clock.zone == "UTC" else None
        origin = pd.Timestamp(origin, tz="UTC").tz_convert(stated or clock.zone or None)
    return Timeline(origin, 1 / export.rate, export.rate, export.frames)


def _cells(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file()) // _BYTES_A_CELL


def _totals(tallies: dict[Path, Tally], places: dict[Path, Path]) -> str:
    total: Counter[str] = sum(map(Counter, tallies.values()), Counter())
    doubtful = [places[path].as_posix() for path, tally in tallies.items() if tally["doubtful"]]
    lent = f"{total['lent']:,} taken from an overlapping file, " * bool(total["lent"])
    return (
        f"{total['kept'] - total['lent']:,} cells kept, {lent}{total['filled']:,} filled, {total['corrected']:,} "
        f"corrected and {total['unrecoverable']:,} left empty."
    ) + (f" Doubtful gaps in {listing(doubtful, 3)}." if doubtful else "")


def _connect(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'banasdr[dask]'") from error
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
