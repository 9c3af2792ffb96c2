"""Clocks that jump: summer time, and leap seconds."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from banasdr.errors import InputError
from banasdr.io.grid import SECOND, Ints
from banasdr.io.stamps import DAY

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
    try:
        zone = ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(f"unknown time zone {name!r}: use a name such as America/Chicago or UTC") from error
    quarters, which = np.unique(written // (HOUR // 4), return_inverse=True)
    moments = (quarters * 900).astype("datetime64[s]").tolist()
    early, late = (
        np.array([moment.replace(tzinfo=zone, fold=fold).utcoffset().total_seconds() for moment in moments], np.int64)[
            which
        ]
        for fold in (0, 1)
    )
    repeated = early > late
    went_back = np.cumsum(np.r_[False, np.diff(written) < -HOUR // 60] & repeated)
    # Counted afresh in each autumn, in case the file holds several.
    before = np.maximum.accumulate(np.where(repeated, 0, went_back))
    return np.where(repeated & (went_back > before), late, early) * SECOND


def last_change(instant: int, name: str) -> int:
    """When the zone took the offset that it has at this instant, looking back for up to a year."""
    zone, quarter = ZoneInfo(name), instant // (HOUR // 4)
    offsets = (datetime.fromtimestamp(900 * (quarter - back), zone).utcoffset() for back in range(366 * 96))
    current = next(offsets)
    return (quarter - next((back for back, offset in enumerate(offsets) if offset != current), 0)) * (HOUR // 4)


def leap_second(instants: Ints) -> int:
    """The row at which the stamps go back a second, at the midnight that starts January or July; or 0."""
    steps = np.diff(instants)
    back = np.flatnonzero(steps < 0)
    for row in back[(steps[back] > -SECOND) & (steps[back] < -0.7 * SECOND)] + 1 if back.size < 10 else ():
        moment = str(np.datetime64(int(instants[row]) // SECOND + 1, "s"))
        if re.search(r"-0[17]-01T00:00:0[01]", moment):
            return int(row)
    return 0
