"""Runs of garbage on all the channels of a recording, a PMU or one channel, as against faults and oscillations.

Both may start and end abruptly. But an event is one thing seen through many channels: their excursions share a
shape, or follow one smooth law. Garbage is rough, and differently so on each channel.
"""

from itertools import combinations

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.window import CERTAIN, Layout, Verdicts

JUMP = 3.0
"""In usual steps."""
LONGEST = 120
EDGES = 6
"""The largest jumps of a disturbance, which are tried as a burst's start and end."""


def find_bursts(values: np.ndarray, layout: Layout, verdicts: Verdicts) -> None:
    size = np.abs(series.steps(values))
    jump, lively = size > JUMP, (size > 0).any(axis=1)
    watched = ~np.isnan(size) & lively[:, None]
    jumps, readings = layout.per_station(jump), layout.per_station(watched)
    groups = [(layout.everything, (jumps.sum(axis=0) > 0.5 * readings.sum(axis=0)))]
    if len(layout.stations) > 1:
        edges = (jumps > 0.6 * readings) & (readings > 2)
        groups += [(layout.stations[station], edges[station]) for station in np.flatnonzero(edges.sum(axis=1) > 2)]
    alone = jump & (jumps.sum(axis=0) < 1.5 + 0.2 * len(values))
    for channel in np.flatnonzero(alone.sum(axis=1) > 5):
        restless = series.moving_sum(alone[channel], 3) > 5
        if restless.any():
            groups.append((np.array([channel]), alone[channel] & (series.moving_sum(restless, 6) > 0)))

    for members, edge in groups:
        members = members[lively[members]]
        for first, last in series.runs(edge, bridge=8):
            frames = first + np.flatnonzero(edge[first:last])
            if last - first < 3 or (verdicts.reason[members, first:last] == Reason.BURST).any():
                continue
            strength = series.mean(np.log1p(size[members][:, frames]), axis=0)
            ends = np.unique([*frames[np.argsort(-strength)[:EDGES]], *frames[:2], *frames[-2:]])
            offset = max(first - 10, 0)
            span = _garbage(values[members, offset : last + 10], ends - offset, layout.quantity[members] == "vm")
            if span:
                verdicts.mark((members, slice(span[0] + offset, span[1] + offset)), CERTAIN, Reason.BURST)


def _garbage(values: np.ndarray, ends: np.ndarray, voltage: np.ndarray) -> tuple[int, int] | None:
    """The run of garbage between two of these frames, if there is one."""
    spans = np.array([pair for pair in combinations(ends, 2) if 2 <= pair[1] - pair[0] <= LONGEST])
    if not spans.size:
        return None
    earlier, later = series.hold(values), series.hold(values[:, ::-1])[:, ::-1]
    start, stop = spans.T
    before, after = earlier[:, start - 1], later[:, stop]
    outer = np.fmax(
        np.abs(before - earlier[:, np.maximum(start - 2, 0)]),
        np.abs(after - later[:, np.minimum(stop + 1, values.shape[1] - 1)]),
    )
    edge = np.fmin(np.abs(values[:, start] - before), np.abs(values[:, stop - 1] - after))
    sharpness = series.quantile((edge / np.fmax(outer, 1)).T, 0.4)
    # An inner pair of edges can look sharp by chance, but then its two sides stand apart or high.
    closure = series.quantile((edge / np.fmax(np.abs(after - before), 1)).T, 0.4)
    merit = series.mean(np.log(1 + edge * edge / np.fmax(outer, 1) / np.fmax(np.abs(after - before) / 2, outer + 1)), 0)
    for best in np.argsort(-merit)[:2]:
        if sharpness[best] > 2 and closure[best] > 0.8:
            length = stop[best] - start[best]
            share = np.arange(1, length + 1) / (length + 1)
            baseline = before[:, best, None] * (1 - share) + after[:, best, None] * share
            if _is_rough(values[:, start[best] : stop[best]] - baseline, voltage):
                return start[best], stop[best]
    return None


def _is_rough(excess: np.ndarray, voltage: np.ndarray) -> bool:
    """Whether an excursion, (channel, time), is far off throughout and follows no law."""
    level = series.quantile(np.abs(excess), 0.5)
    usable = level > 0
    excess, level, voltage = excess[usable], level[usable], voltage[usable]
    width, length = excess.shape
    if not width or width * (length - 1) < 5 or (width < 3 and length < 6):
        return False
    shape = excess / (level * np.where(series.mean(excess) < 0, -1, 1))[:, None]
    if (np.abs(shape) < 0.25).sum() > 0.05 * shape.size or (series.quantile(np.abs(shape).T, 0.5) < 0.4).any():
        return False  # Some of it is sound.
    change = np.diff(shape, axis=1)
    if series.quantile(series.rms(change) * level, 0.5) < 1.3 + 3 / np.sqrt(change.size):
        return False  # Flat but for the usual noise.
    if length <= 3 and (shape < 0).any(axis=1).mean() > 0.4:
        return False  # Too short to tell from one swing of an oscillation.
    sag = voltage.any() and (series.mean(excess[voltage]) < 0).all()
    if sag and (length <= 3 or (voltage.sum() > 1 and _disagreement(change[voltage]) < 0.15)):
        return False
    return _disagreement(change) > 0.15 and _unpredictability(shape) > 0.15


def _disagreement(change: np.ndarray) -> float:
    """How far the more alike pairs of channels differ in shape."""
    change = np.nan_to_num(change)
    if len(change) == 1:
        return float(series.quantile(np.abs(change[0]), 0.5))
    power = (change * change).sum(axis=1)
    distance = power[:, None] + power - 2 * change @ change.T
    pairs = distance[np.triu_indices(len(change), 1)]
    return float(np.sqrt(max(series.quantile(pairs, 0.25), 0) / change.shape[1]))


def _unpredictability(shape: np.ndarray) -> float:
    """What the best second-order recurrence leaves. It fits any decay or sinusoid, whatever each channel's phase."""
    triples = np.stack([shape[:, :-2], shape[:, 1:-1], shape[:, 2:]], axis=-1).reshape(-1, 3)
    triples = triples[~np.isnan(triples).any(axis=1)]
    if len(triples) < 3:
        return np.inf
    weights = np.linalg.lstsq(triples[:, :2], triples[:, 2])[0]
    return float(np.sqrt(((triples[:, 2] - triples[:, :2] @ weights) ** 2).sum() / (len(triples) - 2)))
