"""netCDF: every vector and matrix along the time dimension gives one column or several."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.changes import remark
from banasdr.io.digits import Packing
from banasdr.io.export import labelled
from banasdr.io.formats.netcdf_variables import Variable, store, variables_of
from banasdr.io.header import Header, names_time
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.naming import listing, unique

if TYPE_CHECKING:
    from banasdr.io.target import Put, Revision, Target

_FACTS = ("unit", "quantity", "station", "terminal")
_UNDERSTOOD = {"units", "role", "coordinates", "calendar", "_FillValue", "scale_factor", "add_offset", "rate", "zone"}


def read(path: Path, options: ReadOptions) -> Source:
    heads: list[tuple[str, ...]] = []
    columns, roles, packing = list[pa.Array](), dict[int, str](), dict[int, Packing]()
    with variables_of(path, options.encoding) as (variables, attributes):
        dimension, length, chosen = _table(variables, options.sheet)
        used, matrices = {variable.path for variable in chosen}, sum(len(own.axes) == 2 for own in chosen)
        for variable in chosen:
            name, unit = variable.path[1:].replace("/", ":"), "" if variable.epoch else variable.text("units")
            values, role = _along(variable, dimension, length), variable.text("role")
            if len(variable.axes) == 1:
                heads.append((name, unit, "", ""))
                columns.append(variable.column(values))
            else:
                count, across = values.shape[1], next(axis for axis in variable.axes if axis != dimension)
                paths = [across, *(f"{across.rpartition('/')[0]}/{key}" for key in _FACTS)]
                labels, units, quantities, stations, _ = facts = [
                    _labels(variables.get(each), across, count) for each in paths
                ]
                used |= set(compress(paths, facts))
                for k, label in enumerate(labels or map(str, range(count))):
                    told = (
                        units[k] if units else unit,
                        quantities[k] if quantities else "",
                        stations[k] if stations else "",
                    )
                    heads.append((f"{label}:{name}" if matrices > 1 else label, *told))
                columns += map(variable.column, values.swapaxes(0, 1))
                role = "channel" if quantities else ""
            for k in range(len(packing), len(columns)):
                packing[k] = Packing(np.dtype(float)) if variable.is_text else variable.packing
                roles |= {k: role} if role in ("channel", "other", "status") else {}
        rest = [own for own in variables.values() if own.path not in used and not own.bare]
        shown = {own.path[1:]: _shown(own.load()) for own in rest if not own.shape} | _attributes(variables, attributes)
    if _shown(attributes.get("zone")) == "UTC" and pa.types.is_timestamp(columns[0].type):
        columns[0] = columns[0].cast(pa.timestamp("ns", "UTC"))
    other = tuple(own.path[1:] for own in rest if own.shape)
    notes = (f"variables that are not read (--sheet): {listing(other)}",) if other else ()
    header, table = Header.of(*zip(*heads, strict=True)), cells.table_of(columns)
    return Source(
        path, "netcdf", header, table, notes=notes, roles=roles, packing=packing, other_data=other, attributes=shown
    )


def check(target: "Target") -> None:
    """Whatever a netCDF file held, it can hold again."""


def revise(target: "Target", revision: "Revision") -> None:
    options, arrays, column = target.file.options, {}, 0
    with variables_of(target.source.path, options.encoding) as (variables, _):
        dimension, length, chosen = _table(variables, options.sheet)
        for variable in variables.values() if revision.moved else ():
            if dimension in variable.dimensions:
                values = np.moveaxis(_along(variable, dimension, length), 0, variable.dimensions.index(dimension))
                for axis in np.flatnonzero(np.array(variable.dimensions) == dimension).tolist():
                    values = revision.spread(values, axis, variable.blank)
                arrays[variable.path] = values
        for variable in chosen:
            axis = variable.dimensions.index(dimension)
            for k in range(1 if len(variable.axes) == 1 else variable.shape[1 - axis]):
                (rows, changed), column = revision.changed(column), column + 1
                if rows.size:
                    if variable.path not in arrays:
                        arrays[variable.path] = np.moveaxis(_along(variable, dimension, length), 0, axis)
                    where = rows if len(variable.axes) == 1 else (rows, k)
                    np.moveaxis(arrays[variable.path], axis, 0)[where] = variable.stored(changed)
        fills = {path: variables[path].blank for path, own in arrays.items() if variables[path].needs_fill_value(own)}
    for path in fills:
        target.log(remark(f"{path[1:]}:_FillValue", "rewritten", "format"))
    store(target.source.path, target.only, arrays, fills, dimension, len(revision.origin))


@contextmanager
def sink(target: "Target") -> Iterator["Put"]:
    """The layout that `banasdr.read` gives, with the other columns as variables along time."""
    tables: list[pa.Table] = []
    yield lambda rows: tables.append(target.typed(rows.table))
    table, file, layout = pa.concat_tables(tables), target.file, target.layout
    values = np.stack([cells.parse(table[k])[0] for k in layout.measured], axis=1)
    array = labelled(values, file.grid.times() if file.rate else None, layout.channels, file.rate, file.zone)
    data = array.to_dataset(name="readings", promote_attrs=True)
    words, taken = {stat.column for stat in layout.status}, ["time", *map(str, data.variables)]
    names = unique([*dict.fromkeys(taken), *(layout.names[k].replace("/", "_") for k in layout.others)])
    others = {}
    for k, name in zip(layout.others, names[len(set(taken)) :], strict=True):
        column, attributes = table[k], dict[str, object](role="status" if k in words else "other")
        if column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            column = column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column
            limits = np.iinfo(column.type.to_pandas_dtype())
            attributes["_FillValue"] = fill = limits.dtype.type(limits.min or limits.max)
            column = column.fill_null(fill)
        elif column.to_numpy().dtype == object:
            column = column.cast(pa.string()).fill_null("")
        others[name] = ("time", column.to_numpy(), attributes)
    target.only.write_bytes(bytes(data.assign(others).to_netcdf(engine="h5netcdf")))  # HDF5 crashes when a disk is full


def _table(variables: dict[str, Variable], only: str | None) -> tuple[str, int, list[Variable]]:
    """The time dimension, its length, and the variables that give columns, the time itself first."""
    flat = [own for own in variables.values() if 0 < len(set(own.axes)) == len(own.axes) <= 2 and not own.bare]
    flat = [own for own in flat if own.is_text or own.dtype.kind in "iuf"]
    wanted = [own for own in flat if not only or f"{own.path}/".startswith(f"/{only.strip('/')}/")]
    if not wanted:
        names = listing([own.path[1:] for own in flat])
        raise InputError(f"it has no variable or group {only!r}, only {names}" if flat else "it has no rows of numbers")
    sizes, lengths = Counter[str](), Counter[str]()
    for own in flat:
        for axis, length in zip(own.axes, own.shape, strict=False):
            sizes[axis] += prod(own.shape) * (own in wanted if only else 1)
            lengths[axis] = max(lengths[axis], length)
    times = {own.path for own in flat if len(own.axes) == 1 and (own.epoch or names_time(own.path.rpartition("/")[2]))}
    timed = {variables[path].axes[0] for path in times} | {
        axis for axis in sizes if names_time(axis.rpartition("/")[2])
    }
    dimension = max(+sizes or sizes, key=lambda axis: (axis in timed, sizes[axis], lengths[axis]))
    paths = {own.path for own in wanted} | times | {dimension}
    chosen = [own for own in flat if dimension in own.axes and own.path in paths]
    return dimension, lengths[dimension], sorted(chosen, key=lambda own: own.path != dimension)


def _along(variable: Variable, dimension: str, length: int) -> np.ndarray:
    """The stored values with time first. A variable may stop short of an unlimited dimension."""
    values = np.moveaxis(variable.load(), variable.dimensions.index(dimension), 0)
    if len(values) >= length:
        return values
    return np.concatenate([values, np.full((length - len(values), *values.shape[1:]), variable.blank, values.dtype)])


def _labels(variable: Variable | None, dimension: str, count: int) -> list[str]:
    if variable is None or variable.bare or variable.axes not in ((dimension,), ()):
        return []
    cells = variable.column(np.atleast_1d(variable.load())).to_pylist()
    return ["" if cell is None else str(cell) for cell in cells] * (1 if variable.axes else count)


def _attributes(variables: dict[str, Variable], own: dict[str, object]) -> dict[str, str]:
    """Those that no table has a place for."""
    owners = {"": own} | {f"{variable.path[1:]}:": variable.attributes for variable in variables.values()}
    return {
        owner + key: _shown(value)
        for owner, each in owners.items()
        for key, value in each.items()
        if key not in _UNDERSTOOD
    }


def _shown(value: object) -> str:
    value = np.squeeze(np.asarray(value)).tolist()
    return repr(value)[2:-1] if isinstance(value, bytes) else str(value)
