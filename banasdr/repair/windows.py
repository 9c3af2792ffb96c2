"""Cut a recording into windows, so that every gap has one owner and real context on both sides."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from banasdr.flags import DOUBTFUL, Reason
from banasdr.prepare.segment import Segment, with_margins
from banasdr.repair.flagging import unrecoverable
from banasdr.repair.settings import Settings
from banasdr.series.runs import Runs, find_runs

_CONTEXT, _AMPLE_CONTEXT = 1 / 8, 93
"""On each side of the frames that a window owns: this share of the engine's length, up to this many frames."""
_CONTEXT_OF_GAP = 0.75
"""Of a gap's length, on each side of it, so that most of any window is intact."""


@dataclass(frozen=True)
class Window:
    """Frame numbers count from the recording's start. The cores of consecutive windows tile the recording."""

    span: range
    """The frames that the engine sees. Empty inside a blackout that is too long to fill."""
    core: range
    first: np.ndarray
    last: np.ndarray
    """Per channel, it owns the frames from `first` up to `last`: its core, with the ends moved past any gap."""

    @property
    def reach(self) -> range:
        """The frames in which it owns a cell."""
        return range(self.core.start, int(self.last[self.last > self.first].max(initial=self.core.stop)))

    def owns(self, frames: range) -> np.ndarray:
        frame = np.arange(frames.start, frames.stop)[:, None]
        return (frame >= self.first) & (frame < self.last)


class PlannedWindow(NamedTuple):
    window: Window
    segment: Segment
    """The window's span and core."""
    empty: np.ndarray
    """In the core, the `Reason` why a cell may not be filled."""
    damaged: bool


def plan_windows(segments: Iterable[Segment], settings: Settings) -> Iterator[PlannedWindow]:
    """RandomWalk along screened segments, holding only as many frames as the longest fillable gap needs."""
    frames = settings.engine.frames
    margin = 3 * settings.frames_in(max(settings.max_gap, settings.max_outage)) + 2 * frames
    position, first = 0, np.zeros(len(settings.channels), int)
    for view, core in with_margins(segments, margin, margin):
        lost = view.lost()
        empty = unrecoverable(view.values, lost, settings)
        fillable = empty == Reason.NONE.value
        gaps = find_runs(lost & fillable, view.start)
        dark = empty[:, 0] == Reason.LONG_GAP.value
        edges = view.start + np.r_[0, np.flatnonzero(np.diff(dark)) + 1, len(dark)]
        while position < core.stop:
            index = np.searchsorted(edges, position, side="right")
            stretch = range(edges[index - 1], edges[index])
            if dark[position - view.start]:
                stop = min(stretch.stop, core.stop)
                window = Window(range(position, position), range(position, stop), first, np.full_like(first, stop))
            else:
                window = _next_window(position, first, stretch, gaps, frames)
            position, first = window.core.stop, window.last
            segment = view.rows(window.span.start, max(window.span.stop, position))
            damaged = bool(window.span) and _is_damaged(window, view, gaps)
            yield PlannedWindow(window, segment, empty[window.core.start - view.start : position - view.start], damaged)


def _next_window(position: int, first: np.ndarray, stretch: range, gaps: Runs, frames: int) -> Window:
    context = min(int(frames * _CONTEXT), _AMPLE_CONTEXT)
    start = max(position - context, stretch.start)
    cut = start + frames - context
    cut = int(gaps.stop[(gaps.start < cut) & (gaps.stop > cut)].max(initial=cut))
    if stretch.stop <= max(start + 1.5 * frames, cut + context):
        cut = stretch.stop
    owned = gaps.where((gaps.start >= position) & (gaps.start < cut))
    last = np.maximum(first, cut)
    np.maximum.at(last, owned.channel, owned.stop)
    room = np.maximum((owned.length * _CONTEXT_OF_GAP).astype(int), context)
    start, stop = (owned.start - room).min(initial=start), (owned.stop + room).max(initial=cut + context)
    # What does not fit on one side is taken on the other.
    length = max(stop - start, frames)
    start = max(min(start, stretch.stop - length), stretch.start)
    return Window(range(start, min(start + length, stretch.stop)), range(position, cut), first, last)


def _is_damaged(window: Window, view: Segment, gaps: Runs) -> bool:
    if ((gaps.start >= window.core.start) & (gaps.start < window.core.stop)).any():
        return True
    segment = view.rows(window.reach.start, window.reach.stop)
    return bool(((segment.doubt >= DOUBTFUL) & ~segment.ruled()).any())
