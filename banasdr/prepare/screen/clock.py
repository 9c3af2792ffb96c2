"""A wrong clock turns all of a PMU's phasors alike, and leaves its magnitudes and its flows as they are.

Only other PMUs can show that the grid did not turn. A jump that comes back can be undone. A slew is what an island
does too, so a fault with any slew in it is only doubted, and as a whole.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.veto import SETTLING
from banasdr.series import robust
from banasdr.series.angles import shortest
from banasdr.series.gaps import spans

LONGEST = 250
"""Frames."""
_LEAST = 0.01
"""Radians: the 1% of total vector error that a PMU is allowed."""
_HELD = 0.25
"""Of the turn: the most that a magnitude, or the angle between voltage and current, may move."""
_FLANK, _CORE = 48, 15
"""Frames that give a first look at each side of an excursion, and at itself."""
_TURN = 2 * np.pi


class ClockFault(NamedTuple):
    members: np.ndarray
    start: int
    stop: int
    returns: bool
    """It is one jump, undone by another."""


def find_clock_faults(values: np.ndarray, fleet: Fleet) -> Iterator[ClockFault]:
    """`values` is (channel, time), without the readings that are known to be bad."""
    voltages = fleet.having("va") & fleet.angle
    pmus = [members for members in fleet.stations if voltages[members].any()]
    if len(pmus) < 2 or values.shape[1] < 8 * SETTLING:
        return
    leads = [members[voltages[members]][0] for members in pmus]
    angles = (values[leads] * (_TURN / fleet.period[leads, None])).astype(np.float32)
    for pmu, excursion in enumerate(_excursions(angles)):
        members, done, cores = pmus[pmu], 0, spans(excursion, 4 * SETTLING)
        for start, stop in _may_stand_out(angles, pmu, cores[cores[:, 1] - cores[:, 0] > 1]):
            if start >= done:
                view = slice(max(start - LONGEST, 0), stop + LONGEST)
                core = slice(start - view.start, stop - view.start)
                flows = _flows(values[members, view], members, fleet)
                if found := _measure(angles[:, view], pmu, core, flows, fleet.having("ia")[members].any()):
                    done = view.start + found[1]
                    yield ClockFault(members, view.start + found[0], done, found[2])


def _excursions(angles: np.ndarray) -> np.ndarray:
    """Where a PMU stands off the others, both from where it stood `LONGEST` frames before and from as many after."""
    frames, seen = angles.shape[1], angles == angles
    time, departures = np.arange(frames), []
    whole = np.flatnonzero(2 * seen.sum(axis=0) > len(angles))
    for lag in (-LONGEST, LONGEST) if len(whole) else ():
        change = angles - angles[:, (time + lag).clip(whole[0], whole[-1])]
        change = shortest(change - robust.hold(change.T)[:, -1], np.float32(_TURN))
        middle = robust.quantiles(np.ascontiguousarray(change.T), 0.5)[0] if len(angles) > 2 else change[::-1]
        departures.append(change - middle)
    if not departures:
        return np.zeros(angles.shape, bool)
    return (departures[0] * departures[1] > 0) & (np.minimum(*map(abs, departures)) > _LEAST)


def _flows(values: np.ndarray, members: np.ndarray, fleet: Fleet) -> np.ndarray:
    """What a clock cannot change, in radians or as a logarithm: magnitudes, and angles against the first voltage's."""
    angle, size = fleet.angle[members], fleet.having("vm", "im")[members]
    radians = values[angle] * _TURN / fleet.period[members][angle, None]
    between = radians - radians[fleet.having("va")[members][angle].argmax()]
    return np.vstack([shortest(between - robust.hold(between)[:, -1:], _TURN), np.log(abs(values[size]) + 1e-200)])


def _flanks(start: ArrayLike, stop: ArrayLike, frames: int) -> tuple[tuple, tuple]:
    """Where each side of an excursion starts and stops. They keep clear of a slew's ends."""
    before, after = np.minimum(start, LONGEST), np.minimum(np.subtract(frames, stop), LONGEST)
    return (start - before, start - before // 4), (stop + after - 3 * after // 4, stop + after)


def _turn(
    angles: np.ndarray, pmu: int, time: np.ndarray, flanks: Sequence[slice], core: slice
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How far it stands off the PMU that it follows most closely: at each time, in the `flanks`, and in `core`.

    `time` is (excursion, frame).
    """
    taken = angles[:, time].astype(float)
    apart = taken[pmu] - np.delete(taken, pmu, axis=0)
    apart = shortest(apart - robust.hold(apart[..., flanks[0]])[..., -1:], _TURN)
    left, right = (robust.median(apart[..., flank])[..., None] for flank in flanks)
    first, last = (time[:, flank].mean(axis=1, keepdims=True) for flank in flanks)
    apart -= left + (right - left) * ((time - first) / (last - first)).clip(0, 1)
    noises = robust.quantiles(abs(np.concatenate([apart[..., flank] for flank in flanks], axis=-1)), 0.9)[0]
    noises += abs(right - left)[..., 0] / 2
    noises[np.isnan(noises) | np.isnan(apart[..., core]).all(axis=-1)] = np.inf
    turn = apart[noises.argmin(axis=0), np.arange(len(time))]
    return turn, noises.min(axis=0), robust.median(abs(turn[:, core]))


def _may_stand_out(angles: np.ndarray, pmu: int, cores: np.ndarray) -> np.ndarray:
    """Those of the (start, stop) `cores` that may. Most are ordinary swings, and a few frames of each show that."""
    if not len(cores):
        return cores
    left, right = _flanks(cores[:, 0], cores[:, 1], angles.shape[1])
    parts = (left, _FLANK), (cores.T, _CORE), (right, _FLANK)
    time = np.hstack([np.linspace(low, high, count, False, dtype=int, axis=1) for (low, high), count in parts])
    flanks = slice(_FLANK), slice(-_FLANK, None)
    _, noise, height = _turn(angles, pmu, time.clip(max=angles.shape[1] - 1), flanks, slice(_FLANK, -_FLANK))
    return cores[~(height < 1.5 * noise) | np.isinf(noise)]


def _measure(
    angles: np.ndarray, pmu: int, core: slice, flows: np.ndarray, currents: bool
) -> tuple[int, int, bool] | None:
    """The whole fault around `core`, against the PMU that this one follows most closely.

    With no `currents` to show that the flows held, only a jump is worth a doubt.
    """
    frames = angles.shape[1]
    flanks = [slice(*ends) for ends in _flanks(core.start, core.stop, frames)]
    if min(flank.stop - flank.start for flank in flanks) < SETTLING:
        return None
    (turn,), (noise,), (height,) = _turn(angles, pmu, np.arange(frames)[None], flanks, core)
    if not height > max(_LEAST, 3 * noise):
        return None
    off = spans(robust.hold(abs(turn)) > max(1.5 * noise, _LEAST / 4), SETTLING)
    off = off[(off[:, 1] > core.start) & (off[:, 0] < core.stop)]
    start, stop = int(off.min()), int(off.max())
    inside = start + np.flatnonzero(~np.isnan(turn[start:stop]))
    beside, level = np.r_[max(start - 30, 0) : start, stop : min(stop + 30, frames)], robust.median(turn[inside])
    settled = np.flatnonzero(abs(turn[inside] - level) < 0.15 * abs(level) + noise)
    # The flows must hold in the very frames that show the turn.
    moved = abs(robust.median(flows[:, inside[settled]]) - robust.median(flows[:, beside]))
    jitter = np.diff(robust.quantiles(flows[:, beside], 0.25, 0.75), axis=0)[0] / 2  # it may swing, or be idle noise
    if not start or stop == frames or (moved > _HELD * height + jitter).any():
        return None
    flat = len(settled) > max(len(inside) - 2 * SETTLING, 2) and settled[-1] - settled[0] < len(settled) + 2
    # Between two PMUs, the one that jumped is the one at fault.
    own = abs(shortest(np.diff(shortest(robust.steps(angles[pmu].astype(float)), _TURN)), _TURN))
    jumps = [
        robust.largest(own[max(edge - 2 * SETTLING, 0) : edge + SETTLING]) > abs(level) / 4 for edge in (start, stop)
    ]
    # A machine's own swing is slow too, but never so far.
    if not (any(jumps) or (not flat and height > 8 * noise)) or not (currents or (flat and all(jumps))):
        return None
    return start, stop, bool(currents and flat and all(jumps) and abs(level) > 6 * noise and _held(flows, start, stop))


def _held(flows: np.ndarray, start: int, stop: int) -> bool:
    """Whether no flow steps at one edge and back at the other, as it does when a bus is fed by another path."""
    reach = 2 * SETTLING
    padded = np.pad(flows, ((0, 0), (reach, reach)), constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=1)
    change = robust.median(windows[:, reach:]) - robust.median(windows[:, :-reach])
    usual = robust.quantiles(abs(change), 0.8)[0]
    return not (abs(change[:, start] - change[:, stop]) / 2 > 2.5 * usual + _LEAST / 100).any()
