"""The paper's synthetic signals."""

import numpy as np

RATE = 3000.0
"""Samples a second. The paper states none; this one gives the rank curves of its Fig. 7."""


def paper_signal(
    frames: int = 300, *, phase: bool = False, decays: tuple[float, ...] = (30, 40, 35), seed: int = 0
) -> np.ndarray:
    """Y = Σ_k b exp(-a t) sin(2π f t + α), as (frames, channels): (32), or (81) with `phase`.

    `decays` is a, one for each channel. The two sinusoids draw b, f and α afresh for every entry.
    """
    rng = np.random.default_rng(seed)
    shape = (2, frames, len(decays))
    time = np.arange(1, frames + 1)[:, None] / RATE
    amplitude, frequency = rng.uniform(1, 1.3, shape), rng.uniform(100, 102, shape)
    shift = rng.uniform(np.pi / 12, np.pi / 6, shape) if phase else 0.0
    return np.exp(-time * np.asarray(decays)) * (amplitude * np.sin(2 * np.pi * frequency * time + shift)).sum(axis=0)
