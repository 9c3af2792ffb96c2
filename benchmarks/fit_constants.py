"""Fit the constants of `banasdr.inference.dynamics.fitted` to hidden readings of any recordings.

    python -m benchmarks.fit_constants [RECORDING_OR_FOLDER] [--seeds 2] [--only NAME ...]

Each constant in turn is raised and lowered, and stays where the mean logarithm of the error and of the interval's
score is least. It prints the values to copy into that module. With no recording it uses simulated grids.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
from dataclasses import asdict, is_dataclass, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import loky

from banasdr.inference.dynamics import fitted
from benchmarks import trials

WORTH = 1e-3
"""A smaller gain is taken for chance."""


def constants() -> dict[str, float]:
    """Those that are real numbers above zero. A prior's go by NAME.field."""
    found = {}
    for name, value in vars(fitted).items():
        if name.isupper():
            found |= (
                {f"{name}.{key}": each for key, each in asdict(value).items()} if is_dataclass(value) else {name: value}
            )
    return {name: value for name, value in found.items() if isinstance(value, float) and value > 0}


def loss(values: dict[str, float], seeds: int, window: trials.Window) -> float:
    changes = {}
    for key, value in values.items():
        name, _, field = key.partition(".")
        changes[name] = replace(changes.get(name, getattr(fitted, name)), **{field: value}) if field else value
    with patch.multiple(fitted, **changes):
        rows = trials.run([window], range(seeds))
    # Nobody can know what a gap hid at an event's start, so there only the interval counts.
    return (rows.error * (rows.loss != "onset") + rows.interval).mean() / 2


def fit(windows, names, seeds, step, each=map) -> dict[str, float]:
    def score(values):
        return sum(each(partial(loss, values, seeds), windows)) / len(windows)

    best = score(values := constants())
    for name in names:
        for factor in (step, 1 / step):
            start = best
            while (tried := score(moved := values | {name: float(f"{values[name] * factor:.2g}")})) < best - WORTH:
                best, values = tried, moved
            if best < start:
                break
        print(f"{name} = {values[name]:g}  # loss {best:.4f}", flush=True)
    return values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--step", type=float, default=1.4, help="the factor by which a constant moves")
    parser.add_argument("--only", nargs="+", choices=constants(), default=constants(), metavar="NAME")
    args = parser.parse_args()
    with loky.ProcessPoolExecutor() as workers:
        fit(trials.windows(args.recordings), args.only, args.seeds, args.step, workers.map)


if __name__ == "__main__":
    main()
