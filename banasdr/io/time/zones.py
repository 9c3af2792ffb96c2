"""Clocks that jump: summer time, and leap seconds."""

import re

import numpy as np
import pandas as pd

from banasdr.errors import InputError
from banasdr.io.time.grid import SECOND, Ints
from banasdr.io.time.stamps import DAY

HOUR = 3600 * SECOND


def _clock_changes(written: Ints, direction: int) -> Ints:
    """The rows at which the clock was set an hour on or back, on the hour and at night."""
    jump = np.diff(written) - direction * HOUR
    # An outage may hide part of the repeated hour. But where rows are shuffled, a step back means nothing.
    slack = HOUR // 2 if direction < 0 and np.count_nonzero(np.diff(written) < 0) < 10 else 60 * SECOND
    rows = np.flatnonzero((jump > 0) & (jump <= slack)) + 1
    return rows[(written[rows] % HOUR <= slack) & ((written[rows] + HOUR) % DAY < 6 * HOUR)]


def check_local(written: Ints) -> Ints:
    for direction, what in ((-1, "repeat"), (1, "skip")):
        if (rows := _clock_changes(written, direction)).size:
            when = np.datetime64(int(written[rows[0]]) // SECOND, "s")
            raise InputError(
                f"the stamps {what} an hour at {when}, as local time does:"
                " give the time zone with --zone, such as America/Chicago, or UTC if the clock did not change"
            )
    return np.zeros(1, np.int64)


def local_offsets(written: Ints, zone: str, fold: bool = False) -> Ints:
    """Each local time's offset from UTC. In the repeated hour, rows after the clock goes back are in winter time.

    pandas can infer that too, but fails where a file starts or ends in that hour, or two rows share a stamp.
    """
    times = pd.DatetimeIndex(written)
    early, late = (
        written - times.tz_localize(zone, np.full(len(times), first), nonexistent=pd.Timedelta(HOUR)).asi8
        for first in (True, False)
    )
    repeated = early > late
    went_back = np.cumsum(np.r_[fold, np.diff(written) < -HOUR // 60] & repeated)
    # Counted afresh in each autumn, in case the file holds several.
    before = np.maximum.accumulate(np.where(repeated, 0, went_back))
    return np.where(repeated & (went_back > before), late, early)


def offsets_at(instants: Ints, zone: str) -> Ints:
    """The zone's offset from UTC at each instant."""
    return pd.DatetimeIndex(instants, tz="UTC").tz_convert(zone).tz_localize(None).asi8 - instants


def leap_second(instants: Ints) -> int:
    """The row at which the stamps go back a second, at the midnight that starts January or July; or 0."""
    steps = np.diff(instants)
    back = np.flatnonzero(steps < 0)
    for row in back[(steps[back] > -SECOND) & (steps[back] < -0.7 * SECOND)] + 1 if back.size < 10 else ():
        moment = str(np.datetime64(int(instants[row]) // SECOND + 1, "s"))
        if re.search(r"-0[17]-01T00:00:0[01]", moment):
            return int(row)
    return 0
