"""Solve a gap that is about to go out as a file's is solved, if both its ends are in sight. That is one more vote."""

from contextlib import suppress

import numpy as np

from banasdr.errors import FitError
from banasdr.inference.dynamics.revision import revise
from banasdr.repair.settings import Settings
from banasdr.series.angles import unwrap
from banasdr.stream.history import History
from banasdr.stream.tracking import MOST_REVISED, Tracker

_CONTEXT = 100
"""Frames before a gap."""
_DEEPEST, _FURTHEST = 160, 120
"""Frames that a solve looks back and ahead, at most."""
_MOST_CELLS = 900
"""Lost in one solve, which then takes about a frame period."""
_SHORT_LAG = 8
"""At a shorter lag, a solve would serve too few frames to be worth its time."""


class Reviser:
    """It solves one group a push at most, which bounds the delay."""

    def __init__(self, history: History, settings: Settings, lag: int) -> None:
        self._history, self._settings, self._lag = history, settings, min(lag, _FURTHEST)
        self._serves = max(self._lag // 4, _SHORT_LAG // 2)
        """Frames that one solve gives their fills. The last of them sees that much less of the future."""
        self._until = np.zeros(len(settings.channels), int)
        """For each channel, the first frame that no solve has served."""

    def advance(self, frame: int, screened: int, tracker: Tracker | None) -> None:
        """Before `frame` goes out. Those from `screened` on still wait for a verdict."""
        if tracker is None or len(tracker.groups) > MOST_REVISED or self._lag < _SHORT_LAG:
            return
        history, lead = self._history, min(len(tracker.groups) - 1, self._lag // 3)
        lost = np.isnan(history.good[history.rows(frame, min(frame + lead + 1, screened))])
        if not np.count_nonzero(lost):
            return
        closes = ~np.isnan(history.good[history.rows(frame + lead + 1, history.frames)]).all(axis=0)
        row, channel = np.nonzero(lost & tracker.tracked & closes)
        if len(due := channel[frame + row >= self._until[channel]]):
            group, stop = tracker.group_of[due[0]], min(frame + lead + self._serves, screened)
            channels, own = tracker.groups[group]
            self._until[channels[own]] = stop
            with suppress(FitError):
                self._solve(tracker, group, range(frame, stop), screened)

    def _solve(self, tracker: Tracker, group: int, served: range, screened: int) -> None:
        history, (channels, own) = self._history, tracker.groups[group]
        first = max(served.start - _DEEPEST, 0)
        values = history.good[history.rows(first, min(served.start + _FURTHEST + 1, history.frames))][:, channels]
        seen, now, cleared = ~np.isnan(values), served.start - first, screened - first
        wanted = own & ~seen[now : served.stop - first].all(axis=0) & seen[: now + 1].any(axis=0)
        wanted &= seen[served.stop - first :].any(axis=0)
        if not wanted.any():
            return
        # A frame that waits for its verdict is used only if a gap has no other end in sight.
        if seen[max(cleared - 3, 0) : cleared, wanted].any(axis=0).all():
            values = values[:cleared]
        start = max(now - int(seen[now::-1, wanted].argmax(axis=0).max()) - _CONTEXT, 0)
        stop = max(served.stop - first, len(values) - int(seen[: len(values)].any(axis=1)[::-1].argmax()))
        values, rows = values[start:stop], slice(now - start, served.stop - first - start)
        if len(values) <= tracker.priors[group][0].lags + 1 or np.isnan(values).sum() > _MOST_CELLS:
            return
        unwrap(values, ~np.isnan(values), [self._settings.channels[each] for each in channels], self._settings.rate)
        readings, level = tracker.standardised(group, values)
        links, modes = tracker.priors[group]
        fit = revise(readings, links, modes, np.random.default_rng(served.start))
        variance, scale = np.full(values.shape, np.nan), tracker.scale[channels]
        variance[fit.lost] = fit.variance * tracker.widening**0.5
        votes = np.stack([fit.filled * scale + level, variance * scale**2], axis=1)[rows][..., wanted]
        for frame, vote in zip(served, votes, strict=True):
            history.votes[history.slot(frame), :, -1][:, channels[wanted]] = vote
