"""Arithmetic on stretches of time."""

import math
from collections.abc import Sequence

Span = tuple[float, float]
"""Seconds."""


def less(spans: list[Span], others: list[Span], least: float = 0) -> list[Span]:
    """The parts of `spans` that `others` leave, where they are longer than `least`."""
    return [(start, stop) for start, stop in between(union(between(spans) + others))[1:-1] if stop - start > least]


def between(spans: list[Span]) -> list[Span]:
    """The time before, between and after spans that are in order."""
    edges = [-math.inf, *(edge for span in spans for edge in span), math.inf]
    return list(zip(edges[::2], edges[1::2], strict=True))


def union(spans: Sequence[Span], bridge: float = 0) -> list[Span]:
    joined: list[Span] = []
    for start, stop in sorted(spans):
        if joined and start <= joined[-1][1] + bridge:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined


def total(spans: Sequence[Span]) -> float:
    return math.fsum(stop - start for start, stop in union(spans))
