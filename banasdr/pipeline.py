"""The one path of every repair: raw sheets in, repaired pieces out, in memory bounded by the window."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from banasdr.cells import Cells
from banasdr.errors import FitError, InputError
from banasdr.fitting import Estimate, fit_window, too_short
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Flag, Reason
from banasdr.inference.windows import Job, Window, plan_windows
from banasdr.prepare.sheet import Sheet
from banasdr.prepare.verdicts import judged
from banasdr.settings import MIN_READINGS, Settings
from banasdr.workers import Workers

_FEWEST_FRAMES = 5
"""A shorter recording with gaps is refused. From here up to `MIN_READINGS`, its gaps stay empty and are flagged."""


@dataclass(frozen=True)
class Piece:
    """The repair of one window's core."""

    window: Window
    cells: Cells
    context: Sheet
    """All that the window saw."""
    estimate: Estimate | None = None


def repair(sheets: Iterable[Sheet], frames: int, settings: Settings, workers: Workers) -> Iterator[Piece]:
    """Screen, cut into windows, fit the damaged ones, and give the verdict on each cell."""
    if frames < MIN_READINGS:  # too few to judge a reading by, or to replace it from
        settings = replace(settings, bad_data="off")

    def task(job: Job) -> tuple[Job, tuple | None]:
        whole = len(job.window.core) == len(job.window.span) == frames
        return job, (job.window, job.sheet, settings, whole and not workers.submit) if job.damaged or whole else None

    owners: list[tuple[Window, Estimate]] = []
    error, succeeded, observed = None, False, False
    jobs = plan_windows(_screened(sheets, settings, workers), settings)
    for job, estimate in workers.map(fit_window, map(task, jobs), depth=4):
        owners = [(window, earlier) for window, earlier in owners if window.reach.stop > job.window.core.start]
        if estimate is not None:
            owners.append((job.window, estimate))
            error = error or estimate.fit.error
            succeeded = succeeded or (estimate.fit.error is None and bool((estimate.fit.scale > 0).any()))
        if frames < _FEWEST_FRAMES and np.isnan(job.sheet.values).any():
            raise InputError(too_short(frames))
        observed = observed or not np.isnan(job.sheet.values).all()
        yield Piece(job.window, _judge(job, owners, settings), job.sheet, estimate)
    if not observed:
        raise InputError("nothing was observed: every cell is missing")
    if error is not None and not succeeded:
        if isinstance(error, InputError | FitError):
            raise error
        raise FitError(f"the fit failed: {type(error).__name__}: {error}") from error


def _screened(sheets: Iterable[Sheet], settings: Settings, workers: Workers) -> Iterator[Sheet]:
    for sheet in judged(sheets, settings.channels, settings.rate, workers, settings.reject, settings.bad_data != "off"):
        for start, stop in settings.protect:
            span = sheet.rows(start, stop)
            span.cause[~np.isnan(span.values)], span.doubt[:] = Reason.NONE, 0
        yield sheet


def _judge(job: Job, owners: list[tuple[Window, Estimate]], settings: Settings) -> Cells:
    core = job.window.core
    sheet = job.sheet.rows(core.start, core.stop)
    shape = sheet.values.shape
    mean, std, probability = np.full(shape, np.nan), np.full(shape, np.nan), sheet.doubt.copy()
    unknown = np.full(shape, Reason.TOO_LITTLE_DATA, np.uint8)
    for window, estimate in owners:
        shared = range(core.start, min(core.stop, window.reach.stop))
        owned, source = window.owns(shared), slice(core.start - window.core.start, shared.stop - window.core.start)
        for target, values in ((mean, estimate.mean), (std, estimate.std), (probability, estimate.bad_probability)):
            np.copyto(target[: len(shared)], values[source], where=owned)
        if estimate.fit.error is not None:
            unknown[: len(shared)][owned & (estimate.fit.scale > 0)] = Reason.FIT_FAILED

    absent = np.isnan(sheet.values)
    probability[absent] = 0
    lost = absent if settings.bad_data == "flag" else absent | (probability >= CLEARLY_BAD)
    empty = lost & ((job.empty != Reason.NONE.value) | np.isnan(mean))
    flags, reasons = np.zeros((2, *shape), np.uint8)
    flags[lost], flags[absent], flags[empty] = Flag.CORRECTED, Flag.FILLED, Flag.UNRECOVERABLE
    noted = absent | (probability >= DOUBTFUL)
    reasons[noted] = np.where(sheet.cause[noted], sheet.cause[noted], Reason.SPIKE.value)
    reasons[empty] = np.where(job.empty[empty], job.empty[empty], unknown[empty])
    mean[empty] = std[empty] = np.nan
    return Cells(sheet, flags, reasons, probability, mean, std, [(window, owner.fit) for window, owner in owners])
