"""Run tasks in order: here, on this machine's cores, or on a Dask cluster."""

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from numbers import Integral
from threading import Lock
from typing import Any, TypeVar

from banasdr.errors import InputError

LARGE_JOB = 1_500_000
"""Cells. Below this, starting processes costs more than they save."""
_ENVIRONMENT = {
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "4e9",  # or loky takes a wide window for a leak, and restarts its worker
}
_IDLE_SECONDS = 30
_DASK_CONFIG = Lock()

Tag = TypeVar("Tag")


@dataclass(frozen=True)
class Workers:
    submit: Callable[..., Any] | None = None
    """Returns a future. With none, tasks run in this process."""
    count: int = 1
    dismiss: Callable[[], object] = lambda: None
    """Ends this machine's worker processes at once, with whatever they are doing."""

    @classmethod
    def hire(cls, cells: int, workers: int | None = None, client: Any = None) -> "Workers":
        if workers is not None and (not isinstance(workers, Integral) or workers < 1):
            raise InputError(f"workers must be a whole number, one or more, not {workers!r}")
        if client is not None:
            return cls(partial(_submit_to_dask, client), max(sum(client.nthreads().values()), 1))
        if workers == 1 or (workers is None and cells < LARGE_JOB):
            return cls()
        # loky starts fresh interpreters without running the caller's script again, and never forks a copy of JAX.
        import loky

        count = workers or loky.cpu_count()
        if count == 1:
            return cls()
        executor = loky.get_reusable_executor(count, env=_ENVIRONMENT, initializer=_start, timeout=_IDLE_SECONDS)
        executor.submit(int)  # the processes start now, while the caller reads
        return cls(executor.submit, count, partial(executor.shutdown, kill_workers=True))

    def map(
        self, function: Callable[..., Any], tasks: Iterable[tuple[Tag, tuple | None]], depth: int
    ) -> Iterator[tuple[Tag, Any]]:
        """Each tag with `function(*arguments)`, or with None if it has none. `depth` tasks a worker are in flight."""
        if self.submit is None:
            yield from ((tag, None if arguments is None else function(*arguments)) for tag, arguments in tasks)
            return
        waiting: deque[tuple[Tag, Any]] = deque()

        def oldest() -> tuple[Tag, Any]:
            tag, future = waiting.popleft()
            return tag, None if future is None else future.result()

        try:
            for tag, arguments in tasks:
                waiting.append((tag, None if arguments is None else self.submit(function, *arguments)))
                if len(waiting) > depth * self.count:
                    yield oldest()
            while waiting:
                yield oldest()
        except KeyboardInterrupt:
            self.dismiss()
            raise


def _submit_to_dask(client: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """The readings go inside the task, where Dask can send them again if a worker dies. It warns of that by default."""
    import dask

    with _DASK_CONFIG, dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
        return client.submit(function, *arguments, pure=False)


def _start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to handle
    import_module("banasdr.pipeline")
