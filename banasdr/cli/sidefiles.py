"""What goes beside a repaired file: every cell that was not simply kept, and how the repair was made."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from banasdr import __version__
from banasdr.cells import Cells
from banasdr.diagnostics.tally import Tally
from banasdr.engines import record_engine
from banasdr.flags import Flag, Reason
from banasdr.io import Export
from banasdr.io.atomic import atomic_path
from banasdr.io.cells import as_text
from banasdr.settings import Settings

FORMAT_VERSION = 1


@contextmanager
def open_changes(path: Path, export: Export) -> Iterator[Callable[[Cells, np.ndarray], None]]:
    """Yields a function that logs the changed, empty and doubted cells of the next frames, given what they held."""
    names = pa.array([as_text(channel.name) for channel in export.channels])
    flags = pa.array([flag.name.lower() for flag in Flag])
    reasons = pa.array([{int(r): r.name.lower() for r in Reason}.get(code) for code in range(max(Reason) + 1)])
    time_type = pa.timestamp("ns", export.zone or None) if export.grid.dated else pa.float64()

    def log(cells: Cells, old: np.ndarray) -> None:
        noted = cells.reasons != Reason.NONE.value
        row, column = np.nonzero(noted)
        times = export.grid.times(cells.sheet.start, cells.sheet.stop)[row]
        lower, upper = cells.interval(0.9, noted)
        columns = {
            "frame": row + cells.sheet.start,
            "time": pa.array(times if export.grid.dated else times.round(9), time_type)
            if export.rate
            else pa.nulls(len(row)),
            "channel": names.take(column),
            "flag": flags.take(cells.flags[noted]),
            "reason": reasons.take(cells.reasons[noted]),
            "old": np.where(np.isnan(old[noted]), cells.sheet.values[noted], old[noted]),
            "new": cells.repaired()[noted],
            "lower_90": lower,
            "upper_90": upper,
            "bad_probability": cells.bad_probability[noted].round(4),
        }
        table = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
        if cells.sheet.start == 0:
            file.write(",".join(columns).encode() + b"\n")
        csv.write_csv(table, file, csv.WriteOptions(include_header=False))

    with atomic_path(path) as scratch, scratch.open("wb") as file:
        yield log


def record_text(export: Export, settings: Settings, read_options: dict[str, Any], tally: Tally) -> str:
    engine = record_engine(settings.engine)
    record = {
        "format": FORMAT_VERSION,
        "version": __version__,
        "inputs": [path.name for path in export.paths],
        "frames": export.frames,
        "rate": export.rate,
        "settings": {
            "model": engine["model"],
            "model_options": engine["options"],
            "read_options": read_options,
            "bad_data": settings.bad_data,
            "protected_frames": [(start, stop - 1) for start, stop in settings.protect],
            "rejected_frames": [
                ([settings.channels[column].name for column in columns], start, stop - 1)
                for columns, start, stop in settings.reject
            ],
            "leave_empty": [settings.channels[column].name for column in settings.leave_empty],
            "max_gap": settings.max_gap if math.isfinite(settings.max_gap) else None,
            "max_outage": settings.max_outage if math.isfinite(settings.max_outage) else None,
            "seed": settings.seed,
        },
        "notes": export.notes,
        "summary": tally.lines(),
        "cells": {flag.name.lower(): int(tally.flags[flag].sum()) for flag in Flag},
        "channels": json.loads(tally.table().reset_index().to_json(orient="records", double_precision=15)),
    }
    return json.dumps(record, indent=2) + "\n"
