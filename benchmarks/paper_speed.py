"""Time to within 1% of the best ELBO gain: the tuned path against stock `Trace_ELBO` with Adam, from the same start.

    python benchmarks/paper_speed.py [RECORDING --row 3500]

It takes 300 frames from `--row`, or a simulated generator trip, and cuts a 20-frame blackout. Pruning is off, so that
both climb the same ELBO. Adam's progress is read from the analytic ELBO, outside the time that it is charged.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from itertools import islice

import jax
import numpy as np
from numpyro.infer import SVI, Trace_ELBO
from numpyro.optim import Adam

import banasdr
from banasdr.inference.paper import model_inputs
from banasdr.inference.paper.tuned import padded, sweeps
from banasdr.models import Data, Hyperparameters, paper_guide, paper_model
from banasdr.models.mean_field import MeanField, elbo
from banasdr.simulate import grid

Curve = list[tuple[float, float]]
"""Seconds and ELBO."""
CHUNK = 20


def readings(path: str | None, row: int) -> np.ndarray:
    table = banasdr.read(path).to_pandas().iloc[row : row + 300] if path else grid(10.0).iloc[:, :12]
    values, angle = table.to_numpy(float, copy=True), table.columns.str.endswith((":va", ":ia"))
    values[:, angle] = np.unwrap(values[:, angle], period=360, axis=0)
    values[130:150] = np.nan
    return (values - np.nanmean(values, 0)) / np.nanstd(values, 0)


def tuned_curve(data: Data, hyper: Hyperparameters, count: int, clock: partial) -> Curve:
    began, curve, ready = clock(), [], 0.0
    for _, _, value in islice(sweeps(padded(data), replace(hyper, bad_data=True), pruning=False), count):
        curve.append((ready, value))
        ready = clock() - began  # the step that gives one ELBO also gives the next parameters
    return curve


def adam_curve(data: Data, hyper: Hyperparameters, rate: float, steps: int, clock: partial) -> Curve:
    svi = SVI(paper_model, paper_guide, Adam(rate), Trace_ELBO())
    state = jax.jit(svi.init)(jax.random.key(0), data, hyper)
    advance = jax.jit(lambda state: jax.lax.scan(lambda now, _: svi.update(now, data, hyper), state, length=CHUNK)[0])
    jax.block_until_ready(advance(state))
    measure, spent, curve = jax.jit(elbo), 0.0, []
    for _ in range(steps // CHUNK):
        began = clock()
        state = jax.block_until_ready(advance(state))
        spent += clock() - began
        curve.append((spent, float(measure(MeanField(**svi.get_params(state)), data, hyper))))
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?")
    parser.add_argument("--row", type=int, default=3500)
    parser.add_argument("--steps", type=int, default=5000, help="the most that Adam gets at each rate")
    parser.add_argument("--rates", type=float, nargs="+", default=[0.0003, 0.001, 0.003])
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    args = parser.parse_args()
    clock = partial(time.process_time if args.cpu_time else time.perf_counter)
    data, hyper = model_inputs(readings(args.recording, args.row))
    with jax.enable_x64(True):
        compiling = tuned_curve(data, hyper, 2, clock)[1][0]
        curves = {"tuned": tuned_curve(data, hyper, 150, clock)}
        curves |= {f"Adam {rate}": adam_curve(data, hyper, rate, args.steps, clock) for rate in args.rates}
    start = curves["tuned"][0][1]
    gain = np.nanmax([value for curve in curves.values() for _, value in curve]) - start
    needed = {}
    for name, curve in curves.items():
        reached = [seconds for seconds, value in curve if value >= start + 0.99 * gain]
        needed[name] = reached[0] if reached else curve[-1][0]
        share = (np.nanmax([value for _, value in curve]) - start) / gain
        print(f"{name:12}{'' if reached else 'not within'} {needed[name]:.2f} s; at best {share:.1%} of the gain")
    tuned = needed.pop("tuned")
    print(f"tuned, cold: {tuned + compiling:.2f} s")
    print(f"Adam takes at least {min(needed.values()) / tuned:.0f} times as long as the tuned path (target 30)")


if __name__ == "__main__":
    main()
