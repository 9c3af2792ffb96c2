"""Sparse PPCA as a model for `recover`."""

from dataclasses import dataclass

import numpy as np

from banasdr.inference.method import Completion, Method, Options
from banasdr.inference.posterior import FitTrace
from banasdr.inference.sparse_ppca import em
from banasdr.models.hankel import hankel, hankel_adjoint
from banasdr.series.gaps import interpolate


@dataclass(frozen=True)
class SparsePPCAEngine(Method):
    """Sparse PPCA of the Hankel matrix, since a frame with no readings says nothing about its own scores.

    `n_nonzero` is the number of (lag, channel) pairs in each component; None leaves it to the evidence.
    """

    n_nonzero: int | None = None

    def candidates(self, gap: int) -> list[Options]:
        return [{"window": window, "rank": rank} for window in (gap + 4, gap + 16) for rank in (3, 8, 20)]

    def complete(self, readings: np.ndarray, suspect: np.ndarray, window: int, rank: int) -> Completion:
        # From the channel's mean, spare components would learn the shape of a long outage.
        table, guess = hankel(readings, window), hankel(interpolate(readings), window)
        unseen = np.isnan(table).all(axis=0)  # a lag of a sparse channel may hold no reading
        table[:, unseen] = guess[:, unseen]
        fit = em.fit(table, min(rank, *table.shape), self.n_nonzero, max_iter=60, tol=1e-4, guess=guess)
        mean, variance = fit.predict(table)
        # The copies of a cell share their data, so their precisions are weights and do not add up.
        weight = 1 / (variance + fit.noise_variance)
        total = hankel_adjoint(weight, window)
        mean, variance = (hankel_adjoint(weight * part, window) / total for part in (mean, variance))
        trace = FitTrace(fit.bound, fit.converged, int(fit.support.any(axis=1).sum()))
        return Completion(mean, variance, trace=trace)
