"""Four ways to look at the same channels. Each gives a dynamics prior, and their mistakes differ."""

from dataclasses import dataclass, replace

from banasdr.inference.dynamics.regression import Shrinkage


@dataclass(frozen=True)
class View:
    rotated: bool
    lags: int
    prior: Shrinkage
    by_level: bool = False
    """Whether the rotation tells slow components from quick ones, and not smooth ones from rough."""

    def rough(self) -> "View":
        """A cheaper form, for the rounds of EM that only improve the fill."""
        return replace(self, lags=min(self.lags, 8), prior=replace(self.prior, passes=1))


MODES = View(
    rotated=True,
    lags=20,
    prior=Shrinkage(0.12, 0.9, 1.6, shared_blocks=3, same_frame=0.01, cross_level=0.008, cross_lag=0.014, passes=2),
)
"""Uncorrelated components, smoothest first. Each mostly follows its own past: oscillations, and ties of levels."""

LINKS = View(
    rotated=False,
    lags=14,
    prior=Shrinkage(
        0.4, 1.0, 1.8, shared_blocks=4, same_frame=1.0, cross_level=0.07, cross_lag=0.005, firmness=0.035, passes=2
    ),
)
"""The channels as they are, with a few strong links: frequency to angle, ROCOF to frequency, phase to phase."""

SLOW = View(
    rotated=True,
    lags=28,
    prior=replace(MODES.prior, same_frame=0.001, cross_level=0.001, cross_lag=0.001),
    by_level=True,
)
"""Components from slowest to quickest, with a long memory and almost no ties. It is worth its cost in long gaps."""

ALONE = View(rotated=False, lags=7, prior=Shrinkage(0.25, 0.4, 1.8))
"""Each channel by itself, which holds where an event has taught the others the wrong ties."""

LIVE = replace(MODES.rough(), lags=12)
"""What a stream can afford between two frames."""
