"""What can be set about the paper's model and its fit."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from functools import cache, partial
from math import inf
from numbers import Integral, Real

from banasdr.errors import InputError
from banasdr.models.dynamics import dynamics_model, dynamics_signal
from banasdr.models.hankel import Array
from banasdr.models.kernels import KERNELS
from banasdr.models.paper import NOISE_MODELS, SIGNAL_PRIORS, NoiseModel, SignalPrior, paper_model

Program = Callable[..., object]
"""A NumPyro model or guide."""


@dataclass(frozen=True)
class PaperOptions:
    """Numbers are in standardised units. None is taken from the data, and recorded in `FitTrace.chosen`."""

    window: int | None = None
    """n2."""
    rank: int | None = None
    """K at the start."""
    width: float | None = None
    """c."""
    weight: float | None = None
    """γε."""
    reading_weight: float | None = None
    """ω, how many times a reading counts."""
    signal_precision: float = 1.0
    """γx."""
    atom_precision: float = 1.0
    """γu."""
    coefficient_precision: float = 0.05
    """γv."""
    noise_shape: float | None = None
    """e0."""
    noise_rate: float | None = None
    """f0."""
    error_shape: float = 1.0
    """g0."""
    error_rate: float = 1e-6
    """h0."""
    error_threshold: float = 0.1
    """A smaller E counts as zero."""
    screen: bool = True
    """False leaves the search for bad readings to the model alone. The veto still has the last word."""

    kernel: str | Callable[[Array, Array], Array] = "gaussian"
    """A name in `KERNELS`, "auto", or a JAX function of two Hankel columns that have been divided by √c."""
    signal_prior: str | SignalPrior = "white"
    noise: str | NoiseModel = "gaussian"
    model: Program | None = None
    """A NumPyro model of `(data, hyper)` with a "signal" site, in place of `paper_model`."""
    guide: Program | None = None

    inference: str | None = None
    """"tuned", "svi" or "nuts". None is the tuned path where that applies, and otherwise stock SVI."""
    steps: int | None = None
    """The most sweeps (Tmax), the Adam steps, or the NUTS draws, in each chain."""
    tolerance: float = 2e-3
    """ξ: the tuned path stops when a sweep changes X by less than this share."""
    learning_rate: float = 0.02
    """Adam's, at the start."""
    prune: bool = True
    calibrate: bool = True
    """Widen the posterior in gaps to the errors of a second fit, on gaps cut into the readings."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not field.default and (wanted := _wanted(field.name, value)):
                raise InputError(f"{field.name} must be {wanted}, not {value!r}")
        if self.model is not None and (self.signal_prior, self.noise) != ("white", "gaussian"):
            raise InputError("signal_prior and noise are parts of the built-in model: call them in your own instead")
        if self.inference == "tuned" and not self.is_tunable:
            raise InputError('inference="tuned" needs the built-in model, guide and kernel: use "svi" or "nuts"')
        if self.inference == "nuts" and self.guide is not None:
            raise InputError('inference="nuts" takes no guide')

    @property
    def is_tunable(self) -> bool:
        """Whether the ELBO is the one that is known in closed form."""
        parts = (self.kernel, self.signal_prior, self.noise, self.model, self.guide)
        return parts == ("gaussian", "white", "gaussian", None, None)

    @property
    def program(self) -> Program:
        prior = SIGNAL_PRIORS[self.signal_prior] if isinstance(self.signal_prior, str) else self.signal_prior
        if self.model is dynamics_model:  # it takes its dynamics as an argument, and here they are to be learned
            return dynamics_signal
        return self.model or _variant(prior, NOISE_MODELS[self.noise] if isinstance(self.noise, str) else self.noise)

    @property
    def method(self) -> str:
        return self.inference or ("tuned" if self.is_tunable else "svi")


@cache
def _variant(signal_prior: SignalPrior, noise: NoiseModel) -> Program:
    """One function for each choice of parts, so that every window reuses its compiled program."""
    return partial(paper_model, signal_prior=signal_prior, noise=noise)


_NAMES: dict[str, Collection[str]] = {
    "kernel": (*KERNELS, "auto"),
    "signal_prior": SIGNAL_PRIORS,
    "noise": NOISE_MODELS,
    "inference": ("tuned", "svi", "nuts"),
}


def _wanted(name: str, value: object) -> str | None:
    """What an option should be, if `value` is not that."""
    if name in _NAMES:
        pluggable = name != "inference"
        fits = value in _NAMES[name] if isinstance(value, str) else pluggable and callable(value)
        return None if fits else f"one of {', '.join(_NAMES[name])}{', or a function' if pluggable else ''}"
    if name in ("model", "guide"):
        return (
            None if callable(value) and not isinstance(value, type) else "a function of (data, hyper), or an instance"
        )
    if name in ("prune", "calibrate", "screen"):
        return None if value in (True, False) else "True or False"
    if name in ("window", "rank", "steps"):
        return None if isinstance(value, Integral) and int(value) > 0 else "a whole number, 1 or more"
    if name in ("error_threshold", "tolerance"):
        return None if isinstance(value, Real) and 0 <= float(value) < inf else "a number, 0 or more"
    return None if isinstance(value, Real) and 0 < float(value) < inf else "a positive number"
