from . import baselines, diagnostics, flags, inference, io, models, simulate
from .api import recover
from .diagnostics.comparison import compare
from .errors import FitError, InputError
from .io import read
from .results.result import Result, load
from .stream import Stream

__version__: str
__all__ = [
    "FitError", "InputError", "Result", "Stream", "baselines", "compare", "diagnostics", "flags", "inference", "io",
    "load", "models", "read", "recover", "simulate",
]  # fmt: skip
