"""What goes beside a repaired file: every cell that was not simply kept, and how the repair was made."""

import json
import math

import numpy as np
import pyarrow as pa

from banasdr import __version__
from banasdr.flags import Flag, Reason
from banasdr.io import Export
from banasdr.io.changes import Changes
from banasdr.repair.cells import RepairedCells
from banasdr.repair.engines import record_engine
from banasdr.repair.settings import Settings
from banasdr.results.summary import Summary
from banasdr.series.axes import Values

FORMAT_VERSION = 1


def changes_of(export: Export, cells: RepairedCells, old: Values) -> Changes:
    """The changed, empty and doubted cells of some frames, given the numbers that the file had in them."""
    noted = cells.reasons != Reason.NONE.value
    row, column = np.nonzero(noted)
    times = export.time_cells(cells.segment.start, cells.segment.stop).take(row) if export.rate else pa.nulls(len(row))
    return Changes(
        row + cells.segment.start,
        times if export.grid.dated or not export.rate else pa.array(times.to_numpy().round(9)),
        column,
        cells.flags[noted],
        cells.reasons[noted],
        np.where(np.isnan(old[noted]), cells.segment.values[noted], old[noted]),
        cells.repaired()[noted],
        *cells.interval(0.9, noted),
        cells.bad_probability[noted],
    )


def record_text(export: Export, settings: Settings, read_options: dict[str, object], summary: Summary) -> str:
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
        "summary": summary.lines(),
        "cells": {flag.name.lower(): int(summary.flags[flag].sum()) for flag in Flag},
        "channels": json.loads(summary.table().reset_index().to_json(orient="records", double_precision=15)),
    }
    return json.dumps(record, indent=2) + "\n"
