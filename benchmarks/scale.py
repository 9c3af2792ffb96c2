"""Time and memory of whole repairs on long and wide recordings, and of each call on a result.

    python benchmarks/scale.py [mixes] [hour] [long] [wide] [calls] [--minutes 60] [--recording FILE]

mixes  three mixes of damage, CSV to CSV, beside pandas' read_csv, interpolate and to_csv; with error and coverage
hour   one worker and two, beside the same job
long   ten times as long
wide   5 minutes of 1000 channels, beside 100
calls  each public call, on 20 s of 12 channels and on the long recording

It damages the recording, or else a simulated grid of 100 channels. The first four run as whole
processes, and their memory is the peak of the sum over all workers.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import banasdr
from banasdr import simulate
from banasdr.series.angles import periods, shortest, unwrap
from banasdr.series.gaps import interpolate, sides

HOUR = 108_000 * 100
PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1], index_col=0).interpolate().to_csv(sys.argv[2])"


def ambient(minutes: float, channels: int) -> pd.DataFrame:
    return simulate.grid(60 * minutes, -(-channels // 5), events=()).iloc[:, :channels].round(5)


def simulated(minutes: float, channels: int) -> pd.DataFrame:
    return simulate.typical_damage(ambient(minutes, channels)).round(5)


def dropouts(data: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """In an hour of 100 channels: 5,000 dropouts of one PMU, 150 outages of up to 5 s, and ten blackouts."""
    rng, values = np.random.default_rng(seed), np.array(data)
    pmu = pd.factorize(data.columns.str.split(":").str[0])[0]
    for count, least, most, everywhere in ((5000, 1, 3, False), (150, 10, 150, False), (10, 6, 60, True)):
        for start in rng.integers(len(data), size=max(round(count * data.size / HOUR), 1)):
            hit = everywhere | (pmu == rng.choice(pmu))
            values[start : start + rng.integers(least, most + 1), hit] = np.nan
    return pd.DataFrame(values, data.index, data.columns)


def scattered(data: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """0.5% of the cells and 0.5% of the frames are lost, and one cell in 10,000 is a spike."""
    spiky = simulate.damage(data, "B1", 1e-4, size=(20, 100), scale=data.diff().abs().median(), seed=seed)
    return simulate.damage(simulate.damage(spiky, "M1", 0.005, seed=seed), "M2", 0.005, seed=seed)


MIXES = {"dropouts": dropouts, "typical": simulate.typical_damage, "scattered": scattered}


def scores(truth: pd.DataFrame, data: pd.DataFrame, result: banasdr.Result) -> pd.DataFrame:
    """By the length of the gap: the RMS error over a straight line's, and the coverage of the 90% interval.

    The error is a geometric mean over channels.
    """
    cells, channels, lines = result.repair.cells, result.settings.channels, np.array(data)
    lost = np.isnan(lines) & cells.replaced()
    lines[cells.replaced()] = np.nan
    unwrap(lines, ~np.isnan(lines), channels, result.settings.rate)
    (lower, upper), column = cells.interval(0.9, lost), np.nonzero(lost)[1]
    error, line = (
        shortest((fill - np.array(truth))[lost], periods(channels)[column]) for fill in (cells.mean, interpolate(lines))
    )
    before, after = sides(~lost)
    short, rows = (after - before - 1)[lost] < 5, {}
    for name, kind in {"all": short | ~short, "under 5 frames": short, "longer": ~short}.items():
        if kind.any():
            ours, theirs = (np.bincount(column[kind], each[kind] ** 2) for each in (error, line))
            ratio = np.exp(np.log(ours[theirs > 0] / theirs[theirs > 0]).mean() / 2)
            rows[name] = kind.sum(), ratio, (abs(error) <= (upper - lower) / 2)[kind].mean()
    return pd.DataFrame.from_dict(rows, "index", columns=["cells", "error", "coverage"])


def write(data: pd.DataFrame, path: Path, copies: int = 1) -> Path:
    """Copies follow one another, each backwards to the last, so that the joins are no jumps."""
    step = (data.index[-1] - data.index[0]) / (len(data) - 1)
    rows = data.to_csv(header=False, index=False, lineterminator="\n").splitlines()
    with path.open("w") as file:
        file.write(",".join(["time", *data.columns]) + "\n")
        for copy in range(copies):
            numbered = enumerate(rows[:: -1 if copy % 2 else 1], copy * len(rows))
            file.writelines(f"{frame * step:.6f},{row}\n" for frame, row in numbered)
    return path


def measure(label: str, *arguments: object) -> tuple[float, float]:
    start, peak, cpu = time.perf_counter(), 0.0, {}
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    for tick in itertools.count():
        if process.poll() is not None:
            break
        with suppress(psutil.Error):
            if tick % 10 == 0:  # the search is slow, and would take its time from the job
                family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family) / 1e6)
            cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
        time.sleep(0.05)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{label} failed")
    print(f"{label:34}{seconds:8.1f} s{sum(cpu.values()):8.1f} s CPU{peak:8.0f} MB", flush=True)
    return seconds, peak


def repair(label: str, path: Path, *flags: object) -> tuple[float, float]:
    return measure(label, "-m", "banasdr", "recover", path, "-o", path.with_name("out.csv"), "--no-progress", *flags)


def time_calls(data: pd.DataFrame, folder: Path) -> pd.Series:
    start = time.perf_counter()
    result = banasdr.recover(data)
    seconds = {"recover": time.perf_counter() - start}
    calls = {
        "summary": result.summary,
        "sample(10)": lambda: result.sample(10),
        "validate": result.validate,
        "to_inference_data(50)": lambda: result.to_inference_data(50),
        "save": lambda: result.save(folder / "result.nc"),
        "load": lambda: banasdr.load(folder / "result.nc"),
        "report": lambda: result.report(folder / "report.html"),
        "interval": result.interval,
    }
    for name, call in calls.items():
        start = time.perf_counter()
        call()
        seconds[name] = time.perf_counter() - start
    return pd.Series({**seconds, "report's size, MB": (folder / "report.html").stat().st_size / 1e6})


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["mixes", "hour", "long", "wide", "calls"])
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--recording", type=Path, help="a CSV file whose first column is seconds")
    args = parser.parse_args()
    truth = pd.read_csv(args.recording, index_col=0) if args.recording else ambient(args.minutes, 100)
    data = simulate.typical_damage(truth).round(5)
    print(f"{len(data):,} frames x {data.shape[1]} channels")
    for name, mix in MIXES.items() if "mixes" in args.parts else ():
        path = write(damaged := mix(truth).round(5), folder / "mix.csv")
        ours, plain = repair(f"banasdr, {name}", path), measure("pandas", "-c", PANDAS, path, folder / "out.csv")
        print(
            f"{ours[0] / plain[0]:.2f} x the pandas job",
            scores(truth, damaged, banasdr.recover(damaged)).round(4),
            sep="\n",
        )
    if {"hour", "long"} & set(args.parts):
        path = write(data, folder / "hour.csv")
        default = repair("banasdr", path)
    if "hour" in args.parts:
        plain = measure("pandas", "-c", PANDAS, path, folder / "out.csv")
        one, two = (repair(f"banasdr --workers {count}", path, "--workers", count) for count in (1, 2))
        print(f"{default[0] / plain[0]:.2f} x the pandas job; two workers are {one[0] / two[0]:.2f} x as fast as one")
    if "long" in args.parts:
        long = repair("banasdr, ten times as long", write(data, folder / "long.csv", copies=10))
        print(f"{long[0] / default[0]:.1f} x the time and {long[1] / default[1]:.2f} x the memory")
    if "wide" in args.parts:
        narrow, wide = (
            repair(f"5 minutes x {width} channels", write(simulated(5, width), folder / "wide.csv"))
            for width in (100, 1000)
        )
        print(f"{wide[0] / narrow[0]:.1f} x the time")
    if "calls" in args.parts:
        small = simulate.damage(simulated(1 / 3, 12), "M3", 0.03)
        time_calls(small, folder)  # loads the libraries
        table = {"small": time_calls(small, folder), "large": time_calls(data, folder)}
        print(pd.DataFrame(table).round(3).to_string())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
