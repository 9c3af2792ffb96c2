"""The JAX engines on JAX's default device, on one window and on many. Run it again with `JAX_PLATFORMS=cpu`.

    python benchmarks/accelerator.py [--seconds 20 600] [--workers 1]

The first run of each includes compiling. The error is the fills' mean absolute one, over a straight line's.
"""

import argparse
import time

import jax
import numpy as np

import banasdr
from banasdr import models, simulate


def bare(data, hyper):
    models.dynamics_signal(data, hyper)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, nargs="+", default=[20, 600])
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    print(jax.devices()[0].device_kind)
    for seconds in args.seconds:
        truth = simulate.grid(seconds, 4).filter(regex=":(vm|im|f)$")
        data = simulate.typical_damage(truth)
        lost = data.isna()
        for name, model in (("paper", "paper"), ("dynamics_signal", bare)):
            times = []
            for _ in range(2):
                began = time.perf_counter()
                repaired = banasdr.recover(data, model=model, workers=args.workers).repaired
                times.append(time.perf_counter() - began)
            ours, line = (np.nanmean(abs(each - truth)[lost] / truth.std()) for each in (repaired, data.interpolate()))
            print(f"{seconds:g} s, {name}: cold {times[0]:.1f} s, warm {times[1]:.1f} s, error {ours / line:.3f}")


if __name__ == "__main__":
    main()
