"""A device that reports exact zeros or repeats its last frame, as against a dead bus or a channel that stands still."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel, beside
from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH

HORIZON = 600
"""Frames. A longer stall is judged by its start alone, so its verdict can be carried on from block to block."""
_BRIEF = 5.0
"""Seconds. Where only part of a PMU is in view, a longer run of zeros may be a bus that was switched off."""
_RECLOSING = 0.2
"""Seconds. No breaker closes again as soon as this, so a shorter run is no dead time between two states."""
_CHANCE = 1e-7
"""Of a run of repeats from healthy channels, below which the device has frozen."""
_NEAR = 60


class Stall(NamedTuple):
    members: np.ndarray
    start: int
    stop: int
    reason: Reason
    returns: bool
    """It came back to the state that it left, or it began as nothing in a grid begins."""
    declared: bool = False
    """The device itself says that it has no reading."""


def find_stalls(values: np.ndarray, fleet: Fleet, rate: float) -> Iterator[Stall]:
    """`values` is (channel, time)."""
    zero = values == 0
    if zero.any():
        alive = (values == values) & ~zero
        for device in [*fleet.devices, *np.flatnonzero(fleet.having("f") & zero.any(axis=1))[:, None]]:
            for start, stop in _spans(zero[device].any(axis=0), alive[device].any(axis=0)):
                members = np.flatnonzero(fleet.unplaced) if fleet.unplaced[device].all() else device
                yield from _zeros(values, fleet, rate, members[~alive[members, start:stop].any(axis=1)], start, stop)
    for device in fleet.devices:
        change = series.steps(values[device])
        moves = (abs(change) > 0).any(axis=0)
        spans = _spans(((change == 0) & ~zero[device]).any(axis=0), moves)
        for start, stop in spans[_unusual(spans, moves)]:
            yield from _frozen(values, fleet, device, start, stop)


def _spans(stalled: np.ndarray, lively: np.ndarray) -> np.ndarray:
    """(start, stop) of each run of stalled frames. Lost frames do not end one."""
    frames = np.flatnonzero(stalled & ~lively)
    if not len(frames):
        return np.empty((0, 2), int)
    firsts = np.flatnonzero(np.diff(lively.cumsum()[frames], prepend=-1) | (np.diff(frames, prepend=0) > HORIZON))
    return np.column_stack([frames[firsts], np.maximum.reduceat(frames, firsts) + 1])


def _unusual(spans: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Whether each run of repeats is far longer than the others near it. A quantised channel repeats all the time."""
    start, stop = spans.T
    if not len(spans):
        return np.zeros(0, bool)
    total, changes = np.r_[0, np.minimum(stop - start, _NEAR).cumsum()], np.r_[0, moves.cumsum()]
    first, last = start.searchsorted(start - REACH), start.searchsorted(stop + REACH)
    repeats = total[last] - total[first] - np.diff(total)
    changes = changes[np.minimum(stop + REACH, len(moves))] - changes[np.maximum(start - REACH, 0)]
    return (stop - start) * (changes + 1) > 8 * repeats


def _sides(values: np.ndarray, start: int, stop: int, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The frames before a run, and those after it in reverse: both end at the run. A long run has no after."""
    sides = np.full((2, len(values), reach), np.nan)
    before, after = values[:, max(start - reach, 0) : start], values[:, stop : stop + reach * (stop - start < HORIZON)]
    sides[0, :, reach - before.shape[1] :], sides[1, :, : after.shape[1]] = before, after
    return sides[0], sides[1, :, ::-1].copy()


def _zeros(
    values: np.ndarray, fleet: Fleet, rate: float, members: np.ndarray, start: int, stop: int
) -> Iterator[Stall]:
    sides = np.array([side[members] for side in _sides(values, start, stop, REACH)])
    sides[..., :-1][(sides[..., :-1] == 0) & (series.hold(sides)[..., -1:] != 0)] = np.nan  # other dropouts nearby
    edge, (low, usual, high) = series.hold(sides)[..., -1], series.quantiles(sides, 0.1, 0.5, 0.9)
    # Zero is an ordinary value of a channel that wanders near it.
    step = series.shortest(np.diff(sides), fleet.period[members, None])
    far = abs(edge) > 30 * series.median(abs(np.diff(step))) + 3 * np.fmin.reduce(abs(step / (step != 0)), axis=-1)
    far &= (values[members, start:stop] == 0).any(axis=1)
    mains = (abs(abs(usual - 55) - 5) < 1) & (fleet.having("f") | fleet.unplaced)[members]
    voltage, closed = fleet.having("vm")[members], (edge == edge).any(axis=1).all()
    if not (far.all(axis=0) if closed else far).any() and not (voltage.any() and stop - start >= _NEAR):
        return
    if len(members) == 1 and mains.any() and _is_live(values, fleet, members[0], start, stop):
        yield Stall(members, start, stop, Reason.ZEROS, returns=True, declared=True)
        return
    # A bus that dies shows a voltage that is already falling, and one that is energised shows it rise.
    sized = (voltage | fleet.unplaced[members]) & (low > 0)
    whole = (far & (voltage | mains | fleet.having("va")[members])).sum(axis=1)
    kinds = len(set(fleet.quantity[members][(far & (voltage | mains | fleet.angle[members]))[0]]))
    if closed:
        same = ~(abs(edge[0] - edge[1]) > np.minimum(*abs(edge)) / 2)[voltage | mains[0]].any()
        same = (same and not (sized & (edge < 0.9 * low)).any()) or stop - start < _RECLOSING * rate
        falling = (sized & (edge < 0.85 * series.largest(sides[..., -4:]))).any()
        returns = same and not falling and (stop - start <= _BRIEF * rate or kinds > 1)
        returns = returns and (whole.all() or _has_twin(values, members, start, stop))
    else:
        sudden = kinds > 1 and (far[0] & voltage & (sides[0, :, -1] > 0)).any()
        returns = sudden and not (sized & (edge < 0.9 * high))[0].any()
    dead = len(members) == 1 and mains.any() and beside(fleet.channels, members[0], "vm")  # its bus is not live
    yield Stall(members, start, stop, Reason.ZEROS, bool(returns and not dead))


def _is_live(values: np.ndarray, fleet: Fleet, channel: int, start: int, stop: int) -> bool:
    """Whether a voltage of this channel's PMU holds a clean, full level through the run."""
    buses = values[beside(fleet.channels, channel, "vm")]
    stop = min(stop, start + HORIZON)
    around, during = (buses[:, max(start - reach, 0) : stop + reach] for reach in (REACH, 2))
    level = series.median(during)
    return bool(((level > series.quantiles(around, 0.9)[0] / 2) & (level > 50 * series.median(abs(np.diff(during, 2))))).any())


def _has_twin(values: np.ndarray, members: np.ndarray, start: int, stop: int) -> bool:
    """A flow may truly stop. It has not if another channel that moves in step with it has carried on."""
    steps = np.nan_to_num(np.hstack([np.diff(side) for side in _sides(values, start, stop, REACH)]))
    steps /= np.linalg.norm(steps, axis=1, keepdims=True) + 1e-200
    during = np.delete(values[:, start:stop], members, axis=0)
    twins = (np.delete(steps, members, axis=0) @ steps[members].T > 0.8).any(axis=1)
    before = np.delete(series.hold(values[:, max(start - _NEAR, 0) : start])[:, -1], members)
    return bool((twins & (abs(series.median(during) - before) < abs(before) / 2)).any())


def _frozen(values: np.ndarray, fleet: Fleet, members: np.ndarray, start: int, stop: int) -> Iterator[Stall]:
    own, period = values[members], fleet.period[members, None]
    sides, held = np.array(_sides(own, start, stop, _NEAR)), series.median(own[:, start:stop])
    steps = series.shortest(series.steps(sides), period)
    size, count = abs(steps), np.count_nonzero(steps == steps, axis=-1)
    live, closed = (size > 0).any(axis=(1, 2))
    if not live:
        # With its start out of sight it may be a simulation at rest, unless the grid moves on without it.
        others = np.delete(values[:, start : min(stop, start + _NEAR)], members, axis=0)
        if stop - start >= _NEAR and {"vm", "va"} <= {fleet.channels[each].quantity for each in members}:
            yield from [Stall(members, start, stop, Reason.FROZEN, returns=False)] * bool((abs(np.diff(others)) > 0).any())
        return
    # Each side counts by itself: a signal that settles has repeats before its rest, and none after.
    repeat = np.where(count > 4, ((size == 0).sum(axis=-1) + 0.5) / (count + 1), 0).max(axis=0)
    repeats = np.count_nonzero(own[:, start:stop] == held[:, None], axis=1)
    telling = (repeat > 0) & (held != 0)
    if np.sort(repeats * np.log(np.where(telling, repeat, 1)))[:4].sum() > np.log(_CHANCE):
        return
    # Noise does not stop, but a noise-free signal may rest, and a noisy one may reach a limit or fall to a default.
    turns = series.steps(np.where(size[0] > 0, np.sign(steps[0]), np.nan))
    offsets = series.shortest(np.hstack(sides) - held[:, None], period)
    inside = (offsets > 0).any(axis=1) & (offsets < 0).any(axis=1)
    entry, speed = series.hold(size[0])[:, -1], series.largest(size[..., -6:])
    calm = ~(entry > 3 * series.largest(size[0, :, :-1]))
    noisy = (np.count_nonzero(abs(turns) > 0, axis=1) > 2 + 0.2 * count[0]) & inside & calm
    if not closed:
        returns = (noisy & (repeat < 0.2)).any() or (noisy.sum() > 1 and repeat[telling].prod() < 0.2)
    else:
        leap = abs(series.shortest(series.hold(sides[1])[:, -1] - held, period[:, 0]))
        # What froze in mid-swing has to catch up, by no more than it can have moved.
        catches_up = (leap > 2 * speed[1]) & (leap < 3 * (stop - start + 1) * series.largest(np.hstack(size))) & calm
        catches_up &= (entry > 0) & (speed[1] > speed[0] / 10) & (stop - start > 2)
        several = leap > 2.5 * np.fmin.reduce(np.hstack(size) / (np.hstack(size) > 0), axis=1)
        returns = ((noisy | catches_up) & (several | (repeat < 0.5))).any()
    if returns or noisy.any():
        yield Stall(members, start, stop, Reason.FROZEN, bool(returns))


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
