"""What PMUs record on a multi-machine grid: nonlinear swings after events, on top of the response to restless loads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from scipy.linalg import expm

from banasdr.errors import InputError

NOMINAL = 60.0
REACTANCE = 0.25
"""Between a machine's internal voltage and its bus."""
GOVERNOR_GAIN, GOVERNOR_SECONDS = 15.0, 6.0
KILOVOLTS, AMPERES = 345.0, 840.0
SENSOR_NOISE = {"vm": 0.02, "va": 0.004, "im": 0.3, "ia": 0.02, "f": 0.0004}
"""Standard deviations in kV, degrees, A, degrees and Hz."""
OFF_NOMINAL = 0.02
"""Hz. A grid is never quite at 60, so its angles turn and wrap."""
FAULT_SECONDS, SETTLING_SECONDS, LOAD_SECONDS = 0.1, 90.0, 3.0
BLOCK = 20_000


@dataclass(frozen=True)
class Network:
    """A transmission grid with a classical machine and a load at every bus. All values are per unit.

    The state is (δ, ω, governor's power), each a value per machine, with ω as a share of nominal speed.

    δ' = 2π f₀ ω,    2H ω' = P_mechanical + governor - P_electrical(δ) - D ω,    T governor' = -K ω - governor
    """

    lines: np.ndarray
    """(bus, bus): the admittance of the line between two buses."""
    loads: np.ndarray
    """Admittance to ground."""
    emf: np.ndarray
    """Each machine's internal voltage at the operating point."""
    inertia: np.ndarray
    damping: np.ndarray
    power: np.ndarray
    """Mechanical."""

    @classmethod
    def random(cls, buses: int, seed: int) -> "Network":
        """A ring with a chord at every third bus, in equilibrium."""
        rng = np.random.default_rng(seed)
        lines = np.zeros((buses, buses), complex)
        for bus in range(buses):
            reach = [1, int(rng.integers(2, 8))] if bus % 3 == 0 else [1]
            for other in {(bus + step) % buses for step in reach} - {bus}:
                lines[bus, other] = lines[other, bus] = 1 / ((0.1 + 1j) * 0.3 * 12 ** rng.random())
        loads = rng.uniform(0.6, 1.0, buses) * (1 - 0.25j)
        emf = rng.uniform(1.05, 1.11, buses) * np.exp(1j * rng.normal(0, 0.08, buses))
        inertia = rng.uniform(5, 14, buses)
        damping = inertia * rng.uniform(0.6, 1.2, buses)
        idle = cls(lines, loads, emf, inertia, damping, np.zeros(buses))
        return replace(idle, power=electrical_power(emf, idle.impedance() @ emf / (1j * REACTANCE)))

    def impedance(self) -> np.ndarray:
        """Bus voltages from injected currents."""
        return np.linalg.inv(np.diag(self.lines.sum(axis=1) + self.loads + 1 / (1j * REACTANCE)) - self.lines)

    def linearised(self) -> tuple[np.ndarray, np.ndarray]:
        """A and B of state' = A state + B load at the operating point, where load is each load's relative change."""
        impedance, size = self.impedance(), len(self.emf)
        transfer = impedance / (1j * REACTANCE)
        voltage = transfer @ self.emf
        # Each column is what one machine's angle, or one load, does to every machine's electrical power.
        by_angle = electrical_power(self.emf[:, None], transfer * 1j * self.emf)
        by_angle += np.diag(electrical_power(1j * self.emf, voltage))
        by_load = electrical_power(self.emf[:, None], -impedance * self.loads * voltage)
        one, zero, mass = np.eye(size), np.zeros((size, size)), 2 * self.inertia[:, None]
        dynamics = np.block(
            [
                [zero, 2 * np.pi * NOMINAL * one, zero],
                [-by_angle / mass, -np.diag(self.damping) / mass, one / mass],
                [zero, -GOVERNOR_GAIN / GOVERNOR_SECONDS * one, -one / GOVERNOR_SECONDS],
            ]
        )
        return dynamics, np.vstack([zero, -by_load / mass, zero])

    def derivative(self, _time: float, state: np.ndarray, transfer: np.ndarray) -> np.ndarray:
        """The nonlinear right-hand side, where `transfer` gives bus voltages from internal ones."""
        angle, speed, governor = state.reshape(3, -1)
        emf = self.emf * np.exp(1j * angle)
        surplus = self.power + governor - electrical_power(emf, transfer @ emf) - self.damping * speed
        control = (-GOVERNOR_GAIN * speed - governor) / GOVERNOR_SECONDS
        return np.concatenate([2 * np.pi * NOMINAL * speed, surplus / (2 * self.inertia), control])


def electrical_power(emf: np.ndarray, voltage: np.ndarray) -> np.ndarray:
    return (emf * voltage.conj()).imag / REACTANCE


@dataclass(frozen=True)
class Event:
    """Something that happens at `time` seconds, at the bus whose columns are named `Bus{bus}`.

    A "fault" clears itself after 0.1 s. A "generator" trip loses one unit of the bus's plant. A "line" trip opens the
    line to the next bus. `size` scales the first two: 1 is a sag of about 12%, or a fifth of the plant's power.
    """

    kind: Literal["fault", "generator", "line"]
    time: float
    bus: int = 1
    size: float = 1.0


def grid(
    seconds: float = 20.0,
    buses: int = 4,
    *,
    events: Iterable[Event] | None = None,
    rate: float = 30.0,
    ambient: float = 0.004,
    noise: float = 1.0,
    seed: int = 0,
) -> pd.DataFrame:
    """A recording indexed by seconds, with five columns a bus: vm (kV), va (degrees), im (A), ia (degrees), f (Hz).

    `events` defaults to a generator trip a quarter of the way in; `()` gives an ambient recording. `ambient` is the
    relative spread of each load, and `noise` scales the sensors' noise. `buses` and `seed` fix the network.
    """
    time = np.arange(round(seconds * rate)) / rate
    if buses < 2 or len(time) < 2:
        raise InputError("a simulated grid needs at least two buses and two frames")
    network, rng = Network.random(buses, seed), np.random.default_rng([seed, 1])
    angle, load = _ambient_response(network, len(time), rate, ambient, rng)
    angle += 2 * np.pi * OFF_NOMINAL * time[:, None] + rng.uniform(-np.pi, np.pi)
    table = np.empty((len(time), buses, len(SENSOR_NOISE)))
    stages = _stages(network, [Event("generator", seconds / 4)] if events is None else events)
    for rows, stage, swing in _event_response(stages, time):
        impedance = stage.impedance().T
        emf = stage.emf * np.exp(1j * (angle[rows] + swing))
        voltage = emf @ impedance / (1j * REACTANCE)
        voltage -= (load[rows] * network.loads * voltage) @ impedance
        current = (emf - voltage) / (1j * REACTANCE)
        parts = KILOVOLTS * abs(voltage), np.angle(voltage, True), AMPERES * abs(current), np.angle(current, True)
        table[rows, :, :4] = np.stack(parts, axis=-1)
    table[..., 4] = NOMINAL + np.gradient(np.unwrap(table[..., 1], period=360, axis=0), axis=0) * rate / 360
    for index, (quantity, spread) in enumerate(SENSOR_NOISE.items()):
        reading = table[..., index] + rng.normal(0, noise * spread, angle.shape)
        table[..., index] = (reading + 180) % 360 - 180 if quantity in ("va", "ia") else reading
    names = [f"Bus{bus + 1}:{quantity}" for bus in range(buses) for quantity in SENSOR_NOISE]
    return pd.DataFrame(table.reshape(len(time), -1), pd.Index(time, name="time"), names, copy=False)


def grid_modes(buses: int = 4, *, seed: int = 0) -> pd.DataFrame:
    """The oscillations of `grid`'s network, slowest first: `frequency` in Hz and `damping` as a ratio.

    They are exact for ambient data and for the ringdown of a small fault. A trip moves the operating point, and them.
    """
    poles = np.linalg.eigvals(Network.random(buses, seed).linearised()[0])
    poles = poles[poles.imag > 1e-3]
    poles = poles[np.argsort(poles.imag)]
    return pd.DataFrame({"frequency": poles.imag / (2 * np.pi), "damping": -poles.real / abs(poles)})


def _ambient_response(
    network: Network, frames: int, rate: float, spread: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rotor angles and the wandering loads that drive them. They are small, so the linearised grid serves."""
    dynamics, forcing = network.linearised()
    states, buses = forcing.shape
    step = expm(np.block([[dynamics, forcing], [np.zeros((buses, states)), -np.eye(buses) / LOAD_SECONDS]]) / rate)
    # Two lags in series keep a load smooth from frame to frame, as a PMU's filter does.
    memory, smoothing = np.exp(-1 / (LOAD_SECONDS * rate)), np.exp(-10 / rate)
    load = rng.normal(0, spread * np.sqrt(1 - memory**2) * (1 - smoothing), (frames, buses))
    angle, state, push = np.empty((frames, buses)), np.zeros(states + buses), np.zeros(buses)
    for frame in range(frames):
        push = smoothing * push + load[frame]
        state = step @ state
        state[states:] += push
        angle[frame], load[frame] = state[:buses], state[states:]
    return angle, load


def _stages(network: Network, events: Iterable[Event]) -> list[tuple[float, Network]]:
    """Each change of the network, with the time from which it holds."""
    buses = len(network.emf)
    changes = []
    for event in events:
        if event.kind not in ("fault", "generator", "line") or not 1 <= event.bus <= buses or event.time < 0:
            raise InputError(f"{event} is not a fault, generator or line event on buses 1 to {buses}, from time 0 on")
        changes.append((event.time, event, 1))
        if event.kind == "fault":
            changes.append((event.time + FAULT_SECONDS, event, -1))
    stages = [(0.0, network)]
    for time, event, sign in sorted(changes, key=lambda change: change[0]):
        here, now = np.arange(buses) == event.bus - 1, stages[-1][1]
        if event.kind == "fault":
            now = replace(now, loads=now.loads + here * sign * event.size * (0.5 - 1j))
        elif event.kind == "generator":
            share = here * event.size
            now = replace(now, power=now.power * (1 - 0.2 * share), emf=now.emf * (1 - 0.01 * share))
        else:
            line = np.outer(here, np.roll(here, 1))
            now = replace(now, lines=now.lines * ~(line | line.T))
        stages.append((time, now))
    return stages


def _event_response(
    stages: list[tuple[float, Network]], time: np.ndarray
) -> Iterator[tuple[slice, Network, np.ndarray]]:
    """Blocks of rows, each with its network and the rotor angles that the events have caused."""
    from scipy.integrate import solve_ivp

    buses = len(stages[0][1].emf)
    state = np.zeros(3 * buses)
    ends = [start for start, _ in stages[1:]] + [np.inf]
    for (start, network), end in zip(stages, ends, strict=True):
        if start > time[-1]:
            return
        # Once the swings have died the angles only drift, which spares integrating an hour.
        settled = min(end, start + SETTLING_SECONDS, time[-1])
        derivative = partial(network.derivative, transfer=network.impedance() / (1j * REACTANCE))
        path = solve_ivp(derivative, (start, settled), state, "DOP853", dense_output=True, rtol=1e-8, atol=1e-10)
        state = path.y[:, -1].copy()
        drift = 2 * np.pi * NOMINAL * state[buses : 2 * buses].mean()
        first, last = np.searchsorted(time, [start, end])
        for low in range(first, last, BLOCK):
            rows = slice(low, min(low + BLOCK, last))
            inside = np.minimum(time[rows], settled)
            moments, repeats = np.unique(inside, return_inverse=True)
            yield rows, network, path.sol(moments)[:buses].T[repeats] + drift * (time[rows] - inside)[:, None]
        state[:buses] += drift * (min(end, time[-1]) - settled)
