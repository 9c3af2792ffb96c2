"""The structured guide: a Gaussian over the unconstrained sites of any model, as a map from standard normals.

A sampled signal is an autoregression in time. In a model that holds the default, the shocks and other sites form a
field, which is whitened about its mode, so that a tight factor is no harder than a loose one. Others are independent.

In units of the priors the field's Hessian is the identity, but for the directions that the model's factors bind. Only
those are found, from products with random vectors, so the cost follows the constraints and not the cells.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.stats import norm
from numpyro import handlers
from numpyro.distributions import ExpandedDistribution, Independent, MaskedDistribution, biject_to, constraints
from numpyro.infer import init_to_median
from numpyro.infer.util import constrain_fn, potential_energy
from numpyro.primitives import Message
from scipy.optimize import minimize

from banasdr.inference.paper.options import Program
from banasdr.models.dynamics import SHOCKS
from banasdr.models.hankel import Array
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.mean_field import first_guess

Sites = dict[str, Array]

_FIRST_SCALE = 3e-3
_APART = ("atoms", "coefficients", "noise_precision", "error_precision")
"""The readings bind these in every direction, so no field of low rank could hold them."""
_MOST_BOUNDED = 256
"""Values of a site with a constraint, past which it is taken for local scales, and joins no field."""
_ROUNDS, _STEPS, _PROBES = 10, 200, 64
_SLACK = 0.1
"""A direction that adds less than this to the prior's precision is left to the guide's own scales."""
_MOST_AXES, _MOST_ENTRIES = 2048, 16_000_000
_FAR, _FEW = 0.05, 0.1
"""A fit is stuck if this share of the lost cells would move by three of its spreads, and this many of the data's."""
_minimum = partial(minimize, jac=True, method="L-BFGS-B")


class Frame(NamedTuple):
    """What the guide holds fixed. Values are unconstrained."""

    field: Sites
    rest: Sites
    """Those two hold the centre of each site."""
    unit: Sites
    """Its prior's scale."""
    axes: Array
    """(entry of the field, axis): orthonormal directions in which the model binds it more tightly than that."""
    widths: Array


class Free(NamedTuple):
    """What SVI moves."""

    shift: Sites
    log_scale: Sites
    log_width: Array
    memory: Sites
    """Of a sampled signal, (time, lag, channel): how much of its last two deviations each cell keeps."""
    params: Sites
    """The model's own, unconstrained."""


class Guide(NamedTuple):
    frame: Frame
    free: Free

    @classmethod
    def about(cls, frame: Frame, params: Sites) -> "Guide":
        shift = jax.tree.map(jnp.zeros_like, frame.unit)
        log_scale = {name: zero + (name in frame.rest) * jnp.log(_FIRST_SCALE) for name, zero in shift.items()}
        memory = {name: jnp.stack([shift[name]] * 2, axis=1) for name in frame.rest.keys() & {"signal"}}
        return cls(frame, Free(shift, log_scale, jnp.zeros_like(frame.widths), memory, params))

    def noise(self, key: Array) -> Sites:
        flat, unravel = ravel_pytree(self.frame.unit)
        return unravel(jax.random.normal(key, flat.shape))

    def place(self, noise: Sites) -> Sites:
        """The unconstrained sites that these standard normals stand for."""
        frame, free = self
        moves = {name: jnp.exp(free.log_scale[name]) * noise[name] for name in noise}
        moves |= {name: _remembered(moves[name], memory) for name, memory in free.memory.items()}
        moves = {name: free.shift[name] + move for name, move in moves.items()}
        flat, unravel = ravel_pytree({name: moves[name] for name in frame.field})
        moves |= unravel(_squeezed(flat, frame.axes, frame.widths * jnp.exp(free.log_width)))
        return {name: centre + frame.unit[name] * moves[name] for name, centre in (frame.field | frame.rest).items()}

    def log_density(self, noise: Sites) -> Array:
        """Of `place(noise)`. In the field its gradient cancels the model's noise at the optimum."""
        total, fixed = -(self.free.log_width + jnp.log(self.frame.widths)).sum(), jax.lax.stop_gradient(self.free)
        for name, log_scale in self.free.log_scale.items():
            white = noise[name]
            if name in self.frame.field:
                moved = self.free.shift[name] - fixed.shift[name] + jnp.exp(log_scale) * white
                white, log_scale = moved / jnp.exp(fixed.log_scale[name]), fixed.log_scale[name]
            total += (norm.logpdf(white) - log_scale - jnp.log(self.frame.unit[name])).sum()
        return total


def _squeezed(white: Array, axes: Array, widths: Array) -> Array:
    return white + axes @ ((widths - 1) * (white @ axes))


def energy(model: Program, sites: Sites, params: Sites, data: Data, hyper: Hyperparameters) -> Array:
    """Minus the log density of unconstrained sites."""
    return potential_energy(with_params(model, params), (data, hyper), {}, sites)


@partial(jax.jit, static_argnums=0)
def realise(model: Program, guide: Guide, noise: Sites, data: Data, hyper: Hyperparameters) -> Sites:
    """Every latent and deterministic site, for each row of `noise`."""
    model = with_params(model, guide.free.params)
    return jax.lax.map(lambda each: constrain_fn(model, (data, hyper), {}, guide.place(each), True), noise)


def with_params(model: Program, params: Sites) -> Program:
    def value(site: Message) -> Array:
        return biject_to(_constraint(site))(params[site["name"]]) if site["name"] in params else None

    return handlers.substitute(model, substitute_fn=value)


@partial(jax.jit, static_argnums=(0, 1))
def first_guide(model: Program, bounded: bool, data: Data, hyper: Hyperparameters, key: Array) -> Guide:
    """With `bounded`, small sites that have a constraint join the field too."""
    started = handlers.substitute(handlers.seed(model, key), substitute_fn=starting_values(data, hyper))
    sites = handlers.trace(started).get_trace(data, hyper)
    params = {name: site for name, site in sites.items() if site["type"] == "param"}
    frame = _frame(sites, lambda name: hyper.pinned and name not in _APART, bounded)
    return Guide.about(frame, {name: biject_to(_constraint(site)).inv(site["value"]) for name, site in params.items()})


@partial(jax.jit, static_argnums=0)
def _frame_at(model: Program, values: Sites, data: Data, hyper: Hyperparameters) -> Frame:
    """About these values, with every site that has no constraint in the field."""

    def value(site: Message) -> Array:
        return values.get(site["name"]) if site["type"] == "sample" else None

    return _frame(handlers.trace(handlers.substitute(model, substitute_fn=value)).get_trace(data, hyper), bool, False)


def _frame(sites: dict[str, Message], may_join: Callable[[str], bool], bounded: bool) -> Frame:
    field, rest, units = {}, {}, {}
    for name, site in sites.items():
        if site["type"] == "sample" and not site["is_observed"]:
            prior = site["fn"]
            centre = biject_to(prior.support).inv(site["value"]) * jnp.ones(())
            while isinstance(prior, Independent | ExpandedDistribution | MaskedDistribution):
                prior = prior.base_dist
            unbounded = prior.support is constraints.real
            unit = (getattr(prior, "scale", 1.0) if unbounded else 1.0) * jnp.ones(centre.shape)
            if may_join(name) and (unbounded or (bounded and centre.size <= _MOST_BOUNDED)):
                field[name], units[name] = centre, unit
            else:
                rest[name], units[name] = centre, jnp.minimum(unit, 1.0)
    return Frame(field, rest, units, jnp.zeros((sum(each.size for each in field.values()), 0)), jnp.zeros(0))


def starting_values(data: Data, hyper: Hyperparameters) -> Callable[[Message], Array]:
    """An init strategy: sites that are named and shaped like the built-in ones start as they do, others at a median."""
    q = first_guess(data, hyper)
    values = {
        "signal": q.signal_mean,
        "atoms": q.atom_mean,
        "coefficients": q.coefficient_mean,
        "noise_precision": q.noise_precision,
        "errors": q.error_mean,
        "error_precision": q.error_precision,
        SHOCKS: jnp.zeros(data.dynamics.size if data.dynamics else 0),
    }

    def strategy(site: Message) -> Array:
        known = site["type"] == "sample" and not site["is_observed"] and site["name"] in values
        if known and jnp.shape(values[site["name"]]) == site["fn"].shape():
            return values[site["name"]]
        return init_to_median(site)

    return partial(strategy)


def _constraint(site: Message) -> constraints.Constraint:
    return site["kwargs"].get("constraint", constraints.real)


def _remembered(shocks: Array, memory: Array) -> Array:
    """xₜ = aₜ xₜ₋₁ + bₜ xₜ₋₂ + shockₜ, which can hold a bridge, a smooth curve or a swing. Its Jacobian is one."""

    def step(past: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        value = now[0] + (now[1] * past).sum(axis=0)
        return jnp.stack([value, past[0]]), value

    return jax.lax.scan(step, 0 * memory[0], (shocks, memory))[1]


def whiten(model: Program, guide: Guide, data: Data, hyper: Hyperparameters) -> tuple[Guide, bool]:
    """The guide about its present centre, with its field at the mode; and whether that and all its axes were found."""
    centre, params = guide.place(jax.tree.map(np.zeros_like, guide.frame.unit)), guide.free.params
    frame = guide.frame._replace(
        field={name: centre[name] for name in guide.frame.field}, rest={name: centre[name] for name in guide.frame.rest}
    )
    fixed = jax.device_put((frame._replace(axes=None, widths=None), data, hyper, params))
    offset, rng = np.zeros(len(frame.axes)), np.random.default_rng(0)

    def loss(white: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = jax.device_get(_slope(model, offset + _squeezed(white, axes, widths), *fixed))
        return value, _squeezed(gradient, axes, widths)

    for _ in range(_ROUNDS):
        axes, widths, whole = _tight_axes(partial(_excess, model, offset, *fixed), len(offset), rng)
        found = _minimum(loss, 0 * offset, options={"maxiter": _STEPS, "gtol": 0.01})
        offset = offset + _squeezed(found.x, axes, widths)
        if found.nit <= 4 or found.x @ found.x < 1:  # the curvature held all the way
            break
    else:
        whole = False
    fresh = Guide.about(frame._replace(field=_moved(offset, frame), axes=axes, widths=widths), params)
    fresh.free.log_scale.update({name: guide.free.log_scale[name] for name in frame.rest})
    return fresh, whole


def is_near_mode(model: Program, sites: Sites, data: Data, hyper: Hyperparameters) -> bool:
    """Whether the mean of these draws of the signal stays put when its sites climb the model's own density.

    A falling rate flattens any trace of losses, so that cannot show a fit that got stuck.
    """
    frame = _frame_at(model, {name: np.median(draws, axis=0) for name, draws in sites.items()}, data, hyper)
    fixed, origin = jax.device_put((frame, data, hyper)), np.zeros(sum(each.size for each in frame.field.values()))
    if not len(origin):
        return True
    mode = _minimum(lambda at: jax.device_get(_slope(model, at, *fixed, {})), origin, options={"maxiter": 60}).x
    moved = _signal(model, mode, *fixed) - _signal(model, origin, *fixed)
    far = abs(np.asarray(moved)) > np.maximum(3 * sites["signal"].std(axis=0), _FAR)
    return bool(far.sum() <= _FEW * max(np.sum(~data.observed), data.observed.size * _FEW))


def _tight_axes(
    excess: Callable[[np.ndarray], Array], size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The leading eigenvectors of a symmetric operator on rows, and the standard deviation that each leaves."""
    basis, images, whole = np.empty((0, size)), np.empty((0, size)), False
    while not whole and len(basis) < min(_MOST_AXES, _MOST_ENTRIES // size):
        sketch = np.array(excess(rng.standard_normal((_PROBES, size))))
        if not np.isfinite(sketch).all():  # the fit that follows fails too, and says so
            break
        for _ in range(2):  # once leaves the rounding of the tightest directions
            sketch -= sketch @ basis.T @ basis
        _, sizes, new = np.linalg.svd(sketch, full_matrices=False)
        new = new[sizes > max(_SLACK, 1e-12 * sizes[0])]
        image = np.array(excess(np.pad(new, ((0, _PROBES - len(new)), (0, 0)))))[: len(new)]
        basis, images = np.vstack([basis, new]), np.vstack([images, image])
        whole = not (abs(np.linalg.eigvalsh(new @ image.T)) > _SLACK).any()
    added, turn = np.linalg.eigh(basis @ images.T)
    # Away from the mode a direction may curve the wrong way. Its size still says how far a step may go.
    tight = abs(1 + added) > 1 + _SLACK
    return basis.T @ turn[:, tight], abs(1 + added[tight]) ** -0.5, whole


def _moved(offset: Array, frame: Frame) -> Sites:
    moves = ravel_pytree(frame.field)[1](offset)
    return {name: centre + frame.unit[name] * moves[name] for name, centre in frame.field.items()}


@partial(jax.jit, static_argnums=0)
def _slope(
    model: Program, offset: Array, frame: Frame, data: Data, hyper: Hyperparameters, params: Sites
) -> tuple[Array, Array]:
    return jax.value_and_grad(lambda at: energy(model, _moved(at, frame) | frame.rest, params, data, hyper))(offset)


@partial(jax.jit, static_argnums=0)
def _signal(model: Program, offset: Array, frame: Frame, data: Data, hyper: Hyperparameters) -> Array:
    return constrain_fn(model, (data, hyper), {}, _moved(offset, frame) | frame.rest, True)["signal"]


@partial(jax.jit, static_argnums=0)
def _excess(
    model: Program, offset: Array, frame: Frame, data: Data, hyper: Hyperparameters, params: Sites, probes: Array
) -> Array:
    """Each probe times the Hessian less the identity."""
    product = jax.linearize(lambda at: _slope(model, at, frame, data, hyper, params)[1], offset)[1]
    return jax.vmap(product)(probes) - probes
