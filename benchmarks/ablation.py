"""What each part of the default model earns.

    python -m benchmarks.ablation [RECORDING_OR_FOLDER] [--seeds 2]

It repairs the trials of `benchmarks.trials` with one part switched off at a time. With no recording it uses simulated
grids. A simulated limit cycle is always scored apart, since that is what the kernel factor is for.
"""

import argparse
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from banasdr.inference.dynamics import engine, fitted, learning, volatility
from benchmarks import trials


def without_votes(*names: str) -> list:
    return [patch.object(fitted, f"{name}_SAY", 0.0, create=True) for name in names]


def without_leave_one_out() -> list:
    exact = learning._leave_one_out
    return [patch.object(learning, "_leave_one_out", lambda fit, weights: (fit.residuals, exact(fit, weights)[1]))]


def without_relevance() -> list:
    views = ("MODES", "LINKS", "BACKWARDS", "SLOW")
    return [patch.object(fitted, view, replace(getattr(fitted, view), firmness=1e9)) for view in views]


ABLATIONS = {
    "the whole model": [],
    "no kernel factor": [patch.object(engine, "choose_factor", lambda *_: None)],
    "no ties": [patch.object(engine, "find_ties", lambda _: [])],
    "no modes vote": without_votes("MODES"),
    "no links vote": without_votes("LINKS"),
    "no backward votes": without_votes("BACKWARDS", "SLOW", "ALONE_BACKWARDS"),
    "no lone-channel votes": without_votes("ALONE", "ALONE_BACKWARDS"),
    "no straight vote": without_votes("LINE"),
    "one variance for all frames": [
        patch.object(volatility, "frame_variance", lambda energy, *_: np.ones(len(energy)))
    ],
    "no variance per component": [patch.object(volatility, "component_variance", lambda *_: 1.0)],
    "no relevance determination": without_relevance(),
    "in-sample residuals": without_leave_one_out(),
    "one warm-up round": [patch.object(learning, "_ROUNDS_FROM", ())],
    "no uncertainty of coefficients": [patch.object(fitted, "PARAMETERS", 0.0)],
    "no widening at a hidden onset": [patch.object(volatility, "with_hidden_onsets", lambda variance, *_: variance)],
}


def limit_cycle() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    phase = 2 * np.pi * np.arange(900) / 47 + rng.normal(0, 0.01, 900).cumsum()
    waves = np.column_stack(
        [np.tanh(6 * np.sin(phase)), np.tanh(6 * np.sin(phase + 0.3)), (phase / np.pi / 2 % 1) ** 2]
    )
    return pd.DataFrame(waves + rng.normal(0, 0.03, waves.shape))


def figures(windows: list[trials.Window], seeds: int) -> dict[str, float]:
    rows = trials.run(windows, range(seeds))
    onset, known = rows[rows.loss == "onset"], rows[rows.loss.isin(trials.GAPS)]
    patterns = rows[rows.loss.isin(trials.PATTERNS)]
    cycle = trials.Window("limit cycle", limit_cycle(), None)
    cycles = [trials.trial(cycle.truth, dict(trials.losses(cycle, seed))["blackout"])["error"] for seed in range(seeds)]
    return {
        **np.exp(known.groupby("loss", sort=False).error.mean()),
        "all": np.exp(known.error.mean()),
        "patterns": np.exp(patterns.error.mean()),
        "worst channel": known.worst.max(),
        "least coverage": known.groupby("loss").coverage.mean().min(),
        "pattern coverage": patterns.coverage.mean(),
        "onset coverage": onset.coverage.mean(),
        "limit cycle": np.exp(np.mean(cycles)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    recordings, table = trials.windows(arguments.recordings), {}
    for name, patches in ABLATIONS.items():
        with ExitStack() as stack:
            for change in patches:
                stack.enter_context(change)
            table[name] = figures(recordings, arguments.seeds)
    print(pd.DataFrame(table).T.round(3).to_string())


if __name__ == "__main__":
    main()
