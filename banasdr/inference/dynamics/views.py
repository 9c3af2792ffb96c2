"""Ways to look at the same channels. Each gives a dynamics prior, and their mistakes differ."""

from dataclasses import dataclass, replace

from banasdr.inference.dynamics import fitted
from banasdr.inference.dynamics.regression import Shrinkage


@dataclass(frozen=True)
class View:
    name: str
    """Of its prior in `fitted`."""
    rotated: bool
    lags: int
    by_level: bool = False
    """Whether the rotation tells slow components from quick ones, and not smooth ones from rough."""
    one_pass: bool = False

    @property
    def prior(self) -> Shrinkage:
        prior = getattr(fitted, self.name)
        return replace(prior, passes=1) if self.one_pass else prior

    @property
    def is_joint(self) -> bool:
        """Whether it ties channels to one another."""
        return self.prior.shared_blocks > 0

    @property
    def say(self) -> float:
        return getattr(fitted, f"{self.name}_SAY", 1.0)

    def rough(self) -> "View":
        """A cheaper form, for the rounds of EM that only improve the fill."""
        return replace(self, lags=min(self.lags, 8), one_pass=True)


MODES = View("MODES", rotated=True, lags=20)
"""Uncorrelated components, smoothest first. Each mostly follows its own past: oscillations, and ties of levels."""

LINKS = View("LINKS", rotated=False, lags=20)
"""The channels as they are, with a few strong links: frequency to angle, ROCOF to frequency, phase to phase."""

BACKWARDS = View("BACKWARDS", rotated=False, lags=12)
"""The same with time reversed, and a shorter memory."""

SLOW = View("SLOW", rotated=True, lags=28, by_level=True)
"""Components from slowest to quickest, with a long memory and almost no ties. It is worth its cost in long gaps."""

ALONE = View("ALONE", rotated=False, lags=10)
"""Each channel by itself, which holds where an event has taught the others the wrong ties."""

SHARED, NEARBY = replace(LINKS, lags=8, one_pass=True), replace(SLOW, lags=15, one_pass=True)
"""What a long window learns once; and again about each long gap, backwards."""

LIVE, WIDE = (tuple(replace(view.rough(), lags=lags) for view in (LINKS, MODES, ALONE)) for lags in (12, 6))
"""What a narrow and a wide stream can afford between two frames. The widest keep the first, the safest alone."""
