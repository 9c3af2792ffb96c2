"""The default model's constants that come from real recordings, and not from reasoning.

`python -m benchmarks.fit_constants FOLDER` fits those that are floats to hidden readings. It sets them here, so the
solver reads each as `fitted.NAME` when it runs.
"""

from banasdr.inference.dynamics.regression import Shrinkage

# The priors on the coefficients, for each of `views` and for the residual of a tie
MODES = Shrinkage(0.092, 0.67, 1.4, 3, same_frame=0.0089, cross_level=0.011, cross_lag=0.019, firmness=0.6, passes=2)
LINKS = Shrinkage(0.23, 0.6, 2.2, 5, same_frame=0.69, cross_level=0.038, cross_lag=0.004, firmness=0.04, passes=2)
BACKWARDS = Shrinkage(0.27, 0.98, 1.1, 5, same_frame=1.2, cross_level=0.13, cross_lag=0.004, firmness=0.021, passes=2)
SLOW = Shrinkage(0.11, 0.87, 1.8, 3, same_frame=0.00088, cross_level=0.00074, cross_lag=0.0012, firmness=1.3, passes=2)
ALONE = Shrinkage(0.14, 0.37, 2.5)
TIE = Shrinkage(12.0, 1.7, 0.83)

# Learning
DEEP_TRUST = 0.2
"""What a frame teaches inside a gap of up to ten frames. It falls with the cube of a longer gap's length."""
LEVERAGE = 1.1
"""Multiplies a frame's leverage, when its residual is made a leave-one-out one."""
CORRELATION_RIDGE = 0.016
"""Shrinks the innovations' correlation."""
IN_SAMPLE = 1.0
"""A lone channel's true variance, over that of its in-sample residuals."""
USUAL_BEND = 4.0
"""Past this multiple of a channel's calm squared bends, the spline at the start takes a bend for an event."""
SPLINE_SHARE = 0.4
"""How far the start moves from straight lines to that spline. Noise that a PMU has filtered is not white."""
TEMPER, EVENT_TEMPER = 0.59, 0.23
"""EM's draws are narrowed by the first, so that it converges in a few rounds; and by this power of a frame's unrest."""

# The innovations' variance over time
QUICK_SPAN, SLOW_SPAN, COMPONENT_SPAN, CHANNEL_SPAN, LINE_SPAN = 1.4, 5.0, 6.7, 3.3, 1.5
"""Of smoothing, in frames."""
FRAME_POWER, CHANNEL_POWER, LINE_POWER = 0.079, 0.28, 0.17
"""Squares are smoothed under a low power, which keeps an event from leaking into the quiet frames beside it."""
FRAME_OUTLIER, CHANNEL_OUTLIER = 4.3, 14.0
"""No squared residual may stay above this multiple of its variance."""
CHANCE_CHANGE = 1.5
"""The square of the change in one channel's log variance that chance brings."""
BLACKOUT_LEVELLING = 0.12
"""How far the variance in a blackout moves towards its average, in logarithms."""
ANCHORED, ADRIFT = 20.0, 0.08
"""The frames of a blackout that its edges still hold. A longer one widens by this power, for unrest that they hide."""
CALM_MOVE, CALM_RISE = 2.8, 3.2
"""A blackout is calm below this multiple of the usual squared move. Its variance then rises by at most this factor."""
LINE_VARIANCE, LINE_SLOPE = 3.5, 0.68
"""A straight line's variance, over that of a random walk with the steps nearby; and how much its own slope counts."""

# The blend
MODES_SAY, BACKWARDS_SAY, SLOW_SAY, ALONE_SAY, ALONE_BACKWARDS_SAY, LINE_SAY = 0.46, 1.7, 0.87, 0.59, 0.7, 2.6
"""The weight of each vote, where that of the links is one."""
VOTE_POWER, VOTE_PARAMETERS = 2.1, 0.15
"""A vote counts by this power of its precision, with this much of the coefficients' uncertainty."""
OVERALL, PARAMETERS, DISAGREEMENT = 1.28, 1.6, 1.3
"""A fill's variance weighs the votes' own, that from their coefficients, and that of their means."""
UNSEEN_SWING, SWING_SPAN = 0.17, 10.0
"""The relative error of a swing that is far larger than any seen; and the frames within which a move is a swing."""
ONSET_RISE, ONSET_POWER = 2.3, 0.37
"""A blackout across which the variance rises by more than this factor widens, by this power of the excess."""
STEP_RISE, ONSET_STEP = 18.0, 0.7
"""Where the square of that excess is the first, it is as likely as not to hide a step. The second is its weight."""
DEGREES_OF_FREEDOM = 5
"""The tails of a fill's error."""

# Ties
FILTER_RIDGE = 0.26
"""The frames that a plain central difference is worth, when a device's filter is learned."""
TIE_SLACK, TIE_UNREST = 3.5, 0.28
"""A tie's variance is multiplied by the first, since the dynamics know part of it; and by this power of new unrest."""
LAW_STRAIN, ROCOF_STRAIN, PHASE_STRAIN = 0.0011, 0.003, 0.3
"""A PMU's filter lets a quick change through unevenly, so this share of its square is added to a tie's variance."""

# A stream's blend, which `--stream LAG` fits
LIVE_ALONE_DOUBT, LIVE_REVISED_DOUBT, LIVE_WALK_DOUBT = 3.0, 0.03, 2.7
"""Multiply the variance by which a vote counts, where those of the links and the modes count as they are."""
LIVE_AGEING, LIVE_ALONE_AGEING, LIVE_REVISED_AGEING = 1.0, 0.77, 1.6
"""So do these powers of a cell's depth in its gap."""
LIVE_WALK_AGEING, LIVE_WALK_ANGLE_AGEING = 0.27, 0.7
"""The same for the random walk. An angle's has both."""
LIVE_MISFIT_POWER = 0.5
"""How far a prior's recent errors on a channel correct its variance there."""
LIVE_LINE_POWER = 0.3
"""A straight line's say in the solve grows with this power of the innovations' variance over the learned one."""
LIVE_OVERALL, LIVE_WIDENING = 1.0, 0.45
"""A fill's variance is the votes' own, times the first, and times this power of its depth."""
LIVE_ROOM = 0.25
"""The share of its recent range by which a channel may well leave it."""
