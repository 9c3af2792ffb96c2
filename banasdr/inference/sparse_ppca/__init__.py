"""Sparse submodular probabilistic PCA (Khanna, Ghosh, Poldrack and Koyejo, AISTATS 2015), with missing cells."""

from typing import TYPE_CHECKING, Any

from banasdr.inference.sparse_ppca.engine import SparsePPCAEngine

if TYPE_CHECKING:
    from banasdr.inference.sparse_ppca.estimator import SparsePPCA

__all__ = ["SparsePPCA", "SparsePPCAEngine"]


def __getattr__(name: str) -> Any:
    # Only the estimator needs scikit-learn, which is an optional extra.
    if name == "SparsePPCA":
        from banasdr.inference.sparse_ppca.estimator import SparsePPCA

        return SparsePPCA
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
