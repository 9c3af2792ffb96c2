"""What a folder of results holds that is finished, so that the next run does only the rest.

The ledger is lines of JSON. One is added as each output appears, so a run that is killed loses nothing.
"""

import json
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple
from itertools import accumulate
from pathlib import Path
from threading import Lock
from typing import Any

from banasdr import __version__
from banasdr.cli.jobs import Job
from banasdr.cli.paths import Targets
from banasdr.errors import InputError
from banasdr.io import Export
from banasdr.io.archive import Part, digest
from banasdr.io.paths import LEDGER, atomic_path
from banasdr.io.time.grid import SECOND, Grid

Tally = dict[str, int]


class Ledger:
    """With no folder, it starts empty and keeps nothing."""

    def __init__(self, folder: Path | None, inputs: dict[Path, Path], reading: object, options: object) -> None:
        self._path, self._inputs, self._lock = folder and folder / LEDGER, inputs, Lock()
        self._reading, self.options = digest(__version__, reading), digest(__version__, reading, options)
        self._entries: dict[str, dict[str, Any]] = {}
        for line in self._path.read_bytes().splitlines() if self._path and self._path.is_file() else ():
            with suppress(ValueError, TypeError):  # the last may be cut short
                name, entry = json.loads(line)
                self._entries[name] = self._entries.get(name, {}) | entry

    def seen(self) -> dict[Path, Part]:
        """The files that earlier runs have surveyed."""
        found = ((path, self.entry(path).get("seen", [None])) for path in self._inputs)
        return {
            path: Part(path, facts[1], facts[2], Grid(*facts[3]), *facts[4:])
            for path, facts in found
            if facts[0] == self._reading
        }

    @contextmanager
    def kept(self, seen: dict[Path, Part], outputs: Iterable[Path]) -> Iterator[None]:
        """Around a run. It shuts out a second one, and clears away what a killed one left half written."""
        if self._path is None:
            yield
            return
        with _exclusive(self._path.parent):
            names: dict[Path, set[str]] = {}
            for path in (*outputs, self._path):
                names.setdefault(path.parent, set()).add(path.name)
            for path in (path for folder in names if folder.is_dir() for path in folder.iterdir()):
                if (scratch := re.fullmatch(r"\.[0-9a-f]{8}\.(.+)", path.name)) and scratch[1] in names[path.parent]:
                    path.unlink()
            for path, part in seen.items():
                facts = self._reading, *astuple(part)[1:8]
                self._entries[self._name(path)] = self.entry(path) | {"seen": facts}
            self._rewrite()
            yield
            self._rewrite()

    def standing(self, job: Job, targets: dict[Path, Targets], extras: list[object]) -> dict[Path, Tally]:
        """The tallies of a job in which nothing has changed, or else none. No file is opened for that."""
        whole, done = self.whole(job), {path: self.entry(path).get("done") or {} for path in targets}
        stands = all(own.get("whole") == whole and own["sizes"] == _sizes(targets[path]) for path, own in done.items())
        drawn = not extras or self.entry(job.paths[0]).get("extras") == digest(whole, extras)
        return {path: own["tally"] for path, own in done.items()} if stands and drawn else {}

    def drawn(self, job: Job, extras: list[object]) -> None:
        if extras:
            self.add(job.paths[0], extras=digest(self.whole(job), extras))

    def whole(self, job: Job) -> str:
        parts = [(part.path.name, part.stamp, part.first, part.span, part.reading) for part in job.parts]
        return digest(self.options, job.elapsed, job.together, parts)

    def _name(self, path: Path) -> str:
        return self._inputs[path].as_posix()

    def entry(self, path: Path) -> dict[str, Any]:
        return self._entries.get(self._name(path), {})

    def add(self, path: Path, **facts: object) -> None:
        with self._lock:
            self._entries[self._name(path)] = self.entry(path) | facts
            if self._path:
                with self._path.open("a", encoding="ascii") as file:
                    print(json.dumps([self._name(path), facts]), file=file)

    def _rewrite(self) -> None:
        text = "".join(json.dumps(item, sort_keys=True) + "\n" for item in sorted(self._entries.items()))
        if self._path and not (self._path.is_file() and self._path.read_bytes() == text.encode()):
            with atomic_path(self._path) as scratch:
                scratch.write_bytes(text.encode())


class Progress:
    """Which outputs of a job still stand. One rests on the files within `reach` frames of it, and further back on
    those through which a stall has lasted.
    """

    def __init__(self, ledger: Ledger, job: Job, export: Export, reach: int) -> None:
        self._ledger, self._grid, self._reach, self._whole = ledger, export.grid, reach, ledger.whole(job)
        parts, mine = job.parts, set(job.paths)
        self._parts = {part.path: part for part in parts}
        self._starts, self._ends = [part.start for part in parts], list(accumulate((part.end for part in parts), max))
        marks = (int(digest(part.path.name, part.stamp, part.first, part.reading), 16) for part in parts)
        self._sums = list(accumulate(marks, initial=0))
        self._stalled = {path for path in mine if ledger.entry(path).get("stalled")}
        digits = [
            (file.markers, *map(file.layout.digits, range(len(file.markers)))) for file in export.files if parts[1:]
        ]
        self._common = digest(ledger.options, job.elapsed, job.together, self._starts[0], export.channels, digits)

    def first_frame(self, span: range) -> int:
        """Where a repair must start, to give these frames as an unbroken one does."""
        start = span.start - self._reach
        for part in sorted(map(self._parts.__getitem__, self._stalled), key=lambda part: -part.start):
            if self._frame(part.start) - self._reach < start <= self._frame(part.end) + self._reach:
                start = self._frame(part.start) - self._reach
        return max(start, 0)

    def finished(self, targets: Targets, span: range) -> Tally | None:
        """An output that does not stand is struck out, as it is about to be replaced."""
        done = self._ledger.entry(targets.inputs[0]).get("done")
        if done and done["key"] == self._key(span) and done["sizes"] == _sizes(targets):
            done["whole"] = self._whole
            return done["tally"]
        if done:
            self._ledger.add(targets.inputs[0], done=None)
        return None

    def record(self, targets: Targets, span: range, tally: Tally, stalled: bool) -> None:
        (self._stalled.add if stalled else self._stalled.discard)(targets.inputs[0])
        done = {"whole": self._whole, "key": self._key(span), "sizes": _sizes(targets), "tally": tally}
        self._ledger.add(targets.inputs[0], done=done, stalled=stalled)

    def _key(self, span: range) -> str:
        start, stop = self.first_frame(span), min(span.stop + self._reach, self._grid.frames)
        early, late = self._grid.nanoseconds([start, stop]).tolist()
        first, last = bisect_left(self._ends, early), bisect_right(self._starts, late)
        whole = self._whole if len(span) == self._grid.frames else ""
        return digest(self._common, span, start, stop, self._sums[last] - self._sums[first], whole)

    def _frame(self, instant: int) -> int:
        return round((instant - int(self._grid.nanoseconds(0))) * self._grid.rate / SECOND)


def _sizes(targets: Targets) -> dict[str, int | None]:
    return {path.name: path.stat().st_size if path.is_file() else None for path in targets.written}


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    if os.name != "posix":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every file system has locks
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"another run is writing to {folder}") from error
        yield
    finally:
        os.close(handle)
