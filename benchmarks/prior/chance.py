"""Random sizes and random noise."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from scipy.signal import lfilter

Choice = TypeVar("Choice")


def between(rng: np.random.Generator, low: float, high: float, shape: int | tuple[int, ...] = ()) -> np.ndarray:
    """Log-uniform: no size is favoured."""
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))


def whole(rng: np.random.Generator, low: float, high: float) -> int:
    return int(between(rng, low, max(high, low) + 1))


def signs(rng: np.random.Generator, shape: int | tuple[int, ...] = (), up: float = 0.5) -> np.ndarray:
    return np.where(rng.random(shape) < up, 1.0, -1.0)


def one_of(rng: np.random.Generator, weights: Mapping[Choice, float]) -> Choice:
    totals = np.cumsum(list(weights.values()))
    return list(weights)[totals.searchsorted(rng.random() * totals[-1])]


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Of unit variance: a wander, or a mode that is rung at random, lightly or heavily damped."""
    decay = 1 - between(rng, 0.004, 0.3)
    turn = between(rng, 0.01, 0.8) * (rng.random() < 0.6)
    poles = [1, -2 * decay * np.cos(turn), decay**2] if turn or rng.random() < 0.5 else [1, -decay]
    wander = lfilter([1], poles, rng.standard_normal((*shape[:-1], shape[-1] + 100)))[..., 100:]
    wander -= wander.mean(axis=-1, keepdims=True)
    return wander / wander.std(axis=-1, keepdims=True)


def sensor_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Of about unit variance: white or coloured, at times heavy-tailed, and at times of changing strength."""
    noise = rng.standard_normal(shape)
    if rng.random() < 0.3:
        rows = rng.random(shape[0]) < rng.random()
        noise[rows] = rng.standard_t(between(rng, 3, 10), noise[rows].shape)
    if rng.random() < 0.2:  # a load's own jitter is skewed
        noise += rng.normal(0, 0.2, (shape[0], 1)) * (np.minimum(noise**2, 9) - 1)
    if rng.random() < 0.2:  # hum and harmonics, aliased
        phase = rng.uniform(0.3, np.pi) * np.arange(shape[1]) + rng.uniform(0, 6.3, (shape[0], 1))
        noise += between(rng, 0.3, 4, (shape[0], 1)) * (np.sin(phase) + rng.normal(0, 0.4) * np.cos(2 * phase))
    if rng.random() < 0.25:
        noise *= np.exp(rng.uniform(0, 0.7, (shape[0], 1)) * smooth_noise(rng, shape))
    if rng.random() < 0.5:
        memory = rng.uniform(-0.5, 0.9)
        noise = lfilter([1, rng.uniform(-0.8, 1)], [1, -memory], noise) * np.sqrt(1 - memory**2)
    return noise
