"""A verdict on each gap of each PMU. It rests on the readings alone, so it is the same for every model."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from banasdr.flags import Flag, Reason
from banasdr.prepare.discrete import find_discrete
from banasdr.prepare.timeline import Timeline
from banasdr.repair.cells import RepairedCells, RepairedWindow
from banasdr.repair.settings import Settings
from banasdr.repair.validation import LENGTHS, ROOM
from banasdr.series import robust
from banasdr.series.angles import periods, shortest
from banasdr.series.axes import Mask, PerFrame, Values
from banasdr.series.gaps import find_runs, is_decimated, spans

_EVENT, _CALM_FRAMES = 8.0, 15
"""An event moves a quarter of the channels this many times as far as anything did in the frames before."""
_SHORT = 5
"""Frames. A shorter gap is filled from its own two sides, wherever the other channels are."""
_ONSET = "it hides the start of an event"
_LONG = "it is longer than any gap that can be validated"
_RANGE = "other channels leave the range in which its ties were learned"
_SPARSE = "so few readings are neighbours that nothing shows what lies between them"
_EMPTY = {
    Reason.LONG_GAP: "it is on all channels, and longer than max_gap",
    Reason.LONG_OUTAGE: "it is longer than max_outage",
    Reason.TOO_LITTLE_DATA: "there is too little data to fill it from",
    Reason.LEFT_EMPTY: "it is named in leave_empty",
    Reason.FIT_FAILED: "the fit failed",
    Reason.DISCRETE: "a discrete channel may have changed in it",
}


class Gap(NamedTuple):
    """A run of frames in each of which some of a PMU's cells were repaired; or in which some stay empty."""

    station: str
    start: int
    stop: int
    empty: tuple[str, ...]
    doubts: tuple[str, ...]

    @property
    def verdict(self) -> str:
        return "empty" if self.empty else "doubtful" if self.doubts else "good"


class GapList:
    """Gathers gaps window by window. Without `keep_good`, memory grows only with the others."""

    def __init__(self, settings: Settings, timeline: Timeline, keep_good: bool = False) -> None:
        self.count, self._settings, self._timeline, self._keep_good = 0, settings, timeline, keep_good
        names = np.array([channel.station or channel.name for channel in settings.channels])
        self._stations = {name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())}
        self._ended: list[Gap] = []
        self._latest: dict[tuple[str, bool], Gap] = {}

    def add(self, piece: RepairedWindow) -> None:
        if not piece.cells.flags.any():
            return
        for gap in chain(_repaired(piece, self._stations, self._settings), _empty(piece.cells, self._stations)):
            last = self._latest.get(key := (gap.station, bool(gap.empty)))
            if last and last.stop == gap.start:  # it began in the last window
                empty, doubts = dict.fromkeys(last.empty + gap.empty), dict.fromkeys(last.doubts + gap.doubts)
                gap = Gap(gap.station, last.start, gap.stop, tuple(empty), tuple(doubts))
            else:
                self.count += 1
                if last and self._is_kept(last):
                    self._ended.append(last)
            self._latest[key] = gap

    def table(self) -> pd.DataFrame:
        gaps = sorted([*self._ended, *filter(self._is_kept, self._latest.values())], key=lambda gap: gap.start)
        return pd.DataFrame(
            {
                "station": pd.array([gap.station for gap in gaps], str),
                "start": self._timeline.labels([gap.start for gap in gaps]),
                "frames": np.array([gap.stop - gap.start for gap in gaps], int),
                "verdict": pd.array([gap.verdict for gap in gaps], str),
                "why": pd.array(["; ".join(gap.empty or gap.doubts) for gap in gaps], str),
            }
        )

    def doubtful(self) -> pd.DataFrame:
        """Longest first."""
        return self.table().query("verdict == 'doubtful'").sort_values("frames", ascending=False, kind="stable")

    def _is_kept(self, gap: Gap) -> bool:
        return self._keep_good or gap.verdict != "good"


def _empty(cells: RepairedCells, stations: dict[str, np.ndarray]) -> Iterator[Gap]:
    refused = np.where(cells.flags == Flag.UNRECOVERABLE.value, cells.reasons, 0)
    for name, columns in stations.items() if refused.any() else ():
        own = refused[:, columns]
        for first, last in spans(np.any(own, axis=1)).tolist():
            why = tuple(_EMPTY[Reason(code)] for code in np.unique(own[first:last]).tolist() if code)
            yield Gap(name, cells.segment.start + first, cells.segment.start + last, why, ())


class _Scene(NamedTuple):
    """A window's context, without its discrete channels."""

    lost: Mask
    levels: Values
    """Of the channels that are no angles."""
    moves: PerFrame
    calm: PerFrame
    dark: PerFrame

    @classmethod
    def of(cls, piece: RepairedWindow, settings: Settings) -> "_Scene":
        if cls not in piece.notes:  # each file in the window asks
            context, period = piece.context, periods(settings.channels)
            lost, discrete = context.lost(), find_discrete(context.values, settings.channels)
            values = np.where(lost | discrete, np.nan, context.values)
            dark = np.all(np.isnan(values), axis=1)
            piece.notes[cls] = cls(lost & ~discrete, values[:, period == 0], *_rise(values, period), dark)
        return piece.notes[cls]


def _repaired(piece: RepairedWindow, stations: dict[str, np.ndarray], settings: Settings) -> Iterator[Gap]:
    (lost, levels, moves, calm, dark), replaced = _Scene.of(piece, settings), piece.cells.replaced()
    context, frames, lost = piece.context, len(lost), lost.copy()
    offset = piece.cells.segment.start - context.start
    lost[offset : offset + len(replaced)] &= replaced
    # From here on, arrays run over the lost cells.
    runs = find_runs(lost)
    channel, first, length = (np.repeat(each, runs.length) for each in (runs.channel, runs.start, runs.length))
    time = first + np.arange(len(first)) - np.repeat(runs.length.cumsum() - runs.length, runs.length)
    doubted = {
        _ONSET: np.maximum(moves, np.append(moves[1:], 0))[time] > calm[first],
        _LONG: (length * ROOM > frames) | (dark[time] & (length > max(LENGTHS))),
        _SPARSE: is_decimated(~lost)[channel],
    }
    inside = (time >= offset) & (time < offset + len(replaced))
    for name, columns in stations.items():
        if not len(gaps := spans(np.any(replaced[:, columns], axis=1)) + offset):
            continue
        own = np.flatnonzero(np.isin(channel, columns) & inside)
        gap, long = gaps[:, 0].searchsorted(time[own], "right") - 1, length[own] >= _SHORT
        doubts = {why: set(gap[where[own]].tolist()) for why, where in doubted.items()}
        doubts[_RANGE] = {
            index
            for index in np.unique(gap[long]).tolist()
            if _leave_range(levels, slice(*gaps[index]), lost[:, np.unique(channel[own[long & (gap == index)]])])
        }
        for index, (start, stop) in enumerate((gaps + context.start).tolist()):
            yield Gap(name, start, stop, (), tuple(why for why in doubts if index in doubts[why]))


def _rise(values: Values, period: np.ndarray) -> tuple[PerFrame, PerFrame]:
    """How far the channels move in each frame, in their usual steps; and from how far that would start an event."""
    if not period.all():  # an angle's usual step changes with the frequency
        values, period = values[:, period == 0], period[period == 0]
    hop = robust.steps(np.where(np.isnan(values.T), np.nan, np.arange(len(values))))
    steps = shortest(robust.steps(np.ascontiguousarray(values.T)), period[:, None])
    steps = abs(shortest(steps - hop * robust.median(steps / hop)[:, None], period[:, None])) / np.sqrt(hop)
    usual = robust.quantiles(np.where(steps > 0, steps, np.nan), 0.5)[0]
    moves = np.nan_to_num(robust.quantiles((steps / usual[:, None]).T, 0.75)[0])
    # A smooth swing adds up its steps across a gap, so the calm before a gap is judged by the largest of them.
    padded = np.pad(moves, (_CALM_FRAMES, 0), constant_values=np.median(moves))
    lately = sliding_window_view(padded, _CALM_FRAMES).max(axis=1)[:-1]
    return moves, _EVENT * lately.clip(0.5)


def _leave_range(values: Values, rows: slice, out: Mask) -> bool:
    """Whether a quarter of the channels that are read in `rows` pass their range by as much again."""
    learned = np.flatnonzero(~np.any(out, axis=1))
    least, most = np.fmin.reduce(values[rows]), np.fmax.reduce(values[rows])

    def leave(frames: np.ndarray) -> bool:
        low, high = np.fmin.reduce(values[frames]), np.fmax.reduce(values[frames])
        beyond = np.fmax(most - high, low - least)
        return bool((beyond > high - low).any() and 4 * (beyond > high - low).sum() >= (beyond == beyond).sum())

    # Most gaps stay within the range of a few of the frames, which is quicker to find.
    return not len(learned) or (leave(learned[:: len(learned) // 200 | 1]) and leave(learned))
