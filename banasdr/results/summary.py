"""Count what a repair did, window by window, and say it plainly."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from banasdr.defaults import MIN_READINGS, too_short
from banasdr.flags import CLEARLY_BAD, Flag, Reason
from banasdr.naming import listing, plural
from banasdr.prepare.health import Examiner, Finding, Meter
from banasdr.prepare.segment import Segment
from banasdr.prepare.timeline import Timeline, spell_time
from banasdr.repair.cells import RepairedCells, RepairedWindow
from banasdr.repair.screening import too_dense
from banasdr.repair.settings import Settings
from banasdr.results.gaps import GapList
from banasdr.series.gaps import RunTracker

_LISTED = 3
_VAGUE = 0.7
"""A fill whose spread is this much of its channel's own variation says little more than the channel's average."""
_HEADINGS = {
    "FILLED": "Filled",
    "CORRECTED": "Corrected",
    "UNRECOVERABLE": "Left empty",
    "BAD": "Marked bad but kept",
    "DOUBTFUL": "Doubted but kept",
}
_WORDS = {
    Reason.MISSING_MARKER: "missing-value marker",
    Reason.LONG_GAP: "gap on all channels past max_gap of {.max_gap:g} s",
    Reason.LONG_OUTAGE: "outage past max_outage of {.max_outage:g} s",
    Reason.REJECTED: "named in reject",
    Reason.LEFT_EMPTY: "named in leave_empty",
    Reason.DISCRETE: "discrete, and may have changed in the gap",
}


class Watch:
    """Examines the PMUs of a repair's consecutive segments, as `inspect` does."""

    def __init__(self, settings: Settings, timeline: Timeline) -> None:
        self._settings, self._timeline, self._examiner = settings, timeline, Examiner()
        timed = bool(np.isclose(timeline.step * timeline.rate, 1))
        self._meter = Meter(settings.channels, settings.rate, 0, timed)

    def add(self, segment: Segment) -> None:
        if self._settings.bad_data != "off":
            self._examiner.add(*self._meter.add(segment))

    @cached_property
    def findings(self) -> list[Finding]:
        """Once all have been added."""
        self._examiner.add(*self._meter.finish())
        return self._examiner.findings()

    def lines(self) -> list[str]:
        if not (sick := {each.station: each for each in sorted(self.findings, key=lambda one: one.end - one.start)}):
            return []
        others = {channel.station for channel in self._settings.channels} - set(sick)
        shunned = getattr(self._settings.engine, "shuns", False) and (others or len(sick) > 1)
        lines = [
            f"Sick: {listing([station or 'the PMU' for station in sorted(sick)])}. A finding replaces no reading"
            + (", but where a window shows the fault no other PMU is rebuilt from it" if shunned else "")
            + ". See banasdr inspect."
        ]
        for each in sorted(sick.values(), key=lambda each: each.start)[:_LISTED]:
            start = self._timeline.labels([round(each.start * self._settings.rate)])[0]
            lines.append(f"  {each.kind} from {spell_time(start)}: {each.evidence}")
        if (more := len(self.findings) - len(lines) + 1) > 0:
            lines.append(f"  And {plural(more, 'other finding')}.")
        return lines


class Summary:
    def __init__(self, settings: Settings, timeline: Timeline) -> None:
        self.settings, self.gaps = settings, GapList(settings, timeline)
        width = len(settings.channels)
        self.frames, self.absent = 0, 0
        self.flags = np.zeros((len(Flag), width), int)
        self.reasons = defaultdict[str, Counter[int]](Counter)
        """For each key of `_HEADINGS`, the cells by their reasons."""
        self.doubtful, self.vague, self._suspected, self._missing, self._cells = np.zeros((5, width), int)
        self._runs, (self._half_width, self._relative_std) = RunTracker(width), np.zeros((2, width))
        self.windows, self.unconverged = 0, 0
        self.errors: list[Exception] = []
        self.others: Counter[str] = Counter()
        """What a file's changes list beside the repairs."""
        self.lent, self.holes = 0, list[str]()
        """The cells that were taken from an overlapping file, and lines on the time that no file gave."""
        self.watch: Watch | None = None
        """Of the whole recording, if this summary covers that."""

    def take(self, piece: RepairedWindow, present: np.ndarray | None = None, held: np.ndarray | None = None) -> None:
        if held is not None:
            piece = replace(piece, cells=replace(piece.cells, flags=piece.cells.flags * (held > 0)))
        self.gaps.add(piece)
        self.add(piece.cells, present, held)

    def add(self, cells: RepairedCells, present: np.ndarray | None = None, held: np.ndarray | None = None) -> None:
        """Count the next frames. `present` leaves out those that the input had no row for. In a recording, `held` is
        the number of files that have each cell, and it counts as often.
        """
        present = np.ones(len(cells.flags), bool) if present is None else present
        self.frames += int(present.sum())
        self.absent += int((~present).sum())
        self._cells += present.sum() if held is None else held.sum(axis=0, dtype=int)
        noted = (cells.reasons != Reason.NONE.value) & present[:, None]

        def counted(values: np.ndarray) -> np.ndarray:
            return values if held is None else values.repeat(held[noted])

        column, bad = (
            counted(np.flatnonzero(noted) % noted.shape[1]),
            counted(cells.bad_probability[noted]) >= CLEARLY_BAD,
        )
        flags, reasons = counted(cells.flags[noted]), counted(cells.reasons[noted])

        def per_channel(mask: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(column[mask], None if weights is None else weights[mask], noted.shape[1])

        groups, kept = {flag.name: flags == flag.value for flag in list(Flag)[1:]}, flags == Flag.KEPT.value
        self.flags[1:] += list(map(per_channel, groups.values()))
        self.flags[Flag.KEPT] = self._cells - self.flags[1:].sum(axis=0)
        self.doubtful += per_channel(kept)
        self._suspected += per_channel(bad | kept)
        self._missing += per_channel(np.isnan(counted(cells.segment.values[noted])))
        for group, mask in {**groups, "BAD": kept & bad, "DOUBTFUL": kept & ~bad}.items():
            self.reasons[group] += Counter(dict(enumerate(np.bincount(reasons[mask]).tolist())))
        if (replaced := groups["FILLED"] | groups["CORRECTED"]).any():
            (lower, upper), relative = map(counted, cells.interval(0.9, noted)), counted(cells.relative_std()[noted])
            self._half_width += per_channel(replaced, (upper - lower) / 2)
            self._relative_std += per_channel(replaced, relative)
            self.vague += per_channel(replaced & (relative > _VAGUE))
        self._runs.add(cells.flags != Flag.KEPT.value)
        for window, fit in cells.fits:
            if window.core.start in cells.frames:
                self.windows += 1
                self.errors += [] if fit.error is None else [fit.error.with_traceback(None)]
                self.unconverged += fit.error is None and not fit.trace.converged

    @property
    def replaced(self) -> np.ndarray:
        return self.flags[Flag.FILLED] + self.flags[Flag.CORRECTED]

    @property
    def dense(self) -> list[str]:
        return too_dense(self.settings.channels, self._suspected, self._cells - self._missing)

    def totals(self) -> dict[str, int]:
        return {flag.name.lower(): int(self.flags[flag].sum()) for flag in Flag}

    def table(self) -> pd.DataFrame:
        channels, replaced = self.settings.channels, np.where(self.replaced, self.replaced, np.nan)
        columns = {
            "quantity": [channel.quantity for channel in channels],
            "unit": [channel.unit for channel in channels],
            **{flag.name.lower(): self.flags[flag] for flag in Flag},
            "doubtful": self.doubtful,
            "longest_gap": self._runs.longest / self.settings.rate,
            "half_width_90": self._half_width / replaced,
            "relative_std": self._relative_std / replaced,
        }
        return pd.DataFrame(columns, pd.Index([channel.name for channel in channels], name="channel"))

    def lines(self) -> list[str]:
        lines = self._doubtful_gaps() + [self._line(group) for group in _HEADINGS if self.reasons[group]] + self.dense
        if replaced := self.replaced.sum():
            spread, vague = self._relative_std.sum() / replaced, self.vague.sum()
            lines.append(
                f"The repairs' standard deviation averages {_percent(spread)} of their channels' own variation."
                + (f" {vague:,} of them ({vague / replaced:.0%}) say little more than an average." if vague else "")
            )
        if self.lent:
            lines.append(f"Took {plural(self.lent, 'cell')} from an overlapping file with the same readings.")
        lines += self.holes
        if self.absent:
            advice = "add empty rows to have them filled"
            lines.append(f"{self.absent:,} frames have no row, so none in the result: {advice}.")
        if self.frames + self.absent < MIN_READINGS:
            lines.append(f"No reading was checked or repaired, as {too_short(self.frames + self.absent)}.")
        if self.errors:
            lines.append(f"The fit failed in {len(self.errors)} of {self.windows} windows: {self.errors[0]}")
        if self.unconverged:
            lines.append(f"The fit did not settle in {self.unconverged} of {self.windows} windows.")
        if self.settings.bad_data == "off":
            lines.append("The readings were not checked, as bad_data is off.")
        if self.others:
            counts = ", ".join(f"{count:,} {flag}" for flag, count in self.others.items())
            lines.append(f"The changes file lists more than repairs: {counts}.")
        sick = self.watch.lines() if self.watch else []
        return sick + (lines or ["No gaps and no bad readings: nothing was changed."])

    def _doubtful_gaps(self) -> list[str]:
        if (gaps := self.gaps.doubtful()).empty:
            return []
        lines = [f"Doubtful: {len(gaps):,} of {plural(self.gaps.count, 'gap')}, whose fills may be far off."]
        for (start, frames, why), same in islice(gaps.groupby(["start", "frames", "why"], sort=False), _LISTED):
            where = f"{listing(same.station.tolist(), 2)}, {plural(frames, 'frame')} from {spell_time(start)}"
            lines.append(f"  {where}: {why}.")
        return lines

    def _line(self, group: str) -> str:
        counts, total, why = self.reasons[group], self.reasons[group].total(), []
        for code, count in counts.most_common():
            words = _WORDS.get(Reason(code), Reason(code).name.lower().replace("_", " ")).format(self.settings)
            why.append(f"{words} ({count:,})" if len(counts) > 1 else words)
        return f"{_HEADINGS[group]} {plural(total, 'cell')} ({_percent(total / self.flags.sum())}): {', '.join(why)}."


def _percent(share: float) -> str:
    return np.format_float_positional(100 * share, precision=2, fractional=False, trim="-") + "%"
