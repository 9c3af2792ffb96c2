"""Any file as a header and rows of cells, before anything is known about time or channels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pyarrow as pa

from banasdr.errors import InputError
from banasdr.io.cells import table_of
from banasdr.io.header import Dialect, Header
from banasdr.io.options import ReadOptions
from banasdr.io.paths import format_of


@dataclass(frozen=True)
class Source:
    path: Path
    format: str
    header: Header
    head: pa.Table
    """The first rows, from which the layout is judged. A small file has no others."""
    rest: Callable[[Sequence[int] | None], Iterator[pa.Table]] | None = None
    """Reads the later rows in chunks: the given columns, or all."""
    dialect: Dialect = field(default_factory=Dialect)
    sheet: str = ""
    """The sheet or variable that holds the table."""
    notes: tuple[str, ...] = ()
    roles: dict[int, str] = field(default_factory=dict)
    """The columns that the format itself marks as "time", "status", "other" or "channel"."""

    def chunks(self, columns: Sequence[int] | None = None) -> Iterator[pa.Table]:
        yield self.head if columns is None else table_of(map(self.head.column, columns))
        if self.rest is not None:
            yield from self.rest(columns)


def handler(path: Path) -> ModuleType:
    return import_module(f"banasdr.io.formats.{format_of(path)}")


def open_source(path: Path, options: ReadOptions) -> Source:
    if not path.is_file():
        raise InputError("it is a folder, not a file" if path.is_dir() else "there is no such file")
    if not path.stat().st_size:
        raise InputError("it is empty")
    try:
        source: Source = handler(path).read(path, options)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each library has its own ways to say that the bytes are not its format
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise InputError(f"it cannot be read as {format_of(path)}, so it is damaged or misnamed ({cause})") from error
    if not source.head.num_rows:
        raise InputError("it has no rows of numbers")
    return source


def require(module: str, extra: str) -> ModuleType:
    """Import a library that comes with an optional extra."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"this format needs {module}: pip install 'banasdr[{extra}]'") from error
