"""MATLAB files: every array that runs along the time axis gives columns, named by a matching array of text."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.changes import remark
from banasdr.io.formats.matlab_arrays import Array, read_arrays, revised
from banasdr.io.header import Header, find_header, names_time
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.naming import listing

if TYPE_CHECKING:
    from banasdr.io.target import Revision, Target

_BLANKS = {"O": "", "f": np.nan, "c": complex(np.nan, np.nan)}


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
    found = read_arrays(path)
    arrays, table = {array.name: array.values for array in found}, _table(found, options.sheet)
    columns = []
    for name, index, part in table.places:
        values = _rows(arrays[name], *table.along[name])[:, index]
        if part:
            values = np.abs(values) if part == "magnitude" else np.angle(values, deg=True)
        columns.append(pa.array([text.strip() or None for text in values] if values.dtype.kind == "U" else values))
    used = {place.array for place in table.places} | table.labels
    rest = [array for array in found if array.name not in used]
    other = tuple(own.name for own in rest if own.opaque or (own.values.dtype.kind != "U" and own.values.size > 10))
    told = {own.name: " ".join(str(each).strip() for each in own.values.flat) for own in rest if own.name not in other}
    return Source(
        path,
        "matlab",
        table.header,
        cells.table_of(columns),
        notes=tuple(table.notes),
        other_data=other,
        attributes=told,
    )


def check(target: "Target") -> None:
    found = read_arrays(target.source.path)
    variables = {name.partition(".")[0] for name in _table(found, target.file.options.sheet).along}
    for array in found:
        if array.opaque and array.name.partition(".")[0] in variables:
            raise InputError(
                f"only MATLAB can write {array.name}, a {array.opaque}: take it out of the readings' struct"
            )


def revise(target: "Target", revision: "Revision") -> None:
    with revised(target.source.path, target.only) as found:
        table, columns = _table(found, target.file.options.sheet), defaultdict(list)
        for k, place in enumerate(table.places):
            columns[place.array].append(k)
        for array in found:
            if array.name in table.along:
                _revise_array(array, table, columns[array.name], target, revision)


def _revise_array(array: Array, table: _Table, columns: list[int], target: "Target", revision: "Revision") -> None:
    changes = {k: rows for k in columns if (rows := revision.changed(k)[0]).size}
    if not (changes or revision.moved):
        return
    axis, span = table.along[array.name]
    whole = np.moveaxis(array.values, axis, 0)
    empty = any(revision.table.column(k).null_count for k in columns) if columns else (revision.origin < 0).any()
    if whole.dtype.kind == "U":
        whole = whole.astype(object)  # a new text may be longer
    elif whole.dtype.kind in "iub" and empty:
        whole = _with_room_for_nan(whole, array.name, target)
    rows = revision.spread(whole[span], 0, _BLANKS.get(whole.dtype.kind, 0))
    for k, at in changes.items():
        _, across, part = table.places[k]
        if part:
            first = k if part == "magnitude" else k - 1
            size, angle = (revision.table.column(each).take(at).to_numpy() for each in (first, first + 1))
            values = size * np.exp(1j * np.radians(angle))
        else:
            column = revision.table.column(k).take(at)
            values = (column.fill_null("") if cells.is_text(column) else column).to_numpy()
        rows.reshape(len(rows), -1)[at, across] = values
    whole = np.concatenate([whole[: span.start], rows, whole[span.stop :]])
    array.store(np.moveaxis(whole.astype(str) if whole.dtype == object else whole, 0, axis))


def _with_room_for_nan(values: np.ndarray, name: str, target: "Target") -> np.ndarray:
    """MATLAB's whole numbers cannot be empty. Past a double's precision they stay, and an empty cell is 0."""
    exact = values.dtype.kind == "b" or cells.fits_a_float(pa.array(values.ravel()))
    target.log(remark(name, "rewritten", "format", f"{values.dtype} to double" if exact else "0 where empty"))
    return values.astype(np.float64) if exact else values


def _rows(values: np.ndarray, axis: int, span: slice) -> np.ndarray:
    rows = np.moveaxis(values, axis, 0)[span]
    return rows.reshape(len(rows), -1)


def _is_time(name: str) -> bool:
    return names_time(name.rpartition(".")[2])


def _table(found: list[Array], only: str | None) -> _Table:
    flat = {array.name: array.values.squeeze() for array in found if 0 < array.values.squeeze().ndim <= 2}
    texts = {name: np.char.strip(values) for name, values in flat.items() if values.dtype.kind == "U"}
    arrays = {name: values for name, values in flat.items() if values.dtype.kind in "fiucb" and values.size > 1}
    arrays = {name: values for name, values in arrays.items() if name.startswith(only or "") or _is_time(name)}
    readings, objects = [name for name in arrays if not _is_time(name)], [array for array in found if array.opaque]
    for array in objects:
        if not readings or (array.opaque.endswith("table") and not only):
            raise InputError(
                f"{array.name} is a {array.opaque}, which only MATLAB can read: save its columns as plain arrays"
            )
    if not readings:
        raise InputError("it has no array of readings" + (f" named {only!r}" if only else ""))
    main = max(readings, key=lambda name: arrays[name].size)
    frames = _frames(arrays[main], {**texts, **arrays}, texts)
    along = {
        array.name: (array.values.shape.index(frames), slice(0, frames))
        for array in found
        if frames in array.values.shape
    }
    notes = [f"{array.name} is a {array.opaque}, which only MATLAB can read" for array in objects]
    for array in found if not any(map(_is_time, along)) else ():
        if _is_time(array.name) and array.name in arrays and array.values.size == frames + 1:  # it includes the end
            along[array.name] = array.values.shape.index(frames + 1), slice(0, frames)
            notes.append(f"{array.name} is one longer than the readings, so its last value is not used")
        elif _is_time(array.name) and array.name in flat:
            notes.append(f"{array.name} is not used, as it has {array.values.size:,} values for {frames:,} frames")
    shaped = {array.name: array.values for array in found}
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
        return (
            Header.of([name] if width == 1 else [f"{name} {k + 1}" for k in range(width)], units, types),
            places,
            set(keys),
        )
    key = min(lists, key=lambda key: "name" not in key.lower())
    names = lists[key] if main or scope else [f"{each}:{name}" for each in lists[key]]
    return Header.of(names, units, types), places, {key, *keys}
