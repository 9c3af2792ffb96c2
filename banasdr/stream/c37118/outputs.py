"""Repaired frames as CSV, and as rows of the changes file."""

import csv
import io
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from banasdr.flags import Flag
from banasdr.io.c37118.data import Layout, Words
from banasdr.io.c37118.framing import Frame
from banasdr.io.cells import as_text
from banasdr.io.changes import ChangeLog, Edits
from banasdr.io.status import STAT
from banasdr.io.time.grid import SECOND
from banasdr.series.axes import Codes, Mask
from banasdr.stream.emission import Frames
from banasdr.stream.noting import noted


class Repaired(NamedTuple):
    """Consecutive frames on their way out. The arrays are (frame, field), or (frame, word)."""

    layout: Layout
    frames: list[Frame]
    present: Mask
    before: Words
    after: Words
    verdicts: Frames
    told: Codes
    """What each frame itself said against its readings."""

    def instants(self) -> np.ndarray:
        return np.array([round(self.layout.config.time_of(frame) * SECOND) for frame in self.frames], "datetime64[ns]")


class Table:
    """A row for each frame, under a new header wherever the columns change."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write, self._names = write, list[str]()

    def configure(self, layout: Layout) -> None:
        # Nine digits give back any 32-bit float.
        self._row = "".join(",0x%04X" if column.role == "status" else ",%.9g" for column in layout.columns)
        self._order = layout.order()
        if self._names != (names := ["time", *(as_text(column.name) for column in layout.columns)]):
            csv.writer(header := io.StringIO(), lineterminator="\n").writerow(names)
            self._names = names
            self._write(header.getvalue())

    def put(self, repaired: Repaired) -> None:
        layout, verdicts, words = repaired.layout, repaired.verdicts, repaired.after.astype(object)
        # Text can leave a digital word empty, and one part of a phasor.
        unknown = (repaired.before[:, layout.stat_at] & STAT.absent > 0)[:, layout.digital_pmu]
        words[:, layout.digital_at] = np.where(unknown, np.nan, words[:, layout.digital_at])
        kept = (verdicts.flags == Flag.KEPT.value) & ~np.isnan(verdicts.repaired)
        values = np.where(kept, verdicts.repaired, layout.decode(repaired.after))
        stamps = np.datetime_as_string(repaired.instants() + np.timedelta64(500, "ns"), "us", "UTC")
        rows = zip(stamps, np.hstack([values, words])[:, self._order], strict=True)
        self._write("".join(f"{stamp}{self._row % tuple(row)}\n" for stamp, row in rows).replace("nan", ""))


class Log:
    def __init__(self, file: BinaryIO) -> None:
        self._start, self._times = 0, pa.nulls(0)
        self._log = ChangeLog(file, (), lambda frames: self._times.take(frames - self._start))

    def configure(self, layout: Layout) -> None:
        self._log.name_channels(layout.channels())

    def put(self, repaired: Repaired) -> None:
        layout, _, present, before, after, verdicts, told = repaired
        if not (verdicts.reasons.any() or told.any()):
            return
        self._start, self._times = verdicts.start, pa.array(repaired.instants(), pa.timestamp("ns", "UTC"))
        self._log.add(noted(verdicts, told, layout.decode(before), layout.decode(after), self._times.take))
        moved = (before != after) & present[:, None]  # the words of a lost frame replace nothing
        for column in layout.columns if moved.any() else ():
            if column.role != "channel" and (rows := np.flatnonzero(moved[:, column.at])).size:
                old, new = (pa.array(words[rows, column.at]) for words in (before, after))
                self._log.add_edits(Edits(column.name, "marked", "repair", verdicts.start + rows, old, new))
