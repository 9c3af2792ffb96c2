"""Repair gaps and bad values in synchrophasor recordings, with calibrated uncertainty."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from banasdr.comparison import compare
    from banasdr.errors import FitError, InputError
    from banasdr.io import read
    from banasdr.recovery import recover
    from banasdr.result import Result
    from banasdr.storage import load
    from banasdr.stream import Stream

__all__ = ["FitError", "InputError", "Result", "Stream", "compare", "load", "read", "recover"]

# Names load on first use: the command line must set BLAS threads before NumPy loads, and JAX takes seconds.
_HOMES = {
    "FitError": "errors",
    "InputError": "errors",
    "Result": "result",
    "Stream": "stream",
    "compare": "comparison",
    "load": "storage",
    "read": "io",
    "recover": "recovery",
}
_SUBPACKAGES = ("baselines", "diagnostics", "inference", "io", "models", "simulate")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"banasdr.{_HOMES[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"banasdr.{name}")
    raise AttributeError(f"module 'banasdr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]
