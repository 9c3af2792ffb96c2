"""MATLAB files: every array that runs along the time axis gives columns, named by a matching array of text."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import scipy.io

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.header import Header, find_header, names_time
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.naming import listing

if TYPE_CHECKING:
    import h5py


def read(path: Path, options: ReadOptions) -> Source:
    if scipy.io.matlab.matfile_version(path)[0] == 2:
        import h5py

        with h5py.File(path) as file:
            found = dict(_flatten("", _from_hdf5(file)))
    else:
        found = dict(_flatten("", scipy.io.loadmat(path, simplify_cells=True)))
    texts = {name: array for name, array in found.items() if array.dtype.kind == "U"}
    arrays = {name: array for name, array in found.items() if array.dtype.kind in "fiucb" and array.size > 1}
    if options.sheet:
        arrays = {name: array for name, array in arrays.items() if name.startswith(options.sheet) or _is_time(name)}
    if not any(not _is_time(name) for name in arrays):
        raise InputError("it has no array of readings" + (f" named {options.sheet!r}" if options.sheet else ""))
    main = max(arrays, key=lambda name: (not _is_time(name), arrays[name].size))
    frames = _frames(arrays[main], {**texts, **arrays}, texts)
    arrays = {
        name: array.T if len(array) != frames else array for name, array in arrays.items() if frames in array.shape
    }
    stamps = [name for name, array in texts.items() if array.shape == (frames,) and _is_time(name)][:1]
    heads: list[tuple[str, str, str]] = [(name, "", "") for name in stamps]
    columns: list[np.ndarray] = [texts[name] for name in stamps]
    for name in sorted(arrays, key=lambda name: not _is_time(name)):
        matrix = list(arrays[name].reshape(frames, -1).T)
        header, matrix = _name_columns(name, matrix, texts, name == main)
        if len(arrays) == 1 and not stamps and arrays[name].dtype.kind != "c":
            return Source(path, "matlab", header, cells.table_of(matrix), notes=(f"the readings are in {name}",))
        for *head, column in zip(header.names, header.units, header.types, matrix, strict=True):
            if np.iscomplexobj(column):
                heads += [(f"{head[0]} magnitude", head[1], ""), (f"{head[0]} angle", "deg", "")]
                columns += [np.abs(column), np.angle(column, deg=True)]
            else:
                heads.append((head[0], head[1], head[2]))
                columns.append(column)
    note = f"the readings are in {listing(list(arrays))} (--sheet)"
    return Source(path, "matlab", Header.of(*zip(*heads, strict=True)), cells.table_of(columns), notes=(note,))


def _is_time(name: str) -> bool:
    return names_time(name.rpartition(".")[2])


def _frames(main: np.ndarray, everything: dict[str, np.ndarray], texts: dict[str, np.ndarray]) -> int:
    """The length of the time axis: that of a time vector, or else of the axis that has no names, or the longer."""
    for name, array in everything.items():
        if _is_time(name) and array.ndim == 1 and array.size in main.shape:
            return array.size
    named = {array.shape[-1] for array in texts.values()}
    return int(max([length for length in main.shape if length not in named] or main.shape))


def _name_columns(
    name: str, matrix: list[np.ndarray], texts: dict[str, np.ndarray], main: bool
) -> tuple[Header, list[np.ndarray]]:
    width, frames, scope = len(matrix), len(matrix[0]), name.rpartition(".")[0]
    near = {key.lower(): array for key, array in texts.items() if key.rpartition(".")[0] == scope and width > 1}
    for array in near.values():  # xlsread splits a sheet into numbers and text, and the text may hold the stamps
        if array.ndim == 2 and main and array.shape[1] in (width, width + 1):
            if array.shape[1] > width and len(array) < frames:
                continue
            above = array[: len(array) - frames] if len(array) > frames else array
            if len(array) > frames and array[-1, 0]:
                matrix = [pa.array(array[-frames:, 0]), *matrix[len(matrix) + 1 - array.shape[1] :]]
            first = [[str(column[row]) for column in matrix] for row in range(min(frames, 20))]
            return find_header([*above.tolist(), *first]), matrix
    lists = {key: array.tolist() for key, array in near.items() if array.shape == (width,)}
    units, types = (next((lists.pop(key) for key in list(lists) if word in key), ()) for word in ("unit", "type"))
    if not lists:
        return Header.of([name] if width == 1 else [f"{name} {k + 1}" for k in range(width)], units, types), matrix
    names = lists[min(lists, key=lambda key: "name" not in key)]
    return Header.of(names if main or scope else [f"{each}:{name}" for each in names], units, types), matrix


def _flatten(name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
    """Each array of numbers or of text, under its dotted path."""
    value = vars(value) if isinstance(value, scipy.io.matlab.mat_struct) else value
    if isinstance(value, dict):
        for key, item in value.items():
            if not key.startswith(("_", "#")):
                yield from _flatten(f"{name}.{key}".lstrip("."), item)
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        items = value if isinstance(value, list) else list(value.ravel())
        if all(isinstance(item, str) or (isinstance(item, np.ndarray) and not item.size) for item in items):
            text = np.array([item.strip() if isinstance(item, str) else "" for item in items], str)
            yield name, text if isinstance(value, list) else text.reshape(value.shape)
        elif isinstance(value, list) or value.ndim == 1:
            for k, item in enumerate(items):
                yield from _flatten(f"{name}{k + 1}", item)
    elif isinstance(value, np.ndarray) and 0 < value.ndim <= 2:
        yield name, np.char.strip(value) if value.dtype.kind == "U" else value.astype(value.dtype.newbyteorder("="))


def _from_hdf5(node: "h5py.Group | h5py.Dataset") -> object:
    """Version 7.3 is HDF5, with its axes reversed. Give it the shape that SciPy gives older files."""
    if hasattr(node, "items"):
        return {key: _from_hdf5(item) for key, item in node.items() if not key.startswith("#")}
    if node.attrs.get("MATLAB_empty"):
        return np.empty(0)
    array = node[()].T
    if node.attrs.get("MATLAB_class") == b"char":
        rows = ["".join(map(chr, row)) for row in array]
        return rows[0] if len(rows) == 1 else np.array(rows)
    if array.dtype == object:
        for index, reference in np.ndenumerate(array):
            array[index] = _from_hdf5(node.file[reference])
    return (array["real"] + 1j * array["imag"] if array.dtype.names else array).squeeze()
