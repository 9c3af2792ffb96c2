"""Train the screen's two networks on draws from its prior, and write them into the package.

    python -m benchmarks.train_screen

No recording is used. The second network reads its own beliefs, so training goes in rounds: each adds the passes that
the last round's networks make over fresh draws.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import loky
import numpy as np

from banasdr.prepare.screen import gross
from banasdr.prepare.screen.fleet import Fleet
from banasdr.prepare.screen.gate import candidates
from banasdr.prepare.screen.neighbours import Cells
from banasdr.simulate.prior import sample

ROUNDS = ((10_000, 0), (10_000, 1), (24_000, 3), (130_000, 3))
"""Recordings to draw, and the later passes to make over them."""
HIDDEN, SHARD, BATCH, EPOCHS = (160, 96, 48), 500, 1024, 12
RATE, DECAY, BLUR = 3e-3, 1e-5, 0.15
"""Adam's step, and two guards against learning recordings by heart: weight decay, and noise on the features."""


def examples(networks, passes, seed):
    """For each network: (cell, feature), labels and weights, from one shard of recordings.

    The cells of one recording are right or wrong together, so a full one is thinned, lest it drown the rest. That is
    decided by what can be seen, and so it biases no probability.
    """
    rng, parts = np.random.default_rng(seed), ([], [])
    for _ in range(SHARD):
        values, channels, rate, bad = sample(rng)
        fleet = Fleet(channels)
        cells = Cells(values.T, fleet.period)
        with np.errstate(all="ignore"):
            at = candidates(cells, fleet)
            if not len(at) or rng.random() > (400 / len(at)) ** 0.7:
                continue
            beliefs, truth = gross.Beliefs(cells, fleet, rate, at), bad.T[cells.place(at)]
            for number in range(passes + 1):
                tables, probability = list(beliefs.tables()), beliefs.probability
                worth = (1 + (probability > 0.05).sum() / 4) ** -0.5
                # Cells that the last pass got right are mostly left out, and those that stay count for them.
                hard = (0.04 + 2 * np.sqrt(abs(truth - probability))).clip(max=1) if number else np.full(len(at), 0.2)
                keep, weight = rng.random(len(at)) < min(4 * worth, 1) * hard, max(4 * worth, 1) / hard
                for index, table in tables:
                    kept = index[keep[index]]
                    parts[number > 0].append((table.T[keep[index]].astype(np.float16), truth[kept], weight[kept]))
                if number < passes:
                    beliefs.revise(networks[number > 0], tables)
    return [joined(each) for each in parts if each]


def joined(parts):
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def fit(table, labels, weights, rng):
    """Adam on the cross-entropy, whose minimum is the posterior probability."""
    import jax
    import jax.numpy as jnp
    from jax.example_libraries.optimizers import adam

    sizes, rounds = (table.shape[1], *HIDDEN, 1), EPOCHS * len(table) // BATCH // 50 + 1
    some = table[:: len(table) // 100_000 + 1].astype(np.float32)
    centre, scale = some.mean(axis=0), some.std(axis=0) + 0.1
    network = [rng.normal(0, (1 / a) ** 0.5, (b, a + 1)).astype(np.float32) for a, b in pairwise(sizes)]
    start, update, current = adam(lambda step: RATE * jnp.minimum(step / 300, 1 - step / (50 * rounds)), b2=0.99)
    noise = jnp.asarray(1 + BLUR * rng.standard_normal((32 * BATCH, sizes[0]), np.float32))

    def loss(network, shift, rows, labels, weights):
        odds = gross.log_odds(network, ((rows - centre) / scale * jax.lax.dynamic_slice_in_dim(noise, shift, BATCH)).T)
        decay = DECAY * sum(jnp.square(layer).sum() for layer in network)
        return (weights * (jax.nn.softplus(odds) - labels * odds)).sum() / BATCH + decay

    @jax.jit
    def train(state, *batches):
        def step(state, batch):
            value, gradient = jax.value_and_grad(loss)(current(state), *batch[1:])
            return update(batch[0], gradient, state), value

        return jax.lax.scan(step, state, batches)

    state, weights, losses = start(network), (weights / weights.mean()).astype(np.float32), []
    for steps in np.arange(50 * rounds).reshape(-1, 50):
        picks, shifts = rng.integers(len(table), size=(50, BATCH)), rng.integers(31 * BATCH, size=50)
        state, values = train(state, steps, shifts, table.take(picks, axis=0), labels[picks], weights[picks])
        losses.append(values)
        losses[max(len(losses) - 3, 0)].block_until_ready()  # the next batches are drawn while these train
    print(f"  {len(table):,} examples, loss {np.mean(losses[-20:]):.4f}", flush=True)
    first, *rest = (np.array(layer) for layer in current(state))
    first[:, :-1] /= scale
    first[:, -1] -= first[:, :-1] @ centre
    return [layer.astype(np.float16).astype(np.float32) for layer in (first, *rest)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1.0, help="a share of the usual number of recordings")
    parser.add_argument("--out", type=Path, default=Path(gross.__file__).with_name("networks.npz"))
    args = parser.parse_args()
    networks, shards, began = [], [], time.perf_counter()
    with loky.ProcessPoolExecutor(2) as workers:
        for number, (recordings, passes) in enumerate(ROUNDS):
            seeds = [(args.seed, number, shard) for shard in range(max(round(args.effort * recordings / SHARD), 1))]
            shards += workers.map(partial(examples, networks, passes), seeds)
            print(f"Round {number + 1} was drawn after {time.perf_counter() - began:.0f} s", flush=True)
            rng, networks = np.random.default_rng((args.seed, number)), []
            for which in range(1 + (passes > 0)):
                networks.append(fit(*joined([shard[which] for shard in shards if len(shard) > which]), rng))
    layers = {f"{n}_{k}": layer.astype(np.float16) for n, net in enumerate(networks) for k, layer in enumerate(net)}
    np.savez_compressed(args.out, **layers)
    print(f"Wrote {args.out.name} after {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    main()
