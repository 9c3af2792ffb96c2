"""The flags that several commands share."""

import json
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from dataclasses import fields
from typing import Any, get_args

from banasdr.defaults import MAX_GAP, MAX_OUTAGE, BadData
from banasdr.io.options import ReadOptions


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
