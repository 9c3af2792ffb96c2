"""Fit the paper's model, or a variant of it, in JAX."""

from banasdr.inference.paper.engine import PaperEngine
from banasdr.inference.paper.inputs import model_inputs

__all__ = ["PaperEngine", "model_inputs"]
