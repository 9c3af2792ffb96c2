"""The exact posterior of the lost cells under the dynamics prior.

The innovations are r + J x, where x moves the lost cells. So x is Gaussian with precision JᵀJ = L Lᵀ. A cell reaches
only `lags` frames ahead, which makes JᵀJ block tridiagonal over blocks of frames. Each block is as large as the number
of cells lost in it, so intact stretches cost nothing and one blackout does not widen the band elsewhere.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from banasdr.inference.dynamics.cholesky import inverse_cholesky
from banasdr.models.autoregression import RIDGE, Dynamics, innovations

_BLOCK_FRAMES, _BLOCK_CELLS = 48, 24
"""Blocks are as short as the lags allow, but grow to one of these, so that Python's overhead stays small."""
_ROUNDING = 1e-11


class _Block(NamedTuple):
    cells: slice
    later: slice
    """The lost cells of the next block of frames."""
    inverse: np.ndarray
    """Of this block on the diagonal of L."""
    coupling: np.ndarray
    """The block of Lᵀ to its right."""


class BandedGaussian:
    """Vectors run over the lost cells in the order of `y[lost]`, along their first axis.

    There may be more innovations than channels. `gains`, (cell, innovation), multiplies each cell's effect on them.
    """

    def __init__(self, dynamics: Dynamics, lost: np.ndarray, gains: np.ndarray | None = None) -> None:
        (frames, width), self.innovations = lost.shape, dynamics.weights.shape[1]
        self._span = span = max(dynamics.lags + 1, min(_BLOCK_FRAMES, _BLOCK_CELLS * frames // max(int(lost.sum()), 1)))
        self._count = count = -(-frames // span) + 1
        # response[channel, span + lead] is what a cell does to the innovations of a block that starts `lead` later.
        padded = np.zeros((width, 3 * span, self.innovations))
        padded[:, span : span + dynamics.lags + 1] = dynamics.taps.transpose(2, 0, 1)
        windows = sliding_window_view(padded.reshape(width, -1), span * self.innovations, axis=1)
        self._response, self._weights = windows[:, :: self.innovations], self._by_block(dynamics.weights[None])[0]
        time, channel = np.nonzero(lost)
        edges = np.searchsorted(time, np.arange(-1, count + 1) * span).tolist()

        self.size, self._dynamics, self._lost = len(time), dynamics, lost
        self._jacobians: dict[int, tuple[slice, np.ndarray]] = {}
        self._blocks: dict[int, _Block] = {}
        carried = np.empty((0, 0))
        for index in range(count):
            first, middle, last = edges[index : index + 3]
            if first == last:
                continue
            cells = slice(first, last)
            jacobian = self._jacobian(index, time[cells], channel[cells])
            if gains is not None:
                jacobian *= np.tile(gains[cells], span)
            self._jacobians[index] = cells, jacobian
            gram, own = jacobian @ jacobian.T, middle - first
            if own:
                inverse = inverse_cholesky(gram[:own, :own] + carried, RIDGE, _ROUNDING)
                coupling = inverse @ gram[:own, own:]
                self._blocks[index - 1] = _Block(slice(first, middle), slice(middle, last), inverse, coupling)
                gram = gram[own:, own:] - coupling.T @ coupling
            carried = gram

    def fill(self, guess: np.ndarray) -> tuple[np.ndarray, float]:
        """A copy of `guess`, (time, channel), with the posterior mean in the lost cells; and the ELBO.

        The guide is exact, so that is the log density of the readings, up to a constant.
        """
        taps, _, weights = self._dynamics
        residuals, start = innovations(guess, self._dynamics), guess[self._lost]
        white = self.colour_adjoint(self._pull(residuals[None])[:, 0] - RIDGE * start)
        filled = guess.copy()
        filled[self._lost] += self.colour(white)
        squares = np.vdot(residuals, residuals) + RIDGE * start @ start - white @ white
        volume = sum(np.log(block.inverse.diagonal()).sum() for block in self._blocks.values())
        return filled, np.log(weights).sum() + len(weights) * np.linalg.slogdet(taps[0])[1] + volume - squares / 2

    def absorb(self, shocks: np.ndarray) -> np.ndarray:
        """The move that best cancels each set of innovations: (set, time, innovation) to (cell, set)."""
        return self.colour(self.project(shocks))

    def project(self, shocks: np.ndarray) -> np.ndarray:
        """The same in whitened coordinates."""
        return self.colour_adjoint(self._pull(shocks))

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
            variance[self._blocks[index].cells] = covariance.diagonal()
        return variance

    def root(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Lᵀ, as blocks of rows. Each starts on the diagonal, and has zeros to its right."""
        for cells, _, inverse, coupling in self._blocks.values():
            yield cells, np.hstack([np.triu(np.linalg.inv(inverse.T)), coupling])

    def left_out(self, filled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each reading given all the other readings, (time, channel). NaN where lost.

        `filled` is the result of `fill`. With the lost cells integrated out, a reading's precision is its own less
        the part that they could absorb.
        """
        residuals = self._by_block(innovations(filled, self._dynamics)[None])[0]
        mean, variance = np.full((2, *filled.shape), np.nan)
        covariances = dict(self._covariances())
        for index in range(self._count - 1):
            time, channel = np.nonzero(~self._lost[index * self._span :][: self._span])
            time += index * self._span
            pull, precision = np.zeros((2, len(time)))
            shared = np.zeros((self.size, len(time)))  # pages that stay zero cost nothing
            for each in (index, index + 1):
                jacobian = self._jacobian(each, time, channel)
                pull, precision = pull + jacobian @ residuals[each], precision + np.square(jacobian).sum(axis=1)
                if each in self._jacobians:
                    shared[self._jacobians[each][0]] += self._jacobians[each][1] @ jacobian.T
            least = _ROUNDING * precision + RIDGE
            for cells, later, inverse, coupling in filter(None, map(self._blocks.get, (index - 1, index))):
                white = inverse @ shared[cells]
                precision -= np.square(white).sum(axis=0)
                shared[later] -= coupling.T @ white
            if index + 1 in self._blocks:  # its covariance sums what this block and all later ones absorb
                rest = shared[self._blocks[index + 1].cells]
                precision -= (covariances[index + 1] @ rest * rest).sum(axis=0)
            variance[time, channel] = 1 / np.maximum(precision, least)
            mean[time, channel] = filled[time, channel] - pull * variance[time, channel]
        return mean, variance

    def _covariances(self) -> Iterator[tuple[int, np.ndarray]]:
        """Of each block's cells, from the last block back."""
        covariance = np.empty((0, 0))
        for index, (_, _, inverse, coupling) in reversed(self._blocks.items()):
            gain = inverse.T @ coupling
            covariance = inverse.T @ inverse + (gain @ covariance @ gain.T if gain.size else 0)
            yield index, covariance

    def _jacobian(self, index: int, time: np.ndarray, channel: np.ndarray) -> np.ndarray:
        """What each of these cells does to the innovations of one block of frames."""
        jacobian = self._response[channel, (index + 1) * self._span - time]
        if index == 0:  # the first frames are also their own history
            jacobian -= self._response[channel, self._span + time]
            jacobian[time == 0] = _first_frame_response(self._dynamics, self._span)[channel[time == 0]]
        jacobian *= self._weights[index]
        return jacobian

    def _pull(self, shocks: np.ndarray) -> np.ndarray:
        by_block, pull = self._by_block(shocks), np.zeros((self.size, len(shocks)))
        for index, (cells, jacobian) in self._jacobians.items():
            pull[cells] -= jacobian @ by_block[:, index].T
        return pull

    def _by_block(self, values: np.ndarray) -> np.ndarray:
        sets, frames, width = values.shape
        padded = np.zeros((sets, self._count * self._span, width))
        padded[:, :frames] = values
        return padded.reshape(sets, self._count, -1)


def _first_frame_response(dynamics: Dynamics, span: int) -> np.ndarray:
    """Every frame of the history holds the first frame twice."""
    taps = dynamics.taps
    response = np.zeros((span, *taps.shape[1:]))
    response[: len(taps)] = 2 * taps[::-1].cumsum(axis=0)[::-1] - taps
    return response.transpose(2, 0, 1).reshape(taps.shape[2], -1)
