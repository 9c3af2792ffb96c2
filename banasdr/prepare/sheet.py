"""A stretch of a recording with the screen's verdict on it, and the cutting of a stream into such stretches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from banasdr.flags import CLEARLY_BAD, Reason


@dataclass(frozen=True)
class Sheet:
    """Arrays are (time, channel), on the regular grid."""

    start: int
    """The first row's frame number in the whole recording."""
    values: np.ndarray
    """As read: wrapped angles, NaN gaps."""
    cause: np.ndarray
    """The `Reason` for which a reading is absent or doubted."""
    doubt: np.ndarray

    @classmethod
    def raw(cls, start: int, values: np.ndarray, cause: np.ndarray | None = None) -> "Sheet":
        cause = np.zeros(values.shape, np.uint8) if cause is None else cause
        return cls(start, values, cause, np.broadcast_to(np.float32(0), values.shape))

    @classmethod
    def join(cls, sheets: Sequence["Sheet"]) -> "Sheet":
        if len(sheets) == 1:
            return sheets[0]
        parts = zip(*((sheet.values, sheet.cause, sheet.doubt) for sheet in sheets), strict=True)
        return cls(sheets[0].start, *map(np.concatenate, parts))

    @property
    def stop(self) -> int:
        return self.start + len(self.values)

    def rows(self, start: int, stop: int) -> "Sheet":
        """Those of the frames `start` to `stop` that it has."""
        part = slice(max(start - self.start, 0), max(stop - self.start, 0))
        return Sheet(self.start + part.start, self.values[part], self.cause[part], self.doubt[part])

    def lost(self) -> np.ndarray:
        return np.isnan(self.values) | (self.doubt >= CLEARLY_BAD)

    def ruled(self) -> np.ndarray:
        """Where the screen has the last word. On spikes, bursts and all other readings the model has."""
        return (
            (self.cause != Reason.NONE.value) & (self.cause != Reason.SPIKE.value) & (self.cause != Reason.BURST.value)
        )


def with_margins(sheets: Iterable[Sheet], length: int, margin: int) -> Iterator[tuple[Sheet, range]]:
    """Cut consecutive sheets of any sizes into runs of `length` frames, each with `margin` more on both sides."""
    held: list[Sheet] = []
    start = 0

    def cut() -> tuple[Sheet, range]:
        nonlocal held, start
        view = Sheet.join([sheet.rows(start - margin, start + length + margin) for sheet in held])
        core = range(start, min(start + length, view.stop))
        start += length
        held = [sheet for sheet in held if sheet.stop > start - margin]
        return view, core

    for sheet in sheets:
        held.append(sheet)
        while held and held[-1].stop >= start + length + margin:
            yield cut()
    while held and held[-1].stop > start:
        yield cut()
