"""The verdict on each reading of a long recording: the screen's, a status word's, and the user's own."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from banasdr.channels import Channel
from banasdr.flags import DOUBTFUL, Reason
from banasdr.naming import listing
from banasdr.prepare.screen import CONTEXT, Screening, screen
from banasdr.prepare.screen.stalls import OpenStalls
from banasdr.prepare.segment import Segment, with_margins
from banasdr.repair.settings import Rejection
from banasdr.repair.workers import Workers

_CELLS = 1_000_000
"""Screened in one task."""
_DENSE = 0.25


def judged(
    segments: Iterable[Segment],
    channels: Sequence[Channel],
    rate: float,
    workers: Workers,
    reject: Sequence[Rejection] = (),
    screening: bool = True,
    depth: float = 0.5,
) -> Iterator[Segment]:
    """Raw segments, with the cause and doubt of each cell. Without `screening`, only what is rejected is bad.

    `depth` tasks a worker are in flight. Few suffice while fits keep the workers busy.
    """
    tasks = (
        (Segment.cut(parts, core), (parts, core, channels, rate, reject) if screening else None)
        for parts, core in with_margins(segments, screened_at_once(channels), CONTEXT)
    )
    stalls = OpenStalls(channels)
    for segment, verdicts in workers.map(_screen, tasks, depth):
        doubt, cause = verdicts or (np.zeros(segment.values.shape, kind) for kind in (np.float32, np.uint8))
        if screening:
            stalls.carry(segment.values, doubt, cause)
            suspect = (segment.cause == Reason.STATUS_WORD.value) & (doubt < DOUBTFUL)
            cause[suspect], doubt[suspect] = Reason.STATUS_WORD, DOUBTFUL
        declared = _declared(segment, reject)
        cause[declared > 0], doubt[declared > 0] = declared[declared > 0], 1
        absent = np.isnan(segment.values)
        cause[absent], doubt[absent] = np.maximum(segment.cause[absent], Reason.MISSING.value), 0
        yield Segment(segment.start, segment.values, cause, doubt)


def screened_at_once(channels: Sequence[Channel]) -> int:
    """The frames that one task judges."""
    return max(_CELLS // len(channels), 2 * CONTEXT)


def too_dense(channels: Sequence[Channel], suspected: np.ndarray, readings: np.ndarray) -> list[str]:
    """A line on the channels in which so many readings are bad or doubted that the rest cannot be vouched for."""
    names = [channel.name for channel, dense in zip(channels, suspected > _DENSE * readings, strict=True) if dense]
    line = f"Over {_DENSE:.0%} of the readings are bad or doubted in {listing(names, 3)}: others may be bad too."
    return [line] if names else []


def _declared(segment: Segment, reject: Sequence[Rejection]) -> np.ndarray:
    """The reason against each reading that the user wants replaced. It needs no proof."""
    reasons = segment.cause * (segment.cause == Reason.CLOCK_FAULT.value)
    for columns, start, stop in reject:
        reasons[max(start - segment.start, 0) : max(stop - segment.start, 0), list(columns)] = Reason.REJECTED
    return reasons


def _screen(
    parts: list[Segment], core: range, channels: Sequence[Channel], rate: float, reject: Sequence[Rejection]
) -> Screening:
    view = Segment.join(parts)
    values, rows = view.values, slice(core.start - view.start, core.stop - view.start)
    if (declared := _declared(view, reject)).any():
        values = np.where(declared, np.nan, values)
    return Screening(*(each[rows] for each in screen(values, channels, rate)))
