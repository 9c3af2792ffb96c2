"""What the ways of fitting have in common."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from banasdr.inference.posterior import FitTrace
from banasdr.series.axes import PerChannel, Values

Drawn = dict[str, np.ndarray]
"""Draws of some sites, along the first axis."""


class Chains(NamedTuple):
    """Draws of every site, chain after chain. Variational draws are one chain, and have no `stats`."""

    sites: Drawn
    trace: FitTrace
    chains: int = 1
    stats: Mapping[str, np.ndarray] = {}

    def draw(self, rng: np.random.Generator, count: int, everything: bool) -> Drawn:
        held = len(self.sites["signal"])
        rows = np.arange(held) if everything and self.stats else np.resize(rng.permutation(held), count)
        return {name: self.sites[name][rows] for name in (self.sites if everything else ["signal"])}


class Fit(NamedTuple):
    """A posterior of the signal, before calibration. Arrays are NumPy's."""

    mean: Values
    variance: Values
    noise_variance: PerChannel
    trace: FitTrace
    draw: Callable[[np.random.Generator, int, bool], Drawn]
    """Given a count: the signal or, if the last argument is true, every site. Markov chains then come whole."""
    chains: int = 1
    stats: Mapping[str, np.ndarray] = {}
