"""One grid has one frequency. Each PMU tells it twice, as a reading and as its angle's slope, and both on its own clock."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np

from banasdr.prepare.health.chart import LASTING, Chart, Kind, follows, lasting, spread
from banasdr.prepare.health.vitals import TICKS
from banasdr.prepare.screen.clock import find_clock_faults
from banasdr.series import robust
from banasdr.series.angles import shortest
from banasdr.series.gaps import interpolate
from banasdr.series.runs import spans

QUORUM = 3
"""PMUs. Of two that disagree, either may be wrong."""
_BIAS, _LONE_BIAS = 0.0025, 0.004
"""Hertz, with two witnesses and with one. IEEE C37.118.1 allows an error of 0.005, noise included."""
_SLOWEST, _FASTEST = np.radians([0.05, 8])
"""A second. A clock that errs by 2 to 400 parts in a million turns the angles so. Dispatch is slower, an island faster."""
_LEAST_TURN, _UNWITNESSED_TURN = np.radians([5, 20])
_SLIP = 0.5 / 360
"""Turns in one second, against the other PMUs, from which a clock may have slipped."""
_HELD = 0.6
"""Of a turn: the least that a flow changes when the turn is real, across a line at up to 60°."""
_WINDOWS = (50, 120, 480)
"""Seconds in which a shift is sought. It may be a third as long."""
_BANDS = {0.15: 0.9, 0.3: 0.15, 0.6: 0.06}
"""Hertz up to which phases are compared, and the least shift that counts there. Governors delay the slowest swings."""
_FILTER = 0.2
"""Seconds by which a PMU's own filter may delay its frequency."""
_BETTER, _EVIDENCE = 2.5, 13
"""How many times better a shift must fit than none; and the logarithm of that, summed over independent bins."""
_WAVE = 5
"""Seconds in which a change of frequency crosses any grid."""
DEBUG = False


class Area:
    """PMUs that share a frequency. The voters, one to a station, say what it is."""

    def __init__(self, timing: "Timing", pmus: np.ndarray, voters: np.ndarray) -> None:
        self.timing, self.chart, self.pmus, self.voters = timing, timing.chart, pmus, voters
        stations = self.chart.fleet.station
        self.rows = np.flatnonzero(np.isin(stations, stations[timing.lead[pmus]]))

    def consensus(self, series: np.ndarray, quorum: int = QUORUM) -> np.ndarray:
        """Of (voter, time) values: their median, where there are enough."""
        return np.where((series == series).sum(axis=0) >= quorum, robust.median(series.T.copy()), np.nan)

    def holds(self, row: int, start: int, stop: int) -> bool:
        """Whether an angle wanders with a quorum of the area's, and so is on the same grid."""
        span = slice(max(start, 0), stop)
        return follows(self.timing.hertz[row, span], self.consensus(self.timing.hertz[self.timing.angle[self.voters], span]))

    @cached_property
    def standing(self) -> np.ndarray:
        """(channel of `rows`, second): an angle against the area's, in radians and unwrapped; a magnitude's logarithm."""
        chart, rows, lead = self.chart, self.rows, self.timing.angle[self.voters]
        fleet, standing = chart.fleet, np.log(np.where(chart.live[rows], abs(chart.level[rows]), np.nan))
        standing[fleet.having("f", "rocof")[rows]] = np.nan
        angles = rows[fleet.angle[rows]]
        leads = np.searchsorted(angles, lead[lead >= 0])
        if not len(leads):
            standing[fleet.angle[rows]] = np.nan
            return standing
        turns = chart.track(angles) / fleet.period[angles, None].astype(np.float32)
        common = self.consensus(shortest(np.diff(turns[leads], prepend=np.nan), 1.0), 1)
        turns = (turns - np.nan_to_num(common).cumsum(dtype=float)).reshape(len(angles), -1, TICKS)
        some = np.fmax.reduce(turns, axis=-1)
        level = some + robust.median(shortest(turns - some[..., None], 1.0))
        # The common angle loses count in a blackout, and wanders a little. The voters' own levels put that right.
        moves = shortest(robust.steps(level[leads]), 1.0)
        moves[:, 1:][np.isnan(level[leads, :-1]) & (level[leads, :-1] == level[leads, :-1]).any(axis=0)] = np.nan
        level -= np.nan_to_num(self.consensus(moves, 1)).cumsum()
        path = np.nan_to_num(shortest(robust.steps(level), 1.0)).cumsum(axis=1)
        standing[fleet.angle[rows]] = 2 * np.pi * (path + 0 * level)
        return standing


class Timing:
    def __init__(self, chart: Chart) -> None:
        self.chart, fleet = chart, chart.fleet
        self.pulse = np.full((len(chart.channels) + 1, chart.seconds * TICKS), np.nan, np.float32)
        """(channel, tick): hertz off nominal, by a frequency or by an angle's slope. Row -1 stands for no channel."""
        angles, hertz = np.flatnonzero(fleet.angle), np.flatnonzero(fleet.having("f"))
        self.pulse[angles] = chart.pulse(angles)
        self.pulse[hertz] = chart.track(hertz) - chart.nominal[hertz, None]
        self.hertz = robust.mean(self.pulse.reshape(len(self.pulse), -1, TICKS))
        """The same by the second."""
        self.frequency, self.angle = _pmus(chart)
        """For each PMU, the channels that tell its time."""
        self.lead = np.where(self.angle < 0, self.frequency, self.angle)
        self.areas = self._areas()

    def told(self, pmus: np.ndarray) -> np.ndarray:
        reading = self.hertz[self.frequency[pmus]]
        return np.where(reading == reading, reading, self.hertz[self.angle[pmus]])

    def blank(self, rows: np.ndarray, start: int, stop: int) -> None:
        self.chart.blank(rows, start, stop)
        start = max(start - 1, 0)
        self.hertz[rows, start : stop + 1] = self.pulse[rows, start * TICKS : (stop + 1) * TICKS] = np.nan

    def clocked(self, pmu: int) -> np.ndarray:
        """A PMU's channels, with its lead first: its station's or, if that holds several, its terminal's."""
        fleet, lead = self.chart.fleet, self.lead[pmu]
        rows = fleet.stations[fleet.station[lead]]
        if np.count_nonzero(fleet.station[self.lead] == fleet.station[lead]) > 1:
            rows = rows[[fleet.channels[row].terminal == fleet.channels[lead].terminal for row in rows]]
        return np.r_[lead, rows[rows != lead]]

    def _areas(self) -> list[Area]:
        """An archive may span several grids. A PMU that is like no others is examined against the largest."""
        pmus, stations = np.arange(len(self.lead)), [self.chart.channels[row].station for row in self.lead]
        votes = np.array([not station or stations.index(station) == pmu for pmu, station in enumerate(stations)], bool)
        low, middle, high = robust.quantiles(told := self.told(pmus), 0.05, 0.5, 0.95)[..., None]
        wander = np.nan_to_num(told.clip(low, high) - middle)
        wander /= np.linalg.norm(wander, axis=1, keepdims=True)
        alike, cores, left = wander @ wander.T > 0.7, [], np.ones(len(pmus), bool)
        while left.any() and (counts := (alike & left & votes).sum(axis=1) * left).max() >= QUORUM:
            cores.append(alike[counts.argmax()] & left)
            left &= ~cores[-1]
        home = np.zeros(len(pmus), int)
        for number, core in enumerate(cores):
            home[np.isin(stations, np.array(stations)[core & votes]) & (home == 0)] = number
        found = [Area(self, pmus[home == k], pmus[(home == k) & core & votes]) for k, core in enumerate(cores or [left])]
        return [area for area in found if len(area.pmus)]


def _pmus(chart: Chart) -> np.ndarray:
    """Each frequency with its voltage's angle, and the angle of each station that has none. -1 for what one lacks."""
    fleet, pairs, readings = chart.fleet, list[tuple[int, int]](), chart.live.sum(axis=1)
    volts, hertz = fleet.having("va") & fleet.angle & (readings > 0), fleet.having("f")
    for members in fleet.stations:
        angles = members[volts[members]].tolist()
        nameless = not chart.channels[members[0]].station
        for row in members[hertz[members]].tolist() or [-1]:
            own = [k for k in angles if chart.channels[k].terminal == chart.channels[row].terminal and row >= 0]
            anyones = [] if nameless and hertz[members].sum() > 1 else angles
            pairs.append((row, max(own or anyones or [-1], key=readings.__getitem__)))
    return np.array([pair for pair in pairs if max(pair) >= 0], int).reshape(-1, 2).T


def find_signs(area: Area) -> None:
    """An angle turns forwards when the frequency is above nominal."""
    timing, chart = area.timing, area.chart
    grid, witness = area.consensus(timing.told(area.voters)), np.full(timing.hertz.shape, np.nan)
    witness[area.rows] = grid
    for pmu in area.pmus:
        rows, own = timing.clocked(pmu), timing.hertz[timing.frequency[pmu]]
        witness[rows[chart.fleet.angle[rows]]] = np.where(own == own, own, grid)
    along, against = abs(timing.hertz - witness), abs(timing.hertz + witness)
    for row, start, stop in lasting(against < along / 2, along < against / 2):
        own, other = timing.hertz[row, start:stop], witness[row, start:stop]
        mirrored = follows(-own, other) and spread(own + other) < 0.3 * spread(own - other)
        if mirrored and not follows(own, grid[start:stop]):
            furthest = np.nanargmax(np.where(against < along / 2, along, np.nan)[row, start:stop])
            at = f"{1e3 * own[furthest]:+.1f} mHz off nominal when the frequency is {1e3 * other[furthest]:+.1f} mHz off"
            kind: Kind = "angle_sign" if chart.fleet.angle[row] else "frequency_sign"
            chart.note(kind, [row], start, stop, f"{'turns the wrong way' if kind == 'angle_sign' else 'is mirrored'}: {at}")
            seen = np.flatnonzero(along[row] < against[row] / 2)  # near nominal, the sign does not show
            timing.blank(np.array([row]), seen[seen < start].max(initial=0), seen[seen >= stop].min(initial=chart.seconds))


def find_shifts(area: Area) -> None:
    """A wrong stamp delays every part of the spectrum alike. The grid delays a swing or two, each by its own amount."""
    timing, chart = area.timing, area.chart
    if len(area.voters) < QUORUM or chart.seconds < 2 * LASTING:
        return
    pulse, votes = timing.pulse[timing.lead[area.pmus]], np.isin(area.pmus, area.voters)
    seconds = pulse.reshape(len(pulse), -1, TICKS)
    off = abs(seconds - robust.median(seconds)[..., None]).reshape(pulse.shape)
    pulse[off > 8 * robust.quantiles(off, 0.9)[0][:, None] + _BIAS] = np.nan  # a jump would drown every bin
    wander = pulse[votes] - np.nan_to_num(robust.median(pulse[votes] - area.consensus(pulse[votes], 1)))[:, None]
    grid, done = area.consensus(wander, 2), np.zeros((len(pulse), chart.seconds), bool)
    for _, pmu, lag, start, stop in sorted(_delays(pulse, grid, votes), reverse=True):
        rows = timing.clocked(area.pmus[pmu])
        if abs(lag) > _FILTER * (not chart.fleet.angle[rows[0]]) and not done[pmu, start:stop].any():
            start, stop = _extent(pulse[pmu], grid, lag, start, stop)
            if stop - start >= LASTING:
                how = f"about {abs(lag):.1f} s {'after' if lag > 0 else 'before'} the other PMUs"
                chart.note("time_shift", rows[:1], start, stop, f"shows the grid's swings {how}")
                timing.blank(rows, start - LASTING, stop + LASTING)
                done[pmu, start:stop] = True


def _delays(pulse: np.ndarray, grid: np.ndarray, votes: np.ndarray) -> Iterator[tuple[float, int, float, int, int]]:
    """The evidence, PMU, lag and seconds of each window whose phases fit the grid's far better with a lag.

    Each frequency bin has one say, however strong it is.
    """
    series, ticks = np.vstack([pulse, grid]), len(grid)
    seen, moves = series == series, np.diff(interpolate(series.T).T, prepend=np.nan)
    # An event does reach some PMUs late, so it is turned down until it says no more than the calm around it.
    stir = robust.moving_sum(np.nan_to_num(moves).reshape(len(moves), -1, TICKS).sum(axis=-1) ** 2, _WAVE)
    gain = np.fmin(3 * robust.quantiles(np.where(stir > 0, stir, np.nan), 0.3)[0][:, None] / stir, 1) ** 0.5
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
            odd = np.flatnonzero(plain > max(1.3 * np.sort(usual)[len(usual) // 2], least * band))
            turns = np.pad(np.exp(1j * np.angle(theirs[odd] / theirs[-1])), ((0, 0), (2, 0)))
            lags = shortest(np.fft.irfft(turns, 2 * length).argmax(axis=1), 2 * length) / (2 * TICKS)
            for pmu, lag in zip(odd, lags, strict=True):
                if not least < abs(lag) < length / TICKS / 3:
                    continue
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
                if DEBUG and evidence > 8 and better>1.8: print(pmu, length, window, band, round(lag,2), round(better,1), round(evidence,1), np.round(halves,1))
                if better > _BETTER and min(halves) > _BETTER / 2 and evidence > _EVIDENCE:
                    yield evidence, pmu, tried[best[0]], *frames[[0, -1]] // TICKS


def _spectra(pieces: np.ndarray) -> np.ndarray:
    return np.fft.rfft((pieces - pieces.mean(axis=-1, keepdims=True)) * np.hanning(pieces.shape[-1]))


def _misfit(ratios: np.ndarray) -> np.ndarray:
    """How far two spectra's phases lie apart, on average, in radians."""
    return abs(np.angle(ratios)).sum(axis=-1) / ratios.shape[-1]


def _extent(own: np.ndarray, grid: np.ndarray, lag: float, first: int, last: int) -> tuple[int, int]:
    """The span around a window in which a frequency is the grid's, delayed. Empty unless that holds throughout."""
    time = np.arange(len(own))
    series = np.array([own, grid, np.interp(time - lag * TICKS, time, grid, np.nan, np.nan)])
    ours, plain, delayed = robust.mean(series.reshape(3, -1, TICKS))
    noise, seen = robust.quantiles(abs(ours - delayed), 0.3)[0] + 1e-6, np.flatnonzero(ours == ours)
    gain = np.log((abs(ours - plain) + noise) / (abs(ours - delayed) + noise))
    if any(robust.mean(part) < 0.1 for part in np.array_split(gain[first:last], 3)):
        return 0, 0
    inside = (first + last) // 2
    gain = np.r_[0, np.nan_to_num(gain, nan=1e-6).clip(-1, 1).cumsum()]
    start, stop = max(gain[: inside + 1].argmin(), seen[0]), min(inside + gain[inside:].argmax(), seen[-1] + 1)
    return (start, stop) if stop > start and follows(ours[start:stop], delayed[start:stop]) else (0, 0)


def find_biases(area: Area) -> None:
    timing, chart = area.timing, area.chart
    pmus = area.pmus[timing.frequency[area.pmus] >= 0]
    reading, slope = timing.hertz[timing.frequency[pmus]], timing.hertz[timing.angle[pmus]]
    grid, turning = area.consensus(timing.told(area.voters)), area.consensus(timing.hertz[timing.angle[area.voters]])
    own = (slope == slope).sum(axis=1) >= LASTING
    witness = np.where(own[:, None], slope, grid)
    for sign in (1, -1):
        excess = sign * (reading - witness)
        for pmu, start, stop in lasting(excess > _BIAS, excess < _BIAS * 2 / 3):
            span = slice(start, stop)
            bias = robust.median(excess[pmu, span])
            steady = spread(excess[pmu, span]) < bias and follows(reading[pmu, span], witness[pmu, span])
            steady |= own[pmu] and follows(slope[pmu, span], grid[span])
            steady &= bias * (stop - start) > (2 * _FILTER if own[pmu] else _WAVE) * np.ptp(robust.quantiles(witness[pmu, span], 0, 1))
            least = _BIAS if own[pmu] and not np.isnan(turning[span]).all() else _LONE_BIAS
            if steady and bias > least and not abs(robust.median((slope[pmu] - turning)[span])) > bias / 2:  # or the angle is at fault
                against = "its own angle's slope" if own[pmu] else "the other PMUs"
                evidence = f"reads {1e3 * bias:.1f} mHz {'above' if sign > 0 else 'below'} {against}"
                chart.note("frequency_bias", [timing.frequency[pmus[pmu]]], start, stop, evidence)


def find_drifts(area: Area) -> None:
    """A free clock turns a PMU's angles steadily against all others. Power cannot do that without flowing."""
    timing, chart, reach = area.timing, area.chart, 3
    pmus = area.pmus[timing.angle[area.pmus] >= 0]
    if np.isin(pmus, area.voters).sum() < QUORUM or chart.seconds <= 2 * reach:
        return
    standing = area.standing[area.rows.searchsorted(timing.angle[pmus])]
    pace = np.full(standing.shape, np.nan)
    pace[:, reach:-reach] = (standing[:, 2 * reach :] - standing[:, : -2 * reach]) / (2 * reach)
    pace -= area.consensus(pace[np.isin(pmus, area.voters)])
    for sign in (1, -1):
        for pmu, start, stop in lasting(sign * pace > _SLOWEST, sign * pace < _SLOWEST / 2):
            paces = robust.median(pace[:, start:stop])
            speed, rows = abs(paces[pmu]), timing.clocked(pmus[pmu])
            turn, halves = speed * (stop - start), [robust.median(each) for each in np.array_split(pace[pmu, start:stop], 3)]
            steady = np.ptp(halves) < speed * (0.5 if turn < _UNWITNESSED_TURN else 1.5)
            # A region that swings takes its neighbours along, each a little less. PMUs on one clock turn exactly alike.
            shares = np.delete(paces, pmu) / paces[pmu]
            along = np.count_nonzero((shares > 0.25) & (abs(shares - 1) > 0.03))
            alone = robust.median(abs(shares)) < 1 / 6 and along < QUORUM
            flows = area.standing[area.rows.searchsorted(rows)]
            flows = (flows - flows[0] * chart.fleet.angle[rows, None])[chart.fleet.having("vm", "im", "ia")[rows]]
            first, last, before, after = (
                robust.median(flows[:, max(at - 3, 0) : at + 3]) for at in (start, stop - 1, max(start - 5, 0), start + 7)
            )
            held = not (abs(last - first) > _HELD * turn).any() and not (abs(after - before) > 0.1 + spread(flows[:, start:stop])).any()
            witnessed = (chart.live[rows, start:stop].any(axis=1) & chart.fleet.having("im", "p")[rows]).any()
            if steady and alone and held and area.holds(rows[0], start, stop) and speed < _FASTEST and turn > (_LEAST_TURN if witnessed else _UNWITNESSED_TURN):
                error = 1e6 * speed / (2 * np.pi * chart.nominal[timing.frequency[pmus[pmu]]])
                evidence = (
                    f"turns by {np.degrees(paces[pmu]):+.2f}° a second against the other PMUs, "
                    f"as a clock that errs by {error:.0f} µs a second would"
                )
                chart.note("clock_drift", rows[:1], start * (start > reach), stop + reach * (stop + reach >= chart.seconds), evidence)
                timing.blank(rows, start - reach, stop + reach)


def find_slips(area: Area) -> None:
    """A clock that wanders off and is pulled back, within seconds. The screen knows these, but is dear to ask."""
    timing, chart, fleet = area.timing, area.chart, area.chart.fleet
    if len(area.voters) < 2:
        return
    slopes = timing.hertz[timing.angle[area.pmus]]
    apart = abs(slopes - area.consensus(timing.hertz[timing.angle[area.voters]], 2))
    usual = np.fmax(robust.median(apart.T.copy()) * (len(apart) >= QUORUM), robust.median(apart)[:, None])
    odd = np.any((apart > _SLIP) & (apart > 8 * usual), axis=0)
    for first, last in spans(robust.moving_sum(odd, 4 * LASTING) > 0):
        tracks = np.full((len(fleet.channels), (last - first) * TICKS), np.nan, np.float32)
        tracks[area.rows] = chart.track(area.rows, first, last)
        for members, *ticks, returns in find_clock_faults(tracks, fleet):
            start, stop = (first * TICKS + tick for tick in ticks)
            lead, others = members[fleet.having("va")[members]][0], np.setdiff1d(timing.lead[area.voters], members)
            pulse = timing.pulse[np.r_[lead, others], start:stop]
            size, *theirs = 360 / TICKS * robust.largest(np.nancumsum(pulse - area.consensus(pulse[1:], 1), axis=1))
            alone = size > 5 * np.median(theirs) if len(theirs) > 1 else returns
            if alone and _unfelt(chart, members, lead, start, stop):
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
    low, high = robust.quantiles(shortest(flows[:, start:stop] - usual, period), 0.05, 0.95)
    return bool((low == low)[fleet.angle[rows]].any() and not (np.fmax(least - low, high - most) > most - least).any())
