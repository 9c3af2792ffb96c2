"""Sort files into devices by their paths, given pairs that are known to be different devices'."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from banasdr.io.names import BLANK, TOKEN, Span, pieces

LAST_RESORT = 4
"""The doubt of a path as a sign of itself."""


class Sign(NamedTuple):
    """Something in a path that may be its device's. A lower `doubt` is better evidence."""

    doubt: int
    slot: Hashable
    """Where a number stands: after which word, or else as which of the path's other numbers."""
    text: str


def signs(path: Path, identity: str) -> set[Sign]:
    """Its words and numbers; less surely their order; then what seemed to tell the time; and last, the path itself."""
    row, kept = pieces(path), re.findall(f"{BLANK}|{TOKEN.pattern}", identity)
    found, numbers, last = {Sign(LAST_RESORT, None, str(path))}, Counter[int](), ""
    for mark, token, is_kept in zip(row[::2], row[1::2], kept, strict=False):
        last, doubt = "" if re.search(r"[/\\]", mark) else last, 0 if is_kept else 2
        if token.replace(".", "").isdigit():
            found.add(Sign(doubt, last or (doubt, numbers[doubt]), token))
            numbers[doubt], last = numbers[doubt] + (not last), ""
        else:
            found |= {Sign(doubt, None, token.casefold()), Sign(doubt + 1, None, f"{last} {token.casefold()}")}
            last = "" if doubt else token.casefold()
    return found


class Signed(NamedTuple):
    """A file, or several that are known to be one device's."""

    signs: set[Sign]
    span: Span
    files: int = 1


def sign_keys(signed: Sequence[Signed], rivals: Iterable[tuple[int, int]]) -> list[Hashable]:
    """Keys that differ for each pair of `rivals`, and for as few others as can be.

    Of the signs in which two rivals differ, a device's is the one that tells rivals apart for longest. So a date, a
    copy's folder or a retry's suffix sets nothing apart, unless nothing else does. A number that lasts is a device's
    too if it has several values, and rivals seldom share it, as they would a day's.
    """
    pairs = sorted(((signed[one], signed[other]) for one, other in rivals), key=lambda pair: pair[1].span)
    overlaps = ((max(one.span[0], two.span[0]), min(one.span[1], two.span[1])) for one, two in pairs)
    seconds = _cover(Signed(one.signs ^ two.signs, span) for (one, two), span in zip(pairs, overlaps, strict=True))[0]
    files = _cover(sorted(signed, key=lambda each: each.span))[1]

    def rank(sign: Sign) -> tuple:
        return sign.doubt, -round(seconds[sign]), sign.slot is not None, sign.text, str(sign.slot)

    telling, slots, apart = set[Sign](), set[tuple[int, Hashable]](), Counter[Sign]()
    for one, other in ((one.signs, other.signs) for one, other in pairs):
        best, *rest = sorted((min(side, key=rank) for side in (one - other, other - one) if side), key=rank)
        if files[best] > 1:  # what seemed to be the time says no more than it must
            rest = [sign for sign in rest if sign[:2] == (0, None)]
            slots |= set() if best.doubt else {best[:2]}
        telling |= {best, *(sign for sign in rest if sign.doubt == best.doubt)}
        apart.update({sign: -1 if sign in one and sign in other else 1 for sign in one | other})
    values = Counter(sign[:2] for sign in files)
    slots |= {sign[:2] for sign in +apart if not sign.doubt and files[sign] > 1 and values[sign[:2]] > 1}
    telling |= {sign for sign in files if sign.slot is not None and sign[:2] in slots}
    return [frozenset(each.signs & telling) for each in signed]


def _cover(ordered: Iterable[Signed]) -> tuple[dict[Sign, float], dict[Sign, int]]:
    """For each sign, the seconds that it covers, and the files that add to them."""
    seconds, files, until = defaultdict[Sign, float](float), defaultdict[Sign, int](int), dict[Sign, float]()
    for each in ordered:
        for sign in each.signs:
            start, end = (max(time, until.get(sign, time)) for time in each.span)
            seconds[sign], until[sign] = seconds[sign] + end - start, end
            files[sign] += each.files * (end > start)
    return seconds, files
