"""banasdr inspect"""

import json
from argparse import ArgumentParser, Namespace

from banasdr.cli import FAILURES, complain
from banasdr.cli.options import add_read_options, read_options
from banasdr.cli.paths import find_inputs
from banasdr.diagnostics.inspection import inspect
from banasdr.io import open_export


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="IN", help="recordings, or folders of them")
    parser.add_argument("--json", action="store_true", help="print JSON: with several recordings, a line for each")
    parser.add_argument("--merge", action="store_true", help="join the files on their common time grid")
    add_read_options(parser)


def run(arguments: Namespace) -> int:
    inputs, status = find_inputs(arguments.inputs), 0
    groups = [inputs] if arguments.merge else [[path] for path in inputs]
    for paths in groups:
        try:
            inspection = inspect(open_export(paths, **read_options(arguments)))
        except FAILURES as error:
            status = max(status, complain(error, paths[0].name if len(paths) == 1 else ""))
            continue
        if arguments.json:
            print(json.dumps(inspection.to_dict(), indent=2 if len(groups) == 1 else None))
        else:
            print(inspection.to_text(), end="\n\n" if len(groups) > 1 else "\n")
    return status
