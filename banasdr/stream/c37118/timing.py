"""Put data frames in order by their stamps, and decide when one that has not come is lost.

The host's clock only measures how long ago a frame came. It is never compared with a stamp.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from banasdr.io.c37118.config import Config
from banasdr.io.c37118.framing import Frame
from banasdr.stream.placing import LONGEST_JUMP

WAIT = 0.25
"""Seconds. One retransmission by TCP takes about 0.2."""
_OVERTAKEN = 3
"""So many later frames show that one is lost, and not just out of order."""
_NEW_CLOCK = 0.5
"""Seconds. Stamps that cannot be due yet, or were used already, are strays until they have run on for so long."""
_STEADY = 0.1
"""Seconds. Frames that are too late run on only while they are equally late to within this, which a burst is not."""
_MEMORY = 10.0
"""Seconds for which a frame is known again."""
_MOST_JITTER, _HALF_LIFE = 2.0, 1.0
_MANY_STRAYS = 10

log = logging.getLogger(__name__)


class Slot(NamedTuple):
    """A place on the grid. They come in order, but for those that are `late`: given up before, and then come."""

    number: int
    time: Fraction
    frame: Frame | None
    since: float
    """When it came, or was due."""
    late: bool = False


class Pace(NamedTuple):
    """For output that must flow on time."""

    wait: float
    """The seconds by which a frame may be late and still go out."""
    max_gap: float


class Timing:
    """Yields slots, and None wherever the stream must start afresh. With no `pace`, silence yields nothing."""

    def __init__(self, config: Config, counts: Counter[str], lag: int = 0, pace: Pace | None = None) -> None:
        self.config, self._counts, self._lag = config, counts, lag
        self._rate = rate = float(config.rate)
        longest = min(pace.max_gap, LONGEST_JUMP) if pace else LONGEST_JUMP
        self._flowing = int(longest * rate + 1e-9) + lag if pace else 0
        """The frames that are given up in a silence."""
        self._longest = max(int(max(longest, 1) * rate), self._flowing)
        # A frame that is given up can still take its place within the lag, so the lag counts towards the wait.
        self._grace = max(pace.wait - lag / rate, min(0.25 / rate, pace.wait)) if pace else WAIT
        self._phase, self._next, self._newest = Fraction(0), 0, 0
        self._came, self._jitter = 0.0, WAIT
        """When the newest frame came, and the most that recent ones were behind their time."""
        self._waiting, self._seen, self._strays = dict[int, Slot](), dict[int, int](), list[Slot]()

    @property
    def deadline(self) -> float:
        """When `expire` has work."""
        if len(self._strays) >= _OVERTAKEN:  # the clock may have jumped, and then no frame is missing
            return self._strays[-1].since + 1 / self._rate + WAIT
        if not self._seen or not (self._waiting or self._next <= self._newest + self._flowing):
            return math.inf
        return self._due(self._next) + max(self._grace, 1.5 * self._jitter)

    def arrive(self, frame: Frame, now: float) -> Iterator[Slot | None]:
        time = self.config.time_of(frame)
        position = time * self.config.rate
        if not self._seen:  # frames fall on whole periods, but for the few devices that keep another phase
            self._next = round(position)
            self._phase = position - self._next if abs(position - self._next) > 0.1 else Fraction(0)
            self._newest, self._came = self._next - 1, now - 1 / self._rate
        number = round(position - self._phase)
        slot, skipped = Slot(number, time, frame, now), number - self._newest - 1
        early = skipped - _OVERTAKEN > (now - self._came + min(self._jitter, _NEW_CLOCK)) * self._rate
        # New frames under used stamps that lead in step to this one are of a clock that was set back.
        set_back = [each.number for each in self._strays[-2:] if not each.late] == [number - 2, number - 1]
        if self._seen.get(number) == hash(frame):
            self._counts["repeated"] += 1
        elif number in self._seen or early or skipped < -_MEMORY * self._rate:
            yield from self._stray(slot)
        elif set_back or (self._strays and self._newest < self._strays[0].number <= self._strays[-1].number < number):
            self._strays.append(slot)  # or else they were only early
            yield from self._follow()
        else:
            yield from self._accept(slot)

    def expire(self, now: float) -> Iterator[Slot | None]:
        """One frame at most, so that whatever has come meanwhile is read first."""
        if now < self.deadline:
            return
        if len(self._strays) >= _OVERTAKEN:
            yield from self._settle()
        else:
            yield self._give_up()
            yield from self._release(_OVERTAKEN)

    def finish(self, until: Fraction = Fraction(0)) -> Iterator[Slot | None]:
        """The frames before the time `until` are lost, as in any gap."""
        while self._strays:
            yield from self._settle()
        yield from self._release(1)
        end = math.ceil(until * self.config.rate - self._phase)
        while self._seen and self._next < end <= self._newest + 1 + self._longest:
            yield self._give_up()

    def _due(self, number: int) -> float:
        return self._came + (number - self._newest) / self._rate

    def _accept(self, slot: Slot) -> Iterator[Slot | None]:
        gone = slot.number < self._next - self._lag
        if slot.number > self._newest and not gone:
            self._forget_strays()
        if slot.number - self._newest - 1 > self._longest:
            yield from self._afresh(slot)
            return
        self._seen[slot.number] = hash(slot.frame)
        while (oldest := next(iter(self._seen))) < slot.number - _MEMORY * self._rate - 1:
            del self._seen[oldest]
        if slot.number > self._newest:
            faded = self._jitter * 0.5 ** (max(slot.since - self._came, 0) / _HALF_LIFE)
            self._jitter = min(max(slot.since - self._due(slot.number), faded), _MOST_JITTER)
            self._newest, self._came = slot.number, slot.since
        if gone:  # its stamp was used by a fill, so it may be of a clock that was set back
            yield from self._stray(slot._replace(late=True))
        elif slot.number < self._next:
            yield slot._replace(late=True)
        else:
            self._waiting[slot.number] = slot
            yield from self._release(_OVERTAKEN)

    def _release(self, overtaken: int) -> Iterator[Slot]:
        while self._next in self._waiting or len(self._waiting) >= overtaken:
            if self._next in self._waiting:
                self._next += 1
                yield self._waiting.pop(self._next - 1)
            else:
                yield self._give_up()

    def _give_up(self) -> Slot:
        number, self._next = self._next, self._next + 1
        return Slot(number, (number + self._phase) / self.config.rate, None, self._due(number))

    def _stray(self, slot: Slot) -> Iterator[Slot | None]:
        if self._strays:
            first, step = self._strays[0], abs(slot.number - self._strays[-1].number)
            gained = (slot.number - first.number) / self._rate - (slot.since - first.since)
            if not 0 < step <= max(self._rate, _OVERTAKEN) or (slot.late and abs(gained) > _STEADY):
                self._forget_strays()
        self._strays.append(slot)
        if len(self._strays) >= max(_NEW_CLOCK * self._rate, _OVERTAKEN):
            yield from self._follow()

    def _settle(self) -> Iterator[Slot | None]:
        """A short run of strays has ended. Only one that lies ahead can be the frames after a gap."""
        ahead = self._strays[0].number - self._newest if self._strays else 0
        if ahead > 0 and (len(self._strays) >= _OVERTAKEN or ahead <= _NEW_CLOCK * self._rate):
            yield from self._follow()
        else:
            self._forget_strays()

    def _follow(self) -> Iterator[Slot | None]:
        (first, *rest), self._strays = sorted(self._strays, key=lambda slot: slot.number), []
        yield from self._afresh(first) if first.number <= self._newest else self._accept(first)
        for slot in rest:
            yield from self.arrive(slot.frame, max(slot.since, self._came))  # type: ignore[arg-type]

    def _afresh(self, first: Slot) -> Iterator[Slot | None]:
        yield from self._release(1)
        moved = (first.number - self._newest - 1) / self._rate
        log.warning("starting afresh: the stamps %s", f"jump by {moved:g} s" if moved > 0 else "have gone back")
        self._counts["fresh starts"] += 1
        self._seen.clear()
        yield None
        yield from self.arrive(first.frame, first.since)  # type: ignore[arg-type]

    def _forget_strays(self) -> None:
        for slot in self._strays:
            self._counts["too late" if slot.late else "stray"] += 1
            if not slot.late and self._counts["stray"] == _MANY_STRAYS:
                log.warning("frames are being dropped: their stamps do not fit the configured rate of %g/s", self._rate)
        self._strays = []
