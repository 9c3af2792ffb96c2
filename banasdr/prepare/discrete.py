"""Taps, breakers, counters and latencies. They say nothing of the grid, and have no values between their own."""

from collections.abc import Sequence

import numpy as np

from banasdr.channels import Channel
from banasdr.naming import bare_words, names_count
from banasdr.series import robust
from banasdr.series.axes import PerChannel, Values
from banasdr.series.gaps import Bridges

_WORDS = {"tap", "taps", "breaker", "brk", "bkr", "cb", "switch", "latency", "delay", "status", "digital"}
_HOLDS = 0.05
"""The share of frames in which a channel may move, and still be one that holds its value."""
_CHANGES = 0.5
"""Expected in a gap. With fewer, a change and its reversal are both hidden less than one time in ten."""


def is_named_discrete(channel: Channel) -> bool:
    named = channel.is_status or names_count(channel) or not _WORDS.isdisjoint(bare_words(channel.name))
    return named and channel.quantity == "other"


def find_discrete(values: Values, channels: Sequence[Channel]) -> PerChannel:
    """Those that are no electrical quantity, and are named so, have two states, or have a name and seldom move."""
    found = np.zeros(len(channels), bool)
    for column, channel in enumerate(channels):
        if channel.quantity == "other" and len(readings := values[~np.isnan(values[:, column]), column]):
            moves = np.count_nonzero(np.diff(readings))
            two_states = ((readings == readings.min()) | (readings == readings.max())).all()
            holds = (two_states or bool(bare_words(channel.name))) and 0 < moves < _HOLDS * len(readings)
            found[column] = holds or (
                is_named_discrete(channel) and not (names_count(channel) and (readings % 1).any())
            )
    return found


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
