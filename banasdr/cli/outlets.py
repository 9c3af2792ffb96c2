"""Each file's share of a repair, written with its side files as the frames go by."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from banasdr import __version__
from banasdr.cli.jobs import Targets
from banasdr.flags import Flag, Reason
from banasdr.io import Export, open_writer
from banasdr.io.changes import ChangeLog, Changes, Edits
from banasdr.io.paths import atomic_path
from banasdr.io.recording import Fleet, Recording
from banasdr.prepare.screen.stalls import HORIZON
from banasdr.prepare.timeline import Timeline
from banasdr.repair.cells import RepairedCells, RepairedWindow, overlap
from banasdr.repair.options import record_engine
from banasdr.repair.settings import Rejection, Settings
from banasdr.results.gaps import GapList
from banasdr.results.summary import Summary

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Share:
    targets: Targets
    span: range
    """Among the frames of the whole repair."""
    export: Export
    """The files themselves, or the recording that one is part of."""
    column: int = 0
    """That of the export's first channel."""
    overlaps: bool = False
    """Whether another file has some of the same cells."""

    @property
    def path(self) -> Path:
        return self.targets.inputs[0]

    def count(self, frames: range, held: np.ndarray) -> None:
        """Add one to each cell of these frames that it has."""
        if (rows := overlap(frames, self.span)) and self.path not in getattr(self.export, "failures", ()):
            columns = slice(self.column, self.column + len(self.export.channels))
            held[rows.start - frames.start : rows.stop - frames.start, columns] += 1

    def hold(self) -> None:
        """Ask the reader to keep the file open, for `open` to take over."""
        if isinstance(self.export, Recording):
            self.export.held.setdefault(self.path)

    def open(self) -> tuple[Export, list[int]]:
        """The file on its frames, and the place of each of its channels."""
        if not isinstance(self.export, Recording):
            return self.export, list(range(len(self.export.channels)))
        if (own := self.export.held.pop(self.path)) is None or self.path in self.export.failures:
            raise self.export.failures[self.path]
        return own, [self.column + j for j in self.export.columns(own)]


def shares(export: Export, targets: dict[Path, Targets]) -> Iterator[Share]:
    if not isinstance(export, Recording | Fleet):
        yield Share(targets[export.paths[0]], range(export.frames), export)
        return
    for recording, shift, column in export.places() if isinstance(export, Fleet) else [(export, 0, 0)]:
        starts, stops = np.array([(part.span.start, part.span.stop) for part in recording.parts]).T + shift
        holders = np.sort(starts).searchsorted(stops) - np.sort(stops).searchsorted(starts, "right")
        for part, start, stop, count in zip(recording.parts, starts, stops, holders, strict=True):
            yield Share(targets[part.path], range(start, stop), recording, column, count > 1)


class Outlet(ExitStack):
    """A repaired file and its side files. They appear together when it is left, or after an error not at all."""

    def __init__(self, share: Share, settings: Settings, timeline: Timeline) -> None:
        super().__init__()
        self.share, (self.export, self._columns) = share, share.open()
        self._all = self._columns == list(range(len(settings.channels)))
        self.summary = Summary(_own_settings(settings, self.export, self._columns, share.span), timeline)
        self.summary.gaps = GapList(settings, timeline)  # the other files' channels bear on a verdict
        self._batch, self._stalls = list[RepairedCells](), np.zeros(len(settings.channels), int)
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
        if (stalls := (cells.segment.cause == Reason.ZEROS.value) | (cells.segment.cause == Reason.FROZEN.value)).any():
            self._stalls += stalls.sum(axis=0)
        self.summary.gaps.add(replace(piece, cells=replace(cells, flags=flags)))
        self._batch.append(cells if self._all else self._own_cells(cells))
        start, stop = self._batch[0].segment.start, cells.segment.stop
        if stop - start >= self.export.block_frames or stop == self.share.span.stop:
            cells, self._batch = RepairedCells.join(self._batch), []
            self._write(cells)

    @property
    def stalled(self) -> bool:
        """Whether it may hold part of a stall that is long enough for its verdict to be carried on."""
        return bool(4 * self._stalls.max() >= min(HORIZON, len(self.share.span)))

    def end(self, read_options: dict[str, object]) -> None:
        own, summary, settings = self.share.targets, self.summary, self.summary.settings
        engine, names = record_engine(settings.engine), [channel.name for channel in settings.channels]
        record = {
            "format": FORMAT_VERSION,
            "version": __version__,
            "inputs": [path.name for path in self.export.paths],
            "outputs": [Path(os.path.relpath(path, own.record.parent)).as_posix() for path in own.written[:-2]],
            "frames": self.export.frames,
            "rate": self.export.rate,
            "settings": {
                "model": engine["model"],
                "model_options": engine["options"],
                "read_options": read_options,
                "bad_data": settings.bad_data,
                "protected_frames": [(start, stop - 1) for start, stop in settings.protect],
                "rejected_frames": [([names[k] for k in own], start, stop - 1) for own, start, stop in settings.reject],
                "leave_empty": [names[k] for k in settings.leave_empty],
                "max_gap": settings.max_gap if math.isfinite(settings.max_gap) else None,
                "max_outage": settings.max_outage if math.isfinite(settings.max_outage) else None,
                "seed": settings.seed,
            },
            "notes": self.export.notes,
            "summary": summary.lines(),
            "cells": summary.totals(),
            "channels": json.loads(summary.table().reset_index().to_json(orient="records", double_precision=15)),
        }
        self._record.write_text(json.dumps(record, indent=2) + "\n", "utf-8")
        self.close()

    def _write(self, cells: RepairedCells) -> None:
        changed, first = cells.flags != Flag.KEPT.value, self._writer.frames
        if self._empty is None:
            written = self._writer.put(cells.mean, changed)
        else:  # a reading that only the other file has is no estimate
            lent = self._empty[first : first + len(changed)] & ~changed
            written = self._writer.put(cells.repaired(), changed | lent)
            self.summary.lent += int(lent.sum())
            for j in np.flatnonzero(lent.any(axis=0)).tolist():
                rows = np.flatnonzero(lent[:, j])
                old, new = (pa.array(side[j, rows], from_pandas=True) for side in (written.old, written.new))
                self._log.add_edits(Edits(self.export.channels[j].name, "merged", "repeated", first + rows, old, new))
        noted = cells.reasons != Reason.NONE.value
        (row, column), (lower, upper) = np.nonzero(noted), cells.interval(0.9, noted)
        kept, readings = ~changed[noted], cells.segment.values[noted]
        old, new = (np.where(kept, readings, side[column, row]) for side in (written.old, written.new))
        where = row + first, self.export.time_cells(row + first), column
        verdict, doubt = (cells.flags[noted], cells.reasons[noted]), cells.bad_probability[noted]
        self._log.add(Changes(*where, *verdict, old, new, lower, upper, doubt, written.texts(row, column)))
        self.summary.add(cells)

    def _own_cells(self, cells: RepairedCells) -> RepairedCells:
        def narrow(held: Any) -> Any:
            arrays = {each.name: getattr(held, each.name) for each in fields(held)}
            return replace(held, **{k: v[..., self._columns] for k, v in arrays.items() if isinstance(v, np.ndarray)})

        fits = [(narrow(window), narrow(fit)) for window, fit in cells.fits]
        return replace(narrow(cells), segment=narrow(cells.segment), fits=fits)


def _own_settings(settings: Settings, export: Export, columns: list[int], span: range) -> Settings:
    """In the file's own frames and channels."""

    def frames(start: int, stop: int) -> tuple[int, int]:
        return max(start - span.start, 0), min(stop, span.stop) - span.start

    def own(wanted: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(j for j, column in enumerate(columns) if column in wanted)

    reject = (Rejection(own(each.columns), *frames(*each[1:])) for each in settings.reject)
    channels = zip(columns, export.channels, strict=True)
    return replace(
        settings,
        channels=tuple(replace(settings.channels[k], name=channel.name) for k, channel in channels),
        protect=tuple(frames(*each) for each in settings.protect if overlap(range(*each), span)),
        reject=tuple(each for each in reject if each.columns and each.start < each.stop),
        leave_empty=own(settings.leave_empty),
    )
