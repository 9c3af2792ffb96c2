"""A survey's ranked rows as text, as CSV, and as a page."""

import csv
from contextlib import suppress
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from banasdr import __version__
from banasdr.diagnostics.inspection import Fault, finding_lines, percent, table
from banasdr.diagnostics.survey import Pmu, Span, Survey
from banasdr.io.cells import as_text
from banasdr.io.paths import atomic_path
from banasdr.naming import listing, plural

COLUMNS = "station", "availability", "longest_gap", "accuracy", "bad_readings", "timeliness", "time_quality"
_HEAD = "PMU", "Findings", "Availability", "Longest gap", "Accuracy", "Bad readings", "Timeliness", "Time quality"
_LISTED = 5
"""Findings of one PMU, in text and on the page."""


def record(pmu: Pmu) -> dict[str, object]:
    return {name: getattr(pmu, name) for name in COLUMNS} | {"kinds": " ".join(_kinds(pmu))}


def to_text(survey: Survey, count: int) -> str:
    lines = [_extent(survey, count), _verdict(survey), *survey.notes, ""]
    lines += [*table(_HEAD, list(map(_cells, survey.pmus)), 2), ""]
    listed = [fault for pmu in survey.pmus for fault in _faults(pmu)[:_LISTED]]
    return "\n".join([*lines, *finding_lines(listed)[1:], *_unlisted(survey)]).rstrip()


def is_ranking(path: Path) -> bool:
    """Whether a file is an earlier survey's, which may lie among the recordings."""
    start = ",".join(COLUMNS).encode()
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(start)) == start
    return False


def write_csv(survey: Survey, path: Path) -> None:
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*COLUMNS, "kinds", "findings"])
        for pmu in survey.pmus:
            found = "; ".join(line.strip() for line in finding_lines(_faults(pmu))[1:])
            writer.writerow(as_text(each) if isinstance(each, str) else each for each in (*record(pmu).values(), found))


def write_page(survey: Survey, count: int, title: str, path: Path) -> None:
    def row(cells: tuple, tag: str = "td", more: str = "", sick: bool = False) -> str:
        inner = "".join(
            f"<{tag}>{escape(f'{cell:,}' if isinstance(cell, int) else str(cell))}</{tag}>" for cell in cells
        )
        return f"<tr{' class=sick' * sick}>{inner}{more}</tr>\n"

    pmus = [
        row(_cells(pmu), more=f"<td>{_strip(pmu, survey.periods)}</td>", sick=bool(pmu.findings)) for pmu in survey.pmus
    ]
    faults = [row(tuple(vars(fault).values())) for pmu in survey.pmus for fault in _faults(pmu)[:_LISTED]]
    notes = [
        *survey.notes,
        *_unlisted(survey),
        *(
            f"Not read: {error if str(name) in str(error) else f'{name}: {error}'}"
            for name, error in survey.failures.items()
        ),
    ]
    text = {
        "title": title,
        "extent": _extent(survey, count),
        "verdict": _verdict(survey),
        "tone": "caution" if survey.failures or any(pmu.findings or pmu.least < 0.99 for pmu in survey.pmus) else "",
        "version": __version__,
    }
    head = row(("PMU", "Kind", "From", "To", "Evidence"), "th")
    markup = {
        "pmus": row((*_HEAD, "Over time"), "th") + "".join(pmus),
        "findings": f"<h2>Findings</h2><table class=findings>{head}{''.join(faults)}</table>" if faults else "",
        "notes": "".join(f"<p class=note>{escape(note)}</p>" for note in notes),
    }
    template = Template(files(__package__).joinpath("ranking.html").read_text("utf-8"))
    with atomic_path(path) as scratch:
        page = template.substitute({key: escape(each) for key, each in text.items()}, **markup)
        scratch.write_text(page, "utf-8", "replace")  # a file's name may be in any encoding


def _strip(pmu: Pmu, periods: list[Span]) -> str:
    """The archive's periods end to end, with a PMU's findings and its longest gaps."""

    def place(second: float) -> float:
        passed = sum(min(max(second - start, 0), stop - start) for start, stop in periods)
        return 100 * passed / sum(stop - start for start, stop in periods)

    marks = [("found", *each[2:4]) for each in pmu.findings] + [
        ("gap", *gap) for gap in pmu.gaps if gap[1] - gap[0] >= 1
    ]
    rectangles = (
        f'<rect class="{kind}" x="{place(start):.2f}" width="{max(place(stop) - place(start), 0.5):.2f}" height="1"/>'
        for kind, start, stop in marks
    )
    return f'<svg viewBox="0 0 100 1" preserveAspectRatio="none">{"".join(rectangles)}</svg>'


def _kinds(pmu: Pmu) -> list[str]:
    return list(dict.fromkeys(each.kind for each in pmu.findings))


def _faults(pmu: Pmu) -> list[Fault]:
    """Longest first."""
    return [pmu.clock.spelled(each) for each in sorted(pmu.findings, key=lambda each: each.start - each.end)]


def _unlisted(survey: Survey) -> list[str]:
    count = sum(len(pmu.findings[_LISTED:]) for pmu in survey.pmus)
    return [f"The CSV and the JSON hold {count:,} more."] if count else []


def _cells(pmu: Pmu) -> tuple:
    availability, accuracy, timeliness = (
        "-" if each is None else percent(each) for each in (pmu.availability, pmu.accuracy, pmu.timeliness)
    )
    gap = f"{pmu.longest_gap:,.2f} s"
    return (
        pmu.station,
        ", ".join(_kinds(pmu)),
        availability,
        gap,
        accuracy,
        pmu.bad_readings,
        timeliness,
        pmu.time_quality or "-",
    )


def _extent(survey: Survey, count: int) -> str:
    clocks = sorted((pmu.clock for pmu in survey.pmus), key=lambda clock: (clock.dated, clock.timed))
    span = (
        f", from {clocks[0].spell(survey.periods[0][0])} to {clocks[-1].spell(survey.periods[-1][1])}" if clocks else ""
    )
    mixed = len({clock.dated for clock in clocks}) > 1
    return f"{plural(len(survey.pmus), 'PMU')} in {plural(count, 'file')}{'' if mixed else span}"


def _verdict(survey: Survey) -> str:
    sick = [pmu.station for pmu in survey.pmus if pmu.findings]
    short = sum(pmu.availability < 0.99 for pmu in survey.pmus)
    return " ".join(
        [f"Findings in {plural(len(sick), 'PMU')}: {listing(sick)}." if sick else "No findings."]
        + [f"Availability is under 99% in {plural(short, 'PMU')}."] * bool(short)
        + [f"{plural(len(survey.failures), 'file')} could not be read."] * bool(survey.failures)
    )
