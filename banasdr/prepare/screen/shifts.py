"""A PMU whose readings step aside while the rest of the grid feels nothing: a clock fault, or an offset."""

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.window import CERTAIN, MARGIN, UNDECIDED, Layout, Signals, Verdicts

SHIFT = 12.0
"""The least shift, in usual steps."""
LEAST_TURN = np.radians(0.2)
"""Smaller turns are well inside the 0.57° that a PMU may be off by."""
SETTLING = 3
"""Frames that the PMU's filters take to pass a step."""
MOST_EDGES = 40
"""In a window. A PMU with more is switching all the time."""


def spare_seams(raw: np.ndarray, layout: Layout, verdicts: Verdicts) -> None:
    """A channel of unknown kind that spans one turn, and leaps across it, is an angle that wraps."""
    unknown = np.flatnonzero(layout.having("other") & ~layout.angle)
    step = abs(series.steps(raw[unknown]))
    low, high = (series.quantile(raw[unknown], share) for share in (0.005, 0.995))
    for turn in (360, 2 * np.pi):
        wraps = (low >= -turn / 2) & (high <= turn) & ((step > 0.9 * turn) & (step <= turn)).any(axis=1)
        verdicts.spared[unknown[wraps]] |= series.moving_sum(step[wraps] > 0.7 * turn, 2) > 0


def find_shifts(raw: np.ndarray, signals: Signals, smooth: np.ndarray, layout: Layout, verdicts: Verdicts) -> None:
    """`smooth` is the moving median of the signals, in which steps survive and spikes do not."""
    level = series.hold(smooth)
    step = abs(series.steps(level))
    channel, frame = np.nonzero(step > SHIFT / 3)
    recent = np.maximum(frame[:, None] - np.arange(1, SETTLING + 2), 0)  # Anything may happen in a longer gap.
    sharp = _shift(level, channel, frame)[1] & ~np.isnan(smooth[channel[:, None], recent]).all(axis=1)
    channel, frame = channel[sharp], frame[sharp]
    for station in np.unique(layout.station[channel]):
        members = layout.stations[station]
        height = np.bincount(frame, step[channel, frame] * (layout.station[channel] == station), level.shape[1])
        edges = [start + height[start:stop].argmax() for start, stop in series.runs(height > 0, bridge=2)]
        if len(edges) > MOST_EDGES:
            continue
        edges = [edge for edge in edges if not _widely_felt(step, members, edge)]
        shifts = {edge: _shift(level, members, np.full(len(members), edge)) for edge in edges}
        while edges:
            start = edges.pop(0)
            shift, moved = shifts[start]
            undoes = (abs(shifts[edge][0] + shift)[moved] < 0.3 * abs(shift[moved]) for edge in edges)
            stop = next((edge for edge, undone in zip(edges, undoes, strict=True) if 2 * undone.sum() > moved.sum()), 0)
            if stop:
                edges.remove(stop)
                if stop - start < MARGIN - 10 and _is_clock(raw, signals, layout, members, shift, start, stop):
                    _mark_clock(signals, layout, verdicts, members, start, stop)
                    continue
            elif len(members) == len(level):
                continue  # A step, and no other PMU to say that it is not the grid's.
            before = level[members, max(start - 60, 0) : max(start - 1, 1)]
            wander = np.fmax.reduce(before, axis=1) - np.fmin.reduce(before, axis=1)
            cells = members[moved & ~(abs(shift) < 1.5 * wander)], slice(start, stop or start + MARGIN)
            verdicts.mark(cells, (UNDECIDED if stop else 0.8 * UNDECIDED) * ~verdicts.spared[cells], Reason.OFFSET)


def _shift(level: np.ndarray, channel: np.ndarray, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The change of level across a frame, less the trend; and whether it is a large step between calm stretches."""
    at = (frame[:, None] + [-5, -2, 2, 5]).clip(0, level.shape[1] - 1)
    changes: np.ndarray = np.diff(level[channel[:, None], at])
    before, across, after = np.nan_to_num(changes).T
    shift = across - (before + after) * 2 / 3
    trend = np.maximum(abs(before), abs(after))
    return shift, (abs(shift) > SHIFT) & (abs(shift) > 4 * trend)


def _widely_felt(step: np.ndarray, members: np.ndarray, frame: int) -> bool:
    felt = np.delete((step[:, max(frame - 1, 0) : frame + 2] > SHIFT / 3).any(axis=1), members)
    return bool(felt.sum() > 0.15 * len(felt))


def _is_clock(
    raw: np.ndarray, signals: Signals, layout: Layout, members: np.ndarray, shift: np.ndarray, start: int, stop: int
) -> bool:
    """A wrong clock turns every phasor alike and leaves their lengths alone. Nothing in a grid does that."""
    present = ~np.isnan(raw[members, start:stop]).all(axis=1)
    members, shift = members[present], shift[present] * signals.unit[members[present]]
    quantity, noise = layout.quantity[members], 4 * signals.unit[members]
    if "va" not in quantity:
        return False
    turn = np.median(shift[quantity == "va"])
    angle, magnitude = layout.angle[members], layout.having("vm", "im", "p", "q")[members]
    clear = angle & (noise < abs(turn))  # The angle of a tiny current is noise.
    if abs(turn) < LEAST_TURN or not (clear & (quantity == "ia")).any():
        return False
    size = abs(series.quantile(raw[members, start:stop], 0.5))
    turned = abs(series.wrap(shift - turn)) < 0.15 * abs(turn) + noise
    held = abs(shift) < 0.05 * abs(turn) * size + noise
    return bool(turned[clear].all() and held[magnitude].all())


def _mark_clock(
    signals: Signals, layout: Layout, verdicts: Verdicts, members: np.ndarray, start: int, stop: int
) -> None:
    """The angles until they have settled, and what their jumps did to the frequency and ROCOF."""
    angles = members[layout.angle[members]]
    first, last = max(start - SETTLING, 1), min(stop + SETTLING, signals.values.shape[1] - 1)
    held = series.hold(signals.values[members, first - 1 : last + 1])
    error = abs(held[:, 1:-1] - np.linspace(held[:, 0], held[:, -1], last - first + 2, axis=1)[:, 1:-1])
    voltage = series.mean(error[layout.quantity[members] == "va"], axis=0)
    turn = float(np.median(voltage[start - first : stop - first]))
    turned = first + np.flatnonzero(voltage > 0.1 * turn)
    verdicts.mark((angles, slice(min([start, *turned]), max([stop - 1, *turned]) + 1)), CERTAIN, Reason.CLOCK_FAULT)
    for edge in (start, stop):
        near = slice(max(edge - SETTLING, 0), edge + SETTLING)
        values = signals.values[members]
        usual = series.quantile(values[:, max(edge - 3 * SETTLING, 0) : edge + 3 * SETTLING], 0.5)
        jolted = (abs(values[:, near] - usual[:, None]) > SHIFT) & layout.having("f", "rocof")[members, None]
        verdicts.mark((members, near), CERTAIN * jolted, Reason.CLOCK_FAULT)
