"""The one path of every repair: raw segments in, repaired windows out, in memory bounded by the window."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from banasdr.defaults import MIN_READINGS, too_short
from banasdr.errors import FitError, InputError
from banasdr.flags import Flag, Reason
from banasdr.prepare.screen import CONTEXT
from banasdr.prepare.segment import Segment
from banasdr.repair.cells import RepairedCells, RepairedWindow, overlap
from banasdr.repair.fitting import Estimate, fit_window
from banasdr.repair.screening import judged, screened_at_once
from banasdr.repair.settings import Settings
from banasdr.repair.windows import PlannedWindow, Window, horizon, plan_windows
from banasdr.repair.workers import Workers

_FEWEST_FRAMES = 5
"""A shorter recording with gaps is refused. From here up to `MIN_READINGS`, its gaps stay empty and are flagged."""
_PATIENCE = 2.0
"""Seconds of work before progress is shown."""


def neighbourhood(settings: Settings) -> int:
    """No cell's repair depends on a frame that is further away than this, on either side.

    The exception is a frozen or zero reading that has lasted since: it keeps the verdict on its start.
    """
    return 2 * horizon(settings) + screened_at_once(settings.channels) + CONTEXT


def repair(
    segments: Iterable[Segment], frames: int, settings: Settings, workers: Workers, only: range | None = None
) -> Iterator[RepairedWindow]:
    """Screen, cut into windows, fit the damaged ones, and give the verdict on each cell.

    To resume a run at some frame, start the segments a `neighbourhood` before it, with their own frame numbers.
    Windows that own none of the frames in `only` are screened, but not fitted.
    """
    if frames < MIN_READINGS:  # too few to judge a reading by, or to replace it from
        settings = replace(settings, bad_data="off")

    def task(job: PlannedWindow) -> tuple[PlannedWindow, tuple | None]:
        whole = len(job.window.core) == len(job.window.span) == frames
        wanted = job.damaged or whole or (settings.judge == "model" and bool(job.window.span))
        wanted = wanted and bool(overlap(job.window.reach, only or range(frames)))
        return job, (job.window, job.segment, settings, whole and not workers.submit) if wanted else None

    owners: list[tuple[Window, Estimate]] = []
    error, succeeded, observed = None, False, False
    jobs = plan_windows(_screened(segments, settings, workers), settings)
    for job, estimate in workers.map(fit_window, map(task, jobs), depth=1 if hasattr(settings.engine, "joins") else 4):
        owners = [(window, earlier) for window, earlier in owners if window.reach.stop > job.window.core.start]
        if estimate is not None:
            owners.append((job.window, estimate))
            error = error or estimate.fit.error
            succeeded = succeeded or (estimate.fit.error is None and bool((estimate.fit.scale > 0).any()))
        if frames < _FEWEST_FRAMES and np.isnan(job.segment.values).any():
            raise InputError(too_short(frames))
        observed = observed or not np.isnan(job.segment.values).all()
        yield RepairedWindow(job.window, _cells(job, owners, settings), job.segment, estimate)
    if not observed:
        raise InputError("nothing was observed: every cell is missing")
    if error is not None and not succeeded:
        if isinstance(error, InputError | FitError):
            raise error
        raise FitError(f"the fit failed: {type(error).__name__}: {error}") from error


def with_progress(pieces: Iterable[RepairedWindow], frames: int, label: str = "Repairing") -> Iterator[RepairedWindow]:
    from tqdm import tqdm

    # A log file gets a line now and then, and not ten a second.
    interval = 0.2 if sys.stderr.isatty() else 10
    with tqdm(desc=label, total=frames, unit=" frames", delay=_PATIENCE, mininterval=interval, leave=False) as bar:
        for piece in pieces:
            bar.update(len(piece.window.core))
            yield piece


def _screened(segments: Iterable[Segment], settings: Settings, workers: Workers) -> Iterator[Segment]:
    screening = settings.judge == "screen"
    for segment in judged(segments, settings.channels, settings.rate, workers, settings.reject, screening):
        for start, stop in settings.protect:
            span = segment.rows(start, stop)
            span.cause[~np.isnan(span.values)], span.doubt[:] = Reason.NONE, 0
        yield segment


def _cells(job: PlannedWindow, owners: list[tuple[Window, Estimate]], settings: Settings) -> RepairedCells:
    core = job.window.core
    segment = job.segment.rows(core.start, core.stop)
    shape = segment.values.shape
    mean, std, probability = np.full(shape, np.nan), np.full(shape, np.nan), segment.doubt.copy()
    unknown = np.full(shape, Reason.TOO_LITTLE_DATA, np.uint8)
    for window, estimate in owners:
        shared = range(core.start, min(core.stop, window.reach.stop))
        owned, source = window.owns(shared), slice(core.start - window.core.start, shared.stop - window.core.start)
        for target, values in ((mean, estimate.mean), (std, estimate.std), (probability, estimate.bad_probability)):
            np.copyto(target[: len(shared)], values[source], where=owned)
        unknown[: len(shared)][owned & (estimate.fit.scale == 0)] = Reason.DISCRETE  # a constant is always filled
        if estimate.fit.error is not None:
            unknown[: len(shared)][owned & (estimate.fit.scale > 0)] = Reason.FIT_FAILED

    absent = np.isnan(segment.values)
    probability[absent] = 0
    refusal = np.where(job.empty, job.empty, unknown * np.isnan(mean))
    flags, reasons = settings.flag_cells(absent, segment.cause, probability, refusal)
    empty = flags == Flag.UNRECOVERABLE.value
    mean[empty] = std[empty] = np.nan
    fits = [(window, owner.fit) for window, owner in owners]
    return RepairedCells(segment, flags, reasons, probability, mean, std, fits)
