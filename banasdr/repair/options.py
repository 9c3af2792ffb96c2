"""From options as users give them to `Settings` and an engine. One that needs SciPy or JAX loads only if asked for."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Sequence
from pkgutil import resolve_name
from typing import Any, TypeAlias

from banasdr.baselines import METHODS
from banasdr.channels import Channel, Selection, find_channels
from banasdr.errors import InputError
from banasdr.inference.posterior import Engine
from banasdr.prepare.timeline import Moment, Span, Timeline
from banasdr.repair.settings import Rejection, Settings

Rejected = tuple[Selection, Moment, Moment]
"""Channels, and the first and last time of their bad readings."""
Model: TypeAlias = str | Engine | Callable[..., object]
"""A name, an engine, or a NumPyro model."""

_HOMES = {
    "dynamics": "banasdr.inference.dynamics:DynamicsEngine",
    "paper": "banasdr.inference.paper:PaperEngine",
    "sparse-ppca": "banasdr.inference.sparse_ppca:SparsePPCAEngine",
}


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


def make_engine(model: Model = "dynamics", **options: Any) -> Engine:
    """`model` is a name, an engine, or a NumPyro model. `options` set the engine's fields."""
    engine: Any
    if isinstance(model, str):
        engine = _named(model)
    elif callable(model) and hasattr(model, "frames"):
        engine = model
    elif callable(model):
        engine, options = _named("paper"), {"model": model, **options}
    else:
        raise InputError(f"model must be a name, an engine or a NumPyro model, not {model!r}")
    known = _options(engine)
    if unknown := sorted(options.keys() - known.keys()):
        raise InputError(f"{unknown[0]!r} is not an option of this model (it has: {', '.join(known) or 'none'})")
    if isinstance(engine, type):
        return engine(**options)
    return dataclasses.replace(engine, **options) if options else engine


def record_engine(engine: Engine) -> dict[str, Any]:
    """The engine as JSON. It is `portable` if `make_engine` can build it again from that alone."""
    kind = type(engine)
    likely = [name for name, home in _HOMES.items() if home.endswith(f":{kind.__name__}")]  # no other need be imported
    name = next((name for name in (*likely, *METHODS) if kind is _named(name)), None)
    defaults = _options(kind()) if name else {}
    options = {key: value for key, value in _options(engine).items() if repr(value) != repr(defaults.get(key, ...))}
    plain = json.loads(json.dumps(options, default=lambda value: getattr(value, "__qualname__", repr(value))))
    return {"model": name or kind.__name__, "options": plain, "portable": name is not None and plain == options}


def _named(name: str) -> Any:
    if name in _HOMES:
        return resolve_name(_HOMES[name])
    if name not in METHODS:
        raise InputError(f"there is no model {name!r}: choose from {', '.join([*_HOMES, *METHODS])}")
    return METHODS[name]


def _options(engine: object) -> dict[str, Any]:
    fields = dataclasses.fields(engine) if dataclasses.is_dataclass(engine) else ()
    return {field.name: getattr(engine, field.name, None) for field in fields if field.init}
