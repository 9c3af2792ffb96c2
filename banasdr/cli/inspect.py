"""banasdr inspect"""

import json
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from banasdr.cli import complain
from banasdr.cli.jobs import Job, side_by_side
from banasdr.cli.options import add_read_options, read_options
from banasdr.diagnostics import ranking
from banasdr.diagnostics.survey import survey
from banasdr.errors import InputError
from banasdr.io.archive import find_series
from banasdr.io.parts import Part
from banasdr.io.paths import check_outputs, find_inputs
from banasdr.naming import listing
from banasdr.repair.workers import Workers

UNHEALTHY = 3
"""The exit status of `--fail-under`."""
_SOUND = 99
"""Percent. Without `--fail-under`, a lower measure is mentioned."""
_BYTES_A_CELL = 20
"""More than a file takes, as screening a cell is less work than repairing it."""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="IN", help="recordings, or folders of them")
    add("--json", action="store_true", help="print JSON: with several files, a line for each")
    add("--details", action="store_true", help="with several files, print each one's channels and gaps too")
    add("--csv", type=Path, metavar="FILE", help="write a row for each PMU")
    add("--report", type=Path, metavar="PAGE", help="write those rows and the findings as one offline HTML page")
    purpose = f"exit with {UNHEALTHY} if a PMU has a finding, or less availability, accuracy or timeliness than this"
    add("--fail-under", type=float, metavar="PERCENT", help=purpose)
    add("--merge", action="store_true", help="join the files on their common time grid")
    add("--workers", type=int, metavar="N", help="processes to use (default: one a core on large jobs)")
    add_read_options(parser)


def _printable(text: str) -> str:
    """A file's name may be in any encoding."""
    return text.encode(errors="replace").decode()


def run(arguments: Namespace) -> int:
    if not 0 <= (arguments.fail_under or 0) <= 100:
        raise InputError(f"--fail-under takes a percentage from 0 to 100, not {arguments.fail_under:g}")
    paths = list(find_inputs(arguments.inputs, tell=lambda line: print(line, file=sys.stderr)))
    reading, walked = read_options(arguments), any(Path(name).is_dir() for name in arguments.inputs)
    paths = [path for path in paths if not (path.is_file() and ranking.is_ranking(path))] or paths
    check_outputs(list(filter(None, (arguments.csv, arguments.report))), paths)
    size = sum(path.stat().st_size for path in paths if path.is_file())
    workers = Workers.start(size // _BYTES_A_CELL, arguments.workers)
    series, failures = find_series(paths, **reading)
    merge = arguments.merge and side_by_side(series, walked)  # other recordings are compared in any case
    alone = merge or len(paths) == 1
    jobs = [Job([(Part(path, ""),) for path in paths], together=True)] if merge else [Job([own]) for own in series]
    openers = {job.paths[0]: partial(job.open, reading) for job in jobs}
    originals = {own[0].path: own[0].original for own in series if own[0].original and not merge}
    identities = {part.path: part.identity for own in series for part in own}
    found = survey(openers, workers, alone or arguments.json or arguments.details, originals, identities)
    found.failures.update({} if merge else failures)
    status = max((complain(error, "" if merge else str(path)) for path, error in found.failures.items()), default=0)
    if not found.pmus:
        return status
    rows = {pmu.station: ranking.record(pmu) for pmu in found.pmus}
    order = {str(path): place for place, path in enumerate(paths)}
    for inspection, stations in sorted(found.files, key=lambda file: order[file[0].files[0]]):
        if arguments.json:
            record = inspection.to_dict() | {"pmus": [rows[name] for name in stations]}
            print(json.dumps(record, indent=2 if alone else None))
        else:
            print(_printable(inspection.to_text()), end="\n" if alone else "\n\n")
    limit = arguments.fail_under
    failing = limit is not None and any(pmu.findings or pmu.least < limit / 100 for pmu in found.pmus)
    if not arguments.json and (walked or failing or not alone):
        print(_printable(ranking.to_text(found, len(paths), limit or _SOUND)))
    if arguments.csv:
        ranking.write_csv(found, arguments.csv)
    if arguments.report:
        title = listing([Path(name).resolve().name for name in arguments.inputs], 3)
        ranking.write_report(found, len(paths), limit or _SOUND, title, arguments.report)
    return status or UNHEALTHY * failing
