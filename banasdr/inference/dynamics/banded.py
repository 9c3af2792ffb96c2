"""The exact posterior of the lost cells under the dynamics prior.

The innovations are r + J x, where x moves the lost cells. So x is Gaussian with precision JᵀJ = L Lᵀ. A cell reaches
only `lags` frames ahead, so JᵀJ is banded, and is factorised by the frontal method: each block of frames adds its part,
and the cells that reach no further are eliminated. Frames that no cell reaches are skipped. So intact stretches cost
nothing, and one blackout does not widen the band elsewhere.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg.blas import dgemm, dsyrk

from banasdr.inference.dynamics.cholesky import inverse_cholesky
from banasdr.models.autoregression import RIDGE, Dynamics, with_history

_BLOCK_FRAMES, _BLOCK_CELLS = 56, 50
"""A block of frames ends at either of these. Smaller ones spend their time in Python, and larger ones on zeros."""
_ROUNDING = 1e-11


class _Block(NamedTuple):
    cells: slice
    later: slice
    """The rest of the front: the cells that reach both this block of frames and the next."""
    inverse: np.ndarray
    """Of this block on the diagonal of L."""
    coupling: np.ndarray
    """The block of Lᵀ to its right."""


class BandedGaussian:
    """Vectors run over the lost cells in the order of `y[lost]`, along their first axis.

    There may be more innovations than channels. `gains`, (cell, innovation), multiplies each cell's effect on them.
    With `everywhere`, no frame is skipped and no cell reaches past the next block, as `left_out` needs.
    """

    def __init__(
        self, dynamics: Dynamics, lost: np.ndarray, gains: np.ndarray | None = None, everywhere: bool = False
    ) -> None:
        lags, width, self.innovations = dynamics.lags, lost.shape[1], dynamics.weights.shape[1]
        time, channel = np.divmod(np.flatnonzero(lost), width)
        reached = np.convolve(np.bincount(np.r_[0, time], minlength=len(lost)), np.ones(lags + 1))[: len(lost)]
        self.frames = np.flatnonzero(reached + everywhere)
        """Those whose innovations a lost cell can move, and the first few. Below, time counts only these."""
        time, self._span = self.frames.searchsorted(time), max(lags + 1, _BLOCK_FRAMES)
        # response[channel, span + lead] is what a cell does to the innovations of a block that starts `lead` later.
        padded = np.zeros((width, 3 * self._span, self.innovations))
        padded[:, self._span : self._span + lags + 1] = dynamics.taps.transpose(2, 0, 1)
        windows = sliding_window_view(padded.reshape(width, -1), self._span * self.innovations, axis=1)
        self._response = windows[:, :: self.innovations]
        self._starts = _block_starts(time, len(self.frames), lags, everywhere)
        self.size, self._dynamics, self._lost, self._everywhere = len(time), dynamics, lost, everywhere
        self._cells, self._gains = (time, channel), gains
        firsts, lasts = time.searchsorted(np.subtract(self._starts, lags)), time.searchsorted(self._starts[1:])
        firsts[-2:] = self.size
        fronts = enumerate(zip(firsts.tolist(), lasts.tolist(), strict=False))
        self._fronts = {index: slice(first, last) for index, (first, last) in fronts if last > first}

        self._kept: dict[int, np.ndarray] = {}
        self._blocks: dict[int, _Block] = {}
        carried = np.empty((0, 0))
        for index, front in self._fronts.items():
            jacobian, middle = self._front_jacobian(index), int(firsts[index + 1])
            if gains is None:  # with them it is seldom used again
                self._kept[index] = jacobian
            gram, done = np.zeros((len(jacobian),) * 2, order="F"), middle - front.start
            gram[: len(carried), : len(carried)] = carried
            gram = dsyrk(1, jacobian.T, 1, gram, trans=True, overwrite_c=True)  # only the upper triangle
            inverse = inverse_cholesky(gram[:done, :done], RIDGE, _ROUNDING)
            coupling = inverse @ gram[:done, done:]
            self._blocks[index] = _Block(slice(front.start, middle), slice(middle, front.stop), inverse, coupling)
            carried = gram[done:, done:]
            if coupling.size:
                carried = dsyrk(-1, coupling.T, 1, carried)

    def shed(self) -> None:
        """Free most of the memory. What is needed again is then built again."""
        self._kept.clear()

    def fill(self, guess: np.ndarray) -> tuple[np.ndarray, float]:
        """A copy of `guess`, (time, channel), with the posterior mean in the lost cells; and the ELBO.

        The guide is exact, so that is the log density of the readings, up to a constant.
        """
        taps, _, weights = self._dynamics
        residuals, start = innovations(guess, self._dynamics), guess[self._lost]
        white = self.colour_adjoint(self._pull(residuals[None, self.frames])[:, 0] - RIDGE * start)
        filled = guess.copy()
        filled[self._lost] += self.colour(white)
        squares = np.vdot(residuals, residuals) + RIDGE * start @ start - white @ white
        volume = sum(np.log(block.inverse.diagonal()).sum() for block in self._blocks.values())
        return filled, np.log(weights).sum() + len(weights) * np.linalg.slogdet(taps[0])[1] + volume - squares / 2

    def absorb(self, shocks: np.ndarray) -> np.ndarray:
        """The move that best cancels each set of innovations: (set, `frames`, innovation) to (cell, set)."""
        return self.colour(self.colour_adjoint(self._pull(shocks)))

    def colour(self, white: np.ndarray) -> np.ndarray:
        """L⁻ᵀ white, which turns standard normal noise into a joint draw about the mean."""
        moves = white.copy()
        for cells, later, inverse, coupling in reversed(self._blocks.values()):
            moves[cells] = inverse.T @ (moves[cells] - coupling @ moves[later])
        return moves

    def colour_adjoint(self, gradient: np.ndarray) -> np.ndarray:
        """L⁻¹ gradient"""
        white = gradient.copy()
        for cells, later, inverse, coupling in self._blocks.values():
            white[cells] = inverse @ white[cells]
            white[later] -= coupling.T @ white[cells]
        return white

    def variance(self) -> np.ndarray:
        variance = np.empty(self.size)
        for index, covariance in self._covariances():
            variance[self._fronts[index]] = covariance.diagonal()
        # No cell is surer than it would be given the later ones. Beside a far larger variance, rounding can say so.
        for cells, _, inverse, _ in self._blocks.values():
            variance[cells] = np.maximum(variance[cells], np.square(inverse).sum(axis=0))
        return variance

    def root(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Lᵀ, as blocks of rows. Each starts on the diagonal, and has zeros to its right."""
        for cells, _, inverse, coupling in self._blocks.values():
            if len(inverse):
                yield cells, np.hstack([np.triu(np.linalg.inv(inverse.T)), coupling])

    def left_out(self, filled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each reading given all the other readings, (time, channel). NaN where lost.

        `filled` is the result of `fill`. With the lost cells integrated out, a reading's precision is its own less
        the part that they could absorb.
        """
        if not self._everywhere:
            return BandedGaussian(self._dynamics, self._lost, everywhere=True).left_out(filled)
        residuals = [each.ravel() for each in np.split(innovations(filled, self._dynamics), self._starts[1:-1])]
        mean, variance = np.full((2, *filled.shape), np.nan)
        covariances = dict(self._covariances())
        for index, (start, stop) in enumerate(pairwise(self._starts[:-1])):
            time, channel = np.nonzero(~self._lost[start:stop])
            time += start
            pull, precision = np.zeros((2, len(time)))
            shared = np.zeros((self.size, len(time)))  # pages that stay zero cost nothing
            for each in (index, index + 1):
                jacobian = self._jacobian(each, time, channel)
                pull, precision = pull + jacobian @ residuals[each], precision + np.square(jacobian).sum(axis=1)
                if each in self._fronts:
                    shared[self._fronts[each]] += self._front_jacobian(each) @ jacobian.T
            least = _ROUNDING * precision + RIDGE
            if index in self._blocks:
                cells, later, inverse, coupling = self._blocks[index]
                white = inverse @ shared[cells]
                precision -= np.square(white).sum(axis=0)
                shared[later] -= coupling.T @ white
            if index + 1 in self._blocks:  # its covariance sums what this block and all later ones absorb
                rest = shared[self._fronts[index + 1]]
                precision -= (covariances[index + 1] @ rest * rest).sum(axis=0)
            variance[time, channel] = 1 / np.maximum(precision, least)
            mean[time, channel] = filled[time, channel] - pull * variance[time, channel]
        return mean, variance

    def _covariances(self) -> Iterator[tuple[int, np.ndarray]]:
        """Of each block's front, from the last block back."""
        covariance = np.empty((0, 0))
        for index, (_, _, inverse, coupling) in reversed(self._blocks.items()):
            (done, rest), gain = coupling.shape, -inverse.T @ coupling
            later, covariance = covariance[:rest, :rest], np.empty((done + rest,) * 2)
            cross = gain @ later
            covariance[:done, :done], covariance[done:, done:] = inverse.T @ inverse + cross @ gain.T, later
            covariance[:done, done:], covariance[done:, :done] = cross, cross.T
            yield index, covariance

    def _front_jacobian(self, index: int) -> np.ndarray:
        if (jacobian := self._kept.get(index)) is not None:
            return jacobian
        front, (time, channel) = self._fronts[index], self._cells
        jacobian = self._jacobian(index, time[front], channel[front])
        if self._gains is not None:
            by_frame = jacobian.reshape(len(jacobian), -1, self.innovations)
            by_frame *= self._gains[front, None]
        return jacobian

    def _jacobian(self, index: int, time: np.ndarray, channel: np.ndarray) -> np.ndarray:
        """What each of these cells does to the innovations of one block of frames."""
        start, stop = self._starts[index : index + 2]
        response = self._response[..., : (stop - start) * self.innovations]
        jacobian = response[channel, self._span + start - time]
        if index == 0:  # the first frames are also their own history
            jacobian -= response[channel, self._span + time]
            jacobian[time == 0] = _first_frame_response(self._dynamics, stop)[channel[time == 0]]
        jacobian *= self._dynamics.weights.take(self.frames[start:stop], axis=0).ravel()
        return jacobian

    def _pull(self, shocks: np.ndarray) -> np.ndarray:
        pull = np.zeros((self.size, len(shocks)))
        for index, front in self._fronts.items():
            block = shocks[:, self._starts[index] : self._starts[index + 1]]
            pull[front] -= self._front_jacobian(index) @ block.reshape(len(shocks), -1).T
        return pull


def innovations(values: np.ndarray, dynamics: Dynamics) -> np.ndarray:
    """As the model's, which serves JAX too, in half its time."""
    return dynamics.weights * (convolved(with_history(values, dynamics.lags), dynamics.taps) - dynamics.offset)


def convolved(values: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Σₖ taps[k] values[t - k], for each frame t that has all its lags."""
    values, lags = np.ascontiguousarray(values), len(taps) - 1
    total = np.zeros((len(values) - lags, taps.shape[1])).T
    for lag, tap in enumerate(taps):
        total = dgemm(1, tap, values[lags - lag : len(values) - lag].T, 1, total, overwrite_c=True)
    return total.T


def _block_starts(time: np.ndarray, frames: int, lags: int, wide: bool) -> list[int]:
    """The edges of the blocks of frames, given each lost cell's frame. The last block is empty."""
    cells, starts = np.r_[time, [frames] * (_BLOCK_CELLS + 1)], [0]
    while (start := starts[-1]) < frames:
        stop = min(int(cells[time.searchsorted(start) + _BLOCK_CELLS]), start + _BLOCK_FRAMES)
        starts.append(min(max(stop, start + 1 + lags * (wide or not start)), frames))
    return [*starts, frames]


def _first_frame_response(dynamics: Dynamics, span: int) -> np.ndarray:
    """Every frame of the history holds the first frame twice."""
    taps = dynamics.taps
    response = np.zeros((max(span, len(taps)), *taps.shape[1:]))
    response[: len(taps)] = 2 * taps[::-1].cumsum(axis=0)[::-1] - taps
    return response[:span].transpose(2, 0, 1).reshape(taps.shape[2], -1)
