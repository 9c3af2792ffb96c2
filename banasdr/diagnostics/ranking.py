"""A survey's ranked rows as text, as CSV, and as a page."""

import csv
from collections import defaultdict
from contextlib import suppress
from dataclasses import astuple
from itertools import pairwise, product
from pathlib import Path

from banasdr.diagnostics.inspection import Fault, percent
from banasdr.diagnostics.spans import Span
from banasdr.diagnostics.survey import Pmu, Survey
from banasdr.io.cells import as_text
from banasdr.io.paths import atomic_path
from banasdr.naming import listing, plural
from banasdr.results.page import Markup, Table, bullets, write_page

COLUMNS = "station", "availability", "longest_gap", "accuracy", "bad_readings", "timeliness", "time_quality"
_HEAD = "PMU", "Findings", "Availability", "Longest gap", "Accuracy", "Bad readings", "Timeliness", "Time quality"
_MEASURES = "availability", "accuracy", "timeliness"
_LISTED = 5
"""Findings of one PMU, in text and on the page."""
_TERMS = (
    "Availability is the share of the expected readings that are there. Accuracy is the share of those that are "
    "neither bad nor from the time of a finding. Timeliness is the share of frames whose status word vouches for their "
    "time. Over time, findings are orange, the longest gaps are dark, and a white cut is a silence that is left out."
)


def record(pmu: Pmu) -> dict[str, object]:
    return {name: getattr(pmu, name) for name in COLUMNS} | {"kinds": " ".join(_kinds(pmu))}


def to_text(survey: Survey, count: int, limit: float) -> str:
    rows, (faults, unlisted) = Table(_HEAD, list(map(_cells, survey.pmus)), 2).lines(), _listed(survey)
    lines = [_extent(survey, count), _verdict(survey, limit), *survey.notes, "", *rows, ""]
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


def write_report(survey: Survey, count: int, limit: float, title: str, path: Path) -> None:
    pmus = Table((*_HEAD, _axis(survey)), [(*_cells(pmu), _strip(pmu, survey.periods)) for pmu in survey.pmus], 2)
    (faults, unlisted), sick = _listed(survey), sum(bool(pmu.findings) for pmu in survey.pmus)
    unread = [str(error) if str(name) in str(error) else f"{name}: {error}" for name, error in survey.failures.items()]
    sections = [
        ("PMUs, worst first", _TERMS, pmus.html(marked=sick)),
        ("Findings", unlisted, Table(("PMU", "Kind", "From", "To", "Evidence"), list(map(astuple, faults)), 5).html()),
        ("Not read", "", bullets(unread)),
    ]
    sound = not (sick or unread or any(pmu.least < limit / 100 for pmu in survey.pmus))
    verdict = [_verdict(survey, limit), *survey.notes]
    write_page(path, f"Health of {title}", _extent(survey, count), verdict, sound, sections)


def _axis(survey: Survey) -> Markup:
    """The head of the strips, with the times of their two ends."""
    ends = [str(end).replace("T", "<br>") for end in _ends(survey)]
    return Markup(f"Over time<div class=axis>{''.join(f'<span>{end}</span>' for end in ends)}</div>")


def _strip(pmu: Pmu, periods: list[Span]) -> Markup:
    """The archive's periods end to end, with a PMU's findings and its longest gaps."""

    def place(second: float) -> float:
        passed = sum(min(max(second - start, 0), stop - start) for start, stop in periods)
        return 100 * passed / sum(stop - start for start, stop in periods)

    marks = [("found", each.start, each.end) for each in pmu.findings]
    marks += [("gap", start, stop) for start, stop in pmu.gaps if stop - start >= 1]
    marks += [("cut", one[1], later[0]) for one, later in pairwise(periods)]
    rectangles = (
        f'<rect class="{kind}" x="{place(start):.2f}" width="{max(place(stop) - place(start), 1):.2f}" height="1">'
        f"<title>{pmu.clock.spell(start)} to {pmu.clock.spell(stop)}</title></rect>"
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


def _ends(survey: Survey) -> list[str | float]:
    """The archive's first and last time, unless only some PMUs have dates."""
    clocks = sorted((pmu.clock for pmu in survey.pmus), key=lambda clock: (clock.dated, clock.timed))
    ends = [clocks[0].spell(survey.periods[0][0]), clocks[-1].spell(survey.periods[-1][1])]
    return ends if clocks[0].dated == clocks[-1].dated else []


def _extent(survey: Survey, count: int) -> str:
    size, ends = f"{plural(len(survey.pmus), 'PMU')} in {plural(count, 'file')}", _ends(survey)
    return f"{size}, from {ends[0]} to {ends[1]}" if ends else size


def _verdict(survey: Survey, limit: float) -> str:
    """`limit` is in percent. A finding lowers accuracy, and is not told twice."""
    sick = [pmu.station for pmu in survey.pmus if pmu.findings]
    under = defaultdict(list)
    for name, pmu in product(_MEASURES, survey.pmus):
        if (
            (share := getattr(pmu, name)) is not None
            and share < limit / 100
            and not (name == "accuracy" and pmu.findings)
        ):
            under[name.capitalize()].append(pmu.station)
    return " ".join(
        [f"Findings in {plural(len(sick), 'PMU')}: {listing(sick)}." if sick else "No findings."]
        + [f"{name} is under {limit:g}% in {plural(len(own), 'PMU')}: {listing(own)}." for name, own in under.items()]
        + [f"{plural(len(survey.failures), 'file')} could not be read."] * bool(survey.failures)
    )
