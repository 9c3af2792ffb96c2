"""Frames of a live text table through a `Stream`, and back to lines in the table's own layout."""

import csv
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import TextIO

import numpy as np

from banasdr.flags import DOUBTFUL, Flag, Reason
from banasdr.io.cells import FORMULA_STARTS, as_text
from banasdr.io.formats.text import join_rows
from banasdr.io.part import Part
from banasdr.io.writing import mend
from banasdr.stream.emission import Frames
from banasdr.stream.live import Stream
from banasdr.stream.rows import Batch

_LOG_COLUMNS = "frame time channel flag reason old new lower_90 upper_90 bad_probability"
_TURN, _SURELY_DEGREES = 6.3, 10


class Relay:
    """Holds each row's text for as long as the stream holds its frame."""

    def __init__(
        self, part: Part, nothing: Batch, start: Callable[..., Stream], write: Callable[[str], None], log: TextIO | None
    ) -> None:
        self._part = replace(part, stamps=(), constants={})  # absent rows come with theirs
        self._held, self._start, self._write, self._log = nothing, start, write, log
        self._channels = part.layout.channels
        self._stream = start(self._channels)
        guessed = any("no unit are in radians" in note for note in part.notes)
        self._radians = [j for j, channel in enumerate(self._channels) if guessed and channel.unit == "rad"]
        self._beyond_for = 0
        self.frames, self.cells = 0, np.zeros(len(Flag), int)
        """How many have been written, and how many with each flag."""
        if log:
            print(*_LOG_COLUMNS.split(), sep=",", file=log, flush=True)

    def take(self, batches: Iterable[Batch | None]) -> None:
        """None starts the stream afresh."""
        ready = []
        for batch in chain.from_iterable(map(self._check_unit, batches)):
            if batch is None:
                ready.append(self._stream.flush())
                self._stream = self._start(self._channels)
            elif len(batch.present):
                self._held = self._held.then(batch)
                ready.append(self._stream.push(batch.values))
        if ready:  # writing costs much the same for one row as for many
            self._put(Frames(0, *(np.concatenate(parts) for parts in list(zip(*ready, strict=True))[1:])))

    def finish(self) -> None:
        self._put(self._stream.flush())

    def _check_unit(self, batch: Batch | None) -> Iterator[Batch | None]:
        """Small angles in the opening rows pass for radians. If they then stay past a turn, start afresh in degrees."""
        if batch is not None and self._radians:
            for row, beyond in enumerate((np.abs(batch.values[:, self._radians]) > _TURN).any(axis=1)):
                self._beyond_for = (self._beyond_for + 1) * beyond
                if self._beyond_for == _SURELY_DEGREES:
                    yield batch.cut(0, row)
                    numbered = enumerate(self._channels)
                    self._channels = tuple(replace(c, unit="deg") if j in self._radians else c for j, c in numbered)
                    self._radians = []
                    yield from (None, batch.cut(row))
                    return
        yield batch

    def _put(self, frames: Frames) -> None:
        if not (count := len(frames.flags)):
            return
        batch, self._held = self._held.cut(0, count), self._held.cut(count)
        changed = np.ascontiguousarray(Flag.KEPT.value != frames.flags.T)
        table = mend(self._part, batch.table, 0, batch.present, frames.repaired.T, changed)
        if self._log:
            csv.writer(self._log, lineterminator="\n").writerows(self._changes(batch, frames))
            self._log.flush()
        self._write(join_rows(table, self._part.source.dialect))
        self.frames += count
        self.cells += np.bincount(frames.flags.ravel(), minlength=len(Flag))

    def _changes(self, batch: Batch, frames: Frames) -> Iterable[list]:
        """The cells that are changed, empty or doubted, with the reader's reason where the stream has none better."""
        layout, kept = self._part.layout, frames.flags == Flag.KEPT.value
        doubt = np.where(frames.bad_probability >= DOUBTFUL, frames.bad_probability, 0)
        reasons = np.where(kept & (doubt == 0), Reason.NONE.value, frames.reasons)
        told = (batch.reasons > 0) & (reasons <= Reason.MISSING.value)
        reasons[told], doubt[told & kept] = batch.reasons[told], DOUBTFUL
        for row, column in np.argwhere(reasons).tolist():
            at = row, column
            time = " ".join(batch.table.column(k)[row].as_py() or "" for k in layout.time)
            numbers = batch.values[at], frames.repaired[at], frames.lower[at], frames.upper[at], round(doubt[at], 4)
            yield [
                self.frames + row,
                as_text(time) if time.lstrip("+-")[:1] in FORMULA_STARTS else time,
                as_text(layout.channels[column].name),
                Flag(frames.flags[at]).name.lower(),
                Reason(reasons[at]).name.lower(),
                *("" if np.isnan(number) else float(number) for number in numbers),
            ]
