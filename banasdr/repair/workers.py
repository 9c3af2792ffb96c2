"""Run tasks in order: here, on this machine's cores, or on a Dask cluster."""

import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import islice
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any, TypeVar

from banasdr.errors import FitError, check_count
from banasdr.inference.posterior import Engine

if TYPE_CHECKING:
    import distributed
    from distributed import Client

LARGE_JOB = 1_500_000
"""Cells. Below this, starting processes costs more than they save."""
_ENVIRONMENT = {
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "4e9",  # or loky takes a wide window for a leak, and restarts its worker
    # Otherwise glibc gives each large array back to the system, and the next must fault its pages in again.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(24 << 20),
}
_IDLE_SECONDS = 30
_IN_STEP = 4
_DASK_CONFIG = Lock()

Tag = TypeVar("Tag")


@dataclass(frozen=True)
class Workers:
    submit: "Callable[..., Future | distributed.Future] | None" = None
    """Returns a future. With none, tasks run in this process."""
    count: int = 1
    stop: Callable[[], object] = lambda: None
    """Ends this machine's worker processes at once, with whatever they are doing."""
    in_step: Callable[[Callable, list[tuple]], list] | None = None
    """An engine's own way to run several tasks at once in this process."""

    @classmethod
    def start(
        cls, cells: int, workers: int | None = None, client: "Client | None" = None, engine: Engine | None = None
    ) -> "Workers":
        if workers is not None:
            check_count("workers", workers)
        if client is not None:
            return cls(partial(_submit_to_dask, client), max(sum(client.nthreads().values()), 1))
        if in_step := getattr(engine, "in_step", None):
            return cls(in_step=in_step)
        if workers == 1 or (workers is None and cells < LARGE_JOB):
            return cls()
        # loky starts fresh interpreters without running the caller's script again, and never forks a copy of JAX.
        import loky

        count = workers or loky.cpu_count()
        if count == 1:
            return cls()
        executor = loky.get_reusable_executor(
            count, env=_ENVIRONMENT, initializer=_start, initargs=(os.getpid(),), timeout=_IDLE_SECONDS
        )
        modules = ("repair.screening",) if engine is None else ("repair.pipeline", "inference.dynamics.engine")
        for _ in range(count):  # the processes start and load now, while the caller reads
            executor.submit(_load, *modules)
        return cls(executor.submit, count, partial(executor.shutdown, kill_workers=True))

    def map(
        self, function: Callable[..., Any], tasks: Iterable[tuple[Tag, tuple | None]], depth: float
    ) -> Iterator[tuple[Tag, Any]]:
        """Each tag with `function(*arguments)`, or with None if it has none. `depth` tasks a worker are in flight."""
        if self.in_step is not None:
            pending = iter(tasks)
            while batch := list(islice(pending, int(depth * _IN_STEP))):
                answers = iter(self.in_step(function, [arguments for _, arguments in batch if arguments is not None]))
                yield from ((tag, None if arguments is None else next(answers)) for tag, arguments in batch)
            return
        if self.submit is None:
            yield from ((tag, None if arguments is None else function(*arguments)) for tag, arguments in tasks)
            return
        waiting: deque[tuple[Tag, Future | distributed.Future | None]] = deque()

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
            self.stop()
            raise
        except BrokenExecutor as error:
            raise FitError("a worker process was killed, perhaps for lack of memory: try fewer --workers") from error


def _submit_to_dask(client: "Client", function: Callable, *arguments: object) -> "distributed.Future":
    """The readings go inside the task, where Dask can send them again if a worker dies. It warns of that by default."""
    import dask

    with _DASK_CONFIG, dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
        return client.submit(function, *arguments, pure=False)


def _start(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to handle
    if os.name == "posix":
        Thread(target=_end_with, args=(parent,), daemon=True).start()


def _load(*modules: str) -> None:
    for module in modules:
        import_module(f"banasdr.{module}")


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers, which then get another parent."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def current_client() -> "Client | None":
    """The Dask client that is running, if any."""
    distributed = sys.modules.get("distributed")
    try:
        return distributed.default_client() if distributed else None
    except ValueError:  # none is running
        return None
