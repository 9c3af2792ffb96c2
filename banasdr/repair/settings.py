"""The options of a repair, checked once and tied to one recording, and what they make of each cell."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple, get_args

import numpy as np

from banasdr.channels import Channel
from banasdr.defaults import DEFAULT_RATE, MAX_GAP, MAX_OUTAGE, BadData
from banasdr.errors import InputError, check_count
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Flag, Reason
from banasdr.inference.posterior import Engine
from banasdr.series.axes import Codes, Mask, Values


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
        check_count("seed", self.seed, least=0)
        if any(each.start < stop and start < each.stop for each in self.reject for start, stop in self.protect):
            raise InputError("protect and reject share a frame: a reading cannot be both beyond doubt and bad")

    @property
    def judge(self) -> Literal["screen", "model", "nobody"]:
        """Who looks for bad readings first."""
        if self.bad_data == "off":
            return "nobody"
        return "screen" if getattr(self.engine, "screen", True) else "model"

    def frames_in(self, seconds: float) -> int:
        return int(min(seconds * self.rate + 1e-3, 1e12))

    def protected(self, start: int, stop: int) -> np.ndarray:
        """For each of these frames, whether its readings are beyond doubt."""
        mask = np.full(stop - start, self.bad_data == "off")
        for first, last in self.protect:
            mask[max(first - start, 0) : max(last - start, 0)] = True
        return mask

    def refusals(self, long_outage: Mask, long_gap: Mask) -> Codes:
        """The `Reason` why each cell may not be filled, or NONE, given which lie in gaps past each limit."""
        refusal = np.zeros(long_outage.shape, np.uint8)
        refusal[..., list(self.leave_empty)] = Reason.LEFT_EMPTY.value
        refusal[long_outage], refusal[long_gap] = Reason.LONG_OUTAGE.value, Reason.LONG_GAP.value
        return refusal

    def flag_cells(self, absent: Mask, cause: Codes, doubt: Values, refusal: Codes) -> tuple[Codes, Codes]:
        """Flags and reasons. `cause` is why a reading is absent or doubted, and `refusal` why it is not replaced."""
        lost = absent if self.bad_data == "flag" else absent | (doubt >= CLEARLY_BAD)
        empty, noted = lost & (refusal != Reason.NONE.value), absent | (doubt >= DOUBTFUL)
        flags, reasons = np.zeros((2, *absent.shape), np.uint8)
        flags[lost], flags[absent], flags[empty] = Flag.CORRECTED.value, Flag.FILLED.value, Flag.UNRECOVERABLE.value
        reasons[noted] = np.where(cause[noted], cause[noted], Reason.SPIKE.value)  # a model's own doubt has no cause
        reasons[empty] = refusal[empty]
        return flags, reasons
