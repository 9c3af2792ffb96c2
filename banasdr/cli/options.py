"""What several commands share: flags, and for those that run until they are stopped, a log and a clean stop."""

import json
import logging
import math
import os
import signal
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from threading import Event
from typing import Any, get_args

from banasdr.defaults import MAX_GAP, MAX_OUTAGE, BadData
from banasdr.io.options import ReadOptions

_PATIENCE = 2.0
"""Seconds. One request to stop may come twice, as `timeout` signals both a process and its group."""


def add_read_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading", "Each overrides what is inferred from the file.")
    for option in fields(ReadOptions):
        kind: dict[str, Any] = {"type": float} if option.name == "rate" else {}
        if option.default == ():
            kind = {"action": "extend", "nargs": "+"}
        elif option.default is False:
            kind = {"action": "store_true"}
        details = {**option.metadata, "help": option.metadata["help"].replace("%", "%%")}
        group.add_argument(f"--{option.name.replace('_', '-')}", default=None, **kind, **details)


def read_options(arguments: Namespace) -> dict[str, Any]:
    return _given(arguments, *(option.name for option in fields(ReadOptions)))


def add_repair_options(parser: ArgumentParser) -> "_ArgumentGroup":
    """Returns their group, for a command to add its own."""
    group = parser.add_argument_group("what may change")
    add = group.add_argument
    many: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "NAME"}
    add("--bad-data", choices=get_args(BadData), default="correct", help="replace, only mark, or trust bad readings")
    add("--leave-empty", **many, default=[], help="channels or stations that are never filled")
    seconds: dict[str, Any] = {"type": float, "metavar": "SECONDS"}
    add("--max-gap", **seconds, default=MAX_GAP, help="a longer gap on all channels stays empty (%(default)g)")
    add("--max-outage", **seconds, default=MAX_OUTAGE, help="a longer gap on one channel stays empty (%(default)g)")
    add("--angles", **{**many, "nargs": "*"}, help="the channels that are angles, whatever their names say")
    return group


def add_model_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--model", default="dynamics", help="dynamics (the default), paper, sparse-ppca, or a comparison method")
    add("--window", type=int, metavar="FRAMES", help="the Hankel window; by default it is chosen from the data")
    add("--rank", type=int, help="the starting rank")
    add("--set", type=_setting, action="append", default=[], metavar="NAME=VALUE", help="another option of the model")
    add("--seed", type=int, default=0, help="makes the fit repeatable (default: 0)")


def model_options(arguments: Namespace) -> dict[str, Any]:
    """The keywords of `make_engine`. If the model runs on JAX, its compiled code is kept for the next run."""
    if arguments.model == "paper":
        from platformdirs import user_cache_dir

        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", user_cache_dir("banasdr"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    return {**dict(arguments.set), **_given(arguments, "model", "window", "rank")}


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def _setting(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name.replace("-", "_"), json.loads(value)
    except ValueError:
        return name.replace("-", "_"), value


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
