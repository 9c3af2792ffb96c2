"""What a folder of results holds that is finished, so that the next run does only the rest.

The ledger is lines of JSON. One is added as each output appears, so a run that is killed loses nothing.
"""

import json
import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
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
from banasdr.io.time.grid import Grid

Tally = dict[str, int]


class Ledger:
    """With no folder, it starts empty and keeps nothing."""

    def __init__(self, folder: Path | None, inputs: dict[Path, Path], reading: object, options: object) -> None:
        self._path, self._inputs, self._lock = folder and folder / LEDGER, inputs, Lock()
        self._reading, self._options = digest(__version__, reading), digest(__version__, reading, options)
        self._entries: dict[str, dict[str, Any]] = {}
        for line in self._path.read_bytes().splitlines() if self._path and self._path.is_file() else ():
            with suppress(ValueError, TypeError):  # the last may be cut short
                name, entry = json.loads(line)
                self._entries[name] = self._entries.get(name, {}) | entry

    def seen(self) -> dict[Path, Part]:
        """The files that earlier runs have surveyed."""
        found = ((path, self._entry(path).get("seen", [None])) for path in self._inputs)
        return {
            path: Part(path, facts[1], facts[2], Grid(*facts[3]), tuple(facts[4]))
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
                facts = self._reading, part.stamp, part.kind, astuple(part.grid), part.opening
                self._entries[self._name(path)] = self._entry(path) | {"seen": facts}
            self._rewrite()
            yield
            self._rewrite()

    def finished(self, job: Job, targets: Iterable[Targets], export: Export | None = None) -> dict[Path, Tally]:
        """The outputs that stand. Given the opened job, also those whose repair had ended before anything that is new.

        The others are struck out, as they are about to be replaced.
        """
        basis, found = _Basis(job, self._options, export), {}
        for own in targets:
            done = self._entry(path := own.inputs[0]).get("done") or {}
            whole = done and (
                done["whole"] == basis.whole or (export and done["key"] == basis.key(path, done["horizon"]))
            )
            if whole and done["sizes"] == _sizes(own):
                found[path], done["whole"] = done["tally"], basis.whole
            elif export and done:
                self._add(path, done=None)
        return found

    def recorder(self, job: Job, export: Export) -> Callable[[Targets, Tally, int], None]:
        """A function to call when an output is whole, with its tally and the number of frames read by then."""
        basis = _Basis(job, self._options, export)

        def record(targets: Targets, tally: Tally, read: int) -> None:
            horizon = int(export.grid.nanoseconds(read)) if read < export.frames else None
            key = basis.key(path := targets.inputs[0], horizon)
            done = {"whole": basis.whole, "key": key, "horizon": horizon, "sizes": _sizes(targets), "tally": tally}
            self._add(path, done=done)

        return record

    def drawn(self, job: Job, extras: list[object]) -> bool:
        """Whether these extras were made of the job as it now is."""
        return not extras or self._entry(job.paths[0]).get("extras") == digest(_Basis(job, self._options).whole, extras)

    def draw(self, job: Job, extras: list[object]) -> None:
        if extras:
            self._add(job.paths[0], extras=digest(_Basis(job, self._options).whole, extras))

    def _name(self, path: Path) -> str:
        return self._inputs[path].as_posix()

    def _entry(self, path: Path) -> dict[str, Any]:
        return self._entries.get(self._name(path), {})

    def _add(self, path: Path, **facts: object) -> None:
        if self._path:
            with self._lock, self._path.open("a", encoding="ascii") as file:
                self._entries[self._name(path)] = self._entry(path) | facts
                print(json.dumps([self._name(path), facts]), file=file)

    def _rewrite(self) -> None:
        text = "".join(json.dumps(item, sort_keys=True) + "\n" for item in sorted(self._entries.items()))
        if self._path and not (self._path.is_file() and self._path.read_bytes() == text.encode()):
            with atomic_path(self._path) as scratch:
                scratch.write_bytes(text.encode())


class _Basis:
    """Digests of all that an output rests on. A repair cannot depend on frames that had not been read when it ended."""

    def __init__(self, job: Job, options: str, export: Export | None = None) -> None:
        parts = job.parts
        self._starts, self._spans = [part.start for part in parts], {part.path: part.span for part in parts}
        links = ((part.path.name, part.stamp, part.first) for part in parts)
        self._chain = list(accumulate(links, digest, initial=digest(options, job.elapsed, job.together)))
        self.whole = digest(self._chain[-1], [part.span for part in parts])
        self._end = export and int(export.grid.nanoseconds(export.frames))
        self._meaning = export and digest(
            export.channels,
            [(file.markers, *map(file.layout.digits, range(len(file.markers)))) for file in export.files if parts[1:]],
        )

    def key(self, path: Path, horizon: int | None) -> str:
        if horizon is None or horizon >= (self._end or 0):
            return self.whole
        return digest(self._chain[bisect_right(self._starts, horizon)], self._meaning, self._spans.get(path), horizon)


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
