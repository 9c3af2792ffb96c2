"""Any file as a header and rows of cells, before anything is known about time or channels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pyarrow as pa

from banasdr.errors import InputError
from banasdr.io.cells import table_of
from banasdr.io.digits import Packing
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
    packing: dict[int, Packing] = field(default_factory=dict)
    """How the file stores the columns whose numbers are scaled, or of a narrower type than here."""
    other_data: tuple[str, ...] = ()
    """The sheets and arrays beside the table, which only the file's own format can hold."""
    attributes: dict[str, str] = field(default_factory=dict)
    """What describes the table but is no part of it. Another format leaves these behind."""
    rate: float | None = None
    """Frames per second, where the format binds its stamps to a rate."""

    def chunks(self, columns: Sequence[int] | None = None) -> Iterator[pa.Table]:
        yield self.head if columns is None else table_of(map(self.head.column, columns))
        if self.rest is not None:
            with reading(self.format):
                yield from self.rest(columns)


def handler(kind: str) -> ModuleType:
    return import_module(f"banasdr.io.formats.{kind}")


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Each library has its own ways to say that the bytes are not its format."""
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except UnicodeError as error:
        raise undecodable(error) from error
    except Exception as error:
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise InputError(f"it cannot be read as {kind}, so it is damaged, cut short or misnamed ({cause})") from error


def undecodable(error: UnicodeError) -> InputError:
    return InputError(
        f"it is binary, or text in another encoding: name that with --encoding, such as cp1252 or utf-16 ({error})"
    )


def open_source(path: Path, options: ReadOptions, known: Iterable[tuple[Header, Dialect]] = ()) -> Source:
    """`known` are other files' headers. A text file that starts as one of them is spared the search for its own."""
    if not path.is_file():
        raise InputError("it is a folder, not a file" if path.is_dir() else "there is no such file")
    if not path.stat().st_size:
        raise InputError("it is empty")
    with reading(kind := format_of(path)):
        source: Source = handler(kind).read(path, options, *([known] if kind == "text" else []))
    if not source.head.num_rows:
        raise InputError("it has no rows of numbers")
    return source


def require(module: str, extra: str) -> ModuleType:
    """Import a library that comes with an optional extra."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"this format needs {module}: pip install 'banasdr[{extra}]'") from error
