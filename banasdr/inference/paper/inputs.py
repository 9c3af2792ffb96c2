"""From a window of readings to the arguments of a model, and what that model is made of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpyro import handlers
from numpyro.distributions import ImproperUniform
from numpyro.infer import init_to_feasible
from numpyro.primitives import Message

from banasdr.errors import InputError
from banasdr.inference.dynamics import DynamicsEngine
from banasdr.inference.dynamics.solution import Solution
from banasdr.inference.paper.options import PaperOptions, Program
from banasdr.inference.posterior import Problem
from banasdr.models.autoregression import Whitened
from banasdr.models.dynamics import SHOCKS
from banasdr.models.hankel import Array, hankel
from banasdr.models.inputs import Channels, Data, Hyperparameters
from banasdr.models.kernels import KERNELS, gaussian
from banasdr.series.axes import Mask
from banasdr.series.gaps import Bridges, longest_blackout

_WINDOWS = (10, 30, 60)
"""Few, because each compiles a program."""
_LEAST_ENTRIES = 60
_RANKS = {"tuned": 30, "svi": 30, "nuts": 4}
"""Atoms beyond those that the data pin down are nearly free, and NUTS cannot mix over them."""
_WIDTH_PER_ENTRY = 20.0
_STIFFNESS = 2.0
_LEAST_VARIANCE = 1e-6
_AS_GIVEN = ("signal_precision", "atom_precision", "coefficient_precision", "error_shape", "error_rate")
_EVENT_DIMS = {"atoms": "entry", "coefficients": "atom"}


def choose_window(lost: np.ndarray) -> int:
    """The shortest that reaches across every blackout, and whose columns have far more entries than there are atoms."""
    blackout = longest_blackout(lost)
    fitting = [window for window in _WINDOWS if 4 * window <= len(lost)] or [max(len(lost) // 4, 1)]
    least = max(blackout + 4, _LEAST_ENTRIES / lost.shape[1])
    return next((window for window in fitting if window >= least), fitting[-1])


def model_inputs(
    readings: np.ndarray, suspect: np.ndarray | None = None, options: PaperOptions | None = None
) -> tuple[Data, Hyperparameters]:
    """The arguments of any model and guide.

    `readings` is (time, channel) and standardised, with NaN gaps. With `suspect`, every reading gets a bad-data term,
    which starts at zero on all others.
    """
    problem = replace(Problem.of(readings), trusted=np.full(readings.shape, suspect is None))
    doubted = ~np.isnan(readings) & (False if suspect is None else suspect)
    return inputs_with_default(problem, doubted, options or PaperOptions())[:2]


def inputs_with_default(
    problem: Problem, doubted: Mask, options: PaperOptions
) -> tuple[Data, Hyperparameters, Solution]:
    """Only a trace can tell whether a model holds the default, so it is fitted for all."""
    solution = DynamicsEngine().solve(problem, doubted)[0]
    data, hyper = window_inputs(problem, doubted, options, solution.whitened())
    if SHOCKS in outline(options.program, data, hyper).latent:
        data, hyper = window_inputs(problem, doubted, options, data.dynamics, pinned=True)
    return data, hyper, solution


def window_inputs(
    problem: Problem, doubted: Mask, options: PaperOptions, default: Whitened | None = None, pinned: bool = False
) -> tuple[Data, Hyperparameters]:
    """The signal starts clear of the `doubted` readings. `pinned` is for a model that holds the `default`."""
    readings = problem.readings
    (frames, channels), observed = readings.shape, ~np.isnan(readings)
    good = observed & ~doubted
    start = default.mean if default and pinned else Bridges.over(good).interpolate(np.where(good, readings, 0.0))
    window = int(min(options.window or choose_window(~good), max(frames // 2, 1)))
    rank = int(min(options.rank or _RANKS[options.method], frames - window + 1))
    width = options.width or _WIDTH_PER_ENTRY * window * channels
    anchors, misfit = _anchors(hankel(start, window), rank, width)
    # The misfit is |residual|² / c, so this weight gives each entry of a column the precision of its residual.
    weight = _STIFFNESS / (misfit / (window * channels) + _LEAST_VARIANCE / width)
    # The factor counts a cell n2 times. Readings can be counted as often, but the default counts once.
    weight /= window if pinned else 1
    reading_weight = options.reading_weight or (1 if pinned else window)
    noise = np.array([_noise_variance(series) for series in np.where(good, readings, np.nan).T])
    # The factor has no normaliser, so a vague prior would let γy fall until the signal is flat and all else is noise.
    noise_shape = options.noise_shape or reading_weight * frames
    suspect = observed & (doubted if pinned else ~problem.trusted)
    given: dict[str, Array] = {name: float(getattr(options, name)) for name in _AS_GIVEN}
    hyper = Hyperparameters(
        kept=np.ones(rank, bool),
        width=float(width),
        weight=float(options.weight or weight),
        reading_weight=float(reading_weight),
        noise_shape=float(noise_shape),
        noise_rate=np.full(channels, options.noise_rate or noise_shape * noise, float),
        window=window,
        kernel=KERNELS[options.kernel] if isinstance(options.kernel, str) else _Pairwise(options.kernel),
        bad_data=bool(suspect.any()),
        pinned=pinned,
        **given,
    )
    cells = np.nan_to_num(readings), observed, suspect, start, noise, np.ones(frames, bool), anchors
    return Data(*cells, Channels(problem.channels), problem.centre, problem.scale, default, dict(problem.others)), hyper


def _anchors(columns: np.ndarray, rank: int, width: float) -> tuple[np.ndarray, float]:
    """Columns that span the rest in the lifted space, by a pivoted Cholesky factor; and the mean misfit left."""
    misfit, factor = np.ones(len(columns)), np.zeros((len(columns), rank))
    anchors = np.zeros(rank, int)
    for atom in range(rank):
        anchors[atom] = anchor = misfit.argmax()
        novel = gaussian(columns, columns[anchor, None], width)[:, 0] - factor @ factor[anchor]
        factor[:, atom] = novel / np.sqrt(max(misfit[anchor], 0) + 1e-12)
        misfit -= factor[:, atom] ** 2
    return anchors, max(misfit.mean(), 0)


def _noise_variance(series: np.ndarray) -> float:
    """From divided differences of five readings in a row, in which any cubic cancels and white noise is left."""
    if len(time := np.flatnonzero(~np.isnan(series))) < 5:
        return 1e-3
    times = sliding_window_view(time, 5)
    weights = 1 / (times[:, :, None] - times[:, None, :] + np.eye(5)).prod(2)
    squares = (weights * sliding_window_view(series[time], 5)).sum(1) ** 2 / (weights**2).sum(1)
    return squares.mean() + _LEAST_VARIANCE


@dataclass(frozen=True)
class _Pairwise:
    """A user's function of two columns as a kernel. Equal functions give equal kernels, which compile once."""

    function: Callable[[Array, Array], Array]

    def __call__(self, a: Array, b: Array, width: Array) -> Array:
        function = jnp.vectorize(self.function, signature="(d),(d)->()")
        return function(a[..., :, None, :] / width**0.5, b[..., None, :, :] / width**0.5)


class Outline(NamedTuple):
    """What a NumPyro model is made of, found by tracing it without computing anything."""

    latent: frozenset[str]
    dims: dict[str, tuple[str, ...]]
    """The names of the axes of each latent or deterministic site."""
    shapes: dict[str, tuple[int, ...]]
    observed: tuple[str, ...]
    factors: tuple[str, ...]
    """The terms of the density that are no distribution that could be drawn from."""
    has_params: bool
    likelihood: str | None
    """The site that gives each reading one density, counted once."""


def outline(program: Program, data: Data, hyper: Hyperparameters) -> Outline:
    sites: list[Message] = []

    def run() -> None:
        started = handlers.substitute(handlers.seed(program, 0), substitute_fn=init_to_feasible)
        sites.extend(handlers.trace(started).get_trace(data, hyper).values())

    with jax.enable_x64(True):  # JAX cannot trace in float32 an array that a float64 fit has closed over
        jax.eval_shape(run)
    drawn = [site for site in sites if site["type"] == "sample"]
    latent = [site for site in drawn if not site["is_observed"] and not site["infer"].get("is_auxiliary")]
    factors = [site for site in drawn if site["infer"].get("is_auxiliary") or isinstance(site["fn"], ImproperUniform)]
    if discrete := [site["name"] for site in latent if site["fn"].support.is_discrete]:
        raise InputError(f"the site {discrete[0]!r} is discrete: sum it out, as numpyro.distributions.Mixture does")
    observed = [site for site in drawn if site["is_observed"] and not site["infer"].get("is_auxiliary")]
    kept = [*latent, *(site for site in sites if site["type"] == "deterministic")]
    per_cell = [site for site in observed if np.shape(site["value"]) == site["fn"].batch_shape == data.readings.shape]
    once = [site["name"] for site in per_cell if site["scale"] is None or site["scale"] == 1]
    has_params = any(site["type"] == "param" for site in sites)
    # Importance sampling cannot leave a reading out if a latent value of its own has followed it.
    sparing = 2 * sum(np.size(site["value"]) for site in latent) < np.sum(data.observed)
    return Outline(
        frozenset(site["name"] for site in latent),
        {site["name"]: _dims(site, data) for site in kept},
        {site["name"]: np.shape(site["value"]) for site in kept},
        tuple(site["name"] for site in observed),
        tuple(site["name"] for site in factors),
        has_params,
        once[0] if len(once) == len(per_cell) == 1 and sparing and not (hyper.pinned or has_params) else None,
    )


def _dims(site: Message, data: Data) -> tuple[str, ...]:
    """A plate names its axis. Without one, a shape that is the window's, or part of it, does."""
    name, shape, (frames, channels) = site["name"], np.shape(site["value"]), data.readings.shape
    guesses = {(frames,): ["time"], (channels,): ["channel"], (frames, channels): ["time", "channel"]}
    dims = guesses.get(shape) or [f"{name}_dim_{axis}" for axis in range(len(shape))]
    if site["type"] == "sample":
        events = site["fn"].event_dim
        if events and name in _EVENT_DIMS:
            dims[-1] = _EVENT_DIMS[name]
        for plate in site["cond_indep_stack"]:
            if len(shape) >= events - plate.dim:
                dims[plate.dim - events] = plate.name
    return tuple(dims)
