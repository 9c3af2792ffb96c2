"""What a file says of its own readings: the STAT word of IEEE C37.118.2, and historians' flags and verdicts."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from banasdr.channels import Channel
from banasdr.io import cells
from banasdr.io.source import Source
from banasdr.naming import STATUS_WORDS, bare_words, split_unit, words

Words = NDArray[np.int64]


class Bits(NamedTuple):
    """The meaning of a word's bits."""

    invalid: int
    suspect: int
    untimed: int
    """Sync was lost, or the frame was sorted by arrival: the angles are suspect."""
    modified: int
    absent: int
    """What is set where there is no reading."""


STAT = Bits(0x88000, 0x14000, 0x63000, 0x0200, 0x8000)
"""openPDC and openHistorian say the same again in the upper 16 bits of 32, and obey those."""
LONG_STAT = STAT._replace(modified=0x200200, absent=0x88000)
STATE_FLAGS = Bits(0x0801, 0x2002, 0x30000, 0x1000, 0x0001)
"""openHistorian's flags on a single value."""

_FLAG_NAMES = (
    *("BadData", "SuspectData", "OverRangeError", "UnderRangeError", "AlarmHigh", "AlarmLow", "WarningHigh"),
    *("WarningLow", "FlatlineAlarm", "ComparisonAlarm", "ROCAlarm", "ReceivedAsBad", "CalculatedValue"),
    *("CalculationError", "CalculationWarning", "ReservedQualityFlag", "BadTime", "SuspectTime", "LateTimeAlarm"),
    *("FutureTimeAlarm", "UpSampled", "DownSampled", "DiscardedValue", "ReservedTimeFlag"),
    *(f"UserDefinedFlag{number}" for number in range(1, 6)),
    *("SystemError", "SystemWarning", "MeasurementError"),
)
_FLAGS = {"normal": 0} | {name.lower(): 1 << bit for bit, name in enumerate(_FLAG_NAMES)}
_VERDICTS = {"good": 0, "ok": 0, "valid": 0, "bad": 0x8000, "invalid": 0x8000}
_VERDICTS |= dict.fromkeys(["suspect", "uncertain", "questionable"], 0x4000)
_ANSWERS = {"good": (0x8000, 0), "valid": (0x8000, 0), "questionable": (0, 0x4000)}
"""Columns that hold true or false, as PI's do: the word for each answer, no and yes."""
_NO_YES = (("false", "true"), ("0", "1"), ("no", "yes"), ("0.0", "1.0"))
_GENERIC = {*STATUS_WORDS, *_ANSWERS, "word", "code", "hex", "state", "is"}
_NOT_STATUS = {"breaker", "brk", "bkr", "cb", "switch", "relay", "digital", "time", "gps", "trip", "alarm"}


@dataclass(frozen=True)
class Status:
    column: int
    channels: tuple[int, ...] = ()
    """The channels that it covers."""
    bits: Bits = STAT
    hexadecimal: bool = False
    example: str = "0"
    answers: tuple[int, int] | None = None

    def word(self, cell: object) -> int | None:
        """From hex, a float, a negative integer, the names of flags, or a historian's "Good" and "Bad"."""
        text = _ungroup(str(cell).strip().lower())
        if self.answers:
            return next((self.answers[pair.index(text)] for pair in _NO_YES if text in pair), None)
        if text in _VERDICTS:
            return _VERDICTS[text]
        if _names_flags(text):
            return sum({_FLAGS[name] for name in re.findall(r"\w+", text)})
        try:
            hexadecimal = self.hexadecimal or text.startswith("0x")
            value = int(text.replace(" ", ""), 16) if hexadecimal else int(float(text.replace(",", ".")))
        except (ValueError, OverflowError):
            return None
        return value & (0xFFFF if -0x8000 <= value < 0 else 0xFFFFFFFF) if abs(value) < 2**32 else None

    def decode(self, column: cells.Column) -> Words:
        """The word of each row; 0 where there is none."""
        values, which = cells.distinct(column)
        return np.array([self.word(value) or 0 for value in values], np.int64)[which]

    def mark(self, words: Words, repaired: NDArray[np.bool_], retimed: NDArray[np.bool_]) -> Words:
        """The words of frames that were repaired, and of the others as frames with no reading."""
        bits = self.bits
        modified = np.where((words > 0xFFFF) & (bits == STAT), LONG_STAT.modified, bits.modified)
        cleared = bits.invalid | bits.suspect | np.where(retimed, bits.untimed, 0)
        return np.where(repaired, words & ~cleared | modified, words | bits.absent)

    def encode(self, words: Words, like: pa.DataType) -> pa.Array:
        if self.answers:
            no, yes = self.answers
            words = ((words & (no | yes)) == yes).astype(np.int64)
        if not cells.is_text(pa.nulls(0, like)):
            return pa.array(words).cast(like, safe=False)
        values, which = np.unique(words, return_inverse=True)
        return pa.array([self._spell(value) for value in values.tolist()], like).take(which)

    def _spell(self, value: int) -> str:
        example = self.example.strip()
        if self.answers or example.lower() in _VERDICTS:
            verdict = "bad" if value & STAT.invalid else "suspect" if value & STAT.suspect else "good"
            word = next((pair[value] for pair in _NO_YES if example.lower() in pair), verdict)
            return word.upper() if example.isupper() else word if example.islower() else word.title()
        if _names_flags(example):
            return ", ".join(name for bit, name in enumerate(_FLAG_NAMES) if value >> bit & 1) or "Normal"
        if example[:2].lower() == "0x":
            return f"{example[:2]}{value:0{len(example) - 2}X}"
        if self.hexadecimal:
            return f"{value >> 8:02X} {value & 255:02X}" if " " in example else f"{value:0{max(len(example), 4)}X}"
        return str(value) + "".join(re.findall(r"[.,]0+$", example))


def _names_flags(text: str) -> bool:
    names = re.findall(r"\w+", text.lower())
    return bool(names) and all(name in _FLAGS for name in names)


def _ungroup(text: str) -> str:
    """A spreadsheet may write 32,768 or 32.768. Only with a multiple of 16 is that likelier than a fraction."""
    digits = re.sub(r"[\s,.']", "", text) if re.fullmatch(r"-?[1-9]\d{0,2}([\s,.'](?!000$)\d{3})+", text) else text
    return digits if digits != text and int(digits) % 16 == 0 else text


def is_status(source: Source, index: int, channel: Channel) -> bool:
    """Whether a column's name and its cells are both those of status words."""
    tokens = _tokens(source.header.types[index] or channel.name)
    last, column = "".join(tokens[-1:]), source.head.column(index)
    tagged = re.search(r"^[^:]+:([A-Z]{2,3})?S$|^\[\d+\][^:]+:(?i:([A-Z]{2,3})?S)$", channel.name)
    hinted = channel.quantity == "other" and (last == "sf" or tagged or STATUS_WORDS & {*tokens[:1]})
    named = hinted or last in {*STATUS_WORDS, *_ANSWERS} - {"sf"}
    if not named or _NOT_STATUS & set(tokens) or pa.types.is_nested(column.type):
        return False
    stat, values = _describe(source, index, channel.name)
    if any(re.search(r"\.\d*[1-9]", _ungroup(value)) and "e" not in value.lower() for value in values):
        return False
    decoded = {stat.word(value) for value in values}
    if stat.answers:
        return bool(decoded) and None not in decoded
    if column.type in (pa.int8(), pa.uint8(), pa.bool_()):  # too narrow for a word
        return False
    if stat.bits == STATE_FLAGS:  # other historians have other codes, and then most readings would seem to be bad
        return bool(decoded - {None}) and (stat.decode(column) & ~STATE_FLAGS.modified == 0).mean() > 0.5
    if last == "quality":
        return any(stat.word(value) is not None and value.isalpha() for value in values)
    if any(map(_names_flags, values)):  # "Normal" alone may be said of anything
        return False
    # A breaker's position is 0 or 1. As a STAT word, 1 would give a reason for a trigger that did not happen.
    return bool(decoded - {None} or not values) and not (1 in decoded and decoded <= {0, 1, None})


def cover(
    source: Source, names: Sequence[str], columns: list[int], measured: Sequence[int], channels: Sequence[Channel]
) -> tuple[tuple[Status, ...], list[Channel]]:
    """The status words in some columns, and the channels at the stations that the words show.

    A word covers the channels of its tag, or else those that share its name's start, or else those beside it.
    """
    tags, status, placed = source.header.tags or [""] * len(names), [], list(channels)
    owned: dict[Sequence[str], list[int]] = defaultdict(list)
    for j, channel in enumerate(channels if columns else ()):
        for owner in (tags[measured[j]], *accumulate((token,) for token in words(split_unit(channel.name)[0]))):
            owned[owner] += [j] if owner else []
    stations = list(dict.fromkeys(channel.station for channel in channels))
    huddled = len(columns) > 1 and not any(columns[0] < k < columns[-1] for k in measured)
    edges = [-1, *columns, len(names)]
    for n, column in enumerate(columns):
        name = split_unit(names[column])[0]
        whole, start = (
            tuple(token for token in words(text) if token.rstrip("0123456789") not in _GENERIC)
            for text in (name, name.partition(":")[0])
        )
        covered = owned[tags[column]] or owned[whole] or owned[start]
        if not covered and huddled:
            if len(stations) in (1, len(columns)):
                covered = [j for j, each in enumerate(channels) if each.station == stations[n % len(stations)]]
        elif not covered and measured and not (whole and ":" in name and any(stations)):  # else it is another PMU's
            side = n + (columns[0] < measured[0])  # the words lead their channels, or follow them
            covered = [j for j, k in enumerate(measured) if len(columns) == 1 or edges[side] < k < edges[side + 1]]
        status.append(replace(_describe(source, column, names[column])[0], channels=tuple(covered)))
        # Channels that share a word and a single frequency come from one PMU, whatever their names suggest.
        homes = [placed[j].station for j in covered if placed[j].quantity == "f"]
        named = {placed[j].station for j in covered} - {""}
        home = "".join(homes) or (min(named) if len(named) == 1 else "")
        for j in covered if len(homes) == 1 and (home or len(columns) == 1) else ():
            placed[j] = replace(placed[j], station=home)
    return tuple(status), placed


def _tokens(name: str) -> list[str]:
    tokens = bare_words(name)
    return tokens[:-1] if tokens[-1:] in (["word"], ["code"], ["hex"]) else tokens


def _describe(source: Source, index: int, name: str) -> tuple[Status, list[str]]:
    """How a column spells its words and what their bits mean, and some of its cells."""
    column, tokens, names = source.head.column(index), _tokens(name), source.header.names
    values, last = [str(cell) for cell in pc.unique(column.drop_null())[:100].to_pylist()], "".join(tokens[-1:])
    stat = Status(index, hexadecimal=cells.is_text(column) and _is_hexadecimal(values), answers=_ANSWERS.get(last))
    known = [value for value in values if stat.word(value) is not None] or ["0"]
    bits = LONG_STAT if any((stat.word(value) or 0) > 0xFFFF for value in known) else STAT
    spelled, flags = sum(map(_names_flags, known)), last in ("flags", "flag", "quality")
    if flags and not known[0].strip().isalpha():
        # Flags stand beside a value, as "X:Flags" does beside "X", but a STAT word stands among a PMU's readings.
        own = [token for token in words(name) if token not in _GENERIC]
        if "state" in tokens or words(names[index - 1]) == own or [*own, "value"] in map(words, names):
            bits = STATE_FLAGS
    return replace(stat, example=known[0], bits=STATE_FLAGS if spelled > 1 or (spelled and flags) else bits), values


def _is_hexadecimal(values: list[str]) -> bool:
    """Without a prefix, hex shows in its letters, in padding to four digits, or in words such as 8000 and 8200."""
    values = [value.replace(" ", "") for value in values if value.strip().lower() not in (*_VERDICTS, "nan", "")]
    if not values or not all(re.fullmatch(r"[\da-fA-F]{1,8}", value) for value in values):
        return False
    telling = max(map(len, values)) == 4 and any(re.fullmatch(r"0\d{3}|[1-9]000|8200", value) for value in values)
    return telling or not "".join(values).isdigit() or all(re.fullmatch(r"0\d{7}", value) for value in values)
