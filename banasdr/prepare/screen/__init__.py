"""Decide which readings are bad, before any model sees them. Detectors propose, and one veto has the last word."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel
from banasdr.flags import CLEARLY_BAD, DOUBTFUL, Reason
from banasdr.prepare.discrete import find_discrete
from banasdr.prepare.screen.chance import smooth_runs
from banasdr.prepare.screen.clock import ClockFault, find_clock_faults
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.gross import find_gross_errors
from banasdr.prepare.screen.lasting import find_noise, find_offsets, in_flicker, outlasting
from banasdr.prepare.screen.neighbours import CONTEXT, FlatSeries
from banasdr.prepare.screen.scrambled import find_scrambled, find_slips
from banasdr.prepare.screen.stalls import HORIZON, find_frozen, find_zeros
from banasdr.prepare.screen.veto import BRIEFEST_EVENT, SETTLING, SUSPECT, Veto
from banasdr.series import robust
from banasdr.series.angles import periods
from banasdr.series.axes import Codes, Values

__all__ = ["CONTEXT", "Screening", "screen", "vetoed"]

CERTAIN = 0.999
_NEGLIGIBLE = 0.02
"""A smaller probability is reported as zero."""


class Screening(NamedTuple):
    probability: Values
    """That the reading is bad, as float32. Zero where there is no reading."""
    reason: Codes
    """A `flags.Reason` as uint8, wherever the probability is above zero."""


def screen(values: Values, channels: Sequence[Channel], rate: float, *, live: bool = False) -> Screening:
    """Judge raw readings, with wrapped angles and NaN gaps, at `rate` frames a second.

    In a `live` stream a clock fault is only doubted, since its start has been passed on before its end is seen.
    """
    verdicts = Screening(np.zeros(values.shape[::-1], np.float32), np.zeros(values.shape[::-1], np.uint8))
    if (discrete := find_discrete(values, channels)).any():  # a jump is all that such a channel does
        found = screen(values[:, ~discrete], list(compress(channels, ~discrete)), rate, live=live)
        verdicts.probability[~discrete], verdicts.reason[~discrete] = found.probability.T, found.reason.T
    elif values.size:
        with np.errstate(all="ignore"):  # NaN stands for what cannot be known, and fails every test
            _judge(_cells(values, fleet := Fleet(channels)), fleet, rate, live, verdicts)
    return Screening(verdicts.probability.T, verdicts.reason.T)


def vetoed(values: Values, channels: Sequence[Channel], probability: Values) -> Values:
    """A model's own probabilities, brought down to a doubt wherever the veto keeps the reading.

    Nothing can come back at a recording's ends. But where errors are rife, chance puts some there too, so a brief run
    is judged as if the readings went on in a mirror. A run that is smooth is no gross error, and bears witness.
    """
    suspects = np.where(smooth_runs(values, probability >= SUSPECT, periods(channels)), 0, probability)
    frames, pad = len(values), ((BRIEFEST_EVENT + SETTLING,) * 2, (0, 0))
    passes = _findings(values, channels, suspects)[0]
    brief = np.minimum(np.arange(frames), np.arange(frames)[::-1])[:, None] < BRIEFEST_EVENT
    if (brief & (suspects >= CLEARLY_BAD)).any():
        mirrored = _findings(np.pad(values, pad, "reflect"), channels, np.pad(suspects, pad, "reflect"))
        passes |= brief & (mirrored[0] & mirrored[1])[pad[0][0] :][:frames]
    return _overruled(probability, passes)


def _findings(values: Values, channels: Sequence[Channel], probability: Values) -> np.ndarray:
    """Where the veto passes a suspect, and where it does so because errors are rife."""
    cells, found = _cells(values, fleet := Fleet(channels)), np.zeros((2, *values.shape), bool)
    channel, frame = np.nonzero((probability.T >= SUSPECT) & (cells.grid == cells.grid))
    with np.errstate(all="ignore"):
        findings = Veto(cells, fleet, at := cells.name(channel, frame)).findings()
        passes = findings.passes & ~in_flicker(find_noise(cells.grid, fleet), cells, at)
    found[:, frame, channel] = passes, findings.by_chance
    return found


def _cells(values: np.ndarray, fleet: Fleet) -> FlatSeries:
    cells = FlatSeries(values.T, fleet.period)
    np.clip(cells.flat, -1e30, 1e30, out=cells.flat)  # room for sums and squares
    return cells


def _judge(cells: FlatSeries, fleet: Fleet, rate: float, live: bool, verdicts: Screening) -> None:
    """The plainest faults go first, and each is taken out so that it hides no subtler one."""
    seen = cells.grid == cells.grid

    def mark(where: tuple, probability: float | np.ndarray, reason: Reason | np.ndarray) -> None:
        stronger = seen[where] & (probability > verdicts.probability[where])
        verdicts.probability[where] = np.where(stronger, probability, verdicts.probability[where])
        verdicts.reason[where] = np.where(stronger, reason, verdicts.reason[where])

    (scrambled, sure), slips = find_scrambled(cells, fleet), find_slips(cells.grid, fleet)
    in_run = np.isin(scrambled, np.r_[scrambled - 1, scrambled + 1])
    mark(cells.place(scrambled), np.where(sure, CERTAIN, DOUBTFUL), np.where(in_run, Reason.BURST, Reason.SPIKE))
    mark(slips, DOUBTFUL, Reason.BURST)
    cells.flat[scrambled] = cells.grid[slips] = np.nan

    stalls = [*find_zeros(cells.grid, fleet, rate), *find_frozen(cells.grid, fleet)]
    for members, start, stop, reason, returns, _ in stalls:
        if returns or stop - start >= BRIEFEST_EVENT:  # a zero or two may yet prove to be a gross error
            mark((members, slice(start, stop)), DOUBTFUL, reason)
        if returns or stop - start >= HORIZON:  # a later block cannot tell whether a long one returns
            cells.grid[members, start:stop] = np.nan

    episodes = list(find_noise(cells.grid, fleet))  # before the networks take some of it out
    at, probability, passes = find_gross_errors(cells, fleet, rate)
    passes &= ~in_flicker(episodes, cells, at, outlasting(episodes, cells, at[probability >= CLEARLY_BAD]))
    free = verdicts.probability[cells.place(at)] == 0
    at, probability = at[free], _overruled(probability, passes)[free]
    suspect = probability >= SUSPECT
    runs = np.cumsum((np.diff(at, prepend=0) > BRIEFEST_EVENT) | ~suspect | ~np.roll(suspect, 1))
    kinds = np.where(np.bincount(runs)[runs] < BRIEFEST_EVENT, Reason.SPIKE, Reason.BURST)
    mark(cells.place(at), np.where(probability > _NEGLIGIBLE, np.minimum(probability, CERTAIN), 0), kinds)
    cells.flat[at[probability >= CLEARLY_BAD]] = np.nan

    faults = list(find_clock_faults(cells.grid, fleet))
    veto = Veto(cells, fleet, at[suspect])
    for members, start, stop, reason, returns, declared in stalls:
        # A bus may be felt only as it dies. Nothing real stops its noise, so one edge of a freeze is felt by chance.
        edges = (start, stop) if reason == Reason.FROZEN and stop < min(cells.frames, start + HORIZON) else (start,)
        bad = declared or veto.passes_device(members, returns, *edges)
        mark((members, slice(start, stop)), CERTAIN if bad else DOUBTFUL, reason)
    for noise, mates, real, garbage in episodes:
        channel, frames, _, returns, _ = noise
        # Where the networks have told errors from readings, they judge the rest. What others felt is an event's noise.
        judged = np.isnan(cells.grid[mates[:, None], frames])[seen[mates[:, None], frames]].any()
        judged = judged and not noise.is_wild(~np.isnan(cells.grid[channel, frames]))
        if garbage and not live and veto.passes_device(fleet.stations[fleet.station[channel]], returns, frames[0]):
            mark((channel, frames), CERTAIN, Reason.BURST)
        if garbage or (not (real or judged) and veto.passes_device(mates, True, frames[0])):
            mark((channel, slice(frames[0], frames[-1] + 1)), DOUBTFUL, Reason.BURST)
    for fault in faults:
        bad = veto.passes_device(fault.members, fault.returns, fault.start) and not live
        mark(_touched(fault, cells, fleet, at), CERTAIN if bad else DOUBTFUL, Reason.CLOCK_FAULT)
    for channel, start, stop, kind in find_offsets(cells, fleet, at[probability < CLEARLY_BAD]):
        mark((channel, slice(start, stop)), DOUBTFUL, kind)


def _overruled(probability: np.ndarray, passes: np.ndarray) -> np.ndarray:
    return np.where((probability >= CLEARLY_BAD) & ~passes, DOUBTFUL, probability)


def _touched(fault: ClockFault, cells: FlatSeries, fleet: Fleet, odd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The PMU's angles throughout, and the jolts that their jumps give its frequency and ROCOF."""
    members, start, stop, returns = fault
    jolted = members[fleet.having("f", "rocof")[members], None]
    edges = np.add.outer([start, stop], np.arange(-SETTLING, SETTLING + 1)).clip(0, cells.frames - 1).ravel()
    edges = edges if returns else np.union1d(edges, np.arange(start, stop))  # a doubted one may jump anywhere
    around = cells.grid[jolted[:, 0], max(start - 30, 0) : stop + 30]
    low, middle, high = robust.quantiles(around, 0.1, 0.5, 0.9)[..., None]
    jolts = cells.name(jolted, edges)[abs(cells.grid[jolted, edges] - middle) > 2 * (high - low)]
    angles = cells.name(members[fleet.angle[members], None], np.arange(start, stop))
    return cells.place(np.union1d(angles, np.intersect1d(jolts, odd)))
