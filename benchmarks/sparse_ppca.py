"""Sparse PPCA beside scikit-learn's PCA and SparsePCA as cells go missing: Figure 1 of Khanna et al.'s supplement.

python benchmarks/sparse_ppca.py [--quick] [--plot FILE]
python benchmarks/sparse_ppca.py --recording FILE --quiet 300 900 --event 2300 2900    # who takes part in an event
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.signal import butter, sosfiltfilt
from sklearn.decomposition import PCA, SparsePCA
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import banasdr
from banasdr.inference.sparse_ppca import SparsePPCA

SAMPLES, FEATURES, RANK, SIZE = 100, 1000, 5, 20


def simulate(noise, share, seed):
    """The true W, the noiseless table, and the noisy one with a share of its cells missing."""
    rng = np.random.default_rng(seed)
    loadings = np.zeros((RANK, FEATURES))
    for row in loadings:
        row[rng.choice(FEATURES, SIZE, replace=False)] = rng.standard_normal(SIZE)
    clean = rng.standard_normal((SAMPLES, RANK)) @ loadings
    noisy = clean + noise * rng.standard_normal(clean.shape)
    return loadings, clean, np.where(rng.random(clean.shape) < share, np.nan, noisy)


def support_scores(truth, model):
    """How well the support is found, once each true component is paired with a fitted one."""
    unit = model.components_ / np.maximum(np.linalg.norm(model.components_, axis=1, keepdims=True), 1e-12)
    pairs = linear_sum_assignment(-abs(truth @ unit.T))[1]
    sizes = abs(model.components_)
    ranking = getattr(model, "evidence_", sizes)
    return {
        "support AUC": roc_auc_score(truth.ravel() != 0, ranking[pairs].ravel()),
        "AUC of |W|": roc_auc_score(truth.ravel() != 0, sizes[pairs].ravel()),
        f"recall in the largest {SIZE}": (
            np.take_along_axis(truth, np.argsort(-sizes[pairs])[:, :SIZE], 1) != 0
        ).mean(),
    }


def trial(noise, share, seed, alpha):
    truth, clean, table = simulate(noise, share, seed)
    fills = {"zeros": np.nan_to_num(table), "means": np.where(np.isnan(table), np.nanmean(table, axis=0), table)}
    runs = {"SparsePPCA": (SparsePPCA(RANK, SIZE), table)}
    for fill, filled in fills.items():
        runs[f"PCA, {fill}"] = PCA(RANK, random_state=0), filled
        runs[f"SparsePCA, {fill}"] = SparsePCA(RANK, alpha=alpha, random_state=0), filled
    for name, (model, data) in runs.items():
        started = time.process_time()
        model.fit(data)
        seconds = time.process_time() - started
        error = np.linalg.norm(model.inverse_transform(model.transform(data)) - clean) / np.linalg.norm(clean)
        yield {
            "method": name,
            "missing %": round(100 * share),
            **support_scores(truth, model),
            "error": error,
            "CPU seconds": seconds,
        }


def figure_one(args):
    shares, seeds = ((0, 0.3), 1) if args.quick else ((0, 0.1, 0.3, 0.5, 0.7), args.seeds)
    rows = [row for share in shares for seed in range(seeds) for row in trial(args.noise, share, seed, args.alpha)]
    table = pd.DataFrame(rows).groupby(["method", "missing %"], sort=False).mean().unstack()
    for figure in table.columns.unique(0):
        print(f"\n{figure}, noise {args.noise}, mean of {seeds}\n{table[figure].round(3)}")
    seconds = table["CPU seconds"].sum(axis=1)
    print(f"\nSparsePCA takes {seconds.filter(like='SparsePCA').min() / seconds['SparsePPCA']:.0f} times as long")
    if args.plot:
        from matplotlib import pyplot

        figure, axes = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
        for axis, name in zip(axes, ("support AUC", "error"), strict=True):
            table[name].T.plot(ax=axis, ylabel=name, marker="o")
        figure.savefig(args.plot)


def participants(args):
    """Band-pass each channel, measure it against its own quiet spread, and print the supports."""
    data = banasdr.read(args.recording)
    table = data.to_pandas().loc[:, ~np.isin(data["quantity"], ("va", "ia"))]
    band = butter(2, args.band, "bandpass", fs=data.attrs["rate"], output="sos")
    swings = pd.DataFrame(sosfiltfilt(band, table.interpolate(limit_direction="both"), axis=0), columns=table.columns)
    swings = swings.where(table.notna().to_numpy()) / swings.iloc[slice(*args.quiet)].std()
    model = SparsePPCA(2, 6).fit(swings.iloc[slice(*args.event)])
    for scores, loadings in zip(model.transform(swings.iloc[slice(*args.event)]).T, model.components_, strict=True):
        peak = np.fft.rfftfreq(len(scores), 1 / data.attrs["rate"])[abs(np.fft.rfft(scores)).argmax()]
        chosen = pd.Series(loadings * scores.std(), table.columns)[loadings != 0].sort_values(key=abs, ascending=False)
        print(f"{peak:.2f} Hz, in quiet spreads: " + ", ".join(f"{name} {size:+.0f}" for name, size in chosen.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--noise", type=float, default=0.5, help="standard deviation; loadings and scores have 1")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--alpha", type=float, default=1.0, help="SparsePCA's penalty")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--recording", type=Path)
    parser.add_argument("--quiet", type=int, nargs=2, default=(0, 300), metavar="ROW")
    parser.add_argument("--event", type=int, nargs=2, default=(0, None), metavar="ROW")
    parser.add_argument("--band", type=float, nargs=2, default=(0.2, 2.5), metavar="HZ")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        (participants if arguments.recording else figure_one)(arguments)
