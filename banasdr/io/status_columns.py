"""Which columns hold status words, and which channels each of them covers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from banasdr.channels import Channel
from banasdr.io import cells
from banasdr.io.source import Source
from banasdr.io.status import ANSWERS, LONG_STAT, STAT, STATE_FLAGS, Status, is_hexadecimal, names_flags, ungroup
from banasdr.naming import STATUS_WORDS, bare_words, split_unit, words

_GENERIC = {*STATUS_WORDS, *ANSWERS, "word", "code", "hex", "state", "is"}
_NOT_STATUS = {"breaker", "brk", "bkr", "cb", "switch", "relay", "digital", "time", "gps", "trip", "alarm"}


def is_status(source: Source, index: int, channel: Channel) -> bool:
    tokens = _tokens(source.header.types[index] or channel.name)
    tagged = re.search(r"^[^:]+:([A-Z]{2,3})?S$|^\[\d+\][^:]+:(?i:([A-Z]{2,3})?S)$", channel.name)
    named = STATUS_WORDS & {*tokens[-1:], *tokens[:1]} or ANSWERS.keys() & tokens[-1:] or tagged
    measures = channel.quantity != "other" and not (STATUS_WORDS - {"sf"} | ANSWERS.keys()) & {*tokens[-1:]}
    kind = source.head.column(index).type
    if not named or measures or _NOT_STATUS & set(tokens) or pa.types.is_nested(kind):
        return False
    values, stat = _cells(source, index), _describe(source, index, channel.name)
    if any(re.search(r"\.\d*[1-9]", ungroup(value)) and "e" not in value.lower() for value in values):
        return False
    decoded = {stat.word(value) for value in values}
    if stat.answers:
        return bool(decoded) and None not in decoded
    if kind in (pa.int8(), pa.uint8(), pa.bool_()):  # too narrow for a word
        return False
    if stat.bits == STATE_FLAGS:  # other historians have other codes, and then most readings would seem to be bad
        return (
            bool(decoded - {None})
            and (stat.decode(source.head.column(index)) & ~STATE_FLAGS.modified == 0).mean() > 0.5
        )
    if tokens[-1] == "quality":
        return any(stat.word(value) is not None and value.isalpha() for value in values)
    if any(map(names_flags, values)):  # "Normal" alone may be said of anything
        return False
    # A breaker's position is 0 or 1. As a STAT word, 1 would give a reason for a trigger that did not happen.
    return bool(decoded - {None} or not values) and not (1 in decoded and decoded <= {0, 1, None})


def _tokens(name: str) -> list[str]:
    tokens = bare_words(name)
    return tokens[:-1] if tokens[-1:] in (["word"], ["code"], ["hex"]) else tokens


def _cells(source: Source, index: int) -> list[str]:
    return [str(cell) for cell in pc.unique(source.head.column(index).drop_null())[:100].to_pylist()]


def _describe(source: Source, index: int, name: str) -> Status:
    """How a column spells its words, and what their bits mean."""
    values, tokens = _cells(source, index), _tokens(name)
    stat = Status(index, answers=ANSWERS.get("".join(tokens[-1:])))
    stat = replace(stat, hexadecimal=cells.is_text(source.head.column(index)) and is_hexadecimal(values))
    known = [value for value in values if stat.word(value) is not None]
    stat = replace(stat, example=known[0] if known else "0")
    # Flags stand beside a value, as "X:Flags" does beside "X", but a STAT word stands among a PMU's readings.
    own = [token for token in words(name) if token not in _GENERIC]
    before = words(source.header.names[index - 1])
    single = "state" in tokens or before == own or any(words(each) == [*own, "value"] for each in source.header.names)
    flags = tokens[-1:] in (["flags"], ["quality"], ["flag"])
    spelled = [value for value in known if names_flags(value)]
    if len(spelled) > 1 or (flags and (spelled or (single and not stat.example.strip().isalpha()))):
        return replace(stat, bits=STATE_FLAGS)
    return replace(stat, bits=LONG_STAT if any((stat.word(value) or 0) > 0xFFFF for value in known) else STAT)


def cover(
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
        covered = (
            (tagged[tags[column]] if tags and tags[column] else [])
            or starting[tuple(owners[0])]
            or starting[tuple(owners[1])]
        )
        if not covered and huddled:
            covered = [
                j
                for j, c in enumerate(channels)
                if len(stations) in (1, len(columns)) and c.station == stations[n % len(stations)]
            ]
        elif not covered and not (owners[0] and ":" in name and any(stations)):  # that would be another PMU's word
            low, high = (-1, len(names)) if len(columns) == 1 else (column, after) if leads else (before, column)
            covered = [j for j, k in enumerate(measured) if low < k < high]
        result.append(replace(_describe(source, column, names[column]), channels=tuple(covered)))
    return tuple(result)


def gather_stations(channels: Sequence[Channel], status: Sequence[Status]) -> list[str]:
    """Channels that share a STAT word and a single frequency come from one PMU, whatever their names suggest."""
    stations = [channel.station for channel in channels]
    for stat in status:
        homes = [stations[j] for j in stat.channels if channels[j].quantity == "f"]
        named = {stations[j] for j in stat.channels} - {""}
        home = "".join(homes) or (min(named) if len(named) == 1 else "")
        for j in stat.channels if len(homes) == 1 and (home or len(status) == 1) else ():
            stations[j] = home
    return stations
