"""From time stamps, as rounded, repeated and disordered as they come, to frames on a regular grid."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from banasdr.errors import InputError
from banasdr.io.time import fit
from banasdr.io.time.fit import ASK_RATE, OR_ROW_ORDER, RATES
from banasdr.naming import plural

Ints = NDArray[np.int64]

SECOND = 10**9
NO_TIME = np.iinfo(np.int64).min
"""A stamp that could not be read. NumPy spells NaT the same way."""
MAX_FRAMES = 100_000_000
MAX_SPARSE_FRAMES = 1_000_000
"""Past this size, at least one frame in a hundred must have a row."""
ABSENT = "absent, read as gaps"
APART = "not read, and passed through"


@dataclass(frozen=True)
class Grid:
    """Frame k lies at `origin + (phase + k) / rate`, counted in whole nanoseconds."""

    rate: float
    frames: int
    origin: int = 0
    phase: float = 0.0
    dated: bool = False
    """Whether zero is the start of 1970, or just the start of the recording's own count of seconds."""

    def nanoseconds(self, frames: ArrayLike) -> Ints:
        return self.origin + np.rint((np.asarray(frames) + self.phase) * SECOND / self.rate).astype(np.int64)

    @property
    def start(self) -> int:
        return int(self.nanoseconds(0))

    def frames_to(self, later: "Grid") -> int:
        return round((later.start - self.start) * self.rate / SECOND)

    def times(self) -> NDArray:
        """The time of each frame: datetime64[ns] if the grid is dated, else seconds."""
        frames = np.arange(self.frames)
        if self.dated:
            return self.nanoseconds(frames).view("datetime64[ns]")
        return self.origin / SECOND + (frames + self.phase) / self.rate


@dataclass(frozen=True)
class Snapped:
    grid: Grid
    frame: Ints
    """The frame of each row. Repeated stamps share one, and a row with no usable stamp has -1."""
    notes: tuple[str, ...] = ()
    row_counts: tuple[str, ...] = ()


def snap(time: ArrayLike, rate: float | None = None, *, copies: bool = False, opening: bool = False) -> Snapped:
    """Find the rate behind a vector of times (datetime64, timedelta64 or seconds), and the frame of each.

    `copies` says that rows with equal stamps are known to be copies, and not frames closer than the stamps resolve.
    `opening` says that these are a stream's first rows, whose rate may yet change.
    """
    time = np.asarray(time)
    if time.dtype.kind in "Mm":
        stamps = time.astype(f"{time.dtype.kind}8[ns]", copy=False).view(np.int64)
    else:
        stamps = to_nanoseconds(time, SECOND)
    rows = np.flatnonzero(stamps != NO_TIME)
    if not rows.size:
        raise InputError("no row has a time stamp that can be read")
    counts = []
    if (stray := _strays(stamps[rows] / SECOND)).any():
        example = fit.spell(time[rows[stray][0]])
        counts, rows = count_rows(stray.sum(), f"with a stray time stamp, such as {example}, {APART}"), rows[~stray]
    if backward := (np.diff(stamps[rows]) < 0).sum():
        counts += count_rows(backward, "out of order sorted by time")
        newest_first = backward > (np.diff(stamps[rows]) > 0).sum()
        rows = rows[::-1] if newest_first else rows
        rows = rows[np.argsort(stamps[rows], kind="stable")]
    origin = int(stamps[rows[0]]) // SECOND * SECOND
    stamps = stamps[rows] - origin
    found, phase, index, remarks = _place(stamps, rate, copies)
    frames, distinct = int(index[-1]) + 1, int(np.count_nonzero(np.diff(index))) + 1
    check_size(frames, distinct, found, f" (from {fit.spell(time[rows[0]])} to {fit.spell(time[rows[-1]])})")
    if rate is None:
        if not (remarks or opening):
            fit.check_steady(stamps, time[rows], found, frames)
        fit.check_gaps(index, found)
    # Only rows with the same stamp share a frame. Another that falls in it has no place on the grid.
    lag = stamps * (found / SECOND) - phase - index
    between = stamps != stamps[_owners(index, lag)]
    if between.sum() > max(3, 0.01 * rows.size):
        advice = "give a higher --rate" if rate else ASK_RATE
        raise InputError(f"{between.sum():,} rows lie between the frames at {found:g}/s: {advice}, {OR_ROW_ORDER}")
    worst = np.abs(lag[~between]).max() / found
    if not remarks and worst > max(0.2 / found, resolution(stamps + origin) / SECOND):
        remarks = [f"the clock steps, drifts or jitters: stamps lie up to {1000 * worst:.3g} ms from their frames"]
    frame = np.full(time.size, -1)
    frame[rows] = np.where(between, -1, index)
    counts += count_rows(between.sum(), f"between two frames {APART}")
    counts += count_rows((~between).sum() - distinct, "with a repeated time stamp merged; the first reading is kept")
    counts += count_rows(frames - distinct, ABSENT)
    return Snapped(Grid(found, frames, origin, phase, time.dtype.kind == "M"), frame, tuple(remarks), tuple(counts))


def to_nanoseconds(values: NDArray, unit: float) -> Ints:
    """Numbers of a unit that lasts `unit` nanoseconds. Integers stay exact."""
    usable = np.abs(values.astype(np.float64)) * unit < 9e18
    values = np.where(usable, values, 0)
    if values.dtype.kind in "iu" and unit == int(unit):
        return np.where(usable, values.astype(np.int64) * int(unit), NO_TIME)
    whole = np.floor(values.astype(np.float64)) if unit == int(unit) else np.zeros(values.shape)
    # Digits past a float's precision are noise, and would hide how coarsely the stamps were rounded.
    noise = np.spacing(np.median(np.abs(values[usable]))) * unit if usable.any() else 0.0
    step = 10 ** int(np.ceil(np.log10(max(2 * noise, 1))))
    part = np.rint((values - whole) * unit / step).astype(np.int64) * step
    return np.where(usable, whole.astype(np.int64) * int(unit) + part, NO_TIME)


def check_size(frames: int, rows: int, rate: float, span: str = "") -> None:
    """Refuse a grid that is too large, before anything of that size exists."""
    if frames > MAX_FRAMES or frames > max(MAX_SPARSE_FRAMES, 100 * rows):
        limit = f"over {MAX_FRAMES:,} frames" if rows > MAX_FRAMES // 100 else "over 99% empty"
        raise InputError(
            f"{rows:,} rows span {frames:,} frames at {rate:g}/s{span}, a grid that is {limit}: "
            "check the time stamps and --rate, or split the recording"
        )


def resolution(stamps: Ints) -> int:
    """The largest power of ten nanoseconds, or the minute, that divides every stamp."""
    common = int(np.gcd.reduce(stamps))
    return next(step for step in (60 * SECOND, *(10**k for k in range(9, -1, -1))) if common % step == 0)


def count_rows(rows: int, what: str) -> list[str]:
    return [f"{plural(rows, 'row')} {what}"] if rows else []


def count_unstamped(rows: int, total: int, lacking: str = "a time stamp") -> list[str]:
    """A few rows of readings may lack a stamp, as totals do. With more, the time was misread."""
    if rows > max(10, 0.05 * total):
        raise InputError(
            f"{rows:,} rows have readings but lack {lacking} that can be read: correct them, name the time with "
            f"--time, {OR_ROW_ORDER}"
        )
    return count_rows(rows, f"without {lacking} {APART}")


def _owners(index: Ints, lag: NDArray) -> Ints:
    """For each sorted row, the row nearest to its frame. Where the clock drifts, the frames around show by how much."""
    first = np.searchsorted(index, index)
    if not (shared := np.isin(index, index[lag != lag[first]])).any():
        return first
    rows = np.flatnonzero(shared)
    usual = 0 if shared.all() else np.interp(rows, np.flatnonzero(~shared), lag[~shared])
    nearest = rows[np.lexsort((np.abs(lag[rows] - usual), index[rows]))]
    first[rows] = nearest[np.searchsorted(index[rows], index[rows])]
    return first


def _strays(seconds: NDArray[np.float64]) -> NDArray[np.bool_]:
    if seconds.size < 4:
        return np.zeros(seconds.size, bool)
    low, high = np.quantile(seconds, 0.25, method="higher"), np.quantile(seconds, 0.75, method="lower")
    distance = np.maximum(low - seconds, seconds - high)
    far = distance > max(3600, 20 * (high - low))
    # Many far rows are a second recording, not a slip of the clock, unless they are years away.
    far = far if far.sum() <= max(2, seconds.size // 1000) else far & (distance > 365 * 86400)
    # A lone row that breaks the sequence is stray even minutes away, if it lies beyond all the others.
    steps = np.diff(seconds)
    jump = max(5, 100 * np.median(np.abs(steps)))
    lone = np.r_[False, (np.abs(steps[1:]) > jump) & (np.abs(steps[:-1] + steps[1:]) < jump / 10), False]
    others = np.sort(seconds[~lone & ~far])
    # So are a few rows at either end, past a gap that is longer than all the rest, unless they keep its rate.
    few, gaps = max(2, seconds.size // 50), np.diff(others)
    wide = np.flatnonzero(gaps > max(60, jump))

    def astray(own: NDArray[np.float64]) -> bool:
        return own.size < 2 or not np.isclose(np.median(own), np.median(gaps), rtol=0.2)

    head = np.array([k + 1 for k in wide[wide < few] if astray(gaps[:k])], int)
    tail = np.array([k + 1 for k in wide[wide >= gaps.size - few] if astray(gaps[k + 1 :])], int)
    rest = np.ptp(others[head.max(initial=0) : tail.min(initial=others.size)]) if others.size > 10 * few else np.inf
    others = others[head[gaps[head - 1] > rest].max(initial=0) : tail[gaps[tail - 1] > rest].min(initial=others.size)]
    return far | (seconds > others.max(initial=high) + jump) | (seconds < others.min(initial=low) - jump)


def _place(stamps: Ints, rate: float | None, copies: bool) -> tuple[float, float, Ints, list[str]]:
    """The rate, the phase of the first frame, the frame of each sorted stamp, and notes."""
    ticks, counts = np.unique(stamps, return_counts=True)
    step = resolution(ticks - ticks[0]) if ticks.size > 1 else resolution(ticks) if ticks[0] else SECOND
    if rate is not None:
        coarse = step * rate > 1.001 * SECOND and ticks.size < stamps.size
    else:
        repeated = np.mean(counts > 1) > (0.15 if step == 10**7 else 0.45)
        coarse = bool(repeated) and (ticks.size == 1 or np.median(np.diff(ticks)) == step)
    if coarse and not copies:
        return _place_coarse(ticks, counts, step, rate)
    if rate is None and ticks.size < 2:
        raise InputError(f"one time stamp cannot give the rate: {ASK_RATE}")
    found = float(rate or _standard_rate(ticks[:20_000] / SECOND) or _measured_rate(np.diff(ticks) / SECOND))
    position = ticks * (found / SECOND)
    lock, shift = _lock(position[:: ticks.size // 50_000 * 2 + 1])
    index, hops = np.rint(position - shift).astype(np.int64), np.diff(position)
    off, uneven = np.abs(position - shift - index), np.abs(hops - np.rint(hops))
    drifts = (off.max() > 0.4 or lock < 0.5) and uneven.mean() < min(0.1, off.mean() / 2)
    if drifts:  # the clock runs off the grid, or was reset: count each step on its own
        index, phase = np.r_[0, np.cumsum(np.rint(hops))].astype(np.int64), float(position[0])
    else:
        # PMUs report on a grid that starts at the top of each second, so a shift within the rounding is none.
        aligned = abs(shift) <= max(0.6 * resolution(ticks), 1000) * found / SECOND and abs(shift) < 0.3
        _spread(index, hops, off)
        phase, index = float(index[0]) + (0.0 if aligned else shift), index - index[0]
    crowded = np.count_nonzero(np.diff(index) == 0)
    if rate is None:
        if crowded > 0.05 * hops.size or (lock < 0.3 and not drifts):
            raise InputError(f"the time stamps are not evenly spaced, or the rate changes: {ASK_RATE}, {OR_ROW_ORDER}")
        if found * step == SECOND and stamps.size - ticks.size > max(2, 0.1 * stamps.size) and not copies:
            raise InputError(f"many rows share a stamp at {found:g}/s: {ASK_RATE}, or tell signals apart with --tag")
    elif crowded:
        seconds, rows = np.unique(stamps - stamps % SECOND, return_counts=True)
        if crowded > 0.05 * hops.size and rows.max() <= rate:
            return _place_coarse(seconds, rows, SECOND, rate)  # stamped in bunches: only the second can be believed
        if crowded > 3 and np.median(uneven) > 0.05 and (arrived := _place_arrivals(position, rate)):
            note = "stamps are uneven, as times of arrival are, so rows are read as successive frames"
            return found, arrived[0], np.repeat(arrived[1], counts), [note]
    return found, phase, np.repeat(index, counts), []


def _lock(position: NDArray[np.floating]) -> tuple[float, float]:
    """How well some positions keep to a grid of whole numbers, from 0 to 1, and by how much that grid is shifted."""
    mean = np.exp(2j * np.pi * position).mean()
    return abs(mean), float(np.angle(mean)) / (2 * np.pi)


def _place_arrivals(position: NDArray[np.floating], rate: float) -> tuple[float, Ints] | None:
    """The phase and the frames of stamps that may be late but never early. A delay that lasts is a gap."""
    delay = position - np.arange(position.size)
    lasting = np.minimum.accumulate(delay[::-1])[::-1]
    lost = np.floor(lasting - lasting[0] + 0.25).astype(np.int64)
    late, last = delay - lasting[0] - lost, max(position.size - fit.STEADY_STEPS, 1)
    if lost[-1] - lost[last - 1] <= late.max() + 1:  # the last rows are too few to show that their delay lasts
        lost[last:] = lost[last - 1]
    if np.median(late) > 3 or late.max() > rate:  # more rows than frames
        return None
    return float(lasting[0]), np.arange(position.size) + lost


def _spread(index: Ints, hops: NDArray[np.float64], off: NDArray[np.float64]) -> None:
    """Where jitter puts two rows in one frame and leaves the frame beside it empty, move one there.

    A row that lies much nearer than the other stays.
    """
    for row in np.flatnonzero((np.diff(index) == 0) & (hops > 0.05)):
        if row and index[row] - index[row - 1] > 1 and 2 * off[row] > off[row + 1]:
            index[row] -= 1
        elif row + 2 < index.size and index[row + 2] - index[row + 1] > 1 and 2 * off[row + 1] > off[row]:
            index[row + 1] += 1


def usual_rate(rate: float) -> float:
    """The rate at which PMUs report, if one is near."""
    near = min(RATES, key=lambda standard: abs(standard - rate))
    return float(near) if abs(near / rate - 1) < 0.06 else rate


def _standard_rate(seconds: NDArray[np.float64]) -> float | None:
    """The lowest usual rate on whose grid the stamps lie, one to a frame; or a near one that fits them better."""
    fits: dict[int, float] = {}
    for rate in RATES:
        if fits and rate > 1.3 * min(fits):
            break
        if np.mean(np.diff(seconds) * rate < 0.4) > 0.05:
            continue
        lock, shift = _lock(seconds * rate)
        hops = np.diff(np.rint(seconds * rate - shift))
        if lock > 0.5 and np.mean(hops == 0) < 0.03 and np.mean(hops == 1) > 0.1:
            fits[rate] = lock
    return max(fits, key=fits.__getitem__, default=None)


def _measured_rate(steps: NDArray[np.float64]) -> float:
    usual = np.quantile(steps, 0.3, method="lower")
    rate = 1 / steps[(steps > 0.5 * usual) & (steps < 1.5 * usual)].mean()
    hops = np.rint(steps * rate)
    misfit = np.abs(steps * rate - hops)
    # A step of the clock is no rate.
    short = (hops < 10) & (misfit <= max(3 * np.quantile(misfit[hops < 10], 0.95), 0.05))
    rate = hops[short].sum() / steps[short].sum()
    near = min((*RATES, round(rate) or 1), key=lambda standard: abs(standard - rate))
    return near if abs(near / rate - 1) < (2e-4 if near > 240 else 5e-4) else rate


def _counted_rate(counts: Ints, step: int) -> float:
    """The usual rate that the number of rows with each stamp suggests."""
    inner = counts[1:-1]  # the first and last stamps may be cut short
    if inner.size < 2:
        raise InputError(f"the time stamps are too coarse to give the rate: {ASK_RATE}")
    inner = (inner[1:] + inner[:-1]) / 2  # a frame between two stamps may be rounded to either
    usual = np.quantile(inner, 0.5, method="higher")
    measured = inner[np.abs(inner - usual) <= max(1, 0.1 * usual)].mean() * SECOND / step
    rate = min(RATES, key=lambda standard: (measured > 1.05 * standard, abs(np.log(standard / measured))))
    if not 0.85 < measured / rate < 1.05:
        raise InputError(f"the time stamps repeat, and fit no usual rate: {ASK_RATE}")
    return rate


def _place_coarse(ticks: Ints, counts: Ints, step: int, given: float | None) -> tuple[float, float, Ints, list[str]]:
    """Several frames share each stamp, so their number gives the rate and their order gives the frame."""
    rate = given or _counted_rate(counts, step)

    def bounds(early: float) -> Ints:
        """The first frame of each stamp and of the next, if a stamp covers times from `early` steps before it."""
        return np.ceil((ticks + (np.c_[:2] - early) * step) * rate / SECOND - 1e-6).astype(np.int64)

    def spare(bounds: Ints) -> Ints:
        return bounds[1] - bounds[0] - counts

    def misfit(early: float) -> int:
        own = spare(bounds(early))
        return np.abs(own[1:-1]).sum() - own[own < 0].sum()

    # Truncated, rounded half up, rounded half down, or off the top of the second.
    early = min((0, 0.5, 0.499, *np.arange(1, 10) / 10), key=misfit)
    plain, closed = bounds(early), bounds(early)
    _close_up(closed[0], closed[1], counts, bounds(early + 0.002)[0], bounds(early - 0.002)[1])
    for first, after in (plain, closed):
        _lend(first, after, counts)
    first, after = best = max(closed, plain, key=lambda own: spare(own).clip(max=0).sum())
    if (extra := -spare(best).clip(max=0).sum()) > max(3, 0.01 * counts.sum()):
        raise InputError(
            f"{extra:,} rows are more than their stamps have frames for at {rate:g}/s: give a higher --rate, name a "
            f"column that tells signals apart with --tag, {OR_ROW_ORDER}"
        )
    notes = [f"stamps are rounded to {step / SECOND:g} s, so rows that share one are read as successive frames"]
    if unsure := int(np.count_nonzero(spare(best)[1:-1])):
        notes.append(f"too few or too many rows share {plural(unsure, 'stamp')}, so their times are only that sure")
    if not given:
        fit.check_counts(np.repeat(ticks // SECOND, counts), spare(bounds(early)), unsure / (ticks.size - 2), rate)
        if unsure or extra or np.ptp(best - bounds(early)) > 1:  # rounding alone moves an edge by one frame at most
            fit.check_rivals(ticks, counts, step, rate)
    if ticks.size > 1:
        first[0] = after[0] - counts[0]
    index = np.repeat(first + counts - np.cumsum(counts), counts) + np.arange(counts.sum())
    index = np.minimum(index, np.repeat(after - 1, counts))
    return float(rate), float(index[0]), index - index[0], notes


def _close_up(first: Ints, after: Ints, counts: Ints, earliest: Ints, latest: Ints) -> None:
    """Where stamps are rounded both ways, a stretch of rows that can be successive frames is read so."""
    crowded = counts > after - first
    if np.count_nonzero(crowded) < 2:
        return
    before, start = np.cumsum(counts) - counts, 0
    lows, highs = (earliest - before).tolist(), (latest - counts - before).tolist()
    while start < counts.size:
        low, high, stop = lows[start], highs[start], start + 1
        while stop < counts.size and max(low, lows[stop]) <= min(high, highs[stop]):
            low, high, stop = max(low, lows[stop]), min(high, highs[stop]), stop + 1
        own = slice(start, stop)
        low = max(low, first[start - 1] + counts[start - 1] - before[start]) if start else low
        if low <= high and np.count_nonzero(crowded[own]) > 1:
            first[own], after[own] = low + before[own], low + before[own] + counts[own]
            if start:
                after[start - 1] = min(after[start - 1], first[start])
            first[stop : stop + 1] = np.maximum(first[stop : stop + 1], after[stop - 1])
        start = stop


def _lend(first: Ints, after: Ints, counts: Ints) -> None:
    """A frame between two stamps may be rounded either way, so a crowded stamp takes a neighbour's spare frame."""
    for tick in np.flatnonzero(counts > after - first):
        for step in (1, -1) if tick == 1 else (-1, 1):  # the first stamp always seems to have frames to spare
            other, edge = tick + step, max(tick, tick + step)
            crowded = counts[tick] > after[tick] - first[tick]
            adjacent = 0 < edge < counts.size and after[edge - 1] == first[edge]
            if crowded and adjacent and counts[other] < after[other] - first[other]:
                first[edge] = after[edge - 1] = first[edge] + step
