"""Which recordings of an archive are one PMU's, and where those with no dates lie in time."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from banasdr.diagnostics.spans import less, total
from banasdr.diagnostics.stints import Stint, Visit
from banasdr.io.names import name_devices, stamped_time, words
from banasdr.io.paths import stem

_MOST_RIVALS = 8


def strays(visits: list[Visit], identities: Mapping[Path, str]) -> list[Path]:
    """The recordings that are no PMU's: tables of something else, and blank copies.

    A blank file has no readings to show whose it is. It is a copy if it lies within a longer recording of its stations,
    and its path has all the words of that one's.
    """
    read = [visit for visit in visits if visit.stints]

    def is_copy(blank: Visit, other: Visit) -> bool:
        one, longer = ([each.stints[0].span] for each in (blank, other))
        if less(one, longer, 0.5) or total(longer) < total(one) + 1:
            return False
        ours, theirs = (
            {each.station for each in visit.stints}.union(words(_identity(visit.path, identities)))
            for visit in (blank, other)
        )
        return ours >= theirs

    blanks = [visit for visit in read if not any(stint.readings for stint in visit.stints)]
    foreign = [] if all(visit.foreign for visit in read) else [visit for visit in read if visit.foreign]
    return [visit.path for visit in foreign + [one for one in blanks if any(is_copy(one, other) for other in read)]]


def by_pmu(
    stints: list[Stint], originals: Mapping[Path, Path], identities: Mapping[Path, str]
) -> dict[str, list[Stint]]:
    """Label the stints, and put each PMU's in order. A rounded copy is among them only if it adds some time.

    Where a station has no name, or shares its channels' names with another at the same time, its files name it.
    """
    holders = {(path, stint.station): stint for stint in stints for path in stint.paths}
    groups, copies, own = defaultdict(list), [], defaultdict[str, list[Stint]](list)
    for stint in sorted(stints, key=lambda stint: (stint.span[0], stint.paths[0])):
        if (original := originals.get(stint.paths[0])) and (original, stint.station) in holders:
            copies.append(stint)
        else:
            groups[stint.station].append(stint)
    for station, group in groups.items():
        files = [[_identity(path, identities) for path in one.paths] for one in group]
        restarts = all(len(one.paths) == 1 and not one.clock.dated for one in group)
        rivals = list(_rivals(group))
        names = name_devices(files, rivals, not station)
        # Two that report at once never share a row, or the readings of one would hide the losses of the other.
        twins = {k for j, k in rivals if names[j] == names[k] and not restarts and _clash(group[j], group[k])}
        for k, (stint, name) in enumerate(zip(group, names, strict=True)):
            alone = not station and len(group) == len(stint.paths) == 1
            name = stem(stint.paths[0]) if alone or k in twins else name
            stint.label = ":".join(filter(None, (name, station)))
            own[stint.label].append(stint)
    for stint in copies:
        original_stint = stint
        while not original_stint.label:
            original_stint = holders[originals[original_stint.paths[0]], stint.station]
        stint.label = original_stint.label
        own[stint.label] += [stint] * bool(less([stint.span], [one.span for one in own[stint.label]], 0.5))
    return {name: sorted(each, key=lambda stint: stint.span[0]) for name, each in own.items()}


def _rivals(stints: list[Stint]) -> Iterator[tuple[int, int]]:
    """Of stints in order, the pairs that overlap and cannot be one PMU's."""
    open_now: list[int] = []
    for k, other in enumerate(stints):
        open_now = [j for j in open_now[-_MOST_RIVALS:] if other.span[0] < stints[j].span[1] - 1]
        for j in open_now:
            # A station may spread its channels over files.
            if not other.station or (stints[j].present.keys() & other.present.keys() and _clash(stints[j], other)):
                yield j, k
        open_now.append(k)


def _clash(one: Stint, later: Stint) -> bool:
    """Of two that overlap. A clock that is set back, or a file of another rate, lies in a hole of its own PMU's."""
    return not one.readings or bool(less([later.span], one.gaps, 1))


def _identity(path: Path, identities: Mapping[Path, str]) -> str:
    return identities.get(path) or str(path.with_name(stem(path)))


def lay_out(pmus: list[list[Stint]]) -> bool:
    """Move the stints of PMUs whose seconds start again in each file, so that each follows the last.

    If most files abut by the stamps in their paths, those place them all, and a lost file shows. Says whether they did.
    """
    times = {id(stint): stamped_time(stint.paths[0]) for own in pmus for stint in own}
    known = {key: time for key, time in times.items() if time is not None}
    abut = []
    for own in pmus if len(known) == len(times) else ():
        own.sort(key=lambda stint: known[id(stint)])
        abut += [abs(known[id(two)] - known[id(one)] - total([one.span])) < 1 for one, two in pairwise(own)]
    placed, origin = 2 * sum(abut) >= len(abut) > 0, min(known.values(), default=0)
    for own in pmus:
        end = -math.inf
        for stint in own:
            stint.lead = lead = max(end - stint.span[0], known[id(stint)] - origin if placed else 0)
            stint.span, *stint.gaps = ((start + lead, stop + lead) for start, stop in (stint.span, *stint.gaps))
            end = stint.span[1]
    return placed
