"""What the commands that run until they are stopped have in common: checks of numbers, a log, and a clean stop."""

import logging
import math
import signal
import sys
import time
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event

_PATIENCE = 2.0
"""Seconds. One request to stop may come twice, as `timeout` signals both a process and its group."""


def limited(kind: type[float], accepts: Callable[[float], bool], wanted: str) -> Callable[[str], float]:
    """The `type` of an argument that not every number may be."""

    def parse(text: str) -> float:
        with suppress(ValueError):
            if accepts(number := kind(text)):
                return number
        raise ArgumentTypeError(f"must be {wanted}, not {text}")

    return parse


IDCODE = limited(int, lambda number: 1 <= number <= 65534, "from 1 to 65534")


@contextmanager
def running() -> Iterator[Event]:
    """Log to standard error. A signal sets the event, and a much later one interrupts."""
    stop, logger, handler = Event(), logging.getLogger("banasdr"), logging.StreamHandler(sys.stderr)
    asked = math.inf

    def ask(*_: object) -> None:
        nonlocal asked
        if time.monotonic() - asked > _PATIENCE:
            raise KeyboardInterrupt
        if asked == math.inf:
            asked = time.monotonic()
            stop.set()

    signals = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    previous = {each: signal.signal(each, ask) for each in signals if signal.getsignal(each) != signal.SIG_IGN}
    handler.setFormatter(logging.Formatter("%(asctime)s banasdr %(levelname)s: %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield stop
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        for each, earlier in previous.items():
            signal.signal(each, earlier)
