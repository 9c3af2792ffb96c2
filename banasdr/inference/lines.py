"""Straight lines across gaps: where fits start, and what they are judged against."""

import numpy as np


def interpolate(readings: np.ndarray) -> np.ndarray:
    """(time, channel), with NaN filled. A channel with no reading becomes zero."""
    time = np.arange(len(readings))
    lines = [
        np.interp(time, time[seen], column[seen]) if seen.any() else np.zeros(len(time))
        for column, seen in zip(readings.T, ~np.isnan(readings.T), strict=True)
    ]
    return np.stack(lines, axis=1)
