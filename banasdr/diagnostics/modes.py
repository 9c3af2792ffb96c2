"""Estimate an oscillation's mode. Run on each joint draw, it gives an interval for damping."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from banasdr.errors import InputError
from banasdr.models.hankel import hankel


class Mode(NamedTuple):
    frequency: float
    """Hertz."""
    damping: float
    """The damping ratio. Below zero, the oscillation grows."""
    amplitude: float
    """At the middle of the record, in the signal's unit."""


def dominant_mode(signal: ArrayLike, rate: float, order: int = 10, band: tuple[float, float] = (0.1, 3.0)) -> Mode:
    """The mode with the most energy within `band`, by a matrix pencil with `order` poles on one channel."""
    values = np.asarray(signal, float)
    if values.ndim != 1 or len(values) < 3 * (order + 1) or np.isnan(values).any():
        raise InputError(f"a mode needs one channel of at least {3 * (order + 1)} frames, with no gaps")
    values = values - values.mean()
    columns = hankel(values[:, None], len(values) // 3)
    basis = np.linalg.eigh(columns.T @ columns)[1][:, -order:]
    exponents = np.log(np.linalg.eigvals(np.linalg.lstsq(basis[:-1], basis[1:])[0]) + 1e-300j)
    # Each wave is measured from where it is largest, so that none overflows.
    waves = np.exp(exponents * (np.arange(len(values))[:, None] - np.where(exponents.real > 0, len(values), 0)))
    parts = np.abs(waves * np.linalg.lstsq(waves, values)[0])
    frequency = exponents.imag * rate / (2 * np.pi)
    inside = np.flatnonzero((frequency >= band[0]) & (frequency <= band[1]))
    if not len(inside):
        raise InputError(f"there is no mode between {band[0]} and {band[1]} Hz")
    best = inside[(parts[:, inside] ** 2).sum(axis=0).argmax()]
    damping = -exponents[best].real / abs(exponents[best])
    return Mode(float(frequency[best]), float(damping), float(2 * parts[len(values) // 2, best]))
