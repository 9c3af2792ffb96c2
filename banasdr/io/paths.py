"""Which format a path names, where output may go, and files that appear whole or not at all."""

import errno
import json
import os
import secrets
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from banasdr.errors import InputError
from banasdr.io.c37118.recording import holds_frames
from banasdr.naming import listing, plural

PathLike = str | os.PathLike[str]

_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".gz"], "text"),
    **dict.fromkeys([".parquet", ".pq", ".parq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], "excel"),
    **dict.fromkeys([".nc", ".nc4", ".netcdf"], "netcdf"),
    **dict.fromkeys([".cfg", ".cff"], "comtrade"),
    ".mat": "matlab",
    ".c37": "c37118",
}
RECORDINGS = _FORMATS.keys() - {".tab", ".txt"}
"""The suffixes that mark a recording among other files."""
_PARTS = (".cfg", ".inf", ".hdr", ".dat")
_SHARED = {(".dat", "comtrade"), (".bin", "c37118")}
"""Suffixes that many formats use."""
_OWN_KIND = {
    "comtrade": "COMTRADE",
    "matlab": "MATLAB",
    "c37118": "raw C37.118 frames",
    ".xlsm": "a workbook with macros",
}
"""What can be written only from a file of its own kind."""
LEDGER = ".banasdr-ledger"
"""In a folder of results, the file that says what is finished."""
_HIDDEN = (".", "~$")  # Excel keeps a lock file beside an open workbook
_OURS = (".repaired", ".changes")
_SIDE_FILES = (".changes.csv", ".settings.json")


def format_of(path: Path) -> str:
    """The module under `formats` that handles a file. With no known suffix, it is raw frames or else text."""
    known = "comtrade" if comtrade_header(path) else _FORMATS.get(path.suffix.lower())
    return known or ("c37118" if holds_frames(path) else "text")


def find_inputs(
    names: Sequence[PathLike], output: PathLike | None = None, tell: Callable[[str], object] = lambda line: None
) -> dict[Path, Path]:
    """Each file, with its place below the folder that was named. A folder stands for the recordings in it and in its
    subfolders, and for results only if it is a folder of them. `tell` gets a line on what is passed over.
    A wildcard is expanded here, as Windows leaves that to programs.
    """
    inputs, passed = dict[Path, Path](), list[Path]()
    for path in map(Path, names):
        if path.is_dir():
            files = list(_walk(path, {Path(output).resolve()} if output else set()))
            results = {result for each in files for result in _results_in(each)}
            results = set() if (path / LEDGER).exists() else results
            usable = [each for each in files if _is_wanted(each)]
            found = {each: each.relative_to(path) for each in [one for one in usable if one not in results] or usable}
            passed += sorted((each for each in files if not each.name.endswith(_SIDE_FILES)), key=results.__contains__)
            if not found:
                raise InputError(f"the folder {path} holds no recordings")
        else:
            matches = list(path.parent.glob(path.name)) if "*" in path.name and "**" not in path.name else []
            found = {each: Path(each.name) for each in sorted(matches) or [path]}
        inputs |= {each: place for each, place in found.items() if each not in inputs}
    # A wildcard may name all the files of one COMTRADE recording.
    parts = {file for path in inputs if path.suffix.lower() == ".cfg" for file in files_of(path) if file != path}
    inputs = {path: place for path, place in inputs.items() if path not in parts}
    if passed := [path for path in passed if path not in inputs and path not in parts]:
        count, which = plural(len(passed), "file"), listing(list(map(str, passed)), 3)
        tell(f"Passed over {count} (results, or no known suffix): {which}.")
    if len(set(inputs.values())) < len(inputs):  # then the folders' own names tell the files apart
        top = os.path.commonpath([path.parent.resolve() for path in inputs])
        return {path: path.parent.resolve().relative_to(top) / path.name for path in inputs}
    return inputs


def _walk(folder: Path, barred: set[Path]) -> Iterator[Path]:
    barred.add(folder.resolve())  # a link may lead back
    for path in sorted(each for each in folder.iterdir() if not each.name.startswith(_HIDDEN)):
        if path.is_dir() and os.access(path, os.R_OK | os.X_OK):
            if path.resolve() not in barred:
                yield from _walk(path, barred)
        else:
            yield path


def _is_wanted(path: Path) -> bool:
    """A folder that cannot be entered, or a link that leads nowhere, fails as a file does."""
    suffix = path.suffix.lower()
    if path.is_dir() or (suffix in RECORDINGS and not path.exists()):
        return True
    recording = path.is_file() and (suffix in RECORDINGS or (suffix == ".bin" and holds_frames(path)))
    return recording and not stem(path).endswith(_OURS)


def _results_in(record: Path) -> list[Path]:
    """The outputs that a side file is the record of. A saved result is its own."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if _FORMATS.get(record.suffix.lower()) == "netcdf" and record.is_file():
            import h5py

            with h5py.File(record) as file:
                return [record] * ("banasdr_format" in file.attrs)
        if record.name.endswith(_SIDE_FILES[1]) and record.is_file():
            return [record.parent / name for name in json.loads(record.read_bytes())["outputs"]]
    return []


def comtrade_header(data: Path) -> Path | None:
    """The .cfg beside a .dat file: the one with its name, or else with its name up to the last underscore."""
    stems = (data.stem, data.stem.rpartition("_")[0]) if data.suffix.lower() == ".dat" else ()
    return next((path for name in stems if name and (path := _beside(data.with_stem(name), ".cfg")).is_file()), None)


def parts_of(path: Path) -> dict[str, Path]:
    """The files of a COMTRADE recording by their suffixes, whether or not they exist."""
    header = comtrade_header(path) or path
    return {part: path if path.suffix.lower() == part else _beside(header, part) for part in _PARTS}


def files_of(path: Path) -> list[Path]:
    """Every file that belongs to a recording."""
    several = format_of(path) == "comtrade" and path.suffix.lower() != ".cff"
    return list(parts_of(path).values()) if several else [path]


def stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def output_suffix(path: Path) -> str:
    """The suffix that keeps an input's format. Nothing writes the old .xls."""
    return ".xlsx" if path.suffix.lower() == ".xls" else path.name.removeprefix(stem(path))


def output_format(output: Path, source: Path) -> str:
    """The format in which a recording goes to this output, if it can."""
    suffix, own = output.suffix.lower(), format_of(source)
    kind = own if suffix == source.suffix.lower() or (suffix, own) in _SHARED else _FORMATS.get(suffix)
    if kind is None or suffix == ".xls":
        raise InputError(f"cannot write {output}: choose .csv, .tsv, .csv.gz, .parquet, .xlsx or .nc")
    for key in {kind, suffix} & _OWN_KIND.keys() - {own, source.suffix.lower()}:
        raise InputError(f"cannot write {output}: that is written only from {_OWN_KIND[key]}; choose .csv or .parquet")
    if (suffix, source.suffix.lower()) == (".xlsx", ".xlsm"):
        raise InputError(f"cannot write {output}: it could not hold the macros; choose .xlsm")
    return kind


def output_files(output: Path, source: Path) -> dict[str, Path]:
    """The files that an output is made of, by their suffixes. COMTRADE has several, unless it is a .cff."""
    if format_of(source) != "comtrade" or output.suffix.lower() not in (".cfg", ".dat"):
        return {output.suffix.lower(): output}
    parts = [part for part, path in parts_of(source).items() if part in (".cfg", ".dat") or path.is_file()]
    parts = list(_PARTS) if source.suffix.lower() == ".cff" else parts
    return {part: output.with_suffix(part.upper() if output.suffix.isupper() else part) for part in parts}


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path] = (), new_folder: Path | None = None) -> None:
    """Refuse paths that cannot be written, or that would overwrite an input or one another."""

    def identity(path: Path) -> object:
        return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()

    taken = {identity(file) for path in inputs for file in files_of(path)}
    counts = Counter(map(identity, outputs))
    for path in outputs:
        if identity(path) in taken:
            raise InputError(f"cannot write {path}: it is an input, and inputs are never overwritten")
        if counts[identity(path)] > 1:
            raise InputError(f"cannot write {path}: two results would have that name")
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is a {'folder' if path.is_dir() else 'device'}")
        if not path.parent.is_dir() and new_folder not in path.parents:
            raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffixes. It becomes `path` on success, and is removed on failure.

    A file that it replaces hands on its permissions, and a link keeps pointing at it.
    """
    check_outputs([Path(path)])
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(4)}.{Path(path).name}")
    try:
        if target.exists():
            scratch.touch(0o600)
        yield scratch
        if target.exists():
            with suppress(OSError, LookupError, AttributeError):  # only a member may, and Windows has no groups
                shutil.chown(scratch, group=target.stat().st_gid)
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT) and error.filename != str(scratch):
            raise
        named = error.filename not in (None, str(scratch))
        raise OSError(error.errno, os.strerror(error.errno or 0), error.filename if named else str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def _beside(path: Path, suffix: str) -> Path:
    """The file with another suffix, in either letter case."""
    spellings = (path.with_suffix(suffix), path.with_suffix(suffix.upper()))
    return next((each for each in spellings if each.is_file()), spellings[path.suffix.isupper()])
