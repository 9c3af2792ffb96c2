"""What every engine takes and returns. Arrays are in standardised units."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, NamedTuple, Protocol, get_args

import numpy as np

from banasdr.channels import Channel
from banasdr.errors import InputError, check_count
from banasdr.series.axes import Mask, PerChannel, PerFrame, Trajectories, Values


@dataclass(frozen=True)
class Problem:
    """One window of a recording, ready to fit. Every channel has readings, and they vary."""

    readings: Values
    """Unwrapped and standardised. NaN where there is none."""
    doubt: Values
    """The screen's probability that a reading is bad: every engine's start for the bad-data term."""
    trusted: Mask
    """True where a reading may not be judged bad. All true is the paper's missing-only mode."""
    channels: tuple[Channel, ...]
    centre: PerChannel
    scale: PerChannel
    """Per channel: `readings * scale + centre` is in the input's units."""
    rate: float = 30.0
    seed: int = 0
    screened: bool = False
    """Whether `doubt` comes from a search for bad readings. If not, an engine that `judges` makes its own."""
    others: Mapping[str, PerFrame] = field(default_factory=dict)
    """The window's constant and discrete channels, by name and in the input's units. They are not to be fitted."""
    sick: frozenset[str] = frozenset()
    """The stations that show a lasting fault here, if the engine `shuns` them. They are no guide to any other."""

    @classmethod
    def of(cls, readings: np.ndarray, seed: int = 0) -> "Problem":
        """Unlabelled readings that are already standardised, and all trusted."""
        shape, width = readings.shape, readings.shape[1]
        channels, trusted = tuple(Channel(str(index)) for index in range(width)), np.ones(shape, bool)
        return cls(readings, np.zeros(shape), trusted, channels, np.zeros(width), np.ones(width), seed=seed)


@dataclass(frozen=True)
class FitTrace:
    """How a fit went."""

    objective: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The ELBO after each step, or the engine's own objective where it has no ELBO."""
    converged: bool = True
    rank: int | None = None
    chosen: dict[str, float | str] = field(default_factory=dict)
    """Settings that the engine took from the data."""


class Draws(NamedTuple):
    """Joint over time and channels."""

    signal: Trajectories
    readings: Trajectories
    """What a working PMU would have read. Only cells without a good reading are used."""


class LeftOut(NamedTuple):
    """The forecast of each good reading from all the others."""

    mean: Values
    variance: Values


class Site(NamedTuple):
    """Draws of one variable, along the first axis of `values`."""

    dims: tuple[str, ...]
    """The names of the other axes."""
    values: np.ndarray


class Sample(NamedTuple):
    """Draws of every variable of a model, chain after chain."""

    draws: Draws | None
    """None if the signal is the only variable, so that any draws of it will do."""
    sites: dict[str, Site]
    """All but the signal."""
    chains: int
    stats: dict[str, Site]
    """The sampler's own record."""
    prior: dict[str, Site]
    """Empty if the model has a factor, which no draw from a prior would heed."""
    log_likelihood: Trajectories | None


@dataclass(frozen=True)
class Posterior:
    mean: Values
    """Of the signal (28)."""
    variance: Values
    """Of a reading (29): the signal's variance plus `noise_variance`."""
    noise_variance: PerChannel
    bad_probability: Values
    draw: Callable[[np.random.Generator, int], Draws]
    trace: FitTrace = field(default_factory=FitTrace)
    degrees_of_freedom: float = np.inf
    """A reading is Student-t about `mean`, with `variance` as its variance. Infinite is Gaussian."""
    left_out: Callable[[], LeftOut] | None = None
    prior: Callable[[np.random.Generator, int], Trajectories] | None = None
    """Draws from the signal's prior."""
    sample: Callable[[np.random.Generator, int], Sample] | None = None
    """For a model with more variables than the signal. Markov chains come whole, whatever the count."""


class Engine(Protocol):
    """A frozen dataclass whose fields are its options, so that it can be recorded and sent to a worker.

    One whose own model finds bad readings sets `judges`. It is shown the doubted readings too, and is run again while
    the veto passes new findings. If it also sets `screen` to false, nothing looks at the readings before it. One that
    must keep to a single process has an `in_step`, which runs a function on several tasks there. One that
    gains from longer windows where little is lost says in `joins` how many it takes as one.
    """

    @property
    def frames(self) -> int:
        """The length of window that it fits best. Longer recordings are cut to about this."""

    def __call__(self, problem: Problem) -> Posterior: ...


def check_options(engine: Any, may_be_zero: tuple[str, ...] = ()) -> None:
    """Each field that is declared an int, a float or a bool must be a count, a positive number or a switch."""
    for option in fields(engine):
        name, value, kinds = option.name, getattr(engine, option.name), get_args(option.type) or (option.type,)
        if value is option.default:
            continue
        zero = name in may_be_zero
        if int in kinds:
            check_count(name, value, least=0 if zero else 1)
        elif float in kinds and not (isinstance(value, Real) and (0 < float(value) < np.inf or (zero and value == 0))):
            raise InputError(f"{name} must be {'a number, 0 or more' if zero else 'a positive number'}, not {value!r}")
        elif bool in kinds and value not in (True, False):
            raise InputError(f"{name} must be True or False, not {value!r}")


def independent_draws(
    mean: Values, signal_variance: np.ndarray, noise_variance: np.ndarray, rng: np.random.Generator, count: int
) -> Draws:
    """Draws of a mean-field posterior. Bind the first three arguments to get a `Posterior.draw`."""
    signal = mean + np.sqrt(signal_variance) * rng.standard_normal((count, *mean.shape))
    return Draws(signal, signal + np.sqrt(noise_variance) * rng.standard_normal(signal.shape))


def heavy_tails(degrees_of_freedom: float, rng: np.random.Generator, count: int) -> Trajectories:
    """One scale for each trajectory, which makes every cell Student-t with the same variance, and keeps the ties."""
    return np.sqrt((degrees_of_freedom - 2) / rng.chisquare(degrees_of_freedom, (count, 1, 1)))


def standard_quantile(probability: float, degrees_of_freedom: float) -> float:
    """Of a Student-t scaled to unit variance. Infinite degrees of freedom give the Gaussian's."""
    from scipy.special import stdtrit  # `banasdr inspect` gets by without SciPy

    return float(stdtrit(degrees_of_freedom, probability) * np.sqrt(1 - 2 / degrees_of_freedom))
