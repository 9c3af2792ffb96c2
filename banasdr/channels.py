"""What a channel measures, and which device it comes from."""

import math
from dataclasses import dataclass
from typing import Literal

Quantity = Literal["vm", "va", "im", "ia", "f", "rocof", "p", "q", "other"]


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
    def period(self) -> float | None:
        """A full turn in the channel's unit, or None if it is not an angle."""
        return {"deg": 360.0, "rad": math.tau}.get(self.unit)
