"""Clocks that jump: summer time, and leap seconds."""

import re
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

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


def local_offsets(written: Ints, name: str) -> Ints:
    """Each local time's offset from UTC. In the repeated hour, rows after the clock goes back are in winter time."""
    import pandas as pd  # which takes as long to import as a small file takes to inspect

    try:
        zone = ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(f"unknown time zone {name!r}: use a name such as America/Chicago or UTC") from error
    times = pd.DatetimeIndex(written)
    early, late = (
        written - times.tz_localize(zone, np.full(len(times), first), nonexistent=pd.Timedelta(HOUR)).asi8
        for first in (True, False)
    )
    repeated = early > late
    went_back = np.cumsum(np.r_[False, np.diff(written) < -HOUR // 60] & repeated)
    # Counted afresh in each autumn, in case the file holds several.
    before = np.maximum.accumulate(np.where(repeated, 0, went_back))
    return np.where(repeated & (went_back > before), late, early)


def last_change(instant: int, name: str) -> int:
    """When the zone took the offset that it has at this instant, looking back for up to a year."""
    import pandas as pd

    year = pd.date_range(end=pd.Timestamp(instant).floor("15min"), periods=366 * 96, freq="15min", unit="ns", tz="UTC")
    changes = np.flatnonzero(np.diff(year.tz_convert(name).tz_localize(None).asi8 - year.asi8))
    return int(year.asi8[changes[-1] + 1 if len(changes) else -1])


def leap_second(instants: Ints) -> int:
    """The row at which the stamps go back a second, at the midnight that starts January or July; or 0."""
    steps = np.diff(instants)
    back = np.flatnonzero(steps < 0)
    for row in back[(steps[back] > -SECOND) & (steps[back] < -0.7 * SECOND)] + 1 if back.size < 10 else ():
        moment = str(np.datetime64(int(instants[row]) // SECOND + 1, "s"))
        if re.search(r"-0[17]-01T00:00:0[01]", moment):
            return int(row)
    return 0
