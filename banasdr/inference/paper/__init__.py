"""Fit the paper's model, or a variant of it, in JAX."""

from banasdr.inference.paper.engine import PaperEngine

__all__ = ["PaperEngine"]
