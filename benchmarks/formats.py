"""Time and memory of reading, inspecting and writing each format, beside pandas.

    python benchmarks/formats.py [RECORDING] [--minutes 60] [--channels 100] [--formats .csv .parquet]

With no recording, it makes one at 30 frames a second that lacks 1% of its cells. Each job runs in a process of its
own, and its figures include starting Python and importing. "pass" reads in blocks, fills every gap with a constant
and writes the file again: all of a repair but the fit.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAKE = """
import numpy as np, pyarrow as pa, pyarrow.csv
minutes, width, rng = float(sys.argv[2]), int(sys.argv[3]), np.random.default_rng(0)
names = [f"PMU{j // 5}:{('vm', 'va', 'im', 'ia', 'f')[j % 5]}" for j in range(width)]
with open(sys.argv[1], "wb") as file:
    file.write(",".join(["time", *names]).encode() + b"\\n")
    for start in range(0, frames := round(minutes * 1800), 1800):
        frame = np.arange(start, min(start + 1800, frames))
        frame = frame[rng.random(frame.size) > 0.002]
        stamps = np.datetime64("2024-03-01", "ms") + np.rint(frame * 1000 / 30).astype("timedelta64[ms]")
        level = np.resize([200.0, 100, 500, -100, 60], width)[:, None]
        values = (level + np.sin(frame / 20) + rng.normal(0, 0.01, (width, frame.size))).round(5)
        columns = [pa.array(stamps), *(pa.array(row, mask=rng.random(frame.size) < 0.008) for row in values)]
        pyarrow.csv.write_csv(pa.table(columns, ["time", *names]), file, pyarrow.csv.WriteOptions(include_header=False))
"""
OPEN = "import numpy as np; from banasdr import io; export = io.open_export(sys.argv[1])\n"
PASS = """
with io.open_writer(export, sys.argv[2]) as writer:
    for _, values, _ in export.blocks():
        writer.write(np.nan_to_num(values, nan=FILL), np.isnan(values))
"""
JOBS = {
    "read": OPEN + "export.data",
    "inspect": OPEN + "from banasdr.diagnostics.inspection import inspect; inspect(export).to_text()",
    "pass": OPEN + PASS.replace("FILL", "np.pi"),
}
PANDAS = {
    "pandas read": "import pandas; pandas.read_csv(sys.argv[1])",
    "pandas job": "import pandas; pandas.read_csv(sys.argv[1], index_col=0).interpolate().to_csv(sys.argv[2])",
}


def run(code: str, *arguments: object) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", "import sys\n" + code, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        return "failed"
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{seconds:7.2f} s {cpu:7.2f} s of CPU {usage.ru_maxrss / 1024:6.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", nargs="?", type=Path)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--channels", type=int, default=100)
    parser.add_argument("--formats", nargs="+", default=[".csv", ".parquet", ".nc"], help="also .csv.gz, .tsv, .xlsx")
    parser.add_argument("--jobs", nargs="+", default=[*JOBS, *PANDAS], choices=[*JOBS, *PANDAS])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        recording = arguments.recording or Path(scratch, "simulated.csv")
        if arguments.recording is None:
            run(MAKE, recording, arguments.minutes, arguments.channels)
        for suffix in arguments.formats:
            path = recording if recording.name.endswith(suffix) else Path(scratch, f"converted{suffix}")
            if path != recording:
                run(OPEN + PASS.replace("FILL", "np.nan"), recording, path)
            print(f"{suffix}, {path.stat().st_size / 1e6:.1f} MB")
            for name, code in (JOBS | PANDAS if suffix == ".csv" else JOBS).items():
                if name in arguments.jobs:
                    print(f"  {name:12}{run(code, path, Path(scratch, f'out{suffix}'))}", flush=True)


if __name__ == "__main__":
    main()
