"""The front door: repair a recording."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from banasdr.channels import Angles, Selection
from banasdr.defaults import MAX_GAP, MAX_OUTAGE, BadData
from banasdr.io.paths import PathLike
from banasdr.prepare.form import Data
from banasdr.prepare.table import as_table, take_read_options
from banasdr.prepare.timeline import Span
from banasdr.repair.cells import WholeRepair
from banasdr.repair.options import Model, Rejected, configure, make_engine
from banasdr.repair.pipeline import repair, with_progress
from banasdr.repair.workers import Workers, current_client
from banasdr.results.result import Result

if TYPE_CHECKING:
    from distributed import Client


def recover(
    data: Data | PathLike | Sequence[PathLike],
    *,
    model: Model = "dynamics",
    bad_data: BadData = "correct",
    protect: Span | Iterable[Span] | None = (),
    reject: Rejected | Sequence[Rejected] | None = (),
    leave_empty: Selection | None = (),
    max_gap: float = MAX_GAP,
    max_outage: float = MAX_OUTAGE,
    angles: Angles | None = None,
    rate: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    client: "Client | None" = None,
    progress: bool | None = None,
    **options: Any,
) -> Result[Data]:
    """Fill the gaps of a recording and replace its bad readings. Every other cell stays identical.

    Args:
        data: A path, paths to merge, a DataArray, a pandas, Arrow or Polars table, or an array of time x channels.
            NaN is missing.
        model: "dynamics", "paper", "sparse-ppca", a name in `baselines.METHODS`, an engine, or a NumPyro model.
        bad_data: "correct" replaces clearly bad readings, "flag" only marks them, "off" trusts them all.
        protect: Spans `(start, end)`, in the input's time labels, whose readings are never judged bad.
        reject: `(channels, start, end)`, or several: readings that you know to be bad, such as a PMU's for a while.
        leave_empty: Channels or stations that are never filled.
        max_gap: Seconds. A longer gap on all channels stays empty.
        max_outage: Seconds. A longer gap on one channel stays empty.
        angles: The channels that are angles, or a mapping from each to "deg" or "rad". Overrides the names.
        rate: Frames a second, where the time labels do not give it. 30 if unknown.
        seed: Makes the fit and its draws repeatable.
        workers: Processes to use. By default one for a small job, and one a core for a large one.
        client: A `dask.distributed.Client` to run on.
        progress: Whether to show progress on long work. By default, only on a terminal.
        **options: The model's own, such as `window` and `rank`. With a path or an Arrow or Polars table, also
            those of `banasdr.read`; with a DataFrame, its `missing`, `status` and `sync_lost`.

    Raises:
        InputError: The data or an option cannot be used.
        FitError: The fit failed in every window.
    """
    table = as_table(data, rate, angles, **take_read_options(data, options))
    timeline = table.form.timeline
    rules = {"bad_data": bad_data, "max_gap": max_gap, "max_outage": max_outage, "seed": seed}
    settings = configure(table.channels, timeline, make_engine(model, **options), protect, reject, leave_empty, **rules)
    if client is None and workers is None and hasattr(table.values, "dask"):
        client = current_client()
    pool = Workers.start(timeline.frames * len(table.channels), workers, client, settings.engine)
    pieces = repair(table.segments(), timeline.frames, settings, pool)
    if progress or (progress is None and sys.stderr is not None and sys.stderr.isatty()):
        pieces = with_progress(pieces, timeline.frames)
    return Result(WholeRepair.collect(pieces, timeline.frames, settings, workers), table.form)
