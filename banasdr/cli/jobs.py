"""What a run is to do: its jobs, each of which lies on one grid, and where their results go."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from banasdr.errors import InputError
from banasdr.io import Export
from banasdr.io.archive import Series, by_device, fleets, following, rate_of
from banasdr.io.export import open_export
from banasdr.io.parts import Part
from banasdr.io.paths import RECORDINGS, output_files, output_suffix, stem
from banasdr.io.recording import open_fleet


@dataclass(frozen=True)
class Job:
    own: Sequence[Series]
    guests: Sequence[Series] = ()
    """Merged recordings of other rates."""
    together: bool = False
    """Whether the files are merged one by one, and share their side files."""

    @cached_property
    def paths(self) -> list[Path]:
        """The files that it writes."""
        return [part.path for series in self.own for part in series]

    @cached_property
    def parts(self) -> list[Part]:
        return sorted((part for series in (*self.own, *self.guests) for part in series), key=lambda part: part.start)

    @property
    def holes(self) -> list[str]:
        return [part.hole for series in self.own for part in series if part.hole]

    @property
    def is_recording(self) -> bool:
        """Whether it is more than files on one grid, as is one that others show to lie past midnight."""
        return (len(self.parts) > 1 or 0 < self.parts[0].period <= self.parts[0].start) and not self.together

    def open(self, options: dict[str, Any]) -> Export:
        if self.is_recording:
            return open_fleet(self.own, self.guests, options)
        return open_export(self.paths, **self.parts[0].options(options))


def side_by_side(found: Sequence[Series], walked: bool) -> bool:
    """Whether the files are to share one grid. Files that were named, and share no time at all, are refused there."""
    groups, timed = fleets(found), any(series[0].kind for series in found)
    together = len(groups) <= 1 or not timed or (len(groups) == len(found) and not walked)
    return together and not following(found) and len(set(map(rate_of, found))) <= 1


def plan_jobs(found: Sequence[Series], merge: bool) -> Iterator[Job]:
    for fleet in map(by_device, fleets(found)) if merge else ([series] for series in found):
        for rate in dict.fromkeys(map(rate_of, fleet)):
            guests = [each for each in fleet if rate_of(each) != rate]
            yield Job([each for each in fleet if rate_of(each) == rate], guests)


@dataclass(frozen=True)
class Targets:
    """An output with its side files. There are several inputs and outputs only if they are merged."""

    inputs: list[Path]
    outputs: list[Path]
    base: Path
    """The side files' name, less their endings."""

    @property
    def changes(self) -> Path:
        return Path(f"{self.base}.changes.csv")

    @property
    def record(self) -> Path:
        return Path(f"{self.base}.settings.json")

    @property
    def written(self) -> list[Path]:
        pairs = zip(self.outputs, self.inputs, strict=False)
        return [*(file for pair in pairs for file in output_files(*pair).values()), self.changes, self.record]


def output_folder(output: str | None, several: bool) -> Path | None:
    """The folder that -o names, if it names one."""
    if output is None:
        return None
    path = Path(output)
    names_file = path.is_file() or path.suffix.lower() in RECORDINGS
    return path if path.is_dir() or output.endswith(("/", "\\")) or (several and not names_file) else None


def plan_targets(
    inputs: dict[Path, Path], output: str | None, folder: Path | None, together: bool
) -> dict[Path, Targets]:
    """By their first inputs, which are given with their places in a folder. `together`, all share their side files."""
    if output is not None and folder is None and len(inputs) > 1 and not together:
        raise InputError(
            f"-o must name a folder, not {output}: {len(inputs)} files go into one only with --merge, and only if they "
            "all have one rate and overlap in time, as consecutive files do not"
        )

    def destination(path: Path) -> Path:
        if folder is not None:
            return (folder / inputs[path]).with_name(stem(path) + output_suffix(path))
        return path.parent / f"{stem(path)}.repaired{output_suffix(path)}" if output is None else Path(output)

    outputs = {path: destination(path) for path in inputs}
    if together and len(inputs) > 1:
        several = [Path(output)] if output and not folder else list(outputs.values())
        base = (folder or several[0].parent) / (stem(several[0]) if len(several) == 1 else "merged")
        return {next(iter(inputs)): Targets(list(inputs), several, base)}
    bases = {path: own.with_name(stem(own)) for path, own in outputs.items()}
    shared = Counter(bases.values())  # as by a.csv and a.parquet
    bases |= {path: own for path, own in outputs.items() if shared[bases[path]] > 1}
    return {path: Targets([path], [own], bases[path]) for path, own in outputs.items()}
