"""How good a repair is, and how sure: indices, scores, checks, rank curves and plots."""

from importlib import import_module
from typing import Any

# Names load on first use, so that a plain repair imports neither matplotlib nor xarray.
_HOMES = {
    "average_variance": "uncertainty",
    "dominant_mode": "modes",
    "nee": "uncertainty",
    "plot_predictive_check": "checks",
    "plot_rank_curves": "rank",
    "predictive_check": "checks",
    "prior_predictive": "prior",
    "rank_curves": "rank",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'banasdr.diagnostics' has no attribute {name!r}")
    return getattr(import_module(f"banasdr.diagnostics.{_HOMES[name]}"), name)
