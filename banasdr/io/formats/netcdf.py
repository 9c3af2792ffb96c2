"""netCDF: every vector and matrix along the time dimension gives one column or several."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path

import numpy as np
import pyarrow as pa

from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.changes import remark
from banasdr.io.digits import Packing
from banasdr.io.export import Export
from banasdr.io.formats.netcdf_variables import Variable, store, variables_of
from banasdr.io.header import Header, names_time
from banasdr.io.options import ReadOptions
from banasdr.io.rows import Put
from banasdr.io.source import Source
from banasdr.io.target import Revision, Target
from banasdr.naming import listing, unique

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
            lanes, role = variable.lanes(variable.padded(dimension, length), dimension), variable.text("role")
            columns += map(variable.column, lanes)
            if len(variable.axes) == 1:
                heads.append((name, unit, "", ""))
            else:
                count, across = len(lanes), next(axis for axis in variable.axes if axis != dimension)
                paths = [across, *(f"{across.rpartition('/')[0]}/{key}" for key in _FACTS)]
                facts = {path: _labels(variables.get(path), across, count) for path in paths}
                labels, units, quantities, stations, _ = (facts[path] for path in paths)
                names = [f"{label}:{name}" if matrices > 1 else label for label in labels or map(str, range(count))]
                blank = [""] * count
                heads += zip(names, units or [unit] * count, quantities or blank, stations or blank, strict=False)
                used, role = used | set(filter(facts.get, facts)), "channel" if quantities else ""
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


def revise(target: Target, revision: Revision) -> None:
    options, arrays = target.file.options, {}
    with variables_of(target.source.path, options.encoding) as (variables, _):
        dimension, length, chosen = _table(variables, options.sheet)
        for own in [own for own in variables.values() if dimension in own.dimensions] if revision.moved else chosen:
            arrays[own.path] = own.padded(dimension, length)
            for axis in (k for k, name in enumerate(own.dimensions) if name == dimension and revision.moved):
                arrays[own.path] = revision.spread(arrays[own.path], axis, own.blank)
        lanes, changed = [(own, lane) for own in chosen for lane in own.lanes(arrays[own.path], dimension)], set()
        for k, (own, lane) in enumerate(lanes):
            if (rows := np.flatnonzero(revision.differs(k))).size:
                lane[rows] = own.stored(revision.table.column(k).take(rows))
                changed.add(own.path)
        arrays = {path: values for path, values in arrays.items() if revision.moved or path in changed}
        fills = {path: variables[path].blank for path, own in arrays.items() if variables[path].needs_fill_value(own)}
    for path in fills:
        target.log(remark(f"{path[1:]}:_FillValue", "rewritten", "format"))
    store(target.source.path, target.only, arrays, fills, dimension, len(revision.origin))


@contextmanager
def sink(target: Target) -> Iterator[Put]:
    """The layout that `banasdr.read` gives, with the other columns as variables along time."""
    tables: list[pa.Table] = []
    yield lambda rows: tables.append(target.typed(rows.table))
    table, file, layout = pa.concat_tables(tables), target.file, target.layout
    values = np.stack([cells.parse(table[k])[0] for k in layout.measured], axis=1)
    data = Export.of(file).label(values).to_dataset(name="readings", promote_attrs=True)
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
    times = {own.path for own in flat if len(own.axes) == 1 and (own.epoch or _is_time(own.path))}
    timed = {variables[path].axes[0] for path in times} | set(filter(_is_time, sizes))
    dimension = max(+sizes or sizes, key=lambda axis: (axis in timed, sizes[axis], lengths[axis]))
    paths = {own.path for own in wanted} | times | {dimension}
    chosen = [own for own in flat if dimension in own.axes and own.path in paths]
    return dimension, lengths[dimension], sorted(chosen, key=lambda own: own.path != dimension)


def _is_time(path: str) -> bool:
    return names_time(path.rpartition("/")[2])


def _labels(variable: Variable | None, dimension: str, count: int) -> list[str]:
    if variable is None or variable.bare or variable.axes not in ((dimension,), ()):
        return []
    cells = variable.column(np.atleast_1d(variable.load())).to_pylist()
    return ["" if cell is None else str(cell) for cell in cells] * (1 if variable.axes else count)


def _attributes(variables: dict[str, Variable], own: dict[str, object]) -> dict[str, str]:
    """Those that no table has a place for."""
    owners = {"": own} | {f"{variable.path[1:]}:": variable.attributes for variable in variables.values()}
    return {owner + key: _shown(each[key]) for owner, each in owners.items() for key in each if key not in _UNDERSTOOD}


def _shown(value: object) -> str:
    value = np.squeeze(np.asarray(value)).tolist()
    return repr(value)[2:-1] if isinstance(value, bytes) else str(value)
