"""Play frames to a server's clients, at the pace of their stamps."""

import logging
import time
from collections.abc import Callable, Iterable
from itertools import chain
from selectors import BaseSelector
from threading import Event

from banasdr.io.c37118.config import Config
from banasdr.io.c37118.framing import Frame
from banasdr.naming import plural
from banasdr.stream.c37118.network import poll
from banasdr.stream.c37118.server import Server
from banasdr.stream.placing import LONGEST_JUMP

log = logging.getLogger(__name__)


def play(
    selector: BaseSelector, server: Server, frames: Iterable[tuple[Config, Frame]], speed: float, stop: Event
) -> None:
    """It starts when a client turns the data on, and goes on like a device, but no faster than its clients read."""

    def wait(until: float, busy: Callable[[], bool]) -> None:
        poll(selector, 0)
        while not stop.is_set() and ((left := until - time.monotonic()) > 0 or busy()):
            poll(selector, left if left > 0 else 1)
            server.tend(time.monotonic())

    frames = iter(frames)
    known, first = next(frames)
    server.configure(known)
    wait(0, lambda: not server.clients)
    due, latest, sent = time.monotonic(), known.time_of(first), 0
    for config, frame in chain([(known, first)], frames):
        step = float(config.time_of(frame) - latest)
        if step > 0 or step < -0.5:  # a frame out of order goes at once, and a jump of the clock takes no time
            due, latest = due + step / speed * (0 < step <= LONGEST_JUMP), config.time_of(frame)
        wait(due, lambda: server.behind)
        if stop.is_set():
            break
        if config is not known:
            server.configure(known := config)
        server.publish([frame])
        sent += 1
    wait(0, lambda: server.behind)
    log.info("%s after %s", "stopped" if stop.is_set() else "ended", plural(sent, "frame"))
