"""Sparse submodular probabilistic PCA (Khanna, Ghosh, Poldrack and Koyejo, AISTATS 2015), with missing cells."""

import lazy_loader

# Only the estimator needs scikit-learn, which is an optional extra.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
