"""One model on one window: its arguments, its fit, and draws of all its sites."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import numpy as np
from numpyro.infer import Predictive, log_likelihood

from banasdr.errors import FitError, InputError
from banasdr.inference.dynamics.solution import Solution
from banasdr.inference.paper.fit import Chains, Drawn, Fit
from banasdr.inference.paper.nuts import fit_nuts
from banasdr.inference.paper.options import PaperOptions
from banasdr.inference.paper.outline import Outline, outline
from banasdr.inference.paper.start import inputs_with_default, window_inputs
from banasdr.inference.paper.svi import collapsed, fit_given, fit_structured
from banasdr.inference.paper.tuned import fit_tuned
from banasdr.inference.posterior import Draws, Problem, Sample, Site
from banasdr.models.dynamics import SHOCKS
from banasdr.models.hankel import hankel
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.series.axes import Mask

_STEPS = {"tuned": 100, "svi": 1500, "nuts": 200}
_PINNED_STEPS = {"svi": 600, "nuts": 1000}
"""A whitened field starts at its optimum, and its draws are cheap."""
_RECORDED = ("window", "width", "weight", "reading_weight", "noise_shape")
_MOST_COMPILED = 12
_compiled: set[object] = set()


@dataclass(frozen=True)
class WindowModel:
    options: PaperOptions
    data: Data
    hyper: Hyperparameters
    default: Solution | None
    """What `dynamics_signal` stands for, if the model holds it."""
    seed: int

    @classmethod
    def of(cls, problem: Problem, doubted: Mask, options: PaperOptions) -> "WindowModel":
        if options.is_tunable:
            (data, hyper), default = window_inputs(problem, doubted, options), None
        else:
            data, hyper, default = inputs_with_default(problem, doubted, options)
        if not hyper.pinned:  # its shapes follow the gaps, and would compile a program for each window
            data, default = data._replace(dynamics=None), None
        if options.method != "tuned":
            hyper = collapsed(hyper, options.guide, data)
        model = cls(options, data, hyper, default, problem.seed)
        if options.method == "nuts" and "error_precision" in model.outline.latent:
            # NUTS cannot cross the funnel between E and β, so it leaves them out, and the doubted readings too.
            blind = replace(
                problem, readings=np.where(doubted, np.nan, problem.readings), trusted=np.ones_like(doubted)
            )
            return cls.of(blind, np.zeros_like(doubted), options) if hyper.bad_data else model
        return model

    @cached_property
    def outline(self) -> Outline:
        return outline(self.options.program, self.data, self.hyper)

    @property
    def reads(self) -> bool:
        """Whether the model observes the readings, and so has a view of its own on which are bad."""
        return self.options.is_tunable or bool(self.outline.observed)

    @property
    def has_errors(self) -> bool:
        return self.options.is_tunable or "errors" in self.outline.dims

    def fit(self) -> Fit:
        options, method, inputs = self.options, self.options.method, (self.data, self.hyper)
        steps = int(options.steps or (_PINNED_STEPS if self.hyper.pinned else _STEPS)[method])
        with jax.enable_x64(True):
            if method == "tuned":
                fit = fit_tuned(*inputs, steps, options.tolerance, options.prune)
            else:
                self._make_room()
                if self.outline.shapes.get("signal") != (shape := self.data.readings.shape):
                    raise InputError(f'the model needs a sample or deterministic site named "signal", of shape {shape}')
                run = (
                    fit_nuts
                    if method == "nuts"
                    else partial(fit_given, options.guide)
                    if options.guide
                    else fit_structured
                )
                fit = self._summarised(run(options.program, *inputs, steps, float(options.learning_rate), self.seed))
        if not all(np.isfinite(part).all() for part in (*fit[:3], fit.trace.objective[-1])):
            raise FitError(f"the {method} fit gave numbers that are not finite, as a hard constraint would")
        chosen = {"inference": method, "kernel": options.kernel if isinstance(options.kernel, str) else "custom"}
        numbers = {name: getattr(self.hyper, name) for name in _RECORDED}
        return fit._replace(trace=replace(fit.trace, chosen={**chosen, **numbers, **fit.trace.chosen}))

    def sample(
        self, fit: Fit, finish: Callable[[np.random.Generator, np.ndarray], Draws], rng: np.random.Generator, count: int
    ) -> Sample:
        """`finish` turns the fit's draws of the signal into the posterior's."""
        sites, program, inputs = fit.draw(rng, count, True), self.options.program, (self.data, self.hyper)
        likelihood, prior = None, {}
        with jax.enable_x64(True):
            if self.outline.likelihood:
                latent = {name: sites[name] for name in self.outline.latent}
                likelihood = np.asarray(log_likelihood(program, latent, *inputs)[self.outline.likelihood])
            if not self.outline.factors:
                prior = self._prior(rng, count)
            if "lifted_hankel" in self.outline.factors and self.hyper.collapsed:
                sites["coefficients"] = self._coefficients(sites, rng)
        draws, stats = finish(rng, sites.pop("signal")), {name: Site((), each) for name, each in fit.stats.items()}
        return Sample(draws, self._named(sites), fit.chains, stats, self._named(prior), likelihood)

    def _make_room(self) -> None:
        """JAX keeps all that it compiles, and some dozens of these fits use up a process's memory maps."""
        leaves, tree = jax.tree.flatten((self.data, self.hyper))
        reusable = (self.options.program, self.options.guide, self.options.steps, tree, *map(np.shape, leaves))
        _compiled.add(object() if self.options.method == "nuts" else reusable)
        if len(_compiled) > _MOST_COMPILED:
            jax.clear_caches()
            _compiled.clear()

    def _summarised(self, chains: Chains) -> Fit:
        signal, noise = chains.sites["signal"], chains.sites.pop("noise_variance", self.data.noise[None]).mean(axis=0)
        noise = np.broadcast_to(noise, signal.shape[1:]).mean(axis=0)
        noise = np.where(np.isfinite(noise), noise, self.data.noise)  # Cauchy noise has no variance
        trace = replace(chains.trace, rank=self.hyper.rank if "atoms" in chains.sites else None)
        return Fit(signal.mean(axis=0), signal.var(axis=0), noise, trace, chains.draw, chains.chains, chains.stats)

    def _prior(self, rng: np.random.Generator, count: int) -> Drawn:
        """The default is a posterior already, so its dynamics stand for the signal's prior."""
        names = sorted(
            self.outline.latent - {SHOCKS} if self.default else self.outline.dims.keys() - {"noise_variance"}
        )
        predictive = Predictive(self.options.program, num_samples=count, return_sites=names)
        prior = jax.device_get(predictive(jax.random.key(rng.integers(2**31)), self.data, self.hyper)) if names else {}
        return {**prior, "signal": self.default.prior(rng, count)} if self.default else prior

    def _coefficients(self, sites: Drawn, rng: np.random.Generator) -> np.ndarray:
        """V was integrated out. Given Y and U it is Gaussian."""
        hyper, draws = self.hyper, []
        for signal, atoms in zip(sites["signal"], sites["atoms"], strict=True):
            gram, cross = (
                np.asarray(hyper.kernel(each, atoms, hyper.width)) for each in (atoms, hankel(signal, hyper.window))
            )
            covariance = np.linalg.inv(hyper.weight * gram + hyper.coefficient_precision * np.eye(hyper.rank))
            mean = hyper.weight * cross @ covariance
            draws.append(mean + rng.standard_normal(mean.shape) @ np.linalg.cholesky(covariance).T)
        return np.array(draws)

    def _named(self, sites: Drawn) -> dict[str, Site]:
        dims = {"coefficients": ("column", "atom"), **self.outline.dims}
        return {name: Site(dims[name], values) for name, values in sites.items()}
