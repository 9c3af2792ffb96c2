"""Inputs that are dead, stuck or noisy."""

import numpy as np

from banasdr.prepare.health.chart import Chart, lasting, spread
from banasdr.prepare.health.vitals import LASTING, TICKS
from banasdr.series import robust
from banasdr.series.angles import shortest
from banasdr.series.gaps import find_runs

_NOISIER = 6
"""Times a channel's own usual noise. Against other PMUs, which may be of another make, it takes `_APART` times that."""
_APART = 2.5
_AUDIBLE = {"vm": 2e-4, "im": 5e-3, "va": 1e-4, "f": 1.5e-3}
"""Noise that troubles nobody: as a share of a magnitude, in turns, and in hertz."""
_NEAR, _SIDE = 30, 3
"""Seconds."""


def find_dead(chart: Chart) -> None:
    """A bus may be de-energised. So an input is dead only if it fell unfelt, or reads what no bus gives."""
    fleet, off = chart.fleet, chart.seen & ~chart.live
    volts, unfed = fleet.having("vm")[:, None], chart.unfed[fleet.station]
    # A frequency that takes many values far from 50 and 60 is in another unit.
    least, most = robust.quantiles(np.where(off & ~unfed, chart.level, np.nan), 0, 1)
    hertz = (fleet.having("f") & ~(most > least))[:, None]
    absurd = hertz & (chart.low == chart.high) & (abs(chart.level - 55) > 10) & ~(unfed & (chart.level == 0))
    for row, start, stop in lasting(off & (volts | absurd), chart.live):
        level, habit = float(robust.median(chart.level[row, start:stop])), chart.habits[row]
        own = [row] if volts[row] else chart.beside(row, "vm")
        onset, beside = slice(max(start - 2, 0), start + 1), hertz[row, 0] and unfed[row, start]
        if hertz[row] and not beside:
            dead = level != 1  # per unit
        elif chart.live[own, onset].any():
            flows = volts[row] and _flows(chart, row, start, stop) and level < chart.level[row, onset.start] / 5
            dead = (chart.cuts[own, onset].any() or flows) and not _is_felt(chart, start)
        else:  # some PMUs give an absurd frequency on a dead bus too
            dead = not chart.live[own, :start].any() and (habit.stuck_at == 0 or (beside and not habit.lived))
        if dead:
            evidence = f"reads {chart.amount(row, level, 5)}{', with no voltage' if beside else ''}"
            chart.note("dead", [row], start, stop, evidence)
            habit.stuck_at = 0
    for row in np.flatnonzero(volts[:, 0] & ~chart.live.any(axis=1) & (off.sum(axis=1) >= LASTING)).tolist():
        nil, flows = not chart.peak[row], _flows(chart, row, 0, chart.seconds)
        hums = (fleet.length == row).sum() > 1 and chart.peak[row] < 10 * robust.median(chart.level[row])
        if (unfed[row, off[row]].all() and (nil or hums)) or (nil and flows):
            start, stop = np.flatnonzero(off[row])[[0, -1]]
            evidence = f"reads {'0' if nil else 'only noise'} throughout" + (", while current flows" if flows else "")
            chart.note("dead", [row], start, stop + 1, evidence, unless_live=True)


def _flows(chart: Chart, row: int, start: int, stop: int) -> bool:
    """Whether current keeps flowing at a voltage's own terminal."""
    currents = [k for k in chart.beside(row, "im") if chart.channels[k].terminal == chart.channels[row].terminal]
    return bool(chart.live[currents, start:stop].sum() > 0.9 * chart.seen[currents, start:stop].sum())


def _is_felt(chart: Chart, second: int) -> bool:
    """Whether a magnitude that lives on steps at about this second, by more than it does otherwise."""
    levels = np.log(np.where(chart.live, chart.level, np.nan)[chart.sizes])
    steps, at = abs(levels[:, _SIDE:] - levels[:, :-_SIDE]), max(second - 2, 0)
    least = np.where(chart.fleet.having("vm"), 0.003, 0.05)[chart.sizes]
    return bool((steps[:, at] > least + 8 * robust.median(steps[:, max(at - _NEAR, 0) : at + _NEAR])).any())


def find_stuck(chart: Chart) -> None:
    """A coarse channel rests, and so does a simulation. A stuck one used to move, or has reason to."""
    still, level = (chart.low == chart.high) & chart.live, robust.hold(chart.level)
    moving = chart.live & ~still
    runs = find_runs((level[:, 1:] == level[:, :-1]).T)
    runs = runs.where(runs.length >= LASTING - 1)
    for row, start, stop in zip(runs.channel, runs.start, runs.stop + 1, strict=True):
        held, rests = level[row, start], start + np.flatnonzero(still[row, start:stop])
        if len(rests) < max(LASTING, 4 * moving[row, start:stop].sum()) or not (held or chart.fleet.angle[row]):
            continue
        start, stop, channel, quantum = rests[0], rests[-1] + 1, chart.channels[row], chart.quantum(row)
        peers = (chart.fleet.quantity == chart.fleet.quantity[row]) & chart.live[:, start:stop].any(axis=1)
        peers[row] = False
        stirring = moving[peers, start + 1 : stop - 1].mean(axis=1) > 0.5
        if chart.live[row].sum() - len(rests) > _SIDE:
            # Where its like rest too, all may have frozen. But a simulation lies flat, or settles.
            last = (chart.high - chart.low)[row, max(start - _SIDE, 0) : start]
            alone = 2 * stirring.sum() >= peers.sum() and (peers.any() or start > _SIDE or moving[:, start].any())
            sudden = (last > 10 * quantum).sum() > 1
            stuck = (alone or sudden) and _was_restless(chart, row, start, stop, quantum)
        else:  # it never moves, though its digits are fine enough to show the noise or the swings that its like have
            fine = _resolution(held) < 1e-4 * abs(held) and channel.quantity in ("vm", "va")
            if channel.quantity == "vm" and peers.any() and _dithers(chart.track(int(peers.argmax()))):
                fine |= 1.5 * _resolution(held) < held * robust.median(spread(np.log(chart.level[peers, start:stop])))
            stuck = fine and 2 * stirring.sum() > peers.sum()
        if channel.quantity == "f":
            stuck = stuck or _strays(chart, row, start, stop, min(quantum, _resolution(held), 0.01))
        if stuck or (held == chart.habits[row].stuck_at != 0 and not moving[row, :start].any()):
            chart.note("stuck", [row], start, stop, f"stays at {chart.amount(row, held, 8)}")
            chart.blank([row], start, stop)
            chart.habits[row].stuck_at, chart.habits[row].quantum = held, quantum


def find_drawn(chart: Chart) -> None:
    """A historian may draw a straight line across an outage. The PMU's noise stops for just as long."""
    slope = robust.steps(chart.level)
    straight = chart.live & chart.sizes[:, None] & (abs(robust.steps(slope)) < abs(slope) / 10)
    for row, start, stop in lasting(straight, chart.live & ~straight):
        start, noise = max(start - 2, 0), chart.noise[np.r_[row, chart.beside(row, "vm", "im")]]
        if not start or stop + 1 >= chart.seconds:
            continue
        sides = np.minimum(robust.median(noise[:, :start][:, -_SIDE:]), robust.median(noise[:, stop + 1 :][:, :_SIDE]))
        within = _NOISIER * robust.median(noise[:, start:stop])
        if sides[0] > within[0] + 1e-6 * chart.peak[row] and not (within > sides).any():
            chart.note("stuck", [row], start, stop, "runs in a straight line with no noise, as a filled gap does")
            chart.blank(chart.fleet.stations[chart.fleet.station[row]], start, stop)


def find_stale(chart: Chart) -> None:
    """A coarse channel rests, and then moves by one of its steps. A stale one rests, and then leaps to catch up."""
    rests = chart.live & (chart.noise == 0) & ((chart.level == chart.low) | (chart.level == chart.high))
    measured = chart.fleet.having("vm", "va", "im", "ia", "f")
    for row in np.flatnonzero(measured & (rests.sum(axis=1) >= LASTING)).tolist():
        leaps = abs(shortest(robust.steps(chart.level[row]), chart.fleet.period[row]))
        steps = np.diff(np.unique(chart.level[row, rests[row]]), append=np.nan)
        stale = rests[row] & (leaps > 5 * robust.quantiles(steps, 0.1)[0])
        for _, start, stop in lasting(stale[None], (chart.live[row] & ~rests[row])[None]):
            sizes = leaps[start:stop][stale[start:stop]]
            if robust.median(abs(shortest(sizes / sizes.min(), 1))) < 0.01:  # whole steps: it is finer only elsewhere
                continue
            every = (stop - start) / np.count_nonzero(leaps[start:stop] > 0)
            chart.note("stuck", [row], start, stop, f"repeats each reading for about {every:.0f} s")
            chart.blank([row], start, stop)


def _was_restless(chart: Chart, row: int, start: int, stop: int, quantum: float) -> bool:
    """Whether a channel keeps crossing its own steps, right up to a rest: it did not settle, or reach a limit."""
    near = np.flatnonzero(chart.live[row])
    before, after = near[near < start][-_NEAR:], near[near >= stop][:_NEAR]
    level, low, high = chart.level[row, start], chart.low[row], chart.high[row]
    steady = chart.channels[row].quantity in ("vm", "f")  # any other may ramp to a new level, and stay
    length = min(max((stop - start) // 6, 1), _NEAR // 4) if steady else 1
    blocks = [side[k : k + length] for side in (before[::-1], after) for k in range(0, len(side) - length + 1, length)]
    swings = np.array([high[block].max() - low[block].min() for block in blocks])
    if not blocks:
        return False
    edge = max(before[-_SIDE:], after[:_SIDE], key=len)
    jitters = _dithers(chart.ticks[row, np.r_[before[-LASTING:], after[:LASTING]]].ravel())
    abrupt = (high[edge].max() - low[edge].min()) * length >= np.median(swings) / 2
    limited = any(
        (ends[side] == level).sum() > 2 and (sign * (ends[side] - level) <= 0).all()
        for side in (before[-LASTING:], after[:LASTING])
        for sign, ends in ((1, high), (-1, low))
    )
    return bool(abrupt and jitters and np.mean(swings > 1.5 * quantum) > 0.8 and (steady or not limited))


def _dithers(track: np.ndarray) -> bool:
    """Noise keeps changing its bend. A simulation's curve does not."""
    bends = np.sign(np.diff(track, 2))
    return bool(np.sum(bends[1:] * bends[:-1] < 0) > 0.1 * np.sum(bends == bends))


def _strays(chart: Chart, row: int, start: int, stop: int, quantum: float) -> bool:
    """Whether a frequency's own angle, or else the other PMUs, moved by more than its rounding can hide."""
    angles, others = chart.beside(row, "va"), np.flatnonzero(chart.fleet.having("f"))
    if chart.live[angles, start:stop].any():
        witness = robust.mean(chart.pulse(angles, start, stop).reshape(len(angles), -1, TICKS))
    else:
        witness = chart.level[others if len(others) > 2 else [row], start:stop]
    low, high = robust.quantiles(robust.median(witness.T.copy()), 0.1, 0.9)
    return bool(high - low > 1.5 * quantum + 1e-3)


def _resolution(value: float) -> float:
    """The last decimal place that a number uses."""
    return 10.0 ** -len(f"{value:.7f}".rstrip("0").partition(".")[2])


def find_noisy(chart: Chart) -> None:
    """An input's noise is white and its own. An oscillation has a tone, and a rough load shows in other channels."""
    fleet, found = chart.fleet, []
    unit = np.where(chart.sizes[:, None], chart.level, np.where(fleet.angle, fleet.period, 1)[:, None])
    noise = np.where(chart.live & (chart.low != chart.high), chart.noise / unit, np.nan)
    noise[fleet.having("im")[:, None] & (chart.level < chart.peak[:, None] / 2)] = np.nan  # a light load is rough
    floor = np.array([_AUDIBLE.get(channel.quantity, np.inf) for channel in chart.channels])
    calm = robust.median(noise[:, : chart.seconds // 5 * 5].reshape(len(noise), -1, 5))
    usual = np.fmin(robust.quantiles(calm, 0.05)[0], [habit.noise for habit in chart.habits])
    for habit, each in zip(chart.habits, usual, strict=True):
        habit.noise = each
    typical, limit = robust.median(noise), np.maximum(_NOISIER * usual, floor)
    phasors = ~chart.sizes | (np.bincount(fleet.length, minlength=len(noise)) > 1)  # a name alone may mislead
    for quantity in ("vm", "va", "f"):
        if len(set(fleet.station[like := fleet.having(quantity) & (typical > 0) & phasors])) > 2:
            peers = robust.median(typical[like])
            limit[like] = np.minimum(limit[like], _APART * np.maximum(_NOISIER * peers, floor[like]))
    for row, start, stop in lasting(noise > limit[:, None], noise < limit[:, None] / 2):
        size, share = robust.median(np.array([chart.noise[row, start:stop], noise[row, start:stop]]))
        rounding = 2 * size < 3 * chart.quantum(row)
        if not rounding and _is_own_noise(chart, row, start, stop, size):
            own = share > _NOISIER * usual[row] > 0
            ratio = share / (usual[row] if own else robust.median(typical[fleet.quantity == fleet.quantity[row]]))
            usually = "its usual" if own else "that of the other PMUs"
            against = f", {ratio:.0f} times {usually}" if 2 < ratio < np.inf else ""
            chart.note("noisy", [row], start, stop, f"has noise of {chart.amount(row, size, 2)} RMS{against}")
            found.append(([row], start, stop))
    for each in found:  # only now, as each is a witness to the others
        chart.blank(*each)


def _is_own_noise(chart: Chart, row: int, start: int, stop: int, size: float) -> bool:
    """Whether the roughness is alike neither in its own past, nor in the PMU's other magnitudes, nor in other PMUs."""
    fleet = chart.fleet
    own, like = fleet.station == fleet.station[row], fleet.quantity == fleet.quantity[row]
    rows = np.r_[row, np.flatnonzero((own & chart.sizes & ~like) | (~own & like))]
    bends = np.diff(shortest(np.diff(chart.track(rows, start, stop)), fleet.period[rows, None]))
    signs = np.nan_to_num(np.sign(bends))
    others = np.vstack([signs[1:], *(np.roll(signs[0], lag) for lag in range(3, TICKS))])
    count = abs(others) @ abs(signs[0])
    alike = abs(others @ signs[0]) > 0.15 * count + 4 * np.sqrt(count)
    return bool(robust.median(abs(bends[0])) > size / 2 and not alike.any())
