"""How a suspect stands to the good readings of its own channel: the veto's first and third tests."""

from typing import NamedTuple

import numpy as np

from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH, Around, FlatSeries, Neighbours, bends, quantum
from banasdr.series import robust

SIDE = 20
"""Readings on either side that show what is usual."""
_STEPS, _NOISES = 2.5, 3.0
"""What is several: steps of the quantisation, and usual bends."""
_TURNS = (360, 2 * np.pi, 2)
"""A channel of unknown kind may wrap: an angle, or a signed power factor."""
_BEYOND = 1e11
"""More than any grid carries, in watts."""
_VANISHED, _NOISY = 0.05, 30
"""The angle may be anything below this share of a phasor's usual length, or below this many of its least steps."""


class Departures(NamedTuple):
    """For each suspect."""

    error: np.ndarray
    """The reading less the line through the good ones beside it."""
    before: np.ndarray
    after: np.ndarray
    """The lags of those two. NaN where there is none in sight."""
    back: np.ndarray
    """The channel comes back to where it was."""
    matters: np.ndarray
    """It lies outside the noise. Among many errors that is enough."""
    plain: np.ndarray
    """It also outdoes whatever the channel does now and then, so it is evidence by itself."""
    absurd: np.ndarray
    """No event leaps so: a voltage or a frequency through zero, or anything past every instrument's range."""


def departures(at: np.ndarray, good: Neighbours, cells: FlatSeries, fleet: Fleet) -> Departures:
    wide, value, channel = good.around(at, 4 * SIDE)[0], cells.flat[at], cells.place(at)[0]
    near = Around(*(each[:, 3 * SIDE : 5 * SIDE] for each in wide))
    (far_left, left, right, far_right), (early, before, after, late) = (
        each[:, [SIDE - 3, SIDE - 1, SIDE, SIDE + 2]].T for each in near
    )
    error = (right * before - left * after) / (after - before)
    # On a steep slope the two sides agree only once each is carried on to the cell.
    onwards = left - (left - far_left) / (before - early) * before
    backwards = right - (far_right - right) / (late - after) * after
    back = outside(left, right) | outside(onwards, backwards)

    # A flow may stop, and a channel that rests at zero may show a residual as it passes the device's cut-off.
    zeros = (near.delta[:, SIDE - 5 : SIDE + 5] == -value[:, None]).reshape(-1, 2, 5).all(axis=2).any(axis=1)
    idle = (zeros & fleet.having("vm", "va", "im", "ia")[channel]) | (
        (value == 0) & fleet.having("im", "p", "q")[channel]
    )
    size = np.fmax(abs(error), abs(robust.mean(near.delta[:, SIDE - 4 : SIDE + 4])))
    matters = (idle | (size > _STEPS * quantum(near))) & (size > _NOISES * robust.median(abs(bends(near))))
    matters &= ~(_wraps(value, error) & fleet.having("other")[channel]) & ~_vanished(at, cells, fleet)

    moves = abs(bends(wide))
    moves[moves == 0] = np.nan
    unseen = np.minimum(1 + (2 * SIDE / np.count_nonzero(moves > 0, axis=1)) ** 4, 30)  # few moves show no rare one
    plain = matters & ~idle & (size > _NOISES * unseen * robust.quantiles(moves, 0.975)[0])
    level = value - error
    beyond = (abs(value) > _BEYOND) & (
        abs(value) > 1e6 * abs(level)
    )  # beside it, the good readings are lost in rounding
    absurd = beyond | (fleet.having("vm", "f")[channel] & (level > 0) & (value < -level / 2))
    return Departures(error, before, after, back, matters | beyond, plain | beyond, absurd)


def outside(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether zero lies off both, on one side, by more than half of what they differ by. A step's edge does not."""
    return (one * np.sign(other) > 0) & (2 * np.minimum(abs(one), abs(other)) > abs(one - other))


def _wraps(value: np.ndarray, error: np.ndarray) -> np.ndarray:
    turns = np.array(_TURNS)[:, None]
    return np.any((abs(abs(error) / turns - 1) < 0.05) & (abs(2 * value - error) < 1.05 * turns), axis=0)


def _vanished(at: np.ndarray, cells: FlatSeries, fleet: Fleet) -> np.ndarray:
    """Whether each cell is the angle of a phasor that has next to no length just then, or none beside its noise."""
    channel, frame = cells.place(at)
    vanished, angles = np.zeros(len(at), bool), np.flatnonzero(fleet.length[channel] != channel)
    length = abs(cells.window(cells.name(fleet.length[channel[angles]], frame[angles]), REACH))
    now, usual = robust.median(length[:, REACH - 2 : REACH + 3]), robust.median(length[:, ::8])
    noise = robust.quantiles(abs(np.diff(length[:, REACH - 3 * SIDE : REACH + 3 * SIDE])), 0.1)[0]
    vanished[angles] = np.fmin(now, length[:, REACH]) < np.fmax(_VANISHED * usual, _NOISY * noise)
    return vanished
