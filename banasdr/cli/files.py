"""Repair one export from disk to disk, window by window: those of its files that are not finished, and the extras."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import TYPE_CHECKING

import numpy as np

from banasdr.cli.ledger import Progress, Tally
from banasdr.cli.outlets import Outlet, Share
from banasdr.errors import InputError
from banasdr.io import Export
from banasdr.io.paths import atomic_path
from banasdr.prepare.segment import Segment
from banasdr.prepare.table import as_table
from banasdr.prepare.timeline import Timeline
from banasdr.repair.cells import RepairedWindow, WholeRepair
from banasdr.repair.pipeline import repair, with_progress
from banasdr.repair.settings import Settings
from banasdr.repair.validation import Excerpts, overall, validate
from banasdr.repair.workers import Workers
from banasdr.results.result import Result
from banasdr.results.summary import Summary, Watch

if TYPE_CHECKING:
    from banasdr.results.plots import View

Taker = Callable[[RepairedWindow], None]
_DRAWING = Lock()  # matplotlib is not safe in threads


@dataclass
class FileRepair:
    name: str
    export: Export
    settings: Settings
    timeline: Timeline
    workers: Workers
    progress: Progress
    read_options: dict[str, object]
    showing: bool
    """Whether to show a progress bar."""
    stop: Event
    tallies: dict[Path, Tally] = field(default_factory=dict)
    written: list[Path] = field(default_factory=list)
    failures: dict[Path, Exception] = field(default_factory=dict)
    watches: list[Watch] = field(default_factory=list)
    """One for each pass."""
    summary: Summary | None = None
    """That of the whole export, if a report needs it or one output has it."""

    def run(self, shares: list[Share], extras: "Extras") -> None:
        """Repair each stretch of files that do not stand, with its context. Extras need one pass over everything."""
        takers = extras.takers
        while (stale := self._stale(shares, bool(takers))) or takers:  # a stall that one pass finds may reach the next
            alone = type(self.export) is Export and bool(stale)
            if takers and extras.report and not alone:
                self.summary = Summary(self.settings, self.timeline)
                takers = [*takers, partial(_count, self.summary, shares)]
            self._pass(stale, takers, alone)
            takers = []

    def _stale(self, shares: list[Share], everything: bool) -> list[Share]:
        stale, tried = list[Share](), {*self.written, *self.failures}
        for share in (share for share in shares if share.path not in tried):
            if stale and not everything and share.span.start > stale[-1].span.stop + self.progress.reach:
                break
            if tally := self.progress.finished(share.targets, share.span):
                self.tallies[share.path] = tally
            else:
                self.tallies.pop(share.path, None)
                stale.append(share)
        return stale

    def _pass(self, shares: list[Share], takers: list[Taker], alone: bool) -> None:
        waiting, active, frames = deque(shares), dict[Path, Outlet](), self.export.frames
        wanted = range(frames) if takers else range(shares[0].span.start, max(each.span.stop for each in shares))
        self.watches.append(watch := Watch(self.settings, self.timeline))
        for share in shares:
            share.hold()

        @contextmanager
        def guarded(share: Share) -> Iterator[None]:
            """What is wrong with one file spoils no other."""
            try:
                yield
            except InputError as error:
                if alone:
                    raise
                self.failures[share.path] = error
                active.pop(share.path, ExitStack()).__exit__(type(error), error, None)

        def end(frame: int) -> None:
            for outlet in [outlet for outlet in active.values() if outlet.share.span.stop <= frame]:
                with guarded(outlet.share):
                    outlet.end(self.read_options)
                    self._record(active.pop(outlet.share.path))

        try:
            for piece in self._pieces(wanted):
                self._note(piece, takers)
                watch.add(segment := piece.cells.segment)
                while waiting and waiting[0].span.start < segment.stop:
                    with guarded(share := waiting.popleft()):
                        active[share.path] = Outlet(share, self.settings, self.timeline)
                        active[share.path].begin()
                        self.summary = active[share.path].summary if alone else self.summary
                for outlet in list(active.values()):
                    with guarded(outlet.share):
                        outlet.add(piece)
                if segment.stop < frames:  # the last wait, as the repair may yet fail as a whole
                    end(segment.stop)
                    if segment.stop >= wanted.stop:
                        break
            if self.summary and self.summary.watch is None:
                self.summary.watch = watch
            end(frames)
        except BaseException:
            with ExitStack() as unfinished:
                for outlet in active.values():
                    unfinished.push(outlet)
                raise

    def _pieces(self, wanted: range) -> Iterator[RepairedWindow]:
        export, start = self.export, self.progress.first_frame(wanted)
        segments = (Segment.raw(*block) for block in export.blocks(start=start))
        pieces = repair(segments, export.frames, self.settings, self.workers, wanted)
        return with_progress(pieces, export.frames - start, self.name) if self.showing else pieces

    def _note(self, piece: RepairedWindow, takers: list[Taker]) -> None:
        if self.stop.is_set():
            raise KeyboardInterrupt
        for take in takers:
            take(piece)

    def _record(self, outlet: Outlet) -> None:
        share, summary = outlet.share, outlet.summary
        self.tallies[share.path] = summary.totals() | {"doubtful": len(summary.gaps.doubtful()), "lent": summary.lent}
        self.written.append(share.path)
        if not summary.errors:  # or else the next run tries again
            self.progress.record(share.targets, share.span, self.tallies[share.path], outlet.stalled)


def _count(summary: Summary, shares: list[Share], piece: RepairedWindow) -> None:
    """As the files' own summaries do, taken together."""
    held = np.zeros(piece.cells.flags.shape, np.uint16)
    for share in shares:
        share.count(piece.cells.frames, held)
    summary.take(piece, held=held)


class Extras:
    """What covers a whole export: a report, a plot, a saved result, a validation. Each keeps only what it needs."""

    def __init__(self, repair: FileRepair, paths: dict[str, Path], validating: bool, view: "View | None") -> None:
        self._repair, self._paths, settings, frames = repair, paths, repair.settings, repair.export.frames
        self._excerpts = Excerpts(frames) if validating or "report" in paths else None
        self._whole = WholeRepair.collect((), frames, settings) if "save" in paths else None
        self.report = self._picture = None
        if view or "report" in paths:
            from banasdr.results.plots import Picture
            from banasdr.results.report import Report

            self.report = Report(settings, repair.timeline) if "report" in paths else None
            self._picture = Picture(view) if view else None
        gatherers = self._excerpts, self._whole, self.report, self._picture
        self.takers: list[Taker] = [each.add for each in gatherers if each]

    def write(self, holes: list[str]) -> list[str]:
        """Returns the lines of the validation."""
        repair, lines = self._repair, list[str]()
        if self._excerpts:
            validation = validate(self._excerpts, repair.settings, repair.workers, meanwhile=self._draw)
            lines += [] if validation.empty else validation.to_string(float_format="{:.3g}".format).splitlines()
            lines.append(overall(validation))
        else:
            self._draw()
        if self.report and repair.summary:
            summary = repair.summary
            summary.holes, summary.lent = holes, sum(tally.get("lent", 0) for tally in repair.tallies.values())
            self.report.write(self._paths["report"], repair.name, summary, validation, repair.export.notes)
        if self._whole:
            form = as_table(repair.export.label(self._whole.cells.segment.values), repair.export.rate).form
            Result(self._whole, form).save(self._paths["save"])
        return lines

    def _draw(self) -> None:
        with _DRAWING:
            if self.report:
                self.report.draw()
            if self._picture:
                with atomic_path(self._paths["plot"]) as scratch:
                    self._picture.save(scratch)
