"""Damage a known signal, repair it through `banasdr.recover`, score the repair, and keep the score."""

import json
import time
import zlib
from typing import NamedTuple

import numpy as np
import pandas as pd

import banasdr
from banasdr import simulate
from banasdr.baselines import METHODS, Line
from banasdr.diagnostics import nee
from banasdr.io.paths import atomic_path
from banasdr.naming import describe
from banasdr.repair.options import make_engine
from banasdr.series.angles import periods, shortest, unwrap

from .peers import DynamicFactor, Pchip

FRAMES, AFTER_ONSET = 300, 120
OURS = ("default", "paper")
MODELS = {
    "default": "dynamics",
    "paper": "paper",
    **{name: name for name in METHODS},
    "dynamic-factor": DynamicFactor(),
    "pchip": Pchip(),
    "line": Line(),
}
TUNING_SEEDS = (100, 101)
"""Other placements than those that are scored."""
NO_INTERVALS = {"paper": {"calibrate": False}}
"""Options for trials that report only the error. Calibration is a second fit, which leaves the estimate as it is."""


class Case(NamedTuple):
    source: str
    """An event's name, or "signal" (32), or "phase" (81)."""
    damage: tuple[tuple[str, float], ...]
    """Modes, each with its share of the cells."""
    size: tuple[float, float] = (0.1, 0.4)
    """Of an event's bad readings: per unit for a magnitude, radians for an angle, and otherwise in its own unit."""

    @property
    def run(self):
        """The length of its run of damaged frames."""
        return max((round(share * FRAMES) for mode, share in self.damage if mode[1] == "3"), default=0)

    def start(self, seed):
        """A run lies in the first half of a synthetic signal, before it has died away, and after an event's onset."""
        first, last = (60, 150) if self.source in ("signal", "phase") else (AFTER_ONSET, FRAMES - 15)
        return int(np.random.default_rng(seed).integers(first, last - self.run + 1))


def load_event(path, row, channels):
    data = banasdr.read(path).to_pandas().iloc[row : row + FRAMES].filter(regex=channels)
    data = data.loc[:, data.nunique() > 1]
    if len(data) < FRAMES or data.empty:
        raise SystemExit(f"{path} has no {FRAMES} frames from row {row} on varying channels that match {channels!r}")
    return f"{path.stem} from row {row}", data


def simulated_event():
    data = simulate.grid(10, 3, events=[simulate.Event("generator", 3.5)])
    return {"simulated generator trip": data.filter(regex=":(vm|va|im|f)$")}


def per_unit_voltage(table, truth):
    """The paper's data are voltage magnitudes near 1 pu. An event with none keeps all its channels."""
    names = [channel.name for channel in describe(truth.columns) if channel.quantity == "vm"] or list(truth.columns)
    return table[names] / truth[names].abs().mean()


class Bench:
    def __init__(self, folder, events, methods, redo, quick):
        self.folder, self.events, self.methods, self.quick = folder, events, methods, quick
        self.event = next(iter(events))
        (folder / "cache").mkdir(parents=True, exist_ok=True)
        for method in redo:
            self._path(method).unlink(missing_ok=True)
        self._kept = {m: json.loads(self._path(m).read_text()) if self._path(m).exists() else {} for m in methods}

    def among(self, *methods):
        return [method for method in methods if method in self.methods]

    def scores(self, method, case, trials, **options):
        """One row for each trial. A comparison method first gets the best of its six settings on other placements."""
        engine = make_engine(MODELS[method])
        if method not in OURS:
            settings = [{**setting, "folds": 0} for setting in engine.candidates(case.run)]
            seeds = TUNING_SEEDS[: 1 if self.quick or case.source not in self.events else 2]
            errors = [np.prod([self._trial(method, case, seed, s)["ratio"] for seed in seeds]) for s in settings]
            options = settings[int(np.argmin(errors))]
        rows = [self._trial(method, case, seed, options) for seed in range(1 if self.quick else trials)]
        if self._kept[method].pop("changed", False):
            with atomic_path(self._path(method)) as path:
                path.write_text(json.dumps(self._kept[method]))
        return pd.DataFrame(rows)

    def damaged(self, case, seed):
        """The truth, and its damaged copy."""
        if case.source in self.events:
            truth = data = self.events[case.source]
            channels = describe(truth.columns)
            magnitude = np.isin([channel.quantity for channel in channels], ("vm", "im", "p", "q"))
            scale = np.where(magnitude, truth.abs().mean(), np.nan_to_num(periods(channels) / (2 * np.pi), nan=1))
            errors = {"size": case.size, "scale": scale, "signed": False}
        else:
            truth = data = pd.DataFrame(simulate.paper_signal(phase=case.source == "phase", seed=seed)).add_prefix("y")
            errors = {}
        for mode, share in case.damage:
            data = simulate.damage(data, mode, share, start=case.start(seed), seed=seed, **errors)
        return truth, data

    def _trial(self, method, case, seed, options):
        truth, data = self.damaged(case, seed)
        key = repr((case, seed, options, zlib.crc32(data.to_numpy().tobytes())))
        if key not in self._kept[method]:
            self._kept[method] |= {key: _repair(method, case, seed, options, truth, data), "changed": True}
        return self._kept[method][key]

    def _path(self, method):
        return self.folder / "cache" / f"{method}.json"


def _repair(method, case, seed, options, truth, data):
    bad_data = "correct" if any(mode[0] == "B" for mode, _ in case.damage) else "off"
    started = time.process_time()
    try:
        result = banasdr.recover(data, model=MODELS[method], bad_data=bad_data, seed=seed, workers=1, **options)
    except banasdr.FitError:
        return dict.fromkeys(("nee", "nee_span", "ratio"), np.inf) | dict.fromkeys(("index", "seconds", "rank"), np.nan)
    seconds = time.process_time() - started
    # A cell left empty is scored as if it held its channel's level.
    repaired = result.repaired.fillna(data.median())
    synthetic = case.source in ("signal", "phase")
    ours, real = (repaired, truth) if synthetic else (per_unit_voltage(table, truth) for table in (repaired, truth))
    middle, reach = case.start(seed) + case.run // 2, 60 if case.run > 30 else 30
    scores = {
        "nee": nee(ours, real),
        "nee_span": nee(ours, real, (max(middle - reach, 0), middle + reach)),
        "ratio": _ratio_to_line(repaired, data, truth),
        "index": result.uncertainty_index,
        "seconds": seconds,
        "rank": result.rank,
    }
    return scores | ({"picture": ours.round(7).to_numpy().tolist()} if seed == 0 and case.run and not synthetic else {})


def _ratio_to_line(repaired, data, truth):
    """RMS error over that of straight lines which are told where the damage is: the geometric mean over channels."""
    channels, line = describe(truth.columns), truth.to_numpy(copy=True)
    unwrap(line, ~np.isnan(line), channels, 30.0)
    line = pd.DataFrame(line).where((data == truth).to_numpy()).interpolate(limit_direction="both")
    errors = [shortest(guess.to_numpy() - truth.to_numpy(), periods(channels)) for guess in (repaired, line)]
    ours, lines = np.sqrt(np.nanmean(np.square(errors), axis=1))
    return float(np.exp(np.log(np.maximum(ours, 1e-3 * lines)[lines > 0] / lines[lines > 0]).mean()))
