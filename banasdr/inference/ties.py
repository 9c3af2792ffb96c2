"""What physics says of a PMU's channels. Each tie is a residual that stays near a constant, whatever the grid does.

Names only propose a tie. It is used if the recording's intact frames bear it out, and only as tightly as they do.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from banasdr.channels import Channel
from banasdr.inference.posterior import Problem
from banasdr.series.axes import PerFrame, Values

FEWEST_FRAMES = 20
"""Intact ones, that can bear a tie out."""
AHEAD, BEHIND = 4, 8
"""Frames over which a device may average a derivative."""
_UNEXPLAINED = 0.5
"""The share of a derivative's variance from which it is taken for noise, or for something else."""
_UNBALANCE = 0.25
"""Of three phasors' mean length: the most that their sum may be."""
_EXACT = 1e-3
"""Of the apparent power. A power follows from the phasors if it is this close, or closer than to its own mean."""
_MOST_PHASORS = 12


class Law(NamedTuple):
    """A tie within each frame, as of P to its phasors."""

    columns: np.ndarray
    residual: Callable[[np.ndarray], np.ndarray]
    """Of (..., column) values."""
    misfit: float = np.inf
    """The residual's standard deviation, if a power follows exactly from its phasors."""

    def about(self, cells: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residual; and (..., column), its first and second differences over each column's `spread`."""
        moves = spread[..., None] * np.eye(len(self.columns))
        residual = self.residual(cells)
        up, down = self.residual(cells[..., None, :] + moves), self.residual(cells[..., None, :] - moves)
        return residual, (up - down) / 2, up + down - 2 * residual[..., None]


class Derivative(NamedTuple):
    """The first column is the second's rate of change, through the device's own filter."""

    columns: np.ndarray
    gain: float
    """From a step of the second to the first, in standardised units."""
    of_angle: bool

    def taps(self, values: Values, trust: PerFrame, ridge: float) -> np.ndarray | None:
        """(lag, column), whose sum over lags is the residual. The filter is learned, but not its gain.

        A central difference is worth `ridge` frames.
        """
        span = AHEAD + BEHIND + 1
        steps = sliding_window_view(np.diff(values[:, 1]) * self.gain, span)[:, ::-1]
        target, weights = values[BEHIND + 1 : -AHEAD, 0], trust[span:] / trust[span:].sum()
        plain = np.isin(np.arange(span), [AHEAD - 1, AHEAD]) / 2  # a central difference
        table = np.column_stack([steps - steps.mean(axis=1, keepdims=True), target - steps @ plain])
        table -= weights @ table
        gram = table.T * weights @ table
        ridge = ridge * gram[0, 0] * (weights @ weights) + 1e-18
        change = np.linalg.solve(gram[:-1, :-1] + ridge * np.eye(span), gram[:-1, -1])
        if gram[-1, -1] - change @ gram[:-1, -1] > _UNEXPLAINED * weights @ (target - weights @ target) ** 2:
            return None
        return np.column_stack([np.arange(span + 1) == AHEAD, -self.gain * np.convolve(plain + change, [1, -1])])


Tie = Law | Derivative


def find_ties(problem: Problem) -> list[Tie]:
    """Those that bear on a lost cell, for standardised values."""
    real = _Real.of(problem.readings, problem.centre, problem.scale, problem.channels)
    ties: list[Tie] = []
    for terminals in _stations(problem.channels):
        ties += _derivatives(terminals, real, problem.rate)
        ties += _powers(terminals, real)
        for kind in "vi":
            ties += _zero_sequences(_phasors(terminals, kind), real)
    return [tie for tie in ties if np.isnan(real.values[:, tie.columns]).any()]


def exact_powers(values: Values, channels: Sequence[Channel]) -> list[Law]:
    """Of P and Q to their phasors, station by station, in the input's units."""
    if not any(channel.quantity in ("p", "q") for channel in channels):
        return []
    real = _Real.of(values, np.zeros(len(channels)), np.ones(len(channels)), channels)
    laws = (law for terminals in _stations(channels) for law in _powers(terminals, real))
    return [law for law in laws if law.misfit < np.inf and np.isnan(values[:, law.columns]).any()]


class _Real(NamedTuple):
    """The readings in the input's units, with angles in radians."""

    values: Values
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, readings: Values, centre: np.ndarray, scale: np.ndarray, channels: Sequence[Channel]) -> "_Real":
        unit = np.array([2 * np.pi / channel.period if channel.period else 1 for channel in channels])
        return cls((readings * scale + centre) * unit, centre * unit, scale * unit)

    def intact(self, columns: Sequence[int]) -> np.ndarray:
        cells = self.values[:, columns]
        return cells[~np.isnan(cells).any(axis=1)]

    def law(self, columns: Sequence[int], residual: Callable[[np.ndarray], np.ndarray]) -> Law:
        at = np.array(columns)
        return Law(at, lambda cells: residual(cells * self.scale[at] + self.centre[at]))


Terminal = dict[str, int]
"""The column of each quantity."""


def _stations(channels: Sequence[Channel]) -> list[list[Terminal]]:
    stations: dict[str, dict[str, Terminal]] = defaultdict(lambda: defaultdict(dict))
    for index, channel in enumerate(channels):
        if channel.period or channel.quantity not in ("va", "ia", "other"):
            stations[channel.station][channel.terminal].setdefault(channel.quantity, index)
    return [list(terminals.values()) for terminals in stations.values()]


def _beside(own: Terminal, terminals: list[Terminal], *quantities: str) -> list[list[int]]:
    """These quantities at a terminal or, if it lacks them, at each of its station's that has them."""
    found = [each for each in terminals if all(quantity in each for quantity in quantities)]
    return [[each[quantity] for quantity in quantities] for each in ([own] if own in found else found)][:_MOST_PHASORS]


def _phasors(terminals: list[Terminal], kind: str) -> list[list[int]]:
    return _beside({}, terminals, kind + "m", kind + "a")


def _derivatives(terminals: list[Terminal], real: _Real, rate: float) -> Iterator[Derivative]:
    for own, (quantity, source, per_step) in product(terminals, (("f", "va", rate / 2 / np.pi), ("rocof", "f", rate))):
        if quantity in own and (sources := _beside(own, terminals, source)):
            target, column = own[quantity], min(sources, key=lambda each: np.isnan(real.values[:, each]).sum())[0]
            yield Derivative(
                np.array([target, column]), per_step * real.scale[column] / real.scale[target], source == "va"
            )


def _powers(terminals: list[Terminal], real: _Real) -> Iterator[Law]:
    """Names seldom say which voltage and current a power comes from, so each of the station's is tried."""
    for own in terminals:
        phasors = list(product(*(_beside(own, terminals, kind + "m", kind + "a") for kind in "vi")))
        proposals: list[tuple[Callable, list[list[int]]]] = [
            (partial(_power, phase), [[vm, im, va, ia, own[power]] for (vm, va), (im, ia) in phasors])
            for power, phase in (("p", 0.0), ("q", np.pi / 2))
            if power in own
        ]
        if len(proposals) == 2 and not phasors:
            sizes = product(*(_beside(own, terminals, size) for size in ("vm", "im")))
            proposals = [(_apparent_power, [[*volts, *amps, own["p"], own["q"]] for volts, amps in sizes])]
        for sides, candidates in proposals:
            fits = [fit for columns in candidates if (fit := _proportion(sides, columns, real))]
            yield from (law for _, law in sorted(fits, key=lambda fit: fit[0])[:1])


def _power(phase: float, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    vm, im, va, ia, power = np.moveaxis(cells, -1, 0)
    return power, vm * im * np.cos(va - ia - phase)


def _apparent_power(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    vm, im, p, q = np.moveaxis(cells, -1, 0)
    return np.hypot(p, q), vm * im


def _proportion(sides: Callable, columns: list[int], real: _Real) -> tuple[float, Law] | None:
    """The law that one side is a multiple of the other, if it holds; and its misfit."""
    if len(cells := real.intact(columns)) < FEWEST_FRAMES:
        return None
    power, basis = sides(cells)
    gain = basis @ power / max(basis @ basis, np.finfo(float).tiny)
    misfit = np.std(power - gain * basis)
    apparent = abs(gain * (cells[:, 0] * cells[:, 1]).mean())
    if not misfit < max(power.std() / 2, _EXACT * apparent):
        return None
    law = real.law(columns, lambda cells: np.tensordot([1, -gain], sides(cells), 1))
    exact = sides is not _apparent_power and misfit < min(power.std() / 2, _EXACT * apparent)
    return misfit, law._replace(misfit=max(misfit, 1e-7 * apparent)) if exact else law


def _zero_sequences(phasors: list[list[int]], real: _Real) -> Iterator[Law]:
    """Three phases add up to next to nothing, and behind a delta winding they do so through a fault too."""
    unbalances = {}
    for triple in combinations(phasors, 3):
        columns = [column for phasor in triple for column in phasor]
        if len(cells := real.intact(columns)[::4]) >= FEWEST_FRAMES // 4:
            size = np.hypot(*(_zero_sequence(phase, cells) for phase in (0, np.pi / 2)))
            unbalances[tuple(columns)] = np.median(size / (abs(cells[:, ::2]).mean(axis=1) + 1e-300))
    taken: set[int] = set()
    for best in sorted(unbalances, key=unbalances.__getitem__):
        if unbalances[best] < _UNBALANCE and taken.isdisjoint(best):
            taken.update(best)
            yield from (real.law(best, partial(_zero_sequence, phase)) for phase in (0, np.pi / 2))


def _zero_sequence(phase: float, cells: np.ndarray) -> np.ndarray:
    """One component of the sum of three phasors, in a frame of reference that turns with them."""
    sizes, angles = cells[..., ::2], cells[..., 1::2]
    return (sizes * np.cos(angles - angles.mean(axis=-1, keepdims=True) - phase)).sum(axis=-1)
