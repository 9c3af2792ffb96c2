"""Two outside methods, as engines, so that they get the same screening and scaling as the rest."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator

from banasdr.inference.method import Completion, Line


@dataclass(frozen=True)
class Pchip(Line):
    def complete(self, readings, suspect, window, rank):
        curves = []
        for column in readings.T:
            known = np.flatnonzero(~np.isnan(column))
            curves.append(PchipInterpolator(known, column[known])(np.arange(len(column)).clip(known[0], known[-1])))
        return Completion(np.stack(curves, axis=1))


@dataclass(frozen=True)
class DynamicFactor(Line):
    """statsmodels' DynamicFactorMQ, with `rank` factors that follow a VAR of order `window`."""

    def candidates(self, gap):
        return [{"window": order, "rank": factors} for order in (2, 4) for factors in (2, 4, 6)]

    def complete(self, readings, suspect, window, rank):
        from statsmodels.tsa.statespace.dynamic_factor_mq import DynamicFactorMQ

        factors = min(rank, readings.shape[1])
        with warnings.catch_warnings(action="ignore"):
            model = DynamicFactorMQ(readings, factor_multiplicities=factors, factor_orders=window, standardize=False)
            smoothed = model.fit(maxiter=30, disp=False).get_prediction(information_set="smoothed")
        return Completion(smoothed.predicted_mean)
