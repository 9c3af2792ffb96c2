"""Windows of intact recordings, ways to lose their readings, and the scores of a repair.

Errors are RMS over a straight line's, as geometric means over channels and then trials.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import banasdr
from banasdr import simulate
from banasdr.naming import describe
from banasdr.series.angles import continuous, periods, shortest
from banasdr.series.gaps import interpolate, spans

FRAMES, CHANNELS = 600, 16
GAPS = ("cells", "frames", "blackout", "outage")
PATTERNS = ("alternate", "half rate", "ended", "long outage")


class Window(NamedTuple):
    name: str
    truth: pd.DataFrame
    onset: int | None
    """The frame of its sharpest change, if it was cut around one."""


def windows(source: Path | None = None) -> list[Window]:
    """Of each recording in a folder: one around its sharpest change and, if it is long, two more."""
    if source is None:
        kinds = enumerate(("generator", "fault", "line"))
        tables = {kind: simulate.grid(20, 3, events=[simulate.Event(kind, 5.0)], seed=seed) for seed, kind in kinds}
    else:
        tables = {path.stem: _read(path) for path in sorted(source.glob("*.csv")) or [source]}
    return [window for name, data in tables.items() for window in _cut(name, data)]


def _read(path: Path) -> pd.DataFrame:
    data = banasdr.read(path)
    return data.to_pandas().set_axis(np.arange(len(data)) / data.attrs.get("rate", 30))


def _cut(name: str, data: pd.DataFrame) -> Iterator[Window]:
    data = data.loc[:, (data.isna().sum() <= data.isna().sum().median()) & (data.nunique() > 8)].iloc[:, :CHANNELS]
    steps = abs(pd.DataFrame(shortest(data.diff().to_numpy(), periods(describe(data.columns)))))
    sharpness = (steps / steps.mean()).median(axis=1).fillna(0).to_numpy()
    intact = [(start, stop) for start, stop in spans(data.notna().all(axis=1).to_numpy()) if stop - start > 100]
    if not intact:
        return
    first, last = max(intact, key=lambda run: sharpness[slice(*run)].max())
    onset = first + int(sharpness[first:last].argmax())
    start = max(min(onset - FRAMES // 4, last - FRAMES), first)
    yield Window(name, data.iloc[start : min(start + FRAMES, last)], onset - start)
    first, last = max(intact, key=lambda run: run[1] - run[0])
    for middle in (first + FRAMES, (first + last) // 2) if last - first > 4 * FRAMES else ():
        yield Window(f"{name} at {middle}", data.iloc[middle - FRAMES // 2 :][:FRAMES], None)


def losses(window: Window, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    """Each kind, apart from outages where there is no other channel."""
    outages = ("outage", "half rate", "ended", "long outage") if window.truth.shape[1] == 1 else ()
    return (loss for loss in _losses(window, seed) if loss[0] not in outages)


def _losses(window: Window, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    shape = frames, width = window.truth.shape
    rng, length = np.random.default_rng([seed, frames, width]), min(frames // 15, 30)
    start, some = int(rng.integers(frames // 3, 3 * frames // 4)), rng.permutation(width) < max(width // 4, 1)
    yield "cells", simulate.pattern(shape, "M1", 0.2, seed=seed)
    yield "frames", simulate.pattern(shape, "M2", 0.2, seed=seed)
    yield "blackout", simulate.pattern(shape, "M3", length / frames, start=start)
    yield "outage", simulate.pattern(shape, "M3", 1 / 6, start=start) & some
    frame = np.arange(frames)[:, None]
    yield "alternate", np.tile((frame + seed) % 2 == 1, width)
    yield "half rate", ((frame + seed) % 2 == 1) & some
    yield "ended", (frame > rng.uniform(0.3, 0.6) * frames) & some
    yield "long outage", (abs(frame / frames - rng.uniform(0.35, 0.7)) < 0.25) & some
    if window.onset is not None:
        first = int(np.clip(window.onset - length // 3, 1, frames - length - 1))
        yield "onset", simulate.pattern(shape, "M3", length / frames, start=first)


def filled(damaged: pd.DataFrame, lag: int | None, **options: object) -> list[np.ndarray]:
    """The repair and its 90% interval: by `recover`, or by a stream at this lag."""
    if lag is None:
        result = banasdr.recover(damaged, bad_data="off", **options)
        return [each.to_numpy() for each in (result.repaired, *result.interval(0.9))]
    stream = banasdr.Stream(damaged.columns, 1 / np.median(np.diff(damaged.index)), lag, bad_data="off")
    return [np.vstack(parts) for parts in list(zip(stream.push(damaged), stream.flush(), strict=True))[1:4]]


def trial(truth: pd.DataFrame, lost: np.ndarray, lag: int | None = None, **options: object) -> dict[str, float]:
    """Logarithms of the error and of the 90% interval's Winkler score, the worst channel's error, and the coverage."""
    (repaired, *bounds), period = filled(truth.mask(lost), lag, **options), periods(describe(truth.columns))
    values = np.column_stack([continuous(*each) for each in zip(truth.to_numpy().T, period, strict=True)])
    line = interpolate(np.where(lost, np.nan, values)) - values
    error = shortest(repaired - values, period)
    scored = lost & ~np.isnan(error)
    lower, upper = (bound - repaired + error for bound in bounds)
    winkler = upper - lower + 20 * (lower.clip(0) - upper.clip(max=0))
    # Half of a channel's smallest step is added on both sides, so that a lucky exact fill decides nothing.
    steps = abs(np.diff(values, axis=0))
    floor = np.min(steps, axis=0, where=steps > 1e-9 * steps.max(axis=0), initial=steps.max()) / 2

    def ratio(ours: np.ndarray, theirs: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return ((ours + floor).sum(axis=0, where=scored) / ((theirs + floor).sum(axis=0, where=scored) + 1e-300))[
            scored.any(axis=0)
        ]

    errors = np.sqrt(ratio(error**2, line**2, floor**2))
    return {
        "error": np.log(errors.clip(0.02, 50)).mean(),
        "interval": np.log(ratio(winkler, abs(line), floor).clip(0.02, 50)).mean(),
        "worst": errors.max(),
        "coverage": ((lower <= 0) & (upper >= 0))[scored].mean(),
    }


def run(found: list[Window], seeds: range, kinds: tuple[str, ...] = (*GAPS, *PATTERNS, "onset")) -> pd.DataFrame:
    """A row for each window, seed and kind of loss."""
    cases = ((window, *loss) for window in found for seed in seeds for loss in losses(window, seed) if loss[0] in kinds)
    return pd.DataFrame(
        {"window": window.name, "loss": kind, **trial(window.truth, lost)} for window, kind, lost in cases
    )
