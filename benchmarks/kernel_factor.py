"""What the kernel factor adds to the default, on the recordings that it should suit best.

    python -m benchmarks.kernel_factor [RECORDING...] [--placements 2]

It cuts blackouts after each recording's sharpest change, and in a simulated limit cycle. The first table
forces the default's own factor, whose atoms are intact columns, at each width and weight. The second fits
`model="paper", signal_prior="dynamics"`, which learns its atoms. Errors are over the default's without the factor, and
over the default's.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import banasdr
from banasdr import simulate
from banasdr.inference.dynamics import engine, lifting
from banasdr.inference.dynamics.banded import BandedGaussian
from benchmarks import trials
from benchmarks.ablation import limit_cycle

LENGTH, FRAMES, WINDOW = 20, 300, 30
WIDTHS = (20.0, 1.0)
"""c, for each entry of a Hankel column. The first is `model="paper"`'s own, with which the kernel is nearly linear."""
WEIGHTS = (1.0, 0.1, 0.01)
"""γε, over that which is chosen from the data."""


def blackouts(window: trials.Window, placements: int) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    first = max((window.onset or 0) - FRAMES // 4, 0)
    truth, after = window.truth.iloc[first : first + FRAMES], (window.onset or 0) - first + 5
    for start in np.linspace(after, len(truth) - LENGTH, placements + 1, endpoint=False)[1:].astype(int):
        yield truth, simulate.pattern(truth.shape, "M3", LENGTH / len(truth), start=start)


def forced(truth: pd.DataFrame, lost: np.ndarray) -> dict[str, float]:
    def choose(narrowing, weight, filled, losses, dynamics, *_):
        dark = losses.cells.all(axis=1)
        factor = lifting._factor(filled, dark, dark, WINDOW, 60)
        factor = factor._replace(width=factor.width * narrowing, weight=factor.weight * weight * narrowing)
        gaussian = BandedGaussian(dynamics, losses.cells)
        return factor, lifting.most_probable(filled, losses.cells, gaussian, factor)

    def error(chooser) -> float:
        with patch.object(engine, "choose_factor", chooser):
            return trials.trial(truth, lost)["error"]

    without, settings = error(lambda *_: None), product((1, 0.2), (0.1, 1, 10))
    found = {f"c {c:g}, γε {weight:g}": error(partial(choose, c, weight)) - without for c, weight in settings}
    return {"as chosen": error(lifting.choose_factor) - without, **found, "best in hindsight": min(0, *found.values())}


def learned(truth: pd.DataFrame, lost: np.ndarray) -> dict[str, float]:
    default, found = trials.trial(truth, lost)["error"], {}
    for width in WIDTHS:
        options = {"model": "paper", "signal_prior": "dynamics", "window": WINDOW}
        options["width"] = width * WINDOW * truth.shape[1]
        weight = banasdr.recover(truth.mask(lost), bad_data="off", **options).fits["chosen"][0]["weight"]
        for share in WEIGHTS:
            error = trials.trial(truth, lost, weight=share * weight, **options)["error"]
            found[f"c {width:g}, γε {share:g}"] = error - default
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="*", type=Path)
    parser.add_argument("--placements", type=int, default=2)
    arguments = parser.parse_args()
    windows = [trials.windows(path)[0] for path in arguments.recordings]
    windows.append(trials.Window("limit cycle", limit_cycle(), None))
    for errors, count in ((forced, 5 * arguments.placements), (learned, arguments.placements)):
        logs = {each.name: pd.DataFrame(errors(*cut) for cut in blackouts(each, count)).mean() for each in windows}
        print(np.exp(pd.DataFrame(logs).T).round(2).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
