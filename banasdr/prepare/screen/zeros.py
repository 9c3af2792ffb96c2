"""Zeros that stand for lost frames, as against the true zeros of an open line, a dead phase or a dead bus."""

import numpy as np

from banasdr.flags import Reason
from banasdr.prepare.screen import series
from banasdr.prepare.screen.window import CERTAIN, MARGIN, UNDECIDED, Layout, Verdicts

BRIEF = 5.0
"""Seconds. Where frequency and angle cannot tell, a longer run of zeros may be a bus that was switched off."""
RECLOSING = 0.08
"""Seconds. No breaker opens and closes again as fast as this."""
NEAR = 30
"""Frames on either side of a run that show what the channel was doing."""


def spare_idle(raw: np.ndarray, layout: Layout, verdicts: Verdicts) -> None:
    """The angle of a vanished phasor is noise, and so is all that is measured on a dead bus. Neither is a fault."""
    angles = np.flatnonzero(layout.magnitude != layout.everything)
    verdicts.spared[angles] |= _lasting(_below(raw[layout.magnitude[angles]], 0.02))
    voltages = np.flatnonzero(layout.quantity == "vm")
    low, station = _below(raw[voltages], 0.2), layout.station[voltages]
    for number in np.unique(station[low.any(axis=1)]):
        dead = low[station == number].all(axis=0)
        dead &= series.moving_sum(dead, NEAR // 2) > 1  # One low reading may be a spike.
        verdicts.spared[layout.stations[number]] |= series.moving_sum(dead, 4) > 0


def _below(magnitudes: np.ndarray, share: float) -> np.ndarray:
    """Where a magnitude is at most this share of its full size. A gap goes with the reading before it."""
    limit = share * series.quantile(magnitudes[:, ::4], 0.9)
    return abs(series.hold(magnitudes)) <= limit[:, None]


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
    silent, quantity = ~alive.any(axis=1), layout.quantity.copy()
    mains = ((low > 49) & (high < 51)) | ((low > 59) & (high < 61))
    quantity[np.flatnonzero(telling)[mains & layout.unplaced[telling]]] = "f"
    telling[telling] = (low > high / 2) | (high < low / 2) | silent[telling]
    turning = layout.angle & zero.any(axis=1) & (zero.sum(axis=1) < alive.sum(axis=1))

    for device in layout.devices:
        if not (telling | turning)[device].any():
            continue
        for start, stop in series.runs(~alive[device].any(axis=0)):
            members = layout.everything[layout.unplaced] if layout.unplaced[device].all() else device
            members = members[~alive[members, start:stop].any(axis=1)]
            zeros = zero[members, start:stop].sum(axis=1)
            fallen = members[((telling[members] & (zeros > 0)) | (turning[members] & (zeros > 3)))]
            if fallen.size:
                cells = members, slice(start, stop)
                verdicts.mark(cells, _dropout(raw, rate, layout, quantity, members, fallen, start, stop), Reason.ZEROS)
                verdicts.spared[cells] |= zero[cells]

    for channel in np.flatnonzero(telling & (layout.quantity == "f") & ~silent):
        # No energised bus runs at 0 Hz. A dead bus has no frequency, and zero is how a PMU says so.
        buses = raw[(layout.quantity == "vm") & (layout.station == layout.station[channel])]
        dead = series.moving_sum(np.any(_below(buses, 0.5), axis=0), 3) > 0
        verdicts.mark((channel, zero[channel] & ~dead), CERTAIN, Reason.ZEROS)
        verdicts.spared[channel] |= zero[channel]

    verdicts.spared |= _lasting(series.hold(raw) == 0) & (telling | turning)[:, None]


def _dropout(
    raw: np.ndarray,
    rate: float,
    layout: Layout,
    quantity: np.ndarray,
    members: np.ndarray,
    fallen: np.ndarray,
    start: int,
    stop: int,
) -> float:
    """The probability that a device which reports only zeros has dropped out. `fallen` are its telling channels."""
    ends = stop < raw.shape[1]
    if not start and not ends:
        return CERTAIN if {"f", "vm"} <= set(quantity[members]) else 0.0
    before = raw[:, max(start - NEAR, 0) : max(start, 1)]
    last, following = series.hold(before)[:, -1], series.hold(raw[:, stop : stop + NEAR][:, ::-1])[:, -1:]
    # What is zero before or after as well is an open line, seen through a gap in the other channels.
    fallen = fallen[((last[fallen] != 0) | (not start)) & (following[fallen] != 0).all(axis=1)]
    kin = layout.unplaced if layout.unplaced[members].all() else np.isin(layout.everything, members)
    sized = kin & layout.having("vm", "im", "other") & ~(before < 0).any(axis=1)
    during = series.quantile(raw[:, start:stop], 0.5)
    during[during <= 0] = np.nan
    lowest: np.ndarray = np.fmin(last, during)
    if not fallen.size or (sized & (lowest < 0.5 * series.quantile(before, 0.7))).any():
        return 0.0  # It collapsed first, or keeps a residual.
    others = np.delete(raw, members, axis=0)[~np.delete(layout.angle, members)]
    if _felt(others, start) and (not ends or _felt(others, stop)):
        return UNDECIDED
    quantities = set(quantity[fallen])
    if "f" in quantities or {"vm", "va"} <= quantities:
        return CERTAIN
    # Flows may truly be zero, and so may channels of unknown kind, unless they are many and all there is.
    live = bool(quantities & {"vm", "va"}) or ("other" in quantities and len(members) == len(raw) > 3)
    longest = min(BRIEF * rate, MARGIN) if live else max(RECLOSING * rate, 1)
    return CERTAIN if start and ends and stop - start <= longest else UNDECIDED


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
