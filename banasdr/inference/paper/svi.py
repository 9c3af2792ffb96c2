"""Stochastic variational inference for any model: with the structured guide, or with one that the user gives."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer import SVI, Predictive, Trace_ELBO, init_to_median, init_to_uniform
from numpyro.infer.autoguide import AutoGuide, AutoGuideList, AutoLaplaceApproximation
from numpyro.optim import Adam

from banasdr.errors import InputError
from banasdr.inference import batching
from banasdr.inference.paper.fit import Chains
from banasdr.inference.paper.mode import is_near_mode, whiten
from banasdr.inference.paper.options import Program
from banasdr.inference.paper.outline import outline
from banasdr.inference.paper.structured import (
    Free,
    Guide,
    Sites,
    energy,
    first_guide,
    realise,
    starting_values,
    with_params,
)
from banasdr.inference.posterior import FitTrace
from banasdr.models.hankel import Array
from banasdr.models.inputs import Data, Hyperparameters

_FEWEST_DRAWS, _MOST_DRAWS, _DRAWN_CELLS = 400, 1000, 4_000_000


def fit_guide(
    model: Program, data: Data, hyper: Hyperparameters, steps: int, rate: float, key: Array
) -> tuple[Guide, FitTrace]:
    """The structured guide.

    A gain that is bounded belongs in the field, but a scale may collapse at the field's mode. Only the ELBO can tell
    which a bounded site is, so both are tried.
    """
    starts = [first_guide(model, bounded, data, hyper, key) for bounded in (False, True)[: 1 + hyper.pinned]]
    starts = list({tuple(guide.frame.field): guide for guide in starts}.values())
    fits = [_fitted(model, guide, data, hyper, steps, rate, key) for guide in starts]
    return max(fits, key=lambda fit: np.nan_to_num(np.mean(fit[1].objective[-max(steps // 10, 1) :]), nan=-np.inf))


def _fitted(
    model: Program, guide: Guide, data: Data, hyper: Hyperparameters, steps: int, rate: float, key: Array
) -> tuple[Guide, FitTrace]:
    """A field is whitened twice if other sites move meanwhile."""
    losses, whole = list[np.ndarray](), True
    rounds = 2 if guide.frame.field and (guide.frame.rest or guide.free.params) else 1
    for each in jax.random.split(key, rounds):
        if guide.frame.field:
            guide, whole = whiten(model, guide, data, hyper)
        free, loss = batching.call(_descend, (model, -(-steps // rounds)), guide, data, hyper, rate, each)
        guide, losses = guide._replace(free=free), [*losses, loss]
    return guide, FitTrace(-np.concatenate(losses), whole and _settled(losses[-1]))


def fit_structured(model: Program, data: Data, hyper: Hyperparameters, steps: int, rate: float, seed: int) -> Chains:
    fit_key, draw_key = jax.random.split(jax.random.key(seed))
    guide, trace = fit_guide(model, data, hyper, steps, rate, fit_key)
    sites = jax.device_get(_mirrored_draws(model, guide, data, hyper, draw_key))
    if not guide.frame.field:
        trace = _checked(
            trace, with_params(model, guide.free.params) if guide.free.params else model, sites, data, hyper
        )
    return Chains(sites, trace)


def fit_given(
    guide: Program, model: Program, data: Data, hyper: Hyperparameters, steps: int, rate: float, seed: int
) -> Chains:
    if not isinstance(guide, AutoGuide):
        wanted, given = (outline(each, data, hyper).latent for each in (model, guide))
        if wanted != given:  # NumPyro would only warn, and then ignore the guide's site or draw from the prior
            raise InputError(f"only one of the model and the guide samples {', '.join(sorted(wanted ^ given))}")
    names = tuple(outline(model, data, hyper).dims)
    losses, params, sites = batching.call(_run, (model, guide, steps, names), data, hyper, rate, jax.random.key(seed))
    model = handlers.substitute(model, params) if outline(model, data, hyper).has_params else model
    return Chains(sites, _checked(FitTrace(-losses, _settled(losses)), model, sites, data, hyper))


def collapsed(hyper: Hyperparameters, guide: Program | None, data: Data) -> Hyperparameters:
    """V must follow Y and U more closely than Adam can make it, so it is integrated out unless the guide insists."""
    hyper = replace(hyper, collapsed=True)
    if guide is None or isinstance(guide, AutoGuide):
        return hyper
    return replace(hyper, collapsed="coefficients" not in outline(guide, data, hyper).latent)


def _draws(data: Data) -> int:
    return int(np.clip(_DRAWN_CELLS // data.readings.size, _FEWEST_DRAWS, _MOST_DRAWS))


def _optimiser(rate: float, steps: int) -> Adam:
    """Its rate falls a hundredfold."""
    return Adam(lambda step: rate * 0.01 ** (step / steps) ** 2)


def _checked(trace: FitTrace, model: Program, sites: Sites, data: Data, hyper: Hyperparameters) -> FitTrace:
    return replace(
        trace, converged=trace.converged and is_near_mode(model, sites, data, replace(hyper, collapsed=True))
    )


def _settled(losses: np.ndarray) -> bool:
    tenth = max(len(losses) // 10, 1)
    halfway, last = np.median(losses[len(losses) // 2 :][:tenth]), np.median(losses[-tenth:])
    noise = 1 + 2 * np.median(abs(losses[-tenth:] - last))
    return bool(len(losses) >= 20 and abs(halfway - last) < 0.1 * (losses[0] - last) + noise)


@partial(jax.jit, static_argnums=(0, 1))
def _descend(
    model: Program, steps: int, guide: Guide, data: Data, hyper: Hyperparameters, rate: float, key: Array
) -> tuple[Free, Array]:
    adam = _optimiser(rate, steps)

    def loss(key: Array, free: Free) -> tuple[Array, None]:
        trial, noise = guide._replace(free=free), guide.noise(key)
        return trial.log_density(noise) + energy(model, trial.place(noise), free.params, data, hyper), None

    def step(state: tuple, key: Array) -> tuple[tuple, Array]:
        (value, _), state = adam.eval_and_stable_update(partial(loss, key), state)
        return state, value

    state, losses = jax.lax.scan(step, adam.init(guide.free), jax.random.split(key, steps))
    return adam.get_params(state), losses


@partial(jax.jit, static_argnums=0)
def _mirrored_draws(model: Program, guide: Guide, data: Data, hyper: Hyperparameters, key: Array) -> Sites:
    """Each has its opposite among them, so that the mean of a linear site has no sampling error."""
    noise = jax.vmap(guide.noise)(jax.random.split(key, _draws(data) // 2))
    return realise(model, guide, jax.tree.map(lambda half: jnp.concatenate([half, -half]), noise), data, hyper)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _run(
    model: Program,
    guide: Program,
    steps: int,
    names: tuple[str, ...],
    data: Data,
    hyper: Hyperparameters,
    rate: float,
    key: Array,
) -> tuple[Array, Sites, Sites]:
    if isinstance(guide, AutoGuide):
        guide = deepcopy(guide)
        _restart(guide, starting_values(data, hyper))
    fit_key, draw_key = jax.random.split(key)
    result = SVI(model, guide, _optimiser(rate, steps), Trace_ELBO()).run(
        fit_key, steps, data, hyper, progress_bar=False
    )
    if isinstance(guide, AutoLaplaceApproximation):  # called as a guide, it gives only its mode
        latent = guide.sample_posterior(draw_key, result.params, data, hyper, sample_shape=(_draws(data),))
        predictive = Predictive(model, latent, params=result.params, return_sites=names)
    else:
        predictive = Predictive(model, guide=guide, params=result.params, num_samples=_draws(data), return_sites=names)
    return result.losses, result.params, predictive(draw_key, data, hyper)


def _restart(guide: AutoGuide, start: Program) -> None:
    """An autoguide keeps the shapes of its first window. It gets `start` unless its maker chose another."""
    guide.prototype_trace = None
    if guide.init_loc_fn in (init_to_uniform, init_to_median):
        guide.init_loc_fn = start
    for part in guide if isinstance(guide, AutoGuideList) else ():
        _restart(part, start)
