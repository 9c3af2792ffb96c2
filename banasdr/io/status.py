"""What a file says of its own readings: the STAT word of IEEE C37.118.2, and historians' flags and verdicts."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from banasdr.io import cells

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
ANSWERS = {"good": (0x8000, 0), "valid": (0x8000, 0), "questionable": (0, 0x4000)}
"""Columns that hold true or false, as PI's do: the word for each answer, no and yes."""
_NO_YES = (("false", "true"), ("0", "1"), ("no", "yes"), ("0.0", "1.0"))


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
        text = ungroup(str(cell).strip().lower())
        if self.answers:
            return next((self.answers[pair.index(text)] for pair in _NO_YES if text in pair), None)
        if text in _VERDICTS:
            return _VERDICTS[text]
        if names_flags(text):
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
            pair = next((pair for pair in _NO_YES if example.lower() in pair), None) if self.answers else None
            word = (
                pair[value]
                if pair
                else "bad"
                if value & STAT.invalid
                else "suspect"
                if value & STAT.suspect
                else "good"
            )
            return word.upper() if example.isupper() else word if example.islower() else word.title()
        if names_flags(example):
            return ", ".join(name for bit, name in enumerate(_FLAG_NAMES) if value >> bit & 1) or "Normal"
        if example[:2].lower() == "0x":
            return f"{example[:2]}{value:0{len(example) - 2}X}"
        if self.hexadecimal:
            return f"{value >> 8:02X} {value & 255:02X}" if " " in example else f"{value:0{max(len(example), 4)}X}"
        return str(value) + "".join(re.findall(r"[.,]0+$", example))


def names_flags(text: str) -> bool:
    names = re.findall(r"\w+", text.lower())
    return bool(names) and all(name in _FLAGS for name in names)


def ungroup(text: str) -> str:
    """A spreadsheet may write 32,768 or 32.768. Only with a multiple of 16 is that likelier than a fraction."""
    digits = re.sub(r"[\s,.']", "", text) if re.fullmatch(r"-?[1-9]\d{0,2}([\s,.'](?!000$)\d{3})+", text) else text
    return digits if digits != text and int(digits) % 16 == 0 else text


def is_hexadecimal(values: list[str]) -> bool:
    """Without a prefix, hex shows in its letters, in padding to four digits, or in words such as 8000 and 8200."""
    values = [value.replace(" ", "") for value in values if value.strip().lower() not in (*_VERDICTS, "nan", "")]
    if not values or not all(re.fullmatch(r"[\da-fA-F]{1,8}", value) for value in values):
        return False
    telling = max(map(len, values)) == 4 and any(re.fullmatch(r"0\d{3}|[1-9]000|8200", value) for value in values)
    return (
        telling or not all(value.isdigit() for value in values) or all(re.fullmatch(r"0\d{7}", each) for each in values)
    )
