"""Fit any NumPyro model: by SVI with the structured guide or the user's, or by NUTS where that guide is white."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, init_to_median, init_to_uniform
from numpyro.infer.autoguide import AutoGuide, AutoGuideList, AutoLaplaceApproximation
from numpyro.optim import Adam

from banasdr.errors import InputError
from banasdr.inference import batching
from banasdr.inference.paper import structured
from banasdr.inference.paper.fit import Drawn, Fit
from banasdr.inference.paper.inputs import Outline, outline
from banasdr.inference.paper.options import PaperOptions, Program
from banasdr.inference.paper.structured import Free, Guide, Sites, energy, first_guide, is_near_mode, realise, whiten
from banasdr.inference.posterior import FitTrace
from banasdr.models.hankel import Array
from banasdr.models.inputs import Data, Hyperparameters

_FEWEST_DRAWS, _MOST_DRAWS, _DRAWN_CELLS = 400, 1000, 4_000_000
_MOST_COMPILED = 12
_compiled: set[object] = set()
_CHAINS, _TREE_DEPTH, _MOST_WARM_UP, _GUIDE_STEPS = 2, 7, 400, 600
_R_HAT = 1.05
_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "potential_energy": "lp",
    "num_steps": "n_steps",
    "accept_prob": "acceptance_rate",
    "adapt_state.step_size": "step_size",
}
"""NumPyro's names, and ArviZ's."""


def fit_stochastic(
    options: PaperOptions, parts: Outline, data: Data, hyper: Hyperparameters, steps: int, seed: int
) -> Fit:
    model, rate, key = options.program, float(options.learning_rate), jax.random.key(seed)
    _make_room(options, data, hyper)
    if parts.shapes.get("signal") != (shape := data.readings.shape):
        raise InputError(f'the model needs a sample or deterministic site named "signal", of shape {shape}')
    if options.method == "nuts":
        return _nuts(model, data, hyper, steps, rate, key)
    if given := options.guide:
        if not isinstance(given, AutoGuide) and (odd := parts.latent ^ outline(given, data, hyper).latent):
            # NumPyro would only warn, and then ignore the guide's site or draw from the prior.
            raise InputError(f"only one of the model and the guide samples {', '.join(sorted(odd))}")
        losses, params, sites = batching.call(_run, (model, given, steps, tuple(parts.dims)), data, hyper, rate, key)
        trace, from_mode = FitTrace(-losses, _settled(losses)), False
        model = handlers.substitute(model, params) if parts.has_params else model
    else:
        fit_key, draw_key = jax.random.split(key)
        guide, trace = _fit_guide(model, data, hyper, steps, rate, fit_key)
        sites, from_mode = jax.device_get(_mirrored_draws(model, guide, data, hyper, draw_key)), bool(guide.frame.field)
        model = structured.with_params(model, guide.free.params) if guide.free.params else model
    converged = trace.converged and (from_mode or is_near_mode(model, sites, data, replace(hyper, collapsed=True)))
    return _summarised(sites, replace(trace, converged=converged), data, hyper, {})


def _make_room(options: PaperOptions, data: Data, hyper: Hyperparameters) -> None:
    """JAX keeps all that it compiles, and some dozens of these fits use up a process's memory maps."""
    leaves, tree = jax.tree.flatten((data, hyper))
    reusable = (options.program, options.guide, options.steps, tree, *map(np.shape, leaves))
    _compiled.add(object() if options.method == "nuts" else reusable)
    if len(_compiled) > _MOST_COMPILED:
        jax.clear_caches()
        _compiled.clear()


def _summarised(sites: Drawn, trace: FitTrace, data: Data, hyper: Hyperparameters, stats: Drawn) -> Fit:
    """Variational draws are one chain, and have no `stats`."""
    signal, noise = sites["signal"], sites.pop("noise_variance", data.noise[None]).mean(axis=0)
    noise = np.broadcast_to(noise, signal.shape[1:]).mean(axis=0)
    noise = np.where(np.isfinite(noise), noise, data.noise)  # Cauchy noise has no variance

    def draw(rng: np.random.Generator, count: int, everything: bool) -> Drawn:
        rows = np.arange(len(signal)) if everything and stats else np.resize(rng.permutation(len(signal)), count)
        return {name: sites[name][rows] for name in (sites if everything else ["signal"])}

    trace = replace(trace, rank=hyper.rank if "atoms" in sites else None)
    return Fit(signal.mean(axis=0), signal.var(axis=0), noise, trace, draw, _CHAINS if stats else 1, stats)


def _fit_guide(
    model: Program, data: Data, hyper: Hyperparameters, steps: int, rate: float, key: Array
) -> tuple[Guide, FitTrace]:
    """The structured guide.

    A gain that is bounded belongs in the field, but a scale may collapse at the field's mode. Only the ELBO can tell
    which a bounded site is, so both are tried.
    """
    starts = [first_guide(model, bounded, data, hyper, key) for bounded in (False, True)[: 1 + hyper.pinned]]
    fits = []
    for guide in {tuple(start.frame.field): start for start in starts}.values():
        # A field is whitened twice if other sites move meanwhile.
        rounds, losses = 2 if guide.frame.field and (guide.frame.rest or guide.free.params) else 1, []
        for each in jax.random.split(key, rounds):
            guide, whole = whiten(model, guide, data, hyper) if guide.frame.field else (guide, True)
            free, loss = batching.call(_descend, (model, -(-steps // rounds)), guide, data, hyper, rate, each)
            guide = guide._replace(free=free)
            losses.append(loss)
        fits.append((guide, FitTrace(-np.concatenate(losses), whole and _settled(loss))))
    return max(fits, key=lambda fit: np.nan_to_num(np.mean(fit[1].objective[-max(steps // 10, 1) :]), nan=-np.inf))


def _nuts(model: Program, data: Data, hyper: Hyperparameters, steps: int, rate: float, key: Array) -> Fit:
    """Convergence is judged on the signal alone, because atoms swap labels."""
    guide_key, start_key, key = jax.random.split(key, 3)
    guide = _fit_guide(model, data, hyper, _GUIDE_STEPS, rate, guide_key)[0]

    def potential(noise: Sites) -> Array:
        return energy(model, guide.place(noise), guide.free.params, data, hyper)

    mcmc = MCMC(
        NUTS(potential_fn=potential, max_tree_depth=_TREE_DEPTH),
        num_warmup=min(steps, _MOST_WARM_UP),
        num_samples=steps,
        num_chains=_CHAINS,
        chain_method="vectorized",
        progress_bar=False,
    )
    starts = jax.jit(jax.vmap(guide.noise))(jax.random.split(start_key, _CHAINS))
    mcmc.run(key, init_params=starts, extra_fields=tuple(_STATS))
    sites, extra = jax.device_get((realise(model, guide, mcmc.get_samples(), data, hyper), mcmc.get_extra_fields()))
    stats = {name: extra[field] for field, name in _STATS.items()} | {"lp": -extra["potential_energy"]}
    chains, divergences = sites["signal"].reshape(_CHAINS, steps, -1), int(stats["diverging"].sum())
    chains = chains[..., np.ptp(sites["signal"], axis=0).ravel() > 0]  # a model may pin cells to their readings
    r_hat, ess = (1.0, _CHAINS * steps) if hyper.pinned and not chains.size else (np.inf, 0)
    if steps >= 4 and chains.size:
        r_hat, ess = split_gelman_rubin(chains).max(), effective_sample_size(chains).min()
    checks: dict[str, float | str] = {"r_hat": float(r_hat), "ess": float(ess), "divergences": divergences}
    objective = stats["lp"].reshape(_CHAINS, steps).mean(0)
    trace = FitTrace(objective, bool(r_hat < _R_HAT and not divergences), chosen=checks)
    return _summarised(sites, trace, data, hyper, stats)


def _draws(data: Data) -> int:
    return int(np.clip(_DRAWN_CELLS // data.readings.size, _FEWEST_DRAWS, _MOST_DRAWS))


def _optimiser(rate: float, steps: int) -> Adam:
    """Its rate falls a hundredfold."""
    return Adam(lambda step: rate * 0.01 ** (step / steps) ** 2)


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
    """Stock SVI: the losses, the parameters, and draws of the sites with these `names`."""
    if isinstance(guide, AutoGuide):
        guide = deepcopy(guide)
        _restart(guide, structured.starting_values(data, hyper))
    fit_key, draw_key = jax.random.split(key)
    svi = SVI(model, guide, _optimiser(rate, steps), Trace_ELBO())
    params, _, losses = svi.run(fit_key, steps, data, hyper, progress_bar=False)
    if isinstance(guide, AutoLaplaceApproximation):  # called as a guide, it gives only its mode
        latent = guide.sample_posterior(draw_key, params, data, hyper, sample_shape=(_draws(data),))
        predictive = Predictive(model, latent, params=params, return_sites=names)
    else:
        predictive = Predictive(model, guide=guide, params=params, num_samples=_draws(data), return_sites=names)
    return losses, params, predictive(draw_key, data, hyper)


def _restart(guide: AutoGuide, start: Program) -> None:
    """An autoguide keeps the shapes of its first window. It gets `start` unless its maker chose another."""
    guide.prototype_trace = None
    if guide.init_loc_fn in (init_to_uniform, init_to_median):
        guide.init_loc_fn = start
    for part in guide if isinstance(guide, AutoGuideList) else ():
        _restart(part, start)
