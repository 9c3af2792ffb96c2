"""`model="paper"` and every variant: choose the kernel, fit, calibrate, and judge the readings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import jax
import numpy as np
from numpyro.infer import Predictive, log_likelihood
from numpyro.infer.autoguide import AutoGuide

from banasdr.errors import FitError
from banasdr.flags import CLEARLY_BAD, DOUBTFUL
from banasdr.inference import batching
from banasdr.inference.dynamics import DynamicsEngine, fitted
from banasdr.inference.dynamics.solution import MOST_NOISE, Solution
from banasdr.inference.paper.errors import bad_probability, first_doubts
from banasdr.inference.paper.fit import Drawn, Fit, Spread
from banasdr.inference.paper.inputs import Outline, choose_window, inputs_with_default, outline, window_inputs
from banasdr.inference.paper.options import PaperOptions
from banasdr.inference.paper.stochastic import fit_stochastic
from banasdr.inference.paper.tuned import fit_tuned
from banasdr.inference.posterior import Draws, Posterior, Problem, Sample, Site, heavy_tails
from banasdr.models.dynamics import SHOCKS
from banasdr.models.hankel import hankel
from banasdr.models.inputs import Data, Hyperparameters
from banasdr.models.kernels import KERNELS
from banasdr.series import hiding
from banasdr.series.axes import Mask, Trajectories, Values

_HELD_SHARE = 0.12
_FRAMES = 600
_POINT = 1e-24
_FOLLOWING = 0.03
"""The share of the way to a bad reading that a signal may go."""
_STEPS = {"tuned": 100, "svi": 1500, "nuts": 200}
_PINNED_STEPS = {"svi": 600, "nuts": 1000}
"""A whitened field starts at its optimum, and its draws are cheap."""
_RECORDED = ("window", "width", "weight", "reading_weight", "noise_shape")

Finish = Callable[[np.random.Generator, Trajectories], Draws]
"""From a fit's draws of the signal to the posterior's."""


@dataclass(frozen=True)
class WindowModel:
    """One model on one window: its arguments, its fit, and draws of all its sites."""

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
        # V must follow Y and U more closely than Adam can make it, so it is integrated out unless the guide insists.
        hyper = replace(hyper, collapsed=options.method != "tuned")
        if options.guide and not isinstance(options.guide, AutoGuide):
            hyper = replace(hyper, collapsed="coefficients" not in outline(options.guide, data, hyper).latent)
        model = cls(options, data, hyper, default, problem.seed)
        if options.method == "nuts" and hyper.bad_data and "error_precision" in model.outline.latent:
            # NUTS cannot cross the funnel between E and β, so it leaves them out, and the doubted readings too.
            blind = replace(_without(problem, doubted), trusted=np.ones_like(doubted))
            return cls.of(blind, np.zeros_like(doubted), options)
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
                fit = fit_stochastic(options, self.outline, *inputs, steps, self.seed)
        if not all(np.isfinite(part).all() for part in (*fit[:3], fit.trace.objective[-1])):
            raise FitError(f"the {method} fit gave numbers that are not finite, as a hard constraint would")
        chosen = {"inference": method, "kernel": options.kernel if isinstance(options.kernel, str) else "custom"}
        numbers = {name: getattr(self.hyper, name) for name in _RECORDED}
        return fit._replace(trace=replace(fit.trace, chosen={**chosen, **numbers, **fit.trace.chosen}))

    def sample(self, fit: Fit, finish: Finish, rng: np.random.Generator, count: int) -> Sample:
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

    def _prior(self, rng: np.random.Generator, count: int) -> Drawn:
        """The default is a posterior already, so its dynamics stand for the signal's prior."""
        names = self.outline.latent - {SHOCKS} if self.default else self.outline.dims.keys() - {"noise_variance"}
        predictive = Predictive(self.options.program, num_samples=count, return_sites=sorted(names))
        prior = jax.device_get(predictive(jax.random.key(rng.integers(2**31)), self.data, self.hyper)) if names else {}
        return {**prior, "signal": self.default.prior(rng, count)} if self.default else prior

    def _coefficients(self, sites: Drawn, rng: np.random.Generator) -> np.ndarray:
        """V was integrated out. Given Y and U it is Gaussian."""
        hyper, draws = self.hyper, []
        for signal, atoms in zip(sites["signal"], sites["atoms"], strict=True):
            columns = hankel(signal, hyper.window)
            gram, cross = (np.asarray(hyper.kernel(each, atoms, hyper.width)) for each in (atoms, columns))
            covariance = np.linalg.inv(hyper.weight * gram + hyper.coefficient_precision * np.eye(hyper.rank))
            mean = hyper.weight * cross @ covariance
            draws.append(mean + rng.standard_normal(mean.shape) @ np.linalg.cholesky(covariance).T)
        return np.array(draws)

    def _named(self, sites: Drawn) -> dict[str, Site]:
        dims = {"coefficients": ("column", "atom"), **self.outline.dims}
        return {name: Site(dims[name], values) for name, values in sites.items()}


@dataclass(frozen=True)
class PaperEngine(PaperOptions):
    """Ba-NSDR, or a variant of it. `PaperOptions` describes the fields."""

    judges: ClassVar[bool] = True

    @property
    def frames(self) -> int:
        """A model that may hold the default gets the default's windows."""
        plain = self.model is None and self.signal_prior in ("white", "random-walk")
        return _FRAMES if plain else DynamicsEngine.frames

    @property
    def in_step(self) -> Callable | None:
        """Each process would claim the whole of a GPU's memory, and one window is too small to keep it busy."""
        return batching.in_step if batching.on_accelerator() else None

    def __call__(self, problem: Problem) -> Posterior:
        judged = ~problem.trusted & ~np.isnan(problem.readings)
        doubt = judged * problem.doubt.astype(float)
        if not problem.screened and judged.any():
            doubt = np.maximum(doubt, DOUBTFUL * (judged & (first_doubts(problem.readings) > DOUBTFUL)))
        doubted = doubt >= DOUBTFUL
        engine = replace(self, window=self.window or choose_window(np.isnan(problem.readings) | doubted))
        model, fit, spread = engine.fit(problem, doubted)
        if not model.has_errors and _follows(fit, model.data.start, problem.readings, doubt >= CLEARLY_BAD):
            model, fit, spread = engine.fit(_without(problem, doubted), np.zeros_like(doubted))

        finish: Finish = partial(spread.finish, fit)
        mean, variance, noise, tails, left_out = fit.mean, spread.variance(fit), fit.noise_variance, np.inf, None
        if default := model.default:  # the model moves the lost cells; the others, and the tails, are the default's
            if fit.variance.max() < _POINT:
                fit = fit._replace(variance=default.variance, draw=partial(_about_point, fit, default))
            mean, variance = np.where(default.lost, [fit.mean, fit.variance], [default.mean, default.variance])
            noise = np.minimum(default.noise, MOST_NOISE * variance.min(axis=0))
            finish, tails, judged = partial(_finish_default, fit, default), fitted.DEGREES_OF_FREEDOM, doubted
            left_out = None if model.outline.factors or model.reads else default.left_out
        if model.reads:
            # A noise model that is wide enough to hold the errors would otherwise hide them.
            honest = variance * np.minimum((fit.variance + model.data.noise) / (fit.variance + noise), 1)
            doubt[judged] = bad_probability(problem.readings, mean, honest, doubt, self.error_threshold)[judged]

        def draw(rng: np.random.Generator, count: int) -> Draws:
            return finish(rng, fit.draw(rng, count, False)["signal"])

        sample = partial(model.sample, fit, finish)
        return Posterior(mean, variance, noise, doubt, draw, fit.trace, tails, left_out, sample=sample)

    def fit(self, problem: Problem, doubted: Mask) -> tuple[WindowModel, Fit, Spread]:
        """Trial fits, with more readings hidden, choose the kernel and measure the spread."""
        readings, lost = problem.readings, np.isnan(problem.readings) | doubted
        engines = [replace(self, kernel=each) for each in KERNELS] if self.kernel == "auto" else [self]
        model, trial = WindowModel.of(problem, doubted, engines[0]), None
        calibrate = self.calibrate and not model.default  # which knows its own error
        held = hiding.pieces(lost, _HELD_SHARE, np.random.default_rng(problem.seed))
        if held.any() and (calibrate or len(engines) > 1):
            trials = [(engine, WindowModel.of(_without(problem, held), doubted, engine).fit()) for engine in engines]
            best, trial = min(trials, key=lambda pair: _held_out_loss(pair[1], readings, held))
            model = model if best is engines[0] else WindowModel.of(problem, doubted, best)
        fit = model.fit()
        spread = Spread.measure(fit, trial, readings, lost, held) if trial and calibrate else Spread.none(lost)
        return model, fit, spread


def _without(problem: Problem, cells: Mask) -> Problem:
    return replace(problem, readings=np.where(cells, np.nan, problem.readings))


def _follows(fit: Fit, start: Values, readings: Values, bad: Mask) -> bool:
    """Whether the signal went after the bad readings, as it must in a model that has no room for errors."""
    moves, errors = (fit.mean - start)[bad], (readings - start)[bad]
    return bool(bad.any() and np.median(moves * errors / (errors**2 + 1e-300)) > _FOLLOWING)


def _finish_default(fit: Fit, default: Solution, rng: np.random.Generator, signal: Trajectories) -> Draws:
    readings = fit.mean + (signal - fit.mean) * heavy_tails(fitted.DEGREES_OF_FREEDOM, rng, len(signal))
    return Draws(np.where(default.lost, signal, default.draw(rng, len(signal)).signal), readings)


def _about_point(fit: Fit, default: Solution, rng: np.random.Generator, count: int, everything: bool) -> Drawn:
    """A point estimate has no spread of its own, so it keeps the default's."""
    return {**fit.draw(rng, count, everything), "signal": fit.mean + default.draw(rng, count).readings - default.mean}


def _held_out_loss(trial: Fit, readings: Values, held: Mask) -> float:
    """Ranks as the geometric mean of the channels' errors does, so that a noisy channel does not decide."""
    return np.log((np.where(held, trial.mean - readings, 0) ** 2).sum(0) + 1e-12).sum()
