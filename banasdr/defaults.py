"""The defaults and the least sizes that every interface shares."""

from typing import Literal

BadData = Literal["correct", "flag", "off"]
DEFAULT_RATE = 30.0
MAX_GAP = 5.0
MAX_OUTAGE = 60.0
MIN_READINGS = 12
"""With fewer, no reading can be judged or replaced."""


def too_short(frames: int) -> str:
    return f"the recording is too short: a repair needs {MIN_READINGS} frames, and it has {frames}"
