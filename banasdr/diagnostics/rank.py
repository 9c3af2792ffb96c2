"""How near a recording's Hankel matrix, and its lifted form, are to low rank (the paper's equations 5 and 8-12)."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from banasdr.errors import InputError
from banasdr.models.hankel import hankel_gram
from banasdr.models.kernels import gaussian

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_FRAMES = 3000


def rank_curves(
    data: ArrayLike, windows: Iterable[int] = (1, 10, 20), *, width: float = 200.0, max_rank: int = 40, seed: int = 0
) -> pd.DataFrame:
    """The normalised error of the best approximation of each rank, for complete (time, channel) data.

    Columns are (order, space, window). The order is "time", or "shuffled" for the control, which has the same frames
    and no dynamics. The space is "hankel" (5), or "lifted" (8) by the Gaussian kernel with c = `width`. The data are
    taken as they are: unwrap angles, and bring the channels to one unit first.
    """
    values, windows = np.asarray(data, float), tuple(windows)
    if values.ndim != 2 or not np.isfinite(values).all() or not values.any():
        raise InputError("rank curves need a (time, channel) table with no gaps, not all zero: repair it first")
    if not 1 <= min(windows) <= max(windows) <= len(values) <= MAX_FRAMES:
        raise InputError(
            f"rank curves take up to {MAX_FRAMES} frames and windows within them, not {len(values)} and {windows}"
        )
    orders = {"time": values, "shuffled": np.random.default_rng(seed).permutation(values)}
    curves = {}
    for order, frames in orders.items():
        for space, gram in {"hankel": frames @ frames.T, "lifted": gaussian(frames, frames, width)}.items():
            for window in windows:
                left_out = np.cumsum(np.linalg.eigvalsh(hankel_gram(gram, window)).clip(min=0))[::-1]
                curves[order, space, window] = np.sqrt(np.pad(left_out, (0, max_rank))[1 : max_rank + 1] / left_out[0])
    table = pd.DataFrame(curves, pd.RangeIndex(1, max_rank + 1, name="rank"))
    return table.rename_axis(columns=["order", "space", "window"])


def plot_rank_curves(curves: pd.DataFrame) -> "Figure":
    """One panel for time order and one for the shuffled control. Dashed lines are the lifted matrices."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    windows = list(curves.columns.unique("window"))
    for (order, space, window), curve in curves.items():
        # A Gram matrix holds squares, so errors under the root of the machine's precision are rounding.
        axes[int(order == "shuffled")].semilogy(
            curve.where(curve > 1e-7),
            color=f"C{windows.index(window)}",
            linestyle="--" if space == "lifted" else "-",
            label=f"{space}, window {window}",
        )
    axes[0].set(title="In time order", xlabel="rank", ylabel="normalised error")
    axes[1].set(title="Frames shuffled", xlabel="rank")
    axes[1].legend(fontsize="small")
    return figure
