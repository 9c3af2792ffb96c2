"""The default model's solver, in NumPy and SciPy. `banasdr.models.dynamics` is the same model in NumPyro."""

from banasdr.inference.dynamics.engine import DynamicsEngine
from banasdr.inference.dynamics.learning import learn

__all__ = ["DynamicsEngine", "learn"]
