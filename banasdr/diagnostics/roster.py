"""Which recordings of an archive are one PMU's, and where those with no dates lie in time."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from banasdr.diagnostics.spans import less, total
from banasdr.diagnostics.stints import Stint, Visit
from banasdr.io.names import ADDRESS, name_devices, stamped_time, tag_keys, words
from banasdr.io.paths import stem
from banasdr.io.signs import LAST_RESORT, Sign, Signed, sign_keys, signs

_MOST_RIVALS, _MOST_HOSTS = 8, 500


def strays(visits: list[Visit], identities: Mapping[Path, str]) -> list[Path]:
    """The recordings that are no PMU's own: tables of something else, extracts and blank copies.

    The last two lie within a longer recording. An extract has its stations, with fewer channels or a higher rate.
    A blank file has no readings to show whose it is, so its path must have all the words of that recording's.
    """
    read = [visit for visit in visits if visit.stints]

    def is_within(visit: Visit, other: Visit) -> bool:
        (start, stop), (first, last) = visit.stints[0].span, other.stints[0].span
        if last - first < stop - start + 1 or start < first - 0.5 or stop > last + 0.5:
            return False
        ours, theirs = ({name for stint in each.stints for name in stint.present} for each in (visit, other))
        if any(stint.readings for stint in visit.stints):
            differs = ours < theirs or (ours == theirs and visit.stints[0].clock.rate > other.stints[0].clock.rate)
            heard = all(not less([(start, stop)], stint.heard, (stop - start) / 2) for stint in other.stints)
            return differs and heard and all(stint.station for stint in visit.stints)
        paths = [set(words(_identity(each.path, identities))) for each in (visit, other)]
        return ours <= theirs and paths[0] >= paths[1]

    lone = [each for each in read if len(each.stints[0].paths) == 1 or not any(one.readings for one in each.stints)]
    longer = sorted(read, key=lambda visit: -total([visit.stints[0].span]))[:_MOST_HOSTS]
    foreign = [] if all(visit.foreign for visit in read) else [visit for visit in read if visit.foreign]
    return [visit.path for visit in foreign + [one for one in lone if any(is_within(one, other) for other in longer)]]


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
        devices = list(_devices(group, identities, not station))
        names = name_devices([[_identity(path, identities) for one in each for path in one.paths] for each in devices])
        for device, name in zip(devices, names, strict=True):
            first, alone = device[0].paths[0], len(group) == len(device[0].paths) == 1
            name = "" if station and len(devices) == 1 else stem(first) if alone or names.count(name) > 1 else name
            label = ":".join(filter(None, (name, station)))
            # Two that report at once never share a row, or the readings of one would hide the losses of the other.
            label = ":".join(filter(None, (str(first), station))) if label in own else label
            for stint in device:
                stint.label = label
            own[label] = device
    for stint in copies:
        original_stint = stint
        while not original_stint.label:
            original_stint = holders[originals[original_stint.paths[0]], stint.station]
        stint.label = original_stint.label
        own[stint.label] += [stint] * bool(less([stint.span], [one.span for one in own[stint.label]], 0.5))
    return {name: sorted(each, key=lambda stint: stint.span[0]) for name, each in own.items()}


def _devices(stints: list[Stint], identities: Mapping[Path, str], by_name: bool = False) -> Iterator[list[Stint]]:
    """One station's stints in order, by device. As among files, tags decide first, and then the signs of rivals.

    Where there are neither, they may be told apart `by_name`: an address, and the last word less its number.
    """
    firsts = [_identity(stint.paths[0], identities) for stint in stints]
    keys: list[Hashable] = [None] if stints[0].station else tag_keys(firsts)
    if len(set(keys)) == 1:
        own = [_signed(stint, identities) for stint in stints]
        if rivals := list(_rivals(stints, own)):
            keys = sign_keys(own, rivals)
        elif by_name:
            names = (name_devices([[_identity(path, identities) for path in one.paths]])[0] for one in stints)
            keys = [
                (re.sub(r"_?\d+", "", name.casefold()), *re.findall(ADDRESS, first))
                for name, first in zip(names, firsts, strict=True)
            ]
        else:
            yield stints
            return
    groups = defaultdict(list)
    for stint, key in zip(stints, keys, strict=True):
        groups[key].append(stint)
    for group in groups.values():
        yield from _devices(group, identities)


def _signed(stint: Stint, identities: Mapping[Path, str]) -> Signed:
    """With the signs that most of its files have, and its first file's path."""
    sample = [signs(path, _identity(path, identities)) for path in stint.paths[:: len(stint.paths) // 20 + 1]]
    counts = Counter(sign for each in sample for sign in each)
    steady = {sign for sign in counts if 2 * counts[sign] > len(sample)}
    return Signed(steady | {Sign(LAST_RESORT, None, str(stint.paths[0]))}, stint.span, len(stint.paths))


def _rivals(stints: list[Stint], own: list[Signed]) -> Iterator[tuple[int, int]]:
    """Of stints in order, the pairs that overlap and cannot be one PMU's."""
    open_now: list[int] = []
    words = [{sign for sign in each.signs if not sign.doubt} for each in own]
    for k, later in enumerate(stints):
        open_now = [j for j in open_now[-_MOST_RIVALS:] if later.span[0] < stints[j].span[1] - 1]
        for j, one in ((j, stints[j]) for j in open_now):
            # A station may spread its channels over files, but a PMU has one frequency.
            shared = one.present.keys() & later.present.keys() or (one.has_frequency and later.has_frequency)
            if one.station and not shared:
                continue
            if not one.clock.dated and len(one.paths) == len(later.paths) == 1:  # their seconds may start again
                apart = words[j] != words[k]
            else:  # a clock that is set back, or a file of another rate, lies in a hole of its own PMU's
                named_apart = not one.station and words[j] - words[k] and words[k] - words[j]
                apart = bool(named_apart or not one.readings or less([later.span], one.gaps, 1))
            if apart:
                yield j, k
        open_now.append(k)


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
