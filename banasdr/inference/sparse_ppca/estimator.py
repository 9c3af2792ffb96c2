"""Sparse PPCA as a scikit-learn transformer."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from banasdr.inference.sparse_ppca import em


class SparsePPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """data = scores @ W + mean + noise, where each row of W is N(0, C) on a few features. NaN marks a missing cell.

    `n_nonzero` is the number of features in each component; None admits those with a Bayes factor above the number
    of features. `prior_covariance` is C: a number, a variance for each feature or a matrix; None is the data's
    variance. The fit stops when a sweep gains less than `tol` for each cell.

    After `fit`, `components_` (E[W]), `components_variance_`, `support_` and `evidence_` (log Bayes factors) are
    (component, feature). There are also `mean_`, `noise_variance_`, `lower_bounds_` and `n_iter_`.
    """

    def __init__(
        self,
        n_components: int = 2,
        n_nonzero: int | None = None,
        *,
        prior_covariance: ArrayLike | None = None,
        max_iter: int = 500,
        tol: float = 1e-5,
    ) -> None:
        self.n_components = n_components
        self.n_nonzero = n_nonzero
        self.prior_covariance = prior_covariance
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: ArrayLike, y: None = None) -> "SparsePPCA":
        table = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan")
        fit = em.fit(table, self.n_components, self.n_nonzero, self.prior_covariance, self.max_iter, self.tol)
        if not fit.converged:
            warnings.warn(f"the bound was still rising after {self.max_iter} sweeps", ConvergenceWarning, stacklevel=2)
        self._factors, self._n_features_out = fit, self.n_components
        self.components_, self.components_variance_ = fit.loadings, fit.loading_variance
        self.support_, self.evidence_ = fit.support, fit.evidence
        self.mean_, self.noise_variance_ = fit.centre, fit.noise_variance
        self.lower_bounds_, self.n_iter_ = fit.bound, len(fit.bound)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Each row's scores, from its observed cells."""
        table = self._table(X)
        return self._factors.scores(table)[0]

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return check_array(X) @ self.components_ + self.mean_

    def impute(self, X: ArrayLike, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """X with its missing cells filled; with `return_std`, also their predictive spread, and zero elsewhere."""
        table = self._table(X)
        mean, variance = self._factors.predict(table)
        filled = np.where(np.isnan(table), mean, table)
        return (filled, np.isnan(table) * np.sqrt(variance + self.noise_variance_)) if return_std else filled

    def _table(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
