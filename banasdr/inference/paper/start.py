"""From a window of readings to the arguments of a model: the start, and the constants that the data decide."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from banasdr.inference.dynamics import DynamicsEngine
from banasdr.inference.dynamics.solution import Solution
from banasdr.inference.paper.options import PaperOptions
from banasdr.inference.paper.outline import outline
from banasdr.inference.posterior import Problem
from banasdr.models.dynamics import SHOCKS
from banasdr.models.hankel import Array, hankel
from banasdr.models.inputs import Channels, Data, Hyperparameters
from banasdr.models.kernels import KERNELS, gaussian
from banasdr.models.whitening import Whitened
from banasdr.series.axes import Mask
from banasdr.series.gaps import Bridges
from banasdr.series.runs import longest_blackout

_WINDOWS = (10, 30, 60)
"""Few, because each compiles a program."""
_LEAST_ENTRIES = 60
_RANKS = {"tuned": 30, "svi": 30, "nuts": 4}
"""Atoms beyond those that the data pin down are nearly free, and NUTS cannot mix over them."""
_WIDTH_PER_ENTRY = 20.0
_STIFFNESS = 2.0
_LENGTH_STEP = 320
_LEAST_VARIANCE = 1e-6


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
    problem, options = Problem.of(readings), options or PaperOptions()
    doubted = ~np.isnan(readings) & (False if suspect is None else suspect)
    problem = replace(problem, trusted=np.full(readings.shape, suspect is None))
    return inputs_with_default(problem, doubted, options)[:2]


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
    start = Bridges.over(good).interpolate(np.where(good, readings, 0.0))
    if pinned and default is not None:
        start = default.mean
    window = int(min(options.window or choose_window(~good), max(frames // 2, 1)))
    rank = int(min(options.rank or _RANKS[options.method], frames - window + 1))
    width = options.width or _WIDTH_PER_ENTRY * window * channels
    anchors, misfit = _anchors(hankel(start, window), rank, width)
    # The misfit is |residual|² / c, so this weight gives each entry of a column the precision of its residual.
    weight = _STIFFNESS / (misfit / (window * channels) + _LEAST_VARIANCE / width)
    # The factor counts a cell n2 times. Readings can be counted as often, but the default counts once.
    weight /= window if pinned else 1
    reading_weight = options.reading_weight or (1 if pinned else window)
    noise = np.array(
        [_noise_variance(np.flatnonzero(use), row[use]) for row, use in zip(readings.T, good.T, strict=True)]
    )
    # The factor has no normaliser, so a vague prior would let γy fall until the signal is flat and all else is noise.
    noise_shape = options.noise_shape or reading_weight * frames
    suspect = observed & (doubted if pinned else ~problem.trusted)
    hyper = Hyperparameters(
        kept=np.ones(rank, bool),
        width=float(width),
        weight=float(options.weight or weight),
        reading_weight=float(reading_weight),
        signal_precision=float(options.signal_precision),
        atom_precision=float(options.atom_precision),
        coefficient_precision=float(options.coefficient_precision),
        noise_shape=float(noise_shape),
        noise_rate=np.full(channels, options.noise_rate or noise_shape * noise, float),
        error_shape=float(options.error_shape),
        error_rate=float(options.error_rate),
        window=window,
        kernel=KERNELS[options.kernel] if isinstance(options.kernel, str) else _Pairwise(options.kernel),
        bad_data=bool(suspect.any()),
        pinned=pinned,
    )
    cells = np.nan_to_num(readings), observed, suspect, start, noise, np.ones(frames, bool), anchors
    return Data(*cells, Channels(problem.channels), problem.centre, problem.scale, default, dict(problem.others)), hyper


def padded(data: Data) -> Data:
    """Lengthened by frames that no term but their prior reads, so that most lengths share a compiled program."""
    extra = -len(data.real) % _LENGTH_STEP
    per_frame = {name: getattr(data, name) for name in ("readings", "observed", "suspect", "start", "real")}
    return data._replace(
        channels=Channels(),
        dynamics=None,
        others={},
        **{name: np.pad(array, [(0, extra), (0, 0)][: array.ndim]) for name, array in per_frame.items()},
    )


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


def _noise_variance(time: np.ndarray, values: np.ndarray) -> float:
    """From divided differences of five readings in a row, in which any cubic cancels and white noise is left."""
    if len(time) < 5:
        return 1e-3
    times = sliding_window_view(time, 5)
    weights = 1 / (times[:, :, None] - times[:, None, :] + np.eye(5)).prod(2)
    squares = (weights * sliding_window_view(values, 5)).sum(1) ** 2 / (weights**2).sum(1)
    return squares.mean() + _LEAST_VARIANCE


@dataclass(frozen=True)
class _Pairwise:
    """A user's function of two columns as a kernel. Equal functions give equal kernels, which compile once."""

    function: Callable[[Array, Array], Array]

    def __call__(self, a: Array, b: Array, width: Array) -> Array:
        function = jnp.vectorize(self.function, signature="(d),(d)->()")
        return function(a[..., :, None, :] / width**0.5, b[..., None, :, :] / width**0.5)
