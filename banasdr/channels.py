"""What a channel measures, and which device it comes from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Quantity = Literal["vm", "va", "im", "ia", "f", "rocof", "p", "q", "other"]
STATUS_UNIT = "STAT"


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


def beside(channels: Sequence[Channel], index: int, *quantities: str) -> list[int]:
    """The channels of these quantities at a channel's own terminal or, if it has none, at its station."""
    own = channels[index]
    found = [k for k, other in enumerate(channels) if other.station == own.station and other.quantity in quantities]
    return [k for k in found if channels[k].terminal == own.terminal] or found


def is_mains(hertz: np.ndarray) -> np.ndarray:
    """Whether each value is one at which a grid runs."""
    return abs(abs(hertz - 55) - 5) < 1
