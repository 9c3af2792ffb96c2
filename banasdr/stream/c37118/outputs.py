"""Repaired frames as CSV, and as rows of the changes file."""

import csv
import io
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from banasdr.flags import Flag
from banasdr.io.c37118.data import Layout
from banasdr.io.c37118.table import channels_of, columns_of
from banasdr.io.cells import as_text
from banasdr.io.changes import ChangeLog, Changes, Edits
from banasdr.io.status import STAT
from banasdr.io.time.grid import SECOND
from banasdr.stream.c37118.conditioner import Repaired
from banasdr.stream.noting import noted


def _instants(layout: Layout, repaired: Repaired) -> np.ndarray:
    return np.array([round(layout.config.time_of(frame) * SECOND) for frame in repaired.frames], "datetime64[ns]")


class Table:
    """A row for each frame, under a new header wherever the columns change."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write, self._names = write, list[str]()

    def configure(self, layout: Layout) -> None:
        columns = columns_of(layout)
        self._layout = layout
        self._order = [column.at + len(layout.fields) * (column.role != "channel") for column in columns]
        # Nine digits give back any 32-bit float.
        self._row = "".join(",0x%04X" if column.role == "status" else ",%.9g" for column in columns)
        if self._names != (names := ["time", *(as_text(column.name) for column in columns)]):
            csv.writer(header := io.StringIO(), lineterminator="\n").writerow(names)
            self._names = names
            self._write(header.getvalue())

    def put(self, repaired: Repaired) -> None:
        layout, words = self._layout, repaired.after.astype(object)
        # Text can leave a digital word empty, and one part of a phasor.
        unknown = (repaired.before[:, layout.stat_at] & STAT.absent > 0)[:, layout.digital_pmu]
        words[:, layout.digital_at] = np.where(unknown, np.nan, words[:, layout.digital_at])
        values = np.where(repaired.verdicts.flags == Flag.KEPT.value, repaired.verdicts.repaired, np.nan)
        values = np.where(np.isnan(values), layout.decode(repaired.after), values)
        stamps = np.datetime_as_string(_instants(layout, repaired) + np.timedelta64(500, "ns"), "us", "UTC")
        rows = zip(stamps, np.hstack([values, words])[:, self._order], strict=True)
        self._write("".join(f"{stamp}{self._row % tuple(row)}\n" for stamp, row in rows).replace("nan", ""))


class Log:
    def __init__(self, file: BinaryIO) -> None:
        self._log, self._frames = ChangeLog(file, (), lambda frames: self._times.take(frames - self._frames)), 0
        self._times = pa.nulls(0)

    def configure(self, layout: Layout) -> None:
        self._layout = layout
        self._log.name_channels(channels_of(layout))

    def put(self, repaired: Repaired) -> None:
        layout, verdicts = self._layout, repaired.verdicts
        reasons, doubt = noted(verdicts, repaired.told)
        if reasons.any():
            self._times = pa.array(_instants(layout, repaired), pa.timestamp("ns", "UTC"))
            at = row, field = np.nonzero(reasons)
            old, new = (layout.decode(words)[at] for words in (repaired.before, repaired.after))
            cells = verdicts.flags[at], reasons[at], old, new, verdicts.lower[at], verdicts.upper[at], doubt[at]
            self._log.add(
                Changes(self._frames + row, self._times.take(row), field, *cells, pa.nulls(len(row), "string"))
            )
            self._add_words(repaired)
        self._frames += len(repaired.frames)

    def _add_words(self, repaired: Repaired) -> None:
        """Those of a lost frame replace nothing."""
        layout = self._layout
        if not (moved := (repaired.before != repaired.after) & repaired.present[:, None]).any():
            return
        for column in columns_of(layout):
            if column.role != "channel" and (rows := np.flatnonzero(moved[:, column.at])).size:
                old, new = (pa.array(words[rows, column.at]) for words in (repaired.before, repaired.after))
                self._log.add_edits(Edits(column.name, "marked", "repair", self._frames + rows, old, new))
