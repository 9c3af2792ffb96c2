"""Runs of garbage on all the channels of a recording, of a PMU or on one channel, as against faults and oscillations.

Both may start and end abruptly. But an event is one thing seen through many channels: their excursions are alike,
or follow one smooth law, and leave a trace. Garbage is rough, independently on each channel, and leaves none.
"""

from collections.abc import Iterator

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.window import CERTAIN, MARGIN, UNDECIDED, Layout, Verdicts

JUMP = 3.0
"""In usual steps."""
EDGES = 6
"""How many of a disturbance's largest jumps are tried as a burst's start and end."""


def find_bursts(values: np.ndarray, layout: Layout, verdicts: Verdicts) -> None:
    size = abs(series.steps(values))
    jump = size > JUMP
    pending = list(_disturbances(jump, size, layout))[::-1]
    while pending:
        members, frames = pending.pop()
        if len(frames) < 2 or verdicts.reason[members[:, None], frames].all(axis=0).any():
            continue
        if not _abrupt(size, members, frames):
            continue
        strength = series.mean(np.log1p(size[members[:, None], frames]), axis=0)
        tried: list[np.ndarray] = [frames[strength.argsort()[-EDGES:]], frames[:2], frames[-2:]]
        ends = np.unique(np.hstack(tried))
        offset = max(frames[0] - 10, 0)
        near = values[members, offset : frames[-1] + 10]
        for start, stop in _garbage(near, ends - offset, layout.quantity[members] == "vm") + offset:
            elsewhere = np.delete(jump[:, [start, stop]], members, axis=0)
            switched = verdicts.spared[:, start:stop].mean(axis=1) - verdicts.spared[:, max(start - 6, 0)] > 0.6
            usual = float(jump.mean())
            felt = elsewhere.sum() > min(0.4 * elsewhere.size, 2 + (0.1 + 2 * usual) * elsewhere.size)
            if felt or (len(members) == 1 and elsewhere.all(axis=1).any()):
                continue  # Other channels felt it.
            if switched[np.isin(layout.station, layout.station[members])].any():
                continue  # A line or the bus was switched off meanwhile.
            ample = len(members) > 2 and len(members) * (stop - start) >= 24
            sure = ample or _vouched_for(jump[:, start : stop + 1], members, layout)
            verdicts.mark((members, slice(start, stop)), CERTAIN if sure else UNDECIDED, Reason.BURST)
            verdicts.spared[members, start:stop] |= not sure
            pending += [(members, frames[frames < start]), (members, frames[frames > stop])]


def _vouched_for(jump: np.ndarray, members: np.ndarray, layout: Layout) -> bool:
    """A few rough readings or channels may be an arc or a rough sag, unless the rest of their PMU stays calm."""
    mates = np.setdiff1d(layout.stations[layout.station[members[0]]], members)
    return bool(layout.watched[members].all() and mates.size and (jump[mates].mean(axis=1) < 0.3).all())


def _disturbances(jump: np.ndarray, size: np.ndarray, layout: Layout) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Channels, and a cluster of frames in which most of them jump. The widest come first."""
    lively = np.any(size > 0, axis=1)
    jumps, readings = layout.per_station(jump), layout.per_station((size >= 0) & lively[:, None])
    total = jumps.sum(axis=0)
    groups = [(layout.everything, total > 0.5 * readings.sum(axis=0))]
    if len(layout.stations) > 1:
        groups += zip(layout.stations, (jumps > 0.6 * readings) & (readings > 2), strict=True)
    for members, edge in groups:
        if edge.any() and lively[members].sum() > 1:
            yield from ((members[lively[members]], frames) for frames in _clusters(np.flatnonzero(edge), 30, 2))
    few, steady = total < 1.5 + 0.2 * len(jump), jump.mean(axis=1) < 0.15
    lone = np.flatnonzero(jump & few & steady[:, None])
    for cells in _clusters(lone, 5, 7):
        channel, frames = np.divmod(cells, jump.shape[1])
        if len(cells) > 0.6 * (cells[-1] - cells[0]):
            yield channel[:1], frames[channel == channel[0]]


def _abrupt(size: np.ndarray, members: np.ndarray, frames: np.ndarray) -> bool:
    """A quick test: whether one of these jumps comes out of the blue, and a later one is followed by calm."""
    cells = members[:, None] * size.shape[1] + frames
    jumps, factor = size.take(cells), 2 if len(members) > 2 else 4
    opens, closes = (
        frames[((jumps > 1.5 * factor) & ~(factor * size.take(cells + side, mode="clip") > jumps)).mean(axis=0) > 0.4]
        for side in (-1, 1)
    )
    return bool(opens.size and closes.size and closes[-1] - opens[0] > (1 if len(members) > 2 else 5))


def _clusters(indices: np.ndarray, apart: int, fewest: int) -> list[np.ndarray]:
    bounds = np.r_[0, np.flatnonzero(np.diff(indices) > apart) + 1, len(indices)]
    return [indices[bounds[at] : bounds[at + 1]] for at in np.flatnonzero(np.diff(bounds) >= fewest)]


def _garbage(values: np.ndarray, ends: np.ndarray, voltage: np.ndarray) -> np.ndarray:
    """The run of garbage between two of these frames, as one row of (start, stop), or no row."""
    length = ends - ends[:, None]
    possible: np.ndarray = (length > 1) & (length < MARGIN - 10)
    start, stop = ends[np.argwhere(possible).T]
    earlier, later = series.hold(values), series.hold(values[:, ::-1])[:, ::-1]
    before, after = earlier[:, start - 1], later[:, stop]
    approach, retreat = series.hold(abs(series.steps(values))), series.hold(abs(series.steps(values[:, ::-1])))
    outer: np.ndarray = np.fmax(approach[:, start - 1], retreat[:, -1 - stop])
    outer = np.fmax(outer, 1)
    rise, fall, shift = later[:, start] - before, earlier[:, stop - 1] - after, abs(after - before)
    edge: np.ndarray = np.fmin(abs(rise), abs(fall))
    trace: np.ndarray = np.fmax(shift / 2, outer)
    sharpness, cleanness = series.quantile((edge / outer).T, 0.4), series.quantile((edge / trace).T, 0.4)
    contrast = edge * edge / (outer * trace)
    merit = series.mean(np.log1p(contrast), axis=0)
    for best in merit.argsort()[:-4:-1].tolist():
        spills: np.ndarray = outer[:, best] > edge[:, best].clip(10)  # As the frequency does at a fault's edges.
        if not sharpness[best] > 2 or spills.mean() > 0.15:
            continue
        span = slice(start[best], stop[best])
        excess = values[:, span] - np.linspace(before[:, best], after[:, best], stop[best] - start[best] + 2).T[:, 1:-1]
        if len(values) < 3:  # With so few witnesses, it must also tower over all that goes on around it.
            around = np.delete(values, span, axis=1)
            spread = series.rms(around - series.mean(around)[:, None])
            if (series.rms(excess) < 3 * spread).any():
                continue
        if _far_off(excess, edge[:, best], trace[:, best]) and _lawless(excess, voltage, cleanness[best]):
            return np.array([[span.start, span.stop]])
    return np.empty((0, 2), int)


def _far_off(excess: np.ndarray, edge: np.ndarray, trace: np.ndarray) -> bool:
    """Whether an excursion, (channel, time), holds hardly any sound readings."""
    size = abs(excess)
    height = np.fmax(series.quantile(size, 0.5), edge)
    margin = size / np.fmin(0.25 * height, 4 * trace).clip(1e-6)[:, None]
    return bool((margin < 1).sum() <= 0.1 * size.size and not (series.quantile(margin.T, 0.5) < 1.4).any())


def _lawless(excess: np.ndarray, voltage: np.ndarray, cleanness: float) -> bool:
    """Whether there is enough of an excursion to say that it follows no law.

    `cleanness` is the size of its edges over whatever trace it leaves outside them.
    """
    level = series.quantile(abs(excess), 0.5)
    struck = level > 2
    if struck.sum() < 0.75 * (level >= 0).sum():
        return False
    excess, voltage, level = excess[struck], voltage[struck], level[struck]
    width, length = excess.shape
    evidence = (~np.isnan(excess)).sum() - 2 * width
    falls = series.mean(excess) < 0
    sag = voltage.any() and falls[voltage].all()
    if not width or (sag and width < 3) or length < (8, 6, 6, 2)[min(width, 4) - 1]:
        return False
    if evidence < (18 if sag else 12) and cleanness < (6 if width > 2 and level.min() > 10 else 3):
        return False
    shape = excess / np.where(falls, -level, level)[:, None]
    if length <= 3 and (sag or (not voltage.any() and evidence < 10) or (shape < 0).any(axis=1).mean() > 0.4):
        return False  # Too short to tell from a fault, or from one swing of an oscillation.
    change = np.diff(shape, axis=1)
    noisy = series.quantile(series.rms(change) * level, 0.5) > 1.3 + 3 / np.sqrt(change.size)
    centred = shape - series.mean(shape)[:, None]
    white = (series.rms(change) > 0.9 * series.rms(centred)).mean() > 0.6
    rough = noisy and white and series.quantile(abs(change).ravel(), 0.5) > 0.13
    # A PMU's filters blur the edges of a real event, so clean edges excuse some likeness.
    excused = np.interp(cleanness, [4, 10], [0, 0.15])
    twins = 0.05 if sag and not (shape[voltage] < 0).any() else 1e-3
    alike = _likeness(shape) >= excused or _chance_of_twins(shape[:200]) < twins
    return bool(rough and not alike and _unpredictability(shape) > 0.18)


def _chance_of_twins(shape: np.ndarray) -> float:
    """About the chance that independent channels hold a pair as alike as the closest here, whatever the rest do."""
    seen, known = (~np.isnan(shape)).astype(float), np.nan_to_num(shape).astype(float)
    count: np.ndarray
    sums: np.ndarray
    count, sums = (seen @ seen.T).clip(1), known @ seen.T
    spread: np.ndarray = (known * known) @ seen.T - sums * sums / count
    product = spread * spread.T
    correlation: np.ndarray = (known @ known.T - sums * sums.T / count) / np.sqrt(product.clip(1e-30))
    unexplained, freedom = 1 - correlation.clip(0, 1) ** 2, count / 2 - 1
    chances = unexplained.clip(1e-9) ** freedom.clip(0, 20)
    least: float = chances[np.triu_indices(len(shape), 1)].min(initial=1)
    return 0.1 * least * max(len(shape) ** 2, 10)


def _likeness(shape: np.ndarray) -> float:
    """How much more the channels' excursions correlate than independent ones ever would."""
    width, length = shape.shape
    if width == 1:
        return -1.0
    centred: np.ndarray = shape - series.mean(shape)[:, None]
    centred[np.isnan(centred)] = 0
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9
    pairs = width * (width - 1)
    # Sums over all pairs of channels, without forming the pairs.
    correlation = (float((centred.sum(axis=0) ** 2).sum()) - width) / pairs
    squared = (float(((centred.T @ centred) ** 2).sum()) - width) / pairs
    beyond_chance = (squared * (length - 1) - 1) / max(length - 2, 1)
    allowance = (pairs * (length - 1)) ** -0.5
    return float(max(beyond_chance - 0.1 - 1.2 * allowance, correlation - 0.2 - 2 * allowance))


def _unpredictability(shape: np.ndarray) -> float:
    """What the best second-order recurrence leaves. It fits any decay or sinusoid, whatever each channel's phase."""
    triples = np.stack([shape[:, :-2], shape[:, 1:-1], shape[:, 2:]], axis=-1).reshape(-1, 3)
    triples = triples[~np.isnan(triples).any(axis=1)]
    if len(triples) < 3:
        return np.inf
    weights = np.linalg.lstsq(triples[:, :2], triples[:, 2])[0]
    left = triples[:, 2] - triples[:, :2] @ weights
    return (float(left @ left) / (len(triples) - 2)) ** 0.5
