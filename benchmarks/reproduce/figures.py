"""The paper's figures. Each also gives the numbers behind it."""

import numpy as np
import pandas as pd
from matplotlib import pyplot

from banasdr import simulate
from banasdr.diagnostics.rank import plot_rank_curves, rank_curves

from .tables import MISSING_ONLY, PRINTED_CASES, RECORDED, ROBUST, markdown
from .trials import FRAMES, MODELS, NO_INTERVALS, OURS, Case, per_unit_voltage

# The text does not give the figures' axes: these are ours. The bad data's mode is that of the gaps, at 5% of cells.
SHARES = {"1": (0.15, 0.35, 0.55), "2": (0.15, 0.35, 0.55), "3": (8 / FRAMES, 16 / FRAMES, 25 / FRAMES)}


def sections(bench):
    truth = bench.events[bench.event]
    voltage = per_unit_voltage(truth, truth).interpolate(limit_direction="both")
    yield ranks(bench, 2, voltage, "printed: lifted, window 10, 0.0015 at rank 5, which the Hankel matrix needs 10 for")
    yield synthetic(bench, 6, "signal")
    yield ranks(
        bench, 7, simulate.paper_signal(), "printed: lifted 0.019 at rank 2, which the Hankel matrix needs 27 for"
    )
    for number, table in ((8, "II"), (9, "III"), (10, "XI")):
        repairs(bench, number, *PRINTED_CASES[table])
    yield synthetic(bench, 11, "phase")


def ranks(bench, number, data, printed):
    curves = rank_curves(data)
    _save(bench, number, plot_rank_curves(curves))
    table = curves.xs(10, axis=1, level="window").loc[[1, 2, 5, 10, 15, 27]]
    table = table.set_axis([", ".join(name) for name in table.columns], axis=1).T.add_prefix("rank ")
    return markdown(f"Figure {number} at window 10 ({printed})", table)


def synthetic(bench, number, source):
    figure, axes = pyplot.subplots(2, 3, figsize=(13, 7), layout="constrained")
    middle = {}
    for row, rivals in zip(axes, (("kmc", *MISSING_ONLY), ROBUST[:3]), strict=True):
        for axis, (mode, shares) in zip(row, SHARES.items(), strict=True):
            bad = ((f"B{mode}", 0.05),) if rivals[0] in ROBUST else ()
            title = f"M{mode}" + (f" with 5% B{mode}" if bad else "")
            shares = shares[1:2] if bench.quick else shares
            for method in bench.among(*OURS, *rivals, "line"):
                cases = [Case(source, ((f"M{mode}", share), *bad)) for share in shares]
                errors = [bench.scores(method, case, 3, **NO_INTERVALS.get(method, {}))["nee"].mean() for case in cases]
                colour = pyplot.get_cmap("tab20")(list(MODELS).index(method) * 2 % 19)
                axis.semilogy(100 * np.array(shares), errors, "o-" if method in OURS else ".--", c=colour, label=method)
                middle.setdefault(title, {})[method] = errors[len(errors) // 2]
            axis.set(title=title, xlabel="% missing", ylabel="NEE")
        row[0].legend(fontsize="small")
    _save(bench, number, figure)
    return markdown(f"Figure {number}: NEE at 35% missing, or a run of 16 frames", pd.DataFrame(middle))


def repairs(bench, number, name, printed):
    """The voltage magnitudes around the first placement: as damaged, and as each method repairs them."""
    case = Case(bench.event, RECORDED[name])
    truth, data = bench.damaged(case, 0)
    panels = {"damaged": per_unit_voltage(data, truth).to_numpy()}
    for method in bench.among("default", *printed, "line"):
        panels[method] = bench.scores(method, case, 1).get("picture", [np.full(FRAMES, np.nan)])[0]
    real, start = per_unit_voltage(truth, truth).to_numpy(), case.start(0)
    first, last = start - 60, min(start + case.run + 60, FRAMES)
    low, high = np.nanmin(real[first:last]), np.nanmax(real[first:last])
    figure, axes = pyplot.subplots(2, 4, figsize=(14, 6), sharex=True, layout="constrained")
    for axis, (title, values) in zip(axes.flat, panels.items(), strict=False):
        axis.plot(real, color="0.75", linewidth=2.5)
        if title != "damaged":
            axis.set_ylim(low - (high - low) / 2, high + (high - low) / 2)
        axis.plot(values, linewidth=0.9)
        axis.axvspan(start - 0.5, start + case.run - 0.5, color="gold", alpha=0.2)
        axis.set(title=title, xlim=(first, last))
    figure.suptitle(f"{bench.event}: {name}. The truth is grey.")
    figure.supxlabel("frame")
    figure.supylabel("per unit")
    _save(bench, number, figure)


def _save(bench, number, figure):
    figure.savefig(bench.folder / f"figure-{number}.png", dpi=90)
    pyplot.close(figure)
