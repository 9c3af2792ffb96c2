"""The two arguments of every model and guide. Both are JAX pytrees, so new values do not recompile."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax

from banasdr.channels import Channel
from banasdr.models.autoregression import Whitened
from banasdr.models.hankel import Array
from banasdr.models.kernels import Kernel, gaussian


@jax.tree_util.register_static
class Channels(tuple[Channel, ...]):
    """Names are not numbers, so JAX must take them as part of the program."""


class Data(NamedTuple):
    """Arrays of (time, channel), in standardised units."""

    readings: Array
    """Yᵒ, and zero where there is no reading."""
    observed: Array
    """Ω."""
    suspect: Array
    """The readings that have a bad-data term: all that may be judged bad."""
    start: Array
    """A first guess at the signal, with straight lines over gaps and doubted readings."""
    noise: Array
    """(channel,): a first guess at the noise variance 1/γy."""
    real: Array
    """(time,): false on frames that only pad the window to a compiled length."""
    anchors: Array
    """(K,): the Hankel columns of `start` at which the atoms start."""
    channels: Channels
    """Each has a `name`, a `quantity`, a `unit` and a `station`. Those in `others` are left out."""
    centre: Array
    scale: Array
    """(channel,): `signal * scale + centre` is in the input's units, with angles unwrapped."""
    dynamics: Whitened | None
    """The default's posterior, for `dynamics_signal`."""
    others: dict[str, Array]
    """The series of the channels that are constant or discrete in this window, by name."""

    def by_name(self, signal: Array) -> dict[str, Array]:
        """Each channel's series in the input's units, under its name."""
        values = signal * self.scale + self.centre
        return self.others | {channel.name: values[..., column] for column, channel in enumerate(self.channels)}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Hyperparameters:
    """The constants of (13)-(20). `banasdr.inference.paper.PaperEngine` has their defaults."""

    kept: Array  # (K,): false for an atom that has been pruned
    width: Array  # c
    weight: Array  # γε
    reading_weight: Array  # ω, how many times a reading counts: the factor counts each of a cell's n2 copies in X
    signal_precision: Array  # γx
    atom_precision: Array  # γu
    coefficient_precision: Array  # γv
    noise_shape: Array  # e0
    noise_rate: Array  # f0, for each channel
    error_shape: Array  # g0
    error_rate: Array  # h0
    window: int = field(metadata={"static": True})  # n2
    kernel: Kernel = field(default=gaussian, metadata={"static": True})
    bad_data: bool = field(default=True, metadata={"static": True})
    """False leaves out E and β: the missing-only mode."""
    collapsed: bool = field(default=False, metadata={"static": True})
    """True integrates V out, which leaves the posterior of the rest unchanged and is far easier to explore."""
    pinned: bool = field(default=False, metadata={"static": True})
    """True where the signal's prior holds the good readings already, so that only the suspect ones are observed."""

    @property
    def rank(self) -> int:
        """K, before pruning."""
        return len(self.kept)

    def real_columns(self, data: Data) -> Array:
        """Which Hankel columns hold no padding."""
        return data.real[self.window - 1 :]
