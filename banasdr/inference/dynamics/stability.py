"""Dynamics that cannot run away. A file's gap is held at both ends, but a stream must forecast."""

import numpy as np

from banasdr.models.autoregression import Dynamics


def stabilised(dynamics: Dynamics, filled: np.ndarray) -> Dynamics:
    """The same dynamics, with each root outside the unit circle drawn onto it, where an angle's own roots lie.

    Each is moved as in a minimum-phase factorisation, which keeps the other roots and the number of lags, and
    disturbs the innovations least. The offset makes up for it, so the innovation at the end of `filled` stays.
    """
    taps, ages = np.median(dynamics.weights, axis=0)[:, None] * dynamics.taps + 0j, np.arange(dynamics.lags + 1)
    for root in (found := roots(dynamics))[abs(found) > 1]:
        # One mix of the innovations is blind to this mode, so its polynomial has the factor 1 - root·z.
        powers = (1 / root) ** ages
        blind = np.linalg.svd(np.tensordot(powers, taps, 1)).U[:, -1]
        row = blind.conj() @ taps
        quotient = -np.triu(powers[abs(ages - ages[:, None])], 1) @ row
        moved = (quotient - root / abs(root) * np.roll(quotient, 1, axis=0)) * np.sqrt(abs(root))
        taps += blind[:, None] * (moved - row)[:, None]
    taps = dynamics.taps[0] @ np.linalg.solve(taps[0], taps).real
    change = np.einsum("kic,kc->i", taps - dynamics.taps, filled[-1 - ages])
    return Dynamics(taps, dynamics.offset + change, dynamics.weights)


def roots(dynamics: Dynamics) -> np.ndarray:
    """Of the companion matrix. Channels with no ties have a small one each."""
    memory = -np.linalg.solve(dynamics.taps[0], dynamics.taps[1:])
    own = memory.diagonal(axis1=1, axis2=2)
    rows = own.T[:, None] if np.count_nonzero(own) == np.count_nonzero(memory) else np.hstack([*memory])[None]
    count, width, size = rows.shape
    shift = np.broadcast_to(np.eye(size - width, size), (count, size - width, size))
    return np.linalg.eigvals(np.concatenate([rows, shift], axis=1)).ravel()
