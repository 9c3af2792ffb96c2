"""Zeros that stand for lost frames, as against the true zeros of an open line, a dead phase or a dead bus."""

from collections.abc import Iterator

import numpy as np

from banasdr.channels import beside, is_mains
from banasdr.flags import Reason
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH
from banasdr.prepare.screen.stalls import HORIZON, LASTING, Stall, sides, still_spans
from banasdr.series import robust
from banasdr.series.angles import shortest

_RECLOSING = 0.2
"""Seconds. No breaker closes again as soon as this, so a shorter run is no dead time between two states."""
_BRIEF = 5.0
"""Seconds. Where only one quantity is in view, a longer run of zeros may be a bus that was switched off."""
_SAG, _DEAD = 0.9, 0.3
"""Of a voltage's level: where a sag begins, and what a dead line may still pick up."""
_CLEAR = 30
"""Usual bends between a reading and zero, from which zero is no ordinary value of the channel."""
_TWIN = 0.8
"""The correlation of the steps of two channels that measure one flow."""
_WRAPPED = 65.536
"""Hz. An integer FREQ holds mHz from 50 or 60 Hz in 16 bits, so 0 Hz wraps round to this."""


def find_zeros(values: np.ndarray, fleet: Fleet, rate: float) -> Iterator[Stall]:
    """`values` is (channel, time). A frequency may fail by itself, so it counts as a device too."""
    values = _unwrapped(values, fleet)
    zero = values == 0
    if not zero.any():
        return
    alive = (values == values) & ~zero
    for device in [*fleet.devices, *np.flatnonzero(fleet.having("f") & zero.any(axis=1))[:, None]]:
        kin = np.flatnonzero(fleet.unplaced) if fleet.unplaced[device].all() else device
        found = still_spans(zero[device], alive[device])
        for start, stop in found[_abrupt(values[device], found)]:
            if stall := _judge(values, fleet, rate, kin[~alive[kin, start:stop].any(axis=1)], start, stop):
                yield stall


def _unwrapped(values: np.ndarray, fleet: Fleet) -> np.ndarray:
    """A frequency that truly gets there has other readings close by."""
    apart = abs(values[rows := fleet.having("f")] - _WRAPPED)
    if (wrapped := apart < 1e-4).any():
        wrapped &= robust.moving_sum((apart < 0.5) & ~wrapped, REACH) == 0
        values = values.copy()
        values[rows] = np.where(wrapped, 0, values[rows])
    return values


def _abrupt(values: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Whether each run is worth a closer look. A lone channel that wanders about zero often passes through it."""
    if len(values) > 1 or not len(found):
        return np.ones(len(found), bool)
    near = abs(values[0].take(np.hstack([found[:, :1] + np.arange(-8, 0), found[:, 1:] + np.arange(8)]), mode="clip"))
    least, most = robust.quantiles(np.where(near > 0, near, np.nan), 0.25, 0.75)
    return ~(most > 1.5 * least)


def _judge(values: np.ndarray, fleet: Fleet, rate: float, members: np.ndarray, start: int, stop: int) -> Stall | None:
    """Statistics of the readings beside the run are (side, channel)."""
    near = sides(values[members], start, stop)
    edge = robust.hold(near)[..., -1]
    flickers = (robust.mean(np.where(near == near, near == 0, np.nan)) > 1 / 3).all(axis=1).any()
    near[(near == 0) & (edge != 0)[..., None]] = np.nan  # other dropouts
    low, usual, high = robust.quantiles(near, 0.1, 0.5, 0.9)
    step = shortest(robust.steps(near), fleet.period[members, None])
    clear = _CLEAR * robust.median(abs(robust.steps(step))) + 3 * robust.smallest(step)
    far = abs(edge) > np.where(clear == clear, clear, clear[::-1])  # a side may be too short to show its noise
    far &= (values[members, start:stop] == 0).any(axis=1)
    mains = is_mains(usual).any(axis=0) & (fleet.having("f") | fleet.unplaced)[members]
    voltage, closed = fleet.having("vm")[members], (edge == edge).any(axis=1).all()
    if not (far.all(axis=0) if closed else far).any() and not (voltage.any() and stop - start >= LASTING):
        return None
    if len(members) == 1 and mains.any() and (buses := beside(fleet.channels, members[0], "vm")):
        live = _is_live(values[buses], start, stop)
        return Stall(members, start, stop, Reason.ZEROS, returns=live, declared=live)

    # No live bus reads zero on these. One that dies shows its voltage fall first, and one that is energised, rise.
    telling = far & (voltage | mains | fleet.having("va")[members])
    whole = len(set(fleet.quantity[members][telling[0]])) > 1
    level = (voltage | (fleet.unplaced[members] & (low > _SAG * high))) & (low > 0)
    if closed:
        brief = stop - start < _RECLOSING * rate
        falling = level & (edge < _SAG * robust.largest(robust.hold(near)[..., -2 if brief else -4 :]))
        dead = level.any(axis=1) & ~(level & (edge > _DEAD * high)).any(axis=1)
        changed = (level & ((edge < _SAG * low) | (edge > 1.5 * edge[::-1]))).any() and not brief
        returns = not (falling.any() or dead.any() or changed or flickers) and (whole or stop - start <= _BRIEF * rate)
        returns = returns and (telling.any(axis=1).all() or _has_twin(values, fleet, members, start, stop))
    else:
        sudden = (far[0] & voltage & (near[0, :, -1] > 0)).any()
        returns = whole and sudden and not (level & (edge < _SAG * high))[0].any()
    return Stall(members, start, stop, Reason.ZEROS, bool(returns))


def _is_live(buses: np.ndarray, start: int, stop: int) -> bool:
    """Whether one of these voltages holds a clean, full level through a run."""
    stop = min(stop, start + HORIZON)
    around, during = (buses[:, max(start - reach, 0) : stop + reach] for reach in (REACH, 4))
    level, noise = robust.median(buses[:, start:stop]), robust.median(abs(robust.steps(robust.steps(during))))
    level = np.where(level == level, level, robust.hold(sides(buses, start, stop))[..., -1].min(axis=0))
    return bool(((level > robust.quantiles(around, 0.9)[0] / 2) & (level > _CLEAR * noise)).any())


def _has_twin(values: np.ndarray, fleet: Fleet, members: np.ndarray, start: int, stop: int) -> bool:
    """A flow may truly stop. It has not if another channel that moves in step with it has carried on."""
    near = sides(values, start, stop)
    steps = np.nan_to_num(np.concatenate(np.diff(near), axis=1))
    steps /= np.linalg.norm(steps, axis=1, keepdims=True) + 1e-200
    before = robust.hold(near[0])[:, -1]
    carried_on = fleet.having("im", "p", "q") & (abs(robust.median(values[:, start:stop]) - before) < abs(before) / 2)
    return bool((steps[carried_on] @ steps[members].T > _TWIN).any())
