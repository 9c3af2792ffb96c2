"""How often `inspect` finds and names a sick PMU, whom else it blames, and how long it takes.

    python -m benchmarks.health [faults] [events] [speed] [--recordings FOLDER] [--seeds 5]

faults  one PMU is made sick, for all or part of a recording; then three at once; half the trials have gaps and spikes
events  the healthy recordings, and each event of `real_events`: nothing may be found
speed   an hour of 100 channels as whole processes, beside pandas' read_csv

Recordings are CSV files of seconds and columns such as Bus1:vm, with angles in degrees. With none, grids are simulated.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from banasdr import simulate
from banasdr.naming import describe
from banasdr.prepare.health import Examiner, Meter
from banasdr.prepare.segment import Segment
from banasdr.repair.screening import judged
from banasdr.repair.workers import Workers
from benchmarks import real_events

NEEDS = {
    "time_shift": ("va f", 3),
    "clock_drift": ("va", 3),
    "angle_sign": ("va", 1),
    "frequency_bias": ("f", 1),
    "stuck": ("f vm", 1),
    "scale_step": ("vm", 1),
    "noisy": ("vm", 1),
    "dead": ("vm", 1),
}
"""One of these quantities, and the PMUs that it takes to tell."""


def rate_of(data):
    return round((len(data) - 1) / (data.index[-1] - data.index[0]), 2)


def findings(data, rate=None, screening=True):
    channels, rate = describe(list(data.columns)), rate or rate_of(data)
    meter, examiner = Meter(channels, rate, 0.0), Examiner()
    for segment in judged([Segment.raw(0, data.to_numpy(float))], channels, rate, Workers(), screening=screening):
        examiner.add(*meter.add(segment))
    examiner.add(*meter.finish())
    return examiner.findings()


def columns(data, station, quantities="vm va im ia f rocof p q"):
    return [c.name for c in describe(list(data.columns)) if c.station == station and c.quantity in quantities.split()]


def sicken(data, kind, station, rng, start=0.0, stop=1.0):
    """A copy in which a PMU is sick between two shares of the recording's length."""
    sick, frames, sign = data.copy(), len(data), rng.choice([-1, 1])
    own, angles, f, vm = (columns(data, station, *each) for each in ([], ["va ia"], ["f"], ["vm"]))
    first, rate = int(start * frames), rate_of(data)
    if kind == "time_shift":
        sick[own] = data[own].shift(sign * round(rng.choice([0.33, 0.5, 1, 2, 5]) * rate))
    elif kind == "clock_drift":
        slope = sign * rng.uniform(0.2, 3)
        sick[angles] = (data[angles].add(slope * (np.arange(frames) - first) / rate, axis=0) + 180) % 360 - 180
        sick[f] += slope / 360 * rng.integers(2)
    elif kind == "angle_sign":
        sick[angles] *= -1
    elif kind == "frequency_bias":
        sick[f] += sign * rng.uniform(0.005, 0.05)
    elif kind == "stuck":
        name = rng.choice(f + vm)
        sick[name] = data[name].bfill().iloc[first]
    elif kind == "scale_step":
        sick[vm] *= rng.choice([3**0.5, 1.05, 0.96, 0.001, 1000])
    elif kind == "noisy":
        sick[vm] *= 1 + rng.normal(0, rng.uniform(0.001, 0.01), (frames, len(vm)))
    elif kind == "dead":
        sick[own], sick[f] = 0.0, rng.choice([0, 65.536])
    return pd.concat([data.iloc[:first], sick.iloc[first : int(stop * frames)], data.iloc[int(stop * frames) :]])


def spoil(data, rng):
    """Lose 5% of the cells and a second of every channel, and put spikes in 0.5%."""
    spikes = (
        (rng.random(data.shape) < 0.005)
        * rng.normal(0, 300, data.shape)
        * data.diff().abs().mean().clip(upper=0.1).to_numpy()
    )
    lost = rng.random(data.shape) < 0.05
    lost[rng.integers(len(data)) :][: round(rate_of(data))] = True
    return (data + spikes).mask(lost)


def trials(data, seeds):
    stations = sorted({channel.station for channel in describe(list(data.columns))})
    known = {each.station for each in findings(data)}
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        able = {
            kind: [each for each in stations if columns(data, each, needs) and each not in known]
            for kind, (needs, fewest) in NEEDS.items()
            if len(stations) >= fewest
        }
        kinds = [kind for kind in able if able[kind]]
        crowds = [rng.choice(kinds, 3).tolist() for _ in range(3 * (len(stations) >= 8))]
        for chosen in [*([kind] for kind in kinds), *crowds]:
            sick, truth = data, {}
            for kind in chosen:
                station = str(rng.choice([each for each in able[kind] if each not in truth]))
                start = rng.uniform(0.15, 0.4) * (kind == "scale_step" or rng.integers(2))
                sick = sicken(sick, kind, station, rng, start, rng.choice([1, 1, start + 0.5]))
                truth[station] = kind
            found = {each[:2] for each in findings(spoil(sick, rng) if seed % 2 else sick)}
            blamed = {station for station, _ in found}
            for station, kind in truth.items():
                label = kind if len(truth) == 1 else "three at once"
                yield label, station in blamed, (station, kind) in found, len(blamed - known - set(truth))


def simulated():
    for buses, rate, events in ((3, 30, ()), (10, 30, None), (6, 50, ()), (5, 10, None)):
        data = simulate.grid(120, buses, rate=rate, events=events, seed=buses)
        data[data.filter(like=":f").columns] -= 10 * (rate == 50)
        yield f"{buses} PMUs at {rate}/s", data


def speed(folder):
    from benchmarks import scale

    for name in ("dropouts", "typical"):
        path = scale.write(scale.MIXES[name](scale.ambient(60, 100)).round(5), folder / "hour.csv")
        read = "-c", f"import pandas; pandas.read_csv({str(path)!r})"
        plain = min(scale.measure("read_csv", *read)[0] for _ in range(3))
        ours = min(scale.measure("inspect", "-m", "banasdr", "inspect", path)[0] for _ in range(3))
        print(f"{name}: {ours / plain:.2f} x read_csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["faults", "events", "speed"])
    parser.add_argument("--recordings", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    paths = sorted(args.recordings.glob("*.csv")) if args.recordings else []
    recordings = {path.stem: pd.read_csv(path, index_col=0) for path in paths} or dict(simulated())
    if "faults" in args.parts:
        long = {name: data for name, data in recordings.items() if np.ptp(data.index) >= 59}
        rows = [(name, *row) for name, data in long.items() for row in trials(data, args.seeds)]
        table = pd.DataFrame(rows, columns=["recording", "kind", "found", "named", "others_blamed"])
        for key in ("recording", "kind"):
            print(table.groupby(key).mean(numeric_only=True).round(2).to_string(), end="\n\n")
        print(f"{len(table)} sick PMUs\n{table.mean(numeric_only=True).round(3).to_string()}\n")
    if "events" in args.parts:
        for name, data in recordings.items():
            print(name, *(f"\n  {each.station} {each.kind}: {each.evidence}" for each in findings(data)))
        background, tried, blamed = simulate.grid(120, 4, events=()), 0, 0
        for event in real_events.EVENTS:
            for seed in range(args.seeds):
                for data, rate in real_events.cases(event, background, seed):
                    # The events are edited into frames, whose rate is then changed: the angles' slopes are not.
                    hertz = data.filter(like=":f")
                    data[hertz.columns] = hertz.where(hertz == 0, (hertz - 60) * rate / 30 + 60)
                    found = findings(data, rate)
                    tried, blamed = tried + 1, blamed + bool(found)
                    print(*(f"{event.__name__} at {rate}/s: {each.kind}: {each.evidence}\n" for each in found), end="")
        print(f"A finding in {blamed} of {tried} real events")
    if "speed" in args.parts:
        with tempfile.TemporaryDirectory() as scratch:
            speed(Path(scratch))


if __name__ == "__main__":
    main()
