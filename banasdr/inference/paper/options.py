"""What can be set about the paper's model and its fit."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial

from banasdr.errors import InputError
from banasdr.inference.posterior import check_options
from banasdr.models.dynamics import dynamics_model, dynamics_signal
from banasdr.models.hankel import Array
from banasdr.models.kernels import KERNELS
from banasdr.models.paper import NOISE_MODELS, SIGNAL_PRIORS, NoiseModel, SignalPrior, paper_model

Program = Callable[..., object]
"""A NumPyro model or guide."""
_PARTS: dict[str, Collection] = {"kernel": (*KERNELS, "auto"), "signal_prior": SIGNAL_PRIORS, "noise": NOISE_MODELS}


@dataclass(frozen=True)
class PaperOptions:
    """Numbers are in standardised units. None is taken from the data, and recorded in `FitTrace.chosen`."""

    window: int | None = None  # n2
    rank: int | None = None  # K at the start
    width: float | None = None  # c
    weight: float | None = None  # γε
    reading_weight: float | None = None  # ω, how many times a reading counts
    signal_precision: float = 1.0  # γx
    atom_precision: float = 1.0  # γu
    coefficient_precision: float = 0.05  # γv
    noise_shape: float | None = None  # e0
    noise_rate: float | None = None  # f0
    error_shape: float = 1.0  # g0
    error_rate: float = 1e-6  # h0
    error_threshold: float = 0.1  # A smaller E counts as zero
    screen: bool = True  # False leaves the search for bad readings to the model, and the last word to the veto

    kernel: str | Callable[[Array, Array], Array] = "gaussian"
    """A name in `KERNELS`, "auto", or a JAX function of two Hankel columns that have been divided by √c."""
    signal_prior: str | SignalPrior = "white"
    noise: str | NoiseModel = "gaussian"
    model: Program | None = None  # A NumPyro model of `(data, hyper)` with a "signal" site, in place of `paper_model`
    guide: Program | None = None

    inference: str | None = None
    """"tuned", "svi" or "nuts". None is the tuned path where that applies, and otherwise stock SVI."""
    steps: int | None = None  # The most sweeps (Tmax), the Adam steps, or the NUTS draws, in each chain
    tolerance: float = 2e-3  # ξ: the tuned path stops when a sweep changes X by less than this share
    learning_rate: float = 0.02  # Adam's, at the start
    prune: bool = True
    calibrate: bool = True  # Widen the posterior in gaps to the errors of a second fit, on gaps cut into the readings

    def __post_init__(self) -> None:
        check_options(self, may_be_zero=("error_threshold", "tolerance"))
        for name, known in _PARTS.items():
            value = getattr(self, name)
            if not (value in known if isinstance(value, str) else callable(value)):
                raise InputError(f"{name} must be one of {', '.join(known)}, or a function, not {value!r}")
        for name, value in (("model", self.model), ("guide", self.guide)):
            if value is not None and (not callable(value) or isinstance(value, type)):
                raise InputError(f"{name} must be a function of (data, hyper), or an instance, not {value!r}")
        if self.inference not in (None, "tuned", "svi", "nuts"):
            raise InputError(f"inference must be one of tuned, svi, nuts, not {self.inference!r}")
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
