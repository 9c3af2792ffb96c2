"""Stock SVI and NUTS, for any NumPyro model of `(data, hyper)` that has a "signal" site.

A "noise_variance" site, per cell or per channel, gives the noise. Without one it is `data.noise`.
"""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, init_to_median, init_to_uniform
from numpyro.infer.autoguide import AutoGuide, AutoGuideList, AutoNormal
from numpyro.optim import Adam

from banasdr.errors import InputError
from banasdr.inference.paper.fit import Fit
from banasdr.inference.paper.options import Program
from banasdr.inference.posterior import FitTrace
from banasdr.models.hankel import Array
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.mean_field import first_guess

_SITES = ("signal", "noise_variance")
_SVI_DRAWS = 200
_CHAINS = 2
_R_HAT = 1.05


def fit_svi(
    model: Program, guide: Program | None, data: Data, hyper: Hyperparameters, steps: int, rate: float, seed: int
) -> Fit:
    """`Trace_ELBO` with Adam, whose rate falls a hundredfold. Without a guide, each site gets independent normals."""
    losses, sites = jax.device_get(_run_svi(model, guide, steps, data, hyper, rate, jax.random.key(seed)))
    tenth = max(steps // 10, 1)
    halfway, last = np.median(losses[steps // 2 :][:tenth]), np.median(losses[-tenth:])
    converged = steps >= 20 and abs(halfway - last) < 0.1 * (losses[0] - last)
    return _summarise(sites, data, FitTrace(-losses, bool(converged), hyper.rank))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run_svi(
    model: Program, guide: Any, steps: int, data: Data, hyper: Hyperparameters, rate: float, key: Array
) -> tuple[Array, dict[str, Array]]:
    # V must follow Y and U more closely than Adam can make it, so it is integrated out unless the guide insists.
    hyper = replace(hyper, collapsed=True)
    if guide is None or isinstance(guide, AutoGuide):
        guide = AutoNormal(model, init_scale=1e-3) if guide is None else deepcopy(guide)
        _restart(guide, _start(data, hyper))
    else:
        hyper = replace(hyper, collapsed="coefficients" not in _latent_sites(guide, data, hyper))
        wanted, given = _latent_sites(model, data, hyper), _latent_sites(guide, data, hyper)
        if wanted != given:  # NumPyro would only warn, and then ignore the guide's site or draw from the prior
            raise InputError(f"only one of the model and the guide samples {', '.join(sorted(wanted ^ given))}")
    svi = SVI(model, guide, Adam(lambda step: rate * 0.01 ** (step / steps) ** 2), Trace_ELBO())
    fit_key, draw_key = jax.random.split(key)
    result = svi.run(fit_key, steps, data, hyper, progress_bar=False)
    predictive = Predictive(model, guide=guide, params=result.params, num_samples=_SVI_DRAWS, return_sites=_SITES)
    return result.losses, predictive(draw_key, data, hyper)


def _restart(guide: AutoGuide, start: Any) -> None:
    """An autoguide keeps the shapes of its first window. It gets `start` unless its maker chose another."""
    guide.prototype_trace = None
    if guide.init_loc_fn in (init_to_uniform, init_to_median):
        guide.init_loc_fn = start
    for part in guide if isinstance(guide, AutoGuideList) else ():
        _restart(part, start)


def _latent_sites(program: Program, data: Data, hyper: Hyperparameters) -> set[str]:
    sites = handlers.trace(handlers.seed(program, 0)).get_trace(data, hyper).values()
    drawn = (site for site in sites if site["type"] == "sample" and not site["is_observed"])
    return {site["name"] for site in drawn if not site["infer"].get("is_auxiliary")}


def fit_nuts(model: Program, data: Data, hyper: Hyperparameters, steps: int, seed: int) -> Fit:
    """Convergence is judged on the signal alone, because atoms swap labels."""
    sampler = NUTS(model, init_strategy=_start(data, hyper), max_tree_depth=7)
    mcmc = MCMC(
        sampler, num_warmup=steps, num_samples=steps, num_chains=_CHAINS, chain_method="vectorized", progress_bar=False
    )
    mcmc.run(jax.random.key(seed), data, replace(hyper, collapsed=True), extra_fields=("potential_energy", "diverging"))
    sites, extra = jax.device_get((mcmc.get_samples(), mcmc.get_extra_fields()))
    fit = _summarise(sites, data, FitTrace())
    chains, divergences = sites["signal"].reshape(_CHAINS, steps, -1), int(extra["diverging"].sum())
    chains = chains[..., chains.std((0, 1)) > 0]  # a model may pin cells to their readings
    r_hat, ess = (split_gelman_rubin(chains).max(), effective_sample_size(chains).min()) if steps >= 4 else (np.inf, 0)
    checks: dict[str, float | str] = {"r_hat": float(r_hat), "ess": float(ess), "divergences": divergences}
    objective = -extra["potential_energy"].reshape(_CHAINS, steps).mean(0)
    return fit._replace(trace=FitTrace(objective, bool(r_hat < _R_HAT and not divergences), hyper.rank, checks))


def _start(data: Data, hyper: Hyperparameters) -> Any:
    """An init strategy: sites that are named and shaped like the paper's start as they do, others at their median."""
    q = first_guess(data, hyper)
    values = {
        "signal": q.signal_mean,
        "atoms": q.atom_mean,
        "coefficients": q.coefficient_mean,
        "noise_precision": q.noise_precision,
        "errors": q.error_mean,
        "error_precision": q.error_precision,
    }

    def strategy(site: dict[str, Any]) -> Any:
        value = values.get(site["name"])
        if (
            site["type"] == "sample"
            and not site["is_observed"]
            and value is not None
            and value.shape == site["fn"].shape()
        ):
            return value
        return init_to_median(site)

    return partial(strategy)


def _summarise(sites: dict[str, np.ndarray], data: Data, trace: FitTrace) -> Fit:
    shape = data.readings.shape
    if "signal" not in sites or sites["signal"].shape[1:] != shape:
        raise InputError(f'the model needs a sample or deterministic site named "signal", of shape {shape}')
    signal = sites["signal"]
    noise = np.broadcast_to(sites.get("noise_variance", data.noise[None]).mean(0), shape).mean(0)
    return Fit(signal.mean(0), signal.var(0), noise, trace, signal)
