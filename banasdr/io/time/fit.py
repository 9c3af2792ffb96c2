"""Whether a grid that was inferred from the stamps can be believed. Losses are irregular, and misreadings are not."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from banasdr.errors import InputError

RATES = (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 24, 25, 30, 40, 48, 50, 60, 100, 120, 200, 240)
ASK_RATE, OR_ROW_ORDER = "give the frames per second with --rate", "or read a file in row order with --time none"
STEADY_STEPS = 10
"""So many like steps in a row are a rate, and no accident."""
MOST_INVENTED = 120
"""Frames. A stretch at a lower rate that lacks no more is taken for a regular loss, unless it is much of the file."""
_STARTS = [*np.c_[0.001:1:0.1, 0.001:1:0.1], *product((0.499, 0.501), repeat=2), (0.5, 0.5)]
_CLOCKS = np.array([*((*start, 1e-6) for start in _STARTS), (0, 0, 0.12), (0.5, 0.5, 0.12)]).T
"""The share of their step by which even and odd stamps start early, and their jitter in frames."""
_DAMAGE = np.array([*product((0.001, 0.01, 0.04, 0.08, 0.13, 0.2, 0.3, 0.45, 0.6), (0.002, 0.1, 0.8))]).T
"""The share of the rows that are lost at random, and of the stamps that an outage cuts."""
_REPEATS, _WEIGHED = 0.03, 200
"""The chance of a row too many, and the most stamps that are weighed."""


def spell(moment: np.generic) -> str:
    if isinstance(moment, np.datetime64):
        return str(moment.astype("datetime64[s]"))
    return f"{moment / np.timedelta64(1, 's') if isinstance(moment, np.timedelta64) else moment:g} s"


def check_steady(stamps: NDArray[np.int64], times: NDArray, rate: float, frames: int) -> None:
    """Refuse sorted stamps that hold a stretch at another rate. `times` are the same, as they came."""
    rows = np.flatnonzero(np.r_[True, np.diff(stamps) > 0])
    hops = np.diff(stamps[rows]) * (rate / 1e9)
    if not (off := np.abs(hops - 1) > 0.03).any():
        return
    alike = off[1:] & off[:-1] & ((hops[1:] > 1) == (hops[:-1] > 1)) & (np.abs(hops[1:] / hops[:-1] - 1) < 0.35)
    starts = np.flatnonzero(np.r_[True, ~alike])
    steps, lacking = np.diff(np.r_[starts, hops.size]), np.add.reduceat(hops - 1, starts)
    # A loss takes whole frames. Steps that slip off the grid, however few frames they lack, are another rate.
    slip = np.minimum(
        np.add.reduceat(np.abs(hops - np.rint(hops)), starts), np.abs(lacking - steps * np.rint(lacking / steps))
    )
    changed = (steps >= STEADY_STEPS) & ((slip > 1.5) | (lacking < -2) | (lacking > min(MOST_INVENTED, 0.2 * frames)))
    if changed.any():
        row = rows[starts[changed.argmax()]]
        other = 1e9 / np.diff(np.unique(stamps[row : row + 10 * STEADY_STEPS]))[:STEADY_STEPS].mean()
        raise InputError(
            f"the rate changes: from {spell(times[row])} it is {other:.3g}/s for a while. Split the recording, give "
            f"the highest rate with --rate to fill the rest, {OR_ROW_ORDER}"
        )


def check_counts(seconds: NDArray[np.int64], spare: NDArray[np.int64], unsure: float, rate: float) -> None:
    """Refuse a rate that was counted from coarse stamps, if a higher one that lost rows could look the same.

    `seconds` holds each row's second, `spare` each stamp's frames less its rows, and `unsure` the share that misfit.
    """
    higher = min((each for each in RATES if each > rate), default=2 * rate)
    # Were the rate higher, few stamps would fit, and nearly as many would be overfull as are full.
    if unsure <= min(0.2, higher / rate - 1) or np.sum(spare == 0) >= 10 * (1 + np.sum(spare < 0)):
        return
    if (counts := np.unique(seconds, return_counts=True)[1][1:-1]).size > 2:
        usual = np.quantile(counts, 0.5, method="higher")
        counts = counts[np.abs(counts - usual) <= 1.5 * np.sqrt(usual)]  # the others hold an outage
        # Random losses from the higher rate would scatter the counts. Chernoff bounds the chance of so little scatter.
        scatter = counts.var() / max(counts.mean() * (1 - counts.mean() / higher), counts.var(), 1e-9)
        if counts.mean() > 0.85 * rate and (scatter * np.exp(1 - scatter)) ** ((counts.size - 1) / 2) < 0.05:
            return
    raise InputError(f"coarse stamps that lack so many rows cannot give the rate ({rate:g}/s or more): {ASK_RATE}")


def check_rivals(ticks: NDArray[np.int64], counts: NDArray[np.int64], step: int, rate: float) -> None:
    """Refuse a rate if a near one is likelier to give these counts of rows to each stamp, under any clock and damage.

    The frame nearest to the edge between two stamps may fall to either, so the counts are a hidden Markov chain's.
    """
    rates = np.array([rate, *(each for each in RATES if 0.9 < each / rate <= 1.5)])  # a tie goes to the first
    gaps = np.flatnonzero(np.diff(ticks) > step) + 1  # one empty stamp stands for each
    ticks, counts = np.insert(ticks, gaps, ticks[gaps - 1] + step), np.insert(counts, gaps, 0)
    (*early, jitter), (loss, outage), frames = _CLOCKS, _DAMAGE, np.c_[: int(1.01e-9 * step * rates.max()) + 3]
    log_factorial = np.log(frames.clip(1)).cumsum()
    chain, reached = np.zeros((1, rates.size, jitter.size, loss.size)), None
    for tick, count in zip(ticks[1:-1][:_WEIGHED], counts[1:], strict=False):  # the first and last may be cut short
        lost, kept = (frames - count).clip(0), frames.clip(max=count)
        ways = log_factorial[frames] - log_factorial[lost] - log_factorial[kept]
        binomial = np.exp(ways + lost * np.log(loss) + kept * np.log1p(-loss))
        cut = 1 / (lost + 1) / np.log(1.8 * frames + 2.7)  # short outages are the likelier; the log makes the sum 1
        chance = np.log((1 - outage) * binomial + outage * cut) + (count - kept) * np.log(_REPEATS)
        edges = np.array([np.outer(rates, at - early[at // step % 2] * step) for at in (tick, tick + step)]) / 1e9
        nearest = np.rint(edges).astype(int)
        start, end = -np.logaddexp(0, np.stack([edges - nearest, nearest - edges], 1) / jitter)[..., None]
        chain = chain if tick == reached else np.logaddexp.reduce(chain) + start
        owned = np.add.outer([[0, 1], [-1, 0]], nearest[1] - nearest[0]).clip(0)
        chain, reached = np.logaddexp(*(chain[:, None] + chance[owned])) + end, tick + step
    if (rival := rates[np.logaddexp.reduce(chain, axis=(0, 2, 3)).argmax()]) != rate:
        raise InputError(f"coarse stamps that lack or repeat rows may be at {rate:g}/s or {rival:g}/s: {ASK_RATE}")


def check_gaps(index: NDArray[np.int64], rate: float) -> None:
    """Refuse a grid on which many frames are absent in a pattern that repeats. `index` is each sorted row's frame."""
    lacking = np.maximum(np.diff(index) - 1, 0)
    share = lacking.sum() / (index[-1] - index[0] + 1)
    if share <= 0.3:
        return
    unbroken = np.diff(np.r_[0, np.flatnonzero(lacking) + 1, index.size])
    if 2 * unbroken[unbroken >= max(2 * rate, STEADY_STEPS)].sum() > index.size:
        return  # a bunch of stamps does not last for seconds, so these gaps are outages
    sizes = np.sort(lacking[lacking > 0])
    size = sizes[np.searchsorted(np.cumsum(sizes), sizes.sum() / 2)]
    ends = index[1:][2 * lacking >= size]
    fewest = 16 if size < 10 else 3 if share > 0.6 else 6  # short gaps may fall in step by chance
    for gaps in range(1, min(ends.size // fewest, 6) + 1):  # a pattern may hold several gaps
        periods = ends[gaps:] - ends[:-gaps]
        period = np.median(periods)
        if np.mean(np.abs(periods - period) <= 0.03 * period) >= 0.8:
            raise InputError(
                f"at {rate:.4g}/s, {share:.0%} of the frames would be absent, in a pattern that repeats every "
                f"{period / rate:.3g} s: give the true rate with --rate, {OR_ROW_ORDER}"
            )
