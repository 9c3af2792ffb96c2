"""Which columns are channels, which hold STAT words, and which only pass through."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from banasdr.channels import STATUS_UNIT, Channel
from banasdr.errors import InputError
from banasdr.io import cells
from banasdr.io.header import names_time
from banasdr.io.options import ReadOptions
from banasdr.io.source import Source
from banasdr.io.status import Status, is_hexadecimal, ungroup, word
from banasdr.io.time.clock import find_time_columns
from banasdr.naming import COUNT_WORDS, STATUS_WORDS, bare_words, describe, names_count, split_unit, unique, words
from banasdr.selection import matching

MAX_CHANNELS = 30_000

_GENERIC = {*STATUS_WORDS, "word", "code", "hex"}
_NOT_STATUS = {"breaker", "brk", "bkr", "cb", "switch", "relay", "digital", "time", "gps", "trip"}
_NEVER = {"fracsec", "ms", "millisecond", "milliseconds", "lat", "latitude", "lon", "longitude"}
_KEYS = {"pmu", "terminal", "term", "station", "device", "tag", "point", "channel", "signal", "bus", "n", "#"}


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


def find_columns(source: Source, options: ReadOptions) -> Columns:
    header = source.header
    names = _column_names(source)

    def chosen(patterns: Sequence[str]) -> list[int]:
        return [] if is_none(patterns) else select(patterns, header.names, names)

    def marked(role: str) -> list[int]:
        return [k for k, own in source.roles.items() if own == role]

    time = chosen(options.time) if options.time else marked("time") or find_time_columns(source)
    described = describe(names, header.units, header.types)
    free = [k for k in range(len(names)) if k not in time]
    guessed = (k for k in free if k not in source.roles and _is_status(source, k, described[k]))
    status = sorted(chosen(options.status) if options.status else [*marked("status"), *guessed])
    skipped = {*time, *status, *chosen(options.pass_through), *marked("other"), *marked("status")}
    candidates = [k for k in sorted(chosen(options.channels)) or free if k not in skipped]
    forced = set(candidates if options.channels else marked("channel"))
    samples = {k: _readings(source, k, described[k], k in forced) for k in candidates}
    readings = {k: values for k, values in samples.items() if values is not None}
    if not readings:
        raise InputError("none of its columns holds measurements: name them with --channels")
    if not (time or any(header.names) or options.channels) and 2 * len(readings) < len(names):
        raise InputError("it is not a table of measurements: it has no header, no time, and more text than numbers")
    if len(readings) > MAX_CHANNELS:
        raise InputError(f"{len(readings):,} channels is past the limit of {MAX_CHANNELS:,}: choose with --channels")
    measured = tuple(readings)
    words_of = _cover(source, names, status, measured, [described[k] for k in measured])
    others = tuple(k for k in free if k not in readings)
    stated = header.stations or [""] * len(names)
    stations = _stations([described[k] for k in measured], words_of)
    channels = tuple(replace(described[k], station=stated[k] or own) for k, own in zip(measured, stations, strict=True))
    return Columns(names, tuple(time), measured, channels, words_of, others, np.array(list(readings.values())))


def find_status(
    source: Source, described: Sequence[Channel], options: ReadOptions
) -> tuple[list[Channel], list[Status]]:
    """For a table in which every column is a channel: the channels at their stations, and the STAT words among them."""
    names, columns = source.header.names, range(len(described))
    if options.status:
        found = [] if is_none(options.status) else sorted(select(options.status, names))
    else:
        found = [k for k in columns if _is_status(source, k, described[k])]
    measured = [k for k in columns if k not in found]
    words_of = _cover(source, names, found, measured, [described[k] for k in measured]) if measured else ()
    stations = dict(zip(measured, _stations([described[k] for k in measured], words_of), strict=True))
    channels = [
        replace(channel, station=stations[k]) if k in stations else replace(channel, quantity="other", unit=STATUS_UNIT)
        for k, channel in enumerate(described)
    ]
    return channels, [replace(stat, channels=tuple(measured[j] for j in stat.channels)) for stat in words_of]


def is_none(patterns: Sequence[str]) -> bool:
    return [pattern.lower() for pattern in patterns] == ["none"]


def select(patterns: Sequence[str], *spellings: Sequence[str]) -> list[int]:
    """The columns that the patterns name, in the patterns' order."""
    found: dict[int, None] = {}
    for pattern in patterns:
        hits = [k for names in spellings for k in matching(pattern, names)]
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


def _is_status(source: Source, index: int, channel: Channel) -> bool:
    tokens = bare_words(source.header.types[index] or channel.name)
    tokens = tokens[:-1] if tokens[-1:] in (["word"], ["code"], ["hex"]) else tokens
    tagged = re.search(r"^[^:]+:([A-Z]{3})?S$|^\[\d+\][^:]+:(?i:([A-Z]{3})?S)$", channel.name)
    named = STATUS_WORDS & {*tokens[-1:], *tokens[:1]} or tagged
    if (
        not named
        or (channel.quantity != "other" and tokens[-1] not in STATUS_WORDS - {"sf"})
        or _NOT_STATUS & set(tokens)
    ):
        return False
    values = _status_cells(source, index)
    if any(re.search(r"\.\d*[1-9]", ungroup(value)) and "e" not in value.lower() for value in values):
        return False
    hexadecimal = is_hexadecimal(values)
    decoded = {word(value, hexadecimal) for value in values}
    if tokens[-1] == "quality":  # as a number, a historian's quality is no STAT word
        return any(word(value) is not None and value.isalpha() for value in values)
    # A breaker's position is 0 or 1. As a STAT word, 1 would give a reason for a trigger that did not happen.
    return bool(decoded - {None} or not values) and not (1 in decoded and decoded <= {0, 1, None})


def _status_cells(source: Source, index: int) -> list[str]:
    return [str(cell) for cell in pc.unique(source.head.column(index).drop_null())[:100].to_pylist()]


def _cover(
    source: Source, names: Sequence[str], columns: list[int], measured: Sequence[int], channels: Sequence[Channel]
) -> tuple[Status, ...]:
    """A word covers the channels of its tag, or else those that share its name's start, or else those beside it."""
    tags, result = source.header.tags, []
    starting: dict[tuple[str, ...], list[int]] = defaultdict(list)
    tagged: dict[str, list[int]] = defaultdict(list)
    for j, channel in enumerate(channels if columns else ()):
        tagged[tags[measured[j]] if tags else ""].append(j)
        for prefix in accumulate((token,) for token in words(split_unit(channel.name)[0])):
            starting[prefix].append(j)
    stations = list(dict.fromkeys(channel.station for channel in channels))
    leads, huddled = (
        bool(columns) and columns[0] < measured[0],
        len(columns) > 1 and not any(columns[0] < k < columns[-1] for k in measured),
    )
    for n, (column, before, after) in enumerate(zip(columns, [-1, *columns], [*columns[1:], len(names)], strict=False)):
        name = split_unit(names[column])[0]
        owners = [
            [token for token in words(text) if token.rstrip("0123456789") not in _GENERIC]
            for text in (name, name.partition(":")[0])
        ]
        covered = (tagged[tags[column]] if tags else []) or starting[tuple(owners[0])] or starting[tuple(owners[1])]
        if not covered and huddled:
            covered = [
                j
                for j, c in enumerate(channels)
                if len(stations) in (1, len(columns)) and c.station == stations[n % len(stations)]
            ]
        elif not covered and not (owners[0] and ":" in name and any(stations)):  # that would be another PMU's word
            low, high = (-1, len(names)) if len(columns) == 1 else (column, after) if leads else (before, column)
            covered = [j for j, k in enumerate(measured) if low < k < high]
        values = _status_cells(source, column)
        hexadecimal = cells.is_text(source.head.column(column)) and is_hexadecimal(values)
        example = next((value for value in values if word(value, hexadecimal) is not None), "0")
        result.append(Status(column, tuple(covered), hexadecimal, example))
    return tuple(result)


def _stations(channels: Sequence[Channel], status: Sequence[Status]) -> list[str]:
    """Channels that share a STAT word and a single frequency come from one PMU, whatever their names suggest."""
    stations = [channel.station for channel in channels]
    for stat in status:
        homes = [stations[j] for j in stat.channels if channels[j].quantity == "f"]
        named = {stations[j] for j in stat.channels} - {""}
        home = "".join(homes) or (min(named) if len(named) == 1 else "")
        for j in stat.channels if len(homes) == 1 and (home or len(status) == 1) else ():
            stations[j] = home
    return stations


def _readings(source: Source, index: int, channel: Channel, forced: bool) -> NDArray[np.float64] | None:
    """The first readings of a column, or None if it does not hold measurements."""
    column = source.head.column(index)[:5000]
    if not (cells.is_text(column) or cells.is_numeric(column) or column.null_count == len(column)):
        return None
    values, text = cells.parse(column, source.dialect.decimal)
    if forced:
        return values
    numbers = values[np.isfinite(values)]
    if text is not None and text.sum() > numbers.size:
        # A dead channel says "Bad" throughout, but a flag says "True" and an id says "PMU-7".
        flag = pc.any(pc.match_substring_regex(column, r"(?i)^\s*(true|false|yes|open|closed|on|off)\s*$")).as_py()
        if flag or not (numbers.size or (channel.quantity != "other" and len(channel.name) > 2)):
            return None
    typed = source.header.types[index].lower() not in ("", "d", "digital")
    return None if _is_bookkeeping(channel, typed, numbers) else values


def _is_bookkeeping(channel: Channel, typed: bool, numbers: NDArray[np.float64]) -> bool:
    """Whether a column of numbers holds ids, counters, digitals or the like."""
    tokens, whole = bare_words(channel.name), not (numbers % 1).any()
    last = "".join(tokens[-1:])
    if channel.quantity == "other" and (names_time(channel.name) or last in _NEVER):
        return True
    if whole and names_count(channel):
        return True
    if channel.quantity != "other" or channel.unit or typed or not whole:
        return False
    if not numbers.size:
        return tokens == ["column"]
    historian_digital = re.search(r":([A-Z]{3})?D\d+$", channel.name)
    counts = numbers.size > 2 and (np.diff(numbers) == 1).mean() > 0.9
    binary = numbers.min() >= 0 and numbers.max() <= 1 and tokens != ["value"]
    return bool(COUNT_WORDS & set(tokens) or channel.name.lower() in _KEYS or historian_digital or counts or binary)
