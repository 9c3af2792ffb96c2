"""All that each window's posterior can give ArviZ: its other variables, its prior, and the density of each reading."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special, stats

from banasdr.inference.posterior import Sample, Site
from banasdr.repair.draws import CellDraws, Request, for_windows
from banasdr.repair.whole import WholeRepair
from banasdr.repair.windows import Window
from banasdr.series.angles import periods, shortest
from banasdr.series.axes import Mask, PerCell

CELL = ("cell",)
"""The one axis of a site that had a value for each cell, and is now cut down to those that were asked for."""
_TAILS = 5


class Likelihood(NamedTuple):
    """(draw, cell), in the input's units. NaN where there is no reading to score."""

    log_density: np.ndarray
    errors: np.ndarray
    """A replicate of the reading, less the reading."""


class WindowSample(NamedTuple):
    window: Window
    cells: CellDraws
    live: np.ndarray
    """The channels that the sites run over."""
    sample: Sample | None = None
    """None if no channel varies."""
    likelihood: Likelihood | None = None


def sample_windows(
    repair: WholeRepair, wanted: Mask, frames: range, count: int, seed: int | None, prior: bool
) -> Iterator[WindowSample]:
    """With `prior`, a prior that can be drawn from is."""
    return for_windows(partial(_sample, with_prior=prior), repair, wanted, frames, count, seed)


def _sample(request: Request, with_prior: bool) -> WindowSample:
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
    quantiles = np.tile(special.ndtri((np.arange(count) + 0.5) / count)[:, None], channel.max() + 1)
    scale = std * np.sqrt(1 - 2 / _TAILS) * np.exp(rng.permuted(quantiles, axis=0) / frames**0.5)[:, channel]
    return Likelihood(stats.t.logpdf(miss, _TAILS, scale=scale), scale * rng.standard_t(_TAILS, scale.shape) - miss)
