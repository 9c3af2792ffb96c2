"""Which files of an archive continue one another. `recording.py` reads each such series as one."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from banasdr.defaults import MAX_GAP
from banasdr.errors import InputError
from banasdr.io.names import identities, tag_keys
from banasdr.io.parts import Evidence, Part, stamp_of
from banasdr.io.signs import Signed, sign_keys, signs
from banasdr.io.time.grid import SECOND
from banasdr.io.time.zones import HOUR
from banasdr.naming import listing

MISSING_FILES = 5
"""A hole as long as this many of the files beside it ends a recording."""
_SOON = 6
"""A file is compared with this many of those that start with it, and read most like it."""
_REPEATED = (
    "it overlaps another file in an hour that local time repeats: give the time zone with --zone, such as "
    "America/Chicago, or UTC if the clock did not change"
)

Series = tuple[Part, ...]
"""The files of one recording, in the order of time."""
Failures = dict[Path, Exception]


def find_series(
    paths: Sequence[Path], seen: dict[Path, Part] | None = None, max_gap: float = MAX_GAP, **options: Any
) -> tuple[list[Series], Failures]:
    """The recordings, in the order of their first files among `paths`; and the files that cannot be read or placed.

    A file that is in `seen` and unchanged is not opened, and the others are added there.
    """
    if len(paths) == 1:
        return [(Part(paths[0], stamp_of(paths[0])),)], {}
    evidence, seen = Evidence(options), {} if seen is None else seen
    kinds, failures = defaultdict[object, list[Part]](list), Failures()
    for attempt in (paths, failures):  # a file of one row may need the rate of a later one
        for path in list(attempt):
            try:
                if path not in seen or seen[path].stamp != stamp_of(path):
                    seen[path] = evidence.part(path)
                kinds[seen[path].kind or path].append(seen[path])
                failures.pop(path, None)
            except Exception as error:  # no file stops an archive
                failures[path] = error.with_traceback(None)
    every = [part for parts in kinds.values() for part in parts]
    usual, dawn = _order(every, ""), _night_ends(every)
    copies, devices, beside = dict[Path, list[Part]](), list[list[Part]](), defaultdict(list)
    pools = _identified([_dated(parts, _order(parts, usual), dawn) for parts in kinds.values()])
    for parts in pools:
        twins = defaultdict[Path, list[Part]](list)
        own = list(_devices(_originals(parts, evidence, twins), evidence, failures))
        if rounded := _rounded(parts, evidence):  # no reading may pass between these and the others
            pools.append(
                [replace(part, original=part.original or rounded[part.path]) for part in parts if part.path in rounded]
            )
            pools.append([part for part in parts if part.path not in rounded])
        else:
            devices, copies = devices + own, copies | twins
    for device in devices:
        for part in device:
            for key in _neighbourhoods(part):
                beside[key].append((part, len(device) == 1))
    before = _of_other_columns([part for device in devices for part in device])
    found = [
        tuple(each for part in series for each in _with_copies(part, copies.get(part.path, [])))
        for device in devices
        for series in _name_holes([_share_seams(chain, max_gap) for chain in _chains(device, evidence)], beside, before)
    ]
    order = {path: place for place, path in enumerate(paths)}
    return sorted(found, key=lambda series: min(order[part.path] for part in series)), failures


def rate_of(series: Series) -> str:
    return f"{series[0].grid.rate:.4g}"


def following(found: Sequence[Series]) -> bool:
    """Whether any file goes on from another."""
    return any(2 * series[-1].first >= series[0].grid.frames for series in found if len(series) > 1)


def fleets(found: Sequence[Series]) -> list[list[Series]]:
    """The recordings that overlap in time."""
    groups: list[list[Series]] = []
    end, clock = 0, None
    for series in sorted(found, key=lambda series: (not series[0].kind, series[0].grid.dated, series[0].start)):
        if not series[0].kind or series[0].grid.dated != clock or series[0].start >= end:
            groups.append([])
            end, clock = series[0].start, series[0].grid.dated
        groups[-1].append(series)
        end = max(end, *(part.end for part in series))
    return groups


def by_device(fleet: Sequence[Series]) -> list[Series]:
    """One series for each device, whatever its holes."""
    devices = defaultdict[Path, list[Part]](list)
    for series in fleet:
        own = devices[series[0].device or series[0].path]
        shift = own[-1].first + own[-1].frames_to(series[0]) if own else 0
        for part in series:
            span = range(part.span.start + shift, part.span.stop + shift)
            own.append(replace(part, first=part.first + shift, span=span))
    return list(map(tuple, devices.values()))


def _order(parts: list[Part], usual: str) -> str:
    """As in one file, a date that reads only one way decides for the others, or else the shorter span does."""
    if orders := {part.order for part in parts} - {""} or {usual} - {""}:
        return max(orders)
    kinds = {part.kind for part in parts if part.swap}
    starts = np.array([(part.start, part.start + part.swap) for part in parts if part.kind in kinds] or [(0, 0)])
    return "%d" if np.ptp(starts[:, 1]) < np.ptp(starts[:, 0]) else "%m"


def _night_ends(parts: list[Part]) -> int:
    """As in one file, times of day that lie over twelve hours before the next are those after midnight."""
    parts = sorted((part for part in parts if part.period), key=lambda part: part.start)
    ends = zip(accumulate((part.end for part in parts), max), parts[1:], strict=False)
    return next((end for end, later in ends if 2 * (later.start - end) > later.period), 0)


def _dated(parts: list[Part], order: str, dawn: int) -> list[Part]:
    def dated(part: Part) -> Part:
        if part.swap and order == "%d":
            return replace(part, grid=replace(part.grid, origin=part.grid.origin + part.swap), reading=("day_first",))
        late = part.period and part.end <= dawn
        return replace(part, grid=replace(part.grid, origin=part.grid.origin + part.period)) if late else part

    return list(map(dated, parts))


def _identified(pools: list[list[Part]]) -> list[list[Part]]:
    found = identities({part.path: part.seconds for parts in pools for part in parts})
    return [[replace(part, identity=found[part.path]) for part in parts] for parts in pools]


def _words(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", text)


def _originals(parts: list[Part], evidence: Evidence, copies: dict[Path, list[Part]]) -> list[Part]:
    """The files less their whole copies, which go to `copies`. The original is named as more files are."""
    kept, usual = list[Part](), Counter(part.identity for part in parts)
    for part in sorted(parts, key=lambda part: (part.start, part.end, sum(part.opening))):
        # In this order an exact copy comes next, and a rounded one soon.
        for other in [each for each in kept[-_SOON:-1] if each.step != part.step] + kept[-1:]:
            twin = (other.start, other.end) == (part.start, part.end) and evidence.agree(other, part)
            if twin and not _is_twofold(part):
                kept[-_SOON:] = [each for each in kept[-_SOON:] if each is not other]
                part, copy = sorted((other, part), key=lambda one: (-usual[one.identity], one.step, one.identity))
                copies[part.path] += [copy, *copies.pop(copy.path, [])]
                break
        kept.append(part)
    return kept


def _rounded(parts: list[Part], evidence: Evidence) -> dict[Path, Path]:
    """Of each pair that agrees only to rounding, the copy with its original. That is named as more files are, or else
    is longer, or has more digits.
    """
    paths, usual = {part.path for part in parts}, Counter(part.identity for part in parts)
    pairs = (
        sorted(pair, key=lambda one: (usual[one.identity], one.grid.frames, -one.step, one.path))
        for pair in evidence.rounded
        if all(one.path in paths for one in pair)
    )
    return {copy.path: original.path for copy, original in pairs}


def _with_copies(part: Part, copies: list[Part]) -> list[Part]:
    return [part, *(replace(copy, device=part.device, first=part.first, span=part.span) for copy in copies)]


def _rivals(parts: list[Part], evidence: Evidence) -> Iterator[tuple[Part, Part]]:
    """Files that overlap in time, and are not shown to be one device's."""
    last = None
    for part in sorted(parts, key=lambda part: part.start):
        if last and last.frames_to(part) < last.grid.frames and not evidence.agree(last, part):
            yield last, part
        last = last if last and last.end > part.end else part


def _round(part: Part, step: int) -> int:
    """The last round time up to its first frame."""
    return int(part.grid.nanoseconds(0.5)) // step * step


def _is_twofold(part: Part) -> bool:
    """Whether its first stamp comes twice, as summer time ends: in its zone or, if that is unknown, in any."""
    return part.grid.dated and part.zone != "UTC" and _comes_twice(_round(part, HOUR // 4), part.zone)


@lru_cache(1024)
def _comes_twice(instant: int, zone: str) -> bool:
    time = pd.Timestamp(instant, tz=zone or None).to_pydatetime()
    zones: list[Any] = [time.tzinfo] if zone else _all_zones() if time.hour in (23, 0, 1, 2, 3) else []
    return any(each.utcoffset(time) > each.utcoffset(time.replace(fold=1)) for each in zones)


@cache
def _all_zones() -> list[ZoneInfo]:
    return list(map(ZoneInfo, available_timezones()))


def _unfolded(parts: list[Part], evidence: Evidence) -> list[Part]:
    """In autumn's repeated hour, as among one file's rows, the clock went back where the stamps do. Only the names
    can give the files an order.
    """
    last, second, twofold = None, {}, filter(_is_twofold, parts)
    for part in sorted(twofold, key=lambda part: [word.zfill(20) for word in _words(str(part.path.with_suffix("")))]):
        if last and (last.start >= part.end or any(_rivals([last, part], evidence))):
            with suppress(InputError, OSError):
                second[part.path] = evidence.part(part.path, (*part.reading, "fold"))
        elif not last or part.end > last.end:
            last = part
    unfolded = sorted((second.get(part.path, part) for part in parts), key=lambda part: part.start)
    if not second or any(_rivals(unfolded, evidence)):
        return parts
    return min(unfolded, parts, key=lambda each: len(list(_chains(each, evidence))))


def _devices(parts: list[Part], evidence: Evidence, failures: Failures) -> Iterator[list[Part]]:
    """Files with different tags or stated devices differ, and so do those that overlap in time with other readings.
    Then the signs in their paths that tell them apart sort the others too.
    """

    def split(keys: Sequence[Hashable]) -> Iterator[list[Part]]:
        groups = defaultdict(list)
        for part, key in zip(parts, keys, strict=True):
            groups[key].append(part)
        for group in groups.values():
            yield from _devices(group, evidence, failures)

    if len(set(keys := list(zip(tag_keys([part.identity for part in parts]), _stated(parts), strict=True)))) > 1:
        yield from split(keys)
        return
    zoned = all(part.zone for part in parts)
    parts = _unfolded(parts, evidence) if zoned else parts
    if not (pairs := list(_rivals(parts, evidence))):
        yield parts
        return
    # Rivals that meet only within a repeated hour may be one device's two passes through it.
    sure = [(one, two) for one, two in pairs if min(one.end, two.end) > two.start + HOUR or not _is_twofold(two)]
    if not (sure or zoned):
        hours = {_round(later, HOUR) for _, later in pairs}
        failures |= {part.path: InputError(_REPEATED) for part in parts if _round(part, HOUR) in hours}
        yield from _devices([part for part in parts if part.path not in failures], evidence, failures)
        return
    place = {part.path: k for k, part in enumerate(parts)}
    rivals = [(place[one.path], place[other.path]) for one, other in sure or pairs]
    yield from split(sign_keys([Signed(signs(part.path, part.identity), part.seconds) for part in parts], rivals))


def _stated(parts: list[Part]) -> Iterator[str]:
    """A file that names no device, as a blank one, is that of the last before it by name, or else of the next."""
    latest = {part.identity: part.stated for part in parts[::-1] if part.stated}
    for part in parts:
        latest[part.identity] = part.stated or latest.get(part.identity, "")
        yield latest[part.identity]


def _chains(parts: list[Part], evidence: Evidence) -> Iterator[list[Part]]:
    """Place each file after the last, so that a clock that drifts loses no frame."""
    chain: list[Part] = []
    for part in parts:
        first, device, hole = 0, part.path, ""
        if recent := chain[-MISSING_FILES:]:
            last = max(recent, key=lambda each: each.span.stop)
            first = recent[-1].first + recent[-1].frames_to(part)
            usual = max(each.grid.frames for each in (*recent, part))
            # Seconds with no date may count from anything, so they are trusted less.
            near = first - last.span.stop <= usual * (MISSING_FILES if part.grid.dated else 1.5)
            if same := first < last.span.stop or evidence.continues(last, part, near):
                device = last.device or last.path
            elif near:
                hole = f"Not joined, as too little shows that they are one device's: {last.path} and {part.path}."
            if not (same and near):
                yield chain
                chain, first = [], 0
        chain.append(replace(part, device=device, hole=hole, first=first, span=range(first, first + part.grid.frames)))
    if chain:
        yield chain


def _share_seams(parts: list[Part], max_gap: float) -> Series:
    """Frames that are absent at a seam go to the file that should have had them. Those of a missing file go to none,
    unless they are few enough to be filled.
    """
    last = 0
    for k, part in enumerate(parts[1:], 1):
        before, grid = parts[last], part.grid
        full = max(each.grid.frames for each in parts[max(k - 3, 0) : k + 2])
        if (hole := part.first - before.span.stop) > 0 and (hole < full or hole <= max_gap * grid.rate):
            # The seam lay on a round time, or where it leaves the files as long as the others.
            frames = np.arange(before.span.stop, part.first + 1)
            ticks = grid.nanoseconds(frames - part.first) + int(SECOND / grid.rate / 2)
            hour, minute, ten, second = (ticks % (step * SECOND) < SECOND / grid.rate for step in (3600, 60, 10, 1))
            left, right = frames == before.span.start + full, frames == part.span.stop - full
            cut = int(frames[np.lexsort((right, left, second, ten, left & right, minute, hour))[-1]])
            parts[last] = replace(before, span=range(before.span.start, cut))
            parts[k] = replace(part, span=range(cut, part.span.stop))
        last = k if part.span.stop >= before.span.stop else last
    return tuple(parts)


def _neighbourhoods(part: Part) -> tuple[object, object]:
    """Of the files that a user may expect to be joined to it: those of its columns in its folder, and of its name."""
    return (part.path.parent, part.kind.partition("@")[0]), part.identity


def _of_other_columns(parts: list[Part]) -> dict[Path, Part]:
    """For a file whose columns or rate are not those of the one before it by name, that one."""
    pairs = pairwise(sorted((part for part in parts if part.grid.dated), key=lambda part: (part.identity, part.start)))
    return {later.path: one for one, later in pairs if one.identity == later.identity and one.kind != later.kind}


def _name_holes(
    found: list[Series], beside: dict[object, list[tuple[Part, bool]]], before: dict[Path, Part]
) -> Iterator[Series]:
    """Those within and between the recordings of one device. `beside` has the files of each neighbourhood,
    and whether each stands alone.
    """
    last = before.get(found[0][0].path) if found else None
    for series in found:
        named: list[Part] = []
        for part in series:
            frames = round((part.start - last.end) * part.grid.rate / SECOND) if last and part.grid.dated else 0
            if last and not part.hole and (frames := part.span.start - last.span.stop if named else frames) > 0:
                others = [
                    other.path.name
                    for other, alone in {
                        each[0].path: each for key in _neighbourhoods(part) for each in beside[key]
                    }.values()
                    if (alone or other.kind != part.kind) and last.end < (other.start + other.end) // 2 < part.start
                ]
                seconds = np.format_float_positional(round(frames / part.grid.rate, 2), trim="-")
                hole = f"the {seconds} s between {last.path} and {part.path}"
                line = f"Not joined, for other columns, rate or readings: {listing(others, 3)}, in {hole}."
                part = replace(part, hole=line if others else f"No file holds {hole}.")
            last = last if last and named and last.span.stop > part.span.stop else part
            named.append(part)
        yield tuple(named)
