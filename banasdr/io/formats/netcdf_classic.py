"""Write the classic netCDF format. SciPy's writer sorts the variables, and spoils a file with a scalar and records."""

from pathlib import Path

import numpy as np
import scipy.io

_TYPES = {"i1": 1, "S1": 2, "i2": 3, "i4": 4, "f4": 5, "f8": 6}
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12


def attributes_of(item: object) -> dict[str, object]:
    return vars(item)["_attributes"]  # SciPy has no public way to list them


def store(
    source: Path, target: Path, arrays: dict[str, np.ndarray], fills: dict[str, np.ndarray], dimension: str, length: int
) -> None:
    """A copy of a file in which a dimension has this length, and some variables these values and fill values."""
    with scipy.io.netcdf_file(source, mmap=False) as file:
        version, variables, attributes = int(file.version_byte), dict(file.variables), dict(attributes_of(file))
        sizes = {name: length if size and name == dimension else size or 0 for name, size in file.dimensions.items()}
    values = {name: np.asarray(arrays.get(name, own.data), own.data.dtype) for name, own in variables.items()}
    along = [name for name, own in variables.items() if own.isrec]
    count = len(values[along[0]]) if along else 0
    pieces = {
        name: _bytes(own.reshape(max(count, 1), -1) if name in along else own.reshape(1, -1))
        for name, own in values.items()
    }
    order = [name for name in variables if name not in along] + along

    def header(start: int) -> bytes:
        begins = dict(zip(order, start + np.cumsum([0, *(pieces[name].shape[1] for name in order)]), strict=False))
        entries = [
            _name(name)
            + _ints(len(own.dimensions), *map(list(sizes).index, own.dimensions))
            + _attributes(attributes_of(own) | ({"_FillValue": fills[name]} if name in fills else {}))
            + _ints(_TYPES[own.data.dtype.str[1:]], pieces[name].shape[1])
            + int(begins[name]).to_bytes(4 * version)
            for name, own in variables.items()
        ]
        dimensions = _list(_DIMENSIONS, [_name(name) + _ints(size) for name, size in sizes.items()])
        return (
            b"CDF" + bytes([version]) + _ints(count) + dimensions + _attributes(attributes) + _list(_VARIABLES, entries)
        )

    with target.open("wb") as output:
        output.write(header(len(header(0))))
        output.writelines(pieces[name].tobytes() for name in order if name not in along)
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


def _attributes(attributes: dict[str, object]) -> bytes:
    entries = []
    for name, value in attributes.items():
        cells = np.frombuffer(value, "S1") if isinstance(value, bytes) else np.asarray(value).ravel()
        entries.append(_name(name) + _ints(_TYPES[cells.dtype.str[1:]], cells.size) + _bytes(cells[None]).tobytes())
    return _list(_ATTRIBUTES, entries)
