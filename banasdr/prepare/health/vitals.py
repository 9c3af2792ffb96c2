"""A few figures for each second of each channel, on the clock's own time, so that PMUs of any rates compare."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel
from banasdr.flags import CLEARLY_BAD, Reason
from banasdr.prepare.segment import Segment
from banasdr.series import robust
from banasdr.series.angles import periods, shortest

TICKS = 10
"""A second. The grid's swings are slower than half of this."""
LASTING = 10
"""Seconds. What is briefer may be an event, and is the screen's to judge."""
_CELLS = 200_000
"""Measured at once."""
_STEADY = 30
"""Frames."""
_BEND = 1.65
"""The median size of white noise's second difference, in standard deviations."""


class Vitals(NamedTuple):
    first: int
    """The first second."""
    channels: tuple[Channel, ...]
    ticks: np.ndarray
    """(channel, second, tick) as float32, without the readings that the screen found bad."""
    figures: np.ndarray
    """(figure, channel, second): a low, the middle and a high reading; noise; 1 where a voltage is cut off."""

    @property
    def stop(self) -> int:
        return self.first + self.ticks.shape[1]

    def during(self, start: int, stop: int) -> "Vitals":
        part = slice(max(start - self.first, 0), max(stop - self.first, 0))
        return Vitals(self.first + part.start, self.channels, self.ticks[:, part], self.figures[..., part])

    @classmethod
    def join(cls, pieces: Sequence["Vitals"]) -> "Vitals":
        """Side by side and end to end. Where two hold the same tick, they agree."""
        first, rows = min(piece.first for piece in pieces), dict[Channel, int]()
        places = [[rows.setdefault(channel, len(rows)) for channel in piece.channels] for piece in pieces]
        shape = len(rows), max(piece.stop for piece in pieces) - first
        ticks, figures = np.full((*shape, TICKS), np.nan, np.float32), np.full((5, *shape), np.nan)
        for piece, place in zip(pieces, places, strict=True):
            span = slice(piece.first - first, piece.stop - first)
            ticks[place, span] = np.fmax(ticks[place, span], piece.ticks)
            figures[:, place, span] = np.fmax(figures[:, place, span], piece.figures)
        return cls(first, tuple(rows), ticks, figures)


class Meter:
    """Turns a recording's consecutive segments into vitals. `origin` is the time of frame 0, in seconds.

    Unless it is `timed`, its rate is a guess, and so its angles' slopes say nothing.
    """

    def __init__(self, channels: Sequence[Channel], rate: float, origin: float, timed: bool = True) -> None:
        self._columns = [k for k, own in enumerate(channels) if own.quantity != "other" and (timed or not own.period)]
        self._channels = tuple(channels[k] for k in self._columns)
        self._rate, self._origin, self._second, self._held = rate, origin, 0, list[Segment]()
        self._length = max(round(_CELLS / len(channels) / rate), LASTING)

    def add(self, segment: Segment) -> list[Vitals]:
        if not self._held:
            self._second = math.floor(self._origin + (segment.start + 0.5) / self._rate)
        self._held += [segment] if self._rate >= 1 and self._channels else []
        return self._until(math.floor(self._origin + (segment.stop - 3) / self._rate) - self._length + 1, math.inf)

    def finish(self) -> list[Vitals]:
        end = math.ceil(self._origin + (self._held[-1].stop - 0.5) / self._rate) if self._held else 0
        return self._until(end, end)

    def _until(self, latest: int, end: float) -> list[Vitals]:
        """The pieces that begin before the `latest` second."""
        pieces = []
        while self._held and self._second < latest:
            seconds = range(self._second, int(min(self._second + self._length, end)))
            first, stop = (round((second - self._origin) * self._rate) for second in (seconds.start, seconds.stop))
            view = Segment.join([each.rows(first - 2, stop + 2) for each in self._held])
            with np.errstate(all="ignore"):
                pieces.append(self._measure(view, seconds))
            self._second, self._held = seconds.stop, [each for each in self._held if each.stop > stop - 2]
        return pieces

    def _measure(self, segment: Segment, seconds: range) -> Vitals:
        """Only the frame nearest to each tick is read, with its two neighbours."""
        own, columns, rate, origin = self._channels, self._columns, self._rate, self._origin
        place = (np.arange(len(seconds) * TICKS) / TICKS + (seconds.start - origin)) * rate - segment.start
        frame, frames, period = np.rint(place + 1e-3).astype(int), len(segment.values), periods(own)
        angles, turn = np.flatnonzero(period), period[period > 0, None].astype(np.float32)

        def take(array: np.ndarray, rows: np.ndarray, outside: float) -> np.ndarray:
            taken = array.take(rows, axis=0, mode="clip").T[columns]
            taken[:, (rows < 0) | (rows >= frames)] = outside
            return taken

        def change(later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
            step = (later - earlier).astype(np.float32)
            step[angles] = shortest(step[angles], turn)
            return step

        def by_second(values: np.ndarray) -> np.ndarray:
            return values.reshape(len(own), len(seconds), TICKS)

        before, now, after = (take(segment.values, frame + step, np.nan) for step in (-1, 0, 1))
        rise, fall = change(now, before), change(after, now)
        noise = robust.median(by_second(abs(fall - rise))) / _BEND
        levels = robust.quantiles(by_second(now), 0.1, 0.5, 0.9)
        bad, cause = take(segment.doubt, frame, 0) >= CLEARLY_BAD, take(segment.cause, frame, 0)
        cuts = np.zeros(noise.shape)
        for k in np.flatnonzero(((now == 0) | (after == 0)).any(axis=1) & [each.quantity == "vm" for each in own]):
            second = np.floor((segment.start + _cuts(segment.values[:, columns[k]])) / rate + origin) - seconds.start
            cuts[k] = np.isin(np.arange(len(seconds)), second)

        row, tick = np.divmod(np.flatnonzero(np.isnan(now)), len(frame))
        half = shortest(after[row, tick] - before[row, tick], period[row]) / 2
        now[row, tick], rise[row, tick], fall[row, tick] = before[row, tick] + half, half, half
        if abs(offset := place - frame).max(initial=0) > 0.02:
            now += offset * np.where(offset > 0, np.where(fall == fall, fall, rise), np.where(rise == rise, rise, fall))
        now[bad & (cause != Reason.CLOCK_FAULT.value)] = np.nan
        now[angles] = shortest(now[angles], period[angles, None])  # float32 would blur an angle of many turns
        return Vitals(seconds.start, own, by_second(now.astype(np.float32)), np.array([*levels, noise, cuts]))


def _cuts(readings: np.ndarray) -> np.ndarray:
    """The frames in which a steady voltage becomes exactly zero. A PMU's filter spreads a real fall over several."""
    frames = np.flatnonzero(readings == readings)
    seen = readings[frames]
    falls = np.flatnonzero((seen[1:] == 0) & (seen[:-1] > 0) & (np.diff(frames) < 3))
    usual = robust.quantiles(seen[(falls[:, None] - np.arange(_STEADY)).clip(0)], 0.8)[0]
    return frames[falls + 1][abs(seen[falls] / usual - 1) < 0.05]
