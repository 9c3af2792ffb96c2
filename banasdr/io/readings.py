"""What a recording says of its own readings: unnamed angles, radians, numbers that mean "missing", and STAT words."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from banasdr.channels import Channel, Quantity, beside, is_mains
from banasdr.errors import InputError
from banasdr.flags import Reason
from banasdr.io import cells
from banasdr.io.columns import Columns, select
from banasdr.io.digits import Floats
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.io.status import Bits, Status, Words
from banasdr.naming import describe, listing, names_count, split_unit, unit_quantity

HUGE = 1e30
"""Nothing on a grid is this large. COMTRADE marks a missing value with the lowest float32."""
BEYOND = [(-math.inf, -HUGE), (HUGE, math.inf)]
_SENTINELS = np.array([-9999, -9999.9, -9999.99, -99999, -999999, -32768, 99999, 999999])
_LOST_ANGLE = {"rad": -3.2768, "deg": math.degrees(-3.2768)}  # the integer 0x8000, scaled
_TURN = math.tau + 0.01
Markers = list[tuple[float, float]]
"""The ranges of values that stand for "no reading" in one channel."""


def refine(source: Source, layout: Columns, options: ReadOptions) -> tuple[tuple[Channel, ...], list[str], bool]:
    """The channels, with what their names left open settled by their readings and by the user.

    Also notes on that, and whether radians are a guess.
    """
    usual = [_usual(values) for values in layout.sample]
    channels = [_recognise(*pair, source.path.stem) for pair in zip(layout.channels, usual, strict=True)]
    guessed = [new for old, new in zip(layout.channels, channels, strict=True) if new != old]
    notes = [
        f"judged by the readings to be {what} (--quantity): {listing(names)}"
        for what, kinds in (("frequency", ("f",)), ("angles", ("va", "ia")))
        if (names := [channel.name for channel in guessed if channel.quantity in kinds])
    ]
    spellings = [[source.header.names[k] for k in layout.measured], [channel.name for channel in channels]]
    stated = [
        bool(unit_quantity(source.header.units[k]) or split_unit(layout.names[k])[1] or k in layout.cell_units)
        for k in layout.measured
    ]
    for name in ("quantity", "unit", "station"):
        for pair in getattr(options, name):
            pattern, _, value = pair.rpartition("=")
            if not pattern or (name == "quantity" and value not in get_args(Quantity)):
                allowed = f", with one of {' '.join(get_args(Quantity))}" if name == "quantity" else ""
                raise InputError(f"--{name} takes COLUMN={name.upper()}{allowed}, not {pair!r}")
            for j in select([pattern], *spellings):
                channels[j] = replace(channels[j], **{name: value})
                stated[j] |= name == "unit"
    angles = [j for j, channel in enumerate(channels) if channel.quantity in ("va", "ia")]
    unstated = [j for j in angles if not stated[j]]
    unit = options.angle_unit or _angle_unit(source, {layout.measured[j]: usual[j] for j in unstated})
    if unit_guessed := bool(unstated and not options.angle_unit):
        notes.append(f"angles that state no unit are in {'radians' if unit == 'rad' else 'degrees'} (--angle-unit)")
    for j, channel in enumerate(channels):
        if j in angles:
            own = "rad" if channel.unit.lower().startswith("rad") else "deg"
            channels[j] = replace(channel, unit=own if stated[j] and not options.angle_unit else unit)
        elif channel.period:
            channels[j] = replace(channel, unit="")
    return tuple(channels), notes, unit_guessed and unit == "rad"


def markers(channel: Channel, sample: Floats, options: ReadOptions) -> Markers:
    """The ranges of values that stand for "no reading" in this channel."""
    if not options.markers:
        return []
    usual = _usual(sample)
    # A number is no marker in a channel that might really reach it, such as -9999 kW on a line that carries 10 MW.
    reached = (np.abs(usual / _SENTINELS[:, None] - 1) < 0.1).any(1)
    if channel.quantity == "other" and usual.size and not (usual % 1).any():  # a count passes through every number
        reached |= (usual.min() < _SENTINELS) & ((usual.max() > _SENTINELS) | names_count(channel))
    found = _SENTINELS[~reached].tolist()
    if channel.quantity not in ("p", "q", "other") and (usual[usual != -999] > -400).all():
        found.append(-999)
    live = usual[(usual != 0) & (usual != -999)]
    ranges = [*given_markers(options), *map(_about, found)]
    if channel.period and live.min(initial=0) >= -0.501 * channel.period:
        ranges.append(_about(_LOST_ANGLE[channel.unit], 2e-5))
    return ranges


def given_markers(options: ReadOptions) -> Markers:
    return [_about(float(text)) for text in options.missing if re.fullmatch(cells.NUMBER, text)]


def _about(value: float, share: float = 1e-7) -> tuple[float, float]:
    return value - share * abs(value), value + share * abs(value)


def _usual(values: Floats) -> Floats:
    """The readings, without any number that may be a marker."""
    values = values[np.abs(values) < HUGE]
    if values.size and (values.min() < -3 or values.max() > 9e4):
        lost = np.array(list(_LOST_ANGLE.values()))
        values = values[~np.isin(values, _SENTINELS) & (np.abs(values[:, None] / lost - 1) > 2e-5).all(1)]
    return values


def _recognise(channel: Channel, values: Floats, file: str) -> Channel:
    if channel.quantity not in ("other", "vm", "im") or channel.unit or values.size < 10:
        return channel
    unnamed = channel.quantity == "other"
    if not unnamed and values.min() >= 0:  # only an angle that goes negative can belie the name of a magnitude
        return channel
    if channel.name.lower() == "value" and (named := describe([file])[0]).period:
        return replace(channel, quantity=named.quantity, unit=named.unit)
    low, high = np.quantile(values, [0.1, 0.9])
    if unnamed and 0 < high - low < 2 and is_mains(np.array([low, high])).all():
        return replace(channel, quantity="f")
    steps, span = np.abs(np.diff(values)), values.max() - values.min()
    for turn in (360, math.tau):  # a wrapped angle creeps, then jumps from one end of its range to the other
        starts = (-turn / 2, 0) if unnamed else (-turn / 2,)
        in_range = span <= 1.0001 * turn and any(abs(values.min() - start) < 0.03 * turn for start in starts)
        jumps = steps > 0.95 * turn
        if in_range and jumps.any() and np.mean((steps < 0.05 * turn) | jumps) > 0.99 and np.unique(values).size > 20:
            return replace(channel, quantity="ia" if channel.quantity == "im" else "va", unit="deg")
    return channel


def _angle_unit(source: Source, samples: dict[int, Floats]) -> str:
    """Radians if the angles keep to -π..π or to 0..2π. The suffix ":va" promises degrees, unless they wrap there."""
    if not samples or any(values.size and np.quantile(np.abs(values), 0.98) > _TURN for values in samples.values()):
        return "deg"
    beyond, total, wraps = np.zeros((len(samples), 2)), 0, False
    for table in source.chunks(list(samples)):
        for j, column in enumerate(table.columns):
            values = _usual(cells.parse(column, source.dialect.decimal)[0])
            beyond[j] += [np.count_nonzero(np.abs(values - middle) > _TURN / 2) for middle in (0, math.pi)]
            total += values.size
            wraps |= bool((np.abs(np.abs(np.diff(values)) - math.tau) < 0.25).any())
    promised = all(source.header.names[k].lower().endswith((":va", ":ia")) for k in samples)
    return "rad" if beyond.min(1).sum() < 0.002 * total and (wraps or not promised) else "deg"


def take_out(
    values: Floats,
    reasons: NDArray[np.uint8],
    channels: Sequence[Channel],
    markers: Sequence[Markers],
    words: Sequence[tuple[Status, Words]],
    options: ReadOptions,
) -> None:
    """Empty what is no reading and give the reasons, in place, as (channel, row)."""
    for row, why, ranges in zip(values, reasons, markers, strict=True):
        take_markers(row, why, ranges)
    for j, channel in enumerate(channels):
        if channel.quantity == "f" and options.markers and (zero := values[j] == 0).any():
            # 0 Hz is a marker while the PMU sends no phasor. Beside one, the screen tells if the bus is dead.
            phasors, run = beside(channels, j, "vm", "va", "im", "ia"), np.cumsum(~zero & ~np.isnan(values[j]))
            sent = np.bincount(run, zero & ~np.isnan(values[phasors]).all(axis=0))
            mains = is_mains(values[j]).any() or not (abs(values[j]) > 0).any()
            marked = zero & (sent[run] == 0) & (mains and len(phasors) > 1)
            values[j, marked], reasons[j, marked] = np.nan, Reason.MISSING_MARKER
    reasons[np.isnan(values) & (reasons == 0)] = Reason.MISSING
    for stat, word in words:
        for j in stat.channels if (word & sum(stat.bits[:3])).any() else ():
            obey_status(values[j], reasons[j], word, stat.bits, bool(channels[j].period), options)


def take_markers(values: Floats, reasons: NDArray[np.uint8], ranges: Markers) -> None:
    least, most = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    for low, high in ranges:
        if low <= most and least <= high:
            marked = (values >= low) & (values <= high)
            values[marked], reasons[marked] = np.nan, Reason.MISSING_MARKER


def obey_status(
    values: Floats,
    reasons: NDArray[np.uint8],
    words: Words,
    bits: Bits,
    angle: bool | NDArray[np.bool_],
    options: ReadOptions,
) -> None:
    """In place, given the word of each cell and whether it is an angle."""
    invalid, suspect, untimed = (words & mask > 0 for mask in bits[:3])
    turned = untimed & angle
    if options.sync_lost == "repair":
        reasons[turned & ~invalid & (reasons == 0)] = Reason.CLOCK_FAULT
    reasons[(invalid | suspect | turned) & (reasons == 0)] = Reason.STATUS_WORD
    values[invalid] = np.nan
