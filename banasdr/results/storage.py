"""A whole result in one netCDF file. docs/results.md describes the format."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from banasdr import __version__
from banasdr.channels import LABELS, Channel, coordinates
from banasdr.errors import FitError, InputError
from banasdr.flags import Flag, Reason
from banasdr.inference.posterior import FitTrace, Posterior, Problem
from banasdr.io.paths import PathLike, atomic_path
from banasdr.prepare.form import InputForm
from banasdr.prepare.segment import Segment
from banasdr.prepare.timeline import Timeline, naive
from banasdr.repair.cells import ARRAYS, RepairedCells, WholeRepair
from banasdr.repair.fitting import Fit
from banasdr.repair.options import Model, make_engine, record_engine
from banasdr.repair.settings import Rejection, Settings
from banasdr.repair.windows import Window

FORMAT_VERSION = 1
_SEGMENT = {"readings": "values", "screen_reason": "cause", "screen_probability": "doubt"}
_PER_CHANNEL = ("scale", "noise", "floor", "low")
_RULES = ("rate", "bad_data", "protect", "leave_empty", "max_gap", "max_outage", "seed", "reject")


@dataclass(frozen=True)
class Unsaved:
    """Stands in for a model that was the user's own code."""

    name: str
    frames: int

    def __call__(self, problem: Problem) -> Posterior:
        raise InputError(f"a file cannot hold the model {self.name}: pass it again, as load(path, model=...)")


def save(repair: WholeRepair, form: InputForm, path: PathLike) -> None:
    settings = repair.settings
    engine = {**record_engine(settings.engine), "frames": settings.engine.frames}
    cells = repair.cells if engine["portable"] else repair.complete()
    grids = {name: getattr(cells.segment, part) for name, part in _SEGMENT.items()}
    grids |= {"repaired": cells.repaired(), **{name: getattr(cells, name) for name in ARRAYS}}
    time, zone = naive(form.labels(cells.frames))
    coords = {"time": time, **coordinates(settings.channels)}
    if form.rows is not None:
        coords["frame_of_row"] = ("row", form.rows)
    shape = {"kind": form.kind, "flat": form.flat, "index": form.index.name, "step": form.timeline.step}
    shape |= {"unit": getattr(form.index, "unit", None), "levels": form.columns.names}
    if form.index.inferred_type == "string":
        coords["row_text"] = ("row", form.index.to_numpy(object))
    if (template := form.template) is not None and form.kind == "xarray":
        shape |= {"transposed": form.transposed, "dims": template.dims, "name": template.name}
        shape |= {"attrs": template.attrs, "coords": list(template.coords)}
    elif template is not None and form.kind == "pandas":
        shape["time_column"], coords["row_number"] = template[0], ("row", template[1].index)
    extras, shape["carried"] = _pack(form)
    attrs = {
        "banasdr_format": FORMAT_VERSION,
        "banasdr_version": __version__,
        "settings": _json({"engine": engine, **{name: getattr(settings, name) for name in _RULES}}),
        "layout": _json({**shape, "zone": zone, "columns": form.columns.tolist()}),
    }
    variables = {name: (("time", "channel"), grid) for name, grid in grids.items()}
    data = xr.Dataset({**variables, **extras, **_window_variables(repair.windows, cells)}, coords, attrs)
    for name, codes in (("flags", Flag), ("reasons", Reason)):
        meanings = " ".join(code.name.lower() for code in codes)
        data[name].attrs = {"flag_values": list(map(int, codes)), "flag_meanings": meanings}
    sparse = {name: {"zlib": True, "complevel": 1} for name, grid in grids.items() if grid.itemsize < 8}
    with atomic_path(path) as scratch:
        # HDF5 crashes when a disk is full, and Python 3.12.1 when a traceback holds a view of a buffer.
        scratch.write_bytes(bytes(data.to_netcdf(engine="h5netcdf", encoding=sparse)))


def read_saved(path: PathLike, model: Model | None, options: dict[str, object]) -> tuple[WholeRepair, InputForm]:
    try:
        data = xr.load_dataset(path, engine="h5netcdf", decode_timedelta=True)
    except (OSError, ValueError) as error:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else "it is not a whole netCDF file"
        raise InputError(f"cannot load {path}: {cause}") from error
    if "banasdr_format" not in data.attrs:
        raise InputError(f"{path} is not a saved result: to read a recording, use banasdr.read")
    if data.attrs["banasdr_format"] != FORMAT_VERSION:
        found = f"format {data.attrs['banasdr_format']}, from banasdr {data.attrs.get('banasdr_version')}"
        raise InputError(f"{path} has {found}, and this version reads format {FORMAT_VERSION}")
    rules = json.loads(data.attrs["settings"])
    saved = rules.pop("engine")
    if model is None and saved["portable"]:
        model, options = saved["model"], saved["options"]
    engine = Unsaved(saved["model"], saved["frames"]) if model is None else make_engine(model, **options)
    labels = (data[name].values.tolist() for name in ("channel", *LABELS))
    rules |= {"protect": tuple(map(tuple, rules["protect"])), "leave_empty": tuple(rules["leave_empty"])}
    rules["reject"] = tuple(Rejection(tuple(columns), *frames) for columns, *frames in rules.get("reject", ()))
    settings = Settings(engine, tuple(map(Channel, *labels)), **rules)
    windows, fits = _read_windows(data)
    segment = Segment(0, *(data[name].values for name in _SEGMENT))
    cells = RepairedCells(segment, fits=fits, **{name: data[name].values for name in ARRAYS})
    form = replace(_read_form(data, settings.rate), paths=(Path(path).absolute(),))
    return WholeRepair(cells, settings, windows), form


def _json(value: object) -> str:
    return json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))


def _window_variables(windows: list[Window], cells: RepairedCells) -> dict[str, tuple]:
    number = {window.core.start: index for index, window in enumerate(windows)}
    notes = [
        {"dof": fit.degrees_of_freedom, "trace": asdict(fit.trace), "error": fit.error and str(fit.error)}
        for _, fit in cells.fits
    ]
    edges = [(each.span.start, each.span.stop, each.core.start, each.core.stop) for each in windows]
    variables: dict[str, tuple] = {
        "window_frames": (("window", "edge"), edges),
        "window_last": (("window", "channel"), [window.last for window in windows]),
        "fit_window": ("fit", np.array([number[window.core.start] for window, _ in cells.fits], int)),
        "fit_notes": ("fit", np.array(list(map(_json, notes)), str)),
    }
    for name in _PER_CHANNEL:
        values = np.reshape([getattr(fit, name) for _, fit in cells.fits], (-1, cells.flags.shape[1]))
        variables[f"fit_{name}"] = ("fit", "channel"), values
    return variables


def _read_windows(data: xr.Dataset) -> tuple[list[Window], list[tuple[Window, Fit]]]:
    lasts = data["window_last"].values
    windows = [
        Window(range(*edges[:2]), range(*edges[2:]), first, last)
        for edges, first, last in zip(data["window_frames"].values, [0 * lasts[0], *lasts[:-1]], lasts, strict=True)
    ]
    fits = []
    columns = (data[f"fit_{name}"].values for name in ("window", "notes", *_PER_CHANNEL))
    for number, text, scale, noise, floor, low in zip(*columns, strict=True):
        notes = json.loads(text)
        trace = FitTrace(**{**notes["trace"], "objective": np.array(notes["trace"]["objective"], float)})
        error = None if notes["error"] is None else FitError(notes["error"])
        fits.append((windows[number], Fit(scale, noise, floor, low, notes["dof"], trace, error)))
    return windows, fits


def _read_form(data: xr.Dataset, rate: float) -> InputForm:
    saved, time = json.loads(data.attrs["layout"]), data.get_index("time")
    rows = data["frame_of_row"].values if "frame_of_row" in data else None
    time = time.as_unit(saved["unit"]) if saved["unit"] else time
    if saved["zone"]:
        time = time.tz_localize("UTC")
        with suppress(KeyError):  # a zone that has no name stays UTC
            time = time.tz_convert(saved["zone"])
    index = pd.Index(data["row_text"].values) if "row_text" in data else time if rows is None else time[rows]
    index = index.rename(saved["index"])
    columns = pd.Index([tuple(name) if isinstance(name, list) else name for name in saved["columns"]])
    template: Any = None
    if saved["kind"] == "xarray":
        template = data["readings"].isel(time=slice(None) if rows is None else rows).drop_encoding()
        template = template.assign_coords(time=index.rename("time"), channel=columns.to_flat_index().to_numpy())
        template = template.isel(channel=0) if saved["flat"] else template.T if saved["transposed"] else template
        template = template.rename(dict(zip(template.dims, saved["dims"], strict=True))).rename(saved["name"])
        template = template.drop_vars(template.coords.keys() - saved["coords"]).assign_attrs(saved["attrs"])
    elif "time_column" in saved:
        template = (saved["time_column"], pd.Series(index, data["row_number"].values))
    timeline = Timeline(time[0], saved["step"], rate, len(time))
    form = InputForm(saved["kind"], index, columns.set_names(saved["levels"]), timeline, rows, saved["flat"], template)
    return _unpack(form, data, saved["carried"]) if "carried" in saved else form


def _pack(form: InputForm) -> tuple[dict[str, tuple], dict[str, Any]]:
    """Variables for what an input carries beside its channels, and what `_unpack` needs to know of them. netCDF has no
    lists, zones or empty integers, so they are the bytes of Arrow tables.
    """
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


def _unpack(form: InputForm, data: xr.Dataset, about: dict[str, Any]) -> InputForm:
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
            template = form.template.assign_coords({own["name"]: (own["dims"], values, own["attrs"])})
            form = replace(form, template=template)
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
        advice = "drop or convert them"
        raise InputError(f"a saved result could not hold the objects in {column.name!r}: {advice}") from error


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
