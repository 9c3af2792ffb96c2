"""Tables as text, and the self-contained HTML page of a repair or of an archive's health. All text is escaped here."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import NamedTuple

from banasdr import __version__
from banasdr.io.paths import PathLike, atomic_path

_PROSE = 30
"""Characters. A longer cell may wrap."""


class Markup(str):
    """HTML of our own, which is not escaped."""


class Table(NamedTuple):
    head: Sequence[str]
    rows: Sequence[Sequence[object]]
    left: int = 1
    """How many columns, from the first, are aligned to the left."""

    def lines(self) -> list[str]:
        columns = []
        for k, column in enumerate(zip(*self._text(), strict=True)):
            width = max(map(len, column))
            columns.append([cell.ljust(width) if k < self.left else cell.rjust(width) for cell in column])
        return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]

    def html(self, marked: int = 0) -> Markup:
        """The first `marked` rows stand out."""
        rows = []
        for number, row in enumerate(self._text() if self.rows else ()):
            tag, cells = "td" if number else "th", ""
            for k, cell in enumerate(row):
                style = "left prose" if len(cell) > _PROSE and type(cell) is str else "left" * (k < self.left)
                cells += f'<{tag} class="{style}">{_html(cell)}</{tag}>'
            rows.append(f"<tr{' class=marked' * (0 < number <= marked)}>{cells}</tr>\n")
        return Markup(f"<div class=scroll><table>{''.join(rows)}</table></div>" if rows else "")

    def _text(self) -> list[list[str]]:
        def spell(cell: object) -> str:
            return cell if isinstance(cell, str) else f"{cell:,}" if isinstance(cell, int) else str(cell)

        return [list(map(spell, row)) for row in (self.head, *self.rows)]


def bullets(lines: Sequence[str]) -> Markup:
    return Markup(f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>" if lines else "")


def write_page(
    path: PathLike,
    title: str,
    extent: str,
    verdict: Sequence[str],
    sound: bool,
    sections: Iterable[tuple[str, str, str]],
    footer: str = "",
) -> None:
    """The verdict's first line leads. A section is a heading, a note and a body, and is left out if it has no body."""
    parts = (f"<h2>{head}</h2><p class=note>{escape(note)}</p>{_html(body)}" for head, note, body in sections if body)
    text = {"title": title, "extent": extent, "verdict": verdict[0], "footer": f"banasdr {__version__}{footer}"}
    text |= {"tone": "" if sound else "caution", "lines": bullets(verdict[1:]), "sections": Markup("\n".join(parts))}
    template = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    with atomic_path(path) as scratch:
        page = template.substitute({key: _html(each) for key, each in text.items()})
        scratch.write_text(page, "utf-8", "replace")  # a file's name may be in any encoding


def _html(text: str) -> str:
    return text if isinstance(text, Markup) else escape(text)
