"""NUTS for any model, in the coordinates in which its structured guide is standard normal."""

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC, NUTS

from banasdr.inference.paper.fit import Chains
from banasdr.inference.paper.options import Program
from banasdr.inference.paper.structured import Sites, energy, realise
from banasdr.inference.paper.svi import fit_guide
from banasdr.inference.posterior import FitTrace
from banasdr.models.hankel import Array
from banasdr.models.inputs import Data, Hyperparameters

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


def fit_nuts(model: Program, data: Data, hyper: Hyperparameters, steps: int, rate: float, seed: int) -> Chains:
    """Convergence is judged on the signal alone, because atoms swap labels."""
    guide_key, start_key, key = jax.random.split(jax.random.key(seed), 3)
    guide = fit_guide(model, data, hyper, _GUIDE_STEPS, rate, guide_key)[0]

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
    stats = {name: extra[field] for field, name in _STATS.items()}
    stats["lp"] = -stats["lp"]
    chains, divergences = sites["signal"].reshape(_CHAINS, steps, -1), int(stats["diverging"].sum())
    chains = chains[..., np.ptp(sites["signal"], axis=0).ravel() > 0]  # a model may pin cells to their readings
    r_hat, ess = (1.0, _CHAINS * steps) if hyper.pinned and not chains.size else (np.inf, 0)
    if steps >= 4 and chains.size:
        r_hat, ess = split_gelman_rubin(chains).max(), effective_sample_size(chains).min()
    checks: dict[str, float | str] = {"r_hat": float(r_hat), "ess": float(ess), "divergences": divergences}
    objective = stats["lp"].reshape(_CHAINS, steps).mean(0)
    return Chains(sites, FitTrace(objective, bool(r_hat < _R_HAT and not divergences), chosen=checks), _CHAINS, stats)
