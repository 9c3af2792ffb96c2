"""Which files a command reads, and where their results go."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from banasdr.errors import InputError
from banasdr.io.paths import RECORDINGS, check_outputs, files_of, is_recording, output_files, output_suffix, stem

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
        outputs = [
            file for pair in zip(self.outputs, self.inputs, strict=False) for file in output_files(*pair).values()
        ]
        return [*outputs, self.changes, self.record, *filter(None, (self.report, self.plot, self.save))]


def find_inputs(names: Sequence[str]) -> list[Path]:
    """A folder stands for the recordings in it. A wildcard is expanded here, as Windows leaves that to programs."""
    inputs: list[Path] = []
    for path in map(Path, names):
        if path.is_dir():
            found = [each for each in path.iterdir() if is_recording(each)]
            found = [each for each in found if not (each.name.startswith(_HIDDEN) or stem(each).endswith(_OURS))]
            if not found:
                raise InputError(f"the folder {path} holds no recordings")
        else:
            found = list(path.parent.glob(path.name)) if "*" in path.name and "**" not in path.name else []
        inputs += sorted(found) or [path]
    # A wildcard may name all the files of one COMTRADE recording.
    parts = {file for path in inputs if path.suffix.lower() == ".cfg" for file in files_of(path) if file != path}
    return [path for path in dict.fromkeys(inputs) if path not in parts]


def plan_targets(inputs: list[Path], output: str | None, merge: bool, extras: dict[str, Path]) -> list[Targets]:
    """Settle every path before any work, so that nothing is overwritten and no long run fails at its end."""
    folder = None
    if output is not None:
        target = Path(output)
        names_file = target.is_file() or target.suffix.lower() in RECORDINGS
        if target.is_dir() or output.endswith(("/", "\\")) or (len(inputs) > 1 and not names_file):
            folder = target
        elif len(inputs) > 1 and not merge:
            raise InputError(f"for {len(inputs)} files without --merge, -o must name a folder, not {output}")

    def destination(path: Path) -> Path:
        if folder is not None:
            return folder / (stem(path) + output_suffix(path))
        return path.parent / f"{stem(path)}.repaired{output_suffix(path)}" if output is None else Path(output)

    groups, plans = [inputs] if merge else [[path] for path in inputs], []
    for group in groups:
        outputs = list(map(destination, group if output is None or folder else group[:1]))
        base = outputs[0].parent / (stem(outputs[0]) if len(outputs) == 1 else "merged")
        prefix = f"{stem(group[0])}." if len(groups) > 1 else ""
        own = {kind: path.parent / (prefix + path.name) for kind, path in extras.items()}
        plans.append(Targets(group, outputs, Path(f"{base}.changes.csv"), Path(f"{base}.settings.json"), **own))
    check_outputs([path for plan in plans for path in plan.written], inputs, folder)
    if folder is not None and any(path.exists() for path in inputs):
        folder.mkdir(parents=True, exist_ok=True)
    return plans
