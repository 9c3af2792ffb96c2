"""The front door: repair a recording."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from banasdr.channels import Channel
from banasdr.engines import make_engine
from banasdr.errors import InputError
from banasdr.pipeline import Piece, repair
from banasdr.prepare.table import as_table, take_read_options
from banasdr.prepare.timeline import Timeline
from banasdr.result import Result
from banasdr.settings import MAX_GAP, MAX_OUTAGE, BadData, Rejection, Settings, find_channels
from banasdr.workers import Workers

_PATIENCE = 2.0
"""Seconds of work before progress is shown."""


def recover(
    data: Any,
    *,
    model: Any = "dynamics",
    bad_data: BadData = "correct",
    protect: Any = (),
    reject: Any = (),
    leave_empty: Any = (),
    max_gap: float = MAX_GAP,
    max_outage: float = MAX_OUTAGE,
    angles: Any = None,
    rate: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    client: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Result:
    """Fill the gaps of a recording and replace its bad readings. Every other cell stays identical.

    Args:
        data: A path, paths to merge, a DataArray, a DataFrame or an array of time x channels. NaN is missing.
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
        **options: The model's own, such as `window` and `rank`. With a path, also those of `banasdr.read`; with
            a DataFrame, its `missing`, `status` and `sync_lost`.

    Raises:
        InputError: The data or an option cannot be used.
        FitError: The fit failed in every window.
    """
    table = as_table(data, rate, angles, **take_read_options(data, options))
    timeline = table.layout.timeline
    settings = configure(
        table.channels,
        timeline,
        make_engine(model, **options),
        protect,
        reject,
        leave_empty,
        bad_data=bad_data,
        max_gap=max_gap,
        max_outage=max_outage,
        seed=seed,
    )
    if client is None and workers is None and hasattr(table.values, "dask"):
        client = _current_client()
    crew = Workers.hire(timeline.frames * len(table.channels), workers, client)
    pieces = repair(table.sheets(), timeline.frames, settings, crew)
    if progress or (progress is None and sys.stderr is not None and sys.stderr.isatty()):
        pieces = with_progress(pieces, timeline.frames)
    return Result.collect(pieces, table.layout, settings, workers)


def configure(
    channels: tuple[Channel, ...],
    timeline: Timeline,
    engine: Any,
    protect: Any,
    reject: Any,
    leave_empty: Any,
    **rules: Any,
) -> Settings:
    """Settings, with times turned into frames and names into positions."""

    def frames_of(span: Any, option: str) -> tuple[int, int]:
        if not (frames := timeline.span(span)):
            first, last = timeline.labels([0, timeline.frames - 1])
            raise InputError(f"{option} names {span!r}, which holds no frame of the recording ({first} to {last})")
        return frames.start, frames.stop

    rules["protect"] = tuple(frames_of(span, "protect") for span in _as_spans(protect))
    rules["reject"] = tuple(
        Rejection(
            tuple(column for column in find_channels(wanted, channels, "reject") if not channels[column].is_status),
            *frames_of((start, end), "reject"),
        )
        for wanted, start, end in _as_rejections(reject)
    )
    empty = find_channels(() if leave_empty is None else leave_empty, channels, "leave_empty")
    return Settings(engine, channels, timeline.rate, leave_empty=empty, **rules)


def with_progress(pieces: Iterable[Piece], frames: int, label: str = "Repairing") -> Iterator[Piece]:
    from tqdm import tqdm

    # A log file gets a line now and then, and not ten a second.
    interval = 0.2 if sys.stderr.isatty() else 10
    with tqdm(desc=label, total=frames, unit=" frames", delay=_PATIENCE, mininterval=interval, leave=False) as bar:
        for piece in pieces:
            bar.update(len(piece.window.core))
            yield piece


def _as_spans(protect: Any) -> list[Any]:
    def is_span(item: Any) -> bool:
        return isinstance(item, slice | Iterable) and not isinstance(item, str)

    if protect is None:
        return []
    if isinstance(protect, slice) or not is_span(protect):
        return [protect]
    items = list(protect)
    return items if all(map(is_span, items)) else [tuple(items)]


def _as_rejections(reject: Any) -> list[Any]:
    def is_triple(item: Any) -> bool:
        return isinstance(item, list | tuple) and len(item) == 3

    if reject is None or (isinstance(reject, list | tuple) and all(map(is_triple, reject))):
        return list(reject or ())
    if is_triple(reject):
        return [reject]
    raise InputError(f"reject takes (channels, start, end), or a list of those, not {reject!r}")


def _current_client() -> Any:
    distributed = sys.modules.get("distributed")
    try:
        return distributed.default_client() if distributed else None
    except ValueError:  # none is running
        return None
