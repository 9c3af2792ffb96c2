"""The default model's constants that come from real recordings, and not from reasoning.

`python -m benchmarks.fit_constants FOLDER` fits them to hidden readings. It sets them here, so the solver reads each
as `fitted.NAME` when it runs.
"""

from banasdr.inference.dynamics.regression import Shrinkage

# The priors on the coefficients, for each of `views`
MODES = Shrinkage(0.12, 0.9, 1.6, shared_blocks=3, same_frame=0.01, cross_level=0.008, cross_lag=0.014, passes=2)
LINKS = Shrinkage(
    0.4, 1.0, 1.8, shared_blocks=4, same_frame=1.0, cross_level=0.07, cross_lag=0.005, firmness=0.035, passes=2
)
SLOW = Shrinkage(0.12, 0.9, 1.6, shared_blocks=3, same_frame=0.001, cross_level=0.001, cross_lag=0.001, passes=2)
ALONE = Shrinkage(0.25, 0.4, 1.8)

# Learning
DEEP_TRUST = 0.1
"""What a frame teaches, where a channel is inside a long gap."""
LEVERAGE = 1.15
"""Multiplies a frame's leverage, when its residual is made a leave-one-out one."""
CORRELATION_RIDGE = 0.02
"""Shrinks the innovations' correlation."""
IN_SAMPLE = 4 / 3
"""A lone channel's true variance, over that of its in-sample residuals."""

# The innovations' variance over time
QUICK_SPAN, SLOW_SPAN, COMPONENT_SPAN, CHANNEL_SPAN = 1.7, 7.0, 8.0, 5.0
"""Of smoothing, in frames."""
FRAME_POWER, CHANNEL_POWER = 1 / 8, 1 / 3
"""Squares are smoothed under a low power, which keeps an event from leaking into the quiet frames beside it."""
FRAME_OUTLIER, CHANNEL_OUTLIER = 3.5, 10.0
"""No squared residual may stay above this multiple of its variance."""
CHANCE_CHANGE = 1.2
"""The square of the change in one channel's log variance that chance brings."""
BLACKOUT_LEVELLING = 0.4
"""How far the variance in a blackout moves towards its average, in logarithms."""
CALM_MOVE, CALM_RISE = 4.0, 3.0
"""A blackout is calm below this multiple of the usual squared move. Its variance then rises by at most this factor."""

# The blend, and a fill's variance
VOTE_PARAMETERS = 0.6
"""The weight of the coefficients' uncertainty in a view's vote."""
PARAMETERS, DISAGREEMENT = 3.0, 2.2
"""Its weight in a fill's variance, and that of the views' disagreement."""
RELIANCE = 36.0
"""An outage bears the coefficients' whole uncertainty once this times the square of its share of the window is one."""
OVERALL, PER_CHANNEL = 0.94, 0.45
"""A fill's variance is multiplied by the first plus the second over the number of channels."""
ONSET_RISE, ONSET_POWER = 2.5, 0.27
"""A blackout across which the variance rises by more than this factor widens, by this power of the excess."""
STEP_RISE, STEP_SHARE = 15.0, 0.6
"""From this factor it may hide a step, and gets this share of the variance of a step at any moment."""
DEGREES_OF_FREEDOM = 5.0
"""The tails of a fill's error."""
