"""What the kernel factor adds to the default, on the recordings that it should suit best.

    python -m benchmarks.kernel_factor [RECORDING...] [--placements 2]

It fits `model="paper", signal_prior="dynamics"` to blackouts after each recording's sharpest change, at two widths and
three weights. Errors are over the default's. With no recording it uses a simulated limit cycle.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import banasdr
from benchmarks import trials
from benchmarks.ablation import limit_cycle

LENGTH, FRAMES, WINDOW = 20, 300, 30
WIDTHS = (20.0, 1.0)
"""c, for each entry of a Hankel column. The first is `model="paper"`'s own, with which the kernel is nearly linear."""
WEIGHTS = (1.0, 0.1, 0.01)
"""γε, over that which is chosen from the data."""


def gains(window: trials.Window, placements: int) -> list[dict]:
    first = max((window.onset or 0) - FRAMES // 4, 0)
    truth, rows = window.truth.iloc[first : first + FRAMES], []
    after = (window.onset or 0) - first + 5
    for start in np.linspace(after, len(truth) - LENGTH, placements + 1, endpoint=False)[1:].astype(int):
        lost = np.zeros(truth.shape, bool)
        lost[start : start + LENGTH] = True
        default = trials.trial(truth, lost)["error"]
        used = banasdr.recover(truth.mask(lost), bad_data="off").rank is not None
        rows.append({"recording": window.name, "fit": "share in which the default uses it", "figure": used})
        for width in WIDTHS:
            options = {"model": "paper", "signal_prior": "dynamics", "window": WINDOW}
            options["width"] = width * WINDOW * truth.shape[1]
            weight = banasdr.recover(truth.mask(lost), bad_data="off", **options).fits["chosen"][0]["weight"]
            for share in WEIGHTS:
                error = trials.trial(truth, lost, weight=share * weight, **options)["error"]
                rows.append({"recording": window.name, "fit": f"c {width:g}, γε {share:g}", "figure": error - default})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="*", type=Path)
    parser.add_argument("--placements", type=int, default=2)
    arguments = parser.parse_args()
    windows = [trials.windows(path)[0] for path in arguments.recordings]
    windows.append(trials.Window("limit cycle", limit_cycle(), None))
    rows = pd.DataFrame([row for window in windows for row in gains(window, arguments.placements)])
    table = rows.astype({"figure": float}).pivot_table("figure", "recording", "fit", sort=False)
    table.iloc[:, 1:] = np.exp(table.iloc[:, 1:])
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
