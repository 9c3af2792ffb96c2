"""Fit one window: unwrap, standardise, run the engine, and undo. A pure function of the window's segment.

Whatever the model, doubts then widen its fit, a wrong clock is turned back, and P and Q follow the phasors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby

import numpy as np
from numpy.random import Generator
from threadpoolctl import ThreadpoolController

from banasdr.channels import Channel
from banasdr.defaults import MIN_READINGS
from banasdr.errors import FitError
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Reason
from banasdr.inference.posterior import Draws, Engine, FitTrace, Posterior, Problem
from banasdr.inference.ties import exact_powers
from banasdr.prepare.discrete import fill_discrete, find_discrete
from banasdr.prepare.health import find_sick
from banasdr.prepare.screen import vetoed
from banasdr.prepare.segment import Segment
from banasdr.repair.settings import Settings
from banasdr.repair.windows import Window
from banasdr.series.angles import periods, shortest, unwrap, wrap
from banasdr.series.axes import Mask, Values
from banasdr.series.gaps import interpolate

_AMPLE_READINGS = 60
"""Besides `MIN_READINGS`, a channel needs good readings in a tenth of its window, or this many."""
_MOST_FITS = 3
_NEWTON_STEPS = 3


@dataclass(frozen=True)
class Fit:
    """What is kept of a window's fit, besides its cells. Arrays are per channel, in the input's units."""

    scale: np.ndarray
    noise: np.ndarray
    """The standard deviation of a reading about the signal."""
    floor: np.ndarray
    """Zero for a magnitude, and minus infinity for anything else."""
    low: np.ndarray
    """Where an angle's range begins. NaN for a channel that does not wrap."""
    degrees_of_freedom: float = np.inf
    trace: FitTrace = field(default_factory=FitTrace)
    error: Exception | None = None


@dataclass(frozen=True)
class Estimate:
    """The cells of a window's `reach`, in the input's units. NaN for a channel with too little data."""

    fit: Fit
    mean: np.ndarray
    std: np.ndarray
    bad_probability: np.ndarray
    posterior: Posterior | None = None
    """The engine's own, over the window's span and the channels that vary."""
    deviations: Callable[[Generator, Draws | None, int, np.ndarray, np.ndarray], Draws] | None = None
    """Given draws of that, or else a count, and frames and channels: those cells, (draw, cell), less `mean`."""


def fit_window(window: Window, segment: Segment, settings: Settings, keep_draws: bool = False) -> Estimate:
    """A failure of the engine is returned in `fit.error`, so that it spoils no other window."""
    segment, judges = segment.rows(window.span.start, window.span.stop), getattr(settings.engine, "judges", False)
    screened = settings.judge != "model"
    for _ in range(_MOST_FITS if judges else 1):
        estimate, probability = _fit_once(window, segment, settings, judges, screened, keep_draws)
        # Bad readings that this fit began by believing have set its scale, and bent its start.
        if not ((probability >= CLEARLY_BAD) & (segment.doubt < DOUBTFUL)).any():
            break
        segment, screened = replace(segment, doubt=probability), True
    return estimate


def _fit_once(
    window: Window, segment: Segment, settings: Settings, judges: bool, screened: bool, keep_draws: bool
) -> tuple[Estimate, np.ndarray]:
    """The estimate, and the probability that each reading of the segment is bad."""
    ruled, channels = segment.ruled(), settings.channels
    values = np.where(ruled & (segment.doubt >= CLEARLY_BAD), np.nan, segment.values)
    good = ~np.isnan(values) & (ruled | (segment.doubt < DOUBTFUL))
    low = unwrap(values, good, channels, settings.rate)
    centre, scale, least = _moments(values, good)
    discrete = find_discrete(values, channels)
    scale[discrete] = 0
    magnitude = np.array([channel.quantity in ("vm", "im") for channel in channels])
    fit = Fit(scale, 0 * scale, np.where(magnitude & (least >= 0), 0, -np.inf), low)

    live, probability, posterior = scale > 0, segment.doubt.copy(), None
    trusted = ruled | settings.protected(segment.start, segment.stop)[:, None]
    doubted = ~trusted & (segment.doubt >= DOUBTFUL) & (segment.doubt < CLEARLY_BAD) & (not judges)
    try:
        if live.any():
            shown = np.where(doubted, np.nan, values) if doubted.any() else values
            doubt = np.where(trusted | doubted, 0, segment.doubt)
            shuns = getattr(settings.engine, "shuns", False) and settings.bad_data != "off"
            sick = find_sick(segment, channels, settings.rate) if shuns else frozenset()
            seed = (settings.seed + window.core.start) % 2**31
            raw = Problem(shown, doubt, trusted, channels, centre, scale, settings.rate, seed, screened, sick=sick)
            posterior = _run(settings.engine, raw)
    except Exception as error:
        fit = replace(fit, trace=FitTrace(converged=False), error=error)
    # A constant channel is its own estimate, and never reaches the engine.
    mean, std = np.tile(centre, (len(values), 1)), np.tile(0 * scale, (len(values), 1))
    if posterior is None:
        mean[:, live] = std[:, live] = np.nan
    else:
        mean[:, live] += posterior.mean * scale[live]
        std[:, live] = np.sqrt(posterior.variance) * scale[live]
        probability[:, live] = np.where((trusted | doubted)[:, live], probability[:, live], posterior.bad_probability)
        if (proposed := (probability >= CLEARLY_BAD) & (segment.doubt < CLEARLY_BAD)).any():
            probability[proposed] = vetoed(segment.values, channels, probability)[proposed]
        fit.noise[live] = np.sqrt(posterior.noise_variance) * scale[live]
        fit = replace(fit, degrees_of_freedom=posterior.degrees_of_freedom, trace=posterior.trace)
        posterior = posterior if keep_draws else None  # to free its memory

    balance = _PowerBalance(values, ~np.isnan(values) & (probability < CLEARLY_BAD), std, channels)
    shift, spread = _allowance(replace(segment, doubt=probability), values, mean)
    spread[:, discrete] = 0
    mean, std = np.maximum(balance.settle(mean + shift), fit.floor), np.hypot(balance.narrow(std), spread)
    leads = _turn_back(segment, channels, mean, std)
    if discrete.any():
        words = np.array([channel.is_status for channel in channels])
        mean[:, discrete] = fill_discrete(np.where(probability < CLEARLY_BAD, values, np.nan)[:, discrete])
        mean[:, words] = values[:, words]  # no STAT word is made up
        std[:, discrete] = 0 * mean[:, discrete]

    def deviations(rng: Generator, draws: Draws | None, count: int, frames: np.ndarray, columns: np.ndarray) -> Draws:
        if posterior is None:
            return Draws(*np.zeros((2, count, len(frames))))
        with _threads(Draws).limit(limits=1, user_api="blas"):
            draws = draws or posterior.draw(rng, count)
        place, rows = np.cumsum(live) - 1, frames - segment.start  # a constant takes a neighbour's place, times zero
        columns = leads[rows, columns]
        doubt = spread[rows, columns] * rng.standard_normal((count, len(scale)))[:, columns] if spread.any() else 0
        at = rows, place[columns]
        signal, readings = ((part[:, *at] - posterior.mean[at]) * scale[columns] for part in draws)
        if balance.laws:
            whole = balance.settle(mean + (draws.readings - posterior.mean)[..., place] * scale)
            readings = whole[:, rows, columns] - mean[rows, columns]
        return Draws(signal + doubt, readings + doubt)

    reach = slice(window.reach.start - segment.start, window.reach.stop - segment.start)
    estimate = Estimate(fit, wrap(mean[reach].copy(), low, periods(channels)), std[reach], probability[reach])
    return replace(estimate, posterior=posterior, deviations=deviations) if keep_draws else estimate, probability


def _moments(values: np.ndarray, good: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean, standard deviation and least of the good cells. NaN where there are too few; a constant's are exact."""
    count, readings = good.sum(axis=0), np.where(good, values, np.nan)
    least = np.fmin.reduce(readings)
    least[count < max(MIN_READINGS, min(len(values) // 10, _AMPLE_READINGS))] = np.nan
    spread = np.fmax.reduce(readings) - least
    # Dividing by the spread first keeps the squares of very large and very small units finite.
    unit = np.where(good, (values - least) / np.where(spread > 0, spread, 1), 0)
    middle = unit.sum(axis=0) / np.maximum(count, 1)
    variance = (((unit - middle) * good) ** 2).sum(axis=0) / np.maximum(count, 1)
    return least + middle * spread, np.sqrt(variance) * spread, least


def _run(engine: Engine, raw: Problem) -> Posterior:
    """On the channels that vary, standardised. The `raw` problem has them all, in the input's units."""
    live, still = np.flatnonzero(raw.scale > 0), np.flatnonzero(raw.scale == 0)
    with np.errstate(over="ignore"):  # a bad reading may be the largest float, and its square must stay finite
        readings = ((raw.readings.take(live, axis=1) - raw.centre[live]) / raw.scale[live]).clip(-1e100, 1e100)
    problem = replace(
        raw,
        readings=readings,
        doubt=raw.doubt.take(live, axis=1).astype(float),
        trusted=raw.trusted.take(live, axis=1),
        channels=tuple(raw.channels[index] for index in live),
        centre=raw.centre[live],
        scale=raw.scale[live],
        others={raw.channels[index].name: interpolate(raw.readings[:, [index]])[:, 0] for index in still},
    )
    with _threads(type(engine)).limit(limits=1, user_api="blas"):
        posterior = engine(problem)
    if not (np.isfinite(posterior.mean).all() and np.isfinite(posterior.variance).all()):
        raise FitError("the fit gave numbers that are not finite")
    return posterior


@cache
def _threads(_user: type) -> ThreadpoolController:
    """Finding the BLAS libraries takes milliseconds, so it is done once for each engine, which may load its own."""
    return ThreadpoolController()


def _allowance(segment: Segment, values: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shift and the further spread of each cell, from a mixture over whether the doubted readings are good.

    `values` are the unwrapped readings. `mean` was fitted without the doubted gross errors, and with the other doubted
    readings, which may be a lasting state such as a dead bus. The effect of each fades out at the next good reading.
    """
    shift, spread = np.zeros((2, *mean.shape))
    kept = ~np.isnan(values) & (segment.doubt < CLEARLY_BAD)
    doubted = kept & (segment.doubt >= DOUBTFUL) & (segment.cause != Reason.STATUS_WORD.value)
    time, shown = np.arange(len(mean)), segment.ruled()
    for column in np.flatnonzero(doubted.any(axis=0) & (kept & ~doubted).any(axis=0) & ~np.isnan(mean[0])):
        rows = np.flatnonzero(kept[:, column])
        reading, sure, seen = values[rows, column], ~doubted[rows, column], shown[rows, column]
        bad = np.where(sure, 0, segment.doubt[rows, column])
        error = reading - np.where(seen, np.interp(rows, rows[sure], reading[sure]), mean[rows, column])
        shift[:, column] = np.interp(time, rows, np.where(sure | seen, 0, (1 - bad) * error))
        spread[:, column] = np.interp(time, rows, np.sqrt(bad * np.where(seen, 1, 1 - bad)) * abs(error))
    return shift, spread


def _turn_back(segment: Segment, channels: Sequence[Channel], mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Give the angles that a PMU read on a wrong clock one rotation a frame, in place, which keeps their differences.

    The rotation is that of the angle which the fit is surest of. Returns the column that each cell follows.
    """
    period, leads = periods(channels), np.tile(np.arange(len(channels)), (len(mean), 1))
    wrong = (segment.cause == Reason.CLOCK_FAULT.value) & (segment.doubt >= CLEARLY_BAD) & (std > 0) & (period > 0)
    stations = np.array([channel.station for channel in channels])
    for station in np.unique(stations[wrong.any(axis=0)]):
        own = wrong & (stations == station)
        row, column = np.nonzero(own)
        lead = leads[row, column] = np.where(own, std / np.where(period, period, 1), np.inf).argmin(axis=1)[row]
        scale = period[column] / period[lead]
        turned = segment.values[row, column] - (segment.values[row, lead] - mean[row, lead]) * scale
        mean[row, column] += shortest(turned - mean[row, column], period[column])
        std[row, column] = std[row, lead] * scale
    return leads


class _PowerBalance:
    """Where the recording's own P and Q follow exactly from its phasors, fills and draws are made to."""

    def __init__(self, values: Values, kept: Mask, std: Values, channels: Sequence[Channel]) -> None:
        self._values, self._kept, self._std = values, kept, std
        self.laws = exact_powers(np.where(kept & ~np.isnan(std[0]), values, np.nan), channels)
        self._stations = [list(laws) for _, laws in groupby(self.laws, lambda law: channels[law.columns[0]].station)]

    def settle(self, estimate: np.ndarray) -> np.ndarray:
        """Move the fills of (..., time, channel) values, each as far as it is uncertain, until the laws hold."""
        for laws in self._stations:
            columns = np.unique([law.columns for law in laws])
            at = np.flatnonzero(~self._kept[:, columns].all(axis=1))[:, None], columns
            cells = np.where(self._kept[at], self._values[at], estimate[..., *at])
            std, misfit = np.where(self._kept[at], 0, self._std[at]), np.diag([law.misfit for law in laws])
            for _ in range(_NEWTON_STEPS):
                residuals, slopes = np.zeros((*cells.shape[:-1], len(laws), 1)), np.zeros((*cells.shape, len(laws)))
                for row, law in enumerate(laws):
                    own = columns.searchsorted(law.columns)
                    residuals[..., row, 0], change, _ = law.about(cells[..., own], 1e-3 * std[:, own])
                    slopes[..., own, row] = 1e3 * change
                cells -= std * (slopes @ np.linalg.solve(slopes.mT @ slopes + misfit**2, residuals))[..., 0]
            estimate[..., *at] = np.where(self._kept[at], estimate[..., *at], cells)
        return estimate

    def narrow(self, std: Values) -> Values:
        """A power whose phasors were all read is as certain as its law."""
        std = std.copy() if self.laws else std
        for law in self.laws:
            *phasors, power = law.columns
            implied = self._kept[:, phasors].all(axis=1) & ~self._kept[:, power]
            std[implied, power] = np.minimum(std[implied, power], law.misfit)
        return std
