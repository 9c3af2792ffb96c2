"""Inputs that are dead, stuck or noisy."""

import numpy as np

from banasdr.prepare.health.chart import LASTING, Chart, Habit, lasting
from banasdr.series import robust
from banasdr.series.angles import shortest
from banasdr.series.runs import find_runs

_NOISIER = 6
"""Times a channel's own usual noise. Against other PMUs, which may be of another make, it takes `_APART` times that."""
_APART = 2.5
_AUDIBLE = {"vm": 2e-4, "im": 5e-3, "va": 5e-5, "f": 1.5e-3}
"""Noise that troubles nobody: as a share of a magnitude, in turns, and in hertz."""
_NEAR = 30
"""Seconds."""


def find_dead(chart: Chart) -> None:
    """A bus may be de-energised. So an input is dead only if it fell to zero unfelt, or reads what no bus gives."""
    fleet, still = chart.fleet, chart.low == chart.high
    volts, hertz = fleet.having("vm")[:, None], fleet.having("f")[:, None]
    unfed, off = chart.unfed[fleet.station], chart.seen & ~chart.live
    absurd = hertz & still & (abs(chart.level - 55) > 6) & (abs(chart.level) > 2) & off
    fed = fleet.totals(chart.live & volts)[fleet.station] > 0
    silent = (volts & (chart.zeros > 0.5)) | absurd | (hertz & still & (chart.level == 0) & fed)
    for row, start, stop in lasting(silent, chart.live):
        # Some PMUs give such a frequency on a dead bus too, but a bus takes more than a frame to die.
        if not (unfed[row, start] and hertz[row] and _dies_away(chart, chart.beside(row, "vm"), start)):
            reads = f"reads {chart.amount(row, robust.median(chart.level[row, start:stop]))}"
            chart.note("dead", [row], start, stop, reads + (", with no voltage" if unfed[row, start] and hertz[row] else ""))
    currents = {fleet.channels[k].terminal for k in np.flatnonzero(fleet.having("im") & chart.live.all(axis=1))}
    for row in np.flatnonzero(volts[:, 0] & ~chart.live.any(axis=1) & (chart.seen.sum(axis=1) >= LASTING)):
        zero, phasor = not robust.largest(chart.level[row]), (fleet.length == row).sum() > 1
        flows = fleet.channels[row].terminal in currents
        if (unfed[row, chart.seen[row]].all() and (zero or phasor)) or (zero and flows):
            start, stop = np.flatnonzero(chart.seen[row])[[0, -1]]
            evidence = f"reads {'0' if zero else 'only noise'} throughout" + (", while current flows" if flows else "")
            chart.note("dead", [row], start, stop + 1, evidence, unless_live=True)


def _dies_away(chart: Chart, volts: np.ndarray, second: int) -> bool:
    last = chart.track(volts, max(second - 3, 0), second + 1)
    return bool((last < 0.9 * robust.largest(last)[:, None]).any())


def find_stuck(chart: Chart) -> None:
    """A coarse channel rests, and so does a simulation. A stuck one used to move, or has reason to."""
    still, level = (chart.low == chart.high) & chart.live, robust.hold(chart.level)
    moving = chart.live & ~still
    runs = find_runs((level[:, 1:] == level[:, :-1]).T)
    runs = runs.where(runs.length >= LASTING - 1)
    for row, start, stop in zip(runs.channel, runs.start, runs.stop + 1, strict=True):
        held, rests = level[row, start], start + np.flatnonzero(still[row, start:stop])
        if len(rests) < max(LASTING, 4 * moving[row, start:stop].sum()):
            continue
        start, stop, channel = rests[0], rests[-1] + 1, chart.channels[row]
        habit, near = _habit(chart, row), np.r_[max(start - _NEAR, 0) : start, stop : min(stop + _NEAR, chart.seconds)]
        near = near[chart.live[row, near]]
        ranges = np.array([chart.low[row, near], chart.high[row, near]])
        ranges = ranges[:, (ranges != held).any(axis=0) | (ranges != held).any()]
        restless = np.mean(np.ptp(ranges, axis=0) > 1.5 * habit.quantum) > 0.8 if len(near) > 2 else habit.restless
        around = moving[:, start + 1 : stop - 1].mean(axis=1) > 0.5
        if channel.quantity == "f":
            stuck = restless or _strays(chart, row, start, stop, min(habit.quantum, _resolution(held), 0.01))
        elif len(near) > 2:
            limited = channel.quantity in ("im", "p", "q") and ((ranges <= held).all() or (ranges >= held).all())
            stuck = restless and not limited
        else:  # it never moves, though its digits are fine enough to show the noise that its like have
            peers = chart.fleet.quantity == chart.fleet.quantity[row]
            fine = _resolution(held) < 1e-4 * abs(held) and channel.quantity in ("vm", "va")
            stuck = restless or (fine and 2 * around[peers].sum() >= peers.sum())
        began = near.size and near[0] < start and chart.noise[row, near[near < start][-3:]].min() > 0
        if stuck and (held or channel.period) and (around.any() or began or habit.restless):
            chart.note("stuck", [row], start, stop, f"stays at {chart.amount(row, held, 8)}")
            chart.blank([row], start, stop)
            chart.habits[channel.name] = habit._replace(restless=stop > chart.seconds - _NEAR)


def _strays(chart: Chart, row: int, start: int, stop: int, quantum: float) -> bool:
    """Whether a frequency's own angle, or else the other PMUs, moved by more than its rounding can hide."""
    angles, others = chart.beside(row, "va")[:1], np.flatnonzero(chart.fleet.having("f"))
    if len(angles) and chart.fleet.angle[angles[0]]:
        turns = chart.track(angles[0], start, stop) / chart.fleet.period[angles[0]]
        witness = robust.mean(shortest(np.diff(turns, prepend=np.nan), 1.0).reshape(stop - start, -1)) * chart.ticks.shape[2]
    else:
        witness = robust.median(chart.level[others[others != row] if len(others) > 2 else [row], start:stop].T)
    low, high = robust.quantiles(witness, 0.1, 0.9)
    return bool(high - low > 1.5 * quantum + 1e-3)


def _resolution(value: float) -> float:
    """The last decimal place that a number uses."""
    return 10.0 ** -len(f"{value:.7f}".rstrip("0").partition(".")[2])


def _habit(chart: Chart, row: int) -> Habit:
    habit = chart.habits.get(chart.channels[row].name, Habit())
    values = np.unique(np.array([chart.low[row], chart.level[row], chart.high[row]])[:, chart.seen[row]])
    return habit._replace(quantum=min(habit.quantum, np.diff(values).min(initial=np.inf)))


def find_noisy(chart: Chart) -> None:
    """An input's noise is white and its own. An oscillation has a tone, and a rough load shows in other channels."""
    fleet, names = chart.fleet, [channel.name for channel in chart.channels]
    unit = np.where(chart.sizes[:, None], chart.level, np.where(fleet.angle, fleet.period, 1)[:, None])
    noise = np.where(chart.live & (chart.low != chart.high), chart.noise / unit, np.nan)
    floor = np.array([_AUDIBLE.get(channel.quantity, np.inf) for channel in chart.channels])
    calm = robust.median(noise[:, : chart.seconds // 5 * 5].reshape(len(names), -1, 5))
    usual = np.fmin.reduce(calm, axis=1, initial=np.inf)
    usual = np.minimum(usual, [chart.habits.get(name, Habit()).noise for name in names])
    chart.habits |= {name: chart.habits.get(name, Habit())._replace(noise=each) for name, each in zip(names, usual, strict=True)}
    typical, limit = robust.median(noise), np.maximum(_NOISIER * usual, floor)
    for quantity in ("vm", "va", "f"):
        if len(set(fleet.station[like := fleet.having(quantity) & (typical > 0)])) > 2:
            peers = robust.median(typical[like])
            limit[like] = np.minimum(limit[like], _APART * np.maximum(_NOISIER * peers, floor[like]))
    for row, start, stop in lasting(noise > limit[:, None], noise < limit[:, None] / 2):
        size, share = robust.median(np.array([chart.noise[row, start:stop], noise[row, start:stop]]))
        rounding = 2 * size < 3 * _habit(chart, row).quantum
        if not rounding and _is_white(chart, row, start, stop, size) and not _is_shared(chart, row, start, stop):
            own = share > _NOISIER * usual[row] > 0
            ratio = share / (usual[row] if own else robust.median(typical[fleet.quantity == fleet.quantity[row]]))
            against = f", {ratio:.0f} times {'its usual' if own else 'that of the other PMUs'}" if 2 < ratio < np.inf else ""
            chart.note("noisy", [row], start, stop, f"has noise of {chart.amount(row, size, 2)} RMS{against}")
    for symptom in chart.symptoms:
        if symptom.kind == "noisy":
            span = (round(each - chart.first) for each in (symptom.start, symptom.stop))
            chart.blank([names.index(symptom.channels[0])], *span)


def _bends(chart: Chart, rows: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Second differences at the ticks. Zero where there is none."""
    return np.nan_to_num(np.diff(shortest(np.diff(chart.track(rows, start, stop)), chart.fleet.period[rows, None])))


def _is_white(chart: Chart, row: int, start: int, stop: int, size: float) -> bool:
    """Whether the floor of the spectrum holds a fair part of the noise."""
    bends = _bends(chart, np.array([row]), start, stop)[0]
    taper = np.hanning(len(bends))
    power = abs(np.fft.rfft(bends * taper)) ** 2 / (taper**2 @ (bends != 0))
    gain = (2 * np.sin(np.pi * np.fft.rfftfreq(len(bends)))) ** 4
    return bool(np.median((power / gain)[len(power) // 4 :]) > 0.15 * size**2)


def _is_shared(chart: Chart, row: int, start: int, stop: int) -> bool:
    fleet = chart.fleet
    own, like = fleet.station == fleet.station[row], fleet.quantity == fleet.quantity[row]
    signs = np.sign(_bends(chart, np.r_[row, np.flatnonzero((own & chart.sizes & ~like) | (~own & like))], start, stop))
    count = abs(signs[1:]) @ abs(signs[0])
    return bool((abs(signs[1:] @ signs[0]) > 0.15 * count + 4 * np.sqrt(count)).any())
