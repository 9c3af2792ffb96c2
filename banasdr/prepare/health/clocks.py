"""Clocks that are wrong: stamps that are early or late, and angles that turn while the flows stay as they are."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from banasdr.prepare.health.areas import QUORUM, Area, consensus
from banasdr.prepare.health.chart import Chart, follows, lasting, spread
from banasdr.prepare.health.vitals import LASTING, TICKS
from banasdr.prepare.screen.clock import find_clock_faults
from banasdr.series import robust
from banasdr.series.angles import shortest
from banasdr.series.gaps import interpolate, spans

_WINDOWS = (50, 120, 480)
"""Seconds in which a shift is sought. It may be a third as long."""
_BANDS = {0.1: 0.6, 0.2: 0.25, 0.3: 0.15, 0.6: 0.06}
"""Hertz up to which phases are compared, and the least shift that counts there. Governors delay the slowest swings."""
FILTER = 0.2
"""Seconds by which a PMU's own filter may delay its frequency."""
_BETTER, _EVIDENCE = 2.5, 13
"""How many times better a shift must fit than none; and the logarithm of that, summed over independent bins.

A window with an event takes half as much again.
"""
WAVE = 5
"""Seconds in which a change of frequency crosses any grid."""
_HOPEFUL = 1.3
"""Times worse than the usual PMU, and better with a shift, that a PMU must fit the median to be looked at."""
_GAIN = 0.1
"""As a logarithm: how much worse a second may fit and stay in the span. Each third must gain as much."""
_JUMP = 0.0025
"""Hertz. Less is no jump, however quiet a PMU is."""

_SLOWEST, _FASTEST = np.radians([0.05, 8])
"""A second. A clock that errs by 2 to 400 parts in a million turns so. Dispatch is slower, and an island faster."""
_LEAST_TURN, _UNWITNESSED_TURN, _BEYOND_STABILITY = np.radians([5, 20, 60])
_REACH = 3
"""Seconds on each side over which a pace is taken, so that an oscillation averages out."""
_SLIP = 0.5 / 360
"""Turns in one second, against the other PMUs, from which a clock may have slipped."""
_DIP = 0.02
"""Of a voltage. A jump of its angle jolts it by less, through the PMU's filter."""
_HELD = 0.6
"""Of a turn: the least that a flow changes when the turn is real, across a line at up to 60°."""


def find_shifts(area: Area) -> None:
    """A wrong stamp delays every part of the spectrum alike. The grid delays a swing or two, each by its own amount."""
    chart, pulse, votes = area.chart, area.pulse[area.lead], area.votes
    if votes.sum() < QUORUM or chart.seconds < 2 * LASTING:
        return
    seconds = pulse.reshape(len(pulse), -1, TICKS)
    off = abs(seconds - robust.median(seconds)[..., None]).reshape(pulse.shape)
    pulse[off > 8 * robust.quantiles(off, 0.9)[0][:, None] + _JUMP] = np.nan  # a jump would drown every bin
    wander = pulse[votes] - np.nan_to_num(robust.median(pulse[votes] - consensus(pulse[votes], 1)))[:, None]
    grid, done = consensus(wander, 2), np.zeros((len(pulse), chart.seconds), bool)
    for _, pmu, lag, start, stop in sorted(_delays(pulse, grid, votes), reverse=True):
        rows = area.clocked(pmu)
        if abs(lag) > FILTER * (not chart.fleet.angle[rows[0]]) and not done[pmu, start:stop].any():
            start, stop, lag = _extent(pulse[pmu], grid, lag, start, stop)
            if stop - start >= LASTING:
                how = f"about {abs(lag):.1f} s {'after' if lag > 0 else 'before'} the other PMUs"
                chart.note("time_shift", rows[:1], start, stop, f"shows the grid's swings {how}")
                area.blank(rows, start - LASTING, stop + LASTING)
                done[pmu, start:stop] = True


def _delays(pulse: np.ndarray, grid: np.ndarray, votes: np.ndarray) -> Iterator[tuple[float, int, float, int, int]]:
    """The evidence, PMU, lag and seconds of each window whose phases fit the grid's far better with a lag.

    Each frequency bin has one say, however strong it is.
    """
    series, ticks = np.vstack([pulse, grid]), len(grid)
    seen, moves = series == series, np.diff(interpolate(series.T).T, prepend=np.nan)
    # An event does reach some PMUs late, so it is turned down until it says no more than the calm around it.
    stir = robust.moving_sum(np.nan_to_num(moves).reshape(len(moves), -1, TICKS).sum(axis=-1) ** 2, WAVE)
    gain = np.fmin(10 * robust.quantiles(np.where(stir > 0, stir, np.nan), 0.3)[0][:, None] / stir, 1) ** 0.5
    series = np.nancumsum(moves * gain.repeat(TICKS, axis=1), axis=1)
    for length in sorted({min(window * TICKS, ticks) for window in _WINDOWS}):
        at = np.linspace(0, ticks - length, -(-2 * ticks // length) - 1).astype(int)[:, None] + np.arange(length)
        spectra = _spectra(series[:, at])
        spectra[(seen & seen[-1])[:, at].mean(axis=-1) < 0.5] = np.nan
        for (band, least), (window, frames) in product(_BANDS.items(), enumerate(at)):
            bins = np.arange(2, int(band * length / TICKS) + 1)
            theirs, spin = spectra[:, window, bins], 2j * np.pi * bins * TICKS / length
            plain = _misfit(theirs[:-1] / theirs[-1])
            usual = plain[votes & (plain == plain)]
            if len(usual) < QUORUM or len(bins) < 4:
                continue
            odd = np.flatnonzero(plain > max(_HOPEFUL * np.sort(usual)[len(usual) // 2], least * band))
            turns = np.pad(np.exp(1j * np.angle(theirs[odd] / theirs[-1])), ((0, 0), (2, 0)))
            lags = shortest(np.fft.irfft(turns, 2 * length).argmax(axis=1), 2 * length) / (2 * TICKS)
            hopeful = plain[odd] > _HOPEFUL * _misfit(turns[:, 2:] * np.exp(np.outer(lags, spin)))
            hopeful &= (abs(lags) > least) & (abs(lags) < length / TICKS / 3)
            for pmu, lag in zip(odd[hopeful], lags[hopeful], strict=True):
                # A real delay grows along the grid, so it is the closest PMU that counts: not one on the same clock.
                peers = np.delete(theirs, odd[abs(lags - lag) < 0.06 + abs(lag) / 20], axis=0)
                peers, whole = peers[np.isfinite(peers[:, 0])], round(lag * TICKS)
                moved = _spectra(series[pmu, (frames + whole).clip(0, ticks - 1)])[bins]
                tried = lag + np.linspace(-0.3, 0.3, 7) * min(abs(lag), 2)
                delayed = (moved * np.exp(np.outer(tried - whole / TICKS, spin)))[:, None] / peers
                best = np.unravel_index(_misfit(delayed).argmin(), delayed.shape[:2])
                pair = np.array([theirs[pmu] / peers[_misfit(theirs[pmu] / peers).argmin()], delayed[best]])
                better, *halves = (np.divide(*_misfit(part)) for part in (pair, *np.array_split(pair, 2, axis=1)))
                evidence = np.log(better) * len(bins) / 2  # the taper leaves half of the bins independent
                enough = _EVIDENCE * (1.5 if gain[-1, frames // TICKS].min() < 0.5 else 1)
                if better > _BETTER and min(halves) > _BETTER / 2 and evidence > enough:
                    yield evidence, int(pmu), tried[best[0]], frames[0] // TICKS, frames[-1] // TICKS


def _spectra(pieces: np.ndarray) -> np.ndarray:
    return np.fft.rfft((pieces - pieces.mean(axis=-1, keepdims=True)) * np.hanning(pieces.shape[-1]))


def _misfit(ratios: np.ndarray) -> np.ndarray:
    """How far two spectra's phases lie apart, on average, in radians."""
    return abs(np.angle(ratios)).sum(axis=-1) / ratios.shape[-1]


def _extent(own: np.ndarray, grid: np.ndarray, lag: float, first: int, last: int) -> tuple[int, int, float]:
    """The span around a window in which a frequency is the grid's, delayed, and that delay more exactly.

    The span is empty unless the delay holds throughout it, and not just in an event.
    """
    time, inside = np.arange(len(own)), (first + last) // 2
    series = np.array([own, grid, np.interp(time - lag * TICKS, time, grid, np.nan, np.nan)])
    ours, plain, delayed = robust.mean(series.reshape(3, -1, TICKS))
    misses = ours - np.array([plain, delayed])
    misses = abs(robust.moving_sum(np.nan_to_num(misses), 1) + misses)  # without the oscillations
    noise, seen = robust.quantiles(misses[1], 0.3)[0] + 1e-6, np.flatnonzero(ours == ours)
    gain = np.log((misses[0] + noise) / (misses[1] + noise))
    total = np.r_[0, np.nan_to_num(gain + _GAIN, nan=1e-6).clip(-1, 1).cumsum()]
    start, stop = max(total[: inside + 1].argmin(), seen[0]), min(inside + total[inside:].argmax(), seen[-1] + 1)
    span = slice(start, stop)
    if 2 * (stop - start) < last - first or not follows(ours[span], delayed[span]):
        return 0, 0, lag
    slope, miss = np.gradient(delayed)[span], (ours - delayed)[span]
    calm = np.where(robust.moving_sum(abs(slope) > 5 * robust.median(abs(slope)), 2), np.nan, gain[span])
    if any(robust.mean(part) < _GAIN for part in np.array_split(gain[span], 3)) or not robust.mean(calm) > 3 * _GAIN:
        return 0, 0, lag
    steep = abs(slope) > robust.median(abs(slope))
    rest = robust.median(np.where(steep, (miss - robust.median(miss)) / slope, np.nan))
    return start, stop, lag - float(np.nan_to_num(rest))


def find_drifts(area: Area) -> None:
    """A free clock turns a PMU's angles steadily against all others. Power cannot do that without flowing."""
    chart, pmus = area.chart, np.flatnonzero(area.angle >= 0)
    if area.votes[pmus].sum() < QUORUM:
        return
    standing, turning = area.standing[area.angle[pmus]], area.turning()
    pace = np.full(standing.shape, np.nan)
    pace[:, _REACH:-_REACH] = (standing[:, 2 * _REACH :] - standing[:, : -2 * _REACH]) / (2 * _REACH)
    pace -= consensus(pace[area.votes[pmus]])
    pace[~(np.ptp(robust.quantiles(standing, 0, 1), axis=0) > _LEAST_TURN / 2)] = 0
    for sign in (1, -1):
        for pmu, start, stop in lasting(sign * pace > _SLOWEST, sign * pace < _SLOWEST / 2):
            paces, rows = robust.median(pace[:, start:stop]), area.clocked(pmus[pmu])
            speed, turn = abs(paces[pmu]), abs(paces[pmu]) * (stop - start)
            slopes, readings = (area.hertz[[rows[0], area.frequency[pmus[pmu]]]] - turning)[:, start:stop]
            slope = robust.median(slopes)
            fast = max(speed, 2 * np.pi * abs(slope)) > _FASTEST  # a pace is blind to whole turns
            # An island's frequency goes with its angle.
            island = fast and 2 * np.sum(abs(readings) < abs(slope) / 4) <= np.sum(slopes == slopes)
            if stop - start < 2 * LASTING or island or turn < _LEAST_TURN:
                continue
            thirds = [robust.median(each) for each in np.array_split(pace[pmu, start:stop], 3)]
            steady = np.ptp(thirds) < speed * (0.5 if turn < _BEYOND_STABILITY else 1.5)
            # A region that swings takes its neighbours along, each a little less. PMUs on one clock turn exactly alike.
            shares = np.delete(paces, pmu) / paces[pmu]
            alone = robust.median(abs(shares)) < 1 / 6 and np.sum((shares > 0.25) & (abs(shares - 1) > 0.03)) < QUORUM
            if steady and alone and area.holds(rows[0], start, stop) and _flows_hold(area, rows, start, stop, turn):
                turns = slope if fast else paces[pmu] / (2 * np.pi)
                error = 1e6 * abs(turns) / chart.nominal[area.frequency[pmus[pmu]]]
                evidence = (
                    f"turns by {360 * turns:+.2f}° a second against the other PMUs, "
                    f"as a clock that errs by {error:.0f} µs a second would"
                )
                start, stop = start * (start > _REACH), stop if stop + _REACH < chart.seconds else chart.seconds
                chart.note("clock_drift", rows[:1], start, stop, evidence)
                area.blank(rows, start - _REACH, stop + _REACH)


def _flows_hold(area: Area, rows: np.ndarray, start: int, stop: int, turn: float) -> bool:
    """Whether a PMU's flows change too little to explain a turn, and do not step at its start as an island's do."""
    fleet, flows = area.chart.fleet, area.standing[rows]
    flows, sizes = flows - flows[0] * fleet.angle[rows, None], fleet.having("vm", "im", "ia")[rows]
    moments = start, stop - 1, max(start - 2 * _REACH, 0), start + 2 * _REACH
    first, last, before, after = (robust.median(flows[:, max(at - _REACH, 0) : at + _REACH]) for at in moments)
    changed = (abs(last - first) > _HELD * turn) | (abs(after - before) > 0.1 + spread(flows[:, start:stop]))
    witnessed = np.isfinite(last - first)[fleet.having("im")[rows]].any()
    return not changed[sizes].any() and (bool(witnessed) or turn > _UNWITNESSED_TURN)


def find_slips(area: Area) -> None:
    """A clock that wanders off and is pulled back, within seconds. The screen knows these, but is dear to ask."""
    chart, fleet, turning = area.chart, area.chart.fleet, area.turning(2)
    if area.votes.sum() < 2:
        return
    apart = abs(area.hertz[area.angle] - turning)
    others = robust.quantiles(apart.T.copy(), 0.7)[0] * (len(apart) >= QUORUM)
    odd = np.any((apart > _SLIP) & (apart > 8 * np.fmax(others, robust.median(apart)[:, None])), axis=0)
    for first, last in spans(robust.moving_sum(odd, 4 * LASTING) > 0):
        tracks = np.where(area.members[:, None], chart.track(slice(None), first, last), np.nan)
        for members, *ticks, returns in find_clock_faults(tracks, fleet):
            start, stop = (first * TICKS + tick for tick in ticks)
            lead, others = members[fleet.having("va")[members]][0], np.setdiff1d(area.lead[area.votes], members)
            pulse = area.pulse[np.r_[lead, others], start:stop]
            pulse = pulse - consensus(pulse[1:], 1)
            size, *theirs = 360 / TICKS * robust.largest(np.nancumsum(pulse, axis=1))
            alone = size > 5 * np.median(theirs) if len(theirs) > 1 else returns
            tied = follows(area.hertz[lead], turning) and 2 * np.pi * robust.median(abs(pulse[0])) < _FASTEST
            if alone and tied and _unfelt(chart, members, lead, start, stop):
                evidence = f"strays by {size:.1f}° from the other PMUs and comes back, while its flows hold"
                chart.note("clock_drift", [lead], start / TICKS, stop / TICKS, evidence)


def _unfelt(chart: Chart, members: np.ndarray, lead: int, start: int, stop: int) -> bool:
    """Whether a PMU has currents, and no magnitude or flow leaves the range that it kept before these ticks."""
    fleet, reach = chart.fleet, LASTING * TICKS
    rows = members[fleet.having("vm", "im", "ia")[members]]
    flows = chart.track(rows) - chart.track(lead) * fleet.angle[rows, None]
    around = flows[:, max(start - reach, 0) : start]
    usual, period = robust.hold(around)[:, -1:], fleet.period[rows, None]
    least, most = robust.quantiles(shortest(around - usual, period), 0.02, 0.98)
    lowest, low, high, highest = robust.quantiles(shortest(flows[:, start:stop] - usual, period), 0, 0.05, 0.95, 1)
    moved = np.fmax(least - low, high - most) > most - least
    dipped = fleet.having("vm")[rows] & (highest - lowest > most - least + _DIP * usual[:, 0])
    return bool(np.isfinite(low)[fleet.angle[rows]].any() and not (moved | dipped).any())
