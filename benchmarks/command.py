"""`banasdr recover` on a 20 s file of 12 channels, beside a script that runs DynamicFactorMQ on it.

    python benchmarks/command.py [RECORDING --row 5000]

Each is a fresh process. The paper model's first run fills an empty compilation cache, on a file of another length.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import banasdr
from banasdr.simulate import damage, grid

PEER = """
import sys, pandas, statsmodels.tsa.statespace.dynamic_factor_mq as factor
table = pandas.read_csv(sys.argv[1], index_col=0).reset_index(drop=True)
fit = factor.DynamicFactorMQ(table, factor_multiplicities=4, factor_orders=3).fit(maxiter=40, disp=0)
table.fillna(fit.predict(information_set="smoothed")).to_csv(sys.argv[2])
"""


def run(folder: str, *command: str | Path) -> float:
    began = time.perf_counter()
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "JAX_COMPILATION_CACHE_DIR": str(Path(folder, "cache"))}
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?")
    parser.add_argument("--row", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    table = banasdr.read(args.recording).to_pandas().iloc[args.row :] if args.recording else grid(20.0)
    with tempfile.TemporaryDirectory() as folder:
        other, source, out = (Path(folder, name) for name in ("other.csv", "in.csv", "out.csv"))
        for path, frames in ((other, 590), (source, 600)):
            damage(damage(table.iloc[:frames, :12], "M1", 0.05), "M3", 20 / frames, start=300).to_csv(path)
        ours = (Path(sys.executable).with_name("banasdr"), "recover", "-o", out)
        seconds = {"--model paper, cold": run(folder, *ours, other, "--model", "paper")}
        commands = {
            "--model paper, warm": (*ours, source, "--model", "paper"),
            "default": (*ours, source),
            "DynamicFactorMQ": (sys.executable, "-c", PEER, source, out),
        }
        for name, command in commands.items():
            seconds[name] = statistics.median(run(folder, *command) for _ in range(args.repeats))
    for name, taken in seconds.items():
        print(f"{name:20}{taken:6.2f} s{taken / seconds['DynamicFactorMQ']:6.2f} x DynamicFactorMQ")


if __name__ == "__main__":
    main()
