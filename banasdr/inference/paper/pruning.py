"""Rank pruning: drop each atom that costs more of the ELBO than it earns, which needs no threshold in any unit."""

from dataclasses import replace

import numpy as np

from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.mean_field import MeanField


def prune(q: MeanField, data: Data, hyper: Hyperparameters) -> tuple[MeanField, Hyperparameters]:
    """Drop the atom whose removal raises the ELBO most, if any does. Takes NumPy arrays, with q(V) at its optimum."""
    scale = np.tril(q.coefficient_root, -1) + np.diag(np.exp(np.diag(q.coefficient_root)))
    covariance, mean = scale @ scale.T, q.coefficient_mean
    variance = np.diag(covariance)
    earned = (mean**2).sum(0) / variance + hyper.real_columns(data).sum() * np.log(
        hyper.coefficient_precision * variance
    )
    spread = hyper.atom_precision * np.exp(q.atom_log_variance)
    cost = (hyper.atom_precision * q.atom_mean**2 + spread - 1 - np.log(spread)).sum(1)
    gain = np.where(hyper.kept, cost - earned, -np.inf) / 2
    atom = gain.argmax()
    if gain[atom] <= 0 or hyper.kept.sum() == 1:
        return q, hyper
    # The best q(V) without the atom is the present one, given that the atom's coefficient is zero.
    regression = covariance[atom] / variance[atom]
    covariance = covariance - np.outer(regression, covariance[atom])
    covariance[atom, atom] = 1 / hyper.coefficient_precision
    scale = np.linalg.cholesky(covariance)
    q = q._replace(
        coefficient_mean=mean - np.outer(mean[:, atom], regression),
        coefficient_root=np.tril(scale, -1) + np.diag(np.log(np.diag(scale))),
    )
    return prune(q, data, replace(hyper, kept=hyper.kept & (np.arange(hyper.rank) != atom)))
