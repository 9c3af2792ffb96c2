"""Data frames as the columns of a table: the time, and for each PMU its STAT word, readings and digital words."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from banasdr.channels import Channel
from banasdr.io.c37118.data import Layout
from banasdr.io.header import Header
from banasdr.naming import describe


class Column(NamedTuple):
    name: str
    role: str
    """As in a `Source`: "status", "channel", or "other" for a digital word."""
    at: int
    """A channel's field, or else the word in a frame's body."""
    station: str
    quantity: str = ""
    unit: str = ""


def columns_of(layout: Layout) -> list[Column]:
    columns = []
    for block, station in enumerate(layout.stations):
        columns.append(Column(f"{station}:stat", "status", int(layout.stat_at[block]), station))
        for at in np.flatnonzero(layout.pmu == block).tolist():
            field = layout.fields[at]
            columns.append(Column(field.name, "channel", at, station, field.quantity, field.unit))
        for number, at in enumerate(layout.digital_at[layout.digital_pmu == block].tolist(), 1):
            columns.append(Column(f"{station}:digital{number}", "other", at, station))
    return columns


def header_of(columns: list[Column]) -> Header:
    names, _, _, stations, types, units = zip(Column("time", "time", 0, ""), *columns, strict=True)
    return replace(Header.of(names, units, types, stations), tags=stations)


def channels_of(layout: Layout) -> tuple[Channel, ...]:
    """One for each field, as a file of these frames has them."""
    names, types, units, *_ = zip(*layout.fields, strict=True)
    described = zip(describe(names, units, types), layout.pmu, strict=True)
    return tuple(replace(channel, station=layout.stations[block]) for channel, block in described)
