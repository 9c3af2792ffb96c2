"""The paper's tables, with its printed figures beside ours, and the ranking over ten placements."""

import numpy as np
import pandas as pd

from .trials import FRAMES, MODELS, NO_INTERVALS, OURS, Case

MISSING_ONLY, ROBUST = ("bhmc", "bhmc-s", "am-fiht", "sdr-k"), ("brhmc", "brhmc-s", "sap", "sdr")
RECORDED = {
    "20-frame M3": (("M3", 20 / FRAMES),),
    "5% M1 with 10-frame B3": (("M1", 0.05), ("B3", 10 / FRAMES)),
    "50-frame M3": (("M3", 50 / FRAMES),),
}
# Table: its case, and for each method the printed NEE, NEE around the damage, and seconds
PRINTED_CASES = {
    "II": ("20-frame M3", {
        "paper": (8.3e-4, 1.9e-3, 28.5), "bhmc": (5.6e-3, 1.2e-2, 13.1), "bhmc-s": (3.0e-3, 6.6e-3, 281.5),
        "am-fiht": (6.0e-3, 1.3e-2, 0.30), "sdr-k": (2.1e-3, 4.7e-3, 0.45),
    }),
    "III": ("5% M1 with 10-frame B3", {
        "paper": (9.8e-4, 1.9e-3, 19.5), "brhmc": (7.1e-3, 1.5e-2, 2.2), "brhmc-s": (3.6e-3, 7.9e-3, 276.8),
        "sap": (6.0e-3, 1.3e-2, 0.054), "sdr": (5.6e-3, 1.2e-2, 0.13),
    }),
    "XI": ("50-frame M3", {
        "paper": (8.0e-4, 1.3e-3, 60.3), "bhmc": (7.7e-3, 1.2e-2, 25.2), "bhmc-s": (9.6e-4, 1.5e-3, 3036.1),
        "am-fiht": (3.2e-3, 5.0e-3, 14.7), "sdr-k": (2.0e-3, 3.2e-3, 2.1),
    }),
}  # fmt: skip
# Table: the printed NEE and uncertainty index at 5, 15, 25... per cent
PRINTED_RATES = {
    "I": ((0.028, 0.044, 0.057, 0.071, 0.10, 0.28, 0.54), (1.2e-3, 1.6e-3, 2.0e-3, 2.9e-3, 3.8e-3, 7.2e-3, 8.3e-2)),
    "IV": ((0.0019, 0.0037, 0.0057, 0.0060, 0.18), (2.6e-5, 4.8e-5, 1.5e-4, 4.5e-4, 1.1e-2)),
    "V": ((0.0019, 0.0091, 0.016, 0.017, 0.032), (2.6e-5, 5.8e-5, 7.0e-5, 8.3e-4, 6.2e-3)),
}
# Table: the symbol, its option, what is held fixed, its values, and the printed NEE in thousandths.
# VI and VII print 1e-3 twice in their headers; the first is read as 1e-4.
DECADES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
PRINTED_SWEEPS = {
    "VI": ("f0", "noise_rate", {"noise_shape": 1e-6}, DECADES, (0.94, 1.3, 1.1, 1.7, 2.3, 3.9)),
    "VII": ("g0", "error_shape", {"error_rate": 1e-3}, DECADES, (1.4, 1.7, 1.4, 1.1, 1.4, 1.1)),
    "VIII": ("K", "rank", {}, (10, 15, 20, 25, 30), (1.1, 1.1, 1.1, 1.4, 1.1)),
    "IX": ("n2", "window", {}, (1, 5, 10, 15, 20, 25), (75, 6.5, 3.0, 1.4, 1.1, 1.2)),
    "X": ("c", "width", {}, (40, 50, 60, 70, 80), (1.3, 1.2, 1.1, 1.4, 1.4)),
}
PRINTED_RANKS = (8, 9, 11, 12, 13)


def sections(bench):
    yield placements(bench)
    yield rates(bench, "I", "signal (32), M2", lambda share: Case("signal", (("M2", share),)), 10)
    yield from (recorded(bench, table) for table in ("II", "III"))
    yield rates(bench, "IV", "5% B1, M2", lambda share: Case(bench.event, (("M2", share), ("B1", 0.05))), 3)
    yield rates(bench, "V", "5% M2, B1", lambda share: Case(bench.event, (("M2", 0.05), ("B1", share))), 3)
    yield from (sweep(bench, table) for table in PRINTED_SWEEPS)
    yield recorded(bench, "XI")


def placements(bench):
    columns = {}
    for event in bench.events:
        for name, damage in RECORDED.items():
            runs = {method: bench.scores(method, Case(event, damage), 10) for method in bench.among(*MODELS)}
            ratios = pd.DataFrame({method: run["ratio"] for method, run in runs.items()})
            column = np.exp(np.log(ratios).mean()).astype(object)
            if "default" in column and len(rivals := column.drop(list(OURS), errors="ignore")):
                best = rivals.astype(float).idxmin()
                column["default ÷ best rival"] = column["default"] / column[best]
                column["placements won against it"] = f"{(ratios['default'] < ratios[best]).sum()} of {len(ratios)}"
            columns[f"{event}: {name}"] = column
    return markdown("Error as a share of a straight line's, over the placements", pd.DataFrame(columns), "{:.3f}")


def recorded(bench, table):
    name, printed = PRINTED_CASES[table]
    rows = {}
    for method in bench.among("default", *printed, "line"):
        run = bench.scores(method, Case(bench.event, RECORDED[name]), 10)
        ours = run["nee"].mean(), run["nee_span"].mean(), run["seconds"].median()
        rows[method] = np.transpose([ours, printed.get(method, [np.nan] * 3)]).ravel()
    columns = ["NEE", "printed", "NEE near the damage", "printed", "CPU seconds", "printed"]
    return markdown(f"Table {table}: {name}", pd.DataFrame(rows, columns).T)


def rates(bench, table, title, case, trials):
    printed = PRINTED_RATES[table]
    percents = range(5, 10 * len(printed[0]), 10)
    rows = {"NEE, printed": printed[0], "index, printed": printed[1]}
    for method in bench.among("paper", "default", "line"):
        runs = [bench.scores(method, case(percent / 100), trials) for percent in percents]
        rows[f"NEE, {method}"] = [run["nee"].mean() for run in runs]
        if method in OURS:
            rows[f"index, {method}"] = [run["index"].mean() for run in runs]
    ordered = dict(sorted(rows.items(), key=lambda row: row[0].startswith("index")))
    return markdown(f"Table {table}: {title} at each share", pd.DataFrame(ordered, [f"{p}%" for p in percents]).T)


def sweep(bench, table):
    symbol, option, fixed, values, printed = PRINTED_SWEEPS[table]
    pick = slice(-2, -1) if bench.quick else slice(None)  # every window and rank compiles a program
    case = Case(bench.event, (("M2", 0.05), ("B2", 0.05)), (0.3, 0.5))
    rows = {"NEE, printed": np.divide(printed[pick], 1000)}
    for method in bench.among("paper", "default"):
        # The default model has no f0, g0 or c to set.
        varied = method == "paper" or option in ("rank", "window")
        settings = [{**fixed, option: value} if varied else {} for value in values[pick]]
        runs = [bench.scores(method, case, 2, **setting, **NO_INTERVALS.get(method, {})) for setting in settings]
        rows[f"NEE, {method}"] = [run["nee"].mean() for run in runs]
        if method == "paper" and option != "error_shape":
            # One bad frame that is missed hides all that a parameter does, so here as many frames are lost instead.
            gaps = Case(bench.event, (("M2", 0.1),))
            errors = [bench.scores(method, gaps, 1, **setting, **NO_INTERVALS[method])["nee"] for setting in settings]
            rows["NEE, paper, 10% M2 alone"] = [error.item() for error in errors]
        if method == "paper" and option == "rank":
            rows |= {"final rank, printed": PRINTED_RANKS[pick], "final rank, paper": [r["rank"].mean() for r in runs]}
    return markdown(f"Table {table}: 5% M2 and 5% B2 at each {symbol}", pd.DataFrame(rows, values[pick]).T)


def markdown(title, table, style="{:.2g}"):
    def cell(value):
        if isinstance(value, str):
            return value
        return "" if np.isnan(value) else (style if value < 10 else "{:.0f}").format(value)

    header = [["", *map(str, table.columns)], ["---"] * (table.shape[1] + 1)]
    rows = [[str(name), *map(cell, row)] for name, row in zip(table.index, table.to_numpy(), strict=True)]
    return "\n".join([f"### {title}\n", *("| " + " | ".join(row) + " |" for row in header + rows)])
