"""Change some arrays of an HDF5 file and nothing else. netCDF 4 and MATLAB 7.3 are such files."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np


@contextmanager
def revised(source: Path, target: Path) -> Iterator[h5py.File]:
    """A copy to change. It is held in memory, because HDF5 crashes when a disk is full."""
    buffer = io.BytesIO(source.read_bytes())
    with h5py.File(buffer, "r+") as file:
        yield file
    target.write_bytes(buffer.getvalue())  # Python 3.12.1 crashes on collecting a view that a traceback holds


def datasets(group: h5py.Group, path: str = "") -> Iterator[tuple[str, h5py.Dataset]]:
    """In the file's order. Asking an object for its own path would search the whole file."""
    for name, item in group.items():
        if isinstance(item, h5py.Group):
            yield from datasets(item, f"{path}/{name}")
        elif isinstance(item, h5py.Dataset):
            yield f"{path}/{name}", item


def store(file: h5py.File, arrays: dict[str, np.ndarray]) -> None:
    """Replace arrays by their paths. One whose shape is fixed is made anew, and all that referred to it follows."""
    anew = {}
    for path, values in arrays.items():
        dataset = file[path]
        if dataset.shape != values.shape and all(
            most is None or old == new
            for most, old, new in zip(dataset.maxshape, dataset.shape, values.shape, strict=True)
        ):
            dataset.resize(values.shape)
        if dataset.shape == values.shape and not _widens(dataset, values):
            _write(dataset, values)
        else:
            anew[path] = values
    if not anew:
        return
    found = dict(datasets(file))
    paths = {dataset.id: path for path, dataset in found.items()}

    def named(reference: h5py.Reference) -> object:
        path = paths.get(h5py.h5r.dereference(reference, file.id)) if reference else None
        return path if path in anew else reference

    links = [
        (path, name, dataset.attrs.get_id(name).dtype, _map(dataset.attrs[name], named))
        for path, dataset in found.items()
        for name in ("DIMENSION_LIST", "REFERENCE_LIST")
        if name in dataset.attrs
    ]
    cells = {
        path: _map(anew.get(path, dataset)[...], named)
        for path, dataset in found.items()
        if h5py.check_ref_dtype(dataset.dtype)
    }
    found |= {path: _like(found[path], values) for path, values in anew.items()}
    for parent in {path.rpartition("/")[0] for path in anew}:
        group = file[parent or "/"]
        for name in list(group):  # all are linked again, to keep their order
            item = found.get(f"{parent}/{name}") or group[name]
            del group[name]
            group[name] = item

    def referred(path: object) -> h5py.Reference:
        return found[path].ref if isinstance(path, str) else path

    for path, name, dtype, value in links:
        found[path].attrs.create(name, _map(value, referred), dtype=dtype)
    for path, value in cells.items():
        found[path][...] = _map(value, referred)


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
    most = tuple(
        h5py.h5s.UNLIMITED if limit is None else new for limit, new in zip(old.maxshape, values.shape, strict=True)
    )
    space = h5py.h5s.create_simple(values.shape, most)
    new = h5py.Dataset(
        h5py.h5d.create(
            old.file.id, None, h5py.h5t.IEEE_F64LE if _widens(old, values) else old.id.get_type(), space, properties
        )
    )
    _write(new, values)
    for name in old.attrs:
        own = old.attrs.get_id(name)
        copy = h5py.h5a.create(new.id, own.name, own.get_type(), own.get_space())
        if own.shape is not None and name not in ("DIMENSION_LIST", "REFERENCE_LIST"):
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
