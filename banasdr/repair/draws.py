"""Joint draws of a whole result. Windows are fitted again as needed, so that a result holds no factorisations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from banasdr.errors import FitError, InputError, check_count
from banasdr.flags import Flag
from banasdr.inference.posterior import Draws
from banasdr.prepare.segment import Segment
from banasdr.repair.cells import overlap
from banasdr.repair.fitting import Estimate, fit_window
from banasdr.repair.settings import Settings
from banasdr.repair.whole import WholeRepair
from banasdr.repair.windows import Window
from banasdr.series.angles import periods, wrap
from banasdr.series.axes import Mask, Trajectories

MAX_GIGABYTES = 8
_BATCH_VALUES = 4_000_000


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


def draw_cells(repair: WholeRepair, wanted: Mask, frames: range, count: int, seed: int | None) -> Iterator[CellDraws]:
    """Draw the cells of `frames` that the mask `wanted` marks, and that have an estimate."""
    cells, seed = repair.cells, repair.settings.seed if seed is None else seed
    tasks = []
    for window, fit in sorted(cells.fits, key=lambda pair: pair[0].core.start):
        shared = overlap(window.reach, frames)
        if not shared:
            continue
        mask = wanted[shared.start - frames.start : shared.stop - frames.start] & window.owns(shared)
        row, channel = np.nonzero(mask & ~np.isnan(cells.mean[shared.start : shared.stop]))
        if len(row):
            at = (row + shared.start, channel)
            task = window, repair.seen_by(window), repair.settings, at, cells.std[at], count, seed, repair.only_estimate
            tasks.append(((at, fit), task))
    for (at, fit), (signal, readings) in repair.workers().map(_deviations, tasks, depth=2):
        mean, floor = cells.mean[at], fit.floor[at[1]]
        signal, readings = np.maximum(mean + signal, floor), np.maximum(mean + readings, floor)
        yield CellDraws(*at, signal, readings, fit.noise[at[1]], fit.low)


def _deviations(
    window: Window,
    segment: Segment,
    settings: Settings,
    at: tuple,
    std: np.ndarray,
    count: int,
    seed: int,
    estimate: Estimate | None,
) -> Draws:
    """Draws less their mean. They get the result's own `std`, which an earlier release's model may have given."""
    estimate = estimate or fit_window(window, segment, settings, keep_draws=True)
    if isinstance(estimate.fit.error, InputError):
        raise estimate.fit.error
    if estimate.fit.error is not None or estimate.deviations is None:
        raise FitError(f"the fit at frame {window.core.start} could not be repeated: {estimate.fit.error}")
    # An engine draws its whole window, of which few cells may be wanted, so it draws a few at a time.
    rng, batch = np.random.default_rng([seed, window.core.start]), max(_BATCH_VALUES // segment.values.size, 1)
    batches = [estimate.deviations(rng, min(batch, count - done), *at) for done in range(0, count, batch)]
    refitted = estimate.std[at[0] - window.reach.start, at[1]]
    gain = np.divide(std, refitted, out=np.ones(len(std)), where=refitted > 0)
    return Draws(*(np.concatenate(parts) * gain for parts in zip(*batches, strict=True)))


def sample(repair: WholeRepair, frames: range, count: int, signal: bool, seed: int | None) -> Trajectories:
    cells = (repair.complete(frames) if signal else repair.cells).rows(frames)
    check_draws(count, cells.flags.size)
    wanted = cells.flags != Flag.UNRECOVERABLE.value if signal else cells.replaced()
    draws = np.repeat((cells.mean if signal else cells.repaired())[None], count, axis=0)
    period = periods(repair.settings.channels)
    for part in draw_cells(repair, wanted, frames, count, seed):
        values = wrap(part.signal if signal else part.readings, part.low[part.channel], period[part.channel])
        draws[:, part.frame - frames.start, part.channel] = values
    return draws
