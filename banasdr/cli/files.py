"""Repair one export from disk to disk, window by window, with its side files and its summary."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import timezone
from threading import Event, Lock
from typing import TYPE_CHECKING

import pandas as pd

from banasdr.cli.paths import Targets
from banasdr.defaults import DEFAULT_RATE
from banasdr.flags import Flag
from banasdr.io import Export, open_writer
from banasdr.io.changes import ChangeLog
from banasdr.io.paths import atomic_path
from banasdr.naming import listing, plural
from banasdr.prepare.segment import Segment
from banasdr.prepare.table import as_table, checked
from banasdr.prepare.timeline import Timeline
from banasdr.repair.cells import RepairedCells
from banasdr.repair.pipeline import RepairedWindow, repair, with_progress
from banasdr.repair.settings import Settings
from banasdr.repair.validation import Excerpts, overall, validate
from banasdr.repair.whole import WholeRepair
from banasdr.repair.workers import Workers
from banasdr.results.result import Result
from banasdr.results.sidefiles import changes_of, record_text
from banasdr.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from banasdr.results.report import Digest

_PLOTTED_CELLS = 2_000_000
"""The plot of a longer recording shows its least certain repairs, and not the whole."""
_DRAWING = Lock()  # matplotlib is not safe in threads


def timeline_of(export: Export) -> Timeline:
    if export.rate is None:
        return Timeline(0, 1, DEFAULT_RATE, export.frames)
    origin, clock = export.grid.times(0, 1)[0], export.files[0].clock
    if export.grid.dated:
        zone: str | timezone | None = clock.zone if clock and clock.zone else None
        if clock and zone == "UTC":  # the stamps state their offset, and times are typed and shown as the file has them
            zone = timezone(pd.Timedelta(int(clock.offsets[0])).to_pytimedelta())
        origin = pd.Timestamp(origin, tz="UTC").tz_convert(zone)
    return Timeline(origin, 1 / export.rate, export.rate, export.frames)


class FileRepair:
    """Keeps of each piece only what the targets need."""

    def __init__(self, export: Export, settings: Settings, targets: Targets, workers: Workers) -> None:
        self.export, self.settings, self.targets, self.workers = export, settings, targets, workers
        self.name = listing([path.name for path in export.paths], 1)
        self.summary, self.excerpts = Summary(settings, timeline_of(export)), Excerpts(export.frames)
        self.digest: Digest | None = None
        self.whole: WholeRepair | None = None
        if targets.save or (targets.plot and export.frames * len(settings.channels) <= _PLOTTED_CELLS):
            self.whole = WholeRepair.collect((), export.frames, settings)
        if targets.report or targets.plot:
            from banasdr.results import report

            self.digest = report.Digest(timeline_of(export), settings)

    def write(self, read_options: dict[str, object], progress: bool, stop: Event) -> None:
        """The repaired file and its side files. They appear together, or not at all."""
        export, settings = self.export, self.settings
        segments = (checked(Segment.raw(*block), settings.channels) for block in export.blocks())
        pieces = repair(segments, export.frames, settings, self.workers)
        if progress:
            pieces = with_progress(pieces, export.frames, self.name)
        with ExitStack() as stack:
            record, changes = (
                stack.enter_context(atomic_path(path)) for path in (self.targets.record, self.targets.changes)
            )
            log = ChangeLog(stack.enter_context(changes.open("wb")), export.channels, export.time_cells)
            self.summary.others = log.others
            writer = stack.enter_context(open_writer(export, self.targets.outputs, log.add_edits))
            for cells in _batches((self._note(piece, stop) for piece in pieces), export.block_frames):
                log.add(changes_of(export, cells, writer.put(cells.mean, cells.flags != Flag.KEPT.value)))
                self.summary.add(cells)
            record.write_text(record_text(export, settings, read_options, self.summary), "utf-8")

    def finish(self, validating: bool) -> list[str]:
        """Write the other targets, and return the lines to print."""
        export, targets = self.export, self.targets
        lines = [*(f"Note: {note}" for note in export.notes), *self.summary.lines()]
        if validating or targets.report:
            validation = validate(self.excerpts, self.settings, self.workers)
            if validating and not validation.empty:
                lines += validation.reset_index().to_string(index=False, float_format="{:.3g}".format).splitlines()
            lines.append(overall(validation))
        with _DRAWING:
            if targets.report and self.digest:
                from banasdr.results.report import write_report

                write_report(targets.report, self.name, self.summary, self.digest, validation, export.notes)
            if targets.plot and self.digest:
                with atomic_path(targets.plot) as scratch:
                    self._figure(self.digest).savefig(scratch, dpi=130)
        if targets.save and self.whole is not None:
            form = as_table(export.label(self.whole.cells.segment.values), export.rate).form
            Result(self.whole, form).save(targets.save)
        lines.append(f"Wrote {', '.join(map(str, targets.written))}")
        rate = f"{export.rate:.6g}/s" if export.rate else f"an assumed {DEFAULT_RATE:g}/s"
        heading = f"{self.name}: {export.frames:,} frames x {plural(len(export.channels), 'channel')} at {rate}"
        return [heading, *(f"  {line}" for line in lines)]

    def _note(self, piece: RepairedWindow, stop: Event) -> RepairedCells:
        if stop.is_set():
            raise KeyboardInterrupt
        self.excerpts.add(piece)
        self.summary.gaps.add(piece)
        if self.digest is not None:
            self.digest.add(piece.cells)
        if self.whole is not None:
            self.whole.add(piece)
        return piece.cells

    def _figure(self, digest: "Digest") -> "Figure":
        from matplotlib.figure import Figure

        from banasdr.results.plots import plot_repair, plot_traces

        if self.whole is None:
            return plot_traces(digest.least_certain(), digest.timeline, 0.9, Figure())
        return plot_repair(self.whole.cells, digest.timeline, self.settings, None, 0.9, Figure())


def _batches(parts: Iterable[RepairedCells], frames: int) -> Iterator[RepairedCells]:
    """Writing costs much the same for each call, so pieces are written many at a time."""
    batch: list[RepairedCells] = []
    for cells in parts:
        batch.append(cells)
        if cells.segment.stop - batch[0].segment.start >= frames:
            joined, batch = RepairedCells.join(batch), []
            yield joined
    if batch:
        yield RepairedCells.join(batch)
