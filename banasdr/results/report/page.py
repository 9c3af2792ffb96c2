"""Fill in the report's page. Every piece of text is escaped, and every picture is inlined."""

import base64
import io
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from os import PathLike
from string import Template

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from banasdr import __version__
from banasdr.defaults import MIN_READINGS
from banasdr.flags import Flag
from banasdr.io.paths import atomic_path
from banasdr.naming import plural
from banasdr.prepare.timeline import spell_time
from banasdr.repair.engines import record_engine
from banasdr.repair.validation import LEAST_COVERAGE, overall
from banasdr.results.plots import COLOURS, DOUBTED, plot_traces, save_figure, time_axis
from banasdr.results.report.digest import Digest
from banasdr.results.summary import Summary

_MOST_VAGUE = 0.1
_NAMED_ROWS = 60
_COLOURS = COLOURS | {Flag.KEPT: DOUBTED}
_WORDS = {Flag.KEPT: "doubted", Flag.FILLED: "filled", Flag.CORRECTED: "corrected", Flag.UNRECOVERABLE: "left empty"}


def write_report(
    path: str | PathLike,
    title: str,
    summary: Summary,
    digest: Digest,
    validation: pd.DataFrame,
    notes: Sequence[str] = (),
    pictures: dict[str, str] | None = None,
) -> None:
    settings, timeline = summary.settings, digest.view.timeline
    first, last = map(spell_time, timeline.labels([0, timeline.frames - 1]))
    verdict, sound = _verdict(summary, validation)
    engine = record_engine(settings.engine)
    options = {
        **engine["options"],
        **{key: getattr(settings, key) for key in ("bad_data", "max_gap", "max_outage", "seed")},
    }
    text = {
        "title": title,
        "extent": f"{len(settings.channels):,} channels, {timeline.frames:,} frames at {timeline.rate:.6g} a second. "
        f"{timeline.caption()}: {first} to {last}.",
        "tone": "" if sound else "caution",
        "verdict": verdict,
        "bin": "one frame" if digest.bin_frames == 1 else f"{digest.bin_frames / timeline.rate:.3g} s",
        "settings": f"banasdr {__version__}, model {engine['model']}, "
        + ", ".join(f"{key}={value}" for key, value in options.items()),
    }
    markup = {
        "lines": _list([*summary.lines(), overall(validation)]),
        "notes": f"<h2>How it was read</h2>{_list(notes)}" if notes else "",
        "gaps": _gap_table(summary),
        **(pictures or draw_pictures(digest)),
        "validation": _validation_table(validation),
        "channels": _channel_table(summary),
    }
    template = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    with atomic_path(path) as scratch:
        scratch.write_text(template.substitute({key: escape(item) for key, item in text.items()}, **markup), "utf-8")


def draw_pictures(digest: Digest) -> dict[str, str]:
    """The page's images, for a caller that has time to draw them before the validation is done."""
    repairs = "<p>Nothing was filled or corrected.</p>"
    if traces := digest.least_certain():
        repairs = _image(plot_traces(traces, digest.view, Figure()), "The least certain repairs, with their bands")
    availability = _image(_availability(digest), "Map of the damage over time and channels")
    return {"availability": availability, "repairs": repairs}


def _verdict(summary: Summary, validation: pd.DataFrame) -> tuple[str, bool]:
    cautions = []
    if doubtful := len(summary.gaps.doubtful()):
        cautions.append(f"{plural(doubtful, 'gap')} filled, but doubtful")
    if empty := summary.flags[Flag.UNRECOVERABLE].sum():
        cautions.append(f"{empty:,} cells were left empty")
    if bad := summary.count("BAD"):
        cautions.append(f"{bad:,} bad readings were kept")
    if doubted := summary.count("DOUBTFUL"):
        cautions.append(f"{plural(doubted, 'reading')} in doubt, and kept")
    if summary.watch and (sick := {each.station for each in summary.watch.findings}):
        cautions.append(f"a lasting fault in {plural(len(sick), 'PMU')}")
    if summary.dense:
        cautions.append("errors are so dense that others may remain")
    if summary.frames + summary.absent < MIN_READINGS:
        cautions.append("the recording is too short to check")
    if summary.vague.sum() > _MOST_VAGUE * summary.replaced.sum():
        cautions.append(f"{summary.vague.sum():,} repairs say little more than an average")
    if summary.errors or summary.unconverged:
        cautions.append("some fits failed or did not settle")
    if summary.replaced.any() and validation.empty:
        cautions.append("there was too little intact data to check the repairs")
    elif summary.replaced.any():
        if validation["coverage"].mean() < LEAST_COVERAGE:
            cautions.append("the intervals were too narrow on hidden data")
        if np.log(validation["gain"]).mean() < 0:
            cautions.append("a straight line did better on hidden data")
    if cautions:
        return f"Use with care: {'; '.join(cautions)}.", False
    if summary.replaced.any():
        return "Every gap was filled, and the method held up on this recording's own hidden data.", True
    return "The recording is complete, and no reading was changed.", True


def _availability(digest: Digest) -> Figure:
    channels, timeline = digest.view.channels, digest.view.timeline
    picture = np.full((*digest.counts.shape[1:], 3), 0.95)
    for flag in _WORDS:
        share = digest.counts[flag][..., None] / digest.bin_frames
        strength = np.where(share > 0, 0.3 + 0.7 * np.sqrt(share), 0)  # a single cell must still show
        picture += strength * (np.array(to_rgb(_COLOURS[flag])) - picture)
    rows = range(0, len(channels), -(-len(channels) // _NAMED_ROWS))
    names, height = [channels[row].name[:40] for row in rows], 1.2 + 0.15 * max(len(rows), 4)
    # In inches. A layout engine would draw all the names once more to measure them.
    left, figure = 0.3 + 0.085 * max(map(len, names)), Figure((10, height))
    axes = figure.add_axes((left / 10, 0.6 / height, 0.97 - left / 10, 1 - 1.05 / height))
    edges = time_axis(axes, timeline, np.arange(len(picture) + 1) * digest.bin_frames)
    axes.pcolormesh(edges, np.arange(len(channels) + 1) - 0.5, picture.transpose(1, 0, 2).clip(0, 1), rasterized=True)
    axes.set_yticks(rows, names, fontsize="small", parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel(timeline.caption())
    keys = [
        Patch(color="0.95", label="kept"),
        *(Patch(color=_COLOURS[flag], label=word) for flag, word in _WORDS.items()),
    ]
    figure.legend(handles=keys, loc="upper center", ncols=len(keys), frameon=False)
    return figure


def _list(lines: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"


def _image(figure: Figure, description: str) -> str:
    picture = io.BytesIO()
    save_figure(figure, picture, "png")
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'


def _gap_table(summary: Summary) -> str:
    if (gaps := summary.gaps.doubtful()[:_NAMED_ROWS]).empty:
        return ""
    columns = {"station": ("PMU", "{}"), "start": ("From", "{}"), "frames": ("Frames", "{:,}"), "why": ("Why", "{}")}
    table = _table(gaps.assign(start=gaps.start.map(spell_time)), columns)
    return f'<h2>Doubtful gaps, longest first</h2><div class="scroll">{table}</div>'


def _validation_table(validation: pd.DataFrame) -> str:
    if validation.empty:
        return ""
    columns = {
        "lost": ("Lost", "{}"),
        "frames": ("Frames", "{}"),
        "seconds": ("Seconds", "{:.2f}"),
        "cells": ("Cells hidden", "{:,}"),
        "error": ("Error", "{:.3f}"),
        "line_error": ("Straight line's", "{:.3f}"),
        "gain": ("Gain", "{:.2f}×"),
        "coverage": ("Coverage", "{:.0%}"),
    }
    return _table(validation, columns)


def _channel_table(summary: Summary) -> str:
    columns = {
        "channel": ("Channel", "{}"),
        "unit": ("Unit", "{}"),
        **{name: (name.capitalize(), "{:,}") for name in ("kept", "filled", "corrected")},
        "unrecoverable": ("Left empty", "{:,}"),
        "doubtful": ("Doubted", "{:,}"),
        "longest_gap": ("Longest gap", "{:.2f} s"),
        "half_width_90": ("90% interval", "±{:.3g}"),
    }
    return _table(summary.table(), columns)


def _table(table: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> str:
    table = table.reset_index()
    shown = {title: table[name].map(form.format, na_action="ignore") for name, (title, form) in columns.items()}
    return pd.DataFrame(shown).to_html(index=False, border=0, na_rep="", escape=True)
