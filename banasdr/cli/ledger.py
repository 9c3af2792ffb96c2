"""What a folder of results holds that is finished, so that the next run does only the rest.

The ledger is lines of JSON. One is added as each output appears, so a run that is killed loses nothing.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple
from itertools import accumulate
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from banasdr import __version__
from banasdr.cli.jobs import Job, Targets
from banasdr.errors import InputError
from banasdr.io import Export
from banasdr.io.parts import Part, digest
from banasdr.io.paths import LEDGER, atomic_path
from banasdr.io.time.grid import SECOND, Grid
from banasdr.repair.pipeline import neighbourhood
from banasdr.repair.settings import Settings

Tally = dict[str, int]
_DAY = 86_400


class Ledger:
    """With no folder, it starts empty and keeps nothing."""

    def __init__(self, folder: Path | None, inputs: dict[Path, Path], reading: object, options: object) -> None:
        self._path, self._inputs, self._lock = folder and folder / LEDGER, inputs, Lock()
        self._reading, self.options = digest(__version__, reading), digest(__version__, reading, options)
        self._entries: dict[str, dict[str, Any]] = {}
        for line in self._path.read_bytes().splitlines() if self._path and self._path.is_file() else ():
            with suppress(ValueError, TypeError):  # the last may be cut short
                name, entry = json.loads(line)
                self._entries.setdefault(name, {}).update(entry)
        self.seen = {
            path: Part(path, facts[1], facts[2], Grid(*facts[3]), *facts[4:])
            for path in inputs
            if (facts := self.entry(path).get("seen")) and facts[0] == self._reading
        }
        """The files that earlier runs have surveyed. This run adds the others."""

    @contextmanager
    def kept(self, outputs: Iterable[Path]) -> Iterator[None]:
        """Around a run. It shuts out a second one, and clears away what a killed one left half written."""
        if self._path is None:
            yield
            return
        with _exclusive(self._path.parent):
            ours = {*outputs, self._path}
            for scratch in (each for folder in {path.parent for path in ours} for each in folder.glob(".*")):
                if (name := re.fullmatch(r"\.[0-9a-f]{8}\.(.+)", scratch.name)) and scratch.parent / name[1] in ours:
                    scratch.unlink()
            for path, part in self.seen.items():
                self.entry(path)["seen"] = self._reading, *astuple(part)[1:12]
            self._rewrite(self._path)
            yield
            self._rewrite(self._path)

    def standing(self, job: Job, targets: dict[Path, Targets], extras: object) -> dict[Path, Tally]:
        """The tallies of a job in which nothing has changed, or else none. No file is opened for that."""
        whole, done = self.whole(job), {path: self.entry(path).get("done") or {} for path in targets}
        stands = all(own.get("whole") == whole and own["sizes"] == _sizes(targets[path]) for path, own in done.items())
        drawn = not extras or self.entry(job.paths[0]).get("extras") == digest(whole, extras)
        return {path: own["tally"] for path, own in done.items()} if stands and drawn else {}

    def drawn(self, job: Job, extras: object) -> None:
        if extras:
            self.add(job.paths[0], extras=digest(self.whole(job), extras))

    def whole(self, job: Job) -> str:
        parts = [(part.path.name, part.stamp, part.first, part.span, part.reading) for part in job.parts]
        return digest(self.options, job.together, parts)

    def entry(self, path: Path) -> dict[str, Any]:
        return self._entries.setdefault(self._inputs[path].as_posix(), {})

    def add(self, path: Path, **facts: object) -> None:
        with self._lock:
            self.entry(path).update(facts)
            if self._path:
                with self._path.open("a", encoding="ascii") as file:
                    print(json.dumps([self._inputs[path].as_posix(), facts]), file=file)

    def _rewrite(self, path: Path) -> None:
        text = "".join(json.dumps(item, sort_keys=True) + "\n" for item in sorted(self._entries.items()) if item[1])
        if not (path.is_file() and path.read_bytes() == text.encode()):
            with atomic_path(path) as scratch:
                scratch.write_bytes(text.encode())


class Progress:
    """Which outputs of a job still stand. One rests on the files within `reach` frames of it, further back on those
    through which a stall has lasted, and on where the recording starts, as that places the windows.
    """

    def __init__(self, ledger: Ledger, job: Job, export: Export, settings: Settings) -> None:
        self._ledger, self._grid, self._whole = ledger, export.grid, ledger.whole(job)
        self.reach, self._origin = min(neighbourhood(settings), export.frames + 1), export.grid.start
        edges = np.array([(part.start, part.end) for part in job.parts]) - self._origin
        self._starts, self._stops = np.maximum.accumulate(np.rint(edges * (export.grid.rate / SECOND)).astype(int)).T
        marks = (int(digest(part.path.name, part.stamp, part.start, part.reading), 16) for part in job.parts)
        self._sums, mine = list(accumulate(marks, initial=0)), set(job.paths)
        self._places = {part.path: place for place, part in enumerate(job.parts)}
        self._stalled = np.array([path in mine and bool(ledger.entry(path).get("stalled")) for path in self._places])
        files = export.files if len(job.parts) > 1 else ()
        digits = [(file.markers, *map(file.layout.digits, range(len(file.markers)))) for file in files]
        self._common = digest(ledger.options, job.together, export.channels, digits, settings.protect, settings.reject)

    def first_frame(self, span: range) -> int:
        """Where a repair must start, to give these frames as an unbroken one does."""
        start = span.start - self.reach
        earlier = np.flatnonzero(self._stalled[: self._starts.searchsorted(span.start)])
        lows, highs = self._starts[earlier] - self.reach, self._stops[earlier] + self.reach
        # Go back from one stalled file to the next, up to the first that reaches no other.
        unreached = np.flatnonzero(highs < np.append(lows[1:], start)[: len(lows)])
        return max(int(lows[unreached.max(initial=-1) + 1 :].min(initial=start)), 0)

    def finished(self, targets: Targets, span: range) -> Tally | None:
        """An output that does not stand is struck out, as it is about to be replaced.

        Past the first day it also stands when the oldest files are cleared away, or each night would redo them all.
        """
        if not (done := self._ledger.entry(targets.inputs[0]).get("done")):
            return None
        origin, late = done.get("origin", self._origin), span.start > _DAY * self._grid.rate
        placed = origin == self._origin or (origin < self._origin and late)
        if placed and done["key"] == self._key(span) and done["sizes"] == _sizes(targets):
            done["whole"] = self._whole
            return done["tally"]
        self._ledger.add(targets.inputs[0], done=None)
        return None

    def record(self, targets: Targets, span: range, tally: Tally, stalled: bool) -> None:
        self._stalled[self._places[targets.inputs[0]]] = stalled
        done = {"whole": self._whole, "origin": self._origin, "key": self._key(span), "sizes": _sizes(targets)}
        self._ledger.add(targets.inputs[0], done=done | {"tally": tally}, stalled=stalled)

    def _key(self, span: range) -> str:
        start, stop = self.first_frame(span), min(span.stop + self.reach, self._grid.frames)
        marks = self._sums[self._starts.searchsorted(stop, "right")] - self._sums[self._stops.searchsorted(start)]
        whole = self._whole if len(span) == self._grid.frames else ""
        return digest(self._common, len(span), span.start - start, stop - span.stop, marks, whole)


def _sizes(targets: Targets) -> dict[str, int | None]:
    return {path.name: path.stat().st_size if path.is_file() else None for path in targets.written}


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        if os.name == "posix":
            import fcntl

            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            with suppress(OSError):  # not every file system has locks
                try:
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError as error:
                    raise InputError(f"another run is writing to {folder}") from error
        yield
