"""Change some arrays of an HDF5 file and nothing else. netCDF 4 and MATLAB 7.3 are such files."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")
"""The attributes that tie arrays to their dimensions."""


@contextmanager
def revised(source: Path, target: Path, arrays: dict[str, np.ndarray]) -> Iterator[h5py.File]:
    """A copy to change, which at the end gets `arrays` by their paths.

    It is held in memory, because HDF5 crashes when a disk is full.
    """
    buffer, anew = io.BytesIO(source.read_bytes()), {}
    with h5py.File(buffer, "r+") as file:
        yield file
        for path, values in arrays.items():
            dataset = file[path]
            sizes = zip(dataset.maxshape, dataset.shape, values.shape, strict=True)
            if dataset.shape != values.shape and all(most is None or old == new for most, old, new in sizes):
                dataset.resize(values.shape)
            if dataset.shape == values.shape and not _widens(dataset, values):
                _write(dataset, values)
            else:
                anew[path] = _like(dataset, values)
        if anew:
            _replace(file, anew)
    target.write_bytes(buffer.getvalue())  # Python 3.12.1 crashes on collecting a view that a traceback holds


def datasets(group: h5py.Group, path: str = "") -> Iterator[tuple[str, h5py.Dataset]]:
    """In the file's order. Asking an object for its own path would search the whole file."""
    for name, item in group.items():
        if isinstance(item, h5py.Group):
            yield from datasets(item, f"{path}/{name}")
        elif isinstance(item, h5py.Dataset):
            yield f"{path}/{name}", item


def _replace(file: h5py.File, anew: dict[str, h5py.Dataset]) -> None:
    """Put arrays in the place of those with these paths. All that referred to one follows."""
    found = dict(datasets(file))
    moved = {found[path].id: new.ref for path, new in anew.items()}

    def follow(reference: h5py.Reference) -> h5py.Reference:
        return moved.get(h5py.h5r.dereference(reference, file.id), reference) if reference else reference

    for path, old in found.items():
        new = anew.get(path, old)
        for name in (name for name in _LINKS if name in old.attrs):
            new.attrs.create(name, _map(old.attrs[name], follow), dtype=old.attrs.get_id(name).dtype)
        if h5py.check_ref_dtype(new.dtype):
            new[...] = _map(new[...], follow)
    for parent in {path.rpartition("/")[0] for path in anew}:
        group = file[parent or "/"]
        for name in list(group):  # all are linked again, to keep their order
            item = anew.get(f"{parent}/{name}") or group[name]
            del group[name]
            group[name] = item


def _widens(dataset: h5py.Dataset, values: np.ndarray) -> bool:
    return dataset.dtype.kind in "iu" and values.dtype.kind == "f"


def _write(dataset: h5py.Dataset, values: np.ndarray) -> None:
    if dataset.dtype.kind == "S":  # as they are: HDF5 would give a single letter's place to a closing zero
        dataset.id.write(h5py.h5s.ALL, h5py.h5s.ALL, np.ascontiguousarray(values, dataset.dtype), dataset.id.get_type())
    else:
        dataset[...] = values


def _like(old: h5py.Dataset, values: np.ndarray) -> h5py.Dataset:
    """With the same type, compression and attributes, and as yet no name."""
    properties = old.id.get_create_plist()
    if old.chunks:
        properties.set_chunk(tuple(map(min, old.chunks, values.shape)))
    else:
        properties.set_layout(h5py.h5d.CONTIGUOUS)
    most = tuple(h5py.h5s.UNLIMITED if limit is None else values.shape[k] for k, limit in enumerate(old.maxshape))
    kind = h5py.h5t.IEEE_F64LE if _widens(old, values) else old.id.get_type()
    new = h5py.Dataset(h5py.h5d.create(old.file.id, None, kind, h5py.h5s.create_simple(values.shape, most), properties))
    _write(new, values)
    for name in old.attrs:
        own = old.attrs.get_id(name)
        copy = h5py.h5a.create(new.id, own.name, own.get_type(), own.get_space())
        if own.shape is not None and name not in _LINKS:
            value, kind = np.zeros(own.shape, own.dtype), None if own.dtype.hasobject else own.get_type()
            own.read(value, kind)
            copy.write(value, kind)
    return new


def _map(array: np.ndarray, function: Callable[[h5py.Reference], object]) -> np.ndarray:
    """A copy with the function applied to each reference, however deep."""
    array = array.copy()
    for part in [array[name] for name in array.dtype.names] if array.dtype.names else [array]:
        for index, item in np.ndenumerate(part) if part.dtype == object else ():
            part[index] = _map(item, function) if isinstance(item, np.ndarray) else function(item)
    return array
