"""Bayesian regression of each component's next difference on the recent past.

A design is (block, component, row). Block 0 holds the difference to predict, block 1 the previous level, and block
k + 1 the difference k frames earlier. An equation sees its own component in every block, and the other components in
the first few; in block 0 it sees only those before it, which makes the system triangular.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from banasdr.inference.dynamics.cholesky import inverse_cholesky
from banasdr.models.autoregression import with_history

_TINY = 1e-14
_REACH_RIDGE = 0.3


@dataclass(frozen=True)
class Shrinkage:
    """Prior variances of the coefficients, for regressors and targets of unit size."""

    own_level: float
    own_lag: float
    decay: float
    """A lag's variance falls with this power of the lag."""
    shared_blocks: int = 0
    same_frame: float = 0.0
    cross_level: float = 0.0
    cross_lag: float = 0.0
    firmness: float = 1.0
    """How many observations these variances are worth, when each coefficient's own is learned. Small is sparse."""
    passes: int = 1


class Relevance(NamedTuple):
    """What one regression learned about its prior, for the next to start from."""

    gain: np.ndarray
    unexplained: np.ndarray


class Regression(NamedTuple):
    taps: np.ndarray
    offset: np.ndarray
    """As in `Dynamics`, for the components, before whitening."""
    residuals: np.ndarray
    """(component, row)"""
    freedom: np.ndarray
    """The effective number of coefficients in each equation."""
    reach: np.ndarray
    """(regressor, frame). A coefficient's error moves the prediction by a random combination of these rows."""
    relevance: Relevance


def design_of(series: list[np.ndarray], lags: int) -> np.ndarray:
    """The rows of each (time, component) series, one after another."""
    frames, width = series[0].shape
    design = np.empty((lags + 1, width, len(series), frames))
    for index, values in enumerate(series):
        levels = np.ascontiguousarray(with_history(values, lags).T)
        steps = np.diff(levels)
        design[1, :, index] = levels[:, lags - 1 : -1]
        for lag in range(lags):
            design[lag + 1 if lag else 0, :, index] = steps[:, lags - 1 - lag : lags - 1 - lag + frames]
    return design.reshape(lags + 1, width, -1)


def regress(
    design: np.ndarray, weights: np.ndarray, count: np.ndarray, prior: Shrinkage, start: Relevance | None = None
) -> Regression:
    """Weighted regression with automatic relevance determination. `design` is overwritten.

    `weights` is (1 or component, frame), and each row sums to `count`, the number of frames that it is worth. Rows of
    the design past the first `frame` are draws about the mean: they add its uncertainty, and have no offset.
    """
    blocks, width, rows = design.shape
    frames, shared = weights.shape[1], min(prior.shared_blocks, blocks)
    means = (design[:, :, None, :frames] @ weights[..., None])[..., 0, 0] / count
    design[..., :frames] -= means[..., None]
    root = np.tile(np.sqrt(weights), rows // frames)
    design *= root

    equation = np.arange(width)[:, None]
    common = design[:shared].reshape(-1, rows)
    across = common @ design.reshape(-1, rows).T
    own = design.transpose(1, 0, 2)[:, shared:]
    columns = np.hstack([np.tile(np.arange(len(common)), (width, 1)), equation + width * np.arange(shared, blocks)])
    gram = np.empty((width, columns.shape[1], columns.shape[1]))
    gram[:, : len(common)] = across[:, columns].transpose(1, 0, 2)
    gram[:, len(common) :, : len(common)] = gram[:, : len(common), len(common) :].mT
    gram[:, len(common) :, len(common) :] = own @ own.mT

    target = np.arange(width) if shared else np.zeros(width, int)
    found, freedom, relevance = _posterior_mean(gram, target, _prior_variance(columns, prior), count, prior, start)
    coefficients = np.zeros((width, blocks * width))
    coefficients[equation, columns] = found
    residuals = (design[0] - coefficients @ design.reshape(-1, rows)) / root

    whitener = inverse_cholesky(across[width:, width : len(common)], _TINY, _REACH_RIDGE / count.mean())
    reach = whitener @ common[width:, :frames] / root[0, :frames]
    offset = means[0] - coefficients @ means.ravel()
    return Regression(_taps(coefficients), offset, residuals, freedom, reach, relevance)


def _prior_variance(columns: np.ndarray, prior: Shrinkage) -> np.ndarray:
    block, component = np.divmod(columns, len(columns))
    equation = np.arange(len(columns))[:, None]
    own = component == equation
    return np.select(
        [block == 0, block == 1],
        [np.where(component < equation, prior.same_frame, 0), np.where(own, prior.own_level, prior.cross_level)],
        np.where(own, prior.own_lag, prior.cross_lag) / np.maximum(block - 1, 1) ** prior.decay,
    )


def _posterior_mean(
    gram: np.ndarray,
    target: np.ndarray,
    variance: np.ndarray,
    count: np.ndarray,
    prior: Shrinkage,
    start: Relevance | None,
) -> tuple[np.ndarray, np.ndarray, Relevance]:
    """MacKay's evidence updates, for all equations at once. Column `target` of each Gram matrix is its left side."""
    equation, diagonal = np.arange(len(gram)), np.arange(gram.shape[1])
    size = np.sqrt(gram[:, diagonal, diagonal] + _TINY)
    gram = gram / size[:, :, None] / size[:, None, :]
    moment = gram[equation, target]
    variance = np.maximum(variance, _TINY**2)
    gain, unexplained = np.ones_like(variance), np.full(len(gram), 0.3)
    if start is not None:
        gain[:, : start.gain.shape[1]], unexplained = start.gain[:, : gain.shape[1]], start.unexplained
    for _ in range(prior.passes):
        ridge = np.maximum((unexplained / count)[:, None] / (variance * gain), 1e-11)
        gram[:, diagonal, diagonal] = 1 + ridge
        root = np.array([inverse_cholesky(matrix) for matrix in gram])
        mean = (root.mT @ (root @ moment[..., None]))[..., 0]
        determined = np.maximum(1 - np.einsum("eij,eij->ej", root, root) * ridge, 0)
        freedom = determined.sum(axis=1)
        left = 1 - (mean * moment + mean**2 * ridge).sum(axis=1)
        unexplained = np.maximum(left, 1e-9) * count / np.maximum(count - freedom, count / 5)
        gain = (mean**2 / variance + prior.firmness) / (determined + prior.firmness)
    return mean * size[equation, target][:, None] / size, freedom, Relevance(gain, unexplained)


def _taps(coefficients: np.ndarray) -> np.ndarray:
    """From coefficients on differences to taps on levels."""
    width = len(coefficients)
    by_block = coefficients.reshape(width, -1, width).transpose(1, 0, 2)
    on_steps = np.concatenate([np.eye(width) - by_block[:1], -by_block[2:]])
    taps = np.diff(on_steps, axis=0, prepend=0, append=0)
    taps[1] -= by_block[1]
    return taps
