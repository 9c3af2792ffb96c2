"""Train the screen's three networks on draws from its prior, and write them into the package.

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
from banasdr.prepare.screen.neighbours import FlatSeries
from benchmarks.prior import sample

ROUNDS = ((10_000, 0), (10_000, 1), (24_000, 3), (130_000, 3))
"""Recordings to draw, and the later passes to make over them."""
LAST = 8_000
"""Recordings for the last network."""
HIDDEN, SHARD, BATCH, EPOCHS = (160, 96, 48), 500, 1024, 12
RATE, DECAY, BLUR = 3e-3, 1e-5, 0.15
"""Adam's step, and two guards against learning recordings by heart: weight decay, and noise on the features."""


def drawn(rng):
    """A shard of recordings: cells, fleet, rate, which cells are bad, and the candidates.

    The cells of one recording are right or wrong together, so full ones are thinned, lest they drown the rest. Here and
    in `worth` that is decided by what can be seen, and so it biases no probability.
    """
    with np.errstate(all="ignore"):
        for _ in range(SHARD):
            values, channels, rate, bad = sample(rng)
            cells = FlatSeries(values.T, (fleet := Fleet(channels)).period)
            at = candidates(cells, fleet)
            if len(at) and rng.random() <= (400 / len(at)) ** 0.7:
                yield cells, fleet, rate, bad.T, at


def worth(suspected):
    """Of each cell, in a recording where this many are suspected."""
    return 4 * (1 + suspected / 4) ** -0.5


def examples(networks, passes, seed):
    """For the first network and for the second: (cell, feature), labels and weights."""
    rng, parts = np.random.default_rng(seed), ([], [])
    for cells, fleet, rate, bad, at in drawn(rng):
        beliefs, truth = gross.Beliefs(cells, fleet, rate, at), bad[cells.place(at)]
        for number in range(passes + 1):
            tables, probability = list(beliefs.tables()), beliefs.probability
            each = worth((probability > 0.05).sum())
            # Cells that the last pass got right are mostly left out, and those that stay count for them.
            hard = (0.04 + 2 * np.sqrt(abs(truth - probability))).clip(max=1) if number else np.full(len(at), 0.2)
            keep, weight = rng.random(len(at)) < min(each, 1) * hard, max(each, 1) / hard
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
    def advance(state, *batches):
        def step(state, batch):
            value, gradient = jax.value_and_grad(loss)(current(state), *batch[1:])
            return update(batch[0], gradient, state), value

        return jax.lax.scan(step, state, batches)

    state, weights, losses = start(network), (weights / weights.mean()).astype(np.float32), []
    for steps in np.arange(50 * rounds).reshape(-1, 50):
        picks, shifts = rng.integers(len(table), size=(50, BATCH)), rng.integers(31 * BATCH, size=50)
        state, values = advance(state, steps, shifts, table.take(picks, axis=0), labels[picks], weights[picks])
        losses.append(values)
        losses[max(len(losses) - 3, 0)].block_until_ready()  # the next batches are drawn while these train
    print(f"  {len(table):,} examples, loss {np.mean(losses[-20:]):.4f}", flush=True)
    first, *rest = (np.array(layer) for layer in current(state))
    first[:, :-1] /= scale
    first[:, -1] -= first[:, :-1] @ centre
    return [layer.astype(np.float16).astype(np.float32) for layer in (first, *rest)]


def suspects(networks, seed):
    """The same as `examples`, for the last network."""
    parts = []
    for cells, fleet, rate, bad, _ in drawn(np.random.default_rng(seed)):
        at, odds = gross.judge(cells, fleet, rate, networks)
        suspect, table = gross.evidence(cells, fleet, at, odds)
        parts.append((table.T, bad[cells.place(at[suspect])], np.full(suspect.sum(), worth(suspect.sum()))))
    return joined(parts)


def fit_last(table, labels, weights):
    """Logistic regression by Newton's method. It weighs the passes and the veto's findings."""
    table = np.column_stack([table, np.ones(len(table))])
    layer = np.zeros(table.shape[1])
    for _ in range(25):
        probability = 1 / (1 + np.exp(-table @ layer))
        curvature = table.T * (weights * probability * (1 - probability)) @ table + np.eye(len(layer))
        layer += np.linalg.solve(curvature, table.T @ (weights * (labels - probability)) - layer)
    return [layer[None]]


def train(workers, seed, effort):
    networks, shards = [], []
    for number, (recordings, passes) in enumerate(ROUNDS):
        shards += workers.map(partial(examples, networks, passes), seeds(seed, number, effort * recordings))
        rng, networks = np.random.default_rng((seed, number)), []
        for which in range(1 + (passes > 0)):
            networks.append(fit(*joined([shard[which] for shard in shards if len(shard) > which]), rng))
    return networks


def seeds(seed, number, recordings):
    return [(seed, number, shard) for shard in range(max(round(recordings / SHARD), 1))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1.0, help="a share of the usual number of recordings")
    parser.add_argument("--last", action="store_true", help="fit only the last network, as after a change to the veto")
    parser.add_argument("--out", type=Path, default=Path(gross.__file__).with_name("networks.npz"))
    args, began = parser.parse_args(), time.perf_counter()
    with loky.ProcessPoolExecutor(2) as workers:
        networks = gross.trained()[:2] if args.last else train(workers, args.seed, args.effort)
        shards = workers.map(partial(suspects, networks), seeds(args.seed, len(ROUNDS), args.effort * LAST))
        networks.append(fit_last(*joined(shards)))
    layers = {f"{n}_{k}": layer.astype(np.float16) for n, net in enumerate(networks) for k, layer in enumerate(net)}
    np.savez_compressed(args.out, **layers)
    print(f"Wrote {args.out.name} after {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    main()
