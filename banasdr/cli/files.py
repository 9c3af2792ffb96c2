"""Repair one export from disk to disk, piece by piece, with its side files and its summary."""

from collections.abc import Iterable, Iterator
from datetime import timezone
from threading import Event, Lock
from typing import Any

import numpy as np
import pandas as pd

from banasdr.cells import Cells
from banasdr.cli.paths import Targets
from banasdr.cli.sidefiles import open_changes, record_text
from banasdr.diagnostics.tally import Tally
from banasdr.diagnostics.validation import Excerpts, overall, validate
from banasdr.flags import Flag
from banasdr.inference.windows import Window
from banasdr.io import Export, open_writer
from banasdr.io.atomic import atomic_path
from banasdr.naming import plural
from banasdr.pipeline import Piece, repair
from banasdr.prepare.sheet import Sheet
from banasdr.prepare.table import as_table, checked
from banasdr.prepare.timeline import Timeline
from banasdr.recovery import with_progress
from banasdr.result import Result
from banasdr.settings import DEFAULT_RATE, Settings
from banasdr.workers import Workers

_PLOTTED_CELLS = 2_000_000
"""The plot of a longer recording shows its least certain repairs, and not the whole."""
_DRAWING = Lock()  # matplotlib is not safe in threads


def timeline_of(export: Export) -> Timeline:
    if export.rate is None:
        return Timeline(0, 1, DEFAULT_RATE, export.frames)
    origin, clock = export.grid.times(0, 1)[0], export.parts[0].clock
    if export.grid.dated:
        zone: Any = clock.zone if clock and clock.zone else None
        if clock and zone == "UTC":  # the stamps state their offset, and times are typed and shown as the file has them
            zone = timezone(pd.Timedelta(int(clock.offsets[0])).to_pytimedelta())
        origin = pd.Timestamp(origin, tz="UTC").tz_convert(zone)
    return Timeline(origin, 1 / export.rate, export.rate, export.frames)


class FileRepair:
    """Keeps of each piece only what the targets need."""

    def __init__(self, export: Export, settings: Settings, targets: Targets, workers: Workers) -> None:
        self.export, self.settings, self.targets, self.workers = export, settings, targets, workers
        self.name = export.paths[0].name + (f" and {len(export.paths) - 1} more" if len(export.paths) > 1 else "")
        self.tally, self.excerpts = Tally(settings), Excerpts(export.frames)
        self.digest: Any = None
        self.whole: Cells | None = None
        self.windows: list[Window] = []
        shape = (export.frames, len(settings.channels))
        if targets.save or (targets.plot and np.prod(shape) <= _PLOTTED_CELLS):
            self.whole = Cells.blank(np.empty(shape))
        if targets.report or targets.plot:
            from banasdr.report import Digest

            self.digest = Digest(timeline_of(export), settings)

    def write(self, read_options: dict[str, Any], progress: bool, stop: Event) -> None:
        """The repaired file and its side files. They appear together, or not at all."""
        export, settings = self.export, self.settings
        sheets = (checked(Sheet.raw(*block), settings.channels) for block in export.blocks())
        pieces = repair(sheets, export.frames, settings, self.workers)
        if progress:
            pieces = with_progress(pieces, export.frames, self.name)
        with (
            atomic_path(self.targets.record) as record,
            open_changes(self.targets.changes, export) as log_changes,
            open_writer(export, self.targets.outputs) as writer,
        ):
            for cells in _batches((self._note(piece, stop) for piece in pieces), export.block_frames):
                log_changes(cells, writer.write(cells.mean, cells.flags != Flag.KEPT.value))
                self.tally.add(cells)
            record.write_text(record_text(export, settings, read_options, self.tally), "utf-8")

    def finish(self, validating: bool) -> list[str]:
        """Write the other targets, and return the lines to print."""
        export, targets = self.export, self.targets
        lines = [*(f"Note: {note}" for note in export.notes), *self.tally.lines()]
        if validating or targets.report:
            validation = validate(self.excerpts.sheets, self.settings, self.workers)
            if validating and not validation.empty:
                lines += validation.reset_index().to_string(index=False, float_format="{:.3g}".format).splitlines()
            lines.append(overall(validation))
        with _DRAWING:
            if targets.report:
                from banasdr.report import write_report

                write_report(targets.report, self.name, self.tally, self.digest, validation, export.notes)
            if targets.plot:
                with atomic_path(targets.plot) as scratch:
                    self._figure().savefig(scratch, dpi=130)
        if targets.save and self.whole is not None:
            layout = as_table(export.label(self.whole.sheet.values), export.rate).layout
            Result(self.whole, self.windows, layout, self.settings).save(targets.save)
        lines.append(f"Wrote {', '.join(map(str, targets.written))}")
        rate = f"{export.rate:.6g}/s" if export.rate else f"an assumed {DEFAULT_RATE:g}/s"
        heading = f"{self.name}: {export.frames:,} frames x {plural(len(export.channels), 'channel')} at {rate}"
        return [heading, *(f"  {line}" for line in lines)]

    def _note(self, piece: Piece, stop: Event) -> Cells:
        if stop.is_set():
            raise KeyboardInterrupt
        self.excerpts.add(piece)
        if self.digest is not None:
            self.digest.add(piece.cells)
        if self.whole is not None:
            self.whole.paste(piece.cells)
            self.windows.append(piece.window)
        return piece.cells

    def _figure(self) -> Any:
        from matplotlib.figure import Figure

        from banasdr.diagnostics.plots import plot_repair, plot_strips

        if self.whole is None:
            return plot_strips(self.digest.least_certain(), self.digest.timeline, 0.9, Figure())
        return plot_repair(self.whole, self.digest.timeline, self.settings, None, 0.9, Figure())


def _batches(parts: Iterable[Cells], frames: int) -> Iterator[Cells]:
    """Writing costs much the same for each call, so pieces are written many at a time."""
    batch: list[Cells] = []
    for cells in parts:
        batch.append(cells)
        if cells.sheet.stop - batch[0].sheet.start >= frames:
            joined, batch = Cells.join(batch), []
            yield joined
    if batch:
        yield Cells.join(batch)
