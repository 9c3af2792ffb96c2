"""Screen a stream. The screen is too slow for every frame, so it sees only the stations that give cause."""

import numpy as np
from scipy.ndimage import binary_opening

from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Reason
from banasdr.prepare.screen import Screening, screen
from banasdr.repair.settings import Settings
from banasdr.stream.history import History
from banasdr.stream.tracking import Tracker

_CONTEXT, _GLANCE = 200, 48
_AT_ONCE = 4
"""Frames that one last look serves."""
_RIFE = 2
"""Frames with gross errors within the context, from which all of a station's frames are screened."""
_STUCK = 4
"""Repeated readings of a station, with none that moves, from which it may be frozen."""
_SHORTEST_FREEZE = 6
_RECHECK = 32
"""A station that has stood still for this many frames, and was found healthy, is screened once in as many."""


class StreamScreen:
    """A station gives cause when it surprises the model, moves with no model, stands still, or keeps erring."""

    def __init__(self, history: History, settings: Settings) -> None:
        self._history, self._settings = history, settings
        stations = [channel.station or channel.name for channel in settings.channels]
        self._station = np.unique(stations, return_inverse=True)[1]
        self._judged_until = np.zeros(len(stations), int)
        self._still_for = np.zeros(self._station.max() + 1, int)
        self._errors = np.zeros((_RIFE, len(self._still_for)), int) - _CONTEXT
        """For each station, the last frames in which it had a gross error, oldest first."""
        self._inspected = self._reconsidered = 0
        self._suspects: np.ndarray | None = None
        self.unmodelled = 0
        """Counts the frames in which a channel without a model has moved."""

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
            self._judge(self._suspects, position, position + 1 + patience // 2)
        return True, tracker.error(history) if tracker else None

    def reconsider(self, frame: int) -> None:
        """A last look at a frame that is about to go out, with all that has come since."""
        history, row = self._history, self._history.row(frame)
        # Where errors are common, and before a model can be surprised, some have raised no doubt.
        thorough = frame >= self._reconsidered and (frame < _GLANCE or self._errors[0].max() > frame - _CONTEXT)
        if not (np.count_nonzero(doubted := _is_doubted(history.doubt[row])) or thorough):
            return
        gross = doubted & _is_gross(history.reason[row]) & (frame >= self._reconsidered)
        # Zeros are replaced from their start or not at all.
        zeros = doubted & (history.reason[row] == Reason.ZEROS.value) & (history.reason[row - 1] != Reason.ZEROS.value)
        if not ((gross | zeros).any() or thorough) or self._settings.bad_data == "off":
            return
        first, rows = max(frame - _CONTEXT, 0), history.rows(frame, history.frames)
        context = history.raw[history.rows(first, history.frames)]
        doubt, reason = (each[frame - first :] for each in self._screen(context, np.arange(len(self._station))))
        settled = np.logical_and.accumulate(reason == Reason.ZEROS.value) & zeros
        settled[:_AT_ONCE] |= _is_gross(reason[:_AT_ONCE])
        settled &= doubt >= CLEARLY_BAD
        for target, verdict in ((history.doubt, doubt), (history.reason, reason), (history.good, np.nan)):
            np.copyto(target[rows], verdict, where=settled)
        self._reconsidered = frame + _AT_ONCE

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
        if (stuck := self._stuck(row, repeated)) is not None:
            causes.append(stuck)
        # Errors and events both widen the model's variance, and then the next error is no surprise.
        if may_wait and np.count_nonzero(erring := self._errors[0] > position - _CONTEXT):
            causes.append(erring[self._station].nonzero()[0])
        error = None
        if tracker and (surprised := tracker.surprised(error := tracker.error(history))) is not None:
            causes.append(surprised)
        if not causes or (self._judged_until[suspects := np.concatenate(causes)] > position).all():
            return None, error
        return np.flatnonzero(np.isin(self._station, self._station[suspects])), error

    def _stuck(self, row: int, repeated: np.ndarray) -> np.ndarray | None:
        """The channels of still stations that are due a screening. One already judged dead keeps its verdict."""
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
        reason = history.reason[row - 1]
        dead = stuck & repeated & (history.doubt[row - 1] >= CLEARLY_BAD)
        dead &= (reason == Reason.FROZEN.value) | (reason == Reason.ZEROS.value)
        history.doubt[row, dead], history.reason[row, dead] = history.doubt[row - 1, dead], reason[dead]
        history.good[row, dead] = np.nan
        due = (self._still_for < _RECHECK) | (self._still_for % _RECHECK == 0)
        return np.flatnonzero(stuck & repeated & ~dead & due[station])

    def _judge(self, suspects: np.ndarray, start: int, stop: int) -> None:
        history = self._history
        stalled = self._still_for[self._station[suspects]]
        # With no later frame in sight no gross error is replaced, so a glance back is enough to doubt one.
        first = max(history.frames - (_CONTEXT if stop < history.frames or stalled.any() else _GLANCE), 0)
        context, judged = history.raw[history.rows(first, history.frames)], slice(start - first, stop - first)
        doubt, reason = self._screen(context, suspects)
        if (doubt[judged] >= CLEARLY_BAD).any() and len(suspects) < len(self._station):  # the veto hears every channel
            doubt, reason = (each[:, suspects] for each in self._screen(context, np.arange(len(self._station))))
        stall = (reason == Reason.FROZEN.value) | (reason == Reason.ZEROS.value)
        frozen = reason == Reason.FROZEN.value  # with so little context, a few repeats may be chance
        unproven = frozen & ~binary_opening(frozen, np.ones((_SHORTEST_FREEZE, 1), bool))
        settled = stall & (stalled > _RECHECK)  # what has been kept for so long stays, as its start fades from view
        doubt[settled] = np.minimum(doubt[settled], DOUBTFUL)
        # A gross error that is only doubted is kept, but hidden from the model, as it is in a file.
        hidden = doubt >= np.where(_is_gross(reason), DOUBTFUL, CLEARLY_BAD)
        doubt[unproven] = np.minimum(doubt[unproven], DOUBTFUL)
        cells = history.rows(start, stop), suspects
        fresh = history.doubt[cells] < CLEARLY_BAD  # a stall's verdict has been carried on
        history.doubt[cells] = np.where(fresh, doubt[judged], history.doubt[cells])
        history.reason[cells] = np.where(fresh, reason[judged], history.reason[cells])
        history.good[cells] = np.where(hidden[judged] | ~fresh, np.nan, context[judged, suspects])
        self._judged_until[suspects] = stop
        for frame, column in np.argwhere(hidden[judged] & _is_gross(reason[judged])):
            errors = self._errors[:, self._station[suspects[column]]]
            if start + frame > errors[-1]:
                errors[:] = *errors[1:], start + frame

    def _screen(self, context: np.ndarray, columns: np.ndarray) -> Screening:
        channels = [self._settings.channels[column] for column in columns]
        return screen(context[:, columns], channels, self._settings.rate, live=True)


def _is_gross(reason: np.ndarray) -> np.ndarray:
    return (reason == Reason.SPIKE.value) | (reason == Reason.BURST.value)


def _is_doubted(doubt: np.ndarray) -> np.ndarray:
    return (doubt >= DOUBTFUL) & (doubt < CLEARLY_BAD)
