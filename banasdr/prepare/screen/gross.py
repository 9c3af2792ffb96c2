"""Gross errors: the probability that a reading is bad, under the prior in `benchmarks/prior/`.

Exact inference under that prior is out of reach, so it is amortised: small networks were trained on draws from it.
Each pass judges a cell by the readings that the last pass believed, which peels dense errors off the signal.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from banasdr.prepare.screen import features
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.gate import candidates
from banasdr.prepare.screen.neighbours import CONTEXT, FlatSeries, Neighbours, quantum
from banasdr.prepare.screen.veto import SUSPECT, Veto
from banasdr.series import robust

Network = Sequence[np.ndarray]
"""The layers of a perceptron, each (output, input + 1), with the biases last."""

PASSES = 5
_SETTLED, _DISTRUSTED = 9.0, -1.0
"""Log-odds, either way, past which a reading is not judged again; and above which no other is judged by it."""
_CALM, _DWARFS, _LEAPS = 16, 40, 5
"""Readings on either side. Of their steps: times the largest, a pulse's rise and fall; times the usual, a leap."""
_BATCH, _CELLS = 2048, 4_000_000
"""Candidates that fit the cache, and cells that bound the memory."""


@cache
def trained() -> list[Network]:
    """For the first pass, for the others, and for the last word. `python -m benchmarks.train_screen` makes them."""
    with files(__package__).joinpath("networks.npz").open("rb") as file, np.load(file) as saved:
        passes = sorted({name[0] for name in saved})
        return [[saved[name].astype(np.float32) for name in sorted(saved) if name[0] == number] for number in passes]


def log_odds(network: Network, table: np.ndarray) -> np.ndarray:
    """Of each column of a (feature, cell) table. It takes JAX's arrays too, which is how it is trained."""
    for layer in network[:-1]:
        table = layer[:, :-1] @ table + layer[:, -1:]
        table = table * (table > 0)
    return network[-1][0, :-1] @ table + network[-1][0, -1]


class Beliefs:
    """The candidates of a recording, and the log-odds that each is bad."""

    def __init__(self, cells: FlatSeries, fleet: Fleet, rate: float, at: np.ndarray) -> None:
        self.at = at
        self.odds = np.zeros(len(self.at), np.float32)
        self._cells, self._passes = cells, 0
        if not len(self.at):
            return
        self._neighbours, self._ignored = Neighbours(cells), self.at[:0]
        parts = []
        for index in _batches(np.arange(len(self.at))):
            own, near = features.describe(self._neighbours, self.at[index])
            parts.append((*own, *features.support(near, own)))
        *fields, signed, sizes = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        self._raw = features.Standing(*fields)
        self._standing = features.Standing(*(each.copy() for each in fields))
        self._signed = np.vstack([self._raw.signed, signed])
        identity = features.identity(*cells.place(self.at), cells, fleet, rate)
        likeness = features.likeness(self.at, abs(self._raw.error), cells, fleet)
        self._sizes = np.vstack([self._raw.sizes, sizes, np.array([*identity, *likeness], np.float32)])
        self._context = features.Context(self.at, cells, fleet)

    @property
    def probability(self) -> np.ndarray:
        return _probability(self.odds)

    def tables(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The candidates that are still in question, in batches, each with its (feature, cell) table."""
        if not len(open_ := np.flatnonzero(abs(self.odds) < _SETTLED)):
            return
        now, bad = self._standing, self.probability
        if not np.array_equal(ignored := self.at[self.odds > _DISTRUSTED], self._ignored):
            self._neighbours, self._ignored = Neighbours(self._cells, ignored), ignored
            for index in _batches(open_):
                for whole, part in zip(now, features.describe(self._neighbours, self.at[index])[0], strict=True):
                    whole[..., index] = part
        if not self._passes:  # the first guess: whatever stands out may be bad
            bad = 1 - 1 / (1 + np.square(now.error / 6))
        self._context.believe(bad, now)
        for index in _batches(open_):
            own = features.Standing(*(each[..., index] for each in now))
            sign = np.where(own.error < 0, np.float32(-1), np.float32(1))
            rows = [
                sign,
                self.odds[index].clip(-12, 12) / 4,
                np.log(own.noise / self._raw.noise[index]).clip(-9, 9) / 2,
            ]
            rows += features.level(self._cells.flat[self.at[index]], own)
            parts = [self._signed[:, index] * sign, self._sizes[:, index], np.array(rows, np.float32)]
            parts += [own.signed * sign, own.sizes] if self._passes else []
            yield index, np.vstack([*parts, self._context.features(index)])

    def revise(self, network: Network, tables: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        odds = self.odds.copy()
        for index, table in tables:
            odds[index] = log_odds(network, table)
        self.odds, self._passes = odds, self._passes + 1


def find_gross_errors(cells: FlatSeries, fleet: Fleet, rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The candidates, the probability of each, and whether the veto lets it be replaced."""
    at, odds = _in_blocks(cells, fleet, rate, trained())
    lone = _lone_pulses(cells, at, odds[-1] < _SETTLED)
    odds[-1, lone] = _SETTLED
    suspect, table = evidence(cells, fleet, at, odds)
    final, passes = odds[-1].copy(), np.zeros(len(at), bool)
    final[suspect], passes[suspect] = log_odds(trained()[2], table), table[0] > 0
    final[lone] = np.maximum(final[lone], _SETTLED)
    return at, _probability(final), passes


def _lone_pulses(cells: FlatSeries, at: np.ndarray, open_: np.ndarray) -> np.ndarray:
    """Those of the `open_` candidates that dwarf their channel's steps for one frame, while no other one leaps.

    The prior has events that show on one channel only, so the networks never rule one out. That is left to the veto.
    """
    if not open_.any():
        return at[:0]
    (pulses, leaps), neighbours = np.zeros((2, len(at)), bool), Neighbours(cells)
    for index in _batches(np.flatnonzero(open_)):
        delta = (near := neighbours.around(at[index], _CALM)[0]).delta
        steps, before, after = np.diff(delta), delta[:, _CALM - 1], delta[:, _CALM]
        # Where one side is out of sight, the reading may be a pulse.
        up, down = np.where(np.isnan(before), -after, -before), np.where(np.isnan(after), before, after)
        steps[:, _CALM - 1] = np.nan
        middle, most = robust.median(steps), robust.largest(steps)
        pulses[index] = (most > 0) & (abs(up - down) > _DWARFS * np.maximum(most, abs(up + down)))
        usual = np.fmax(robust.quantiles(abs(steps - middle[:, None]), 0.8)[0], np.nan_to_num(quantum(near), posinf=0))
        leaps[index] = np.fmax(abs(up - middle), abs(down - middle)) > _LEAPS * usual
    frame = cells.place(at)[1]
    return np.flatnonzero(pulses & (np.bincount(frame, leaps | pulses)[frame] == 1))


def judge(cells: FlatSeries, fleet: Fleet, rate: float, networks: Sequence[Network]) -> tuple[np.ndarray, np.ndarray]:
    """The candidates, and their log-odds after each pass, as (pass, cell)."""
    beliefs, odds = Beliefs(cells, fleet, rate, candidates(cells, fleet)), []
    for number in range(PASSES):
        beliefs.revise(networks[min(number, 1)], beliefs.tables())
        odds.append(beliefs.odds)
    return beliefs.at, np.array(odds)


def evidence(cells: FlatSeries, fleet: Fleet, at: np.ndarray, odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which candidates are suspects, and the last network's table for them: the veto's findings, and the passes'."""
    suspect = _probability(odds[-1]) >= SUSPECT
    passes, plain, _ = Veto(cells, fleet, at[suspect]).findings()
    opinions = odds[[0, -2, -1]][:, suspect].clip(-_SETTLED, _SETTLED)
    return suspect, np.vstack([passes, passes & plain, opinions, opinions * (passes & plain)]).astype(np.float32)


def _in_blocks(
    cells: FlatSeries, fleet: Fleet, rate: float, networks: Sequence[Network]
) -> tuple[np.ndarray, np.ndarray]:
    length = max(_CELLS // len(fleet.station), 8 * CONTEXT)
    if cells.frames <= length + 2 * CONTEXT:
        return judge(cells, fleet, rate, networks)
    parts = []
    for start in range(0, cells.frames, length):
        first = max(start - CONTEXT, 0)
        block = FlatSeries(cells.grid[:, first : start + length + CONTEXT], fleet.period)
        at, odds = judge(block, fleet, rate, networks)
        channel, frame = block.place(at)
        own = (frame + first >= start) & (frame + first < start + length)
        parts.append((cells.name(channel, frame + first)[own], odds[:, own]))
    at, odds = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    return np.sort(at), odds[:, at.argsort()]


def _probability(odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-odds.clip(-30, 30)))


def _batches(index: np.ndarray) -> list[np.ndarray]:
    return [index[first : first + _BATCH] for first in range(0, len(index), _BATCH)]
