"""What goes beside a repaired file: every cell that was not simply kept, and how the repair was made."""

import json
import math

import numpy as np

from banasdr import __version__
from banasdr.flags import Flag, Reason
from banasdr.io import Export
from banasdr.io.changes import Changes
from banasdr.io.mending import Written
from banasdr.repair.cells import RepairedCells
from banasdr.repair.engines import record_engine
from banasdr.repair.settings import Settings
from banasdr.results.summary import Summary

FORMAT_VERSION = 1


def changes_of(export: Export, cells: RepairedCells, written: Written, first: int) -> Changes:
    """The changed, empty and doubted cells of the frames from `first` on, given what the writer found and put."""
    noted = cells.reasons != Reason.NONE.value
    row, column = np.nonzero(noted)
    kept, readings = cells.flags[noted] == Flag.KEPT.value, cells.segment.values[noted]
    lower, upper = cells.interval(0.9, noted)
    return Changes(
        row + first,
        export.time_cells(row + first),
        column,
        cells.flags[noted],
        cells.reasons[noted],
        np.where(kept, readings, written.old[column, row]),
        np.where(kept, readings, written.new[column, row]),
        lower,
        upper,
        cells.bad_probability[noted],
        written.texts(row, column),
    )


def record_text(
    export: Export, outputs: list[str], settings: Settings, read_options: dict[str, object], summary: Summary
) -> str:
    engine = record_engine(settings.engine)
    record = {
        "format": FORMAT_VERSION,
        "version": __version__,
        "inputs": [path.name for path in export.paths],
        "outputs": outputs,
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
