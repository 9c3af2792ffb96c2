"""A survey's ranked rows as text, as CSV, and as a page."""

import csv
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from banasdr.diagnostics.inspection import Fault, percent
from banasdr.diagnostics.survey import Pmu, Span, Survey
from banasdr.io.cells import as_text
from banasdr.io.paths import atomic_path
from banasdr.naming import listing, plural
from banasdr.results.page import Markup, Table, bullets, write_page

COLUMNS = "station", "availability", "longest_gap", "accuracy", "bad_readings", "timeliness", "time_quality"
_HEAD = "PMU", "Findings", "Availability", "Longest gap", "Accuracy", "Bad readings", "Timeliness", "Time quality"
_LISTED = 5
"""Findings of one PMU, in text and on the page."""
_TERMS = (
    "Availability is the share of the expected readings that are there. Accuracy is the share of those that are "
    "neither bad nor from the time of a finding. Timeliness is the share of frames whose status word vouches for their "
    "time. Over time, findings are orange and the longest gaps are dark."
)


def record(pmu: Pmu) -> dict[str, object]:
    return {name: getattr(pmu, name) for name in COLUMNS} | {"kinds": " ".join(_kinds(pmu))}


def to_text(survey: Survey, count: int) -> str:
    rows, (faults, unlisted) = Table(_HEAD, list(map(_cells, survey.pmus)), 2).lines(), _listed(survey)
    lines = [_extent(survey, count), _verdict(survey), *survey.notes, "", *rows, ""]
    return "\n".join([*lines, *(f"  {fault}" for fault in faults), unlisted]).rstrip()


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
            found = "; ".join(map(str, _faults(pmu)))
            writer.writerow(as_text(each) if isinstance(each, str) else each for each in (*record(pmu).values(), found))


def write_report(survey: Survey, count: int, title: str, path: Path) -> None:
    pmus = Table((*_HEAD, "Over time"), [(*_cells(pmu), _strip(pmu, survey.periods)) for pmu in survey.pmus], 2)
    (faults, unlisted), sick = _listed(survey), sum(bool(pmu.findings) for pmu in survey.pmus)
    unread = [str(error) if str(name) in str(error) else f"{name}: {error}" for name, error in survey.failures.items()]
    sections = [
        ("PMUs, worst first", _TERMS, pmus.html(marked=sick)),
        ("Findings", unlisted, Table(("PMU", "Kind", "From", "To", "Evidence"), list(map(astuple, faults)), 5).html()),
        ("Not read", "", bullets(unread)),
    ]
    sound = not (sick or unread or any(pmu.least < 0.99 for pmu in survey.pmus))
    write_page(path, f"Health of {title}", _extent(survey, count), [_verdict(survey), *survey.notes], sound, sections)


def _strip(pmu: Pmu, periods: list[Span]) -> Markup:
    """The archive's periods end to end, with a PMU's findings and its longest gaps."""

    def place(second: float) -> float:
        passed = sum(min(max(second - start, 0), stop - start) for start, stop in periods)
        return 100 * passed / sum(stop - start for start, stop in periods)

    marks = [("found", each.start, each.end) for each in pmu.findings]
    marks += [("gap", start, stop) for start, stop in pmu.gaps if stop - start >= 1]
    rectangles = (
        f'<rect class="{kind}" x="{place(start):.2f}" width="{max(place(stop) - place(start), 0.5):.2f}" height="1"/>'
        for kind, start, stop in marks
    )
    return Markup(f'<svg viewBox="0 0 100 1" preserveAspectRatio="none">{"".join(rectangles)}</svg>')


def _kinds(pmu: Pmu) -> list[str]:
    return list(dict.fromkeys(each.kind for each in pmu.findings))


def _faults(pmu: Pmu) -> list[Fault]:
    """Longest first."""
    return [pmu.clock.spelled(each) for each in sorted(pmu.findings, key=lambda each: each.start - each.end)]


def _listed(survey: Survey) -> tuple[list[Fault], str]:
    """The findings that are shown, and a line on the others."""
    count = sum(len(pmu.findings[_LISTED:]) for pmu in survey.pmus)
    faults = [fault for pmu in survey.pmus for fault in _faults(pmu)[:_LISTED]]
    return faults, f"The CSV and the JSON hold {count:,} more." if count else ""


def _cells(pmu: Pmu) -> tuple:
    accuracy, timeliness = ("-" if each is None else percent(each) for each in (pmu.accuracy, pmu.timeliness))
    whole = percent(pmu.availability), f"{pmu.longest_gap:,.2f} s"
    return pmu.station, ", ".join(_kinds(pmu)), *whole, accuracy, pmu.bad_readings, timeliness, pmu.time_quality or "-"


def _extent(survey: Survey, count: int) -> str:
    clocks = sorted((pmu.clock for pmu in survey.pmus), key=lambda clock: (clock.dated, clock.timed))
    size = f"{plural(len(survey.pmus), 'PMU')} in {plural(count, 'file')}"
    if clocks[0].dated != clocks[-1].dated:
        return size
    return f"{size}, from {clocks[0].spell(survey.periods[0][0])} to {clocks[-1].spell(survey.periods[-1][1])}"


def _verdict(survey: Survey) -> str:
    sick = [pmu.station for pmu in survey.pmus if pmu.findings]
    short = sum(pmu.availability < 0.99 for pmu in survey.pmus)
    return " ".join(
        [f"Findings in {plural(len(sick), 'PMU')}: {listing(sick)}." if sick else "No findings."]
        + [f"Availability is under 99% in {plural(short, 'PMU')}."] * bool(short)
        + [f"{plural(len(survey.failures), 'file')} could not be read."] * bool(survey.failures)
    )
