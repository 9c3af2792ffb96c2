"""The variables of a netCDF file as it stores them, and what the CF conventions say that they mean."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.io

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.digits import Packing
from banasdr.io.formats import hdf5
from banasdr.io.time.grid import NO_TIME, to_nanoseconds
from banasdr.naming import STATUS_WORDS, words

_INTERNAL = re.compile(r"CLASS|NAME|\w+_LIST|_Netcdf4\w+|_NCProperties|_nc3_strict")
_DEFAULT_FILL: dict[str, float] = {"i1": -127, "u1": 255, "i2": -32767, "u2": 65535, "i4": 1 - 2**31, "u4": 2**32 - 1}
_DEFAULT_FILL |= {"i8": 2 - 2**63, "u8": 2**64 - 2, "f4": 9.969209968386869e36, "f8": 9.969209968386869e36}
_CLASSIC_TYPES = {"i1": 1, "S1": 2, "i2": 3, "i4": 4, "f4": 5, "f8": 6}
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Variable:
    path: str
    dimensions: tuple[str, ...]
    """Each by its path, as groups may have their own."""
    shape: tuple[int, ...]
    dtype: np.dtype
    attributes: dict[str, object]
    load: Callable[[], np.ndarray]
    encoding: str
    bare: bool = False
    """Whether it is only a dimension, with no values."""

    def text(self, name: str) -> str:
        value = self.attributes.get(name, "")
        if isinstance(value, bytes):
            return value.decode(self.encoding)
        return "" if isinstance(value, h5py.Empty) else str(value)

    @property
    def axes(self) -> tuple[str, ...]:
        """The dimensions, but for that of the letters of a text."""
        return self.dimensions[:-1] if self.dtype == "S1" and len(self.shape) > 1 else self.dimensions

    @property
    def is_text(self) -> bool:
        return h5py.check_string_dtype(self.dtype) is not None

    @cached_property
    def epoch(self) -> tuple[int, pd.Timestamp] | None:
        """For a time, the nanoseconds in its unit and the instant from which it counts."""
        unit, since, start = self.text("units").partition(" since ")
        if not since or self.is_text:
            return None
        try:
            start = re.sub(r"(?i)\s*(UTC|GMT)\s*(?=[+-])", " ", start)  # pandas would turn the sign
            return pd.Timedelta(f"1 {unit.lower()}").value, pd.Timestamp(start).as_unit("ns")
        except ValueError as error:
            raise InputError(f"cannot read the unit of {self.path[1:]!r}, {self.text('units')!r}") from error

    @cached_property
    def packing(self) -> Packing:
        dtype = np.dtype(self.dtype.str[1:].replace("i", "u" if self.text("_Unsigned") == "true" else "i"))
        scale, offset = self._numbers("scale_factor") or [1], self._numbers("add_offset") or [0]
        low, high = self._numbers("valid_min") or [-np.inf], self._numbers("valid_max") or [np.inf]
        limits = self._numbers("valid_range") or low + high
        stated = [np.asarray(value).dtype.kind for name, value in self.attributes.items() if name.startswith("valid_")]
        if "f" in stated and dtype.kind != "f":  # then they are in the units of the value, and not of what is stored
            limits = sorted((limit - offset[0]) / scale[0] for limit in limits)
        declared = np.array(self._numbers("_FillValue") + self._numbers("missing_value")).astype(dtype)
        missing = declared[0] if declared.size else np.nan if dtype.kind == "f" else _DEFAULT_FILL[dtype.str[1:]]
        return Packing(dtype, scale[0], offset[0], missing, limits[0], limits[1])

    def padded(self, dimension: str, length: int) -> np.ndarray:
        """The stored values. A variable may stop short of an unlimited dimension."""
        values, axis = self.load(), self.dimensions.index(dimension)
        if self.shape[axis] >= length:
            return values
        lacking = (*self.shape[:axis], length - self.shape[axis], *self.shape[axis + 1 :])
        return np.concatenate([values, np.full(lacking, self.blank, values.dtype)], axis)

    def lanes(self, values: np.ndarray, dimension: str) -> list[np.ndarray]:
        """A view of its stored values for each column that it gives."""
        values = np.moveaxis(values, self.dimensions.index(dimension), 0)
        return [values] if len(self.axes) == 1 else list(values.swapaxes(0, 1))

    def column(self, stored: np.ndarray) -> pa.Array:
        """The cells of a vector of stored values."""
        if self.is_text:
            texts = map(b"".join, stored) if stored.ndim > 1 else stored
            return pa.array([text.decode(self.encoding) or None for text in texts], pa.string())
        packing = self.packing
        stored = stored.astype(packing.dtype)
        lost = np.isnan(values := packing.unpack(stored)) | np.isin(stored, self._numbers("missing_value"))
        if "_FillValue" not in self.attributes:  # any byte may be a value, and a STAT word of all ones says "invalid"
            default = stored == packing.dtype.type(_DEFAULT_FILL.get(packing.dtype.str[1:], np.nan))
            meant = stored.itemsize == 1 or STATUS_WORDS & set(words(self.path))
            lost = lost & ~default if meant else lost | default
        scaled = (packing.scale, packing.offset) != (1, 0)
        if self.epoch is None:
            return pa.array(values if scaled else stored, mask=lost)
        unit, start = self.epoch
        counts = values if scaled else stored.astype(np.float64 if stored.dtype.kind == "f" else np.int64)
        stamps = to_nanoseconds(counts, unit)
        kind = pa.timestamp("ns", "UTC" if start.tz else None)
        return pa.array(stamps + start.value, kind, mask=lost | (stamps == NO_TIME))

    def stored(self, column: cells.Column) -> np.ndarray:
        """The way back."""
        if self.is_text:
            texts = [(text or "").encode(self.encoding) for text in column.to_pylist()]
            if self.axes == self.dimensions:
                return np.array(texts, object)
            return np.array(texts, f"S{self.shape[-1]}").view("S1").reshape(-1, self.shape[-1])
        packing, lost = self.packing, cells.truth(column.is_null())
        plain = packing.dtype.kind in "iu" and (packing.scale, packing.offset) == (1, 0)
        if self.epoch is not None:
            unit = self.epoch[0]
            whole, part = np.divmod(column.cast(pa.int64()).fill_null(0).to_numpy() - self.epoch[1].value, unit)
            values = whole + (2 * part >= unit) if plain else whole + part / unit
        else:
            values = column.fill_null(0).to_numpy() if plain else cells.parse(column)[0]
        return np.where(lost, self.blank, (values if plain else packing.pack(values)).astype(self.dtype))

    @property
    def blank(self) -> np.ndarray:
        """What a restored row holds where nothing is known."""
        if self.dtype.kind in "iuf":
            return self.packing.pack(np.array(np.nan)).astype(self.dtype)
        blank = np.zeros((), self.dtype)
        if self.dtype == object:
            blank[()] = b"" if self.is_text else np.zeros(0, h5py.check_vlen_dtype(self.dtype))
        return blank

    def needs_fill_value(self, stored: np.ndarray) -> bool:
        """Whether it gains empty cells that xarray would take for numbers, as it does netCDF's default fill."""
        silent = self.dtype.kind in "iu" and not {"_FillValue", "missing_value"} & self.attributes.keys()
        return bool(silent and (stored == self.blank).any() and not (self.load() == self.blank).any())

    def _numbers(self, name: str) -> list[float]:
        value = np.asarray(self.attributes.get(name, [])).ravel()
        return value.tolist() if value.dtype.kind in "iuf" else []


@contextmanager
def variables_of(path: Path, encoding: str) -> Iterator[tuple[dict[str, Variable], dict[str, object]]]:
    """The variables by path, and the file's own attributes."""
    variables = {}
    if _is_classic(path):
        with scipy.io.netcdf_file(path, mmap=False) as file:
            for key, own in file.variables.items():
                name, axes, data = f"/{key}", tuple(f"/{each}" for each in own.dimensions), own.data
                variables[name] = Variable(name, axes, data.shape, data.dtype, _attributes(own), data.copy, encoding)
            yield variables, _attributes(file)
        return
    with h5py.File(path) as file:
        datasets = dict(hdf5.datasets(file))
        paths = {dataset.id: name for name, dataset in datasets.items()}
        for name, dataset in datasets.items():
            keys, shape = list(dataset.attrs), dataset.shape or ()
            dimensions = [f"/{length} long" for length in shape]
            for axis, scales in enumerate(dataset.attrs["DIMENSION_LIST"] if "DIMENSION_LIST" in keys else ()):
                dimensions[axis] = paths[h5py.h5r.dereference(scales[0], file.id)] if len(scales) else dimensions[axis]
            if "CLASS" in keys and dataset.is_scale:
                dimensions[0] = name
            bare = "NAME" in keys and "not a netCDF variable" in str(dataset.attrs["NAME"])
            attributes = {key: dataset.attrs[key] for key in keys if not _INTERNAL.fullmatch(key)}
            load = partial(dataset.__getitem__, ...)
            variables[name] = Variable(name, tuple(dimensions), shape, dataset.dtype, attributes, load, encoding, bare)
        yield variables, {key: value for key, value in file.attrs.items() if not _INTERNAL.fullmatch(key)}


def store(source: Path, target: Path, arrays: Arrays, fills: Arrays, dimension: str, length: int) -> None:
    """A copy of a file in which a dimension has this length, and some variables these values and fill values."""
    if _is_classic(source):
        _store_classic(source, target, arrays, fills, dimension, length)
        return
    with hdf5.revised(source, target, arrays) as file:
        for path, fill in fills.items():
            file[path].attrs["_FillValue"] = fill.reshape(1)


def _is_classic(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(3) == b"CDF"


def _attributes(item: object) -> dict[str, object]:
    return vars(item)["_attributes"]  # SciPy has no public way to list them


def _store_classic(source: Path, target: Path, arrays: Arrays, fills: Arrays, dimension: str, length: int) -> None:
    """SciPy's writer sorts the variables, and spoils a file with a scalar and records."""
    with scipy.io.netcdf_file(source, mmap=False) as file:
        version, variables, attributes = int(file.version_byte), dict(file.variables), dict(_attributes(file))
        sizes = {key: length if size and f"/{key}" == dimension else size or 0 for key, size in file.dimensions.items()}
    values = {name: np.asarray(arrays.get(f"/{name}", own.data), own.data.dtype) for name, own in variables.items()}
    along = [name for name, own in variables.items() if own.isrec]
    count, fixed = len(values[along[0]]) if along else 0, [name for name in variables if name not in along]
    pieces = {name: _bytes(values[name].reshape(max(count * (name in along), 1), -1)) for name in fixed + along}

    def header(start: int) -> bytes:
        begins = dict(zip(pieces, accumulate((own.shape[1] for own in pieces.values()), initial=start), strict=False))
        entries = [
            _name(name)
            + _ints(len(own.dimensions), *map(list(sizes).index, own.dimensions))
            + _attribute_list(_attributes(own) | ({"_FillValue": fills[f"/{name}"]} if f"/{name}" in fills else {}))
            + _ints(_CLASSIC_TYPES[own.data.dtype.str[1:]], pieces[name].shape[1])
            + begins[name].to_bytes(4 * version)
            for name, own in variables.items()
        ]
        dimensions = _list(_DIMENSIONS, [_name(name) + _ints(size) for name, size in sizes.items()])
        return b"CDF%c" % version + _ints(count) + dimensions + _attribute_list(attributes) + _list(_VARIABLES, entries)

    with target.open("wb") as output:
        output.write(header(len(header(0))))
        output.writelines(pieces[name].tobytes() for name in fixed)
        if count:  # a lone variable along the records is not padded
            output.write((np.hstack([pieces[name] for name in along]) if along[1:] else values[along[0]]).tobytes())


def _bytes(rows: np.ndarray) -> np.ndarray:
    """Each row big-endian, and padded to four bytes."""
    rows = np.ascontiguousarray(rows, rows.dtype.newbyteorder(">")).view(np.uint8)
    return np.pad(rows, ((0, 0), (0, -rows.shape[1] % 4)))


def _ints(*numbers: int) -> bytes:
    return np.array(numbers, ">u4").tobytes()


def _name(name: str) -> bytes:
    return _ints(len(name)) + name.encode("latin-1") + bytes(-len(name) % 4)  # SciPy gave a letter for each byte


def _list(tag: int, entries: list[bytes]) -> bytes:
    return _ints(tag if entries else 0, len(entries)) + b"".join(entries)


def _attribute_list(attributes: dict[str, object]) -> bytes:
    entries = []
    for name, value in attributes.items():
        items = np.frombuffer(value, "S1") if isinstance(value, bytes) else np.asarray(value).ravel()
        kind = _CLASSIC_TYPES[items.dtype.str[1:]]
        entries.append(_name(name) + _ints(kind, items.size) + _bytes(items[None]).tobytes())
    return _list(_ATTRIBUTES, entries)
