"""Healthy recordings: some PMUs on one grid, its ambient movement and its events, through their filters and noise."""

import numpy as np
from scipy.ndimage import convolve1d
from scipy.signal import lfilter

from banasdr.channels import Channel, Quantity
from benchmarks.prior.chance import between, one_of, sensor_noise, signs, smooth_noise, whole
from benchmarks.prior.events import draw_shapes

RATES = {1: 0.3, 10: 2, 20: 1, 25: 1, 30: 8, 50: 3, 60: 3, 120: 3, 240: 1}
PHASORS: tuple[Quantity, ...] = ("vm", "va", "im", "ia")
VIEWS: dict[tuple[Quantity, ...], float] = {
    (*PHASORS, "f", "rocof"): 4,
    (*PHASORS, "f"): 4,
    PHASORS: 2,
    ("vm", "va", "f"): 2,
    ("vm", "im"): 2,
    ("vm", "im", "f"): 1,
    ("vm", "f"): 1,
    ("vm", "va", "p", "q"): 1,
    ("vm", "im", "p", "q", "f"): 1,
    ("vm",): 2.5,
    ("f",): 2,
    ("va",): 1,
    ("im",): 0.5,
    ("p",): 0.3,
}
"""What a user exports."""
NOISE = {"vm": (1e-5, 2e-3), "va": (2e-5, 2e-3), "im": (1e-4, 2e-2), "ia": (1e-4, 2e-2), "f": (5e-5, 5e-3)}
NOISE |= {"rocof": (1e-3, 0.1), "p": (1e-4, 1e-2), "q": (1e-4, 1e-2)}
"""Of a magnitude's level, in radians, in hertz, and in hertz a second."""
EFFECT = {"vm": 1, "va": 1, "im": 6, "ia": 4, "f": 1, "rocof": 10, "p": 4, "q": 6}
"""How strongly an event moves each quantity."""
RISES = {"vm": 0.2, "im": 0.8}
"""A fault lowers the voltage and draws current."""


def record(rng: np.random.Generator) -> tuple[np.ndarray, tuple[Channel, ...], float]:
    """Readings as (channel, time), with continuous angles in degrees; the channels; and the rate."""
    frames, rate = whole(rng, 100, 600), one_of(rng, RATES)
    channels = _channels(rng)
    quantity = np.array([channel.quantity for channel in channels])
    station = np.unique([channel.station for channel in channels], return_inverse=True)[1]
    shape, angle = (len(channels), frames), np.isin(quantity, ("va", "ia"))
    typical = {name: between(rng, *bounds) for name, bounds in NOISE.items()}
    noise = np.array([typical[name] for name in quantity])[:, None] * between(rng, 0.4, 2.5, (len(channels), 1))

    ambient = np.array([smooth_noise(rng, (frames,)) for _ in range(3)])
    ambient = rng.standard_normal((len(channels), 3)) @ ambient + between(rng, 0.03, 1) * smooth_noise(rng, shape)
    signal = ambient * noise * between(rng, 0.2, 60) * between(rng, 0.2, 3, noise.shape)
    signal = 0.1 * np.tanh(signal / 0.1) * (rng.random() > 0.04)  # a simulation may start flat
    for _ in range(rng.choice(4, p=[0.15, 0.45, 0.25, 0.15])):
        signal += _event(quantity, station, noise, frames, rate, rng)
    hertz = rng.normal(0, between(rng, 0.003, 0.3)) + between(rng, 1e-4, 0.03) * smooth_noise(rng, (frames,))
    signal[angle] += 2 * np.pi * hertz.cumsum() / max(rate, 10) * (rng.random() < 0.85)
    signal[quantity == "f"] += hertz
    magnitude = np.isin(quantity, ("vm", "im"))
    signal[magnitude] = np.maximum(1 + signal[magnitude], 0.02 * np.exp(np.minimum(signal[magnitude], 0)))

    if rng.random() < 0.1:  # a simulation, or a heavily filtered recorder
        noise = noise * between(rng, 1e-4, 0.1) * (rng.random() < 0.7)
    jitter = sensor_noise(rng, shape)
    jitter += rng.standard_normal((len(channels), 1)) * jitter[0] * (rng.random() < 0.3)
    signal += jitter * noise
    if rng.random() < 0.06:  # a limiter, or a dead band
        for row in np.flatnonzero(~angle & (rng.random(len(channels)) < 0.3)):
            signal[row] = (
                np.minimum(signal[row] * (way := signs(rng)), np.quantile(signal[row] * way, rng.random() ** 2)) * way
            )
    if rng.random() < 0.15:
        _switch_off(signal, quantity, station, rng)
    signal[angle] = np.degrees(signal[angle]) + rng.uniform(-180, 180, (angle.sum(), 1))
    signal[quantity == "f"] += rng.choice([50, 60, 60, 0])
    flows = np.isin(quantity, ("p", "q"))
    signal[flows] += rng.normal(0, 0.7, (flows.sum(), 1))
    steps = (noise + 1e-7) * np.where(angle, 57, 1)[:, None] * between(rng, 0.3, 6, noise.shape)
    coarse = rng.random(len(channels)) < rng.choice([0, 0.3, 1])
    # A phasor that is rounded in its real and imaginary parts creeps between its steps.
    creep = between(rng, 0.01, 0.3, noise.shape) * steps * smooth_noise(rng, shape) * (rng.random() < 0.3)
    signal[coarse] = (np.round(signal / steps) * steps + creep * between(rng, 0.3, 5))[coarse]
    signal[magnitude] = abs(signal[magnitude])
    return (signal.astype(np.float32).astype(float) if rng.random() < 0.3 else signal), channels, rate


def _channels(rng: np.random.Generator) -> tuple[Channel, ...]:
    view, terminals = one_of(rng, VIEWS), rng.choice([1, 1, 1, 2, 3, 3])
    wanted = whole(rng, 6, 26) if rng.random() < 0.7 else whole(rng, 1, 6)
    channels = [
        Channel("", name, "deg" if name in ("va", "ia") else "", f"S{station}", f"S{station}_{terminal}")
        for station in range(wanted)
        for terminal in range(terminals)
        for name in view
        if not terminal or name not in ("f", "rocof")
    ]
    return tuple(channels[:wanted])


def _event(
    quantity: np.ndarray, station: np.ndarray, noise: np.ndarray, frames: int, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """One event on every channel. It fades with distance, and a lasting one may reach a single channel."""
    width = len(quantity)
    shapes, brief = draw_shapes(frames, rate, rng)
    shapes = convolve1d(shapes, _filter(rate, brief, rng), mode="nearest")
    reach = between(rng, 10 ** -rng.uniform(0, 3), 1, station.max() + 1) * (rng.random() < 0.75)
    reach[rng.choice(station)] = 1
    size = between(rng, 5e-4, 1) * reach[station] * np.array([EFFECT[name] for name in quantity])
    size *= between(rng, 10 ** -rng.uniform(0, 1.5), 1, width)
    if local := (not brief and rng.random() < 0.25):
        size *= rng.random(width) < rng.uniform(0, 0.5)
        chosen = rng.integers(width)
        size[chosen] = noise[chosen, 0] * between(rng, 4, 3000)
    elif brief and rng.random() < 0.3:  # it may show on the magnitudes alone
        size *= np.isin(quantity, ("vm", "im", "p", "q"))
    size *= np.where((quantity == "im") & (rng.random(width) < 0.15), between(rng, 1, 3000), 1)  # it was idle
    alike = {name: signs(rng, up=RISES.get(name, 0.5)) for name in EFFECT}
    if rng.random() < 0.6:  # more load pulls the voltage down, and less lets it rise
        alike["vm"] = -alike["im"]
    size *= np.array([alike[name] for name in quantity]) * signs(
        rng, width, rng.choice([1, 1, 0.8] if brief else [1, 0.8, 0.5])
    )

    aftermath = between(rng, 0.01, 1, 3) * (rng.random(3) < 0.45)
    loadings = np.column_stack([np.ones(width), aftermath * rng.standard_normal((width, 3))])
    moves = loadings @ shapes
    if rng.random() < 0.3:  # a fault's own transient, which the phasors show as a few frames of turmoil
        turmoil = lfilter([1], [1, -rng.uniform(0.3, 0.85)], abs(np.diff(shapes[1], prepend=shapes[1, 0])))
        moves += rng.standard_normal(moves.shape) * turmoil * between(rng, 0.05, 0.8, (width, 1))
    if rng.random() < 0.35:  # each channel is struck in its own time and way, and an oscillation in its own phase
        late = rng.random(width) < rng.choice([0.5, 1])
        moves[late, 1:] += rng.normal(0, between(rng, 0.3, 2), (late.sum(), 1)) * np.diff(moves[late])
    # Frequency is the derivative of the angle, so a step of the angle is a one-frame jolt.
    for name, order in (("f", 1), ("rocof", 2)):
        rows = quantity == name
        if rows.any() and not local and rng.random() < 0.75:
            jolt = np.diff(shapes[0], order, prepend=[shapes[0, 0]] * order)
            moves[rows] = jolt + aftermath[1:] * rng.normal(0, 0.3, (rows.sum(), 2)) @ shapes[2:]
            size[rows] *= between(rng, 1, 10)
    return size[:, None] * moves


def _filter(rate: float, brief: bool, rng: np.random.Generator) -> np.ndarray:
    """A PMU's response to one frame. A phasor takes a cycle or more, so at a high rate nothing is as brief as that."""
    if rng.random() < 0.45 and not (brief and rate > 60):
        return np.ones(1)
    width = between(rng, 0.4, 1.5) * max(rate / 60, 1)
    time = np.arange(-8, 9) / width
    taps = np.exp(-(time**2)) if rng.random() < 0.6 else np.sinc(time * 0.6) * np.exp(-((time / 3.5) ** 2))
    return taps / taps.sum()


def _switch_off(signal: np.ndarray, quantity: np.ndarray, station: np.ndarray, rng: np.random.Generator) -> None:
    """A line or a bus is dead for a while, in place. A vanished phasor's angle and frequency are noise."""
    frames = signal.shape[1]
    start, length = rng.integers(-frames // 3, frames), whole(rng, 4, 2 * frames)
    dead = (np.arange(frames) >= start) & (np.arange(frames) < start + length)
    dead = ~dead if rng.random() < 0.2 and length > 3 else dead
    kinds = ("im", "ia", "p", "q") if rng.random() < 0.5 else tuple(EFFECT)
    rows = np.flatnonzero((station == rng.choice(station)) & np.isin(quantity, kinds))
    rows = rows[: rng.integers(1, 7)] if rng.random() < 0.4 else rows
    fading = np.exp(-(np.arange(frames) - start + 1).clip(0) / between(rng, 0.1, 10))
    residual, exact = between(rng, 1e-5, 0.05) * (rng.random() < 0.8), rng.random() < 0.3
    # The device may write zeros below a cut-off, which the residual crosses now and then.
    shown = (rng.random(frames) < between(rng, 0.003, 0.3)) * (rng.random() < 0.5) if exact else np.ones(frames)
    shown = np.convolve(shown, np.ones(rng.integers(1, 5)), "same") > 0
    for row in rows:
        if quantity[row] in ("va", "ia"):
            spread = rng.choice([0.05, 0.5, 10])
            idle = rng.uniform(-3, 3) + rng.normal(0, spread, frames)
            signal[row, dead] = (idle * shown)[dead]
        elif quantity[row] in ("f", "rocof"):
            signal[row, dead] = (rng.standard_t(4, frames) * between(rng, 0.01, 5) * shown)[dead]
        else:
            hum = abs(rng.normal(rng.choice([0, 1, 1]), between(rng, 0.02, 1), frames)) * residual * shown
            signal[row, dead] = (signal[row] * fading * (fading > 0.05) * (fading < 1) + hum)[dead]
