"""Frames of a live text table through a `Stream`, and back to lines in the table's own layout."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from banasdr.errors import InputError
from banasdr.flags import Flag
from banasdr.io.cells import FORMULA_STARTS, as_text
from banasdr.io.changes import ChangeLog, ignore
from banasdr.io.digits import Digits
from banasdr.io.file import ExportFile
from banasdr.io.formats.text import join_rows
from banasdr.io.mending import mend
from banasdr.stream.emission import Frames
from banasdr.stream.live import Stream
from banasdr.stream.noting import Tally, noted
from banasdr.stream.text_input import LineReader, TextRows

_TURN, _SURELY_DEGREES = 6.3, 10


class TextRepair:
    """Holds each row's text for as long as the stream holds its frame."""

    def __init__(
        self, file: ExportFile, start: Callable[..., Stream], write: Callable[[str], None], log: ChangeLog | None
    ) -> None:
        self._start, self._write, self._log, self._tally = start, write, log, Tally()
        self._log_edits = log.add_edits if log else ignore
        self._reader = LineReader(file, self._log_edits, self._tally.counts)
        self._file = replace(file, stamps=(), constants={})  # absent rows come with theirs
        self._held, self._channels = TextRows.absent(file, file.source.head[:0]), file.layout.channels
        self._rate, self._stream = file.grid.rate, start(self._channels, file.grid.rate)
        self._digits = Digits(*(part.max(axis=1) for part in Digits.each(file.layout.sample)))
        self._radians = [j for j, each in enumerate(self._channels) if file.radians_guessed and each.unit == "rad"]
        self._beyond_for = 0

    def run(self, arrivals: Iterable[list[str]]) -> Tally:
        """Whatever ends the input, the frames before it are written, unless it struck in the middle of a step."""
        self._write(self._file.source.dialect.preamble or "")
        sound = True
        try:
            for lines in filter(None, arrivals):
                sound = False
                for batches in self._reader.read(lines):
                    self._take(batches)
                sound = True
        except InputError:
            sound = True
            raise
        finally:
            if sound:
                self._take(self._reader.finish())
                self._put(self._stream.flush())
        return self._tally

    def _take(self, batches: Iterable[TextRows | float]) -> None:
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
        pairs = zip(Digits.each(batch.values), self._digits, strict=True)
        digits = Digits(*(np.maximum(np.maximum.accumulate(own), before) for own, before in pairs))
        self._digits, first = Digits(*(part[-1] for part in digits)), self._tally.frames
        fills = digits.round(frames.repaired).T
        table, written = mend(self._file, batch.table, first, batch.present, fills, changed, self._log_edits)
        if self._log:
            old, new = (np.where(changed, each, batch.values.T).T for each in (written.old, written.new))
            changes = noted(frames._replace(start=first), batch.reasons, old, new, partial(self._times, batch.table))
            self._log.add(changes._replace(text=written.texts(changes.frame - first, changes.channel)))
        self._write(join_rows(table, self._file.source.dialect))
        self._tally.add(frames.flags)

    def _times(self, table: pa.Table, rows: np.ndarray) -> pa.Array:
        times = [" ".join(table.column(k)[row].as_py() or "" for k in self._file.layout.time) for row in rows]
        return pa.array(
            [as_text(time) if time.lstrip("+-")[:1] in FORMULA_STARTS else time for time in times], "string"
        )
