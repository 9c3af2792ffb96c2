"""What the paths of an archive say about its devices: all but the numbers that tell the time or count the files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from operator import mul
from pathlib import Path

from banasdr.io.paths import stem

STAMP = re.compile(
    r"(?<!\d)(?P<date>(19|20)\d\d\D?[01]\d\D?[0-3]\d)(?P<time>(\d\d|\D\d\d?){0,3})"
    r"([.,_]?\d{3})??((-|_?to_?)\d{4}|(-|_|_?to_?)\d{6})?(?!\d)"
)
"""A date with its time of day, and perhaps the time at which the file ends."""
COUNT = re.compile(r"(?i)(?<![a-z])(part|seq|seg|segment|chunk|file|event|ev|trigger)[ _-]?\d+")
TAG = re.compile(r"(?i)(?<![a-z])(pmu|pdc|fdr|dev|device|unit|site|station|sub|bus|id)[ _-]?(\d{1,5})(?!\d)")
_NUMBER = re.compile(r"((?<![\d.T])(?:10|172|192)(?:\.(?:0|[1-9]\d{0,2})){3}(?!\.?\d)|\d+)")
"""A private IP address is one number, and always a device's."""
_WORD = re.compile(r"([^/\\_ ,#]+)((?:[_ ]\d+(?![^/\\_ ,#-]))*)")
_SPELLINGS = ("%Y%m%d%H%M%S%f", "%d%m%Y%H%M%S", "%m%d%Y%H%M%S", "%d%m%y%H%M%S", "%m%d%y%H%M%S", "%Y%j%H%M%S")
_ZONES = [timedelta(minutes=30 * k) for k in sorted(range(-24, 29), key=abs)]
_EPOCH, _SAMPLE = datetime(1970, 1, 1), 6

Span = tuple[float, float]
"""Seconds."""


def identities(spans: dict[Path, Span]) -> dict[Path, str]:
    """Each path with # for the numbers that are not its device's. Files that differ only in numbers are judged
    together: a number is no device's if it spells each file's own time, or changes from each file to the next.
    """
    families, found = defaultdict[tuple, dict[Path, list[str]]](dict), {}
    for path in sorted(spans, key=spans.__getitem__):
        pieces = _NUMBER.split(str(path.with_name(stem(path))))
        families[tuple(pieces[::2])][path] = pieces
    for family in families.values():
        rows, times = list(family.values()), [spans[path] for path in family]
        for test in (_tells_time, _counts):
            for place in range(1, len(rows[0]), 2):
                if all(row[place].isdecimal() for row in rows) and test(rows, place, times):
                    for row in rows:
                        row[place] = "#"
        for path, row in family.items():
            # A stamp that is not the file's own start is a stamp all the same.
            text = str(path.with_name(stem(path)))
            stamped = {k for each in (STAMP, COUNT) for match in each.finditer(text) for k in range(*match.span())}
            long = (
                each.start() in stamped and each[0].isdecimal() and len(each[0]) != 3 for each in _NUMBER.finditer(text)
            )
            row[1::2] = ["#" if blank else number for number, blank in zip(row[1::2], long, strict=True)]
            found[path] = re.sub(r"(?<=#)T(?=#)|(?<=#)Z\b", "", "".join(row))
    return found


def _tells_time(rows: list[list[str]], place: int, times: list[Span]) -> bool:
    """Whether the number lies at one place in some spelling of the files' starts, or of their ends, in some zone."""
    firsts = {row[place]: k for k, row in reversed(list(enumerate(rows)))}
    lasts = {row[place]: k for k, row in enumerate(rows)}
    sample = [k for number in list(firsts)[-_SAMPLE:] for k in (firsts[number], lasts[number])]
    steady_tag = len(firsts) == 1 and TAG.search(rows[0][place - 1] + rows[0][place])
    if min(map(len, firsts)) < (3 if steady_tag else 2):
        return False
    for zone in _ZONES if len(firsts) > 1 and len(rows) > 2 else _ZONES[:1]:  # any two digits are the hour somewhere
        for edge in (0, 1):
            for spelling in (*_SPELLINGS, ""):
                hits = []
                for k in sample:
                    time, number = _EPOCH + zone + timedelta(seconds=times[k][edge]), rows[k][place]
                    text = time.strftime(spelling) or f"{times[k][edge] * 1e3:.0f}"
                    hits.append({at for at in range(len(text)) if text.startswith(number, at)})
                    if 4 * hits.count(set()) > len(sample):  # a file may begin late
                        break
                else:
                    if set.intersection(*filter(None, hits)):
                        return True
    return False


def _counts(rows: list[list[str]], place: int, times: list[Span]) -> bool:
    """Whether, among files that differ in nothing else, most follow straight on from one with another number,
    or as many files later as it has risen.
    """
    alike = defaultdict(list)
    for row, span in zip(rows, times, strict=True):
        alike[*row[:place], *row[place + 1 :]].append((row[place], *span))
    pairs = [pair for files in alike.values() for pair in pairwise(files)]
    holes = [(start - end) / (end - first) for (_, first, end), (_, start, _) in pairs]
    rises = [int(other[0]) - int(one[0]) for one, other in pairs]
    steps = sum(
        rise != 0 and min(abs(hole), abs(hole + 1 - rise)) < 0.1 for rise, hole in zip(rises, holes, strict=True)
    )
    return steps >= max(2, len(pairs) / 2) and min(holes) > -0.5


def stamped_time(path: Path) -> float | None:
    """The seconds since 1970 of the last date and time of day in a path."""
    for match in reversed(list(STAMP.finditer(str(path)))):
        with suppress(ValueError):
            fields = [int(each) for each in re.findall(r"\d\d?", match["time"])]
            day = datetime.strptime(re.sub(r"\D", "", match["date"]), "%Y%m%d")
            return (day - _EPOCH).total_seconds() + sum(map(mul, fields, (3600, 60, 1)))
    return None


def words(identity: str) -> list[str]:
    """A number goes with what leads up to it: north_1_2 has north, north_1 and north_1_2."""
    found = (
        accumulate([word.strip("-.:"), *re.findall(r"\D\d+", numbers)]) for word, numbers in _WORD.findall(identity)
    )
    return [word for each in found for word in each if word]


def numbered(identity: str) -> set[str]:
    """The words with a number in a name that also tells the time, as in Alder_L2_#."""
    name = Path(identity).name
    return {word for word in words(name) if "#" in name and re.search(r"\d", word)}


def name_devices(files: Sequence[Sequence[str]], rivals: Iterable[tuple[int, int]], unnamed: bool = True) -> list[str]:
    """For each recording, the words of its files' identities that set it apart from those known to be another
    device's: its `rivals` and, if their columns are `unnamed`, those with other tags. Then each gets some name.
    """
    steady = []
    for identities in files:  # a copy in another folder, or under a longer name, has these words too
        common = set.intersection(*(set(words(each)) for each in set(identities)))
        steady.append([word for word in dict.fromkeys(words(identities[0])) if word in common])
    telling = {word for one, other in rivals for word in set(steady[one]) ^ set(steady[other])}
    shared = set.intersection(*map(set, steady))
    if telling:  # then a number that lasts is a device's too, though no two rivals differ in it
        lasting = (numbered(each[0]) & set(own) for own, each in zip(steady, files, strict=True) if len(each) > 1)
        telling |= set().union(*lasting) - shared
    if unnamed and len(tags := {word for own in steady for word in own if TAG.fullmatch(word)} - shared) > 1:
        telling |= tags
    names = []
    for own, identities in zip(steady, files, strict=True):
        chosen = [word for word in own if word in telling]
        name = "_".join(
            word for word, later in pairwise([*chosen, ""]) if not re.match(rf"{re.escape(word)}[_ ]\d", later)
        )
        if unnamed and not name:
            lone = len(identities) == 1  # its numbers may count the files
            plain = [re.sub(r"_?\d+", "", word) if lone else word for word in own if re.search(r"[^\W\dTZ]", word)]
            near = words("/".join(Path(identities[0]).parts[-2:]))
            name = ["PMU", *plain, *(word for word in own if TAG.match(word) and word in near)][-1]
        names.append(name)
    return names
