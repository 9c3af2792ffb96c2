"""What a report or a plot needs of a repair, gathered piece by piece in constant memory."""

from collections import deque
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from banasdr.flags import Flag
from banasdr.repair.cells import RepairedCells, overlap
from banasdr.results.plots import ChannelTrace, Traces, View, around, plot_repair, plot_traces, traces_of
from banasdr.series.runs import find_runs

_BINS = 450
_SHOWN = 6
_PLOTTED_CELLS = 2_000_000
"""The plot of more shows the least certain repairs, and not the whole."""


class Suspect(NamedTuple):
    score: float
    """The gap's relative spread, summed over its cells: long and vague gaps come first."""
    column: int
    shown: range
    trace: ChannelTrace


class Digest:
    def __init__(self, view: View) -> None:
        self.view, timeline = view, view.timeline
        self.bin_frames = -(-timeline.frames // _BINS)
        self.counts = np.zeros((len(Flag), -(-timeline.frames // self.bin_frames), len(view.channels)), int)
        """(flag, bin of time, channel). Of the kept cells, only the doubted are counted."""
        self._suspects: list[Suspect] = []
        self._recent: deque[RepairedCells] = deque(maxlen=3)

    def add(self, cells: RepairedCells) -> None:
        row, column = np.nonzero(cells.reasons)
        np.add.at(self.counts, (cells.flags[row, column], (row + cells.segment.start) // self.bin_frames, column), 1)
        # A piece is examined once the next has come, so that its pictures have context on both sides.
        self._recent.append(cells)
        if len(self._recent) > 1:
            self._examine(self._recent[-2])
        if cells.segment.stop == self.view.frames.stop:
            self._examine(cells)

    def least_certain(self) -> Traces:
        return [(suspect.column, suspect.trace) for suspect in self._suspects]

    def _examine(self, cells: RepairedCells) -> None:
        replaced = cells.replaced()
        if self.view.columns is not None:
            replaced &= np.isin(np.arange(replaced.shape[1]), self.view.columns)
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
                shown = around(gap)
                self._suspects.append(Suspect(scores[index], column, shown, self._trace(column, shown)))
                self._suspects = sorted(self._suspects, key=lambda suspect: -suspect.score)[:_SHOWN]

    def _trace(self, column: int, shown: range) -> ChannelTrace:
        parts = [
            self.view.trace(cells.rows(rows), column)
            for cells in self._recent
            if (rows := overlap(cells.frames, shown))
        ]
        return ChannelTrace.join(parts)


class Picture:
    def __init__(self, view: View) -> None:
        self._view, self._cells, self._traces = view, list[RepairedCells](), list[Traces]()
        self._digest = Digest(view) if len(view.frames) * len(view.columns or view.channels) > _PLOTTED_CELLS else None

    def add(self, cells: RepairedCells) -> None:
        if not (rows := overlap(cells.frames, self._view.frames)):
            return
        if self._digest:
            self._digest.add(cells.rows(rows))
        elif self._view.columns:
            self._traces.append(traces_of(cells.rows(rows), self._view))
        else:  # the damage will choose the channels
            self._cells.append(cells.rows(rows))

    def figure(self) -> Figure:
        if self._digest:
            return plot_traces(self._digest.least_certain(), self._view, Figure())
        pieces = self._traces or [traces_of(RepairedCells.join(self._cells), self._view)]
        traces = [(row[0][0], ChannelTrace.join([trace for _, trace in row])) for row in zip(*pieces, strict=True)]
        return plot_repair(traces, self._view, Figure())
