"""The changes file: a row for each cell that has a reason. Files and streams write the same one."""

from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from banasdr.channels import Channel
from banasdr.flags import Flag, Reason
from banasdr.io.cells import as_text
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


class ChangeLog:
    def __init__(self, file: BinaryIO, channels: Sequence[Channel]) -> None:
        self._file, reasons = file, {reason.value: reason.name.lower() for reason in Reason}
        self._words = {
            "channel": pa.array([as_text(channel.name) for channel in channels]),
            "flag": pa.array([flag.name.lower() for flag in Flag]),
            "reason": pa.array(list(map(reasons.get, range(max(reasons) + 1)))),
        }
        file.write(",".join(Changes._fields).encode() + b"\n")
        file.flush()

    def add(self, changes: Changes) -> None:
        columns = changes._replace(bad_probability=np.round(changes.bad_probability, 4))._asdict()
        columns |= {name: words.take(columns[name]) for name, words in self._words.items()}
        table = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
        csv.write_csv(table, self._file, csv.WriteOptions(include_header=False))
        self._file.flush()
