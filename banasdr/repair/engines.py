"""From `model=` to an engine. Those that need SciPy or JAX are imported only when they are asked for."""

import dataclasses
import json
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, TypeAlias

from banasdr.baselines import METHODS
from banasdr.errors import InputError
from banasdr.inference.posterior import Engine

Model: TypeAlias = str | Engine | Callable[..., object]
"""A name, an engine, or a NumPyro model."""

_HOMES = {
    "dynamics": "banasdr.inference.dynamics:DynamicsEngine",
    "paper": "banasdr.inference.paper:PaperEngine",
    "sparse-ppca": "banasdr.inference.sparse_ppca:SparsePPCAEngine",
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
