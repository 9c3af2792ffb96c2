"""What an input carries beside its channels, in a saved result. netCDF has no lists, zones or empty integers, so
these go in as the bytes of Arrow tables.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from banasdr.errors import InputError
from banasdr.prepare.form import InputForm


def pack(form: InputForm) -> tuple[dict[str, tuple], dict[str, Any]]:
    """Variables to save, and what `unpack` needs to know of them."""
    tables, about = dict[str, pa.Table](), dict[str, Any]()
    if form.kind in ("arrow", "polars"):
        tables["table"], about["table"] = form.template, form.measured
    for position, column in form.passed.items():
        tables[f"column_{position}"], about[f"column_{position}"] = _table(column), column.name
    for position, words in form.words.items():
        tables[f"words_{position}"], about[f"words_{position}"] = _table(pd.Series(words, dtype=words.dtype)), None
    for k, (name, own) in enumerate(form.template.coords.items() if form.kind == "xarray" else ()):
        about[f"coordinate_{k}"] = {"name": name, "dims": own.dims, "shape": own.shape, "attrs": own.attrs}
        if name not in form.template.xindexes:
            about[f"coordinate_{k}"]["dtype"] = own.dtype.str if isinstance(own.dtype, np.dtype) else None
            tables[f"coordinate_{k}"] = _table(pd.Series(np.ravel(own.values), name=name))
    return {f"carried_{key}": (f"{key}_byte", _bytes(table)) for key, table in tables.items()}, about


def unpack(form: InputForm, data: xr.Dataset, about: dict[str, Any]) -> InputForm:
    passed, words = {}, {}
    for key, own in about.items():
        kind, _, position = key.partition("_")
        saved = data.variables.get(f"carried_{key}")
        table = None if saved is None else pa.ipc.open_stream(saved.values.tobytes()).read_all()
        if kind == "table":
            form = replace(form, template=table, measured=tuple(own))
        elif kind == "column":
            passed[int(position)] = _series(table).rename(tuple(own) if isinstance(own, list) else own)
        elif kind == "words":
            words[int(position)] = _series(table).array
        elif table is not None:
            values = _series(table).to_numpy(own["dtype"]).reshape(own["shape"])
            form = replace(
                form, template=form.template.assign_coords({own["name"]: (own["dims"], values, own["attrs"])})
            )
        elif own["name"] in form.template.coords:
            form.template.coords[own["name"]].attrs.update(own["attrs"])
    return replace(form, passed=passed, words=words)


def _table(column: pd.Series) -> pa.Table:
    """Arrow gives a column one type, and JSON each cell its own."""
    if isinstance(column.dtype, pd.ArrowDtype):  # pandas cannot read back its own name for a nested type
        return pa.table({"arrow": pa.array(column)})
    if column.dtype == object:
        try:
            return pa.table({"json": [json.dumps(cell) for cell in column]})
        except TypeError:
            pass
    try:
        return pa.Table.from_pandas(column.to_frame("cells"), preserve_index=False)
    except pa.ArrowException as error:
        raise InputError(
            f"a saved result could not hold the objects in {column.name!r}: drop or convert them"
        ) from error


def _series(table: pa.Table) -> pd.Series:
    if table.column_names == ["json"]:
        return pd.Series(list(map(json.loads, table["json"].to_pylist())), dtype=object)
    if table.column_names == ["arrow"]:
        return pd.Series(pd.arrays.ArrowExtensionArray(table["arrow"]))
    return table.to_pandas()["cells"]


def _bytes(table: pa.Table) -> np.ndarray:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)
