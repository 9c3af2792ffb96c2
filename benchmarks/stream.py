"""Speed and accuracy of banasdr.Stream: python benchmarks/stream.py [RECORDING] [--minutes 10]"""

import argparse
import os
import subprocess
import sys
import time

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pandas as pd

import banasdr
from banasdr import simulate
from banasdr.series.angles import periods, shortest, unwrap

RATE, BUSES, LAGS = 60, 20, (0, 30)


def pushes(data: pd.DataFrame, lag: int) -> None:
    stream, clock, cpu = banasdr.Stream(data.columns, RATE, lag), [time.perf_counter()], time.process_time()
    for frame in data.to_numpy():
        stream.push(frame)
        clock.append(time.perf_counter())
    took, seconds = 1000 * np.diff(clock), len(data) / RATE
    print(
        f"  lag {lag:2}: {seconds / (clock[-1] - clock[0]):.0f} x real time"
        f" ({seconds / (time.process_time() - cpu):.0f} x by CPU time); a push takes {np.median(took):.2f} ms,"
        f" 99th percentile {np.quantile(took, 0.99):.1f}, longest {took.max():.0f};"
        f" {(took <= 1000 / RATE).mean():.2%} within a frame period"
    )


def command(data: pd.DataFrame, singly: int = 600) -> None:
    lines = data.to_csv(float_format="%.6f").splitlines(keepends=True)
    program, start = [sys.executable, "-m", "banasdr", "stream"], time.perf_counter()
    subprocess.run(program, input="".join(lines), text=True, capture_output=True, check=True)
    print(f"  banasdr stream, all lines at once: {len(data) / RATE / (time.perf_counter() - start):.0f} x real time")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*program, "--opening", "1", "--rate", str(RATE)], text=True, bufsize=1, **pipes) as process:
        process.stdin.write(lines[0] + lines[1])
        clock = [time.perf_counter() for _ in range(2) if process.stdout.readline()][1:]
        for line in lines[2 : singly + 2]:
            process.stdin.write(line)
            process.stdout.readline()
            clock.append(time.perf_counter())
    print(f"  banasdr stream, one line at a time: a line takes {1000 * np.median(np.diff(clock)):.1f} ms")


def accuracy(truth: pd.DataFrame, rate: float) -> None:
    """Error as a share of that of pchip, which sees the whole future: the geometric mean over channels."""
    rng, (frames, width) = np.random.default_rng(0), truth.shape
    outage = np.zeros(truth.shape, bool)
    for start in range(200, frames - 100, 600):
        outage[start : start + 100, rng.choice(width, max(width // 4, 1), replace=False)] = True
    channels = banasdr.Stream(truth.columns).channels
    for name, hidden in (("30% scattered", rng.random(truth.shape) < 0.3), ("outages", outage)):
        hidden[:30] = hidden[-1] = False
        values = truth.mask(hidden).to_numpy(copy=True)
        damaged = values.copy()
        unwrap(values, ~np.isnan(values), channels, rate)
        pchip = pd.DataFrame(values).interpolate("pchip").to_numpy()
        for lag in LAGS:
            stream = banasdr.Stream(channels, rate, lag)
            parts = stream.push(damaged), stream.flush()
            fill, upper = (np.vstack([getattr(part, field) for part in parts]) for field in ("repaired", "upper"))
            ours, theirs = (np.abs(shortest(guess - truth.to_numpy(), periods(channels))) for guess in (fill, pchip))
            scored = hidden & ~np.isnan(ours + theirs)
            squares = np.array([np.where(scored, error**2, 0).sum(axis=0) for error in (ours, theirs)])
            ratio = np.exp(np.log(np.divide(*squares[:, squares.all(axis=0)])).mean() / 2)
            covered = (ours <= upper - fill)[scored].mean()
            print(f"  {name}, lag {lag:2}: error {ratio:.2f} of pchip's; 90% intervals cover {covered:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?", help="for the accuracy; a simulated grid by default")
    parser.add_argument("--minutes", type=float, default=10, help="length of the timed stream; 0 skips it")
    arguments = parser.parse_args()
    if arguments.minutes:
        data = simulate.typical_damage(simulate.grid(60 * arguments.minutes, BUSES, rate=RATE), rate=RATE)
        print(f"Speed: {arguments.minutes:g} minutes of {data.shape[1]} channels at {RATE}/s, typical damage")
        for lag in LAGS:
            pushes(data, lag)
        command(data)
    print(f"Accuracy: {arguments.recording or 'a simulated grid'}")
    if arguments.recording:
        recording = banasdr.read(arguments.recording)
        accuracy(recording.to_pandas(), recording.attrs.get("rate", 30.0))
    else:
        accuracy(simulate.grid(120, 4), 30.0)


if __name__ == "__main__":
    main()
