"""Clocks that jump: summer time, and leap seconds."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from banasdr.errors import InputError
from banasdr.io.time.grid import SECOND, Ints
from banasdr.io.time.stamps import DAY, ZONES, offset_in

HOUR = 3600 * SECOND


def offset_named(names: Sequence[str]) -> Ints | None:
    """A header may state the offset from UTC, as in "Time (EST)" or "Time UTC-05:00". But "est" may be an estimate."""
    zones = "|".join(zone for zone in ZONES if len(zone) > 1)
    found = re.search(rf"(?<![A-Za-z])((?i:UTC|GMT)(\s*[+-]\d\d?(:?\d\d)?)?|{zones})(?![A-Za-z])", ",".join(names))
    return np.array([offset_in(found[0]) or 0]) if found else None


def _check_unchanged(written: Ints) -> None:
    """Refuse stamps whose clock was set an hour on or back, on the hour and at night."""
    steps, later = np.diff(written), written[1:]
    # An outage may hide part of the repeated hour. But where rows are shuffled, a step back means nothing.
    back = HOUR // 2 if np.count_nonzero(steps < 0) < 10 else 60 * SECOND
    for jump, slack, what in ((-HOUR, back, "repeat"), (HOUR, 60 * SECOND, "skip")):
        after = later[(steps > jump) & (steps <= jump + slack)]
        if (after := after[(after % HOUR <= slack) & ((after + HOUR) % DAY < 6 * HOUR)]).size:
            raise InputError(
                f"the stamps {what} an hour at {np.datetime64(int(after[0]) // SECOND, 's')}, as local time does:"
                " give the time zone with --zone, such as America/Chicago, or UTC if the clock did not change"
            )


def local_offsets(written: Ints, zone: str | None, fold: bool) -> Ints:
    """Each local time's offset from UTC. In the repeated hour, rows after the clock goes back are in winter time.

    pandas can infer that too, but fails where a file starts or ends in that hour, or two rows share a stamp.
    """
    if not zone:
        _check_unchanged(written)
    if zone in (None, "", "UTC"):
        return np.zeros(1, np.int64)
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
    if zone in ("", "UTC"):
        return np.zeros(1, np.int64)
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
