"""A DataFrame's cells, read as those of the file that it came from."""

from collections.abc import Sequence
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
from banasdr.io.columns import holds_readings, is_none, select, unit_of_cells
from banasdr.io.declared import take_out
from banasdr.io.header import Header
from banasdr.io.options import ReadOptions
from banasdr.io.readings import HUGE, markers
from banasdr.io.source import Source
from banasdr.io.status import Status
from banasdr.io.status_columns import cover, gather_stations, is_status
from banasdr.naming import describe

OPTIONS = ("missing", "status", "sync_lost")
"""The fields of `ReadOptions` that apply."""
_SAMPLE_ROWS = 5000


def passing(frame: pd.DataFrame, names: Sequence[str], options: ReadOptions) -> list[int]:
    """The columns that hold no readings and would not survive as floats: text, lists, times, very large integers."""
    doubted = [k for k, dtype in enumerate(frame.dtypes) if dtype.kind not in "fbc"]
    source, found = _source(frame.iloc[:, doubted], [names[k] for k in doubted]), []
    given = () if is_none(options.status) else [names[k] for k in select(options.status, names)]
    for j, (k, channel) in enumerate(zip(doubted, describe(source.header.names), strict=True)):
        kind = frame.dtypes.iloc[k].kind
        if kind in "iu":
            found += [] if cells.fits_a_float(pa.array(frame.iloc[:, k])) else [k]
        elif kind in "Mm" or not (
            names[k] in given
            or (not options.status and is_status(source, j, channel))
            or holds_readings(source, j, channel, source.head.column(j), options)
        ):
            found.append(k)
    return found


def decode(
    frame: pd.DataFrame, names: Sequence[str], options: ReadOptions
) -> tuple[NDArray[np.float64], NDArray[np.uint8], tuple[Channel, ...]]:
    """The readings and the reason against each, both (row, column); and a channel for every column."""
    table = (source := _source(frame, names)).head
    (channels, status), kinds = _find_status(source, describe(names), options), [own.kind for own in frame.dtypes]
    # These keep their place among the channels, and so the shape of the results. Like STAT words, they are left alone.
    codes = [k for k, own in enumerate(channels) if _holds_codes(source, k, own, kinds[k], options)]
    for k in codes if len(codes) < len(channels) else ():
        channels[k] = replace(channels[k], quantity="other", unit=STATUS_UNIT)
    status = [replace(stat, channels=tuple(k for k in stat.channels if not channels[k].is_status)) for stat in status]
    words = {stat.column: stat.decode(table.column(stat.column)) for stat in status}
    values = np.empty(frame.shape[::-1])
    reasons = np.zeros(values.shape, np.uint8)
    for k, column in enumerate(table.columns):
        if k in words and cells.is_text(column):
            values[k] = np.where(cells.truth(column.is_valid()), words[k], np.nan)
            continue
        values[k], marked = cells.parse(column, unit=unit_of_cells(column))
        if marked is not None:
            cells.check_words(column, marked, names[k], options.missing)
            reasons[k, marked] = Reason.MISSING_MARKER
    # Unlike a file, a table in memory may be in any unit, however small; and an infinity in it is a mistake.
    beyond, largest = [], np.finfo(float).max
    for sample in abs(values[:, :_SAMPLE_ROWS]):
        beyond.append([(-largest, -HUGE), (HUGE, largest)] if (sample > HUGE).sum() < (sample < 1e20).sum() else [])
    ranges = [
        [] if channel.is_status else [*markers(channel, row[:_SAMPLE_ROWS], options), *huge]
        for channel, row, huge in zip(channels, values, beyond, strict=True)
    ]
    if values.size:
        take_out(values, reasons, channels, ranges, [(stat, words[stat.column]) for stat in status], options)
    return values.T, reasons.T, tuple(channels)


def _holds_codes(source: Source, index: int, channel: Channel, kind: str, options: ReadOptions) -> bool:
    """Whether a column that is not of floats holds flags, ids, counters or nothing, which a file would pass through."""
    column = source.head.column(index)
    if kind == "f" or channel.is_status:
        return False
    empty = channel.quantity == "other" and column.null_count == len(column)
    # Reversed, since only its name makes a ramp a counter here: a table in memory may be a made-up signal.
    return kind == "b" or empty or not holds_readings(source, index, channel, column[::-1], options)


def _source(frame: pd.DataFrame, names: Sequence[str]) -> Source:
    table = cells.table_of(_cells(column, name) for name, (_, column) in zip(names, frame.items(), strict=True))
    return Source(Path(), "table", Header.of(names), table)


def _find_status(
    source: Source, described: Sequence[Channel], options: ReadOptions
) -> tuple[list[Channel], list[Status]]:
    """Every column is a channel here: the channels at their stations, and the STAT words among them."""
    names, columns = source.header.names, range(len(described))
    if options.status:
        found = [] if is_none(options.status) else sorted(select(options.status, names))
    else:
        found = [k for k in columns if is_status(source, k, described[k])]
    measured = [k for k in columns if k not in found]
    words_of = cover(source, names, found, measured, [described[k] for k in measured]) if measured else ()
    stations = dict(zip(measured, gather_stations([described[k] for k in measured], words_of), strict=True))
    channels = [
        replace(channel, station=stations[k]) if k in stations else replace(channel, quantity="other", unit=STATUS_UNIT)
        for k, channel in enumerate(described)
    ]
    return channels, [replace(stat, channels=tuple(measured[j] for j in stat.channels)) for stat in words_of]


def _cells(column: pd.Series, name: str) -> pa.Array:
    if column.dtype.kind == "c":
        raise InputError(
            f"column {name!r} holds {column.dtype}, not real numbers (give a phasor as a magnitude and an angle)"
        )
    if column.dtype.kind in "fiub":
        return pa.array(column.to_numpy(float, na_value=np.nan), from_pandas=True)
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
