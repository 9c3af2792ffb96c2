"""Taps, breakers, counters and latencies. They say nothing of the grid, and have no values between their own."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from banasdr.channels import Channel
from banasdr.naming import bare_words, names_count
from banasdr.series import robust
from banasdr.series.axes import PerChannel, Values
from banasdr.series.gaps import Bridges

_STATES = {"tap", "taps", "breaker", "brk", "bkr", "cb", "switch", "status", "digital"}
_TIMINGS = {"latency", "delay", "fracsec", "soc"}
_HOLDS = 0.05
"""The share of frames in which a channel may move, and still be one that holds its value."""
_POSITIONS = 40
"""More than a tap changer has, and less than a frequency."""
_CHANGES = 0.5
"""Expected in a gap. With fewer, a change and its reversal are both hidden less than one time in ten."""


def find_discrete(values: Values, channels: Sequence[Channel]) -> PerChannel:
    """A place may be called Elm Tap, and a frequency may be rounded, so a name and the readings must agree."""
    found = np.array([channel.is_status for channel in channels], bool)
    for column, channel in enumerate(channels):
        if channel.quantity == "other" and len(frames := np.flatnonzero(~np.isnan(values[:, column]))):
            (is_state, is_count, is_timing), readings = _named(channel), values[frames, column]
            whole, moves = not (readings % 1).any(), np.flatnonzero(np.diff(readings))
            holds = len(moves) < _HOLDS * len(readings) or np.isin(readings, (0, 1)).all()
            # A rounded signal flickers between two values, or sweeps through several. A tap rests at each position.
            tap = (frames[moves[1:] + 1] - frames[moves[:-1]] > 1 / _HOLDS).all() and abs(readings).max() <= _POSITIONS
            steps = whole and len(moves) > 0 and (tap or np.ptp(readings) == 1 or bool(bare_words(channel.name)))
            found[column] |= is_timing or (whole and is_count) or (holds and (is_state or steps))
    return found


@lru_cache(4096)
def _named(channel: Channel) -> tuple[bool, bool, bool]:
    words = bare_words(channel.name)
    return not _STATES.isdisjoint(words), names_count(channel), not _TIMINGS.isdisjoint(words[-1:])


def fill_discrete(values: Values) -> Values:
    """A gap gets the value, or the count, on which its two sides agree. Otherwise nobody knows, and it stays NaN."""
    bridges, column, steps = Bridges.over(~np.isnan(values)), np.arange(values.shape[1]), np.diff(values, axis=0).T
    pace = np.nan_to_num(robust.median(steps))
    rate = robust.mean(np.where(np.isnan(steps), np.nan, steps != pace[:, None]))
    before, after, time = values[bridges.before, column], values[bridges.after, column], np.arange(len(values))[:, None]
    hop = bridges.after - bridges.before
    # With one side out of sight, a single change is enough to be wrong.
    changes = rate * np.where(hop, hop, 5 * bridges.distance)
    sure = (after - before == pace * hop) & (changes < _CHANGES) & ((hop > 0) | (pace == 0))
    return np.where(np.isnan(values), np.where(sure, before + pace * (time - bridges.before), np.nan), values)
