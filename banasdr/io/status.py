"""The STAT word of IEEE C37.118.2, which covers one PMU's readings in one frame."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from banasdr.io import cells

INVALID = 0x8000
PMU_ERROR = 0x4000
BAD_TIME = 0x3000
"""Sync was lost, or the frame was sorted by arrival: the angles are suspect."""
MODIFIED = 0x0200

_VERDICTS = {"good": 0, "ok": 0, "valid": 0, "bad": INVALID, "invalid": INVALID}
_VERDICTS |= dict.fromkeys(["suspect", "uncertain", "questionable"], PMU_ERROR)


@dataclass(frozen=True)
class Status:
    column: int
    channels: tuple[int, ...]
    """The channels that it covers."""
    hexadecimal: bool = False
    example: str = "0"

    def decode(self, column: cells.Column) -> NDArray[np.int64]:
        """The word of each row; 0 where there is none."""
        values, which = cells.distinct(column)
        return np.array([word(value, self.hexadecimal) or 0 for value in values], np.int64)[which]

    def encode(self, words: NDArray[np.int64], like: pa.DataType) -> pa.Array:
        if pa.types.is_integer(like):
            return pa.array(words).cast(like, safe=False)
        if pa.types.is_floating(like):
            return pa.array(words).cast(like)
        values, which = np.unique(words, return_inverse=True)
        return pa.array([self._spell(value) for value in values.tolist()], like).take(which)

    def _spell(self, value: int) -> str:
        example = self.example.strip()
        if example.lower() in _VERDICTS:
            verdict = "Bad" if value & INVALID else "Suspect" if value & PMU_ERROR else "Good"
            return verdict.upper() if example.isupper() else verdict.lower() if example.islower() else verdict
        if example[:2].lower() == "0x":
            return f"{example[:2]}{value:0{len(example) - 2}X}"
        if self.hexadecimal:
            return f"{value >> 8:02X} {value & 255:02X}" if " " in example else f"{value:0{max(len(example), 4)}X}"
        return str(value) + "".join(re.findall(r"[.,]0+$", example))


def word(cell: object, hexadecimal: bool = False) -> int | None:
    """A STAT word from hex, a float, a negative 16-bit integer or a historian's "Good" and "Bad"."""
    text = ungroup(str(cell).strip().lower())
    if text in _VERDICTS:
        return _VERDICTS[text]
    try:
        value = (
            int(text.replace(" ", ""), 16)
            if hexadecimal or text.startswith("0x")
            else int(float(text.replace(",", ".")))
        )
    except (ValueError, OverflowError):
        return None
    return value & 0xFFFF if value < 0 else value if value < 2**32 else None


def ungroup(text: str) -> str:
    """A spreadsheet may write 32,768 or 32.768. Only with a multiple of 16 is that likelier than a fraction."""
    digits = re.sub(r"^(-?[1-9]\d?)[\s,.'](?!000)(\d{3})$", r"\1\2", text)
    return digits if digits != text and int(digits) % 16 == 0 else text


def is_hexadecimal(values: list[str]) -> bool:
    """Without a prefix, hex shows in its letters, in padding to four digits, or in words such as 8000 and 8200."""
    values = [value.replace(" ", "") for value in values if value.strip().lower() not in (*_VERDICTS, "nan", "")]
    if not values or not all(re.fullmatch(r"[\da-fA-F]{1,8}", value) for value in values):
        return False
    telling = max(map(len, values)) == 4 and any(re.fullmatch(r"0\d{3}|[1-9]000|8200", value) for value in values)
    return telling or not all(value.isdigit() for value in values)
