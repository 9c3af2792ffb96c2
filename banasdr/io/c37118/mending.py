"""Put repaired values into data frames, and say so in their STAT words. Files and streams share this."""

import numpy as np

from banasdr.io.c37118.data import UNDEFINED, Layout, Words
from banasdr.io.status import STAT, Status
from banasdr.series.axes import Mask, Values

_DATA_ERROR, _PMU_ERROR = 0xC000, 0x4000
_LASTING = 0x35F0
"""The bits of STAT that tell of the clock and the configuration, and so hold for a frame that was lost as well."""


class Mender:
    """Takes the frames of one configuration, in order."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.blank: Words = np.zeros((1, layout.size), np.uint16)
        """Stands for a frame that never came."""
        nothing = np.full((1, len(layout.fields)), np.nan)
        layout.encode(self.blank, nothing, np.isnan(nothing))
        self.blank[:, layout.stat_at] = STAT.absent
        self._stat = np.zeros(len(layout.stat_at), np.uint16)
        self._digitals = np.array([unit >> 16 for pmu in layout.config.pmus for unit in pmu.digitals], np.uint16)
        """The last valid ones; before any, the normal state."""

    def mend(self, words: Words, values: Values, changed: Mask) -> None:
        """In place. `values` holds the readings too, with NaN for each that its STAT word calls invalid."""
        layout = self._layout
        stat = words[:, layout.stat_at].astype(np.int64)
        invalid = stat & STAT.invalid > 0
        earlier = _hold(self._stat, words[:, layout.stat_at], ~invalid)
        digitals = _hold(self._digitals, words[:, layout.digital_at], ~invalid[:, layout.digital_pmu])
        if not changed.any():
            return
        # A cell that came empty and stays so is no change. An invalid one must not pass for good in a repaired block.
        held, touched = ~np.isnan(layout.decode(words)), layout.any_of_block(changed)
        lost = (words == self.blank).all(axis=1)[:, None] | ((stat == UNDEFINED) & touched)
        stat[lost] = earlier[lost] & _LASTING
        changed = np.where(np.isnan(values), held & (changed | (invalid & touched)[:, layout.pmu]), changed)
        layout.encode(words, values, changed)
        altered, empty = layout.any_of_block(changed), ~layout.any_of_block(~np.isnan(layout.decode(words)))
        repaired = layout.any_of_block(changed & ~np.isnan(values))
        retimed = ~layout.any_of_block(layout.angle & ~changed) & ~lost
        stat = np.where(repaired, Status(0).mark(stat, repaired, retimed), stat | altered * STAT.modified)
        stat |= (lost & repaired) * (earlier & _PMU_ERROR)  # a fill is no better than the readings that it rests on
        words[:, layout.stat_at] = np.where(empty & touched, stat & ~_DATA_ERROR | STAT.absent, stat)
        # A digital word has no value for "absent", and a filler's zeros would open every breaker.
        words[:, layout.digital_at] = np.where(repaired[:, layout.digital_pmu], digitals, words[:, layout.digital_at])


def _hold(last: Words, words: Words, valid: Mask) -> Words:
    """Each word, or else the last valid one before it. `last` carries those from call to call."""
    rows = np.maximum.accumulate(np.where(valid, np.arange(1, len(words) + 1)[:, None], 0))
    held = np.take_along_axis(np.vstack([last, words]), rows, axis=0)
    last[:] = held[-1]
    return held
