"""Zeros that stand for lost frames, as against the true zeros of an open line, a dead phase or a dead bus."""

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.window import CERTAIN, MARGIN, UNDECIDED, Layout, Verdicts

BRIEF = 5.0
"""Seconds. Where frequency and angle cannot tell, a longer run of zeros may be a bus that was switched off."""
NEAR = 30
"""Frames on either side of a run that show what the channel was doing."""


def spare_idle_angles(raw: np.ndarray, layout: Layout, verdicts: Verdicts) -> None:
    """The angle of a phasor that has all but vanished is noise, and no fault of the PMU's."""
    angles = np.flatnonzero(layout.magnitude != layout.everything)
    length = raw[layout.magnitude[angles]]
    verdicts.spared[angles] |= _lasting(abs(length) <= 0.02 * series.quantile(length[:, ::4], 0.9)[:, None])


def _lasting(mask: np.ndarray) -> np.ndarray:
    return mask & (np.roll(mask, 1, axis=1) | np.roll(mask, -1, axis=1))


def find_zeros(raw: np.ndarray, rate: float, layout: Layout, verdicts: Verdicts) -> None:
    zero = raw == 0
    if not zero.any():
        return
    alive = verdicts.seen & ~zero
    # Zero is an ordinary value of an angle, a ROCOF or a frequency deviation, but not of a channel far from it.
    telling = zero.any(axis=1) & ~layout.angle & (layout.quantity != "rocof")
    low, high = (series.quantile(np.where(alive, raw, np.nan)[telling], share) for share in (0.2, 0.8))
    silent = ~alive.any(axis=1)
    telling[telling] = (low > high / 2) | (high < low / 2) | silent[telling]
    turning = layout.angle & zero.any(axis=1) & (zero.sum(axis=1) < alive.sum(axis=1))
    suspect = telling | turning
    voltage, frequency = layout.quantity == "vm", layout.quantity == "f"

    for members in layout.devices:
        if not suspect[members].any():
            continue
        witnesses = members[telling[members]]
        for start, stop in series.runs(~alive[members].any(axis=0)):
            cells = members, slice(start, stop)
            if zero[witnesses, start:stop].any() or (zero[cells][turning[members]].sum(axis=1) > 3).any():
                verdicts.mark(cells, _dropout(raw, rate, layout, members, witnesses, start, stop), Reason.ZEROS)
                verdicts.spared[cells] = True

    for channel in np.flatnonzero(telling & frequency & ~silent):
        # No energised bus runs at 0 Hz. A dead bus has no frequency, and zero is how a PMU says so.
        buses = raw[voltage & (layout.station == layout.station[channel])]
        dead = (buses <= 0.2 * np.fmax.reduce(buses, axis=1)[:, None]).any(axis=0)
        verdicts.mark((channel, zero[channel] & ~dead), CERTAIN, Reason.ZEROS)
        verdicts.spared[channel] |= zero[channel]

    verdicts.spared |= _lasting(zero) & telling[:, None]


def _dropout(
    raw: np.ndarray, rate: float, layout: Layout, members: np.ndarray, witnesses: np.ndarray, start: int, stop: int
) -> float:
    """The probability that a device which reports only zeros has dropped out."""
    before, ends = raw[witnesses, max(start - NEAR, 0) : start], stop < raw.shape[1]
    quantities = set(layout.quantity[members])
    if not start and not ends:
        return CERTAIN if {"f", "vm"} <= quantities else 0.0
    if start:
        last, usual = abs(series.hold(before)[:, -1]), abs(series.quantile(before, 0.5))
        if (last < 0.5 * usual).any():
            return 0.0  # It collapsed first.
    others = np.delete(raw, members, axis=0)[~np.delete(layout.angle, members)]
    if _felt(others, start) and (not ends or _felt(others, stop)):
        return UNDECIDED
    returns = start and ends and stop - start <= min(BRIEF * rate, MARGIN)
    if not quantities & {"vm", "va", "f", "other"}:
        # Flows alone may truly be zero, but other PMUs would notice a line opening and closing again.
        return CERTAIN if returns and len(others) > 1 else 0.0
    return CERTAIN if returns or "f" in quantities or {"vm", "va"} <= quantities else UNDECIDED


def _felt(others: np.ndarray, frame: int) -> bool:
    """Whether a disturbance sets in on other channels at this frame, as it does when a bus is switched."""
    if frame < 4 or not len(others):
        return False
    near = others[:, max(frame - NEAR, 0) : frame + 3]
    near, before = np.where(near == 0, np.nan, near), min(frame, NEAR)
    restless = np.fmax.reduce(abs(series.steps(near[:, :before])), axis=1)
    moved = abs(near[:, before:] - series.hold(near[:, :before])[:, -1:])
    lasting = (moved > 3 * restless[:, None])[:, :2].all(axis=1)
    return bool(lasting.mean() > 0.2)
