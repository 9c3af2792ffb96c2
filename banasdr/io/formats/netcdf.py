"""netCDF, through xarray: every variable along the time dimension gives one column or several."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import xarray as xr

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.export import labelled
from banasdr.io.header import Header, names_time
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source

if TYPE_CHECKING:
    from banasdr.io.writing import Put, Target


def read(path: Path, options: ReadOptions) -> Source:
    data = _load(path)
    dimension, variables = _variables(data, options.sheet)
    tables = sum(data[name].ndim == 2 for name in variables)
    heads: list[tuple[str, ...]] = []
    columns, roles = [], dict[int, str]()
    for name in variables:
        variable = data[name].transpose(dimension, ...)
        unit = str(variable.attrs.get("units", ""))
        if variable.ndim == 1:
            roles |= {len(heads): variable.attrs["role"]} if variable.attrs.get("role") in ("other", "status") else {}
            heads.append((name, unit, "", ""))
        else:
            labels = [f"{label}:{name}" if tables > 1 else str(label) for label in variable[variable.dims[1]].values]
            facts = (
                np.broadcast_to(variable.coords.get(key, default), len(labels)).astype(str).tolist()
                for key, default in (("unit", unit), ("quantity", ""), ("station", ""))
            )
            roles |= dict.fromkeys(range(len(heads), len(heads) + len(labels)), "channel") if "quantity" in data else {}
            heads += zip(labels, *facts, strict=True)
        columns += [pa.array(column, from_pandas=True) for column in variable.values.reshape(len(variable), -1).T]
    if data.attrs.get("zone") == "UTC" and pa.types.is_timestamp(columns[0].type):
        columns[0] = columns[0].cast(pa.timestamp("ns", "UTC"))
    names, units, types, stations = zip(*heads, strict=True)
    header = Header.of(names, units, types, stations=stations)
    return Source(path, "netcdf", header, cells.table_of(columns), sheet=options.sheet or "", roles=roles)


@contextmanager
def sink(target: "Target", path: Path) -> Iterator["Put"]:
    tables: list[pa.Table] = []
    yield lambda table: tables.append(target.typed(table))
    table = pa.concat_tables(tables)
    columns = [(column.fill_null("") if cells.is_text(column) else column).to_numpy() for column in table.columns]
    same = target.source.format == "netcdf" and target.file.long_table is None
    data = _refill(target, columns) if same else _arrange(target, columns)
    data.to_netcdf(path, engine="h5netcdf")


def _load(path: Path) -> xr.Dataset:
    with path.open("rb") as file:
        classic = file.read(3) == b"CDF"
    return xr.load_dataset(path, engine="scipy" if classic else "h5netcdf", decode_timedelta=False)


def _variables(data: xr.Dataset, only: str | None) -> tuple[str, list[str]]:
    """The time dimension, and the variables along it, the time itself first."""
    if only and only not in data.data_vars:
        raise InputError(f"it has no variable {only!r}, only {', '.join(map(str, data.data_vars))}")
    if not data.sizes:
        raise InputError("it has no rows of numbers")
    dimension = str(
        max(data.sizes, key=lambda name: (names_time(str(name)) or data[name].dtype.kind == "M", data.sizes[name]))
    )
    along = [
        str(name) for name, variable in data.variables.items() if dimension in variable.dims and variable.ndim <= 2
    ]
    along = [name for name in along if only in (None, "", name) or name in data.coords]
    return dimension, sorted(along, key=lambda name: name != dimension)


def _refill(target: "Target", columns: list[np.ndarray]) -> xr.Dataset:
    """The input's own variables and attributes, on the full grid."""
    data = _load(target.source.path)
    dimension, variables = _variables(data, target.source.sheet)
    result, remaining = data.drop_dims(dimension), iter(columns)
    result = result.assign_coords({name: own for name, own in data.coords.items() if dimension not in own.dims})
    for name in variables:
        old = data[name].transpose(dimension, ...)
        values = next(remaining) if old.ndim == 1 else np.stack([next(remaining) for _ in range(old.shape[1])], axis=1)
        result[name] = xr.Variable(old.dims, values, old.attrs).transpose(*data[name].dims)
    return result.set_coords([name for name in variables if name in data.coords])


def _arrange(target: "Target", columns: list[np.ndarray]) -> xr.Dataset:
    """The layout that `banasdr.read` gives, with the other columns as variables along time."""
    part, layout = target.file, target.layout
    values = np.stack([columns[k] for k in layout.measured], axis=1)
    array = labelled(values, part.grid.times() if part.rate else None, layout.channels, part.rate, part.zone)
    data = array.to_dataset(name="readings", promote_attrs=True)
    words = {stat.column for stat in layout.status}
    for k in layout.others:
        name = layout.names[k].replace("/", "_")
        column = columns[k].astype(str) if columns[k].dtype == object else columns[k]
        name = f"{name}_" if name in data or name == "time" else name
        data[name] = ("time", column, {"role": "status" if k in words else "other"})
    return data
