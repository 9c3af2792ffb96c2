"""`model="paper"`: choose the kernel and the way to fit, fit, calibrate, and judge the suspect readings."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import ClassVar

import jax
import numpy as np

from banasdr.errors import FitError
from banasdr.flags import DOUBTFUL
from banasdr.inference.paper.calibration import Spread, draw
from banasdr.inference.paper.fit import Fit
from banasdr.inference.paper.options import PaperOptions, Program
from banasdr.inference.paper.start import choose_window, model_inputs
from banasdr.inference.paper.stock import fit_nuts, fit_svi
from banasdr.inference.paper.tuned import fit_tuned
from banasdr.inference.posterior import Posterior, Problem
from banasdr.models.kernels import KERNELS
from banasdr.models.paper import NOISE_MODELS, SIGNAL_PRIORS, NoiseModel, SignalPrior, paper_model
from banasdr.series import hiding

_HELD_SHARE = 0.12
_STEPS = {"tuned": 100, "svi": 1500, "nuts": 200}


@dataclass(frozen=True)
class PaperEngine(PaperOptions):
    """Ba-NSDR, or a variant of it. `PaperOptions` describes the fields."""

    frames: ClassVar[int] = 600

    def __call__(self, problem: Problem) -> Posterior:
        readings = problem.readings
        suspect = (problem.doubt >= DOUBTFUL) & ~problem.trusted & ~np.isnan(readings)
        lost = np.isnan(readings) | suspect
        held = hiding.pieces(lost, _HELD_SHARE, np.random.default_rng(problem.seed))
        engine, trial = replace(self, window=self.window or choose_window(lost)), None
        kernels = list(KERNELS) if self.kernel == "auto" else [self.kernel]
        engine = replace(engine, kernel=kernels[0])
        if held.any() and (self.calibrate or len(kernels) > 1):
            shown, candidates = np.where(held, np.nan, readings), [replace(engine, kernel=each) for each in kernels]
            trials = [(candidate, candidate.fit(shown, suspect, problem.seed)) for candidate in candidates]
            engine, trial = min(trials, key=lambda pair: _held_out_loss(pair[1], readings, held))
        fit = engine.fit(readings, suspect, problem.seed)
        spread = Spread.measure(fit, trial, readings, lost, held) if trial and self.calibrate else Spread.none(lost)
        variance = spread.variance(fit)
        probability = self._bad_probability(problem, suspect, readings - fit.mean, variance)
        return Posterior(fit.mean, variance, fit.noise_variance, probability, partial(draw, fit, spread), fit.trace)

    def fit(self, readings: np.ndarray, suspect: np.ndarray, seed: int) -> Fit:
        method = self.method
        if method == "nuts":  # it cannot cross the funnel between E and β, so it sees no suspect reading
            readings = np.where(suspect, np.nan, readings)
        data, hyper = model_inputs(readings, suspect, self)
        steps = int(self.steps or _STEPS[method])
        with jax.enable_x64(True):
            if method == "tuned":
                fit = fit_tuned(data, hyper, steps, self.tolerance, self.prune)
            elif method == "nuts":
                fit = fit_nuts(self._program(), data, hyper, steps, seed)
            else:
                fit = fit_svi(self._program(), self.guide, data, hyper, steps, float(self.learning_rate), seed)
        if not all(np.isfinite(part).all() for part in (*fit[:3], fit.trace.objective[-1])):
            raise FitError(f"the {method} fit gave numbers that are not finite")
        kernel = self.kernel if isinstance(self.kernel, str) else "custom"
        numbers = {
            name: getattr(hyper, name) for name in ("window", "width", "weight", "reading_weight", "noise_shape")
        }
        chosen = {"inference": method, "kernel": kernel, **numbers, **fit.trace.chosen}
        return fit._replace(trace=replace(fit.trace, chosen=chosen))

    def _program(self) -> Program:
        prior = SIGNAL_PRIORS[self.signal_prior] if isinstance(self.signal_prior, str) else self.signal_prior
        return self.model or _variant(prior, NOISE_MODELS[self.noise] if isinstance(self.noise, str) else self.noise)

    def _bad_probability(
        self, problem: Problem, suspect: np.ndarray, errors: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        """A mixture with the screen's doubt as prior. Good readings are Gaussian; bad ones Cauchy, 3 times as wide."""
        squares = np.where(suspect, errors, 0) ** 2 / variance
        log_ratio = squares / 2 - np.log1p(squares / 9) - np.log(3 * np.sqrt(np.pi / 2))
        # The model cannot foresee an event, so its surprise counts for little, and for nothing on a small error.
        ratio = np.exp(np.minimum(log_ratio, np.where(np.abs(errors) > self.error_threshold, np.log(20), 0)))
        doubt = np.where(problem.trusted | np.isnan(problem.readings), 0, problem.doubt)
        return np.where(suspect, doubt * ratio / (doubt * ratio + 1 - doubt), doubt)


@cache
def _variant(signal_prior: SignalPrior, noise: NoiseModel) -> Program:
    """One function for each choice of parts, so that every window reuses its compiled program."""
    return partial(paper_model, signal_prior=signal_prior, noise=noise)


def _held_out_loss(trial: Fit, readings: np.ndarray, held: np.ndarray) -> float:
    """Ranks as the geometric mean of the channels' errors does, so that a noisy channel does not decide."""
    return np.log((np.where(held, trial.mean - readings, 0) ** 2).sum(0) + 1e-12).sum()
