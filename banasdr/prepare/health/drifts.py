"""A clock that runs free turns all of a PMU's angles alike, and leaves its flows as they are."""

import numpy as np

from banasdr.prepare.health.areas import QUORUM, Area
from banasdr.prepare.health.chart import LASTING, Chart, follows, lasting, spread
from banasdr.prepare.health.vitals import TICKS
from banasdr.prepare.screen.clock import find_clock_faults
from banasdr.series import robust
from banasdr.series.angles import shortest
from banasdr.series.runs import spans

_SLOWEST, _FASTEST = np.radians([0.05, 8])
"""A second. A clock that errs by 2 to 400 parts in a million turns so. Dispatch is slower, and an island faster."""
_LEAST_TURN, _UNWITNESSED_TURN, _BEYOND_STABILITY = np.radians([5, 20, 60])
_REACH = 3
"""Seconds on each side over which a pace is taken, so that an oscillation averages out."""
_SLIP = 0.5 / 360
"""Turns in one second, against the other PMUs, from which a clock may have slipped."""
_DIP = 0.02
"""Of a voltage. A jump of its angle jolts it by less, through the PMU's filter."""
_HELD = 0.6
"""Of a turn: the least that a flow changes when the turn is real, across a line at up to 60°."""


def find_drifts(area: Area) -> None:
    """A free clock turns a PMU's angles steadily against all others. Power cannot do that without flowing."""
    timing, chart = area.timing, area.chart
    pmus = area.pmus[timing.angle[area.pmus] >= 0]
    if np.isin(pmus, area.voters).sum() < QUORUM:
        return
    standing = area.standing[area.rows.searchsorted(timing.angle[pmus])]
    pace = np.full(standing.shape, np.nan)
    pace[:, _REACH:-_REACH] = (standing[:, 2 * _REACH :] - standing[:, : -2 * _REACH]) / (2 * _REACH)
    pace -= area.consensus(pace[np.isin(pmus, area.voters)])
    pace[~(np.ptp(robust.quantiles(standing, 0, 1), axis=0) > _LEAST_TURN / 2)] = 0
    turning = area.consensus(timing.hertz[timing.angle[area.voters]])
    for sign in (1, -1):
        for pmu, start, stop in lasting(sign * pace > _SLOWEST, sign * pace < _SLOWEST / 2):
            paces, rows = robust.median(pace[:, start:stop]), timing.clocked(pmus[pmu])
            speed, turn = abs(paces[pmu]), abs(paces[pmu]) * (stop - start)
            slopes, readings = (timing.hertz[[rows[0], timing.frequency[pmus[pmu]]]] - turning)[:, start:stop]
            slope = robust.median(slopes)
            fast = max(speed, 2 * np.pi * abs(slope)) > _FASTEST  # a pace is blind to whole turns
            # An island's frequency goes with its angle.
            island = fast and 2 * np.sum(abs(readings) < abs(slope) / 4) <= np.sum(slopes == slopes)
            if stop - start < 2 * LASTING or island or turn < _LEAST_TURN:
                continue
            thirds = [robust.median(each) for each in np.array_split(pace[pmu, start:stop], 3)]
            steady = np.ptp(thirds) < speed * (0.5 if turn < _BEYOND_STABILITY else 1.5)
            # A region that swings takes its neighbours along, each a little less. PMUs on one clock turn exactly alike.
            shares = np.delete(paces, pmu) / paces[pmu]
            alone = robust.median(abs(shares)) < 1 / 6 and np.sum((shares > 0.25) & (abs(shares - 1) > 0.03)) < QUORUM
            if steady and alone and area.holds(rows[0], start, stop) and _flows_hold(area, rows, start, stop, turn):
                turns = slope if fast else paces[pmu] / (2 * np.pi)
                error = 1e6 * abs(turns) / chart.nominal[timing.frequency[pmus[pmu]]]
                evidence = (
                    f"turns by {360 * turns:+.2f}° a second against the other PMUs, "
                    f"as a clock that errs by {error:.0f} µs a second would"
                )
                start, stop = start * (start > _REACH), stop if stop + _REACH < chart.seconds else chart.seconds
                chart.note("clock_drift", rows[:1], start, stop, evidence)
                timing.blank(rows, start - _REACH, stop + _REACH)


def _flows_hold(area: Area, rows: np.ndarray, start: int, stop: int, turn: float) -> bool:
    """Whether a PMU's flows change too little to explain a turn, and do not step at its start as an island's do."""
    fleet, flows = area.chart.fleet, area.standing[area.rows.searchsorted(rows)]
    flows, sizes = flows - flows[0] * fleet.angle[rows, None], fleet.having("vm", "im", "ia")[rows]
    moments = start, stop - 1, max(start - 2 * _REACH, 0), start + 2 * _REACH
    first, last, before, after = (robust.median(flows[:, max(at - _REACH, 0) : at + _REACH]) for at in moments)
    changed = (abs(last - first) > _HELD * turn) | (abs(after - before) > 0.1 + spread(flows[:, start:stop]))
    witnessed = np.isfinite(last - first)[fleet.having("im")[rows]].any()
    return not changed[sizes].any() and (bool(witnessed) or turn > _UNWITNESSED_TURN)


def find_slips(area: Area) -> None:
    """A clock that wanders off and is pulled back, within seconds. The screen knows these, but is dear to ask."""
    timing, chart, fleet = area.timing, area.chart, area.chart.fleet
    if len(area.voters) < 2:
        return
    slopes = timing.hertz[timing.angle[area.pmus]]
    apart = abs(slopes - (turning := area.consensus(timing.hertz[timing.angle[area.voters]], 2)))
    others = robust.quantiles(apart.T.copy(), 0.7)[0] * (len(apart) >= QUORUM)
    odd = np.any((apart > _SLIP) & (apart > 8 * np.fmax(others, robust.median(apart)[:, None])), axis=0)
    for first, last in spans(robust.moving_sum(odd, 4 * LASTING) > 0):
        tracks = np.full((len(fleet.channels), (last - first) * TICKS), np.nan, np.float32)
        tracks[area.rows] = chart.track(area.rows, first, last)
        for members, *ticks, returns in find_clock_faults(tracks, fleet):
            start, stop = (first * TICKS + tick for tick in ticks)
            lead, others = members[fleet.having("va")[members]][0], np.setdiff1d(timing.lead[area.voters], members)
            pulse = timing.pulse[np.r_[lead, others], start:stop]
            pulse = pulse - area.consensus(pulse[1:], 1)
            size, *theirs = 360 / TICKS * robust.largest(np.nancumsum(pulse, axis=1))
            alone = size > 5 * np.median(theirs) if len(theirs) > 1 else returns
            if (
                alone
                and follows(timing.hertz[lead], turning)
                and 2 * np.pi * robust.median(abs(pulse[0])) < _FASTEST
                and _unfelt(chart, members, lead, start, stop)
            ):
                evidence = f"strays by {size:.1f}° from the other PMUs and comes back, while its flows hold"
                chart.note("clock_drift", [lead], start / TICKS, stop / TICKS, evidence)


def _unfelt(chart: Chart, members: np.ndarray, lead: int, start: int, stop: int) -> bool:
    """Whether a PMU has currents, and no magnitude or flow leaves the range that it kept before these ticks."""
    fleet, reach = chart.fleet, LASTING * TICKS
    rows = members[fleet.having("vm", "im", "ia")[members]]
    flows = chart.track(rows) - chart.track(lead) * fleet.angle[rows, None]
    around = flows[:, max(start - reach, 0) : start]
    usual, period = robust.hold(around)[:, -1:], fleet.period[rows, None]
    least, most = robust.quantiles(shortest(around - usual, period), 0.02, 0.98)
    lowest, low, high, highest = robust.quantiles(shortest(flows[:, start:stop] - usual, period), 0, 0.05, 0.95, 1)
    moved = np.fmax(least - low, high - most) > most - least
    dipped = fleet.having("vm")[rows] & (highest - lowest > most - least + _DIP * usual[:, 0])
    return bool(np.isfinite(low)[fleet.angle[rows]].any() and not (moved | dipped).any())
