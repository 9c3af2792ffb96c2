"""From options as users give them, in times and names, to `Settings` in frames and positions."""

from collections.abc import Iterable, Sequence
from typing import Any

from banasdr.channels import Channel
from banasdr.errors import InputError
from banasdr.inference.posterior import Engine
from banasdr.prepare.timeline import Moment, Span, Timeline
from banasdr.repair.settings import Rejection, Settings
from banasdr.selection import Selection, find_channels

Rejected = tuple[Selection, Moment, Moment]
"""Channels, and the first and last time of their bad readings."""


def configure(
    channels: tuple[Channel, ...],
    timeline: Timeline,
    engine: Engine,
    protect: Span | Iterable[Span] | None,
    reject: Rejected | Sequence[Rejected] | None,
    leave_empty: Selection | None,
    **rules: Any,
) -> Settings:
    def frames_of(span: Span, option: str) -> tuple[int, int]:
        frames = timeline.frames_in(span, option)
        return frames.start, frames.stop

    rules["protect"], rules["reject"] = tuple(frames_of(span, "protect") for span in _as_spans(protect)), ()
    for wanted, start, end in _as_rejections(reject):
        columns = (column for column in find_channels(wanted, channels, "reject") if not channels[column].is_status)
        rules["reject"] += (Rejection(tuple(columns), *frames_of((start, end), "reject")),)
    empty = find_channels(() if leave_empty is None else leave_empty, channels, "leave_empty")
    return Settings(engine, channels, timeline.rate, leave_empty=empty, **rules)


def _as_spans(protect: Any) -> list[Any]:
    def is_span(item: object) -> bool:
        return isinstance(item, slice | Iterable) and not isinstance(item, str)

    if protect is None:
        return []
    if isinstance(protect, slice) or not is_span(protect):
        return [protect]
    items = list(protect)
    return items if all(map(is_span, items)) else [tuple(items)]


def _as_rejections(reject: Any) -> list[Any]:
    def is_triple(item: object) -> bool:
        return isinstance(item, list | tuple) and len(item) == 3

    if reject is None or (isinstance(reject, list | tuple) and all(map(is_triple, reject))):
        return list(reject or ())
    if is_triple(reject):
        return [reject]
    raise InputError(f"reject takes (channels, start, end), or a list of those, not {reject!r}")
