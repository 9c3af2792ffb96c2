"""Pictures of a repair: readings, fills, their band, and flags."""

import warnings
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from banasdr.channels import Channel, Selection, find_channels
from banasdr.errors import InputError
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Flag
from banasdr.prepare.timeline import Span, Timeline, naive
from banasdr.repair.cells import RepairedCells, RepairedWindow, overlap
from banasdr.series.angles import continuous, shortest
from banasdr.series.gaps import find_runs, spans

COLOURS = {Flag.KEPT: "#39424e", Flag.FILLED: "#1f77d0", Flag.CORRECTED: "#d9480f", Flag.UNRECOVERABLE: "#8d939c"}
DOUBTED = "#9c36b5"
_PANELS, _MOST_PANELS = 6, 40
_CLOSE_UPS = "AB"
_CLOSE = 100
"""Frames. In so few, each reading and each band can be seen."""
_LEAST_CONTEXT = 8
_BEYOND = 0.3
"""The scale grows by up to this share to take in a bad reading. One that is further off would flatten the picture."""
_PLOTTED_CELLS = 2_000_000
"""The plot of more shows the least certain repairs, and not the whole."""
_REMARK: dict[str, Any] = {"size": "small", "in_layout": False}
_LABELS = ("reading", "interval", "repair", "doubted", "bad reading", "off the scale", "left empty")


class ChannelTrace(NamedTuple):
    """One channel over consecutive frames."""

    frame: np.ndarray
    reading: np.ndarray
    repaired: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    flag: np.ndarray
    doubt: np.ndarray

    @classmethod
    def of(cls, cells: RepairedCells, column: int, level: float = 0.9) -> "ChannelTrace":
        where = np.zeros(cells.flags.shape, bool)
        where[:, column] = True
        reading, flag = cells.segment.values[where], cells.flags[where]
        repaired = np.where(flag == Flag.KEPT, reading, cells.mean[where])
        lower, upper = (np.where(flag == Flag.KEPT, reading, bound) for bound in cells.interval(level, where))
        return cls(np.asarray(cells.frames), reading, repaired, lower, upper, flag, cells.bad_probability[where])

    @classmethod
    def join(cls, parts: Sequence["ChannelTrace"]) -> "ChannelTrace":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def rows(self, rows: slice) -> "ChannelTrace":
        return ChannelTrace(*(array[rows] for array in self))

    def plus(self, shift: np.ndarray) -> "ChannelTrace":
        levels = "reading", "repaired", "lower", "upper"
        return self._replace(**{name: getattr(self, name) + shift for name in levels})


@dataclass(frozen=True)
class View:
    """What a picture is to show."""

    channels: Sequence[Channel]
    timeline: Timeline
    frames: range
    columns: Sequence[int] | None = None
    reference: int | None = None
    """The angle from which the other angles are measured."""
    level: float = 0.9

    @classmethod
    def of(
        cls,
        channels: Sequence[Channel],
        timeline: Timeline,
        wanted: Selection | None = None,
        span: Span | None = None,
        reference: Selection | None = None,
        level: float = 0.9,
    ) -> "View":
        columns, zero = None if wanted is None else find_channels(wanted, channels, "plot"), None
        if columns is not None and len(columns) > _MOST_PANELS:
            raise InputError(f"a plot has room for {_MOST_PANELS} channels, not {len(columns):,}")
        if reference is not None:
            angles = [k for k in find_channels(reference, channels, "reference") if channels[k].period]
            if not angles:
                raise InputError(f"reference names {reference!r}, which is no angle and has none")
            zero = min(angles, key=lambda k: channels[k].quantity != "va")
        return cls(channels, timeline, timeline.frames_in(span), columns, zero, level)

    def trace(self, cells: RepairedCells, column: int) -> ChannelTrace:
        """A difference of angles is a repair wherever either is, and has the wider of their bands."""
        own, zero = ChannelTrace.of(cells, column, self.level), self._reference_of(column)
        if zero is None:
            return own
        other = ChannelTrace.of(cells, zero, self.level)
        unit = (self.channels[column].period or 1) / (self.channels[zero].period or 1)
        half = np.maximum(own.upper - own.repaired, unit * (other.upper - other.repaired))
        own = own._replace(lower=own.repaired - half, upper=own.repaired + half, flag=np.maximum(own.flag, other.flag))
        difference = shortest(own.repaired - unit * other.repaired, self.channels[column].period or 0)
        return own.plus(np.where(np.isnan(difference), -unit * other.repaired, difference - own.repaired))

    def name(self, column: int) -> str:
        zero = self._reference_of(column)
        return self.channels[column].name[:70] + ("" if zero is None else f" \u2212 {self.channels[zero].name[:40]}")

    def _reference_of(self, column: int) -> int | None:
        return self.reference if self.channels[column].period and column != self.reference else None


Traces = Sequence[tuple[int, ChannelTrace]]


class Suspect(NamedTuple):
    score: float
    """The gap's relative spread, summed over its cells: long and vague gaps come first."""
    column: int
    shown: range
    trace: ChannelTrace


class Digest:
    """Finds the least certain repairs."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._suspects: list[Suspect] = []
        self._recent: deque[RepairedCells] = deque(maxlen=3)

    def add(self, cells: RepairedCells) -> None:
        # A piece is examined once the next has come, so that its pictures have context on both sides.
        self._recent.append(cells)
        if len(self._recent) > 1:
            self._examine(self._recent[-2])
        if cells.segment.stop == self.view.frames.stop:
            self._examine(cells)

    def least_certain(self) -> Traces:
        return [(suspect.column, suspect.trace) for suspect in self._suspects]

    def _examine(self, cells: RepairedCells) -> None:
        replaced = cells.replaced()
        if self.view.columns is not None:
            replaced &= np.isin(np.arange(replaced.shape[1]), self.view.columns)
        runs = find_runs(replaced)
        total = np.vstack([np.zeros(replaced.shape[1]), np.where(replaced, cells.relative_std(), 0).cumsum(axis=0)])
        scores = total[runs.stop, runs.channel] - total[runs.start, runs.channel]
        for index in np.argsort(-scores, kind="stable")[: _PANELS * replaced.shape[1]]:
            if len(self._suspects) == _PANELS and scores[index] <= self._suspects[-1].score:
                return
            gap = range(cells.segment.start + runs.start[index], cells.segment.start + runs.stop[index])
            column = int(runs.channel[index])
            showing = [suspect.column for suspect in self._suspects if overlap(gap, suspect.shown)]
            if len(showing) < 2 and column not in showing:  # not one blackout six times
                shown = _around(gap)
                self._suspects.append(Suspect(scores[index], column, shown, self._trace(column, shown)))
                self._suspects = sorted(self._suspects, key=lambda suspect: -suspect.score)[:_PANELS]

    def _trace(self, column: int, shown: range) -> ChannelTrace:
        parts = (cells.rows(rows) for cells in self._recent if (rows := overlap(cells.frames, shown)))
        return ChannelTrace.join([self.view.trace(cells, column) for cells in parts])


class Picture:
    def __init__(self, view: View) -> None:
        self._view, self._cells, self._traces = view, list[RepairedCells](), list[Traces]()
        self._digest = Digest(view) if len(view.frames) * len(view.columns or view.channels) > _PLOTTED_CELLS else None

    def add(self, piece: RepairedWindow) -> None:
        if not (rows := overlap((cells := piece.cells).frames, self._view.frames)):
            return
        if self._digest:
            self._digest.add(cells.rows(rows))
        elif self._view.columns:
            self._traces.append(traces_of(cells.rows(rows), self._view))
        else:  # the damage will choose the channels
            self._cells.append(cells.rows(rows))

    def save(self, path: Path) -> None:
        if self._digest:
            return save_figure(plot_traces(self._digest.least_certain(), self._view, Figure()), path)
        pieces = self._traces or [traces_of(RepairedCells.join(self._cells), self._view)]
        traces = [(row[0][0], ChannelTrace.join([trace for _, trace in row])) for row in zip(*pieces, strict=True)]
        return save_figure(plot_repair(traces, self._view, Figure()), path)


def traces_of(cells: RepairedCells, view: View) -> Traces:
    columns = _most_damaged(cells, view) if view.columns is None else view.columns
    return [(column, view.trace(cells, column)) for column in columns]


def plot_repair(traces: Traces, view: View, figure: Figure) -> Figure:
    """A row for each channel: the whole span, and beside it close-ups of its least certain repairs."""
    close = [_close_ups(trace) if len(view.frames) > _CLOSE else [] for _, trace in traces]
    across = max(map(len, close), default=0)
    figure.set_size_inches(12 if across else 10, 0.9 + 1.6 * len(traces))
    grid = figure.add_gridspec(max(len(traces), 1), 1 + across, width_ratios=[2, *[1] * across])
    for row, (column, trace) in enumerate(traces):
        axes = figure.add_subplot(grid[row, 0], sharex=figure.axes[0] if row else None)
        _draw(axes, view, column, trace)
    for row, (column, trace) in enumerate(traces):
        for place, (letter, rows) in enumerate(zip(_CLOSE_UPS, close[row], strict=False), 1):
            _draw(figure.add_subplot(grid[row, place]), view, column, trace.rows(rows), letter)
            whole, ends = figure.axes[row], _places(view.timeline.labels(trace.frame[rows][[0, -1]]))
            whole.axvspan(*ends, color="#f5c518", alpha=0.16, lw=0.8, zorder=0)
            style: dict[str, Any] = {"transform": whole.get_xaxis_transform(), "color": "#8a6d00", **_REMARK}
            whole.text(ends[place - 1], 0.16, letter, ha="right" if place == 1 else "left", **style)
    return _finish(figure, view)


def plot_traces(traces: Traces, view: View, figure: Figure) -> Figure:
    """Close-ups alone, each at its own time."""
    across = min(len(traces), 2)
    down = -(-len(traces) // max(across, 1))
    figure.set_size_inches(10, 0.8 + 2.2 * down)
    for place, (column, trace) in enumerate(traces, 1):
        _draw(figure.add_subplot(down, across, place), view, column, trace, view.name(column))
    return _finish(figure, view)


def _finish(figure: Figure, view: View) -> Figure:
    if not figure.axes:
        figure.text(0.5, 0.5, "Nothing was filled or corrected.", ha="center")
        return figure
    figure.set_layout_engine("constrained")
    marks = {label: mark for axes in figure.axes for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    keys = {f"{view.level:.0%} " * (label == "interval") + label: marks[label] for label in _LABELS if label in marks}
    figure.legend(keys.values(), keys.keys(), loc="outside upper center", ncols=len(keys), frameon=False)
    figure.supxlabel(view.timeline.caption(), fontsize="medium")
    return figure


def save_figure(figure: Figure, file: Path | IO[bytes], kind: str | None = None) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from")  # the picture shows a box for it
        figure.savefig(file, format=kind, dpi=130)


def time_axis(axes: Axes, timeline: Timeline, frames: np.ndarray, ticks: int = 8) -> np.ndarray:
    """Set up the axis, and return where these frames lie on it."""
    labels = timeline.labels(frames)
    axes.margins(x=0)
    if labels.dtype.kind != "M":
        axes.locator_params(axis="x", nbins=ticks)
        axes.ticklabel_format(axis="x", useOffset=False, style="plain")
        return _places(labels)
    axes.xaxis_date(labels.tz)
    axes.xaxis.set_major_locator(locator := AutoDateLocator(labels.tz, minticks=2, maxticks=ticks + 1))
    axes.xaxis.set_major_formatter(formatter := ConciseDateFormatter(locator, tz=labels.tz))
    # Bare seconds would lie under the minute of the last tick, which may be out of view.
    if len(labels) and labels[0].minute != (labels[-1] + (labels[-1] - labels[0])).minute:
        formatter.formats[5], formatter.offset_formats[5] = "%H:%M:%S.%f", formatter.offset_formats[4]
        formatter.zero_formats[5] = "%H:%M:%S.%f"
    return _places(labels)


def _places(labels: Any) -> np.ndarray:
    kind = labels.dtype.kind
    return naive(labels)[0] if kind == "M" else np.asarray(labels.total_seconds() if kind == "m" else labels)


def _around(gap: range) -> range:
    """The frames of a close-up."""
    room = max(len(gap) // 2, _LEAST_CONTEXT)
    return range(gap.start - room, gap.stop + room)


def _close_ups(trace: ChannelTrace) -> list[slice]:
    """The repair whose band has the most area; then the worst corrected reading elsewhere, or else the next repair."""
    gaps = [range(*ends) for ends in spans(~np.isnan(trace.repaired) & (trace.flag != Flag.KEPT)).tolist()]
    width, error = np.nan_to_num(trace.upper - trace.lower), np.nan_to_num(abs(trace.reading - trace.repaired))
    gaps.sort(key=lambda gap: -width[gap].sum())
    shown: list[range] = []
    for gap in gaps[:1] + sorted(gaps[1:], key=lambda gap: -error[gap].max()):
        if len(shown) < len(_CLOSE_UPS) and not any(gap.start in rows for rows in shown):
            shown.append(_around(gap))
    return [slice(max(rows.start, 0), rows.stop) for rows in sorted(shown, key=lambda rows: rows.start)]


def _draw(axes: Axes, view: View, column: int, trace: ChannelTrace, close_up: str = "") -> None:
    """A close-up is named by its title."""
    channel, known = view.channels[column], ~np.isnan(trace.repaired)
    time, period = time_axis(axes, view.timeline, trace.frame, 4 if close_up else 7), channel.period or 0
    read, shift = trace.reading, np.nan_to_num(continuous(trace.repaired, period) - trace.repaired)
    remark, trace = ", unwrapped" * bool(shift.any()), trace.plus(shift)
    if period and close_up and known.sum() > 2:  # off nominal frequency, an angle's slope would hide all else
        drift = np.polynomial.Polynomial.fit(trace.frame[known], trace.repaired[known], 1)(trace.frame)
        if 3 * np.ptp((trace.repaired - drift)[known]) < np.ptp(trace.repaired[known]):
            remark, trace = ", less its drift", trace.plus(-drift)
    replaced, blue = known & (trace.flag != Flag.KEPT), COLOURS[Flag.FILLED]
    joined = np.convolve(replaced, np.ones(3), "full")[1:-1] > 0  # a fill is drawn out to the readings beside it
    dots = ".-" if len(time) <= _CLOSE else "-"
    kept = np.where(replaced, np.nan, trace.repaired)
    axes.plot(time, kept, dots, c=COLOURS[Flag.KEPT], lw=0.9, ms=3, label="reading")
    if replaced.any():
        axes.fill_between(time, trace.lower, trace.upper, list(joined), color=blue, alpha=0.25, lw=0, label="interval")
        axes.plot(time, np.where(joined, trace.repaired, np.nan), color=blue, lw=1.2, label="repair")
    if not known.all():
        grey, height = COLOURS[Flag.UNRECOVERABLE], axes.get_xaxis_transform()
        axes.fill_between(time, 0, 1, (~known).tolist(), label="left empty", color=grey, alpha=0.25, transform=height)
    if (doubted := known & ~replaced & (trace.doubt >= DOUBTFUL) & (trace.doubt < CLEARLY_BAD)).any():
        axes.plot(time[doubted], trace.repaired[doubted], ".", color=DOUBTED, ms=4, label="doubted")
    if (bad := (trace.doubt >= CLEARLY_BAD) & ~np.isnan(trace.reading)).any():
        near = np.where(known, trace.repaired + shortest(trace.reading - trace.repaired, period), trace.reading)
        _mark_bad(axes, time[bad], near[bad], read[bad])
    unit = f" ({channel.unit}{remark})" if channel.unit else ""
    axes.set_title((close_up or view.name(column)) + unit, loc="left", fontsize="medium", parse_math=False)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.locator_params(axis="y", nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize="small")
    axes.xaxis.get_offset_text().set_fontsize("x-small")


def _mark_bad(axes: Axes, time: np.ndarray, shown: np.ndarray, read: np.ndarray) -> None:
    """A reading that is off the scale is an arrowhead on the edge. The furthest on each side has its value."""
    (low, high), red = axes.get_ylim(), COLOURS[Flag.CORRECTED]
    beyond = np.array([shown - high, low - shown]) / (high - low)
    if (near := beyond.max(axis=0) <= _BEYOND).any():
        axes.plot(time[near], shown[near], "x", color=red, ms=4, label="bad reading")
    (low, high), edge = axes.get_ylim(), axes.get_xaxis_transform()
    above, below = off = beyond > _BEYOND
    axes.set_ylim(low - 0.2 * (high - low) * below.any(), high + 0.2 * (high - low) * above.any())
    for rows, far, height, head in zip(off, beyond, (0.95, 0.05), "^v", strict=True):
        if rows.any():
            axes.plot(time[rows], np.full(rows.sum(), height), head, c=red, ms=5, transform=edge, label="off the scale")
            # Beside the last or the first arrowhead, where it covers none.
            left, right = axes.get_xlim()
            first, last = ((axes.convert_xunits(time[rows][k]) - left) / (right - left) for k in (0, -1))
            side = 1 if last < 0.7 else -1 if first > 0.3 else 0
            lead = "" if np.ptp(read[rows]) == 0 else "up to " if head == "^" else "down to "
            place, offset = ((0.5, last, first)[side], height), (6 * side, 0 if side else 9 - 20 * height)
            style = {"ha": ("center", "left", "right")[side], "va": "center", "color": red, **_REMARK}
            axes.annotate(f"{lead}{read[far.argmax()]:.7g}", place, offset, "axes fraction", "offset points", **style)


def _most_damaged(cells: RepairedCells, view: View) -> list[int]:
    """The most damaged channel of each quantity comes before the second of any."""
    counts = (cells.replaced() | (cells.bad_probability >= DOUBTFUL)).sum(axis=0)
    order = np.argsort(-counts, kind="stable")
    quantities = [view.channels[column].quantity for column in order]
    damaged = counts[order] > 0
    ranks = [(not damaged[place], quantities[:place].count(quantity)) for place, quantity in enumerate(quantities)]
    return sorted(int(order[place]) for place in sorted(range(len(order)), key=ranks.__getitem__)[:_PANELS])
