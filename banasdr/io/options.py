"""Overrides for whatever reading infers."""

from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd

from banasdr.errors import InputError, check_rate


def _option(default: Any, text: str, choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"help": text} | ({"choices": choices} if choices else {}))


@dataclass(frozen=True)
class ReadOptions:
    """Each field is a keyword of `banasdr.read` and a flag of the command line. Unset, it is inferred.

    A column is named by its header or by its channel's name, in any letter case; `*` and `?` are wildcards.
    """

    rate: float | None = _option(None, "frames per second")
    time: tuple[str, ...] = _option((), "the time column, or the date and time columns; 'none' reads in row order")
    time_unit: str | None = _option(None, "unit of a numeric time column", ("s", "ms", "us", "ns", "day"))
    zone: str | None = _option(None, "time zone of stamps that state none, such as America/Chicago")
    day_first: bool = _option(False, "read 01/02/2024 as 1 February")
    channels: tuple[str, ...] = _option((), "the only columns to treat as measurements")
    pass_through: tuple[str, ...] = _option((), "columns to copy unchanged, as they are not measurements")
    quantity: tuple[str, ...] = _option((), "COLUMN=QUANTITY, one of vm va im ia f rocof p q other")
    unit: tuple[str, ...] = _option((), "COLUMN=UNIT")
    station: tuple[str, ...] = _option((), "COLUMN=STATION, the PMU that a channel comes from")
    angle_unit: str | None = _option(None, "unit of every angle", ("deg", "rad"))
    status: tuple[str, ...] = _option((), "columns that hold STAT words; 'none' ignores them all")
    missing: tuple[str, ...] = _option((), "values that mean 'no reading'; 'none' takes every number as a reading")
    tag: str | None = _option(None, "in a long table, the column that names each row's signal or PMU; or 'none'")
    sheet: str | None = _option(None, "a workbook's sheet, a MATLAB or netCDF variable, or a C37.118 stream's id")
    separator: str | None = _option(None, "the character between the fields of a text file")
    decimal: str | None = _option(None, "the decimal mark of a text file", (".", ","))
    encoding: str = _option("utf-8", "the encoding of a text file, such as cp1252 or utf-16")
    fold: bool = _option(False, "with --zone, a file that starts in autumn's repeated hour starts in the second")
    sync_lost: str = _option("keep", "what to do with angles whose STAT word says sync lost", ("keep", "repair"))

    @property
    def markers(self) -> bool:
        """Whether a number may stand for "no reading"."""
        return [text.lower() for text in self.missing] != ["none"]

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.default == ():  # one value, or any collection, stands for a tuple
                many = [value] if isinstance(value, str | int | float) else () if value is None else value
                many = [f"{k}={v}" for k, v in many.items()] if isinstance(many, dict) else many
                object.__setattr__(self, option.name, tuple(map(str, many)))
            elif value is not None and value not in (choices := option.metadata.get("choices", (value,))):
                raise InputError(f"{option.name} must be one of {' '.join(choices)}, not {value!r}")
        if self.rate is not None:
            check_rate(self.rate)
        try:
            "".encode(self.encoding)
        except LookupError as error:
            raise InputError(f"unknown encoding {self.encoding!r}: give --encoding as cp1252 or utf-16") from error
        try:
            pd.Timestamp(0, tz=self.zone or None)
        except (LookupError, ValueError, OSError) as error:
            raise InputError(f"unknown time zone {self.zone!r}: use a name such as America/Chicago or UTC") from error
