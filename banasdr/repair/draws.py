"""Joint draws of a whole result. Windows are fitted again as needed, so that a result holds no factorisations."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from banasdr.errors import FitError, InputError, check_count
from banasdr.flags import Flag
from banasdr.inference.posterior import Draws, Sample, Site
from banasdr.prepare.segment import Segment
from banasdr.repair.cells import WholeRepair, overlap
from banasdr.repair.fitting import Estimate, Fit, fit_window
from banasdr.repair.settings import Settings
from banasdr.repair.windows import Window
from banasdr.series.angles import periods, shortest, wrap
from banasdr.series.axes import Mask, PerCell, Trajectories

Answer = TypeVar("Answer")

MAX_GIGABYTES = 8
_BATCH_VALUES = 4_000_000
CELL = ("cell",)
"""The one axis of a site that had a value for each cell, and is now cut down to those that were asked for."""
_TAILS = 5


class CellDraws(NamedTuple):
    """Draws, (draw, cell), of some of one window's cells. Angles lie about the wrapped mean, and are not wrapped."""

    frame: np.ndarray
    channel: np.ndarray
    signal: np.ndarray
    readings: np.ndarray
    noise: np.ndarray
    low: np.ndarray
    """Per channel, where an angle's range begins."""


def check_draws(count: int, values_each: int) -> None:
    check_count("the number of draws", count)
    if (size := 8e-9 * count * values_each) > MAX_GIGABYTES:
        raise InputError(f"{count} draws would take {size:.0f} GB: ask for fewer, or for a span of time")


class Request(NamedTuple):
    """Some cells of one window, to draw. `mean` and `std` are the result's, which an earlier release may have made."""

    window: Window
    segment: Segment
    settings: Settings
    at: tuple[np.ndarray, np.ndarray]
    mean: PerCell
    std: PerCell
    fit: Fit
    draws: int
    seed: int
    estimate: Estimate | None

    def refit(self) -> tuple[Estimate, Generator]:
        estimate = self.estimate or fit_window(self.window, self.segment, self.settings, keep_draws=True)
        if isinstance(estimate.fit.error, InputError):
            raise estimate.fit.error
        if estimate.fit.error is not None:
            raise FitError(f"the fit at frame {self.window.core.start} could not be repeated: {estimate.fit.error}")
        return estimate, np.random.default_rng([self.seed, self.window.core.start])

    def draw(self, estimate: Estimate, rng: Generator, draws: Draws | None = None) -> CellDraws:
        """From these `draws` of the engine's, or from new ones."""
        assert estimate.deviations is not None
        # An engine draws its whole window, of which few cells may be wanted, so it draws a few at a time.
        batch, (frame, channel) = max(_BATCH_VALUES // self.segment.values.size, 1), self.at
        counts = [len(draws.signal)] if draws else [min(batch, left) for left in range(self.draws, 0, -batch)]
        batches = [estimate.deviations(rng, draws, count, frame, channel) for count in counts]
        refitted = estimate.std[frame - self.window.reach.start, channel]
        gain = np.divide(self.std, refitted, out=np.ones(len(frame)), where=refitted > 0)
        signal, readings = (
            np.maximum(self.mean + np.concatenate(parts) * gain, self.fit.floor[channel])
            for parts in zip(*batches, strict=True)
        )
        return CellDraws(frame, channel, signal, readings, self.fit.noise[channel], self.fit.low)


def for_windows(
    task: Callable[[Request], Answer], repair: WholeRepair, wanted: Mask, frames: range, count: int, seed: int | None
) -> Iterator[Answer]:
    """`task` of a request for each window: for the cells of `frames` that are `wanted`, and that have an estimate."""
    cells, seed = repair.cells, repair.settings.seed if seed is None else seed
    tasks = []
    for window, fit in sorted(cells.fits, key=lambda pair: pair[0].core.start):
        shared = overlap(window.reach, frames)
        if not shared:
            continue
        mask = wanted[shared.start - frames.start : shared.stop - frames.start] & window.owns(shared)
        row, channel = np.nonzero(mask & ~np.isnan(cells.mean[shared.start : shared.stop]))
        if len(row):
            at, seen = (row + shared.start, channel), (window, repair.seen_by(window), repair.settings)
            request = Request(*seen, at, cells.mean[at], cells.std[at], fit, count, seed, repair.only_estimate)
            tasks.append((None, (request,)))
    return (answer for _, answer in repair.workers().map(task, tasks, depth=2))


def _draw(request: Request) -> CellDraws:
    return request.draw(*request.refit())


def sample(repair: WholeRepair, frames: range, count: int, signal: bool, seed: int | None) -> Trajectories:
    cells = (repair.complete(frames) if signal else repair.cells).rows(frames)
    check_draws(count, cells.flags.size)
    wanted = cells.flags != Flag.UNRECOVERABLE.value if signal else cells.replaced()
    draws = np.repeat((cells.mean if signal else cells.repaired())[None], count, axis=0)
    period = periods(repair.settings.channels)
    for part in for_windows(_draw, repair, wanted, frames, count, seed):
        values = wrap(part.signal if signal else part.readings, part.low[part.channel], period[part.channel])
        draws[:, part.frame - frames.start, part.channel] = values
    return draws


class Likelihood(NamedTuple):
    """(draw, cell), in the input's units. NaN where there is no reading to score."""

    log_density: np.ndarray
    errors: np.ndarray
    """A replicate of the reading, less the reading."""


class WindowSample(NamedTuple):
    """All that a window's posterior can give ArviZ: its other variables, its prior, and each reading's density."""

    window: Window
    cells: CellDraws
    live: np.ndarray
    """The channels that the sites run over."""
    sample: Sample | None = None
    """None if no channel varies."""
    likelihood: Likelihood | None = None


def sample_window(request: Request, with_prior: bool) -> WindowSample:
    estimate, rng = request.refit()
    posterior, (frame, channel), scale = estimate.posterior, request.at, estimate.fit.scale
    if posterior is None:
        return WindowSample(request.window, request.draw(estimate, rng), np.empty(0, int))
    row, column, live = frame - request.window.span.start, np.cumsum(scale > 0)[channel] - 1, scale[channel] > 0

    def pick(values: np.ndarray) -> np.ndarray:
        return np.where(live, values[..., row, column], np.nan)

    def cut(sites: dict[str, Site]) -> dict[str, Site]:
        """The signal is in the input's units, and all else stays in the model's."""
        found = {name: Site(CELL, pick(s.values)) if s.dims == ("time", "channel") else s for name, s in sites.items()}
        if "signal" in found:
            moves = (found["signal"].values - pick(posterior.mean)) * scale[channel]
            found["signal"] = Site(CELL, request.mean + np.nan_to_num(moves))
        return found

    sample = posterior.sample(rng, request.draws) if posterior.sample else Sample(None, {}, 1, {}, {}, None)
    if with_prior and posterior.prior and not posterior.sample:
        sample.prior["signal"] = Site(("time", "channel"), posterior.prior(rng, request.draws))
    cells = request.draw(estimate, rng, sample.draws)
    readings = request.segment.values[frame - request.segment.start, channel]
    miss, likelihood = shortest(readings - request.mean, periods(request.settings.channels)[channel]), None
    if posterior.left_out:
        mean, variance = map(pick, posterior.left_out())
        # A doubted reading was hidden from the fit, so the fill is its forecast.
        miss += np.nan_to_num(pick(posterior.mean) - mean) * scale[channel]
        std = np.where(np.isnan(variance), request.std, np.sqrt(variance) * scale[channel])
        miss, std = np.where(live, miss, np.nan), np.where(live, std, 1)
        likelihood = _left_out(miss, std, channel, len(request.window.span), len(cells.signal), rng)
    elif sample.log_likelihood is not None:
        errors = cells.readings - request.mean - miss
        likelihood = Likelihood(pick(sample.log_likelihood) - np.log(np.where(live, scale[channel], 1)), errors)
    sample = sample._replace(draws=None, sites=cut(sample.sites), prior=cut(sample.prior), log_likelihood=None)
    return WindowSample(request.window, cells, np.flatnonzero(scale > 0), sample, likelihood)


def _left_out(miss: PerCell, std: PerCell, channel: PerCell, frames: int, count: int, rng: Generator) -> Likelihood:
    """Student-t about each reading's forecast from all the others. Draws differ in what the frames leave of its scale.

    That doubt is small, so importance sampling returns the exact density. Its draws are evenly spaced, which keeps
    ArviZ from taking their chance tail for a failure.
    """
    from scipy import special, stats  # slow to load, and only ArviZ data need them

    quantiles = np.tile(special.ndtri((np.arange(count) + 0.5) / count)[:, None], channel.max() + 1)
    scale = std * np.sqrt(1 - 2 / _TAILS) * np.exp(rng.permuted(quantiles, axis=0) / frames**0.5)[:, channel]
    return Likelihood(stats.t.logpdf(miss, _TAILS, scale=scale), scale * rng.standard_t(_TAILS, scale.shape) - miss)
