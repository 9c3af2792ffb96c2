"""`model="paper"` on the paper's synthetic signal (32), beside its Table I, a straight line and rank-2 SSA.

python benchmarks/paper_accuracy.py [--trials 10]
"""

import argparse

import numpy as np
import pandas as pd

import banasdr
from banasdr.diagnostics.scores import nee
from banasdr.models.hankel import hankel, hankel_inverse
from banasdr.simulate import damage, paper_signal

TABLE_I = {0.05: 0.028, 0.15: 0.044, 0.25: 0.057, 0.35: 0.071, 0.45: 0.10, 0.55: 0.28, 0.65: 0.54}


def straight_line(damaged: np.ndarray) -> np.ndarray:
    return pd.DataFrame(damaged).interpolate(limit_direction="both").to_numpy()


def ssa(damaged: np.ndarray, window: int = 30) -> np.ndarray:
    """Fill the gaps from the rank-2 Hankel matrix, again and again."""
    filled = straight_line(damaged)
    for _ in range(100):
        columns = hankel(filled, window)
        basis = np.linalg.eigh(columns.T @ columns)[1][:, -2:]
        filled = np.where(np.isnan(damaged), hankel_inverse(columns @ basis @ basis.T, window), damaged)
    return filled


def score_gaps(truth: np.ndarray, damaged: np.ndarray, seed: int) -> dict[str, float]:
    result = banasdr.recover(damaged, model="paper", seed=seed)
    lower, upper = result.interval(0.9)
    return {
        "NEE": nee(result.repaired, truth),
        "line": nee(straight_line(damaged), truth),
        "SSA": nee(ssa(damaged), truth),
        "uncertainty": result.uncertainty_index,
        "90% cover": ((lower <= truth) & (truth <= upper))[np.isnan(damaged)].mean(),
        "final rank": result.rank or 0,
    }


def score_bad_data(truth: np.ndarray, mode: str, share: float, screen: bool, seed: int) -> float:
    """The F1 of the cells judged bad."""
    damaged = damage(truth, mode, share, seed=seed)
    found, bad = banasdr.recover(damaged, model="paper", screen=screen, seed=seed).bad, damaged != truth
    return 2 * (found & bad).sum() / (found.sum() + bad.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    truths = dict(enumerate(paper_signal(seed=seed) for seed in range(parser.parse_args().trials)))
    rows = {}
    for share, printed in TABLE_I.items():
        trials = [score_gaps(truth, damage(truth, "M2", share, seed=seed), seed) for seed, truth in truths.items()]
        rows[f"M2 {share:.0%}"] = {"target": min(printed, 0.10), **pd.DataFrame(trials).mean(), "Table I": printed}
    starts = np.random.default_rng(0).integers(1, 126, len(truths))
    trials = [
        score_gaps(truth, damage(truth, "M3", 25 / 300, start=starts[seed]), seed) for seed, truth in truths.items()
    ]
    blackout = pd.DataFrame(trials).mean()
    rows["M3 25 frames"] = {"target": blackout["line"] / 3, **blackout}
    print(pd.DataFrame(rows).T.to_string(float_format="{:.3g}".format, na_rep=""))
    for mode, share in (("B1", 0.25), ("B2", 0.15), ("B3", 0.15)):
        on, off = (
            np.mean([score_bad_data(truth, mode, share, screen, seed) for seed, truth in truths.items()])
            for screen in (True, False)
        )
        print(f"{mode} {share:.0%}: F1 {on:.3f}, and {off:.3f} with the screen off")


if __name__ == "__main__":
    main()
