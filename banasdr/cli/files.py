"""Repair one export from disk to disk, window by window: its files, and what covers them all."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timezone
from pathlib import Path
from threading import Event, Lock
from typing import TYPE_CHECKING, Any

import pandas as pd

from banasdr.cli.outlets import Outlet, Share
from banasdr.defaults import DEFAULT_RATE
from banasdr.errors import InputError
from banasdr.io import Export
from banasdr.io.paths import atomic_path
from banasdr.prepare.segment import Segment
from banasdr.prepare.table import as_table, checked
from banasdr.prepare.timeline import Timeline
from banasdr.repair.cells import overlap
from banasdr.repair.fitting import fit_window
from banasdr.repair.pipeline import RepairedWindow, repair, with_progress
from banasdr.repair.settings import Settings
from banasdr.repair.validation import Excerpts, overall, validate
from banasdr.repair.whole import WholeRepair
from banasdr.repair.workers import Workers
from banasdr.results.result import Result
from banasdr.results.summary import Summary, Watch

if TYPE_CHECKING:
    from banasdr.results.plots import View
    from banasdr.results.report import Digest, Picture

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


@dataclass(frozen=True)
class _Sparing(Workers):
    """Fits only the windows that own `wanted` frames. Around those, the screen's verdicts are all that is needed."""

    wanted: range = range(0)

    def map(self, function: Callable, tasks: Iterable[tuple[Any, tuple | None]], depth: float) -> Iterator[tuple]:
        if function is fit_window:
            tasks = ((tag, own if own and overlap(own[0].reach, self.wanted) else None) for tag, own in tasks)
        return super().map(function, tasks, depth)


class FileRepair:
    """Keeps of each piece only what the files and the `extras` need: a report, a plot, a saved result."""

    def __init__(
        self,
        name: str,
        export: Export,
        settings: Settings,
        workers: Workers,
        extras: dict[str, Path],
        validating: bool,
        view: "View | None",
    ) -> None:
        self.export, self.settings, self.workers, self.extras = export, settings, workers, extras
        self.name, self.timeline = name, timeline_of(export)
        self.failures: dict[Path, Exception] = {}
        self.watches: list[Watch] = []
        """One for each pass."""
        self.summary: Summary | None = None
        """That of the whole export, if a report needs it or one output has it."""
        self.covering, self._counting = bool(extras or validating), False
        """Whether the next pass must cover every frame."""
        self._excerpts = Excerpts(export.frames) if validating or "report" in extras else None
        self._whole = WholeRepair.collect((), export.frames, settings) if "save" in extras else None
        self._digest: Digest | None = None
        self._picture: Picture | None = None
        if extras.keys() & {"report", "plot"}:
            from banasdr.results import plots, report

            if "report" in extras:
                self._digest = report.Digest(plots.View.of(settings.channels, self.timeline))
            self._picture = report.Picture(view) if view else None

    def write(
        self,
        shares: Sequence[Share],
        start: int,
        read_options: dict[str, object],
        progress: bool,
        stop: Event,
        done: Callable[[Outlet], object],
    ) -> None:
        """One pass, from the frame `start`. `done` is told of each file as it appears."""
        export = self.export
        waiting, active = deque(shares), list[Outlet]()
        for share in shares:
            share.hold()
        alone = [share.span for share in shares] == [range(export.frames)] and type(export) is Export
        if self._digest and self.covering and not alone:
            self.summary, self._counting = Summary(self.settings, self.timeline), True
        self.watches.append(watch := Watch(self.settings, self.timeline))
        segments = (checked(Segment.raw(*block), self.settings.channels) for block in export.blocks(start=start))
        wanted = (
            range(export.frames)
            if self.covering
            else range(shares[0].span.start, max(each.span.stop for each in shares))
        )
        pieces = repair(segments, export.frames, self.settings, _Sparing(**vars(self.workers), wanted=wanted))
        if progress:
            pieces = with_progress(pieces, export.frames - start, self.name)

        @contextmanager
        def guarded(share: Share) -> Iterator[None]:
            """What is wrong with one file spoils no other."""
            try:
                yield
            except InputError as error:
                if alone:
                    raise
                self.failures[share.targets.inputs[0]] = error
                for outlet in [outlet for outlet in active if outlet.share is share]:
                    active.remove(outlet)
                    outlet.__exit__(type(error), error, None)

        def end(outlets: list[Outlet]) -> None:
            for outlet in outlets:
                with guarded(outlet.share):
                    outlet.end(read_options)
                    active.remove(outlet)
                    done(outlet)

        def abandon(*error: Any) -> None:
            unfinished = ExitStack()
            for outlet in active:
                unfinished.push(outlet)
            unfinished.__exit__(*error)

        with ExitStack() as stack:
            stack.push(abandon)
            for piece in pieces:
                frames = self._note(piece, stop)
                watch.add(piece.cells.segment)
                while waiting and waiting[0].span.start < frames.stop:
                    with guarded(share := waiting.popleft()):
                        active.append(Outlet(share, self.settings, self.timeline))
                        active[-1].begin()
                        self.summary = active[-1].summary if alone else self.summary
                for outlet in list(active):
                    with guarded(outlet.share):
                        outlet.add(piece)
                if frames.stop < export.frames:  # the last wait, as the repair may yet fail as a whole
                    end([outlet for outlet in active if outlet.share.span.stop <= frames.stop])
                    if not (waiting or active or self.covering):
                        break
            if self.summary and self.summary.watch is None:
                self.summary.watch = watch
            end(list(active))
        self.covering = False

    def finish(self, notes: Sequence[str]) -> list[str]:
        """Write the extras, and return the lines of the validation."""
        export, extras, lines, pictures = self.export, self.extras, [], dict[str, str]()

        def draw() -> None:
            with _DRAWING:
                if self._digest:
                    from banasdr.results.report import draw_pictures

                    pictures.update(draw_pictures(self._digest))
                if self._picture:
                    from banasdr.results.plots import save_figure

                    with atomic_path(extras["plot"]) as scratch:
                        save_figure(self._picture.figure(), scratch)

        if self._excerpts:
            validation = validate(self._excerpts, self.settings, self.workers, meanwhile=draw)
            if not validation.empty:
                lines += validation.to_string(float_format="{:.3g}".format).splitlines()
            lines.append(overall(validation))
        else:
            draw()
        if self._digest and self.summary:
            from banasdr.results.report import write_report

            write_report(extras["report"], self.name, self.summary, self._digest, validation, notes, pictures)
        if self._whole is not None:
            form = as_table(export.label(self._whole.cells.segment.values), export.rate).form
            Result(self._whole, form).save(extras["save"])
        return lines

    def _note(self, piece: RepairedWindow, stop: Event) -> range:
        if stop.is_set():
            raise KeyboardInterrupt
        if not self.covering:
            return piece.cells.frames
        if self._counting and self.summary:
            self.summary.gaps.add(piece)
            self.summary.add(piece.cells)
        if self._excerpts:
            self._excerpts.add(piece)
        if self._whole:
            self._whole.add(piece)
        for drawn in (self._digest, self._picture):
            if drawn:
                drawn.add(piece.cells)
        return piece.cells.frames
