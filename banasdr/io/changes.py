"""The changes file: all that sets an output apart from its input. Files and streams write the same one."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from banasdr.channels import Channel
from banasdr.flags import Flag, Reason
from banasdr.io import cells
from banasdr.series.axes import PerCell


class Changes(NamedTuple):
    """The file's columns. Channels, flags and reasons are numbers here, and words there."""

    frame: PerCell
    time: pa.Array
    channel: PerCell
    flag: PerCell
    reason: PerCell
    old: PerCell
    new: PerCell
    lower_90: PerCell
    upper_90: PerCell
    bad_probability: PerCell
    text: pa.Array
    """What the cell held, where that is no number."""


class Edits(NamedTuple):
    """Changes that are no verdict on a reading: to a status word, a repeated row, or the file as a whole."""

    name: str
    flag: str
    reason: str
    frames: np.ndarray | None = None
    old: cells.Column | None = None
    new: cells.Column | None = None


Log = Callable[[Edits], object]


def ignore(edits: Edits) -> None:
    """A log for those who keep none."""


def remark(name: str, flag: str, reason: str, text: str = "") -> Edits:
    return Edits(name, flag, reason, old=pa.array([text or None], pa.string()))


class ChangeLog:
    def __init__(
        self, file: BinaryIO, channels: Sequence[Channel], times: Callable[[np.ndarray], pa.Array] | None = None
    ) -> None:
        self._times = times
        self.others: Counter[str] = Counter()
        """How many rows list something other than a repair, by flag."""
        self._file, reasons = file, {reason.value: reason.name.lower() for reason in Reason}
        self._words = {
            "flag": pa.array([flag.name.lower() for flag in Flag]),
            "reason": pa.array(list(map(reasons.get, range(max(reasons) + 1)))),
        }
        self.name_channels(channels)
        file.write(",".join(Changes._fields).encode() + b"\n")
        file.flush()

    def name_channels(self, channels: Sequence[Channel]) -> None:
        """Those that later changes count by."""
        self._words["channel"] = pa.array([cells.as_text(channel.name) for channel in channels])

    def add(self, changes: Changes) -> None:
        columns = changes._replace(bad_probability=np.round(changes.bad_probability, 4))._asdict()
        columns |= {name: words.take(columns[name]) for name, words in self._words.items()}
        self._write(columns)

    def add_edits(self, edits: Edits) -> None:
        count = next(len(part) for part in (edits.frames, edits.old) if part is not None)
        self.others += Counter({edits.flag: count} if edits.flag != "marked" else {})
        columns = dict.fromkeys(Changes._fields, pa.nulls(count))
        for key, word in zip(("channel", "flag", "reason"), (cells.as_text(edits.name), *edits[1:3]), strict=True):
            columns[key] = pa.repeat(pa.scalar(word or None, pa.string()), count)
        if edits.frames is not None:
            columns |= {"frame": edits.frames, "time": self._times(edits.frames) if self._times else columns["time"]}
        for key, column in (("new", edits.new), ("old", edits.old)):
            if column is not None and cells.is_numeric(column):
                columns[key] = cells.flat(column)
            elif column is not None and key == "old":
                texts = [None if cell is None else str(cell) for cell in column.to_pylist()]
                columns["text"] = pa.array(texts, pa.string())
        self._write(columns)

    def _write(self, columns: dict[str, object]) -> None:
        arrays = {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
        if arrays["text"].null_count < len(arrays["text"]):
            arrays["text"] = pc.replace_substring_regex(arrays["text"], r"^([=+\-@\t\r])", r"'\1")
        csv.write_csv(pa.table(arrays), self._file, csv.WriteOptions(include_header=False))
        self._file.flush()
