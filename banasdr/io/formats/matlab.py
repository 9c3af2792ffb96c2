"""MATLAB files: every array that runs along the time axis gives columns, named by a matching array of text."""

import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import setitem
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import scipy.io
from scipy.io.matlab import MatlabFunction, MatlabOpaque, matfile_version, varmats_from_mat

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.changes import remark
from banasdr.io.formats import hdf5
from banasdr.io.header import Header, find_header, names_time
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.io.target import Revision, Target
from banasdr.naming import listing

_BLANKS = {"O": "", "f": np.nan, "c": complex(np.nan, np.nan)}
_HEAD = 128
_SUBSYSTEM = slice(116, 124)
"""Where the head of a file says at which byte its objects are kept."""


class _Array(NamedTuple):
    name: str
    """Its path through structs and cells, such as "pmu2.time"."""
    values: np.ndarray
    """Numbers or text. Text is a vector if it is a matrix of letters."""
    store: Callable[[np.ndarray], object]
    opaque: str = ""
    """The class of an object that only MATLAB can read."""


class _Place(NamedTuple):
    """Where a column of the table lies: in an array, and at an index across its time axis."""

    array: str
    across: int = 0
    part: str = ""
    """Of a complex number: "magnitude" or "angle"."""


class _Table(NamedTuple):
    header: Header
    places: list[_Place]
    along: dict[str, tuple[int, slice]]
    """Each array that runs along time: that axis, and the stretch of it that the frames take."""
    labels: set[str]
    """The arrays that gave the header."""
    notes: list[str]


def read(path: Path, options: ReadOptions) -> Source:
    header, places, along, labels, notes = _table(found := _arrays(path), options.sheet)
    arrays, columns = {array.name: array.values for array in found}, []
    for name, index, part in places:
        values = _rows(arrays[name], *along[name])[:, index]
        if part:
            values = np.abs(values) if part == "magnitude" else np.angle(values, deg=True)
        columns.append(pa.array([text.strip() or None for text in values] if values.dtype.kind == "U" else values))
    used = {place.array for place in places} | labels
    rest = [array for array in found if array.name not in used]
    other = tuple(own.name for own in rest if own.opaque or (own.values.dtype.kind != "U" and own.values.size > 10))
    told = {own.name: " ".join(str(each).strip() for each in own.values.flat) for own in rest if own.name not in other}
    table = cells.table_of(columns)
    return Source(path, "matlab", header, table, notes=tuple(notes), other_data=other, attributes=told)


def check(target: Target) -> None:
    found = _arrays(target.source.path)
    variables = {name.partition(".")[0] for name in _table(found, target.file.options.sheet).along}
    for name, _, _, kind in found:
        if kind and name.partition(".")[0] in variables:
            raise InputError(f"only MATLAB can write {name}, a {kind}: take it out of the readings' struct")


def revise(target: Target, revision: Revision) -> None:
    """The variables that hold no changed array are copied as they are."""
    path, stored = target.source.path, dict[str, np.ndarray]()
    if (version := matfile_version(path)[0]) == 2:
        with hdf5.revised(path, target.only, stored) as file:
            _revise_arrays(list(_walk_hdf5("", "", file, stored)), target, revision)
        return
    variables = _load(content := path.read_bytes())
    arrays = {name: _walk_all(variables, [name]) for name in variables}
    changed = _revise_arrays([array for own in arrays.values() for array in own], target, revision)
    if version == 0 or content[_HEAD - 2 : _HEAD] != b"IM":  # SciPy writes no other byte order
        target.only.write_bytes(_saved(variables, version))
        return
    result = bytearray(content[:_HEAD])
    for name, own in varmats_from_mat(io.BytesIO(content)):
        element = own.getvalue()[_HEAD:]
        if not name:
            result[_SUBSYSTEM] = len(result).to_bytes(8, "little")
        elif any(array.name in changed for array in arrays.get(name, ())):
            element = _saved({name: variables[name]}, version, compress=element[0] == 15)[_HEAD:]
        result += element
    target.only.write_bytes(result)


def _revise_arrays(found: list[_Array], target: Target, revision: Revision) -> set[str]:
    """Store the arrays that change, and return their names."""
    table, columns, changed = _table(found, target.file.options.sheet), defaultdict(list), set()
    for k, place in enumerate(table.places):
        columns[place.array].append(k)
    for name, values, store, _ in (array for array in found if array.name in table.along):
        changes = {k: rows for k in columns[name] if (rows := np.flatnonzero(revision.differs(k))).size}
        if not (changes or revision.moved):
            continue
        axis, span = table.along[name]
        whole, nulls = np.moveaxis(values, axis, 0), [revision.table.column(k).null_count for k in columns[name]]
        if whole.dtype.kind == "U":
            whole = whole.astype(object)  # a new text may be longer
        elif whole.dtype.kind in "iub" and (any(nulls) if columns[name] else (revision.origin < 0).any()):
            # MATLAB's whole numbers cannot be empty. Past a double's precision they stay, and an empty cell is 0.
            exact = whole.dtype.kind == "b" or cells.fits_a_float(pa.array(whole.ravel()))
            target.log(remark(name, "rewritten", "format", f"{whole.dtype} to double" if exact else "0 where empty"))
            whole = whole.astype(np.float64) if exact else whole
        rows = revision.spread(whole[span], 0, _BLANKS.get(whole.dtype.kind, 0))
        for k, at in changes.items():
            rows.reshape(len(rows), -1)[at, table.places[k].across] = _values(revision, k, table.places[k].part, at)
        whole = np.concatenate([whole[: span.start], rows, whole[span.stop :]])
        store(np.moveaxis(whole.astype(str) if whole.dtype == object else whole, 0, axis))
        changed.add(name)
    return changed


def _values(revision: Revision, k: int, part: str, rows: np.ndarray) -> np.ndarray:
    """What an array holds for some rows of a column."""
    if part:
        first = k if part == "magnitude" else k - 1
        size, angle = (revision.table.column(each).take(rows).to_numpy() for each in (first, first + 1))
        return size * np.exp(1j * np.radians(angle))
    column = revision.table.column(k).take(rows)
    return (column.fill_null("") if cells.is_text(column) else column).to_numpy()


def _rows(values: np.ndarray, axis: int, span: slice) -> np.ndarray:
    rows = np.moveaxis(values, axis, 0)[span]
    return rows.reshape(len(rows), -1)


def _is_time(name: str) -> bool:
    return names_time(name.rpartition(".")[2])


def _table(found: list[_Array], only: str | None) -> _Table:
    shaped = {array.name: array.values for array in found}
    flat = {name: values.squeeze() for name, values in shaped.items() if 0 < values.squeeze().ndim <= 2}
    texts = {name: np.char.strip(values) for name, values in flat.items() if values.dtype.kind == "U"}
    arrays = {name: values for name, values in flat.items() if values.dtype.kind in "fiucb" and values.size > 1}
    arrays = {name: values for name, values in arrays.items() if name.startswith(only or "") or _is_time(name)}
    readings, notes = [name for name in arrays if not _is_time(name)], []
    for array in (array for array in found if array.opaque):
        notes.append(f"{array.name} is a {array.opaque}, which only MATLAB can read")
        if not readings or (array.opaque.endswith("table") and not only):
            raise InputError(f"{notes[-1]}: save its columns as plain arrays")
    if not readings:
        raise InputError("it has no array of readings" + (f" named {only!r}" if only else ""))
    main = max(readings, key=lambda name: arrays[name].size)
    frames = _frames(arrays[main], {**texts, **arrays}, texts)
    along = {name: (own.shape.index(frames), slice(0, frames)) for name, own in shaped.items() if frames in own.shape}
    for name in filter(_is_time, flat) if not any(map(_is_time, along)) else ():
        if name in arrays and flat[name].size == frames + 1:  # it includes the end
            along[name] = shaped[name].shape.index(frames + 1), slice(0, frames)
            notes.append(f"{name} is one longer than the readings, so its last value is not used")
        else:
            notes.append(f"{name} is not used, as it has {flat[name].size:,} values for {frames:,} frames")
    stamps = [name for name, values in texts.items() if values.shape == (frames,) and _is_time(name)][:1]
    heads, places, labels = [(name, "", "") for name in stamps], [_Place(name) for name in stamps], set[str]()
    chosen = sorted((name for name in arrays if name in along), key=lambda name: not _is_time(name))
    for name in chosen:
        matrix = _rows(shaped[name], *along[name])
        header, own, used = _name_columns(name, matrix, texts, name == main)
        labels |= used
        along = {key: value for key, value in along.items() if key not in used}
        if own[0].array != name:
            along[own[0].array] = 0, slice(len(shaped[own[0].array]) - frames, len(shaped[own[0].array]))
        if len(chosen) == 1 and not stamps and matrix.dtype.kind != "c":
            return _Table(header, own, along, labels, [f"the readings are in {name}", *notes])
        for *head, place in zip(header.names, header.units, header.types, own, strict=True):
            if matrix.dtype.kind == "c" and place.array == name:
                heads += [(f"{head[0]} magnitude", head[1], ""), (f"{head[0]} angle", "deg", "")]
                places += [place._replace(part="magnitude"), place._replace(part="angle")]
            else:
                heads.append((head[0], head[1], head[2]))
                places.append(place)
    notes.insert(0, f"the readings are in {listing(chosen)} (--sheet)")
    return _Table(Header.of(*zip(*heads, strict=True)), places, along, labels, notes)


def _frames(main: np.ndarray, everything: dict[str, np.ndarray], texts: dict[str, np.ndarray]) -> int:
    """The length of the time axis: that of a time vector, or else of the axis that has no names, or the longer."""
    for name, array in everything.items():
        if _is_time(name) and array.ndim == 1 and array.size in main.shape:
            return array.size
    named = {array.shape[-1] for array in texts.values()}
    return int(max([length for length in main.shape if length not in named] or main.shape))


def _name_columns(
    name: str, matrix: np.ndarray, texts: dict[str, np.ndarray], main: bool
) -> tuple[Header, list[_Place], set[str]]:
    """The header of a matrix, the place of each column, and the arrays of text that were used."""
    (frames, width), scope = matrix.shape, name.rpartition(".")[0]
    places = [_Place(name, k) for k in range(width)]
    near = {key: array for key, array in texts.items() if key.rpartition(".")[0] == scope and width > 1}
    for key, array in near.items():  # xlsread splits a sheet into numbers and text, and the text may hold the stamps
        if array.ndim == 2 and main and array.shape[1] in (width, width + 1):
            if array.shape[1] > width and len(array) < frames:
                continue
            above, first = array[: len(array) - frames] if len(array) > frames else array, matrix[:20].astype(str)
            if len(array) > frames and array[-1, 0]:
                skip = width + 1 - array.shape[1]
                places, first = [_Place(key), *places[skip:]], np.c_[array[-frames:, 0][:20], first[:, skip:]]
            return find_header([*above.tolist(), *first.tolist()]), places, {key}
    lists = {key: array.tolist() for key, array in near.items() if array.shape == (width,)}
    keys = [next((key for key in lists if word in key.lower()), "") for word in ("unit", "type")]
    units, types = (lists.pop(key, ()) for key in keys)
    if not lists:
        names = [name] if width == 1 else [f"{name} {k + 1}" for k in range(width)]
        return Header.of(names, units, types), places, set(keys)
    key = min(lists, key=lambda key: "name" not in key.lower())
    names = lists[key] if main or scope else [f"{each}:{name}" for each in lists[key]]
    return Header.of(names, units, types), places, {key, *keys}


def _arrays(path: Path) -> list[_Array]:
    if matfile_version(path)[0] < 2:
        return _walk_all(variables := _load(path.read_bytes()), variables)
    with h5py.File(path) as file:
        return list(_walk_hdf5("", "", file, {}))


def _load(content: bytes) -> dict[str, object]:
    """With MATLAB's own classes, though it may have stored doubles as bytes. That drops imaginary parts."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        variables = scipy.io.loadmat(io.BytesIO(content), mat_dtype=True)
    variables = {name: value for name, value in variables.items() if not name.startswith("__")}
    if any(issubclass(each.category, np.exceptions.ComplexWarning) for each in caught):
        whole = _walk_all(scipy.io.loadmat(io.BytesIO(content)), variables)
        for real, array in zip(_walk_all(variables, variables), whole, strict=True):
            if array.values.dtype.kind == "c":
                real.store(array.values)
    return variables


def _saved(variables: dict[str, object], version: int, compress: bool = False) -> bytes:
    options = {"format": "5", "long_field_names": True} if version else {"format": "4"}
    scipy.io.savemat(buffer := io.BytesIO(), variables, oned_as="column", do_compression=compress, **options)
    return buffer.getvalue()


def _walk_all(variables: dict[str, object], names: Iterable[str]) -> list[_Array]:
    return [array for name in names for array in _walk(name, variables[name], partial(setitem, variables, name))]


def _walk(name: str, value: object, store: Callable[[np.ndarray], object]) -> Iterator[_Array]:
    if isinstance(value, MatlabOpaque):
        texts = [own.decode() if isinstance(own, bytes) else own for own in value[0] if isinstance(own, bytes | str)]
        yield _Array(texts[0] if name == "None" and len(texts) > 2 else name, np.empty(0), store, texts[-1])
    elif isinstance(value, MatlabFunction):
        yield _Array(name, np.empty(0), store, "function")
    elif not isinstance(value, np.ndarray):
        yield _Array(name, np.empty(0), store, type(value).__name__)
    elif value.dtype.names:
        for k, index in enumerate(np.ndindex(value.shape)):
            for field in value.dtype.names:
                path = f"{name}{k + 1 if value.size > 1 else ''}.{field}"
                yield from _walk(path, value[field][index], partial(setitem, value[field], index))
    elif value.dtype != object:
        yield _Array(name, value.astype(value.dtype.newbyteorder("="), copy=False), store)
    elif all(map(_is_word, value.flat)):
        yield _Array(name, _words(value.flat, value.shape), lambda new: store(new.astype(object)))
    else:
        for k, index in enumerate(np.ndindex(value.shape)):
            yield from _walk(f"{name}{k + 1}", value[index], partial(setitem, value, index))


def _walk_hdf5(name: str, path: str, node: h5py.HLObject, stored: dict[str, np.ndarray]) -> Iterator[_Array]:
    """Version 7.3 is HDF5, with its axes reversed. What is stored is gathered by its path there."""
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
        stored[path or node.name] = values.T

    if node.attrs.get("MATLAB_object_decode", 0) == 3 or "MATLAB_sparse" in node.attrs:
        yield _Array(name, np.empty(0), store, kind)
    elif isinstance(node, h5py.Group):
        for key in (key for key in node if not key.startswith("#")):
            inner = f"{path}/{key}" if path or not name else ""
            yield from _walk_hdf5(f"{name}.{key}".lstrip("."), inner, node[key], stored)
    elif node.attrs.get("MATLAB_empty"):
        yield _Array(name, np.empty(0), store)
    elif kind == "char":
        yield _Array(name, np.array(["".join(map(chr, row)) for row in node[()].T]), store)
    elif node.dtype != object:
        values = node[()].T
        yield _Array(name, values["real"] + 1j * values["imag"] if values.dtype.names else values, store)
    else:
        references, (parent, _, field), items = node[()].T, name.rpartition("."), []
        for k, each in enumerate(references.flat, 1):
            inner = f"{name}{k}" if kind == "cell" else f"{parent}{k}.{field}"
            items.append(list(_walk_hdf5(inner, "", node.file[each], stored)))
        if kind == "cell" and all(len(own) == 1 and _is_word(own[0].values) for own in items):
            yield _Array(name, _words((own[0].values for own in items), references.shape), store)
        else:
            yield from (array for own in items for array in own)


def _is_word(item: object) -> bool:
    """Whether a cell is empty or holds one text."""
    return isinstance(item, np.ndarray) and (not item.size or (item.dtype.kind, item.size) == ("U", 1))


def _words(items: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    return np.array([item.item() if item.size else "" for item in items], str).reshape(shape)


def _letters(texts: np.ndarray) -> np.ndarray:
    width = max(map(len, texts))
    return np.array([list(map(ord, text.ljust(width))) for text in texts], np.uint16)


def _new_text(file: h5py.File, text: str) -> h5py.Reference:
    group, letters = file.require_group("#refs#"), _letters(np.array([text])).T if text else np.zeros(2, np.uint64)
    dataset = group.create_dataset(f"text{len(group)}", data=letters)
    dataset.attrs["MATLAB_class"] = np.bytes_("char")
    dataset.attrs.update({"MATLAB_int_decode": np.int32(2)} if text else {"MATLAB_empty": np.uint8(1)})
    return dataset.ref
