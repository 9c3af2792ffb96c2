"""Errors strike at random. Suspects that keep a beat, repeat a waveform or swing as a mode does are the signal.

Each test gives the log-odds against chance, for (suspect, lag) windows with NaN in the gaps.
"""

import numpy as np

from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import REACH, FlatSeries
from banasdr.series import robust
from banasdr.series.angles import shortest

_SURPRISE = np.log(1e5)
"""The log-odds that show a rhythm."""
_FEWEST = 4
"""Suspects within reach of one another, below which none can be that surprising."""
_SWING = 16
"""Frames on either side over which a mode keeps its frequency and nearly its size."""
_COMBS = (np.arange(-REACH, REACH + 1)[:, None] % np.arange(1, REACH // 2 + 1) == 0).astype(np.float32)
"""(lag, period): whether the lag is a whole number of periods."""
_BINS, _BATCH = 512, 2048


def rhythmic(cells: FlatSeries, fleet: Fleet, at: np.ndarray, error: np.ndarray) -> np.ndarray:
    """For each of the sorted suspects `at`, which lie `error` off the good readings."""
    odds, crowd = np.zeros(len(at)), _within(at, at, REACH) / _FEWEST
    if not len(crowded := np.flatnonzero(crowd >= 1)):
        return odds > 0
    (channel, frame), errors = cells.place(at), 0 * cells.flat
    errors[at] = np.nan_to_num(error)
    for first in range(0, len(crowded), _BATCH):
        batch = crowded[first : first + _BATCH]
        near = robust.windows(errors, at[batch], REACH)
        near = (near / robust.largest(near)[:, None]).astype(np.float32)
        readings = cells.window(at[batch], _SWING) - cells.flat[at[batch], None]
        readings = shortest(readings, fleet.period[channel[batch], None])
        # In the two tests that rest on a few suspects, chance has as many tries as there are pairs of them.
        odds[batch] = np.fmax(np.fmax(_beat(near), _swing(readings)) - 2 * np.log(crowd[batch]), _waveform(near))
    # A rhythm's first and last suspects have it on one side only, and a PMU's channels share it.
    moment = cells.name(fleet.station[channel], frame)
    return _within(np.sort(moment[odds > _SURPRISE]), moment, REACH // 2) > 0


def _within(cells: np.ndarray, at: np.ndarray, reach: int) -> np.ndarray:
    return cells.searchsorted(at + reach, "right") - cells.searchsorted(at - reach)


def _beat(errors: np.ndarray) -> np.ndarray:
    """Errors of the suspect's own sign come at whole periods from it. A few pulses can show that."""
    alike, seen = errors * np.sign(errors[:, [REACH]]) > 0, errors == errors
    alike[:, REACH] = seen[:, REACH] = False
    hits, tries = alike.astype(np.float32) @ _COMBS, seen.astype(np.float32) @ _COMBS
    expected = tries * hits[:, :1] / tries[:, :1]
    likely = np.nonzero(hits > expected + 1)
    hits, tries, expected, odds = hits[likely], tries[likely], expected[likely], np.zeros(hits.shape)
    odds[likely] = hits * np.log(hits / expected) + (tries - hits) * np.log((tries - hits + 1e-9) / (tries - expected))
    return odds.max(axis=1)


def _waveform(errors: np.ndarray) -> np.ndarray:
    """Their spectrum has lines, whatever the period. By chance, the power in each bin is exponential."""
    errors = errors - robust.mean(errors)[:, None]
    errors[np.isnan(errors)] = 0
    spectrum = np.fft.rfft(errors, _BINS)[:, _BINS // 8 :]  # a burst of errors has power of its own at slower rates
    power = (spectrum.real**2 + spectrum.imag**2) / np.einsum("ij,ij->i", errors, errors)[:, None]
    return np.maximum(power - np.log(_BINS), 0).sum(axis=1) * errors.shape[1] / _BINS


def _swing(readings: np.ndarray) -> np.ndarray:
    """At any frequency, a sinusoid's bend is a fixed multiple of its value. A few cycles can show that."""
    bends = np.diff(readings, 2)
    terms = [each + 0 * bends for each in (np.arange(bends.shape[1]), readings[:, 1:-1], bends)]
    terms = [each - robust.mean(each)[:, None] for each in terms]
    power = terms[-1] ** 2
    while len(terms) > 1:  # least squares on the drift and the value
        first, *terms = terms
        terms = [each - first * (robust.mean(each * first) / robust.mean(first**2))[:, None] for each in terms]
    # One large error is one piece of evidence, however many frames stand around it.
    evidence = np.nansum(power, axis=1) ** 2 / np.nansum(power**2, axis=1)
    by_chance = robust.mean(power) / 3  # of white noise's bends, a third is left
    return np.maximum(evidence / 2 - 1, 0) * np.log(by_chance / (robust.mean(terms[0] ** 2) + 1e-300))
