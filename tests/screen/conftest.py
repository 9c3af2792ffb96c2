import numpy as np
import pandas as pd
import pytest

from banasdr.channels import Channel
from banasdr.flags import CLEARLY_BAD, DOUBTFUL
from banasdr.prepare.screen import screen


class Verdict:
    """The screen's answer for a frame whose columns are named `station_terminal:quantity`, or for a bare array."""

    def __init__(self, data, rate=30.0, angles="deg"):
        frame = pd.DataFrame(data)
        channels = [_channel(str(name), angles) for name in frame.columns]
        with np.errstate(all="raise", under="ignore"):
            self.probability, self.reason = screen(frame.to_numpy(float), channels, rate)
        self.bad = self.probability >= CLEARLY_BAD
        self.doubted = (self.probability >= DOUBTFUL) & ~self.bad


def _channel(name, angles):
    terminal, _, quantity = name.partition(":")
    if not quantity:
        return Channel(name)
    return Channel(name, quantity, angles if quantity in ("va", "ia") else "", terminal.split("_")[0], terminal)


@pytest.fixture
def judge():
    return Verdict


@pytest.fixture
def ambient():
    """PMUs A, B, ... that see one drifting frequency and one 0.7 Hz mode, each through its own noise."""

    def make(seed=0, frames=600, stations="ABC", noise=1.0):
        rng = np.random.default_rng(seed)
        time = np.arange(frames) / 30
        offset = 0.02 + 0.004 * np.sin(0.3 * time + rng.uniform(0, 6))
        columns = {}
        for station in stations:
            mode = np.sin(2 * np.pi * 0.7 * time + rng.uniform(0, 6))
            hertz = offset + 0.002 * mode
            angle = rng.uniform(-180, 180) + 12 * hertz.cumsum()
            jitter = noise * rng.standard_normal((6, frames))
            columns |= {
                f"{station}:vm": 230 + 0.1 * mode + 0.01 * jitter[0],
                f"{station}:va": (angle + 0.004 * jitter[1] + 180) % 360 - 180,
                f"{station}:im": 400 - 4 * mode + 0.4 * jitter[2],
                f"{station}:ia": (angle - 20 + 0.3 * mode + 0.04 * jitter[3] + 180) % 360 - 180,
                f"{station}:f": np.round(60 + hertz + 2e-4 * jitter[4], 3 if noise else 12),
                f"{station}:rocof": np.round(30 * np.gradient(hertz) + 0.003 * jitter[5], 2 if noise else 12),
            }
        return pd.DataFrame(columns)

    return make
