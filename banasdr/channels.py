"""What a channel measures, which device it comes from, and which channels an option names."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np

from banasdr.errors import InputError

Quantity = Literal["vm", "va", "im", "ia", "f", "rocof", "p", "q", "other"]
STATUS_UNIT = "STAT"
LABELS = ("quantity", "unit", "station", "terminal")
Selection: TypeAlias = Hashable | Iterable[Hashable]
"""One or several channels: by name, terminal, station, wildcard or position, or as a mask of booleans."""
Angles: TypeAlias = Selection | Mapping[Hashable, str | None]
"""The channels that are angles, or a mapping from each to "deg" or "rad"."""


@dataclass(frozen=True)
class Channel:
    """One column of measurements."""

    name: str
    quantity: Quantity = "other"
    unit: str = ""
    """As the file spells it, but an angle's is always "deg" or "rad". Empty where unknown."""
    station: str = ""
    """The PMU, whose channels fail together: "Sub1" for "Sub1_Ln1:vm". Empty where unknown."""
    terminal: str = ""
    """The point of measurement, which pairs a magnitude with its angle: "Sub1_Ln1" for "Sub1_Ln1:vm"."""

    @property
    def is_status(self) -> bool:
        """A table's column of STAT words keeps its place among the channels, but is neither judged nor modelled."""
        return self.unit == STATUS_UNIT

    @property
    def period(self) -> float | None:
        """A full turn in the channel's unit, or None if it is not an angle."""
        return {"deg": 360.0, "rad": math.tau}.get(self.unit)


def coordinates(channels: Sequence[Channel]) -> dict[str, Any]:
    """For xarray."""
    labels = {key: ("channel", [getattr(channel, key) for channel in channels]) for key in LABELS}
    return {"channel": [channel.name for channel in channels], **labels}


def beside(channels: Sequence[Channel], index: int, *quantities: str) -> list[int]:
    """The channels of these quantities at a channel's own terminal or, if it has none, at its station."""
    own = channels[index]
    found = [k for k, other in enumerate(channels) if other.station == own.station and other.quantity in quantities]
    return [k for k in found if channels[k].terminal == own.terminal] or found


def is_mains(hertz: np.ndarray) -> np.ndarray:
    """Whether each value is one at which a grid runs."""
    return abs(abs(hertz - 55) - 5) < 1


def matching(pattern: str, names: Sequence[str]) -> list[int]:
    """The positions of the names that a user's pattern fits, in any letter case. `*` and `?` are wildcards."""
    wanted = pattern.strip().lower().replace("[", "[[]")
    return [k for k, name in enumerate(names) if fnmatchcase(name.lower(), wanted)]


def find_channels(wanted: Selection, channels: Sequence[Channel], option: str) -> tuple[int, ...]:
    """The positions of the channels that an option names: by name, terminal, station, wildcard, position or mask."""
    items = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    if len(items) == len(channels) and all(isinstance(item, bool | np.bool_) for item in items):
        return tuple(np.flatnonzero(np.array(items)).tolist())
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


def with_angles(channels: tuple[Channel, ...], angles: Angles) -> tuple[Channel, ...]:
    """Exactly these channels are angles. A mapping gives each its unit; otherwise it is degrees, or the name's."""
    units: dict[int, str] = {}
    for wanted, unit in angles.items() if isinstance(angles, Mapping) else [(angles, None)]:
        if unit not in ("deg", "rad", None):
            raise InputError(f"an angle's unit must be 'deg' or 'rad', not {unit!r}")
        for index in find_channels(wanted, channels, "angles"):
            units[index] = unit or (channels[index].unit if channels[index].period else "deg")
    return tuple(
        replace(channel, quantity="ia" if channel.quantity == "ia" else "va", unit=units[index])
        if index in units
        else replace(channel, quantity="other", unit="")
        if channel.period
        else channel
        for index, channel in enumerate(channels)
    )
