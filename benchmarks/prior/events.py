"""The shapes of what really happens, over time. Each has a height of about one, and starts at time zero."""

from collections.abc import Callable

import numpy as np

from benchmarks.prior.chance import between, one_of, signs, smooth_noise, whole

Shape = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def step(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A tap change, a capacitor bank, a trip, a step test."""
    return np.clip(time, 0, 1)


def pulse(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A fault or a sag: flat, tilted, evolving or ragged."""
    length = between(rng, 3, 8 if rng.random() < 0.5 else 80)
    depth = np.exp(rng.normal(0, 0.4) * np.clip(time / length, 0, 1) * (rng.random() < 0.5))
    if rng.random() < 0.3:
        depth = depth * (1 + rng.normal(0, 0.5) * (time > rng.uniform(0, length)))
    if rng.random() < 0.3:
        depth = depth * (1 + rng.uniform(0, 0.5) * rng.uniform(-1, 1, len(time)))
    return depth * (np.clip(time, 0, 1) - np.clip(time - length, 0, 1))


def blink(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A fault that is cleared within a frame or two."""
    return np.clip(time, 0, 1) - np.clip(time - rng.choice([1, 1, 1.5, 2, 2.5]), 0, 1)


def decay(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An inrush, a motor's start, a delayed recovery."""
    return np.clip(time, 0, 1) * np.exp(-np.maximum(time - 1, 0) / between(rng, 0.8, 80))


def ramp(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A plant that starts, or a voltage that collapses. It may end in a trip."""
    length = between(rng, 2, 200)
    return np.clip(time / length, 0, 1) ** between(rng, 0.5, 3) * (time < length * rng.choice([1.1, 2, np.inf]))


def ringdown(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    turn = between(rng, 0.04, 2.5)
    fading = np.exp(-np.maximum(time, 0) * min(turn * between(rng, 0.02, 0.6), 0.4))
    return np.clip(time, 0, 1) * fading * np.sin(turn * time + rng.choice([0, np.pi / 2, rng.uniform(0, 6.3)]))


def forced(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An oscillation at any frequency up to half the rate: a sine, a square wave, a sawtooth, or pole slips."""
    turn = rng.uniform(0.1, np.pi) if rng.random() < 0.5 else between(rng, 0.05, 1)
    phase = turn * time * (1 + rng.normal(0, 5e-4) * time * (rng.random() < 0.3)) + rng.uniform(0, 6.3)
    waves = [np.sin(phase), np.sin(phase), abs(np.sin(phase / 2)), np.sign(np.sin(phase)), phase / np.pi % 2 - 1]
    envelope = np.clip(time / between(rng, 1, 100), 0, 1) if rng.random() < 0.5 else time > 0
    return waves[rng.integers(5 if turn < 1 else 3)] * envelope * (time < between(rng, 4, 1500))


def flicker(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An arc furnace, or an arcing fault."""
    rough = rng.standard_normal(len(time)) if rng.random() < 0.6 else smooth_noise(rng, time.shape)
    return (rough / 2 + rng.choice([0, 0, 1])) * (time > 0) * (time < between(rng, 6, 1000))


def switching(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A regulator that hunts, a staircase of tests, a load that cycles."""
    moments = np.cumsum(rng.choice([1, 3, 3]) + rng.exponential(between(rng, 1, 60), whole(rng, 2, 150)))
    count = moments.searchsorted(time)
    return count % 2 * 1.0 if rng.random() < 0.6 else np.append(0, signs(rng, len(moments), 0.8).cumsum())[count] / 3


SHAPES: dict[Shape, float] = {
    step: 4,
    pulse: 6,
    decay: 3,
    ramp: 1,
    ringdown: 2,
    forced: 2.5,
    flicker: 1.2,
    switching: 1,
}
"""How common each is. A `blink` is as common as a ringdown, and more so at a slow rate."""


def draw_shapes(frames: int, rate: float, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    """(shape, time): an event, then three kinds of aftermath. And whether it is over within two frames."""
    onset = rng.integers(-5, frames) + rng.random() * (rng.random() < 0.6)
    time, shape = np.arange(frames) - onset, one_of(rng, SHAPES | {blink: 1.7 * max(4 / rate, 1)})
    main = shape(time, rng)
    if shape in (pulse, blink, decay) and rng.random() < 0.22:  # reclosing on to a fault, or a pulsed load
        period, jitter, first = between(rng, 6, 100), rng.choice([0, 0, 0.6]), main.copy()
        for delay in np.cumsum(
            period * rng.uniform(1 - jitter, 1 + jitter, whole(rng, 1, 4 if shape is blink and jitter else 16))
        ).astype(int):
            main[delay:] += first[: max(frames - delay, 0)] * (1 + jitter / 2 * rng.uniform(-1, 1))
    return np.array([main, step(time, rng), decay(time, rng), ringdown(time, rng)]), shape is blink
