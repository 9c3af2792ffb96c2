"""Gross errors: the probability that a reading is bad, under the prior in `banasdr.simulate.prior`.

Exact inference under that prior is out of reach, so it is amortised: small networks were trained on draws from it.
Each pass judges a cell by the readings that the last pass believed, which peels dense errors off the signal.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from banasdr.prepare.screen import features
from banasdr.prepare.screen.context import Context
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.gate import candidates
from banasdr.prepare.screen.neighbours import Cells, Neighbours

Network = Sequence[np.ndarray]
"""The layers of a perceptron, each (output, input + 1), with the biases last."""

PASSES = 5
_SETTLED, _DISTRUSTED = 9.0, -1.0
"""Log-odds, either way, past which a reading is not judged again; and above which no other is judged by it."""
_BATCH = 2048


@cache
def trained() -> list[Network]:
    """The network of the first pass, and that of the others. `python -m benchmarks.train_screen` makes the file."""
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

    def __init__(self, cells: Cells, fleet: Fleet, rate: float, at: np.ndarray) -> None:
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
        self._context = Context(self.at, cells, fleet)

    @property
    def probability(self) -> np.ndarray:
        return 1 / (1 + np.exp(-self.odds.clip(-30, 30)))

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


def find_gross_errors(cells: Cells, fleet: Fleet, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """The candidates, and the probability of each."""
    beliefs = Beliefs(cells, fleet, rate, candidates(cells, fleet))
    for number in range(PASSES):
        beliefs.revise(trained()[min(number, 1)], beliefs.tables())
    return beliefs.at, beliefs.probability


def _batches(index: np.ndarray) -> list[np.ndarray]:
    return [index[first : first + _BATCH] for first in range(0, len(index), _BATCH)]
