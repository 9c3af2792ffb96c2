"""Frames of a live text table through a `Stream`, and back to lines in the table's own layout."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from banasdr.flags import Flag
from banasdr.io.cells import FORMULA_STARTS, as_text
from banasdr.io.changes import ChangeLog, Changes, ignore
from banasdr.io.digits import Digits
from banasdr.io.file import ExportFile
from banasdr.io.formats.text import join_rows
from banasdr.io.mending import Written, mend
from banasdr.stream.emission import Frames
from banasdr.stream.live import Stream
from banasdr.stream.noting import noted
from banasdr.stream.text_input import TextRows

_TURN, _SURELY_DEGREES = 6.3, 10


class TextRepair:
    """Holds each row's text for as long as the stream holds its frame."""

    def __init__(
        self,
        file: ExportFile,
        nothing: TextRows,
        start: Callable[..., Stream],
        write: Callable[[str], None],
        log: ChangeLog | None,
    ) -> None:
        self._file = replace(file, stamps=(), constants={})  # absent rows come with theirs
        self._held, self._start, self._write, self._log = nothing, start, write, log
        self._channels = file.layout.channels
        self._rate, self._stream = file.grid.rate, start(self._channels, file.grid.rate)
        self._digits = Digits(*(part.max(axis=1) for part in Digits.each(file.layout.sample)))
        self._radians = [
            j for j, channel in enumerate(self._channels) if file.radians_guessed and channel.unit == "rad"
        ]
        self._beyond_for = 0
        self.frames, self.cells = 0, np.zeros(len(Flag), int)
        """How many have been written, and how many with each flag."""

    def take(self, batches: Iterable[TextRows | float]) -> None:
        """A rate starts the stream afresh."""
        ready = []
        for batch in chain.from_iterable(map(self._check_unit, batches)):
            if not isinstance(batch, TextRows):
                ready.append(self._stream.flush())
                self._stream, self._rate = self._start(self._channels, batch), batch
            elif len(batch.present):
                self._held = self._held.then(batch)
                ready.append(self._stream.push(batch.values))
        if ready:  # writing costs much the same for one row as for many
            self._put(Frames(0, *(np.concatenate(parts) for parts in list(zip(*ready, strict=True))[1:])))

    def finish(self) -> None:
        self._put(self._stream.flush())

    def _check_unit(self, batch: TextRows | float) -> Iterator[TextRows | float]:
        """Small angles in the opening rows pass for radians. If they then stay past a turn, start afresh in degrees."""
        if isinstance(batch, TextRows) and self._radians:
            for row, beyond in enumerate((np.abs(batch.values[:, self._radians]) > _TURN).any(axis=1)):
                self._beyond_for = (self._beyond_for + 1) * beyond
                if self._beyond_for == _SURELY_DEGREES:
                    yield batch.cut(0, row)
                    numbered = enumerate(self._channels)
                    self._channels = tuple(replace(c, unit="deg") if j in self._radians else c for j, c in numbered)
                    self._radians = []
                    yield from (self._rate, batch.cut(row))
                    return
        yield batch

    def _put(self, frames: Frames) -> None:
        if not (count := len(frames.flags)):
            return
        batch, self._held = self._held.cut(0, count), self._held.cut(count)
        changed = np.ascontiguousarray(Flag.KEPT.value != frames.flags.T)
        # A fill goes by the most digits that its column has had so far.
        seen = (
            np.maximum(np.maximum.accumulate(own), before)
            for own, before in zip(Digits.each(batch.values), self._digits, strict=True)
        )
        digits, log = Digits(*seen), self._log.add_edits if self._log else ignore
        self._digits = Digits(*(part[-1] for part in digits))
        table, written = mend(
            self._file, batch.table, self.frames, batch.present, digits.round(frames.repaired).T, changed, log
        )
        if self._log:
            self._log.add(self._changes(batch, frames, written))
        self._write(join_rows(table, self._file.source.dialect))
        self.frames += count
        self.cells += np.bincount(frames.flags.ravel(), minlength=len(Flag))

    def _changes(self, batch: TextRows, frames: Frames, written: Written) -> Changes:
        """The cells that are changed, empty or doubted."""
        reasons, doubt = noted(frames, batch.reasons)
        at = row, column = np.nonzero(reasons)
        times = [" ".join(batch.table.column(k)[each].as_py() or "" for k in self._file.layout.time) for each in row]
        time = pa.array(
            [as_text(time) if time.lstrip("+-")[:1] in FORMULA_STARTS else time for time in times], pa.string()
        )
        old, new = (np.where(frames.flags == Flag.KEPT.value, batch.values, each.T)[at] for each in written[:2])
        lower, upper, text = frames.lower[at], frames.upper[at], written.texts(row, column)
        return Changes(
            self.frames + row, time, column, frames.flags[at], reasons[at], old, new, lower, upper, doubt[at], text
        )
