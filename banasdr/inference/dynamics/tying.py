"""Condition the fills on the ties.

A tie's residual is a channel of its own: its dynamics are learned on the intact frames, and its innovations join the
posterior. A law is made linear about the fill, and counts for less where it bends within the fill's spread.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from banasdr.inference.dynamics import fitted, volatility
from banasdr.inference.dynamics.banded import BandedGaussian
from banasdr.inference.dynamics.blend import Blend
from banasdr.inference.dynamics.losses import LONG_GAP, Losses
from banasdr.inference.dynamics.regression import design_of, regress
from banasdr.inference.ties import AHEAD, BEHIND, FEWEST_FRAMES, Derivative, Law, Tie
from banasdr.models.autoregression import Dynamics
from banasdr.series.axes import PerCell, PerFrame, Values
from banasdr.series.gaps import interpolate, spans

_LAGS, _NEWTON_STEPS = 4, 3
_NOISE = 20
"""Times the median square: three standard deviations."""


class _Term(NamedTuple):
    tie: Tie
    taps: np.ndarray
    """(lag, column): from the columns of a derivative, or from the residual of a law, to the innovations."""
    offset: float
    variance: PerFrame
    intact: PerFrame
    gap: PerFrame
    """The length of the longest gap that its columns are in."""

    def linearise(self, values: Values, std: Values) -> tuple[PerFrame, Values, PerFrame]:
        """The innovations, the residual's slope in each column, and the innovations' variance."""
        cells = values[:, self.tie.columns]
        if isinstance(self.tie, Derivative):
            jolts = np.pad(self.tie.gain * np.diff(cells[:, 1:], 2, axis=0), ((2, 0), (0, 0))) ** 2
            strain = _filtered((jolts - _NOISE * np.median(jolts)).clip(0), np.ones((BEHIND, 1)) / BEHIND)
            variance = self.variance + (fitted.PHASE_STRAIN if self.tie.of_angle else fitted.ROCOF_STRAIN) * strain
            return _filtered(cells, self.taps) - self.offset, np.ones(cells.shape), variance
        spread = std[:, self.tie.columns] + 1e-6
        residual, change, bend = self.tie.about(cells, spread)
        slopes = change / spread
        jolts = np.square(slopes * np.pad(np.diff(cells, 2, axis=0), ((1, 1), (0, 0))))
        # No more strain than the intact frames allow, which is none if the device computes one side from the other.
        shown = self.variance.sum(where=self.intact & (self.variance < np.inf)) / (jolts[self.intact].sum() + 1e-300)
        slack = np.square(bend) / 2 + min(fitted.LAW_STRAIN, shown) * jolts
        # What a law missed of the moves that it was tried on, noise aside, it may miss again, for the whole of a gap.
        missed = residual[self.intact] - residual[self.intact].mean()
        tried = cells[self.intact].var(axis=0) + 1e-18
        unseen = np.square(cells - interpolate(np.where(self.intact[:, None], cells, np.nan)))
        lasting = max(np.mean(missed[_LAGS:] * missed[:-_LAGS]), 0) * self.gap[:, None] / len(tried)
        slack += lasting * np.minimum(unseen / tried, 1)
        variance = self.variance + _filtered(slack, self.taps**2)
        return _filtered(residual[:, None], self.taps) - self.offset, slopes, variance


def tie(fit: Blend, ties: list[Tie], losses: Losses, unrest: PerFrame) -> Blend:
    terms = [term for each in ties if (term := _learn(each, fit.filled, losses, unrest))]
    tied = fit
    for _ in range(_NEWTON_STEPS if any(isinstance(term.tie, Law) for term in terms) else bool(terms)):
        tied = _condition(fit, terms, tied)
    return _counted_once(tied, fit.variance, terms) if terms else fit


def _counted_once(tied: Blend, before: PerCell, terms: list[_Term]) -> Blend:
    """Where none of some tied channels is read, the dynamics knew much of what the ties add, so the spread stays.

    It is restored by one factor for each gap, which keeps the ties.
    """
    linked = np.zeros((tied.lost.shape[1],) * 2, bool)
    for term in terms:
        linked[np.ix_(term.tie.columns, term.tie.columns)] = True
    sets, gain, logs = connected_components(linked)[1], *np.zeros((2, *tied.lost.shape))
    gain[tied.lost] = np.log(before / tied.variance)
    for columns in (np.flatnonzero(sets == each) for each in np.unique(sets[linked.any(axis=1)])):
        for start, stop in spans(np.all(tied.lost[:, columns], axis=1)):
            logs[start:stop, columns] = gain[start:stop, columns].mean()
    factor = np.exp(logs[tied.lost] / 2)
    return tied._replace(
        variance=tied.variance * factor**2, scale=tied.scale * factor, moves=tied.moves * factor[:, None]
    )


def _learn(tie: Tie, filled: Values, losses: Losses, unrest: PerFrame) -> _Term | None:
    cells, lost = filled[:, tie.columns], losses.cells[:, tie.columns]
    if isinstance(tie, Law):
        taps, residual, intact = np.ones((1, 1)), tie.residual(cells), lost.sum(axis=1) == 0
    else:  # few stretches are whole over the length of a filter, so fills of short gaps stand in
        long, span = losses.length[:, tie.columns] >= LONG_GAP, AHEAD + BEHIND + 2
        intact = (_filtered(long, np.ones((span, 1))) == 0) & ~np.roll(lost[:, 0], AHEAD)
        intact[:span] = False
        if intact.sum() < FEWEST_FRAMES or (learned := tie.taps(cells, intact / unrest, fitted.FILTER_RIDGE)) is None:
            return None
        taps, residual = learned, _filtered(cells, learned)
    if (count := intact.sum(keepdims=True)) < FEWEST_FRAMES:
        return None
    # The intact frames are joined end to end, which errs towards a looser tie.
    size, trust, floor = np.std(residual[intact]) + 1e-30, np.ones((1, count[0])), np.array([1e-12])
    design = design_of([residual[intact, None] / size], _LAGS)
    weights = 1 / volatility.channel_variance(design[0] ** 2, trust, floor)
    fit = regress(design, weights / weights.mean(), count, fitted.TIE)
    seen = volatility.channel_variance(fit.residuals**2, trust, floor)[0], unrest[intact]
    variance, calm = (np.exp(np.interp(np.arange(len(cells)), intact.nonzero()[0], np.log(each))) for each in seen)
    variance *= fitted.TIE_SLACK * size**2
    if isinstance(tie, Law) or tie.of_angle:  # an event that the intact frames did not show may strain these
        variance *= np.maximum(unrest / calm, 1) ** fitted.TIE_UNREST
    variance[: len(taps) + _LAGS] = np.inf
    if isinstance(tie, Law):  # with no reading in it, a law tells the dynamics nothing new
        variance[_filtered(np.all(lost, axis=1)[:, None], np.ones((_LAGS + 1, 1))) > 0] = np.inf
    whitened = np.column_stack([np.convolve(each, fit.taps[:, 0, 0]) for each in taps.T])
    return _Term(tie, whitened, size * fit.offset[0], variance, intact, losses.length[:, tie.columns].max(axis=1))


def _condition(fit: Blend, terms: list[_Term], about: Blend) -> Blend:
    """`fit` times the terms, made linear about an earlier answer."""
    lost, prior = fit.lost, fit.dynamics
    (time, channel), own = np.divmod(np.flatnonzero(lost), lost.shape[1]), prior.weights.shape[1]
    taps = np.zeros((max(prior.lags + 1, *(len(term.taps) for term in terms)), own + len(terms), lost.shape[1]))
    taps[: prior.lags + 1, :own] = prior.taps
    weights, gains = np.pad(prior.weights, ((0, 0), (0, len(terms)))), np.ones((len(time), taps.shape[1]))
    std, missed = np.zeros(lost.shape), np.empty((len(lost), len(terms)))
    std[lost], gains[:, own:] = np.sqrt(about.variance), 0
    for row, term in enumerate(terms, own):
        missed[:, row - own], slopes, variance = term.linearise(about.filled, std)
        taps[: len(term.taps), row, term.tie.columns], weights[:, row] = term.taps, variance**-0.5
        cell, column = np.nonzero(channel[:, None] == term.tie.columns)
        gains[cell, row] = slopes[time[cell], column]
    # What each cell does to the ties' innovations, in the frames that it reaches.
    cell, which = np.nonzero(gains[:, own:])
    effects = taps[:, own + which, channel[cell]] * gains[cell, own + which]
    at = time[cell] + np.arange(len(taps))[:, None]
    inside = at < len(lost)
    reached, place = np.unique((at * len(terms) + which)[inside], return_inverse=True)
    weight = weights[:, own:].ravel()[reached]
    entries = effects[inside] * weight[place], (place, np.broadcast_to(cell, at.shape)[inside])
    jacobian = csr_array(entries, (len(reached), len(time)))
    shocks = jacobian @ np.column_stack([fit.filled[lost] - about.filled[lost], fit.moves])
    shocks[:, 0] += weight * missed.ravel()[reached]
    gains[:, own:] *= fit.scale[:, None]
    gaussian = BandedGaussian(Dynamics(taps, 0, weights), lost, gains)
    # The moves are latent variables too. With the banded part integrated out, theirs is a small dense problem.
    white = gaussian.colour_adjoint(-fit.scale[:, None] * (jacobian.T @ shocks))
    gram = shocks.T @ shocks - white.T @ white
    sizes, axes = np.linalg.eigh(gram[1:, 1:])
    root = axes / np.sqrt(1 + sizes.clip(0))
    corrections = fit.scale[:, None] * gaussian.colour(white)
    moves, filled = (fit.moves + corrections[:, 1:]) @ root, fit.filled.copy()
    filled[lost] += corrections[:, 0] - moves @ (root.T @ gram[1:, 0])
    variance = fit.scale**2 * gaussian.variance() + np.square(moves).sum(axis=1)
    return fit._replace(filled=filled, variance=variance, moves=moves, gaussian=gaussian)


def _filtered(cells: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Σ taps[lag, column] cells[time - lag, column]. One column of taps serves all."""
    pairs = zip(cells.T, np.broadcast_to(taps, (len(taps), cells.shape[1])).T, strict=True)
    return np.sum([np.convolve(*pair)[: len(cells)] for pair in pairs], axis=0)
