"""What a NumPyro model is made of, found by tracing it without computing anything."""

from typing import NamedTuple

import jax
import numpy as np
from numpyro import handlers
from numpyro.distributions import ImproperUniform
from numpyro.infer import init_to_feasible
from numpyro.primitives import Message

from banasdr.errors import InputError
from banasdr.inference.paper.options import Program
from banasdr.models.inputs import Data, Hyperparameters

_EVENT_DIMS = {"atoms": "entry", "coefficients": "atom"}


class Outline(NamedTuple):
    latent: frozenset[str]
    dims: dict[str, tuple[str, ...]]
    """The names of the axes of each latent or deterministic site."""
    shapes: dict[str, tuple[int, ...]]
    observed: tuple[str, ...]
    factors: tuple[str, ...]
    """The terms of the density that are no distribution that could be drawn from."""
    has_params: bool
    likelihood: str | None
    """The site that gives each reading one density, counted once."""


def outline(program: Program, data: Data, hyper: Hyperparameters) -> Outline:
    sites: list[Message] = []

    def run() -> None:
        started = handlers.substitute(handlers.seed(program, 0), substitute_fn=init_to_feasible)
        sites.extend(handlers.trace(started).get_trace(data, hyper).values())

    jax.eval_shape(run)
    drawn = [site for site in sites if site["type"] == "sample"]
    latent = [site for site in drawn if not site["is_observed"] and not site["infer"].get("is_auxiliary")]
    factors = [site for site in drawn if site["infer"].get("is_auxiliary") or isinstance(site["fn"], ImproperUniform)]
    if discrete := [site["name"] for site in latent if site["fn"].support.is_discrete]:
        raise InputError(f"the site {discrete[0]!r} is discrete: sum it out, as numpyro.distributions.Mixture does")
    observed = [site for site in drawn if site["is_observed"] and not site["infer"].get("is_auxiliary")]
    kept = [*latent, *(site for site in sites if site["type"] == "deterministic")]
    per_cell = [site for site in observed if np.shape(site["value"]) == site["fn"].batch_shape == data.readings.shape]
    once = [site["name"] for site in per_cell if site["scale"] is None or site["scale"] == 1]
    has_params = any(site["type"] == "param" for site in sites)
    # Importance sampling cannot leave a reading out if a latent value of its own has followed it.
    sparing = 2 * sum(np.size(site["value"]) for site in latent) < np.sum(data.observed)
    return Outline(
        frozenset(site["name"] for site in latent),
        {site["name"]: _dims(site, data) for site in kept},
        {site["name"]: np.shape(site["value"]) for site in kept},
        tuple(site["name"] for site in observed),
        tuple(site["name"] for site in factors),
        has_params,
        once[0] if len(once) == len(per_cell) == 1 and sparing and not (hyper.pinned or has_params) else None,
    )


def _dims(site: Message, data: Data) -> tuple[str, ...]:
    """A plate names its axis. Without one, a shape that is the window's, or part of it, does."""
    name, shape, (frames, channels) = site["name"], np.shape(site["value"]), data.readings.shape
    guesses = {(frames,): ["time"], (channels,): ["channel"], (frames, channels): ["time", "channel"]}
    dims = guesses.get(shape) or [f"{name}_dim_{axis}" for axis in range(len(shape))]
    if site["type"] == "sample":
        events = site["fn"].event_dim
        if events and name in _EVENT_DIMS:
            dims[-1] = _EVENT_DIMS[name]
        for plate in site["cond_indep_stack"]:
            if len(shape) >= events - plate.dim:
                dims[plate.dim - events] = plate.name
    return tuple(dims)
