"""Regenerate Tables I-XI and Figures 2 and 6-11 of Yi, Wang, Hong and Zhao, and rank all methods on recorded events.

    python -m benchmarks.reproduce [--quick] [--out DIR] [--event FILE ROW CHANNELS]... [--redo METHOD...]

An event is 300 frames from ROW on, of the channels that match the regular expression CHANNELS. Its onset should lie
in the first 120. The paper's tables and figures use the first event; with none, a simulated generator trip.
Results are kept in DIR, so a second run fits only what is new or named by --redo.
"""

import argparse
import os
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")


def main(arguments=None):
    from . import figures, tables
    from .trials import MODELS, Bench, load_event, simulated_event

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("out/reproduce"))
    parser.add_argument("--event", nargs=3, action="append", default=[], metavar=("FILE", "ROW", "CHANNELS"))
    parser.add_argument("--quick", action="store_true", help="one trial of each case, and fewer cases")
    parser.add_argument("--redo", nargs="+", default=[], choices=MODELS, metavar="METHOD", help=", ".join(MODELS))
    parser.add_argument("--only", nargs="+", default=list(MODELS), choices=MODELS, metavar="METHOD")
    args = parser.parse_args(arguments)
    events = dict(load_event(Path(file), int(row), channels) for file, row, channels in args.event)
    bench = Bench(args.out, events or simulated_event(), args.only, args.redo, args.quick)
    sections = []
    for section in tables.sections(bench), figures.sections(bench):
        for text in section:
            print(text, end="\n\n", flush=True)
            sections.append(text)
    (args.out / "tables.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    print(f"Wrote tables.md and the figures to {args.out}, in {time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
