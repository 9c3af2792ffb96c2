"""Place the rows of a live table on its time grid, when all that is known is the rows so far."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from banasdr.io.file import ExportFile
from banasdr.io.time.grid import NO_TIME, SECOND, Ints

LONGEST_JUMP = 600.0
"""Seconds. No rows are restored across a longer gap: the stream starts afresh, as when the clock is set back."""
_LATEST = 1.0
"""Seconds. A row that is no later than this is a repeat or a straggler, and no sign of a new clock."""
_FOLLOW = 0.05
"""The share of a stamp's distance from the grid by which the grid follows a drifting clock."""

UNSTAMPED, STRAY = "without a time stamp dropped", "with a stray time stamp dropped"
REPEATED, ABSENT = "with a repeated or late time stamp dropped", "absent, read as gaps"
JUMPED = "where the clock jumped, and the stream started afresh"


class Place(NamedTuple):
    row: int
    absent: Ints
    """The instants of the frames that are absent before it."""
    afresh: bool


class Placer:
    """A row that is not the next one waits for the row after it, which tells a gap from a stray stamp."""

    def __init__(self, file: ExportFile) -> None:
        clock, lag = file.stamps[0]
        self._grid, self._step, self._period = file.grid, lag.step, clock.spellings[0].period
        self._offset, self._shift, self._next = int(lag.drift[-1]), 0, 0
        self.waiting: tuple[int, int] | None = None
        """The number and the stamp of the row that waits."""
        self.counts: Counter[str] = Counter()

    def place(self, row: int, stamp: int) -> Iterator[Place]:
        if stamp == NO_TIME:
            self.counts[UNSTAMPED] += 1
            return
        ahead, late = self._ahead(stamp), -_LATEST * self._grid.rate
        if late <= ahead < 0 or (self.waiting and ahead and stamp == self.waiting[1] and not self._is_coarse()):
            self.counts[REPEATED] += 1
            return
        if self.waiting:
            waiting, self.waiting = self.waiting, None
            jump = self._ahead(waiting[1])
            if ahead == 0 and jump == 1:  # the two were swapped
                yield from (self._accept(row, stamp), self._accept(*waiting))
                return
            if 0 < jump <= ahead or jump <= ahead < late:
                yield self._accept(*waiting)
                ahead = self._ahead(stamp)
            else:
                self.counts[STRAY] += 1
        if ahead == 0:
            yield self._accept(row, stamp)
        elif late <= ahead < 0:
            self.counts[REPEATED] += 1
        else:
            self.waiting = row, stamp

    def finish(self) -> Iterator[Place]:
        waiting, self.waiting = self.waiting, None
        if waiting and 0 < self._ahead(waiting[1]) <= LONGEST_JUMP * self._grid.rate:
            yield self._accept(*waiting)
        elif waiting:
            self.counts[STRAY] += 1

    def _is_coarse(self) -> bool:
        return self._step * self._grid.rate > 1.001 * SECOND

    def _distance(self, stamp: int) -> int:
        """Nanoseconds past the next frame's instant. A time of day starts again at midnight."""
        distance, half = stamp - int(self._grid.nanoseconds(self._next)) - self._offset - self._shift, self._period // 2
        return (distance + half) % self._period - half if self._period else distance

    def _ahead(self, stamp: int) -> int:
        distance = self._distance(stamp)
        return 0 if self._is_coarse() and abs(distance) < self._step else round(distance * self._grid.rate / SECOND)

    def _accept(self, row: int, stamp: int) -> Place:
        ahead = self._ahead(stamp)
        if afresh := not 0 <= ahead <= LONGEST_JUMP * self._grid.rate:
            self._next, ahead = self._next + ahead, 0
            self._shift += self._distance(stamp) if abs(self._distance(stamp)) > self._step else 0
        self.counts.update({JUMPED: afresh, ABSENT: ahead})
        absent = self._grid.nanoseconds(self._next + np.arange(ahead)) + self._shift
        self._next += ahead
        if abs(distance := self._distance(stamp)) > self._step:
            self._shift += int(_FOLLOW * distance)
        self._next += 1
        return Place(row, absent, afresh)
