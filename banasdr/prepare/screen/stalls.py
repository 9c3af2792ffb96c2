"""A stall is a run of frames in which a device reads exact zeros or repeats itself. Values are (channel, time)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel, beside, is_mains
from banasdr.flags import Reason
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH
from banasdr.series import robust
from banasdr.series.angles import shortest

HORIZON = 600
"""Frames. A longer stall is judged by its start alone, so its verdict can be carried on from block to block."""
LASTING = 60
"""Frames from which a phasor that stands still is doubted, even with its start out of sight."""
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
_CHANCE = 1e-7
"""Of a run of repeats from healthy channels, above which it is let be."""
_NEAR = 60
"""Frames that show how often a channel repeats itself, and whether it is noisy."""
_SHORTEST = 6
"""Repeats that show noise to have stopped. A healthy PMU with a dead band holds its readings for fewer."""
_LIVELY = 0.2
"""The share of repeats below which a device is live enough for a freeze to show before it ends."""


class Stall(NamedTuple):
    members: np.ndarray
    start: int
    stop: int
    reason: Reason
    returns: bool
    """It came back to the state that it left, or it began as nothing in a grid begins."""
    declared: bool = False
    """The device itself says that it has no reading."""


class OpenStalls:
    """Hands the verdict on a stall from one block of frames to the next, however long ago its start was seen."""

    def __init__(self, channels: Sequence[Channel]) -> None:
        self._stations = Fleet(channels).stations
        self._held = np.full(len(channels), np.nan)
        """The value of each channel that is stalled."""
        self._probability, self._reason = np.zeros(len(channels), np.float32), np.zeros(len(channels), np.uint8)

    def carry(self, values: np.ndarray, probability: np.ndarray, reason: np.ndarray) -> None:
        """Revise the next block's verdicts, (time, channel), in place."""
        seen = values == values
        for station in self._stations if np.isfinite(self._held).any() else ():
            members = station[np.isfinite(self._held[station])]
            moved = (seen[:, members] & (values[:, members] != self._held[members])).any(axis=1)
            still = seen[:, members] & (moved.cumsum() == 0)[:, None]
            probability[:, members] = np.where(still, self._probability[members], probability[:, members])
            reason[:, members] = np.where(still, self._reason[members], reason[:, members])
        columns = np.flatnonzero(seen.any(axis=0))
        last = len(values) - 1 - seen[::-1].argmax(axis=0)[columns], columns
        self._probability[columns], self._reason[columns] = probability[last], reason[last]
        stalled = (reason[last] == Reason.ZEROS.value) | (reason[last] == Reason.FROZEN.value)
        self._held[columns] = np.where(stalled, values[last], np.nan)


def find_zeros(values: np.ndarray, fleet: Fleet, rate: float) -> Iterator[Stall]:
    """Zeros that stand for lost frames, as against the true zeros of an open line, a dead phase or a dead bus."""
    values = _unwrapped(values, fleet)
    zero = values == 0
    if not zero.any():
        return
    alive = (values == values) & ~zero
    # A frequency may fail by itself, so it counts as a device too.
    for device in [*fleet.devices, *np.flatnonzero(fleet.having("f") & zero.any(axis=1))[:, None]]:
        kin = np.flatnonzero(fleet.unplaced) if fleet.unplaced[device].all() else device
        found = _still_spans(zero[device], alive[device])
        for start, stop in found[_abrupt(values[device], found)]:
            if stall := _judge_zeros(values, fleet, rate, kin[~alive[kin, start:stop].any(axis=1)], start, stop):
                yield stall


def _unwrapped(values: np.ndarray, fleet: Fleet) -> np.ndarray:
    """With the other spellings of a zero frequency: wrapped round, or no deviation from nominal beside no voltage."""
    rows = np.flatnonzero(fleet.having("f"))
    hertz = values[rows]
    apart = abs(hertz - _WRAPPED)
    if (zero := apart < 1e-4).any():  # a frequency that truly gets there has other readings close by
        zero &= robust.moving_sum((apart < 0.5) & ~zero, REACH) == 0
    nominal = (hertz == 50) | (hertz == 60)
    for index in np.flatnonzero(nominal.any(axis=1)) if (values[fleet.having("vm")] == 0).any() else ():
        if buses := beside(fleet.channels, rows[index], "vm"):
            dead = (robust.hold(values[buses]) == 0).all(axis=0)
            run = np.cumsum(~dead)  # a frequency that wanders through nominal is a reading
            wanders = np.bincount(run, dead & (hertz[index] > 0) & ~nominal[index] & ~zero[index]) > 0
            zero[index] |= nominal[index] & dead & ~wanders[run]
    if zero.any():
        values = values.copy()
        values[rows] = np.where(zero, 0, hertz)
    return values


def _abrupt(values: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Whether each run is worth a closer look. A lone channel that wanders about zero often passes through it."""
    if len(values) > 1 or not len(found):
        return np.ones(len(found), bool)
    near = abs(values[0].take(np.hstack([found[:, :1] + np.arange(-8, 0), found[:, 1:] + np.arange(8)]), mode="clip"))
    least, most = robust.quantiles(np.where(near > 0, near, np.nan), 0.25, 0.75)
    return ~(most > 1.5 * least)


def _judge_zeros(
    values: np.ndarray, fleet: Fleet, rate: float, members: np.ndarray, start: int, stop: int
) -> Stall | None:
    """Statistics of the readings beside the run are (side, channel)."""
    near = _sides(values[members], start, stop)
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
    level = np.where(level == level, level, robust.hold(_sides(buses, start, stop))[..., -1].min(axis=0))
    return bool(((level > robust.quantiles(around, 0.9)[0] / 2) & (level > _CLEAR * noise)).any())


def _has_twin(values: np.ndarray, fleet: Fleet, members: np.ndarray, start: int, stop: int) -> bool:
    """A flow may truly stop. It has not if another channel that moves in step with it has carried on."""
    near = _sides(values, start, stop)
    steps = np.nan_to_num(np.concatenate(np.diff(near), axis=1))
    steps /= np.linalg.norm(steps, axis=1, keepdims=True) + 1e-200
    before = robust.hold(near[0])[:, -1]
    carried_on = fleet.having("im", "p", "q") & (abs(robust.median(values[:, start:stop]) - before) < abs(before) / 2)
    return bool((steps[carried_on] @ steps[members].T > _TWIN).any())


def find_frozen(values: np.ndarray, fleet: Fleet) -> Iterator[Stall]:
    """A device that repeats its last frame, as against a quantised, limited or noise-free channel at rest."""
    for device in fleet.devices:
        change = robust.steps(own := values[device])
        found = _still_spans((change == 0) & (own != 0), moves := abs(change) > 0)
        for start, stop in found[_unusual(found, np.any(moves, axis=0))] if len(found) else ():
            if stall := _judge_frozen(values, fleet, device, start, stop):
                yield stall


def _unusual(found: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Whether each run of repeats is far longer than the others near it. A quantised channel repeats all the time."""
    start, stop = found.T
    total, changes = np.r_[0, np.minimum(stop - start, _NEAR).cumsum()], np.r_[0, moves.cumsum()]
    repeats = total[start.searchsorted(stop + REACH)] - total[start.searchsorted(start - REACH)] - np.diff(total)
    changes = changes[np.minimum(stop + REACH, len(moves))] - changes[np.maximum(start - REACH, 0)]
    return (stop - start > 2) & ((stop - start) * (changes + 1) > 8 * repeats)


def _judge_frozen(values: np.ndarray, fleet: Fleet, members: np.ndarray, start: int, stop: int) -> Stall | None:
    own, period = values[members], fleet.period[members, None]
    near, held = _sides(own, start, stop), robust.median(own[:, start:stop])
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


def _still_spans(stalled: np.ndarray, lively: np.ndarray) -> np.ndarray:
    """(start, stop) of each run of frames in which a channel of (channel, time) is stalled, and none is lively."""
    alive = np.any(lively, axis=0)
    frames = np.flatnonzero(np.any(stalled, axis=0) & ~alive)
    if not len(frames):
        return np.empty((0, 2), int)
    firsts = np.flatnonzero(np.diff(alive.cumsum()[frames], prepend=-1) | (np.diff(frames, prepend=0) > HORIZON))
    return np.column_stack([frames[firsts], np.maximum.reduceat(frames, firsts) + 1])


def _sides(values: np.ndarray, start: int, stop: int) -> np.ndarray:
    """(side, channel, frame): what came before a run, and what came after in reverse, so that both end at the run."""
    both = np.full((2, len(values), REACH), np.nan)
    before, after = values[:, max(start - REACH, 0) : start], values[:, stop : stop + REACH * (stop - start < HORIZON)]
    both[0, :, REACH - before.shape[1] :], both[1, :, REACH - after.shape[1] :] = before, after[:, ::-1]
    return both
