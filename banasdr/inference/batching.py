"""Fit several windows in step, so that their calls of one compiled program and shape become one batched call.

Each window runs in a thread, but only one runs at a time, and it gives way only at `call`. So NumPyro's stack of
handlers, which all threads share, is never used by two.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from threadpoolctl import threadpool_limits

Answer = TypeVar("Answer")

BATCH = 16
"""Smaller batches are filled up with copies, so that each shape compiles once."""
_current = threading.local()


class _Request(NamedTuple):
    program: Callable[..., Any]
    static: tuple[Hashable, ...]
    arguments: tuple
    answer: Future


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def call(program: Callable[..., Answer], static: tuple[Hashable, ...], *arguments: object) -> Answer:
    """`program(*static, *arguments)`, as NumPy arrays."""
    requests = getattr(_current, "requests", None)
    if requests is None:
        return jax.device_get(program(*static, *arguments))
    requests.put(request := _Request(program, static, arguments, Future()))
    return request.answer.result()


def in_step(function: Callable[..., Answer], tasks: Sequence[tuple]) -> list[Answer]:
    """`function(*task)` for each task."""
    requests: SimpleQueue[_Request | None] = SimpleQueue()
    results: list[Future] = [Future() for _ in tasks]

    def run(task: tuple, result: Future) -> None:
        _current.requests = requests
        try:
            result.set_result(function(*task))
        except Exception as error:
            result.set_exception(error)
        finally:
            requests.put(None)

    # Each window limits BLAS and then puts back what it found, which is right only if all find the same.
    with threadpool_limits(1, "blas"), jax.enable_x64(True):
        waiting = []
        for task, result in zip(tasks, results, strict=True):
            threading.Thread(target=run, args=(task, result), daemon=True).start()
            waiting.append(requests.get())
        while groups := _alike(list(filter(None, waiting))):
            waiting = []
            for group in groups:
                for reply in _replies(group):
                    reply()
                    waiting.append(requests.get())
    return [result.result() for result in results]


def _alike(requests: list[_Request]) -> list[list[_Request]]:
    groups = defaultdict(list)
    for request in requests:
        leaves, tree = jax.tree.flatten(request.arguments)
        groups[request.program, request.static, tree, *map(np.shape, leaves)].append(request)
    return [group[first : first + BATCH] for group in groups.values() for first in range(0, len(group), BATCH)]


def _replies(group: list[_Request]) -> list[Callable[[], None]]:
    """For each request, what lets its window go on."""
    program, arguments = partial(group[0].program, *group[0].static), [request.arguments for request in group]
    try:
        if len(group) == 1:
            answers = [jax.device_get(program(*arguments[0]))]
        else:
            stacked = jax.tree.map(lambda *each: jax.numpy.stack(each), *(arguments * BATCH)[:BATCH])
            batch = jax.device_get(jax.vmap(program)(*stacked))
            answers = [jax.tree.map(partial(np.take, indices=index, axis=0), batch) for index in range(len(group))]
    except Exception as error:
        return [partial(request.answer.set_exception, error) for request in group]
    return [partial(request.answer.set_result, answer) for request, answer in zip(group, answers, strict=True)]
