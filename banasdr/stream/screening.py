"""Screen a stream. The screen is too slow for every frame, so it looks only when a station gives cause."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_opening

from banasdr.channels import Channel
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Reason
from banasdr.prepare.screen import screen
from banasdr.prepare.screen.fleet import Fleet
from banasdr.repair.settings import Settings
from banasdr.series import robust
from banasdr.series.angles import periods, shortest
from banasdr.stream.history import History
from banasdr.stream.tracking import Tracker

_CONTEXT, _GLANCE, _FEWEST = 200, 48, 16
"""Frames that a look takes in: usually, with no later frame in sight, and at least."""
_WITNESSES = 100
"""Channels that a look takes in, unless more give cause. That takes less than a frame period."""
_AT_ONCE = 4
"""Frames that one last look serves."""
_RIFE, _PER_ERROR = 2, 25
"""Frames with gross errors within the context, from which all are screened; and the channels that allow one more."""
_STUCK = 4
"""Repeated readings of a station, with none that moves, from which it may be frozen."""
_SHORTEST_FREEZE = 6
_RECHECK = 32
"""A station that has stood still for this many frames, and was found healthy, is screened once in as many."""


class Look(NamedTuple):
    """The screen's verdicts on the latest frames."""

    frames: range
    columns: np.ndarray
    doubt: np.ndarray
    reason: np.ndarray


class StreamScreen:
    """A station gives cause when it surprises the model, moves with no model, stands still, or keeps erring."""

    def __init__(self, history: History, settings: Settings, lag: int) -> None:
        self._history, self._settings, self._lag = history, settings, lag
        stations = _devices(settings.channels)
        self._station = np.unique(stations, return_inverse=True)[1]
        self._period, self._judged_until = periods(settings.channels), np.zeros(len(stations), int)
        self._still_for = np.zeros(self._station.max() + 1, int)
        self._errors = deque([-_CONTEXT] * (count := _RIFE + len(stations) // _PER_ERROR), count)
        """The last frames with a gross error."""
        self._inspected = self._reconsidered = 0
        self._held, self._doubt, self._reason = np.full((3, len(stations)), np.nan)
        """The value of each channel whose stall has a verdict, and that verdict."""
        self._went_as_zeros = np.zeros(len(stations), bool)
        self._suspects: np.ndarray | None = None
        self._look: Look | None = None
        self.unmodelled = 0
        """Counts the frames in which a channel without a model has moved."""

    @property
    def looked(self) -> bool:
        """Whether the latest frame has had a look."""
        return self._look is not None and self._look.frames.stop == self._history.frames

    def clear(self, position: int, patience: int, tracker: Tracker | None) -> tuple[bool, np.ndarray | None]:
        """Whether this frame may go on, and the tracker's error on it. A suspect one waits for `patience` more."""
        history = self._history
        if position > self._inspected:
            self._inspected = position
            self._suspects, error = self._inspect(position, tracker, patience > 0)
            if self._suspects is None:
                return True, error
        if self._suspects is not None:
            if position + patience >= history.frames:
                return False, None
            if history.frames >= _FEWEST:
                self._judge(self._suspects, position, position + 1 + patience // 2)
        return True, tracker.error(history) if tracker else None

    def reconsider(self, frame: int) -> None:
        """A last look at a frame that is about to go out, with all that has come since."""
        history, row = self._history, self._history.row(frame)
        if self._settings.bad_data == "off":
            return
        # Where errors are common, and before a model can be surprised, some have raised no doubt.
        doubted = _is_doubted(history.doubt[row])
        gross = doubted & _is_gross(history.reason[row])
        due = frame >= self._reconsidered and (frame < _GLANCE or self._is_rife(frame) or np.count_nonzero(gross))
        # A stall is replaced from its start or not at all.
        stalls = self._zeros_begin(row) | self._halted(row)
        if not (due or np.count_nonzero(stalls)):
            return
        self._reconsidered = frame + _AT_ONCE
        look = self._screen(np.flatnonzero(gross | stalls), self._lag + _CONTEXT)
        doubt, reason = look.doubt[frame - look.frames.start :], look.reason[frame - look.frames.start :]
        cells = history.rows(frame, history.frames), look.columns
        settled = np.logical_and.accumulate(_is_stall(reason) | np.isnan(history.raw[cells])) & stalls[look.columns]
        settled[:_AT_ONCE] |= _is_gross(reason[:_AT_ONCE])
        settled &= doubt >= CLEARLY_BAD
        for target, verdict in ((history.doubt, doubt), (history.reason, reason), (history.good, np.nan)):
            target[cells] = np.where(settled, verdict, target[cells])

    def _is_rife(self, frame: int) -> bool:
        return self._errors[0] > frame - _CONTEXT

    def _zeros_begin(self, row: int) -> np.ndarray:
        """The channels whose next reading is the first of some doubted zeros. A gap before them is filled to match."""
        history, lost = self._history, np.isnan(self._history.raw[row])
        ahead = np.isnan(history.raw[row : history.row(history.frames)]).argmin(axis=0) if np.count_nonzero(lost) else 0
        first = row + ahead, np.arange(len(lost))
        zeros = _is_doubted(history.doubt[first]) & (history.reason[first] == Reason.ZEROS.value)
        before = ~np.isnan(history.raw[row - 1])
        np.copyto(self._went_as_zeros, history.reason[row - 1] == Reason.ZEROS.value, where=before)
        return zeros & ~self._went_as_zeros & (before | ~lost)

    def _halted(self, row: int) -> np.ndarray:
        """The channels of each station that begins to stand still in this row, and is not yet judged bad."""
        raw, station = self._history.raw, self._station
        still = raw[row - 1] == raw[row + _SHORTEST_FREEZE]
        if row < 2 or not np.count_nonzero(still):
            return still & False
        still &= (raw[row : row + _SHORTEST_FREEZE] == raw[row - 1]).all(axis=0)
        moved = still & (raw[row - 2] != raw[row - 1]) & (self._history.doubt[row] < CLEARLY_BAD)
        return ((np.bincount(station, ~still) == 0) & (np.bincount(station, moved) > 0))[station]

    def _inspect(
        self, position: int, tracker: Tracker | None, may_wait: bool
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        history, causes = self._history, []
        row = history.row(position)
        repeated = history.raw[row] == history.raw[row - 1]
        if tracker is None or not tracker.tracks_all:
            moved = ~(repeated | np.isnan(history.raw[row]) | (tracker.tracked if tracker else False))
            if moved.any():
                self.unmodelled += 1
                causes.append(moved.nonzero()[0])
        if self._settings.bad_data == "off":
            return None, tracker.error(history) if tracker else None
        self._carry(row)
        if (stuck := self._stuck(row, repeated)) is not None and len(stuck):
            causes.append(stuck)
        # Errors and events both widen the model's variance, and then the next error is no surprise.
        if may_wait and self._is_rife(position) and self._judged_until.max() <= position:
            causes.append(np.zeros(0, int))
        error = None
        if tracker and (surprised := tracker.surprised(error := tracker.error(history))) is not None:
            causes.append(surprised)
        if not causes or (len(suspects := np.concatenate(causes)) and self._judged_until[suspects].min() > position):
            return None, error
        return np.flatnonzero(np.isin(self._station, self._station[suspects])), error

    def _carry(self, row: int) -> None:
        """A stall keeps its verdict, across gaps too, until one of its station's stalled channels moves.

        So does a doubt about zeros, since a fill in their tail would set out from those that were kept.
        """
        history, held = self._history, self._held
        doubt, reason = history.doubt[row - 1], history.reason[row - 1]
        if not np.count_nonzero(held == held) and not np.count_nonzero(doubt >= DOUBTFUL):
            return
        at = _is_stall(reason) & (doubt >= np.where(reason == Reason.ZEROS.value, DOUBTFUL, CLEARLY_BAD))
        held[at], self._doubt[at], self._reason[at] = history.raw[row - 1, at], doubt[at], reason[at]
        held[np.bincount(self._station, abs(history.raw[row] - held) > 0)[self._station] > 0] = np.nan
        at = (history.raw[row] == held) & (self._doubt > history.doubt[row])
        history.doubt[row, at], history.reason[row, at] = self._doubt[at], self._reason[at]
        history.good[row, at & (self._doubt >= CLEARLY_BAD)] = np.nan

    def _stuck(self, row: int, repeated: np.ndarray) -> np.ndarray | None:
        """The channels of still stations that are due a screening."""
        history, station = self._history, self._station
        if not np.count_nonzero(repeated):
            if np.count_nonzero(self._still_for):
                self._still_for *= np.bincount(station, ~np.isnan(history.raw[row] - history.raw[row - 1])) == 0
            return None
        repeats = np.bincount(station, repeated)
        still = np.bincount(station, np.abs(history.raw[row] - history.raw[row - 1]) > 0) == 0
        self._still_for = (self._still_for + (repeats > 0)) * still
        stuck = (self._still_for * repeats >= _STUCK)[station]
        if not stuck.any():
            return None
        due = (self._still_for < _RECHECK) | (self._still_for % _RECHECK == 0)
        return np.flatnonzero(stuck & repeated & np.isnan(self._held) & due[station])

    def _judge(self, suspects: np.ndarray, start: int, stop: int) -> None:
        history = self._history
        # With no later frame in sight no gross error is replaced, so a glance back is enough to doubt one.
        look = self._screen(
            suspects, self._lag + _CONTEXT if stop < history.frames or self._still_for.any() else _GLANCE
        )
        suspects = look.columns
        stalled = self._still_for[self._station[suspects]]
        start *= look.frames.stop > _FEWEST  # the first look makes up for those that were too early
        doubt, reason = look.doubt.copy(), look.reason
        judged = slice(start - look.frames.start, stop - look.frames.start)
        stall = _is_stall(reason)
        frozen = reason == Reason.FROZEN.value  # with so little context, a few repeats may be chance
        unproven = frozen & ~binary_opening(frozen, np.ones((_SHORTEST_FREEZE, 1), bool))
        settled = stall & (stalled > _RECHECK)  # what has been kept for so long stays, as its start fades from view
        doubt[settled] = np.minimum(doubt[settled], DOUBTFUL)
        # A gross error that is only doubted is kept, but hidden from the model, as it is in a file.
        hidden = doubt >= np.where(_is_gross(reason), DOUBTFUL, CLEARLY_BAD)
        doubt[unproven] = np.minimum(doubt[unproven], DOUBTFUL)
        cells = history.rows(start, stop), suspects
        bad = history.doubt[cells] >= CLEARLY_BAD
        fresh = ~bad & (history.raw[cells] != self._held[suspects])  # a stall's verdict is carried on
        history.doubt[cells] = np.where(fresh, doubt[judged], history.doubt[cells])
        history.reason[cells] = np.where(fresh, reason[judged], history.reason[cells])
        history.good[cells] = np.where((hidden[judged] & fresh) | bad, np.nan, history.raw[cells])
        self._judged_until[suspects] = stop
        erring = start + np.flatnonzero((hidden[judged] & _is_gross(reason[judged])).any(axis=1))
        self._errors.extend(erring[erring > self._errors[-1]].tolist())

    def _screen(self, suspects: np.ndarray, length: int) -> Look:
        history, last = self._history, self._look
        frames = range(max(history.frames - length, 0), history.frames)
        if last and last.frames == frames and np.isin(suspects, last.columns).all():
            return last
        context = history.raw[history.rows(frames.start, frames.stop)]
        columns = self._witnesses(context, suspects)
        channels = [self._settings.channels[column] for column in columns]
        self._look = Look(frames, columns, *screen(context[:, columns], channels, self._settings.rate, live=True))
        return self._look

    def _witnesses(self, context: np.ndarray, suspects: np.ndarray) -> np.ndarray:
        """The veto asks whether anything felt a reading. In a wide stream it hears the stations that stirred most."""
        if len(self._station) <= _WITNESSES:
            return np.arange(len(self._station))
        bends, late = shortest(np.diff(context, 2, axis=0), self._period).T, self._lag + _AT_ONCE
        stir = np.zeros(len(self._still_for))
        np.maximum.at(
            stir, self._station, robust.largest(bends[:, -late:]) / (robust.largest(bends[:, :-late]) + 1e-200)
        )
        stir[self._station[suspects]] = np.inf
        heard = self._station[np.argsort(-stir[self._station], kind="stable")[:_WITNESSES]]
        return np.flatnonzero(np.isin(self._station, np.r_[heard, self._station[suspects]]))


def _devices(channels: Sequence[Channel]) -> list[str]:
    """Each channel's station; or its terminal, where a station holds several PMUs."""
    names, fleet = [channel.station or channel.name for channel in channels], Fleet(channels)
    for members in fleet.stations:
        pmus = [each for each in fleet.devices if 1 < len(each) < len(members) and each[0] in members]
        for member in np.concatenate(pmus) if len(pmus) > 1 else ():
            names[member] = channels[member].terminal
    return names


def _is_gross(reason: np.ndarray) -> np.ndarray:
    return (reason == Reason.SPIKE.value) | (reason == Reason.BURST.value)


def _is_stall(reason: np.ndarray) -> np.ndarray:
    return (reason == Reason.FROZEN.value) | (reason == Reason.ZEROS.value)


def _is_doubted(doubt: np.ndarray) -> np.ndarray:
    return (doubt >= DOUBTFUL) & (doubt < CLEARLY_BAD)
