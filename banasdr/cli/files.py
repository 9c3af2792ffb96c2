"""Repair one export from disk to disk, piece by piece, with its side files and its summary."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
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
from banasdr.io import Export, open_writer
from banasdr.io.atomic import atomic_path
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
        origin = pd.Timestamp(origin, tz="UTC").tz_convert(clock.zone if clock and clock.zone else None)
    return Timeline(origin, 1 / export.rate, export.rate, export.frames)


@dataclass
class FileRepair:
    export: Export
    timeline: Timeline
    settings: Settings
    targets: Targets
    read_options: dict[str, Any]
    workers: Workers

    def run(self, validating: bool, progress: bool, stop: Event) -> list[str]:
        """Write every target, and return the lines to print."""
        export, settings, extras = self.export, self.settings, self.targets.extras
        name = export.paths[0].name + (f" and {len(export.paths) - 1} more" if len(export.paths) > 1 else "")
        tally, excerpts, windows, whole, digest = Tally(settings), Excerpts(export.frames), [], None, None
        shape = (export.frames, len(settings.channels))
        if "save" in extras or ("plot" in extras and np.prod(shape) <= _PLOTTED_CELLS):
            whole = Cells.blank(np.empty(shape))
        if extras.keys() & {"report", "plot"}:
            from banasdr.report import Digest

            digest = Digest(self.timeline, settings)

        sheets = (checked(Sheet.raw(*block), settings.channels) for block in export.blocks())
        pieces = repair(sheets, export.frames, settings, self.workers)
        if progress:
            pieces = with_progress(pieces, export.frames, name)
        with (
            atomic_path(self.targets.record) as record,
            open_changes(self.targets.changes, export) as log_changes,
            open_writer(export, self.targets.outputs) as writer,
        ):
            for batch in _batches(pieces, export.block_frames):
                if stop.is_set():
                    raise KeyboardInterrupt
                cells = Cells.join([piece.cells for piece in batch])
                writer.write(cells.mean, cells.flags != Flag.KEPT.value)
                log_changes(cells)
                tally.add(cells)
                for piece in batch:
                    excerpts.add(piece)
                    if digest is not None:
                        digest.add(piece.cells)
                    if whole is not None:
                        whole.paste(piece.cells)
                        windows.append(piece.window)
            record.write_text(record_text(export, settings, self.read_options, tally), "utf-8")

        rate = f"{export.rate:.6g}/s" if export.rate else f"an assumed {DEFAULT_RATE:g}/s"
        lines = [*(f"Note: {note}" for note in export.notes), *tally.lines()]
        if validating or "report" in extras:
            validation = validate(excerpts.sheets, settings, self.workers)
            if validating and not validation.empty:
                lines += validation.reset_index().to_string(index=False, float_format="{:.3g}".format).splitlines()
            lines.append(overall(validation))
        with _DRAWING:
            if digest is not None and "report" in extras:
                from banasdr.report import write_report

                write_report(extras["report"], name, tally, digest, validation)
            if "plot" in extras:
                self._plot(whole, digest)
        if whole is not None and "save" in extras:
            layout = as_table(export.label(whole.sheet.values), export.rate).layout
            Result(whole, windows, layout, settings).save(extras["save"])
        lines.append(f"Wrote {', '.join(map(str, self.targets.written))}")
        return [f"{name}: {shape[0]:,} frames x {shape[1]:,} channels at {rate}", *(f"  {line}" for line in lines)]

    def _plot(self, whole: Cells | None, digest: Any) -> None:
        from matplotlib.figure import Figure

        from banasdr.diagnostics.plots import plot_repair, plot_strips

        if whole is None:
            figure = plot_strips(digest.least_certain(), self.timeline, 0.9, Figure())
        else:
            figure = plot_repair(whole, self.timeline, self.settings, None, 0.9, Figure())
        with atomic_path(self.targets.extras["plot"]) as scratch:
            figure.savefig(scratch, dpi=130)


def _batches(pieces: Iterable[Piece], frames: int) -> Iterator[list[Piece]]:
    """Writing costs much the same for each call, so pieces are written many at a time."""
    batch: list[Piece] = []
    for piece in pieces:
        batch.append(piece)
        if piece.window.core.stop - batch[0].window.core.start >= frames:
            yield batch
            batch = []
    if batch:
        yield batch
