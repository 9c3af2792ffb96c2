"""What a report needs of a repair, gathered piece by piece in constant memory."""

from collections import deque
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel
from banasdr.flags import Flag
from banasdr.prepare.timeline import Timeline
from banasdr.repair.cells import RepairedCells, overlap
from banasdr.repair.settings import Settings
from banasdr.results.plots import ChannelTrace
from banasdr.series.runs import find_runs

_BINS = 450
_SHOWN = 6
_LEAST_CONTEXT = 25


class Suspect(NamedTuple):
    score: float
    """The gap's relative spread, summed over its cells: long and vague gaps come first."""
    column: int
    shown: range
    trace: ChannelTrace


class Digest:
    def __init__(self, timeline: Timeline, settings: Settings) -> None:
        self.timeline, self.settings = timeline, settings
        self.bin_frames = -(-timeline.frames // _BINS)
        self.counts = np.zeros((len(Flag), -(-timeline.frames // self.bin_frames), len(settings.channels)), int)
        """(flag, bin of time, channel). Kept cells are not counted."""
        self._suspects: list[Suspect] = []
        self._recent: deque[RepairedCells] = deque(maxlen=3)

    def add(self, cells: RepairedCells) -> None:
        row, column = np.nonzero(cells.flags)
        np.add.at(self.counts, (cells.flags[row, column], (row + cells.segment.start) // self.bin_frames, column), 1)
        # A piece is examined once the next has come, so that its pictures have context on both sides.
        self._recent.append(cells)
        if len(self._recent) > 1:
            self._examine(self._recent[-2])
        if cells.segment.stop == self.timeline.frames:
            self._examine(cells)

    def least_certain(self) -> list[tuple[Channel, ChannelTrace]]:
        return [(self.settings.channels[suspect.column], suspect.trace) for suspect in self._suspects]

    def _examine(self, cells: RepairedCells) -> None:
        replaced = cells.replaced()
        runs = find_runs(replaced)
        total = np.vstack([np.zeros(replaced.shape[1]), np.where(replaced, cells.relative_std(), 0).cumsum(axis=0)])
        scores = total[runs.stop, runs.channel] - total[runs.start, runs.channel]
        for index in np.argsort(-scores, kind="stable")[: _SHOWN * replaced.shape[1]]:
            if len(self._suspects) == _SHOWN and scores[index] <= self._suspects[-1].score:
                return
            gap = range(cells.segment.start + runs.start[index], cells.segment.start + runs.stop[index])
            column = int(runs.channel[index])
            showing = [suspect.column for suspect in self._suspects if overlap(gap, suspect.shown)]
            if len(showing) < 2 and column not in showing:  # not one blackout six times
                room = max(len(gap), _LEAST_CONTEXT)
                shown = range(gap.start - room, gap.stop + room)
                self._suspects.append(Suspect(scores[index], column, shown, self._trace(column, shown)))
                self._suspects = sorted(self._suspects, key=lambda suspect: -suspect.score)[:_SHOWN]

    def _trace(self, column: int, shown: range) -> ChannelTrace:
        parts = [
            ChannelTrace.of(cells.rows(rows), column)
            for cells in self._recent
            if (rows := overlap(cells.frames, shown))
        ]
        return ChannelTrace(*map(np.concatenate, zip(*parts, strict=True)))
