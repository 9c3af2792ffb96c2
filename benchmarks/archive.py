"""An hour as 60 files and with a report, beside the same hour as one file; a second run; and the memory of a day.

    python -m benchmarks.archive [files] [report] [day] [--minutes 60]

The recording is the `dropouts` mix of `benchmarks/scale.py`, with dated stamps and no rows in its blackouts. Each run
is a whole process, and its memory is the peak of the sum over all workers.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.scale import ambient, dropouts, measure

MINUTE = 1800
START = np.datetime64("2024-03-01T00:00:00.000")


def write(data: pd.DataFrame, folder: Path, frames: int, copies: int = 1) -> Path:
    """Files of so many frames. Each copy runs backwards to the last, so that the joins are no jumps."""
    rows, header = data.to_csv(header=False, index=False).splitlines(), ",".join(["time", *data.columns])
    rows = [row for copy in range(copies) for row in rows[:: -1 if copy % 2 else 1]]
    for first in range(0, len(rows), frames):
        times = (START + np.rint(np.arange(first, first + frames) * 1000 / 30).astype("m8[ms]")).astype(str)
        lines = [
            f"{time},{row}" for time, row in zip(times, rows[first : first + frames], strict=False) if row.strip(",")
        ]
        (path := folder / times[0][11:13] / f"{times[0][14:16]}.csv").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join([header, *lines, ""]))
    return folder


def recover(label: str, source: Path, output: Path, *flags: object) -> float:
    return measure(label, "-m", "banasdr", "recover", source, "-o", output, "--no-progress", *flags)[0]


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["files", "report", "day"])
    parser.add_argument("--minutes", type=int, default=60)
    args = parser.parse_args()
    data, out = dropouts(ambient(args.minutes, 100)), folder / "out"
    if {"files", "report"} & set(args.parts):
        whole = next(write(data, folder / "whole", len(data)).rglob("*.csv"))
        one = recover("one file", whole, folder / "out.csv")
    if "files" in args.parts:
        archive = write(data, folder / "archive", MINUTE)
        print(f"{recover(f'{args.minutes} files', archive, out) / one:.2f} x the time of one file")
        paths = [out / path.relative_to(archive) for path in sorted(archive.rglob("*.csv"))]
        rows = [row for path in paths for row in path.read_text().splitlines()[1:]]
        print("the rows are the same:", rows == (folder / "out.csv").read_text().splitlines()[1:])
        recover("again, with nothing to do", archive, out)
        paths[-1].unlink()
        recover("again, with the last file to do", archive, out)
    if "report" in args.parts:
        report = recover("one file, --report", whole, folder / "out.csv", "--report", folder / "report.html")
        print(f"{report / one:.2f} x the time without it")
    if "day" in args.parts:
        for copies in (4, 24):
            archive = write(data.iloc[:, :20], folder / f"in{copies}", MINUTE, copies)
            recover(f"{copies * args.minutes:,} files of 20 channels", archive, folder / f"out{copies}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
