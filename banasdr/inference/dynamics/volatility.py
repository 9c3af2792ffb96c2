"""How large the innovations are at each time. An event makes them thousands of times larger within one frame."""

import numpy as np
from scipy.linalg import lapack

from banasdr.inference.dynamics.losses import Losses

K = dict(hs=2., hl=20., thr=1., pw=.15, clip=8., fl=.02, ga=.6, hc=8., nuc=.25, Lh=4., Lpw=.3, Lclip=20., gt=2., gb=.3,
    dfl=.08, gw=.1, rp=.3, temp=.8, tv=1., loo=1., hmax=.9, shr=.03, kap=1.5, va=1., vb=1., vc=1., Lv=1., vw=1., vl=.001, s0=.05, vm=.01)


def smooth(values: np.ndarray, weights: np.ndarray, span: float) -> np.ndarray:
    """A weighted mean along the last axis that forgets over `span` frames, and runs straight where weights vanish."""
    frames = values.shape[-1]
    links = np.full(values.shape, -(span**2))
    links[..., -1] = 0
    diagonal = weights - links - np.roll(links, 1, axis=-1)
    solution = lapack.dptsv(diagonal.ravel(), links.ravel()[:-1], (values * weights).ravel())[2]
    return solution.reshape(*values.shape[:-1], frames)


def frame_variance(energy: np.ndarray, width: int, losses: Losses, evidence: np.ndarray) -> np.ndarray:
    """One variance per frame, from the mean square of `width` whitened residuals of the posterior mean."""
    # A fill absorbs the innovations of its frames, so only the share that readings determine is counted.
    energy = energy / losses.determined + K["fl"]
    # A low power keeps an event from leaking into the quiet frames beside it.
    quick = np.log(smooth(energy ** K["pw"], evidence, K["hs"])) / K["pw"]
    slow = smooth(quick, evidence, K["hl"])
    # A quick change is believed once it is larger than chance would make it, which depends on the width.
    change = quick - slow
    variance = np.exp(slow + change**3 / (change**2 + K["thr"] / width))
    variance = np.maximum(variance, energy * losses.determined / (K["clip"] * (1 + 4 / width)))
    # Left alone, the variance in a blackout gathers in one frame, and the fill jumps there for no reason.
    for start, stop in losses.blackouts:
        needed = np.average(energy[start : stop + 3], weights=losses.determined[start : stop + 3])
        variance[start : stop + 1] = variance[start : stop + 1] ** (1 - K["ga"]) * needed ** K["ga"]
    return variance / np.exp(np.average(np.log(variance), weights=losses.trust))


def component_variance(squares: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Each whitened component's slow departure from its frame's variance."""
    return (smooth(squares, trust + 0.01, K["hc"]) + K["nuc"]) / (1 + K["nuc"])


def channel_variance(squares: np.ndarray, trust: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Each channel's own variance over time, (channel, time), owing nothing to the other channels."""
    squares = squares + (1e-6 * squares.mean(axis=1) + floor)[:, None]
    variance = np.maximum(smooth(squares ** K["Lpw"], trust, K["Lh"]) ** (1 / K["Lpw"]), squares / K["Lclip"])
    return variance * np.average(squares / variance, axis=1, weights=trust, keepdims=True)


def surprise(variance: np.ndarray, losses: Losses) -> np.ndarray:
    """A factor on the fills' variance: above one in a blackout that ends in more unrest than it began in.

    Such a gap hides the start of an event, whose first swing is larger than anything that the gap's ends show.
    """
    factor = np.ones(len(variance))
    for start, stop in losses.blackouts:
        before = variance[max(start - 10, 0) : max(start - 3, 1)].mean()
        factor[start:stop] = max(1, variance[start : stop + 3].max() / before / K["gt"]) ** K["gb"]
    return factor
