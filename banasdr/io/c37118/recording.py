"""A file of raw frames, end to end, sorted into the data frames of one stream and all the rest."""

from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from banasdr.errors import InputError
from banasdr.io.c37118.config import Config
from banasdr.io.c37118.data import Layout
from banasdr.io.c37118.framing import MAX_SIZE, VERSIONS, Frame, Kind, Splitter
from banasdr.naming import listing, plural

_ANNOUNCED = 60
"""Seconds for which STAT bit 10 tells of a change, and between the CFG-2 frames of a device that sends them unasked."""
_PACKET_CAPTURES = {bytes.fromhex(magic) for magic in ("a1b2c3d4", "d4c3b2a1", "a1b23c4d", "4d3cb2a1", "0a0d0d0a")}


class Recording(NamedTuple):
    data: list[Frame]
    """The data frames that can be read."""
    layouts: list[Layout]
    """One for each of them. Those of like configurations are the same object."""
    places: list[int]
    """Where they stand among the file's frames."""
    others: dict[int, Frame]
    notes: tuple[str, ...]
    skipped: int
    """Bytes that are in no frame."""


def holds_frames(path: Path) -> bool:
    """Whether a file starts with frames. It may have been cut from a stream in the middle of one."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(4 * MAX_SIZE)
    except OSError:
        return False
    return len(Splitter().feed(start, final=True)) > (not start.startswith(b"\xaa"))


def read_recording(path: Path, wanted: str | None = None) -> Recording:
    """`wanted` is the id of the stream to read, where there are several."""
    splitter, frames = Splitter(), []
    with path.open("rb") as file:
        if file.peek(4)[:4] in _PACKET_CAPTURES:
            raise InputError(
                "it is a packet capture, not raw C37.118 frames: save the stream's bytes, as with Wireshark's "
                "Follow Stream, shown as Raw"
            )
        while chunk := file.read(1 << 20):
            frames += splitter.feed(chunk)
    frames += splitter.feed(b"", final=True)
    streams = Counter(frame.idcode for frame in frames if frame.kind == Kind.DATA)
    if not streams:
        raise InputError("it holds no C37.118 data frames")
    ids = list(map(str, streams))
    if (wanted or ids[0]) not in ids or (wanted is None and len(ids) > 1):
        raise InputError(f"it holds the streams with the ids {listing(ids)}: choose one with --sheet")
    idcode = int(wanted or ids[0])
    own = [(at, frame) for at, frame in enumerate(frames) if frame.idcode == idcode]
    layout_of = cache(partial(Layout, known={}))
    configs = {at: layout_of(Config.parse(frame)) for at, frame in own if frame.kind == Kind.CFG2}
    if not configs:
        raise InputError("it has no configuration frame CFG-2, without which its data frames cannot be read")
    fitted = _fit({at: f for at, f in own if f.kind == Kind.DATA and f.version in VERSIONS}, configs)
    if not fitted:
        raise InputError("none of its data frames fits its configuration")
    notes = []
    if splitter.skipped:
        notes.append(f"{plural(splitter.skipped, 'byte')} in {plural(splitter.corrupt, 'place')} are in no good frame")
    if misfits := streams[idcode] - len(fitted):
        notes.append(f"{plural(misfits, 'data frame')} not read, as the configuration does not fit")
    data, others = [frames[at] for at in fitted], {at: frame for at, frame in enumerate(frames) if at not in fitted}
    return Recording(data, list(fitted.values()), list(fitted), others, tuple(notes), splitter.skipped)


def _fit(data: dict[int, Frame], configs: dict[int, Layout]) -> dict[int, Layout]:
    """The layout of each frame that has one. Data may come before the answer to a request, as it does live."""
    places, layouts = list(data), list(configs.values())
    bounds, fitted = [0, *np.searchsorted(places, list(configs)), len(places)], {}
    for k, (old, new) in enumerate(zip([layouts[0], *layouts], [*layouts, layouts[-1]], strict=True)):
        start, stop = bounds[k : k + 2]
        change = stop
        if old is not new and old.size == new.size:
            around = {row: data[places[row]] for row in range(max(start - 1, 0), min(stop + 1, len(places)))}
            change = _last_edge(old, around, stop)
        for row in range(start, stop):
            size = len(data[places[row]].body)
            if size == 2 * (layout := old if row < change and size == 2 * old.size else new).size:
                fitted[places[row]] = layout
    return fitted


def _last_edge(layout: Layout, frames: dict[int, Frame], otherwise: int) -> int:
    """Where a block's STAT bit 10 last rose or fell, if that was shortly before these frames end."""
    edge, bits = otherwise, None
    for row, frame in frames.items():
        if len(frame.body) == 2 * layout.size:
            before, bits = bits, layout.changing(frame.body, np.zeros(1, bool) if bits is None else bits)
            if before is not None and (before != bits).any():
                edge = row if frames[next(reversed(frames))].soc - frame.soc <= _ANNOUNCED else otherwise
    return edge
