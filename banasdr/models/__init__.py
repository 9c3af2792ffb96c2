"""NumPyro models and their parts. No fitting, no files."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `hankel` and `kernels` can be imported without JAX.
_HOMES = {
    "Data": "inputs",
    "Hyperparameters": "inputs",
    "cells": "paper",
    "dynamics_guide": "dynamics",
    "dynamics_model": "dynamics",
    "gaussian_noise": "paper",
    "lifted_low_rank": "paper",
    "noise_scale": "paper",
    "observe": "paper",
    "paper_guide": "guide",
    "paper_model": "paper",
    "random_walk_signal": "paper",
    "sparse_errors": "paper",
    "student_noise": "paper",
    "white_signal": "paper",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"banasdr.models.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'banasdr.models' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(_HOMES)
