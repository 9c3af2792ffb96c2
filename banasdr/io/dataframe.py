"""A DataFrame's cells, read as those of the file that it came from."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from banasdr.channels import STATUS_UNIT, Channel
from banasdr.errors import InputError
from banasdr.flags import Reason
from banasdr.io import cells
from banasdr.io.columns import SAMPLE_ROWS, holds_readings, status_columns, unit_of_cells
from banasdr.io.header import Header
from banasdr.io.options import ReadOptions
from banasdr.io.readings import HUGE, markers, take_out
from banasdr.io.source import Source
from banasdr.io.status import Status, cover
from banasdr.naming import describe

OPTIONS = ("missing", "status", "sync_lost")
"""The fields of `ReadOptions` that apply."""
_BEYOND = [(-np.finfo(float).max, -HUGE), (HUGE, np.finfo(float).max)]
"""Unlike in a file, an infinity is a mistake and no marker."""


def decode(
    frame: pd.DataFrame, options: ReadOptions
) -> tuple[list[int], tuple[Channel, ...], NDArray[np.float64], NDArray[np.uint8]]:
    """The columns that are channels, those channels, and their readings and reasons as (row, channel)."""
    names = [":".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    series = [column for _, column in frame.items()]
    source = Source(Path(), "table", Header.of(names), cells.table_of(map(_cells, series, names)))
    (found, status), columns, ranges = _find_channels(source, series, options), source.head.columns, []
    words = {stat.column: stat.decode(columns[stat.column]) for stat in status}
    values, reasons = np.empty((len(found), len(frame))), np.zeros((len(found), len(frame)), np.uint8)
    for j, k in enumerate(found):
        if k in words and cells.is_text(columns[k]):
            values[j] = np.where(cells.truth(columns[k].is_valid()), words[k], np.nan)
        else:
            values[j], marked = cells.parse(columns[k], unit=unit_of_cells(columns[k]))
            if marked is not None:
                cells.check_words(columns[k], marked, names[k], options.missing)
                reasons[j, marked] = Reason.MISSING_MARKER
        sample = values[j, :SAMPLE_ROWS]
        beyond = _BEYOND if (abs(sample) > HUGE).sum() < (abs(sample) < 1e20).sum() else []  # the unit may be tiny
        ranges.append([] if found[k].is_status else markers(found[k], sample, options) + beyond)
    channels = tuple(found.values())
    if values.size:
        take_out(values, reasons, channels, ranges, [(stat, words[stat.column]) for stat in status], options)
    return list(found), channels, values.T, reasons.T


def _find_channels(
    source: Source, series: list[pd.Series], options: ReadOptions
) -> tuple[dict[int, Channel], list[Status]]:
    """The channel of each column that has one, and the STAT words among them.

    Left out is what holds no readings and would not survive as floats: text, lists, times, very large integers. Flags,
    ids and counters keep their place, and so the shape of the results. Like STAT words, they are left alone.
    """
    names, described = source.header.names, describe(source.header.names)
    given, worded, measured, codes = status_columns(source, names, described, range(len(names)), options), [], [], []
    for k, (channel, column) in enumerate(zip(described, source.head.columns, strict=True)):
        kind = series[k].dtype.kind
        if kind in "Mm" or (kind in "iu" and not cells.fits_a_float(pa.array(series[k]))):
            continue
        if k in given:
            worded.append(k)
        elif kind in "fiub" or holds_readings(source, k, channel, column, options):
            measured.append(k)
            empty = channel.quantity == "other" and column.null_count == len(column)
            # Reversed, since only its name makes a ramp a counter here: a table in memory may be a made-up signal.
            if kind != "f" and (kind == "b" or empty or not holds_readings(source, k, channel, column[::-1], options)):
                codes.append(k)
    status, placed = cover(source, names, worded, measured, [described[k] for k in measured])
    found = {k: described[k] for k in sorted(worded + measured)} | dict(zip(measured, placed, strict=True))
    for k in worded + codes if len(codes) < len(found) else ():
        found[k] = replace(found[k], quantity="other", unit=STATUS_UNIT)
    place = {k: j for j, k in enumerate(found) if not found[k].is_status}
    covered = (tuple(place[measured[j]] for j in stat.channels if measured[j] in place) for stat in status)
    return found, [replace(stat, channels=own) for stat, own in zip(status, covered, strict=True)]


def _cells(column: pd.Series, name: str) -> pa.Array:
    if column.dtype.kind == "c":
        raise InputError(
            f"column {name!r} holds {column.dtype}, not real numbers (give a phasor as a magnitude and an angle)"
        )
    if column.dtype.kind in "Mm":
        return pa.nulls(len(column), pa.string())
    if column.dtype.kind in "fiub":
        return pa.array(column.to_numpy(float, na_value=np.nan), from_pandas=True)
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
