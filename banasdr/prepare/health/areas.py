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
    """PMUs that share a frequency. Those with `votes`, one to a station, say what it is."""

    def __init__(self, chart: Chart, pulse: np.ndarray, hertz: np.ndarray, pmus: np.ndarray, votes: np.ndarray) -> None:
        self.chart, self.votes, self.pulse, self.hertz = chart, votes, pulse, hertz
        """Hertz off nominal, by a frequency or an angle's slope: (channel, tick) and (channel, second)."""
        self.frequency, self.angle, self.lead = pmus
        """For each PMU, the channels that tell its time, and the better of them. Row -1 stands for no channel."""
        self.members = np.isin(chart.fleet.station, chart.fleet.station[self.lead])

    def grid(self) -> np.ndarray:
        """The frequency in each second."""
        return consensus(_told(self.hertz, self.frequency[self.votes], self.angle[self.votes]))

    def turning(self, quorum: int = QUORUM) -> np.ndarray:
        """The same by the angles alone."""
        return consensus(self.hertz[self.angle[self.votes]], quorum)

    def holds(self, row: int, start: int, stop: int) -> bool:
        """Whether an angle wanders with a quorum of the area's, and so is on the same grid."""
        return follows(self.hertz[row, max(start, 0) : stop], self.turning()[max(start, 0) : stop])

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

    @cached_property
    def standing(self) -> np.ndarray:
        """(channel, second): a member's angle against the area's, in unwrapped radians, or else its logarithm."""
        chart, fleet = self.chart, self.chart.fleet
        sized = self.members & ~fleet.angle & ~fleet.having("f", "rocof")
        standing = np.log(np.where(chart.live & sized[:, None], abs(chart.level), np.nan))
        angles = np.flatnonzero(self.members & fleet.angle)
        if not len(leads := np.searchsorted(angles, self.angle[self.votes & (self.angle >= 0)])):
            return standing
        turns = chart.turns(angles)
        common = consensus(shortest(np.diff(turns[leads], prepend=np.nan), 1.0), 1)
        turns = (turns - np.nan_to_num(common).cumsum(dtype=float)).reshape(len(angles), -1, TICKS)
        some = np.fmax.reduce(turns, axis=-1)
        level = some + robust.median(shortest(turns - some[..., None], 1.0))
        # The common angle loses count in a blackout, and wanders a little. The voters' own levels put that right.
        moves = shortest(robust.steps(level[leads]), 1.0)
        moves[:, 1:][np.isnan(level[leads, :-1]) & (level[leads, :-1] == level[leads, :-1]).any(axis=0)] = np.nan
        level -= np.nan_to_num(consensus(moves, 1)).cumsum()
        path = np.nan_to_num(shortest(robust.steps(level), 1.0)).cumsum(axis=1)
        standing[angles] = 2 * np.pi * (path + 0 * level)
        return standing


def consensus(series: np.ndarray, quorum: int = QUORUM) -> np.ndarray:
    """Of (voter, time) values: their median, where there are enough."""
    middle = robust.quantiles(series.T.copy(), 0.499, 0.501).sum(axis=0) / 2
    return np.where((series == series).sum(axis=0) >= quorum, middle, np.nan)


def find_areas(chart: Chart) -> list[Area]:
    """An archive may span several grids. A PMU that is like no others is examined against the largest."""
    pulse = np.full((len(chart.channels) + 1, chart.seconds * TICKS), np.nan, np.float32)
    angles, readings = np.flatnonzero(chart.fleet.angle), np.flatnonzero(chart.fleet.having("f"))
    pulse[angles], pulse[readings] = chart.pulse(angles), chart.track(readings) - chart.nominal[readings, None]
    hertz, pmus = robust.mean(pulse.reshape(len(pulse), -1, TICKS)), _pmus(chart)
    stations = [chart.channels[lead].station for lead in pmus[-1]]
    votes = np.array([not station or stations.index(station) == pmu for pmu, station in enumerate(stations)], bool)
    low, middle, high = robust.quantiles(told := _told(hertz, *pmus[:2]), 0.05, 0.5, 0.95)[..., None]
    wander = np.nan_to_num(told.clip(low, high) - middle)
    wander /= np.linalg.norm(wander, axis=1, keepdims=True)
    alike, cores, left = wander @ wander.T > 0.7, [], np.ones(len(stations), bool)
    while left.any() and (counts := (alike & left & votes).sum(axis=1) * left).max() >= QUORUM:
        cores.append(alike[counts.argmax()] & left & votes)
        left &= ~alike[counts.argmax()]
    home = np.zeros(len(stations), int)
    for number, core in enumerate(cores):
        home[np.isin(stations, np.array(stations)[core]) & (home == 0)] = number
    found = ((home == number, core) for number, core in enumerate(cores or [votes]))
    return [Area(chart, pulse, hertz, pmus[:, own], core[own]) for own, core in found if own.any()]


def _told(hertz: np.ndarray, frequency: np.ndarray, angle: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(hertz[frequency]), hertz[angle], hertz[frequency])


def _pmus(chart: Chart) -> np.ndarray:
    """Each frequency with its voltage's angle, and the angle of each station that has none; as in an `Area`."""
    fleet, pmus, readings = chart.fleet, list[tuple[int, int, int]](), chart.live.sum(axis=1)
    volts, hertz = fleet.having("va") & fleet.angle & (readings > 0), fleet.having("f")
    for members in fleet.stations:
        angles = members[volts[members]].tolist()
        anyones = angles if chart.channels[members[0]].station or hertz[members].sum() <= 1 else []
        for row in members[hertz[members]].tolist() or [-1]:
            own = [k for k in angles if chart.channels[k].terminal == chart.channels[row].terminal and row >= 0]
            angle = max(own or anyones or [-1], key=readings.__getitem__)
            pmus.append((row, angle, row if angle < 0 else angle))
    return np.array([pmu for pmu in pmus if max(pmu) >= 0], int).reshape(-1, 3).T
