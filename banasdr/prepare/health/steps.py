"""A setting that changes moves some channels within a frame and for good, and nothing else feels it."""

import numpy as np

from banasdr.prepare.health.areas import Area
from banasdr.prepare.health.chart import Chart
from banasdr.prepare.health.vitals import LASTING
from banasdr.series import robust
from banasdr.series.angles import shortest

_LEAST = {"vm": 0.0275, "im": 0.09, "va": np.radians(3), "ia": np.radians(20)}
"""As a logarithm, or in radians. A tap changer moves a voltage by less."""
_WITNESSES = {"vm": ("im", "ia", "q", "va"), "im": ("ia",), "va": ("im",), "ia": ("im",)}
"""A real step would show in these. Unless a PMU has one of them, nobody knows."""
_BEYOND_GRIDS = 0.3
"""No live bus stays this far from its voltage, so such a step needs no witness."""
_FELT = 0.002
_SIDE = 3
"""Seconds."""


def find_steps(chart: Chart, areas: list[Area]) -> None:
    standing = np.log(np.where(chart.live & chart.sizes[:, None], chart.level, np.nan))
    for area in areas:
        standing[area.members] = area.standing[area.members]
    least = np.array([_LEAST.get(channel.quantity, np.inf) for channel in chart.channels])
    leaps, done = robust.steps(standing), np.zeros(standing.shape, bool)
    for row, second in np.argwhere(abs(leaps) > least[:, None]):
        last = np.flatnonzero(np.isfinite(standing[row, :second]))[-1] + 1  # a PMU restarts to take a setting
        if done[row, second] or not _is_clean(chart, standing, row, last, second):
            continue
        around = last - 2 * LASTING, second + 2 * LASTING
        if not chart.fleet.angle[row] or any(area.members[row] and area.holds(row, *around) for area in areas):
            done[_judge(chart, standing, row, last, second), second] = True


def _is_clean(chart: Chart, standing: np.ndarray, row: int, last: int, second: int) -> bool:
    """Whether a channel goes from one steady level to another within a tick or two."""
    before, after = standing[row, max(last - LASTING, 0) : last], standing[row, second : second + LASTING]
    step, angle = abs(after[0] - before[-1]), chart.fleet.angle[row]
    wobble = robust.quantiles(abs(np.r_[before - before[-1], after - after[0]]), 0.9)[0]
    rings = angle and robust.largest(np.diff(after)) > 3 * robust.largest(np.diff(before)) + step / 100
    track = robust.hold(chart.track(row, last - 1, second + 1).astype(float))
    track = 2 * np.pi * track / chart.fleet.period[row] if angle else np.log(track)
    return bool(
        min(np.isfinite(before).sum(), np.isfinite(after).sum()) >= LASTING / 2
        and not (chart.seen[row] & ~chart.live[row])[last:second].any()
        and not rings
        and wobble < min(0.2 * step, 0.1)
        and robust.largest(shortest(track[2:] - track[:-2], 2 * np.pi * angle)) > 0.8 * step
    )


def _jolts(chart: Chart, row: int, sizes: np.ndarray, last: int, second: int) -> bool:
    """Whether one of these magnitudes leaps in the very tick of a step. That shows even in one that swings by more."""
    rows = np.r_[row, np.flatnonzero(sizes)]
    tracks = robust.hold(chart.track(rows, max(last - _SIDE, 0), second + _SIDE).astype(float))
    leaps = shortest(tracks[:, 2:] - tracks[:, :-2], chart.fleet.period[rows, None])
    at = np.nan_to_num(abs(leaps[0])).argmax()
    sudden = abs(leaps[1:, 2:-2] - (leaps[1:, :-4] + leaps[1:, 4:]) / 2) / tracks[1:, 2:-4]
    return bool((robust.largest(sudden[:, max(at - 3, 0) : at]) > 3 * robust.quantiles(sudden, 0.8)[0] + _FELT).any())


def _judge(chart: Chart, standing: np.ndarray, row: int, last: int, second: int) -> np.ndarray:
    """Note a step between two seconds, if nothing felt it. Returns the channels that made it."""
    fleet, angle, quantity = chart.fleet, chart.fleet.angle[row], chart.channels[row].quantity
    before, after = standing[:, max(last - LASTING, 0) : last], standing[:, second : second + LASTING]
    change = robust.median(after[:, :_SIDE]) - robust.median(before[:, -_SIDE:])
    chance = 5 * robust.quantiles(abs(np.diff(before)), 0.7)[0]
    step, own, powers = change[row], fleet.station == fleet.station[row], fleet.having("p", "q")
    made = own & (fleet.angle if angle else fleet.having(quantity) | powers) & (abs(change) > abs(step) / 2)
    made &= abs(shortest(change - step, 2 * np.pi * angle)) < 0.02 * abs(step) + chance + chance[row]
    rows = np.r_[row, np.setdiff1d(np.flatnonzero(made), row)]

    witnesses = (own | fleet.having("vm")) & ~made & ~(powers & angle)
    # A current is switched far more often than its ratio is, and then the rest barely stirs.
    floor = np.where(own, _FELT / 10 if quantity == "im" else _FELT, max(_FELT, min(abs(step), 0.1) / 10))
    felt = witnesses & (abs(change) > np.minimum(chance, 0.1) + floor * np.sqrt(second - last + 1))
    # A rough load that starts or stops shows in the noise, which may hide its step.
    rough = chart.noise / chart.level
    calm, loud = np.sort([robust.median(rough[:, at:][:, :_SIDE]) for at in (max(last - _SIDE - 1, 0), second + 1)], 0)
    felt |= witnesses & fleet.having("vm") & (loud > 10 * calm + _FELT / 2)
    sides = [last - 1, second + 1]
    switched = own & chart.sizes & (chart.live[:, sides].sum(axis=1) == 1) & chart.seen[:, sides].all(axis=1)
    region = angle & ~own & fleet.having("va") & (abs(change) > chance + abs(step) / 10)
    watched = witnesses & own & np.isfinite(change) & fleet.having(*_WITNESSES[quantity])
    if felt.any() or switched.any() or region.any() or _jolts(chart, row, witnesses & own & chart.sizes, last, second):
        return rows
    if angle and watched.any():
        clock = len(rows) > 1 and made[own & fleet.angle & np.isfinite(change)].all()
        evidence = f"jumps by {np.degrees(step):+.1f}° against the other PMUs, and no magnitude feels it"
        chart.note("time_shift" if clock else "angle_step", rows, second, chart.seconds, evidence, step=step)
    elif watched.any() or (quantity == "vm" and abs(step) > _BEYOND_GRIDS):
        was, now = (chart.amount(row, level) for level in chart.level[row, sides])
        evidence = f"steps from {was} to {now}, by a factor of {np.exp(step):.4g}, and no other channel feels it"
        chart.note("scale_step", rows, second, chart.seconds, evidence, step=step)
    return rows
