"""The report on a repair: a verdict, the damage, the least certain repairs, and the validation."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from banasdr.defaults import MIN_READINGS
from banasdr.flags import Flag
from banasdr.io.paths import PathLike
from banasdr.naming import plural
from banasdr.prepare.timeline import Timeline, spell_time
from banasdr.repair.cells import RepairedWindow
from banasdr.repair.options import record_engine
from banasdr.repair.settings import Settings
from banasdr.repair.validation import LEAST_COVERAGE, overall
from banasdr.results.page import Markup, Table, bullets, write_page
from banasdr.results.plots import COLOURS, DOUBTED, Digest, View, plot_traces, save_figure, time_axis
from banasdr.results.summary import Summary

_BINS = 450
_MOST_VAGUE = 0.1
_NAMED_ROWS = 60
_COLOURS = COLOURS | {Flag.KEPT: DOUBTED}
_WORDS = {Flag.KEPT: "doubted", Flag.FILLED: "filled", Flag.CORRECTED: "corrected", Flag.UNRECOVERABLE: "left empty"}
_GAPS = {"station": ("PMU", "{}"), "start": ("From", "{}"), "frames": ("Frames", "{:,}"), "why": ("Why", "{}")}
_VALIDATION = {
    "lost": ("Lost", "{}"),
    "frames": ("Frames", "{}"),
    "seconds": ("Seconds", "{:.2f}"),
    "cells": ("Cells hidden", "{:,}"),
    "error": ("Error", "{:.3f}"),
    "line_error": ("Straight line's", "{:.3f}"),
    "gain": ("Gain", "{:.2f}×"),
    "coverage": ("Coverage", "{:.0%}"),
}
_CHANNELS = {
    "channel": ("Channel", "{}"),
    "unit": ("Unit", "{}"),
    **{name: (name.capitalize(), "{:,}") for name in ("kept", "filled", "corrected")},
    "unrecoverable": ("Left empty", "{:,}"),
    "doubtful": ("Doubted", "{:,}"),
    "longest_gap": ("Longest gap", "{:.2f} s"),
    "half_width_90": ("90% interval", "±{:.3g}"),
}
_ON_MAP = "Each mark is {}. The darker it is, the more of those readings were affected."
_ON_VALIDATION = (
    "Intact readings were hidden and repaired. Error is in units of each channel's own variation. Gain is a straight "
    "line's error over the repair's. Coverage should be near 90%. A gap that hides the start of an event is harder "
    "than these."
)
_ON_CHANNELS = "Counts of cells. The interval is the average over a channel's repairs, in its own unit."


class Report:
    """Gathers what it needs piece by piece, in constant memory."""

    def __init__(self, settings: Settings, timeline: Timeline) -> None:
        self._view, self._bin = View.of(settings.channels, timeline), -(-timeline.frames // _BINS)
        self._digest, self._pictures = Digest(self._view), list[str]()
        self._counts = np.zeros((len(Flag), -(-timeline.frames // self._bin), len(settings.channels)), int)
        """(flag, bin of time, channel). Of the kept cells, only the doubted are counted."""

    def add(self, piece: RepairedWindow) -> None:
        row, column = np.nonzero((cells := piece.cells).reasons)
        np.add.at(self._counts, (cells.flags[row, column], (row + cells.segment.start) // self._bin, column), 1)
        self._digest.add(cells)

    def draw(self) -> list[str]:
        """A caller may do this ahead of `write`, while the validation runs."""
        repairs = "Nothing was filled or corrected."
        if traces := self._digest.least_certain():
            repairs = _image(plot_traces(traces, self._view, Figure()), "The least certain repairs, with their bands")
        self._pictures = [_image(self._availability(), "Map of the damage over time and channels"), repairs]
        return self._pictures

    def write(
        self, path: PathLike, title: str, summary: Summary, validation: pd.DataFrame, notes: Sequence[str] = ()
    ) -> None:
        settings, timeline, gaps = summary.settings, self._view.timeline, summary.gaps.doubtful()[:_NAMED_ROWS]
        first, last = map(spell_time, timeline.labels([0, timeline.frames - 1]))
        extent = (
            f"{plural(len(settings.channels), 'channel')}, {timeline.frames:,} frames at {timeline.rate:.6g} a second. "
            f"{timeline.caption()}: {first} to {last}."
        )
        mark = "one frame" if self._bin == 1 else f"{self._bin / timeline.rate:.3g} s"
        damage, repairs = self._pictures or self.draw()
        sections = [
            ("Doubtful gaps, longest first", "", _table(gaps.assign(start=gaps.start.map(spell_time)), _GAPS)),
            ("Availability", _ON_MAP.format(mark), damage),
            ("Least certain repairs", "", repairs),
            ("Self-validation", _ON_VALIDATION, _table(validation, _VALIDATION) or overall(validation)),
            ("Channels", _ON_CHANNELS, _table(summary.table(), _CHANNELS)),
            ("How it was read", "", bullets(notes)),
        ]
        engine, (verdict, sound) = record_engine(settings.engine), _verdict(summary, validation)
        rules = {key: getattr(settings, key) for key in ("bad_data", "max_gap", "max_outage", "seed")}
        footer = f", model {engine['model']}" + "".join(
            f", {key}={value}" for key, value in (engine["options"] | rules).items()
        )
        lines = [verdict, *summary.lines(), overall(validation)]
        write_page(path, f"Repair of {title}", extent, lines, sound, sections, footer)

    def _availability(self) -> Figure:
        channels, timeline = self._view.channels, self._view.timeline
        picture = np.full((*self._counts.shape[1:], 3), 0.95)
        for flag in _WORDS:
            share = self._counts[flag][..., None] / self._bin
            strength = np.where(share > 0, 0.3 + 0.7 * np.sqrt(share), 0)  # a single cell must still show
            picture += strength * (np.array(to_rgb(_COLOURS[flag])) - picture)
        rows = range(0, len(channels), -(-len(channels) // _NAMED_ROWS))
        names, height = [channels[row].name[:40] for row in rows], 1.2 + 0.15 * max(len(rows), 4)
        # In inches. A layout engine would draw all the names once more to measure them.
        left, figure = 0.3 + 0.085 * max(map(len, names)), Figure((10, height))
        axes = figure.add_axes((left / 10, 0.6 / height, 0.97 - left / 10, 1 - 1.05 / height))
        edges = time_axis(axes, timeline, np.arange(len(picture) + 1) * self._bin)
        axes.pcolormesh(edges, np.arange(len(channels) + 1) - 0.5, picture.swapaxes(0, 1).clip(0, 1), rasterized=True)
        axes.set_yticks(rows, names, fontsize="small", parse_math=False)
        axes.invert_yaxis()
        axes.set_xlabel(timeline.caption())
        keys = [Patch(color="0.95", label="kept"), *(Patch(color=_COLOURS[k], label=_WORDS[k]) for k in _WORDS)]
        figure.legend(handles=keys, loc="upper center", ncols=len(keys), frameon=False)
        return figure


def _verdict(summary: Summary, validation: pd.DataFrame) -> tuple[str, bool]:
    doubtful, empty = len(summary.gaps.doubtful()), summary.flags[Flag.UNRECOVERABLE].sum()
    bad, doubted = summary.reasons["BAD"].total(), summary.reasons["DOUBTFUL"].total()
    sick = len({each.station for each in summary.watch.findings}) if summary.watch else 0
    replaced, vague = summary.replaced.sum(), summary.vague.sum()
    checked = replaced and not validation.empty
    cautions = {
        f"{plural(doubtful, 'gap')} filled, but doubtful": doubtful,
        "some of its time is in no file that could be read": summary.holes,
        f"{empty:,} cells were left empty": empty,
        f"{bad:,} bad readings were kept": bad,
        f"{plural(doubted, 'reading')} in doubt, and kept": doubted,
        f"a lasting fault in {plural(sick, 'PMU')}": sick,
        "errors are so dense that others may remain": summary.dense,
        "the recording is too short to check": summary.frames + summary.absent < MIN_READINGS,
        f"{vague:,} repairs say little more than an average": vague > _MOST_VAGUE * replaced,
        "some fits failed or did not settle": summary.errors or summary.unconverged,
        "there was too little intact data to check the repairs": replaced and not checked,
        "the intervals were too narrow on hidden data": checked and validation["coverage"].mean() < LEAST_COVERAGE,
        "a straight line did better on hidden data": checked and np.log(validation["gain"]).mean() < 0,
    }
    if any(cautions.values()):
        return f"Use with care: {'; '.join(caution for caution, holds in cautions.items() if holds)}.", False
    if replaced:
        return "Every gap was filled, and the method held up on this recording's own hidden data.", True
    if summary.lent:
        return "Every gap was filled from an overlapping file.", True
    return "The recording is complete, and no reading was changed.", True


def _image(figure: Figure, description: str) -> Markup:
    save_figure(figure, picture := io.BytesIO(), "png")
    data = base64.b64encode(picture.getvalue()).decode()
    return Markup(f'<img alt="{description}" src="data:image/png;base64,{data}">')


def _table(table: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> Markup:
    rows = [
        ["" if pd.isna(row[name]) else form.format(row[name]) for name, (_, form) in columns.items()]
        for row in table.reset_index().to_dict("records")
    ]
    return Table([title for title, _ in columns.values()], rows).html()
