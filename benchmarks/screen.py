"""How well the screen's probabilities are calibrated, what each of its parts earns, and how fast it is.

    python -m benchmarks.screen reliability [--plot docs/reliability.png]
    python -m benchmarks.screen ablation [RECORDING]
    python -m benchmarks.screen speed

A recording is a CSV of time and PMUs with vm, va, im, ia and f, as in Bus1:vm. With none, a simulated grid is used.
"""

import argparse
import time
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pandas as pd

from banasdr import simulate
from banasdr.flags import CLEARLY_BAD
from banasdr.naming import describe
from banasdr.prepare import screen as screening
from banasdr.prepare.screen import chance, departures, gross, veto
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.neighbours import FlatSeries
from benchmarks import real_events
from benchmarks.prior import sample

BINS = [0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1]


def draws(count, seed):
    """The probability and the truth of every candidate in fresh draws from the prior. Training uses other seeds."""
    rng, parts = np.random.default_rng([seed, 2**30]), []
    for _ in range(count):
        values, channels, rate, bad = sample(rng)
        cells = FlatSeries(values.T, (fleet := Fleet(channels)).period)
        with np.errstate(all="ignore"):
            at, probability, _ = gross.find_gross_errors(cells, fleet, rate)
        parts.append((probability, bad.T[cells.place(at)]))
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def reliability(args):
    probability, bad = draws(4000, seed=0)
    groups = pd.DataFrame({"said": probability, "bad": bad}).groupby(pd.cut(probability, BINS, include_lowest=True))
    table = groups.mean().assign(cells=groups.size())
    print(table.round(4).to_string())
    if args.plot:
        from matplotlib.figure import Figure

        axes = Figure((3.6, 3.6), layout="constrained").subplots()
        axes.plot([0, 1], [0, 1], color="0.7")
        axes.plot(table.said, table.bad, "o-")
        axes.set(xlabel="Probability given", ylabel="Share that is bad", aspect=1)
        axes.figure.savefig(args.plot, dpi=100)


def faults(background, seed):
    """One table for each kind of fault, with the mask of its bad cells."""
    rng = np.random.default_rng(seed)
    first = rng.integers(len(background) - 600)
    data = background.iloc[first : first + 600]
    pmu = data.columns.str.startswith(rng.choice(data.columns).split(":")[0] + ":")
    angle, frame = data.columns.str.endswith("a"), np.arange(600)[:, None]
    errors = rng.choice([-1, 1], data.shape) * rng.uniform(3, 10, data.shape) * np.where(angle, 2, data.std())
    run = (frame >= 300) & (frame < 320)
    for hit, wrong in (
        (rng.random(data.shape) < 0.0005, data + errors),
        (rng.random(data.shape) < 0.03, data + errors),
        (rng.random(data.shape) < 0.45, data + abs(errors)),
        (rng.random((600, 1)) < 0.05, data + errors),
        (run & (frame < 310), data + errors),
        (run & pmu, 0),
        (run & pmu, data.iloc[299].to_numpy()),
        (run & pmu & angle, data + 5),
    ):
        hit = np.broadcast_to(hit, data.shape)
        yield pd.DataFrame(np.where(hit, wrong, data), columns=data.columns), hit


def ablation(args):
    def nothing(*_):
        return ()

    def everything(self, *_):
        return veto.Findings(*np.ones((3, len(self._suspects)), bool))

    parts = {
        "The whole screen": [],
        "No veto": [
            (veto.Veto, "findings", everything),
            (veto.Veto, "passes_device", lambda _, members, returns, *edges: returns),
        ],
        "No test of coming back": [(departures, "outside", lambda one, _: np.ones(len(one), bool))],
        "No test of being felt": [(veto.Veto, "_alone", lambda *_: True)],
        "No test of rhythm": [(veto, "rhythmic", lambda _, __, at, ___: at < 0)],
        "No allowance for chance": [(chance, "rife", lambda _, plain, *__: plain & False)],
        "Two passes, not five": [(gross, "PASSES", 2)],
        "No rule for zeros": [(screening, "find_zeros", nothing)],
        "No rule for freezes": [(screening, "find_frozen", nothing)],
        "No rule for clocks": [(screening, "find_clock_faults", nothing)],
    }
    background = pd.read_csv(args.recording, index_col=0) if args.recording else simulate.grid(120, 3, events=())
    events = [case for event in real_events.EVENTS for case in real_events.cases(event, background, 0)]
    damaged, rows = [case for seed in range(3) for case in faults(background, seed)], {}
    for name, changes in parts.items():
        with ExitStack() as stack:
            for change in changes:
                stack.enter_context(patch.object(*change))
            altered = sum(real_events.judged_bad(*case).any() for case in events)
            found = [real_events.judged_bad(data, 30)[hit].mean() for data, hit in damaged if hit.any()]
        rows[name] = {f"events altered, of {len(events)}": altered, "errors found": np.mean(found)}
    print(pd.DataFrame(rows).T.round(3).to_string())


def speed(_args):
    clean = simulate.grid(3600, 20, events=())
    dense = simulate.damage(clean.iloc[:1800], "B1", 0.3, size=(3, 10), scale=clean.iloc[:1800].std().clip(0, 2))
    for name, data in (("clean", clean), ("1% damaged", simulate.typical_damage(clean)), ("30% bad", dense)):
        values, channels, start = np.ascontiguousarray(data), describe(list(data.columns)), time.perf_counter()
        bad = (screening.screen(values, channels, 30).probability >= CLEARLY_BAD).sum()
        print(f"{len(data) / 1800:.0f} min x 100 channels, {name}: {time.perf_counter() - start:.2f} s, {bad:,} bad")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("reliability", "ablation", "speed"))
    parser.add_argument("recording", nargs="?")
    parser.add_argument("--plot", help="draw the reliability curve into this file")
    args = parser.parse_args()
    {"reliability": reliability, "ablation": ablation, "speed": speed}[args.what](args)


if __name__ == "__main__":
    main()
