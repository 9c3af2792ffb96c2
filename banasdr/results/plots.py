"""Pictures of a repair: readings, fills, their band, and flags."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from banasdr.channels import Channel
from banasdr.flags import CLEARLY_BAD, Flag
from banasdr.prepare.timeline import Timeline, naive
from banasdr.repair.cells import RepairedCells
from banasdr.repair.settings import Settings
from banasdr.selection import Selection, find_channels
from banasdr.series.angles import continuous

COLOURS = {Flag.KEPT: "#39424e", Flag.FILLED: "#1f77d0", Flag.CORRECTED: "#d9480f", Flag.UNRECOVERABLE: "#8d939c"}
_PANELS = 6


class ChannelTrace(NamedTuple):
    """One channel over consecutive frames."""

    frame: np.ndarray
    reading: np.ndarray
    repaired: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    flag: np.ndarray
    bad: np.ndarray

    @classmethod
    def of(cls, cells: RepairedCells, column: int, level: float = 0.9) -> "ChannelTrace":
        where = np.zeros(cells.flags.shape, bool)
        where[:, column] = True
        reading, flag = cells.segment.values[where], cells.flags[where]
        repaired = np.where(flag == Flag.KEPT, reading, cells.mean[where])
        bad = cells.bad_probability[where] >= CLEARLY_BAD
        return cls(np.asarray(cells.frames), reading, repaired, *cells.interval(level, where), flag, bad)


def plot_repair(
    cells: RepairedCells,
    timeline: Timeline,
    settings: Settings,
    channels: Selection | None,
    level: float,
    figure: Figure,
) -> Figure:
    columns = _most_damaged(cells, settings) if channels is None else find_channels(channels, settings.channels, "plot")
    traces = [(settings.channels[column], ChannelTrace.of(cells, column, level)) for column in columns]
    return plot_traces(traces, timeline, level, figure, same_time=True)


def plot_traces(
    traces: Sequence[tuple[Channel, ChannelTrace]],
    timeline: Timeline,
    level: float,
    figure: Figure,
    same_time: bool = False,
) -> Figure:
    if not traces:
        figure.text(0.5, 0.5, "Nothing was filled or corrected.", ha="center")
        return figure
    across = 1 if same_time or len(traces) == 1 else 2
    down = -(-len(traces) // across)
    figure.set_size_inches(10, 0.8 + (1.5 if same_time else 2.2) * down)
    figure.set_layout_engine("constrained")
    panels = figure.subplots(down, across, sharex=same_time, squeeze=False).ravel()
    for axes, (channel, trace) in zip(panels, traces, strict=False):
        _draw(axes, channel, trace, timeline, level)
    for axes in panels[len(traces) :]:
        axes.remove()
    entries = {
        label: mark for axes in figure.axes for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=len(entries), frameon=False)
    figure.supxlabel(timeline.caption(), fontsize="medium")
    return figure


def time_axis(axes: Axes, timeline: Timeline, frames: np.ndarray) -> np.ndarray:
    """Set up the axis, and return where these frames lie on it."""
    labels = timeline.labels(frames)
    axes.margins(x=0)
    if labels.dtype.kind != "M":
        return np.asarray(labels.total_seconds() if labels.dtype.kind == "m" else labels)
    axes.xaxis_date(labels.tz)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator(), tz=labels.tz))
    return naive(labels)[0]


def _draw(axes: Axes, channel: Channel, trace: ChannelTrace, timeline: Timeline, level: float) -> None:
    time, known = time_axis(axes, timeline, trace.frame), ~np.isnan(trace.repaired)
    shift = np.nan_to_num(continuous(trace.repaired, channel.period or 0) - trace.repaired)
    repaired, replaced = trace.repaired + shift, known & (trace.flag != Flag.KEPT)
    joined = np.convolve(replaced, np.ones(3), "full")[1:-1] > 0  # a fill is drawn out to the readings beside it
    blue = COLOURS[Flag.FILLED]
    axes.plot(time, np.where(replaced, np.nan, repaired), color=COLOURS[Flag.KEPT], lw=0.9, label="reading")
    if replaced.any():
        lower, upper = (np.where(replaced, bound + shift, repaired) for bound in (trace.lower, trace.upper))
        axes.fill_between(
            time, lower, upper, joined.tolist(), color=blue, alpha=0.22, lw=0, label=f"{level:.0%} interval"
        )
        axes.plot(time, np.where(joined, repaired, np.nan), color=blue, lw=1.2, label="repair")
    if trace.bad.any():
        # A wild reading is shown at the edge, so that it does not flatten the picture.
        low, high = axes.get_ylim()
        shown = np.clip((trace.reading + shift)[trace.bad], low - 0.2 * (high - low), high + 0.2 * (high - low))
        axes.plot(time[trace.bad], shown, "x", color=COLOURS[Flag.CORRECTED], ms=4, label="bad reading")
    if not known.all():
        grey, height = COLOURS[Flag.UNRECOVERABLE], axes.get_xaxis_transform()
        axes.fill_between(time, 0, 1, (~known).tolist(), label="left empty", color=grey, alpha=0.25, transform=height)
    unit = f" ({channel.unit}{', unwrapped' if shift.any() else ''})" if channel.unit else ""
    axes.set_title(channel.name[:70] + unit, loc="left", fontsize="medium", parse_math=False)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize="small")


def _most_damaged(cells: RepairedCells, settings: Settings) -> list[int]:
    """The most damaged channel of each quantity comes before the second of any."""
    order = np.argsort(-cells.replaced().sum(axis=0), kind="stable")
    quantities = [settings.channels[column].quantity for column in order]
    damaged = np.any(cells.replaced(), axis=0)[order]
    ranks = [(not damaged[place], quantities[:place].count(quantity)) for place, quantity in enumerate(quantities)]
    return sorted(int(order[place]) for place in sorted(range(len(order)), key=ranks.__getitem__)[:_PANELS])
