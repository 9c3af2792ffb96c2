"""Which channels belong to which PMU, and what each measures, as arrays."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import get_args

import numpy as np

from banasdr.channels import Channel, Quantity
from banasdr.series.angles import periods

QUANTITIES: tuple[str, ...] = get_args(Quantity)


class Fleet:
    """The PMUs of a recording. Channels of no known station count as one station."""

    def __init__(self, channels: Sequence[Channel]) -> None:
        self.channels = tuple(channels)
        self.quantity = np.array([QUANTITIES.index(channel.quantity) for channel in channels], int)
        self.period = periods(channels)
        self.angle = self.period > 0
        self.stations = _group([channel.station for channel in channels])
        self.station = np.empty(len(channels), int)
        for number, members in enumerate(self.stations):
            self.station[members] = number
        sizes: dict[tuple[str, str, str], int] = {
            (c.station, c.terminal, c.quantity): index for index, c in enumerate(channels)
        }
        partners = [(c.station, c.terminal, {"va": "vm", "ia": "im"}.get(c.quantity, "")) for c in channels]
        self.length = np.array([sizes.get(partner, index) for index, partner in enumerate(partners)], int)
        """For an angle, the channel that holds its phasor's length. For any other channel, itself."""
        self.unplaced = np.array([not channel.station and channel.quantity == "other" for channel in channels], bool)
        terminals = _group([(channel.station, channel.terminal) for channel in channels])
        whole = [members for members in terminals if self.having("f")[members].any() and len(members) > 3]
        groups = [*self.stations, *whole, *np.flatnonzero(self.unplaced)[:, None]]
        self.devices = list({tuple(members): members for members in groups}.values())
        """Each set of channels that may fail as one. A station may hold a PMU for each terminal."""

    def having(self, *quantities: str) -> np.ndarray:
        return np.array([quantity in quantities for quantity in QUANTITIES])[self.quantity]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Sums of whole numbers, (channel, time), over each station and then over all."""
        sums = [values[members].sum(axis=0, dtype=np.int32) for members in self.stations]
        return np.array([*sums, np.sum(sums, axis=0, dtype=np.int32)])


def _group(keys: Sequence[Hashable]) -> list[np.ndarray]:
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    return [np.array(indices) for indices in members.values()]
