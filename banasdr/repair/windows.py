"""Cut a recording into windows, so that every gap has one owner and real context on both sides."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from banasdr.flags import DOUBTFUL, Reason
from banasdr.prepare.discrete import find_discrete
from banasdr.prepare.segment import Segment, with_margins
from banasdr.repair.settings import Settings
from banasdr.series.axes import Codes, Mask, Values
from banasdr.series.gaps import Runs, find_runs, spans

_CONTEXT, _AMPLE_CONTEXT = 1 / 8, 93
"""On each side of the frames that a window owns: this share of the engine's length, up to this many frames."""
_CONTEXT_OF_GAP = 0.75
"""Of a gap's length, on each side of it, so that most of any window is intact."""
_JOINED_CELLS, _JOINED_SHARE = 3_000_000, 0.03
"""Windows are joined up to this size, and if no more than this share is lost. Both bound a fit's memory."""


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


def horizon(settings: Settings) -> int:
    """A window, and what it sees, depend on no screened frame that is further than this from the start of its core."""
    longest_gap = settings.frames_in(max(settings.max_gap, settings.max_outage))
    return 3 * longest_gap + (_joined(settings) + 1) * settings.engine.frames


def plan_windows(segments: Iterable[Segment], settings: Settings) -> Iterator[PlannedWindow]:
    """Walk along screened segments, holding only as many frames as the longest fillable gap needs."""
    position, first, margin = 0, np.zeros(len(settings.channels), int), horizon(settings)
    for parts, core in with_margins(segments, margin // 2, margin):
        position, first = max(position, core.start), np.maximum(first, core.start)
        origin, lost = parts[0].start, np.concatenate([part.lost() for part in parts])
        empty = unrecoverable([part.values for part in parts], lost, settings)
        fillable = empty == Reason.NONE.value
        gaps = find_runs(lost & fillable, origin)
        dark = empty[:, 0] == Reason.LONG_GAP.value
        edges = origin + np.r_[0, np.flatnonzero(np.diff(dark)) + 1, len(dark)]
        while position < core.stop:
            index = np.searchsorted(edges, position, side="right")
            stretch = range(edges[index - 1], edges[index])
            if dark[position - origin]:
                stop = min(stretch.stop, core.stop)
                window = Window(range(position, position), range(position, stop), first, np.full_like(first, stop))
            else:
                window = _next_window(position, first, stretch, gaps, settings)
            position, first = window.core.stop, window.last
            segment = Segment.cut(parts, range(window.span.start, max(window.span.stop, position)))
            damaged = bool(window.span) and _is_damaged(window, segment, gaps)
            yield PlannedWindow(window, segment, empty[window.core.start - origin : position - origin], damaged)


def _joined(settings: Settings) -> int:
    fitting = _JOINED_CELLS // (settings.engine.frames * len(settings.channels))
    return max(min(getattr(settings.engine, "joins", 1), fitting), 1)


def _next_window(position: int, first: np.ndarray, stretch: range, gaps: Runs, settings: Settings) -> Window:
    """Cuts lie on a grid that is fixed by position, each moved past any gap, so that no window shifts later ones."""
    frames = settings.engine.frames
    context = min(int(frames * _CONTEXT), _AMPLE_CONTEXT)
    start, pitch = max(position - context, stretch.start), frames - 2 * context
    passed = (max(position, stretch.start + frames // 2) - context) // pitch
    for step in (_joined(settings), 1):
        mark = context + (passed // step + 1) * step * pitch
        cut = int(gaps.stop[(gaps.start < mark) & (gaps.stop > mark)].max(initial=mark))
        if stretch.stop <= max(mark + frames / 2, cut, stretch.start + 1.5 * frames - context) + context:
            cut = stretch.stop
        lost = (gaps.stop.clip(position, cut) - gaps.start.clip(position, cut)).sum()
        if lost <= _JOINED_SHARE * (cut - position) * len(first):
            break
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


def unrecoverable(parts: Sequence[Values], lost: Mask, settings: Settings) -> Codes:
    """The `refusals` of a recording in consecutive `parts`, in which the whole length of each gap is known."""
    long_outage, long_gap = np.zeros((2, *lost.shape), bool)
    max_gap, max_outage = settings.frames_in(settings.max_gap), settings.frames_in(settings.max_outage)
    runs = find_runs(lost)
    if (runs.length > min(max_gap, max_outage)).any():
        values = np.concatenate(parts)
        dark = _blackout(values, lost | find_discrete(values, settings.channels))
        for channel, start, stop in zip(*runs.where(runs.length > max_outage), strict=True):
            # A blackout answers to max_gap alone.
            long_outage[start:stop, channel] = stop - start > max_gap or dark[start:stop].mean() < 0.5
        for start, stop in spans(dark):
            long_gap[start:stop] = stop - start > max_gap
    return settings.refusals(long_outage, long_gap)


def _blackout(values: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """The frames with no reading. A channel that never varies says nothing about the others, so it does not count."""
    varies = np.fmax.reduce(values) > np.fmin.reduce(values)
    return np.all(lost | ~varies if varies.any() else lost, axis=1)
