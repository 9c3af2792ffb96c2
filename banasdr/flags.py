"""What happened to a cell, and why. Saved results store these numbers, so they never change."""

from enum import IntEnum

CLEARLY_BAD = 0.9
"""A reading is judged bad at this probability. Below it the reading is kept, and its doubt is reported."""
DOUBTFUL = 0.5
"""From this probability a reading sets no scale, counts no turns, and has its doubt reported."""


class Flag(IntEnum):
    KEPT = 0
    FILLED = 1
    CORRECTED = 2
    UNRECOVERABLE = 3


class Reason(IntEnum):
    NONE = 0
    # Why there was no usable reading
    MISSING = 1
    STATUS_WORD = 2
    MISSING_MARKER = 3
    # Why a reading was doubted or judged bad
    SPIKE = 10
    BURST = 11
    FROZEN = 12
    ZEROS = 13
    CLOCK_FAULT = 14
    OFFSET = 15
    REJECTED = 16
    # Why a cell stays empty
    LONG_GAP = 20
    LONG_OUTAGE = 21
    TOO_LITTLE_DATA = 22
    LEFT_EMPTY = 23
    FIT_FAILED = 24
    DISCRETE = 25
