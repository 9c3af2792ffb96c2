"""Can the repair be trusted on this recording? Hide some of its intact data, and see."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count, pairwise, product
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from banasdr.errors import InputError, check_level
from banasdr.flags import DOUBTFUL, Reason
from banasdr.inference.dynamics import DynamicsEngine
from banasdr.inference.dynamics.groups import WIDEST, Group, split
from banasdr.inference.posterior import standard_quantile
from banasdr.prepare.discrete import find_discrete
from banasdr.prepare.segment import Segment
from banasdr.repair.cells import RepairedWindow, WholeRepair
from banasdr.repair.fitting import Estimate, fit_window
from banasdr.repair.settings import Settings
from banasdr.repair.windows import Window
from banasdr.repair.workers import Workers
from banasdr.series import hiding
from banasdr.series.angles import periods, shortest, unwrap
from banasdr.series.gaps import find_runs, interpolate

if TYPE_CHECKING:
    import pandas as pd

LENGTHS = (1, 5, 20, 90)
ROOM = 5
"""Times that a gap must fit into an excerpt."""
LEAST_COVERAGE = 0.8
"""Below this, 90% intervals are reported as too narrow."""
ROUNDS = 4
"""Fits for each kind of gap, each on another excerpt if the recording is long enough."""
_AS_RECORDED = "as recorded"
_LENGTHS_A_FIT = 4
_STRETCH = 0.85
"""Of a window that joins several, gaps are hidden in this share of one. The rest is context, as for a real gap."""
HIDDEN_SHARE = 0.08
_SHORTEST_EXCERPT = 40
_COLUMNS = ["lost", "frames", "seconds", "cells", "error", "line_error", "gain", "coverage"]


class Excerpts:
    """Picks windows spread evenly over a recording as its pieces go by, and those with its longest repairs."""

    def __init__(self, frames: int) -> None:
        self.segments: list[Segment] = []
        self._targets = [(index + 0.5) * frames / ROUNDS for index in range(ROUNDS)]
        self._spare: Segment | None = None
        self.longest: dict[bool, tuple[int, Segment]] = {}
        """The length of the longest outage (False) and blackout (True) that was filled, and its window."""

    @classmethod
    def of(cls, repair: WholeRepair) -> "Excerpts":
        excerpts = cls(len(repair.cells.frames))
        for piece in repair.pieces():
            excerpts.add(piece)
        return excerpts

    def add(self, piece: RepairedWindow) -> None:
        if len(piece.window.span) >= _SHORTEST_EXCERPT:
            self._spare = piece.context.rows(piece.window.span.start, piece.window.span.stop)
            self._note_longest(piece, self._spare)
        if self._spare and self._targets and self._targets[0] < piece.window.core.stop:
            segment, self._spare = self._spare, None
            self.segments.append(segment.copy())
            self._targets = [target for target in self._targets if target >= piece.window.core.stop]

    def _note_longest(self, piece: RepairedWindow, segment: Segment) -> None:
        lost, core = segment.lost(), piece.window.core
        runs = find_runs(lost, segment.start)
        runs = runs.where((runs.start >= core.start) & (runs.start < core.stop))
        runs = runs.where(piece.cells.replaced()[runs.start - core.start, runs.channel])
        dark = np.r_[0, np.all(lost, axis=1).cumsum()]
        blackout = 2 * (dark[runs.stop - segment.start] - dark[runs.start - segment.start]) > runs.length
        for kind in (False, True):
            if (length := int(runs.length[blackout == kind].max(initial=0))) > self.longest.get(kind, (0,))[0]:
                self.longest[kind] = length, segment.copy()


def validate(
    excerpts: Excerpts,
    settings: Settings,
    workers: Workers,
    lengths: Iterable[int] | None = None,
    level: float = 0.9,
    meanwhile: Callable[[], object] = lambda: None,
) -> "pd.DataFrame":
    """One row for each kind and length of gap. With no `lengths`, the usual ones, and gaps like the recording's own.

    `meanwhile` is called while the workers fit.
    """
    import pandas as pd  # here, so that the workers need not load it

    check_level(level)
    usual, lengths = lengths is None, LENGTHS if lengths is None else tuple(lengths)
    if not all(isinstance(length, Integral) and length > 0 for length in lengths):
        raise InputError(f"lengths must be whole numbers of frames, not {lengths!r}")
    stage, kinds = _Stages(settings), [*failure_groups(settings), _AS_RECORDED]

    def tasks() -> Iterator[tuple[tuple[str, _Stage], tuple]]:
        for lost, own, gaps in _trials(excerpts, stage, sorted(set(lengths)), usual):
            yield (lost, own), (own.segment, gaps, own.settings, level)
        meanwhile()

    sums: dict[tuple[str, int], np.ndarray] = defaultdict(lambda: np.zeros((4, len(settings.channels))))
    for (lost, own), scores in workers.map(_score, tasks(), depth=2 * ROUNDS):
        for length, score in scores.items():
            sums[lost, length][:, own.columns] += score * own.scored
    order = sorted(sums, key=lambda key: (kinds.index(key[0]), key[1]))
    rows = [(*key, key[1] / settings.rate, *_figures(*sums[key])) for key in order if sums[key][0].any()]
    return pd.DataFrame(rows, columns=_COLUMNS).set_index(["lost", "frames"])


class _Stage(NamedTuple):
    """The channels of an excerpt that one trial fits."""

    segment: Segment
    settings: Settings
    columns: np.ndarray
    scored: np.ndarray
    """False for those that are only there to help."""
    place: float
    """From 0 to 1. It spreads the trials evenly over a long window."""

    def stretch(self, least: int) -> Segment:
        """Where gaps are hidden."""
        segment, length = self.segment, max(int(_STRETCH * self.settings.engine.frames), least)
        if not _is_long(segment, self.settings) or len(segment.values) <= length:
            return segment
        start = segment.start + int(self.place * (len(segment.values) - length))
        return segment.rows(start, start + length)

    def padded(self, stretch: Segment, gaps: np.ndarray) -> np.ndarray:
        return np.pad(gaps, ((stretch.start - self.segment.start, self.segment.stop - stretch.stop), (0, 0)))

    def among(self, groups: list[np.ndarray]) -> list[np.ndarray]:
        within = (np.isin(self.columns, group) for group in groups)
        return [np.flatnonzero(members) for members in within if (members & self.scored).any()]


class _Stages:
    """The default model fits a wide window group by group. So in a long one, each trial fits another group."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self._turns, self._groups = settings, count(), dict[int, list[Group]]()

    def __call__(self, segment: Segment, damaged: bool = False) -> _Stage:
        settings, lost, turn = self.settings, np.any(segment.lost(), axis=0), next(self._turns)
        place = hiding.evenly(turn + 1)[-1]
        if id(segment) not in self._groups:
            self._groups[id(segment)] = self._split(segment)
        groups = [group for group in self._groups[id(segment)] if not damaged or lost[group.channels[group.own]].any()]
        if not groups:
            return _Stage(segment, settings, np.arange(len(lost)), np.ones(len(lost), bool), place)
        columns, own = groups[(turn * len(groups) // ROUNDS + turn // ROUNDS) % len(groups)]
        part = Segment(segment.start, *(each[:, columns] for each in (segment.values, segment.cause, segment.doubt)))
        channels = tuple(settings.channels[column] for column in columns)
        return _Stage(part, replace(settings, channels=channels, leave_empty=(), reject=()), columns, own, place)

    def _split(self, segment: Segment) -> list[Group]:
        channels, good = self.settings.channels, ~segment.lost()
        if not (isinstance(self.settings.engine, DynamicsEngine) and _is_long(segment, self.settings)):
            return []
        values = np.where(good, segment.values, np.nan)
        unwrap(values, good, channels, self.settings.rate)
        varies = np.fmax.reduce(values) > np.fmin.reduce(values)
        if len(live := np.flatnonzero(varies & (good.mean(axis=0) > 0.1) & ~find_discrete(values, channels))) <= WIDEST:
            return []
        values = values[:, live]
        groups = split((values - np.nanmean(values, 0)) / np.nanstd(values, 0), [channels[column] for column in live])
        return [Group(live[group.channels], group.own) for group in groups]


def _trials(
    excerpts: Excerpts, stage: _Stages, lengths: list[int], like: bool
) -> Iterator[tuple[str, _Stage, np.ndarray]]:
    """What is lost, where, and per cell the length of the gap that hides it.

    `like` adds the recording's longest gaps, where most of their cells have readings; and its own pattern, moved.
    """
    settings, segments = stage.settings, excerpts.segments
    kinds, frames = failure_groups(settings), settings.engine.frames
    longest = [(list(kinds)[0 if blackout else -1], *own) for blackout, own in excerpts.longest.items() if like]
    # A long recording has room for those in the usual fits, and as much of its own pattern in half the excerpts.
    # Its fits cost more, so each kind of gap passes over one excerpt.
    long = any(_is_long(segment, settings) for segment in segments)
    along = [(lost, length) for lost, length, _ in longest if long and 2 * ROOM * length <= frames]
    turns = list(product(kinds.items(), range(ROUNDS if segments else 0)))
    for (lost, groups), turn in turns[1:-1] if long and len(kinds) > 1 else turns:
        own, rng = stage(segments[turn % len(segments)]), np.random.default_rng([settings.seed, len(groups), turn])
        fitting = [length for length in lengths if len(own.segment.values) >= ROOM * length]
        for first in range(0, len(fitting), _LENGTHS_A_FIT):
            more = {length for kind, length in along if kind == lost} - set(lengths)
            some = np.roll([*fitting[first : first + _LENGTHS_A_FIT], *more], turn)
            part = own.stretch(ROOM * some.max())
            yield lost, own, own.padded(part, _hide_several(part, own.among(groups), some, rng))
    rng = np.random.default_rng(settings.seed)
    for lost, length, segment in longest:
        if length not in LENGTHS and (lost, length) not in along and 2 * length <= len(segment.values):
            gone = (part := (own := stage(segment)).stretch(ROOM * length)).lost()
            tries = [hiding.blocks(gone.shape, own.among(kinds[lost]), length, HIDDEN_SHARE, rng) for _ in range(12)]
            tries.sort(key=lambda hidden: (hidden & gone).sum() / hidden.sum())
            yield from ((lost, own, own.padded(part, length * hidden)) for hidden in tries[:2])
    damaged = [segment for segment in segments if like and segment.lost().any()]
    usual = int(np.median(np.concatenate([find_runs(each.lost()).length for each in damaged]))) if damaged else 0
    for own in (stage(segment, damaged=True) for segment in damaged[:: 1 + long]):
        yield _AS_RECORDED, own, usual * hiding.pieces(own.segment.lost(), HIDDEN_SHARE / (1 + long), rng)


def _is_long(segment: Segment, settings: Settings) -> bool:
    """Whether a window joins several."""
    return len(segment.values) > 2 * settings.engine.frames


def failure_groups(settings: Settings) -> dict[str, list[np.ndarray]]:
    """For each kind of gap, the sets of channels that may be lost together."""
    stations = np.array([channel.station for channel in settings.channels])
    groups = {"all channels": [np.arange(len(stations))]}
    if len(set(stations)) > 1:
        groups["one PMU"] = [np.flatnonzero(stations == station) for station in np.unique(stations)]
    elif len(stations) > 1:
        groups["one channel"] = list(np.arange(len(stations))[:, None])
    return groups


def _hide_several(
    segment: Segment, groups: list[np.ndarray], lengths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Per cell, the length of the gap that hides it, or zero. Each length has a stretch, so that one fit serves all."""
    edges = np.linspace(segment.start, segment.stop, len(lengths) + 1).astype(int)
    share = HIDDEN_SHARE * min(len(lengths), 2)
    stretches = zip(lengths, (segment.rows(*ends).values.shape for ends in pairwise(edges)), strict=True)
    return np.vstack([length * hiding.blocks(shape, groups, length, share, rng) for length, shape in stretches])


def fit_without(hidden: np.ndarray, segment: Segment, settings: Settings) -> Estimate:
    """Fit the segment as one window, as if these cells were missing."""
    frames, width = range(segment.start, segment.stop), hidden.shape[1]
    window = Window(frames, frames, np.full(width, frames.start), np.full(width, frames.stop))
    damaged = segment.copy()
    damaged.values[hidden], damaged.cause[hidden], damaged.doubt[hidden] = np.nan, Reason.MISSING, 0
    return fit_window(window, damaged, settings)


def _score(segment: Segment, gaps: np.ndarray, settings: Settings, level: float) -> dict[int, np.ndarray]:
    """For each length of gap, per channel: cells scored, squared error, the straight line's, and cells covered."""
    hidden = gaps > 0
    estimate = fit_without(hidden, segment, settings)
    if isinstance(estimate.fit.error, InputError):
        raise estimate.fit.error
    good = ~np.isnan(segment.values) & (segment.doubt < DOUBTFUL)
    scored = hidden & good & ~np.isnan(estimate.mean) & (estimate.fit.scale > 0)
    known = np.where(good & ~hidden, segment.values, np.nan)
    unwrap(known, good & ~hidden, settings.channels, settings.rate)
    guesses = np.array([estimate.mean, interpolate(known)])
    error, line_error = shortest(guesses - segment.values, periods(settings.channels))
    covered = np.abs(error) <= estimate.std * standard_quantile((1 + level) / 2, estimate.fit.degrees_of_freedom)
    scale = np.where(estimate.fit.scale > 0, estimate.fit.scale, 1)
    terms = np.array([scored, (error / scale) ** 2, (line_error / scale) ** 2, covered])
    return {length: terms.sum(axis=1, where=scored & (gaps == length)) for length in np.unique(gaps[hidden]).tolist()}


def _figures(cells: np.ndarray, squares: np.ndarray, line_squares: np.ndarray, covered: np.ndarray) -> tuple:
    """Errors are geometric means over channels, so that the noisiest does not decide alone."""
    scored = cells > 0
    error, line_error = (np.sqrt(total[scored] / cells[scored]) for total in (squares, line_squares))
    # A lucky exact fill of a coarsely quantised channel would send a geometric mean to zero.
    floor = np.maximum(np.maximum(error, line_error) / 50, 1e-12)
    error, line_error = (np.exp(np.log(np.maximum(rms, floor)).mean()) for rms in (error, line_error))
    return int(cells.sum()), error, line_error, line_error / error, covered.sum() / cells.sum()


def overall(validation: "pd.DataFrame") -> str:
    """A validation at the usual level, in one sentence. Every kind and length of gap counts the same."""
    if validation.empty:
        return "There was too little intact data to validate on."
    gain, coverage = np.exp(np.log(validation["gain"]).mean()), validation["coverage"].mean()
    (lost, frames), least = validation["coverage"].idxmin(), validation["coverage"].min()
    worst = f", but only {least:.0%} in {frames}-frame gaps{' ' if lost == _AS_RECORDED else ' on '}{lost}"
    return (
        f"On hidden intact data, the error was {1 / gain:.2f} times a straight line's, "
        f"and the 90% intervals held {coverage:.0%} of the true values{worst if least < LEAST_COVERAGE else ''}."
    )
