"""What a stream's changes file says of each cell."""

import numpy as np

from banasdr.flags import DOUBTFUL, Flag, Reason
from banasdr.series.axes import Codes, Values
from banasdr.stream.emission import Frames


def noted(frames: Frames, told: Codes) -> tuple[Codes, Values]:
    """The reason and the doubt of each cell, with the reader's reason where the stream has none better."""
    reasons, doubt = frames.reasons.copy(), np.where(frames.bad_probability >= DOUBTFUL, frames.bad_probability, 0)
    own = (told > 0) & (reasons <= Reason.MISSING.value)
    reasons[own], doubt[own & (frames.flags == Flag.KEPT.value)] = told[own], DOUBTFUL
    return reasons, doubt
