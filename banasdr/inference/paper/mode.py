"""The mode of a field, given the other sites: to whiten a guide about, and to check a fit against.

In units of the priors the Hessian is the identity, but for the directions that the model's factors bind. Only those
are found, from products with random vectors, so the cost follows the number of constraints and not that of the cells.
"""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import constrain_fn
from scipy.optimize import minimize

from banasdr.inference.paper.options import Program
from banasdr.inference.paper.structured import Frame, Guide, Sites, energy, frame_at, squeezed
from banasdr.models.hankel import Array
from banasdr.models.inputs import Data, Hyperparameters

_ROUNDS, _STEPS, _PROBES = 10, 200, 64
_SLACK = 0.1
"""A direction that adds less than this to the prior's precision is left to the guide's own scales."""
_MOST_AXES, _MOST_ENTRIES = 2048, 16_000_000
_FAR, _FEW = 0.05, 0.1
"""A fit is stuck if this share of the lost cells would move by three of its spreads, and this many of the data's."""


def whiten(model: Program, guide: Guide, data: Data, hyper: Hyperparameters) -> tuple[Guide, bool]:
    """The guide about its present centre, with its field at the mode; and whether that and all its axes were found."""
    centre, params = guide.place(jax.tree.map(np.zeros_like, guide.frame.unit)), guide.free.params
    frame = guide.frame._replace(
        field={name: centre[name] for name in guide.frame.field}, rest={name: centre[name] for name in guide.frame.rest}
    )
    fixed = jax.device_put((frame._replace(axes=None, widths=None), params, data, hyper))
    offset, rng = np.zeros(len(frame.axes)), np.random.default_rng(0)

    def loss(white: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = jax.device_get(_slope(model, offset + squeezed(white, axes, widths), *fixed))
        return value, squeezed(gradient, axes, widths)

    for _ in range(_ROUNDS):
        axes, widths, whole = _tight_axes(partial(_excess, model, offset, *fixed), len(offset), rng)
        found = minimize(loss, 0 * offset, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS, "gtol": 0.01})
        offset = offset + squeezed(found.x, axes, widths)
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
    frame = frame_at(model, {name: np.median(draws, axis=0) for name, draws in sites.items()}, data, hyper)
    fixed, origin = jax.device_put((frame, data, hyper)), np.zeros(sum(each.size for each in frame.field.values()))
    if not len(origin):
        return True
    climb = partial(_slope, model, frame=fixed[0], params={}, data=fixed[1], hyper=fixed[2])
    mode = minimize(
        lambda at: jax.device_get(climb(at)), origin, jac=True, method="L-BFGS-B", options={"maxiter": 60}
    ).x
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
    model: Program, offset: Array, frame: Frame, params: Sites, data: Data, hyper: Hyperparameters
) -> tuple[Array, Array]:
    return jax.value_and_grad(lambda at: energy(model, _moved(at, frame) | frame.rest, params, data, hyper))(offset)


@partial(jax.jit, static_argnums=0)
def _signal(model: Program, offset: Array, frame: Frame, data: Data, hyper: Hyperparameters) -> Array:
    return constrain_fn(model, (data, hyper), {}, _moved(offset, frame) | frame.rest, True)["signal"]


@partial(jax.jit, static_argnums=0)
def _excess(
    model: Program, offset: Array, frame: Frame, params: Sites, data: Data, hyper: Hyperparameters, probes: Array
) -> Array:
    """Each probe times the Hessian less the identity."""
    product = jax.linearize(lambda at: _slope(model, at, frame, params, data, hyper)[1], offset)[1]
    return jax.vmap(product)(probes) - probes
