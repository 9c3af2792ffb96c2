"""A stretch of a recording with the screen's verdict on it, and the cutting of a stream into such stretches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from banasdr.flags import CLEARLY_BAD, Reason
from banasdr.series.axes import Codes, Mask, Values


@dataclass(frozen=True)
class Segment:
    """Consecutive frames of the regular grid."""

    start: int
    """The first row's frame number in the whole recording."""
    values: Values
    """As read: wrapped angles, NaN gaps."""
    cause: Codes
    """The `Reason` for which a reading is absent or doubted."""
    doubt: Values

    @classmethod
    def raw(cls, start: int, values: np.ndarray, cause: np.ndarray | None = None) -> "Segment":
        cause = np.zeros(values.shape, np.uint8) if cause is None else cause
        return cls(start, values, cause, np.broadcast_to(np.float32(0), values.shape))

    @classmethod
    def join(cls, segments: Sequence["Segment"]) -> "Segment":
        if len(segments) == 1:
            return segments[0]
        parts = zip(*((segment.values, segment.cause, segment.doubt) for segment in segments), strict=True)
        return cls(segments[0].start, *map(np.concatenate, parts))

    @classmethod
    def cut(cls, parts: Sequence["Segment"], frames: range) -> "Segment":
        start, stop = frames.start, frames.stop
        return cls.join([part.rows(start, stop) for part in parts if part.start < stop and part.stop > start])

    @property
    def stop(self) -> int:
        return self.start + len(self.values)

    def rows(self, start: int, stop: int) -> "Segment":
        """Those of the frames `start` to `stop` that it has."""
        part = slice(max(start - self.start, 0), max(stop - self.start, 0))
        return Segment(self.start + part.start, self.values[part], self.cause[part], self.doubt[part])

    def copy(self) -> "Segment":
        """One that holds on to no larger array."""
        return Segment(self.start, self.values.copy(), self.cause.copy(), self.doubt.copy())

    def lost(self) -> Mask:
        return np.isnan(self.values) | (self.doubt >= CLEARLY_BAD)

    def ruled(self) -> Mask:
        """Where the screen has the last word. On spikes, bursts and all other readings the model has."""
        return (
            (self.cause != Reason.NONE.value) & (self.cause != Reason.SPIKE.value) & (self.cause != Reason.BURST.value)
        )


def with_margins(segments: Iterable[Segment], length: int, margin: int) -> Iterator[tuple[list[Segment], range]]:
    """Cut consecutive segments of any sizes into runs of `length` frames, each with `margin` more on both sides.

    The cuts lie at multiples of `length`, wherever the first segment starts. Each run comes in parts, with no copy.
    """
    held: list[Segment] = []
    start = 0

    def cut() -> tuple[list[Segment], range]:
        nonlocal held, start
        stop = (start // length + 1) * length
        parts = [segment.rows(start - margin, stop + margin) for segment in held if segment.start < stop + margin]
        core, start = range(start, min(stop, parts[-1].stop)), stop
        held = [segment for segment in held if segment.stop > start - margin]
        return parts, core

    for segment in segments:
        start = start if held else segment.start
        held.append(segment)
        while held and held[-1].stop >= start + length + margin:
            yield cut()
    while held and held[-1].stop > start:
        yield cut()
