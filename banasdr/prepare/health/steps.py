"""A setting that changes moves some channels within a frame and for good, and nothing else feels it."""

import numpy as np

from banasdr.prepare.health.chart import LASTING, Chart
from banasdr.prepare.health.timing import QUORUM, Area
from banasdr.series import robust
from banasdr.series.angles import shortest

_LEAST = {"vm": 0.0275, "im": 0.09, "va": np.radians(3), "ia": np.radians(20)}
"""As a logarithm, or in radians. A tap changer moves a voltage by less."""
_BEYOND_GRIDS = 0.3
"""No live bus stays this far from its voltage, so such a step needs no witness."""
_FELT = 0.002
_SIDE = 3
"""Seconds."""


def find_steps(chart: Chart, areas: list[Area]) -> None:
    fleet, home = chart.fleet, {row: area for area in areas for row in area.rows.tolist()}
    standing = np.log(np.where(chart.live & chart.sizes[:, None], chart.level, np.nan))
    for area in areas:
        standing[area.rows] = area.standing
    least = np.array([_LEAST.get(channel.quantity, np.inf) for channel in chart.channels])
    leaps, done = robust.steps(standing), np.zeros(standing.shape, bool)
    for row, second in np.argwhere(abs(leaps) > least[:, None]):
        known = not fleet.angle[row] or home[row].holds(row, second - 2 * LASTING, second + 2 * LASTING)
        if known and not done[row, second] and _SIDE <= second <= chart.seconds - LASTING:
            done[_judge(chart, standing, row, second), second] = True


def _judge(chart: Chart, standing: np.ndarray, row: int, second: int) -> np.ndarray:
    """Note a step if it is a fault. Returns the channels that made it."""
    fleet, angle = chart.fleet, chart.fleet.angle[row]
    last = np.flatnonzero(standing[row, :second] == standing[row, :second])[-1] + 1  # a PMU restarts to take a setting
    left, right = slice(max(last - LASTING, 0), last), slice(second, second + LASTING)
    step = standing[row, second] - standing[row, last - 1]
    wobble = robust.quantiles(abs(np.r_[standing[row, left] - standing[row, last - 1], standing[row, right] - standing[row, second]]), 0.9)[0]
    if not wobble < min(0.2 * abs(step), 0.1) or min(chart.live[row, left].sum() - _SIDE, chart.live[row, right].sum() - LASTING / 2) < 0 or (chart.seen[row] & ~chart.live[row])[last:second].any():
        return np.array([row])
    track = robust.hold(chart.track(row, last - 1, second + 1).astype(float))
    track = 2 * np.pi * track / fleet.period[row] if angle else np.log(track)
    if robust.largest(shortest(track[2:] - track[:-2], 2 * np.pi * angle)) < 0.8 * abs(step):
        return np.array([row])
    change = robust.median(standing[:, right][:, :_SIDE]) - robust.median(standing[:, left][:, -_SIDE:])
    usual = 2 * robust.median(abs(np.hstack([np.diff(standing[:, side]) for side in (left, right)])))
    step, own = change[row], fleet.station == fleet.station[row]
    kin = fleet.angle if angle else (fleet.quantity == fleet.quantity[row]) | fleet.having("p", "q")
    made = own & kin & (abs(shortest(change - step, 2 * np.pi * angle)) < 0.02 * abs(step) + 4 * (usual + usual[row]))
    made &= abs(change) > abs(step) / 2
    witnesses = (own | fleet.having("vm")) & ~made & ~(fleet.having("p", "q") & angle)
    # A line that opens leaves no reading to compare, and a current is switched far more often than its ratio is.
    switched = own & chart.sizes & (chart.live[:, last - 1] != chart.live[:, second + 1]) & chart.seen[:, last - 1] & chart.seen[:, second + 1]
    floor = np.where(own, _FELT, max(_FELT, min(abs(step), 0.1) / 10)) * np.sqrt(second - last + 1)
    if chart.channels[row].quantity == "im":
        floor[own] /= 10
    felt = (witnesses & (abs(change) > np.minimum(4 * usual, 0.1) + floor)).any() or switched.any()
    felt |= angle and np.count_nonzero(~own & fleet.having("va") & (abs(change) > abs(step) / 4)) >= QUORUM
    watched = witnesses & own & (change == change)
    needs = {"vm": ("im", "ia", "q", "va"), "im": ("ia",)}.get(chart.channels[row].quantity, ("im",))
    wild = chart.channels[row].quantity == "vm" and abs(step) > _BEYOND_GRIDS
    rows = np.r_[row, np.setdiff1d(np.flatnonzero(made), row)]
    if not felt and (wild or (watched & fleet.having(*needs)).any()):
        if not angle:
            was, now = (chart.amount(row, chart.level[row, at]) for at in (last - 1, second + 1))
            evidence = f"steps from {was} to {now}, by a factor of {np.exp(step):.4g}, and no other channel feels it"
            chart.note("scale_step", rows, second, chart.seconds, evidence, step)
        else:
            clock = made.sum() > 1 and (made | ~(own & fleet.angle & (change == change))).all()
            evidence = f"jumps by {np.degrees(step):+.1f}° against the other PMUs, and no magnitude feels it"
            chart.note("time_shift" if clock else "angle_step", rows, second, chart.seconds, evidence, step)
    return rows
