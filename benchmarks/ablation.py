"""What each part of the default model earns.

    python benchmarks/ablation.py [RECORDING_OR_FOLDER] [--seeds 2]

It hides readings in an intact stretch of each recording (up to 600 frames around its sharpest change, and 16
channels), and repairs them with one part switched off at a time. With no recording it uses a simulated grid. A
simulated limit cycle is always scored apart, since that is what the kernel factor is for.

Errors are RMS over a straight line's, as geometric means over channels and then trials.
"""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import banasdr
from banasdr import simulate
from banasdr.inference.dynamics import blend, engine, learning, volatility
from banasdr.naming import describe

FRAMES, CHANNELS = 600, 16


def without_member(index: int) -> list:
    members = learning.Learner.members

    def fewer(learner: learning.Learner) -> list:
        found = members(learner)
        if index < len(found) - 1:  # the slow view is there only for long gaps
            del found[index]
        return found

    return [patch.object(learning.Learner, "members", fewer)]


def without_leave_one_out() -> list:
    exact = learning._leave_one_out
    return [patch.object(learning, "_leave_one_out", lambda fit, weights: (fit.residuals, exact(fit, weights)[1]))]


def without_relevance() -> list:
    views = {name: getattr(learning, name) for name in ("MODES", "LINKS", "SLOW")}
    return [patch.object(learning, k, replace(v, prior=replace(v.prior, firmness=1e9))) for k, v in views.items()]


ABLATIONS = {
    "the whole model": [],
    "no kernel factor": [patch.object(engine, "choose_factor", lambda *_: None)],
    "no modes view": without_member(0),
    "no links view": without_member(1),
    "no slow view": without_member(2),
    "no lone-channel view": without_member(-1),
    "one variance for all frames": [
        patch.object(volatility, "frame_variance", lambda energy, *_: np.ones(len(energy)))
    ],
    "no variance per component": [patch.object(volatility, "component_variance", lambda *_: 1.0)],
    "no relevance determination": without_relevance(),
    "in-sample residuals": without_leave_one_out(),
    "one warm-up round": [patch.object(learning, "_ROUNDS_FROM", ())],
    "no uncertainty of coefficients": [patch.object(blend, "_PARAMETERS", 0.0)],
    "no widening at a hidden onset": [patch.object(volatility, "widened", lambda variance, *_: variance)],
}


def stretch(data: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Intact frames around the sharpest change, with angles unwrapped; and the frame of that change."""
    data = data.loc[:, (data.isna().mean() < 0.2) & (data.nunique() > 8)]
    data = data.iloc[:, :CHANNELS].copy()
    for name, channel in zip(data.columns, describe(list(data.columns)), strict=True):
        if channel.period:
            seen = data[name].notna()
            data.loc[seen, name] = np.unwrap(data.loc[seen, name], period=channel.period)
    runs = data.isna().any(axis=1).cumsum()
    steps = data.diff().abs()
    sharpest = (steps / steps.mean()).median(axis=1).where(runs.map(runs.value_counts()) > 100).idxmax()
    data = data[runs == runs[sharpest]].dropna()
    position = data.index.get_loc(sharpest)
    start = max(min(position - FRAMES // 4, len(data) - FRAMES), 0)
    return data.iloc[start : start + FRAMES], position - start


def limit_cycle() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    phase = 2 * np.pi * np.arange(900) / 47 + rng.normal(0, 0.01, 900).cumsum()
    waves = np.column_stack(
        [np.tanh(6 * np.sin(phase)), np.tanh(6 * np.sin(phase + 0.3)), (phase / np.pi / 2 % 1) ** 2]
    )
    return pd.DataFrame(waves + rng.normal(0, 0.03, waves.shape))


def gaps(shape: tuple[int, int], onset: int, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    frames, width = shape
    rng, length = np.random.default_rng(seed), min(frames // 15, 30)
    yield "cells", simulate.pattern(shape, "M1", 0.2, seed=seed)
    yield "frames", simulate.pattern(shape, "M2", 0.2, seed=seed)
    start = int(rng.integers(frames // 3, 3 * frames // 4))
    yield "blackout", simulate.pattern(shape, "M3", length / frames, start=start)
    yield "outage", simulate.pattern(shape, "M3", 1 / 6, start=start) & (rng.permutation(width) < max(width // 4, 1))
    yield "onset", simulate.pattern(shape, "M3", length / frames, start=max(onset - length // 3, 1))


def trial(truth: pd.DataFrame, lost: np.ndarray) -> dict[str, float]:
    damaged, hurt = truth.mask(lost), lost.any(axis=0)
    result = banasdr.recover(damaged, bad_data="off", angles=[])
    lower, upper = (bound.to_numpy() for bound in result.interval(0.9))
    line = damaged.interpolate(limit_direction="both")
    floor = 1e-8 * truth.var()
    ratio = (((result.repaired - truth) ** 2).sum() + floor) / (((line - truth) ** 2).sum() + floor)
    inside = (lower <= truth.to_numpy()) & (truth.to_numpy() <= upper)
    return {
        "log_error": np.log(ratio[hurt]).mean() / 2,
        "worst": np.sqrt(ratio[hurt].max()),
        "covered": inside[lost].mean(),
    }


def figures(recordings: list[tuple[pd.DataFrame, int]], seeds: int) -> dict[str, float]:
    rows = pd.DataFrame(
        {"gap": name, **trial(truth, lost)}
        for truth, onset in recordings
        for seed in range(seeds)
        for name, lost in gaps(truth.shape, onset, seed)
    )
    onset, known = rows[rows.gap == "onset"], rows[rows.gap != "onset"]
    cycle = limit_cycle()
    cycles = [trial(cycle, dict(gaps(cycle.shape, 1, seed))["blackout"])["log_error"] for seed in range(seeds)]
    return {
        **np.exp(known.groupby("gap", sort=False).log_error.mean()),
        "all": np.exp(known.log_error.mean()),
        "worst channel": known.worst.max(),
        "least coverage": known.groupby("gap").covered.mean().min(),
        "onset coverage": onset.covered.mean(),
        "limit cycle": np.exp(np.mean(cycles)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    if (source := arguments.recordings) is None:
        tables = [simulate.grid(20, 3, seed=seed) for seed in range(3)]
    else:
        tables = [banasdr.read(path).to_pandas() for path in (sorted(source.glob("*.csv")) or [source])]
    recordings, table = [stretch(data) for data in tables], {}
    for name, patches in ABLATIONS.items():
        with ExitStack() as stack:
            for change in patches:
                stack.enter_context(change)
            table[name] = figures(recordings, arguments.seeds)
    print(pd.DataFrame(table).T.round(3).to_string())


if __name__ == "__main__":
    main()
