"""Which columns are channels, which hold STAT words, and which only pass through."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from banasdr.channels import Channel, matching
from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.digits import Digits
from banasdr.io.header import names_time
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.io.status import Status, cover, is_status
from banasdr.io.time.clock import find_time_columns
from banasdr.naming import COUNT_WORDS, bare_words, describe, names_count, unique

MAX_CHANNELS = 30_000
SAMPLE_ROWS = 5000

_FRACTIONS = {"fracsec", "ms", "millisecond", "milliseconds"}
_PLACES = {"lat", "latitude", "lon", "longitude"}
_REMARKS = {"comment", "comments", "note", "notes", "remark", "remarks", "event", "alarm", "code", "annotation"}
_RATINGS = {"level", "class", "nominal", "rated", "rating", "base"}
_CODE = r"^\s*(0\d+|\d{17,})\s*$"
"""Digits that would not survive as a number."""
_KEYS = {"pmu", "terminal", "term", "station", "device", "tag", "point", "channel", "signal", "bus", "n", "#"}
_DEVICE = re.compile(r"(?i)(pmu|device|station|substation|site)\W?_?(id|name)?|id\W?_?code")


@dataclass(frozen=True)
class Columns:
    names: tuple[str, ...]
    """A name for every column, none repeated."""
    time: tuple[int, ...]
    measured: tuple[int, ...]
    """The column of each channel."""
    channels: tuple[Channel, ...]
    status: tuple[Status, ...]
    others: tuple[int, ...]
    """The columns that pass through, those with STAT words included."""
    sample: NDArray[np.float64]
    """The channels' first readings, (channel, row)."""
    later: dict[int, NDArray[np.float64]]
    """Further readings of the channels whose first ones hardly vary."""
    cell_units: dict[int, str]
    """For a column whose cells spell their unit, what follows the number."""
    _digits: dict[int, Digits] = field(default_factory=dict, init=False, repr=False)

    def digits(self, channel: int) -> Digits:
        if channel not in self._digits:
            self._digits[channel] = Digits.most(np.r_[self.sample[channel], self.later.get(channel, [])])
        return self._digits[channel]


def find_columns(source: Source, options: ReadOptions) -> Columns:
    header, names = source.header, _column_names(source)

    def chosen(patterns: Sequence[str]) -> list[int]:
        return [] if is_none(patterns) else select(patterns, header.names, names)

    def marked(*roles: str) -> list[int]:
        return [k for k, own in source.roles.items() if own in roles]

    time = chosen(options.time) if options.time else marked("time") or find_time_columns(source)
    described = describe(names, header.units, header.types)
    free = [k for k in range(len(names)) if k not in time]
    status = status_columns(source, names, described, free, options)
    skipped = {*time, *status, *chosen(options.pass_through), *marked("other", "status")}
    candidates = [k for k in sorted(chosen(options.channels)) or free if k not in skipped]
    first, later = source.head[:SAMPLE_ROWS], _later_cells(source, candidates, described)
    seen = {k: pa.chunked_array([*first[k].chunks, later[k]]) if k in later else first[k] for k in candidates}
    forced = {
        k
        for k in seen.keys() & (candidates if options.channels else marked("channel"))
        if cells.may_hold_numbers(seen[k])
    }
    measured = tuple(k for k in candidates if k in forced or holds_readings(source, k, described[k], seen[k], options))
    if not measured:
        raise InputError("none of its columns holds measurements: name them with --channels")
    if not (time or any(header.names) or options.channels) and 2 * len(measured) < len(names):
        raise InputError("it is not a table of measurements: it has no header, no time, and more text than numbers")
    if len(measured) > MAX_CHANNELS:
        raise InputError(f"{len(measured):,} channels is past the limit of {MAX_CHANNELS:,}: choose with --channels")
    if units := {k: unit for k in measured if (unit := unit_of_cells(seen[k]))}:
        described = describe(names, [units.get(k, own) for k, own in enumerate(header.units)], header.types)
    words, channels = cover(source, names, status, measured, [described[k] for k in measured])
    for j, k in enumerate(measured if header.stations else ()):
        channels[j] = replace(channels[j], station=header.stations[k] or channels[j].station)
    values = [cells.parse(seen[k], source.dialect.decimal, units.get(k, ""))[0] for k in measured]
    sample, others = np.array([own[: len(first)] for own in values]), tuple(sorted(set(free) - set(measured)))
    more = {j: own[len(first) :] for j, own in enumerate(values) if len(own) > len(first)}
    return Columns(names, tuple(time), measured, tuple(channels), words, others, sample, more, units)


def stated_device(source: Source, layout: Columns) -> str:
    """What the columns that name a device say, in nearly all the rows in which they name any."""
    stated = set[str]()
    for k in (k for k in layout.others if _DEVICE.fullmatch(layout.names[k])):
        names = Counter[str]()
        for cell, count in Counter(source.head.column(k)[:SAMPLE_ROWS].drop_null().to_pylist()).items():
            name = re.sub(r"^0*(\d*)([.,]0*)?$", r"\1", str(cell).strip())  # 007 and 7.0 are 7, and 0 is a dropout
            names[name] += count * (bool(re.match(r"\w", name)) and not cells.means_no_reading(name))
        stated |= {name for name, count in names.items() if count > 0.9 * names.total()}
    return " ".join(sorted(stated, reverse=True))


def status_columns(
    source: Source, names: Sequence[str], described: Sequence[Channel], free: Iterable[int], options: ReadOptions
) -> list[int]:
    """Those that the user names, or else those that the format marks or that look the part."""
    if options.status:
        return [] if is_none(options.status) else sorted(select(options.status, source.header.names, names))
    roles = source.roles
    return [k for k in free if (roles[k] == "status" if k in roles else is_status(source, k, described[k]))]


def is_none(patterns: Sequence[str]) -> bool:
    return [pattern.lower() for pattern in patterns] == ["none"]


def select(patterns: Sequence[str], *spellings: Sequence[str]) -> list[int]:
    """The columns that the patterns name, in the patterns' order."""
    found: dict[int, None] = {}
    for pattern in patterns:
        hits = [k for names in spellings for k in matching(pattern, names)]
        if not hits and pattern.isdecimal() and 1 <= int(pattern) <= len(spellings[0]):
            hits = [int(pattern) - 1]
        if not hits:
            raise InputError(f"no column is named {pattern!r}; the first are {', '.join(spellings[-1][:8])}")
        found |= dict.fromkeys(sorted(hits))
    return list(found)


def _column_names(source: Source) -> tuple[str, ...]:
    """JSIS-CSV gives all of a terminal's columns one name, and tells them apart by type."""
    header = source.header
    counts = Counter(header.names)
    kinds = [channel.quantity for channel in describe(header.names, types=header.types)] if any(header.types) else []
    names = [" ".join(name.split()) or f"column {k + 1}" for k, name in enumerate(header.names)]
    for k, kind in enumerate(kinds):
        if counts[header.names[k]] > 1 and header.types[k]:
            names[k] += f":{header.types[k] if kind == 'other' else kind}"
    return tuple(unique(names))


def _later_cells(source: Source, columns: Sequence[int], described: Sequence[Channel]) -> dict[int, pa.Array]:
    """Distinct cells from the whole file, for the columns whose first rows settle little: an empty comment, a dead
    channel, or whole numbers that may be codes.
    """
    found = {}
    for k in columns if source.rest or source.head.num_rows > SAMPLE_ROWS else ():
        first = source.head.column(k)[:200]
        whole = described[k].quantity == "other" and cells.is_text(first) and cells.all_match(first, cells.INTEGER)
        if whole or (cells.may_hold_numbers(first) and len(pc.unique(first)) < 10):
            found[k] = cells.flat(first[:0])
    for table in source.chunks(list(found)) if found else ():
        for k, column in zip(found, table.columns, strict=True):
            fresh = pc.unique(pa.chunked_array([found[k], *column.chunks]))
            words = cells.parse(fresh, source.dialect.decimal)[1]
            words = np.zeros(len(fresh), bool) if words is None else words
            found[k] = fresh.filter((np.arange(len(fresh)) < 500) | (words & (np.cumsum(words) < 100)))
    return found


def unit_of_cells(column: cells.Column) -> str:
    """The unit that follows the numbers, as in "60.021 Hz"."""
    units = Counter(map(cells.unit_in, column.drop_null()[:50].to_pylist())) if cells.is_text(column) else Counter()
    return max(units, key=lambda unit: (bool(unit) and 4 * units[unit] > units.total(), units[unit]), default="")


def holds_readings(source: Source, index: int, channel: Channel, column: cells.Column, options: ReadOptions) -> bool:
    """Whether some cells of a column are measurements. All else passes through."""
    if not cells.may_hold_numbers(column) or (pa.types.is_integer(column.type) and not cells.fits_a_float(column)):
        return False
    if unit := unit_of_cells(column):  # in a long table, each tag has its own
        column = pc.replace_substring_regex(column, r"(\d)\pZ?[^\d\s.,]+\s*$", r"\1")
    values, odd = cells.parse(column, source.dialect.decimal)
    numbers, nameless = values[np.isfinite(values)], channel.quantity == "other" and not (channel.unit or unit)
    whole = not (numbers % 1).any()
    if unit and (_RATINGS & set(bare_words(channel.name)) or (whole and np.unique(numbers).size < 6)):
        return False  # 345kV
    if odd is not None:
        texts, which = cells.distinct(column.filter(pa.array(odd)))
        prose = np.array([not cells.means_no_reading(text) and text.strip() not in options.missing for text in texts])
        if channel.quantity != "other":  # such as (8.25): these are readings, and reading them stops with a message
            prose &= [not re.fullmatch(r"\W?\d+[.,]\d+\s?\D{0,4}", text) for text in texts]
        outnumbered = prose[which].sum() >= numbers.size and 10 * prose.sum() > np.unique(numbers).size
        if (prose.any() and (outnumbered or (nameless and whole))) or (nameless and not numbers.size):
            return False
    if nameless and whole and cells.is_text(column) and pc.any(pc.match_substring_regex(column, _CODE)).as_py():
        return False
    return not _is_bookkeeping(channel, source.header.types[index].lower(), numbers)


def _is_bookkeeping(channel: Channel, kind: str, numbers: NDArray[np.float64]) -> bool:
    """Whether a column of numbers holds ids, counters, digitals or the like. Its name and its numbers must agree."""
    tokens, whole = bare_words(channel.name), not (numbers % 1).any()
    last, steps = "".join(tokens[-1:]), np.diff(numbers)
    if kind in ("d", "digital") or (whole and names_count(channel)):
        return True
    if channel.quantity == "other" and (names_time(channel.name) or last in _FRACTIONS):
        return bool(whole or not steps.size or np.mean(steps < 0) < 0.2)
    if last in _PLACES and channel.quantity in ("other", "va"):
        return bool(not numbers.size or np.ptp(numbers) < 0.01)
    if channel.quantity != "other" or channel.unit or kind or not whole:
        return False
    if not numbers.size:
        return tokens == ["column"] or bool(_REMARKS & set(tokens))
    historian_digital = re.search(r":([A-Z]{2,3})?DV?\d+$", channel.name)
    counts = numbers.size > 2 and (steps == 1).mean() > 0.9
    binary = numbers.min() >= 0 and numbers.max() <= 1 and tokens != ["value"]
    named = (COUNT_WORDS | _REMARKS) & set(tokens) or channel.name.lower() in _KEYS
    return bool(named or historian_digital or counts or binary)
