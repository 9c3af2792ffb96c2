"""Multiply the kernel factor (14) into the dynamics prior, across blackouts.

The factor pulls a fill towards stretches that the recording has already shown, which bridges a repeating waveform
that no short linear filter can hold. It has no normaliser, so its weight is chosen on gaps cut into intact frames.
"""

import numpy as np

from banasdr.inference.dynamics.banded import BandedGaussian
from banasdr.inference.dynamics.blend import Blend
from banasdr.inference.dynamics.losses import Losses
from banasdr.models.autoregression import Dynamics, Lifted
from banasdr.models.hankel import hankel_adjoint
from banasdr.models.kernels import collapsed_factor, collapsed_factor_and_gradient
from banasdr.series.hiding import evenly

_SHORTEST_BLACKOUT, _LONGEST_WINDOW, _RANK, _TRIALS = 12, 120, 60, 3
_WEIGHTS = (0.1, 1.0, 10.0)
"""Per channel, over the factor's misfit on intact columns."""
_LEAST_ALIGNMENT = 0.3
"""The cosine between the factor's pull and the trial gaps' true error, below which no weight is tried."""
_WORTH_GOING_ON, _LEAST_GAIN = 0.9, 0.25
"""The share of the trial gaps' squared error that may remain: to try a second weight, and (they are few) to use any."""
_UNLIKE = 3.0
"""The misfit of the columns across a gap, over that of intact ones, from which the factor is left out."""


def may_gain(fit: Blend) -> bool:
    """No trial is needed where even the surest frame of the blackouts errs by more than may remain."""
    time = np.nonzero(fit.lost)[0]
    variance = np.bincount(time, fit.variance)[np.bincount(time) == fit.lost.shape[1]]
    return not len(variance) or bool(variance.min() < _LEAST_GAIN * variance.mean())


def choose_factor(
    filled: np.ndarray, losses: Losses, dynamics: Dynamics, window: int | None, rank: int | None
) -> tuple[Lifted, np.ndarray] | None:
    """The factor and the fill with it. None where there is no long blackout, or it does not help on this recording."""
    frames, width = filled.shape
    blackouts = [(start, stop) for start, stop in losses.blackouts if stop - start >= _SHORTEST_BLACKOUT]
    if not blackouts:
        return None
    length = max(stop - start for start, stop in blackouts)
    window, rank = window or min(3 * length // 2, _LONGEST_WINDOW), rank or _RANK
    dark, hidden = np.zeros((2, frames), bool)
    for start, stop in blackouts:
        dark[start:stop] = True
    reach = length + 2 * dynamics.lags
    free = np.flatnonzero(~_touching(dark, reach)) if reach < frames else np.empty(0, int)
    for start in _spread(free, min(_TRIALS, frames // (4 * reach))):
        hidden[start + dynamics.lags :][:length] = True
    if not hidden.any() or window > frames // 4 or not (trial := _factor(filled, hidden, dark | hidden, window, rank)):
        return None

    cells = np.tile(hidden[:, None], width)
    gaussian = BandedGaussian(dynamics, cells)
    guess, known = gaussian.fill(filled)[0], ~losses.cells[cells]
    miss = (filled - guess)[cells] * known
    pull = gaussian.colour(gaussian.colour_adjoint(_log_factor(guess, trial)[1][cells])) * known
    if pull @ miss <= _LEAST_ALIGNMENT * np.linalg.norm(pull) * np.linalg.norm(miss):
        return None
    gains = [_WORTH_GOING_ON]
    for weight in _WEIGHTS:
        fill = most_probable(guess, cells, gaussian, trial._replace(weight=trial.weight * weight))
        gains.append(np.square((filled - fill)[cells] * known).sum() / (miss @ miss))
        if gains[-1] > gains[-2]:
            break
    factor = _factor(filled, dark, dark, window, rank)
    if factor is None or min(gains) > _LEAST_GAIN:
        return None
    chosen, cells = factor._replace(weight=factor.weight * _WEIGHTS[np.argmin(gains[1:])]), losses.cells & dark[:, None]
    lifted = most_probable(filled, cells, BandedGaussian(dynamics, cells), chosen)
    # The trials say nothing of a gap that is unlike all that the recording has shown.
    unlike = -2 * _log_factor(lifted, factor)[0] / (width * len(factor.columns))
    return (chosen, lifted) if unlike < _UNLIKE else None


def most_probable(mean: np.ndarray, cells: np.ndarray, gaussian: BandedGaussian, factor: Lifted) -> np.ndarray:
    """The mode of the Gaussian about `mean` times the factor. In whitened coordinates it takes few steps."""
    from scipy.optimize import minimize

    def moved(white: np.ndarray) -> np.ndarray:
        values = mean.copy()
        values[cells] += gaussian.colour(white)
        return values

    def loss(white: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _log_factor(moved(white), factor)
        return white @ white / 2 - value, white - gaussian.colour_adjoint(gradient[cells])

    return moved(minimize(loss, np.zeros(gaussian.size), jac=True, method="L-BFGS-B", options={"maxiter": 15}).x)


def _factor(filled: np.ndarray, bound: np.ndarray, unseen: np.ndarray, window: int, rank: int) -> Lifted | None:
    """The factor on the columns that touch `bound`, with atoms from those that touch no `unseen` frame."""
    intact = np.flatnonzero(~_touching(unseen, window))
    if len(intact) < 20:
        return None
    picked = _spread(intact, min(rank + 10, len(intact) // 2))
    checks, atoms = np.split(_columns(filled, picked, window), [min(10, len(picked) // 2)])
    width, ridge = float(atoms.var(axis=0).sum()) + 1e-12, 1e-3
    misfit = -2 * collapsed_factor(checks, atoms, width, 1.0, ridge).mean()
    columns = np.flatnonzero(_touching(bound, window))
    return Lifted(window, columns, atoms, width, float(filled.shape[1] / misfit), ridge)


def _log_factor(values: np.ndarray, factor: Lifted) -> tuple[float, np.ndarray]:
    window, columns, *constants = factor
    value, by_column = collapsed_factor_and_gradient(_columns(values, columns, window), *constants)
    gradient = np.zeros_like(values)
    for run in np.split(np.arange(len(columns)), np.flatnonzero(np.diff(columns) > 1) + 1):
        gradient[columns[run[0]] : columns[run[-1]] + window] += hankel_adjoint(by_column[run], window)
    return value, gradient


def _columns(values: np.ndarray, starts: np.ndarray, window: int) -> np.ndarray:
    return values[starts[:, None] + np.arange(window)].reshape(len(starts), -1)


def _touching(frames: np.ndarray, window: int) -> np.ndarray:
    """For each stretch of `window` frames, whether it holds one of these."""
    return np.convolve(frames, np.ones(window), "valid") > 0


def _spread(options: np.ndarray, count: int) -> np.ndarray:
    return options[(evenly(count if len(options) else 0) * len(options)).astype(int)]
