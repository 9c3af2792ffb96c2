"""`model="paper"` and every variant: choose the kernel, fit, calibrate, and judge the readings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from banasdr.flags import CLEARLY_BAD, DOUBTFUL
from banasdr.inference import batching
from banasdr.inference.dynamics import DynamicsEngine, fitted
from banasdr.inference.dynamics.noise import MOST_NOISE
from banasdr.inference.dynamics.solution import Solution
from banasdr.inference.paper.calibration import Spread
from banasdr.inference.paper.errors import bad_probability, first_doubts
from banasdr.inference.paper.fit import Drawn, Fit
from banasdr.inference.paper.options import PaperOptions
from banasdr.inference.paper.start import choose_window
from banasdr.inference.paper.window import WindowModel
from banasdr.inference.posterior import Draws, Posterior, Problem, heavy_tails
from banasdr.models.kernels import KERNELS
from banasdr.series import hiding
from banasdr.series.axes import Mask, Trajectories, Values

_HELD_SHARE = 0.12
_FRAMES = 600
_POINT = 1e-24
_FOLLOWING = 0.03
"""The share of the way to a bad reading that a signal may go."""

Finish = Callable[[np.random.Generator, Trajectories], Draws]
"""From a fit's draws of the signal to the posterior's."""


@dataclass(frozen=True)
class PaperEngine(PaperOptions):
    """Ba-NSDR, or a variant of it. `PaperOptions` describes the fields."""

    judges: ClassVar[bool] = True

    @property
    def frames(self) -> int:
        """A model that may hold the default gets the default's windows."""
        return (
            _FRAMES if self.model is None and self.signal_prior in ("white", "random-walk") else DynamicsEngine().frames
        )

    @property
    def in_step(self) -> Callable | None:
        """Each process would claim the whole of a GPU's memory, and one window is too small to keep it busy."""
        return batching.in_step if batching.on_accelerator() else None

    def __call__(self, problem: Problem) -> Posterior:
        judged = ~problem.trusted & ~np.isnan(problem.readings)
        doubt = judged * problem.doubt
        if not problem.screened and judged.any():
            doubt = np.maximum(doubt, DOUBTFUL * (judged & (first_doubts(problem.readings) > DOUBTFUL)))
        doubted = doubt >= DOUBTFUL
        engine = replace(self, window=self.window or choose_window(np.isnan(problem.readings) | doubted))
        model, fit, spread = engine.fit(problem, doubted)
        if not model.has_errors and _follows(fit, model.data.start, problem.readings, doubt >= CLEARLY_BAD):
            hidden = replace(problem, readings=np.where(doubted, np.nan, problem.readings))
            model, fit, spread = engine.fit(hidden, np.zeros_like(doubted))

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
            doubt = np.where(
                judged, bad_probability(problem.readings, mean, honest, doubt, self.error_threshold), doubt
            )
        draw, sample = partial(_draw, fit, finish), partial(model.sample, fit, finish)
        return Posterior(mean, variance, noise, doubt, draw, fit.trace, tails, left_out, sample=sample)

    def fit(self, problem: Problem, doubted: Mask) -> tuple[WindowModel, Fit, Spread]:
        """Trial fits, with more readings hidden, choose the kernel and measure the spread."""
        readings, lost = problem.readings, np.isnan(problem.readings) | doubted
        engines = [replace(self, kernel=each) for each in KERNELS] if self.kernel == "auto" else [self]
        model, trial = WindowModel.of(problem, doubted, engines[0]), None
        calibrate = self.calibrate and not model.default  # which knows its own error
        held = hiding.pieces(lost, _HELD_SHARE, np.random.default_rng(problem.seed))
        if held.any() and (calibrate or len(engines) > 1):
            shown = replace(problem, readings=np.where(held, np.nan, readings))
            trials = [(engine, WindowModel.of(shown, doubted, engine).fit()) for engine in engines]
            best, trial = min(trials, key=lambda pair: _held_out_loss(pair[1], readings, held))
            model = model if best is engines[0] else WindowModel.of(problem, doubted, best)
        fit = model.fit()
        return (
            model,
            fit,
            Spread.measure(fit, trial, readings, lost, held) if trial and calibrate else Spread.none(lost),
        )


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


def _draw(fit: Fit, finish: Finish, rng: np.random.Generator, count: int) -> Draws:
    return finish(rng, fit.draw(rng, count, False)["signal"])


def _held_out_loss(trial: Fit, readings: Values, held: Mask) -> float:
    """Ranks as the geometric mean of the channels' errors does, so that a noisy channel does not decide."""
    return np.log((np.where(held, trial.mean - readings, 0) ** 2).sum(0) + 1e-12).sum()
