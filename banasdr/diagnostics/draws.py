"""Joint draws of a whole result. Windows are fitted again as needed, so that a result holds no factorisations."""

from collections.abc import Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from banasdr.cells import Cells, overlap
from banasdr.errors import FitError, InputError
from banasdr.fitting import Estimate, fit_window
from banasdr.flags import Flag
from banasdr.inference.posterior import Draws
from banasdr.inference.windows import Window
from banasdr.prepare.angles import periods, wrap
from banasdr.prepare.sheet import Sheet
from banasdr.settings import Settings

if TYPE_CHECKING:
    from banasdr.result import Result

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


def check_count(count: int, values_each: int) -> None:
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"the number of draws must be a whole number, one or more, not {count!r}")
    if (size := 8e-9 * count * values_each) > MAX_GIGABYTES:
        raise InputError(f"{count} draws would take {size:.0f} GB: ask for fewer, or for a span of time")


def draw_cells(
    result: "Result", wanted: np.ndarray, frames: range, count: int, seed: int | None
) -> Iterator[CellDraws]:
    """Draw the cells of `frames` that the mask `wanted` marks, and that have an estimate."""
    cells, seed = result._cells, result.settings.seed if seed is None else seed
    tasks = []
    for window, fit in sorted(cells.fits, key=lambda pair: pair[0].core.start):
        shared = overlap(window.reach, frames)
        if not shared:
            continue
        mask = wanted[shared.start - frames.start : shared.stop - frames.start] & window.owns(shared)
        row, channel = np.nonzero(mask & ~np.isnan(cells.mean[shared.start : shared.stop]))
        if len(row):
            at = (row + shared.start, channel)
            tasks.append(((at, fit), (*result._fit_task(window), at, count, seed, result._only_estimate)))
    for (at, fit), (signal, readings) in result._workers().map(_deviations, tasks, depth=2):
        mean, floor = cells.mean[at], fit.floor[at[1]]
        signal, readings = np.maximum(mean + signal, floor), np.maximum(mean + readings, floor)
        yield CellDraws(*at, signal, readings, fit.noise[at[1]], fit.low)


def _deviations(
    window: Window, sheet: Sheet, settings: Settings, at: tuple, count: int, seed: int, estimate: Estimate | None
) -> Draws:
    estimate = estimate or fit_window(window, sheet, settings, keep_draws=True)
    if isinstance(estimate.fit.error, InputError):
        raise estimate.fit.error
    if estimate.fit.error is not None or estimate.deviations is None:
        raise FitError(f"the fit at frame {window.core.start} could not be repeated: {estimate.fit.error}")
    # An engine draws its whole window, of which few cells may be wanted, so it draws a few at a time.
    rng, batch = np.random.default_rng([seed, window.core.start]), max(_BATCH_VALUES // sheet.values.size, 1)
    batches = [estimate.deviations(rng, min(batch, count - done), *at) for done in range(0, count, batch)]
    return Draws(*map(np.concatenate, zip(*batches, strict=True)))


def sample(result: "Result", count: int, signal: bool, span: Any, seed: int | None) -> Any:
    frames = result._frames(span)
    cells: Cells = (result._complete(frames) if signal else result._cells).rows(frames)
    check_count(count, cells.flags.size)
    wanted = cells.flags != Flag.UNRECOVERABLE.value if signal else cells.replaced()
    draws = np.repeat((cells.mean if signal else cells.repaired())[None], count, axis=0)
    period = periods(result.settings.channels)
    for part in draw_cells(result, wanted, frames, count, seed):
        values = wrap(part.signal if signal else part.readings, part.low[part.channel], period[part.channel])
        draws[:, part.frame - frames.start, part.channel] = values
    return result._layout.restore_draws(draws, frames)
