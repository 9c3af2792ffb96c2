"""Place the rows of a live table on its time grid, when all that is known is the rows so far."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from banasdr.errors import InputError
from banasdr.io.file import ExportFile
from banasdr.io.time.fit import MOST_INVENTED, STEADY_STEPS, check_gaps
from banasdr.io.time.grid import ABSENT, NO_TIME, SECOND, Grid, Ints, usual_rate

LONGEST_JUMP = 600.0
"""Seconds. No rows are restored across a longer gap: the stream starts afresh, as when the clock is set back."""
_LATEST = 1.0
"""Seconds. A row that is no later than this may be a repeat or a straggler, and no sign of a new clock."""
_FOLLOW = 0.05
"""The share of a stamp's distance from the grid by which the grid follows a drifting clock."""

_DROPPED = {
    "unstamped": "without a time stamp dropped",
    "stray": "with a stray time stamp dropped",
    "repeated": "with a repeated or late time stamp dropped",
}
JUMPED = "where the clock jumped, and the stream started afresh"
RETIMED = "where the rate changed, and the stream started afresh"
_FASTER_STEPS = 6
"""So many like steps in a row, each shorter than a frame, show a higher rate."""


class Place(NamedTuple):
    row: int
    dropped: str = ""
    """Why it has no frame, if so."""
    absent: Ints = np.zeros(0, np.int64)
    """The instants of the frames that are absent before it."""
    afresh: float = 0
    """The rate at which the stream must start afresh, if it must."""


class Placer:
    """A row that is not the next one waits for the row after it, which tells a gap from a stray stamp."""

    def __init__(self, file: ExportFile, counts: Counter[str]) -> None:
        clock, lag = file.stamps[0]
        self._grid, self._step, self._period = file.grid, lag.step, clock.spellings[0].period
        self._offset, self._shift, self._next = int(lag.drift[-1]), 0, 0
        self._given, self._last, self._counts = file.options.rate is not None, NO_TIME, counts
        self._steps, self._frames = deque[float](maxlen=MOST_INVENTED + 1), deque[int](maxlen=1000)
        """The latest run of like steps that are not one frame long, in frames; and the latest frames that had a row."""
        self._rows = deque[tuple[int, np.ndarray]](maxlen=1000)
        """The stamps and the readings of the latest rows."""
        self.waiting: tuple[int, int] | None = None
        """The number and the stamp of the row that waits. In the next call it is row 0."""
        self.refusal: InputError | None = None
        """Why the grid can no longer be believed. No row is placed after that."""

    def place(self, stamps: list[int], values: np.ndarray) -> list[Place]:
        places, self.waiting = list[Place](), self.waiting and (0, self.waiting[1])
        try:
            for row, (stamp, readings) in enumerate(zip(stamps, values, strict=True), bool(self.waiting)):
                for place in self._place(row, stamp, readings):
                    # Like steps are a lower rate, which is soon followed.
                    if len(place.absent) and not self._given and len(self._steps) < 2:
                        check_gaps(np.array(self._frames), self._grid.rate)
                    places.append(place)
                self._rows.append((stamp, readings))
        except InputError as error:
            self.refusal = error
        return places

    def finish(self) -> list[Place]:
        if self.waiting and 0 < self._ahead(self.waiting[1]) <= LONGEST_JUMP * self._grid.rate:
            return [self._accept(0, self.waiting[1])]
        return [self._reject(0, self.waiting[1])] if self.waiting else []

    def _place(self, row: int, stamp: int, readings: np.ndarray) -> Iterator[Place]:
        if stamp == NO_TIME:
            yield self._drop(row, "unstamped")
            return
        ahead, late = self._ahead(stamp), -_LATEST * self._grid.rate
        jump = self._ahead(self.waiting[1]) if self.waiting else 0
        again = self.waiting and ahead and stamp == self.waiting[1] and not self._is_coarse()
        if again or (late <= ahead < 0 and (jump > 0 or self._repeats(stamp, readings))):
            yield self._drop(row, "repeated")
            return
        if waiting := self.waiting:
            self.waiting = None
            if ahead == 0 and jump == 1:  # the two were swapped
                yield from (self._accept(row, stamp), self._accept(*waiting))
                return
            # Stragglers come for frames that had no row. New readings for frames that had one show a clock set back.
            reused = jump < 0 and (self._next + jump in self._frames or self._next + ahead in self._frames)
            followed = 0 < jump <= ahead or jump <= ahead < (max(jump + 2, 0) if reused else late)
            yield self._accept(*waiting) if followed else self._reject(*waiting)
            ahead = self._ahead(stamp)
        if ahead:
            self.waiting = row, stamp
        else:
            yield self._accept(row, stamp)

    def _repeats(self, stamp: int, readings: np.ndarray) -> bool:
        """As in a file, a row repeats one with its stamp if no reading differs. A coarse stamp may also be overfull."""
        same = (own == stamp and not (abs(readings - earlier) > 0).any() for own, earlier in reversed(self._rows))
        return (stamp == self._last and self._is_coarse()) or any(same)

    def _reject(self, row: int, stamp: int) -> Place:
        return self._drop(row, "repeated" if -_LATEST * self._grid.rate <= self._ahead(stamp) < 0 else "stray")

    def _drop(self, row: int, why: str) -> Place:
        self._counts[_DROPPED[why]] += 1
        return Place(row, why)

    def _is_coarse(self) -> bool:
        return self._step * self._grid.rate > 1.001 * SECOND

    def _wrapped(self, span: int) -> int:
        """A time of day starts again at midnight."""
        half = self._period // 2
        return (span + half) % self._period - half if self._period else span

    def _distance(self, stamp: int) -> int:
        """Nanoseconds past the next frame's instant."""
        return self._wrapped(stamp - int(self._grid.nanoseconds(self._next)) - self._offset - self._shift)

    def _ahead(self, stamp: int) -> int:
        distance = self._distance(stamp)
        if self._is_coarse() and abs(distance) < self._step:
            return 0
        ahead = round(distance * self._grid.rate / SECOND)
        # A row that is later than the last has a stamp of its own, however soon it comes.
        return max(ahead, 0) if self._last != NO_TIME and self._wrapped(stamp - self._last) > 0 else ahead

    def _new_rate(self, stamp: int) -> float:
        """The opening rows may have lacked every other one, and a source may change its rate."""
        steps, step = self._steps, self._wrapped(stamp - self._last) * self._grid.rate / SECOND
        if self._last == NO_TIME or self._given or self._is_coarse() or step <= 0 or abs(step - 1) <= 0.1:
            steps.clear()
            return 0
        if steps and ((step > 1) != (steps[-1] > 1) or abs(step / steps[-1] - 1) >= 0.35):
            steps.clear()
        steps.append(step)
        faster = step < 1 and len(steps) >= _FASTER_STEPS
        slower = len(steps) >= STEADY_STEPS and (sum(steps) - len(steps) >= MOST_INVENTED or len(steps) == steps.maxlen)
        return usual_rate(self._grid.rate * len(steps) / sum(steps)) if faster or slower else 0

    def _accept(self, row: int, stamp: int) -> Place:
        ahead, afresh = self._ahead(stamp), self._new_rate(stamp)
        if afresh:
            second, rest = divmod(stamp - self._offset, SECOND)
            self._grid = Grid(afresh, 0, second * SECOND)
            self._next, self._shift, ahead = round(rest * afresh / SECOND), 0, 0
            self._counts[RETIMED] += 1
        elif not 0 <= ahead <= LONGEST_JUMP * self._grid.rate:
            self._next, ahead, afresh = self._next + ahead, 0, self._grid.rate
            self._counts[JUMPED] += 1
        if afresh:
            self._shift += self._distance(stamp) if abs(self._distance(stamp)) > self._step else 0
            self._steps.clear()
            self._frames.clear()
        self._counts[ABSENT] += ahead
        absent = self._grid.nanoseconds(self._next + np.arange(ahead)) + self._shift
        self._next += ahead
        if abs(distance := self._distance(stamp)) > self._step:
            self._shift += int(_FOLLOW * distance)
        self._frames.append(self._next)
        self._next, self._last = self._next + 1, stamp
        return Place(row, "", absent, afresh)
