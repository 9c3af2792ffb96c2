"""What the commands that run until they are stopped have in common: a log, and a clean stop."""

import logging
import math
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

_PATIENCE = 2.0
"""Seconds. One request to stop may come twice, as `timeout` signals both a process and its group."""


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
