"""Which PMUs share a grid, and what they agree on. Each tells the frequency twice: as a reading, and by its angle."""

from functools import cached_property

import numpy as np

from banasdr.prepare.health.chart import Chart, follows
from banasdr.prepare.health.vitals import TICKS
from banasdr.series import robust
from banasdr.series.angles import shortest

QUORUM = 3
"""PMUs. Of two that disagree, either may be wrong."""


class Area:
    """PMUs that share a frequency. The voters, one to a station, say what it is."""

    def __init__(self, timing: "Timing", pmus: np.ndarray, voters: np.ndarray) -> None:
        self.timing, self.chart, self.pmus, self.voters = timing, timing.chart, pmus, voters
        stations = self.chart.fleet.station
        self.rows = np.flatnonzero(np.isin(stations, stations[timing.lead[pmus]]))

    def consensus(self, series: np.ndarray, quorum: int = QUORUM) -> np.ndarray:
        """Of (voter, time) values: their median, where there are enough."""
        middle = robust.quantiles(series.T.copy(), 0.499, 0.501).sum(axis=0) / 2
        return np.where((series == series).sum(axis=0) >= quorum, middle, np.nan)

    def holds(self, row: int, start: int, stop: int) -> bool:
        """Whether an angle wanders with a quorum of the area's, and so is on the same grid."""
        span = slice(max(start, 0), stop)
        return follows(
            self.timing.hertz[row, span], self.consensus(self.timing.hertz[self.timing.angle[self.voters], span])
        )

    @cached_property
    def standing(self) -> np.ndarray:
        """(channel of `rows`, second): an angle against the area's, in unwrapped radians, or a logarithm."""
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
        found = [
            Area(self, pmus[home == k], pmus[(home == k) & core & votes]) for k, core in enumerate(cores or [left])
        ]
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
