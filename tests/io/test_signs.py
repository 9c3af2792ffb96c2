"""Paths alone sort files into their devices, once the overlaps show which are rivals."""

import random
import uuid
from datetime import UTC, datetime
from itertools import combinations
from pathlib import Path

import pytest

from banasdr.io.names import identities
from banasdr.io.signs import Signed, sign_keys, signs

DEVICES = ["Alder Birch Cedar", "601 602 603", "1 12 59", "Alder Alder_2 Birch", "A_L1 A_L2 B_L1", "A-B B-A A-C"]
PATTERNS = [
    "{t:%Y/%m/%d}/{device}/{t:%H%M%S}",
    "{t:%Y%m%d_%H%M%S}_{device}",
    "{device}_{t:%Y%m%d%H%M%S}",
    "{device}/{k:04}",
    "{t:%B}/{device} {t:%d %H.%M.%S}",
    "day{t.day}/{device}_{t:%H%M%S}",
    "pmu={device}/date={t:%Y-%m-%d}/part-{hash}",
    "{device}_{t.month}-{t.day}-{t.year}_{t:%I%M%S%p}",
]


def sort(paths, spans, names):
    rivals = [
        (j, k)
        for (j, one), (k, other) in combinations(enumerate(paths), 2)
        if max(spans[one][0], spans[other][0]) < min(spans[one][1], spans[other][1])
    ]
    if not rivals:
        return [sorted(paths)]
    keys = sign_keys([Signed(signs(path, names[path]), spans[path]) for path in paths], rivals)
    assert all(keys[j] != keys[k] for j, k in rivals)
    groups = ([path for path, own in zip(paths, keys, strict=True) if own == key] for key in set(keys))
    return [each for group in groups for each in sort(group, spans, names)]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_any_layout_is_sorted_into_its_devices(pattern):
    for rng in map(random.Random, range(12)):
        midnight, stagger = datetime(2026, rng.randint(1, 12), 1, tzinfo=UTC).timestamp(), rng.choice([0, 17])
        spans, truth = {}, []
        for place, device in enumerate(rng.choice(DEVICES).split()):
            truth.append([])
            for k in set(range(8)) - set(rng.sample(range(8), rng.randint(0, 2))):
                start = midnight + 60 * (k - 3) + stagger * place
                time, tail = datetime.fromtimestamp(start, UTC), uuid.UUID(int=rng.getrandbits(128))
                truth[-1].append(Path(pattern.format(device=device, t=time, k=k, hash=tail) + ".csv"))
                spans[truth[-1][-1]] = start, start + 60
        assert sorted(sort(list(spans), spans, identities(spans))) == sorted(map(sorted, truth))
