"""Each file's share of a repair, written with its side files as the frames go by."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from banasdr.cli.paths import Targets
from banasdr.flags import Flag, Reason
from banasdr.io import Export, open_writer
from banasdr.io.archive import Part
from banasdr.io.changes import ChangeLog, Edits
from banasdr.io.paths import atomic_path
from banasdr.io.recording import Fleet, Recording
from banasdr.prepare.timeline import Timeline
from banasdr.repair.cells import RepairedCells, overlap
from banasdr.repair.pipeline import RepairedWindow
from banasdr.repair.settings import Rejection, Settings
from banasdr.results.gaps import GapList
from banasdr.results.sidefiles import changes_of, record_text
from banasdr.results.summary import Summary

Held = TypeVar("Held")


class Share(NamedTuple):
    targets: Targets
    span: range
    """Among the frames of the whole repair."""
    open: Callable[[], tuple[Export, list[int]]]
    """The file on those frames, and the place of each of its channels."""
    overlaps: bool = False
    """Whether another file has some of the same cells."""
    hold: Callable[[], object] = lambda: None
    """Asks the reader to keep the file open, which `open` then takes over."""


def shares(export: Export, targets: dict[Path, Targets]) -> Iterator[Share]:
    """Those of the files that have targets."""

    def open_part(recording: Recording, part: Part, column: int) -> tuple[Export, list[int]]:
        if (own := recording.held.pop(part.path)) is None or part.path in recording.failures:
            raise recording.failures[part.path]
        return own, [column + j for j in recording.columns(own)]

    if not isinstance(export, Recording | Fleet):
        whole = export, list(range(len(export.channels)))
        yield from (Share(own, range(export.frames), lambda: whole) for own in targets.values())
        return
    for recording, shift, column in export.places() if isinstance(export, Fleet) else [(export, 0, 0)]:
        starts, stops = np.array([(part.span.start, part.span.stop) for part in recording.parts]).T
        for part in (part for part in recording.parts if part.path in targets):
            start, stop, hold = part.span.start, part.span.stop, partial(recording.held.setdefault, part.path)
            opener, overlaps = (
                partial(open_part, recording, part, column),
                ((starts < stop) & (stops > start)).sum() > 1,
            )
            yield Share(targets[part.path], range(start + shift, stop + shift), opener, bool(overlaps), hold)


class Outlet(ExitStack):
    """A repaired file and its side files. They appear together when it is left, or after an error not at all."""

    def __init__(self, share: Share, settings: Settings, timeline: Timeline) -> None:
        super().__init__()
        self.share, (self.export, self._columns) = share, share.open()
        self._all = self._columns == list(range(len(settings.channels)))
        self.settings = _own_settings(settings, self.export, self._columns, share.span)
        self.summary = Summary(self.settings, timeline)
        self.summary.gaps = GapList(settings, timeline)  # the other files' channels bear on a verdict
        self._batch: list[RepairedCells] = []
        self.stalled = False
        self._empty = np.vstack([np.isnan(block.values) for block in self.export.blocks()]) if share.overlaps else None

    def begin(self) -> None:
        targets, export = self.share.targets, self.export
        for path in targets.outputs:
            path.parent.mkdir(parents=True, exist_ok=True)
        self._record, changes = (self.enter_context(atomic_path(path)) for path in (targets.record, targets.changes))
        self._log = ChangeLog(self.enter_context(changes.open("wb")), export.channels, export.time_cells)
        self.summary.others = self._log.others
        self._writer = self.enter_context(open_writer(export, targets.outputs, self._log.add_edits))

    def add(self, piece: RepairedWindow) -> None:
        """Writing costs much the same for each call, so pieces are written many at a time."""
        cells = piece.cells.rows(overlap(piece.cells.frames, self.share.span))
        flags = cells.flags if self._all else cells.flags * np.isin(np.arange(cells.flags.shape[1]), self._columns)
        self.stalled |= bool(
            ((cells.segment.cause == Reason.ZEROS.value) | (cells.segment.cause == Reason.FROZEN.value)).any()
        )
        self.summary.gaps.add(replace(piece, cells=replace(cells, flags=flags)))
        self._batch.append(cells if self._all else self._own_cells(cells))
        start, stop = self._batch[0].segment.start, cells.segment.stop
        if stop - start >= self.export.block_frames or stop == self.share.span.stop:
            cells, self._batch = RepairedCells.join(self._batch), []
            self._write(cells)

    def end(self, read_options: dict[str, object]) -> None:
        own = self.share.targets
        outputs = [Path(os.path.relpath(path, own.record.parent)).as_posix() for path in own.written[:-2]]
        self._record.write_text(record_text(self.export, outputs, self.settings, read_options, self.summary), "utf-8")
        self.close()

    def _write(self, cells: RepairedCells) -> None:
        values, changed, first = cells.mean, cells.flags != Flag.KEPT.value, self._writer.frames
        if self._empty is None:
            written = self._writer.put(values, changed)
        else:  # a reading that only the other file has is no estimate
            lent = self._empty[first : first + len(values)] & ~changed
            written = self._writer.put(cells.repaired(), changed | lent)
            for j in np.flatnonzero(lent.any(axis=0)).tolist():
                rows = np.flatnonzero(lent[:, j])
                old, new = (pa.array(side[j, rows], from_pandas=True) for side in written[:2])  # type: ignore[index]
                self._log.add_edits(Edits(self.export.channels[j].name, "merged", "repeated", first + rows, old, new))
        self._log.add(changes_of(self.export, cells, written, first))
        self.summary.add(cells)

    def _own_cells(self, cells: RepairedCells) -> RepairedCells:
        def narrow(held: Held) -> Held:
            arrays = {each.name: getattr(held, each.name) for each in fields(held)}  # type: ignore[arg-type]
            own: dict[str, Any] = {k: v[..., self._columns] for k, v in arrays.items() if isinstance(v, np.ndarray)}
            return replace(held, **own)  # type: ignore[type-var]

        fits = [(narrow(window), narrow(fit)) for window, fit in cells.fits]
        return replace(narrow(cells), segment=narrow(cells.segment), fits=fits)


def _own_settings(settings: Settings, export: Export, columns: list[int], span: range) -> Settings:
    """In the file's own frames and channels."""

    def frames(start: int, stop: int) -> tuple[int, int]:
        return max(start - span.start, 0), min(stop, span.stop) - span.start

    def own(wanted: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(j for j, column in enumerate(columns) if column in wanted)

    reject = (Rejection(own(each.columns), *frames(*each[1:])) for each in settings.reject)
    return replace(
        settings,
        channels=tuple(
            replace(settings.channels[k], name=own.name) for k, own in zip(columns, export.channels, strict=True)
        ),
        protect=tuple(frames(*each) for each in settings.protect if overlap(range(*each), span)),
        reject=tuple(each for each in reject if each.columns and each.start < each.stop),
        leave_empty=own(settings.leave_empty),
    )
