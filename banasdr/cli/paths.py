"""Where the results of a command go."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from banasdr.errors import InputError
from banasdr.io.paths import RECORDINGS, find_inputs, output_files, output_suffix, stem

__all__ = ["Targets", "find_inputs", "output_folder", "plan_targets"]


@dataclass(frozen=True)
class Targets:
    """An output with its side files. There are several inputs and outputs only if they are merged."""

    inputs: list[Path]
    outputs: list[Path]
    changes: Path
    record: Path

    @property
    def written(self) -> list[Path]:
        outputs = [
            file for pair in zip(self.outputs, self.inputs, strict=False) for file in output_files(*pair).values()
        ]
        return [*outputs, self.changes, self.record]


def output_folder(output: str | None, several: bool) -> Path | None:
    """The folder that -o names, if it names one."""
    if output is None:
        return None
    names_file = Path(output).is_file() or Path(output).suffix.lower() in RECORDINGS
    return (
        Path(output) if Path(output).is_dir() or output.endswith(("/", "\\")) or (several and not names_file) else None
    )


def plan_targets(
    inputs: dict[Path, Path], output: str | None, folder: Path | None, together: bool
) -> dict[Path, Targets]:
    """By their first inputs, which are given with their places in a folder. `together`, all share their side files."""
    if output is not None and folder is None and len(inputs) > 1 and not together:
        raise InputError(
            f"-o must name a folder, not {output}: one file takes {len(inputs)} only with --merge, and only if they "
            "have one rate and overlap in time"
        )

    def destination(path: Path) -> Path:
        if folder is not None:
            return (folder / inputs[path]).with_name(stem(path) + output_suffix(path))
        return path.parent / f"{stem(path)}.repaired{output_suffix(path)}" if output is None else Path(output)

    def targets(group: list[Path], outputs: list[Path], base: Path) -> Targets:
        return Targets(group, outputs, Path(f"{base}.changes.csv"), Path(f"{base}.settings.json"))

    outputs = {path: destination(path) for path in inputs}
    if together and len(inputs) > 1:
        several = list(dict.fromkeys(outputs.values())) if output and not folder else list(outputs.values())
        base = (folder or several[0].parent) / (stem(several[0]) if len(several) == 1 else "merged")
        return {next(iter(inputs)): targets(list(inputs), several, base)}
    bases = {path: own.with_name(stem(own)) for path, own in outputs.items()}
    shared = Counter(bases.values())  # as by a.csv and a.parquet
    return {
        path: targets([path], [own], own if shared[bases[path]] > 1 else bases[path]) for path, own in outputs.items()
    }
