"""From `model=` to an engine. Each is imported only when it is asked for."""

import dataclasses
import json
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

from banasdr.errors import InputError
from banasdr.inference.posterior import Engine

Model: TypeAlias = str | Engine | Callable[..., object]
"""A name, an engine, or a NumPyro model."""

_HOMES = {
    "dynamics": ("banasdr.inference.dynamics", "DynamicsEngine"),
    "paper": ("banasdr.inference.paper", "PaperEngine"),
    "sparse-ppca": ("banasdr.inference.sparse_ppca", "SparsePPCAEngine"),
}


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
    name = next((name for name, home in _HOMES.items() if kind.__name__ == home[1] and kind is _named(name)), None)
    if kind.__module__.startswith("banasdr.baselines"):
        name = next(
            (name for name, method in import_module("banasdr.baselines").METHODS.items() if kind is method), None
        )
    defaults = _options(kind()) if name else {}
    options = {key: value for key, value in _options(engine).items() if repr(value) != repr(defaults.get(key, ...))}
    plain = json.loads(json.dumps(options, default=lambda value: getattr(value, "__qualname__", repr(value))))
    return {"model": name or kind.__name__, "options": plain, "portable": name is not None and plain == options}


def _named(name: str) -> Any:
    if name in _HOMES:
        module, kind = _HOMES[name]
        return getattr(import_module(module), kind)
    methods = import_module("banasdr.baselines").METHODS
    if name not in methods:
        raise InputError(f"there is no model {name!r}: choose from {', '.join([*_HOMES, *methods])}")
    return methods[name]


def _options(engine: object) -> dict[str, Any]:
    fields = dataclasses.fields(engine) if dataclasses.is_dataclass(engine) else ()
    return {field.name: getattr(engine, field.name, None) for field in fields if field.init}
