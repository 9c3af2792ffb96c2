from .checks import plot_predictive_check as plot_predictive_check
from .checks import predictive_check as predictive_check
from .modes import dominant_mode as dominant_mode
from .prior import prior_predictive as prior_predictive
from .rank import plot_rank_curves as plot_rank_curves
from .rank import rank_curves as rank_curves
from .scores import average_variance as average_variance
from .scores import nee as nee
