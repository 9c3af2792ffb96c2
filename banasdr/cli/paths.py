"""Which files a command reads, and where their results go."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from banasdr.errors import InputError
from banasdr.io import output_suffix

_RECORDINGS = (".csv", ".tsv", ".gz", ".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".mat", ".nc", ".cfg", ".cff")
_HIDDEN = (".", "~$")  # Excel keeps a lock file beside an open workbook
_OURS = (".repaired", ".changes")


@dataclass(frozen=True)
class Targets:
    """The files of one repair. There are several inputs and outputs only if they are merged."""

    inputs: list[Path]
    outputs: list[Path]
    changes: Path
    record: Path
    report: Path | None = None
    plot: Path | None = None
    save: Path | None = None

    @property
    def written(self) -> list[Path]:
        return [*self.outputs, self.changes, self.record, *filter(None, (self.report, self.plot, self.save))]


def find_inputs(names: Sequence[str]) -> list[Path]:
    """A folder stands for the recordings in it. A wildcard is expanded here, as Windows leaves that to programs."""
    inputs: list[Path] = []
    for path in map(Path, names):
        if path.is_dir():
            found = [each for each in path.iterdir() if each.suffix.lower() in _RECORDINGS and each.is_file()]
            found = [each for each in found if not (each.name.startswith(_HIDDEN) or _stem(each).endswith(_OURS))]
            if not found:
                raise InputError(f"the folder {path} holds no recordings")
        else:
            found = list(path.parent.glob(path.name)) if "*" in path.name and "**" not in path.name else []
        inputs += sorted(found) or [path]
    return list(dict.fromkeys(inputs))


def plan_targets(inputs: list[Path], output: str | None, merge: bool, extras: dict[str, Path]) -> list[Targets]:
    """Settle every path before any work, so that nothing is overwritten and no long run fails at its end."""
    folder = None
    if output is not None:
        target = Path(output)
        names_file = target.is_file() or target.suffix.lower() in _RECORDINGS
        if target.is_dir() or output.endswith(("/", "\\")) or (len(inputs) > 1 and not names_file):
            folder = target
        elif len(inputs) > 1 and not merge:
            raise InputError(f"for {len(inputs)} files without --merge, -o must name a folder, not {output}")

    def destination(path: Path) -> Path:
        if folder is not None:
            return folder / (_stem(path) + output_suffix(path))
        return path.parent / f"{_stem(path)}.repaired{output_suffix(path)}" if output is None else Path(output)

    groups, plans = [inputs] if merge else [[path] for path in inputs], []
    for group in groups:
        outputs = list(map(destination, group if output is None or folder else group[:1]))
        base = outputs[0].parent / (_stem(outputs[0]) if len(outputs) == 1 else "merged")
        prefix = f"{_stem(group[0])}." if len(groups) > 1 else ""
        own = {kind: path.parent / (prefix + path.name) for kind, path in extras.items()}
        plans.append(Targets(group, outputs, Path(f"{base}.changes.csv"), Path(f"{base}.settings.json"), **own))
    _check([path for plan in plans for path in plan.written], inputs, folder)
    if folder is not None and any(path.exists() for path in inputs):
        folder.mkdir(parents=True, exist_ok=True)
    return plans


def _check(written: list[Path], inputs: list[Path], folder: Path | None) -> None:
    def identity(path: Path) -> object:
        return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()

    taken, counts = {identity(path) for path in inputs}, Counter(map(identity, written))
    for path in written:
        if identity(path) in taken:
            raise InputError(f"cannot write {path}: it is an input, and inputs are never overwritten")
        if counts[identity(path)] > 1:
            raise InputError(f"cannot write {path}: two results would have that name")
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir() and path.parent != folder:
            raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")


def _stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
