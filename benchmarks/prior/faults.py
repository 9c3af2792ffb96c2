"""Gaps and gross errors, as (channel, time). They strike without regard to what the grid is doing."""

from collections.abc import Sequence

import numpy as np
from scipy.signal import detrend

from banasdr.channels import Channel
from benchmarks.prior.chance import between, one_of, signs, whole

PATTERNS = {"none": 24, "lone": 17, "sparse": 23, "dense": 14, "frames": 10, "burst": 12, "gap edges": 2}
ERRORS = {"gross": 14, "wild": 3, "fine": 0.4, "garbled": 2, "garbage": 0.8, "stand-in": 0.5}


def lose(shape: tuple[int, int], channels: Sequence[Channel], rng: np.random.Generator) -> np.ndarray:
    width, frames = shape
    lost = np.zeros(shape, bool)
    if rng.random() < 0.45:
        lost |= rng.random(shape) < (between(rng, 0.02, 0.25) if rng.random() < 0.8 else rng.uniform(0.2, 0.7))
    if rng.random() < 0.35:
        lost |= rng.random(frames) < between(rng, 0.02, 0.3)
    if rng.random() < 0.05:
        lost[rng.random(width) < rng.choice([0.3, 1]), rng.integers(2) :: 2] = True
    for _ in range(whole(rng, 1, 5) * (rng.random() < 0.35)):
        start = rng.integers(frames)
        lost[_victims(channels, rng), start : start + whole(rng, 2, frames / 4)] = True
    return lost


def corrupt(truth: np.ndarray, lost: np.ndarray, channels: Sequence[Channel], rng: np.random.Generator) -> np.ndarray:
    values = truth
    for _ in range(1 + (rng.random() < 0.05)):
        pattern = one_of(rng, PATTERNS)
        if pattern != "none":
            wrong, plain = _errors(truth, channels, pattern, rng)
            values = np.where(_struck(pattern, lost, channels, rng) & plain, wrong, values)
    return values.copy()


def _victims(channels: Sequence[Channel], rng: np.random.Generator) -> np.ndarray:
    """All channels, one PMU's, or a few."""
    one, scope = int(rng.integers(len(channels))), rng.random()
    if scope < 0.65:
        return np.ones(len(channels), bool)
    if scope < 0.85:
        return np.array([channel.station == channels[one].station for channel in channels])
    return (np.arange(len(channels)) == one) | (rng.random(len(channels)) < rng.choice([0, 0.3]))


def _struck(pattern: str, lost: np.ndarray, channels: Sequence[Channel], rng: np.random.Generator) -> np.ndarray:
    width, frames = lost.shape
    struck, victims = np.zeros(lost.shape, bool), _victims(channels, rng)[:, None]
    if pattern == "lone":
        for _ in range(whole(rng, 1, 8)):
            start = rng.integers(frames)
            struck[rng.integers(width), start : start + rng.choice([1, 1, 1, 1, 1, 2])] = True
        return struck
    if pattern == "burst":
        for _ in range(whole(rng, 1, 1.5)):
            start = rng.integers(frames)
            struck[:, start : start + whole(rng, 4, 12 if rng.random() < 0.85 else 40)] = True
    elif pattern == "gap edges":  # a PMU that drops out may garble its last frame, or its first
        struck[:, 1:-1] = (lost[:, 2:] if rng.random() < 0.7 else lost[:, :-2]) & (rng.random(frames - 2) < 0.7)
        struck &= struck.cumsum(axis=1) <= 3
        victims = rng.random((width, 1)) < 1.2 / width
    elif pattern == "frames":
        struck |= rng.random(frames) < between(rng, 0.008, 0.25)
    else:
        dense = rng.uniform(0.08, 0.5) if rng.random() < 0.95 else rng.uniform(0.5, 0.85)
        struck = rng.random(lost.shape) < (between(rng, 0.005, 0.08) if pattern == "sparse" else dense)
        if rng.random() < 0.15:
            start = rng.integers(-frames // 2, frames - 30)
            struck &= (np.arange(frames) >= start) & (np.arange(frames) < max(start, 0) + whole(rng, 30, frames))
    return struck & victims


def _errors(
    truth: np.ndarray, channels: Sequence[Channel], pattern: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A wrong value for every cell, and where it is wrong by enough to count."""
    shape, angle = truth.shape, np.array([[channel.period is not None] for channel in channels])
    swing = detrend(truth).std(axis=1, keepdims=True)
    swing = np.where(angle, np.minimum(swing, between(rng, 2, 15)), swing) + 1e-6
    noise = np.quantile(abs(np.diff(truth, 2)), 0.9, axis=1, keepdims=True) / 4
    noise = np.where(noise > 1e-4 * swing, noise, 0.3 * swing)
    sign = signs(rng, (shape, (shape[0], 1), ())[rng.choice(3, p=[0.45, 0.25, 0.3])], 0.5)
    sign = abs(sign) if rng.random() < 0.1 else sign
    kind = one_of(rng, ERRORS | {"fine": 10, "wild": 9, "garbled": 4} if pattern in ("lone", "gap edges") else ERRORS)
    if kind == "gross" or (pattern in ("burst", "dense") and kind in ("fine", "stand-in")):  # the paper's B1 to B3
        wrong = truth + sign * swing * between(rng, 2.3, 5) * rng.uniform(1, rng.uniform(2, 4.5), shape)
    elif kind == "wild":
        wrong = truth + sign * swing * between(rng, 3, 30, shape) * between(rng, 1, 1e11, (shape, ())[rng.integers(2)])
    elif kind == "fine":  # small for the swing, but far above the noise
        wrong = truth + sign * noise * between(rng, 9, 60) * between(rng, 1, 2, shape)
    elif kind == "garbled":
        wrong = truth * rng.choice([10, 0.1, -1, 0, 1000], shape, p=[0.24, 0.24, 0.24, 0.24, 0.04])
    elif kind == "garbage":
        wrong = rng.uniform(rng.choice([-1, 0]), 1, shape) * abs(truth).max(axis=1, keepdims=True) * between(rng, 1, 50)
    else:  # one value stands in for every reading that failed
        wrong = np.full(shape, rng.choice([0, 0, -1, 999.9, -1e4, 65535, 1e9, 1e20]))
    error = np.where(angle, (wrong - truth + 180) % 360 - 180, wrong - truth)
    return wrong, abs(error) > (2.5 * noise if kind in ("gross", "fine") else np.maximum(2 * swing, 4 * noise))
