"""The default model's solver, in NumPy and SciPy. `banasdr.models.dynamics` is the same model in NumPyro."""

from banasdr.inference.dynamics.engine import DynamicsEngine

__all__ = ["DynamicsEngine"]
