"""Write event.csv: 20 s of a simulated generator trip, seen by four PMUs, with the damage that archives show."""

from pathlib import Path

import numpy as np
import pandas as pd

from banasdr import simulate

DECIMALS = {"vm": 3, "va": 3, "im": 2, "ia": 3, "f": 4}
SPIKES = {(60, "Bus2:vm"): 4.0, (205, "Bus4:f"): -0.08, (335, "Bus1:im"): 150.0, (520, "Bus3:va"): 25.0}


def sample() -> pd.DataFrame:
    data = simulate.grid(20, 4, events=[simulate.Event("generator", 5.0, bus=1)], seed=0)
    for (row, name), error in SPIKES.items():
        data.loc[data.index[row], name] += error
    data.iloc[240:265] = np.nan  # a blackout in the ringdown
    data.loc[data.index[380:470], data.columns.str.startswith("Bus2")] = np.nan  # one PMU is out for 3 s
    for row, bus in [(35, "Bus1"), (110, "Bus3"), (300, "Bus4"), (555, "Bus1")]:
        data.loc[data.index[row : row + 2], data.columns.str.startswith(bus)] = np.nan
    return data.round({name: DECIMALS[name.split(":")[1]] for name in data}).set_axis(np.round(data.index, 4))


if __name__ == "__main__":
    sample().to_csv(Path(__file__).with_name("event.csv"), lineterminator="\n")
