"""Fit the constants of `banasdr.inference.dynamics.fitted` to hidden readings of any recordings.

    python -m benchmarks.fit_constants [RECORDING_OR_FOLDER] [--rounds 20] [--only NAME ...] [--stream LAG]

It descends by simultaneous perturbation: each trial is repaired twice, with all constants moved at random one way and
then the other. Every round hides other readings. It prints the values to copy into that module. With no recording it
uses simulated grids.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
from dataclasses import asdict, is_dataclass, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import loky
import numpy as np

from banasdr.inference.dynamics import fitted
from benchmarks import trials

NUDGE, STEP = 0.12, 0.09
"""In logarithms: how far a constant is moved to feel the slope, and then for each standard error of slope."""
FIRST_SEED = 100


def constants() -> dict[str, float]:
    """Those that are floats above zero. A prior's go by NAME.field."""
    found = {}
    for name, value in vars(fitted).items():
        if name.isupper():
            fields = asdict(value) if is_dataclass(value) else {"": value}
            found |= {f"{name}.{field}".rstrip("."): each for field, each in fields.items()}
    return {name: value for name, value in found.items() if isinstance(value, float) and value > 0}


def loss(values: dict[str, float], kind: str, truth, lost, lag: int | None = None) -> float:
    """The logarithms of the error and of the interval's score, and a price on too little coverage."""
    changes = {}
    for key, value in values.items():
        name, _, field = key.partition(".")
        changes[name] = replace(changes.get(name, getattr(fitted, name)), **{field: value}) if field else value
    with patch.multiple(fitted, **changes):
        scores = trials.trial(truth, lost, lag)
    error = 0 if kind == "onset" else scores["error"]  # nobody can know what a gap hid at an event's start
    return error + scores["interval"] / 3 + max(0.88 - scores["coverage"], 0) / 3 + max(error, 0)


def slopes(names: list[str], logs: np.ndarray, seed: int, lag: int | None, window: trials.Window) -> list[np.ndarray]:
    rng, found = np.random.default_rng([seed, *window.name.encode()]), []
    for kind, lost in trials.losses(window, seed):
        nudge = rng.choice([-NUDGE, NUDGE], len(names))
        up, down = (
            loss(dict(zip(names, np.exp(logs + each), strict=True)), kind, window.truth, lost, lag)
            for each in (nudge, -nudge)
        )
        found.append(np.clip(up - down, -0.1, 0.1) / nudge * (1 if kind in trials.GAPS else 0.4))
    return found


def fit(
    windows: list[trials.Window], names: list[str], rounds: int, each=map, lag: int | None = None
) -> dict[str, float]:
    path = [np.log([constants()[name] for name in names])]
    for seed in range(FIRST_SEED, FIRST_SEED + rounds):
        found = np.vstack(list(each(partial(slopes, names, path[-1], seed, lag), windows)))
        path.append(path[-1] - STEP * np.clip(found.sum(axis=0) / np.linalg.norm(found, axis=0).clip(1e-12), -3, 3))
    return dict(zip(names, np.exp(np.mean(path[rounds // 2 + 1 :], axis=0)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="?", type=Path)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=constants(), metavar="NAME")
    parser.add_argument("--stream", type=int, metavar="LAG", help="fit a stream's own constants, at this lag")
    args = parser.parse_args()
    names = args.only or [name for name in constants() if name.startswith("LIVE_") == (args.stream is not None)]
    with loky.ProcessPoolExecutor() as workers:
        values = fit(trials.windows(args.recordings), names, args.rounds, workers.map, args.stream)
    print("\n".join(f"{name} = {value:.2g}" for name, value in values.items()))


if __name__ == "__main__":
    main()
