"""A device that repeats its last frame, as against a quantised, limited or noise-free channel that stands still."""

from collections.abc import Iterator

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH
from banasdr.prepare.screen.stalls import LASTING, Stall, sides, still_spans
from banasdr.series import robust
from banasdr.series.angles import shortest

_CHANCE = 1e-7
"""Of a run of repeats from healthy channels, above which it is let be."""
_NEAR = 60
"""Frames that show how often a channel repeats itself, and whether it is noisy."""
_SHORTEST = 6
"""Repeats that show noise to have stopped. A healthy PMU with a dead band holds its readings for fewer."""
_LIVELY = 0.2
"""The share of repeats below which a device is live enough for a freeze to show before it ends."""


def find_frozen(values: np.ndarray, fleet: Fleet) -> Iterator[Stall]:
    """`values` is (channel, time)."""
    for device in fleet.devices:
        change = robust.steps(own := values[device])
        found = still_spans((change == 0) & (own != 0), moves := abs(change) > 0)
        for start, stop in found[_unusual(found, np.any(moves, axis=0))] if len(found) else ():
            if stall := _judge(values, fleet, device, start, stop):
                yield stall


def _unusual(found: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Whether each run of repeats is far longer than the others near it. A quantised channel repeats all the time."""
    start, stop = found.T
    total, changes = np.r_[0, np.minimum(stop - start, _NEAR).cumsum()], np.r_[0, moves.cumsum()]
    repeats = total[start.searchsorted(stop + REACH)] - total[start.searchsorted(start - REACH)] - np.diff(total)
    changes = changes[np.minimum(stop + REACH, len(moves))] - changes[np.maximum(start - REACH, 0)]
    return (stop - start > 2) & ((stop - start) * (changes + 1) > 8 * repeats)


def _judge(values: np.ndarray, fleet: Fleet, members: np.ndarray, start: int, stop: int) -> Stall | None:
    own, period = values[members], fleet.period[members, None]
    near, held = sides(own, start, stop), robust.median(own[:, start:stop])
    steps = shortest(robust.steps(near), period)
    steps[abs(steps) < 1e-12 * abs(held[:, None])] = 0  # a simulation's last digits
    size = abs(steps)
    # A phasor at rest may be a simulation's. It is doubted, whatever its start was like, if the grid moves on.
    others = np.delete(values[:, start : start + LASTING], members, axis=0)
    phasor = {"vm", "va"} <= {fleet.channels[each].quantity for each in members}
    lagging = phasor and stop - start >= LASTING and (abs(np.diff(others)) > 0).any()
    unproven = Stall(members, start, stop, Reason.FROZEN, returns=False) if lagging else None
    if not (size[0] > 0).any():
        return unproven

    # Each side counts by itself: a signal that settles has repeats before its rest, and none after.
    count = np.count_nonzero(size[..., -_NEAR:] >= 0, axis=-1)
    repeat = np.where(count > 4, ((size[..., -_NEAR:] == 0).sum(axis=-1) + 0.5) / (count + 1), 0).max(axis=0)
    repeats = np.count_nonzero(own[:, start:stop] == held[:, None], axis=1) * (repeat > 0) * (held != 0)
    if np.sort(np.where(repeats, repeats * np.log(repeat), 0))[:4].sum() > np.log(_CHANCE):
        return unproven

    # Noise does not stop. But a noisy channel may reach a limit, or leap to a default.
    moves, offsets = np.concatenate(size, axis=1), shortest(np.concatenate(near, axis=1) - held[:, None], period)
    rest, entry = _usual_rest(moves), robust.hold(size[0])[:, -1]
    eased_in = ~(entry > 3 * robust.largest(size[0, :, -_NEAR:-1]))
    stopped = _is_noisy(steps[0, :, -_NEAR:]) & eased_in & (repeats >= 3 * rest + _SHORTEST)
    stopped &= ((offsets > 0).any(axis=1) & (offsets < 0).any(axis=1)) | (stopped.sum() > 1)
    if (size[1] > 0).any():
        # What froze in mid-swing has to catch up, by no more than it can have moved, and then swings on.
        leap = abs(shortest(robust.hold(near[1])[:, -1] - held, period[:, 0]))
        least, usual, most = robust.quantiles(np.where(moves > 0, moves, np.nan), 0, 0.5, 1)
        before, after = robust.largest(size[..., -6:])
        catches_up = (leap > 2 * np.maximum(after, usual)) & (leap < 3 * (stop - start + 1) * most)
        catches_up &= eased_in & (entry > 0) & (after > before / 10) & (repeats > 2 * rest + 2)
        returns = ((stopped | catches_up) & ((leap > 2.5 * least) | (repeat < 0.5))).any()
    else:
        returns = stopped.any() and repeat[stopped].prod() < _LIVELY
    return Stall(members, start, stop, Reason.FROZEN, bool(returns)) if returns or stopped.any() else unproven


def _is_noisy(steps: np.ndarray) -> np.ndarray:
    """Noise keeps changing its direction, or on a steep slope its bend. So does rounding, but only by a step or two."""
    bends = np.diff(steps)
    high = robust.quantiles(abs(bends), 0.9)[0]
    rounded = high < 3 * robust.smallest(bends * (abs(bends) > high[:, None] / 1000)) + 1e-6 * robust.largest(steps)
    return _dithers(steps) | (_dithers(bends) & ~rounded)


def _dithers(values: np.ndarray) -> np.ndarray:
    sign = np.where(abs(values) > 0, np.sign(values), np.nan)
    return np.count_nonzero(abs(robust.steps(sign)) > 0, axis=1) > 2 + 0.2 * np.nansum(abs(sign), axis=1)


def _usual_rest(moves: np.ndarray) -> np.ndarray:
    """For each channel, its second longest run of repeats. The longest may be another freeze."""
    return np.array([np.sort(np.bincount(np.cumsum(row > 0), row == 0, 2))[-2] for row in moves])
