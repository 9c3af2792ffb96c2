"""The paper's two figures of merit."""

from typing import Any

import numpy as np

from banasdr.errors import InputError


def average_variance(std: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The uncertainty index (30): the mean of std², over the cells that have one."""
    known = ~np.isnan(std)
    count = known.sum(axis=axis)
    return np.sum(std**2, axis=axis, where=known) / np.where(count, count, np.nan)


def nee(estimate: Any, truth: Any, span: slice | tuple[int, int] | None = None) -> float:
    """The normalised estimation error (31): |estimate - truth| / |truth|, in the Frobenius norm.

    `span` limits it to these rows, without the end. Cells with no truth are skipped; a missing estimate gives NaN.
    """
    rows = span if isinstance(span, slice) else slice(*span or (None,))
    if np.shape(estimate) != np.shape(truth):
        raise InputError(f"the estimate has the shape {np.shape(estimate)}, but the truth has {np.shape(truth)}")
    estimate, truth = np.asarray(estimate, float)[rows], np.asarray(truth, float)[rows]
    known = ~np.isnan(truth)
    return float(np.linalg.norm((estimate - truth)[known]) / np.linalg.norm(truth[known]))
