"""The options of a repair, checked once and tied to one recording."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from banasdr.channels import Channel
from banasdr.errors import InputError
from banasdr.inference.posterior import Engine
from banasdr.naming import matching

BadData = Literal["correct", "flag", "off"]
DEFAULT_RATE = 30.0
MAX_GAP = 5.0
MAX_OUTAGE = 60.0
MIN_READINGS = 12
"""With fewer, no reading can be judged or replaced."""


class Rejection(NamedTuple):
    """Readings that the user declares bad: these columns, in the frames from `start` up to `stop`."""

    columns: tuple[int, ...]
    start: int
    stop: int


@dataclass(frozen=True)
class Settings:
    """All that a worker needs to repair any stretch of the recording."""

    engine: Engine
    channels: tuple[Channel, ...]
    rate: float = DEFAULT_RATE
    bad_data: BadData = "correct"
    protect: tuple[tuple[int, int], ...] = ()
    """Spans of frames, each without its end."""
    leave_empty: tuple[int, ...] = ()
    max_gap: float = MAX_GAP
    max_outage: float = MAX_OUTAGE
    seed: int = 0
    reject: tuple[Rejection, ...] = ()

    def __post_init__(self) -> None:
        if self.bad_data not in get_args(BadData):
            raise InputError(f"bad_data must be 'correct', 'flag' or 'off', not {self.bad_data!r}")
        for name in ("max_gap", "max_outage"):
            seconds = getattr(self, name)
            if not isinstance(seconds, Real) or not float(seconds) >= 0:
                raise InputError(f"{name} must be a number of seconds, zero or more, not {seconds!r}")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"seed must be a whole number, zero or more, not {self.seed!r}")
        if any(each.start < stop and start < each.stop for each in self.reject for start, stop in self.protect):
            raise InputError("protect and reject share a frame: a reading cannot be both beyond doubt and bad")

    def frames_in(self, seconds: float) -> int:
        return int(min(seconds * self.rate + 1e-3, 1e12))

    def protected(self, start: int, stop: int) -> np.ndarray:
        """For each of these frames, whether its readings are beyond doubt."""
        mask = np.full(stop - start, self.bad_data == "off")
        for first, last in self.protect:
            mask[max(first - start, 0) : max(last - start, 0)] = True
        return mask


def find_channels(wanted: Any, channels: Sequence[Channel], option: str) -> tuple[int, ...]:
    """The positions of the channels that an option names: by name, terminal, station, wildcard, position or mask."""
    items = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    if len(items) == len(channels) and all(isinstance(item, bool | np.bool_) for item in items):
        return tuple(np.flatnonzero(items).tolist())
    found: set[int] = set()
    for item in items:
        name = ":".join(map(str, item)) if isinstance(item, tuple) else str(item)
        matches = [index for index, channel in enumerate(channels) if channel.name == name]
        if not matches and name:
            matches = [index for index, channel in enumerate(channels) if name in (channel.terminal, channel.station)]
        matches = matches or matching(name, [channel.name for channel in channels])
        if not matches and isinstance(item, Integral) and 0 <= int(item) < len(channels):
            matches = [int(item)]
        if not matches:
            known = ", ".join(channel.name for channel in channels[:5]) + (", ..." if len(channels) > 5 else "")
            raise InputError(f"{option} names {name!r}, which is not a channel or a station (channels: {known})")
        found.update(matches)
    return tuple(sorted(found))
