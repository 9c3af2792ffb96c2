"""Columns of cells, text or typed, to numbers and back. Arrow holds the cells, and null is an empty one."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from banasdr.errors import InputError
from banasdr.io.digits import Packing
from banasdr.naming import unit_quantity

Column: TypeAlias = pa.Array | pa.ChunkedArray

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
INTEGER = r"^\s*-?[1-8]?\d{1,18}\s*$"
_GROUPED = {".": r"^[+-]?\d{1,3}([, ']\d{3})+(\.\d*)?$", ",": r"^[+-]?\d{1,3}([. ']\d{3})+(,\d*)?$"}
_NOT_A_TYPO = r"^(\[-\d+\])?\D*$|#"
"""What says that there is no reading: "Bad", "[-11059] No Good Data", "#DIV/0!" and "1.#QNAN"."""
_NO_READING = re.compile(
    r"(?i)[-.?]*$|\[-\d+\]|(bad|n/?a|null|none|nil|missing|invalid|[+-]?inf(inity)?)$"
    r"|.*(#[A-Z/]{3}|no (good )?data|bad (in|da)|time ?out|fail|shutdown|offline|not connect|scan off|pt created)"
)


def as_text(text: str) -> str:
    """A spreadsheet would run a name such as =cmd() unless it starts with an apostrophe."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def is_text(column: Column) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_numeric(column: Column) -> bool:
    return pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)


def may_hold_numbers(column: Column) -> bool:
    return is_text(column) or is_numeric(column)


def fits_a_float(integers: Column) -> bool:
    return all(abs(end or 0) <= 2**53 for end in pc.min_max(integers).as_py().values())


def flat(column: Column) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def plain(column: Column) -> Column:
    """In a type that Arrow can compute with: categories as their values, and every kind of text as one."""
    column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
    column = column.cast(pa.float32()) if column.type == pa.float16() else column
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column


def table_of(columns: Iterable[object]) -> pa.Table:
    """Columns are known by position, because a file's names may repeat."""
    return pa.table({str(k): column for k, column in enumerate(columns)})


def distinct(column: Column) -> tuple[list, NDArray[np.integer]]:
    """The distinct cells, None included, and which of them each row holds."""
    coded = pc.dictionary_encode(flat(column), null_encoding="encode")
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def truth(mask: Column) -> NDArray[np.bool_]:
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def all_match(column: Column, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(column, pattern), min_count=0).as_py()


def differ(one: Column, other: Column) -> NDArray[np.bool_]:
    """Where two columns of one type hold different cells. Empty equals empty, and NaN equals NaN."""
    if pa.types.is_nested(one.type) or pa.types.is_null(one.type) or isinstance(one.type, pa.BaseExtensionType):
        return np.array([not a.equals(b) for a, b in zip(one, other, strict=True)], bool)
    unequal = pc.and_(pc.not_equal(one, other), pc.or_(pc.equal(one, one), pc.equal(other, other)))
    return truth(unequal) | truth(pc.xor(one.is_null(), other.is_null()))


def means_no_reading(text: str) -> bool:
    """Whether it is one of the words that historians and spreadsheets put in a reading's place."""
    return bool(_NO_READING.match(text.strip()))


def unit_in(cell: str) -> str:
    """What follows the number in a cell such as "60.021 Hz", if that is a unit."""
    match = re.fullmatch(r"\s*[+\-\u2212]?\d[\d.,]*(?:[eE][+-]?\d+)?(\s?[^\d\s-]+)\s*", cell)
    return match[1] if match and unit_quantity(match[1]) else ""


def parse(column: Column, decimal: str = ".", unit: str = "") -> tuple[NDArray[np.float64], NDArray[np.bool_] | None]:
    """Each cell's number or NaN, and which cells hold other text (None if none does). `unit` may follow a number."""
    if not is_text(column):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), None
    if unit:
        column = pc.replace_substring_regex(column, rf"(\d)\pZ*\Q{unit.strip()}\E\s*$", r"\1")
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.float64()).to_numpy(zero_copy_only=False), None
    text = pc.ascii_trim_whitespace(column)
    valid = _is_number(pointed := pc.replace_substring(text, ",", ".") if decimal == "," else text)
    if decimal == "," and pc.any(pc.match_substring(text, ".")).as_py():
        valid = pc.and_not(valid, pc.match_substring(text, "."))
    values = pc.if_else(valid, pointed, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    odd = truth(pc.and_not(pc.not_equal(text, ""), valid))
    if odd.any():
        values = values.copy()
        rest = _respell(text.filter(pa.array(odd)), decimal)
        valid = _is_number(rest)
        values[odd] = pc.if_else(valid, rest, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
        odd[odd.copy()] = ~truth(valid)
    return values, odd if odd.any() else None


def check_words(column: Column, words: NDArray[np.bool_], name: str, allowed: Collection[str]) -> None:
    """Text in place of a reading means that there is none, unless it has digits: then a reading may be at stake."""
    for cell in pc.unique(column.filter(pa.array(words))).to_pylist():
        text = cell.strip()
        if not re.search(_NOT_A_TYPO, text) and text not in allowed:
            raise InputError(
                f"column {name!r} holds {text[:40]!r}, which is not a number: correct it, name it with --missing "
                "if it means that there is no reading, check --decimal, or keep the column with --pass-through"
            )


def spell(
    values: NDArray[np.float64], like: pa.DataType, decimal: str = ".", empty: str | None = None, unit: str = ""
) -> pa.Array:
    """Numbers as cells of the given type. Text gets the shortest spelling that reads back exactly."""
    if pa.types.is_integer(like):
        values = Packing(np.dtype(like.to_pandas_dtype())).nearest(values)
    cells = pa.array(values, mask=np.isnan(values)).cast(like, safe=False)
    if not is_text(cells):
        return cells
    cells = pc.replace_substring(cells, ".", ",") if decimal == "," else cells
    cells = pc.binary_join_element_wise(cells, unit, "") if unit else cells
    return cells if empty is None else cells.fill_null(empty)


def replace(column: Column, mask: NDArray[np.bool_], cells: pa.Array) -> pa.Array:
    """The column with `cells` in the rows of the mask. Arrow can take from any type, but replace only in some."""
    order = np.arange(len(mask))
    order[mask] = len(mask) + np.arange(len(cells))
    return pa.concat_arrays([flat(column), cells.cast(column.type)]).take(order)


def spelled(column: Column) -> Column:
    """As text. A duration is spelled as a clock is, where Arrow would give a count with no unit."""
    if not pa.types.is_duration(column.type):
        return column.cast(pa.string())
    counts, unit = column.cast(pa.int64()), column.type.unit
    hours = pc.divide(pc.abs(counts), np.timedelta64(1, "h") // np.timedelta64(1, unit))
    rest = pc.replace_substring_regex(pc.abs(counts).cast(pa.timestamp(unit)).cast(pa.string()), "^[^:]*", "")
    sign = pc.if_else(pc.less(counts, 0), "-", "")
    return pc.binary_join_element_wise(sign, pc.ascii_lpad(hours.cast(pa.string()), 2, "0"), rest, "")


def _is_number(text: Column) -> Column:
    return pc.match_substring_regex(text, f"^({NUMBER}|(?i:nan))$")


def _respell(text: Column, decimal: str) -> Column:
    """Undo what spreadsheets and word processors do to numbers: odd minus signs and spaces, grouped digits."""
    text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    grouped = pc.match_substring_regex(text, _GROUPED[decimal])
    if decimal == "," and not pc.any(pc.match_substring_regex(text, r"\..*,")).as_py():
        grouped = pc.and_not(grouped, pc.match_substring(text, "."))  # some files mix both decimal marks
    bare = pc.replace_substring_regex(text, "[, ']" if decimal == "." else "[. ']", "")
    text = pc.if_else(grouped, bare, text)
    return pc.replace_substring(text, ",", ".") if decimal == "," else text
