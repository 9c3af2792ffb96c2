"""A random transmission grid with a classical machine and a load at every bus. All values are per unit."""

from dataclasses import dataclass

import numpy as np

NOMINAL = 60.0
REACTANCE = 0.25
"""Between a machine's internal voltage and its bus."""
GOVERNOR_GAIN, GOVERNOR_SECONDS = 15.0, 6.0


@dataclass(frozen=True)
class Network:
    """The state is (δ, ω, governor's power), each a value per machine, with ω as a share of nominal speed.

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
        power = electrical_power(emf, _impedance(lines, loads) @ emf / (1j * REACTANCE))
        return cls(lines, loads, emf, inertia, damping, power)

    def impedance(self) -> np.ndarray:
        """Bus voltages from injected currents."""
        return _impedance(self.lines, self.loads)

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


def _impedance(lines: np.ndarray, loads: np.ndarray) -> np.ndarray:
    return np.linalg.inv(np.diag(lines.sum(axis=1) + loads + 1 / (1j * REACTANCE)) - lines)
