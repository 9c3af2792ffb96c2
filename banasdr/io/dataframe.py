"""A DataFrame's cells, read as those of the file that it came from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from banasdr.channels import Channel
from banasdr.errors import InputError
from banasdr.flags import Reason
from banasdr.io import cells
from banasdr.io.columns import find_status
from banasdr.io.declared import take_out
from banasdr.io.header import Header
from banasdr.io.options import ReadOptions
from banasdr.io.readings import HUGE, markers
from banasdr.io.source import Source
from banasdr.naming import describe

OPTIONS = ("missing", "status", "sync_lost")
"""The fields of `ReadOptions` that apply."""
_SAMPLE_ROWS = 5000


def decode(
    frame: pd.DataFrame, names: Sequence[str], options: ReadOptions
) -> tuple[NDArray[np.float64], NDArray[np.uint8], tuple[Channel, ...]]:
    """The readings and the reason against each, both (row, column); and a channel for every column."""
    table = cells.table_of(_cells(column, name) for name, (_, column) in zip(names, frame.items(), strict=True))
    blank = ("",) * len(names)
    source = Source(Path(), "table", Header(tuple(names), blank, blank, []), table[:_SAMPLE_ROWS])
    channels, status = find_status(source, describe(names), options)
    words = {stat.column: stat.decode(table.column(stat.column)) for stat in status}
    values = np.empty(frame.shape[::-1])
    reasons = np.zeros(values.shape, np.uint8)
    for k, column in enumerate(table.columns):
        if k in words and cells.is_text(column):
            values[k] = np.where(cells.truth(column.is_valid()), words[k], np.nan)
            continue
        values[k], marked = cells.parse(column)
        if marked is not None:
            if np.isnan(values[k]).all() and channels[k].quantity == "other":
                raise InputError(f"column {names[k]!r} holds text or other objects, not numbers")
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
        take_out(values, reasons, channels, ranges, [(stat.channels, words[stat.column]) for stat in status], options)
    return values.T, reasons.T, tuple(channels)


def _cells(column: pd.Series, name: str) -> pa.Array:
    if column.dtype.kind in "cMm":
        raise InputError(
            f"column {name!r} holds {column.dtype}, not real numbers (give a phasor as a magnitude and an angle)"
        )
    if column.dtype.kind in "fiub":
        return pa.array(column.to_numpy(float, na_value=np.nan), from_pandas=True)
    return pa.array(column.astype("string").to_numpy(object, na_value=None), pa.string())
