"""What the paths of an archive say about its devices, once the words that tell the time or count the files are gone."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise, product, takewhile
from pathlib import Path

from banasdr.io.paths import stem

Span = tuple[float, float]
"""Seconds."""

ADDRESS = r"(?<![\d.T])(?:10|172|192)(?:\.(?:0|[1-9]\d{0,2})){3}(?!\.?\d)"
_HASH = r"(?i:(?<![^\W_])(?!\d+(?:dec|feb)?\d+(?![a-f\d]))[a-f\d]{8,}(?![^\W_]))"
TOKEN = re.compile(rf"([a-f\d]{{8}}(?:-[a-f\d]{{4}}){{3}}-[a-f\d]{{12}}|{_HASH}|{ADDRESS}|\d+|[^\W\d_]+)")
"""A UUID, a hash, a private IP address, a number or a word."""
BLANK = "\0"
"""Stands in an identity for each token that is not the device's."""
GUESS = BLANK + "?"
"""Stands for a number that may count the files, or tell apart devices that take turns."""
_TAG = re.compile(r"(?i)(?<![a-z])(pmu|fdr|dev|device|unit|site|station|sub|bus|id|idcode)[ _=-]?(\d{1,5})(?!\d)")
_COUNT = r"(?<![a-z])(part|seq|seg|segment|chunk|file|event|ev|trigger)[ _-]?\d+"
_DATE = r"(?<!\d)(?P<year>(19|20)\d\d)(?P<dash>\D?)(?P<month>[01]\d)(?P=dash)(?P<day>[0-3]\d)"
_TIME = r"(?P<hour>[01]\d|2[0-3])(?P<colon>\D?)(?P<minute>[0-5]\d)((?P=colon)(?P<second>[0-5]\d)(\.?\d{3})?)?"
_END = r"((-|_?to_?)\d{4}|(-|_|_?to_?)\d{6})?(?!\d)"
_STAMP = re.compile(rf"(?i){_DATE}((?![/\\]\d+[/\\]\d{{4}})\D?{_TIME})?{_END}|{_COUNT}")
"""Tells the time or counts, whatever the file holds. A stamp may end with the time at which the file does."""
_ANY_TIME = re.compile(rf"(?i){_COUNT}|(19|20)\d\d\D.*(?<!\d)(\d\d){{2,3}}$|(?<!\d)0\d\d+$")
"""Where the files hold no dates to check it by: a last number that follows a year, or is padded."""
_START = re.compile(rf".*{_DATE}(?:.*?\D)??{_TIME}(?!\d)")
_WORD = re.compile(r"[^/\\_ ,#?\0]+(?:[_ ]\d+(?![^/\\_ ,\0-]))*")
_SPELLINGS = ("%Y%m%d%H%M%S%f", "%d%m%Y%H%M%S", "%m%d%Y%H%M%S", "%d%m%y%H%M%S", "%m%d%y%H%M%S", "%I%M%S%V", "0%j%H%M%S")
_ZONES = [timedelta(minutes=30 * k) for k in sorted(range(-24, 29), key=abs)]
_EPOCH, _SAMPLE, _DAY = datetime(1970, 1, 1), 6, 86400
_DATED = 1e8
"""Seconds. Fewer count from something other than 1970."""


def identities(spans: dict[Path, Span]) -> dict[Path, str]:
    """Each path, less what is not its device's. Files that differ only in numbers are judged together."""
    families, found = defaultdict[tuple, dict[Path, list[str]]](dict), dict[Path, str]()
    # The folders that all share tell nothing, and might spell the time of only some.
    folders = zip(*(path.parent.parts for path in spans), strict=False)
    root = 2 * sum(len(TOKEN.findall(each[0])) for each in takewhile(lambda each: len(set(each)) == 1, folders))
    split = {path: pieces(path) for path in sorted(spans, key=spans.__getitem__)}
    passing = _passing({path: {token.casefold() for token in row[root + 1 :: 2]} for path, row in split.items()}, spans)
    for path, row in split.items():
        row[root:] = [BLANK if piece.casefold() in passing else piece for piece in row[root:]]
        families[tuple(piece.replace(".", "").isdigit() or piece.casefold() for piece in row)][path] = row
    for family in families.values():
        rows, times, varied = list(family.values()), [spans[path] for path in family], False
        places = [place for place in range(root, len(rows[0])) if all(row[place].isdecimal() for row in rows)]
        stamped, is_dated = set.intersection(*(_stamped(path, _STAMP) for path in family)), times[0][0] > _DATED
        if not is_dated:
            stamped |= {place for path in family for place in _stamped(path, _ANY_TIME)}
        starts = [start for start, _ in times]
        for counting, place in product((False, True), places[::-1]):
            numbers = [row[place] for row in rows]
            # Files of one moment cannot differ in the time.
            timely = not is_dated or len(set(zip(starts, numbers, strict=True))) == len(set(starts))
            if numbers[0] != BLANK and (
                blank := _counter(rows, place, times, varied)
                if counting
                else BLANK * ((place in stamped and timely) or _tells_time(rows, place, times))
            ):
                varied |= len(set(numbers)) > 1
                for row in rows:
                    row[place] = blank
        found |= {path: re.sub(r"(?<=\0)(T(?=\0)|Z\b)", BLANK, "".join(row)) for path, row in family.items()}
    return found


def pieces(path: Path) -> list[str]:
    """Tokens are at the odd places, and what separates them at the even ones."""
    return TOKEN.split(str(path.with_name(stem(path))))


def _passing(tokens: dict[Path, set[str]], spans: dict[Path, Span]) -> set[str]:
    """Of paths in order of time: the hashes that one alone has, and the words that spell the day for most of theirs."""
    counts, dates = Counter(token for own in tokens.values() for token in own), defaultdict(list)
    hashes = {token for token, count in counts.items() if count == 1 and re.search(r"[a-f].*\d|\d.*[a-f]", token)}
    for place, (path, own) in enumerate(tokens.items()):
        for word in own & _calendar(int(spans[path][0] // _DAY)):
            dates[word].append(place)
    return hashes | {word for word, at in dates.items() if counts[word] == len(at) > (at[-1] - at[0] + 1) * 0.7}


@cache
def _calendar(day: int) -> set[str]:
    """The words that may spell some moment of a day, in any zone."""
    days = (_EPOCH + timedelta(day + offset) for offset in (-1, 0, 1))
    return {"am", "pm"}.union(*(f"{each:%a %A %b %B}".casefold().split() for each in days)) if day else set()


def _stamped(path: Path, pattern: re.Pattern[str]) -> set[int]:
    """The places of the pieces that lie in a match. Three digits are no part of a time."""
    text = str(path.with_name(stem(path)))
    inside = {k for match in pattern.finditer(text) for k in range(*match.span())}
    tokens = enumerate(TOKEN.finditer(text))
    return {2 * k + 1 for k, token in tokens if token.start() in inside and (len(token[0]) != 3 or token[0][0] == "0")}


def _tells_time(rows: list[list[str]], place: int, times: list[Span]) -> bool:
    """Whether the number lies at one place in some spelling of the files' starts, or of their ends, in some zone."""
    firsts = {row[place]: k for k, row in reversed(list(enumerate(rows)))}
    lasts = {row[place]: k for k, row in enumerate(rows)}
    sample = [k for number in list(firsts)[-_SAMPLE:] for k in (firsts[number], lasts[number])]
    # A short number spells something by chance: one digit after a name, or any that stays outside a date.
    before, after = "".join(rows[0][:place]), "".join(rows[0][place + 1 :])
    glued, digits = re.search(r"(?<![\d\0])[^\W\d_]$", before), max(map(len, firsts))
    in_date = re.search(r"[\d\0][-./\\]$", before) or re.match(r"[-./\\]\d|[-./\\]?\0", after)
    if (glued and digits == 1) or (digits < 3 and len(firsts) == 1 and (glued or not in_date)):
        return False
    for zone in _ZONES if len(firsts) > 1 and len(rows) > 2 else _ZONES[:1]:  # any two digits are the hour somewhere
        for edge in (0, 1):
            for spelling in (*_SPELLINGS, ""):
                hits = []
                for k in sample:
                    time, number = _EPOCH + zone + timedelta(seconds=times[k][edge]), rows[k][place].zfill(2)
                    text = time.strftime(spelling) or f"{times[k][edge] * 1e3:.0f}"
                    fields = range(0, len(text), 1 + (len(number) == 2))
                    hits.append({at for at in fields if text.startswith(number, at)})
                    if 4 * hits.count(set()) > len(sample):  # a file may begin late
                        break
                else:
                    if set.intersection(*filter(None, hits)):
                        return True
    return False


def _is_tag(row: list[str], place: int) -> bool:
    return bool(_TAG.fullmatch("".join(row[max(place - 2, 0) : place + 1])))


def _counter(rows: list[list[str]], place: int, times: list[Span], varied: bool) -> str:
    """`BLANK` if, among files that differ in nothing else, most follow straight on from one with another number, or as
    many files later as it has risen. If no other number has `varied`, one in the name that takes turns is a `GUESS`.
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
    in_name = not re.search(r"[/\\]", "".join(rows[0][place:])) and not _is_tag(rows[0], place)
    last_resort = in_name and not varied and len({row[place] for row in rows}) > 1
    if min(holes, default=0) <= -0.5:
        return ""
    return BLANK if steps >= max(2, len(pairs) / 2) else GUESS * last_resort


def stamped_time(path: Path) -> float | None:
    """Seconds since 1970, of the last date in a path that has its year first, and of the time of day that follows."""
    if match := _START.match(str(path)):
        with suppress(ValueError):
            stamp = "{year}{month}{day}T{hour}{minute}{second}".format_map(match.groupdict("00"))
            return (datetime.fromisoformat(stamp) - _EPOCH).total_seconds()
    return None


def tag_keys(identities: Sequence[str]) -> list[Hashable]:
    """Equal for paths that no tag tells apart. A tag is a number after a word such as "PMU"."""
    own = [{word.lower(): int(number) for word, number in _TAG.findall(each)} for each in identities]
    numbers = Counter(word for word, _ in {tag for each in own for tag in each.items()})
    return [tuple(each.get(word) for word, count in numbers.items() if count > 1) for each in own]


def name_devices(devices: Sequence[Sequence[str]]) -> list[str]:
    """From the identities of each one's files: the words that most of those have, and not all the other devices'."""
    steady = []
    for own in devices:
        counts = Counter(word.casefold() for identity in own for word in set(words(identity)))
        usual = words(Counter(own).most_common(1)[0][0])
        steady.append([word for word in usual if 2 * counts[word.casefold()] >= len(own)])
    shared = set.intersection(*map(set, steady))
    names = ["_".join(dict.fromkeys(word for word in own if word not in shared)) for own in steady]
    if len(set(names)) < len(names):  # the ends of a line differ only in the order of their words
        lead = next((k for k, each in enumerate(zip(*steady, strict=False)) if len(set(each)) > 1), None)
        names = names if lead is None else ["_".join(own[lead:]) for own in steady]
    ends = {match and match[0] for match in (re.search(r"[_ ]\d\d$", name) for name in names)}
    names = [name[:-3] for name in names] if len(ends) == 1 and None not in ends else names  # a day or a month
    for k, (own, identities) in enumerate(zip(steady, devices, strict=True)):
        near = words("/".join(Path(identities[0]).parts[-2:]))
        plain = [word for word in own if re.search(r"[^\W\dTZ]", word)]
        names[k] = names[k] or ["PMU", *plain, *(word for word in own if _TAG.match(word) and word in near)][-1]
    return names


def words(identity: str) -> list[str]:
    return [word for each in _WORD.findall(identity) if (word := each.strip("-.:"))]
