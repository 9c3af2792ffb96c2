"""A frequency against its own angle's slope, and both against the other PMUs."""

import numpy as np

from banasdr.prepare.health.areas import Area, consensus
from banasdr.prepare.health.chart import follows, lasting, spread
from banasdr.prepare.health.clocks import FILTER, WAVE
from banasdr.prepare.health.vitals import LASTING, TICKS
from banasdr.series import robust
from banasdr.series.angles import shortest

_BIAS, _LONE_BIAS = 0.0025, 0.004
"""Hertz, with two witnesses and with one. IEEE C37.118.1 allows an error of 0.005, noise included."""
_FAR, _OTHER_UNIT = 4, 25
"""Hertz off nominal. Beyond the first a grid collapses, so a reading counts only if it wanders with its witness."""


def find_signs(area: Area) -> None:
    """An angle turns forwards when the frequency is above nominal."""
    chart, hertz, grid, witness = area.chart, area.hertz, area.grid(), np.full(area.hertz.shape, np.nan)
    witness[:-1][area.members] = grid
    for pmu, own in enumerate(hertz[area.frequency]):
        rows = area.clocked(pmu)
        witness[rows[chart.fleet.angle[rows]]] = np.where(own == own, own, grid)
    along, against = abs(hertz - witness), abs(hertz + witness)
    for row, start, stop in lasting(against < along / 2, along < against / 2):
        own, other = hertz[row, start:stop], witness[row, start:stop]
        mirrored = follows(-own, other) and spread(own + other) < 0.3 * spread(own - other)
        # Against other PMUs, only slow changes count: one end of a grid swings against the other.
        swings = spread(other[2:] - other[:-2]) > max(spread(other), abs(robust.median(other)))
        opposed = swings and np.array_equal(other, grid[start:stop], equal_nan=True)
        if mirrored and not opposed and not follows(own, grid[start:stop]):
            furthest = np.nanargmax(np.where(against < along / 2, along, np.nan)[row, start:stop])
            at = f"{1e3 * own[furthest]:+.1f} mHz off nominal where {1e3 * other[furthest]:+.1f} mHz is due"
            if chart.fleet.angle[row]:
                chart.note("angle_sign", [row], start, stop, f"turns the wrong way: its slope is {at}")
            else:
                chart.note("frequency_sign", [row], start, stop, f"is mirrored: it is {at}")
            right = np.flatnonzero(along[row] < against[row] / 2)  # near nominal, the sign does not show
            span = right[right < start].max(initial=0), right[right >= stop].min(initial=chart.seconds)
            area.blank(np.array([row]), *span)


def find_biases(area: Area) -> None:
    chart, rows = area.chart, area.frequency[area.frequency >= 0]
    if not len(rows):
        return
    reading, slope = area.hertz[rows], area.hertz[area.angle[area.frequency >= 0]]
    grid, turning = area.grid(), area.turning()
    own = (slope == slope).sum(axis=1) >= LASTING
    witness = np.where(own[:, None], slope, grid)
    far = chart.level[rows] - robust.median(chart.nominal[rows])
    far[(abs(far) < _FAR) | (abs(far) > _OTHER_UNIT)] = np.nan
    for pmu in np.flatnonzero((far == far).sum(axis=1) >= LASTING).tolist():
        # A slope is blind to a whole turn in a tick, so there only the other PMUs can tell.
        off, apart = robust.median(far[pmu] - np.array([witness[pmu], grid]))
        blind = abs(shortest(off, TICKS)) < 1
        if (abs(off - apart) < 1 and follows(far[pmu], grid)) if blind else follows(far[pmu], witness[pmu]):
            np.copyto(reading[pmu], far[pmu], where=far[pmu] == far[pmu])
    common = consensus(reading - slope, 2)  # a wrong rate or unit, or a reference angle
    for sign in (1, -1):
        excess = sign * (reading - witness)
        for pmu, start, stop in lasting(excess > _BIAS, excess < _BIAS * 2 / 3):
            span = slice(start, stop)
            bias = robust.median(excess[pmu, span])
            steady = spread(excess[pmu, span]) < bias and follows(reading[pmu, span], witness[pmu, span])
            steady |= own[pmu] and follows(slope[pmu, span], grid[span])
            # A frequency that only lags behind a ramp is off for no longer than its delay explains.
            lag = (2 * FILTER if own[pmu] else WAVE) * np.ptp(robust.quantiles(witness[pmu, span], 0, 1))
            least = max(_BIAS if own[pmu] and np.isfinite(turning[span]).any() else _LONE_BIAS, lag / (stop - start))
            angle_errs = abs(robust.median((slope[pmu] - turning)[span])) > bias / 2
            angle_errs |= sign * robust.median(common[span]) > 0.75 * bias
            if steady and bias > max(least, chart.quantum(rows[pmu])) and not angle_errs:
                against = "its own angle's slope" if own[pmu] and abs(bias - TICKS) > 1 else "the other PMUs"
                size = f"{1e3 * bias:.1f} mHz" if bias < 1 else f"{bias:.3f} Hz"
                evidence = f"reads {size} {'above' if sign > 0 else 'below'} {against}"
                chart.note("frequency_bias", [rows[pmu]], start, stop, evidence)
