"""The arrays of a MATLAB file, however deep in structs and cells, and a copy of the file with some of them changed."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import setitem
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import scipy.io
from scipy.io.matlab import MatlabFunction, MatlabOpaque, matfile_version, varmats_from_mat

from banasdr.io.formats import hdf5

_HEAD = 128
_SUBSYSTEM = slice(116, 124)
"""Where the head of a file says at which byte its objects are kept."""
_SAVING = {"long_field_names": True, "oned_as": "column"}


class Array(NamedTuple):
    name: str
    """Its path, such as "pmu2.time"."""
    values: np.ndarray
    """Numbers or text. Text is a vector if it is a matrix of letters."""
    store: Callable[[np.ndarray], object]
    opaque: str = ""
    """The class of an object that only MATLAB can read."""


def read_arrays(path: Path) -> list[Array]:
    if matfile_version(path)[0] < 2:
        return list(_walk_all(_load(path.read_bytes()), set()))
    with h5py.File(path) as file:
        return list(_walk_hdf5("", "", file, {}))


@contextmanager
def revised(source: Path, target: Path) -> Iterator[list[Array]]:
    """The same arrays. What is stored in them reaches the target, and all else is copied."""
    if (version := matfile_version(source)[0]) == 2:
        arrays: dict[str, np.ndarray] = {}
        with hdf5.revised(source, target) as file:
            yield list(_walk_hdf5("", "", file, arrays))
            hdf5.store(file, arrays)
        return
    content, changed = source.read_bytes(), set[str]()
    variables = _load(content)
    yield list(_walk_all(variables, changed))
    if version == 0 or content[_HEAD - 2 : _HEAD] != b"IM":  # SciPy writes no other byte order
        target.write_bytes(_saved(variables, format="5" if version else "4"))
        return
    result = bytearray(content[:_HEAD])
    for name, own in varmats_from_mat(io.BytesIO(content)):
        element = own.getvalue()[_HEAD:]
        if not name:
            result[_SUBSYSTEM] = len(result).to_bytes(8, "little")
        result += (
            _saved({name: variables[name]}, do_compression=element[0] == 15)[_HEAD:] if name in changed else element
        )
    target.write_bytes(result)


def _saved(variables: dict[str, object], **options: object) -> bytes:
    scipy.io.savemat(buffer := io.BytesIO(), variables, **_SAVING, **options)
    return buffer.getvalue()


def _load(content: bytes) -> dict[str, object]:
    """With MATLAB's own classes, though it may have stored doubles as bytes. That drops imaginary parts."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        variables = scipy.io.loadmat(io.BytesIO(content), mat_dtype=True)
    variables = {name: value for name, value in variables.items() if not name.startswith("__")}
    if any(issubclass(each.category, np.exceptions.ComplexWarning) for each in caught):
        whole = scipy.io.loadmat(io.BytesIO(content))
        for real, array in zip(
            list(_walk_all(variables, set())), _walk_all({name: whole[name] for name in variables}, set()), strict=True
        ):
            if array.values.dtype.kind == "c":
                real.store(array.values)
    return variables


def _walk_all(variables: dict[str, object], changed: set[str]) -> Iterator[Array]:
    def noting(name: str, store: Callable[[np.ndarray], object], values: np.ndarray) -> None:
        changed.add(name)
        store(values)

    for name, value in list(variables.items()):
        for array in _walk(name, value, partial(setitem, variables, name)):
            yield array._replace(store=partial(noting, name, array.store))


def _walk(name: str, value: object, store: Callable[[np.ndarray], object]) -> Iterator[Array]:
    if isinstance(value, MatlabOpaque):
        texts = [
            item.decode() if isinstance(item, bytes) else item for item in value[0] if isinstance(item, bytes | str)
        ]
        yield Array(texts[0] if name == "None" and len(texts) > 2 else name, np.empty(0), store, texts[-1])
    elif isinstance(value, MatlabFunction) or not isinstance(value, np.ndarray):
        yield Array(name, np.empty(0), store, "function" if isinstance(value, MatlabFunction) else type(value).__name__)
    elif value.dtype.names:
        for k, index in enumerate(np.ndindex(value.shape)):
            for field in value.dtype.names:
                path = f"{name}{k + 1 if value.size > 1 else ''}.{field}"
                yield from _walk(path, value[field][index], partial(setitem, value[field], index))
    elif value.dtype != object:
        yield Array(name, value.astype(value.dtype.newbyteorder("="), copy=False), store)
    elif all(
        isinstance(item, np.ndarray) and (not item.size or (item.dtype.kind, item.size) == ("U", 1))
        for item in value.flat
    ):
        texts = [item.item() if item.size else "" for item in value.flat]
        yield Array(name, np.array(texts, str).reshape(value.shape), lambda new: store(new.astype(object)))
    else:
        for k, index in enumerate(np.ndindex(value.shape)):
            yield from _walk(f"{name}{k + 1}", value[index], partial(setitem, value, index))


def _walk_hdf5(name: str, path: str, node: h5py.Group | h5py.Dataset, arrays: dict[str, np.ndarray]) -> Iterator[Array]:
    """Version 7.3 is HDF5, with its axes reversed. What is stored is gathered in `arrays`."""
    kind = np.bytes_(node.attrs.get("MATLAB_class", b"")).decode()

    def store(values: np.ndarray) -> None:
        if values.dtype.kind == "c":
            values = np.rec.fromarrays([values.real, values.imag], dtype=node.dtype)
        elif values.dtype.kind == "f" and node.dtype.kind in "iu":
            node.attrs["MATLAB_class"] = np.bytes_("double")
            node.attrs.pop("MATLAB_int_decode", None)
        elif kind == "char":
            values = _letters(values)
        elif kind == "cell":
            texts = {text: _new_text(node.file, text) for text in set(values.flat)}
            values = np.array([texts[text] for text in values.flat], h5py.ref_dtype).reshape(values.shape)
        arrays[path or node.name] = values.T

    if node.attrs.get("MATLAB_object_decode", 0) == 3 or "MATLAB_sparse" in node.attrs:
        yield Array(name, np.empty(0), store, kind)
    elif isinstance(node, h5py.Group):
        for key, item in node.items():
            if not key.startswith("#"):
                yield from _walk_hdf5(
                    f"{name}.{key}".lstrip("."), f"{path}/{key}" if path or not name else "", item, arrays
                )
    elif node.attrs.get("MATLAB_empty"):
        yield Array(name, np.empty(0), store)
    elif kind == "char":
        yield Array(name, np.array(["".join(map(chr, row)) for row in node[()].T]), store)
    elif node.dtype != object:
        values = node[()].T
        yield Array(name, values["real"] + 1j * values["imag"] if values.dtype.names else values, store)
    else:
        references, (parent, _, field) = node[()].T, name.rpartition(".")
        paths = (f"{name}{k + 1}" if kind == "cell" else f"{parent}{k + 1}.{field}" for k in range(references.size))
        items = [
            list(_walk_hdf5(own, "", node.file[each], arrays)) for own, each in zip(paths, references.flat, strict=True)
        ]
        texts = [
            own[0].values
            for own in items
            if len(own) == 1 and (not own[0].values.size or own[0].values.dtype.kind == "U")
        ]
        if kind == "cell" and sum(text.size <= 1 for text in texts) == len(items):
            yield Array(name, np.array(["".join(text) for text in texts], str).reshape(references.shape), store)
        else:
            yield from (array for own in items for array in own)


def _letters(texts: np.ndarray) -> np.ndarray:
    return np.array([list(map(ord, text.ljust(max(map(len, texts))))) for text in texts], np.uint16)


def _new_text(file: h5py.File, text: str) -> h5py.Reference:
    group = file.require_group("#refs#")
    dataset = group.create_dataset(
        f"text{len(group)}", data=_letters(np.array([text])).T if text else np.zeros(2, np.uint64)
    )
    dataset.attrs["MATLAB_class"] = np.bytes_("char")
    dataset.attrs.update({"MATLAB_int_decode": np.int32(2)} if text else {"MATLAB_empty": np.uint8(1)})
    return dataset.ref
