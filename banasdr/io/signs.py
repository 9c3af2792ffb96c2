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
    """Where a number stands: after which word, or as which of the path's numbers."""
    text: str


def signs(path: Path, identity: str) -> set[Sign]:
    """Its words and numbers; less surely their order; then what seemed to tell the time; and last, the path itself."""
    row, kept, found = (
        pieces(path),
        re.findall(f"{BLANK}|{TOKEN.pattern}", identity),
        {Sign(LAST_RESORT, None, str(path))},
    )
    numbers, last = 0, ""
    for mark, token, is_kept in zip(row[::2], row[1::2], kept, strict=False):
        last, doubt = "" if re.search(r"[/\\]", mark) else last, 0 if is_kept else 2
        if token[0].isdigit():
            found.add(Sign(doubt, last or numbers, token))
            numbers, last = numbers + 1, ""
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

    Of the signs in which two rivals differ, a device's is the one that covers most time. So a date, a copy's folder or
    a retry's suffix sets nothing apart, unless nothing else does. A number that lasts is a device's too if it has
    several values, and rivals seldom share it, as they would a day's.
    """
    covered, until, files = defaultdict[Sign, float](float), dict[Sign, float](), Counter[Sign]()
    for each in sorted(signed, key=lambda each: each.span):
        for sign in each.signs:
            start, end = (max(time, until.get(sign, time)) for time in each.span)
            covered[sign], until[sign] = covered[sign] + end - start, end
            files[sign] += each.files * (end > start)
    own = [each.signs for each in signed]

    def rank(sign: Sign) -> tuple:
        return sign.doubt, -round(covered[sign]), sign.slot is not None, sign.text, str(sign.slot)

    telling, slots, apart = set[Sign](), set[Hashable](), Counter[Sign]()
    for one, other in rivals:
        sides = own[one] - own[other], own[other] - own[one]
        best, *rest = sorted((min(side, key=rank) for side in sides if side), key=rank)
        lasts = files[best] > 1
        telling |= {best, *(sign for sign in rest if sign.doubt == best.doubt and (sign.slot is None or not lasts))}
        slots |= {best.slot} if lasts else set()
        apart.update({sign: 1 if sign in sides[0] | sides[1] else -1 for sign in own[one] | own[other]})
    values = Counter(sign.slot for sign in covered if not sign.doubt)
    slots |= {sign.slot for sign in +apart if not sign.doubt and files[sign] > 1 and values[sign.slot] > 1}
    slots.discard(None)
    return [frozenset(sign for sign in each if sign in telling or sign.slot in slots) for each in own]
