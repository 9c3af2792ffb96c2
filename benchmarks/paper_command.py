"""`banasdr recover --model paper` on a 20 s file of 12 channels, beside a script that runs DynamicFactorMQ on it.

    python benchmarks/paper_command.py [RECORDING --row 5000]

Each is a fresh process. The command's first run fills the compilation cache, if that is empty.
"""

import argparse
import os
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


def run(*command: str | Path) -> tuple[float, float]:
    """Wall and CPU seconds."""
    began, cpu = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(command, check=True, capture_output=True, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})
    return time.perf_counter() - began, sum(os.times()[2:4]) - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?")
    parser.add_argument("--row", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    table = banasdr.read(args.recording).to_pandas().iloc[args.row :] if args.recording else grid(20.0)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.csv")
        damage(damage(table.iloc[:600, :12], "M1", 0.05), "M3", 20 / 600, start=300).to_csv(source)
        program = Path(sys.executable).with_name("banasdr")
        ours = [
            run(program, "recover", source, "--model", "paper", "-o", Path(folder, f"{index}.csv"))
            for index in range(args.repeats + 1)
        ]
        peer = min(run(sys.executable, "-c", PEER, source, Path(folder, "peer.csv")) for _ in range(args.repeats))
    warm = min(ours[1:])
    for name, (wall, cpu) in {"first run": ours[0], "warm cache": warm, "DynamicFactorMQ": peer}.items():
        print(f"{name:16} {wall:5.1f} s wall {cpu:5.1f} s CPU")
    print(f"warm / peer: {warm[0] / peer[0]:.2f} wall, {warm[1] / peer[1]:.2f} CPU (target 2 or less)")


if __name__ == "__main__":
    main()
