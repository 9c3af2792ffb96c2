"""Which files a command reads, and where their results go."""

from dataclasses import dataclass
from pathlib import Path

from banasdr.errors import InputError
from banasdr.io.paths import RECORDINGS, check_outputs, find_inputs, output_files, output_suffix, stem

__all__ = ["Targets", "find_inputs", "plan_targets"]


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
