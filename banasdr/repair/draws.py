"""Joint draws of a whole result. Windows are fitted again as needed, so that a result holds no factorisations."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from banasdr.errors import FitError, InputError, check_count
from banasdr.flags import Flag
from banasdr.inference.posterior import Draws
from banasdr.prepare.segment import Segment
from banasdr.repair.cells import overlap
from banasdr.repair.fitting import Estimate, Fit, fit_window
from banasdr.repair.settings import Settings
from banasdr.repair.whole import WholeRepair
from banasdr.repair.windows import Window
from banasdr.series.angles import periods, wrap
from banasdr.series.axes import Mask, PerCell, Trajectories

Answer = TypeVar("Answer")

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

    def refit(self) -> tuple[Estimate, np.random.Generator]:
        estimate = self.estimate or fit_window(self.window, self.segment, self.settings, keep_draws=True)
        if isinstance(estimate.fit.error, InputError):
            raise estimate.fit.error
        if estimate.fit.error is not None:
            raise FitError(f"the fit at frame {self.window.core.start} could not be repeated: {estimate.fit.error}")
        return estimate, np.random.default_rng([self.seed, self.window.core.start])

    def draw(self, estimate: Estimate, rng: np.random.Generator, draws: Draws | None = None) -> CellDraws:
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
