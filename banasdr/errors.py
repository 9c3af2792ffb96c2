"""The two ways in which a repair can fail, and the checks of options."""

from math import inf
from numbers import Integral, Real


class InputError(ValueError):
    """The data or an option cannot be used. The message is one line and names the cause."""

    filename: str | None = None
    """The file at fault, where the message names it. An `OSError` has the same."""


class FitError(RuntimeError):
    """A fit gave numbers that are not finite."""


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {('zero', 'one')[least]} or more, not {value!r}")


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"an interval's level must lie between 0 and 1, such as 0.9, not {level!r}")


def check_rate(rate: object) -> None:
    if not isinstance(rate, Real) or not 0 < float(rate) < inf:
        raise InputError(f"the rate must be a positive number of frames per second, not {rate!r}")
