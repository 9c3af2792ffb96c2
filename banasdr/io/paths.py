"""Which format a path names, where output may go, and files that appear whole or not at all."""

import os
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from banasdr.errors import InputError

PathLike = str | os.PathLike[str]

_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".gz"], "text"),
    **dict.fromkeys([".parquet", ".pq", ".parq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], "excel"),
    **dict.fromkeys([".nc", ".nc4", ".netcdf"], "netcdf"),
    **dict.fromkeys([".cfg", ".cff"], "comtrade"),
    ".mat": "matlab",
}
RECORDINGS = _FORMATS.keys() - {".tab", ".txt"}
"""The suffixes that mark a recording among other files."""


def format_of(path: Path) -> str:
    """The module under `formats` that handles a file. Whatever has no known suffix is taken for text."""
    return "comtrade" if comtrade_header(path) else _FORMATS.get(path.suffix.lower(), "text")


def comtrade_header(data: Path) -> Path | None:
    """The .cfg beside a .dat file: the one with its name, or else with its name up to the last underscore."""
    stems = (data.stem, data.stem.rpartition("_")[0]) if data.suffix.lower() == ".dat" else ()
    beside = (data.with_name(stem + suffix) for stem in stems for suffix in (".cfg", ".CFG"))
    return next((path for path in beside if path.is_file()), None)


def stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def output_suffix(path: Path) -> str:
    """The suffix that keeps an input's format, or ".csv" if that format cannot be written."""
    return path.name.removeprefix(stem(path)) if _writable(path) else ".csv"


def check_format(output: Path, inputs: Sequence[Path]) -> None:
    known = {*_FORMATS, *(own.suffix.lower() for own in inputs)}
    if output.suffix.lower() not in known or not _writable(output):
        raise InputError(f"cannot write {output}: choose .csv, .tsv, .csv.gz, .parquet, .xlsx or .nc")


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path] = (), new_folder: Path | None = None) -> None:
    """Refuse paths that cannot be written, or that would overwrite an input or one another."""

    def identity(path: Path) -> object:
        return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()

    taken, counts = set(map(identity, inputs)), Counter(map(identity, outputs))
    for path in outputs:
        if identity(path) in taken:
            raise InputError(f"cannot write {path}: it is an input, and inputs are never overwritten")
        if counts[identity(path)] > 1:
            raise InputError(f"cannot write {path}: two results would have that name")
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir() and path.parent != new_folder:
            raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffixes. It becomes `path` on success, and is removed on failure."""
    check_outputs([target := Path(path)])
    scratch = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def _writable(path: Path) -> bool:
    return format_of(path) not in ("matlab", "comtrade") and path.suffix.lower() not in (".xls", ".xlsm")
